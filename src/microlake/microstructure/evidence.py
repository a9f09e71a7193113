"""What is known about one phase in a specimen's fields: from labels, or from a point count."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from microlake.arrays import Floats
from microlake.microstructure.model_error import ModelError

if TYPE_CHECKING:
    from microlake.microstructure.counting.estimator import CountEstimate

type Basis = Literal["labelled_fields", "manual", "point_count", "none"]
type Interval = tuple[float, float]


# The allowance for skew extends a side of the t interval by at most this factor.
_MAX_SKEW_FACTOR = 2
# The scatter between counted fields is estimated again after each batch, and a user stops at the
# first estimate that decides.
_REPEATED_ESTIMATE_FACTOR = 1.3


def _allow_for_skew(mean: float, ci95: float) -> tuple[float, float]:
    """Return the distances from `mean` to both ends of an interval of at least ± `ci95`.

    The fields of a rare phase are skewed, so a sample that is low also shows too little scatter.
    As in Wilson's interval, the variance at each end f is therefore scaled by f (1 - f).
    """
    if not 0 < mean < 1:
        return ci95, ci95
    ratio = ci95**2 / (mean * (1 - mean))
    shift = ratio * (0.5 - mean) / (1 + ratio)
    half_width = math.sqrt(ci95**2 + ratio**2 / 4) / (1 + ratio)
    below, above = (
        min(max(half_width + x, ci95), _MAX_SKEW_FACTOR * ci95) for x in (-shift, shift)
    )
    return below, above


@dataclass(frozen=True, eq=False)
class MapEvidence:
    """The `fractions` (fields,) of the phase maps, and the `error` of the model that made them."""

    fractions: Floats
    # (fields, 2): the least and greatest fraction that a manual field's labels allow, else NaN.
    manual_bounds: Floats
    error: ModelError | None

    @property
    def basis(self) -> Basis:
        if len(self.fractions) and not np.isnan(self.manual_bounds).any():
            return "manual"
        return "labelled_fields" if self.error and len(self.fractions) else "none"

    @property
    def mean(self) -> float:
        return float(self.fractions.mean())

    def bound_fields(self) -> tuple[Floats, Floats]:
        """Return each field's least and greatest true fraction."""
        return self.fractions - self._get_margins(0, 0), self.fractions + self._get_margins(1, 0)

    def bound_mean(self, ci95: float) -> Interval:
        """Return the specimen's interval, if the scatter between fields contributes `ci95`."""
        # A poor model understates that scatter, so its error is taken at the interval's ends.
        below, above = _allow_for_skew(self.mean, ci95)
        return (
            max(self.mean - below - float(self._get_margins(0, -below).mean()), 0),
            min(self.mean + above + float(self._get_margins(1, above).mean()), 1),
        )

    def _get_margins(self, side: int, shift: float) -> Floats:
        """Return each field's distance to its lower (`side` 0) or upper bound, after `shift`."""
        shifted = (self.fractions + shift).clip(0, 1)
        bounds = self.error.bound_fractions(shifted)[side] if self.error else side
        manual_margins = np.abs(self.manual_bounds[:, side] - self.fractions)
        return np.where(np.isnan(manual_margins), np.abs(bounds - shifted), manual_margins)


@dataclass(frozen=True, eq=False)
class CountEvidence:
    """A point count. The arrays are per field, and `interval` is for the mean of these fields."""

    fractions: Floats
    variances: Floats
    field_lower: Floats
    field_upper: Floats
    mean: float
    interval: Interval
    # The expected half-width of `interval`, by increasing number of further points.
    projected_half_widths: Mapping[int, float]

    @classmethod
    def from_estimate(cls, estimate: CountEstimate, sources: Sequence[str]) -> Self:
        """Restrict `estimate` to the fields `sources`."""
        by_source = (
            estimate.field_fractions,
            estimate.field_variances,
            estimate.field_lower,
            estimate.field_upper,
        )
        fractions, variances, lower, upper = (
            np.array([x[name] for name in sources]) for x in by_source
        )
        mean, interval = estimate.fraction, (estimate.lower, estimate.upper)
        if (factor := math.sqrt(len(estimate.field_fractions) / len(sources))) > 1:
            # An approximation, which serves only to fail: a field that is left out blocks a pass.
            mean = float(fractions.mean())
            below, above = estimate.fraction - estimate.lower, estimate.upper - estimate.fraction
            interval = mean - factor * below, mean + factor * above
        return cls(
            fractions, variances, lower, upper, mean, interval, estimate.projected_half_widths
        )

    @property
    def basis(self) -> Basis:
        return "point_count"

    def bound_fields(self) -> tuple[Floats, Floats]:
        return self.field_lower, self.field_upper

    def bound_mean(self, ci95: float) -> Interval:
        """Return the specimen's interval, if the scatter between fields contributes `ci95`."""
        mean, (lower, upper) = self.mean, self.interval
        below, above = _allow_for_skew(mean, _REPEATED_ESTIMATE_FACTOR * ci95)
        return (
            max(mean - math.hypot(mean - lower, below), 0),
            min(mean + math.hypot(upper - mean, above), 1),
        )

    def scale_errors(self, mean_factor: float, field_factor: float) -> Self:
        """Return this count with `interval`, and each field's bounds, narrowed by the factors."""
        mean, (lower, upper) = self.mean, self.interval
        return replace(
            self,
            interval=(mean + mean_factor * (lower - mean), mean + mean_factor * (upper - mean)),
            field_lower=self.fractions + field_factor * (self.field_lower - self.fractions),
            field_upper=self.fractions + field_factor * (self.field_upper - self.fractions),
        )


type Evidence = MapEvidence | CountEvidence
