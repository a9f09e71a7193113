"""Bands that consist of many separate regions, found as a peak in the map's power spectrum."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from microlake.arrays import Floats, Mask
from microlake.microstructure.morphology.estimates import MIN_SAMPLE_SIZE

_MAX_SIDE_CELLS = 256
# The peak's minimum fraction of the power between half and 1.5 times its frequency.
_MIN_PEAK_FRACTION = 0.6
# The half-width of the Hann window's main lobe, in frequency bins.
_LOBE_BINS = 2
# In squared bins. Bands that fill the field give 0.67, and a single pair of strips a broader peak.
_MAX_PEAK_VARIANCE = 1.0


@dataclass(frozen=True)
class Bands:
    # From 0 to π.
    direction_rad: float
    spacing_px: float


def find_periodic_bands(mask: Mask, valid: Mask, pixel_aspect: float) -> Bands | None:
    """Return the bands in which `mask` is concentrated, if one frequency dominates."""
    cell_px = min(math.ceil(max(mask.shape) / _MAX_SIDE_CELLS), *mask.shape)
    power = _compute_power(_downsample(mask, cell_px), _downsample(valid, cell_px))
    height, width = power.shape
    rows, columns = np.ogrid[-(height // 2) : (height + 1) // 2, -(width // 2) : (width + 1) // 2]
    # Cycles per pixel height, as x + iy with y upwards.
    frequencies = (columns / (width * pixel_aspect) - 1j * rows / height) / cell_px
    is_candidate = np.hypot(rows, columns) >= MIN_SAMPLE_SIZE
    row, column = np.unravel_index(np.argmax(power * is_candidate), power.shape)
    is_peak = np.hypot(rows - rows[row], columns - columns[:, column]) <= _LOBE_BINS
    magnitudes = np.abs(frequencies)
    is_similar = np.abs(magnitudes - magnitudes[row, column]) < magnitudes[row, column] / 2
    # The spectrum is symmetric, so it has each peak twice.
    is_dominant = 2 * power[is_peak].sum() > _MIN_PEAK_FRACTION * power[is_similar | is_peak].sum()
    if not (is_dominant and is_candidate[row, column]) or power[is_peak].max() > power[row, column]:
        return None
    if np.cov(np.nonzero(is_peak), aweights=power[is_peak], bias=True).trace() > _MAX_PEAK_VARIANCE:
        return None
    frequency = np.average(frequencies[is_peak], weights=power[is_peak])
    return Bands(float((np.angle(frequency) + np.pi / 2) % np.pi), float(1 / abs(frequency)))


def _downsample(mask: Mask, cell_px: int) -> Floats:
    """Return the number of True pixels in each cell."""
    height, width = mask.shape[0] // cell_px, mask.shape[1] // cell_px
    cropped = mask.view(np.uint8)[: height * cell_px, : width * cell_px]
    strips = cropped.reshape(height, cell_px, -1).sum(axis=1, dtype=np.uint16)
    cells = strips.reshape(height, width, cell_px).astype(np.float32)
    return cells @ np.ones(cell_px, np.float32)


def _compute_power(phase_counts: Floats, valid_counts: Floats) -> Floats:
    """Return the centred power spectrum of the deviations from the mean fraction."""
    deviations = phase_counts - valid_counts * (phase_counts.sum() / (valid_counts.sum() or 1))
    window = np.outer(*(np.hanning(size) for size in deviations.shape))
    spectrum = cv2.dft((deviations * window).astype(np.float32), flags=cv2.DFT_COMPLEX_OUTPUT)
    return np.fft.fftshift(spectrum[..., 0] ** 2 + spectrum[..., 1] ** 2)
