"""Small simulated studies with ground truth, and helpers that query the lake and run the CLI."""

import os
import subprocess
import sys
import time

import cv2
import numpy as np
import polars as pl

import microlake
from microlake.simulate.micrographs import simulate_micrograph
from microlake.simulate.studies import save_png, write_run
from microlake_lake.tables import TABLES

COMMAND = [sys.executable, "-m", "microlake"]
# This recipe trains in about one second.
FAST_STEEL_SETTINGS = (
    "phases: [martensite, bainite]\n"
    "microstructure: {method: forest, segments: 60, search_points: 1, fold_search_points: 1, "
    "backbone: null}\n"
)
SHAPE = (160, 208)


def simulate_diameters(initial_diameter_px=70, frame_count=40, dissolved_frame_count=6):
    """Return `frame_count` invariant-field diameters in px, then `dissolved_frame_count` zeros."""
    return np.concatenate(
        [
            initial_diameter_px * np.sqrt(1 - np.arange(frame_count) / frame_count),
            np.zeros(dissolved_frame_count),
        ]
    )


def write_video_study(
    study_directory, run_count=2, settings="pixel_size_um: 5\nkinetics: {k: 0.1}\n"
):
    for index in range(1, run_count + 1):
        write_run(
            study_directory / f"run{index}.avi", simulate_diameters(66 + 4 * index), SHAPE, index
        )
    (study_directory / "study.yaml").write_text(settings)
    return study_directory


def add_field(study_directory, name, fraction, seed, is_labelled=False):
    """Write a micrograph with the second-phase `fraction`, and return its phase map."""
    image, phases = simulate_micrograph(SHAPE, fraction, seed)
    # Brighten the second phase, so that intensity histograms separate the phases.
    save_png(study_directory / name, (0.5 * image + 90 * phases).astype(np.uint8))
    if is_labelled:
        save_png(study_directory / "labels" / name, phases)
    return phases


def write_steel_study(study_directory, settings=""):
    for index in range(1, 5):
        add_field(
            study_directory, f"field{index}.png", 0.3 + 0.02 * index, index, is_labelled=index < 3
        )
    (study_directory / "study.yaml").write_text(FAST_STEEL_SETTINGS + settings)
    return study_directory


def draw_disc(diameter_px, seed=0, shape=SHAPE):
    """Return a uint8 image of `shape` with a bright, centred disc on a noisy background."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    is_inside = np.hypot(rows - shape[0] / 2, columns - shape[1] / 2) < diameter_px / 2
    image = cv2.GaussianBlur(80 + 90.0 * is_inside, (0, 0), 0.8)
    return (image + np.random.default_rng(seed).normal(0, 3, shape)).astype(np.uint8)


def read_table_versions():
    """Return the Delta version of every existing table, by name."""
    from microlake_lake import delta

    return {
        name: delta_table.version()
        for name, table in TABLES.items()
        if (delta_table := delta.open_table(table))
    }


def read_gold(study):
    """Return the gold tables of `study` by name, without the lineage columns."""
    lineage_columns = [
        "study",
        "flow_run_id",
        "model_name",
        "model_version",
        "work_key",
        "measurement_key",
    ]
    tables = {
        name: microlake.table(name).filter(study=study)
        for name in TABLES
        if name.startswith("gold.")
    }
    del tables["gold.studies"]
    return {
        name: rows.drop(
            *lineage_columns, *(["settings_key"] * ("source" not in rows)), strict=False
        )
        for name, rows in tables.items()
    }


def assert_same_gold(actual, expected):
    from polars.testing import assert_frame_equal

    assert any(rows.height for rows in expected.values())
    for name, rows in expected.items():
        assert_frame_equal(actual[name], rows, rel_tol=1e-6, abs_tol=0)


def list_sources(table, study):
    return sorted(set(microlake.table(table, study)["source"]))


def read_source_rows(table, study, source):
    return microlake.table(table, study).filter(pl.col("source") == source)


def run_command(*arguments, **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


def get_s3_environment():
    """Return the environment variables that select the local S3 server of `.ci/team`."""
    return {
        "AWS_ENDPOINT_URL": os.environ["TEST_S3"],
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def wait_until(condition, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{condition} is still false after {timeout_s} s."
        time.sleep(0.1)
    return result
