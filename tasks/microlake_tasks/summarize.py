"""The gold tables about a whole study, computed from those about its sources."""

from dataclasses import asdict
from datetime import UTC, datetime

import polars as pl

from microlake.analyses import ANALYSES
from microlake.keys import compute_key, to_json
from microlake.models.registry import read_card
from microlake.planning.notes import list_study_notes
from microlake.planning.plan import Plan
from microlake_lake import delta
from microlake_lake.declaration import Table
from microlake_lake.expectations import BatchValidation
from microlake_lake.tables import bronze, gold
from microlake_lake.writer import LakeWriter
from microlake_tasks.runtime import define_task, get_flow_run_id


@define_task("Sum up the study")
def summarize_study(plan: Plan) -> list[BatchValidation]:
    study, writer, card = plan.study, LakeWriter(plan.study.name), read_card(plan.model)
    rejected_sources = {row["source"] for row in plan.rejects}
    delta.delete_rows(gold.STUDIES, study.name)
    _delete_stale_rows(plan, rejected_sources)
    settings = study.settings.model_dump(mode="json", exclude_none=True)
    lineage = plan.model.lineage | {
        "study": study.name,
        "settings_key": compute_key(settings),
        "flow_run_id": get_flow_run_id(),
    }
    for table, data in study.analysis.summarize_study(study, card, rejected_sources).items():
        writer.commit_rows(
            table, data if isinstance(data, pl.DataFrame) else table.build_batch(data, **lineage)
        )
    results = delta.read_table(gold.RESULTS, study.name, ["source", "pixel_size_um"])
    uncalibrated = results.filter(pl.col("pixel_size_um").is_null())["source"].to_list()
    row = {
        "analysis": study.analysis.name,
        "work_key": plan.summary_key,
        "settings": to_json(settings),
        "model_card": to_json(asdict(card) | {"held_out_px": {}, "labelled_fields": {}}),
        "notes": [*list_study_notes(plan, uncalibrated), *study.analysis.list_notes(study)],
        "published_at": datetime.now(UTC),
    }
    writer.commit_rows(gold.STUDIES, gold.STUDIES.from_rows([row], **lineage))
    return writer.validations


def _delete_stale_rows(plan: Plan, rejected_sources: set[str]) -> None:
    """Delete the rows of removed or rejected files and of other analyses, and expired rejects."""
    study, analysis = plan.study.name, plan.study.analysis
    sources = {job.info.source.name for job in plan.all_publish_jobs} - rejected_sources
    for table in (gold.RESULTS, *analysis.source_tables):
        _delete_other_rows(table, study, "source", sources)
    for other in ANALYSES.values():
        for table in (*other.source_tables, *other.study_tables):
            if table not in (*analysis.source_tables, *analysis.study_tables):
                delta.delete_rows(table, study)
    _delete_other_rows(bronze.REJECTS, study, "work_key", {row["work_key"] for row in plan.rejects})


def _delete_other_rows(table: Table, study: str, column: str, kept_values: set[str]) -> None:
    stored_values = set(delta.read_table(table, study, [column])[column].unique())
    delta.delete_rows(table, study, **{column: stored_values - kept_values})
