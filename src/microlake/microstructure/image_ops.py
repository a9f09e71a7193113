"""Operations on planes: float32 arrays (rows, columns[, channels]) that span a whole field."""

from collections.abc import Callable

import cv2
import numpy as np
from cv2.typing import MatLike
from numpy.typing import NDArray

from microlake.arrays import Floats

# OpenCV's channel limits per call.
_MAX_RESAMPLE_CHANNELS = 4
_MAX_FILTER_CHANNELS = 128


def _map_channels(
    operation: Callable[[Floats], MatLike], plane: Floats, max_count: int = _MAX_RESAMPLE_CHANNELS
) -> Floats:
    if plane.ndim == 2:
        return np.asarray(operation(plane))
    return stack_channels([np.atleast_3d(operation(x)) for x in split_channels(plane, max_count)])


def split_channels(plane: Floats, max_count: int = _MAX_RESAMPLE_CHANNELS) -> list[Floats]:
    """Split `plane` into contiguous planes of at most `max_count` channels."""
    starts = range(0, plane.shape[2], max_count)
    return [np.ascontiguousarray(plane[..., start : start + max_count]) for start in starts]


def stack_channels(planes: list[Floats]) -> Floats:
    """Return `np.dstack(planes)`, but copy whole pixels, which is faster with few channels."""
    if len(planes) == 1:
        return planes[0]
    pixels = [np.ascontiguousarray(x, np.float32).view(f"V{4 * x.shape[2]}") for x in planes]
    return np.asarray(np.rec.fromarrays(pixels)).view(np.float32)


def resize_plane(plane: Floats, shape: tuple[int, ...]) -> Floats:
    """Downsample by area, or upsample bilinearly, to `shape` (rows, columns)."""
    if plane.shape[:2] == shape[:2]:
        return plane
    method = cv2.INTER_AREA if shape[0] < plane.shape[0] else cv2.INTER_LINEAR
    return _map_channels(lambda x: cv2.resize(x, (shape[1], shape[0]), interpolation=method), plane)


def resize_labels[T: np.generic](labels: NDArray[T], shape: tuple[int, ...]) -> NDArray[T]:
    """Resize `labels` to `shape` (rows, columns) by nearest neighbour."""
    if labels.shape == shape:
        return labels
    rows, columns = (
        ((np.arange(new_length) + 0.5) * old_length / new_length).astype(int)
        for old_length, new_length in zip(labels.shape, shape, strict=True)
    )
    return np.asarray(labels[rows][:, columns])


def downsample_plane(plane: Floats) -> Floats:
    """Return the next level of a Gaussian pyramid, at half the resolution."""
    return np.asarray(cv2.pyrDown(plane))


def scale_shape(shape: tuple[int, ...], factor: float) -> tuple[int, int]:
    return max(1, round(shape[0] * factor)), max(1, round(shape[1] * factor))


def blur_plane(plane: Floats, sigma_px: float) -> Floats:
    def blur_channels(channels: Floats) -> MatLike:
        return cv2.GaussianBlur(channels, (0, 0), sigma_px, borderType=cv2.BORDER_REFLECT)

    return _map_channels(blur_channels, plane, _MAX_FILTER_CHANNELS)


def sample_planes(planes: list[Floats], points: Floats) -> Floats:
    """Interpolate all channels of `planes` at `points` (m, n, 2), x and y from 0 to 1.

    Returns (m * n, channels). Pass a plane that is sampled often through `split_channels` first.
    """
    return stack_channels([_sample_plane(x, points) for x in planes]).reshape(points.size // 2, -1)


def _sample_plane(plane: Floats, points: Floats) -> Floats:
    height, width = plane.shape[:2]
    points_px = cv2.transform(points, np.array([[width, 0, -0.5], [0, height, -0.5]]))

    def remap_channels(x: Floats) -> MatLike:
        return cv2.remap(x, points_px, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    return np.atleast_3d(_map_channels(remap_channels, plane))


def compute_softmax(logits: Floats) -> Floats:
    """Return probabilities along the last axis."""
    # NumPy reduces along a short last axis slowly.
    planes = np.moveaxis(logits, -1, 0).copy()
    exponentials = np.exp(planes - planes.max(axis=0))
    return np.ascontiguousarray(np.moveaxis(exponentials / exponentials.sum(axis=0), 0, -1))
