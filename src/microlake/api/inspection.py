"""Inspect a study directory without running a flow. `study` is its name or its directory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap
from pathlib import Path
from typing import Any, Literal

import polars as pl

from microlake.analyses import load_model
from microlake.api.arguments import (
    PathLike,
    decode_frame,
    find_study_directory,
    plan_study,
    require_frame,
)
from microlake.arrays import GreyImage, PhaseMap, ignore_progress
from microlake.environment import configure_libraries
from microlake.errors import UsageError, require_choice
from microlake.formats.media.base import FrameRange, Media
from microlake.formats.media.registry import is_video_or_stack, open_media
from microlake.formats.study_directory import list_study
from microlake.jobs import MeasureJob
from microlake.particles.prompts import Prompt
from microlake.results.reader import Outlines, group_outlines
from microlake.sources import SourceInfo, describe_media
from microlake_lake import delta
from microlake_lake.tables import gold, silver

type State = Literal["new", "measured", "flagged", "excluded", "rejected"]


@dataclass(frozen=True)
class FileState:
    # A video, a still, or the directory of a sequence.
    source: str
    # According to the last run. A part of a run has the state of the whole run.
    state: State
    # The flags, or the reason for the exclusion or rejection.
    reasons: list[str]
    # True if the next run may change the result.
    is_stale: bool
    # Labelled frames or stills that the last run read.
    label_count: int


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's output in pixels. It is not stored, calibrated or corrected by labels."""

    # As NAME/VERSION.
    model: str
    # By frame. A video's second outline in a frame is an alternative track, and is flagged.
    outlines: Outlines
    # For a still: phase indices, or particles on 0.
    mask: PhaseMap | None
    flags: list[str]
    # The rows that a run would write to silver, by table name.
    tables: dict[str, pl.DataFrame]


@configure_libraries()
def list_files(study: PathLike) -> list[FileState]:
    """Return the state of each video or still in `study`, in natural order."""
    plan = plan_study(study)
    columns = ["source", "flags", "exclude", "exclude_reason"]
    results = delta.read_table(gold.RESULTS, plan.study.name, columns)
    # A study of the same name in another directory has other files.
    rows = {} if plan.is_registration_stale else {row["source"]: row for row in results.to_dicts()}
    rejects, current_sources = plan.find_settled_sources()
    run_names = {file: name for name, run in plan.study.runs.items() for file in run.files}
    label_counts = Counter(row["source"] for row in plan.snapshot.examples)
    states = []
    for source in plan.study.listing.sources:
        name = run_names.get(source, source)
        reason = rejects.get(source) or rejects.get(name)
        state, reasons = _classify_result(rows.get(name), reason)
        is_stale = not reason and name not in current_sources
        states.append(FileState(source, state, reasons, is_stale, label_counts[source]))
    return states


def _classify_result(row: dict[str, Any] | None, rejection: str | None) -> tuple[State, list[str]]:
    if rejection:
        return "rejected", [rejection]
    if row is None:
        return "new", []
    if row["exclude"]:
        return "excluded", list(filter(None, [row["exclude_reason"]]))
    return "flagged" if row["flags"] else "measured", row["flags"]


def read_frame(study: PathLike, source: str, number: int = 0) -> GreyImage:
    """Return a still, or frame `number` of a video, from the study directory. No run is needed."""
    directory = find_study_directory(study)
    media = open_file(directory, source)
    require_frame(source, number, media.frame_count)
    is_video = media.frame_count > 1 or is_video_or_stack(directory / source, source)
    return decode_frame(media, number) if is_video else media.read_still()


@configure_libraries()
def predict(
    study: PathLike,
    source: str,
    frames: range | None = None,
    *,
    prompts: Sequence[tuple[int, float, float]] | None = None,
) -> Prediction:
    """Apply the study's current model to a still, or to consecutive `frames` of a video.

    `prompts` are (frame, x_px, y_px) points on the particle. They replace the study's own.
    """
    from microlake.formats.labels.masks import decode_mask

    plan = plan_study(study)
    require_choice("source", source, plan.inventory.media)
    analysis, media = plan.study.analysis, open_file(plan.study.directory, source)
    row = describe_media(media, analysis.is_video)
    info = SourceInfo.from_row(plan.study, plan.inventory.media[source], row)
    frames = range(media.frame_count) if frames is None else frames
    if not frames or frames.step != 1:
        raise UsageError(f"frames is {frames}. Give one or more consecutive frames.")
    for index in (frames[0], frames[-1]):
        require_frame(source, index, media.frame_count)
    points = plan.prompts.get(source, ()) if prompts is None else sorted(starmap(Prompt, prompts))
    shifted = tuple(
        point._replace(frame=point.frame - frames.start)
        for point in points
        if point.frame in frames
    )
    output = analysis.measure_source(
        FrameRange(media, frames) if analysis.is_video else media,
        MeasureJob("", [info], shifted),
        load_model(analysis, plan.model),
        ignore_progress,
    )
    tables = {table: table.build_batch(data) for table, data in output.tables.items()}
    if (outlines := tables.get(silver.OUTLINES)) is not None:
        outlines = tables[silver.OUTLINES] = outlines.with_columns(pl.col("frame") + frames.start)
    return Prediction(
        model=str(plan.model),
        outlines={} if outlines is None else group_outlines(outlines),
        mask=decode_mask(tables[silver.MAPS]["map"][0]) if silver.MAPS in tables else None,
        flags=output.flags,
        tables={table.name: rows for table, rows in tables.items()},
    )


def open_file(directory: Path, source: str) -> Media:
    """Open `source` in the study's `directory`. Its frame index is cached until it changes."""
    path = directory / source
    files: Sequence[str] = [source]
    if ".." in path.parts or not path.is_relative_to(directory) or not path.is_file():
        require_choice("source", source, sources := list_study(directory, True).sources)
        files = sources[source]
    paths = tuple(directory / file for file in files)
    stamps = tuple(
        (stat.st_size, stat.st_ctime_ns, stat.st_mtime_ns) for stat in map(Path.stat, paths)
    )
    return _open_cached(paths, source, stamps)


@lru_cache(maxsize=16)
def _open_cached(paths: tuple[Path, ...], source: str, stamps: object) -> Media:
    return open_media(paths, source)
