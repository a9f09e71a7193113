"""Propose regions on downscaled images, then segment each on a full-resolution crop."""

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from microlake.arrays import GreyImage, Mask
from microlake.particles import crops
from microlake.particles.crops import KERNEL_3X3, Image, Window, build_window, compute_channels
from microlake.particles.model import ParticleModel
from microlake.particles.outlines import (
    Outline,
    Patch,
    compute_equivalent_diameter,
    find_largest_contour,
    trace_outline,
)
from microlake.threads import map_parallel

_TILE_PX, _TILE_MARGIN_PX = 512, 64
_MIN_PEAK_PROBABILITY = 0.15
# A core is proposed if its probability, scaled to 255, is above this.
_CORE_THRESHOLD = 90
_KERNEL_9X9 = np.ones((9, 9), np.uint8)


class RegionProposal(NamedTuple):
    window: Window
    probability: float
    diameter_px: float


@dataclass(frozen=True, eq=False)
class Detection:
    outline: Outline
    patch: Patch
    # The window that fits the outline, which may differ from the window that was segmented.
    window: Window

    @property
    def diameter_px(self) -> float:
        return compute_equivalent_diameter(self.outline.area_px)

    @property
    def confidence(self) -> float:
        return self.outline.confidence


def is_similar_window(first: Window, second: Window, tolerance: float) -> bool:
    """Return True if position and size agree to about `tolerance`, a fraction of the side."""
    shift = math.hypot(first.x - second.x, first.y - second.y) / first.side
    return shift < tolerance and abs(math.log(first.side / second.side)) < 1.5 * tolerance


@dataclass(frozen=True, eq=False)
class Detector:
    """Applies the compact network to one image."""

    image: GreyImage
    model: ParticleModel
    excluded: Mask | None
    is_still: bool

    def propose_regions(self, scale: float) -> list[RegionProposal]:
        """Search the image downscaled by `scale`, which suits diameters of 10 to 45 × `scale`."""
        size = [max(round(side / scale), 1) for side in self.image.shape[::-1]]
        cores = self._predict_cores(crops.resize_image(self.image, size))
        if self.excluded is not None:
            cores[crops.resize_image(self.excluded.astype(np.uint8), size) > 0] = 0
        # If exactly one object is expected, a weak response is proposed too.
        relaxed_threshold = min(_CORE_THRESHOLD, cores.max() // 2 + 8)
        threshold = relaxed_threshold if self.model.derived.solitary else _CORE_THRESHOLD
        mask = (cores > threshold).view(np.uint8)
        _, labels, stats, centres = cv2.connectedComponentsWithStats(mask, connectivity=4)
        sums = np.bincount(labels[labels > 0].astype(np.intp), cores[labels > 0])
        centres = (centres + 0.5) * self.image.shape[::-1] / np.array(size)
        proposals = []
        for label, (_, _, width, height, area) in enumerate(stats[1:].tolist(), start=1):
            # A core is the particle eroded by one pixel.
            diameter_px = (compute_equivalent_diameter(area) + 2) * scale
            (x, y), radius_px = centres[label], (max(width, height) / 2 + 1) * scale
            window = build_window(x, y, math.pi * diameter_px**2 / 4, radius_px)
            proposals.append(RegionProposal(window, sums[label] / area / 255, diameter_px))
        return proposals

    def refine_window(self, window: Window) -> Detection | None:
        """Move and resize `window` until it fits its particle, and return the last detection."""
        for _ in range(3):
            detection = self.segment_window(window)
            if detection is None or is_similar_window(window, detection.window, 0.09):
                break
            window = detection.window
        return detection

    def recentre_window(self, window: Window) -> tuple[Detection | None, Window]:
        """Move `window`, at a fixed size, until its particle is at the centre."""
        detection = self.segment_window(window)
        for _ in range(2):
            centred = detection.window._replace(side=window.side) if detection else window
            if is_similar_window(window, centred, 0.06):
                break
            window, detection = centred, self.segment_window(centred)
        return detection, window

    def segment_window(self, window: Window, rotation_count: int = 1) -> Detection | None:
        """Segment the central particle, averaging over `rotation_count` 90° rotations (1 to 4)."""
        size = self.model.recipe.input_px
        crop = crops.extract_crop(self.image, window, size)
        valid = self._compute_valid_mask(window, size)
        probability = self._predict_central_particle(crop, rotation_count) * valid
        if (peak := float(probability.max())) < _MIN_PEAK_PROBABILITY:
            return None
        mask = np.zeros((size, size), np.uint8)
        cv2.drawContours(mask, [find_largest_contour(probability > peak / 2)], 0, 1, cv2.FILLED)
        intersection = float((probability * mask).sum())
        iou = intersection / (cv2.countNonZero(mask) + float(probability.sum()) - intersection)
        dilated, eroded = cv2.dilate(mask, _KERNEL_9X9), cv2.erode(mask, _KERNEL_9X9)
        coverage = np.maximum(probability / peak * dilated, eroded) * valid
        x, y, side = window
        patch = Patch(coverage, x - side / 2, y - side / 2, side / size)
        touches_border = bool(cv2.dilate(mask, KERNEL_3X3)[~valid].any())
        outline = trace_outline(patch, min(iou, 1.0), touches_border)
        centre = outline.centre_x_px, outline.centre_y_px
        radius_px = float(np.hypot(*(outline.points - centre).T).max())
        return Detection(outline, patch, build_window(*centre, outline.area_px, radius_px))

    def _predict_central_particle(self, crop: Image, rotation_count: int) -> Image:
        inputs = compute_channels(crop, is_centred=True, is_still=self.is_still)
        total = self.model.predictor(inputs)[0]
        for quarter_turns in range(1, rotation_count):
            rotated = np.ascontiguousarray(np.rot90(inputs, quarter_turns, (1, 2)))
            total += np.rot90(self.model.predictor(rotated)[0], -quarter_turns)
        return np.asarray(total / rotation_count)

    def _compute_valid_mask(self, window: Window, size: int) -> Mask:
        """Return the crop's pixels (size, size) that are inside the image and not excluded."""
        axis = ((np.arange(size) + 0.5) / size - 0.5) * window.side
        rows, columns = np.floor([axis + window.y, axis + window.x]).astype(int)
        height, width = self.image.shape
        valid = ((rows >= 0) & (rows < height))[:, None] & (columns >= 0) & (columns < width)
        if self.excluded is not None:
            valid &= ~self.excluded.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
        return np.asarray(valid)

    def _predict_cores(self, image: Image) -> Image:
        """Return the probability of particle cores, scaled to 0..255 and computed in tiles."""
        cores, multiple = np.empty(image.shape, np.uint8), 2**self.model.recipe.depth

        def predict_tile(corner: tuple[int, ...]) -> None:
            box = tuple(slice(start, start + _TILE_PX) for start in corner)
            top, left = (max(start - _TILE_MARGIN_PX, 0) for start in corner)
            tile = image[top : box[0].stop + _TILE_MARGIN_PX, left : box[1].stop + _TILE_MARGIN_PX]
            padded = np.pad(tile, [(0, -side % multiple) for side in tile.shape], mode="edge")
            inputs = compute_channels(padded, is_centred=False, is_still=self.is_still)
            probability, (rows, columns) = self.model.predictor(inputs)[1], cores[box].shape
            cores[box] = 255 * probability[corner[0] - top :, corner[1] - left :][:rows, :columns]

        map_parallel(predict_tile, product(*(range(0, side, _TILE_PX) for side in image.shape)))
        return cores
