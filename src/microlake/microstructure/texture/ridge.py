"""Ridge regression from features to phase indicators, by normal equations that can be summed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from microlake.arrays import Floats

# Cells are converted to float32 in blocks that fit the CPU cache.
_BLOCK_SIZE = 256
# Least squares favours the phases with most labels, so their priors move this far towards equal.
_BALANCE = 0.15
_SHIFT_PENALTY = 50


# scikit-learn's Ridge would refit for each fold and after each stroke:
# 0.77 s each for 40,000 cells of 1,152 features, against 0.04 s to solve summed equations.
@dataclass(frozen=True)
class NormalEquations:
    """Weighted X'X (groups, width + 1, width + 1) and X'Y. The last feature is a constant 1."""

    gram: Floats
    moment: Floats

    def solve_weights(self, penalty: float) -> Floats:
        """Return weights (groups, width + 1, phases). `penalty` is relative to feature variance."""
        weights = []
        for gram, moment in zip(self.gram, self.moment, strict=True):
            total_weight = gram[-1, -1]
            means, priors = gram[-1, :-1] / total_weight, moment[-1] / total_weight
            covariance = gram[:-1, :-1] / total_weight - np.outer(means, means)
            cross_covariance = moment[:-1] / total_weight - np.outer(means, priors)
            variances = covariance.diagonal().clip(0)
            # The middle term exceeds the rounding error of the float32 sums.
            ridge = penalty * variances + 1e-4 * (variances + means**2) + 1e-8
            covariance[np.diag_indices_from(covariance)] += ridge
            factor = cho_factor(covariance.T, overwrite_a=True, check_finite=False)
            slopes = cho_solve(factor, cross_covariance, check_finite=False)
            # Undo the shrinkage, which would otherwise favour the phase with the most labels.
            explained = float((slopes * cross_covariance).sum())
            variance = explained - float(ridge @ (slopes**2).sum(axis=1))
            slopes *= explained / variance if variance > 1e-9 else 1
            intercepts = priors + _BALANCE * (1 / len(priors) - priors)
            weights.append(np.vstack([slopes, intercepts - means @ slopes]))
        return np.array(weights, np.float32)


def build_equations(features: Floats, areas: Floats) -> NormalEquations:
    """Regress `areas` (n, phases), whose row sums are weights, on `features` (n, groups, width)."""
    root_weights = np.sqrt(areas.sum(axis=1, keepdims=True))
    design = np.ones((features.shape[1], len(features), features.shape[2] + 1), np.float32)
    design[..., :-1] = features.swapaxes(0, 1)
    design *= root_weights
    gram = np.array([group.T @ group for group in design])
    return NormalEquations(gram, design.swapaxes(1, 2) @ (areas / root_weights))


def penalise_view_shifts(equations: NormalEquations, view_means: Floats) -> None:
    """Penalise weights whose mean score differs between `view_means` (views, groups, width).

    Such a shift moves a field's fractions, though it hardly adds to the error of single cells.
    """
    shifts = (view_means - view_means.mean(axis=0)).swapaxes(0, 1)
    for gram, shift in zip(equations.gram, shifts, strict=True):
        gram[:-1, :-1] += shift.T @ (shift * (_SHIFT_PENALTY * gram[-1, -1] / len(shift)))


def sum_equations(terms: Sequence[NormalEquations]) -> NormalEquations:
    total = NormalEquations(terms[0].gram.copy(), terms[0].moment.copy())
    for term in terms[1:]:
        np.add(total.gram, term.gram, out=total.gram)
        np.add(total.moment, term.moment, out=total.moment)
    return total


def predict_scores(features: Floats, weights: Floats) -> Floats:
    """Map `features` (..., groups, width) to scores (..., outputs), averaged over the groups."""
    *shape, group_count, width = features.shape
    rows, matrix = features.reshape(-1, group_count * width), weights[:, :-1]
    matrix = matrix.reshape(group_count * width, -1)
    starts = range(0, len(rows), _BLOCK_SIZE)
    sums = np.vstack([rows[i : i + _BLOCK_SIZE].astype(np.float32) @ matrix for i in starts])
    return np.asarray((sums + weights[:, -1].sum(axis=0)).reshape(*shape, -1) / group_count)
