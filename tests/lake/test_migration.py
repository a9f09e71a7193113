import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import polars as pl
import pytest

from microlake_lake import delta, migration, workspace
from microlake_lake.declaration import FLOAT, TEXT, TIMESTAMP, Column, Table

SOURCE, SIZE = Column("source", TEXT, ""), Column("size_px", FLOAT, "")
OLD_TABLE = Table("gold.example", "source", ("source",), (SOURCE, SIZE))
NEW_TABLE = replace(
    OLD_TABLE,
    data_columns=(
        SOURCE,
        Column("file", TEXT, "", backfill=pl.col("source")),
        Column("flags", pl.List(TEXT), "", nullable=True),
        Column("seen_at", TIMESTAMP, "", nullable=True),
        replace(SIZE, nullable=True),
    ),
)
OLD_ROWS = [("study", name, name, None, None, 1.0) for name in ("a", "b")]


def write_row(table, study, source, **values):
    rows = table.from_rows([{"source": source, **values}], study=study)
    delta.replace_rows(table, study, rows, source=[source])


def write_new_row(study, source):
    write_row(NEW_TABLE, study, source, file="part", flags=["flag"])


@pytest.fixture(autouse=True)
def old_table(tmp_path, monkeypatch):
    monkeypatch.setenv("MICROLAKE_HOME", str(tmp_path))
    workspace.create_workspace()
    rows = OLD_TABLE.from_columns({"source": ["a", "b"], "size_px": [1.0, 1.0]}, study="study")
    delta.replace_rows(OLD_TABLE, "study", rows)


def test_read_backfills_new_columns_without_a_commit():
    assert delta.read_table(NEW_TABLE, "study").rows() == OLD_ROWS
    assert delta.read_table(NEW_TABLE, "study", ["file"])["file"].to_list() == ["a", "b"]
    assert delta.read_table(NEW_TABLE, "study", ["flags"]).rows() == [(None,), (None,)]
    assert delta.read_table(NEW_TABLE, "other").schema == NEW_TABLE.schema
    assert delta.open_table(NEW_TABLE).version() == 0


def test_write_upgrades_the_schema_and_preserves_rows_and_versions():
    write_new_row("study", "b")
    expected = [OLD_ROWS[0], ("study", "b", "part", ["flag"], None, None)]
    assert delta.read_table(NEW_TABLE, "study").rows() == expected
    delta.compact_and_vacuum_table(NEW_TABLE, 0, keep_versions=[0])
    assert delta.read_table(NEW_TABLE, "study").rows() == expected
    assert delta.read_table(NEW_TABLE, "study", version=0).rows() == OLD_ROWS


def test_delete_supports_the_old_schema():
    delta.delete_rows(NEW_TABLE, "study", source=["b"])
    assert delta.read_table(NEW_TABLE, "study").rows() == OLD_ROWS[:1]


def test_schema_upgrade_without_a_following_write_preserves_rows():
    migration.upgrade_schema(delta.open_table(NEW_TABLE), delta._build_arrow_schema(NEW_TABLE))
    assert delta.read_table(NEW_TABLE, "study").rows() == OLD_ROWS
    version = delta.open_table(NEW_TABLE).version()
    write_new_row("study", "c")
    assert delta.open_table(NEW_TABLE).version() == version + 1


def test_concurrent_writers_upgrade_one_table(monkeypatch):
    barrier, upgrade_schema = threading.Barrier(4), migration.upgrade_schema

    def upgrade_after_barrier(delta_table, schema):
        if delta_table.version() == 0:
            barrier.wait(timeout=30)
        upgrade_schema(delta_table, schema)

    monkeypatch.setattr(migration, "upgrade_schema", upgrade_after_barrier)
    studies = ["study", "study", "other", "third"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_new_row, studies * 2, "cdefghij"))
    assert sorted(delta.read_table(NEW_TABLE, None)["source"]) == list("abcdefghij")


def test_only_writers_upgrade_the_format_version():
    path = workspace.get_home() / "lake" / "format.json"
    path.write_text(json.dumps({"version": 1}))
    assert workspace.has_lake()
    assert json.loads(path.read_text()) == {"version": 1}
    workspace.create_workspace()
    assert json.loads(path.read_text()) == {"version": workspace.FORMAT_VERSION}
