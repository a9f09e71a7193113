"""What all tasks share: their Prefect options, their retry rule and their progress display."""

import re
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from prefect import Task, task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from microlake.arrays import ProgressCallback
from microlake.errors import is_disk_full
from microlake.progress import show_progress
from microlake_lake.writer import Job

_RETRY_DELAYS_S: list[float] = [1, 5, 20]
_ARTIFACT_INTERVAL_S = 5


def define_task[**P, R](
    run_name: str | Callable[..., str],
) -> Callable[[Callable[P, R]], Task[P, R]]:
    """Return a task decorator. Prefect's cache is disabled, since the plan tracks what is done."""

    def decorate_function(function: Callable[P, R]) -> Task[P, R]:
        return task(
            name=function.__name__.replace("_", "-"),
            task_run_name=run_name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=len(_RETRY_DELAYS_S),
            retry_delay_seconds=_RETRY_DELAYS_S,
            retry_condition_fn=lambda task, task_run, state: is_transient_error(state.data),
        )(function)

    return decorate_function


def is_transient_error(error: Any) -> bool:
    """Return True for a storage error that a retry may resolve. Bad data and bugs are not."""
    from deltalake.exceptions import DeltaError
    from mlflow.exceptions import MlflowException
    from obstore.exceptions import BaseError as ObjectStoreError
    from sqlalchemy.exc import OperationalError

    types: list[type[Exception]] = [OSError, DeltaError, ObjectStoreError, MlflowException]
    types += [OperationalError, sqlite3.OperationalError]
    with suppress(ImportError):  # The `s3` extra.
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError

        types += [Boto3Error, BotoCoreError]
    is_permanent = isinstance(error, PermissionError) or is_disk_full(error)
    return isinstance(error, tuple(types)) and not is_permanent


def format_batch_name(verb: str, jobs: Sequence[Job]) -> str:
    remainder = f" and {len(jobs) - 1} more" if len(jobs) > 1 else ""
    return f"{verb} {next(iter(jobs[0].rejection_keys))}{remainder}"


def get_flow_run_id() -> str:
    return str(flow_run.id)


def escape_markdown(text: str) -> str:
    return re.sub(r"[!-&*+/:<=>@\[-`{-~]", lambda match: f"&#{ord(match.group())};", text)


@contextmanager
def report_progress(label: str) -> Iterator[ProgressCallback]:
    """Show progress in the caller's display, and in the Prefect UI once the work takes long."""
    artifact_id, updated_at = None, time.monotonic()

    def update_artifact(fraction: float) -> None:
        nonlocal artifact_id, updated_at
        updated_at = time.monotonic()
        if artifact_id is None:
            description = escape_markdown(label)
            artifact_id = create_progress_artifact(100 * fraction, description=description)
        else:
            update_progress_artifact(artifact_id, 100 * fraction)

    with show_progress(label) as update_display:

        def update_progress(fraction: float) -> None:
            update_display(fraction)
            if time.monotonic() - updated_at > _ARTIFACT_INTERVAL_S:
                update_artifact(fraction)

        yield update_progress
    if artifact_id is not None:
        update_artifact(1)
