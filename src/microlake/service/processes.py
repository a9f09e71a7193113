"""Servers as child processes. Each stops when its parent closes its input, or dies."""

import errno
import http.client
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from microlake.errors import MicrolakeError, UsageError
from microlake_lake import workspace

LOOPBACK = "127.0.0.1"
_START_TIMEOUT_S = 300
_STOP_TIMEOUT_S = 20


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def find_free(cls) -> Address:
        with socket.create_server((LOOPBACK, 0)) as probe:
            return cls(*probe.getsockname())

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}"

    @property
    def api_url(self) -> str:
        return f"{self.url}/api"

    def require_free(self, option: str) -> None:
        try:
            socket.create_server(self).close()
        except OSError as error:
            cause = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error})"
            raise UsageError(f"Port {self.port} {cause}. Choose another with {option}.") from error

    def is_healthy(self, health_path: str) -> bool:
        try:
            with closing(http.client.HTTPConnection(*self, timeout=10)) as connection:
                connection.request("GET", health_path)
                return connection.getresponse().status == 200
        except OSError, http.client.HTTPException:
            return False


@dataclass(frozen=True)
class ChildProcess:
    name: str
    process: subprocess.Popen[bytes]
    log_path: Path

    def wait_until_healthy(self, address: Address, health_path: str) -> Self:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not address.is_healthy(health_path):
            self.require_running()
            if time.monotonic() > deadline:
                raise MicrolakeError(f"The {self.name} did not start. Its log is {self.log_path}.")
            time.sleep(0.02)
        return self

    def require_running(self) -> None:
        if self.process.poll() is not None:
            last_line = self.log_path.read_text(errors="replace").strip().rpartition("\n")[2]
            raise MicrolakeError(
                f"The {self.name} stopped: {last_line} Its log is {self.log_path}."
            )


@contextmanager
def start_child(
    name: str, module: str, env: Mapping[str, str], *arguments: object
) -> Iterator[ChildProcess]:
    log_path = workspace.get_home() / "logs" / f"{name.lower().replace(' ', '-')}.log"
    log_path.parent.mkdir(exist_ok=True)
    with log_path.open("ab") as output:
        process = subprocess.Popen(
            # -P keeps files in the user's directory from being imported.
            [sys.executable, "-P", "-m", module, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env={**os.environ, **env},
            # Ctrl-C goes to the parent alone, which still needs its server to record the stop.
            start_new_session=True,
        )
    try:
        yield ChildProcess(name, process, log_path)
    finally:
        try:
            process.communicate(timeout=_STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired, KeyboardInterrupt:
            process.kill()
            process.wait()


def call_on_parent_exit(stop: Callable[[], object]) -> None:
    """In the child: call `stop` when the parent closes its standard input."""

    def exit_with_parent() -> None:
        os.read(0, 1)
        stop()
        time.sleep(_STOP_TIMEOUT_S)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def serve_app(create_app: Callable[[], Any]) -> None:
    """In the child: serve an ASGI application at the address that the parent gave."""
    import uvicorn

    server = None
    call_on_parent_exit(lambda: setattr(server, "should_exit", True) if server else os._exit(0))
    host, port = sys.argv[1], int(sys.argv[2])
    config = uvicorn.Config(
        create_app(), host, port, log_level="warning", timeout_graceful_shutdown=2
    )
    server = uvicorn.Server(config)
    server.run()
    os._exit(0)
