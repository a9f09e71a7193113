"""Encode, write and rasterize masks."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from microlake.arrays import UNLABELLED, Floats, Integers, Mask, PhaseMap
from microlake.colours import EXCLUDED_COLOUR, PALETTE, parse_rgb
from microlake.formats.limits import MAX_PIXELS

_MAX_CROSSING_COUNT = MAX_PIXELS // 10


def encode_mask(mask: NDArray[Any]) -> bytes:
    """Encode a bool, uint8 or uint16 `mask` as a lossless PNG. Booleans decode as 0 and 1."""
    import cv2

    if mask.dtype not in (np.bool_, np.uint8, np.uint16):
        raise TypeError(f"mask has dtype {mask.dtype}, but a PNG needs bool, uint8 or uint16.")
    return cv2.imencode(".png", mask.view(np.uint8) if mask.dtype == bool else mask)[1].tobytes()


def decode_mask(data: bytes) -> NDArray[Any]:
    import cv2

    if (mask := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        raise ValueError(f"data ({len(data)} bytes) is not an encoded mask.")
    return mask


def write_indexed_png(path: Path, indices: PhaseMap, pixel_size_um: float | None = None) -> None:
    """Write `indices` as an indexed PNG that shows i as PALETTE[i], and UNLABELLED as grey."""
    image = Image.fromarray(indices)
    # Only index 0 has the first colour, so that every particle differs from the background.
    cycle = [PALETTE[1 + index % (len(PALETTE) - 1)] for index in range(UNLABELLED - 1)]
    image.putpalette(
        b"".join(bytes(parse_rgb(code)) for code in (PALETTE[0], *cycle, EXCLUDED_COLOUR))
    )
    # PNG stores pixels per metre in 32 bits, so the minimum pixel size is 0.23 nm.
    is_storable = pixel_size_um and 1e6 / pixel_size_um < 2**32 - 1
    dpi = (25400 / pixel_size_um,) * 2 if pixel_size_um and is_storable else None
    image.save(path, "PNG", dpi=dpi, compress_level=3)


def rasterize_polygon(points_xy: Floats | Integers, shape: tuple[int, ...]) -> Mask:
    """Mask the pixels whose centre is inside the (n, 2) polygon `points_xy`, by the even-odd rule.

    The centre of pixel [r, c] is (c + 0.5, r + 0.5), as in ImageJ, so the mask has the polygon's
    area on average. Drawing libraries add the boundary, which is 10% of a disc 20 pixels across.
    """
    mask = np.zeros(shape[:2], bool)
    rows, columns = _find_crossings(np.asarray(points_xy, float).reshape(-1, 2), *mask.shape)
    if len(rows):
        top, left = rows.min(), columns.min()
        parity = np.zeros((rows.max() - top + 1, columns.max() - left + 1), np.uint8)
        np.bitwise_xor.at(parity, (rows - top, columns - left), 1)
        interior = np.bitwise_xor.accumulate(parity, axis=1)[:, :-1]
        mask[top : top + interior.shape[0], left : left + interior.shape[1]] = interior
    return mask


def _find_crossings(points: Floats, height: int, width: int) -> tuple[Integers, Integers]:
    """Return the row, and the first column to the right, of each edge-scanline intersection."""
    if not np.isfinite(points).all():
        raise ValueError("an outline has a coordinate that is not a number")
    x, y = points.T - 0.5
    next_x, next_y = np.roll(x, -1), np.roll(y, -1)
    start_row, end_row = np.ceil(np.clip(np.sort([y, next_y], axis=0), 0, height)).astype(np.int64)
    counts = end_row - start_row
    if counts.sum() > _MAX_CROSSING_COUNT:
        raise ValueError(f"an outline crosses pixel rows more than {_MAX_CROSSING_COUNT:,} times")
    edge = np.repeat(np.arange(len(x)), counts)
    rows = start_row[edge] + np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
    crossing_x = x[edge] + (rows - y[edge]) * (next_x - x)[edge] / (next_y - y)[edge]
    return rows, np.ceil(np.clip(crossing_x, 0, width)).astype(np.int64)
