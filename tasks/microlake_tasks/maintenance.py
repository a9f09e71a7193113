"""Compact a table's files, and free the space of its old versions."""

import json
from contextlib import ExitStack

from microlake.analyses import list_tables
from microlake.models.registry import read_registered_models
from microlake.results.reader import read_study_directories
from microlake_lake import delta, workspace
from microlake_tasks.runtime import define_task


@define_task("Compact and vacuum {name}")
def maintain_table(name: str, keep_days: float) -> dict[str, int | str]:
    """Versions that a registered model was trained on are kept, even if older than `keep_days`."""
    with ExitStack() as locks:
        # A training in progress has not yet recorded which versions it needs.
        for study in read_study_directories():
            locks.enter_context(workspace.get_study_lock(study))
        versions = _list_training_versions(name)
        counts = delta.compact_and_vacuum_table(
            list_tables()[name], round(24 * keep_days), versions
        )
    return {
        "table": name,
        "files merged": counts[0],
        "files deleted": counts[1],
        "versions held": len(versions),
    }


def _list_training_versions(table_name: str) -> list[int]:
    tags = [
        json.loads(version.tags.get("delta_versions", "{}"))
        for model in read_registered_models().values()
        for version in model.versions.values()
    ]
    return sorted({versions[table_name] for versions in tags if table_name in versions})
