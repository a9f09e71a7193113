"""Random parameters, textures, backgrounds and the camera model of simulated scenes.

A scene is a float32 image with a background near 1. Functions named `draw_*` modify it in place.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from microlake.arrays import GreyImage

type Scene = NDArray[Any]
type Box = tuple[slice, slice]

TEXTURE_COUNT = 48
_TEXTURE_SIZE_PX = 256


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def keep_or_zero(rng: Generator, keep_probability: float, value: float) -> float:
    return value if rng.random() < keep_probability else 0.0


@cache
def make_noise_texture(seed: int) -> Scene:
    """Return a periodic unit-variance texture with 8 px features. Every sixth `seed` is ridged."""
    rng, size_px = np.random.default_rng(seed), _TEXTURE_SIZE_PX
    frequency = np.hypot(np.fft.fftfreq(size_px)[:, None], np.fft.rfftfreq(size_px))
    gain = (1 + (frequency * rng.uniform(15, 60)) ** 2) ** -rng.uniform(0.7, 2)
    gain *= np.exp(-((frequency * 4) ** 2))
    field = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(size_px, size_px))) * gain)
    if seed % 6 == 0:
        field = np.abs(field) * rng.choice([-1, 1])
    return np.asarray((field - field.mean()) / field.std(), np.float32)


@cache
def make_facet_texture(seed: int) -> Scene:
    """Return constant patches about 25 px wide: Voronoi cells, or quantized smooth noise."""
    rng = np.random.default_rng(seed)
    if seed % 3:
        non_centres = (rng.random((_TEXTURE_SIZE_PX,) * 2) > 0.0015).astype(np.uint8)
        cells = cv2.distanceTransformWithLabels(non_centres, cv2.DIST_L2, 5)[1]
    else:
        smoothed = cv2.GaussianBlur(make_noise_texture(seed), (0, 0), 5)
        cells = np.digitize(smoothed / smoothed.std(), [-1, -0.3, 0.4, 1.1])
    intensities = rng.laplace(0, 0.7, int(cells.max()) + 1).astype(np.float32)
    return np.asarray(intensities[cells.astype(np.intp)])


def compute_offsets(box: Box, x: float, y: float) -> tuple[Scene, Scene]:
    """Return the offsets of the pixel centres in `box` from (`x`, `y`): a row and a column."""
    rows, columns = (np.arange(axis.start, axis.stop, dtype=np.float32) + 0.5 for axis in box)
    return columns[None] - np.float32(x), rows[:, None] - np.float32(y)


def make_box(x: float, y: float, radius_px: float, shape: tuple[int, ...]) -> Box:
    """Return the box within `radius_px` of (`x`, `y`), clipped to `shape` and never empty."""
    top, left = (max(int(centre - radius_px), 0) for centre in (y, x))
    bottom, right = (max(int(centre + radius_px) + 2, 1) for centre in (y, x))
    rows = slice(min(top, shape[0] - 1), min(bottom, shape[0]))
    return rows, slice(min(left, shape[1] - 1), min(right, shape[1]))


def sample_background(
    rng: Generator, shape: tuple[int, int], contrast: float, zoom: float = 1
) -> Scene:
    """Sample uneven illumination, streaks and fine texture with the relative `contrast`."""

    def sample_texture(scale: float, stretch: float = 1) -> Scene:
        centre = tuple(rng.uniform(0, _TEXTURE_SIZE_PX, 2))
        matrix = cv2.getRotationMatrix2D(centre, rng.uniform(0, 360), 1 / scale)
        matrix[0] /= stretch
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        source = make_noise_texture(int(rng.integers(TEXTURE_COUNT)))
        return cv2.warpAffine(source, matrix, shape[::-1], flags=flags, borderMode=cv2.BORDER_WRAP)

    stretch = sample_log_uniform(rng, 1, 5) if rng.random() < 0.5 else 1
    field = sample_texture(zoom * sample_log_uniform(rng, 5, 30)) * rng.uniform(0, 1.2)
    field += sample_texture(zoom * sample_log_uniform(rng, 0.8, 5), stretch) * rng.uniform(0, 0.8)
    if rng.random() < 0.4:
        field += sample_texture(sample_log_uniform(rng, 0.2, 1)) * rng.uniform(0, 0.5)
    return np.asarray(np.exp(contrast * field), np.float32)


@dataclass(frozen=True)
class Camera:
    """Applies blur, noise (relative to the background), 8-bit quantization and JPEG compression."""

    blur_px: float
    noise: float
    # The correlation length of the noise.
    speckle_px: float = 0
    line_noise: float = 0
    black_level: float = 0
    white_level: float = 2
    jpeg_quality: int = 0

    def capture_image(self, scene: Scene, rng: Generator) -> GreyImage:
        signal: Scene = cv2.GaussianBlur(scene, (0, 0), self.blur_px)
        signal += self.noise * _sample_noise(rng, scene.shape, self.speckle_px)
        signal += self.line_noise * rng.standard_normal((len(scene), 1), np.float32)
        signal -= self.black_level
        gain = 255 / (self.white_level - self.black_level)
        image = cv2.convertScaleAbs(np.maximum(signal, 0), alpha=gain)
        if not self.jpeg_quality:
            return image
        jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])[1]
        return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE))


def sample_camera(
    rng: Generator, scene: Scene, noise: float, diameter_px: float, white_level: float
) -> Camera:
    """Sample a camera that resolves particles of `diameter_px`, and clips little of `scene`."""
    max_speckle_px = min(0.7 + diameter_px / 30, 2.5)
    return Camera(
        blur_px=sample_log_uniform(rng, 0.3, min(0.8 + diameter_px / 25, 3)),
        noise=keep_or_zero(rng, 0.95, noise),
        speckle_px=keep_or_zero(rng, 0.35, sample_log_uniform(rng, 0.4, max_speckle_px)),
        line_noise=keep_or_zero(rng, 0.2, noise * rng.uniform(0, 0.5)),
        black_level=keep_or_zero(rng, 0.4, float(scene.min()) * rng.uniform(0.5, 1.05)),
        white_level=white_level,
        jpeg_quality=int(keep_or_zero(rng, 0.55, rng.uniform(35, 95))),
    )


@cache
def _make_noise_pool(size_px: int) -> Scene:
    return np.random.default_rng(0).standard_normal((size_px, size_px), np.float32)


def _sample_noise(rng: Generator, shape: tuple[int, ...], speckle_px: float) -> Scene:
    """Return unit-variance noise. Cropping a cached array is ten times faster than sampling."""
    top, left = rng.integers(512, size=2)
    pool = _make_noise_pool(512 * (max(shape) // 512 + 2))
    noise = pool[top : top + shape[0], left : left + shape[1]]
    if not speckle_px:
        return noise
    noise = cv2.GaussianBlur(noise, (0, 0), speckle_px)
    return np.asarray(noise / noise.std())
