import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from pydantic import ValidationError

from microlake.microstructure.evidence import CountEvidence, MapEvidence
from microlake.microstructure.manual import count_confusion, is_fully_labelled
from microlake.microstructure.model_error import ModelError
from microlake.microstructure.recipe import Limit
from microlake.microstructure.specimens import assess_specimen

FRACTIONS = np.array([12, 18, 15, 22, 9, 14, 17, 20]) / 100
# Labelled fields as (true, missed, added) percentages.
ACCURATE = [(15, 0.4, 0.5), (18, 0.6, 0.4), (20, 0.5, 0.5)]


def create_manual(fractions):
    return MapEvidence(np.array(fractions, float), np.column_stack([fractions, fractions]), None)


def create_predicted(fractions, error):
    return MapEvidence(np.array(fractions), np.full((len(fractions), 2), np.nan), error)


def fit_error(fields, specimen_count=None, unlabelled=(0, 0)):
    counts = [
        [[100 - true - added, added], [missed, true - missed], unlabelled]
        for true, missed, added in fields
    ]
    return ModelError.fit(1000 * np.array(counts), 1, specimen_count or len(fields))


def get_width(error, predicted):
    lower, upper = error.bound_fractions(predicted)
    return upper - lower


def create_count(fractions, half_width):
    """Return a count whose interval narrows as the root of its 100 points."""
    fractions = np.array(fractions)
    mean, field_width = fractions.mean(), half_width * len(fractions) ** 0.5
    return CountEvidence(
        fractions,
        np.full(len(fractions), (field_width / 2) ** 2),
        fractions - field_width,
        fractions + field_width,
        mean,
        (mean - half_width, mean + half_width),
        {100 * (multiple - 1): half_width / multiple**0.5 for multiple in (2, 4, 8, 16)},
    )


def test_statistics_match_a_worked_example():
    result = assess_specimen(create_manual(FRACTIONS), Limit())
    assert result.fraction == pytest.approx(0.15875)
    assert result.standard_deviation == pytest.approx(0.04257347)
    assert result.ci95 == pytest.approx(0.03559231)
    assert result.relative_accuracy_percent == pytest.approx(22.4204, abs=1e-4)
    assert (result.fields_needed, result.worst_index, result.verdict) == (31, 3, None)
    assert assess_specimen(create_manual([0.184, 0.2, 0.216]), Limit()).fields_needed == 5


@pytest.mark.parametrize(
    ("limit", "manual_verdict", "predicted_verdict"),
    [
        (Limit(max_percent=25), "pass", "pass"),
        (Limit(max_percent=20), "pass", "inconclusive"),
        (Limit(max_percent=18), "inconclusive", "inconclusive"),
        (Limit(max_percent=12), "fail", "inconclusive"),
        (Limit(max_percent=8), "fail", "fail"),
        (Limit(min_percent=12), "pass", "inconclusive"),
        (Limit(min_percent=20), "fail", "inconclusive"),
        (Limit(max_field_percent=25), "pass", "pass"),
        (Limit(max_field_percent=22), "pass", "inconclusive"),
        (Limit(max_field_percent=21.5), "fail", "inconclusive"),
        (Limit(max_percent=18, max_field_percent=19), "fail", "fail"),
        (Limit(), None, None),
    ],
)
def test_every_limit_allows_for_the_model_error(limit, manual_verdict, predicted_verdict):
    assert assess_specimen(create_manual(FRACTIONS), limit).verdict == manual_verdict
    result = assess_specimen(create_predicted(FRACTIONS, fit_error(ACCURATE)), limit)
    assert (result.verdict, result.basis) == (predicted_verdict, "labelled_fields")


@pytest.mark.parametrize("limit", [Limit(max_percent=90), Limit(max_field_percent=1)])
def test_unmeasured_error_is_inconclusive_and_names_the_remedies(limit):
    result = assess_specimen(create_predicted(FRACTIONS, None), limit)
    assert (result.verdict, result.basis, result.upper) == ("inconclusive", "none", None)
    assert "in full" in result.reason
    assert "--points" in result.reason


@pytest.mark.parametrize(
    "fields",
    [
        [(40, 8, 0), (42, 8.2, 0), (38, 7.8, 0)],
        [(30, 10, 0), (30, 0, 10)],
        [(30, 5, 5), (30, 5, 5)],
    ],
    ids=["bias", "opposite errors", "errors that cancel within each field"],
)
def test_field_just_under_its_limit_does_not_pass(fields):
    maps = create_predicted([0.25, 0.3, 0.348], fit_error(fields))
    assert assess_specimen(maps, Limit(max_field_percent=35)).verdict == "inconclusive"
    assert maps.bound_fields()[1].max() > 0.428


def test_weaker_evidence_widens_the_bounds():
    fields = [(20, 3, 2), (22, 2, 3), (21, 2.5, 2.5), (21, 2.5, 2.5)]
    width = get_width(fit_error(fields), 0.21)
    # The last two agree by chance.
    assert width < get_width(fit_error(fields[2:]), 0.21) < get_width(fit_error(fields[3:]), 0.21)
    assert get_width(fit_error(fields, specimen_count=1), 0.21) > width
    assert get_width(fit_error(fields, unlabelled=(4, 2)), 0.21) > width + 0.04
    assert get_width(fit_error(fields), 0.5) > 2 * width


def test_errors_between_other_phases_widen_the_bounds():
    accurate = np.vstack([np.diag([4000, 2000, 4000]) + 10, [0, 0, 0]])
    confused = accurate + np.array([[-1500, 0, 1500], [0, 0, 0], [0, 0, 0], [0, 0, 0]])
    widths = [get_width(ModelError.fit(np.array([x, x]), 1, 2), 0.2) for x in (accurate, confused)]
    assert widths[1] > 10 * widths[0]


def test_phase_that_no_labelled_field_has_cannot_be_ruled_out():
    maps = create_predicted([0.0] * 5, fit_error([(0, 0, 0)] * 4))
    assert assess_specimen(maps, Limit(max_percent=50)).verdict == "inconclusive"


def test_specimens_that_share_an_error_rarely_pass_just_outside_their_limit():
    rng, pass_counts = np.random.default_rng(0), np.zeros(2)
    for _ in range(300):
        missed, added = rng.gamma(2, 0.75, (2, 3))
        error = fit_error([(20, missed[index], added[index]) for index in (0, 1)])
        maps = create_predicted([(20 - missed[2] + added[2]) / 100] * 5, error)
        pass_counts += [
            assess_specimen(maps, Limit(max_percent=limit)).verdict == "pass"
            for limit in (19.9, 35)
        ]
    assert pass_counts[0] <= 0.025 * 300
    assert pass_counts[1] >= 0.8 * 300


def test_interval_is_clipped_at_zero():
    result = assess_specimen(create_manual([0] * 9 + [0.05]), Limit())
    assert result.ci95 == pytest.approx(0.01131079)
    assert result.relative_accuracy_percent == pytest.approx(226.216, abs=1e-3)
    assert result.lower == 0


def test_absent_phase_has_no_relative_accuracy():
    result = assess_specimen(create_manual([0] * 4), Limit(max_percent=1))
    assert result.verdict == "pass"
    assert result.relative_accuracy_percent is result.fields_needed is None


@pytest.mark.parametrize("fractions", [[], [0.1], [0.9]])
def test_fewer_than_two_fields_give_no_interval_and_no_verdict(fractions):
    result = assess_specimen(create_manual(fractions), Limit(max_percent=20))
    assert result.ci95 is result.lower is result.verdict is None
    assert result.fraction == (fractions[0] if fractions else None)


def test_single_field_over_its_limit_fails():
    maps = create_predicted([0.5], fit_error(ACCURATE))
    assert assess_specimen(maps, Limit(max_field_percent=35)).verdict == "fail"


@pytest.mark.parametrize(("limit", "index"), [((10, 60), 4), ((1, 20), 3)])
def test_worst_field_is_nearest_to_a_limit(limit, index):
    limit = Limit(min_percent=limit[0], max_percent=limit[1])
    assert assess_specimen(create_manual(FRACTIONS), limit).worst_index == index


def test_adding_the_advised_fields_decides():
    limit = Limit(max_percent=18)
    added_count = assess_specimen(create_manual(FRACTIONS), limit).fields_to_decide

    def assess_fields(field_count):
        scores = np.linspace(-1, 1, field_count)
        fractions = FRACTIONS.mean() + FRACTIONS.std(ddof=1) * scores / scores.std(ddof=1)
        return assess_specimen(create_manual(fractions), limit).verdict

    assert [assess_fields(7 + added_count), assess_fields(8 + added_count)] == [
        "inconclusive",
        "pass",
    ]
    result = assess_specimen(
        create_predicted(FRACTIONS, fit_error(ACCURATE)), Limit(max_percent=16)
    )
    assert result.fields_to_decide is None
    assert "--points" in result.reason


def test_count_replaces_a_constant_model_and_shows_the_scatter():
    maps, limit = create_predicted([0.0] * 8, None), Limit(max_percent=18)
    result = assess_specimen(maps, limit, create_count(FRACTIONS, 0.005))
    assert (result.verdict, result.basis) == ("inconclusive", "point_count")
    assert result.fields_to_decide > 0
    assert result.points_to_decide is None
    result = assess_specimen(maps, limit, create_count([0.16] * 8, 0.035))
    assert result.points_to_decide == 300
    assert "300 more points" in result.reason
    assert assess_specimen(maps, limit, create_count([0.16] * 8, 0.0175)).verdict == "pass"


@pytest.mark.parametrize(
    ("counted", "verdict"), [(0.18, "pass"), (0.3, "inconclusive"), (0.6, "fail")]
)
def test_short_count_overrides_a_pass_only_if_it_disagrees(counted, verdict):
    maps, count = (
        create_predicted(FRACTIONS, fit_error(ACCURATE)),
        create_count([counted] * 8, 0.15),
    )
    assert assess_specimen(maps, Limit(max_percent=25), count).verdict == verdict


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=2, max_size=8), st.floats(0, 100), st.floats(0, 20))
def test_blockers_and_model_error_can_only_make_a_verdict_inconclusive(
    fractions, max_percent, missed
):
    limit = Limit(max_percent=max_percent)
    baseline = assess_specimen(create_manual(fractions), limit).verdict
    maps = create_predicted(fractions, fit_error([(25, missed, 1), (30, 2, missed)]))
    assert assess_specimen(maps, limit).verdict in (baseline, "inconclusive")
    blocked = assess_specimen(create_manual(fractions), limit, None, ["A field is missing."])
    assert blocked.verdict == ("fail" if baseline == "fail" else "inconclusive")


@pytest.mark.parametrize(("gap_px", "expected"), [(7, True), (11, False)])
def test_full_labels_may_have_gaps_and_need_not_cover_excluded_pixels(gap_px, expected):
    mask, predicted = np.full((2, 1, 150), 255, np.uint8)
    mask[0, gap_px:100], predicted[0, :100] = 1, 0
    counts = count_confusion(mask, predicted, 2)
    assert counts.tolist() == [[0, 0], [100 - gap_px, 0], [gap_px, 0]]
    assert is_fully_labelled(counts) == expected


@pytest.mark.parametrize(
    "limit", [{"min_percent": 30, "max_percent": 20}, {"max_percent": 120}, {"maximum": 5}]
)
def test_invalid_limits_raise_validation_error(limit):
    with pytest.raises(ValidationError):
        Limit(**limit)
