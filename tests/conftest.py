import shutil
from pathlib import Path

import pytest

import microlake  # noqa: F401  (disables telemetry before any library is imported)

SHARED_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real data outside the repository. Skips the test if it is absent."""
    if not SHARED_DATA_DIRECTORY.is_dir():
        pytest.skip("../shared/data is absent")
    return SHARED_DATA_DIRECTORY


@pytest.fixture(scope="session", autouse=True)
def workspace_directory(tmp_path_factory):
    """A temporary MICROLAKE_HOME for all tests, which isolates them from the user's workspace."""
    directory = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("MICROLAKE_LAKE", "MICROLAKE_DASK", "MLFLOW_TRACKING_URI", "PREFECT_API_URL"):
            patch.delenv(name, raising=False)
        patch.setenv("MICROLAKE_HOME", str(directory))
        patch.setenv("PREFECT_HOME", str(directory / "prefect"))
        yield directory


@pytest.fixture(scope="session")
def prefect_environment(workspace_directory):
    """Start one temporary Prefect server, and yield the variables that connect a subprocess."""
    from microlake.service.connection import connect_prefect

    with connect_prefect():
        from prefect.settings import get_current_settings

        api = get_current_settings().api
        yield {
            "PREFECT_API_URL": api.url,
            "PREFECT_API_AUTH_STRING": api.auth_string.get_secret_value(),
        }


@pytest.fixture
def study_directory(tmp_path, monkeypatch):
    """An empty, uniquely named study directory. Its parent is the working directory."""
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / tmp_path.name).mkdir()
    return path


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
