"""From the study directory to bronze."""

import io
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from microlake.analyses.base import Analysis
from microlake.errors import BadFileError, MicrolakeError, UsageError
from microlake.formats.media.base import Media
from microlake.jobs import IngestJob
from microlake.keys import to_json
from microlake.planning.plan import Plan
from microlake.sources import Source, describe_media, open_source
from microlake_lake import delta, objects
from microlake_lake.expectations import BatchValidation
from microlake_lake.tables import bronze
from microlake_lake.writer import Batches, LakeWriter, Rejection
from microlake_tasks.runtime import define_task, format_batch_name, report_progress


@define_task("Claim the study's name")
def register_study(plan: Plan) -> list[BatchValidation]:
    """Bind the study's name to its directory. A directory that has moved keeps its name."""
    study, writer = plan.study, LakeWriter(plan.study.name)
    for directory in plan.snapshot.directories:
        hashes = set(delta.read_table(bronze.SOURCES, study.name, ["sha256"])["sha256"])
        has_same_files = any(source.sha256 in hashes for source in plan.inventory.media.values())
        if Path(directory).exists() or not (has_same_files or study.settings.name):
            raise UsageError(
                f"The study name {study.name!r} belongs to the folder {directory}. Give this "
                "one another `name` in its study.yaml. To have it take over instead, move the "
                "other folder away and write the same `name` there."
            )
    row = {"study": study.name, "folder": str(study.directory)}
    writer.commit_rows(bronze.STUDIES, bronze.STUDIES.from_rows([row]))
    return writer.validations


@define_task("Keep the original bytes")
def store_files(plan: Plan) -> list[BatchValidation]:
    writer, rows, rejections = LakeWriter(plan.study.name), [], dict[str, Rejection]()
    with report_progress("Storing files") as progress:
        for count, job in enumerate(plan.store_jobs, 1):
            name = job.source.name
            try:
                if frames := rejections.keys() & plan.study.listing.sources.get(name, ()):
                    raise BadFileError(f"It waits for its frame {min(frames)}.")
                size_bytes = _store_source(plan, job.source)
                rows.append(_identify_source(job.source) | {"size_bytes": size_bytes})
            except BadFileError as error:
                rejections[name] = Rejection(name, job.key, str(error))
            progress(count / len(plan.store_jobs))
    batch = bronze.SOURCES.from_rows(rows, study=writer.study, ingested_at=datetime.now(UTC))
    writer.commit_rows(bronze.SOURCES, batch, source_key=batch["source_key"].to_list())
    writer.record_rejections("store", rejections.values())
    return writer.validations


def _store_source(plan: Plan, source: Source) -> int:
    """Return the size of the stored object in bytes."""
    if source.is_sequence:
        manifest = plan.inventory.manifests[source.name]
        return objects.store_object(io.BytesIO(manifest), source.sha256)
    if source.name in plan.study.listing.non_utf8_names:
        raise BadFileError("Its name is not in UTF-8, as after unpacking some zips. Rename it.")
    path = plan.study.directory / source.name
    try:
        content = path.open("rb")
    except OSError as error:
        if not path.exists(follow_symlinks=False):
            message = f"{path} vanished during the run. The results are unchanged; run again."
            raise MicrolakeError(message) from error
        message = f"It cannot be opened ({error.strerror}). Check its permissions."
        raise BadFileError(message) from error
    with content:
        return objects.store_object(content, source.sha256)


@define_task(lambda parameters: format_batch_name("Read", parameters["jobs"]))
def read_sources(
    study: str, analysis: Analysis, reader_version: int, jobs: Sequence[IngestJob]
) -> list[BatchValidation]:
    """Record each source's metadata. This may run on a Dask worker."""
    writer, table, is_video = LakeWriter(study), analysis.media_table, analysis.is_video

    def build_batches(job: IngestJob) -> Batches:
        constants = _identify_source(job.source) | {"study": study}
        constants |= {"sequence": job.source.is_sequence, "reader_version": reader_version}
        with open_source(job.source) as media:
            batches = {table: table.build_batch([describe_media(media, is_video)], **constants)}
            if is_video:
                batches[bronze.FRAMES] = bronze.FRAMES.build_batch(_read_frames(media), **constants)
        return batches

    batches = writer.build_valid_batches("read", jobs, build_batches)
    tables = [bronze.FRAMES, table] if is_video else [table]
    writer.write_batches(batches, tables, source_key=[job.source.key for job in jobs])
    return writer.validations


def _read_frames(media: Media) -> dict[str, Any]:
    """Return the columns of bronze.frames: the file's times, and the readings of its overlay."""
    from microlake.formats.overlay.reader import read_overlay

    timeline, overlay = media.read_timeline(), read_overlay(media)
    columns: dict[str, Any] = {
        "frame": range(media.frame_count),
        "time_s": timeline.time_s,
        "overlay_time_s": overlay.clock and overlay.clock.time_s,
        "overlay_time_status": overlay.clock and overlay.clock.status,
        "overlay_temperature_c": overlay.temperature_c,
        "scale_bar_um": overlay.bar_um,
        "scale_bar_px": overlay.bar_px,
    }
    if timeline.start_s is not None:
        columns["tag_time_s"] = [timeline.start_s + (time_s or 0) for time_s in timeline.time_s]
    return {name: values for name, values in columns.items() if values is not None}


def _identify_source(source: Source) -> dict[str, Any]:
    return {"source": source.name, "sha256": source.sha256, "source_key": source.key}


@define_task("Record the sample sheet")
def record_samples(plan: Plan) -> list[BatchValidation]:
    writer = LakeWriter(plan.study.name)
    rows = [
        {name: row.cells.get(name) for name in bronze.SAMPLES.schema}
        | {"study": writer.study, "source": source, "cells": to_json(row.cells)}
        for source, row in plan.study.sheet.rows.items()
    ]
    with writer.record_checkpoint("samples", plan.sheet_key):
        writer.commit_rows(bronze.SAMPLES, bronze.SAMPLES.from_rows(rows))
    return writer.validations
