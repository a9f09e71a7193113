"""Least-squares estimation of the initial diameter d0 and the dissolution time τ under one law.

The errors are serially correlated with unknown covariance, so the confidence intervals average over
autoregressive noise models with different correlation lengths and scale profiles. Each model is
weighted by its restricted likelihood and contributes a Student t distribution to a mixture.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from microlake.arrays import Floats
from microlake.kinetics.cleaning import Curve, compute_block_means
from microlake.kinetics.laws import LawShape
from microlake.kinetics.onset import Onset

# The bounds of τ, as multiples of the time from the onset to the last frame.
_LOG_DURATION_BOUNDS = np.log([0.3, 300])
_JACOBIAN_STEP = 1e-3
_MAX_BLOCKS = 40
# As fractions of the curve. The fit absorbs the longest, so only a prior can constrain them.
# A steeper prior makes the intervals of short videos too narrow.
_CORRELATION_LENGTHS = np.geomspace(0.002, 0.4, 9)
_LENGTH_PRIOR = np.exp(-_CORRELATION_LENGTHS / 0.5)
_WHITE_NOISE_FRACTIONS = (0.0, 0.05)


@dataclass(frozen=True)
class Estimate:
    """Parameters in the units of the curve. Errors are 95% half-widths of the natural logarithm."""

    diameter: float
    duration: float
    duration_error: float
    rate_error: float
    rms_residual: float


def estimate_parameters(shape: LawShape, curve: Curve, onset: Onset) -> Estimate:
    """Fit `shape` to d² by weighted least squares. Errors include the uncertainty of `onset`."""

    def compute_residuals(log_parameters: Floats) -> Floats:
        diameter, duration = np.exp(log_parameters)
        predicted: Floats = diameter**2 * shape.compute_area((curve.time - onset.time) / duration)
        return (curve.diameter**2 - predicted) * curve.weight

    optimum = _fit_log_parameters(shape, curve, onset.time)
    residuals = compute_residuals(optimum)
    perturbed = [compute_residuals(optimum + step) for step in _JACOBIAN_STEP * np.eye(2)]
    jacobian = (np.column_stack(perturbed) - residuals[:, None]) / _JACOBIAN_STEP
    # ln τ and ln(d0^power/τ), in terms of ln d0 and ln τ.
    contrasts = np.array([[0, 1], [shape.power, -1]])
    errors = _compute_half_widths(curve, jacobian, residuals, contrasts)
    if onset.high > onset.low:
        refits = [_fit_log_parameters(shape, curve, start) for start in (onset.low, onset.high)]
        errors = np.hypot(errors, np.abs((np.array(refits) - optimum) @ contrasts.T).max(axis=0))
    diameter, duration = np.exp(optimum).tolist()
    rms_residual = np.sqrt(np.sum(residuals**2) / np.sum(curve.relative_noise**-2.0))
    return Estimate(diameter, duration, float(errors[0]), float(errors[1]), float(rms_residual))


def _fit_log_parameters(shape: LawShape, curve: Curve, start: float) -> Floats:
    """Return (ln d0, ln τ) by variable projection: the model is linear in d0²."""
    from scipy.optimize import minimize_scalar  # Plotting a stored fit must not load SciPy.

    weight, elapsed = curve.weight, curve.time - start
    target = curve.diameter**2 * weight

    def fit_area(log_duration: float) -> tuple[float, float]:
        """Return the residual sum of squares and the optimal d0²."""
        basis = shape.compute_area(elapsed / np.exp(log_duration)) * weight
        area = max(float(basis @ target / (basis @ basis)), 1e-30)
        return float(np.sum((target - area * basis) ** 2)), area

    bounds = np.log(elapsed[-1]) + _LOG_DURATION_BOUNDS
    result = minimize_scalar(lambda x: fit_area(x)[0], bounds=bounds, options={"xatol": 1e-7})
    return np.array([np.log(fit_area(result.x)[1]) / 2, result.x])


def _compute_half_widths(
    curve: Curve, jacobian: Floats, residuals: Floats, contrasts: Floats
) -> Floats:
    """Return the 95% half-width of each row of `contrasts`, (combinations, parameters).

    `jacobian` is (frames, parameters) and `residuals` is (frames,), both times `curve.weight`.
    """
    design = compute_block_means(jacobian, _MAX_BLOCKS)
    errors = compute_block_means(residuals, _MAX_BLOCKS)
    covariances = _build_covariances(curve)
    dof = len(errors) - design.shape[1]
    weights, variances = _compute_posterior(covariances, design, errors, dof)
    influence = contrasts @ np.linalg.pinv(design)
    scales = np.sqrt(np.sum(influence @ covariances * influence, axis=2).T * variances)
    return np.array([_compute_mixture_quantile(row, weights, dof) for row in scales])


def _build_covariances(curve: Curve) -> Floats:
    """Return covariances of the block means, (models, blocks, blocks), by correlation length."""
    size = compute_block_means(curve.trend / curve.trend.max(), _MAX_BLOCKS)
    noise, block_count = compute_block_means(curve.relative_noise, _MAX_BLOCKS), len(size)
    # As the particle shrinks, errors grow faster than `noise`, follow it, are constant or fall.
    profiles = np.array([size**-0.7, np.ones(block_count), 1 / noise, size / noise])
    correlations = _build_correlations(block_count, min(4, len(curve.time) // block_count))
    covariances: Floats = correlations[:, None] * profiles[:, :, None] * profiles[:, None, :]
    return covariances.reshape(-1, block_count, block_count)


@cache
def _build_correlations(block_count: int, block_size: int) -> Floats:
    position = np.arange(block_count * block_size) / (block_count * block_size)
    lags = np.abs(position - position[:, None]).reshape((block_count, block_size) * 2)
    correlations = [
        (1 - fraction) * np.exp(-lags / length).mean(axis=(1, 3)) + fraction * np.eye(block_count)
        for length in _CORRELATION_LENGTHS
        for fraction in _WHITE_NOISE_FRACTIONS
    ]
    return np.array(correlations)


def _compute_posterior(
    covariances: Floats, design: Floats, errors: Floats, dof: int
) -> tuple[Floats, Floats]:
    """Return each noise model's probability and variance, with `dof` degrees of freedom."""
    null_space = np.linalg.qr(design, mode="complete").Q[:, -dof:]
    covariances, errors = null_space.T @ covariances @ null_space, null_space.T @ errors
    variances = np.maximum(np.linalg.solve(covariances, errors) @ errors / dof, 1e-30)
    log_likelihoods = -(np.linalg.slogdet(covariances).logabsdet + dof * np.log(variances)) / 2
    prior = np.repeat(_LENGTH_PRIOR, len(covariances) // len(_LENGTH_PRIOR))
    weights = prior * np.exp(log_likelihoods - log_likelihoods.max())
    return weights / weights.sum(), variances


def _compute_mixture_quantile(scales: Floats, weights: Floats, dof: int) -> float:
    """Return the 97.5% quantile of a mixture of zero-mean Student t distributions."""
    from scipy.special import stdtr

    grid = float(weights @ scales) * np.geomspace(1, 8, 16)
    return float(np.interp(0.975, stdtr(dof, grid[:, None] / scales) @ weights, grid))
