"""Square crops of an image at any scale, and the compact network's input channels.

Coordinates are ImageJ's: the centre of pixel [row, column] is (column + 0.5, row + 0.5).
"""

import math
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from microlake.arrays import Floats

type Image = NDArray[Any]

KERNEL_3X3 = np.ones((3, 3), np.uint8)
# Detection works best if a particle has this diameter in the resized image.
OPTIMAL_DIAMETER_PX = 26
# A smaller crop contains too little background to segment the particle.
_MIN_CROP_PX = 20
_MAX_SUPERSAMPLING = 5
# The neighbourhood for local brightness and contrast.
_NEIGHBOURHOOD_PX = (81, 81)


class Window(NamedTuple):
    """The centre and side of a square region, in image pixels."""

    x: float
    y: float
    side: float


def build_window(x: float, y: float, area_px: float, radius_px: float) -> Window:
    """Return the crop window of a particle whose farthest point is `radius_px` from its centre."""
    return Window(x, y, max(1.75 * math.sqrt(area_px), 2.5 * radius_px, _MIN_CROP_PX))


def extract_crop(image: Image, window: Window, size: int, transform: Floats | None = None) -> Image:
    """Resample `window` to float32 (size, size), with area averaging and replicated borders.

    `transform` is a 2 x 2 matrix that rotates, mirrors or shears `window` about its centre.
    """
    fine_px = size * (min(math.ceil(window.side / size - 0.1), _MAX_SUPERSAMPLING) or 1)
    linear = (np.eye(2) if transform is None else transform) * (window.side / fine_px)
    centre = np.array([window.x, window.y]) - 0.5
    extent, last = np.abs(linear).sum(axis=1) * fine_px / 2 + 2, np.array(image.shape[::-1]) - 1
    (left, top), (right, bottom) = np.clip([centre - extent, centre + extent], 0, last).astype(int)
    region = image[top : bottom + 1, left : right + 1].astype(np.float32)
    offset = centre - (left, top) - linear.sum(axis=1) * (fine_px - 1) / 2
    matrix, flags = np.column_stack([linear, offset]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    crop = cv2.warpAffine(region, matrix, (fine_px, fine_px), None, flags, cv2.BORDER_REPLICATE)
    return cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA)


def compute_channels(image: Image, is_centred: bool, is_still: bool) -> Image:
    """Return the network's input (4, rows, columns), which is invariant to gain and offset.

    The channels are local contrast, fine detail, the task (the central particle if `is_centred`,
    else all particles) and the source type (in a video, bubbles are not particles).
    """
    channels = np.empty((4, *image.shape), np.float32)
    channels[0], channels[1] = compute_contrast_and_detail(standardize_image(image))
    channels[2] = _build_radial_ramp(len(image)) if is_centred else -1
    channels[3] = 0.5 if is_still else -0.5
    return channels


def compute_contrast_and_detail(image: Image) -> tuple[Image, Image]:
    contrast = normalize_amplitude(image - cv2.blur(image, _NEIGHBOURHOOD_PX), floor=0.05)
    return contrast, normalize_amplitude(image - cv2.blur(image, (7, 7)), floor=0.02)


def standardize_image(image: Image) -> Image:
    """Return `image` as float32 with mean 0 and standard deviation 1."""
    image = image.astype(np.float32, copy=False)
    mean, std = (float(value[0, 0]) for value in cv2.meanStdDev(image))
    # The floor prevents amplifying the rounding errors of a blank image.
    return np.asarray((image - mean) / (std + 1e-4 * abs(mean) + 1e-12))


def resize_image(image: Image, size: list[int]) -> Image:
    """Return `image` as float32 of `size` (columns, rows), with area averaging if it shrinks."""
    method = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(image.astype(np.float32, copy=False), size, interpolation=method)


def normalize_amplitude(signal: Image, floor: float) -> Image:
    """Divide `signal` by its local amplitude plus `floor`, and compress large values."""
    ratio = signal / (cv2.blur(np.abs(signal), _NEIGHBOURHOOD_PX) + floor)
    # This is arcsinh, which NumPy computes five times more slowly without AVX-512.
    return np.asarray(np.copysign(np.log(np.abs(ratio) + np.sqrt(ratio * ratio + 1)), ratio))


@cache
def _build_radial_ramp(size: int) -> Image:
    axis = np.linspace(-1, 1, size, dtype=np.float32)
    return np.asarray(2 - 1.5 * np.hypot(axis, axis[:, None]))
