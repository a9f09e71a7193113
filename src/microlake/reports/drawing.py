"""Draw outlines, a phase map and a caption onto an image, for exported videos."""

import cv2
import numpy as np
from numpy.typing import NDArray

from microlake.colours import EXCLUDED_COLOUR, parse_rgb
from microlake.reports.images import AnnotatedImage
from microlake.reports.thumbnails import (
    OUTLINE_COLOUR,
    PHASE_COLOURS,
    PHASE_OPACITY,
    convert_to_uint8,
)

# OpenCV takes subpixel coordinates as fixed-point numbers.
_FRACTION_BITS = 4


def draw_annotations(image: AnnotatedImage, caption: str = "") -> NDArray[np.uint8]:
    """Return `image` with its annotations and `caption`, as RGB of shape (rows, columns, 3)."""
    canvas = cv2.cvtColor(convert_to_uint8(image.image), cv2.COLOR_GRAY2RGB)
    if image.phase_map is not None:
        phase_colours = PHASE_COLOURS[image.phase_map]
        canvas = cv2.addWeighted(canvas, 1 - PHASE_OPACITY, phase_colours, PHASE_OPACITY, 0)
    thickness = max(1, round(max(canvas.shape) / 600))
    for top, left, bottom, right in image.excluded_boxes:
        cv2.rectangle(
            canvas, (left, top), (right - 1, bottom - 1), parse_rgb(EXCLUDED_COLOUR), thickness
        )
    # OpenCV puts the centre of a pixel at integer coordinates.
    outlines = [
        np.rint((outline - 0.5) * 2**_FRACTION_BITS).astype(np.int32) for outline in image.outlines
    ]
    cv2.polylines(
        canvas, outlines, True, parse_rgb(OUTLINE_COLOUR), thickness, cv2.LINE_AA, _FRACTION_BITS
    )
    if caption:
        _draw_caption(canvas, caption)
    return np.asarray(canvas, np.uint8)


def _draw_caption(canvas: cv2.typing.MatLike, caption: str) -> None:
    """Draw `caption` in white on black in the top left corner of `canvas`, scaled to fit."""
    # OpenCV's fonts guarantee only ASCII glyphs.
    caption, font = caption.replace("µ", "u"), cv2.FONT_HERSHEY_SIMPLEX
    (unscaled_width, _), _ = cv2.getTextSize(caption, font, 1, 1)
    scale = min(max(canvas.shape[1] / 1100, 0.45), 0.8 * canvas.shape[1] / max(unscaled_width, 1))
    (width, height), _ = cv2.getTextSize(caption, font, scale, 1)
    margin = max(2, height // 2)
    canvas[: height + 2 * margin, : width + 2 * margin] = 0
    corner = (margin, margin + height)
    cv2.putText(canvas, caption, corner, font, scale, (255, 255, 255), 1, cv2.LINE_AA)
