import select
import socket
import subprocess
import sys

from support import run_command, write_video_study


def test_first_run_starts_a_temporary_server_and_prints_a_summary(study_directory, tmp_path):
    environment = {"MICROLAKE_HOME": str(tmp_path / "own home")}
    assert "No studies yet" in run_command("status", **environment).stdout
    (write_video_study(study_directory, run_count=1) / "[red]broken.avi").write_bytes(
        b"not a video"
    )

    first_result = run_command("run", study_directory, **environment)
    assert (first_result.returncode, first_result.stderr) == (3, "")
    assert "Rejected [red]broken.avi" in first_result.stdout
    assert str(tmp_path / "results" / study_directory.name / "report.html") in first_result.stdout
    second_result = run_command("run", study_directory, **environment)
    assert second_result.returncode == 3
    assert "is up to date" in second_result.stdout
    assert "Starting" not in second_result.stdout

    status_output = run_command("status", **environment).stdout
    assert "dissolution of 1 sources, by model starter/" in status_output
    assert "Rejected [red]broken.avi" in status_output
    export_by_name = run_command("export", study_directory.name, "--format", "excel", **environment)
    assert export_by_name.stdout.endswith(".xlsx\n")
    export_by_path = run_command(
        "export", f"{study_directory}/", "--format", "excel", **environment
    )
    assert export_by_path.stdout.endswith(".xlsx\n")


def test_requests_bypass_the_http_proxy(study_directory, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        result = run_command(
            "run",
            write_video_study(study_directory, run_count=1),
            MICROLAKE_HOME=str(tmp_path / "home"),
            http_proxy=f"http://127.0.0.1:{proxy.getsockname()[1]}",
            no_proxy="",
            NO_PROXY="",
        )
        pending_connections = select.select([proxy], [], [], 0)[0]
    assert (result.returncode, pending_connections) == (0, [])


def test_usage_errors_exit_with_code_2_and_no_traceback(study_directory):
    write_video_study(study_directory, run_count=1)
    for arguments, message in [
        (["run", study_directory / "absent"], "There is no folder"),
        (["run", study_directory, "--set", "pixelsize=2"], "Did you mean 'pixel_size_um'"),
        (["run", study_directory, "--set", "model=nobody@champion"], "no 'nobody' is registered"),
        (["export", "nobody"], "no study 'nobody'"),
        (["walk"], "No such command"),
    ]:
        result = run_command(*arguments)
        assert result.returncode == 2
        assert message in result.stderr
        assert "Traceback" not in result.stderr


def list_imported_modules(statements):
    script = f"import sys; {statements}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_planning_and_help_import_no_heavy_libraries():
    heavy_modules = {"tensorflow", "prefect", "mlflow", "great_expectations", "sklearn", "scipy"}
    heavy_modules |= {"pandas", "av", "cv2", "matplotlib", "onnxruntime"}
    api_modules = list_imported_modules("from microlake import *; import microlake.cli.status")
    assert not api_modules & heavy_modules
    cli_modules = list_imported_modules("import microlake.cli.commands")
    assert not cli_modules & {*heavy_modules, "numpy", "polars", "pydantic"}


def test_telemetry_is_disabled_regardless_of_environment_variables(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "false")
    monkeypatch.setenv("DO_NOT_TRACK", "0")
    monkeypatch.setenv("PREFECT_SERVER_ANALYTICS_ENABLED", "true")
    script = (
        "import microlake, mlflow.telemetry.utils, prefect.settings;"
        "assert mlflow.telemetry.utils.is_telemetry_disabled();"
        "assert not prefect.settings.get_current_settings().server.analytics_enabled"
    )
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
