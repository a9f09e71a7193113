"""From bronze to silver: apply the model to each video or still."""

from collections.abc import Sequence

from microlake.analyses import load_model
from microlake.analyses.base import Analysis
from microlake.errors import BadFileError
from microlake.jobs import MeasureJob
from microlake.models.versions import ModelVersion
from microlake.sources import open_source
from microlake_lake.expectations import BatchValidation
from microlake_lake.tables import silver
from microlake_lake.writer import Batches, LakeWriter
from microlake_tasks.runtime import define_task, format_batch_name, report_progress


@define_task(lambda parameters: format_batch_name("Measure", parameters["jobs"]))
def measure_sources(
    study: str, analysis: Analysis, version: ModelVersion, jobs: Sequence[MeasureJob]
) -> list[BatchValidation]:
    """This may run on a Dask worker: it reads only the lake and MLflow."""
    writer, model = LakeWriter(study), load_model(analysis, version)

    def build_batches(job: MeasureJob) -> Batches:
        source, index = job.info.source, jobs.index(job)
        if (excluded := job.info.build_exclusion_mask()) is not None and excluded.all():
            raise BadFileError("All of it is excluded. Check `ignore` in study.yaml.")
        progress(index / len(jobs))
        with open_source(source) as media:
            rows = analysis.measure_source(
                media, job, model, lambda fraction: progress((index + fraction) / len(jobs))
            )
        summary = {"sha256": source.sha256, "uncertainty": rows.uncertainty, "flags": rows.flags}
        summary["notes"] = rows.notes
        tables = rows.tables | {silver.MEASUREMENTS: [summary | version.lineage]}
        return {
            table: table.build_batch(data, study=study, work_key=job.key)
            for table, data in tables.items()
        }

    with report_progress(format_batch_name("Measure", jobs)) as progress:
        batches = writer.build_valid_batches("measure", jobs, build_batches)
    tables = [*analysis.silver_tables, silver.MEASUREMENTS]
    writer.write_batches(batches, tables, work_key=[job.key for job in jobs])
    return writer.validations
