"""Vector annotations, before they are matched to a source and their names to classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from microlake.arrays import Floats, Mask
from microlake.formats.labels.masks import rasterize_polygon

# Maps the image's (rows, columns) to the mask of the pixels that a shape covers.
type Rasterizer = Callable[[tuple[int, int]], Mask]


@dataclass(frozen=True)
class Shape:
    name: str
    rasterize: Rasterizer
    # A point or a line can label a phase, but cannot outline a particle.
    is_stroke: bool = False
    # (n, 2) as x and y, if the shape consists of single points.
    points: Floats | None = None


@dataclass(frozen=True)
class Annotation:
    """The shapes on one image, in drawing order: a later shape overwrites an earlier one."""

    shapes: Sequence[Shape]
    # The image's path, (rows, columns) and frame index, where the label file states them.
    image_path: str | None = None
    size: tuple[int, int] | None = None
    frame: int | None = None


def make_polygon_shape(name: str, outlines: Sequence[Floats]) -> Shape:
    """Fill the (n, 2) `outlines` by the even-odd rule, so that a nested outline is a hole."""

    def rasterize_outlines(size: tuple[int, int]) -> Mask:
        mask = np.zeros(size, bool)
        for outline in outlines:
            mask ^= rasterize_polygon(outline, size)
        return mask

    return Shape(name, rasterize_outlines)


def make_rectangle(left: float, top: float, right: float, bottom: float) -> Floats:
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)


def make_ellipse(left: float, top: float, right: float, bottom: float) -> Floats:
    """Return the (720, 2) vertices of the inscribed ellipse. The area error is below 0.002%."""
    angles = np.linspace(0, 2 * np.pi, 720, endpoint=False)
    unit_x, unit_y = (1 + np.cos(angles)) / 2, (1 + np.sin(angles)) / 2
    return np.column_stack([left + (right - left) * unit_x, top + (bottom - top) * unit_y])
