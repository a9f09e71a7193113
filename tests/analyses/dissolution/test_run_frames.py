"""Furnace logs of a run's parts, without a lake."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from microlake.analyses.dissolution import run_frames
from microlake.sources import Source, SourceInfo
from microlake_configs.samples import Sample
from microlake_lake.tables import bronze


@pytest.mark.parametrize(
    ("part_count", "furnace_log", "expected"),
    [
        (1, None, ("timestamps", 1, 0)),
        (1, "a.csv", ("timestamps", 0, 1)),
        (2, None, ("furnace_log", 0, 0)),
        (3, None, ("timestamps", 1, 0)),
    ],
)
def test_a_log_with_a_restart_needs_two_parts(
    part_count, furnace_log, expected, tmp_path, monkeypatch
):
    path = tmp_path / "a.csv"
    path.write_text("frame,time_s\n" + "".join(f"{row % 20},{2 * row}\n" for row in range(40)))
    frames = bronze.FRAMES.from_columns({"frame": range(20), "time_s": np.arange(20) / 25})
    monkeypatch.setattr(run_frames.objects, "fetch_objects", lambda _: nullcontext([path]))
    monkeypatch.setattr(run_frames, "_read_file_frames", lambda *_: frames)
    picture = SourceInfo(
        Source("a.avi", "0"), Sample(furnace_log=furnace_log), "a", 64, 64, 20, "timestamps", True,
        None, 1.0, (), (),
    )  # fmt: skip
    part = SimpleNamespace(info=picture, furnace_log=SimpleNamespace(name="a.csv", sha256="0"))
    job = SimpleNamespace(files=[part] * part_count, parts=())
    result = run_frames.read_run_frames(
        job, SimpleNamespace(read_rows=lambda *_: frames)
    ).calibration
    counts = [sum("runs backwards" in it for it in texts) for texts in (result.notes, result.flags)]
    assert (result.clock, *counts) == expected
