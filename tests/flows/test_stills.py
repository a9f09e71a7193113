import numpy as np
import polars as pl
import pytest
import tifffile
from PIL import Image

import microlake
from microlake.analyses import ANALYSES
from microlake.errors import UsageError
from microlake.simulate.artefacts import add_resin
from microlake.simulate.studies import save_png
from microlake_lake.tables import silver

from support import (
    FAST_STEEL_SETTINGS,
    SHAPE,
    add_field,
    draw_disc,
    list_sources,
    read_source_rows,
    write_steel_study,
)

pytestmark = pytest.mark.usefixtures("prefect_environment")

FRACTIONS = "gold.phase_fractions"


def test_stills_produce_particle_rows_and_maps(study_directory):
    source = "Prüfung 1450°C/it's 50µm #1 [a].TIF"
    (study_directory / source).parent.mkdir()
    tifffile.imwrite(
        study_directory / source,
        draw_disc(40),
        imagej=True,
        resolution=(2, 2),
        metadata={"unit": "um"},
    )
    save_png(study_directory / "plain.png", draw_disc(60))
    save_png(study_directory / "empty.png", draw_disc(0))
    outcome = microlake.run(study_directory, settings={"analysis": "particles"})

    calibrated, uncalibrated = microlake.table("gold.particles", outcome.study).to_dicts()
    assert (calibrated["source"], calibrated["diameter_um"]) == (
        source,
        pytest.approx(20, rel=0.03),
    )
    assert (uncalibrated["diameter_px"], uncalibrated["diameter_um"]) == (
        pytest.approx(60, rel=0.03),
        None,
    )
    label_map = np.array(Image.open(outcome.out / "maps" / source.replace(".TIF", ".png")))
    assert label_map.shape == SHAPE
    assert np.count_nonzero(label_map) == pytest.approx(calibrated["area_px"], rel=0.03)

    (study_directory / "plain.png").unlink()
    (outcome.out / "maps" / "mine.txt").write_text("the user's own")
    microlake.run(study_directory, settings={"analysis": "particles"})
    assert sorted(path.name for path in outcome.out.glob("maps/*.*")) == ["empty.png", "mine.txt"]


def test_resin_is_excluded_noted_and_shown(study_directory):
    path = write_steel_study(study_directory) / "field4.png"
    image, resin_mask = add_resin(np.array(Image.open(path)), 0.25, 0.12, seed=0)
    save_png(path, image)
    outcome = microlake.run(study_directory)

    is_excluded = np.array(Image.open(outcome.out / "maps" / "field4.png")) == 255
    assert is_excluded[resin_mask].mean() > 0.98
    note = f"Excluded as resin, an edge or a stain: {is_excluded.mean():.1%} of the field."
    assert f"field4.png: {note}" in outcome.notes
    assert not outcome.flags
    page = (outcome.out / "report.html").read_text(encoding="utf-8")
    assert "Excluded as resin" in page
    assert "excluded (hatched)" in page


def test_fields_produce_phase_fractions_and_a_verdict(study_directory):
    write_steel_study(study_directory, "limits: {bainite: {max_percent: 60}}\n")
    settings = {"ignore": [{"top": 150, "left": 0, "bottom": 999, "right": 30}]}
    outcome = microlake.run(study_directory, settings=settings)
    study = outcome.study

    # The paper's recipe labels partly bainitic segments as bainite, so it overestimates.
    fractions = microlake.table(FRACTIONS, study).filter(phase="bainite")["fraction"]
    assert fractions.to_list() == pytest.approx([0.32, 0.34, 0.36, 0.38], abs=0.12)
    label_map = np.array(Image.open(outcome.out / "maps" / "field3.png"))
    assert (label_map[150:, :30] == 255).all()
    assert (label_map == 1).sum() / (label_map != 255).sum() == pytest.approx(fractions[2])
    segments = read_source_rows("gold.segment_classifications", study, "field3.png")
    assert segments["area_px"].sum() == (label_map != 255).sum()
    assert list_sources("silver.segment_labels", study) == ["field1.png", "field2.png"]
    specimen = microlake.table("gold.specimens", study).filter(phase="bainite").row(0, named=True)
    assert (specimen["verdict"], specimen["fraction"]) == ("pass", pytest.approx(fractions.mean()))
    assert specimen["model_error"] > outcome.metrics["fraction_error/bainite"]

    (study_directory / "field4.png").write_bytes(b"damaged")
    (study_directory / "field3 - Copy.png").write_bytes(
        (study_directory / "field3.png").read_bytes()
    )
    (study_directory / "sample.csv").write_text("file,specimen")
    assert "Not used: sample.csv" in microlake.run(study_directory, settings=settings).notes[0]
    specimen = microlake.table("gold.specimens", study).filter(phase="bainite")
    assert specimen["fields", "fields_total", "verdict"].row(0) == (3, 4, "inconclusive")


def test_source_that_fails_validation_is_rejected_and_others_are_published(
    study_directory, monkeypatch
):
    measure_source = ANALYSES["microstructure"].measure_source

    def measure_with_null_phase(media, job, model, progress):
        silver_rows = measure_source(media, job, model, progress)
        if job.info.source.name == "field3.png":
            silver_rows.tables[silver.SEGMENTS]["phase"][0] = None
        return silver_rows

    monkeypatch.setattr(ANALYSES["microstructure"], "measure_source", measure_with_null_phase)
    outcome = microlake.run(write_steel_study(study_directory))
    assert "silver.segments: no required column is blank" in outcome.rejects["field3.png"]
    assert list_sources(FRACTIONS, outcome.study) == ["field1.png", "field2.png", "field4.png"]
    assert microlake.table("silver.segments", outcome.study)["work_key"].n_unique() == 3


def test_untagged_data_bar_does_not_affect_fractions(study_directory):
    image = np.array(Image.open(write_steel_study(study_directory) / "field3.png"))
    data_bar = np.zeros((30, SHAPE[1]), np.uint8)
    data_bar[12:18, 20:70] = 255
    save_png(study_directory / "barred.png", np.vstack([image, data_bar]))
    study = microlake.run(study_directory).study
    with_bar, without_bar = (
        read_source_rows(FRACTIONS, study, source)["fraction"]
        for source in ("barred.png", "field3.png")
    )
    assert with_bar.to_list() == pytest.approx(without_bar.to_list())
    assert (microlake.mask(study, "barred.png")[SHAPE[0] :] == 255).all()


def test_user_text_is_escaped_in_csv_and_html(study_directory):
    rows = [f"field{index}.png,{'=1+1' if index % 2 else '<b>x</b>'}" for index in range(1, 5)]
    (write_steel_study(study_directory) / "samples.csv").write_text(
        "\n".join(["file,specimen", *rows])
    )
    outcome = microlake.run(study_directory)
    assert set(microlake.table("gold.specimens", outcome.study)["specimen"]) == {"=1+1", "<b>x</b>"}
    assert "'=1+1" in pl.read_csv(outcome.out / "specimens.csv")["specimen"]
    assert "<b>x</b>" not in outcome.report.read_text(encoding="utf-8")


def test_mask_size_mismatch_is_rejected_with_both_sizes(study_directory):
    save_png(
        write_steel_study(study_directory) / "labels" / "field3.png", np.ones((100, 100), np.uint8)
    )
    reason = microlake.run(study_directory).rejects["labels/field3.png"]
    assert "100" in reason
    assert "208" in reason
    (study_directory / "labels" / "field3.png").unlink()
    assert microlake.run(study_directory).rejects == {}


def test_missing_labels_raise_and_grade_tables_suffice_for_training(study_directory):
    phase_maps = {
        f"field{index}": add_field(study_directory, f"field{index}.png", 0.4, index)
        for index in (1, 2)
    }
    (study_directory / "study.yaml").write_text(FAST_STEEL_SETTINGS)
    with pytest.raises(UsageError, match="To label"):
        microlake.run(study_directory)

    from microlake.analyses import load_study
    from microlake.microstructure.grades import grade_segments, segment_field

    draft_directory = microlake.suggest(study_directory)
    (study_directory / "labels").mkdir()
    for stem, phases in phase_maps.items():
        assert (draft_directory / "grades" / f"{stem}.jpg").exists()
        image = np.array(Image.open(study_directory / f"{stem}.png"))
        grades = grade_segments(
            segment_field(image, None, load_study(study_directory).recipe), phases
        )
        table = pl.read_csv(draft_directory / "grades" / f"{stem}.csv").with_columns(
            grade=pl.Series(grades)
        )
        table.write_csv(study_directory / "labels" / f"{stem}.csv")
    assert (outcome := microlake.run(study_directory)).metrics["accuracy"] > 0.8
    # Grades cover a field, but are too coarse to replace its map or to measure an error.
    assert set(microlake.table(FRACTIONS, outcome.study)["status"]) == {"measured"}
    assert set(microlake.table("gold.specimens", outcome.study)["basis"]) == {"none"}
    # `ignore` changes the segmentation, so the grades would refer to the wrong pixels.
    with pytest.raises(UsageError, match=r"not those of field.* now"):
        microlake.run(
            study_directory, settings={"ignore": [{"top": 0, "left": 0, "bottom": 20, "right": 80}]}
        )


def test_limits_for_an_unknown_phase_raise_usage_error(study_directory):
    with pytest.raises(UsageError, match="'banite'"):
        microlake.run(write_steel_study(study_directory, "limits: {banite: {max_percent: 5}}"))
