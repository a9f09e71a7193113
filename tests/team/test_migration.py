"""Migration of a version 0.1.0 lake on S3. `.ci/team` starts the server."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import polars as pl
import pytest

import microlake
from microlake_lake import delta, workspace
from microlake_lake.tables import gold

from support import get_s3_environment

pytestmark = pytest.mark.skipif("TEST_S3" not in os.environ, reason="Run these with .ci/team")

COPY_ROWS_SCRIPT = """
import sys
import polars as pl
from microlake_lake import delta, workspace
from microlake_lake.tables import gold

workspace.create_workspace()
rows = delta.read_table(gold.RESULTS, "melt")
rows = rows.with_columns(study=pl.lit(sys.argv[1]), exclude=True)
print("ready", flush=True)
sys.stdin.read()
delta.replace_rows(gold.RESULTS, sys.argv[1], rows)
"""


@pytest.fixture
def expected_directory(tmp_path, monkeypatch):
    """Upload and select the version 0.1.0 lake. Return the directory of its expected tables."""
    import boto3

    environment = get_s3_environment() | {
        "MICROLAKE_LAKE": "s3://release/lake",
        "MICROLAKE_HOME": str(tmp_path / "home"),
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with tarfile.open(Path(__file__).parents[1] / "releases" / "0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path)
    client = boto3.client("s3", endpoint_url=os.environ["TEST_S3"], region_name="us-east-1")
    client.create_bucket(Bucket="release")
    for path in filter(Path.is_file, (tmp_path / "home" / "lake").rglob("*")):
        key = path.relative_to(tmp_path / "home").as_posix()
        client.put_object(Bucket="release", Key=key, Body=path.read_bytes())
    return tmp_path / "expected"


def test_concurrent_processes_upgrade_a_lake_on_s3(expected_directory):
    version = delta.open_table(gold.RESULTS).version()
    original_rows = microlake.table("gold.results")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [
        subprocess.Popen([sys.executable, "-c", COPY_ROWS_SCRIPT, name], **pipes) for name in "abc"
    ]
    for writer in writers:
        with writer.stdout:
            assert writer.stdout.readline() == b"ready\n"
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0, 0, 0]

    assert bytes(workspace.open_lake_store().get("format.json").bytes()) == b'{"version": 2}'
    assert microlake.table("gold.results").filter("exclude")["study"].to_list() == list("abc")
    assert microlake.table("gold.results", version=version).equals(original_rows)
    for path in expected_directory.glob("*.parquet"):
        expected = pl.read_parquet(path)
        rows = microlake.table(path.stem).filter(~pl.col("study").is_in(list("abc")))
        assert rows.select(expected.columns).equals(expected)
    assert microlake.mask("melt", "run.avi", 5).any()
