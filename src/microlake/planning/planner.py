"""Read the study directory and the workspace, and plan from them. No table is written."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout

from microlake.analyses.base import Analysis
from microlake.planning.inventory import take_inventory
from microlake.planning.plan import Plan
from microlake.planning.snapshot import read_snapshot
from microlake.progress import show_progress
from microlake.results.outcome import Outcome, read_outcome
from microlake.results.output_record import choose_output_directory
from microlake_configs.study import Study
from microlake_lake import workspace
from microlake_lake.delta import CachedReader


class Planner:
    """Holds the current `plan`. The directory is read once, and the workspace on each refresh."""

    def __init__(self, study: Study[Analysis], output_directory: Path | None) -> None:
        self.output_directory = choose_output_directory(
            study.name, study.directory, output_directory
        )
        workspace.create_workspace()
        self.study, self._inventory = study, take_inventory(study)
        self._reader = CachedReader(study.name)
        self.refresh_plan()
        if study.settings.model:
            # An invalid locked model stops the run before any work is done.
            _ = self.plan.model

    def refresh_plan(self) -> None:
        snapshot = read_snapshot(self._reader, self.study.analysis, self.output_directory)
        self.plan = Plan(self.study, self._inventory, snapshot)

    def read_outcome(self, has_worked: bool) -> Outcome:
        rejects = {row["source"]: row["reason"] for row in self.plan.rejects}
        return read_outcome(self.study.name, self.output_directory, rejects, has_worked)


@contextmanager
def lock_study(name: str) -> Iterator[None]:
    """Hold the lock of the study `name`, and show it if another run has to finish first."""
    lock = workspace.get_study_lock(name)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        with show_progress("Waiting for another run of this study"):
            lock.acquire()
    try:
        yield
    finally:
        lock.release()
