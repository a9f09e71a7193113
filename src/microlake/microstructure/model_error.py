"""The true fractions that a predicted fraction allows, from fully labelled held-out fields.

A field with the true fraction f is predicted as f + a (1 - f) - b f, where a is the false positive
rate and b the miss rate, plus an error that all fields of a specimen may share. The 95% prediction
band of that value is inverted.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from microlake.arrays import Floats, Integers

_TRUE_FRACTIONS = np.linspace(0, 1, 1001)
# The prior: the scatter is half of the misclassified area, with the weight of two fields. Without
# it, two errors that agree by chance would give a band of no width.
_PRIOR_SCATTER, _PRIOR_DEGREES = 0.5, 2
# Each rate is estimated as if this area, in fields, had been misclassified and as much had not. So
# a phase that the labelled fields lack has a miss rate of one half, and no band is empty.
_PRIOR_AREA = 0.001
# The bounds widen by this per unit of distance from the labelled fields. A model is drawn towards
# the fractions that it has learnt from, so the outer bound also widens by a multiple of both rates.
_INWARD_SLOPE, _OUTWARD_FACTOR = 0.1, 3
# An error rate has a long upper tail, so the t quantile is not allowed to fall to the normal's.
_MIN_QUANTILE = 2.8
# The assumed correlation between the errors of two fields of one specimen.
_SPECIMEN_CORRELATION = 0.5


def compute_t_quantile(degrees: float) -> float:
    """Return the factor of a two-sided 95% t interval."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))


@dataclass(frozen=True, eq=False)
class ModelError:
    """A model's error in one phase's fraction."""

    # The mean of predicted minus labelled fraction.
    bias: float
    # The band at each of `_TRUE_FRACTIONS`, made non-decreasing.
    min_predicted: Floats
    max_predicted: Floats
    # The least and greatest prediction on the labelled fields.
    checked_range: tuple[float, float]
    outward_slope: float

    @classmethod
    def fit(cls, counts: Integers, phase: int, specimen_count: int) -> Self:
        """Fit `counts` (fields, phases + 1, phases), each from `manual.count_confusion`.

        The fields come from `specimen_count` specimens.
        """
        areas = counts / counts.sum(axis=(1, 2), keepdims=True)
        labelled, unlabelled = areas[:, :-1], areas[:, -1]
        inside = labelled[:, phase].sum(axis=1)
        outside = labelled.sum(axis=(1, 2)) - inside
        missed = inside - labelled[:, phase, phase]
        added = labelled[:, :, phase].sum(axis=1) - labelled[:, phase, phase]
        rates = _Rates(_estimate_rate(added, outside), _estimate_rate(missed, inside))
        fractions, errors = inside / (inside + outside), (added - missed) / (inside + outside)
        # Another specimen may spread the model's errors differently over the phases. Each wrong
        # pixel is an error of two phases.
        accuracy = np.einsum("fpp", labelled).sum() / labelled.sum()
        min_scale = max(
            float(rates.compute_misclassified_area(fractions).mean()),
            2 * (1 - accuracy) / counts.shape[2],
        )
        half_width = _compute_half_width(rates, min_scale, fractions, errors, specimen_count)
        # The final model has learnt from more labels than the held-out ones, so it may lack their
        # bias. Any prediction in the unlabelled area may be wrong.
        bias = rates.compute_bias(_TRUE_FRACTIONS)
        unchecked_added = unlabelled[:, phase].mean()
        unchecked_missed = unlabelled.sum(axis=1).mean() - unchecked_added
        lower = _TRUE_FRACTIONS + np.minimum(bias, 0) - half_width - unchecked_missed
        upper = _TRUE_FRACTIONS + np.maximum(bias, 0) + half_width + unchecked_added
        band = np.minimum.accumulate(lower[::-1])[::-1], np.maximum.accumulate(upper)
        predicted = areas[:, :, phase].sum(axis=1)
        slope = _INWARD_SLOPE + _OUTWARD_FACTOR * (rates.false_positive + rates.miss)
        return cls(float(errors.mean()), *band, (predicted.min(), predicted.max()), slope)

    def bound_fractions(self, predicted: Floats) -> tuple[Floats, Floats]:
        """Return the least and the greatest true fraction for each of `predicted`."""
        offsets = predicted - np.clip(predicted, *self.checked_range)
        below = np.maximum(_INWARD_SLOPE * offsets, -self.outward_slope * offsets)
        above = np.maximum(-_INWARD_SLOPE * offsets, self.outward_slope * offsets)
        return (
            np.interp(predicted - below, self.max_predicted, _TRUE_FRACTIONS),
            np.interp(predicted + above, self.min_predicted, _TRUE_FRACTIONS),
        )


@dataclass(frozen=True)
class _Rates:
    false_positive: float
    miss: float

    def compute_bias(self, fractions: Floats) -> Floats:
        return self.false_positive * (1 - fractions) - self.miss * fractions

    def compute_misclassified_area(self, fractions: Floats) -> Floats:
        return self.false_positive * (1 - fractions) + self.miss * fractions


def _estimate_rate(wrong_areas: Floats, areas: Floats) -> float:
    return float((wrong_areas.sum() + _PRIOR_AREA) / (areas.sum() + 2 * _PRIOR_AREA))


def _compute_half_width(
    rates: _Rates, min_scale: float, fractions: Floats, errors: Floats, specimen_count: int
) -> Floats:
    """Return the half-width of the band at each of `_TRUE_FRACTIONS`."""

    def compute_scale(values: Floats) -> Floats:
        return np.asarray(np.maximum(rates.compute_misclassified_area(values), min_scale))

    residuals = (errors - rates.compute_bias(fractions)) / compute_scale(fractions)
    variance = float((residuals**2).sum()) / max(len(errors) - 1, 1)
    # Kish's effective sample size.
    count = len(errors) / (1 + _SPECIMEN_CORRELATION * (len(errors) / specimen_count - 1))
    degrees = _PRIOR_DEGREES + count - 1
    variance = (_PRIOR_DEGREES * _PRIOR_SCATTER**2 + (count - 1) * variance) / degrees
    factor = max(compute_t_quantile(degrees), _MIN_QUANTILE) * math.sqrt(variance * (1 + 1 / count))
    return factor * compute_scale(_TRUE_FRACTIONS)
