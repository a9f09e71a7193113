"""Local statistics of a field on a grid of cells. None uses the field's own contrast."""

from dataclasses import dataclass

import cv2
import numpy as np

from microlake.arrays import Floats, Mask
from microlake.microstructure.image_ops import downsample_plane, resize_plane, scale_shape

CELL_PX = 8
BAND_COUNT = 5
_MIN_GRID_LENGTH = 4
# The energy of white noise in each band, relative to the finest.
_NOISE_SPECTRUM = np.array([1, 0.06, 0.012, 0.003, 0.0007], np.float32)


@dataclass(frozen=True)
class Cells:
    # (rows, columns): the mean intensity.
    levels: Floats
    # (bands, rows, columns): the mean square of each band of a Laplacian pyramid, finest first.
    energies: Floats


def measure_cells(image: Floats, zoom: float = 1) -> Cells:
    """Return the statistics of `image` (rows, columns) after downsampling by `zoom` ≤ 1."""
    grid = scale_shape(image.shape, zoom / CELL_PX)
    rows, columns = (max(length, _MIN_GRID_LENGTH) for length in grid)
    image = _fit_to_shape(image, (rows * CELL_PX, columns * CELL_PX), zoom)
    levels, energies = resize_plane(image, (rows, columns)), []
    for _ in range(BAND_COUNT):
        coarser = downsample_plane(image)
        band = image - cv2.pyrUp(coarser, dstsize=image.shape[::-1])
        energies.append(resize_plane(np.square(band, out=band), (rows, columns)))
        image = coarser
    # The offsets keep logarithms finite in black and in saturated areas, at any gain.
    bright = max(float(np.quantile(levels, 0.98)), 1e-6)
    return Cells(levels.clip(0) + 0.015 * bright, np.array(energies) + (3e-4 * bright) ** 2)


def estimate_noise(cells: Cells, mask: Mask) -> float:
    """Return an upper bound on the sensor noise's energy in the finest band."""
    return float(np.quantile(cells.energies[0][mask], 0.02))


def add_noise(cells: Cells, energy: float) -> Cells:
    return Cells(cells.levels, cells.energies + energy * _NOISE_SPECTRUM[:, None, None])


def _fit_to_shape(image: Floats, shape: tuple[int, int], zoom: float) -> Floats:
    """Resample by exactly `zoom`, then crop or pad: a resampling by almost 1 would blur."""
    image = resize_plane(image, scale_shape(image.shape, zoom))
    image = image[: shape[0], : shape[1]]
    padding = [(0, target - length) for target, length in zip(shape, image.shape, strict=True)]
    return np.pad(image, padding, "symmetric")


def select_cells(mask: Mask, grid: tuple[int, ...]) -> Mask:
    """Return the cells of `grid` that `mask` covers at least half as much as it covers any."""
    coverage = resize_plane(mask.astype(np.float32), grid)
    return np.asarray(coverage >= 0.5 * coverage.max())


def average_window(plane: Floats, side: int) -> Floats:
    """Return the mean over a square of `side` cells."""
    return np.asarray(cv2.blur(plane, (side, side), borderType=cv2.BORDER_REFLECT))


def dilate_mask(mask: Mask, radius: int) -> Mask:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))
    return np.asarray(cv2.dilate(mask.view(np.uint8), disc), bool)


def erode_mask(mask: Mask, radius: int) -> Mask:
    """Erode `mask`, which is taken to continue beyond the border."""
    return ~dilate_mask(~mask, radius)


def subsample_rows(rows: Floats, max_count: int) -> Floats:
    return rows.take(np.linspace(0, len(rows) - 1, min(max_count, len(rows))).astype(int), 0)
