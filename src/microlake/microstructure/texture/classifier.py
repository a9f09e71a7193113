"""A trained texture classifier and its files."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from microlake.arrays import Floats, Integers
from microlake.microstructure.image_ops import (
    blur_plane,
    compute_softmax,
    resize_plane,
    split_channels,
)
from microlake.microstructure.preprocessing import Crop, StandardisedField
from microlake.microstructure.texture import decoders
from microlake.microstructure.texture.backbone import Backbone
from microlake.microstructure.texture.features import (
    CellSet,
    FeatureSettings,
    FieldView,
    normalise_image,
)
from microlake.microstructure.texture.levels import FieldLevels, LevelModel
from microlake.microstructure.texture.ridge import predict_scores

_CONFIG_FILE = "classifier.json"
# A score that is higher by this much multiplies the odds by e.
_TEMPERATURE = 0.12


class Mixture(NamedTuple):
    """The weights of the three kinds of scores, where the labels are too few for a perceptron."""

    detail: float
    pixels: float
    regions: float


class _Config(BaseModel):
    settings: FeatureSettings
    mixture: Mixture
    levels: LevelModel | None


@dataclass(frozen=True)
class TextureClassifier:
    settings: FeatureSettings
    backbone: Backbone | None
    # Ridge weights for each cell set, and for "pixels".
    heads: dict[str, Floats]
    mixture: Mixture
    # If there is one, it decides instead of `mixture`.
    network: list[Floats]
    levels: LevelModel | None

    def predict_probabilities(
        self, crop: Crop, standardised: StandardisedField, segment_map: Integers
    ) -> Floats:
        """Return a plane (rows, columns, phases) of any resolution that spans `crop`."""
        image = normalise_image(crop.image, standardised.zoom, self.settings.contrast)
        view = FieldView(image, self.settings, self.backbone)
        return self.classify_view(view, FieldLevels(crop))

    def list_flags(self, crop: Crop) -> list[str]:
        return self.levels.list_flags(FieldLevels(crop)) if self.levels else []

    def classify_view(self, view: FieldView, levels: FieldLevels) -> Floats:
        """Return the probabilities for a field whose features may already be computed."""
        if self.network:
            scores = [self._score_cells(view, name) for name in list_detail_sets(self.backbone)]
            planes = build_network_inputs(view, scores)
            probabilities = decoders.predict_pixels(self.network, planes, view.image.shape)
        else:
            probabilities = compute_softmax(self._mix_scores(view) / _TEMPERATURE)
        return (
            self.levels.constrain_probabilities(probabilities, levels)
            if self.levels
            else probabilities
        )

    def _score_cells(self, view: FieldView, name: CellSet) -> Floats:
        return predict_scores(view.get_cells(name), self.heads[name])

    def _mix_scores(self, view: FieldView) -> Floats:
        """Kinds of scores with a weight of 0 are not computed."""
        terms = []
        if weight := self.mixture.regions:
            scores = {
                name: self._score_cells(view, name) for name in list_region_sets(self.backbone)
            }
            regions = decoders.smooth_regions(average_region_scores(scores))
            terms.append(weight * resize_plane(regions, view.grid))
            # Bilinear upsampling of so coarse a grid would leave straight edges.
            terms[0] = blur_plane(resize_plane(terms[0], (4 * view.grid[0], 4 * view.grid[1])), 2)
        if weight := self.mixture.detail:
            detail = self._score_cells(view, list_detail_sets(self.backbone)[0])
            terms.append(decoders.apply_guided_filter(weight * detail, view.guide))
        if weight := self.mixture.pixels:
            head = weight * self.heads["pixels"][0]
            parts = np.split(head[:-1], len(view.pixel_planes))
            terms += [
                plane.astype(np.float32) @ part
                for plane, part in zip(view.pixel_planes, parts, strict=True)
            ]
            terms[-1] += head[-1]
        total, *finer_terms = sorted(terms, key=len)
        for term in finer_terms:
            total = resize_plane(total, term.shape) + term
        return total

    def save(self, directory: Path) -> None:
        config = _Config(settings=self.settings, mixture=self.mixture, levels=self.levels)
        (directory / _CONFIG_FILE).write_text(config.model_dump_json(indent=2))
        np.savez(directory / "heads.npz", allow_pickle=False, **self.heads)
        np.savez(directory / "network.npz", *self.network)
        if self.backbone:
            (directory / "backbone.onnx").write_bytes(self.backbone.graph)

    @classmethod
    def load(cls, directory: Path) -> Self:
        config = _Config.model_validate_json((directory / _CONFIG_FILE).read_bytes())
        with (
            np.load(directory / "heads.npz") as heads,
            np.load(directory / "network.npz") as layers,
        ):
            head_arrays, network = dict(heads), list(layers.values())
        has_backbone = "tokens" in head_arrays
        backbone = Backbone((directory / "backbone.onnx").read_bytes()) if has_backbone else None
        return cls(config.settings, backbone, head_arrays, config.mixture, network, config.levels)


def list_detail_sets(backbone: Backbone | None) -> list[CellSet]:
    """The first of these gives the `detail` scores. The perceptron uses all."""
    return ["tokens", "filters"] if backbone else ["filters"]


def list_region_sets(backbone: Backbone | None) -> list[CellSet]:
    return ["region_tokens", "region_filters"] if backbone else ["region_filters"]


def average_region_scores(scores: dict[CellSet, Floats]) -> Floats:
    if "region_tokens" not in scores:
        return scores["region_filters"]
    return 0.8 * scores["region_tokens"] + 0.2 * scores["region_filters"]


def build_network_inputs(view: FieldView, detail_scores: list[Floats]) -> list[Floats]:
    """Return the perceptron's input planes: scores at several scales, and filter responses."""
    first = detail_scores[0]
    context = np.dstack([*detail_scores, blur_plane(first, 1.5), blur_plane(first, 4)])
    guided = decoders.apply_guided_filter(first, view.guide)
    responses = [plane.astype(np.float32) for plane in view.pixel_planes]
    return [*split_channels(context), *split_channels(guided), *responses]
