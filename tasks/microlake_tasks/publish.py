"""From silver to gold, source by source. Calibration and labels are applied here."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from microlake.analyses.base import GoldRows
from microlake.analyses.inputs import PublishInputs
from microlake.jobs import PublishJob
from microlake.keys import compute_key, to_json
from microlake.models.registry import read_card
from microlake.planning.plan import Plan
from microlake.results.parts import Part
from microlake.sources import SourceInfo
from microlake_lake import delta
from microlake_lake.expectations import BatchValidation
from microlake_lake.tables import gold, silver
from microlake_lake.writer import Batches, LakeWriter
from microlake_tasks.runtime import define_task, format_batch_name, get_flow_run_id


@define_task(lambda parameters: format_batch_name("Publish", parameters["jobs"]))
def publish_sources(plan: Plan, jobs: Sequence[PublishJob]) -> list[BatchValidation]:
    study, writer = plan.study, LakeWriter(plan.study.name)
    inputs = PublishInputs(study, jobs, read_card(plan.model))

    def build_batches(job: PublishJob) -> Batches:
        rows, info = study.analysis.publish_source(job, inputs), job.info
        settings = info.sample.model_dump(mode="json", exclude_none=True, exclude={"metadata"})
        settings["excluded"] = info.excluded_boxes
        result = _build_result_row(job, inputs, rows) | {"settings": to_json(settings)}
        lineage = plan.model.lineage | {
            "study": study.name,
            "source": info.source.name,
            "sha256": info.source.sha256,
            "settings_key": compute_key(settings),
            "flow_run_id": get_flow_run_id(),
        }
        tables = rows.tables | {gold.RESULTS: [result]}
        return {table: table.build_batch(data, **lineage) for table, data in tables.items()}

    batches = writer.build_valid_batches("publish", jobs, build_batches)
    sources = [job.info.source.name for job in jobs]
    # The old completion rows are deleted first, and the new ones are written last.
    delta.delete_rows(gold.STUDIES, study.name)
    delta.delete_rows(gold.RESULTS, study.name, source=sources)
    writer.write_batches(batches, [*study.analysis.source_tables, gold.RESULTS], source=sources)
    return writer.validations


def _build_result_row(job: PublishJob, inputs: PublishInputs, rows: GoldRows) -> dict[str, Any]:
    info, sample = job.info, job.info.sample
    origin = "settings" if sample.pixel_size_um else "tags" if info.pixel_size_um else "none"
    flags, notes, uncertainty = [], [], 0.0
    for file in job.files:
        measurement = inputs.read_rows(silver.MEASUREMENTS, file).row(0, named=True)
        prefix = f"{file.info.source.name}: " if job.parts else ""
        if file.info.source.name not in rows.unfitted_files:
            flags += [prefix + flag for flag in measurement["flags"]]
        notes += [prefix + note for note in (*file.info.notes, *_check_rectangles(file.info))]
        notes += [prefix + note for note in measurement["notes"] or ()]
        uncertainty += measurement["uncertainty"] * (file.info.frame_count or 1)
    flags += rows.flags
    return {
        "specimen": info.specimen,
        "series": sample.series,
        "temperature_c": sample.temperature_c,
        "pixel_size_um": info.pixel_size_um,
        "pixel_aspect": info.pixel_aspect,
        "pixel_size_origin": origin,
        "frames": info.frame_count,
        "flagged": bool(flags),
        "flags": flags,
        "exclude": sample.exclude,
        "exclude_reason": sample.exclude_reason if sample.exclude else None,
        "uncertainty": uncertainty / (info.frame_count or 1),
        "notes": " ".join([*flags, *notes, *rows.notes]) or None,
        "excluded": to_json(info.excluded_boxes),
        "metadata": to_json(sample.metadata),
        "measurement_key": job.measurement_key,
        "parts": to_json(list(map(asdict, _describe_parts(job)))) if job.parts else None,
        "work_key": job.key,
    } | rows.result_columns


def _check_rectangles(info: SourceInfo) -> Iterator[str]:
    for box in info.sample.ignore:
        if box.top >= info.height or box.left >= info.width:
            yield (
                f"Its rectangle to ignore at top {box.top}, left {box.left} is outside the image, "
                f"which has {info.height} rows and {info.width} columns."
            )


def _describe_parts(job: PublishJob) -> Iterator[Part]:
    first_frame = 0
    for part in job.parts:
        source, count, boxes = (
            part.info.source,
            part.info.frame_count or 1,
            part.info.excluded_boxes,
        )
        yield Part(source.name, source.sha256, first_frame, count, part.measurement_key, boxes)
        first_frame += count
