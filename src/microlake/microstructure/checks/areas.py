"""Find areas that are darker, brighter or smoother than every phase. All work on cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from microlake.arrays import Floats, Integers, Mask
from microlake.microstructure.checks.cells import Cells, average_window, dilate_mask, erode_mask

# Margins are natural logarithms of a factor beyond the training fields.
# A detector's contrast setting multiplies the level span, so a part of its margin is relative.
_LEVEL_MARGIN, _RELATIVE_LEVEL_MARGIN = 0.2, 0.45
# In the order of `compute_sharpness_features`.
_CUE_MARGINS = np.array([0.7, 0.6, 0.5, 0.45])
_LEVEL_QUANTILE = 0.02
_CUE_QUANTILE = 0.02
_PHASE_QUANTILE = 0.15
# The excess is the distance beyond the training fields, in margins. A region is excluded if it
# has (excess, fraction of the field, cell count) of either row: a small one needs a larger excess.
_EVIDENCE = ((1, 0.06, 60), (1.8, 0.01, 12))
_SUSPECT_EXCESS = 0.7
# An excluded region extends to where the excess falls to this.
_LEVEL_BOUNDARY_EXCESS, _SMOOTH_BOUNDARY_EXCESS = 0.4, 0.3
# Resin reaches the border, so an interior region needs this many times the area.
_INTERIOR_FACTOR = 2
_MAX_HOLE_FRACTION = 0.01


@dataclass(frozen=True)
class LabelledCells:
    cells: Cells
    # The cells to learn from, and the labelled cells of each phase.
    material_mask: Mask
    phase_masks: dict[int, Mask]


@dataclass(frozen=True)
class Areas:
    # The evidence suffices to exclude `clear_mask`, and only to flag `suspect_mask`.
    clear_mask: Mask
    suspect_mask: Mask


def compute_log_levels(cells: Cells) -> Floats:
    return np.asarray(cv2.medianBlur(np.log(cells.levels), 3))


def measure_level_range(cells: Cells, mask: Mask) -> tuple[float, float]:
    """Return the log intensity of the darkest and of the brightest areas in `mask`."""
    low, high = np.quantile(compute_log_levels(cells)[mask], [_LEVEL_QUANTILE, 1 - _LEVEL_QUANTILE])
    return float(low), float(high)


def fit_level_span(fields: Sequence[LabelledCells]) -> float:
    """Return the largest log ratio between two areas of material. It does not depend on gain."""
    # Two phases may never occur in the same training field.
    return max(*map(_measure_field_span, fields), measure_phase_span(fields))


def _measure_field_span(field: LabelledCells) -> float:
    # A phase may be too rare to show in the field's quantiles.
    levels = measure_level_range(field.cells, field.material_mask)
    return float(np.ptp([*levels, *_measure_phase_levels(field).values()]))


def measure_phase_span(fields: Sequence[LabelledCells]) -> float:
    """Return the log ratio between the brightest and the darkest phase, over all `fields`."""
    levels = [_measure_phase_levels(field) for field in fields]
    medians = [
        np.median([x[phase] for x in levels if phase in x]) for phase in set().union(*levels)
    ]
    return float(np.ptp(medians))


def _measure_phase_levels(field: LabelledCells) -> dict[int, float]:
    levels = np.log(field.cells.levels)
    return {phase: float(np.median(levels[mask])) for phase, mask in field.phase_masks.items()}


def find_level_outliers(
    cells: Cells, valid_mask: Mask, span: float, sign: int, anchor_mask: Mask
) -> Areas:
    """Return areas over `span` darker (`sign` -1) or brighter (1) than any in `anchor_mask`.

    A field with fewer phases has a smaller span, so the phase proportions cause no outliers.
    """
    levels = sign * compute_log_levels(cells)
    limit = np.quantile(levels[anchor_mask], _LEVEL_QUANTILE) + span
    excess = valid_mask * (levels - limit) / (_LEVEL_MARGIN + _RELATIVE_LEVEL_MARGIN * span)
    # The boundary lies between the outliers and the material.
    typical_excess = float(np.median(excess[excess > 1])) if excess.max() > 1 else 0
    boundary = max(_LEVEL_BOUNDARY_EXCESS, typical_excess / 3)
    clear_mask = _select_regions(excess, _open_mask(excess > boundary, 1))
    return Areas(dilate_mask(clear_mask, 1), _open_mask(excess > _SUSPECT_EXCESS, 3))


def compute_sharpness_features(cells: Cells, mask: Mask) -> Floats:
    """Return (4, rows, columns), as logarithms that are low in featureless or blurred areas.

    The first two are the amplitudes of the finest bands, relative to the bright areas in `mask`.
    The others are the same bands' amplitudes relative to those two octaves coarser.
    """
    amplitudes = 0.5 * np.log(cells.energies[:2]) - measure_level_range(cells, mask)[1]
    # A coarse band reaches farther from an edge, so the fine band has the wider window.
    ratios = [
        0.5 * np.log(average_window(fine, 7).clip(fine.min()) / average_window(coarse, 5))
        for fine, coarse in zip(cells.energies[:2], cells.energies[2:4], strict=True)
    ]
    return np.array([*amplitudes, *ratios])


def fit_cue_floors(fields: Sequence[LabelledCells]) -> Floats:
    """Return the lowest value of each detail cue that is usual in the material or in a phase."""
    floors = []
    for field in fields:
        cues = compute_sharpness_features(field.cells, field.material_mask)
        floors.append(np.quantile(cues[:, field.material_mask], _CUE_QUANTILE, axis=1))
        floors += [np.quantile(cues[:, x], _PHASE_QUANTILE, 1) for x in field.phase_masks.values()]
    minima = np.min(floors, axis=0)
    # A phase boundary lowers the ratios, so they are unknown if no training field shows one.
    if measure_phase_span(fields) > max(map(_measure_field_span, fields)) + _LEVEL_MARGIN:
        minima[2:] = -np.inf
    return np.asarray(minima)


def find_smooth_areas(cells: Cells, valid_mask: Mask, floors: Floats) -> Areas:
    """Return areas with less fine detail than `floors`: blur, or resin as bright as a phase."""
    cues = compute_sharpness_features(cells, valid_mask).astype(np.float32)
    excess = np.max(
        [
            (floor - cv2.medianBlur(cue, 5)) / margin
            for cue, floor, margin in zip(cues, floors, _CUE_MARGINS, strict=True)
        ],
        axis=0,
    )
    excess[~valid_mask] = 0
    clear_mask = _select_regions(excess, _open_mask(excess > _SMOOTH_BOUNDARY_EXCESS, 2))
    return Areas(dilate_mask(clear_mask, 2), _open_mask(excess > _SUSPECT_EXCESS, 3))


def _open_mask(mask: Mask, radius: int) -> Mask:
    return dilate_mask(erode_mask(mask, radius), radius)


def _label_regions(mask: Mask) -> Integers:
    return np.asarray(cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[1], np.intp)


def _select_regions(excess: Floats, region_mask: Mask) -> Mask:
    """Return the regions of `region_mask` that have `_EVIDENCE`, with their holes filled."""
    labels = _label_regions(region_mask)
    count = int(labels.max()) + 1
    factors, is_selected = np.full(count, _INTERIOR_FACTOR), np.zeros(count, bool)
    factors[np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]]] = 1
    for min_excess, min_fraction, min_count in _EVIDENCE:
        counts = np.bincount(labels[region_mask & (excess > min_excess)], minlength=count)
        is_selected |= counts >= factors * max(min_fraction * labels.size, min_count)
    selected = is_selected[labels]
    # Filler particles and pores in resin leave small holes.
    labels = _label_regions(~selected)
    is_hole = np.bincount(labels.ravel()) < min(_MAX_HOLE_FRACTION * labels.size, selected.sum())
    return np.asarray(selected | is_hole[labels])
