"""The stages that the flows share, in the order of the layers."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prefect import Task
from prefect.futures import wait
from prefect.task_runners import TaskRunner

from microlake.analyses import ANALYSES, load_study
from microlake.errors import UsageError
from microlake.jobs import MeasureJob, PublishJob
from microlake.planning.planner import Planner, lock_study
from microlake_configs.study import resolve_study_name
from microlake_lake.expectations import BatchValidation
from microlake_tasks import ingest
from microlake_tasks.labels import read_labels
from microlake_tasks.measure import measure_sources
from microlake_tasks.publish import publish_sources
from microlake_tasks.report import write_report
from microlake_tasks.summarize import summarize_study
from microlake_tasks.train import train_model

type Validations = list[BatchValidation]

# A batch is one task and one commit, so a kill loses at most one batch.
_VIDEOS_PER_READ_BATCH = 4
_STILLS_PER_BATCH = 100
_PIXELS_PER_BATCH = 40e6
_FRAMES_PER_BATCH = 20_000


def create_task_runner() -> TaskRunner[Any] | None:
    """Return a runner for the Dask cluster at MICROLAKE_DASK, if that is set."""
    if not (address := os.environ.get("MICROLAKE_DASK")):
        return None
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError as error:
        message = f"MICROLAKE_DASK is {address}, but the `dask` extra is not installed."
        raise UsageError(message) from error
    return DaskTaskRunner(address=address)


@contextmanager
def plan_exclusively(
    study_directory: Path, output_directory: Path | None, preset: str, settings: Sequence[str]
) -> Iterator[Planner]:
    """Wait until no other run of the study is active, then yield its planner."""
    with lock_study(resolve_study_name(ANALYSES, study_directory, preset, settings)):
        yield Planner(load_study(study_directory, preset, settings), output_directory)


def ingest_sources(planner: Planner) -> Validations:
    """From the study directory to bronze, and from labels to training examples."""
    study, validations = planner.study, []
    if planner.plan.is_registration_stale:
        validations += ingest.register_study(planner.plan)
    if planner.plan.store_jobs:
        validations += ingest.store_files(planner.plan)
        planner.refresh_plan()
    if jobs := planner.plan.read_jobs:
        batch_size = _VIDEOS_PER_READ_BATCH if study.analysis.is_video else _STILLS_PER_BATCH
        arguments = (study.name, study.analysis, planner.plan.reader_version)
        batches = _split_batches(jobs, lambda job: 1 / batch_size)
        validations += _map_task(ingest.read_sources, arguments, batches)
        planner.refresh_plan()
    if planner.plan.is_sheet_stale:
        validations += ingest.record_samples(planner.plan)
    if planner.plan.are_labels_stale:
        validations += read_labels(planner.plan)
        planner.refresh_plan()
    return validations


def train_if_stale(planner: Planner) -> None:
    """From training examples to a champion in MLflow."""
    if planner.plan.is_training_stale:
        train_model(planner.study.analysis, planner.plan.require_training_job())
        planner.refresh_plan()


def publish_results(planner: Planner) -> Validations:
    """From bronze to silver with the model, from silver to gold, and from gold to the report."""
    study, validations = planner.study, []
    if measure_jobs := planner.plan.measure_jobs:
        arguments = (study.name, study.analysis, planner.plan.model)
        batches = _split_batches(measure_jobs, _estimate_measure_load)
        validations += _map_task(measure_sources, arguments, batches)
        planner.refresh_plan()
    if publish_jobs := planner.plan.publish_jobs:
        for batch in _split_batches(publish_jobs, _estimate_publish_load):
            validations += publish_sources(planner.plan, batch)
        planner.refresh_plan()
    if planner.plan.is_summary_stale:
        validations += summarize_study(planner.plan)
    if planner.plan.is_report_stale:
        write_report(planner.plan, planner.output_directory)
    return validations


def _estimate_measure_load(job: MeasureJob) -> float:
    pixel_load = job.info.height * job.info.width / _PIXELS_PER_BATCH
    return 1 if job.info.frame_count else max(pixel_load, 1 / _STILLS_PER_BATCH)


def _estimate_publish_load(job: PublishJob) -> float:
    return (job.info.frame_count or 100) / _FRAMES_PER_BATCH


def _split_batches[J](jobs: Iterable[J], estimate_load: Callable[[J], float]) -> list[list[J]]:
    """Split `jobs` in order. A batch ends once its jobs' loads add up to 1."""
    batches: list[list[J]] = []
    load = 1.0
    for job in jobs:
        if load >= 1:
            batches.append([])
            load = 0
        batches[-1].append(job)
        load += estimate_load(job)
    return batches


def _map_task(
    task: Task[..., Validations], arguments: tuple[Any, ...], batches: Sequence[Any]
) -> Validations:
    """Run `task` per batch: on the cluster, or else in turn, since each batch uses all cores."""
    if not os.environ.get("MICROLAKE_DASK"):
        return [validation for batch in batches for validation in task(*arguments, batch)]
    futures = [task.submit(*arguments, batch) for batch in batches]
    # Even after a failure, no worker may still be writing when the study's lock is released.
    wait(futures)
    return [validation for future in futures for validation in future.result()]
