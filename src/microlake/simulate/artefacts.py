"""Preparation and imaging artefacts, added to a uint8 micrograph, with exact ground truth."""

import cv2
import numpy as np
from numpy.random import Generator

from microlake.arrays import Floats, GreyImage, Mask


def add_resin(
    image: GreyImage, fraction: float, brightness: float, seed: int, filler_contrast: float = 0.05
) -> tuple[GreyImage, Mask]:
    """Replace `fraction` of `image` by resin, beyond a wavy specimen edge at a random angle.

    `brightness` is relative to the mean of `image`, and `filler_contrast` to the resin's level.
    """
    rng = np.random.default_rng(seed)
    mask = _sample_half_plane(rng, image.shape, fraction)
    filler = cv2.GaussianBlur(rng.standard_normal(image.shape, np.float32), (0, 0), 3)
    resin = brightness * image.mean() * (1 + filler_contrast * filler / filler.std())
    return _blend_images(image, resin + rng.normal(0, 2, image.shape), mask, 1.5), mask


def add_blur(
    image: GreyImage, fraction: float, sigma_px: float, seed: int
) -> tuple[GreyImage, Mask]:
    """Defocus `fraction` of `image` on one side. The sensor noise stays sharp."""
    rng = np.random.default_rng(seed)
    mask = _sample_half_plane(rng, image.shape, fraction)
    blurred = cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma_px)
    return _blend_images(image, blurred + rng.normal(0, 1.5, image.shape), mask, 6), mask


def add_scratch(
    image: GreyImage, width_px: float, gain: float, seed: int
) -> tuple[GreyImage, Mask]:
    """Multiply `image` by `gain` along a straight line that crosses it near its centre."""
    rng = np.random.default_rng(seed)
    offsets_px = _sample_offsets(rng, image.shape) - rng.uniform(-0.25, 0.25) * min(image.shape)
    mask = np.abs(offsets_px) <= width_px / 2
    return _blend_images(image, gain * image.astype(np.float32), mask, 0.7), mask


def change_magnification(image: GreyImage, factor: float, seed: int) -> GreyImage:
    """Resample `image` by `factor`, add sensor noise, and crop it to at most its former shape."""
    height, width = image.shape
    visible = image[: int(height / factor), : int(width / factor)]
    method = cv2.INTER_CUBIC if factor > 1 else cv2.INTER_AREA
    resized = cv2.resize(visible, None, fx=factor, fy=factor, interpolation=method)
    return _quantize_image(resized + np.random.default_rng(seed).normal(0, 1.5, resized.shape))


def _sample_offsets(rng: Generator, shape: tuple[int, ...]) -> Floats:
    """Return each pixel's signed distance from a line through the centre, at a random angle."""
    angle = rng.uniform(0, 2 * np.pi)
    rows, columns = (np.arange(length) - length / 2 for length in shape)
    return np.asarray(rows[:, None] * np.sin(angle) + columns * np.cos(angle))


def _sample_half_plane(rng: Generator, shape: tuple[int, ...], fraction: float) -> Mask:
    waves = cv2.resize(rng.standard_normal((6, 6)), shape[::-1], interpolation=cv2.INTER_CUBIC)
    offsets_px = _sample_offsets(rng, shape) + 0.015 * min(shape) * waves
    return np.asarray(offsets_px <= np.quantile(offsets_px[::4, ::4], fraction))


def _blend_images(image: GreyImage, artefact: Floats, mask: Mask, sigma_px: float) -> GreyImage:
    weight = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), sigma_px)
    return _quantize_image(image + weight * (artefact - image))


def _quantize_image(values: Floats) -> GreyImage:
    return np.asarray(np.rint(values.clip(0, 255)), np.uint8)
