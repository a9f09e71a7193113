"""Quality checks of a whole track. Each flag gives the cause, then the remedy."""

from collections.abc import Sequence

import cv2
import numpy as np

from microlake.particles.outlines import compute_equivalent_diameter
from microlake.particles.prompts import Prompt
from microlake.particles.tracking import Track

# Below this, the edge is so unclear that all outlines may have a common bias.
_MIN_MEDIAN_CONFIDENCE = 0.89
# Outlines up to this confidence are truncated or defocused, so they are not representative.
_MIN_CONFIDENCE = 0.5


def check_track(track: Track, prompts: Sequence[Prompt]) -> list[str]:
    checks = (_check_runner_up, _check_points, _check_confidence)
    return [flag for check in checks if (flag := check(track, prompts))]


def _check_runner_up(track: Track, prompts: Sequence[Prompt]) -> str | None:
    if not track.runner_up:
        return None
    frame, outline = next(iter(track.runner_up.items()))
    position = f"x = {outline.centre_x_px:.0f}, y = {outline.centre_y_px:.0f} px in frame {frame}"
    if prompts:
        return f"The labels mark two objects; the second is at {position}. Label only one of them."
    return (
        f"Two objects are about equally likely to be the particle; the second is at {position}. "
        "Mark the right one with a point on any frame."
    )


def _check_points(track: Track, prompts: Sequence[Prompt]) -> str | None:
    for prompt in prompts:
        if not prompt.diameter_px and not _is_on_particle(prompt, track):
            return (
                f"No particle was outlined at the point in frame {prompt.frame}. Move the point to "
                "the particle's centre in a clear frame, or outline the particle in a few frames."
            )
    return None


def _is_on_particle(point: Prompt, track: Track) -> bool:
    if not (outline := track.outlines[point.frame]):
        return False
    depth_px = cv2.pointPolygonTest(outline.points, (point.x_px, point.y_px), measureDist=True)
    return depth_px > -3 - 0.25 * compute_equivalent_diameter(outline.area_px)


def _check_confidence(track: Track, prompts: Sequence[Prompt]) -> str | None:
    """Check the frames with a large particle. Outline labels, if any, replace this check."""
    outlines = [item for item in track.outlines if item and item.confidence > _MIN_CONFIDENCE]
    if not outlines or any(prompt.diameter_px for prompt in prompts):
        return None
    min_area_px = np.quantile([outline.area_px for outline in outlines], 0.9) / 4
    confidence = np.median([item.confidence for item in outlines if item.area_px >= min_area_px])
    if confidence >= _MIN_MEDIAN_CONFIDENCE:
        return None
    return (
        f"The particle's edge is unclear (median confidence {confidence:.2f}), so all diameters "
        "may be off by 5% or more. Outline the particle in about ten frames of this video."
    )
