"""Parse timestamps, and repair them to strictly increasing times."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from microlake.arrays import Floats, Mask
from microlake.formats.media.base import Timeline

# A backward step of more than this many frames is a clock reset, as in concatenated recordings.
_MIN_RESET_FRAMES = 4
_MAX_OUTLIER_RUN = 16


def repair_timestamps(timestamps_s: Floats) -> tuple[Floats, int] | None:
    """Return times from 0 and the repair count, or None if `timestamps_s` never increase.

    A timestamp that is NaN, repeats or steps back is interpolated between its neighbours.
    """
    frames = np.flatnonzero(np.isfinite(timestamps_s))
    if len(timestamps_s) == len(frames) == 1:
        return np.zeros(1), 0
    gaps, steps_s = np.diff(frames), np.diff(timestamps_s[frames])
    if not np.any(steps_s > 0):
        return None
    interval_s = float(np.median((steps_s / gaps)[steps_s > 0]))
    frames = frames[~_find_outliers(timestamps_s[frames])]
    gaps, steps_s = np.diff(frames), np.diff(timestamps_s[frames])
    is_reset = steps_s < -_MIN_RESET_FRAMES * interval_s
    shifts_s = np.cumsum(np.where(is_reset, interval_s * gaps - steps_s, 0.0))
    time_s = timestamps_s[frames] + np.r_[0.0, shifts_s]
    is_valid = np.r_[True, time_s[1:] > np.maximum.accumulate(time_s)[:-1]]
    frames, time_s = frames[is_valid], time_s[is_valid]
    all_frames = np.arange(len(timestamps_s))
    extrapolation_s = interval_s * (all_frames - np.clip(all_frames, frames[0], frames[-1]))
    repaired_s = np.interp(all_frames, frames, time_s) + extrapolation_s
    return repaired_s - repaired_s[0], len(all_frames) - len(frames) + int(is_reset.sum())


def _find_outliers(time_s: Floats) -> Mask:
    """Mark short runs that jump ahead or back, after which the earlier clock continues."""
    count = len(time_s)
    is_outlier = np.zeros(count, bool)
    for index in np.flatnonzero(np.diff(time_s) < 0).tolist():
        for length in range(1, min(max(count // 10, 1), _MAX_OUTLIER_RUN) + 1):
            # The run starts after the backward step, or ends before it.
            runs_by_duration = {
                time_s[after] - time_s[before]: slice(before + 1, after)
                for before, after in [(index, index + length + 1), (index - length, index + 1)]
                if before >= 0 and after < count and time_s[after] > time_s[before]
            }
            if runs_by_duration:
                is_outlier[runs_by_duration[max(runs_by_duration)]] = True
                break
    return is_outlier


def build_frame_times(timestamps_s: Floats) -> Timeline | None:
    """Return the result of `repair_timestamps`, with the absolute time of the first frame."""
    if (repaired := repair_timestamps(timestamps_s)) is None:
        return None
    time_s, repair_count = repaired
    index = np.isfinite(timestamps_s).argmax()
    start_s = float(timestamps_s[index] - time_s[index])
    return Timeline(time_s.round(9).tolist(), "tags", start_s=start_s, repair_count=repair_count)


def parse_datetime(text: str, pattern: str | None = None) -> float:
    """Return local time in seconds since 1970, from ISO 8601 or the `strptime` `pattern`."""
    parsed = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text)
    return parsed.replace(tzinfo=UTC).timestamp()


def read_exif_time(tags: Mapping[str, object]) -> float | None:
    """Return the exposure time, or else the file's creation time, from EXIF `tags` by name."""
    for suffix in ("Original", "Digitized", ""):
        with suppress(KeyError, ValueError):
            text = str(tags[f"DateTime{suffix}"]).strip("\0 ")
            fraction = str(tags.get(f"SubsecTime{suffix}", "")).strip("\0 ")
            return parse_datetime(text, "%Y:%m:%d %H:%M:%S") + float(f"0.{fraction}")
    return None
