import hashlib
import shutil

import numpy as np
import polars as pl
import pytest

import microlake
from microlake.simulate.studies import FRAME_INTERVAL_S, save_png, write_run

from support import (
    SHAPE,
    draw_disc,
    list_sources,
    read_source_rows,
    read_table_versions,
    simulate_diameters,
    write_video_study,
)

pytestmark = pytest.mark.usefixtures("prefect_environment")

CURVES = "gold.dissolution_curves"


def test_videos_produce_curves_kinetics_and_report(study_directory, workspace_directory):
    write_video_study(study_directory)
    (study_directory / "samples.csv").write_text(
        "file,temperature_c\nrun1.avi,1450\nrun2.avi,1550\n"
    )
    outcome = microlake.run(study_directory)
    study, expected_px = outcome.study, simulate_diameters(70)

    curve = read_source_rows(CURVES, study, "run1.avi")
    assert curve["time_s"].to_list() == pytest.approx(np.arange(46) * FRAME_INTERVAL_S)
    assert curve["diameter_smooth_um"][:30].to_list() == pytest.approx(
        5 * expected_px[:30], rel=0.05
    )
    assert set(curve["status"][-5:]) == {"dissolved"}
    fit = read_source_rows("gold.dissolution_kinetics", study, "run1.avi").filter(
        law="invariant_field"
    )
    assert fit["diffusivity_m2_s"][0] == pytest.approx(175e-6**2 / (2 * 0.1 * 200), rel=0.1)
    assert microlake.table("gold.activation_energies", study).height == 6
    initial_summary = microlake.table("gold.dissolution_summary", study).filter(aligned_time_s=0)
    assert initial_summary["mean_diameter_um"].to_list() == pytest.approx([300, 300], abs=1)

    video_bytes = (study_directory / "run1.avi").read_bytes()
    assert set(curve["sha256"]) == {hashlib.sha256(video_bytes).hexdigest()}
    assert (
        workspace_directory / "lake" / "objects" / curve["sha256"][0]
    ).read_bytes() == video_bytes
    assert "run1.avi" in outcome.report.read_text(encoding="utf-8")
    assert pl.read_csv(outcome.out / "dissolution_curves.csv").height == 92

    versions_before = read_table_versions()
    (study_directory / "~$samples.xlsx").touch()
    assert not microlake.run(study_directory).worked
    assert read_table_versions() == versions_before


def test_calibration_has_no_default_and_adding_it_skips_segmentation(study_directory):
    for index, diameter_px in enumerate(np.linspace(70, 40, 14), 1):
        save_png(study_directory / "run" / f"f{index}.png", draw_disc(diameter_px, index))
    (study_directory / "study.yaml").write_text("analysis: dissolution")
    outcome = microlake.run(study_directory)
    study = outcome.study
    curve, fits = (
        microlake.table(CURVES, study),
        microlake.table("gold.dissolution_kinetics", study),
    )
    assert curve["diameter_px"].to_list() == pytest.approx(np.linspace(70, 40, 14), rel=0.03)
    assert curve["diameter_um"].count() == curve["time_s"].count() == 0
    assert fits["dissolution_time_s"].count() == fits["initial_diameter_um"].count() == 0
    assert "dissolved" not in curve["status"]
    assert "pixel_size_um" in " ".join(outcome.notes)
    first_report, versions_before = outcome.report.read_bytes(), read_table_versions()

    microlake.run(study_directory, settings={"pixel_size_um": 2, "frame_interval_s": 0.5})
    calibrated_curve = microlake.table(CURVES, study)
    assert calibrated_curve["diameter_um"].to_list() == pytest.approx(
        (2 * curve["diameter_px"]).to_list()
    )
    assert calibrated_curve["time_s"][-1] == 6.5
    assert read_table_versions()["silver.outlines"] == versions_before["silver.outlines"]
    assert (outcome.out / "report-1.html").read_bytes() == first_report
    assert microlake.table(CURVES, study, version=versions_before[CURVES]).equals(curve)


def test_gold_tracks_file_changes_and_bronze_keeps_history(study_directory):
    study = microlake.run(write_video_study(study_directory)).study
    first_flow_run_id, versions_before = (
        read_source_rows(CURVES, study, "run1.avi")["flow_run_id"][0],
        read_table_versions(),
    )

    (study_directory / "run2.avi").rename(study_directory / "it's 50µm #1 [a].avi")
    (study_directory / "broken.avi").write_bytes(b"not a video")
    outcome = microlake.run(study_directory)
    assert list(outcome.rejects) == list_sources("bronze.rejects", study) == ["broken.avi"]
    assert list_sources(CURVES, study) == ["it's 50µm #1 [a].avi", "run1.avi"]
    assert "run2.avi" in list_sources("bronze.sources", study)
    assert read_table_versions()["silver.outlines"] == versions_before["silver.outlines"]
    assert read_source_rows(CURVES, study, "run1.avi")["flow_run_id"][0] == first_flow_run_id
    assert microlake.run(study_directory).rejects == outcome.rejects

    shutil.copy(study_directory / "run1.avi", study_directory / "broken.avi")
    (study_directory / "run1.avi").write_bytes(b"")
    assert (
        list(microlake.run(study_directory).rejects)
        == list_sources("bronze.rejects", study)
        == ["run1.avi"]
    )
    assert list_sources("gold.dissolution_kinetics", study) == [
        "broken.avi",
        "it's 50µm #1 [a].avi",
    ]


def test_truncated_video_is_reprocessed_once_complete(study_directory):
    video_bytes = (write_video_study(study_directory, run_count=1) / "run1.avi").read_bytes()
    (study_directory / "run1.avi").write_bytes(video_bytes[: len(video_bytes) // 2])
    outcome = microlake.run(study_directory)
    assert "cut short" in " ".join(outcome.notes)
    assert "dissolved" not in microlake.table(CURVES, outcome.study)["status"]
    (study_directory / "run1.avi").write_bytes(video_bytes)
    assert "cut short" not in " ".join(microlake.run(study_directory).notes)
    assert microlake.table(CURVES, outcome.study)["frame"].to_list() == list(range(46))


def test_labels_train_the_network_and_override_its_predictions(study_directory):
    write_video_study(study_directory, settings="pixel_size_um: 5\nparticles: {steps: 4}")
    for index in (1, 2):
        write_run(
            study_directory / f"run{index}.avi",
            simulate_diameters(66 + 4 * index),
            SHAPE,
            index,
            (3, 20),
        )
    outcome = microlake.run(study_directory)
    assert outcome.model == f"{outcome.study}/1"
    assert outcome.metrics["dice"] > 0.85

    manual_rows = read_source_rows(CURVES, outcome.study, "run1.avi").filter(status="manual")
    assert manual_rows["frame"].to_list() == [3, 20]
    assert manual_rows["diameter_px"].to_list() == pytest.approx(
        simulate_diameters(70)[[3, 20]], rel=1e-3
    )
    assert manual_rows["model_diameter_px"].to_list() == pytest.approx(
        simulate_diameters(70)[[3, 20]], rel=0.1
    )
    # The single split holds out one video, and gold.agreement covers only that video.
    assert len(list_sources("gold.agreement", outcome.study)) == 1


def test_imagej_table_produces_agreement_rows(study_directory):
    write_video_study(study_directory, run_count=1)
    (study_directory / "labels").mkdir()
    rows = [
        f"{frame + 1},{np.pi / 4 * (5 * simulate_diameters(70)[frame]) ** 2:.1f},{frame + 1}"
        for frame in (0, 10)
    ]
    (study_directory / "labels" / "run1.csv").write_text("\n".join([" ,Area,Slice", *rows]))
    assert "area_um2" in microlake.run(study_directory).rejects["labels/run1.csv"]

    (study_directory / "labels" / "run1.csv").write_text("\n".join([" ,area_um2,Slice", *rows]))
    outcome = microlake.run(study_directory)
    agreement = microlake.table("gold.agreement", outcome.study)
    assert outcome.rejects == {}
    assert agreement["frame"].to_list() == [0, 10]
    assert agreement["manual_diameter_um"][0] == pytest.approx(350, rel=1e-4)
    assert agreement["relative_error"].abs().max() < 0.05


def test_scribble_does_not_override_the_measured_diameter(study_directory):
    scribble = np.zeros(SHAPE, np.uint8)
    scribble[:5], scribble[80:83, 100:110] = 1, 2
    save_png(
        write_video_study(study_directory, run_count=1) / "labels" / "run1" / "000003.png", scribble
    )
    settings = ["mask_values={0: unlabelled, 1: background, 2: particle}", "model=starter"]
    study = microlake.run(study_directory, settings=settings).study
    assert list_sources("bronze.labels", study) == ["run1.avi"]
    assert microlake.table(CURVES, study)["diameter_px"][3] == pytest.approx(
        simulate_diameters(70)[3], rel=0.05
    )


def test_cached_h264_frames_produce_an_identical_report(
    study_directory, prefect_environment, workspace_directory
):
    write_run(study_directory / "run.mp4", simulate_diameters(70, 20, 2), SHAPE, 31)
    reports = [
        microlake.run(study_directory, output_directory).report.read_text(encoding="utf-8")
        for output_directory in "ab"
    ]
    (sha256,) = microlake.table("gold.results", study_directory.name)["sha256"]
    assert len(list((workspace_directory / "cache" / "frames" / sha256).iterdir())) == 1
    assert reports[0].count("data:image/jpeg") >= 10
    assert reports[0] == reports[1]
