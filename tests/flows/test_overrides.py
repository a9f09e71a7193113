"""Overrides, multi-part runs, furnace logs and point prompts, from the study to gold."""

import json

import av
import numpy as np
import polars as pl
import pytest
import tifffile

import microlake
from microlake.formats.media.video_writer import write_video
from microlake.simulate.studies import FRAME_INTERVAL_S, save_png
from microlake.simulate.videos import simulate_video

from support import SHAPE, draw_disc, list_sources, read_table_versions, simulate_diameters

pytestmark = pytest.mark.usefixtures("prefect_environment")

DIAMETERS_PX = simulate_diameters(70, 40, 6)
# R0² / (2 k τ), for 5 µm per pixel and k = 0.1.
DIFFUSIVITY_M2_S = (70 * 5e-6 / 2) ** 2 / (2 * 0.1 * 40 * FRAME_INTERVAL_S)


@pytest.fixture(scope="module")
def simulation():
    """The frames and the ground-truth masks of one simulated dissolution."""
    return tuple(zip(*simulate_video(DIAMETERS_PX, SHAPE, 1), strict=True))


@pytest.fixture
def write_frames(study_directory, simulation):
    (study_directory / "study.yaml").write_text("pixel_size_um: 5\nkinetics: {k: 0.1}\n")
    (study_directory / "labels").mkdir()

    def write_selected_frames(name, frames):
        write_video(
            study_directory / name, [simulation[0][frame] for frame in frames], 1 / FRAME_INTERVAL_S
        )

    return write_selected_frames


def read_source_results(study, source):
    """Return the gold.results row, the curve and the diffusivity in m²/s of `source`."""
    result = microlake.table("gold.results", study).filter(source=source).row(0, named=True)
    fits = microlake.table("gold.dissolution_kinetics", study)
    diffusivity = fits.filter(source=source, law="invariant_field")["diffusivity_m2_s"].item()
    curve = microlake.table("gold.dissolution_curves", study).filter(source=source)
    return result, curve, diffusivity


def write_point(path, x_px, y_px):
    shape = {"label": "particle", "shape_type": "point", "points": [[x_px, y_px]]}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"shapes": [shape]}))


def test_parts_form_one_source_in_gold_api_and_exports(study_directory, write_frames, simulation):
    write_frames("part_1.avi", range(20))
    write_frames("part_2.avi", range(20, 46))
    save_png(study_directory / "labels/part_2/000005.png", simulation[1][25] * np.uint8(255))
    (study_directory / "samples.csv").write_text("file,run\npart_1.avi,melt\npart_2.avi,melt")
    settings = {"model": "starter"}
    study = microlake.run(study_directory, settings=settings).study

    result, curve, diffusivity = read_source_results(study, "melt")
    assert list_sources("gold.results", study) == ["melt"]
    assert (result["frames"], result["flags"]) == (46, [])
    assert "one frame interval (5 s) is assumed" in result["notes"]
    assert diffusivity == pytest.approx(DIFFUSIVITY_M2_S, rel=0.05)
    assert curve["time_s"].to_numpy() == pytest.approx(np.arange(46) * FRAME_INTERVAL_S)
    assert curve["file", "file_frame", "status"].row(25) == ("part_2.avi", 5, "manual")
    assert microlake.table("gold.agreement", study)["source", "frame"].rows() == [("melt", 25)]

    error = microlake.frame(study, "melt", 30).astype(float) - simulation[0][30]
    assert np.abs(error).mean() < 3
    assert np.array_equal(microlake.mask(study, "melt", 25), simulation[1][25])
    assert np.mean(microlake.mask(study, "melt", 30)[simulation[1][30] > 0]) > 0.85

    mask_directory, video_directory = microlake.export(study, formats=["masks", "video"])
    assert np.array_equal(
        tifffile.imread(mask_directory / "melt.tif")[25] > 0, simulation[1][25] > 0
    )
    with av.open(video_directory / "melt.mp4") as container:
        assert container.streams.video[0].frames == 46
    draft_directory = microlake.suggest(study_directory, settings=settings, count=100) / "masks"
    assert (draft_directory / "part_2/000004.png").exists()
    assert not (draft_directory / "part_2/000005.png").exists()

    (study_directory / "part_2.avi").write_bytes(b"damaged")
    outcome = microlake.run(study_directory, settings=settings)
    result, curve, _ = read_source_results(study, "melt")
    assert "part_2.avi" in outcome.rejects
    assert "Its part part_2.avi was rejected" in result["flags"][0]
    assert curve.height == 20

    (study_directory / "samples.csv").unlink()
    microlake.run(study_directory, settings=settings)
    assert list_sources("gold.dissolution_curves", study) == ["part_1.avi"]


def test_gap_between_parts_is_flagged_unless_a_furnace_log_has_timestamps(
    study_directory, write_frames
):
    frames = [*range(15), *range(23, 46)]
    write_frames("part_1.avi", frames[:15])
    write_frames("part_2.avi", frames[15:])
    (study_directory / "labels/overrides.yaml").write_text(
        "part_1: {run: melt}\npart_2: {run: melt}"
    )
    study = microlake.run(study_directory).study
    assert (
        "jumps between part_1.avi and part_2.avi"
        in read_source_results(study, "melt")[0]["flags"][0]
    )

    rows = [f"{100 + 5 * frame},1500,{index}" for index, frame in enumerate(frames)]
    (study_directory / "melt.csv").write_text("\n".join(["time_s,temperature_c,frame", *rows]))
    microlake.run(study_directory)
    result, curve, diffusivity = read_source_results(study, "melt")
    assert (result["flags"], result["clock"], result["temperature_c"]) == ([], "furnace_log", 1500)
    assert curve["time_s"].to_numpy() == pytest.approx(np.array(frames) * FRAME_INTERVAL_S)
    assert diffusivity == pytest.approx(DIFFUSIVITY_M2_S, rel=0.05)


def test_only_the_ignore_override_triggers_remeasurement(study_directory, write_frames):
    # Frames 10 to 17 show an earlier, larger particle.
    write_frames("run.avi", [*range(10), *[0] * 8, *range(18, 46)])
    overrides_path = study_directory / "labels/overrides.yaml"
    study = microlake.run(study_directory).study
    measured_version = read_table_versions()["silver.measurements"]

    overrides_path.write_text("run.avi: {skip_frames: 10-17, end_s: 160}")
    microlake.run(study_directory)
    result, curve, diffusivity = read_source_results(study, "run.avi")
    assert result["flags"] == []
    assert curve.filter("fitted")["frame"].to_list() == [*range(10), *range(18, 33)]
    assert "measured" not in curve["status"][10:18]
    smoothed_px = curve.filter("fitted")["diameter_smooth_px"].to_numpy()
    assert smoothed_px == pytest.approx(DIAMETERS_PX[curve["fitted"].to_numpy()], rel=0.04)
    assert diffusivity == pytest.approx(DIFFUSIVITY_M2_S, rel=0.05)

    draft_directory = microlake.suggest(study_directory, count=100) / "masks/run"
    assert {int(path.stem) for path in draft_directory.iterdir()} & set(range(9, 19)) == {9, 18}

    overrides_path.write_text("run: {exclude: yes, exclude_reason: cracked, skip_frames: 50120}")
    microlake.run(study_directory)
    result, _, _ = read_source_results(study, "run.avi")
    assert (result["exclude"], result["exclude_reason"]) == (True, "cracked")
    assert "skip_frames has 50120" in result["flags"][0]
    assert read_table_versions()["silver.measurements"] == measured_version

    overrides_path.write_text("run: {ignore: {top: 0, left: 0, bottom: 5, right: 9}}")
    microlake.run(study_directory)
    assert json.loads(read_source_results(study, "run.avi")[0]["excluded"]) == [[0, 0, 5, 9]]
    assert read_table_versions()["silver.measurements"] > measured_version


def test_furnace_log_sets_the_temperature_or_flags_a_conflict(study_directory, write_frames):
    write_frames("run.avi", range(46))
    rows = [f"{time_s},{1500 + time_s / 50}" for time_s in range(0, 240, 10)]
    (study_directory / "run.csv").write_text("\n".join(["Time (s),Temperature (°C)", *rows]))
    outcome = microlake.run(study_directory)
    result, curve, _ = read_source_results(outcome.study, "run.avi")
    assert not any("run.csv" in note and "Not used" in note for note in outcome.notes)
    assert (result["temperature_c"], result["flags"]) == (pytest.approx(1502, abs=0.3), [])
    assert curve["temperature_c"].to_numpy() == pytest.approx(1500 + np.arange(46) / 10)

    microlake.run(study_directory, settings={"temperature_c": 1550})
    (flag,) = read_source_results(outcome.study, "run.avi")[0]["flags"]
    assert "temperature_c is 1550, but the measured temperature" in flag

    (study_directory / "run.csv").write_text("slice,area\n1,300")
    microlake.run(study_directory, settings={"temperature_c": 1550})
    result, curve, _ = read_source_results(outcome.study, "run.avi")
    assert "The furnace log is not used" in result["notes"]
    assert (result["flags"], set(curve["temperature_c"])) == ([], {1550})


def test_point_prompts_skip_training_and_change_the_measurement_key(
    study_directory, write_frames, simulation
):
    for name in ("a.avi", "b.avi"):
        write_frames(name, range(46))
    y_px, x_px = np.argwhere(simulation[1][3]).mean(axis=0)
    write_point(study_directory / "labels/a/000003.json", x_px, y_px)
    outcome = microlake.run(study_directory)
    assert outcome.model.startswith("starter")
    assert microlake.table("silver.training_examples", outcome.study).is_empty()
    prompts = microlake.table("silver.prompts", outcome.study).drop("study")
    assert prompts.rows() == [("a.avi", 3, x_px, y_px, None)]
    results = microlake.table("gold.results", outcome.study)
    assert (results["sha256"].n_unique(), results["measurement_key"].n_unique()) == (1, 2)


def test_outlines_and_scribbles_produce_prompts_but_empty_masks_do_not(
    study_directory, write_frames
):
    write_frames("run.avi", range(46))
    outline, scribble = np.zeros(SHAPE, np.uint8), np.full(SHAPE, 2, np.uint8)
    outline[20:40, 50:90] = 1
    scribble[20, 50:90] = scribble[20:60, 50] = 1
    for frame, mask in enumerate([outline, scribble, np.zeros(SHAPE, np.uint8)]):
        save_png(study_directory / f"labels/run/{frame}.png", mask)
    mask_values = {0: "background", 1: "particle", 2: "unlabelled"}
    settings = {"model": "starter", "mask_values": mask_values}
    prompts = microlake.table(
        "silver.prompts", microlake.run(study_directory, settings=settings).study
    )
    outline_prompt, scribble_prompt = prompts.select("x_px", "y_px", "diameter_px").rows()
    assert outline_prompt == pytest.approx((70, 30, 2 * np.sqrt(800 / np.pi)))
    assert (scribble[int(scribble_prompt[1]), int(scribble_prompt[0])], scribble_prompt[2]) == (
        1,
        None,
    )


def test_excluded_still_is_published_with_exclude_set(study_directory):
    for name in ("a.png", "b.png"):
        save_png(study_directory / name, draw_disc(40))
    (study_directory / "samples.csv").write_text("file,exclude\na.png,yes\nb.png,")
    study = microlake.run(study_directory, settings={"analysis": "particles"}).study
    assert microlake.table("gold.results", study).select(pl.col("exclude")).rows() == [
        (True,),
        (False,),
    ]
