"""Choose a video's time axis among its sources, and align a furnace log with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from microlake.arrays import Floats
from microlake.errors import BadFileError
from microlake.formats.sheets.furnace_log import FurnaceLog
from microlake.formats.units import DAY_S

# Two time axes agree if they differ by less than this fraction of the duration.
_TIME_TOLERANCE = 0.02
# The fraction of the frames whose times may be extrapolated from a furnace log without a flag.
_MAX_EXTRAPOLATED_FRACTION = 0.1
_TEMPERATURE_TOLERANCE_K = 10.0
# A step that differs by more than this fraction throughout a window is a rate change, not jitter.
_RATE_TOLERANCE = 0.05
_RATE_WINDOW_STEP_COUNT = 15
_SOURCE_NAMES = {
    "frame_interval_s": "frame_interval_s",
    "furnace_log": "the furnace log",
    "ocr": "the clock in the image",
    "tags": "the file's tags",
    "timestamps": "the file's timestamps",
}


@dataclass(frozen=True, eq=False)
class TimeSources:
    """The candidate sources of a video's frame times. Arrays have one entry per frame."""

    # From 0, and NaN if `file_clock` is "none".
    file_time_s: Floats
    file_clock: str
    # As displayed; NaN throughout if no clock was read.
    overlay_time_s: Floats
    # The counter in the names of a sequence's files, if it has gaps.
    file_counter: Sequence[int] | None = None
    frame_interval_s: float | None = None
    furnace_log: FurnaceLog | None = None
    # The value of the overlay clock's last field: 60 for hh:mm.
    overlay_unit_s: float = 1.0


@dataclass(frozen=True, eq=False)
class TimeAxis:
    # From 0 at the first frame, and NaN if `clock` is "none".
    time_s: Floats
    clock: str
    flags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def choose_time_axis(sources: TimeSources) -> TimeAxis:
    """Choose by precedence: `frame_interval_s`, a log with frames, overlay clock, file times."""
    axes = [TimeAxis(sources.file_time_s, sources.file_clock)]
    if np.isfinite(sources.overlay_time_s).all():
        axes.append(TimeAxis(sources.overlay_time_s - sources.overlay_time_s[0], "ocr"))
    positions = _compute_frame_positions(sources)
    if (log := sources.furnace_log) and log.frame is not None:
        log_positions = axes[-1].time_s if axes[-1].clock == "ocr" else positions
        axes.append(_interpolate_log(log, log_positions))
    if sources.frame_interval_s:
        axes.append(TimeAxis(positions * sources.frame_interval_s, "frame_interval_s"))
    *other_axes, chosen = axes
    flags, notes = list(chosen.flags), list(chosen.notes)
    for other in other_axes:
        unit_s = sources.overlay_unit_s if other.clock == "ocr" else 1.0
        if other.clock == "none" or not (difference := _describe_difference(chosen, other, unit_s)):
            continue
        if other.clock != "timestamps":
            flags.append(f"{difference} {_describe_remedy(chosen.clock, other.clock)}")
        elif chosen.clock != "frame_interval_s":
            notes.append(f"{difference} They are a playback rate or miss a pause, and are unused.")
    return TimeAxis(chosen.time_s, chosen.clock, flags, notes)


def _compute_frame_positions(sources: TimeSources) -> Floats:
    """Return each frame's time in frame intervals: 0, 1, 2, 5 if frames 3 and 4 were dropped."""
    if sources.file_clock != "none":
        steps, interval_s = np.diff(sources.file_time_s), sources.frame_interval_s
    else:
        steps, interval_s = np.diff(np.array(sources.file_counter or (), float)), None
    if not np.any(steps > 0):
        return np.arange(len(sources.file_time_s), dtype=float)
    ratios = steps / _estimate_nominal_step(steps[steps > 0], interval_s)
    # Timestamp jitter and rounding are not part of the capture's timing.
    nearest = np.maximum(np.rint(ratios), 1)
    is_jitter = np.abs(ratios - nearest) < np.where(nearest == 1, 0.45, 0.2)
    # Jitter cancels within a window. The median locates a rate change, and the mean is unbiased
    # for timestamps that are rounded to a coarse tick.
    windows = _get_windows(np.where(is_jitter, ratios - nearest, 0))
    offsets = np.minimum(np.abs(np.median(windows, axis=1)), np.abs(windows.mean(axis=1)))
    is_jitter &= offsets <= _RATE_TOLERANCE
    return np.concatenate([[0.0], np.cumsum(np.where(is_jitter, nearest, ratios))])


def _get_windows(values: Floats) -> Floats:
    """Return one centred window per entry of `values`, with symmetric padding at both ends."""
    padded = np.pad(values, _RATE_WINDOW_STEP_COUNT // 2, "symmetric")
    return sliding_window_view(padded, _RATE_WINDOW_STEP_COUNT)


def _estimate_nominal_step(steps: Floats, frame_interval_s: float | None) -> float:
    """Estimate the step between two consecutive frames, excluding `steps` with dropped frames."""
    if frame_interval_s and np.mean(np.isclose(steps, frame_interval_s, rtol=0.01)) >= 0.1:
        return frame_interval_s
    step = float(np.quantile(steps, 0.25, method="lower"))
    for _ in range(3):
        deviations = steps / step - 1
        # A coarse timer makes isolated steps 1.5 times as long; they are not dropped frames.
        is_isolated = np.abs(np.median(_get_windows(deviations), axis=1)) < 0.2
        max_deviations = np.where(is_isolated, 0.55, 0.45)
        single_steps = steps[(deviations > -0.45) & (deviations < max_deviations)]
        step = float(single_steps.mean())
    # After a rate change, `step` is the mean of two rates. Keep the steps of one.
    local_steps = _get_windows(single_steps).mean(axis=1)
    ratios = local_steps / np.quantile(local_steps, 0.25, method="lower")
    return float(single_steps[np.abs(ratios - 1) <= _RATE_TOLERANCE].mean())


def _interpolate_log(log: FurnaceLog, positions: Floats) -> TimeAxis:
    """Interpolate the times of `log` at `positions`, which may contain gaps."""
    frames, time_s = _get_logged_frames(log, len(positions))
    last_frame = len(positions) - 1
    all_frames = np.arange(last_frame + 1, dtype=float)
    knots = interpolate_linearly(frames, all_frames, positions) if last_frame else frames
    knots, first_rows = np.unique(knots, return_index=True)
    frame_time_s = interpolate_linearly(positions, knots, time_s[first_rows])
    flags = []
    spacing = float(np.median(np.diff(frames)))
    is_outside = (all_frames < frames[0] - spacing) | (all_frames > frames[-1] + spacing)
    if is_outside.mean() > _MAX_EXTRAPOLATED_FRACTION:
        flags.append(
            f"{log.name} covers frames {frames[0]:g} to {frames[-1]:g} of 0 to {last_frame}, so "
            "the other times are extrapolated. Export the whole log, or delete its column `frame`."
        )
    return TimeAxis(frame_time_s - frame_time_s[0], "furnace_log", flags)


def check_frame_counter(log: FurnaceLog, part_count: int = 1) -> None:
    """Raise BadFileError unless `log.frame` never decreases, or restarts once per part of a run."""
    if log.frame is None:
        return
    restart_count = np.count_nonzero(np.diff(log.frame[np.isfinite(log.frame)]) < 0)
    if restart_count not in (0, part_count - 1):
        raise BadFileError(
            f"The column `frame` of {log.name} runs backwards. Keep this video's rows, or give "
            "all videos of the log the same `run`."
        )


def _get_logged_frames(log: FurnaceLog, frame_count: int) -> tuple[Floats, Floats]:
    """Return the distinct zero-based frames of `log`, and the time of each one's first row."""
    assert log.frame is not None
    check_frame_counter(log)
    is_finite = np.isfinite(log.frame)
    frames, time_s = log.frame[is_finite], log.time_s[is_finite]
    distinct, first_rows = np.unique(frames, return_index=True)
    # A counter that stays at its first value shows that the log began before the recording.
    if len(distinct) > 2 and first_rows[1] > 2 * np.median(np.diff(first_rows)):
        distinct, first_rows = distinct[1:], first_rows[1:]
    is_one_based = frames[0] == 1 and frames[-1] == frame_count
    return distinct - is_one_based, time_s[first_rows]


def interpolate_linearly(x: Floats, knot_x: Floats, knot_y: Floats) -> Floats:
    """Interpolate like `np.interp`, but extrapolate with the slope of the nearest interval."""
    if len(knot_x) < 2:
        return np.full(len(x), knot_y[0])
    slopes = np.diff(knot_y) / np.diff(knot_x)
    before, after = np.minimum(x - knot_x[0], 0), np.maximum(x - knot_x[-1], 0)
    return np.asarray(np.interp(x, knot_x, knot_y) + before * slopes[0] + after * slopes[-1])


def _describe_difference(chosen: TimeAxis, other: TimeAxis, unit_s: float) -> str | None:
    difference = chosen.time_s - other.time_s
    if len(difference) < 2:
        return None
    # A clock that displays whole seconds has a rounding error of up to 1 s, which no fit detects.
    rounding_s = unit_s * min(1.0, float(np.median(np.diff(chosen.time_s))))
    if np.ptp(difference) <= max(_TIME_TOLERANCE * chosen.time_s[-1], rounding_s):
        return None
    frame = int(np.abs(difference).argmax())
    return (
        f"Frame {frame} is at {chosen.time_s[frame]:.6g} s by {_SOURCE_NAMES[chosen.clock]}, but "
        f"at {other.time_s[frame]:.6g} s by {_SOURCE_NAMES[other.clock]}."
    )


def _describe_remedy(chosen_clock: str, other_clock: str) -> str:
    chosen_remedies = {
        "frame_interval_s": "Correct or remove frame_interval_s",
        "furnace_log": "Correct the log, or delete its column `frame`",
        "ocr": "If the clock is wrong, set `use_overlay: no`",
    }
    other_remedies = {
        "furnace_log": "if the log is wrong, delete its column `frame`",
        "ocr": "if the clock is wrong, set `use_overlay: no`",
        "tags": "if the tags are wrong, correct them (ImageJ: Image > Properties)",
    }
    return f"{chosen_remedies[chosen_clock]}; {other_remedies[other_clock]}."


def choose_temperatures(
    log: FurnaceLog | None, time_s: Floats, overlay_time_s: Floats, overlay_c: Floats
) -> tuple[Floats, list[str], list[str]]:
    """Return (°C per frame, conflicts, notes). `log` takes precedence over `overlay_c`."""
    if log is None or np.isnan(log.temperature_c).all():
        return overlay_c, [], []
    if np.isnan(time_s).any():
        return overlay_c, [], [f"{log.name} is unused, because the video has no time base."]
    logged_c, start_s = align_log(log, time_s, overlay_time_s)
    is_logged = np.isfinite(logged_c)
    is_compared = np.any(is_logged & np.isfinite(overlay_c))
    notes = list(log.notes)
    if is_logged.mean() < 1 - _MAX_EXTRAPOLATED_FRACTION:
        notes.append(f"{log.name} covers only {is_logged.mean():.0%} of the frames.")
    if start_s is None and not is_compared and not _is_log_unambiguous(log, time_s):
        notes.append(
            f"{log.name} is assumed to start with the video. If not, add a column `frame`."
        )
    conflicts = compare_temperatures(log.name, logged_c, overlay_c)
    return np.where(is_logged, logged_c, overlay_c), conflicts, notes


def compare_temperatures(log_name: str, logged_c: Floats, overlay_c: Floats) -> list[str]:
    """Return a message if `logged_c` and `overlay_c` disagree in over 20% of common frames."""
    differences_k = np.abs(logged_c - overlay_c)[np.isfinite(logged_c - overlay_c)]
    if not len(differences_k) or np.quantile(differences_k, 0.8) <= _TEMPERATURE_TOLERANCE_K:
        return []
    return [
        f"{log_name} differs from the temperature in the image by up to {differences_k.max():.0f} "
        "K. If the log is misaligned, add a column `frame`; if it is wrong, set `furnace_log: "
        "none`; if the image is wrong, give temperature_c."
    ]


def _is_log_unambiguous(log: FurnaceLog, time_s: Floats) -> bool:
    """Return True if alignment is irrelevant: `log` is as long as the video, or isothermal."""
    spread_k = np.nanmax(log.temperature_c) - np.nanmin(log.temperature_c)
    return bool(np.ptp(log.time_s) <= 1.1 * time_s[-1] or spread_k <= _TEMPERATURE_TOLERANCE_K)


def align_log(
    log: FurnaceLog, time_s: Floats, overlay_time_s: Floats
) -> tuple[Floats, float | None]:
    """Return °C per frame (NaN outside `log`), and the log's time at the first frame.

    That time is None if nothing links the clocks; `log` is then assumed to start with the video.
    """
    is_finite = np.isfinite(log.temperature_c)
    if log.frame is not None:
        frames, logged_s = _get_logged_frames(log, len(time_s))
        frame_time_s = interpolate_linearly(frames, np.arange(len(time_s), dtype=float), time_s)
        start_s: float | None = float(np.median(logged_s - frame_time_s))
    else:
        start_s = _find_start_in_log(log, float(overlay_time_s[0]), float(time_s[-1]))
    if not is_finite.any():
        return np.full(len(time_s), np.nan), start_s
    is_zero_based = not log.is_time_of_day and log.time_s[0] < time_s[-1] / 2
    assumed_s = 0.0 if is_zero_based else float(log.time_s[0])
    query_s = time_s + (assumed_s if start_s is None else start_s)
    knots_s = log.time_s[is_finite]
    margin_s = float(np.median(np.diff(log.time_s)))
    is_covered = (query_s >= knots_s[0] - margin_s) & (query_s <= knots_s[-1] + margin_s)
    temperature_c = np.interp(query_s, knots_s, log.temperature_c[is_finite])
    return np.where(is_covered, temperature_c, np.nan), start_s


def _find_start_in_log(log: FurnaceLog, clock_start_s: float, duration_s: float) -> float | None:
    """Return `clock_start_s` on the time axis of `log`, or None if they overlap by under half."""
    if np.isnan(clock_start_s):
        return None
    days = (0, DAY_S, -DAY_S) if log.is_time_of_day else (0,)
    start_s = clock_start_s % DAY_S if log.is_time_of_day else clock_start_s
    for candidate_s in (start_s + day for day in days):
        overlap_s = min(candidate_s + duration_s, log.time_s[-1]) - max(candidate_s, log.time_s[0])
        if overlap_s >= 0.5 * min(duration_s, float(np.ptp(log.time_s))):
            return candidate_s
    return None
