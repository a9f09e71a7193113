"""Axis-aligned boxes, and the 8-bit images in which overlays are located."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from microlake.arrays import GreyImage, Mask

type Uint8Image = NDArray[np.uint8]


class Box(NamedTuple):
    """A rectangle of pixels. `bottom` and `right` are exclusive."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def width(self) -> int:
        return self.right - self.left

    def crop_image[T: np.generic](self, image: NDArray[T]) -> NDArray[T]:
        return image[self.top : self.bottom, self.left : self.right]

    def add_offset(self, rows: int, columns: int) -> Box:
        return Box(self.top + rows, self.left + columns, self.bottom + rows, self.right + columns)

    def add_margin(self, rows: int, columns: int, shape: tuple[int, ...]) -> Box:
        top, left = max(self.top - rows, 0), max(self.left - columns, 0)
        bottom, right = min(self.bottom + rows, shape[0]), min(self.right + columns, shape[1])
        return Box(top, left, bottom, right)

    def compute_overlap(self, other: Box) -> tuple[int, int]:
        """Return the overlap as (rows, columns). A negative value is the gap between the boxes."""
        rows = min(self.bottom, other.bottom) - max(self.top, other.top)
        return rows, min(self.right, other.right) - max(self.left, other.left)

    def has_overlap(self, other: Box) -> bool:
        return min(self.compute_overlap(other)) > 0


def enclose_boxes(*boxes: Box) -> Box:
    tops, lefts, bottoms, rights = zip(*boxes, strict=True)
    return Box(min(tops), min(lefts), max(bottoms), max(rights))


def label_components(mask: Mask) -> tuple[NDArray[np.int32], list[tuple[Box, int]]]:
    """Return the label image, and the box and area of components 1, 2 and so on."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    components = [(Box(y, x, y + h, x + w), area) for x, y, w, h, area in stats[1:].tolist()]
    return np.asarray(labels, np.int32), components


def convert_to_uint8(image: GreyImage) -> Uint8Image:
    """Scale the maximum of `image` to 255, unless it is already uint8."""
    if image.dtype == np.uint8:
        return image
    return np.asarray(np.rint(image * (255 / (float(image.max()) or 1))), np.uint8)
