"""Retrain and predict after each stroke, with the result of `train_model` on the same labels.

`classify_field` gives the same map, unless it finds an artefact to exclude.
"""

from collections.abc import Sequence
from dataclasses import replace

from microlake.arrays import UNLABELLED, Integers, PhaseMap
from microlake.errors import UsageError
from microlake.evaluation import Example
from microlake.microstructure.fields import choose_phases
from microlake.microstructure.label_checks import clean_example, count_labels, require_phases
from microlake.microstructure.preprocessing import Optics, fit_optics
from microlake.microstructure.recipe import PhaseRecipe
from microlake.microstructure.texture.classifier import TextureClassifier
from microlake.microstructure.texture.trainer import IncrementalTrainer


class InteractiveClassifier:
    """Fields are identified by `Example.source`. Only a field's mask may change between calls."""

    def __init__(self, phases: Sequence[str], recipe: PhaseRecipe) -> None:
        if recipe.method != "texture":
            raise UsageError(
                f"method is {recipe.method!r}, but only `texture` trains interactively."
            )
        self._phases, self._trainer = phases, IncrementalTrainer(len(phases), recipe)
        self._examples: dict[str, Example] = {}
        self._areas_px: dict[str, Integers] = {}
        self._optics: Optics | None = None
        self._classifier: TextureClassifier | None = None

    def set_labels(self, example: Example) -> None:
        """Replace the labels of one field. A mask without labels removes the field."""
        source, cleaned = example.source, clean_example(example, self._phases)
        if (cleaned is None) == (source in self._examples):
            self._optics = None
        self._classifier = None
        self._examples.pop(source, None)
        self._areas_px.pop(source, None)
        if cleaned:
            # A copy, since the caller may go on painting into its array.
            self._examples[source] = replace(cleaned, mask=cleaned.mask.copy())
            self._areas_px[source] = count_labels(cleaned, self._phases)

    def predict_map(self, field: Example) -> PhaseMap:
        """Return the phase map of `field`, whose own mask is not used. Excluded pixels are 255."""
        if self._classifier is None:
            require_phases(list(self._areas_px.values()), self._phases)
            examples = list(self._examples.values())
            self._optics = self._optics or fit_optics(examples)
            self._trainer.configure_features(examples, self._optics)
            self._classifier, _ = self._trainer.fit_classifier(examples)
        probabilities = self._trainer.predict_example(self._classifier, field)
        crop = self._trainer.get_features(field).crop
        phase_map, _ = choose_phases(probabilities, crop)
        return crop.pad_to_field(phase_map, UNLABELLED)
