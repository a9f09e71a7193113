"""Send SIGKILL at random times during a first run. Set KILLS=50 for the full test."""

import os
import random
import signal
import subprocess
import time
from collections import Counter

import pytest

import microlake
from microlake_lake import workspace
from microlake_lake.tables import TABLES

from support import COMMAND, assert_same_gold, read_gold, write_steel_study, write_video_study

KILL_COUNT = int(os.environ.get("KILLS", "4"))
# Maximum delay between the creation of a workspace path and SIGKILL. Timing relative to these
# paths covers every stage, regardless of the machine's speed.
MAX_DELAYS_S = {
    write_video_study: {
        "lake/bronze/studies": 0.5,
        "lake/bronze/videos": 1,
        "lake/silver/outlines": 1,
    },
    write_steel_study: {
        "lake/bronze/sources": 0.5,
        "mlflow": 3,
        "mlflow/artifacts": 1,
        "lake/silver/segments": 1,
    },
}


def start_and_kill_run(study_directory, output_directory, environment, marker_path, delay_s):
    """Kill a run `delay_s` after it creates `marker_path`. Return False if it had exited."""
    process = subprocess.Popen(
        [*COMMAND, "run", study_directory, "--out", output_directory],
        env=os.environ | environment,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    while not marker_path.exists():
        assert process.poll() is None
        time.sleep(0.005)
    time.sleep(delay_s)
    if is_running := process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return is_running


@pytest.mark.parametrize("write_study", MAX_DELAYS_S)
def test_killed_run_neither_loses_nor_duplicates_rows(
    write_study, study_directory, tmp_path, prefect_environment, monkeypatch
):
    study = microlake.run(write_study(study_directory)).study
    expected, rng, kill_counts = read_gold(study), random.Random(1), Counter()
    kill_points = [*MAX_DELAYS_S[write_study].items(), ("lake/gold", 0.5)]
    rng.shuffle(kill_points)
    for attempt in range(KILL_COUNT):
        if kill_counts.total() == KILL_COUNT // 2:
            break
        attempt_workspace = tmp_path / f"home{attempt}"
        output_directory = tmp_path / f"out{attempt}"
        monkeypatch.setenv("MICROLAKE_HOME", str(attempt_workspace))
        marker_path, max_delay_s = kill_points[attempt % len(kill_points)]
        kill_counts[marker_path] += start_and_kill_run(
            study_directory,
            output_directory,
            prefect_environment,
            attempt_workspace / marker_path,
            rng.uniform(0, max_delay_s),
        )

        with workspace.get_study_lock(study).acquire(timeout=5):
            for table, declaration in TABLES.items():
                keys = microlake.table(table).select("study", *declaration.key)
                assert not keys.is_duplicated().any()
            for table, rows in read_gold(study).items():
                if "source" in rows:
                    expected_rows = expected[table].join(rows, on="source", how="semi")
                    assert rows.height == expected_rows.height
        assert microlake.run(study_directory, output_directory).report.exists()
        assert_same_gold(read_gold(study), expected)
    print(f"\nKilled while running, after each path appeared: {dict(kill_counts)}")
    assert kill_counts.total() == KILL_COUNT // 2
