"""The model that the dissolution and particle analyses share, and its output as silver rows."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from microlake.analyses.base import Analysis
from microlake.analyses.inputs import TrainingInputs
from microlake.arrays import UNLABELLED, Floats, GreyImage, Integers, PhaseMap
from microlake.errors import UsageError
from microlake.evaluation import Evaluation
from microlake.particles.recipe import CANDIDATES, STARTER_DIRECTORY, ParticleRecipe
from microlake_lake.declaration import RowData

if TYPE_CHECKING:
    from microlake.particles.model import ParticleModel
    from microlake.particles.outlines import Outline


class ParticleModelAnalysis(Analysis[ParticleRecipe, "ParticleModel"]):
    recipe_section = "particles"
    default_recipe = ParticleRecipe()
    candidates = CANDIDATES

    def get_starter_version(self, recipe: ParticleRecipe) -> str:
        if recipe.method != "default":
            raise UsageError(f"The method {recipe.method} needs labels, and there are none.")
        return _hash_starter()

    def load_starter(self) -> ParticleModel:
        return self.load_model(STARTER_DIRECTORY)

    def load_model(self, directory: Path) -> ParticleModel:
        from microlake.particles.model import load_model

        return load_model(directory)

    def train_model(self, inputs: TrainingInputs[ParticleRecipe], directory: Path) -> Evaluation:
        from microlake.particles.training.trainer import train_model

        model, evaluation = train_model(inputs.examples, inputs.recipe, inputs.progress)
        model.save(directory)
        return evaluation

    def evaluate_recipe(self, inputs: TrainingInputs[ParticleRecipe]) -> Evaluation:
        from microlake.particles.training.trainer import evaluate_recipe

        return evaluate_recipe(inputs.examples, inputs.recipe, inputs.progress)

    def segment_image(
        self, image: GreyImage, chroma: Floats | None, model: ParticleModel
    ) -> PhaseMap:
        from microlake.particles.stills import find_particles

        return encode_particle_numbers(find_particles(image, model)[1])


@cache
def _hash_starter() -> str:
    contents = (path.read_bytes() for path in sorted(STARTER_DIRECTORY.iterdir()))
    return hashlib.sha256(b"".join(contents)).hexdigest()[:12]


def encode_particle_numbers(labels: Integers) -> PhaseMap:
    """Convert the particle numbers in `labels` to map indices, which wrap around after 254."""
    return np.where(labels > 0, (labels - 1) % (UNLABELLED - 1) + 1, 0).astype(np.uint8)


def build_outline_rows(outlines: Iterable[tuple[int, int, Outline]]) -> tuple[RowData, float]:
    """Return rows of silver.outlines for (frame, particle, outline), and their mean uncertainty."""
    rows: list[dict[str, Any]] = [
        vars(outline) | {"frame": frame, "particle": particle}
        for frame, particle, outline in outlines
    ]
    for row in rows:
        row["x_px"], row["y_px"] = row.pop("points").T.astype(np.float32)
    return rows, 1 - float(np.sum([row["confidence"] for row in rows])) / max(len(rows), 1)
