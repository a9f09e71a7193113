from datetime import UTC, datetime

import polars as pl
import pytest

from microlake_lake import expectations
from microlake_lake.tables import TABLES, bronze, gold, morphology, silver

VALID_VALUES = {
    pl.String: "x",
    pl.Float64: 1.0,
    pl.Int64: 2,
    pl.Boolean: True,
    pl.Binary: b"x",
    pl.Datetime: datetime(2027, 1, 1, tzinfo=UTC),
}


def build_batch(table, *overrides):
    """Return one valid row of `table` per dict in `overrides`, with those values replaced."""
    valid_row = {}
    for column in table.columns:
        dtype = table.schema[column.name]
        value = [None] * 3 if dtype == pl.List else VALID_VALUES.get(dtype.base_type())
        valid_row[column.name] = column.allowed[0] if column.allowed else value
    return table.from_rows([valid_row | override for override in overrides or [{}]])


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_validation_accepts_valid_rows_and_rejects_duplicates_and_nulls(table):
    assert expectations.validate_batch(table, build_batch(table)).failures == []
    assert any(
        "one row per" in failure
        for failure in expectations.validate_batch(table, build_batch(table, {}, {})).failures
    )
    required_column = [column.name for column in table.columns if not column.nullable][-1]
    failures = expectations.validate_batch(
        table, build_batch(table, {required_column: None})
    ).failures
    assert any(
        "is blank" in failure and f"has {required_column})" in failure for failure in failures
    )


DECREASING_TIMES = [{"frame": 0, "time_s": 2.0}, {"frame": 1, "time_s": 1.0}]
NULL_WITHOUT_REASON = [{"band_spacing_px": None, "band_spacing_reason": None}]
VIOLATIONS = [
    (bronze.FRAMES, DECREASING_TIMES, "time never runs backwards"),
    (gold.DISSOLUTION_CURVES, DECREASING_TIMES, "time never runs backwards"),
    (gold.DISSOLUTION_CURVES, [{"diameter_um": -1.0}], "diameter_um is at least 0"),
    (gold.DISSOLUTION_CURVES, [{"diameter_um": float("inf")}], "diameter_um is at least 0"),
    (gold.DISSOLUTION_CURVES, [{"status": "missing"}], "just the missing frames lack a diameter"),
    (gold.DISSOLUTION_CURVES, [{"diameter_px": float("nan")}], "just the missing frames lack"),
    (gold.DISSOLUTION_CURVES, [{"status": "dissolved"}], "a dissolved particle has no size"),
    (gold.DISSOLUTION_CURVES, [{"status": "guessed"}], "status is one of"),
    (gold.PARTICLES, [{"diameter_px": None}], "every particle has a diameter"),
    (silver.OUTLINES, [{"x_px": [1.0]}], "an outline has three points or more"),
    (gold.PHASE_FRACTIONS, [{"fraction": 0.5}, {"phase": "y", "fraction": 0.4}], "fractions add"),
    (morphology.FIELD_MORPHOLOGY, NULL_WITHOUT_REASON, "a missing value has a reason"),
    (morphology.SPECIMEN_MORPHOLOGY, NULL_WITHOUT_REASON, "a missing value has a reason"),
    (gold.SEGMENT_CLASSIFICATIONS, [{"phase": None}], "no required column is blank"),
    (gold.SEGMENT_CLASSIFICATIONS, [{"probability": 1.2}], "probability is from 0 to 1"),
    (gold.SPECIMENS, [{"fields_total": 3}], "a specimen with a rejected field does not pass"),
    (gold.SPECIMENS, [{"basis": "none"}], "a pass has a basis"),
]


@pytest.mark.parametrize(("table", "overrides", "message_prefix"), VIOLATIONS)
def test_violation_fails_only_the_expected_check(table, overrides, message_prefix):
    (failure,) = expectations.validate_batch(table, build_batch(table, *overrides)).failures
    assert failure.startswith(message_prefix)


def test_every_rule_has_a_violation_case():
    for table in TABLES.values():
        for rule in table.rules:
            assert any(
                case_table is table and rule.description.startswith(message_prefix)
                for case_table, _, message_prefix in VIOLATIONS
            )
