import hashlib
import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from microlake.errors import BadFileError, UsageError
from microlake_lake import delta, objects, workspace
from microlake_lake.tables import bronze


@pytest.fixture(autouse=True)
def isolated_workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("MICROLAKE_HOME", str(tmp_path / "Prüfung 50% #1"))
    workspace.create_workspace()


def write_reject(study, source, reason="bad"):
    row = {"source": source, "reason": reason, "stage": "read", "work_key": "k"}
    delta.replace_rows(
        bronze.REJECTS, study, bronze.REJECTS.from_rows([row], study=study), source=[source]
    )


@pytest.mark.parametrize(
    "name", ["it's", "x' OR '1'='1", "1450°C #1 [a]", "a=b 50%41", "null", "a\\"]
)
def test_special_characters_round_trip_without_affecting_other_rows(name):
    write_reject("other", "kept")
    write_reject(name, name, "first")
    write_reject(name, name, "second")
    assert delta.read_table(bronze.REJECTS, name, ["study", "source", "reason"]).rows() == [
        (name, name, "second")
    ]
    delta.delete_rows(bronze.REJECTS, name, source=[name])
    assert delta.read_table(bronze.REJECTS, None)["source"].to_list() == ["kept"]


def test_reader_caches_rows_until_the_table_changes():
    reader = delta.CachedReader("study")
    assert reader.read_table(bronze.REJECTS).is_empty()
    write_reject("study", "a", "first")
    cached_rows = reader.read_table(bronze.REJECTS, "reason")
    assert reader.read_table(bronze.REJECTS, "reason") is cached_rows
    write_reject("study", "a", "second")
    assert reader.read_table(bronze.REJECTS, "reason").rows() == [("second",)]


def test_concurrent_writers_neither_lose_nor_duplicate_rows():
    names = [f"f{index:02d}" for index in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: write_reject("study", name), names * 2))
    assert delta.read_table(bronze.REJECTS, "study")["source"].to_list() == names


def test_empty_filter_deletes_no_rows():
    write_reject("study", "kept")
    delta.replace_rows(bronze.REJECTS, "study", bronze.REJECTS.from_rows([]), source=[])
    assert delta.read_table(bronze.REJECTS, "study").height == 1


def test_compaction_preserves_rows_and_requested_versions():
    for reason in ("first", "second", "third"):
        write_reject("study", "a", reason)
    write_reject("study", "b")
    merged_count, deleted_count = delta.compact_and_vacuum_table(
        bronze.REJECTS, 0, keep_versions=[0]
    )
    assert merged_count == 2
    assert deleted_count >= 2
    assert delta.read_table(bronze.REJECTS, "study")["reason"].to_list() == ["third", "bad"]
    assert delta.read_table(bronze.REJECTS, "study", version=0)["reason"].to_list() == ["first"]


@pytest.mark.parametrize("size_bytes", [0, 10, 20 << 20])
def test_object_is_stored_only_if_its_hash_matches(size_bytes):
    content = b"x" * size_bytes
    sha256 = hashlib.sha256(content).hexdigest()
    with pytest.raises(BadFileError, match="changed while"):
        objects.store_object(io.BytesIO(content + b"more"), sha256)
    assert not list((workspace.get_home() / "lake").glob("objects/*"))
    assert objects.store_object(io.BytesIO(content), sha256) == size_bytes
    assert objects.read_object(sha256) == content


def test_newer_format_version_raises_usage_error():
    (workspace.get_home() / "lake" / "format.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(UsageError, match="format version 99"):
        workspace.create_workspace()


def test_square_brackets_in_the_workspace_path_raise_usage_error(tmp_path, monkeypatch):
    monkeypatch.setenv("MICROLAKE_HOME", str(tmp_path / "[a]"))
    with pytest.raises(UsageError, match="square brackets"):
        workspace.create_workspace()


def test_password_is_generated_once_with_owner_only_permissions():
    assert workspace.get_password() == workspace.get_password()
    assert (workspace.get_home() / "password").stat().st_mode & 0o077 == 0
