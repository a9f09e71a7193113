"""One time axis and one scale for all parts of a run, from each file's calibration."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np
import polars as pl

from microlake.analyses.dissolution.calibration import Calibration, calibrate_frames
from microlake.arrays import Floats, Mask
from microlake.formats.sheets.furnace_log import FurnaceLog
from microlake.formats.time_axis import align_log, compare_temperatures
from microlake.formats.units import DAY_S
from microlake.sources import SourceInfo

# A clock that goes back by a day less at most this has passed midnight. Otherwise it was reset.
_MAX_MIDNIGHT_GAP_S = 3600.0
# Scale bars whose lengths differ by less than this show the same magnification.
_SCALE_TOLERANCE = 0.03
_INTERVAL_TOLERANCE = 0.1


@dataclass(frozen=True, eq=False)
class Recording:
    """One file of a run."""

    info: SourceInfo
    # Its rows of bronze.frames.
    frames: pl.DataFrame
    furnace_log: FurnaceLog | None


@dataclass(frozen=True)
class Boundary:
    """The transition from one part to the next."""

    previous_file: str
    next_file: str
    # The run's frame number of the next part's first frame.
    first_frame: int
    gap_s: float
    # False if no clock gives the gap, and one frame interval is assumed.
    is_gap_known: bool


def calibrate_run(recordings: Sequence[Recording]) -> tuple[Calibration, list[Boundary]]:
    """Return the calibration of all frames, with `time_s` from 0 at the first part's start."""
    if len(recordings) == 1:
        return _calibrate_part(recordings[0]), []
    parts = _scale_given_pixel_sizes(_split_shared_logs(recordings))
    calibrations = [_calibrate_part(part) for part in parts]
    boundaries = list(_find_boundaries(parts, calibrations))
    time_s = _join_times(calibrations, boundaries)
    has_time_base = bool(np.isfinite(time_s).all())
    temperature_c = np.concatenate([part.temperature_c for part in calibrations])
    conflicts: list[str] = []
    if has_time_base:
        temperature_c, conflicts = _apply_shared_logs(
            recordings, calibrations, time_s, temperature_c
        )
    is_temperature_given = any(part.info.sample.temperature_c is not None for part in parts)
    named_calibrations = list(
        zip((part.info.source.name for part in parts), calibrations, strict=True)
    )
    joined = Calibration(
        time_s=time_s if has_time_base else np.full(len(time_s), np.nan),
        pixel_size_um=np.concatenate([part.pixel_size_um for part in calibrations]),
        temperature_c=temperature_c,
        zoom=_join_zooms(calibrations),
        is_damaged=np.concatenate([part.is_damaged for part in calibrations]),
        clock=calibrations[0].clock if has_time_base else "none",
        pixel_size_origin=next(
            (part.pixel_size_origin for part in calibrations if part.pixel_size_origin != "none"),
            "none",
        ),
        flags=[f"{name}: {flag}" for name, part in named_calibrations for flag in part.flags]
        + list(_check_consistency(named_calibrations))
        + ([] if is_temperature_given else conflicts),
        notes=[f"{name}: {note}" for name, part in named_calibrations for note in part.notes]
        + (conflicts if is_temperature_given else [])
        + [
            _describe_assumed_gap(gap)
            for gap in boundaries
            if has_time_base and not gap.is_gap_known
        ],
    )
    return joined, boundaries


def _calibrate_part(part: Recording) -> Calibration:
    return calibrate_frames(part.info, part.frames, part.furnace_log)


def _group_by_log(parts: Sequence[Recording]) -> Iterator[tuple[FurnaceLog | None, list[int]]]:
    """Yield each furnace log with the indices of the consecutive parts that share it."""
    logs = [part.furnace_log for part in parts]
    for _, group in groupby(range(len(logs)), lambda index: getattr(logs[index], "name", None)):
        indices = list(group)
        yield logs[indices[0]], indices


def _split_shared_logs(recordings: Sequence[Recording]) -> list[Recording]:
    """Give each part its own rows of a shared log. Without frames, only the first part gets it."""
    parts = list(recordings)
    for log, indices in _group_by_log(recordings):
        if log is None or len(indices) == 1:
            continue
        counts = [parts[index].frames.height for index in indices]
        for position, index in enumerate(indices):
            part_log = _select_part_rows(log, counts, position)
            parts[index] = replace(parts[index], furnace_log=part_log)
    return parts


def _select_part_rows(log: FurnaceLog, counts: Sequence[int], position: int) -> FurnaceLog | None:
    """The log's frame counter either restarts with each part, or counts on through the parts."""
    if log.frame is None:
        return log if position == 0 else None
    rows = np.flatnonzero(np.isfinite(log.frame))
    segments = np.split(rows, np.flatnonzero(np.diff(log.frame[rows]) < 0) + 1)
    frame = np.full(len(log.frame), np.nan)
    if len(segments) == len(counts):
        frame[segments[position]] = log.frame[segments[position]]
    elif len(segments) == 1:
        is_from_one = log.frame[rows[0]] == 1 and log.frame[rows[-1]] == sum(counts)
        shifted = log.frame - is_from_one - sum(counts[:position])
        frame = np.where((shifted >= 0) & (shifted < counts[position]), shifted, np.nan)
    return replace(log, frame=frame) if len(np.unique(frame[np.isfinite(frame)])) > 1 else None


def _apply_shared_logs(
    recordings: Sequence[Recording],
    calibrations: Sequence[Calibration],
    time_s: Floats,
    temperature_c: Floats,
) -> tuple[Floats, list[str]]:
    """A shared log without frames is aligned at its first part, and runs on from there.

    Also return its conflicts with the overlay temperatures of the later parts.
    """
    part_index = np.repeat(np.arange(len(recordings)), [part.frames.height for part in recordings])
    result_c, conflicts = temperature_c.copy(), []
    for log, indices in _group_by_log(recordings):
        if log is not None and log.frame is None and len(indices) > 1:
            is_shared: Mask = np.isin(part_index, indices)
            elapsed_s = time_s[is_shared] - time_s[is_shared][0]
            logged_c, _ = align_log(log, elapsed_s, _read_clock(calibrations[indices[0]]))
            overlay_c = np.where(part_index == indices[0], np.nan, temperature_c)[is_shared]
            conflicts += compare_temperatures(log.name, logged_c, overlay_c)
            result_c[is_shared] = np.where(np.isnan(logged_c), result_c[is_shared], logged_c)
    return result_c, conflicts


def _read_clock(calibration: Calibration) -> Floats:
    start_s = calibration.clock_start_s
    return calibration.time_s + (np.nan if start_s is None else start_s)


def _scale_given_pixel_sizes(parts: Sequence[Recording]) -> list[Recording]:
    """A pixel size that all parts share applies to the first. The others follow their bars."""
    given_um = parts[0].info.sample.pixel_size_um
    correction = float(_calibrate_part(parts[0]).pixel_size_um[0]) / _read_bar_pixel_size(parts[0])
    scaled = [parts[0]]
    for part in parts[1:]:
        size_um = correction * _read_bar_pixel_size(part)
        is_shared = part.info.sample.pixel_size_um == given_um
        if given_um and is_shared and abs(size_um / given_um - 1) > _SCALE_TOLERANCE:
            scaled.append(_replace_pixel_size(part, size_um))
        else:
            scaled.append(part)
    return scaled


def _read_bar_pixel_size(part: Recording) -> float:
    """Return the pixel size of the first frame by the scale bar alone, or NaN."""
    return float(_calibrate_part(_replace_pixel_size(part, None)).pixel_size_um[0])


def _replace_pixel_size(part: Recording, pixel_size_um: float | None) -> Recording:
    sample = part.info.sample.model_copy(update={"pixel_size_um": pixel_size_um})
    return replace(part, info=replace(part.info, sample=sample, pixel_size_um=pixel_size_um))


def _find_boundaries(
    parts: Sequence[Recording], calibrations: Sequence[Calibration]
) -> Iterator[Boundary]:
    starts = [_list_start_times(*pair) for pair in zip(parts, calibrations, strict=True)]
    first_frame = 0
    for previous, following in pairwise(range(len(parts))):
        first_frame += parts[previous].frames.height
        gaps_s = starts[following] - starts[previous] - calibrations[previous].time_s[-1]
        gaps_s = np.where(gaps_s + DAY_S < _MAX_MIDNIGHT_GAP_S, gaps_s + DAY_S, gaps_s)
        positive_gaps_s = gaps_s[gaps_s > 0]
        interval_s = _get_interval(calibrations[previous], calibrations[following])
        yield Boundary(
            parts[previous].info.source.name,
            parts[following].info.source.name,
            first_frame,
            float(positive_gaps_s[0]) if len(positive_gaps_s) else interval_s,
            is_gap_known=len(positive_gaps_s) > 0,
        )


def _list_start_times(part: Recording, calibration: Calibration) -> Floats:
    """The first frame's time by a log with frames, the instrument's clock, and a log without."""
    log, clock_s = part.furnace_log, _read_clock(calibration)
    by_frames_s = by_first_row_s = None
    if log is not None and log.frame is not None and calibration.clock != "none":
        by_frames_s = align_log(log, calibration.time_s, clock_s)[1]
    elif log is not None and log.is_time_of_day:
        by_first_row_s = log.time_s[0]
    return np.array([by_frames_s, clock_s[0], by_first_row_s], float)


def _get_interval(*calibrations: Calibration) -> float:
    """Return the median frame interval of the first of `calibrations` that has one, or NaN."""
    steps = (np.diff(part.time_s) for part in calibrations if len(part.time_s) > 1)
    return float(np.median(next(steps, [np.nan])))


def _join_times(calibrations: Sequence[Calibration], boundaries: Sequence[Boundary]) -> Floats:
    times = [calibrations[0].time_s]
    for calibration, boundary in zip(calibrations[1:], boundaries, strict=True):
        # A file with one frame has no time base of its own, and needs none.
        part_time_s = calibration.time_s if len(calibration.time_s) > 1 else np.zeros(1)
        times.append(times[-1][-1] + boundary.gap_s + part_time_s)
    return np.concatenate(times)


def _join_zooms(calibrations: Sequence[Calibration]) -> Floats:
    """Without pixel sizes, a part starts at the magnification at which the previous one ended."""
    zooms = [calibrations[0].zoom]
    for previous, following in pairwise(calibrations):
        ratio = previous.pixel_size_um[-1] / following.pixel_size_um[0]
        zooms.append(zooms[-1][-1] * np.nan_to_num(ratio, nan=1.0) * following.zoom)
    return np.concatenate(zooms)


def _check_consistency(named_calibrations: Sequence[tuple[str, Calibration]]) -> Iterator[str]:
    for (previous_file, previous), (next_file, following) in pairwise(named_calibrations):
        if (previous.pixel_size_origin == "none") != (following.pixel_size_origin == "none"):
            yield (
                f"Only one of {previous_file} and {next_file} has a pixel size. Give "
                "pixel_size_um for both."
            )
        ratio = _get_interval(following) / _get_interval(previous)
        clocks = {previous.clock, following.clock}
        if len(clocks) > 1 and "timestamps" in clocks and abs(ratio - 1) > _INTERVAL_TOLERANCE:
            yield (
                f"{previous_file} and {next_file} have different frame intervals, and one comes "
                "from timestamps that may be a playback rate. Give frame_interval_s for both."
            )


def _describe_assumed_gap(boundary: Boundary) -> str:
    return (
        f"No clock gives the gap between {boundary.previous_file} and {boundary.next_file}, so "
        f"one frame interval ({boundary.gap_s:.3g} s) is assumed."
    )
