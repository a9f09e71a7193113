"""Prompts select the particle in one video frame. Planning imports this, so cv2 loads lazily."""

from typing import NamedTuple

import numpy as np

from microlake.arrays import UNLABELLED, PhaseMap
from microlake.particles.outlines import compute_equivalent_diameter


class Prompt(NamedTuple):
    """A point, or an outline's centroid and equivalent diameter. Pixel centres are at 0.5."""

    frame: int
    x_px: float
    y_px: float
    diameter_px: float | None = None


def derive_prompt(mask: PhaseMap, frame: int, is_outline: bool) -> Prompt | None:
    """Return the prompt for the largest particle region of `mask`. A scribble gives a point."""
    import cv2

    count, regions, stats, centroids = cv2.connectedComponentsWithStats((mask == 1).view(np.uint8))
    if count == 1:
        return None
    largest = 1 + int(stats[1:, cv2.CC_STAT_AREA].argmax())
    (x_px, y_px), diameter_px = centroids[largest], None
    if is_outline:
        diameter_px = float(compute_equivalent_diameter(stats[largest, cv2.CC_STAT_AREA]))
    else:
        # The centroid of a curved stroke may be off the stroke.
        rows, columns = np.nonzero(regions == largest)
        nearest = np.hypot(columns - x_px, rows - y_px).argmin()
        x_px, y_px = columns[nearest], rows[nearest]
    return Prompt(frame, float(x_px) + 0.5, float(y_px) + 0.5, diameter_px)


def is_complete_outline(mask: PhaseMap) -> bool:
    """Return False for a scribble, whose area is no measurement: it borders unlabelled pixels."""
    import cv2

    particle, unlabelled = mask == 1, mask == UNLABELLED
    if not particle.any():
        return not unlabelled.any()
    return not unlabelled[cv2.dilate(particle.view(np.uint8), np.ones((3, 3))) > 0].any()
