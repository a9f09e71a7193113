"""Phase maps with known geometry: phase 1 in a matrix of phase 0.

Lengths are in pixel heights, and angles are counterclockwise from the horizontal. A pixel has the
phase at its centre. The patterns are stationary: they continue beyond the border.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from microlake.arrays import Floats, PhaseMap


@dataclass(frozen=True)
class Grid:
    # Rows and columns.
    shape: tuple[int, int]
    # A pixel's width over its height.
    pixel_aspect: float = 1

    def sample_poisson_points(self, rng: Generator, intensity: float, margin_px: float) -> Floats:
        """Return (n, 2) points as x and y, with `intensity` points per unit area."""
        size = np.array([self.shape[1] * self.pixel_aspect, self.shape[0]]) + 2 * margin_px
        count = int(rng.poisson(intensity * size.prod()))
        return np.asarray(rng.random((count, 2)) * size - margin_px)

    def sample_lattice_points(self, rng: Generator, pitch_px: float, jitter_px: float) -> Floats:
        """Return (n, 2) points of a random square lattice, each moved up to `jitter_px`."""
        size = complex(self.shape[1] * self.pixel_aspect, self.shape[0])
        count = math.ceil(abs(size) / 2 / pitch_px) + 2
        x, y = np.meshgrid(*(np.arange(-count, count) + rng.random() for _ in range(2)))
        points = (x + 1j * y).ravel() * pitch_px * np.exp(2j * np.pi * rng.random()) + size / 2
        points += jitter_px * rng.random(x.size) * np.exp(2j * np.pi * rng.random(x.size))
        return np.column_stack([points.real, points.imag])

    def draw_ellipses(
        self,
        centres: Floats,
        radius_px: Floats | float,
        elongation: float = 1,
        angle_deg: Floats | float = 0,
    ) -> PhaseMap:
        """Draw ellipses with the semi-axes `radius_px` and `elongation` times `radius_px`."""
        phase_map = np.zeros(self.shape, np.uint8)
        xs, ys = np.arange(self.shape[1]) * self.pixel_aspect, np.arange(self.shape[0])
        ellipses = np.broadcast_arrays(centres[:, 0], centres[:, 1], radius_px, angle_deg)
        for x, y, radius, angle in zip(*ellipses, strict=True):
            extent = np.array([-1, 1]) * radius * elongation
            rows, columns = slice(*ys.searchsorted(y + extent)), slice(*xs.searchsorted(x + extent))
            offsets = xs[columns] - x - 1j * (ys[rows, None] - y)
            offsets *= np.exp(-1j * np.radians(angle)) / radius
            phase_map[rows, columns] |= (offsets.real / elongation) ** 2 + offsets.imag**2 < 1
        return phase_map

    def draw_bands(
        self, spacing_px: float, fraction: float, angle_deg: float, amplitude_px: float = 0
    ) -> PhaseMap:
        """Draw parallel bands that undulate by `amplitude_px`, with a wavelength of 100 px."""
        rows, columns = np.ogrid[: self.shape[0], : self.shape[1]]
        points = (columns * self.pixel_aspect - 1j * rows) * np.exp(-1j * np.radians(angle_deg))
        across_px = points.imag + amplitude_px * np.sin(2 * np.pi * points.real / 100)
        return np.asarray((across_px / spacing_px + 0.123) % 1 < fraction, np.uint8)
