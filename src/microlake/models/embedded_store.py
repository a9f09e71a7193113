"""The workspace's SQLite database for MLflow. No other module depends on its schema.

Reading it directly saves importing MLflow, which takes longer than a run with nothing to do.
tests/models/test_embedded_store.py fails if MLflow changes the schema.
"""

import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from microlake.models.versions import ModelVersion
from microlake_lake import workspace

# Model name, alias and version number.
type Alias = tuple[str, str, int]

# Every (table, column) that holds an absolute path.
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def get_store_path() -> Path:
    return workspace.get_home() / "mlflow" / "mlflow.db"


def get_store_uri() -> str:
    return f"sqlite:///{get_store_path().as_posix()}"


def prepare_store() -> None:
    """Create the database, or update its paths if the workspace has moved."""
    path = get_store_path()
    with workspace.get_lock("mlflow"):
        if not path.exists():
            from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

            # A database that was killed during its creation would never open again.
            with workspace.write_atomically(path) as temporary_path:
                uri = f"sqlite:///{temporary_path.as_posix()}"
                SqlAlchemyStore(uri, path.with_name("artifacts").as_uri()).engine.dispose()
        _relocate_paths(path)


def _relocate_paths(path: Path) -> None:
    record_path, current = path.with_name("location"), path.parent.as_uri()
    previous = record_path.read_text() if record_path.exists() else None
    if previous == current:
        return
    with closing(sqlite3.connect(path, timeout=60)) as database, database:
        for table, column in _PATH_COLUMNS if previous else ():
            database.execute(
                f"UPDATE {table} SET {column} = :current || substr({column}, length(:previous) + 1)"
                f" WHERE instr({column}, :previous || '/artifacts') = 1",
                {"previous": previous, "current": current},
            )
    workspace.write_text_atomically(record_path, current)


def read_versions_and_aliases() -> tuple[list[ModelVersion], list[Alias]]:
    if not get_store_path().exists():
        return [], []
    with closing(sqlite3.connect(get_store_path(), timeout=60)) as database:
        database.execute("BEGIN")
        tags: dict[tuple[str, int], dict[str, str]] = defaultdict(dict)
        for name, number, key, value in database.execute(
            "SELECT name, version, key, value FROM model_version_tags"
        ):
            tags[name, number][key] = value
        versions = [
            ModelVersion(name, str(number), run_id, tags[name, number])
            for name, number, run_id in database.execute(
                "SELECT name, version, run_id FROM model_versions "
                "WHERE current_stage != 'Deleted_Internal'"
            )
        ]
        aliases = database.execute("SELECT name, alias, version FROM registered_model_aliases")
        return versions, aliases.fetchall()
