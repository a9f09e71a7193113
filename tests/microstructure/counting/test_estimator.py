"""Simulated counts on maps with known fractions."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from scipy.stats import binomtest

from microlake.arrays import UNLABELLED
from microlake.microstructure.counting import estimator, sampling
from microlake.microstructure.counting.checkpoints import find_last_checkpoint, iter_checkpoints
from microlake.microstructure.counting.estimator import NO_PHASE, SKIPPED, Count, PhaseFit
from microlake.microstructure.counting.intervals import StratifiedProportion, fit_strata
from microlake.simulate.micrographs import simulate_micrograph

# Fields of different sizes, which count equally in the mean.
TRUTHS = [
    simulate_micrograph(shape, fraction, seed)[1]
    for seed, (shape, fraction) in enumerate([((96, 128), 0.1), ((160, 208), 0.5), ((64, 96), 0.3)])
]
FRACTION = np.mean([truth.mean() for truth in TRUTHS])
MAPS = {
    "perfect": TRUTHS,
    "shifted": [np.roll(truth, 3, axis=1) for truth in TRUTHS],
    "inverted": [1 - truth for truth in TRUTHS],
    "constant": [np.zeros_like(truth) for truth in TRUTHS],
}


def simulate_counts(maps, point_count, trial_count, sampled_maps=None, truths=TRUTHS):
    """Draw points from `sampled_maps`, and stratify them by `maps`."""
    rng, strata = np.random.default_rng(0), [sampling.assign_strata(plane) for plane in maps]
    shares = np.array([sampling.measure_strata(plane, 2) for plane in strata])
    empty = np.zeros(len(maps), int)
    fields = np.array([sampling.assign_fields(empty, point_count, rng) for _ in range(trial_count)])
    point_strata, weights, answers = (np.zeros(fields.shape, kind) for kind in (int, float, int))
    for index, plane in enumerate(map(sampling.assign_strata, sampled_maps or maps)):
        mask = fields == index
        *pixels, weight = sampling.draw_points(plane, None, np.array([0.9, 0.1]), mask.sum(), rng)
        point_strata[mask], answers[mask] = strata[index][*pixels], truths[index][*pixels]
        weights[mask] = weight / np.mean(strata[index] >= 0)
    trials = zip(fields, point_strata, weights, answers, strict=True)
    return [Count(shares, *columns, point_count) for columns in trials]


def measure_coverage(counts, fraction=FRACTION):
    intervals = [estimator.compute_sequential_interval(count, 1) for count in counts]
    return np.mean([lower <= fraction <= upper for lower, upper in intervals])


def measure_mean(counts):
    return np.mean([PhaseFit(count, 1).fraction for count in counts])


@pytest.mark.parametrize(
    ("model", "sampled_model"),
    [("shifted", "shifted"), ("inverted", "shifted"), ("constant", "perfect")],
)
def test_estimate_is_unbiased_for_any_model_and_after_retraining(model, sampled_model):
    counts = simulate_counts(MAPS[model], 200, 500, MAPS[sampled_model])
    assert measure_mean(counts) == pytest.approx(FRACTION, abs=0.004)
    assert measure_coverage(counts) > 0.94
    assert all(map(estimator.is_representative, counts))


@pytest.mark.parametrize("hit_count", [0, 3, 100, 197, 200])
def test_one_stratum_gives_about_the_exact_binomial_interval(hit_count):
    outcomes = (np.arange(200) < hit_count).astype(float)
    fit = fit_strata(np.ones(1), np.zeros(1), np.zeros(200, int), np.ones(200), outcomes)
    interval = fit.compute_lower_bound(1.96), fit.compute_upper_bound(1.96)
    assert interval == pytest.approx(tuple(binomtest(hit_count, 200).proportion_ci()), abs=0.003)


def test_lower_bound_of_a_rare_phase_allows_for_skewness():
    fit = StratifiedProportion(np.ones(1), np.array([0.01]), np.array([400.0]))
    assert fit.compute_lower_bound(1.96) < 0.9 * binomtest(4, 400).proportion_ci(0.95, "wilson").low


def test_interval_allows_for_a_region_that_the_model_and_most_counts_miss():
    truths = [truth.copy() for truth in TRUTHS]
    truths[0][:2] = 1
    counts = simulate_counts(TRUTHS, 100, 300, truths=truths)
    assert measure_coverage(counts, np.mean([truth.mean() for truth in truths])) > 0.97


def test_skipping_the_points_that_the_model_gets_wrong_does_not_lower_the_upper_bound():
    for count in simulate_counts(MAPS["shifted"], 300, 20):
        is_missed = (count.answers == 1) & (count.strata < sampling.BAND_COUNT)
        skipping = replace(count, answers=np.where(is_missed, SKIPPED, count.answers))
        expected, actual = (estimator.estimate_fraction(x, 1, [*"abc"]) for x in (count, skipping))
        assert actual.upper == pytest.approx(expected.upper)
        assert actual.skipped_count == is_missed.sum()


def test_areas_without_a_phase_are_left_out_of_the_fraction():
    truths, maps = [truth.astype(int) for truth in TRUTHS], [x.copy() for x in MAPS["shifted"]]
    for truth, plane in zip(truths, maps, strict=True):
        # The model excludes only half of the resin.
        truth[: len(truth) // 4], plane[: len(truth) // 8] = NO_PHASE, UNLABELLED
    counts = simulate_counts(maps, 300, 400, truths=truths)
    expected = np.mean([truth[truth >= 0].mean() for truth in truths])
    assert measure_mean(counts) == pytest.approx(expected, abs=0.004)
    assert measure_coverage(counts, expected) > 0.94


def test_field_estimates_match_their_truth_and_variance():
    counts = simulate_counts(MAPS["shifted"], 300, 200)
    estimates = [estimator.estimate_fraction(count, 1, [*"abc"]) for count in counts]
    for name, truth in zip("abc", map(np.mean, TRUTHS), strict=True):
        errors = np.array([x.field_fractions[name] - truth for x in estimates])
        assert abs(errors.mean()) < 0.008
        variance = np.mean([x.field_variances[name] for x in estimates])
        assert variance == pytest.approx(errors.var(), rel=0.3)
        assert (
            np.mean([x.field_lower[name] < truth < x.field_upper[name] for x in estimates]) > 0.93
        )


def test_points_needed_give_about_the_requested_half_width():
    [count] = simulate_counts(MAPS["shifted"], 20_000, 1)
    count = replace(count, planned_count=400)
    first = estimator.estimate_fraction(count.select_points(slice(400)), 1, [*"abc"])
    assert [first.estimate_points_needed(width) for width in (0.2, 1e-4)] == [0, None]
    points = count.select_points(slice(400 + first.estimate_points_needed(0.02)))
    lower, upper = estimator.compute_sequential_interval(points, 1)
    assert (upper - lower) / 2 == pytest.approx(0.019, abs=0.004)


def test_points_placed_where_a_phase_is_obvious_are_detected():
    [count] = simulate_counts(MAPS["shifted"], 200, 1)
    interior = np.flatnonzero(count.strata % sampling.BAND_COUNT > 0)
    assert not estimator.is_representative(count.select_points(interior))


def test_checkpoints_spend_at_most_the_one_sided_error_probability():
    sizes, quantiles = np.transpose(list(islice(iter_checkpoints(800), 1, 22)))
    steps = np.random.default_rng(0).standard_normal((400_000, len(sizes)), np.float32)
    scores = np.cumsum(steps * np.sqrt(np.diff(sizes, prepend=0)), axis=1) / np.sqrt(sizes)
    assert 0.02 < (scores > quantiles).any(axis=1).mean() < 0.025


def test_interval_does_not_narrow_between_checkpoints():
    [count] = simulate_counts(MAPS["shifted"], 300, 1)
    count = replace(count, planned_count=100)
    for size in range(0, 300, 7):
        checkpoint_size = find_last_checkpoint(100, size).point_count
        (lower, upper), (last_lower, last_upper) = (
            estimator.compute_sequential_interval(count.select_points(slice(n)), 1)
            for n in (size, checkpoint_size)
        )
        assert lower <= last_lower <= last_upper <= upper
