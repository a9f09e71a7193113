"""The point count, from `suggest` to the estimates."""

import numpy as np
import polars as pl
import pytest

import microlake
from microlake.analyses import load_study
from microlake.analyses.microstructure.counting import estimate_counts

from support import FAST_STEEL_SETTINGS, SHAPE, add_field, read_table_versions

pytestmark = pytest.mark.usefixtures("prefect_environment")
PHASES = ["martensite", "bainite"]


@pytest.fixture
def phase_maps(study_directory):
    """Write a study of three fields, and return their true phase maps."""
    (study_directory / "study.yaml").write_text(FAST_STEEL_SETTINGS)
    return {
        f"field{index}.png": add_field(study_directory, f"field{index}.png", 0.3, index, index < 3)
        for index in (1, 2, 3)
    }


def answer_points(points, phase_maps):
    rows = points["file", "x_px", "y_px"].iter_rows()
    answers = [PHASES[phase_maps[file][y_px, x_px]] for file, x_px, y_px in rows]
    return points.with_columns(phase=pl.Series(answers))


def run_count(study_directory, points):
    """Run with `points` as the count, and return the estimates for bainite by specimen."""
    points.write_csv(study_directory / "labels/points.csv")
    assert microlake.run(study_directory).rejects == {}
    estimates = estimate_counts(load_study(study_directory), PHASES)
    return {name: value for (name, phase), value in estimates.items() if phase == "bainite"}


def test_uniform_count_updates_only_the_summary(study_directory, phase_maps):
    model, versions = microlake.run(study_directory).model, read_table_versions()
    rng = np.random.default_rng(0)
    points = pl.DataFrame(
        {
            "file": [*phase_maps] * 200,
            "x_px": rng.integers(SHAPE[1], size=600),
            "y_px": rng.integers(SHAPE[0], size=600),
        }
    )
    [estimate] = run_count(study_directory, answer_points(points, phase_maps)).values()
    assert estimate.problem is None
    assert estimate.lower < np.mean([*phase_maps.values()]) < estimate.upper < estimate.lower + 0.08
    assert estimate.field_fractions.keys() == phase_maps.keys()
    changed = {
        name for name, version in read_table_versions().items() if versions.get(name) != version
    }
    assert "gold.studies" in changed
    assert not changed & {"silver.measurements", "silver.maps", "gold.results"}
    outcome = microlake.run(study_directory)
    assert (outcome.model, outcome.worked) == (model, False)

    (study_directory / "labels/points.csv").write_text("file,x_px,y_px,phase\nfield1.png,1,1,rust")
    assert "Row 2: phase is `rust`" in microlake.run(study_directory).rejects["labels/points.csv"]
    assert estimate_counts(load_study(study_directory), PHASES) == {}


def suggest_points(study_directory, point_count):
    return pl.read_csv(microlake.suggest(study_directory, points=point_count) / "points.csv")


def test_second_batch_keeps_the_answers_and_narrows_the_interval(study_directory, phase_maps):
    phase_maps["b/field.png"] = add_field(study_directory, "b/field.png", 0.7, 9)
    (study_directory / "samples.csv").write_text(
        "file,specimen,exclude\nfield1.png,a\nfield2.png,a\nfield3.png,a,yes\nb/field.png,b\n"
    )
    first = suggest_points(study_directory, 200)
    assert first["phase"].is_null().all()
    file_counts = dict(first["file"].value_counts().iter_rows())
    assert file_counts == {"field1.png": 100, "field2.png": 100, "b/field.png": 200}
    first = answer_points(first, phase_maps)
    early = run_count(study_directory, first)["b"]
    assert early.estimate_points_needed(0.8 * (early.upper - early.lower) / 2) > 200

    second = suggest_points(study_directory, 1400)
    assert second.head(400).equals(first)
    # Appending the new table to the old one must count no point twice.
    estimates = run_count(study_directory, pl.concat([first, answer_points(second, phase_maps)]))
    assert (estimates["b"].point_count, estimates["b"].problem) == (1600, None)
    assert estimates["b"].upper - estimates["b"].lower < early.upper - early.lower
    assert estimates["b"].fraction == pytest.approx(phase_maps["b/field.png"].mean(), abs=0.05)
    assert [*estimates["a"].field_fractions] == ["field1.png", "field2.png"]


def test_changes_to_the_fields_invalidate_only_their_points(study_directory, phase_maps):
    overrides_path = study_directory / "labels/overrides.yaml"
    overrides_path.write_text("field3.png: {ignore: [{top: 0, left: 0, bottom: 40, right: 208}]}")
    points = answer_points(suggest_points(study_directory, 300), phase_maps)
    assert points.filter(file="field3.png")["y_px"].min() >= 40

    def estimate_fraction(points=points):
        return run_count(study_directory, points)[study_directory.name]

    assert "point 8 was deleted" in estimate_fraction(points.filter(pl.col("point") != 8)).problem
    # Rows cut from the end do not turn the rest into a completed batch.
    unanswered = points.with_columns(phase=pl.when(pl.col("point") <= 200).then("phase"))
    assert estimate_fraction(points.head(200)) == estimate_fraction(unanswered)

    # A rename, a larger ignored area and a new label, which retrains the model.
    (study_directory / "field3.png").rename(study_directory / "renamed.png")
    overrides_path.write_text("renamed.png: {ignore: [{top: 0, left: 0, bottom: 80, right: 208}]}")
    add_field(study_directory, "renamed.png", 0.3, 3, is_labelled=True)
    ignored_count = len(points.filter(pl.col("y_px") < 80, file="field3.png"))
    estimate = estimate_fraction()
    assert (estimate.problem, estimate.point_count) == (None, 300 - ignored_count)

    overrides_path.unlink()
    add_field(study_directory, "field1.png", 0.9, 7, is_labelled=True)
    estimate = estimate_fraction()
    assert "of field1.png, renamed.png changed after" in estimate.problem
    assert estimate.upper - estimate.lower > 2 / 3
    extended = suggest_points(study_directory, 200)
    assert set(extended.tail(200)["file"]) == {"field1.png", "renamed.png"}


def test_uniform_count_is_extended_unless_it_is_unreadable(study_directory, phase_maps):
    path = study_directory / "labels/points.csv"
    path.write_text("file,x_px,y_px,phase\nfield1.png,5,6,banite\n")
    with pytest.raises(microlake.UsageError, match=r"must be corrected first\. Row 2"):
        microlake.suggest(study_directory, points=5)
    points = pl.DataFrame({"file": "field1.png", "x_px": [5], "y_px": 6, "phase": "none"})
    [estimate] = run_count(study_directory, points).values()
    assert "No point has been counted in field2.png, field3.png" in estimate.problem
    points = suggest_points(study_directory, 5)
    assert points["phase"].to_list() == ["none", *[None] * 5]
    [estimate] = run_count(study_directory, answer_points(points, phase_maps)).values()
    assert "needs 20 points, and this has 6" in estimate.problem


@pytest.mark.parametrize(
    ("settings", "points", "message"),
    [
        ("analysis: particles", 10, "needs phases"),
        (FAST_STEEL_SETTINGS, 0, "points is 0"),
        (FAST_STEEL_SETTINGS, 10, "needs labels or a model"),
    ],
)
def test_invalid_request_raises_usage_error(study_directory, settings, points, message):
    add_field(study_directory, "field.png", 0.3, 0)
    (study_directory / "study.yaml").write_text(settings)
    with pytest.raises(microlake.UsageError, match=message):
        microlake.suggest(study_directory, points=points)
