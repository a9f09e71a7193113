"""A trained particle model: its recipe, its label-derived settings, and its ONNX graph."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict

from microlake.particles.crops import Image
from microlake.particles.recipe import ParticleRecipe

# The 5th percentile, the median and the maximum of the labelled diameters, in pixels.
type DiameterRange = tuple[float, float, float]
# Maps one input (channels, rows, columns) to probabilities (outputs, rows, columns).
type Predictor = Callable[[Image], Image]


class PositionPrior(NamedTuple):
    """A mean position and its standard deviation, as fractions of the image's width and height."""

    x: float
    y: float
    std: float


class ThresholdRule(NamedTuple):
    """Particles are on the dark or bright side of Otsu's threshold, after a Gaussian blur."""

    blur_px: float
    is_dark: bool


class DerivedSettings(BaseModel):
    """Settings that training derives from the labels. The field names are stored in model.json."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    diameters_px: DiameterRange | None = None
    # Set if many stills were labelled, each with exactly one object.
    solitary: PositionPrior | None = None
    # Set if a threshold reproduces the edges of the labelled stills.
    level: ThresholdRule | None = None
    # For the classical methods: whether particles are darker than their background.
    dark: bool = True


class _Metadata(BaseModel):
    recipe: ParticleRecipe
    derived: DerivedSettings


@dataclass(frozen=True, eq=False)
class ParticleModel:
    """The model of `track_particle` and `find_particles`. Classical methods have no `graph`."""

    recipe: ParticleRecipe
    derived: DerivedSettings
    graph: bytes = b""

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        text = _Metadata(recipe=self.recipe, derived=self.derived).model_dump_json(indent=2)
        (directory / "model.json").write_text(text + "\n", encoding="utf-8")
        if self.graph:
            (directory / "network.onnx").write_bytes(self.graph)

    @cached_property
    def predictor(self) -> Predictor:
        # A crop is too small for intra-op parallelism, so callers run several concurrently.
        is_compact = self.recipe.method == "default"
        return create_predictor(self.graph, 1 if is_compact else cv2.getNumberOfCPUs())


def create_predictor(graph: bytes, thread_count: int) -> Predictor:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 3
    # An arena never shrinks, and doubles whenever two inferences overlap.
    options.enable_cpu_mem_arena = False
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return lambda inputs: np.asarray(session.run(None, {"t0": inputs[None]})[0][0])


def load_model(directory: Path) -> ParticleModel:
    metadata = _Metadata.model_validate_json((directory / "model.json").read_bytes())
    graph = (directory / "network.onnx").read_bytes() if metadata.recipe.has_network else b""
    return ParticleModel(metadata.recipe, metadata.derived, graph)
