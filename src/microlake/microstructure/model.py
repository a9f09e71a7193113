"""A trained phase model, stored in one directory. Loading it runs no stored code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from pydantic import BaseModel

from microlake.arrays import Floats, Integers
from microlake.microstructure.calibration import Calibration
from microlake.microstructure.checks.legacy import LegacyReference
from microlake.microstructure.paper.classifier import SegmentClassifier
from microlake.microstructure.preprocessing import Crop, Optics, StandardisedField
from microlake.microstructure.recipe import PhaseRecipe
from microlake.microstructure.reference import Reference, load_reference
from microlake.microstructure.texture import stored_v1
from microlake.microstructure.texture.classifier import TextureClassifier


class Classifier(Protocol):
    def predict_probabilities(
        self, crop: Crop, standardised: StandardisedField, segment_map: Integers, /
    ) -> Floats:
        """Return a plane (rows, columns, phases) of any resolution that spans `crop`."""


class _Manifest(BaseModel):
    recipe: PhaseRecipe
    phases: tuple[str, ...]
    optics: Optics
    calibration: Calibration


@dataclass(frozen=True)
class PhaseModel:
    recipe: PhaseRecipe
    phases: tuple[str, ...]
    optics: Optics
    calibration: Calibration
    reference: Reference | LegacyReference
    classifier: Classifier

    def save(self, directory: Path | str) -> None:
        directory = Path(directory)
        directory.mkdir(parents=True, exist_ok=True)
        manifest = _Manifest.model_validate(self, from_attributes=True)
        (directory / "model.json").write_bytes(manifest.model_dump_json(indent=2).encode())
        np.savez(directory / "reference.npz", **vars(self.reference))
        assert isinstance(self.classifier, TextureClassifier | SegmentClassifier)
        self.classifier.save(directory)


def load_model(directory: Path | str) -> PhaseModel:
    directory = Path(directory)
    manifest = _Manifest.model_validate_json((directory / "model.json").read_bytes())
    classifier: Classifier
    if manifest.recipe.method != "texture":
        classifier = SegmentClassifier.load(directory)
    elif (directory / stored_v1.CONFIG_FILE).exists():
        classifier = stored_v1.TextureClassifierV1.load(directory)
    else:
        classifier = TextureClassifier.load(directory)
    with np.load(directory / "reference.npz", allow_pickle=False) as arrays:
        reference = load_reference(arrays)
    return PhaseModel(**dict(manifest), reference=reference, classifier=classifier)
