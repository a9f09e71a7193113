"""Robust trend estimation and outlier removal, shared so that all laws fit the same frames."""

from dataclasses import dataclass

import numpy as np

from microlake.arrays import Floats, Mask

# Converts a median absolute deviation to the standard deviation of a normal distribution.
MAD_SCALE = 1.4826
# Outlines are unreliable below this fraction of the initial diameter (100 µm of a 400 µm particle).
_MIN_RELIABLE_FRACTION = 0.25
_MAX_KNOTS, _MAX_WINDOW_POINTS = 33, 31
# An outlier exceeds both: in standard deviations, and as a fraction of the largest diameter.
_MIN_OUTLIER_SCORE, _MIN_OUTLIER_ERROR = 4.5, 0.015


@dataclass(frozen=True, eq=False)
class Curve:
    """Arrays of shape (frames,) in time order. `trend` is a robust, nonparametric `diameter`."""

    time: Floats
    diameter: Floats
    trend: Floats

    def __getitem__(self, mask: Mask) -> Curve:
        return Curve(self.time[mask], self.diameter[mask], self.trend[mask])

    @property
    def relative_noise(self) -> Floats:
        """The expected error of each diameter, relative to that of a large particle."""
        return np.hypot(1, (_MIN_RELIABLE_FRACTION * self.trend.max() / self.trend) ** 2)

    @property
    def scatter(self) -> float:
        """The robust standard deviation of a large particle's diameter about `trend`."""
        deviations = np.abs(self.diameter - self.trend) / self.relative_noise
        return float(MAD_SCALE * np.median(deviations))

    @property
    def weight(self) -> Floats:
        """The factor that converts a residual of d² to one of d, divided by `relative_noise`."""
        return 1 / (2 * self.trend * self.relative_noise)


def remove_outliers(time: Floats, diameter: Floats) -> Curve:
    """Return the inlier frames. `time` must be strictly increasing, and `diameter` positive."""
    area = _estimate_trend(time, diameter**2)
    curve = Curve(time, diameter, np.sqrt(np.maximum(area, 0.05**2 * area.max())))
    limit = np.maximum(_MIN_OUTLIER_SCORE * curve.scatter, _MIN_OUTLIER_ERROR * curve.trend.max())
    return curve[np.abs(diameter - curve.trend) / curve.relative_noise <= limit]


def compute_block_means(values: Floats, max_blocks: int) -> Floats:
    """Return the means of at most `max_blocks` contiguous blocks along the first axis."""
    edges = np.linspace(0, len(values), min(max_blocks, len(values)) + 1).astype(int)
    return (np.add.reduceat(values, edges[:-1]).T / np.diff(edges)).T


def _estimate_trend(time: Floats, values: Floats) -> Floats:
    """Smooth `values` by local Siegel repeated-median regression (breakdown point 50%)."""
    frame_count = len(time)
    width = min(frame_count, max(9, frame_count // 6))
    knots = np.unique(np.linspace(0, frame_count - 1, _MAX_KNOTS).astype(int))
    offsets = np.unique(np.linspace(0, width - 1, _MAX_WINDOW_POINTS).astype(int))
    windows = np.clip(knots - width // 2, 0, frame_count - width)[:, None] + offsets
    x, y = time[windows] - time[knots, None], values[windows]
    pair_indices = (np.arange(len(offsets))[:, None] + np.arange(1, len(offsets))) % len(offsets)
    slopes = (y[:, pair_indices] - y[:, :, None]) / (x[:, pair_indices] - x[:, :, None])
    slope = np.median(np.median(slopes, axis=2), axis=1, keepdims=True)
    trend: Floats = np.interp(time, time[knots], np.median(y - slope * x, axis=1))
    return trend
