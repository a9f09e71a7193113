"""Detect what an instrument draws over a micrograph: data bars, and scale bars with their text.

Overlays are uniform, axis-aligned and sharp-edged. A specimen is rarely all three.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from microlake.arrays import GreyImage, Mask
from microlake.formats.media.boxes import (
    Box,
    Uint8Image,
    convert_to_uint8,
    enclose_boxes,
    label_components,
)

_MIN_IMAGE_SIZE_PX = 32
_MAX_BAR_FRACTION = 0.4  # Of the image height.
_RINGING, _RINGING_ROWS = 6, 8  # JPEG ringing near an edge: grey levels, and extent in rows.
_MIN_CONTRAST = 35  # Grey levels between text and its background.
_SEGMENT_COUNT = 24  # Per row. Their means suppress texture, and nearly all must show a step.
_MAX_SCALE_BARS = 3  # More horizontal bars than this are a pattern in the specimen.


def find_overlays(image: GreyImage, data_bar_rows: int) -> list[Box]:
    """Return the regions of `image` that are not specimen. `data_bar_rows` is from its tags."""
    height, width = image.shape
    image = convert_to_uint8(image)
    bottom = height - (data_bar_rows or _measure_data_bar(image, should_have_text=False))
    top = _measure_data_bar(image[:bottom][::-1])
    transposed = np.asarray(cv2.transpose(image[top:bottom]), np.uint8)
    right = width - _measure_data_bar(transposed)
    left = _measure_data_bar(transposed[:right][::-1])
    margins = [
        Box(0, 0, top, width),
        Box(bottom, 0, height, width),
        Box(top, 0, bottom, left),
        Box(top, right, bottom, width),
    ]
    bars = _find_scale_bars(np.ascontiguousarray(image[top:bottom, left:right]))
    vertical = [Box(x0, y0, x1, y1) for y0, x0, y1, x1 in _find_scale_bars(transposed[left:right])]
    bars += [box for box in vertical if not any(map(box.has_overlap, bars))]
    data_bars = [box for box in margins if box.height > 0 and box.width > 0]
    return data_bars + [box.add_offset(top, left) for box in bars]


def _measure_data_bar(image: Uint8Image, should_have_text: bool = True) -> int:
    """Return the height in rows of the data bar along the bottom of `image`, or 0."""
    if min(image.shape) < _MIN_IMAGE_SIZE_PX:
        return 0
    return _measure_opaque_bar(image, should_have_text) or _measure_translucent_bar(image)


def _match_colour(image: Uint8Image, colour: int, tolerance: int) -> Mask:
    return (image >= max(colour - tolerance, 0)) & (image <= min(colour + tolerance, 255))


def _compute_mode(image: Uint8Image) -> int:
    return int(np.bincount(image.ravel(), minlength=1).argmax())


def _measure_opaque_bar(image: Uint8Image, should_have_text: bool) -> int:
    strip = image[-int(len(image) * _MAX_BAR_FRACTION) - _RINGING_ROWS :]
    # Fast rejection from 64 columns: most strips have no row that is even half uniform.
    sample = np.sort(strip[:, np.linspace(0, strip.shape[1] - 1, 64, dtype=int)], axis=1)
    if np.min(sample[:, 40] - sample[:, 23]) > 2 * _RINGING:
        return 0
    colours = np.array([_compute_mode(row) for row in strip], np.int16)
    distance = np.abs(strip - colours[:, np.newaxis])
    for tolerance in (0, _RINGING):
        is_uniform = np.mean(distance <= tolerance, axis=1) >= 0.8
        for row in np.flatnonzero(is_uniform[_RINGING_ROWS:-5]) + _RINGING_ROWS:
            edge = _refine_edge(strip, int(row))
            is_edge = np.mean(_match_colour(strip[edge - 1], int(colours[row]), tolerance)) < 0.5
            if is_edge and _is_data_bar(strip[:edge], strip[edge:], tolerance, should_have_text):
                return len(strip) - edge
    return 0


def _measure_translucent_bar(image: Uint8Image) -> int:
    """Detect a brightness step along a whole row, with text of the opposite polarity below it."""
    strip = image[-int(len(image) * _MAX_BAR_FRACTION) - 2 :]
    segment_means = cv2.resize(strip, (_SEGMENT_COUNT, len(strip)), interpolation=cv2.INTER_AREA)
    steps = np.diff(segment_means.astype(np.int16), axis=0)
    for sign, text_colour in ((-1, 255), (1, 0)):
        min_steps = np.quantile(sign * steps, 0.1, axis=1)
        row = int(min_steps.argmax())
        is_sharp = min_steps[row] >= max(2 * _RINGING, 3 * np.median(np.abs(steps[row - 1])))
        band = strip[row + 1 :]
        above = image[-2 * len(band) : -len(band)]
        # Below the edge of a lamella, the previous brightness returns.
        is_bar = is_sharp and sign * (np.median(band) - np.median(above)) >= min_steps[row] / 2
        if is_bar and _has_text(_match_colour(band, text_colour, _MIN_CONTRAST)):
            return len(band)
    return 0


def _has_text(mask: Mask) -> bool:
    """Return True if `mask` has several components of a glyph's size, and little else."""
    glyph_count = sum(box.top > 0 and area >= 6 for box, area in label_components(mask)[1])
    return glyph_count >= 5 and bool(mask.mean() < 0.25)


def _refine_edge(strip: Uint8Image, row: int) -> int:
    """Return `row`, or a much sharper step just above it: JPEG ringing hides a bar's first rows."""
    rows = strip[row - _RINGING_ROWS : row + 1].astype(np.int16)
    steps = np.median(np.abs(np.diff(rows, axis=0)), axis=1)
    is_sharper = steps.max() >= 2 * steps[-1] + _RINGING
    if is_sharper and np.median(np.abs(rows[steps.argmax() + 1 :] - rows[-1])) <= _RINGING:
        return int(row - _RINGING_ROWS + 1 + steps.argmax())
    return row


def _find_flat_pixels(image: Uint8Image) -> Mask:
    """Mark the pixels that equal their left neighbour."""
    return np.pad(image[:, 1:] == image[:, :-1], ((0, 0), (1, 0)))


def _is_data_bar(
    above: Uint8Image, band: Uint8Image, tolerance: int, should_have_text: bool
) -> bool:
    colour = _compute_mode(band)
    background, is_flat = _match_colour(band, colour, tolerance), _find_flat_pixels(band)
    # Specimen rows below a line are neither background nor flat. A few may lie below a real bar.
    specimen_rows = np.sum((background.mean(axis=1) < 0.2) & (is_flat.mean(axis=1) < 0.5))
    if background.mean() < 0.5 or specimen_rows > max(4, len(band) // 4):
        return False
    # Glyphs start below the edge, whereas a bright part of the specimen would cross it.
    _, components = label_components(~_match_colour(band, colour, 2 * _MIN_CONTRAST))
    glyph_count = sum(box.top > 0 for box, _ in components)
    step = np.median(np.abs(above[-1].astype(np.int16) - band[0]))
    if glyph_count >= 5 and (tolerance == 0 or step > _RINGING):
        return True
    # A band without text may be the empty margin of a scan, unless it borders a textured field.
    is_textured = _find_flat_pixels(above[-4:]).mean() < 0.6
    has_sharp_edge = step > _MIN_CONTRAST // 2 and is_flat.mean() > 0.75
    return bool(not should_have_text and has_sharp_edge and (is_textured or glyph_count))


def _find_scale_bars(image: Uint8Image) -> list[Box]:
    if min(image.shape) < _MIN_IMAGE_SIZE_PX:
        return []
    boxes: list[Box] = []
    for mask in (image >= 240, image <= 15, _find_flat_pixels(image)):
        for bar in _find_thin_rectangles(mask):
            if _is_distinct_bar(image, bar) and not any(map(bar.has_overlap, boxes)):
                boxes.append(_include_caption(image, bar))
                if len(boxes) > _MAX_SCALE_BARS:
                    return []
    return boxes


def find_horizontal_bars(image: Uint8Image) -> list[Box]:
    """Return the white or black horizontal bars in `image`, without their captions."""
    bars = (bar for mask in (image >= 225, image <= 25) for bar in _find_thin_rectangles(mask))
    return [bar for bar in bars if _is_distinct_bar(image, bar)]


def _find_thin_rectangles(mask: Mask) -> Iterator[Box]:
    """Yield long, filled, horizontal rectangles. A morphological opening removes their ticks."""
    height, width = mask.shape
    kernel = np.ones((1, max(20, width // 32) | 1), np.uint8)
    runs = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, kernel).view(np.bool_)
    for box, area in label_components(runs)[1] if runs.any() else ():
        is_thin = 4 * box.height <= box.width <= 0.7 * width and box.height <= max(10, height // 20)
        is_noise = box.height == 1 and box.width < 48
        is_inside = box.top >= 2 and box.bottom <= height - 2
        if is_thin and not is_noise and is_inside and area >= 0.85 * box.height * box.width:
            yield box


def _is_distinct_bar(image: Uint8Image, bar: Box) -> bool:
    """Return True if `bar` is uniform, and both of its long edges are steps."""
    top, left, bottom, right = bar
    colour = int(np.median(bar.crop_image(image)))
    # An inclined lamella has short horizontal runs, and continues in the adjacent rows.
    adjacent = _match_colour(image[[top - 1, bottom], left:right], colour, _MIN_CONTRAST)
    if bar.width < 64 and bar.height < 4 and adjacent.mean(axis=1).max() > 0.1:
        return False
    inside = _match_colour(bar.crop_image(image), colour, _RINGING + 2)
    outside = _match_colour(image[[top - 2, bottom + 1], left:right], colour, _MIN_CONTRAST // 2)
    return bool(inside.mean() > 0.7 and outside.mean(axis=1).max() < 0.3)


def _include_caption(image: Uint8Image, bar: Box) -> Box:
    """Extend `bar` to its background panel, or else to the nearby glyphs of its colour."""
    caption = _find_panel(image, bar) or _find_glyphs(image, bar)
    return enclose_boxes(bar, *caption).add_margin(3, 3, image.shape)


def _find_panel(image: Uint8Image, bar: Box) -> list[Box]:
    border = np.s_[[bar.top - 2, bar.bottom + 1], bar.left : bar.right]
    colour = int(np.median(image[border]))
    if np.mean(_match_colour(image[border], colour, _RINGING)) < 0.7:
        return []
    labels, components = label_components(_match_colour(image, colour, _RINGING))
    box, area = components[np.bincount(labels[border].ravel())[1:].argmax()]
    box_area = box.height * box.width
    return [box] if 0.5 * box_area < area and box_area < 0.2 * image.size else []


def _find_glyphs(image: Uint8Image, bar: Box) -> list[Box]:
    colour = int(np.median(bar.crop_image(image)))
    margin_px = max(4 * bar.height, len(image) // 10, 30)
    region = bar.add_margin(margin_px, margin_px // 2, image.shape)
    window = region.crop_image(image)
    # A bright specimen comes close to the bar's colour, but only glyphs match it exactly.
    labels, components = label_components(_match_colour(window, colour, _MIN_CONTRAST // 2))
    counts = np.bincount(labels[_match_colour(window, colour, 2)], minlength=len(components) + 1)
    return [
        box.add_offset(region.top, region.left)
        for (box, area), match_count in zip(components, counts[1:].tolist(), strict=True)
        if match_count >= max(2, 0.15 * area)
    ]
