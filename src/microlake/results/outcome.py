"""The summary that a run returns to its caller."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from microlake.reports.formatting import remove_flags
from microlake.results import output_record
from microlake_lake import delta
from microlake_lake.tables import gold


@dataclass(frozen=True)
class Outcome:
    study: str
    out: Path
    # The answer, in a few sentences.
    headline: list[str]
    # As NAME/VERSION.
    model: str
    # The model's scores on held-out labels; empty for the starter.
    metrics: dict[str, float]
    # The reason for each file that was rejected.
    rejects: dict[str, str]
    notes: list[str]
    # False if everything was up to date.
    worked: bool
    # After `compare`: one row per candidate, the best first.
    comparison: list[dict[str, Any]] = field(default_factory=list)
    # The causes and remedies of each flagged source, unless it is excluded. `notes` has them too.
    flags: dict[str, list[str]] = field(default_factory=dict)
    # The `exclude_reason` of each excluded source, or "".
    excluded: dict[str, str] = field(default_factory=dict)

    @property
    def report(self) -> Path:
        return self.out / output_record.REPORT_FILE

    def list_remarks(self) -> list[str]:
        """Return `notes` without the text of `flags`."""
        remarks = list(self.notes)
        for source, flags in self.flags.items():
            prefix = f"{source}:"
            remarks = [
                remove_flags(text, flags) if text.startswith(prefix) else text for text in remarks
            ]
            remarks = [remark for remark in remarks if remark != prefix]
        return remarks


def read_outcome(
    study: str, output_directory: Path, rejects: dict[str, str], has_worked: bool
) -> Outcome:
    """Summarize the published results of `study`. `rejects` maps sources to reasons."""
    row = delta.read_table(gold.STUDIES, study).row(0, named=True)
    record = output_record.read_record(output_directory)
    columns = ["source", "notes", "flagged", "flags", "exclude", "exclude_reason"]
    results = delta.read_table(gold.RESULTS, study, columns)
    included = results.filter(exclude=False)
    source_notes = included.select("source", "notes").drop_nulls().iter_rows()
    excluded = results.filter("exclude").select("source", "exclude_reason").fill_null("")
    return Outcome(
        study=study,
        out=output_directory,
        headline=record.headline if record else [],
        model=f"{row['model_name']}/{row['model_version']}",
        metrics=json.loads(row["model_card"])["metrics"],
        rejects=rejects,
        notes=[*row["notes"], *(f"{source}: {note}" for source, note in source_notes)],
        worked=has_worked,
        flags=dict(included.filter("flagged").select("source", "flags").iter_rows()),
        excluded=dict(excluded.iter_rows()),
    )


def format_names(names: Sequence[str], max_count: int = 5) -> str:
    """Join the first `max_count` of `names` for a note, and count the rest."""
    remainder = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder
