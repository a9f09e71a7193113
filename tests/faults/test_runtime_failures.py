import os
import shutil
import signal
import subprocess

import numpy as np
import psutil
import pytest

import microlake
from microlake.simulate.studies import write_run

from support import (
    COMMAND,
    SHAPE,
    assert_same_gold,
    read_gold,
    run_command,
    wait_until,
    write_video_study,
)


def start_run(study_directory, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(
        [*COMMAND, "run", study_directory],
        env=os.environ | environment,
        start_new_session=True,
        **pipes,
    )


def test_concurrent_runs_of_the_same_and_another_study_match_a_serial_run(
    study_directory, tmp_path, prefect_environment, monkeypatch
):
    expected = read_gold(
        microlake.run(write_video_study(study_directory), tmp_path / "alone").study
    )
    other_directory = shutil.copytree(study_directory, tmp_path / "other")
    monkeypatch.setenv("MICROLAKE_HOME", str(tmp_path / "home"))
    processes = [
        start_run(directory, **prefect_environment)
        for directory in (study_directory, study_directory, other_directory)
    ]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0], outputs
    assert sum("Measure run1.avi" in output for output in outputs[:2]) == 1
    for study in (study_directory.name, "other"):
        assert_same_gold(read_gold(study), expected)


def test_sigint_stops_child_processes_and_the_next_run_completes(
    study_directory, prefect_environment
):
    write_run(
        write_video_study(study_directory, run_count=1) / "long.avi",
        np.linspace(70, 40, 300),
        SHAPE,
        9,
    )
    process = start_run(study_directory)
    while "Storing files" not in (line := process.stdout.readline()):
        assert line
    children = psutil.Process(process.pid).children(recursive=True)
    assert children
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate()[0]
    assert process.returncode == 130
    wait_until(lambda: not any(child.is_running() for child in children), timeout_s=5)
    assert (
        microlake.table("gold.dissolution_curves", microlake.run(study_directory).study).height
        == 346
    )


@pytest.fixture
def small_disk(tmp_path):
    (mount_point := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", mount_point]).returncode:
        pytest.skip("Mounting a tmpfs requires root")
    yield mount_point
    subprocess.run(["umount", "--lazy", mount_point], check=True)


def test_full_disk_reports_an_error_and_loses_no_data(
    study_directory, small_disk, prefect_environment, monkeypatch
):
    expected = read_gold(microlake.run(write_video_study(study_directory), "alone").study)
    monkeypatch.setenv("MICROLAKE_HOME", str(small_disk))
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 500_000))
    result = run_command("run", study_directory, **prefect_environment)
    assert result.returncode == 1
    assert "disk is full" in result.stderr
    (small_disk / "filler").unlink()
    assert microlake.run(study_directory).rejects == {}
    assert_same_gold(read_gold(study_directory.name), expected)
