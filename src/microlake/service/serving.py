"""`microlake serve`: the two servers, and a runner for the deployments."""

import asyncio
import json
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from filelock import Timeout

from microlake.analyses import ANALYSES
from microlake.environment import configure_libraries
from microlake.errors import UsageError
from microlake.models import registry
from microlake.results.output_record import REPORT_FILE, choose_output_directory
from microlake.service import processes
from microlake.service.connection import Service, find_running_service
from microlake.service.mlflow_server import start_mlflow_server
from microlake.service.prefect_server import USER, get_credentials, start_prefect_server
from microlake_configs.study import resolve_study_name
from microlake_lake import workspace

# A study's name, directory and output directory.
type WatchedStudy = tuple[str, Path, Path]

_POLL_INTERVAL_S = 1


def serve_studies(
    directories: Sequence[Path], cron: str, service: Service, print_line: Callable[[str], None]
) -> None:
    """Serve until Ctrl-C or SIGTERM. This owns the process: flow runs inherit its environment."""
    studies = _resolve_studies(directories)
    workspace.create_workspace()
    with (
        suppress(KeyboardInterrupt),
        configure_libraries(service.prefect.host),
        ExitStack() as stack,
    ):
        _acquire_workspace(stack)
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        # Flow runs must not import files from the user's working directory.
        os.environ["PYTHONSAFEPATH"] = "1"
        waits = _start_servers(stack, service)
        from microlake_flows.deployments import (
            build_maintenance_deployment,
            build_study_deployments,
        )

        deployments = [build_maintenance_deployment()]
        try:
            for study in studies:
                deployments += build_study_deployments(*study, cron)
        except ValueError as error:
            message = f"--cron is {cron!r}. Write five fields, as in '*/10 * * * *'."
            raise UsageError(message) from error
        servers = [wait() for wait in waits]
        stack.callback(print_line, "Stopping.")
        asyncio.run(
            _run_deployments(
                deployments, servers, lambda: _announce_service(service, studies, cron, print_line)
            )
        )


def _resolve_studies(directories: Sequence[Path]) -> list[WatchedStudy]:
    """A directory may still be empty."""
    studies: dict[str, WatchedStudy] = {}
    for directory in (path.expanduser().resolve() for path in directories):
        name = resolve_study_name(ANALYSES, directory, "default", ())
        study = name, directory, choose_output_directory(name, directory, None)
        if (other := studies.setdefault(name, study)[1]) != directory:
            raise UsageError(f"{other} and {directory} are both called {name!r}. Rename one.")
    return list(studies.values())


def _acquire_workspace(stack: ExitStack) -> None:
    try:
        # `find_running_service` holds the lock for an instant.
        stack.enter_context(workspace.get_lock("serve").acquire(timeout=1))
    except Timeout as error:
        location = f", at {service.prefect.url}" if (service := find_running_service()) else ""
        raise UsageError(
            f"This workspace is served already{location}. Stop that, and give one "
            "`microlake serve` all folders."
        ) from error
    Service.get_record_path().unlink(missing_ok=True)
    stack.callback(Service.get_record_path().unlink, missing_ok=True)


def _start_servers(
    stack: ExitStack, service: Service
) -> list[Callable[[], processes.ChildProcess]]:
    """Start each server unless the environment names another. Flow runs inherit the addresses."""
    needs_prefect, needs_mlflow = not os.environ.get("PREFECT_API_URL"), not registry.is_server()
    if service.prefect == service.mlflow:
        raise UsageError("--port and --mlflow-port must differ.")
    for is_needed, address, option in (
        (needs_prefect, service.prefect, "--port"),
        (needs_mlflow, service.mlflow, "--mlflow-port"),
    ):
        if is_needed:
            address.require_free(option)
    waits = []
    if needs_prefect:
        waits.append(stack.enter_context(start_prefect_server(service.prefect, is_persistent=True)))
        os.environ |= {
            "PREFECT_API_URL": service.prefect.api_url,
            "PREFECT_API_AUTH_STRING": get_credentials(),
        }
    if needs_mlflow:
        server = stack.enter_context(start_mlflow_server(service.mlflow))
        waits.append(lambda: server.wait_until_healthy(service.mlflow, "/health"))
        os.environ.setdefault("MICROLAKE_MLFLOW_UI", service.mlflow.url)
    return waits


async def _run_deployments(
    deployments: list[Any], servers: list[processes.ChildProcess], announce: Callable[[], None]
) -> None:
    from prefect.runner import Runner

    runner = Runner("microlake", query_seconds=_POLL_INTERVAL_S, prefetch_seconds=0, limit=4)
    await _delete_other_deployments(
        {await runner.aadd_deployment(deployment) for deployment in deployments}
    )
    polling = asyncio.create_task(runner.start())
    while not (runner.started or polling.done()):
        await asyncio.sleep(0.05)
    # The runner's own handler would exit without waiting for active runs to stop.
    signal.signal(
        signal.SIGTERM, lambda *_: polling.get_loop().call_soon_threadsafe(polling.cancel)
    )
    announce()
    while not polling.done():
        await asyncio.wait([polling], timeout=_POLL_INTERVAL_S)
        for server in servers:
            server.require_running()
    with suppress(asyncio.CancelledError):
        await polling


async def _delete_other_deployments(kept_ids: set[Any]) -> None:
    """Deployments of directories that are no longer served would accept runs that never start."""
    from prefect import get_client

    from microlake_flows.deployments import TAG

    if os.environ.get("PREFECT_API_AUTH_STRING") != get_credentials():
        # Not our server: they may be another workspace's.
        return
    async with get_client() as client:
        for deployment in await client.read_deployments():
            if TAG in deployment.tags and deployment.id not in kept_ids:
                await client.delete_deployment(deployment.id)


def _announce_service(
    service: Service, studies: list[WatchedStudy], cron: str, print_line: Callable[[str], None]
) -> None:
    prefect = os.environ["PREFECT_API_URL"].removesuffix("/api")
    mlflow = registry.get_tracking_uri() if registry.is_server() else service.mlflow.url
    if prefect == service.prefect.url:
        workspace.write_text_atomically(Service.get_record_path(), json.dumps(service))
    print_line(f"Prefect: {prefect}   log in with {USER}:PASSWORD")
    print_line(f"MLflow:  {mlflow}   log in as {USER}, with PASSWORD")
    print_line(f"PASSWORD is in {workspace.get_home() / 'password'}")
    for name, directory, output_directory in studies:
        report = output_directory / REPORT_FILE
        print_line(f"Watching {name} ({directory}) at '{cron}'. Its report goes to {report}")
    print_line("Ready. Ctrl-C stops everything.")
