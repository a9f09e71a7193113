"""A particle's outline, size and shape. cv2 is imported lazily, since planning imports this.

Coordinates are ImageJ's: the centre of pixel [row, column] is (column + 0.5, row + 0.5).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from microlake.arrays import Floats, Integers, Mask

_POINT_COUNT = 64
# Narrower particles are upsampled before tracing, for an outline of subpixel resolution.
_MIN_TRACED_WIDTH_PX = 32


@dataclass(frozen=True, eq=False)
class Outline:
    """`points` is (n, 2) as x and y, and encloses `area_px`. Holes count as particle."""

    points: NDArray[np.float32]
    area_px: float
    centre_x_px: float
    centre_y_px: float
    perimeter_px: float
    # 4π area / perimeter², the axis ratio of the ellipse with equal moments, area / convex area.
    circularity: float
    aspect_ratio: float
    solidity: float
    # The model's expected IoU with the true particle, from 0 to 1.
    confidence: float
    touches_border: bool


class Patch(NamedTuple):
    """One particle's probability map. Its corner and its pixels' side are in image pixels."""

    probability: Floats
    left: float
    top: float
    scale: float = 1


def compute_equivalent_diameter[Area: (float, Floats)](area: Area) -> Area:
    diameter: Area = 2 * (area / math.pi) ** 0.5
    return diameter


def find_largest_contour(mask: Mask) -> Integers:
    import cv2

    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return np.asarray(max(contours, key=cv2.contourArea), np.int32)


def trace_outline(patch: Patch, confidence: float, touches_border: bool) -> Outline:
    """Trace `patch`, whose maximum must exceed 0.5. The area is the sum of its probabilities."""
    import cv2

    area_px = float(patch.probability.sum()) * patch.scale**2
    points = _sample_contour(patch.probability) * patch.scale
    moments = cv2.moments(points)
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    corner = np.array([patch.left, patch.top])
    points = (points - centre) * math.sqrt(area_px / moments["m00"]) + centre + corner
    points = points.astype(np.float32)
    perimeter_px = cv2.arcLength(points, closed=True)
    mean = (moments["mu20"] + moments["mu02"]) / 2
    anisotropy = math.hypot((moments["mu20"] - moments["mu02"]) / 2, moments["mu11"])
    return Outline(
        points=points,
        area_px=area_px,
        centre_x_px=float(centre[0] + patch.left),
        centre_y_px=float(centre[1] + patch.top),
        perimeter_px=perimeter_px,
        circularity=min(4 * math.pi * area_px / perimeter_px**2, 1.0),
        aspect_ratio=math.sqrt((mean + anisotropy) / max(mean - anisotropy, 1e-6 * mean)),
        solidity=min(area_px / cv2.contourArea(cv2.convexHull(points)), 1.0),
        confidence=confidence,
        touches_border=touches_border,
    )


def _sample_contour(probability: Floats) -> NDArray[np.float32]:
    """Return evenly spaced points (n, 2) along the contour, smoothed against aliasing."""
    import cv2

    # A line of single pixels encloses no area until it is upsampled.
    interior_px = float(cv2.erode(probability, np.ones((2, 2), np.uint8)).sum())
    zoom = min(math.ceil(_MIN_TRACED_WIDTH_PX / math.sqrt(interior_px + 1)), 6)
    upsampled = cv2.resize(probability, None, fx=zoom, fy=zoom)
    contour = find_largest_contour(upsampled > upsampled.max() / 2)[:, 0].astype(np.float32)
    ring = cv2.blur(np.concatenate([contour[-2:], contour, contour[:3]]), (1, 5))[2:-2]
    arc_length = np.append([0.0], np.cumsum(np.hypot(*np.diff(ring, axis=0).T)))
    positions = np.arange(_POINT_COUNT) * arc_length[-1] / _POINT_COUNT
    points = np.column_stack([np.interp(positions, arc_length, axis) for axis in ring.T])
    return np.asarray((points + 0.5) / zoom, np.float32)
