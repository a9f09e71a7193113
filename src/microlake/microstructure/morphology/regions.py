"""The mean equivalent diameter of a phase's regions, with the Miles-Lantuéjoul edge correction.

Only regions that are seen whole count. A large region is cut more often than a small one, so each
is weighted by the inverse of the probability that a region of its size is seen whole.
"""

import math

import cv2
import numpy as np

from microlake.arrays import Floats, Integers, Mask
from microlake.microstructure.morphology.estimates import MIN_SAMPLE_SIZE, Estimate

_STRIP_HEIGHT_PX = 256
_MAX_CELLS_PER_SIDE = 128
# Bounds the weight of one region.
_MIN_INCLUSION_PROBABILITY = 0.1
# The fraction of the phase's area that the weighted regions must represent.
_MIN_REPRESENTED_FRACTION = 0.5

TOO_FEW_REGIONS = (
    f"Fewer than {MIN_SAMPLE_SIZE} regions lie wholly inside the field. Use a lower magnification."
)
SPANNING_REGIONS = (
    "Most of the phase is in regions that extend beyond the field. Use the mean intercept length."
)


def find_regions(mask: Mask) -> Integers:
    """Return (regions, 5): top, left, bottom, right and area of each 8-connected region.

    `bottom` and `right` are exclusive. Summing over runs is twice as fast as OpenCV's statistics.
    """
    label_count, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=8)
    top, left, bottom, right, area = regions = np.zeros((5, label_count), np.int64)
    top[:], left[:] = mask.shape
    for first_row in range(0, len(mask), _STRIP_HEIGHT_PX):
        strip = np.pad(mask[first_row : first_row + _STRIP_HEIGHT_PX], ((0, 0), (1, 1)))
        transitions = np.flatnonzero(strip[:, 1:] != strip[:, :-1])
        rows, starts = np.divmod(transitions[::2], mask.shape[1] + 1)
        lengths = transitions[1::2] - transitions[::2]
        rows += first_row
        indices = labels[rows, starts].astype(np.intp)
        np.minimum.at(top, indices, rows)
        np.minimum.at(left, indices, starts)
        np.maximum.at(bottom, indices, rows + 1)
        np.maximum.at(right, indices, starts + lengths)
        np.add.at(area, indices, lengths)
    return regions.T[1:]


def estimate_diameter(regions: Integers, valid: Mask, pixel_aspect: float) -> Estimate:
    """Return the number-weighted mean diameter of the disc of equal area."""
    weights, areas = _compute_weights(regions, valid), regions[:, -1]
    if weights @ areas < _MIN_REPRESENTED_FRACTION * areas.sum():
        return Estimate(reason=SPANNING_REGIONS)
    if np.count_nonzero(weights) < MIN_SAMPLE_SIZE:
        return Estimate(reason=TOO_FEW_REGIONS)
    diameters = np.sqrt(areas * (4 * pixel_aspect / np.pi))
    return Estimate(float(np.average(diameters, weights=weights)))


def _compute_weights(regions: Integers, valid: Mask) -> Floats:
    """Return each region's inverse inclusion probability, or 0 if it is not included.

    A region is included if its bounding box, with a margin of one pixel, covers only valid cells.
    The probability is that of the same box of cells, so the cell size causes no bias.
    """
    cell_px = math.ceil(max(valid.shape) / _MAX_CELLS_PER_SIDE)
    invalid_sums = _integrate_invalid_cells(valid, cell_px)
    top, left, bottom, right = regions[:, :4].T
    # Cell indices, offset by the border of invalid cells.
    bottom, right = bottom // cell_px + 2, right // cell_px + 2
    top, left = (top - 1) // cell_px + 1, (left - 1) // cell_px + 1
    is_whole = (
        invalid_sums[bottom, right] - invalid_sums[top, right]
        == invalid_sums[bottom, left] - invalid_sums[top, left]
    )
    size_keys = ((bottom - top) * invalid_sums.shape[1] + right - left)[is_whole]
    unique_keys, inverse = np.unique(size_keys, return_inverse=True)
    sizes = zip(*np.divmod(unique_keys, invalid_sums.shape[1]), strict=True)
    position_counts = np.array([_count_positions(invalid_sums, *size) for size in sizes])
    probabilities = np.zeros(len(regions))
    probabilities[is_whole] = position_counts[inverse] * cell_px**2 / np.count_nonzero(valid)
    is_included = probabilities >= _MIN_INCLUSION_PROBABILITY
    return np.divide(1, probabilities, out=np.zeros(len(regions)), where=is_included)


def _integrate_invalid_cells(valid: Mask, cell_px: int) -> Integers:
    """Return the integral image of the cells with an invalid pixel, inside an invalid border."""
    row_count, column_count = valid.shape[0] // cell_px, valid.shape[1] // cell_px
    cropped = valid[: row_count * cell_px, : column_count * cell_px]
    strips = cropped.reshape(row_count, cell_px, column_count * cell_px).all(axis=1)
    cells = strips.reshape(row_count, column_count, cell_px).all(axis=2)
    invalid = np.pad(~cells, 1, constant_values=True)
    return np.asarray(cv2.integral(invalid.view(np.uint8)), np.int32)


def _count_positions(invalid_sums: Integers, height: int, width: int) -> int:
    """Count the positions at which a box of `height` by `width` cells covers only valid cells."""
    strips = invalid_sums[height:] - invalid_sums[:-height]
    return int(np.count_nonzero(strips[:, width:] == strips[:, :-width]))
