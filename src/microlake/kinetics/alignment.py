"""Alignment of repeated runs at a common diameter, and their mean curve."""

import math
from collections.abc import Sequence

import numpy as np

from microlake.arrays import Floats, Integers

_MAX_GRID_POINTS = 2000


def find_crossing_time(time_s: Floats, smooth_um: Floats, align_um: float) -> float | None:
    """Return the time at which `smooth_um` falls through `align_um`, or None if it never does.

    Of several crossings, select the one that best separates the frames above from those below.
    """
    time, diameter = _drop_missing(time_s, smooth_um)
    # The excess of frames above over frames below peaks at the last frame before that crossing.
    excess = np.cumsum(np.where(diameter >= align_um, 1, -1))
    if not len(time) or excess.max() <= 0 or (index := int(excess.argmax())) == len(time) - 1:
        return None
    return float(np.interp(align_um, diameter[[index + 1, index]], time[[index + 1, index]]))


def average_aligned_curves(
    curves: Sequence[tuple[Floats, Floats]], align_um: float
) -> dict[str, Floats | Integers]:
    """Return the mean and sample standard deviation (NaN for n = 1) of (time_s, smooth_um) curves.

    Time 0 is the crossing of `align_um`; curves without one are omitted. NaN is interpolated. After
    its last frame, a curve that ends at 0 (dissolved) stays 0, and any other is missing.
    """
    aligned = [
        _drop_missing(time - crossing_s, diameter)
        for time, diameter in curves
        if (crossing_s := find_crossing_time(time, diameter, align_um)) is not None
    ]
    grid = _build_time_grid([time for time, _ in aligned]) if aligned else np.empty(0)
    resampled = [
        np.interp(grid, time, diameter, left=np.nan, right=np.nan if diameter[-1] else 0)
        for time, diameter in aligned
    ]
    diameters_um = np.ma.masked_invalid(resampled or np.empty((1, 0)))
    return {
        "aligned_time_s": grid,
        "mean_diameter_um": diameters_um.mean(axis=0).filled(np.nan),
        "standard_deviation_um": diameters_um.std(axis=0, ddof=1).filled(np.nan),
        "n": diameters_um.count(axis=0).astype(np.int64),
    }


def _drop_missing(time: Floats, diameter: Floats) -> tuple[Floats, Floats]:
    is_finite = np.isfinite(time) & np.isfinite(diameter)
    return time[is_finite], diameter[is_finite]


def _build_time_grid(times: list[Floats]) -> Floats:
    """Return the multiples of the median frame interval within the range of `times`."""
    start, end = min(time[0] for time in times), max(time[-1] for time in times)
    interval = np.median(np.concatenate([np.diff(time) for time in times]))
    step = float(f"{max(interval, (end - start) / _MAX_GRID_POINTS):.6g}") or 1.0
    multiples = np.arange(math.ceil(start / step), math.floor(end / step) + 1) * step
    grid: Floats = multiples[(multiples >= start) & (multiples <= end)]
    return grid
