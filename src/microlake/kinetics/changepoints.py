"""Likelihood-ratio tests for a step or a change of slope in d² over time.

Under every law d² is a straight line or a convex curve, so that is the null model. A zoom, a pause
or a switch to another object adds a step, and a change of the capture rate adds a hinge. Both
models may choose their noise from one autoregressive family, so noise alone is no evidence.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from microlake.arrays import Floats
from microlake.kinetics.cleaning import Curve, compute_block_means

MIN_SEGMENT_FRAMES = 3
_BLOCK_COUNT = 48
_MAX_CANDIDATES = 150
# Correlation lengths, as fractions of the fitted time span.
_CORRELATION_LENGTHS = np.geomspace(0.003, 0.3, 6)
_WHITE_NOISE_FRACTIONS = (0.02, 0.3)
# A model with both a step and a hinge must gain this much in 2 ln L over one with either.
_PARAMETER_PENALTY = 6.0
# Combined with a hinge, a step of this fraction of the diameter only offsets the hinge's position.
_MAX_KINK_STEP = 0.04

# Column indices of the design matrix.
_CONSTANT, _SLOPE, _PARABOLA, _ROOT, _STEP, _HINGE = range(6)
_CHANGE_TERMS = ((_STEP,), (_HINGE,), (_STEP, _HINGE))


@dataclass(frozen=True)
class Changepoint:
    """A change between the curve's frames `index - 1` and `index`."""

    index: int
    # Twice the log-likelihood ratio against the null model, corrected for small samples.
    score: float
    has_step: bool
    # The diameter and the slope of d² after the change, relative to those before it.
    size_ratio: float
    rate_ratio: float
    # The relative error of the invariant-field D, if the frames before the change are correct.
    rate_error: float
    # RMS difference between the two models' diameters, as a fraction of the largest diameter.
    deviation: float


def locate_changepoints(curve: Curve, start: float) -> set[int]:
    """Return the indices of the most likely changes, under white and under random-walk noise."""
    frame_count = len(curve.time)
    if frame_count < 3 * MIN_SEGMENT_FRAMES:
        return set()
    design = _build_design_matrix(curve, start, 1)[:, : _ROOT + 1] * curve.weight[:, None]
    residuals = _remove_projection(curve.diameter**2 * curve.weight, design)
    indices = np.arange(MIN_SEGMENT_FRAMES, frame_count - MIN_SEGMENT_FRAMES + 1)
    stride = 1 + len(indices) // _MAX_CANDIDATES
    candidates = indices[::stride]
    elapsed = curve.time - curve.time[candidates, None]
    steps, hinges = (elapsed >= 0) * curve.weight, np.maximum(elapsed, 0) * curve.weight
    kink_index = candidates[_find_best_regressor(_remove_projection(hinges, design), residuals)]
    step_index = candidates[_find_best_regressor(_remove_projection(steps, design), residuals)]
    near_step = indices[np.abs(indices - step_index) < stride]
    differences = np.abs(_compute_window_differences(residuals))
    step_indices = (subset[differences[subset].argmax()] for subset in (near_step, indices))
    return {int(index) for index in (kink_index, *step_indices)}


def evaluate_changepoint(curve: Curve, start: float, index: int) -> Changepoint:
    """Compare the null model with the best model that changes at frame `index` of `curve`."""
    design = _build_design_matrix(curve, start, index)
    area = (curve.diameter / curve.trend.max()) ** 2
    weight = curve.weight * curve.trend.max()
    weighted = np.column_stack([design, area]) * weight[:, None]
    products, log_determinants, block_count = _whiten_blocks(curve, weighted, index)
    fit_terms = partial(_fit_model, products, log_determinants, block_count)
    null_deviance, _ = fit_terms(())
    deviance, coefficients = min(map(fit_terms, _CHANGE_TERMS), key=lambda fit: fit[0])
    change = design[:, _STEP:] @ coefficients[_STEP:]
    baseline = design @ coefficients - change
    size_ratio = np.sqrt(max(1 + coefficients[_STEP] / max(baseline[index], 1e-3), 0))
    rate_error = _fit_slope(design, area, weight) / _fit_slope(design, area - change, weight) - 1
    slope_before = _fit_slope(design[:index], area[:index], weight[:index])
    slope_after = _fit_slope(design[index:], area[index:], weight[index:])
    deviation = _remove_projection(change * weight, weighted[:, _select_null_columns(weighted)])
    return Changepoint(
        index=index,
        score=(null_deviance - deviance) * (1 - 4 / block_count),
        has_step=bool(not coefficients[_HINGE] or abs(size_ratio - 1) > _MAX_KINK_STEP),
        size_ratio=float(size_ratio),
        rate_ratio=slope_after / slope_before,
        rate_error=rate_error,
        deviation=float(np.sqrt(np.mean(deviation**2))),
    )


def _build_design_matrix(curve: Curve, start: float, index: int) -> Floats:
    """Return the design matrix, (frames, 6). Both curvature terms are convex."""
    progress = (curve.time - start) / (curve.time[-1] - start)
    is_after = np.arange(len(progress)) >= index
    hinge = is_after * (progress - progress[index - 1 : index + 1].mean())
    curvatures = progress**2, -np.sqrt(progress)
    return np.column_stack([np.ones_like(progress), progress, *curvatures, is_after, hinge])


def _remove_projection(values: Floats, design: Floats) -> Floats:
    basis = np.linalg.qr(design).Q
    return values - values @ basis @ basis.T


def _find_best_regressor(regressors: Floats, residuals: Floats) -> int:
    """Return the index of the row of `regressors` that explains most variance of `residuals`."""
    gains = (regressors @ residuals) ** 2 / (np.vecdot(regressors, regressors) + 1e-300)
    return int(gains.argmax())


def _compute_window_differences(values: Floats) -> Floats:
    """Return the mean of a short window starting at each index, minus that of the preceding one."""
    width = max(2, len(values) // _BLOCK_COUNT)
    kernel = np.repeat([1.0, -1.0], width) / width
    return np.convolve(np.pad(values, width, mode="edge"), kernel, mode="valid")


def _fit_slope(design: Floats, area: Floats, weight: Floats) -> float:
    return float(np.polyfit(design[:, _SLOPE], area, 1, w=weight)[0]) or -1e-12


def _select_null_columns(weighted: Floats) -> list[int]:
    """Return the linear columns, and the curvature columns that correlate with the last (d²)."""
    line = [_CONSTANT, _SLOPE]
    residuals = _remove_projection(weighted[:, -1], weighted[:, line])
    return line + [column for column in (_PARABOLA, _ROOT) if weighted[:, column] @ residuals > 0]


def _whiten_blocks(curve: Curve, weighted: Floats, index: int) -> tuple[Floats, Floats, int]:
    """Return XᵀC⁻¹X and ln det C for each covariance C of the block means X, and their count."""
    size = curve.trend / curve.trend.max()
    position = (curve.time - curve.time[0]) / np.ptp(curve.time)
    # The error may follow the weights, be proportional to the size, or increase as it decreases.
    profiles = np.column_stack([np.ones_like(size), size / curve.relative_noise, size**-0.7])
    rows = np.column_stack([position, profiles, weighted])
    block_size = max(1, round(len(rows) / _BLOCK_COUNT))
    segments = np.split(rows, [index])
    blocks = np.vstack(
        [compute_block_means(part, max(1, len(part) // block_size)) for part in segments]
    )
    lags = np.abs(blocks[:, 0] - blocks[:, :1])
    correlations = [
        (1 - fraction) * np.exp(-lags / length) + fraction * np.eye(len(lags))
        for length in _CORRELATION_LENGTHS
        for fraction in _WHITE_NOISE_FRACTIONS
    ]
    scales, values = blocks[:, 1:4].T, blocks[:, 4:]
    factors = np.linalg.cholesky(correlations)
    whitened = np.linalg.inv(factors)[:, None] @ (values / scales[:, :, None])
    log_diagonals = np.log(np.linalg.diagonal(factors))
    log_determinants = 2 * (log_diagonals.sum(axis=1)[:, None] + np.log(scales).sum(axis=1))
    products = (whitened.mT @ whitened).reshape(-1, values.shape[1], values.shape[1])
    return products, log_determinants.ravel(), len(blocks)


def _fit_model(
    products: Floats, log_determinants: Floats, block_count: int, terms: tuple[int, ...]
) -> tuple[float, Floats]:
    """Return the least penalized -2 ln L over covariances and curvatures, and its coefficients."""
    best_deviance, best_coefficients = np.inf, np.zeros(_HINGE + 1)
    for curvature in ((), (_PARABOLA,), (_ROOT,)):
        columns = [_CONSTANT, _SLOPE, *curvature, *terms]
        moments = products[:, columns, -1]
        normal_matrices = products[:, columns][:, :, columns]
        solutions = np.matvec(np.linalg.pinv(normal_matrices, hermitian=True), moments)
        residual_sums = np.maximum(products[:, -1, -1] - np.vecdot(solutions, moments), 1e-9)
        deviances = block_count * np.log(residual_sums) + log_determinants
        if curvature:
            deviances = np.where(solutions[:, 2] > 0, deviances + 2, np.inf)
        if deviances.min() < best_deviance:
            best_deviance, best_coefficients = float(deviances.min()), np.zeros(_HINGE + 1)
            best_coefficients[columns] = solutions[deviances.argmin()]
    return best_deviance + _PARAMETER_PENALTY * max(len(terms) - 1, 0), best_coefficients
