"""Each frame's time, pixel size and temperature, from bronze rows and the file's settings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from microlake.arrays import Floats, Mask
from microlake.formats.pixel_scale import PixelScale, choose_pixel_scale
from microlake.formats.sheets.furnace_log import FurnaceLog
from microlake.formats.time_axis import TimeAxis, TimeSources, choose_temperatures, choose_time_axis
from microlake.sources import SourceInfo

_OVERLAY_COLUMNS = (
    "overlay_time_s",
    "overlay_time_status",
    "overlay_temperature_c",
    "scale_bar_um",
    "scale_bar_px",
)


@dataclass(frozen=True, eq=False)
class Calibration:
    """Arrays have one entry per frame of one file, and are NaN where the value is unknown."""

    # From 0 at the file's first frame, as `start_s` and `end_s` are.
    time_s: Floats
    pixel_size_um: Floats
    # Measured: by the furnace log, else by the overlay.
    temperature_c: Floats
    # Magnification relative to the first segment; known even without a pixel size.
    zoom: Floats
    # Frames that must not be measured: their time or magnification is unknown.
    is_damaged: Mask
    clock: str
    pixel_size_origin: str
    flags: list[str]
    notes: list[str]
    # The instrument's own clock at the first frame: `clock_start_s + time_s` is the absolute time.
    # If a later part of a split recording starts after the earlier one ends, the difference is the
    # gap; otherwise the clock was restarted. None if neither the overlay nor the tags give it.
    clock_start_s: float | None = None


def calibrate_frames(
    info: SourceInfo, frames: pl.DataFrame, furnace_log: FurnaceLog | None
) -> Calibration:
    """`frames` are the file's rows of bronze.frames, sorted by frame."""
    if not info.sample.use_overlay:
        frames = frames.with_columns(pl.lit(None).alias(name) for name in _OVERLAY_COLUMNS)
    overlay_time_s = _get_floats(frames, "overlay_time_s")
    clock_status = frames["overlay_time_status"].cast(pl.String).fill_null("").to_numpy()
    sources = TimeSources(
        file_time_s=_get_floats(frames, "time_s"),
        file_clock=info.clock or "none",
        overlay_time_s=overlay_time_s,
        file_counter=info.file_counter,
        frame_interval_s=info.sample.frame_interval_s,
        furnace_log=furnace_log,
    )
    sources, unit_flags = _resolve_clock_unit(sources, clock_status)
    axis, overlay_time_s = choose_time_axis(sources), sources.overlay_time_s
    scale = _choose_scale(info, frames)
    temperature_c, conflicts, temperature_notes = choose_temperatures(
        furnace_log, axis.time_s, overlay_time_s, _get_floats(frames, "overlay_temperature_c")
    )
    is_temperature_given = info.sample.temperature_c is not None
    starts_s = (overlay_time_s[0], _get_floats(frames, "tag_time_s")[0])
    return Calibration(
        time_s=axis.time_s,
        pixel_size_um=scale.pixel_size_um,
        temperature_c=temperature_c,
        zoom=scale.zoom,
        is_damaged=scale.is_unknown | ((clock_status == "uncertain") & (axis.clock == "ocr")),
        clock=axis.clock,
        pixel_size_origin=scale.origin,
        flags=[
            *axis.flags,
            *unit_flags,
            *_flag_unreliable_clock(axis, clock_status),
            *scale.flags,
            *(() if is_temperature_given else conflicts),
        ],
        notes=[
            *axis.notes,
            *(_describe_clock(info, overlay_time_s, clock_status) if axis.clock == "ocr" else ()),
            *scale.notes,
            *temperature_notes,
            *(conflicts if is_temperature_given else ()),
        ],
        clock_start_s=next((float(time_s) for time_s in starts_s if np.isfinite(time_s)), None),
    )


def _get_floats(frames: pl.DataFrame, column: str) -> Floats:
    return frames[column].cast(pl.Float64).to_numpy()


def _choose_scale(info: SourceInfo, frames: pl.DataFrame) -> PixelScale:
    given_um = info.sample.pixel_size_um
    return choose_pixel_scale(
        given_um,
        info.tagged_pixel_size_um if given_um else info.pixel_size_um,
        _get_floats(frames, "scale_bar_um"),
        _get_floats(frames, "scale_bar_px"),
        info.pixel_aspect,
    )


def _resolve_clock_unit(
    sources: TimeSources, status: NDArray[np.str_]
) -> tuple[TimeSources, list[str]]:
    """Scale an ambiguous clock to the unit that the other sources imply, or return a flag."""
    if not np.any(status == "ambiguous"):
        return sources, []
    clock_s = sources.overlay_time_s
    reference = choose_time_axis(replace(sources, overlay_time_s=np.full(len(clock_s), np.nan)))
    if reference.clock in ("timestamps", "none"):
        minutes, seconds = divmod(round(clock_s[0]), 60)
        return sources, [
            f"The clock in the image starts at {minutes:02d}:{seconds:02d} and is read as mm:ss. "
            "If it is hh:mm, D is 60 times too high. Give frame_interval_s or a furnace log with "
            "frames, also if mm:ss is correct."
        ]
    # The unit with the smaller relative error.
    unit_s = 60.0 if reference.time_s[-1] > np.sqrt(60) * np.ptp(clock_s) else 1.0
    return replace(sources, overlay_time_s=unit_s * clock_s, overlay_unit_s=unit_s), []


def _flag_unreliable_clock(axis: TimeAxis, status: NDArray[np.str_]) -> Iterator[str]:
    if axis.clock in ("timestamps", "none") and np.any(status == "unreliable"):
        yield (
            "The clock in the image is unreadable, restarts or stalls, so a pause or a playback "
            "rate cannot be ruled out. Give frame_interval_s or a furnace log with frames; if the "
            "file's timestamps are right, set `use_overlay: no`."
        )


def _describe_clock(info: SourceInfo, clock_s: Floats, status: NDArray[np.str_]) -> Iterator[str]:
    has_fit_window = info.sample.start_s is not None or info.sample.end_s is not None
    if has_fit_window and abs(clock_s[0]) > 0.01 * np.ptp(clock_s):
        yield (
            f"The clock in the image starts at {clock_s[0]:g} s, but start_s and end_s count from "
            f"the first frame. If you read them off that clock, subtract {clock_s[0]:g}."
        )
    if count := np.count_nonzero(status == "frozen"):
        yield f"The clock in the image stands still in {count} frames, whose times are inferred."
    if count := np.count_nonzero(status == "uncertain"):
        yield f"The clock in the image is unreadable in {count} frames, which are not measured."
