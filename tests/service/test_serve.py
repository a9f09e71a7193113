"""End-to-end tests of `microlake serve`. Set SCREENSHOTS=DIR to save browser screenshots."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import psutil
import pytest

from microlake.service.processes import Address
from microlake.simulate.studies import write_run

from support import COMMAND, SHAPE, add_field, run_command, wait_until, write_steel_study


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """A `microlake serve` process that polls an initially empty study directory every minute."""
    root = tmp_path_factory.mktemp("service")
    (study_directory := root / "steel").mkdir()
    prefect_address, mlflow_address = Address.find_free(), Address.find_free()
    environment = {"MICROLAKE_HOME": str(root / "home")}
    port_options = ["--port", str(prefect_address.port), "--mlflow-port", str(mlflow_address.port)]
    process = subprocess.Popen(
        [*COMMAND, "serve", study_directory, "--cron", "* * * * *", *port_options],
        cwd=root,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    startup_output = ""
    while "Ready" not in startup_output:
        startup_output += (line := process.stdout.readline())
        assert line, startup_output
    password = (root / "home" / "password").read_text().strip()
    yield SimpleNamespace(
        root=root,
        study_directory=study_directory,
        output_directory=root / "results" / "steel",
        prefect=prefect_address,
        mlflow=mlflow_address,
        port_options=port_options,
        environment=environment,
        process=process,
        startup_output=startup_output,
        password=password,
        credentials=("microlake", password),
    )
    process.terminate()
    process.wait()


def query_flow_runs(service, **filters):
    url = f"{service.prefect.api_url}/flow_runs/filter"
    return httpx.post(url, json=filters, auth=service.credentials).raise_for_status().json()


@pytest.fixture
def page(service, browser, request):
    credentials = {
        "username": "microlake",
        "password": service.password,
        "origin": service.mlflow.url,
    }
    context = browser.new_context(
        viewport={"width": 1400, "height": 1300}, http_credentials=credentials
    )
    context.set_default_timeout(60_000)
    external_urls = []
    context.route(
        re.compile(r"^https?://(?!127\.0\.0\.1:)"),
        lambda route: (external_urls.append(route.request.url), route.abort()),
    )
    yield (page := context.new_page())
    if screenshot_directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(screenshot_directory, f"{request.node.name}.png"))
    context.close()
    assert external_urls == []


def test_scheduled_run_processes_new_files(service, tmp_path):
    assert service.prefect.url in service.startup_output
    assert service.mlflow.url in service.startup_output
    assert service.password not in service.startup_output
    service.study_directory.rmdir()
    write_steel_study(tmp_path / "steel").rename(service.study_directory)
    completed_filter = {"state": {"type": {"any_": ["COMPLETED"]}}}
    (run, *_) = wait_until(lambda: query_flow_runs(service, flow_runs=completed_filter))
    assert (run["name"], run["auto_scheduled"]) == ("Process steel", True)
    assert "field4.png" in (service.output_directory / "report.html").read_text(encoding="utf-8")


def test_servers_require_authentication_deny_cors_and_bind_to_loopback(service):
    protected_urls = [
        f"{service.prefect.api_url}/admin/version",
        f"{service.mlflow.url}/api/2.0/mlflow/registered-models/search",
    ]
    for url in protected_urls:
        assert httpx.get(url).status_code == 401
        assert httpx.get(url, auth=("microlake", "guess")).status_code == 401
        assert httpx.get(url, auth=service.credentials).status_code == 200
        cross_origin_response = httpx.get(
            url, auth=service.credentials, headers={"Origin": "http://localhost:1"}
        )
        assert "access-control-allow-origin" not in cross_origin_response.headers
    children = psutil.Process(service.process.pid).children()
    listening_ips = [
        connection.laddr.ip
        for child in children
        for connection in child.net_connections()
        if connection.status == "LISTEN"
    ]
    assert listening_ips == ["127.0.0.1"] * 2


def test_temporary_server_requires_authentication(prefect_environment):
    assert httpx.get(f"{prefect_environment['PREFECT_API_URL']}/admin/version").status_code == 401


def test_run_submitted_in_prefect_ui_completes_with_artifacts(service, page):
    page.goto(service.prefect.url)
    page.locator("input").first.fill(":".join(service.credentials))
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Deployments").first.click()
    page.get_by_role("link", name="Run steel").click()
    page.get_by_role("button", name="Run").first.click()
    page.get_by_text("Custom run").click()
    page.get_by_text("The study folder. It is only read.").wait_for()
    page.get_by_role("textbox", name="Run Name").fill("Retrain steel")
    page.get_by_role("switch", name="retrain").click()
    with page.expect_response("**/create_flow_run"):
        page.get_by_role("button", name="Submit").click()

    finished_filter = {
        "name": {"any_": ["Retrain steel"]},
        "state": {"type": {"any_": ["COMPLETED", "FAILED"]}},
    }
    (run,) = wait_until(lambda: query_flow_runs(service, flow_runs=finished_filter))
    page.goto(f"{service.prefect.url}/v2/runs/flow-run/{run['id']}")
    page.get_by_text("Completed").first.wait_for()
    page.get_by_role("tab", name="Artifacts").click()
    for key in ("summary", "gates", "plot", "mlflow-run"):
        page.get_by_role("tabpanel").get_by_text(key, exact=True).first.wait_for()
    if screenshot_directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(screenshot_directory, "artifacts.png"))
    page.get_by_role("tabpanel").get_by_text("summary", exact=True).first.click()
    page.get_by_text("Model: steel/2").first.wait_for()


def test_mlflow_ui_compares_two_model_versions(service, page):
    artifacts = httpx.post(
        f"{service.prefect.api_url}/artifacts/filter",
        json={"artifacts": {"key": {"any_": ["mlflow-run"]}}},
        auth=service.credentials,
    ).json()
    links = [re.search(r"\((http.*)\)", artifact["data"])[1] for artifact in artifacts]
    page.goto(links[0])
    page.get_by_text("mean_iou").first.wait_for()
    page.goto(links[0].rpartition("/")[0])
    page.get_by_role("link", name="version 2").first.wait_for()
    page.locator(".ag-header-select-all input:visible").first.click()
    page.get_by_text("Compare", exact=True).click()
    page.get_by_text("Comparing 2 Runs").wait_for()
    page.get_by_text("Run details").first.wait_for()


def copy_without_labels(service, study_directory):
    return shutil.copytree(
        service.study_directory, study_directory, ignore=shutil.ignore_patterns("labels")
    )


def run_with_locked_model(study_directory, **environment):
    return run_command(
        "run",
        study_directory,
        "--out",
        study_directory.parent / "results",
        "--set",
        "model=steel@champion",
        **environment,
    )


def test_cli_uses_the_running_server(service, tmp_path):
    study_directory = copy_without_labels(service, tmp_path / "other")
    add_field(study_directory, "field5.png", 0.3, 5)
    (study_directory / "broken.png").write_bytes(b"no picture")
    result = run_with_locked_model(study_directory, **service.environment)
    assert result.returncode == 3, result.stderr
    assert "Measure field1.png and 4 more" in result.stdout
    assert "Rejected broken.png" in result.stdout
    assert (tmp_path / "results" / "maps" / "field5.png").exists()
    assert query_flow_runs(service, flow_runs={"name": {"any_": ["Process other"]}})
    assert service.prefect.url in run_command("status", **service.environment).stdout


def test_flow_error_propagates_to_the_cli(service, tmp_path):
    result = run_with_locked_model(
        copy_without_labels(service, tmp_path / "steel"), **service.environment
    )
    assert result.returncode == 2
    assert "belongs to the folder" in result.stderr


def test_cli_writes_only_to_the_configured_lake(service, tmp_path):
    study_directory = copy_without_labels(service, tmp_path / "apart")
    lake_directory = tmp_path / "lake"
    result = run_with_locked_model(
        study_directory, **service.environment, MICROLAKE_LAKE=str(lake_directory)
    )
    assert result.returncode == 0, result.stderr
    assert list(lake_directory.glob("gold/results/study=apart"))
    assert not list(service.root.glob("home/lake/gold/results/study=apart"))


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_signal_to_the_cli_stops_its_run_but_not_the_service(service, tmp_path, stop_signal):
    study_directory = tmp_path / stop_signal.name
    write_run(study_directory / "long.avi", np.linspace(70, 40, 1000), SHAPE, 9)
    process = subprocess.Popen(
        [*COMMAND, "run", study_directory],
        cwd=tmp_path,
        env=os.environ | service.environment,
        stdout=subprocess.PIPE,
    )
    assert any(b"Storing files" in line for line in process.stdout)
    process.send_signal(stop_signal)
    process.communicate()
    assert process.returncode in (130, -signal.SIGKILL)
    assert not (tmp_path / "results" / stop_signal.name / "report.html").exists()
    assert query_flow_runs(service, flow_runs={"name": {"any_": [f"Process {stop_signal.name}"]}})


def test_port_or_workspace_in_use_is_a_usage_error(service, tmp_path):
    same_workspace = run_command("serve", service.study_directory, **service.environment)
    assert (same_workspace.returncode, "served already" in same_workspace.stderr) == (2, True)
    same_ports = run_command(
        "serve", service.study_directory, *service.port_options, MICROLAKE_HOME=str(tmp_path)
    )
    assert (same_ports.returncode, "is in use" in same_ports.stderr) == (2, True)


def test_sigterm_stops_the_service_and_its_child_processes(service):
    children = psutil.Process(service.process.pid).children(recursive=True)
    service.process.send_signal(signal.SIGTERM)
    assert "Traceback" not in service.process.communicate(timeout=90)[0]
    assert service.process.returncode == 0
    assert not psutil.wait_procs(children, timeout=10)[1]
