import numpy as np
import pytest
import tifffile

import microlake
from microlake.microstructure.morphology.estimates import LENGTHS
from microlake.microstructure.morphology.fields import measure_phase
from microlake.simulate.phase_maps import Grid
from microlake.simulate.studies import save_png

from support import FAST_STEEL_SETTINGS

pytestmark = pytest.mark.usefixtures("prefect_environment")

GRID = Grid((200, 260), pixel_aspect=1.25)


def add_banded_field(directory, name, spacing_px):
    """Write a TIFF whose pixels are 0.5 µm high, and return its phase map."""
    phase_map = GRID.draw_bands(spacing_px, 0.4, 30, amplitude_px=4)
    image = np.random.default_rng(spacing_px).normal(170 - 80.0 * phase_map, 8)
    resolution = (2 / GRID.pixel_aspect, 2)
    tifffile.imwrite(
        directory / name,
        image.astype(np.uint8),
        imagej=True,
        resolution=resolution,
        metadata={"unit": "um"},
    )
    return phase_map


def test_banded_fields_give_calibrated_rows_means_and_a_report_section(study_directory):
    # The recipe's segments are too coarse for the bands, so only the labels give their spacing.
    for name, spacing_px in {"a": 28, "b": 30, "c": 32, "excluded": 45}.items():
        phase_map = add_banded_field(study_directory, f"{name}.tif", spacing_px)
        save_png(study_directory / "labels" / f"{name}.png", phase_map)
    (study_directory / "b2.tif").write_bytes((study_directory / "c.tif").read_bytes())
    add_banded_field(study_directory, "flagged.tif", 40)
    (study_directory / "samples.csv").write_text(
        "file,exclude,pixel_size_um\nexcluded.tif,yes,\nflagged.tif,,0.8\n"
    )
    (study_directory / "study.yaml").write_text(FAST_STEEL_SETTINGS)
    outcome = microlake.run(study_directory)

    assert list(outcome.flags) == ["flagged.tif"]
    fields = microlake.table("gold.field_morphology", outcome.study).filter(phase="bainite")
    field = fields.filter(source="c.tif").row(0, named=True)
    assert field["band_spacing_um"] == pytest.approx(16, rel=0.03)
    assert field["equivalent_diameter_um"] is None
    assert "extend beyond the field" in field["equivalent_diameter_reason"]
    predicted = measure_phase(microlake.mask(outcome.study, "flagged.tif"), 1, GRID.pixel_aspect)
    actual_px = fields.filter(source="flagged.tif")["mean_intercept_px"].item()
    assert actual_px == pytest.approx(predicted["mean_intercept"].value)
    specimens = microlake.table("gold.specimen_morphology", outcome.study)
    specimen = specimens.filter(phase="bainite").row(0, named=True)
    assert specimen["fields"] == 3
    assert specimen["band_spacing_px"] == pytest.approx(30, rel=0.03)
    # t(0.975, 2) × 1 µm / √3.
    assert specimen["band_spacing_ci95_um"] == pytest.approx(2.48, rel=0.15)
    assert specimen["band_direction_deg"] == pytest.approx(30, abs=1.5)
    report = outcome.report.read_text(encoding="utf-8")
    assert f"{specimen['band_spacing_um']:.1f} ±\u00a0" in report
    assert specimen["equivalent_diameter_reason"] in report
    assert (outcome.out / "field_morphology.csv").exists()

    microlake.run(study_directory, settings={"pixel_size_um": 1})
    doubled = microlake.table("gold.field_morphology", outcome.study)
    doubled = doubled.filter(source="c.tif", phase="bainite").row(0, named=True)
    for name in set(LENGTHS) - {"equivalent_diameter"}:
        assert doubled[f"{name}_um"] == pytest.approx(2 * field[f"{name}_um"])
