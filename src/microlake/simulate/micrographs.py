"""Light micrographs of an etched two-phase steel, with exact ground truth."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from microlake.arrays import Floats, GreyImage, Integers, PhaseMap

_GRAIN_SIZE_PX = 44
_MEAN_INTENSITY = 0.58
_PHASE_INTENSITIES = (0.66, 0.42)
# Straw and blue, as RGB. Each is scaled to a luma of 1.
_PHASE_TINTS = ((1.2, 1.0, 0.7), (0.8, 1.0, 1.3))
# ITU-R BT.601.
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def simulate_micrograph(
    shape: tuple[int, int], fraction: float, seed: int
) -> tuple[GreyImage, PhaseMap]:
    """Return a uint8 image of `shape` (rows, columns) and its phase map, `fraction` in phase 1.

    Phase 0 is finely mottled, and phase 1 consists of lath packets. Their mean intensity is equal.
    """
    rng = np.random.default_rng(seed)
    grains = _sample_grain_labels(rng, shape)
    phases = _sample_phase_map(rng, grains, fraction)
    laths = _sample_laths(rng, grains)
    texture = np.where(phases == 1, 0.13 * laths, 0.045 * _sample_noise(rng, shape, 1.1))
    intensity = _MEAN_INTENSITY + _etch_grains(rng, texture, grains, phases)
    return _capture_image(rng, intensity), phases


def simulate_grey_level_micrograph(
    shape: tuple[int, int], fraction: float, seed: int
) -> tuple[GreyImage, PhaseMap]:
    """Like `simulate_micrograph`, but the phases differ only by a gain: phase 1 is darker."""
    rng = np.random.default_rng(seed)
    reflectance, phases = _sample_mottled_grains(rng, shape, fraction)
    return _capture_image(rng, reflectance * np.take(_PHASE_INTENSITIES, phases)), phases


def simulate_tinted_micrograph(
    shape: tuple[int, int], fraction: float, seed: int
) -> tuple[NDArray[np.uint8], PhaseMap]:
    """Like `simulate_micrograph`, but RGB (rows, columns, 3), as after a tint etch.

    Phase 0 is straw and phase 1 is blue. Their luma and their texture are equal.
    """
    rng = np.random.default_rng(seed)
    reflectance, phases = _sample_mottled_grains(rng, shape, fraction)
    tints = np.array(_PHASE_TINTS) / np.dot(_PHASE_TINTS, _LUMA_WEIGHTS)[:, None]
    return _capture_image(rng, _MEAN_INTENSITY * reflectance[..., None] * tints[phases]), phases


def _sample_mottled_grains(
    rng: Generator, shape: tuple[int, int], fraction: float
) -> tuple[Floats, PhaseMap]:
    """Return a texture with a mean of 1 in both phases, and the phase map."""
    grains = _sample_grain_labels(rng, shape)
    phases = _sample_phase_map(rng, grains, fraction)
    texture = _etch_grains(rng, 0.045 * _sample_noise(rng, shape, 1.1), grains, phases)
    return 1 + texture / _MEAN_INTENSITY, phases


def _etch_grains(rng: Generator, texture: Floats, grains: Integers, phases: PhaseMap) -> Floats:
    """Add an offset per grain and dark boundaries to `texture`, and subtract each phase's mean."""
    texture = texture + rng.normal(0, 0.02, int(grains.max()) + 1)[grains]
    boundaries = cv2.morphologyEx(grains.astype(np.float32), cv2.MORPH_GRADIENT, np.ones((3, 3)))
    texture -= 0.1 * (boundaries > 0)
    for phase in np.unique(phases):
        texture[phases == phase] -= texture[phases == phase].mean()
    return texture


def _capture_image(rng: Generator, intensity: Floats) -> NDArray[np.uint8]:
    """Apply uneven illumination, blur and noise to `intensity` (rows, columns[, 3]) in 0..1."""
    illumination = 1 + 0.015 * _sample_noise(rng, intensity.shape[:2], 120)
    if intensity.ndim == 3:
        illumination = illumination[..., None]
    image = cv2.GaussianBlur(intensity * illumination, (0, 0), 0.7)
    image = image + rng.normal(0, 0.008, intensity.shape)
    return np.asarray(np.round(255 * image.clip(0, 1)), np.uint8)


def _sample_noise(rng: Generator, shape: tuple[int, ...], radius_px: float) -> Floats:
    """Return smooth noise of about unit variance, with features of about `radius_px`."""
    coarse = rng.standard_normal([int(size / (2 * radius_px)) + 2 for size in shape])
    return np.asarray(cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC), float)


def _sample_grain_labels(rng: Generator, shape: tuple[int, int]) -> Integers:
    """Return each pixel's grain index: Voronoi cells with warped boundaries."""
    from scipy.spatial import KDTree

    centres = rng.random((max(2, shape[0] * shape[1] // _GRAIN_SIZE_PX**2), 2)) * shape
    warp = [2.5 * _sample_noise(rng, shape, 12) + 0.6 * _sample_noise(rng, shape, 3) for _ in shape]
    points = np.moveaxis(np.indices(shape) + np.array(warp), 0, -1)
    return np.asarray(KDTree(centres).query(points)[1])


def _sample_phase_map(rng: Generator, grains: Integers, fraction: float) -> PhaseMap:
    """Assign clusters of `grains` to phase 1 up to `fraction`, the last grain only in part."""
    if not 0 <= fraction <= 1:
        raise ValueError(f"fraction is {fraction}. Pass a value from 0 to 1.")
    labels = grains.ravel()
    noise_sums = np.bincount(labels, _sample_noise(rng, grains.shape, _GRAIN_SIZE_PX).ravel())
    priority = noise_sums / np.maximum(np.bincount(labels), 1)
    order = np.lexsort((_sample_noise(rng, grains.shape, _GRAIN_SIZE_PX).ravel(), priority[labels]))
    phases = np.zeros(labels.size, np.uint8)
    phases[order[: round(fraction * labels.size)]] = 1
    return phases.reshape(grains.shape)


def _sample_laths(rng: Generator, grains: Integers) -> Floats:
    """Return bright and dark streaks from about -1 to 1, with one orientation per grain."""
    grain_count = int(grains.max()) + 1
    angle = rng.uniform(0, np.pi, grain_count)[grains]
    width_px = rng.uniform(2.2, 3.8, grain_count)[grains]
    rows, columns = np.indices(grains.shape)
    along = (columns * np.cos(angle) + rows * np.sin(angle)) / 26
    across = (rows * np.cos(angle) - columns * np.sin(angle)) / width_px
    across += 0.25 * _sample_noise(rng, grains.shape, 5)
    map_x, map_y = along.astype(np.float32), across.astype(np.float32)
    noise = rng.standard_normal((256, 256))
    streaks = cv2.remap(noise, map_x, map_y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)
    return np.asarray(np.tanh(1.6 * streaks) + 0.2 * _sample_noise(rng, grains.shape, 1.1))
