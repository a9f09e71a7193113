"""From a study directory to its verdicts, against the true phase maps."""

import numpy as np
import polars as pl
import pytest
import tifffile
from PIL import Image

import microlake
from microlake.simulate.studies import save_png

from support import FAST_STEEL_SETTINGS, add_field

pytestmark = pytest.mark.usefixtures("prefect_environment")
PHASES = ["martensite", "bainite"]


def write_study(directory, limit, fractions, labelled_count):
    """Return the true phase map of each field, by name."""
    (directory / "study.yaml").write_text(f"{FAST_STEEL_SETTINGS}limits: {{bainite: {{{limit}}}}}")
    return {
        f"f{index}.png": add_field(directory, f"f{index}.png", value, index, index < labelled_count)
        for index, value in enumerate(fractions)
    }


def run_study(directory, sheet_rows=(), **settings):
    """Return the outcome, and each specimen's row for bainite."""
    if sheet_rows:
        (directory / "samples.csv").write_text("\n".join(["file,specimen,exclude", *sheet_rows]))
    outcome = microlake.run(directory, settings=settings)
    rows = microlake.table("gold.specimens", outcome.study).filter(phase="bainite").to_dicts()
    return outcome, {row["specimen"]: row for row in rows}


def keep_strokes(phase_map):
    return np.where(np.arange(len(phase_map))[:, None] % 40 < 25, phase_map, np.uint8(255))


def test_fully_labelled_field_uses_its_labels_everywhere(study_directory):
    truth = write_study(study_directory, "max_field_percent: 35", [0.3, 0.36, 0.3], 3)
    mask = truth["f0.png"].copy()
    mask[:8] = 255
    save_png(study_directory / "labels/f0.png", mask)
    save_png(study_directory / "labels/f2.png", keep_strokes(truth["f2.png"]))
    outcome, rows = run_study(study_directory, ["f0.png,A,", "f1.png,B,", "f2.png,A,"])

    fields = microlake.table("gold.phase_fractions", outcome.study).filter(phase="bainite")
    assert fields["status"].to_list() == ["manual", "manual", "measured"]
    assert fields["fraction"][1] == truth["f1.png"].mean() != fields["model_fraction"][1]
    phase_map = microlake.mask(outcome.study, "f0.png")
    assert (phase_map[8:] == mask[8:]).all()
    assert phase_map.mean() == fields["fraction"][0]
    assert (np.array(Image.open(outcome.out / "maps/f0.png")) == phase_map).all()
    [exported] = microlake.export(outcome.study, formats=["masks"])
    assert (tifffile.imread(exported / "f0.tif") == phase_map).all()
    assert "badge manual" in outcome.report.read_text(encoding="utf-8")
    assert (rows["B"]["verdict"], rows["B"]["basis"], rows["B"]["fields"]) == ("fail", "manual", 1)

    # Excluded labels are no evidence, which leaves one field, and then none.
    _, fewer = run_study(study_directory, ["f0.png,A,", "f1.png,B,yes", "f2.png,A,"])
    assert fewer["A"]["model_error"] > rows["A"]["model_error"]
    _, rows = run_study(study_directory, ["f0.png,A,yes", "f1.png,B,yes", "f2.png,A,"])
    assert (rows["A"]["verdict"], rows["A"]["basis"]) == ("inconclusive", "none")

    # With a locked model, only the label changes.
    save_png(study_directory / "labels/f1.png", 1 - truth["f1.png"])
    run_study(study_directory, model=outcome.model)
    assert (np.array(Image.open(outcome.out / "maps/f1.png")) == 1 - truth["f1.png"]).all()


def test_single_labelled_image_measures_no_error_but_a_new_field_does(study_directory):
    truth = write_study(study_directory, "max_percent: 99", [0.3, 0.3, 0.3], 1)
    outcome, rows = run_study(study_directory)
    assert (rows[outcome.study]["verdict"], rows[outcome.study]["basis"]) == (
        "inconclusive",
        "none",
    )
    save_png(study_directory / "labels/f1.png", truth["f1.png"])
    row = run_study(study_directory, model=outcome.model)[1][outcome.study]
    fields = microlake.table("gold.phase_fractions", outcome.study)
    field = fields.filter(source="f1.png", phase="bainite").row(0, named=True)
    assert row["basis"] == "labelled_fields"
    assert row["model_bias"] == pytest.approx(field["model_fraction"] - field["fraction"])


def test_pass_requires_all_fields(study_directory):
    write_study(study_directory, "max_field_percent: 35", [0.2, 0.22, 0.24, 0.4], 4)
    first_rows = ["f0.png,Heat A,", "f1.png,Heat A,"]

    def run_sheet(*rows):
        outcome, specimens = run_study(study_directory, [*first_rows, *rows])
        return " ".join(outcome.notes), specimens["Heat A"]

    notes, row = run_sheet("f2.png,Heat A,", "f3.png,heat  A,")
    assert row["verdict"] == "inconclusive"
    assert "case or spacing" in notes
    notes, row = run_sheet("f2.png,Heat A,")
    assert row["verdict"] == "inconclusive"
    assert "No specimen is given for f3.png" in row["reason"]
    # This file would not change the pass.
    notes, row = run_sheet("f3.png,Heat B,")
    assert row["verdict"] == "pass"
    assert "No specimen is given for f2.png" in notes
    _, row = run_sheet("f3.png,Heat B,", "f9.png,Heat A,")
    assert (row["verdict"], row["fields"], row["fields_total"]) == ("inconclusive", 2, 3)
    assert run_sheet("f3.png,Heat B,", "f9.png,Heat A,yes")[1]["verdict"] == "pass"

    save_png(study_directory / "blank.png", np.full((160, 208), 200, np.uint8))
    _, row = run_sheet("f2.png,Heat A,", "f3.png,Heat B,", "blank.png,Heat A,")
    assert (row["verdict"], row["fields_flagged"]) == ("inconclusive", 1)
    assert row["fraction"] == pytest.approx(0.22, abs=0.005)
    assert "blank.png" in row["reason"]


def test_strokes_are_inconclusive_until_a_point_count_decides(study_directory):
    truth = write_study(study_directory, "max_percent: 36", [0.3] * 6, 0)
    for name in ("f0.png", "f1.png"):
        save_png(study_directory / "labels" / name, keep_strokes(truth[name]))
    outcome, rows = run_study(study_directory)
    row = rows[outcome.study]
    assert (row["verdict"], row["basis"], row["upper"]) == ("inconclusive", "none", None)
    assert "--points" in outcome.headline[-1]

    def count_points(point_count, skipped_count=0):
        path = microlake.suggest(study_directory, points=point_count) / "points.csv"
        points = pl.read_csv(path)
        pixels = points["file", "x_px", "y_px"].iter_rows()
        answers = [PHASES[truth[file][y_px, x_px]] for file, x_px, y_px in pixels]
        answers[:skipped_count] = ["?"] * skipped_count
        points.with_columns(phase=pl.Series(answers)).write_csv(
            study_directory / "labels/points.csv"
        )
        return run_study(study_directory)[1][outcome.study]

    assert "needs 20 points" in count_points(12)["reason"]
    (study_directory / "labels/points.csv").unlink()
    assert "`?` widen the interval: 3." in count_points(60, skipped_count=3)["reason"]
    (study_directory / "labels/points.csv").unlink()
    row = count_points(60)
    assert (row["verdict"], row["basis"], row["points"]) == ("inconclusive", "point_count", 60)
    row = count_points(1500)
    assert row["verdict"] == "pass"
    assert row["lower"] < 0.3 < row["upper"]
    assert row["fraction"] == row["corrected_fraction"] == pytest.approx(0.3, abs=0.02)
    assert row["model_fraction"] != row["fraction"]
    assert "Corrected mean" in outcome.report.read_text(encoding="utf-8")
