"""Prediction with the texture models that release 0.1.0 stored. Nothing trains these any more."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from microlake.arrays import Floats, Integers
from microlake.microstructure import image_ops
from microlake.microstructure.image_ops import blur_plane, compute_softmax, resize_plane
from microlake.microstructure.preprocessing import Crop, StandardisedField
from microlake.microstructure.texture.backbone import Backbone
from microlake.microstructure.texture.decoders import predict_pixels
from microlake.microstructure.texture.filter_bank import apply_filter_bank
from microlake.microstructure.texture.ridge import predict_scores

CONFIG_FILE = "texture.json"


@dataclass(frozen=True)
class TextureClassifierV1:
    cell_px: float
    backbone: Backbone | None
    # Ridge weights for each feature set.
    heads: list[Floats]
    # A perceptron's hidden weights, hidden bias, output weights and output bias, if it has one.
    network: list[Floats] | None
    # (phases,): factors on the probabilities.
    priors: Floats

    @classmethod
    def load(cls, directory: Path) -> Self:
        config = json.loads((directory / CONFIG_FILE).read_bytes())
        graph_path = directory / "backbone.onnx"
        return cls(
            cell_px=config["cell_px"],
            backbone=Backbone(graph_path.read_bytes()) if config["backbone"] else None,
            heads=_load_arrays(directory / "heads.npz"),
            network=_load_arrays(directory / "network.npz") if config["detail"] else None,
            priors=np.array(config["priors"], np.float32),
        )

    def predict_probabilities(
        self, crop: Crop, standardised: StandardisedField, segment_map: Integers
    ) -> Floats:
        image = standardised.image
        grid = image_ops.scale_shape(image.shape, 1 / self.cell_px)
        if self.network:
            probabilities = self._predict_pixels(image, grid, self.network)
        else:
            probabilities = self._predict_regions(image, grid)
        probabilities *= self.priors
        probabilities /= (probabilities @ np.ones_like(self.priors))[..., None]
        return probabilities

    def _predict_regions(self, image: Floats, grid: tuple[int, int]) -> Floats:
        """Run mean-field Potts inference on the ridge scores of blurred cell features."""
        if self.backbone:
            coarse = self.backbone.extract_features(image, image_ops.scale_shape(grid, 1 / 1.5))
            feature_sets = [(self.backbone.extract_features(image, grid), 1.5), (coarse, 1.0)]
        else:
            feature_sets = [(apply_filter_bank(image, grid).cells[:, :, None], 1.5)]
        scores = [
            resize_plane(blur_plane(predict_scores(cells, head), sigma_cells), grid)
            for (cells, sigma_cells), head in zip(feature_sets, self.heads, strict=True)
        ]
        logits = unary = blur_plane(np.mean(scores, axis=0), 1) / 0.175
        for _ in range(8):
            logits = unary + 0.65 / 0.175 * blur_plane(compute_softmax(logits), 4)
        logits = resize_plane(logits, image_ops.scale_shape(grid, 4))
        return compute_softmax(blur_plane(logits, 1) / 2)

    def _predict_pixels(
        self, image: Floats, grid: tuple[int, int], network: list[Floats]
    ) -> Floats:
        """Run the perceptron on filter responses, and on ridge scores of 4 x 4 parts per cell."""
        responses = apply_filter_bank(image, grid)
        planes, feature_sets = (
            responses.planes,
            [np.dstack([responses.cells, blur_plane(responses.cells, 1.5)])],
        )
        if self.backbone:
            feature_sets.append(self.backbone.extract_features(image, grid))
        for cells, head in zip(feature_sets, self.heads, strict=True):
            scores = predict_scores(cells.reshape(*grid, 1, -1), head).reshape(*grid, 4, 4, -1)
            scores = scores.swapaxes(1, 2).reshape(4 * grid[0], 4 * grid[1], -1)
            coarse = resize_plane(scores, image_ops.scale_shape(grid, 2))
            blurred = image_ops.stack_channels([blur_plane(coarse, 1.5), blur_plane(coarse, 4.5)])
            planes += image_ops.split_channels(scores) + image_ops.split_channels(blurred)
        return predict_pixels(network, planes, image.shape)


def _load_arrays(path: Path) -> list[Floats]:
    with np.load(path, allow_pickle=False) as arrays:
        return list(arrays.values())
