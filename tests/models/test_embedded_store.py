"""These fail if MLflow changes the parts of its schema that `embedded_store` depends on."""

import sqlite3
from contextlib import closing
from dataclasses import asdict

import pytest

from microlake.models import embedded_store, registry


@pytest.fixture
def client(tmp_path, monkeypatch):
    """A client of a new store, with two versions, a deleted one and an alias."""
    monkeypatch.setenv("MICROLAKE_HOME", str(tmp_path / "old-home"))
    client = registry.create_client()
    experiment_id = client.create_experiment("steel", f"{registry.get_artifact_root()}/steel")
    client.create_registered_model("steel")
    for score in ("0.1", "0.2", "0.3"):
        run = client.create_run(experiment_id).info
        client.create_model_version("steel", run.artifact_uri, run.run_id, {"score": score})
    client.delete_model_version("steel", "2")
    client.set_registered_model_alias("steel", "champion", "3")
    return client


def test_the_direct_read_equals_mlflows_own(client):
    versions, aliases = embedded_store.read_versions_and_aliases()
    expected_versions, expected_aliases = registry.query_registry()
    assert {version.version: asdict(version) for version in versions} == {
        version.version: asdict(version) for version in expected_versions
    }
    assert aliases == expected_aliases == [("steel", "champion", 3)]
    assert list(registry.read_registered_models()["steel"].versions) == ["1", "3"]


def test_no_path_points_to_the_old_location_after_a_move(client, tmp_path, monkeypatch):
    (tmp_path / "old-home").rename(tmp_path / "new-home")
    monkeypatch.setenv("MICROLAKE_HOME", str(tmp_path / "new-home"))
    embedded_store.prepare_store()
    with closing(sqlite3.connect(embedded_store.get_store_path())) as database:
        dump = "\n".join(database.iterdump())
    assert "new-home/mlflow/artifacts" in dump
    assert "old-home" not in dump
