"""Propose particles in a whole frame, from the frame and the video's temporal background.

A small network maps eight channels of a downscaled frame to a centre probability and a diameter.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import cv2
import numpy as np

from microlake.arrays import GreyImage
from microlake.particles import crops
from microlake.particles.crops import KERNEL_3X3, Image, resize_image
from microlake.particles.detection import Detector
from microlake.particles.model import Predictor, create_predictor
from microlake.particles.recipe import STARTER_DIRECTORY
from microlake.particles.tracking.candidates import Candidate, remove_duplicates

LOCATOR_FILE = "locator.onnx"
# A frame is resized to about INPUT_PX² pixels. The outputs have one cell per STRIDE_PX of those.
INPUT_PX, STRIDE_PX = 224, 4
CHANNEL_COUNT = 8
BACKGROUND_FRAME_COUNT = 7
# The diameters, in input pixels, that the size output encodes as 0 and 1.
_MIN_DIAMETER_PX, _MAX_DIAMETER_PX = 2.0, 320.0
_SIDE_MULTIPLE = 32
_MIN_PROBABILITY, _MAX_CANDIDATES = 0.04, 6


@dataclass(frozen=True, eq=False)
class Background:
    """The per-pixel median of the features over time, and their mean deviation from it."""

    median: Image
    deviation: Image

    @classmethod
    def from_features(cls, features: Sequence[Image]) -> Self:
        indices = np.unique(np.linspace(0, len(features) - 1, BACKGROUND_FRAME_COUNT).round())
        stack = np.stack([features[int(index)] for index in indices])
        median = np.sort(stack, axis=0)[len(stack) // 2]
        return cls(median, np.abs(stack[:, :2] - median[:2]).mean(axis=0))

    def build_input(self, features: Image) -> Image:
        """Return the locator's input (CHANNEL_COUNT, rows, columns) for one frame's `features`."""
        change = features[0] - self.median[0]
        change = crops.normalize_amplitude(change - cv2.blur(change, (41, 41)), floor=0.03)
        return np.concatenate([features, self.median[1:], [change], self.deviation])


def compute_features(image: GreyImage, input_px: int = INPUT_PX) -> Image:
    """Return contrast, detail and texture (3, rows, columns), invariant to gain and offset."""
    scale = input_px / math.sqrt(image.size)
    size = [max(round(n * scale / _SIDE_MULTIPLE), 1) * _SIDE_MULTIPLE for n in image.shape[::-1]]
    fine = resize_image(image, [2 * side for side in size]) if scale < 0.5 else image
    fine = crops.standardize_image(fine)
    # Texture is measured before downscaling, which would average it out.
    energy = cv2.blur(resize_image(np.abs(fine - cv2.blur(fine, (3, 3))), size), (3, 3))
    texture = np.log((energy + 1e-3) / (np.median(energy[::4, ::4]) + 1e-3))
    return np.stack([*crops.compute_contrast_and_detail(resize_image(fine, size)), texture])


def encode_diameter(diameter_px: float) -> float:
    log_range = math.log(_MAX_DIAMETER_PX / _MIN_DIAMETER_PX)
    return min(max(math.log(diameter_px / _MIN_DIAMETER_PX) / log_range, 0), 1)


def find_candidates(features: Image, background: Background, detector: Detector) -> list[Candidate]:
    """Return the most probable particles of `detector.image`, best first, without duplicates."""
    heatmap, sizes = _load_predictor()(background.build_input(features))
    is_peak = (heatmap == cv2.dilate(heatmap, KERNEL_3X3)) & (heatmap > _MIN_PROBABILITY)
    peaks = sorted(np.argwhere(is_peak).tolist(), key=lambda peak: -heatmap[*peak])
    candidates = [_decode_peak(heatmap, sizes, peak, detector.image.shape) for peak in peaks[:20]]
    if (excluded := detector.excluded) is not None:
        candidates = [item for item in candidates if not excluded[int(item.y), int(item.x)]]
    return remove_duplicates(candidates)[:_MAX_CANDIDATES]


def _decode_peak(heatmap: Image, sizes: Image, peak: list[int], shape: Sequence[int]) -> Candidate:
    row, column = peak
    box = np.s_[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3]
    weights = (heatmap[box] - heatmap[row, column] / 3).clip(0)
    cell_px = np.divide(shape, heatmap.shape)
    y, x = cell_px * np.average(np.indices(heatmap.shape)[:, *box] + 0.5, (1, 2), weights)
    encoded = np.average(sizes[box], weights=weights)
    diameter = _MIN_DIAMETER_PX * (_MAX_DIAMETER_PX / _MIN_DIAMETER_PX) ** encoded
    scale = math.sqrt(cell_px.prod()) / STRIDE_PX
    return Candidate(float(x), float(y), float(diameter * scale), float(heatmap[row, column]))


@cache
def _load_predictor() -> Predictor:
    return create_predictor((STARTER_DIRECTORY / LOCATOR_FILE).read_bytes(), thread_count=1)
