"""All reading and writing of Delta tables."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import polars as pl
import tenacity
from deltalake import CommitProperties, DeltaTable, WriterProperties, write_deltalake
from deltalake.exceptions import CommitFailedError, TableNotFoundError

from microlake.errors import UsageError
from microlake_lake import migration, workspace
from microlake_lake.declaration import Table

if TYPE_CHECKING:
    import pyarrow as pa

type Values = Collection[str] | Collection[int]

# Log cleanup would delete versions that models were trained on. Maintenance decides what is kept.
_CONFIGURATION = {"delta.enableExpiredLogCleanup": "false", "delta.checkpointInterval": "20"}
_WRITER_PROPERTIES = WriterProperties(compression="ZSTD", compression_level=3)


def get_table_uri(table: Table) -> str:
    return f"{workspace.get_lake_uri()}/{table.name.replace('.', '/')}"


def open_table(table: Table, version: int | None = None) -> DeltaTable | None:
    """Return None if `table` has never been written."""
    try:
        return DeltaTable(get_table_uri(table), version=version)
    except TableNotFoundError:
        return None


def require_version(table: Table, version: int) -> None:
    delta_table = open_table(table)
    version_count = delta_table.version() + 1 if delta_table else 0
    if delta_table is None or version not in range(version_count):
        raise UsageError(
            f"{table.name} has no version {version}. It has {version_count}, counted from 0."
        )
    delta_table.load_as_version(version)
    chunks = workspace.open_lake_store().list(table.name.replace(".", "/"))
    file_names = {item["path"].rpartition("/")[2] for chunk in chunks for item in chunk}
    if not file_names.issuperset(path.rpartition("/")[2] for path in delta_table.file_uris()):
        raise UsageError(f"Version {version} of {table.name} was deleted by the weekly upkeep.")


def read_table(
    table: Table,
    study: str | None,
    columns: Sequence[str] | None = None,
    *,
    version: int | None = None,
    **filters: Values,
) -> pl.DataFrame:
    """Return the rows of `study` (None: all) in key order. `filters` give allowed column values."""
    delta_table = open_table(table, version) if all(filters.values()) else None
    return _scan_table(table, delta_table, study, columns, filters)


class CachedReader:
    """Reads one study's rows, and caches them until their table's version changes."""

    def __init__(self, study: str) -> None:
        self._study = study
        self._cache: dict[tuple[str, ...], tuple[int, pl.DataFrame]] = {}

    def read_table(self, table: Table, *columns: str) -> pl.DataFrame:
        delta_table, key = open_table(table), (table.name, *columns)
        version = delta_table.version() if delta_table else -1
        if key not in self._cache or self._cache[key][0] != version:
            self._cache[key] = version, _scan_table(table, delta_table, self._study, columns, {})
        return self._cache[key][1]


def _scan_table(
    table: Table,
    delta_table: DeltaTable | None,
    study: str | None,
    columns: Sequence[str] | None,
    filters: dict[str, Values],
) -> pl.DataFrame:
    schema = pl.Schema({name: table.schema[name] for name in columns or table.schema})
    if delta_table is None:
        return pl.DataFrame(schema=schema)
    rows = migration.scan_as_declared(
        table, delta_table, schema, _build_predicate(study, filters) or None
    )
    order = [name for name in ("study", *table.key) if name in schema]
    return rows.sort(order) if order else rows


def replace_rows(table: Table, study: str, rows: pl.DataFrame, **filters: Values) -> None:
    """Replace the study's rows that match `filters` with `rows`, in one idempotent commit."""
    if rows.is_empty() and open_table(table) is not None:
        delete_rows(table, study, **filters)
    elif all(filters.values()):
        _overwrite_rows(
            table,
            rows.to_arrow().cast(_build_arrow_schema(table)),
            _build_predicate(study, filters),
        )


def delete_rows(table: Table, study: str, **filters: Values) -> None:
    """Delete the study's rows that match `filters`. If none match, nothing is committed."""
    if not read_table(table, study, ["study"], version=None, **filters).is_empty():
        _overwrite_rows(
            table, _build_arrow_schema(table).empty_table(), _build_predicate(study, filters)
        )


def compact_and_vacuum_table(
    table: Table, retention_hours: int, keep_versions: list[int]
) -> tuple[int, int]:
    """Return the numbers of files merged and deleted. `keep_versions` stay readable."""
    if (delta_table := open_table(table)) is None:
        return 0, 0
    merged = delta_table.optimize.compact(
        target_size=32 << 20, writer_properties=_WRITER_PROPERTIES
    )
    deleted = delta_table.vacuum(
        retention_hours,
        dry_run=False,
        enforce_retention_duration=False,
        full=True,
        keep_versions=keep_versions,
    )
    return merged["numFilesRemoved"], len(deleted)


# A commit fails if another writer has changed the same partition or the schema.
@tenacity.retry(
    retry=tenacity.retry_if_exception_type(CommitFailedError),
    stop=tenacity.stop_after_attempt(30),
    wait=tenacity.wait_random_exponential(0.05, max=1.5),
    reraise=True,
)
def _overwrite_rows(table: Table, rows: pa.Table, predicate: str) -> None:
    if (delta_table := open_table(table)) is not None:
        migration.upgrade_schema(delta_table, rows.schema)
    write_deltalake(
        delta_table or get_table_uri(table),
        rows,
        mode="overwrite",
        predicate=predicate,
        partition_by="study",
        description=f"One row per {table.grain}",
        configuration=_CONFIGURATION,
        writer_properties=_WRITER_PROPERTIES,
        commit_properties=CommitProperties(max_commit_retries=100),
    )


def _build_arrow_schema(table: Table) -> pa.Schema:
    import pyarrow as pa

    fields = pl.DataFrame(schema=table.schema).to_arrow().schema
    return pa.schema(
        fields.field(column.name).with_nullable(column.is_stored_nullable)
        for column in table.columns
    )


def _build_predicate(study: str | None, filters: dict[str, Values]) -> str:
    clauses = [] if study is None else [f"study = {_format_literal(study)}"]
    for column, values in filters.items():
        clauses.append(f"{column} IN ({', '.join(map(_format_literal, values))})")
    return " AND ".join(clauses)


def _format_literal(value: str | int) -> str:
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else f"{value:d}"
