"""Statistics of the training fields, against which `inspection` checks every field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from microlake.arrays import UNLABELLED, Floats, Mask
from microlake.evaluation import Example
from microlake.microstructure.checks import areas, colour, magnification, scratches, textures
from microlake.microstructure.checks.areas import LabelledCells
from microlake.microstructure.checks.cells import measure_cells, select_cells
from microlake.microstructure.checks.legacy import LegacyReference
from microlake.microstructure.image_ops import resize_labels
from microlake.microstructure.preprocessing import Crop, compute_zoom, crop_field

# Phases differ in grey level if the log ratio of their intensities is above this.
_MIN_PHASE_SPAN = 0.15


@dataclass(frozen=True)
class Reference:
    """The attribute names are the keys of reference.npz."""

    # The minimum and maximum, or empty if no pixel size is known.
    pixel_sizes_um: Floats
    # The pixel size that the statistics are for, or 0 if none is known.
    working_size_um: Floats
    # See `areas.fit_level_span`, `areas.fit_cue_floors` and `scratches.fit_line_limits`.
    level_span: Floats
    cue_floors: Floats
    line_limits: Floats
    # The log intensity of the darkest and of the brightest material, at the training exposure.
    level_range: Floats
    # See `textures.stack_textures`, `textures.fit_distance_limit` and `colour.fit_palette`.
    textures: Floats
    distance_limit: Floats
    palette: Floats
    # The median coarse amplitude if the phases differ in grey level, and otherwise 0.
    boundary_amplitude: Floats


def load_reference(arrays: Mapping[str, Floats]) -> Reference | LegacyReference:
    return Reference(**arrays) if "textures" in arrays else LegacyReference(**arrays)


def fit_reference(examples: Sequence[Example], working_size_um: float | None) -> Reference:
    """Describe the material in the whole images of `examples`, without any resin or blur."""
    crops = [crop_field(x.image, x.excluded, x.chroma) for x in examples]
    zooms = [compute_zoom(x.pixel_size_um, working_size_um) for x in examples]
    fields = _remove_artefacts(list(map(_measure_example, examples, crops, zooms, strict=True)))
    masks = [field.material_mask for field in fields]
    descriptors = list(map(_describe_zooms, crops, fields, zooms, strict=True))
    sizes_um = [example.pixel_size_um for example in examples if example.pixel_size_um]
    ranges = np.array([areas.measure_level_range(x.cells, x.material_mask) for x in fields])
    return Reference(
        pixel_sizes_um=np.array([min(sizes_um), max(sizes_um)] if sizes_um else []),
        working_size_um=np.array(working_size_um or 0.0),
        level_span=np.array(areas.fit_level_span(fields)),
        cue_floors=areas.fit_cue_floors(fields),
        line_limits=scratches.fit_line_limits(
            list(map(_find_lines, examples, crops, masks, strict=True))
        ),
        level_range=np.array([ranges.min(), ranges.max()]),
        textures=textures.stack_textures(descriptors),
        distance_limit=np.array(textures.fit_distance_limit([x[0] for x in descriptors])),
        palette=colour.fit_palette(list(map(_sample_colours, crops, fields, strict=True))),
        boundary_amplitude=np.array(_measure_boundary_amplitude(fields)),
    )


def _measure_example(example: Example, crop: Crop, zoom: float) -> LabelledCells:
    # Upsampling would look like blur.
    cells, labels = measure_cells(crop.image, min(zoom, 1)), example.mask[crop.box]
    grid, phases = cells.levels.shape, np.flatnonzero(np.bincount(labels.ravel())[:UNLABELLED])
    phase_masks = {int(phase): select_cells(labels == phase, grid) for phase in phases}
    return LabelledCells(cells, select_cells(crop.valid_mask, grid), phase_masks)


def _remove_artefacts(fields: list[LabelledCells]) -> list[LabelledCells]:
    """Remove the unlabelled areas that are clearly unlike all labelled cells."""
    labelled = [replace(x, material_mask=np.any(list(x.phase_masks.values()), 0)) for x in fields]
    span, floors = areas.fit_level_span(labelled), areas.fit_cue_floors(labelled)
    cleaned = []
    for field, labels in zip(fields, labelled, strict=True):
        mask = field.material_mask
        for sign in (-1, 1):
            outliers = areas.find_level_outliers(
                field.cells, mask, span, sign, labels.material_mask
            )
            mask = mask & ~outliers.clear_mask | labels.material_mask
        mask = mask & ~areas.find_smooth_areas(field.cells, mask, floors).clear_mask
        cleaned.append(replace(field, material_mask=mask | labels.material_mask))
    return cleaned


def _describe_zooms(crop: Crop, field: LabelledCells, zoom: float) -> list[Floats]:
    """Return the field's texture descriptors at each of `magnification.ZOOMS`."""
    zoomed = magnification.iter_zoomed_textures(crop.image, field.cells, field.material_mask, zoom)
    return [textures.describe_textures(field.cells, field.material_mask), *map(np.vstack, zoomed)]


def _measure_boundary_amplitude(fields: list[LabelledCells]) -> float:
    if areas.measure_phase_span(fields) < _MIN_PHASE_SPAN:
        return 0
    amplitudes = (textures.compute_coarse_amplitudes(x.cells)[x.material_mask] for x in fields)
    return float(max(map(np.median, amplitudes)))


def _find_lines(example: Example, crop: Crop, mask: Mask) -> tuple[list[scratches.Line], Mask]:
    valid_mask = crop.valid_mask & resize_labels(mask, crop.image.shape)
    return scratches.find_lines(crop.image, valid_mask), example.mask[crop.box] != UNLABELLED


def _sample_colours(crop: Crop, field: LabelledCells) -> Floats:
    """Sample each phase as well as the field, so that a rare phase's colour is included."""
    masks = [field.material_mask, *field.phase_masks.values()]
    return np.vstack([colour.sample_colours(crop.chroma, mask) for mask in masks])
