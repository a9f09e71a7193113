import polars as pl
import pytest

from microlake.analyses.microstructure.morphology import average_fields
from microlake.microstructure.morphology import specimens
from microlake.microstructure.morphology.estimates import QUANTITIES, Estimate
from microlake.microstructure.morphology.specimens import average_estimates
from microlake_lake.tables.morphology import FIELD_MORPHOLOGY, SPECIMEN_MORPHOLOGY

ABSENT = Estimate(reason="The phase is absent.")


def average_values(*values, is_direction=False):
    return average_estimates([Estimate(value) for value in values], is_direction)


def average_intercepts(pixel_sizes_um, intercepts_px):
    rows = [
        {f"{name}_reason": ABSENT.reason for name in QUANTITIES if name != "mean_intercept"}
        | {"mean_intercept_px": length_px, "mean_intercept_um": size_um and size_um * length_px}
        for size_um, length_px in zip(pixel_sizes_um, intercepts_px, strict=True)
    ]
    sizes = pl.Series("pixel_size_um", pixel_sizes_um, pl.Float64)
    row = average_fields(FIELD_MORPHOLOGY.from_rows(rows).with_columns(sizes))
    return SPECIMEN_MORPHOLOGY.from_rows([row]).row(0, named=True)


def test_interval_matches_the_worked_example():
    mean = average_values(12, 18, 15, 22, 9, 14, 17, 20)
    assert mean == Estimate(15.875, None, pytest.approx(3.559231))


def test_one_field_has_no_interval_and_no_field_has_no_mean():
    assert average_values(3) == Estimate(3, specimens.ONE_FIELD)
    assert average_values() == Estimate(reason=specimens.NO_FIELDS)


def test_missing_fields_are_stated_and_a_minority_gives_no_mean():
    mean = average_estimates([Estimate(2), Estimate(4), ABSENT])
    assert (mean.value, mean.reason) == (3, "Missing in 1 of 3 fields. The phase is absent.")
    mean = average_estimates([Estimate(2), Estimate(4), ABSENT, ABSENT, ABSENT])
    assert mean == Estimate(reason="Missing in 3 of 5 fields. The phase is absent.")


def test_directions_are_averaged_modulo_180_degrees():
    mean = average_values(177.4, 179, 0.6, is_direction=True)
    assert mean == Estimate(pytest.approx(179), None, pytest.approx(3.974620))
    assert average_values(5, 90, is_direction=True) == Estimate(reason=specimens.DIRECTIONS_DIFFER)


@pytest.mark.parametrize(
    ("pixel_sizes_um", "expected_px", "expected_um", "expected_reason"),
    [
        ([2, 2, 2], 20, 40, ""),
        ([None] * 3, 20, None, ""),
        ([6, 3, 2], None, 60, "pixel sizes differ"),
        ([2, 2, None], None, 30, "Missing in 1 of 3 fields. A field has no pixel size."),
    ],
)
def test_pixels_are_averaged_only_at_one_scale(
    pixel_sizes_um, expected_px, expected_um, expected_reason
):
    row = average_intercepts(pixel_sizes_um, [10, 20, 30])
    assert (row["mean_intercept_px"], row["mean_intercept_um"]) == (expected_px, expected_um)
    reason = row["mean_intercept_reason"] or ""
    assert expected_reason in reason
    assert bool(reason) == bool(expected_reason)
