"""The state of one study in the workspace, as plain values."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from microlake.analyses.base import Analysis
from microlake.models.registry import read_registered_models
from microlake.models.versions import RegisteredModel
from microlake.planning.code_keys import CodeKeys, compute_code_keys
from microlake.results.output_record import read_report_key
from microlake_lake.declaration import Table
from microlake_lake.delta import CachedReader
from microlake_lake.tables import bronze, gold, silver

type Rows = Sequence[dict[str, Any]]


@dataclass(frozen=True)
class Snapshot:
    """The defaults describe an empty workspace."""

    code_keys: CodeKeys
    # The directory that the study's name is registered for, if any.
    directories: Set[str] = frozenset()
    stored_keys: Set[str] = frozenset()
    # Of bronze.videos or bronze.micrographs.
    media_rows: Rows = ()
    rejects: Rows = ()
    checkpoint_keys: Set[str] = frozenset()
    examples: Rows = ()
    prompts: Rows = ()
    manual_diameters: Rows = ()
    models: dict[str, RegisteredModel] = field(default_factory=dict)
    measured_keys: Set[str] = frozenset()
    published_keys: Set[str] = frozenset()
    summary_keys: Set[str] = frozenset()
    # Empty unless the output directory holds a complete report.
    report_key: str = ""


def read_snapshot(
    reader: CachedReader, analysis: Analysis, output_directory: Path | None
) -> Snapshot:
    def read_rows(table: Table, *columns: str) -> Rows:
        return reader.read_table(table, *columns).to_dicts()

    def read_values(table: Table, column: str) -> set[str]:
        return set(reader.read_table(table, column)[column])

    example_columns = ("source", "sha256", "frame", "mask_sha256", "classes")
    return Snapshot(
        code_keys=compute_code_keys(type(analysis).__module__),
        directories=read_values(bronze.STUDIES, "folder"),
        stored_keys=read_values(bronze.SOURCES, "source_key"),
        media_rows=read_rows(analysis.media_table),
        rejects=read_rows(bronze.REJECTS),
        checkpoint_keys=read_values(silver.CHECKPOINTS, "work_key"),
        examples=read_rows(silver.TRAINING_EXAMPLES, *example_columns),
        prompts=read_rows(silver.PROMPTS, "source", "frame", "x_px", "y_px", "diameter_px"),
        manual_diameters=read_rows(silver.MANUAL_DIAMETERS),
        models=read_registered_models(),
        measured_keys=read_values(silver.MEASUREMENTS, "work_key"),
        published_keys=read_values(gold.RESULTS, "work_key"),
        summary_keys=read_values(gold.STUDIES, "work_key"),
        report_key=read_report_key(output_directory) if output_directory else "",
    )
