"""What the pipeline passes to the methods of an Analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from microlake.arrays import ProgressCallback
from microlake.evaluation import Example
from microlake.jobs import PublishJob
from microlake.models.versions import ModelCard
from microlake.sources import SourceInfo
from microlake_configs.study import Study
from microlake_lake import delta
from microlake_lake.declaration import Table

_LARGE_COLUMNS = {"features", "map", "mask", "segment_map", "x_px", "y_px"}


@dataclass(frozen=True)
class TrainingInputs[Recipe]:
    examples: list[Example]
    phases: list[str]
    recipe: Recipe
    progress: ProgressCallback


@dataclass(frozen=True)
class SuggestionInputs:
    study: Study[Any]
    sources: Mapping[str, SourceInfo]
    count: int
    # False if the study has no model yet.
    has_results: bool


class PublishInputs:
    """The lake's rows for a batch of publish jobs. Each table is read once."""

    def __init__(self, study: Study[Any], jobs: Sequence[PublishJob], card: ModelCard) -> None:
        self.study, self.card = study, card
        self._files = [file for job in jobs for file in job.files]
        self._cache: dict[tuple[Table, str | None], dict[Any, pl.DataFrame]] = {}

    def read_rows(
        self, table: Table, job: PublishJob, large_column: str | None = None
    ) -> pl.DataFrame:
        """Return one file's rows of `table`, without large columns other than `large_column`."""
        key = next(name for name in _get_foreign_keys(job) if name in table.schema)
        columns = [name for name in table.schema if name not in _LARGE_COLUMNS - {large_column}]
        if (table, large_column) not in self._cache:
            filters = {key: {_get_foreign_keys(file)[key] for file in self._files}}
            rows = delta.read_table(table, self.study.name, columns, version=None, **filters)
            self._cache[table, large_column] = rows.partition_by(key, as_dict=True)
        file_rows = self._cache[table, large_column].get((_get_foreign_keys(job)[key],))
        return table.from_rows([]).select(columns) if file_rows is None else file_rows


def _get_foreign_keys(job: PublishJob) -> dict[str, str]:
    source = job.info.source
    return {"work_key": job.measurement_key, "source_key": source.key, "source": source.name}
