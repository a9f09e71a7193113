"""Downscale images for embedding. Overlays stay separate, so that the page can hide them."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from microlake.arrays import UNLABELLED, Floats, GreyImage, PhaseMap
from microlake.colours import EXCLUDED_COLOUR, PALETTE, parse_rgb
from microlake.reports.images import AnnotatedImage
from microlake.reports.tables import Row

if TYPE_CHECKING:
    from PIL import Image

OUTLINE_COLOUR = PALETTE[1]
PHASE_OPACITY = 0.4
# (256, 3), the RGB colour of each value in a phase map.
PHASE_COLOURS = np.resize(np.array([parse_rgb(colour) for colour in PALETTE], np.uint8), (256, 3))
PHASE_COLOURS[UNLABELLED] = parse_rgb(EXCLUDED_COLOUR)
_MAX_STILL_SIDE_PX, _MAX_FRAME_SIDE_PX = 760, 340
_HATCH_INDEX, _HATCH_PERIOD_PX, _HATCH_WIDTH_PX = UNLABELLED - 1, 16, 5

# Left, top, right and bottom, in pixels of the full image.
type CropBox = tuple[int, int, int, int]


@dataclass(frozen=True)
class Thumbnail:
    title: str
    caption: str
    crop_box: CropBox
    # A pixel's width over its height.
    pixel_aspect: float
    image_uri: str
    phase_map_uri: str
    # SVG path data and rectangles are in pixels of the full image.
    outline_path: str
    alternative_path: str
    excluded_boxes: list[tuple[int, int, int, int]]
    # True if the phase map excludes pixels outside `excluded_boxes`.
    has_artefacts: bool
    # Its length as a fraction of the width, and its label.
    scale_bar: tuple[float, str]

    @property
    def is_scale_bar_left(self) -> bool:
        """True if the lower right has an excluded box, whose hatching must stay visible."""
        left, top, right, bottom = self.crop_box
        x, y = (left + right) / 2, bottom - (bottom - top) / 5
        boxes = self.excluded_boxes
        return any(x < x0 < right and y1 > y and y0 < bottom for y0, x0, y1, _ in boxes)


def build_thumbnail(
    image: AnnotatedImage, result: Row, title: str, caption: str, box: CropBox | None = None
) -> Thumbnail:
    """Downscale `image`, cropped to `box` if given. `result` is its row of `gold.results`."""
    from PIL import Image

    max_side_px = _MAX_FRAME_SIDE_PX if box else _MAX_STILL_SIDE_PX
    box = box or (0, 0, image.image.shape[1], image.image.shape[0])
    width, height = box[2] - box[0], box[3] - box[1]
    scale = min(1, max_side_px / max(width, height))
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    resized = Image.fromarray(convert_to_uint8(image.image)).resize(
        size, Image.Resampling.BILINEAR, box
    )
    phase_map_uri, has_artefacts = "", _has_artefacts(image)
    if image.phase_map is not None:
        indexed = Image.fromarray(image.phase_map).resize(size, Image.Resampling.NEAREST, box)
        phase_map_uri = _encode_phase_map(np.array(indexed), has_artefacts)
    # About one vertex per three displayed pixels.
    spacing_px = 3 * (max(width, height) / max_side_px)
    return Thumbnail(
        title=title,
        caption=caption,
        crop_box=box,
        pixel_aspect=result["pixel_aspect"],
        image_uri=_encode_data_uri(resized, "jpeg"),
        phase_map_uri=phase_map_uri,
        outline_path=_format_svg_path(image.outlines, spacing_px),
        alternative_path=_format_svg_path(image.alternative_outlines, spacing_px),
        excluded_boxes=image.excluded_boxes,
        has_artefacts=has_artefacts,
        scale_bar=_compute_scale_bar(width, result),
    )


def compute_crop_boxes(images: Sequence[AnnotatedImage]) -> list[CropBox]:
    """Return equal boxes around the particle, or the whole frame if it has no track or two."""
    outlines = [np.concatenate(image.outlines) if image.outlines else None for image in images]
    extents_px = [np.ptp(outline, axis=0).max() for outline in outlines if outline is not None]
    boxes = []
    for image, outline in zip(images, outlines, strict=True):
        image_size = box_size = np.array(image.image.shape[::-1])
        centre = image_size / 2
        if outline is not None and not image.alternative_outlines:
            box_size = np.minimum(max(2 * max(extents_px), 64), image_size).astype(int)
            centre = (outline.min(axis=0) + outline.max(axis=0)) / 2
        left, top = np.clip(centre - box_size / 2, 0, image_size - box_size).astype(int).tolist()
        boxes.append((left, top, left + int(box_size[0]), top + int(box_size[1])))
    return boxes


def convert_to_uint8(image: GreyImage) -> NDArray[np.uint8]:
    """Return `image` as uint8. Higher bit depths seldom fill their range, so they are stretched."""
    if image.dtype == np.uint8:
        return image
    low, high = np.percentile(image[::4, ::4], [0.1, 99.9]).tolist()
    return np.asarray(np.clip((image - low) * (255 / (high - low or 1)), 0, 255), np.uint8)


def _has_artefacts(image: AnnotatedImage) -> bool:
    if image.phase_map is None:
        return False
    is_excluded = image.phase_map == UNLABELLED
    for top, left, bottom, right in image.excluded_boxes:
        is_excluded[top:bottom, left:right] = False
    return bool(is_excluded.any())


def _encode_phase_map(phase_map: PhaseMap, is_hatched: bool) -> str:
    """Hatch the excluded pixels if `is_hatched`: grey alone does not show on a grey image."""
    from PIL import Image

    colours = PHASE_COLOURS.copy()
    if is_hatched:
        is_stripe = np.indices(phase_map.shape).sum(axis=0) % _HATCH_PERIOD_PX < _HATCH_WIDTH_PX
        phase_map = np.where((phase_map == UNLABELLED) & is_stripe, _HATCH_INDEX, phase_map)
        colours[_HATCH_INDEX], colours[UNLABELLED] = 255, 0
    indexed = Image.fromarray(phase_map)
    indexed.putpalette(colours.tobytes())
    return _encode_data_uri(indexed, "png")


def _encode_data_uri(image: Image.Image, image_format: str) -> str:
    buffer = io.BytesIO()
    image.save(buffer, image_format, quality=80)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _format_svg_path(outlines: list[Floats], spacing_px: float) -> str:
    path = ""
    for outline in outlines:
        length_px = float(np.abs(np.diff(outline, axis=0)).sum())
        stride = max(1, int(len(outline) / max(12, length_px / spacing_px)))
        path += "M" + " ".join(f"{x:.1f} {y:.1f}" for x, y in outline[::stride].tolist()) + "Z"
    return path


def _compute_scale_bar(width_px: int, result: Row) -> tuple[float, str]:
    pixel_size_um = result["pixel_size_um"]
    width = width_px * pixel_size_um * result["pixel_aspect"] if pixel_size_um else width_px
    decade = 10.0 ** math.floor(math.log10(width / 3.5))
    length = max(factor * decade for factor in (1, 2, 5) if factor * decade <= width / 3.499)
    return length / width, f"{length:g} {'µm' if pixel_size_um else 'px'}"
