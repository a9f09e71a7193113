"""How a table is declared. Its schema, its checks and its page in the docs derive from this."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

# One mapping per row, or the values of each column.
type RowData = list[dict[str, Any]] | Mapping[str, Any]
type ColumnType = pl.DataType | type[pl.DataType]

TEXT = pl.String
FLOAT = pl.Float64
INTEGER = pl.Int64
BOOLEAN = pl.Boolean
TIMESTAMP = pl.Datetime("us", "UTC")


@dataclass(frozen=True)
class Column:
    """A column. A quantity's unit ends its name."""

    name: str
    type: ColumnType
    description: str
    nullable: bool = False
    minimum: float | None = None
    maximum: float | None = None
    allowed: tuple[str, ...] = ()
    # The value in rows that were written before the column was added, from their other columns.
    backfill: pl.Expr | None = field(default=None, compare=False)

    @property
    def is_stored_nullable(self) -> bool:
        return self.nullable or self.backfill is not None


@dataclass(frozen=True)
class Rule:
    """A constraint across columns or rows: `expression` is null or within the bounds."""

    description: str
    expression: pl.Expr
    minimum: float | None = None
    maximum: float | None = None


STUDY = Column("study", TEXT, "Name of the study; the table's partition")


@dataclass(frozen=True)
class Table:
    """A Delta table, partitioned by study. `key` is unique within a study.

    Tables are equal by name, since a task on a Dask worker has unpickled copies.
    """

    name: str
    grain: str = field(compare=False)
    key: tuple[str, ...] = field(compare=False)
    data_columns: tuple[Column, ...] = field(compare=False)
    rules: tuple[Rule, ...] = field(default=(), compare=False)

    @property
    def short_name(self) -> str:
        return self.name.partition(".")[2]

    @property
    def columns(self) -> tuple[Column, ...]:
        return (STUDY, *self.data_columns)

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({column.name: column.type for column in self.columns})

    def from_rows(self, rows: Iterable[Mapping[str, Any]], **constants: Any) -> pl.DataFrame:
        """Build a batch from one mapping per row. `constants` apply to every row."""
        row_list = list(rows)
        names = {name for row in row_list for name in row}
        columns = {name: [row.get(name) for row in row_list] for name in names}
        return self.from_columns(columns, **constants)

    def from_columns(self, columns: Mapping[str, Any], **constants: Any) -> pl.DataFrame:
        """Build a batch from values by column. Missing columns and NaN become null."""
        schema = self.schema
        batch = pl.DataFrame([_build_series(name, columns[name], schema[name]) for name in columns])
        if batch.is_empty():
            return pl.DataFrame(schema=schema)
        defaults = dict.fromkeys(set(schema) - set(columns)) | constants
        filled = batch.with_columns(
            pl.lit(value, schema[name]).alias(name) for name, value in defaults.items()
        )
        return filled.select(schema.names()).with_columns(pl.col(FLOAT).fill_nan(None))

    def build_batch(self, data: RowData, **constants: Any) -> pl.DataFrame:
        """Build a batch from rows or columns, with those `constants` that are in the schema."""
        constants = {name: value for name, value in constants.items() if name in self.schema}
        if isinstance(data, list):
            return self.from_rows(data, **constants)
        return self.from_columns(data, **constants)


def _build_series(name: str, values: Any, dtype: pl.DataType) -> pl.Series:
    return pl.Series(name, values, dtype).cast(dtype)
