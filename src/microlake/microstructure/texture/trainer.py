"""Train texture classifiers on changing labels, with each field's features computed once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from microlake.arrays import UNLABELLED, Floats, PhaseMap, ProgressCallback
from microlake.evaluation import Evaluation, Example
from microlake.microstructure.preprocessing import Optics, compute_zoom, crop_field
from microlake.microstructure.recipe import PhaseRecipe
from microlake.microstructure.texture.augmentation import AUGMENTATIONS
from microlake.microstructure.texture.classifier import TextureClassifier
from microlake.microstructure.texture.dinov2 import load_backbone
from microlake.microstructure.texture.features import FeatureSettings
from microlake.microstructure.texture.fitting import fit_classifier
from microlake.microstructure.texture.training_data import FieldFeatures, LabelledField, label_field

# The cell size grows with the field size, to keep the cell count per field near the target.
_CELL_RANGE_PX = (7, 20)
_TARGET_FIELD_CELLS = 4800
# A small study gets more views of each field. Strokes get fewer, since a person waits for each fit.
_TOTAL_CELLS_FOR_STROKES, _TOTAL_CELLS_FOR_MASKS = 60_000, 120_000


class IncrementalTrainer:
    """Fields are identified by `source`. A mask is processed again only if it is another array."""

    def __init__(self, phase_count: int, recipe: PhaseRecipe) -> None:
        self._phase_count, self._seed = phase_count, recipe.seed
        self._backbone = load_backbone(recipe.backbone) if recipe.backbone else None
        self._configuration: tuple[FeatureSettings, float | None] | None = None
        self._view_count = 0
        self._features: dict[str, FieldFeatures] = {}
        # By source and the identity of the mask, which is kept so that its identity stays unique.
        self._labelled: dict[tuple[str, int], tuple[PhaseMap, LabelledField]] = {}

    def configure_features(self, examples: Sequence[Example], optics: Optics) -> None:
        """Choose the cell size, contrast and view count, and drop what they make stale."""
        areas_px = [_compute_working_area(example, optics) for example in examples]
        cell_px = float(
            np.clip(round((np.median(areas_px) / _TARGET_FIELD_CELLS) ** 0.5), *_CELL_RANGE_PX)
        )
        # In half octaves, so that labelling one more field rarely changes it.
        contrast = 2 ** (round(2 * np.log2(optics.contrasts[1])) / 2)
        self._settings = FeatureSettings(cell_px=cell_px, contrast=contrast)
        labelled_fraction = np.mean([np.mean(x.mask[::4, ::4] != UNLABELLED) for x in examples])
        total_cells = (
            _TOTAL_CELLS_FOR_MASKS if labelled_fraction > 0.25 else _TOTAL_CELLS_FOR_STROKES
        )
        view_count = int(np.clip(total_cells * cell_px**2 // sum(areas_px), 1, len(AUGMENTATIONS)))
        if self._configuration != (self._settings, optics.pixel_size_um):
            self._features.clear()
        is_valid = bool(self._features) and view_count == self._view_count
        keys = {(example.source, id(example.mask)) for example in examples if is_valid}
        self._labelled = {key: value for key, value in self._labelled.items() if key in keys}
        self._configuration, self._view_count = (self._settings, optics.pixel_size_um), view_count
        self._pixel_size_um = optics.pixel_size_um

    def prepare_example(self, example: Example) -> LabelledField:
        key = example.source, id(example.mask)
        if key not in self._labelled:
            features = self.get_features(example)
            mask = np.ascontiguousarray(example.mask[features.crop.box])
            field = label_field(features, mask, self._phase_count, self._view_count, self._seed)
            self._labelled[key] = example.mask, field
        return self._labelled[key][1]

    def get_features(self, example: Example) -> FieldFeatures:
        if example.source not in self._features:
            crop = crop_field(example.image, example.excluded, example.chroma)
            zoom = compute_zoom(example.pixel_size_um, self._pixel_size_um)
            features = FieldFeatures(crop, zoom, self._settings, self._backbone)
            self._features[example.source] = features
        return self._features[example.source]

    def fit_classifier(self, examples: Sequence[Example]) -> tuple[TextureClassifier, str]:
        # Sorted, so that the result does not depend on the order of the floating-point sums.
        fields = [self.prepare_example(x) for x in sorted(examples, key=lambda x: x.source)]
        return fit_classifier(fields, self._settings, self._backbone, self._seed)

    def predict_example(self, classifier: TextureClassifier, example: Example) -> Floats:
        features = self.get_features(example)
        return classifier.classify_view(features.get_views(1)[0], features.levels)


class TextureTrainer:
    """Adapts IncrementalTrainer to cross-validation over `folds`."""

    def __init__(
        self, folds: list[list[Example]], phase_count: int, recipe: PhaseRecipe, optics: Optics
    ) -> None:
        self._folds, self._log_lines = folds, list[str]()
        self._examples = list(chain(*folds))
        self._trainer = IncrementalTrainer(phase_count, recipe)
        self._trainer.configure_features(_merge_strips(self._examples), optics)

    def prepare_folds(self, progress: ProgressCallback) -> None:
        for count, example in enumerate(self._examples, 1):
            self._trainer.prepare_example(example)
            progress(count / len(self._examples))

    def fit_classifier(self, held_out_fold: int | None) -> TextureClassifier:
        folds = [fold for index, fold in enumerate(self._folds) if index != held_out_fold]
        classifier, description = self._trainer.fit_classifier(_merge_strips(list(chain(*folds))))
        scope = "All labels" if held_out_fold is None else f"Fold {held_out_fold + 1}"
        self._log_lines.append(f"{scope}: {description}")
        return classifier

    def get_predictor(self, classifier: TextureClassifier, example: Example) -> StoredPrediction:
        return StoredPrediction(self._trainer.predict_example(classifier, example))

    def extend_evaluation(self, evaluation: Evaluation) -> Evaluation:
        return replace(evaluation, texts={"hyperparameters.txt": "\n".join(self._log_lines)})


@dataclass(frozen=True)
class StoredPrediction:
    """Stands in for a classifier whose result is known, so that no features are computed again."""

    probabilities: Floats

    def predict_probabilities(self, *field: object) -> Floats:
        return self.probabilities


def _merge_strips(examples: list[Example]) -> list[Example]:
    """Join the strips of a single image, so that its model is that of the whole mask."""
    if len({example.source for example in examples}) > 1:
        return examples
    return [replace(examples[0], mask=np.minimum.reduce([example.mask for example in examples]))]


def _compute_working_area(example: Example, optics: Optics) -> float:
    """Return the valid area of `example` in pixels of the working pixel size."""
    excluded_px = 0 if example.excluded is None else np.count_nonzero(example.excluded)
    return (example.image.size - excluded_px) * compute_zoom(
        example.pixel_size_um, optics.pixel_size_um
    ) ** 2
