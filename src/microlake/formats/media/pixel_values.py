"""Convert stored pixel values of any bit depth to GreyImage."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microlake.arrays import Floats, GreyImage
from microlake.formats.media.base import Plane

# The white level of unit floats, 8, 12 and 16 bits, and the factors that widen 8 bits to each.
_GAINS = {1.0: (1 / 255,), 255.0: (1.0,), 4095.0: (4095 / 255, 16.0), 65535.0: (257.0, 256.0)}


def render_plane(plane: Plane) -> NDArray[Any]:
    """Return the (rows, columns) luma that a viewer would display, at the stored bit depth."""
    if plane.palette is not None:
        return np.take(_compute_luma(plane.palette[np.newaxis])[0], plane.values, mode="clip")
    if plane.black_level is None:
        return _compute_luma(plane.values)
    if plane.values.dtype == np.bool_:
        return _compute_luma(~plane.values)
    return _compute_luma(np.asarray(plane.black_level - plane.values, plane.values.dtype))


def _compute_luma(pixels: NDArray[Any]) -> NDArray[Any]:
    """Reduce (rows, columns[, samples]) to (rows, columns) by ITU-R BT.601, ignoring alpha."""
    if pixels.dtype == np.bool_:
        pixels = pixels.astype(np.uint8) * np.uint8(255)
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[2] < 3:
        return np.ascontiguousarray(pixels[..., 0])
    red, green, blue = (pixels[..., sample].astype(np.float32) for sample in range(3))
    # Written as a correction to green, so that equal channels are reproduced exactly.
    luma = green + 0.299 * (red - green) + 0.114 * (blue - green)
    return luma if pixels.dtype.kind == "f" else np.rint(luma).astype(pixels.dtype)


def compute_chroma(plane: Plane) -> Floats | None:
    """Return (rows, columns, 2): red and blue minus green, over their sum. None if there is none.

    The values are in -1..1, and do not depend on the gain or the bit depth.
    """
    pixels = plane.values
    if plane.palette is not None:
        pixels = np.take(plane.palette, pixels, axis=0, mode="clip")
    if pixels.ndim == 2 or pixels.shape[2] < 3:
        return None
    red, green, blue = (np.fmax(pixels[..., sample], 0, dtype=np.float32) for sample in range(3))
    chroma = np.dstack([red - green, blue - green])
    if not chroma.any():
        return None
    total = red + green + blue
    # The offset keeps the noise in black areas from looking like colour.
    return np.asarray(chroma / (total + 0.02 * total.mean())[..., None])


def estimate_value_range(images: Iterable[NDArray[Any]]) -> tuple[float, float]:
    """Return the black and white levels of `images`. Files rarely declare the bits in use."""
    low = high = 0.0
    for image in images:
        finite = image[np.isfinite(image)] if image.dtype.kind == "f" else image
        low = min(low, float(finite.min(initial=0)))
        high = max(high, float(finite.max(initial=0)))
    span = high - low
    return low, low + next((white for white in _GAINS if white / 17 < span <= white), span or 1.0)


def normalize_image(image: NDArray[Any], black: float, white: float) -> GreyImage:
    """Scale `black`..`white` to float32 in 0..1. NaN becomes 0."""
    scaled = (image.astype(np.float32) - np.float32(black)) / np.float32(white - black)
    return np.clip(np.fmax(scaled, 0) if image.dtype.kind == "f" else scaled, 0, 1)


def normalize_still(image: NDArray[Any]) -> GreyImage:
    """Return exact uint8 levels if `image` is or was widened from 8 bits, else float32 in 0..1."""
    if image.dtype == np.uint8:
        return image
    black, white = estimate_value_range([image])
    for gain in _GAINS.get(white, ()) if black == 0 else ():
        # A subsample is enough to rule out most images.
        if _is_quantized(image[::7, ::7], gain) and _is_quantized(image, gain):
            return np.asarray(np.rint(image / np.float32(gain)), np.uint8)
    return normalize_image(image, black, white)


@np.errstate(invalid="ignore")
def _is_quantized(image: NDArray[Any], gain: float) -> bool:
    levels = image / np.float32(gain)
    nearest = np.rint(levels)
    tolerance = 0.99 / gain if gain > 1 else 1e-3  # Rounding to integers moves a value by under 1.
    return bool(np.all(np.abs(levels - nearest) < tolerance) and nearest.max() <= 255)
