"""The post-stratified estimate of a proportion from weighted points, and its score interval."""

from dataclasses import dataclass

import numpy as np

from microlake.arrays import Floats, Integers

_LAGRANGE_MULTIPLIERS = np.geomspace(0.1, 1e7, 300)
# The effective size of a stratum without points. Its proportion can then be anything in 0..1.
_MIN_SIZE = 1e-9
# The correction for skewness is an expansion, which fails for larger values.
_MIN_SKEWNESS = -2


@dataclass(frozen=True)
class StratifiedProportion:
    """All arrays are (strata,)."""

    shares: Floats
    proportions: Floats
    # The number of unweighted points that would give the same variance.
    sizes: Floats

    @property
    def mean(self) -> float:
        return float(self.shares @ self.proportions)

    def compute_upper_bound(self, quantile: float, size_factor: float = 1) -> float:
        """Return the score bound at `quantile`, for `size_factor` times as many points.

        The variance is that of the likeliest proportions under the bound, not of the observed
        ones, so a stratum without an observed error adds to it, as in Wilson's bound.
        """
        sizes = self.sizes * size_factor
        # One degree of freedom per stratum goes to its proportion.
        sizes = np.maximum(np.maximum(sizes - 1, sizes / 2), _MIN_SIZE)
        # Solve sizes (p - observed) = multiplier shares p (1 - p) for p, at each multiplier.
        tilt = _LAGRANGE_MULTIPLIERS[:, None] * np.maximum(self.shares, 1e-6) / sizes
        root = np.sqrt((1 - tilt) ** 2 + 4 * tilt * self.proportions)
        proportions = np.clip((tilt - 1 + root) / (2 * tilt), 0, 1)
        means = proportions @ self.shares
        scores = np.sqrt(_LAGRANGE_MULTIPLIERS * np.maximum(means - self.mean, 0))
        # The Cornish-Fisher term, applied only where it widens the bound.
        skewness = self._compute_skewness(proportions, sizes).clip(_MIN_SKEWNESS, 0)
        scores += skewness * (quantile**2 - 1) / 6
        # The mean is nearly linear in the squared score where a stratum leaves 0.
        statistics = np.minimum.accumulate(np.maximum(scores, 0)[::-1] ** 2)[::-1]
        return float(np.clip(np.interp(quantile**2, statistics, means), 0, 1))

    def _compute_skewness(self, proportions: Floats, sizes: Floats) -> Floats:
        """Return the skewness of the mean for each row of `proportions` (candidates, strata)."""
        steps = np.where(self.sizes > 2 * _MIN_SIZE, self.shares / sizes, 0)
        variances = sizes * steps**2 * proportions * (1 - proportions)
        third_moments = (variances * (1 - 2 * proportions)) @ steps
        return np.asarray(third_moments / (variances.sum(axis=1) ** 1.5 + 1e-30))

    def compute_lower_bound(self, quantile: float, size_factor: float = 1) -> float:
        complement = StratifiedProportion(self.shares, 1 - self.proportions, self.sizes)
        return 1 - complement.compute_upper_bound(quantile, size_factor)


def fit_strata(
    shares: Floats, defaults: Floats, strata: Integers, weights: Floats, outcomes: Floats
) -> StratifiedProportion:
    """Estimate each stratum's mean of `outcomes` in 0..1. One without points gets its `defaults`.

    `shares` and `defaults` are (strata,), and the other arrays are (points,).
    """

    def sum_by_stratum(values: Floats) -> Floats:
        return np.bincount(strata, values, len(shares)).astype(float)

    totals = sum_by_stratum(weights)
    weights = weights / totals[strata]
    proportions = np.where(totals > 0, sum_by_stratum(weights * outcomes).clip(0, 1), defaults)
    inverse_sizes = np.where(totals > 0, sum_by_stratum(weights**2), 1 / _MIN_SIZE)
    # Kish's size is too large if the errors are on the heavier points, as after retraining.
    variances = sum_by_stratum((weights * (outcomes - proportions[strata])) ** 2)
    pseudo_error = inverse_sizes
    sizes = (proportions * (1 - proportions) + pseudo_error) / (
        variances + pseudo_error * inverse_sizes
    )
    return StratifiedProportion(shares, proportions, np.minimum(sizes, 1 / inverse_sizes))
