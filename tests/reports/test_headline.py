import subprocess
import sys

import pytest

from microlake.reports.headline import compose_headline

FIELD_PERCENTAGES = [12, 18, 15, 22, 9, 14, 17, 20]


def get_headline(content):
    return "\n".join(compose_headline(content.layout, content.tables))


def test_dissolution_leads_with_the_diffusivity_and_names_its_law(dissolution_content):
    first, energy, laws = compose_headline(dissolution_content.layout, dissolution_content.tables)
    assert "1.96 × 10⁻¹⁰ m²/s at 1450 °C, 3.20 × 10⁻¹⁰ m²/s at 1500 °C" in first
    assert "invariant field" in first
    assert float(energy.split()[4]) == pytest.approx(250, abs=1.5)
    assert "6 of 6 videos. The other laws give 0.77 to 1.05 times" in laws


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "m²/s at 1500 °C (95% interval"),
        ({"k": None}, "A diffusivity needs k."),
        ({"pixel_size_um": None}, "The dissolution time is"),
        ({"is_timed": False}, "Without a time base"),
    ],
)
def test_dissolution_claims_only_what_the_calibration_allows(studies, options, expected):
    text = get_headline(studies.create_dissolution({"a.avi": (None, 1500)}, **options))
    assert expected in text
    assert ("The diffusivity is" in text) == (not options)


def test_series_and_unknown_temperatures_are_never_averaged(studies):
    text = get_headline(
        studies.create_dissolution({"a": ("A", 1450), "b": ("B", 1550), "c": ("B", None)})
    )
    assert "Series A: the diffusivity is 1.9" in text
    assert "3.20 × 10⁻¹⁰ to 5.09 × 10⁻¹⁰ m²/s in 2 videos" in text.partition("Series B")[2]
    assert "activation" not in text


def test_percentiles_omit_border_particles(studies):
    text = get_headline(studies.create_particles({"a.tif": ("a", 0.5, range(20, 221, 2))}))
    assert "D50 is 60.0 µm, with D10 = 20.0 µm and D90 = 100 µm" in text
    assert "101 particles in 1 image, leaving out 1 cut by an edge" in text


def test_pixels_are_not_pooled_with_micrometres(studies):
    text = get_headline(
        studies.create_particles({"a.tif": ("a", 0.5, [10]), "b.tif": ("a", None, [30])})
    )
    assert "D50 is 5.00 µm" in text
    assert "D50 is 30.0 px" in text


@pytest.mark.parametrize(
    ("fields", "options", "expected"),
    [
        (
            FIELD_PERCENTAGES,
            {"max_percent": 20},
            "pass, with bainite 15.9% (12.3% to 19.8%) in 8 fields",
        ),
        (FIELD_PERCENTAGES, {"max_percent": 12}, "a: fail"),
        (FIELD_PERCENTAGES, {"max_percent": 20, "rejected": 1}, "inconclusive, with"),
        (FIELD_PERCENTAGES, {"rejected": 1}, "8 of 9 fields"),
        (FIELD_PERCENTAGES, {}, "No limits are set"),
        ([5], {"max_percent": 20}, "no verdict, with bainite 5.0% in 1 field."),
    ],
)
def test_verdicts(studies, fields, options, expected):
    assert expected in get_headline(studies.create_microstructure({"a": fields}, **options))


def test_a_failure_is_never_hidden_among_many_passes(studies):
    specimens = {f"s{index}": [1, 2, 1] for index in range(9)} | {"z": [50, 51, 52]}
    lines = get_headline(studies.create_microstructure(specimens, max_percent=20)).splitlines()
    assert lines[0] == "Verdicts for 10 specimens: 1 fail and 9 pass."
    assert lines[1].startswith("Specimen z: fail")


def test_the_headline_loads_no_heavy_library():
    program = "import sys, microlake.reports.headline; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"scipy", "cv2", "jinja2", "PIL", "matplotlib"} & set(modules)
