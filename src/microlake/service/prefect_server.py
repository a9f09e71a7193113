"""The workspace's Prefect server: a temporary one for a single command, or a persistent one."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from microlake.service import processes
from microlake_lake import workspace

HEALTH_PATH = "/api/health"
USER = "microlake"
_DATABASE_URL = "PREFECT_SERVER_DATABASE_CONNECTION_URL"


def get_prefect_home() -> Path:
    return workspace.get_home() / "prefect"


def get_credentials() -> str:
    return f"{USER}:{workspace.get_password()}"


@contextmanager
def start_prefect_server(
    address: processes.Address, is_persistent: bool
) -> Iterator[Callable[[], processes.ChildProcess]]:
    """Start the server at `address`, and yield a function that waits until it is healthy."""
    directory = get_prefect_home()
    directory.mkdir(exist_ok=True)
    version_path, prefect_version = directory / "schema", version("prefect")
    with ExitStack() as server_stack, ExitStack() as migration_lock:
        migration_lock.enter_context(workspace.get_lock("prefect"))
        schema_version = version_path.read_text() if version_path.exists() else None
        if schema_version == prefect_version:
            migration_lock.close()
        elif not (directory / "prefect.db").exists() or schema_version == "":
            # An empty version marks a database being created. An interrupted one is unusable.
            version_path.write_text("")
            for part in directory.glob("prefect.db*"):
                part.unlink()
        env = _build_environment(
            address,
            is_persistent,
            should_migrate=schema_version != prefect_version or _DATABASE_URL in os.environ,
        )
        server = server_stack.enter_context(
            processes.start_child("Prefect server", __name__, env, *address)
        )

        def wait_until_ready() -> processes.ChildProcess:
            server.wait_until_healthy(address, HEALTH_PATH)
            if schema_version != prefect_version and _DATABASE_URL not in os.environ:
                workspace.write_text_atomically(version_path, prefect_version)
            migration_lock.close()
            return server

        yield wait_until_ready


def _build_environment(
    address: processes.Address, is_persistent: bool, should_migrate: bool
) -> dict[str, str]:
    directory = get_prefect_home()
    environment = {
        "PREFECT_HOME": str(directory),
        "PREFECT_API_URL": address.api_url,
        "PREFECT_API_AUTH_STRING": get_credentials(),
        "PREFECT_SERVER_API_AUTH_STRING": get_credentials(),
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": address.url,
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": str(should_migrate),
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(directory / "ui"),
    }
    return (
        environment
        if is_persistent
        else environment | {"PREFECT__SERVER_EPHEMERAL": "1", "PREFECT_UI_ENABLED": "0"}
    )


def _create_app() -> Any:
    from prefect.server.api.server import create_app

    return create_app(final=True)


if __name__ == "__main__":
    processes.serve_app(_create_app)
