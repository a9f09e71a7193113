"""Random augmentations of square training crops."""

import cv2
import numpy as np
from numpy.random import Generator

from microlake.arrays import Floats
from microlake.particles.crops import Image


def draw_transform(rng: Generator, is_upright: bool = False) -> Floats:
    """Draw a rotation, reflection and stretch (2, 2). Half are axis-aligned, as in inference."""
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.5 else rng.integers(4) * np.pi / 2
    angle, mirror = (rng.normal(0, 0.3), 1) if is_upright else (angle, rng.choice([-1, 1]))
    cos, sin, stretch = np.cos(angle), np.sin(angle), rng.lognormal(0, 0.05)
    return np.asarray(np.array([[cos, -sin], [sin, cos]]) * [mirror * stretch, 1 / stretch])


def degrade_image(image: Image, rng: Generator) -> Image:
    """Apply a random gamma, and sometimes a lower resolution or noise."""
    size = len(image)
    image = cv2.normalize(image, image, 0.05, 1, cv2.NORM_MINMAX) ** rng.lognormal(0, 0.25)
    if rng.random() < 0.3:
        reduced_size = int(size * rng.uniform(0.3, 0.9))
        image = cv2.resize(image, (reduced_size, reduced_size), interpolation=cv2.INTER_AREA)
    if rng.random() < 0.4:
        image += rng.standard_normal(image.shape, np.float32) * rng.uniform(0, 0.3) * image.std()
    return cv2.resize(image, (size, size))


def add_shading(image: Image, rng: Generator) -> Image:
    return np.asarray((image - image.min()) * np.exp(0.3 * _draw_smooth_noise(rng, 4, len(image))))


def warp_layers(layers: list[Image], rng: Generator, centre: Floats, radius: float) -> list[Image]:
    """Apply one elastic warp to all `layers`, which shrinks or enlarges the object at `centre`."""
    size, border = len(layers[0]), cv2.BORDER_REPLICATE
    axis = np.arange(size, dtype=np.float32)
    dx, dy = axis[None] - float(centre[0]), axis[:, None] - float(centre[1])
    strength = float(np.clip(rng.normal(0.1, 0.3), -0.3, 0.8))
    gain = strength * np.exp(-np.minimum((dx * dx + dy * dy) / (2.4 * float(radius) ** 2), 30))
    x = axis[None] + gain * dx + size / 64 * _draw_smooth_noise(rng, 5, size)
    y = axis[:, None] + gain * dy + size / 64 * _draw_smooth_noise(rng, 5, size)
    return [cv2.remap(layer, x, y, cv2.INTER_LINEAR, borderMode=border) for layer in layers]


def _draw_smooth_noise(rng: Generator, knot_count: int, size: int) -> Image:
    """Return noise (size, size) of about unit variance."""
    coarse = rng.standard_normal((knot_count, knot_count), np.float32)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)
