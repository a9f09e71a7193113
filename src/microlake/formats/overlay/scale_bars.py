"""Find the horizontal scale bar that belongs to a label, and measure its length."""

from itertools import product

import cv2
import numpy as np

from microlake.arrays import Floats, Mask
from microlake.formats.media.boxes import Box, Uint8Image, enclose_boxes, label_components

# Grey levels between a bar and its background.
_MIN_CONTRAST = 20
# Between a bar and its label, in label heights.
MAX_LABEL_DISTANCE = 1.5


def is_text_bright(label: Uint8Image) -> bool:
    """Return True if the text in `label` is brighter than its background, the median level."""
    # The margin of the box may lie outside the filled rectangle on which the text is drawn.
    rows, columns = label.shape[0] // 5, label.shape[1] // 10
    inner = label[rows : label.shape[0] - rows, columns : label.shape[1] - columns]
    low, middle, high = np.quantile(inner, [0.02, 0.5, 0.98])
    return bool(high - middle >= middle - low)


def measure_bar(image: Uint8Image, label: Box) -> float | None:
    """Return the subpixel length in px of the bar next to `label`, or None if there is none."""
    margin_px = round((MAX_LABEL_DISTANCE + 1) * label.height)
    first_row = max(label.top - margin_px, 0)
    strip = image[first_row : label.bottom + margin_px]
    if not is_text_bright(label.crop_image(image)):
        strip = 255 - strip
    bar = _find_bar(strip, label.add_offset(-first_row, 0))
    return None if bar is None else _measure_length(strip, bar)


def _mask_bars(strip: Uint8Image, label: Box) -> Mask:
    """Mask the thin horizontal lines that match the highest-contrast one near `label` in level."""
    height = label.height
    # Without padding, the gap between a dark text background and the border would be a ridge.
    padded = np.pad(strip, ((height, height), (0, 0)), "edge")
    ridges = cv2.morphologyEx(padded, cv2.MORPH_TOPHAT, np.ones((height | 1, 1), np.uint8))
    kernel = np.ones((1, max(2 * height // 3, 12) | 1), np.uint8)
    contrasts = cv2.morphologyEx(ridges[height:-height], cv2.MORPH_OPEN, kernel)
    levels = cv2.morphologyEx(strip, cv2.MORPH_OPEN, kernel)
    nearby = np.s_[:, max(label.left - 2 * height, 0) : label.right + 2 * height]
    peak_index = contrasts[nearby].argmax()
    contrast, foreground = int(contrasts[nearby].max()), int(levels[nearby].flat[peak_index])
    # The background may vary along a bar, but its level does not.
    is_line = (levels > foreground - min(0.4 * contrast, 25)) & (contrasts > 0.15 * contrast)
    return np.asarray(is_line & (contrast >= _MIN_CONTRAST))


def _find_bar(strip: Uint8Image, label: Box) -> Box | None:
    """Return the bright, thin, horizontal rectangle that is nearest to `label`."""
    bars = [
        bar
        for bar, area in label_components(_mask_bars(strip, label))[1]
        if bar.width >= 3 * bar.height and area >= 0.6 * bar.width * bar.height
    ]
    bars = [bar for bar in bars if bar.left > 0 and bar.right < strip.shape[1]]
    bars = [bar for bar in bars if _compute_gap(bar, label) <= MAX_LABEL_DISTANCE * label.height]
    bars = [bar for bar in bars if not _is_part_of_text(strip, bar, label)]
    nearest = min(bars, key=lambda bar: (_compute_gap(bar, label), -bar.width), default=None)
    return _join_halves(bars, label) or nearest


def _compute_gap(bar: Box, label: Box) -> int:
    return -min(*bar.compute_overlap(label), 0)


def _is_part_of_text(strip: Uint8Image, bar: Box, label: Box) -> bool:
    """Return True if `bar` consists of touching serifs: inside `label`, with adjoining strokes."""
    top, left, bottom, right = bar
    foreground = np.median(bar.crop_image(strip))
    adjacent = strip[[max(top - 2, 0), min(bottom + 1, len(strip) - 1)], left:right]
    has_strokes = np.mean(adjacent > 0.8 * foreground + 0.2 * adjacent.min(), axis=1).max() > 0.2
    is_inside = enclose_boxes(bar, label) == label
    return bool(is_inside and has_strokes and bar.width < 0.7 * label.width)


def _join_halves(bars: list[Box], label: Box) -> Box | None:
    """Join two `bars` that lie in the same rows on either side of `label`, if there are any."""
    centre = (label.left + label.right) / 2
    aligned = [bar for bar in bars if label.top <= bar.top and bar.bottom <= label.bottom]
    for first, second in product(aligned, aligned):
        if first.right < centre < second.left and abs(second.top - first.top) <= 1:
            return first._replace(right=second.right)
    return None


def _measure_length(strip: Uint8Image, bar: Box) -> float | None:
    top, left, bottom, right = bar
    # The outer rows of a thick bar are blended with the background.
    inset = bar.height // 4
    length = _measure_profile(strip[top + inset : bottom - inset].mean(axis=0), left, right)
    if length is None:
        return None
    # A line with round caps extends beyond its end points, except in its outer rows.
    outer = [_measure_profile(strip[row].astype(float), left, right) for row in (top, bottom - 1)]
    if (outer_length := max(row_length or length for row_length in outer)) < length - 1:
        return outer_length
    return length - _measure_tick_width(strip, bar)


def _measure_profile(profile: Floats, left: int, right: int) -> float | None:
    start, stop = _locate_edge(profile, left), _locate_edge(profile[::-1], len(profile) - right)
    return None if start is None or stop is None else len(profile) - stop - start


def _locate_edge(profile: Floats, index: int) -> float | None:
    """Return the subpixel position of the rising edge of `profile` near `index`, at half height."""
    foreground = float(np.median(profile[index + 2 : index + 10]))
    outside = profile[max(index - 5, 0) : max(index - 1, 1)]
    background = float(np.median(outside))
    if foreground - background < _MIN_CONTRAST / 2:
        return None
    first = max(index - 2, 0)
    coverage = np.clip((profile[first : index + 3] - background) / (foreground - background), 0, 1)
    return first + float(np.sum(1 - coverage))


def _measure_tick_width(strip: Uint8Image, bar: Box) -> float:
    """Return the width in px of the two end ticks, or 0. A length is between their centres."""
    top, left, bottom, right = bar
    foreground = float(np.median(bar.crop_image(strip)))
    for row in (top - 2, bottom + 1):
        if 0 <= row < len(strip):
            values = strip[row, left:right].astype(float)
            # Sample the background beyond the bar's ends, since the label's fill may lie along it.
            background = np.median(strip[row, [*range(max(left - 4, 0), left), right]])
            is_foreground = values > (foreground + max(background, np.median(values))) / 2
            widths = int(is_foreground.argmin()), int(is_foreground[::-1].argmin())
            if min(widths) > 0 and max(widths) - min(widths) <= 1 and is_foreground.mean() < 0.3:
                return sum(widths) / 2
    return 0.0
