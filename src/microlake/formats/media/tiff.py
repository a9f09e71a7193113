"""The reader for TIFF stills and stacks, and the writer of calibrated stacks for ImageJ."""

import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffFileError, TiffPage, imwrite

from microlake.errors import BadFileError
from microlake.formats import limits
from microlake.formats.media import tiff_tags
from microlake.formats.media.base import RESAVE_REMEDY, ImageHeader, Plane, PlaneReader
from microlake.formats.media.pixel_values import estimate_value_range

_MAX_CHANNELS = 4
_LOG_FILTER_LOCK = threading.Lock()


@dataclass(frozen=True)
class _Layout:
    frame_count: int
    channel_count: int = 1
    is_channel_major: bool = False

    def get_plane_indices(self, frame: int) -> list[int]:
        """Return the planes of `frame`: all of three channels, as RGB, or else the first."""
        channels = range(3 if self.channel_count == 3 else 1)
        if self.is_channel_major:
            return [channel * self.frame_count + frame for channel in channels]
        return [frame * self.channel_count + channel for channel in channels]


def read_header(path: Path, name: str) -> ImageHeader:
    """Read the tags and count the frames, excluding thumbnails and pyramid levels."""

    def read_plane(tiff: TiffFile, frame: int) -> Plane:
        with _translate_errors(name):
            indices = layout.get_plane_indices(frame)
            if is_contiguous:
                arrays = [_read_contiguous(tiff, index) for index in indices]
            else:
                arrays = [tiff.pages[pages[index]].asarray() for index in indices]
            return _build_plane(tiff.pages[first.index].aspage(), arrays)

    @contextmanager
    def open_reader() -> Iterator[PlaneReader]:
        with _open_tiff(path, name) as tiff:
            yield partial(read_plane, tiff)

    with _open_tiff(path, name) as tiff, _translate_errors(name):
        first, pages, notes = _find_main_pages(tiff, name)
        layout, plane_count = _read_layout(tiff, name, len(pages)), len(pages)
        limits.check_frame_count(name, layout.frame_count)
        # ImageJ stores all planes after the first, and their page headers last or not at all.
        has_few_pages = plane_count < layout.frame_count * layout.channel_count
        if is_contiguous := tiff.is_imagej and first.is_final and has_few_pages:
            plane_count = (tiff.filehandle.size - first.dataoffsets[0]) // first.nbytes
        frames = range(layout.frame_count)
        count = sum(layout.get_plane_indices(frame)[-1] < plane_count for frame in frames)
        if not count:
            raise ValueError("it is cut short")
        if layout.channel_count not in (1, 3):
            notes += (f"{name} has {layout.channel_count} channels, and the first is measured.",)
        is_truncated = not is_contiguous and _is_truncated(tiff, first)
        return ImageHeader(
            height=first.imagelength,
            width=first.imagewidth,
            frame_count=count,
            declared_frame_count=max(layout.frame_count, count + is_truncated),
            open_reader=open_reader,
            calibration=tiff_tags.read_calibration(tiff),
            frame_times=tiff_tags.read_frame_times(tiff, count),
            notes=notes,
            acquisition_time_s=tiff_tags.read_acquisition_time(tiff) if count == 1 else None,
        )


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    """Raise BadFileError for damage, and mute tifffile's log in this thread and its new workers."""
    logger = logging.getLogger("tifffile")
    other_threads = set(threading.enumerate()) - {threading.current_thread()}

    def should_log(record: logging.LogRecord) -> bool:
        return threading.current_thread() in other_threads

    with _LOG_FILTER_LOCK:  # Copy on write: another thread may be iterating over the filters.
        logger.filters = [*logger.filters, should_log]
    try:
        with limits.translate_parser_errors(name, RESAVE_REMEDY):
            yield
    finally:
        with _LOG_FILTER_LOCK:
            logger.filters = [entry for entry in logger.filters if entry is not should_log]


def _open_tiff(path: Path, name: str) -> TiffFile:
    # Read pages only: building a series would open the files that the tags name.
    with _translate_errors(name):
        return TiffFile(path, is_lsm=False, is_ndpi=False, is_scanimage=False)


def _find_main_pages(tiff: TiffFile, name: str) -> tuple[TiffPage, list[int], tuple[str, ...]]:
    """Return the first full-size page, the indices of complete pages of its type, and notes."""
    first, indices, omitted_count = None, [], 0
    for index, page in enumerate(_iter_pages(tiff)):
        limits.check_frame_count(name, index)
        if page.is_reduced and len(tiff.pages) > 1:
            continue
        if first is None:
            first, height = page, page.imagelength
            limits.check_pixel_count(name, height, page.imagewidth)
            limits.check_pixel_count(name, height, page.size // height // _MAX_CHANNELS or 1)
        if (page.shape, page.dtype) != (first.shape, first.dtype):
            omitted_count += 1
        elif _is_complete(page):
            indices.append(index)
    if first is None:
        raise ValueError("it is cut short, or contains no image")
    if first.imagedepth > 1 or first.dtype is None or first.dtype.kind == "c":
        raise ValueError(f"unsupported pixel type {first.dtype} or depth {first.imagedepth}")
    note = f"{name} has pages of another size or type ({omitted_count}), which are left out."
    return first, indices, (note,) if omitted_count else ()


def _iter_pages(tiff: TiffFile) -> Iterator[TiffPage]:
    with suppress(TiffFileError):  # A truncated page header, which `_is_truncated` reports.
        yield from (page.aspage() for page in islice(tiff.pages, limits.MAX_FRAMES + 2))


def _is_complete(page: TiffPage) -> bool:
    ends = list(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
    return bool(ends) and max(ends) <= page.parent.filehandle.size


def _is_truncated(tiff: TiffFile, first_page: TiffPage) -> bool:
    """Return True if the last readable page lacks pixels or points to a further page."""
    try:
        last_page = tiff.pages[len(tiff.pages) - 1].aspage()
    except TiffFileError, IndexError:
        return True
    if last_page.shape != first_page.shape:
        return False
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize)) or not _is_complete(last_page)


def _read_layout(tiff: TiffFile, name: str, page_count: int) -> _Layout:
    size_t, size_z, size_c, is_channel_major = page_count, 1, 1, False
    if metadata := tiff.imagej_metadata:
        size_c, size_z = metadata.get("channels", 1), metadata.get("slices", 1)
        size_t = max(metadata.get("images", 1), page_count) // (size_c * size_z) or 1
    elif tiff.is_ome and page_count > 1:
        pixels = tiff_tags.get_ome_pixels(tiff).attrib
        size_t, size_z, size_c = (int(pixels[f"Size{axis}"]) for axis in "TZC")
        size_c, axes = max(1, size_c // tiff.pages.first.samplesperpixel), pixels["DimensionOrder"]
        is_channel_major = axes.index("C") > axes.index("T" if size_t > 1 else "Z")
    if min(size_t, size_z) > 1 or page_count > size_t * size_z * size_c:
        raise BadFileError(
            f"{name} has several slices or positions per time point. Save one of them as a "
            "stack (ImageJ: Image > Duplicate)."
        )
    # If a script names no axes, its frames are written as channels.
    if size_t * size_z == 1 and size_c > _MAX_CHANNELS:
        return _Layout(size_c)
    return _Layout(size_t * size_z, size_c, is_channel_major)


def _read_contiguous(tiff: TiffFile, plane_index: int) -> NDArray[Any]:
    page = tiff.pages.first
    tiff.filehandle.seek(page.dataoffsets[0] + plane_index * page.nbytes)
    dtype = np.dtype(page.dtype).newbyteorder(tiff.byteorder)
    return tiff.filehandle.read_array(dtype, page.size).reshape(page.shape)


def _build_plane(page: TiffPage, arrays: list[NDArray[Any]]) -> Plane:
    if len(arrays) > 1 and arrays[0].ndim == 2:
        return Plane(np.dstack(arrays))
    values = np.moveaxis(arrays[0], 0, -1) if page.axes.startswith("S") else arrays[0]
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        bit_depth = page.bitspersample
        black_level = estimate_value_range([values])[1] if bit_depth > 8 else 2**bit_depth - 1
        return Plane(values, black_level=black_level)
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        shift = 8 if page.colormap.max() > 255 else 0  # TIFF specifies 16 bits; some writers use 8.
        return Plane(values, (page.colormap.T >> shift).astype(np.uint8))
    if page.photometric == PHOTOMETRIC.SEPARATED:
        raise ValueError("unsupported colour space CMYK")
    is_luma_first = page.photometric in (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB)
    is_decoded_to_rgb = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    return Plane(values[..., 0] if is_luma_first and not is_decoded_to_rgb else values)


def write_stack(
    path: Path,
    frames: Iterable[NDArray[Any]],
    frame_count: int,
    pixel_size_um: float | None,
    frame_interval_s: float | None,
    pixel_aspect: float = 1,
) -> None:
    """Stream `frames` (uint8, uint16, float32, or bool as 0 and 255) to an ImageJ TIFF."""
    planes = (frame * np.uint8(255) if frame.dtype == np.bool_ else frame for frame in frames)
    first_plane = next(planes)
    metadata: dict[str, str | float] = {"axes": "TYXS"[: first_plane.ndim + 1]}
    if pixel_size_um:
        metadata["unit"] = "micron"
    if frame_interval_s:
        metadata["finterval"] = frame_interval_s
    pixels_per_unit = 1 / (pixel_size_um or 1)
    imwrite(
        path,
        chain([first_plane], planes),
        shape=(frame_count, *first_plane.shape),
        dtype=first_plane.dtype,
        imagej=True,
        compression="zlib",
        resolution=(pixels_per_unit / pixel_aspect, pixels_per_unit),
        metadata=metadata,
    )
