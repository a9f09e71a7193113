"""Read mask files as the integers that they store, never as intensities."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microlake.arrays import Integers
from microlake.errors import BadFileError
from microlake.formats.labels.masks import encode_mask
from microlake.formats.limits import MAX_LABEL_BYTES, check_pixel_count
from microlake.formats.media.registry import read_image_header
from microlake.formats.suffixes import get_suffix

# The value of a transparent pixel. The pixels of an RGB mask have the value 0xRRGGBB.
TRANSPARENT = -(2**31)


class NotAMaskError(BadFileError):
    """A file under labels/ holds intensities, as a micrograph does."""


@dataclass(frozen=True)
class Raster:
    """A mask, compressed so that all masks of a study fit in memory together."""

    size: tuple[int, int]
    # The distinct pixel values, ascending.
    values: tuple[int, ...]
    is_rgb: bool
    # None unless all border pixels are equal.
    border_value: int | None
    # Each pixel's index into `values`.
    index_png: bytes


def read_rasters(path: Path, name: str) -> Iterator[Raster]:
    """Yield the mask in `path`, or one mask per frame of a stack."""
    for pixels in _read_arrays(path, name):
        mask, is_rgb = _convert_to_integers(pixels, name)
        values, indices = _index_values(mask)
        # Adjacent pixels of a mask are mostly equal, even if every particle has its own value.
        is_noisy = len(values) > 16 and np.mean(mask[:, 1:] != mask[:, :-1]) > 0.4
        if is_noisy or len(values) > 2**16:
            raise _make_not_a_mask_error(name, f"has {len(values)} distinct values")
        border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
        border_value = int(border[0]) if np.all(border == border[0]) else None
        index_png = encode_mask(indices.astype(np.uint8 if len(values) <= 256 else np.uint16))
        yield Raster(mask.shape, tuple(values.tolist()), is_rgb, border_value, index_png)


def _make_not_a_mask_error(name: str, reason: str) -> NotAMaskError:
    return NotAMaskError(
        f"{name} {reason}, so it is an image and not a mask. Save the mask as PNG or TIFF, with "
        "one integer per class (ilastik: export Simple Segmentation, not Probabilities)."
    )


def _read_arrays(path: Path, name: str) -> Iterator[NDArray[Any]]:
    if get_suffix(name) == ".npy":
        yield from _split_frames(np.load(path, mmap_mode="r", allow_pickle=False), name)
    elif get_suffix(name) in (".h5", ".hdf5"):
        yield from _split_frames(_read_ilastik_export(path), name)
    else:
        image_file = read_image_header(path, name)
        if image_file.is_lossy:
            raise _make_not_a_mask_error(name, "has lossy JPEG compression")
        if image_file.frame_count != image_file.declared_frame_count:
            raise ValueError("it is truncated")
        if image_file.notes:
            raise ValueError("it has several channels, or pages of several sizes")
        with image_file.open_reader() as read_frame:
            yield from (read_frame(index).values for index in range(image_file.frame_count))


def _read_ilastik_export(path: Path) -> NDArray[Any]:
    import h5py  # type: ignore[import-untyped, unused-ignore]

    with path.open("rb") as file, h5py.File(file) as root:
        # Other link types, and external or virtual datasets, can refer to other files.
        keys = [key for key in root if isinstance(root.get(key, getlink=True), h5py.HardLink)]
        datasets = [root[key] for key in keys if isinstance(root[key], h5py.Dataset)]
        if len(datasets) != 1 or datasets[0].external or datasets[0].is_virtual:
            raise ValueError("it does not contain exactly one dataset")
        if datasets[0].nbytes > MAX_LABEL_BYTES:
            raise ValueError(f"it exceeds the limit of {MAX_LABEL_BYTES:,} uncompressed bytes")
        axes = str(datasets[0].attrs.get("axistags", ""))
        array: NDArray[Any] = np.squeeze(datasets[0][()])
    return array.swapaxes(-1, -2) if 0 <= axes.find('"x"') < axes.find('"y"') else array


def _split_frames(array: NDArray[Any], name: str) -> list[NDArray[Any]]:
    array = np.squeeze(array)
    if array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] <= 4):
        raise _make_not_a_mask_error(name, f"has the shape {array.shape}")
    check_pixel_count(name, *array.shape[-2:])
    return [array] if array.ndim == 2 else list(array)


def _convert_to_integers(pixels: NDArray[Any], name: str) -> tuple[Integers, bool]:
    """Return (rows, columns) integers, and whether they are packed RGB colours."""
    if pixels.dtype.kind == "f":
        pixels = np.nan_to_num(pixels, nan=-1)
        if np.any(pixels != np.rint(pixels)) or np.abs(pixels).max() > 2**53:
            raise _make_not_a_mask_error(name, "has values that are not integers")
    if pixels.ndim == 2:
        return np.asarray(pixels, pixels.dtype if pixels.dtype.kind == "u" else np.int64), False
    channels = np.moveaxis(pixels, -1, 0).astype(np.int64)
    # An alpha channel that is zero everywhere is unused.
    is_opaque = channels[-1] != 0 if len(channels) in (2, 4) and channels[-1].any() else True
    mask = channels[0]
    is_rgb = len(channels) > 2 and bool(np.any((channels[:3] != mask) & is_opaque))
    if is_rgb:
        red, green, blue = channels[:3] >> (8 if channels[:3].max() > 255 else 0)
        mask = red << 16 | green << 8 | blue
    return np.where(is_opaque, mask, TRANSPARENT), is_rgb


def _index_values(mask: Integers) -> tuple[Integers, Integers]:
    """Return the sorted distinct values of `mask`, and each pixel's index into them."""
    if mask.dtype != np.uint8:
        values = np.unique(mask)
        return values, np.searchsorted(values, mask)
    is_present = np.zeros(256, bool)
    is_present[mask] = True
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1).astype(np.uint8)[mask]
