"""A field's features, and what its mask contributes to a fit. A stroke changes only the latter."""

from dataclasses import dataclass

import cv2
import numpy as np

from microlake.arrays import UNLABELLED, Floats, Integers, Mask, PhaseMap
from microlake.microstructure.image_ops import resize_plane
from microlake.microstructure.preprocessing import Crop
from microlake.microstructure.texture.augmentation import AUGMENTATIONS
from microlake.microstructure.texture.backbone import Backbone
from microlake.microstructure.texture.classifier import (
    list_detail_sets,
    list_region_sets,
)
from microlake.microstructure.texture.features import FeatureSettings, FieldView, normalise_image
from microlake.microstructure.texture.levels import SMOOTHING_SIGMAS_PX, FieldLevels
from microlake.microstructure.texture.ridge import (
    NormalEquations,
    build_equations,
    penalise_view_shifts,
)

# Each field is cut into this many blocks per side, which are dealt to as many inner folds.
INNER_FOLD_COUNT = 3
# OpenCV's remap limits the length of a row of points to 32,767.
_MAX_POINT_COUNT = 30_000
_POINT_FRACTION = 0.2
_MIN_PHASE_POINT_COUNT = 30


class FieldFeatures:
    """Everything about one field that does not depend on its labels."""

    def __init__(
        self, crop: Crop, zoom: float, settings: FeatureSettings, backbone: Backbone | None
    ) -> None:
        self.crop, self.levels = crop, FieldLevels(crop)
        self.cell_sets = [*list_detail_sets(backbone), *list_region_sets(backbone)]
        self._zoom, self._settings, self._backbone = zoom, settings, backbone
        self._views: list[FieldView] = []

    def get_views(self, count: int) -> list[FieldView]:
        """Return the field itself, followed by `count` - 1 augmented copies."""
        for index in range(len(self._views), count):
            image = AUGMENTATIONS[index](self.crop.image)
            image = normalise_image(image, self._zoom, self._settings.contrast)
            self._views.append(FieldView(image, self._settings, self._backbone, index))
        return self._views[:count]


@dataclass(frozen=True)
class LabelledField:
    features: FieldFeatures
    view_count: int
    # By head and inner fold, for the folds that have labels.
    equations: dict[tuple[str, int], NormalEquations]
    # A random sample of the labelled pixels: (n, 2) as x and y from 0 to 1, and their labels.
    points: Floats
    labels: Integers
    # (smoothings, n, 4) and (n, channels), at `points`.
    level_values: Floats
    responses: Floats
    # The labelled area in cells, and the number of pixels at which two labels meet.
    area_cells: float
    boundary_px: int
    # (phases, 2): the number of labelled patches, and of the cells that they touch.
    patch_counts: Integers

    @property
    def view(self) -> FieldView:
        return self.features.get_views(1)[0]


def get_inner_folds(points: Floats) -> Integers:
    """Return the inner fold of each of `points` (..., 2). Most strokes lie within one block."""
    return np.asarray((points * INNER_FOLD_COUNT).astype(int).sum(axis=-1) % INNER_FOLD_COUNT)


def list_cell_centres(grid: tuple[int, ...]) -> Floats:
    """Return (rows, columns, 2), as x and y from 0 to 1."""
    return np.dstack(np.meshgrid(*((np.arange(size) + 0.5) / size for size in grid[1::-1])))


def locate_points(points: Floats, shape: tuple[int, ...]) -> tuple[Integers, Integers]:
    """Return the row and the column of each of `points` in a plane of `shape`."""
    return (points[:, 1] * shape[0]).astype(int), (points[:, 0] * shape[1]).astype(int)


def label_field(
    features: FieldFeatures, mask: PhaseMap, phase_count: int, view_count: int, seed: int
) -> LabelledField:
    """`mask` has the shape of the crop, and at least one label."""
    views, equations = features.get_views(view_count), dict[tuple[str, int], NormalEquations]()
    indicators = (mask == phase for phase in range(phase_count))
    areas = np.dstack([resize_plane(x.astype(np.float32), views[0].grid) for x in indicators])
    for name in features.cell_sets:
        cells = [view.get_cells(name) for view in views]
        cell_areas = resize_plane(areas, cells[0].shape)
        folds = get_inner_folds(list_cell_centres(cells[0].shape))
        folds[cell_areas.sum(axis=2) < 1e-4] = -1
        for fold in np.unique(folds[folds >= 0]).tolist():
            selected = np.concatenate([view_cells[folds == fold] for view_cells in cells])
            targets = np.tile(cell_areas[folds == fold], (len(views), 1))
            equations[name, fold] = build_equations(selected, targets)
            if len(views) > 1:
                penalise_view_shifts(
                    equations[name, fold], np.array([x.get_mean(name) for x in views])
                )
    points, labels = _sample_points(mask, seed)
    responses = np.hstack([x[locate_points(points, x.shape)] for x in views[0].pixel_planes])
    folds = get_inner_folds(points)
    for fold in np.unique(folds).tolist():
        targets = np.eye(phase_count, dtype=np.float32)[labels[folds == fold]]
        equations["pixels", fold] = build_equations(responses[folds == fold, None], targets)
    pixels = locate_points(points, mask.shape)
    level_values = np.array(
        [features.levels.sample_values(x, *pixels) for x in SMOOTHING_SIGMAS_PX]
    )
    # Diagonal neighbours cross both horizontal and vertical bands.
    first, second = mask[1:, 1:], mask[:-1, :-1]
    is_boundary = (first != second) & (np.maximum(first, second) != UNLABELLED)
    return LabelledField(
        features,
        view_count,
        equations,
        points,
        labels,
        level_values,
        responses,
        float(areas.sum()),
        int(np.count_nonzero(is_boundary)),
        np.array([_count_patches(plane > 0) for plane in areas.transpose(2, 0, 1)]),
    )


def _count_patches(is_labelled: Mask) -> tuple[int, int]:
    cells = np.ascontiguousarray(is_labelled).view(np.uint8)
    return cv2.connectedComponents(cells)[0] - 1, int(cells.sum())


def _sample_points(mask: PhaseMap, seed: int) -> tuple[Floats, Integers]:
    """Sample labelled pixels in proportion to each phase's area, in random order."""
    rng, indices = np.random.default_rng(seed), np.flatnonzero(mask != UNLABELLED)
    labels = mask.ravel()[indices]
    rate = min(_POINT_FRACTION, _MAX_POINT_COUNT / len(indices))
    strata = [indices[labels == phase] for phase in np.flatnonzero(np.bincount(labels))]
    samples = [rng.choice(x, max(round(rate * len(x)), _MIN_PHASE_POINT_COUNT)) for x in strata]
    rows, columns = np.unravel_index(
        rng.permutation(np.concatenate(samples))[:_MAX_POINT_COUNT], mask.shape
    )
    points = np.column_stack([(columns + 0.5) / mask.shape[1], (rows + 0.5) / mask.shape[0]])
    return points.astype(np.float32), mask[rows, columns]
