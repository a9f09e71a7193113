"""Find the frames of a track whose edge is out of focus, or inside another object."""

from typing import NamedTuple

import cv2
import numpy as np

from microlake.arrays import Floats, GreyImage, Mask
from microlake.particles.outlines import Outline, compute_equivalent_diameter

# Positions across the edge from outside to inside, as fractions of the profile's half-length.
_OFFSETS = np.linspace(-1, 1, 25, dtype=np.float32)
_SECTOR_COUNT = 4
# An edge is out of focus if it is this many times wider than the video's sharp edges.
_MAX_WIDTH_RATIO = 2.2
# An outline whose surroundings are this many times darker than the median is inside another object.
_MAX_DARKNESS_RATIO = 3.5


class Edge(NamedTuple):
    diameter_px: float = np.nan
    # The intensity range across the edge, divided by its steepest slope.
    width_px: float = np.nan
    outer_intensity: float = np.nan
    contrast: float = np.nan


def measure_edge(image: GreyImage, outline: Outline) -> Edge:
    """Measure intensity profiles across `outline`, averaged within sectors to suppress noise."""
    points, diameter_px = outline.points - 0.5, compute_equivalent_diameter(outline.area_px)
    tangents = np.roll(points, -2, axis=0) - np.roll(points, 2, axis=0)
    normals = tangents[:, ::-1] * (1, -1) / (np.hypot(*tangents.T)[:, None] + 1e-6)
    half_length_px = max(0.2 * diameter_px, 6)
    positions = points[:, None] + normals[:, None] * _OFFSETS[:, None] * half_length_px
    x, y = np.moveaxis(positions, -1, 0).astype(np.float32, order="C")
    samples = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    profiles = samples.reshape(_SECTOR_COUNT, -1, len(_OFFSETS)).mean(axis=1)
    contrast = float(np.ptp(profiles, axis=1).mean())
    step_px = half_length_px * 2 / (len(_OFFSETS) - 1)
    slope = float(np.abs(np.diff(profiles)).max(axis=1).mean()) / step_px
    return Edge(diameter_px, contrast / max(slope, 1e-9), float(profiles[:, :4].mean()), contrast)


def _is_wide(widths: Floats) -> Mask:
    return np.asarray(widths > _MAX_WIDTH_RATIO * np.nanquantile(widths, 0.25))


def find_unreliable_edges(edges: Floats) -> Mask:
    """Return one flag per row of `edges` (frames, 4): an `Edge`, all NaN without a particle."""
    diameter_px, width_px, outer_intensity, contrast = edges.T
    if np.isnan(width_px).all():
        return np.zeros(len(edges), bool)
    # A zoom widens the edge in pixels only, and shrinking widens it relative to the diameter only.
    is_defocused = _is_wide(width_px) & _is_wide(width_px / diameter_px)
    # The offset suppresses the effect of noise on a black background.
    brightness = outer_intensity + 0.1 * np.nanmedian(contrast)
    return np.asarray(is_defocused | (_MAX_DARKNESS_RATIO * brightness < np.nanmedian(brightness)))
