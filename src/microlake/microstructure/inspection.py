"""Check one field against the training fields: what to exclude, and what to flag."""

from dataclasses import dataclass

import numpy as np

from microlake.arrays import Mask
from microlake.microstructure.checks import areas, colour, flags, magnification, scratches, textures
from microlake.microstructure.checks.areas import Areas
from microlake.microstructure.checks.cells import Cells, dilate_mask, measure_cells, select_cells
from microlake.microstructure.image_ops import resize_plane
from microlake.microstructure.preprocessing import Crop, compute_zoom
from microlake.microstructure.reference import Reference

_RESIN, _BLUR, _SCRATCH = "resin, an edge or a stain", "blurred or featureless", "scratched"
# Fractions of the field.
_MAX_EXCLUDED_FRACTION = 0.6
_MAX_SUSPECT_FRACTION = 0.08
_MAX_NOVEL_FRACTION = 0.15
_MAX_FLAT_FRACTION = 0.5
# In a blank field, even the coarse bands have less than this relative amplitude.
_BLANK_AMPLITUDE = 0.004
_MAX_FLAT_AMPLITUDE_RATIO = 0.4
# If strong phase boundaries are the texture, other proportions alone can look this much
# magnified, or unknown in this fraction of the field.
_STRONG_BOUNDARY_AMPLITUDE = 0.08
_MAX_AMBIGUOUS_FACTOR, _MAX_AMBIGUOUS_FRACTION = 1.75, 0.5
# Intensity depends on the exposure, so it counts less than texture in deciding what is resin.
_LEVEL_WEIGHT = 0.3
_MIN_BRIGHT_DISTANCE = 0.2


@dataclass(frozen=True)
class Inspection:
    # The crop's shape: True where it shows no phase. Never all of its valid pixels.
    artefact_mask: Mask
    flags: list[str]
    # The excluded area of each kind.
    notes: list[str]


def inspect_crop(crop: Crop, reference: Reference, pixel_size_um: float | None) -> Inspection:
    zoom = compute_zoom(pixel_size_um, float(reference.working_size_um))
    # Upsampling would look like blur, so a coarser field is compared with downsampled textures.
    cells = measure_cells(crop.image, min(zoom, 1))
    valid_mask = select_cells(crop.valid_mask, cells.levels.shape)
    resin = _find_resin(cells, valid_mask, reference)
    specimen_mask = valid_mask & ~resin.clear_mask
    blur = areas.find_smooth_areas(cells, specimen_mask, reference.cue_floors)
    is_blurred = bool(blur.clear_mask[specimen_mask].mean() > _MAX_EXCLUDED_FRACTION)
    material_mask = specimen_mask if is_blurred else specimen_mask & ~blur.clear_mask
    is_size_known = pixel_size_um and reference.working_size_um
    factor = None if is_size_known else _estimate_factor(crop, cells, material_mask, reference)
    flag = (
        flags.check_pixel_size(pixel_size_um, reference.pixel_sizes_um)
        or colour.check_colours(crop.chroma, material_mask, reference.palette)
        or (flags.describe_magnification(factor, is_blurred) if factor else None)
        or (_describe_blurred_field(cells, specimen_mask) if is_blurred else None)
        or _check_material(cells, material_mask, reference, zoom)
    )
    # The limits for blur and scratches do not hold in a field that is unlike the training fields.
    masks = {_RESIN: _expand_mask(resin.clear_mask, crop)}
    if not flag:
        masks[_BLUR] = _expand_mask(blur.clear_mask, crop) & ~masks[_RESIN]
        masks[_SCRATCH] = _find_scratches(crop, masks[_RESIN] | masks[_BLUR], reference)
        flag = _check_suspect_areas([resin, blur], valid_mask)
    return _build_inspection(masks, crop.valid_mask, flag)


def _find_resin(cells: Cells, valid_mask: Mask, reference: Reference) -> Areas:
    """Return the dark or the bright outliers, whichever are less like the training fields."""
    span = float(reference.level_span)
    dark, bright = (
        areas.find_level_outliers(cells, valid_mask, span, sign, valid_mask) for sign in (-1, 1)
    )
    # If the field's span is too wide, each end of it is an outlier to the other.
    scores = [_score_resin(cells, x.clear_mask, valid_mask, reference) for x in (dark, bright)]
    # A bright area with a known texture is more likely material at a high contrast setting.
    if scores[1] > max(scores[0], 0) and (
        _measure_texture_distance(cells, valid_mask & bright.clear_mask, reference)
        > _MIN_BRIGHT_DISTANCE
    ):
        return bright
    if scores[0] > 0:
        return dark
    return Areas(np.zeros_like(valid_mask), min(dark.suspect_mask, bright.suspect_mask, key=np.sum))


def _score_resin(cells: Cells, mask: Mask, valid_mask: Mask, reference: Reference) -> float:
    """Return how much farther `mask` is from the training fields than the rest of the field is."""
    if not 0 < mask[valid_mask].mean() < 1:
        return 0
    distances = []
    for part in (valid_mask & mask, valid_mask & ~mask):
        level = np.median(np.log(cells.levels[part]))
        offset = abs(level - np.clip(level, *reference.level_range))
        distances.append(_measure_texture_distance(cells, part, reference) + _LEVEL_WEIGHT * offset)
    return float(distances[0] - distances[1])


def _measure_texture_distance(cells: Cells, mask: Mask, reference: Reference) -> float:
    descriptors = textures.describe_textures(cells, mask)
    return float(np.median(textures.compute_patch_distances(descriptors, reference.textures[0])))


def _find_scratches(crop: Crop, excluded: Mask, reference: Reference) -> Mask:
    valid_mask = crop.valid_mask & ~excluded
    lines = scratches.find_lines(crop.image, valid_mask)
    return scratches.draw_scratches(lines, reference.line_limits, valid_mask.shape) & valid_mask


def _estimate_factor(crop: Crop, cells: Cells, mask: Mask, reference: Reference) -> float | None:
    """Return the relative magnification, unless the phase proportions could explain it."""
    if _find_flat_cells(cells, reference)[mask].mean() > _MAX_FLAT_FRACTION:
        return None
    factor = magnification.estimate_magnification(crop.image, cells, mask, reference.textures)
    if factor and _has_strong_boundaries(reference) and 1 < factor < _MAX_AMBIGUOUS_FACTOR:
        return None
    return factor


def _check_material(cells: Cells, mask: Mask, reference: Reference, zoom: float) -> str | None:
    """Return a flag if much of `mask` has a texture that is in no training field."""
    textured_mask = mask & ~_find_flat_cells(cells, reference)
    if not textured_mask.any():
        return None
    descriptors = textures.describe_textures(cells, textured_mask)
    index = np.abs(np.log(magnification.ZOOMS * zoom)).argmin()
    distances = textures.compute_patch_distances(descriptors, reference.textures[index])
    fraction = (distances > reference.distance_limit).mean() * textured_mask[mask].mean()
    limit = _MAX_AMBIGUOUS_FRACTION if _has_strong_boundaries(reference) else _MAX_NOVEL_FRACTION
    return flags.MATERIAL_FLAG if fraction > limit else None


def _has_strong_boundaries(reference: Reference) -> bool:
    return bool(reference.boundary_amplitude > _STRONG_BOUNDARY_AMPLITUDE)


def _find_flat_cells(cells: Cells, reference: Reference) -> Mask:
    """Return the cells far from a boundary, if the phases differ in grey level.

    The training fields may have no region large enough to contain such cells.
    """
    limit = _MAX_FLAT_AMPLITUDE_RATIO * reference.boundary_amplitude
    return textures.compute_coarse_amplitudes(cells) < limit


def _describe_blurred_field(cells: Cells, mask: Mask) -> str:
    is_blank = np.median(textures.compute_coarse_amplitudes(cells)[mask]) < _BLANK_AMPLITUDE
    return flags.BLANK_FLAG if is_blank else flags.FOCUS_FLAG


def _check_suspect_areas(findings: list[Areas], valid_mask: Mask) -> str | None:
    clear_mask = dilate_mask(np.any([x.clear_mask for x in findings], axis=0), 2)
    suspect_mask = np.any([x.suspect_mask for x in findings], axis=0) & ~clear_mask
    fraction = float(suspect_mask[valid_mask].mean())
    return flags.describe_suspect_area(fraction) if fraction > _MAX_SUSPECT_FRACTION else None


def _expand_mask(cell_mask: Mask, crop: Crop) -> Mask:
    """Return the valid pixels of `crop` that are in `cell_mask`, with a smooth outline."""
    if not cell_mask.any():
        return np.zeros_like(crop.valid_mask)
    return (resize_plane(cell_mask.astype(np.float32), crop.image.shape) > 0.5) & crop.valid_mask


def _build_inspection(masks: dict[str, Mask], valid_mask: Mask, flag: str | None) -> Inspection:
    valid_area_px = np.count_nonzero(valid_mask)
    areas_px = {kind: np.count_nonzero(mask) for kind, mask in masks.items()}
    if sum(areas_px.values()) == valid_area_px:
        return Inspection(np.zeros_like(valid_mask), [flag or flags.MATERIAL_FLAG], [])
    fraction = sum(areas_px.values()) / valid_area_px
    if fraction > _MAX_EXCLUDED_FRACTION:
        flag = flag or flags.describe_excluded_majority(fraction)
    notes = [
        f"Excluded as {kind}: {area_px / valid_area_px:.1%} of the field."
        for kind, area_px in areas_px.items()
        if area_px
    ]
    return Inspection(np.any(list(masks.values()), axis=0), [flag] if flag else [], notes)
