"""The loader that `mlflow.pyfunc.load_model` calls. Stored models contain this module's path."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microlake.analyses import ANALYSES
from microlake.arrays import PhaseMap
from microlake.formats.media.base import Plane
from microlake.formats.media.pixel_values import compute_chroma, render_plane
from microlake.models.versions import CARD_FILE


class Segmenter:
    def __init__(self, directory: Path) -> None:
        self._analysis = ANALYSES[json.loads((directory / CARD_FILE).read_bytes())["analysis"]]
        self._model = self._analysis.load_model(directory)

    def predict(self, images: NDArray[Any], params: object = None) -> PhaseMap:
        """Map `images` (count, rows, columns[, 3]) to phase indices, or to particle numbers."""
        inputs = ((render_plane(plane), compute_chroma(plane)) for plane in map(Plane, images))
        return np.stack([self._analysis.segment_image(*pair, self._model) for pair in inputs])


def _load_pyfunc(path: str) -> Segmenter:
    return Segmenter(Path(path))
