"""Law-independent detection of the onset of shrinking after a heat-up plateau."""

from dataclasses import dataclass

import numpy as np

from microlake.arrays import Floats
from microlake.kinetics.cleaning import Curve, compute_block_means

# Frames below this fraction of the largest diameter are noisy and do not constrain the onset.
_MIN_DIAMETER_FRACTION = 0.4
_CANDIDATE_COUNT = 60
_MAX_BLOCKS, _MAX_NOISE_BLOCKS = 300, 24
_MIN_FRAMES_PER_MEDIAN = 5
_MIN_PLATEAU_RATIO = 0.98
_CHI_SQUARE_95 = 3.84
# The onset is the best of many candidates, so its limits need a higher threshold than one test.
# With 3.84 they would never include the first frame when noise produces a spurious plateau.
_MAX_LIMIT_CHI_SQUARE = 6.63
# Initial frames are not a plateau if their d² falls at more than this fraction of the later rate:
# the first if the slope is significant, the second in any case.
_MAX_SIGNIFICANT_PLATEAU_RATE, _MAX_PLATEAU_RATE = 0.25, 0.4


@dataclass(frozen=True)
class Onset:
    """The start time of the dissolution, with 95% confidence limits."""

    time: float
    low: float
    high: float


def find_search_start(time: Floats, diameter: Floats) -> float:
    """Return a lower bound of the onset, so that a long heat-up does not dominate the search."""
    if len(time) < _MIN_FRAMES_PER_MEDIAN * 10:
        return -np.inf
    block_size = max(_MIN_FRAMES_PER_MEDIAN, len(time) // _MAX_BLOCKS)
    medians = np.median(diameter[len(time) % block_size :].reshape(-1, block_size), axis=1)
    midpoint = (np.median(medians[: len(medians) // 2]) + medians[-1]) / 2
    # Under every law, at least a quarter of the dissolution time is spent below the midpoint.
    tail_count = block_size * (1 + np.sum(medians < midpoint))
    search_start = float(time[-1] - 6 * (time[-1] - time[-min(tail_count, len(time))]))
    # An abrupt final drop, as when the particle sinks, does not imply a plateau before it.
    skipped = medians[: np.searchsorted(time, search_start) // block_size]
    if len(skipped) < 2:
        return -np.inf
    first_median, second_median = (np.median(half) for half in np.array_split(skipped, 2))
    return search_start if second_median > _MIN_PLATEAU_RATIO * first_median else -np.inf


def find_onset(curve: Curve) -> Onset | None:
    """Return the end of the initial plateau of `curve`, or None if it has no plateau."""
    head = curve[curve.trend >= _MIN_DIAMETER_FRACTION * curve.trend.max()]
    if len(head.time) < 8:
        return None
    blocks = compute_block_means(
        np.column_stack([head.time, head.diameter**2, head.weight]), _MAX_BLOCKS
    )
    starts = np.linspace(head.time[0], blocks[-4, 0], _CANDIDATE_COUNT)
    for _ in range(2):
        best_index = np.argmin(np.sum(_compute_residuals(blocks, starts) ** 2, axis=1))
        window = starts[max(best_index - 3, 0) : best_index + 4]
        starts = np.union1d(starts, np.linspace(window[0], window[-1], _CANDIDATE_COUNT // 2))
    residuals = _compute_residuals(blocks, starts)
    misfit = np.sum(residuals**2, axis=1)
    best_index = np.argmin(misfit)
    # Fitting removes low frequencies, which lowers the autocorrelation of n blocks by about 4/n.
    variance = _estimate_long_run_variance(residuals[best_index], parameter_count=4, bias=4)
    chi_square = (misfit - misfit[best_index]) / (variance + (1e-5 * curve.trend.max()) ** 2)
    if chi_square[0] <= _CHI_SQUARE_95 or _is_shrinking_before(head, starts[best_index]):
        return None
    plausible = starts[chi_square <= _MAX_LIMIT_CHI_SQUARE]
    return Onset(float(starts[best_index]), float(plausible[0]), float(plausible[-1]))


def fit_slope(time: Floats, values: Floats) -> tuple[float, float]:
    """Return the least-squares slope of 3 or more points, and its standard error under AR(1)."""
    offsets = time - time.mean()
    line, covariance = np.polyfit(offsets, values, 1, cov="unscaled")
    variance = _estimate_long_run_variance(values - np.polyval(line, offsets), parameter_count=2)
    return float(line[0]), float(np.sqrt(variance * covariance[0, 0]))


def _is_shrinking_before(curve: Curve, start: float) -> bool:
    before, after = curve[curve.time < start], curve[curve.time >= start]
    if min(len(before.time), len(after.time)) < 4:
        return False
    slope, error = fit_slope(before.time, before.diameter**2)
    later_slope, _ = fit_slope(after.time, after.diameter**2)
    is_significant = slope**2 > _CHI_SQUARE_95 * error**2
    max_rate = _MAX_SIGNIFICANT_PLATEAU_RATE if is_significant else _MAX_PLATEAU_RATE
    return slope < max_rate * later_slope < 0


def _compute_residuals(blocks: Floats, starts: Floats) -> Floats:
    """Return the residuals, (starts, blocks), of a d² that is constant until each of `starts`.

    Under every law d² then falls linearly or convexly, so the model adds only a convex term: a
    parabola (steady laws) or a square root (transient laws). A concave term would mimic a plateau.
    """
    time, area, weight = blocks.T
    elapsed = np.maximum(time - starts[:, None], 0) / (time[-1] - starts[:, None])
    basis = np.linalg.qr(np.stack([np.ones_like(elapsed), elapsed], axis=2) * weight[:, None]).Q

    def remove_line(values: Floats) -> Floats:
        weighted = (values * weight)[..., None]
        remainder: Floats = (weighted - basis @ (basis.mT @ weighted))[..., 0]
        return remainder

    detrended = remove_line(area)
    terms = np.array([remove_line(elapsed**2), remove_line(-np.sqrt(elapsed))])
    coefficients = np.maximum(np.vecdot(terms, detrended), 0) / (np.vecdot(terms, terms) + 1e-300)
    parabola, root = detrended - coefficients[..., None] * terms
    is_transient = np.vecdot(root, root) < np.vecdot(parabola, parabola)
    residuals: Floats = np.where(is_transient[:, None], root, parabola)
    return residuals


def _estimate_long_run_variance(residuals: Floats, parameter_count: int, bias: float = 0) -> float:
    """Return the AR(1) long-run variance, with `bias`/n added to the correlation of n blocks."""
    means = compute_block_means(residuals, _MAX_NOISE_BLOCKS)
    sum_of_squares = float(means @ means)
    correlation = means[1:] @ means[:-1] / (sum_of_squares or 1) + bias / len(means)
    correlation = np.clip(correlation, 0, 0.8)
    variance = sum_of_squares / (len(means) - parameter_count) * len(residuals) / len(means)
    return float(variance * (1 + correlation) / (1 - correlation))
