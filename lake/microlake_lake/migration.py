"""Schema migration: a stored table may lack columns that its declaration has gained.

Reads never change a table. They fill in the missing columns, so old Delta versions and read-only
lakes open as declared. A write first upgrades the stored schema. Each upgrade is a metadata-only
commit that rewrites no data file, so a killed process leaves a valid table.
"""

from typing import TYPE_CHECKING

import polars as pl
from deltalake import DeltaTable, Schema

from microlake_lake.declaration import Table

if TYPE_CHECKING:
    import pyarrow as pa


def scan_as_declared(
    table: Table, delta_table: DeltaTable, schema: pl.Schema, predicate: str | None
) -> pl.DataFrame:
    """Read the columns of `schema`. Rows older than a column get its `backfill`, or else null."""
    backfills = {
        column.name: column.backfill
        for column in table.columns
        if column.backfill is not None and column.name in schema
    }
    dependencies = {name for value in backfills.values() for name in value.meta.root_names()}
    # With `study`, the row count is known even if no other requested column is stored.
    required = {"study", *schema, *dependencies}
    present = [field.name for field in delta_table.schema().fields if field.name in required]
    rows = pl.DataFrame(delta_table.scan(present, predicate))
    rows = rows.with_columns(
        pl.lit(None, table.schema[name]).alias(name) for name in required - set(present)
    )
    rows = rows.with_columns(pl.col(name).fill_null(value) for name, value in backfills.items())
    return rows.select(schema.names()).cast(schema)


def upgrade_schema(delta_table: DeltaTable, declared: pa.Schema) -> None:
    """Add the `declared` columns that `stored` lacks, and drop NOT NULL where it is not declared.

    Raises CommitFailedError if another process changes the schema at the same time.
    """
    stored_fields = {field.name: field for field in delta_table.schema().fields}
    declared_fields = Schema.from_arrow(declared).fields
    if missing := [field for field in declared_fields if field.name not in stored_fields]:
        delta_table.alter.add_columns(missing)
    for field in declared_fields:
        if field.nullable and not stored_fields.get(field.name, field).nullable:
            delta_table.alter.drop_column_not_null(field.name)
