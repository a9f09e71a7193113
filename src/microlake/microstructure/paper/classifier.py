"""A trained classifier that assigns one phase to each segment, from its histogram."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from microlake.arrays import Floats, Integers
from microlake.microstructure.preprocessing import Crop, StandardisedField
from microlake.microstructure.segments import compute_histograms, rebin_histograms

_FILENAME = "classifier.skops"
_TRUSTED_TYPES = ["microlake.microstructure.estimators.HistogramClassifier"]


class _Estimator(Protocol):
    def predict_proba(self, histograms: Floats, /) -> Floats: ...


@dataclass(frozen=True)
class SegmentClassifier:
    # Fitted to every phase, so its classes are the phase indices.
    estimator: _Estimator

    def predict_probabilities(
        self, crop: Crop, standardised: StandardisedField, segment_map: Integers
    ) -> Floats:
        probabilities = self.estimator.predict_proba(compute_histograms(crop, segment_map))
        return probabilities.astype(np.float32)[segment_map]

    def save(self, directory: Path) -> None:
        import skops.io

        skops.io.dump(self.estimator, directory / _FILENAME)

    @classmethod
    def load(cls, directory: Path) -> Self:
        import skops.io

        path = directory / _FILENAME
        return cls(_read_tree_ensemble(path) or skops.io.load(path, _TRUSTED_TYPES))


@dataclass(frozen=True)
class _TreeEnsemble:
    """Each tree is its node records and its class fractions (nodes, 1, classes).

    scikit-learn changes its `Tree` constructor between versions (1.10 cannot load a tree of 1.9),
    so the node arrays are read as plain data.
    """

    bin_count: int
    trees: list[tuple[NDArray[Any], Floats]]

    def predict_proba(self, histograms: Floats) -> Floats:
        """Return class probabilities (samples, classes) for 256-level `histograms`."""
        features = rebin_histograms(histograms, self.bin_count).astype(np.float32)
        votes = [fractions[_find_leaves(nodes, features), 0] for nodes, fractions in self.trees]
        return np.asarray(np.mean(votes, axis=0))


def _read_tree_ensemble(path: Path) -> _TreeEnsemble | None:
    """Read the trees of a stored `HistogramClassifier`, or return None if `path` has none."""
    # A skops file is a ZIP archive of .npy files and one schema, which NumPy opens like an .npz.
    with np.load(path, allow_pickle=False) as files:
        schema = json.loads(files["schema.json"])
        trees = [(files[nodes], files[values]) for nodes, values in _find_trees(schema)]
    if not trees:
        return None
    return _TreeEnsemble(int(schema["content"]["content"]["bins"]["content"]), trees)


def _find_trees(node: Any) -> Iterator[tuple[str, str]]:
    """Yield the file names of the nodes and the values of each tree below the schema's `node`."""
    if isinstance(node, dict) and node.get("__loader__") == "TreeNode":
        state = node["content"]["content"]
        yield state["nodes"]["file"], state["values"]["file"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _find_trees(child)


def _find_leaves(nodes: NDArray[Any], features: NDArray[np.float32]) -> NDArray[np.intp]:
    indices, rows = np.zeros(len(features), np.intp), np.arange(len(features))
    # No path is longer than the node count; the bound also ends a cycle in a damaged file.
    for _ in nodes:
        current = nodes[indices]
        is_leaf = current["left_child"] < 0
        if is_leaf.all():
            break
        is_left = features[rows, current["feature"]] <= current["threshold"]
        children = np.where(is_left, current["left_child"], current["right_child"])
        indices = np.where(is_leaf, indices, children)
    return indices
