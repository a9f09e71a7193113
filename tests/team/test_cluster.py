"""Tests against Dask, S3 and PostgreSQL servers on loopback. `.ci/team` starts the last two."""

import os
import select
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

import microlake
from microlake.service.processes import Address
from microlake.simulate.studies import write_run

from support import (
    COMMAND,
    SHAPE,
    assert_same_gold,
    get_s3_environment,
    read_gold,
    run_command,
    wait_until,
    write_steel_study,
    write_video_study,
)

pytestmark = pytest.mark.skipif("TEST_S3" not in os.environ, reason="Run these with .ci/team")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The client's environment variables and two Dask workers with separate workspaces."""
    import boto3
    import psycopg2

    root, database = tmp_path_factory.mktemp("team"), os.environ["TEST_POSTGRES"]
    connection = psycopg2.connect(f"postgresql://{database}/postgres")
    connection.autocommit = True
    for name in ("prefect", "mlflow"):
        connection.cursor().execute(f"CREATE DATABASE {name}")
    scheduler = Address.find_free()
    environment = get_s3_environment() | {
        "MICROLAKE_LAKE": "s3://lab/lake",
        "MICROLAKE_DASK": f"tcp://127.0.0.1:{scheduler.port}",
        "MLFLOW_TRACKING_URI": f"postgresql+psycopg2://{database}/mlflow",
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"postgresql+asyncpg://{database}/prefect",
    }
    client_options = {
        "aws_access_key_id": "test",
        "aws_secret_access_key": "test",
        "region_name": "us-east-1",
    }
    s3_address = Address("127.0.0.1", int(environment["AWS_ENDPOINT_URL"].rpartition(":")[2]))
    wait_until(lambda: s3_address.is_healthy("/"))
    s3 = boto3.client("s3", endpoint_url=environment["AWS_ENDPOINT_URL"], **client_options)
    s3.create_bucket(Bucket="lab")

    with ExitStack() as stack:

        def start_dask_process(name, *arguments):
            loopback_options = [
                "--host",
                "127.0.0.1",
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
            ]
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *loopback_options],
                cwd=root,
                env=os.environ | environment | {"MICROLAKE_HOME": str(root / name)},
            )
            stack.callback(lambda: (process.kill(), process.wait()))
            return process

        start_dask_process("scheduler", "scheduler", "--port", str(scheduler.port))
        worker_options = [
            environment["MICROLAKE_DASK"],
            "--nthreads",
            "1",
            "--no-nanny",
            "--preload",
            "microlake",
        ]
        workers = [
            start_dask_process(f"worker{index}", "worker", *worker_options) for index in (1, 2)
        ]
        yield environment | {"MICROLAKE_HOME": str(root / "home")}, workers


def read_cluster_gold(study, environment, monkeypatch):
    with monkeypatch.context() as patch:
        for key, value in environment.items():
            patch.setenv(key, value)
        return read_gold(study)


def test_workers_load_the_model_from_mlflow_and_match_a_local_run(
    cluster, study_directory, prefect_environment, monkeypatch
):
    environment, _ = cluster
    expected = read_gold(microlake.run(write_steel_study(study_directory), "alone").study)
    result = run_command("run", study_directory, **environment)
    assert result.returncode == 0, result.stderr
    assert "Measure" not in result.stdout
    assert_same_gold(read_cluster_gold(study_directory.name, environment, monkeypatch), expected)
    assert not os.path.exists(f"{environment['MICROLAKE_HOME']}/lake")  # noqa: PTH110
    assert "is up to date" in run_command("run", study_directory, **environment).stdout


def test_killing_a_worker_during_tracking_does_not_affect_gold(
    cluster, study_directory, prefect_environment, monkeypatch
):
    from distributed import Client

    environment, workers = cluster
    write_run(write_video_study(study_directory) / "long.avi", np.linspace(70, 40, 900), SHAPE, 9)
    expected = read_gold(microlake.run(study_directory, "alone").study)
    process = subprocess.Popen([*COMMAND, "run", study_directory], env=os.environ | environment)

    with Client(environment["MICROLAKE_DASK"], timeout=60) as client:

        def find_tracking_worker():
            stacks = client.call_stack().items()
            return next(
                (address for address, calls in stacks if "in track_particle" in str(calls)), None
            )

        process_ids = client.run(os.getpid)
        worker_pid = process_ids[wait_until(find_tracking_worker)]
    assert worker_pid in [worker.pid for worker in workers]
    psutil.Process(worker_pid).kill()
    assert process.wait() == 0
    assert_same_gold(read_cluster_gold(study_directory.name, environment, monkeypatch), expected)


class OutageProxyHandler(socketserver.BaseRequestHandler):
    """Forward TCP traffic to `server.target_port`. Drop connections until `server.outage_end_s`."""

    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.target_port)) as upstream:
            peers = {upstream: self.request, self.request: upstream}
            while True:
                readable_socket = select.select(peers, [], [])[0][0]
                if time.monotonic() < self.server.outage_end_s or not (
                    data := readable_socket.recv(1 << 16)
                ):
                    return
                peers[readable_socket].sendall(data)


@pytest.mark.parametrize("url_variable", ["AWS_ENDPOINT_URL", "MLFLOW_TRACKING_URI"])
def test_run_recovers_from_a_transient_store_outage(
    url_variable, cluster, study_directory, prefect_environment, monkeypatch
):
    environment = cluster[0] | prefect_environment | {"MICROLAKE_DASK": ""}
    expected = read_gold(microlake.run(write_steel_study(study_directory), "alone").study)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), OutageProxyHandler) as proxy:
        proxy.daemon_threads, proxy.outage_end_s = True, 0
        proxy.target_port = int(environment[url_variable].rpartition(":")[2].partition("/")[0])
        threading.Thread(target=proxy.serve_forever).start()
        try:
            environment[url_variable] = environment[url_variable].replace(
                f":{proxy.target_port}", f":{proxy.server_address[1]}"
            )
            process = subprocess.Popen(
                [*COMMAND, "run", study_directory],
                env=os.environ | environment,
                stdout=subprocess.PIPE,
                text=True,
            )
            for line in process.stdout:
                if line.startswith("Training") and not proxy.outage_end_s:
                    proxy.outage_end_s = time.monotonic() + 4
            assert proxy.outage_end_s
            assert process.wait() == 0
        finally:
            proxy.shutdown()
    assert_same_gold(read_cluster_gold(study_directory.name, cluster[0], monkeypatch), expected)
