"""What a flow run shows in the Prefect UI."""

import base64
import os
from collections.abc import Iterator, Sequence
from typing import Any

from prefect.artifacts import create_image_artifact, create_link_artifact, create_markdown_artifact

from microlake.models import registry
from microlake.models.versions import ModelVersion
from microlake.results.outcome import Outcome
from microlake.results.output_record import read_record
from microlake_lake.expectations import BatchValidation
from microlake_tasks.runtime import escape_markdown

_MAX_SECTION_LINES = 50


def create_artifacts(
    outcome: Outcome, model: ModelVersion, validations: Sequence[BatchValidation]
) -> None:
    description = "The answer, the model, flags and rejects"
    create_markdown_artifact(_format_summary(outcome), "summary", description)
    if not outcome.worked:
        return
    header = ("Table", "Rows checked", "Checks", "Result")
    table = _format_table(header, list(_summarize_validations(validations)))
    create_markdown_artifact(table, "gates", "Great Expectations checks")
    files = record.files if (record := read_record(outcome.out)) else ()
    if figure := next((name for name in files if name.endswith(".svg")), None):
        content = base64.b64encode((outcome.out / figure).read_bytes()).decode()
        url = f"data:image/svg+xml;base64,{content}"
        create_image_artifact(url, "plot", "The report's first figure")
    server_url = registry.get_tracking_uri() if registry.is_server() else None
    if (mlflow_url := os.environ.get("MICROLAKE_MLFLOW_UI", server_url)) and model.run_id:
        url = f"{mlflow_url}/#/experiments/{model.tags['experiment_id']}/runs/{model.run_id}"
        text = "The model's training run in MLflow"
        create_link_artifact(url, text, "mlflow-run", "The model in MLflow")


def _format_summary(outcome: Outcome) -> str:
    state = "Report" if outcome.worked else "Nothing was out of date. Report"
    exclusions = outcome.excluded.items()
    sections = {
        outcome.study: [*outcome.headline, f"Model: {outcome.model}", f"{state}: {outcome.report}"],
        "Rejected": [f"{source}: {reason}" for source, reason in outcome.rejects.items()],
        "Flagged": [f"{source}: {' '.join(flags)}" for source, flags in outcome.flags.items()],
        "Excluded": [f"{source}: {reason or 'no reason given'}" for source, reason in exclusions],
        "Notes": outcome.list_remarks(),
    }
    blocks = [
        f"## {escape_markdown(title)}\n\n"
        + "\n".join(f"- {escape_markdown(line)}" for line in lines[:_MAX_SECTION_LINES])
        for title, lines in sections.items()
        if lines
    ]
    if rows := [(row["candidate"], row["score"], row.get("note")) for row in outcome.comparison]:
        header = ("Candidate", "Held-out score", "Note")
        blocks.append(f"## Candidates\n\n{_format_table(header, rows)}")
    return "\n\n".join(blocks)


def _summarize_validations(validations: Sequence[BatchValidation]) -> Iterator[tuple[Any, ...]]:
    for table in dict.fromkeys(batch.table for batch in validations if batch.row_count):
        batches = [batch for batch in validations if batch.table == table]
        failures = dict.fromkeys(failure for batch in batches for failure in batch.failures)
        row_count = sum(batch.row_count for batch in batches)
        expectation_count = sum(batch.expectation_count for batch in batches)
        yield table, row_count, expectation_count, "; ".join(failures) or "passed"


def _format_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *(map(_format_cell, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else escape_markdown(str(value))
