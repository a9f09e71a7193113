"""Selection of the frames to fit and of their start time."""

import numpy as np

from microlake.arrays import Floats
from microlake.kinetics.cleaning import Curve, remove_outliers
from microlake.kinetics.onset import Onset, find_onset, find_search_start

MIN_FIT_FRAMES = 6
# As fractions of the largest diameter.
_MIN_SHRINKAGE, _MAX_REMNANT_SIZE, _SIZE_TOLERANCE = 0.05, 0.3, 0.02


class UnfittableCurveError(Exception):
    """The curve supports no fit. The message completes the note "Not fitted: ..."."""


def select_frames(
    time: Floats, diameter: Floats, start: float | None
) -> tuple[Curve, Onset, list[str]]:
    """Return the frames to fit, their onset (detected if `start` is None) and notes on them."""
    time, diameter = _sort_valid_frames(np.asarray(time, float), np.asarray(diameter, float))
    onset = _detect_onset(time, diameter) if start is None else Onset(start, start, start)
    curve, notes = _build_curve(time, diameter, onset.time), []
    if (end := _find_remnant_start(curve)) is not None:
        remnant_count = np.sum(time > end)
        notes.append(f"A remnant stops shrinking: the last {remnant_count} frames were left out.")
        time, diameter = time[time <= end], diameter[time <= end]
        curve = _build_curve(time, diameter, onset.time)
    if start is None:
        notes += _check_plateau(curve, diameter[time < onset.time])
    elif (detected := find_onset(curve)) and _is_onset_late(curve, detected):
        notes.append(f"Shrinking seems to begin at {detected.time:.0f} s, well after start_s.")
    if (final_size := curve.trend[-1] / curve.trend.max()) > 0.5:
        notes.append(
            f"The curve ends at {final_size:.0%} of the diameter: the time is extrapolated."
        )
    frame_count = int(np.sum(time >= onset.time))
    if (outlier_count := frame_count - len(curve.time)) > 0.1 * frame_count:
        notes.append(
            f"{outlier_count} of {frame_count} frames lie far off the curve and were left out."
        )
    return curve, onset, notes


def _detect_onset(time: Floats, diameter: Floats) -> Onset:
    """Return the end of the plateau, or else the first frame that shows the whole particle."""
    search_start = find_search_start(time, diameter)
    curve = _build_curve(time, diameter, search_start)
    if curve.trend[0] < (1 - _MIN_SHRINKAGE) * curve.trend.max():
        # The apparent diameter grows while the slag around the particle melts.
        search_start = curve.time[curve.trend >= (1 - _SIZE_TOLERANCE) * curve.trend.max()][0]
        curve = _build_curve(time, diameter, search_start)
    onset = find_onset(curve)
    if onset is None:
        start = float(time[time >= search_start][0])
        return Onset(start, start, start)
    if (search_start := 2 * onset.low - time[-1]) > curve.time[0]:
        # With a shorter plateau, the trend resolves the onset more precisely.
        return find_onset(_build_curve(time, diameter, search_start)) or onset
    return onset


def _find_remnant_start(curve: Curve) -> float | None:
    """Return the time at which a small object, such as a bubble or debris, stops shrinking."""
    size = curve.trend / curve.trend.max()
    threshold = np.median(size[-MIN_FIT_FRAMES:]) + _SIZE_TOLERANCE
    start = float(curve.time[np.argmax(size <= threshold)])
    is_persistent = np.sum(curve.time > start) >= max(MIN_FIT_FRAMES, 0.05 * len(size))
    return start if is_persistent and threshold < _MAX_REMNANT_SIZE else None


def _sort_valid_frames(time: Floats, diameter: Floats) -> tuple[Floats, Floats]:
    is_valid = np.isfinite(time) & np.isfinite(diameter) & (diameter > 0)
    time, first_indices = np.unique(time[is_valid], return_index=True)
    return time, diameter[is_valid][first_indices]


def _build_curve(time: Floats, diameter: Floats, start: float) -> Curve:
    """Return the inlier frames from `start` on. Raise if they are too few or do not shrink."""
    time, diameter = time[time >= start], diameter[time >= start]
    curve = remove_outliers(time, diameter) if len(time) >= MIN_FIT_FRAMES else None
    if curve is None or len(curve.time) < MIN_FIT_FRAMES:
        raise UnfittableCurveError(f"fewer than {MIN_FIT_FRAMES} usable frames follow the start.")
    if curve.trend[-1] > (1 - _MIN_SHRINKAGE) * curve.trend.max():
        raise UnfittableCurveError(f"the particle shrinks by less than {_MIN_SHRINKAGE:.0%}.")
    return curve


def _check_plateau(curve: Curve, plateau: Floats) -> list[str]:
    """Return a note if `plateau`, the diameters before a detected onset, is not constant."""
    if len(plateau) < MIN_FIT_FRAMES:
        return []
    # Any fluctuating curve decreases from its maximum, which is no evidence of dissolution.
    if curve.trend[-1] > (1 - _MIN_SHRINKAGE) * np.percentile(plateau, 10):
        reason = "the particle ends about as large as it was before. Set start_s."
        raise UnfittableCurveError(reason)
    shrinkage = 1 - curve.trend.max() / np.median(plateau[: len(plateau) // 3])
    if shrinkage < _MIN_SHRINKAGE:
        return []
    return [f"The diameter falls by {shrinkage:.0%} before the detected start: set start_s."]


def _is_onset_late(curve: Curve, onset: Onset) -> bool:
    return bool(onset.low - curve.time[0] >= 0.1 * np.ptp(curve.time))
