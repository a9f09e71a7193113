"""Describe local textures by their band spectra, and match them with the training fields'.

Each window is matched with its nearest training window, so phase proportions do not matter.
"""

from collections.abc import Sequence

import numpy as np

from microlake.arrays import Floats, Mask
from microlake.microstructure.checks.cells import (
    Cells,
    average_window,
    erode_mask,
    subsample_rows,
)

# Windows show the scale better, but only patches fit inside small regions of one phase.
_WINDOW_CELLS, _PATCH_CELLS = 5, 2
_BAND_WEIGHTS = np.array([1, 1, 1, 1, 0.5], np.float32)
# The overall contrast varies with the etch and the detector, so it counts less than the spectrum.
_CONTRAST_WEIGHT = 0.3
# The columns of a descriptor: first those of its window, then those of the small patch within it.
_WINDOW_COLUMNS, _PATCH_COLUMNS = slice(0, 9), slice(9, 13)
_DESCRIPTOR_LENGTH = 13
_MAX_FIELD_DESCRIPTORS, _MAX_REFERENCE_DESCRIPTORS = 200, 1600
_MIN_DISTANCE_LIMIT, _DISTANCE_MARGIN = 0.3, 2


def describe_textures(cells: Cells, mask: Mask) -> Floats:
    """Return (count, 13): gain-invariant band spectra around the cells in `mask`."""
    interior_mask = erode_mask(mask, _WINDOW_CELLS // 2)
    mask = interior_mask if interior_mask.any() else mask
    energies = cells.energies / cells.levels**2
    amplitudes = 0.5 * np.log(energies)
    windows = np.array([average_window(x, _WINDOW_CELLS)[mask] for x in amplitudes]).T
    patches = np.array([average_window(x, _PATCH_CELLS)[mask] for x in amplitudes[:3]]).T
    # The log of the mean exceeds the mean of the log where a band's energy is in few cells.
    means = np.array([average_window(x, _WINDOW_CELLS)[mask] for x in energies[:3]]).T
    sparsity = 0.5 * np.log(means.clip(energies.min())) - windows[:, :3]
    return np.hstack([_split_contrast(windows), sparsity, _split_contrast(patches)])


def _split_contrast(spectra: Floats) -> Floats:
    weights = _BAND_WEIGHTS[: spectra.shape[1]]
    contrast = (spectra @ weights**2 / (weights @ weights))[:, None]
    return np.hstack([(spectra - contrast) * weights, _CONTRAST_WEIGHT * contrast])


def stack_textures(fields: Sequence[Sequence[Floats]]) -> Floats:
    """Return (zooms, count, 13) from each field's descriptors at each zoom."""
    per_field_count = max(1, _MAX_REFERENCE_DESCRIPTORS // len(fields))
    stacks = [
        np.vstack([subsample_rows(x, per_field_count) for x in descriptors])
        for descriptors in zip(*fields, strict=True)
    ]
    # Repeated rows change no nearest distance.
    shape = max(map(len, stacks)), _DESCRIPTOR_LENGTH
    return np.array([np.resize(stack, shape) for stack in stacks], np.float32)


def fit_distance_limit(fields: Sequence[Floats]) -> float:
    """Return the patch distance of another material, from each field's distance to the others."""
    groups = [subsample_rows(x, _MAX_FIELD_DESCRIPTORS) for x in fields]
    distances = [
        np.median(compute_patch_distances(group, np.vstack(groups[:index] + groups[index + 1 :])))
        for index, group in enumerate(groups)
        if len(groups) > 1
    ]
    return max(_MIN_DISTANCE_LIMIT, _DISTANCE_MARGIN * float(max(distances, default=0)))


def compute_window_distance(descriptors: Floats, reference: Floats) -> float:
    """Return the median distance from a window to the nearest window of `reference`."""
    distances = _compute_distances(descriptors[:, _WINDOW_COLUMNS], reference[:, _WINDOW_COLUMNS])
    return float(np.median(distances))


def compute_patch_distances(descriptors: Floats, reference: Floats) -> Floats:
    """Return the distance from evenly spaced patches to the nearest patch of `reference`."""
    return _compute_distances(descriptors[:, _PATCH_COLUMNS], reference[:, _PATCH_COLUMNS])


def compute_coarse_amplitudes(cells: Cells) -> Floats:
    """Return each cell's relative amplitude in the bands that boundaries between regions fill."""
    return np.asarray(np.sqrt(cells.energies[3:].sum(axis=0)) / cells.levels)


def _compute_distances(rows: Floats, reference: Floats) -> Floats:
    rows = subsample_rows(rows, _MAX_FIELD_DESCRIPTORS)
    nearest = ((reference**2).sum(axis=1) - 2 * rows @ reference.T).min(axis=1)
    return np.asarray(np.sqrt(np.maximum((rows**2).sum(axis=1) + nearest, 1e-6)))
