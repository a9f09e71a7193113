"""Draw an instrument's overlay on frames: lines of text, and a scale bar with its label."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

# The fonts that Matplotlib ships, so that every machine draws the same pixels.
FONTS = (
    "DejaVuSans.ttf",
    "DejaVuSans-Bold.ttf",
    "DejaVuSansMono.ttf",
    "DejaVuSerif.ttf",
    "STIXGeneral.ttf",
)
_MARGIN_PX = 6


@dataclass(frozen=True)
class OverlayStyle:
    # One of FONTS, or the absolute path of a font file.
    font: str = FONTS[0]
    size_px: int = 16
    foreground: int = 255
    # The grey level of a rectangle behind the text, if any.
    background: int | None = None
    is_text_right: bool = False
    # The bar is at the opposite edge.
    is_text_top: bool = True
    is_label_above: bool = True
    bar_thickness_px: int = 4
    has_ticks: bool = False


def draw_overlay(
    frame: NDArray[np.uint8],
    style: OverlayStyle,
    lines: Sequence[str],
    bar: tuple[str, int] | None = None,
) -> NDArray[np.uint8]:
    """Return a copy of `frame` with `lines` in a corner, and `bar` as (label, length in px)."""
    image = Image.fromarray(frame.copy())
    draw, line_height = ImageDraw.Draw(image), round(1.35 * style.size_px)
    x = image.width - _MARGIN_PX if style.is_text_right else _MARGIN_PX
    top = _MARGIN_PX if style.is_text_top else image.height - _MARGIN_PX - line_height * len(lines)
    anchor = "ra" if style.is_text_right else "la"
    for index, line in enumerate(lines):
        _draw_text(draw, style, line, (x, top + index * line_height), anchor)
    if bar:
        offset = _MARGIN_PX + line_height + 8
        top = image.height - offset if style.is_text_top else offset
        label, length_px = bar
        right = image.width - 3 * style.size_px
        left, bottom = right - length_px, top + style.bar_thickness_px - 1
        label_y, anchor = (top - 4, "md") if style.is_label_above else (bottom + 4, "ma")
        _draw_text(draw, style, label, ((left + right) // 2, label_y), anchor)
        draw.rectangle((left, top, right - 1, bottom), style.foreground)
        for column in (left, right) if style.has_ticks else ():
            draw.rectangle((column - 1, top - 4, column, bottom + 4), style.foreground)
    return np.asarray(image)


def _draw_text(
    draw: ImageDraw.ImageDraw, style: OverlayStyle, text: str, origin: tuple[int, int], anchor: str
) -> None:
    font = _load_font(style.font, style.size_px)
    if style.background is not None:
        left, top, right, bottom = draw.textbbox(origin, text, font, anchor)
        draw.rectangle((left - 4, top - 3, right + 4, bottom + 3), style.background)
    draw.text(origin, text, style.foreground, font, anchor)


@cache
def _load_font(name: str, size_px: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf" / name), size_px)
