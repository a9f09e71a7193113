"""Intercepts per unit length of test line, counted along directions of the pixel lattice.

A test line through pixel centres crosses a digitized boundary as often as the true one. So these
counts have no staircase bias, unlike the length of a pixel outline (Crofton's formula).
"""

from dataclasses import dataclass

import numpy as np

from microlake.arrays import Floats, Mask

# (row, column) offsets between consecutive points of a test line, by increasing angle.
_OFFSETS = ((0, 1), (-1, 2), (-1, 1), (-2, 1), (-1, 0), (-2, -1), (-1, -1), (-1, -2))
_DENSE_ANGLES = np.linspace(0, np.pi, 360, endpoint=False)


@dataclass(frozen=True)
class InterceptRose:
    # N_L: intercepts per unit length, averaged over all directions.
    mean_density: float
    # The direction with the fewest intercepts, from 0 to π.
    direction_rad: float
    # N⊥: intercepts per unit length across that direction.
    perpendicular_density: float
    # N⊥ / N∥ of the fitted rose. It is exact for ellipses, and approximate for other shapes.
    fitted_index: float


def measure_rose(mask: Mask, valid: Mask, pixel_aspect: float) -> InterceptRose:
    """Count the intercepts of `mask` inside `valid`. Both are (rows, columns)."""
    steps = np.array([complex(column * pixel_aspect, -row) for row, column in _OFFSETS])
    # An intercept has two ends.
    densities, angles = _compute_crossing_rates(mask, valid) / np.abs(steps) / 2, np.angle(steps)
    gaps = np.diff(angles, append=np.pi)
    weights = (gaps + np.roll(gaps, 1)) / (2 * np.pi)
    coefficients = _fit_rose(angles, densities, weights)
    # The fitted rose gives the error of averaging eight directions instead of all.
    fitted = _evaluate_rose(coefficients, angles)
    correction = _evaluate_rose(coefficients, _DENSE_ANGLES).mean() / (weights @ fitted or 1)
    direction_rad = np.arctan2(-coefficients[2], -coefficients[1]) / 2 % np.pi
    parallel, perpendicular = _evaluate_rose(coefficients, direction_rad + np.array([0, np.pi / 2]))
    residual = np.interp(direction_rad + np.pi / 2, angles, densities - fitted, period=np.pi)
    return InterceptRose(
        mean_density=float(weights @ densities * correction),
        direction_rad=float(direction_rad),
        perpendicular_density=float(perpendicular + residual),
        fitted_index=float(perpendicular / parallel) if parallel else np.inf,
    )


def _compute_crossing_rates(mask: Mask, valid: Mask) -> Floats:
    """Return the boundary crossings per step, for each of _OFFSETS."""
    rates = {
        offset: _compute_transition_rate(mask, valid, offset)
        for offset in (*_OFFSETS, (-2, 0), (0, 2))
    }
    # A step misses the chords that are shorter than it, such as the gap between two regions that
    # touch. The loss grows with the square of the step, so a double step measures it.
    losses = np.maximum([rates[-1, 0] - rates[-2, 0] / 2, rates[0, 1] - rates[0, 2] / 2], 0)
    return np.array([rates[offset] + losses @ np.square(offset) for offset in _OFFSETS])


def _compute_transition_rate(mask: Mask, valid: Mask, offset: tuple[int, int]) -> float:
    """Return the fraction of valid pixel pairs, `offset` apart, with one pixel in `mask`."""
    first = tuple(slice(max(step, 0), min(step, 0) or None) for step in offset)
    second = tuple(slice(max(-step, 0), min(-step, 0) or None) for step in offset)
    pairs = valid[first] & valid[second]
    pair_count = int(np.count_nonzero(pairs))
    pairs &= mask[first] ^ mask[second]
    return float(np.count_nonzero(pairs) / max(pair_count, 1))


def _build_harmonics(angles: Floats) -> Floats:
    return np.column_stack([np.ones_like(angles), np.cos(2 * angles), np.sin(2 * angles)])


def _fit_rose(angles: Floats, densities: Floats, weights: Floats) -> Floats:
    """Fit the squared density with a quadratic form, which is exact for ellipses and for bands."""
    scales = np.sqrt(weights)
    return np.linalg.lstsq(_build_harmonics(angles) * scales[:, None], densities**2 * scales)[0]


def _evaluate_rose(coefficients: Floats, angles: Floats) -> Floats:
    return np.sqrt(np.maximum(_build_harmonics(angles) @ coefficients, 0))
