"""A specimen's phase fraction from counted points, with the predicted map as stratification.

This is the area estimator of Olofsson et al. (2014). The map affects only its variance.
"""

from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Self

import numpy as np

from microlake.arrays import Floats, Integers
from microlake.microstructure.counting.checkpoints import find_last_checkpoint, iter_checkpoints
from microlake.microstructure.counting.intervals import StratifiedProportion, fit_strata
from microlake.microstructure.counting.sampling import BAND_COUNT

# The answers other than a phase's index.
NO_PHASE = -1
SKIPPED = -2

_QUANTILE_95 = 1.96
# A band with fewer points is merged with the next band of its phase.
_MIN_STRATUM_POINTS = 8
# Up to 128 times the first batch.
_PROJECTED_CHECKPOINT_COUNT = 19


@dataclass(frozen=True)
class Count:
    """One specimen's points in the order of counting, up to the last one with an answer."""

    # (fields, strata): each stratum's share of each field's measured area.
    shares: Floats
    # The other arrays are (points,). A point outside the measured area has stratum -1.
    fields: Integers
    strata: Integers
    # Relative to uniform sampling of the field's measured area.
    weights: Floats
    answers: Integers
    # The size of the first batch.
    planned_count: int

    def __len__(self) -> int:
        return len(self.answers)

    def select_points(self, selection: slice | Integers) -> Self:
        columns = ("fields", "strata", "weights", "answers")
        return replace(self, **{name: getattr(self, name)[selection] for name in columns})

    def select_field(self, index: int) -> Self:
        points = self.select_points(np.flatnonzero(self.fields == index))
        return replace(points, shares=self.shares[[index]], fields=np.zeros(len(points), int))

    def count_by_field(self) -> Integers:
        return np.bincount(self.fields, minlength=len(self.shares))


@dataclass(frozen=True)
class CountEstimate:
    """One phase in one specimen. Fractions are in 0..1."""

    # The answered points that the estimate uses.
    point_count: int
    fraction: float
    # The 95% interval for the mean of the measured fields, without the scatter between fields.
    lower: float
    upper: float
    # By source: the estimate, its sampling variance, and the 95% interval from the field's points.
    field_fractions: dict[str, float] = field(default_factory=dict)
    field_variances: dict[str, float] = field(default_factory=dict)
    field_lower: dict[str, float] = field(default_factory=dict)
    field_upper: dict[str, float] = field(default_factory=dict)
    # Why the count cannot support a pass, with the remedy.
    problem: str | None = None
    # The interval allows for any answer at these points.
    skipped_count: int = 0
    # The expected half-width, by increasing number of further points.
    projected_half_widths: dict[int, float] = field(default_factory=dict)

    def estimate_points_needed(self, half_width: float) -> int | None:
        """Return how many more points bring both bounds within `half_width` of `fraction`.

        This is 0 if they already are, and None if no feasible count would.
        """
        if max(self.upper - self.fraction, self.fraction - self.lower) <= half_width:
            return 0
        projections = self.projected_half_widths.items()
        return next((count for count, width in projections if width <= half_width), None)


class PhaseFit:
    """The estimate for one phase from all points of a count."""

    def __init__(self, count: Count, phase: int, has_bands: bool = True) -> None:
        self.count, point_counts = count, count.count_by_field()
        # Fields without points are left out here, and may hold anything in the interval.
        self._sampled_share = float(np.mean(point_counts > 0))
        sampled_shares = count.shares[point_counts > 0]
        self._shares = sampled_shares.sum(axis=0) / max(len(sampled_shares), 1)
        self._is_predicted = np.arange(len(self._shares)) // BAND_COUNT == phase
        unsampled_area = count.shares[point_counts == 0][:, self._is_predicted].sum()
        self._unsampled_fraction = float(unsampled_area) / len(point_counts)
        self._points = points = count.select_points(np.flatnonzero(count.strata >= 0))
        self._weights = points.weights / point_counts[points.fields]
        self._groups = self._group_strata() if has_bands else self._is_predicted.astype(int)
        self._is_phase, self._is_skipped = points.answers == phase, points.answers == SKIPPED
        self._is_void = points.answers == NO_PHASE
        self.no_phase_share = self._fit_answered(self._is_void, has_default=False).mean
        self._phase_share = max(1 - self.no_phase_share, 1e-6)
        self._mean = min(self._fit_answered(self._is_phase).mean / self._phase_share, 1)
        # This linearizes the ratio of the phase's area to the area of all phases.
        self._outcomes = self._is_phase + self._mean * self._is_void

    @property
    def fraction(self) -> float:
        return self._sampled_share * self._mean + self._unsampled_fraction

    def compute_interval(self, quantile: float, size_factor: float = 1) -> tuple[float, float]:
        """Each bound takes the skipped points at their worst."""
        if not self._sampled_share:
            return 0, 1
        bounds = np.array(
            [
                self._fit(self._outcomes).compute_lower_bound(quantile, size_factor),
                self._fit(self._outcomes + self._is_skipped).compute_upper_bound(
                    quantile, size_factor
                ),
            ]
        )
        lower, upper = np.clip(self._mean + (bounds - self._mean) / self._phase_share, 0, 1)
        return float(self._sampled_share * lower), float(1 - self._sampled_share * (1 - upper))

    def estimate_fields(self) -> tuple[Floats, Floats]:
        """Return each field's fraction and variance: its strata, corrected by its residuals."""
        proportions = self._fit_answered(self._outcomes).proportions[self._groups]
        errors = np.where(self._is_skipped, 0, self._outcomes - proportions[self._points.strata])
        fields, field_count = self._points.fields, len(self.count.shares)
        corrections = np.bincount(fields, self._weights * errors, field_count)
        # Half an error over the whole count keeps the variance positive.
        squares = self._weights**2 * (errors**2 + 0.5 / max(len(errors), 1))
        variances = np.bincount(fields, squares, field_count)
        fractions = np.clip(self.count.shares @ proportions + corrections, 0, 1)
        return fractions, np.where(variances > 0, variances, 0.25)

    def _group_strata(self) -> Integers:
        """Return each stratum's group: the index of the first band that it is merged with."""
        indices = np.arange(len(self._shares))
        point_counts = np.bincount(self._points.strata, minlength=len(indices))
        groups = indices.copy()
        for bands in indices.reshape(-1, BAND_COUNT):
            start, total = bands[0], 0
            for band in bands:
                if total >= _MIN_STRATUM_POINTS <= point_counts[band : bands[-1] + 1].sum():
                    start, total = band, 0
                groups[band], total = start, total + point_counts[band]
        return groups

    def _fit(self, outcomes: Floats) -> StratifiedProportion:
        return self._fit_points(outcomes, slice(None), True)

    def _fit_answered(self, outcomes: Floats, has_default: bool = True) -> StratifiedProportion:
        return self._fit_points(outcomes, np.flatnonzero(~self._is_skipped), has_default)

    def _fit_points(
        self, outcomes: Floats, selection: slice | Integers, has_default: bool
    ) -> StratifiedProportion:
        group_count = len(self._groups)
        shares = np.bincount(self._groups, self._shares, group_count).astype(float)
        defaults = np.zeros(group_count)
        defaults[self._groups[self._is_predicted]] = has_default
        groups = self._groups[self._points.strata[selection]]
        return fit_strata(shares, defaults, groups, self._weights[selection], outcomes[selection])


def compute_sequential_interval(
    count: Count, phase: int, has_bands: bool = True, field_index: int | None = None
) -> tuple[float, float]:
    """Return the 95% interval of the specimen, or of one field, whenever the counting stopped."""
    checkpoint = find_last_checkpoint(count.planned_count, len(count))
    counts = [count.select_points(slice(checkpoint.point_count)), count]
    if field_index is not None:
        counts = [points.select_field(field_index) for points in counts]
    lower, upper = PhaseFit(counts[0], phase, has_bands).compute_interval(checkpoint.quantile)
    if checkpoint.point_count == len(count):
        return lower, upper
    # Answers since the checkpoint can widen its interval, but not narrow it.
    latest_lower, latest_upper = PhaseFit(counts[1], phase, has_bands).compute_interval(
        _QUANTILE_95
    )
    return min(lower, latest_lower), max(upper, latest_upper)


def estimate_fraction(count: Count, phase: int, sources: list[str]) -> CountEstimate:
    """Estimate the fraction of the phase with index `phase`. `sources` names the fields."""
    fit, is_measured = PhaseFit(count, phase), count.strata >= 0
    lower, upper = compute_sequential_interval(count, phase)
    fractions, variances = fit.estimate_fields()
    field_lower, field_upper = np.transpose(
        [compute_sequential_interval(count, phase, False, index) for index in range(len(sources))]
    )

    def key_by_source(values: Floats) -> dict[str, float]:
        return dict(zip(sources, values.tolist(), strict=True))

    return CountEstimate(
        point_count=int((is_measured & (count.answers != SKIPPED)).sum()),
        fraction=fit.fraction,
        lower=min(lower, fit.fraction),
        upper=max(upper, fit.fraction),
        field_fractions=key_by_source(fractions),
        field_variances=key_by_source(variances),
        field_lower=key_by_source(np.minimum(field_lower, fractions)),
        field_upper=key_by_source(np.maximum(field_upper, fractions)),
        skipped_count=int((is_measured & (count.answers == SKIPPED)).sum()),
        projected_half_widths=_project_half_widths(fit),
    )


def _project_half_widths(fit: PhaseFit) -> dict[int, float]:
    """Return the half-width at each later checkpoint, if the proportions stay as they are."""
    half_widths, point_count = {}, len(fit.count)
    checkpoints = islice(iter_checkpoints(fit.count.planned_count), _PROJECTED_CHECKPOINT_COUNT)
    for total, quantile in checkpoints:
        if total > point_count > 0:
            lower, upper = fit.compute_interval(quantile, total / point_count)
            half_widths[total - point_count] = max(upper - fit.fraction, fit.fraction - lower)
    return half_widths


def is_representative(count: Count) -> bool:
    """Return False if the weighted points are spread over the strata unlike a random sample."""
    point_counts = count.count_by_field()
    weights = count.weights / point_counts[count.fields]
    shares = count.shares[point_counts > 0].sum(axis=0).reshape(-1, BAND_COUNT)
    is_measured = count.strata >= 0
    weights, strata = weights[is_measured], count.strata[is_measured]
    size = weights.sum() ** 2 / (weights**2).sum()
    observed = np.bincount(strata, weights, shares.size).reshape(shares.shape) / weights.sum()
    expected = shares / shares.sum()
    # The shares within each distance of a boundary, on the variance-stabilizing arcsine scale.
    observed, expected = (
        np.arcsin(np.sqrt(values.sum(axis=0).cumsum().clip(0, 1)))
        for values in (observed, expected)
    )
    return bool(np.abs(observed - expected).max() * 2 * np.sqrt(size) < 4.5)
