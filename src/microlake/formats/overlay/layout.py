"""Locate the lines of text in a video's frames."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations

import cv2
import numpy as np

from microlake.arrays import Mask
from microlake.formats.media.boxes import Box, Uint8Image, enclose_boxes
from microlake.formats.overlay.ocr import detect_text
from microlake.threads import map_parallel

# Each level of the image pyramid is searched for lines with a height in this range.
_MIN_LINE_HEIGHT_PX, _MAX_LINE_HEIGHT_PX = 6, 22
# Grey levels by which a stroke exceeds its surroundings.
_STROKE_CONTRASTS = (22, 45, 90)
_MAX_REGION_COUNT = 8
_MAX_LINE_COUNT = 24
# A region that covers a larger fraction of the frame is mostly clutter, not text.
_MAX_TEXT_AREA_FRACTION = 0.15


def find_text_regions(images: Sequence[Uint8Image]) -> list[Box]:
    """Return the regions that resemble text in at least two `images`, without running OCR."""
    candidates = map_parallel(_find_line_candidates, images)
    persistent = {
        box
        for boxes, other_boxes in combinations(candidates, 2)
        for box in boxes
        if any(_is_same_line(box, other) for other in other_boxes)
    }
    shape = images[0].shape
    # The margin leaves room for a number that gains digits, and for context.
    padded = [box.add_margin(2 * box.height, 4 * box.height, shape) for box in persistent]
    regions = merge_boxes(padded, Box.has_overlap)
    return regions if len(regions) <= _MAX_REGION_COUNT else [Box(0, 0, *shape)]


def find_text_lines(images: Sequence[Uint8Image], regions: Sequence[Box]) -> list[Box]:
    """Return one box per line of text in `regions`, enclosing that line in all `images`."""
    detected = map_parallel(lambda region: _detect_lines_in_frames(images, region), regions)
    boxes = [box for lines in detected for box in lines]
    return sorted(merge_boxes(boxes, _is_same_line))[:_MAX_LINE_COUNT]


def _detect_lines_in_frames(images: Sequence[Uint8Image], region: Box) -> list[Box]:
    lines = [line for image in images for line in detect_lines(image, region)]
    # The detector misses faint text among details of the opposite polarity.
    if not lines or region.crop_image(images[-1]).size > _MAX_TEXT_AREA_FRACTION * images[-1].size:
        for image in (images[-1], 255 - images[-1]):
            background = cv2.medianBlur(image, 31)
            residual = cv2.convertScaleAbs(cv2.subtract(image, background), alpha=3)
            lines += detect_lines(np.asarray(residual, np.uint8), region)
    return lines


def detect_lines(image: Uint8Image, region: Box) -> list[Box]:
    """Return the lines inside `region`, in the coordinates of `image`."""
    detected = detect_text(region.crop_image(image))
    boxes = [box.add_offset(region.top, region.left) for box in detected if box.width > box.height]
    return merge_boxes(boxes, _is_same_line)


def merge_boxes(boxes: Sequence[Box], should_merge: Callable[[Box, Box], bool]) -> list[Box]:
    merged: list[Box] = []
    for box in sorted(boxes):
        while neighbours := [other for other in merged if should_merge(box, other)]:
            merged = [other for other in merged if other not in neighbours]
            box = enclose_boxes(box, *neighbours)
        merged.append(box)
    return merged


def group_rows(lines: Sequence[Box]) -> dict[Box, list[Box]]:
    """Group horizontally adjacent `lines`, such as table cells, by their bounding box."""
    rows = merge_boxes(lines, partial(_is_same_line, max_gap=4.0))
    joined_rows = [row for row in rows if row not in lines]
    return {row: [line for line in lines if _is_same_line(line, row)] for row in joined_rows}


def _is_same_line(box: Box, other: Box, max_gap: float = 0.5) -> bool:
    """Return True if the boxes share rows and are less than `max_gap` line heights apart."""
    rows, columns = box.compute_overlap(other)
    height = max(box.height, other.height)
    return rows >= 0.55 * height and columns > -max_gap * height


def _find_line_candidates(image: Uint8Image) -> list[Box]:
    boxes: list[Box] = []
    scale, kernel = 1, np.ones((7, 7), np.uint8)
    while min(image.shape) >= 48:
        smooth = cv2.GaussianBlur(image, (3, 3), 0.6)
        for operation in (cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT):
            strokes = cv2.morphologyEx(smooth, operation, kernel)
            for contrast in _STROKE_CONTRASTS:
                for box in _group_strokes(strokes > contrast):
                    boxes.append(Box(*(scale * edge for edge in box)))
        image = np.asarray(cv2.resize(image, None, None, 0.5, 0.5, cv2.INTER_AREA), np.uint8)
        scale *= 2
    return boxes


def _group_strokes(strokes: Mask) -> Iterator[Box]:
    """Yield the horizontal runs of `strokes` that have the proportions of a line of text."""
    if not strokes.any():
        return
    joined = cv2.morphologyEx(strokes.view(np.uint8), cv2.MORPH_CLOSE, np.ones((1, 13), np.uint8))
    # Opening removes noise, and thin lines that touch the text.
    joined = cv2.morphologyEx(joined, cv2.MORPH_OPEN, np.ones((4, 3), np.uint8))
    for contour in cv2.findContours(joined, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(contour)
        if _MIN_LINE_HEIGHT_PX <= height <= _MAX_LINE_HEIGHT_PX and width >= 1.4 * height:
            box = Box(top, left, top + height, left + width)
            if box.crop_image(joined).mean() >= 0.6 and _has_glyphs(box.crop_image(strokes)):
                yield box


def _has_glyphs(strokes: Mask) -> bool:
    """Return True if the rows of `strokes` cross as many strokes as text of this width would."""
    crossing_counts = np.sum(strokes[:, 1:] > strokes[:, :-1], axis=1) + strokes[:, 0]
    height, width = strokes.shape
    return bool(np.quantile(crossing_counts, 0.7) >= max(3, 0.7 * width / height))
