"""Environment variables that configure the libraries for the duration of one call."""

import os
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.request import getproxies

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
# The user's own values take precedence over these.
_LOG_DEFAULTS = {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}
# Calls in several threads overlap, so the last one to finish restores a variable.
_LOCK = threading.Lock()
_user_counts = Counter[str]()
_original_values: dict[str, str | None] = {}


@contextmanager
def override_environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set `values` in `os.environ`, and restore the original values on exit."""
    with _LOCK:
        for name in values:
            _original_values.setdefault(name, os.environ.get(name))
        _user_counts.update(values.keys())
        os.environ.update(values)
    try:
        yield
    finally:
        with _LOCK:
            _user_counts.subtract(values.keys())
            for name in (name for name in values if not _user_counts[name]):
                if (original := _original_values.pop(name)) is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = original


@contextmanager
def configure_libraries(*direct_hosts: str) -> Iterator[None]:
    """Select the Keras back end, reduce logging, and bypass proxies for our own servers.

    Requests to loopback and to `direct_hosts` carry the workspace's password.
    """
    values = {name: os.environ.get(name, value) for name, value in _LOG_DEFAULTS.items()}
    values |= {"KERAS_BACKEND": "tensorflow"}
    with override_environment(values | _build_proxy_bypass(*_LOOPBACK_HOSTS, *direct_hosts)):
        yield


def _build_proxy_bypass(*hosts: str) -> dict[str, str]:
    proxies = getproxies()
    bypassed = proxies.pop("no", "")
    if not proxies or bypassed == "*":
        return {}
    no_proxy = ",".join(dict.fromkeys(filter(None, [*bypassed.split(","), *hosts])))
    # Any `*_proxy` variable hides the system settings of macOS and Windows, so export those too.
    exported = {f"{scheme}_proxy": url for scheme, url in proxies.items()}
    return exported | {"no_proxy": no_proxy, "NO_PROXY": no_proxy}
