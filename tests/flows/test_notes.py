import os

import numpy as np
import pytest
import tifffile

import microlake
from microlake.simulate.studies import save_png

from support import draw_disc

pytestmark = pytest.mark.usefixtures("prefect_environment")


def test_sequence_gap_and_out_of_bounds_rectangle_produce_notes(study_directory):
    for frame_number, diameter_px in zip((1, 2, 3, 4, 8, 9), np.linspace(70, 40, 6), strict=True):
        save_png(
            study_directory / "run" / f"f{frame_number}.png", draw_disc(diameter_px, frame_number)
        )
    (study_directory / "labels").mkdir()
    (study_directory / "labels" / "Run.xls").write_text("Slice\tdiameter_px\n1\t70\n")
    rectangle = "{top: 900, left: 0, bottom: 950, right: 9}"
    (study_directory / "study.yaml").write_text(f"analysis: dissolution\nignore: [{rectangle}]")
    outcome = microlake.run(study_directory)
    assert "from run/f4.png to run/f8.png" in " ".join(outcome.notes)
    assert "outside every picture" in " ".join(outcome.notes)
    assert microlake.table("gold.agreement", outcome.study)["origin"].to_list() == ["table"]


def test_implausible_sample_values_produce_notes(study_directory):
    frames = np.array([draw_disc(diameter_px) for diameter_px in (60, 50, 40)])
    tifffile.imwrite(study_directory / "bare.tif", frames, imagej=True, metadata={"axes": "TYX"})
    for name in ("tagged", "sound"):
        tags = {"resolution": (0.5, 0.5), "metadata": {"axes": "TYX", "unit": "um"}}
        tifffile.imwrite(study_directory / f"{name}.tif", frames, imagej=True, **tags)
    sheet = "file,pixel_size_um,temperature_c\nbare,0.002,1.450\ntagged,4,\nsound,2.05,1500"
    (study_directory / "samples.csv").write_text(sheet)
    (study_directory / "labels").mkdir()
    (study_directory / "labels" / "sound.csv").write_text("frame,diameter_px\n0,60")
    notes = " ".join(microlake.run(study_directory).notes)
    assert "compared with nothing" not in notes
    assert "0.002 for bare.tif, which makes a picture" in notes
    assert "4 µm by pixel_size_um, but 2 µm by the file's tags" in notes
    assert "for sound.tif" not in notes
    assert "No temperature_c for tagged.tif" in notes
    assert "If 1450 is meant" in notes


def test_unwritable_output_directory_raises_usage_error(study_directory, tmp_path):
    save_png(study_directory / "a.png", draw_disc(40))
    (tmp_path / "taken").touch()
    with pytest.raises(microlake.UsageError, match="taken is a file"):
        microlake.run(
            study_directory, tmp_path / "taken" / "out", settings={"analysis": "particles"}
        )


def test_non_utf8_filename_is_rejected_and_other_files_are_processed(study_directory):
    non_utf8_path = study_directory / os.fsdecode("Prüfung.png".encode("cp1252"))
    save_png(non_utf8_path, draw_disc(30))
    save_png(study_directory / "a.png", draw_disc(40))
    (study_directory / "study.yaml").write_text("analysis: particles")
    outcome = microlake.run(study_directory)
    assert "UTF-8" in outcome.rejects["Pr\\xfcfung.png"]
    assert microlake.table("gold.results", outcome.study)["source"].to_list() == ["a.png"]
    non_utf8_path.rename(study_directory / "Prüfung.png")
    assert microlake.run(study_directory).rejects == {}
