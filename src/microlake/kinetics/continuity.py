"""Continuity test for the diameter curve between two parts of a split recording."""

import numpy as np

from microlake.arrays import Floats, Integers

_WINDOW_FRAMES = 10
_MIN_FRAMES = 3
# D is proportional to the initial area, so a step of this fraction of it changes D about as much.
_MAX_AREA_STEP = 0.03
_MIN_Z_SCORE = 4.0
_MAX_GROWTH_FACTOR, _MAX_GROWTH_PX = 1.15, 2.0


def is_continuous(time: Floats, diameter_px: Floats, first_index: int, is_gap_known: bool) -> bool:
    """Return True if `diameter_px` is continuous at `first_index`. NaN diameters are skipped.

    The particle must not grow. Unless `is_gap_known`, `time` is assumed, so the area must also
    follow its local trend across the boundary, within the scatter.
    """
    indices = np.flatnonzero(diameter_px > 0)
    before = indices[indices < first_index][-_WINDOW_FRAMES:]
    after = indices[indices >= first_index][:_WINDOW_FRAMES]
    if min(len(before), len(after)) < _MIN_FRAMES:
        return True
    limit_px = _MAX_GROWTH_FACTOR * np.median(diameter_px[before]) + _MAX_GROWTH_PX
    if np.median(diameter_px[after]) > limit_px:
        return False
    if is_gap_known:
        return True
    area = diameter_px**2
    step, standard_error = _estimate_step(time, area, before, after)
    tolerance = _MAX_AREA_STEP * float(np.quantile(area[indices], 0.95))
    return bool(abs(step) <= max(tolerance, _MIN_Z_SCORE * standard_error))


def _estimate_step(
    time: Floats, area: Floats, before: Integers, after: Integers
) -> tuple[float, float]:
    """Fit two parallel lines by least squares. Return their offset and its standard error."""
    indices = np.concatenate([before, after])
    is_after = np.arange(len(indices)) >= len(before)
    design = np.column_stack([np.ones(len(indices)), time[indices] - time[after[0]], is_after])
    inverse = np.linalg.pinv(design.astype(float))
    coefficients = inverse @ area[indices]
    variance = np.sum((area[indices] - design @ coefficients) ** 2) / (len(indices) - 3)
    return float(coefficients[2]), float(np.sqrt(variance * inverse[2] @ inverse[2]))
