"""Estimate a field's magnification, relative to the training fields, from its textures.

Upsampling cannot supply the detail that a higher magnification shows. So for each candidate
factor, whichever side would have the higher magnification is downsampled.
"""

from collections.abc import Iterator

import numpy as np

from microlake.arrays import Floats, Mask
from microlake.microstructure.checks import textures
from microlake.microstructure.checks.cells import (
    CELL_PX,
    Cells,
    add_noise,
    estimate_noise,
    measure_cells,
    select_cells,
)
from microlake.microstructure.image_ops import resize_labels

ZOOMS = np.array([1, 1 / 1.2, 1 / 1.5, 1 / 2, 1 / 3, 1 / 4])
_LOG_FACTORS = np.log(np.r_[ZOOMS[::-1], 1 / ZOOMS[1:]])
# Each zoom describes a window of at most this side, after downsampling.
_MAX_SIDE_PX = 64 * CELL_PX
# JPEG compression alone can look like a factor of 0.75.
_MIN_FACTOR, _MAX_FACTOR = 0.7, 1.33
# A close match counts if the distance falls this steeply from 1, per unit of log factor. Finer or
# coarser specimens of one material give shallower minima.
_MAX_CLOSE_DISTANCE, _MIN_SLOPE, _SUFFICIENT_DROP = 0.18, 0.09, 0.075
# A looser match must be this many times better than any near 1.
_MAX_LOOSE_DISTANCE, _MIN_DISTANCE_RATIO = 0.4, 1.8


def iter_zoomed_textures(
    image: Floats, cells: Cells, mask: Mask, zoom: float = 1
) -> Iterator[tuple[Floats, Floats]]:
    """Yield the descriptors at each of `ZOOMS[1:]` times `zoom`, without and with added noise.

    `cells` and `mask` span `image`. Downsampling removes sensor noise, and a microscope does not.
    """
    noise, pixel_mask = estimate_noise(cells, mask), resize_labels(mask, image.shape)
    centre = np.median(np.argwhere(mask), axis=0) * image.shape / mask.shape
    for factor in ZOOMS[1:]:
        total_zoom = min(factor * zoom, 1)
        lengths = np.minimum(_MAX_SIDE_PX / total_zoom, image.shape).astype(int)
        starts = (centre - lengths / 2).clip(0, image.shape - lengths).astype(int)
        box = tuple(map(slice, starts, starts + lengths, strict=True))
        window = measure_cells(image[box], total_zoom)
        window_mask = select_cells(pixel_mask[box], window.levels.shape)
        yield (
            textures.describe_textures(window, window_mask),
            textures.describe_textures(add_noise(window, noise * (1 - factor**2)), window_mask),
        )


def estimate_magnification(
    image: Floats, cells: Cells, mask: Mask, reference: Floats
) -> float | None:
    """Return the factor if it is clearly not 1. `reference` has the textures at each of `ZOOMS`."""
    descriptors = textures.describe_textures(cells, mask)
    lower = [textures.compute_window_distance(descriptors, x) for x in reference]
    higher = [
        min(textures.compute_window_distance(x, reference[0]) for x in variants)
        for variants in iter_zoomed_textures(image, cells, mask)
    ]
    distances = np.r_[lower[::-1], higher]
    factor, best = _interpolate_minimum(distances), distances.min()
    min_drop = min(_MIN_SLOPE * abs(np.log(factor)), _SUFFICIENT_DROP)
    is_close = best < min(_MAX_CLOSE_DISTANCE, lower[0] - min_drop)
    is_loose = best < min(_MAX_LOOSE_DISTANCE, min(*lower[:2], higher[0]) / _MIN_DISTANCE_RATIO)
    return factor if (is_close or is_loose) and not _MIN_FACTOR < factor < _MAX_FACTOR else None


def _interpolate_minimum(distances: Floats) -> float:
    """Return the factor at the vertex of a parabola through the minimum and its neighbours."""
    index = int(distances.argmin())
    if not 0 < index < len(distances) - 1:
        return float(np.exp(_LOG_FACTORS[index]))
    span = slice(index - 1, index + 2)
    curvature, slope, _ = np.polyfit(_LOG_FACTORS[span], distances[span] ** 2, 2)
    return float(np.exp(-slope / (2 * curvature)))
