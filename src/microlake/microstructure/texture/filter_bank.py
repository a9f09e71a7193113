"""A rotation-invariant filter bank over an image pyramid."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from microlake.arrays import Floats
from microlake.microstructure.image_ops import blur_plane, downsample_plane, resize_plane

_INTENSITY_THRESHOLDS = (-1.5, -0.75, 0, 0.75, 1.5)


@dataclass(frozen=True)
class FilterResponses:
    # Four-channel planes, two per octave.
    planes: list[Floats]
    # (*grid, features): responses averaged over each cell.
    cells: Floats


def apply_filter_bank(image: Floats, grid: tuple[int, int], octaves: int = 5) -> FilterResponses:
    """Return the responses of the standardised `image`, per pixel and per cell of `grid`."""
    planes: list[Floats] = []
    cells = []
    for octave in range(octaves):
        smooth = blur_plane(image, 0.8)
        slope, tensor = _compute_gradient(smooth)
        coherence = _compute_coherence(tensor)
        valley, ridge = _compute_hessian_eigenvalues(smooth)
        # A generator, because all responses of a large field would not fit in memory at once.
        pooled = _pool_planes(_generate_responses(smooth, slope, valley, ridge), grid)
        cells += [pooled, np.log(pooled[..., :4] + 0.01), resize_plane(coherence, grid)]
        if octave == 1:
            soft_masks = (((smooth - t) * 2 + 0.5).clip(0, 1) for t in _INTENSITY_THRESHOLDS)
            cells.append(_pool_planes(soft_masks, grid))
        planes += [np.asarray(cv2.merge([smooth, slope, valley, ridge])), coherence]
        image = downsample_plane(image)
    return FilterResponses(planes, np.dstack(cells))


def _generate_responses(
    smooth: Floats, slope: Floats, valley: Floats, ridge: Floats
) -> Iterator[Floats]:
    # The first four are the strengths of edges, all lines, dark lines and bright lines.
    yield slope
    yield valley - ridge
    yield np.maximum(valley, 0)
    yield np.maximum(-ridge, 0)
    # At dark and bright blobs, both eigenvalues have the same sign.
    yield np.maximum(ridge, 0)
    yield np.maximum(-valley, 0)
    yield np.sqrt(slope)
    yield slope * smooth
    yield smooth
    yield np.abs(smooth)


def _compute_gradient(image: Floats) -> tuple[Floats, Floats]:
    """Return its magnitude, and the half-resolution structure tensor (two shears and the trace)."""
    dx, dy = _compute_derivative(image, 1, 0), _compute_derivative(image, 0, 1)
    slope = np.asarray(cv2.magnitude(dx, dy), np.float32)
    shears = downsample_plane(dx * dx - dy * dy), downsample_plane(2 * dx * dy)
    return slope, np.dstack([*shears, downsample_plane(slope * slope)])


def _pool_planes(planes: Iterable[Floats], grid: tuple[int, int]) -> Floats:
    return np.dstack([resize_plane(plane, grid) for plane in planes])


def _compute_derivative(image: Floats, x_order: int, y_order: int) -> Floats:
    scale, border = 2.0 ** (x_order + y_order - 4), cv2.BORDER_REFLECT
    return np.asarray(cv2.Sobel(image, -1, x_order, y_order, scale=scale, borderType=border))


def _compute_hessian_eigenvalues(image: Floats) -> tuple[Floats, Floats]:
    """Return the larger and the smaller eigenvalue at each pixel."""
    dxx, dyy, dxy = (_compute_derivative(image, *orders) for orders in ((2, 0), (0, 2), (1, 1)))
    mean, radius = (dxx + dyy) / 2, cv2.magnitude((dxx - dyy) / 2, dxy)
    return mean + radius, mean - radius


def _compute_coherence(tensor: Floats) -> Floats:
    """Return the coherence and log energy of the structure `tensor`, for two window sizes."""
    channels = []
    for sigma_px in (1, 2.5):
        axial_shear, diagonal_shear, energy = cv2.split(blur_plane(tensor, sigma_px))
        energy += 1e-4
        channels += [cv2.magnitude(axial_shear, diagonal_shear) / energy, np.log(energy)]
    return np.asarray(cv2.merge(channels))
