"""Connect to a Prefect server for the duration of a call."""

import importlib
import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from filelock import Timeout

from microlake.environment import configure_libraries, override_environment
from microlake.progress import show_progress
from microlake.service.prefect_server import (
    HEALTH_PATH,
    get_credentials,
    get_prefect_home,
    start_prefect_server,
)
from microlake.service.processes import Address
from microlake_lake import workspace

_IS_CONNECTED = ContextVar("is_connected", default=False)


class Service(NamedTuple):
    """The addresses that `microlake serve` listens on."""

    prefect: Address
    mlflow: Address

    @staticmethod
    def get_record_path() -> Path:
        return workspace.get_home() / "serve.json"


def find_running_service() -> Service | None:
    """Return None unless `serve` holds its lock: a killed one leaves its record behind."""
    if not Service.get_record_path().exists():
        return None
    try:
        with workspace.get_lock("serve").acquire(blocking=False):
            return None
    except Timeout:
        addresses = json.loads(Service.get_record_path().read_bytes())
        return Service(*(Address(*address) for address in addresses))


@contextmanager
def connect_prefect(preloaded_modules: Sequence[str] = ()) -> Iterator[None]:
    """Use PREFECT_API_URL, else the workspace's running server, else a temporary server.

    `preloaded_modules` are imported while a temporary server starts.
    """
    if _IS_CONNECTED.get():
        yield
        return
    workspace.create_workspace()
    with _IS_CONNECTED.set(True), ExitStack() as stack:
        with show_progress("Starting"):
            _enter_connection(stack, preloaded_modules)
        stack.callback(_flush_workers)
        yield


def _enter_connection(stack: ExitStack, preloaded_modules: Sequence[str]) -> None:
    is_external = bool(os.environ.get("PREFECT_API_URL"))
    service = None if is_external else find_running_service()
    address, wait_until_ready = service.prefect if service else Address.find_free(), None
    stack.enter_context(configure_libraries(address.host))
    if service:
        mlflow_url = os.environ.get("MICROLAKE_MLFLOW_UI", service.mlflow.url)
        stack.enter_context(override_environment({"MICROLAKE_MLFLOW_UI": mlflow_url}))
    elif not is_external:
        wait_until_ready = stack.enter_context(start_prefect_server(address, is_persistent=False))
    stack.enter_context(_isolate_prefect_logging())
    if wait_until_ready:
        modules = ("microlake_flows.study", "great_expectations", *preloaded_modules)
        for module in takewhile(lambda _: not address.is_healthy(HEALTH_PATH), modules):
            importlib.import_module(module)
        wait_until_ready()
    from prefect import settings

    values: dict[Any, Any] = {settings.PREFECT_HOME: get_prefect_home()}
    if not is_external:
        values[settings.PREFECT_API_URL] = address.api_url
        values[settings.PREFECT_API_AUTH_STRING] = get_credentials()
    stack.enter_context(settings.temporary_settings(values))


@contextmanager
def _isolate_prefect_logging() -> Iterator[None]:
    """Undo what importing Prefect does to the root logger, and keep its logs off the console.

    Errors reach the user as our exceptions. The flow run's log in the UI still gets everything.
    """
    root, logger, handler = logging.getLogger(), logging.getLogger("prefect"), logging.NullHandler()
    root_handlers, root_level = root.handlers[:], root.level
    importlib.import_module("prefect.main")
    root.handlers = root_handlers
    root.setLevel(root_level)
    was_propagating, logger.propagate = logger.propagate, False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = was_propagating


def _flush_workers() -> None:
    """Task states and logs are sent in the background, and must arrive before the server stops."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        worker.drain_all(timeout=10)
