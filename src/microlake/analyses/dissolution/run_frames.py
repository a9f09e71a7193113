"""The per-frame table of one run: calibration, outlines and labels of all its parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import polars as pl

from microlake.analyses.dissolution.calibration import Calibration
from microlake.analyses.dissolution.run_calibration import Boundary, Recording, calibrate_run
from microlake.analyses.inputs import PublishInputs
from microlake.arrays import Mask
from microlake.errors import BadFileError
from microlake.formats.sheets.furnace_log import FurnaceLog, read_furnace_log
from microlake.formats.time_axis import check_frame_counter
from microlake.jobs import PublishJob
from microlake.sources import SourceInfo
from microlake_lake import objects
from microlake_lake.tables import bronze, silver
from microlake_lake.tables.common import SHAPE


@dataclass(frozen=True, eq=False)
class RunFrames:
    # One row per frame of the run. Diameters are in each frame's own pixels.
    table: pl.DataFrame
    # Its flags and notes include those about furnace logs and `skip_frames`.
    calibration: Calibration
    boundaries: list[Boundary]
    # The frames in `skip_frames`.
    is_skipped: Mask


def read_run_frames(job: PublishJob, inputs: PublishInputs) -> RunFrames:
    flags, notes, recordings = list[str](), list[str](), []
    for _, group in groupby(job.files, lambda part: part.furnace_log and part.furnace_log.name):
        parts, log = list(group), None
        try:
            log = _load_furnace_log(parts[0], len(parts))
        except BadFileError as error:
            # A sheet that only has the video's stem may be anything, and was never asked for.
            is_requested = any(part.info.sample.furnace_log is not None for part in parts)
            (flags if is_requested else notes).append(f"The furnace log is not used. {error}")
        recordings += [
            Recording(part.info, inputs.read_rows(bronze.FRAMES, part), log) for part in parts
        ]
    calibration, boundaries = calibrate_run(recordings)
    table = pl.concat(_read_file_frames(part, inputs) for part in job.files).with_columns(
        frame=pl.int_range(pl.len()),
        time_s=calibration.time_s,
        pixel_size_um=calibration.pixel_size_um,
        zoom=calibration.zoom,
    )
    is_skipped = np.concatenate([_mark_skipped(part.info, flags) for part in job.files])
    if job.parts:
        is_skipped |= _mark_skipped(job.info, flags)
    calibration = replace(
        calibration, flags=[*flags, *calibration.flags], notes=[*notes, *calibration.notes]
    )
    return RunFrames(table, calibration, boundaries, is_skipped)


def _load_furnace_log(part: PublishJob, part_count: int) -> FurnaceLog | None:
    """`part_count` is the number of consecutive parts that share the log."""
    if part.furnace_log is None:
        return None
    with objects.fetch_objects([part.furnace_log.sha256]) as (path,):
        log = read_furnace_log(path, part.furnace_log.name)
    check_frame_counter(log, part_count)
    return log


def _read_file_frames(part: PublishJob, inputs: PublishInputs) -> pl.DataFrame:
    """Return one row per frame, with the chosen track's outline and the label's size, if any."""
    info = part.info
    labels = inputs.read_rows(silver.TRAINING_EXAMPLES, part).select(
        "frame", label_area_px="area_px"
    )
    frames = (
        inputs.read_rows(bronze.FRAMES, part)
        .select("frame")
        .join(inputs.read_rows(silver.OUTLINES, part).filter(particle=1), on="frame", how="left")
        .join(labels, on="frame", how="left")
        .sort("frame")
    )
    return frames.select(
        *(column.name for column in SHAPE),
        file=pl.lit(info.source.name),
        file_frame="frame",
        model_diameter_px=info.compute_diameter_px(frames["area_px"].to_numpy()),
        label_diameter_px=info.compute_diameter_px(frames["label_area_px"].to_numpy()),
    )


def _mark_skipped(info: SourceInfo, flags: list[str]) -> Mask:
    """Return the mask of `skip_frames`. A range past the last frame appends to `flags`."""
    is_skipped = np.zeros(info.frame_count or 0, bool)
    ranges: Sequence[tuple[int, int]] = info.sample.skip_frames
    for first, last in ranges:
        is_skipped[first : last + 1] = True
        if first >= len(is_skipped):
            flags.append(
                f"skip_frames has {first}, but the frames of {info.source.name} are 0 to "
                f"{len(is_skipped) - 1}. Correct it; a spreadsheet may have turned the text into "
                "a number."
            )
    return is_skipped
