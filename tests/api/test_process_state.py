"""Importing and calling microlake leaves the caller's process unchanged."""

import os
import subprocess
import sys

from microlake.environment import override_environment

from support import write_steel_study, write_video_study

SCRIPT = """
import gc, logging, os, signal, sys
# Some of these set environment variables themselves when they are imported.
import cv2, matplotlib, numpy, PIL.Image, polars, sklearn

def read_state():
    return {
        "gc": (gc.isenabled(), gc.get_freeze_count(), gc.get_threshold()),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "logging": (logging.root.handlers[:], logging.root.level),
        "tifffile": logging.getLogger("tifffile").level,
        "directory": os.getcwd(),
        "streams": (sys.stdout, sys.stderr, os.fstat(1).st_ino, os.fstat(2).st_ino),
        "pillow": PIL.Image.MAX_IMAGE_PIXELS,
        "matplotlib": dict(dict.items(matplotlib.rcParams)),
        "opencv": cv2.getNumThreads(),
        "random": numpy.random.get_state()[1].tolist(),
    } | dict(os.environ)

before = read_state()
import microlake
from microlake.telemetry import TELEMETRY_VARIABLES
for study in sys.argv[1:]:
    assert microlake.run(study).worked
    microlake.export(study)
after = read_state()
print(sorted(name for name in before | after if before.get(name) != after.get(name)
             and name not in TELEMETRY_VARIABLES))
"""


def test_a_run_changes_only_the_telemetry_variables(study_directory, tmp_path):
    studies = write_video_study(study_directory, run_count=1), write_steel_study(tmp_path / "steel")
    environment = {
        "HOME": str(tmp_path),
        "PATH": os.environ["PATH"],
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        "http_proxy": "http://127.0.0.1:9",
    }
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, *studies], env=environment, capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("[]\n", "")


def test_overlapping_overrides_restore_a_variable_when_the_last_one_ends(monkeypatch):
    monkeypatch.setenv("MICROLAKE_TEST", "original")
    first, second = (override_environment({"MICROLAKE_TEST": "new"}) for _ in range(2))
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert os.environ["MICROLAKE_TEST"] == "new"
    assert os.environ["MICROLAKE_TEST"] == "original"
