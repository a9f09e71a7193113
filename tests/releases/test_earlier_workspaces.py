import shutil
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

import microlake
from microlake_lake import delta
from microlake_lake.tables import gold


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name)
def expected_directory(request, tmp_path, prefect_environment, monkeypatch):
    """Select a release's workspace. Return the directory with its expected tables and inputs."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path)
    monkeypatch.setenv("MICROLAKE_HOME", str(tmp_path / "home"))
    return tmp_path / "expected"


def test_released_workspace_tables_frames_and_masks_are_readable(expected_directory):
    for path in expected_directory.glob("*.parquet"):
        expected = pl.read_parquet(path)
        assert microlake.table(path.stem).select(expected.columns).equals(expected)
    assert microlake.mask("melt", "run.avi", 5).any()
    assert microlake.frame("melt", "run.avi", 5).shape == microlake.mask("powder", "disc.png").shape
    image = np.array(Image.open(expected_directory / "field3.png"))
    assert np.allclose(microlake.frame("steel", "field3.png"), image)


def test_rerunning_a_released_study_preserves_other_rows_and_versions(
    expected_directory, study_directory
):
    curves = microlake.table("gold.dissolution_curves")
    assert curves["file", "file_frame"].rows() == curves["source", "frame"].rows()
    version = delta.open_table(gold.DISSOLUTION_CURVES).version()
    shutil.copy(expected_directory / "run.avi", study_directory)
    microlake.run(
        study_directory, settings={"name": "tuned", "model": "starter", "temperature_c": 1500}
    )
    assert set(microlake.table("gold.dissolution_curves", "tuned")["temperature_c"]) == {1500}
    assert microlake.table("gold.dissolution_curves", "melt").equals(curves.filter(study="melt"))
    assert microlake.table("gold.dissolution_curves", version=version).equals(curves)


@pytest.mark.parametrize("study", ["steel", "forest", "dinov2"])
def test_stored_phase_model_reproduces_its_map(study, expected_directory, study_directory):
    shutil.copy(expected_directory / "field3.png", study_directory)
    settings = {"analysis": "microstructure", "model": f"{study}@champion"}
    settings |= {"limits.bainite.max_percent": 99}
    outcome = microlake.run(study_directory, settings=settings)
    assert "--retrain" in outcome.headline[-1]
    is_equal = microlake.mask(outcome.study, "field3.png") == microlake.mask(study, "field3.png")
    assert is_equal.mean() > 0.99


def test_stored_particle_model_reproduces_its_diameters(expected_directory, study_directory):
    shutil.copy(expected_directory / "run.avi", study_directory)
    outcome = microlake.run(study_directory, settings={"model": "tuned@champion"})
    stored_curve = microlake.table("gold.dissolution_curves", "tuned").filter(status="measured")
    pairs = stored_curve.join(microlake.table("gold.dissolution_curves", outcome.study), on="frame")
    assert pairs.height >= 10
    assert pairs["diameter_px_right"].to_numpy() == pytest.approx(pairs["diameter_px"], rel=0.02)
