"""The features of one field. They do not depend on its labels, so they are computed once."""

from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import BaseModel

from microlake.arrays import Floats
from microlake.microstructure.image_ops import blur_plane, resize_plane, scale_shape
from microlake.microstructure.preprocessing import restore_highlights, zoom_image
from microlake.microstructure.texture.augmentation import apply_symmetry, invert_symmetry
from microlake.microstructure.texture.backbone import Backbone
from microlake.microstructure.texture.filter_bank import apply_filter_bank

# The `region_` sets are blurred, and have half the resolution.
type CellSet = Literal["tokens", "filters", "region_tokens", "region_filters"]

_ILLUMINATION_SIGMA_PX = 160
_CONTRAST_SIGMA_PX = 64
_FILTER_MEAN_SIGMA_PX = 24
_WINDOW_STEP_PX = 8
# Two planes per octave. Coarser octaves add nothing to the cell features.
_PIXEL_PLANE_COUNT = 6
_MAX_GUIDE_AREA_PX = 500_000


class FeatureSettings(BaseModel, frozen=True):
    """With a field's zoom, these determine its features."""

    cell_px: float
    contrast: float


def normalise_image(image: Floats, zoom: float, contrast: float) -> Floats:
    """Resample `image` by `zoom`, and divide out its illumination.

    `contrast` is one value for the whole study: a field's own would depend on its phase fractions.
    """
    image = zoom_image(restore_highlights(image), zoom)
    illumination = np.maximum(_blur_coarsely(image, _ILLUMINATION_SIGMA_PX), 1e-6)
    return np.asarray((image / illumination - 1) / np.float32(contrast))


def _blur_coarsely(image: Floats, sigma_px: float) -> Floats:
    coarse = resize_plane(image, scale_shape(image.shape, 1 / _WINDOW_STEP_PX))
    return resize_plane(blur_plane(coarse, sigma_px / _WINDOW_STEP_PX), image.shape)


class FieldView:
    """The features of a normalised `image`. Each kind is computed on first use."""

    def __init__(
        self, image: Floats, settings: FeatureSettings, backbone: Backbone | None, symmetry: int = 0
    ) -> None:
        self.image, self._backbone, self._symmetry = image, backbone, symmetry
        self._contrast, self._means = settings.contrast, dict[CellSet, Floats]()
        self.grid = scale_shape(image.shape, 1 / settings.cell_px)
        self.region_grid = scale_shape(self.grid, 0.5)

    def get_cells(self, name: CellSet) -> Floats:
        """Return the features (rows, columns, groups, width) of the cell set `name`."""
        match name:
            case "tokens":
                # The first output layer helps only with the texture of whole regions.
                return self._tokens[:, :, 1:]
            case "filters":
                return self._responses[0]
            case "region_tokens":
                return self._region_tokens
            case "region_filters":
                return self._region_filters

    def get_mean(self, name: CellSet) -> Floats:
        """Return the mean (groups, width) of the cell set `name`."""
        if name not in self._means:
            self._means[name] = self.get_cells(name).mean(axis=(0, 1), dtype=np.float32)
        return self._means[name]

    @property
    def pixel_planes(self) -> list[Floats]:
        """Filter responses (rows, columns, 4) at several resolutions, as float16."""
        return self._responses[1]

    @cached_property
    def guide(self) -> Floats:
        """The image with unit local contrast, at the resolution that boundaries are drawn at."""
        factor = min(1, max(0.5, (_MAX_GUIDE_AREA_PX / self.image.size) ** 0.5))
        image = resize_plane(self.image, scale_shape(self.image.shape, factor))
        detail = image - _blur_coarsely(image, _CONTRAST_SIGMA_PX * factor)
        variance = _blur_coarsely(detail * detail, _CONTRAST_SIGMA_PX * factor)
        return blur_plane(detail / np.sqrt(variance + 1e-3), factor)

    @cached_property
    def _tokens(self) -> Floats:
        return self._run_backbone(self.grid)

    @cached_property
    def _region_tokens(self) -> Floats:
        scales = (self._tokens, self._run_backbone(self.region_grid))
        return np.concatenate([self._pool_regions(tokens) for tokens in scales], axis=2)

    @cached_property
    def _responses(self) -> tuple[Floats, list[Floats]]:
        # The mean over a wider window would depend on the field's phase fractions.
        mean = _blur_coarsely(self.image, _FILTER_MEAN_SIGMA_PX)
        detail = (self.image - mean) / np.maximum(1 + self._contrast * mean, 0.25)
        responses = apply_filter_bank(detail, self.grid)
        cells = np.dstack([responses.cells, blur_plane(responses.cells, 1.5)])[:, :, None]
        return cells, [plane.astype(np.float16) for plane in responses.planes[:_PIXEL_PLANE_COUNT]]

    @cached_property
    def _region_filters(self) -> Floats:
        unblurred, _ = np.split(self._responses[0], 2, axis=3)
        return self._pool_regions(unblurred)

    def _run_backbone(self, grid: tuple[int, int]) -> Floats:
        """The backbone depends on orientation, so each view shows it another symmetry."""
        assert self._backbone
        image = apply_symmetry(self.image, self._symmetry)
        grid = grid[::-1] if self._symmetry % 2 else grid
        return invert_symmetry(
            self._backbone.extract_features(image, grid, np.float16), self._symmetry
        )

    def _pool_regions(self, cells: Floats) -> Floats:
        """Average `cells` with Gaussian weights around each cell of `region_grid`."""
        rows, columns = (
            _build_pooling_matrix(*sizes)
            for sizes in zip(cells.shape[:2], self.region_grid, strict=True)
        )
        pooled = np.stack([columns @ row.reshape(len(row), -1).astype(np.float32) for row in cells])
        pooled = rows @ pooled.reshape(len(cells), -1)
        return np.asarray(pooled.reshape(*self.region_grid, *cells.shape[2:]).astype(cells.dtype))


def _build_pooling_matrix(input_size: int, output_size: int) -> Floats:
    centres = (np.arange(input_size) + 0.5) * output_size / input_size
    weights = np.exp(-0.5 * ((np.arange(output_size)[:, None] + 0.5 - centres) / 0.75) ** 2)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
