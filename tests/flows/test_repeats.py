import shutil

import numpy as np
import polars as pl
import pytest

import microlake
from microlake.cli.display import show_outcome
from microlake.simulate.studies import write_run
from microlake_lake import delta
from microlake_lake.tables import silver

from support import SHAPE, simulate_diameters, write_steel_study

pytestmark = pytest.mark.usefixtures("prefect_environment")

KINETICS = "gold.dissolution_kinetics"


def write_sample_sheet(study_directory, *rows):
    header = "file,temperature_c,frame_interval_s,exclude,exclude_reason"
    (study_directory / "samples.csv").write_text("\n".join([header, *rows]))


def list_flagged_sources(study):
    """Return the flagged sources of `study`, and assert that results and kinetics agree."""
    results, fits = microlake.table("gold.results", study), microlake.table(KINETICS, study)
    flagged_sources = set(results.filter("flagged")["source"])
    assert set(fits.filter("flagged")["source"]) == flagged_sources
    assert set(results.filter(pl.col("flags").list.len() > 0)["source"]) == flagged_sources
    return sorted(flagged_sources)


def count_aligned_runs(study):
    summary = microlake.table("gold.dissolution_summary", study).filter(aligned_time_s=0)
    return dict(summary.select("temperature_c", "n").iter_rows())


def test_repeat_flags_are_stored_in_gold_and_cleared_after_correction(study_directory, capsys):
    for seed, name in enumerate("abc", 1):
        write_run(study_directory / f"{name}.avi", simulate_diameters(68 + 2 * seed), SHAPE, seed)
    shutil.copy(study_directory / "c.avi", study_directory / "copy.avi")
    (study_directory / "study.yaml").write_text("pixel_size_um: 5\nkinetics: {k: 0.1}")
    valid_rows, outlier_rows = ["a,1449.9,,,", "b,1450.2,,,"], ["c,1450,1,,", "copy,1450,1,,"]

    # If copy.avi counted as an independent run, the valid runs would not be a majority.
    write_sample_sheet(study_directory, *valid_rows, *outlier_rows)
    outcome = microlake.run(study_directory)
    study = outcome.study
    assert list_flagged_sources(study) == sorted(outcome.flags) == ["c.avi", "copy.avi"]
    assert count_aligned_runs(study) == {1450: 2}
    exported_fits = pl.read_csv(outcome.out / "dissolution_kinetics.csv").filter(source="c.avi")
    assert "times the median of its 2 repeats" in exported_fits["flags"][0]
    show_outcome(microlake.run(study_directory))
    stdout = capsys.readouterr().out
    assert "Flagged c.avi: Its rate is" in stdout
    assert stdout.count("times the median") == 2

    write_sample_sheet(study_directory, valid_rows[0], "b,1450.2,,yes,cracked", *outlier_rows)
    outcome = microlake.run(study_directory)
    assert list_flagged_sources(study) == ["a.avi", "c.avi", "copy.avi"]
    assert outcome.headline[0].startswith("All runs are flagged")
    assert outcome.excluded == {"b.avi": "cracked"}

    write_sample_sheet(study_directory, *valid_rows, "c,1450,,,", "copy,1450,,,")
    outcome = microlake.run(study_directory)
    assert (list_flagged_sources(study), outcome.flags) == ([], {})
    assert "repeats" not in " ".join(outcome.notes)
    assert count_aligned_runs(study) == {1450: 3}
    assert set(microlake.table(KINETICS, study).filter(source="copy.avi")["copy_of"]) == {"c.avi"}

    write_sample_sheet(study_directory, *valid_rows, "c,1450,,,", "copy,1550,,,")
    assert "different temperatures" in microlake.run(study_directory).flags["copy.avi"][0]
    assert list_flagged_sources(study) == ["c.avi", "copy.avi"]
    assert microlake.table("gold.activation_energies", study).is_empty()


def test_excluded_fields_are_omitted_from_specimen_statistics(study_directory):
    write_steel_study(study_directory)
    sheet = "file,specimen,exclude\nfield1,A,\nfield2,A,\nfield3,A,yes\nfield4,B,yes"
    (study_directory / "samples.csv").write_text(sheet)
    outcome = microlake.run(study_directory)
    (specimen,) = (
        microlake.table("gold.specimens", outcome.study).filter(phase="bainite").to_dicts()
    )
    fractions = microlake.table("gold.phase_fractions", outcome.study).filter(phase="bainite")
    assert (specimen["specimen"], specimen["fields"], specimen["fields_total"]) == ("A", 2, 2)
    assert specimen["fraction"] == pytest.approx(fractions["fraction"][:2].mean())
    assert outcome.headline[-1] == "Excluded on request: field3.png and field4.png."


def test_alternative_track_appears_in_the_report_but_not_in_masks(study_directory):
    write_run(study_directory / "static.avi", np.full(12, 60.0), SHAPE, 1)
    outcome = microlake.run(study_directory)
    assert "static.avi" in outcome.flags
    expected_mask = microlake.mask(outcome.study, "static.avi", 5)
    selected_track = microlake.table("silver.outlines", outcome.study).filter(particle=1)
    alternative_track = selected_track.filter(frame=5).with_columns(
        pl.col("x_px") * 0.3, particle=pl.lit(2, pl.Int64)
    )
    delta.replace_rows(
        silver.OUTLINES, outcome.study, pl.concat([selected_track, alternative_track])
    )
    outcome.report.unlink()
    html = microlake.run(study_directory).report.read_text(encoding="utf-8")
    assert html.count('<path class="alternative"') == 1
    assert (microlake.mask(outcome.study, "static.avi", 5) == expected_mask).all()
