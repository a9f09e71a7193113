import random
import shutil

import pytest

import microlake
from microlake.errors import MicrolakeError, UsageError
from microlake.simulate.studies import save_png, write_run
from microlake_lake import objects

from support import (
    FAST_STEEL_SETTINGS,
    SHAPE,
    add_field,
    assert_same_gold,
    draw_disc,
    list_sources,
    read_gold,
    read_table_versions,
    simulate_diameters,
    write_steel_study,
    write_video_study,
)

pytestmark = pytest.mark.usefixtures("prefect_environment")


@pytest.fixture
def particle_study(study_directory):
    for index in (1, 2):
        save_png(study_directory / f"p{index}.png", draw_disc(30 + index))
    (study_directory / "study.yaml").write_text("analysis: particles")
    return study_directory


def test_missing_or_empty_study_directory_changes_no_table(particle_study):
    microlake.run(particle_study)
    versions_before = read_table_versions()
    shutil.rmtree(particle_study)
    with pytest.raises(UsageError, match="no folder"):
        microlake.run(particle_study)
    particle_study.mkdir()
    with pytest.raises(UsageError, match="holds no"):
        microlake.run(particle_study)
    assert read_table_versions() == versions_before


def test_study_name_is_bound_to_one_directory_which_can_move(particle_study, tmp_path):
    microlake.run(particle_study)
    copied_directory = shutil.copytree(particle_study, tmp_path / "elsewhere" / particle_study.name)
    with pytest.raises(UsageError, match="belongs to the folder"):
        microlake.run(copied_directory)
    shutil.rmtree(particle_study)
    unrelated_directory = tmp_path / "stranger" / particle_study.name
    save_png(unrelated_directory / "other.png", draw_disc(50))
    with pytest.raises(UsageError, match="belongs to the folder"):
        microlake.run(unrelated_directory, settings={"analysis": "particles"})
    study = microlake.run(copied_directory).study
    assert list_sources("gold.particles", study) == ["p1.png", "p2.png"]


def test_output_files_are_not_ingested(particle_study, monkeypatch):
    monkeypatch.chdir(particle_study)
    study = microlake.run(".").study
    microlake.export(study)
    microlake.suggest(".")
    assert not microlake.run(".").worked
    assert list_sources("gold.results", study) == ["p1.png", "p2.png"]
    save_png(particle_study / "more" / "p3.png", draw_disc(33))
    for output_directory in (
        particle_study,
        particle_study / "more",
        particle_study / "labels",
        particle_study.parent,
    ):
        with pytest.raises(UsageError, match="would mix"):
            microlake.run(".", output_directory)


def test_file_modified_during_ingestion_is_deferred_to_the_next_run(particle_study, monkeypatch):
    store_object = objects.store_object

    def modify_and_store_object(content, sha256):
        if content.name.endswith("p2.png"):
            save_png(particle_study / "p2.png", draw_disc(77, seed=77))
        return store_object(content, sha256)

    save_png(particle_study / "p2.png", draw_disc(55, seed=55))
    with monkeypatch.context() as patch:
        patch.setattr(objects, "store_object", modify_and_store_object)
        outcome = microlake.run(particle_study)
    assert "next run" in outcome.rejects["p2.png"]
    assert list_sources("gold.particles", outcome.study) == ["p1.png"]
    assert microlake.run(particle_study).rejects == {}
    diameters_px = microlake.table("gold.particles", outcome.study)["diameter_px"]
    assert diameters_px.to_list() == pytest.approx([31, 77], rel=0.03)


def test_deleting_the_study_directory_during_a_run_preserves_gold(particle_study, monkeypatch):
    study = microlake.run(particle_study).study
    expected, store_object = read_gold(study), objects.store_object
    for index in (1, 2):
        save_png(particle_study / f"p{index}.png", draw_disc(60 + index))

    def delete_study_and_store_object(content, sha256):
        shutil.rmtree(particle_study)
        return store_object(content, sha256)

    monkeypatch.setattr(objects, "store_object", delete_study_and_store_object)
    with pytest.raises(MicrolakeError, match="vanished"):
        microlake.run(particle_study)
    assert_same_gold(read_gold(study), expected)


def build_video_edits(study_directory, rng):
    path = study_directory / f"run{rng.randint(2, 3)}.avi"
    rows = [
        f"run{index}.avi,{rng.choice([1450, 1500])},{rng.choice(['', 4])}" for index in (1, 2, 3)
    ]
    return [
        lambda: write_run(path, simulate_diameters(rng.choice([64, 80])), SHAPE, rng.randint(1, 2)),
        lambda: path.unlink(missing_ok=True),
        lambda: path.write_bytes(b"damaged"),
        lambda: shutil.copy(study_directory / "run1.avi", path),
        lambda: (study_directory / "samples.csv").write_text(
            "\n".join(["file,temperature_c,pixel_size_um", *rows])
        ),
        lambda: (study_directory / "study.yaml").write_text(
            f"pixel_size_um: 5\nstart_s: {rng.randint(0, 9)}"
        ),
    ]


def build_field_edits(study_directory, rng):
    filename = f"field{rng.randint(3, 5)}.png"
    rows = [f"field{index}.png,{rng.choice('AB')}" for index in range(1, 6)]
    ignore_setting = f"ignore: [{{top: 0, left: 0, bottom: 9, right: {rng.randint(9, 90)}}}]"
    return [
        lambda: add_field(study_directory, filename, 0.4, rng.randint(10, 99), is_labelled=True),
        lambda: (study_directory / filename).unlink(missing_ok=True),
        lambda: (study_directory / "labels" / filename).unlink(missing_ok=True),
        lambda: (study_directory / "samples.csv").write_text("\n".join(["file,specimen", *rows])),
        lambda: (study_directory / "study.yaml").write_text(FAST_STEEL_SETTINGS + ignore_setting),
        lambda: (study_directory / "study.yaml").write_text(
            FAST_STEEL_SETTINGS + "limits: {bainite: {max_percent: 9}}"
        ),
    ]


@pytest.mark.parametrize(
    ("write_study", "build_edits"),
    [(write_video_study, build_video_edits), (write_steel_study, build_field_edits)],
)
def test_incremental_runs_after_random_edits_match_a_fresh_run(
    study_directory, tmp_path, monkeypatch, write_study, build_edits
):
    rng = random.Random(7)
    microlake.run(write_study(study_directory))
    for _ in range(6):
        for apply_edit in rng.sample(build_edits(study_directory, rng), 2):
            apply_edit()
        outcome = microlake.run(study_directory)
    incremental_gold = read_gold(outcome.study)
    monkeypatch.setenv("MICROLAKE_HOME", str(tmp_path / "fresh"))
    assert microlake.run(study_directory, tmp_path / "fresh-results").rejects == outcome.rejects
    assert_same_gold(incremental_gold, read_gold(outcome.study))


def test_moved_workspace_still_measures_and_trains(study_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("MICROLAKE_HOME", str(tmp_path / "old home"))
    study = microlake.run(write_steel_study(study_directory)).study
    expected = read_gold(study)
    shutil.rmtree(tmp_path / "old home" / "cache")
    monkeypatch.setenv("MICROLAKE_HOME", str((tmp_path / "old home").rename(tmp_path / "new")))
    assert not microlake.run(study_directory).worked
    assert_same_gold(read_gold(study), expected)
    add_field(study_directory, "field5.png", 0.3, 5)
    assert microlake.run(study_directory).model == f"{study}/1"
    assert microlake.run(study_directory, retrain=True).model == f"{study}/2"
    assert not (tmp_path / "old home").exists()
