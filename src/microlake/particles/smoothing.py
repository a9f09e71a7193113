"""A robust smooth curve through diameters, which assumes no kinetic law.

The area is fitted, since the diameter falls infinitely fast at the end under diffusion. The fit is
an L1 trend filter: it penalizes the sum of slope changes, so a kink after a plateau stays sharp.
"""

from dataclasses import dataclass

import numpy as np

from microlake.arrays import Floats

_MAX_KNOTS = 200
# Slope changes over less than about this fraction of the frames count as noise.
_RESOLUTION = 1 / 14
_ITERATION_COUNT = 20


@dataclass(frozen=True, eq=False)
class Trend:
    knots: Floats
    squared_diameters: Floats
    # The robust standard deviation of the residuals.
    scatter_px: float

    def predict_diameter_px(self, time: Floats) -> Floats:
        """Evaluate the curve, which is constant before the first knot and falls after the last."""
        squares = np.interp(time, self.knots, self.squared_diameters)
        if len(self.knots) > 1:
            slope = np.diff(self.squared_diameters[-2:]) / np.diff(self.knots[-2:])
            squares += min(slope[0], 0) * (time - self.knots[-1]).clip(0)
        return np.asarray(np.sqrt(squares.clip(0)))


def fit_trend(time: Floats, diameter_px: Floats, confidence: Floats) -> Trend:
    """Return the stiffest curve, up to a limit set by the noise, that follows sustained drops."""
    median_px = compute_running_median(diameter_px)
    # Any decreasing curve through the data is between these envelopes.
    low_px, high_px = np.minimum.accumulate(median_px), np.maximum.accumulate(median_px[::-1])[::-1]
    knots = _choose_knots(time, high_px)
    if len(knots) < 4:
        return Trend(knots, np.array([np.median(diameter_px[time == t]) for t in knots]) ** 2, 0)
    # An outline's error is about proportional to 1 - confidence.
    uncertainty = ((1.01 - confidence) / np.median(1.01 - confidence)).clip(0.6)
    noise_px = _estimate_noise(diameter_px, lag=1)
    # Autocorrelated errors average out more slowly than white noise.
    noise_ratio = _estimate_noise(diameter_px, lag=len(time) // 16 or 1) / noise_px
    stiffness = (_RESOLUTION * len(time)) ** 1.5 * min(max(noise_ratio, 1), 2.5) ** 2
    margin_px = np.minimum(0.05 * median_px + 1, 12 * noise_px) + 3 * noise_px * uncertainty**2
    error_px = noise_px * uncertainty * np.sqrt(diameter_px / np.median(diameter_px))
    for attempt in range(8):
        trend = _solve_trend_filter(time, diameter_px, error_px, knots, stiffness / 5**attempt)
        smooth_px = trend.predict_diameter_px(time)
        if np.all((smooth_px > low_px - margin_px) & (smooth_px < high_px + margin_px)):
            break
    return trend


def compute_running_median(values: Floats) -> Floats:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, 3, mode="edge"), 7)
    return np.asarray(np.median(windows, axis=1))


def _choose_knots(time: Floats, envelope_px: Floats) -> Floats:
    """Space the knots half by frame and half by decrease, which may be brief after a plateau."""
    progress = np.linspace(0, 1, len(time)) + 1 - envelope_px / envelope_px[0]
    indices = np.searchsorted(progress, np.linspace(0, progress[-1], _MAX_KNOTS))
    return np.unique(time if len(time) <= _MAX_KNOTS else time[indices])


def _solve_trend_filter(
    time: Floats, diameter_px: Floats, error_px: Floats, knots: Floats, stiffness: float
) -> Trend:
    """Run iteratively reweighted least squares with Cauchy weights, from a running median."""
    noise_px, squares = float(np.median(error_px)), diameter_px**2
    # This matrix maps values at the knots to slope changes.
    operator = np.diff(np.diff(np.eye(len(knots)), axis=0) / np.diff(knots)[:, None], axis=0)
    operator = operator * np.ptp(time) / len(time) / (2 * np.median(diameter_px) * noise_px)
    fitted: Floats = np.interp(knots, time, compute_running_median(squares))
    for _ in range(_ITERATION_COUNT):
        smooth_px = np.sqrt(np.interp(time, knots, fitted).clip(1))
        residuals = (diameter_px - smooth_px) / error_px
        scatter = max(1.48 * float(np.median(abs(residuals))), 1)
        weights = 1 / (1 + (residuals / (2.5 * scatter)) ** 2) / (2 * smooth_px * error_px) ** 2
        gram, moments = _build_normal_equations(time, squares, weights, knots)
        fitted = np.linalg.solve(gram + _build_penalty(operator, fitted, knots, stiffness), moments)
    return Trend(knots, fitted, scatter * noise_px)


def _estimate_noise(values: Floats, lag: int) -> float:
    """Estimate the standard deviation at `lag` frames, by differences that cancel a trend."""
    for _ in range(3):
        values = values[lag:] - values[:-lag]
    return max(float(np.median(abs(values))) / 3, 0.02)


def _build_penalty(operator: Floats, fitted: Floats, knots: Floats, stiffness: float) -> Floats:
    """Approximate the L1 penalty at `fitted` by a quadratic form. Constant curvature is free."""
    spans, changes = knots[2:] - knots[:-2], operator @ fitted
    weights = stiffness / (abs(changes - spans * np.median(changes / spans)) + 0.01 / stiffness)
    constant = operator.T @ (weights * spans)
    correction = np.outer(constant, constant) / (weights @ spans**2)
    return np.asarray((operator.T * weights) @ operator - correction)


def _build_normal_equations(
    time: Floats, values: Floats, weights: Floats, knots: Floats
) -> tuple[Floats, Floats]:
    """Return the matrix and the right-hand side for a linear spline on `knots`."""
    position = np.interp(time, knots, np.arange(len(knots)))
    left = position.astype(int).clip(0, len(knots) - 2)
    basis = ((left, 1 - (position - left)), (left + 1, position - left))
    gram, moments = np.zeros((len(knots), len(knots))), np.zeros(len(knots))
    for row, row_basis in basis:
        np.add.at(moments, row, weights * row_basis * values)
        for column, column_basis in basis:
            np.add.at(gram, (row, column), weights * row_basis * column_basis)
    return gram, moments
