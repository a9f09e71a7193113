"""The flags of models from release 0.1.0, which exclude no area."""

from dataclasses import dataclass

import cv2
import numpy as np

from microlake.arrays import Floats
from microlake.microstructure.checks import flags
from microlake.microstructure.checks.cells import subsample_rows
from microlake.microstructure.image_ops import blur_plane, downsample_plane, scale_shape
from microlake.microstructure.preprocessing import StandardisedField
from microlake.microstructure.texture.filter_bank import apply_filter_bank

# A flag keeps a specimen from passing, so each check allows a factor beyond the training range.
_CONTRAST_MARGIN = 3
_SHARPNESS_MARGIN = 1.6
_DISTANCE_MARGIN = 1.6
_CELL_PX = 32
# Coarser octaves encode the arrangement of the phases, which varies between fields.
_OCTAVE_COUNT = 3
_MAX_FIELD_CELLS = 600


@dataclass(frozen=True)
class _Appearance:
    contrast: float
    sharpness: float
    # (cells, features): filter bank features of evenly spaced cells.
    cells: Floats


def _measure_appearance(field: StandardisedField) -> _Appearance:
    # Downsampling averages out most of the sensor noise.
    image = downsample_plane(field.image)
    grid = scale_shape(field.image.shape, 1 / _CELL_PX)
    cells = blur_plane(apply_filter_bank(image, grid, _OCTAVE_COUNT).cells, 1)
    cells = subsample_rows(cells.reshape(grid[0] * grid[1], -1), _MAX_FIELD_CELLS)
    fine_detail = float(cv2.Laplacian(image, -1).std())
    coarse_detail = float(cv2.Laplacian(downsample_plane(downsample_plane(image)), -1).std())
    return _Appearance(field.contrast, fine_detail / (coarse_detail + 1e-9), cells)


@dataclass(frozen=True)
class LegacyReference:
    """Statistics of the training fields. The attribute names are the keys of reference.npz."""

    # The minimum and maximum, or empty if no pixel size is known.
    pixel_sizes_um: Floats
    # The minimum of each.
    contrast: Floats
    sharpness: Floats
    # Cell features, their standard deviations, and the maximum leave-one-field-out distance.
    cells: Floats
    spread: Floats
    distance: Floats

    def list_flags(self, field: StandardisedField, pixel_size_um: float | None) -> list[str]:
        # A different magnification also changes the appearance, so report only the cause.
        flag = flags.check_pixel_size(pixel_size_um, self.pixel_sizes_um)
        flag = flag or self._check_appearance(_measure_appearance(field))
        return [flag] if flag else []

    def _check_appearance(self, field: _Appearance) -> str | None:
        if field.contrast * _CONTRAST_MARGIN < self.contrast:
            return flags.BLANK_FLAG
        if field.sharpness * _SHARPNESS_MARGIN < self.sharpness:
            return flags.FOCUS_FLAG
        distance = _compute_distance(field.cells, self.cells, self.spread)
        return flags.MATERIAL_FLAG if distance > _DISTANCE_MARGIN * self.distance else None


def _compute_distance(cells: Floats, reference: Floats, std: Floats) -> float:
    """Return the median RMS distance from `cells` to the nearest `reference` cell, in `std`."""
    mean = reference.mean(axis=0)
    cells, reference = (cells - mean) / std, (reference - mean) / std
    nearest = ((reference**2).sum(axis=1) - 2 * cells @ reference.T).min(axis=1)
    return float(np.sqrt(max(np.median((cells**2).sum(axis=1) + nearest), 0) / len(std)))
