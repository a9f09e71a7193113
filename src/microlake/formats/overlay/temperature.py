"""Track the overlay temperature, sampling more frames where it changes nonlinearly."""

from collections.abc import Sequence

import numpy as np

from microlake.arrays import Floats, Integers, Mask
from microlake.formats.overlay.sampling import FrameReader

_TOLERANCE_K = 1.5
# A reading that differs this much from both neighbours, in the same direction, is a misreading.
_SPIKE_THRESHOLD_K = 5.0
_MAX_READING_COUNT = 48
_MAX_STEP_K = 100.0


def track_temperature(
    read_temperatures: FrameReader[float | None], frame_count: int, initial_frames: Sequence[int]
) -> Floats | None:
    """Return °C per frame (NaN outside the readings), or None if the values are implausible."""
    readings: dict[int, float | None] = {}
    pending = list(initial_frames)
    while pending and len(readings) < _MAX_READING_COUNT:
        readings |= zip(pending, read_temperatures(pending), strict=True)
        parsed = {frame: value for frame, value in sorted(readings.items()) if value is not None}
        frames, values = np.array(list(parsed)), np.array(list(parsed.values()))
        if len(parsed) < len(readings) / 2 or _is_erratic(values):
            return None
        pending = sorted(_choose_next_frames(frames, values, frame_count) - set(readings))
    is_inlier = ~_find_spikes(values)
    all_frames = np.arange(frame_count)
    return np.asarray(np.interp(all_frames, frames[is_inlier], values[is_inlier], np.nan, np.nan))


def _is_erratic(values: Floats) -> bool:
    """Return True if `values` reverse direction more often than a furnace program does."""
    steps = np.diff(values)
    reversal_count = np.count_nonzero(np.diff(np.sign(steps[np.abs(steps) > _MAX_STEP_K])))
    return bool(reversal_count >= max(3, len(values) / 3))


def _choose_next_frames(frames: Integers, values: Floats, frame_count: int) -> set[int]:
    """Bisect each interval with a chord error at both ends, or a large one at either end."""
    if len(frames) < 3:
        return set()
    weights = (frames[1:-1] - frames[:-2]) / (frames[2:] - frames[:-2])
    chords = values[:-2] + weights * (values[2:] - values[:-2])
    errors_k = np.pad(np.abs(values[1:-1] - chords), 1, "edge")
    should_bisect = np.minimum(errors_k[1:], errors_k[:-1]) > _TOLERANCE_K
    should_bisect |= np.maximum(errors_k[1:], errors_k[:-1]) > _SPIKE_THRESHOLD_K
    should_bisect &= np.diff(frames) > max(1, frame_count // 200)
    return set(((frames[1:] + frames[:-1]) // 2)[should_bisect].tolist())


def _find_spikes(values: Floats) -> Mask:
    if len(values) < 4:
        return np.zeros(len(values), bool)
    rises, falls = values[1:-1] - values[:-2], values[1:-1] - values[2:]
    is_spike = (rises * falls > 0) & (np.minimum(np.abs(rises), np.abs(falls)) > _SPIKE_THRESHOLD_K)
    steps = np.abs(np.diff(values))
    is_first_spike, is_last_spike = steps[[0, -1]] > _SPIKE_THRESHOLD_K + 3 * steps[[1, -2]]
    return np.concatenate([[is_first_spike], is_spike, [is_last_spike]])
