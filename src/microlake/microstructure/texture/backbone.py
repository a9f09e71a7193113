"""Run a pretrained vision transformer over a field, tile by tile."""

from functools import cached_property
from itertools import pairwise, product
from math import ceil
from typing import Any

import numpy as np

from microlake.arrays import Floats
from microlake.microstructure.image_ops import resize_plane
from microlake.threads import map_parallel

PATCH_PX = 14
# The maximum side of a tile, margins included. The cost of attention grows with its fourth power.
TILE_PATCHES = 24
_MARGIN_PATCHES = 1
# Middle layers encode texture. Later layers encode objects, and separate phases less well.
OUTPUT_LAYERS = (4, 6, 8)
# The approximate standard deviation of the model's normalised pretraining images.
_INPUT_STD = 0.8


class Backbone:
    """An ONNX graph from a tile's `patches` and their position indices, `places`, to tokens."""

    def __init__(self, graph: bytes) -> None:
        self.graph = graph

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        # Tiles run in parallel, which scales better than threads within a tile.
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(self.graph, options, ["CPUExecutionProvider"])

    def extract_features(
        self, image: Floats, grid: tuple[int, int], dtype: type[np.floating] = np.float32
    ) -> Floats:
        """Return features (*grid, layers, width) of the standardised `image`, one per cell."""
        pixels = _INPUT_STD * resize_plane(image, (grid[0] * PATCH_PX, grid[1] * PATCH_PX))
        patches = pixels.reshape(grid[0], PATCH_PX, grid[1], PATCH_PX).swapaxes(1, 2)
        features = np.empty((*grid, self._session.get_outputs()[0].shape[2]), dtype)

        def process_tile(spans: tuple[tuple[slice, slice], ...]) -> None:
            outer, inner = zip(*spans, strict=True)
            tile = patches[outer]
            rows, columns = np.indices(tile.shape[:2], np.int64)
            positions = (rows * TILE_PATCHES + columns).ravel()
            inputs = {"patches": tile.reshape(1, -1, PATCH_PX**2), "places": positions}
            tokens = self._session.run(None, inputs)[0][0, 1:]
            features[outer][inner] = tokens.reshape(*tile.shape[:2], -1)[inner]

        map_parallel(process_tile, product(_split_axis(grid[0]), _split_axis(grid[1])))
        return features.reshape(*grid, len(OUTPUT_LAYERS), -1)


def _split_axis(patch_count: int) -> list[tuple[slice, slice]]:
    """Return each tile's slice with margins, and the slice within it that excludes them."""
    tile_count = ceil(patch_count / (TILE_PATCHES - 2 * _MARGIN_PATCHES))
    spans = []
    for start, stop in pairwise(patch_count * i // tile_count for i in range(tile_count + 1)):
        offset = max(start - _MARGIN_PATCHES, 0)
        spans.append((slice(offset, stop + _MARGIN_PATCHES), slice(start - offset, stop - offset)))
    return spans
