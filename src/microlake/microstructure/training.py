"""Cross-validate a recipe, and refit it on all labels."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from microlake.arrays import UNLABELLED, Floats, PhaseMap, ProgressCallback, ignore_progress
from microlake.evaluation import Evaluation, Example, is_split_optimistic, split_folds
from microlake.microstructure import metrics
from microlake.microstructure.calibration import fit_calibration
from microlake.microstructure.fields import predict_crop
from microlake.microstructure.label_checks import clean_example, count_labels, require_phases
from microlake.microstructure.model import Classifier, PhaseModel
from microlake.microstructure.plots import draw_comparison, plot_confusion_matrix
from microlake.microstructure.preprocessing import crop_field, fit_optics
from microlake.microstructure.recipe import PhaseRecipe
from microlake.microstructure.reference import fit_reference
from microlake.microstructure.segments import count_by_segment
from microlake.microstructure.texture.trainer import TextureTrainer

_MAX_FOLDS = 6
_MAX_OVERLAYS = 6


class Trainer[C: Classifier](Protocol):
    def prepare_folds(self, progress: ProgressCallback) -> None: ...

    def fit_classifier(self, held_out_fold: int | None) -> C:
        """Fit on all folds except `held_out_fold`."""

    def get_predictor(self, classifier: C, example: Example) -> Classifier:
        """Return `classifier`, or a faster equivalent for the training image `example`."""

    def extend_evaluation(self, evaluation: Evaluation) -> Evaluation:
        """Add the metrics, images and texts that are specific to this method."""


def evaluate_recipe(
    examples: Sequence[Example],
    phases: Sequence[str],
    recipe: PhaseRecipe,
    progress: ProgressCallback = ignore_progress,
) -> Evaluation:
    """Cross-validate `recipe`. The score is the mean IoU over all held-out labelled pixels."""
    validation = _CrossValidation(examples, phases, recipe)
    validation.predict_folds(progress)
    return validation.build_evaluation()


def train_model(
    examples: Sequence[Example],
    phases: Sequence[str],
    recipe: PhaseRecipe,
    progress: ProgressCallback = ignore_progress,
) -> tuple[PhaseModel, Evaluation]:
    """Return the model fitted on all `examples`, and the cross-validation of `recipe`."""
    validation = _CrossValidation(examples, phases, recipe)
    validation.predict_folds(lambda fraction: progress(0.9 * fraction))
    model = validation.fit_final_model()
    progress(1)
    return model, validation.build_evaluation()


class _CrossValidation:
    def __init__(
        self, examples: Sequence[Example], phases: Sequence[str], recipe: PhaseRecipe
    ) -> None:
        cleaned = (clean_example(example, phases) for example in examples)
        self.examples = [example for example in cleaned if example]
        require_phases([count_labels(example, phases) for example in self.examples], phases)
        self.phases, self.recipe = tuple(phases), recipe
        self.folds = [fold.test for fold in split_folds(self.examples, _MAX_FOLDS)]
        self.optics = fit_optics(self.examples)
        self.trainer = self._create_trainer()
        self.predictions: dict[tuple[str, int | None], PhaseMap] = {}
        # Per held-out field, the arguments of `fit_calibration` as an array (3, segments).
        self.calibration_data: list[Floats] = []

    def _create_trainer(self) -> Trainer[Any]:
        if self.recipe.method == "texture":
            return TextureTrainer(self.folds, len(self.phases), self.recipe, self.optics)
        # Deferred, because its estimator subclasses scikit-learn's, which is slow to import.
        from microlake.microstructure.paper.trainer import PaperTrainer

        return PaperTrainer(self.folds, self.phases, self.recipe)

    def predict_folds(self, progress: ProgressCallback) -> None:
        self.trainer.prepare_folds(lambda fraction: progress(fraction / 2))
        for index, fold in enumerate(self.folds):
            classifier = self.trainer.fit_classifier(held_out_fold=index)
            for example in fold:
                self._predict_example(example, self.trainer.get_predictor(classifier, example))
            progress((1 + (index + 1) / len(self.folds)) / 2)

    def _predict_example(self, example: Example, classifier: Classifier) -> None:
        crop = crop_field(example.image, example.excluded, example.chroma)
        standardised = self.optics.standardise_crop(crop, example.pixel_size_um)
        prediction = predict_crop(crop, standardised, classifier, self.recipe)
        phase_map = crop.pad_to_field(prediction.phase_map, UNLABELLED)
        # A single image is held out strip by strip, so its map is merged from several folds.
        merged_map = self.predictions.setdefault((example.source, example.frame), phase_map)
        np.copyto(merged_map, phase_map, where=example.mask != UNLABELLED)
        counts = count_by_segment(prediction.segment_map, example.mask[crop.box], len(self.phases))
        fractions = counts / prediction.areas_px.sum(axis=1, keepdims=True)
        correct = fractions[range(len(fractions)), prediction.areas_px.argmax(axis=1)]
        incorrect = fractions.sum(axis=1) - correct
        self.calibration_data.append(np.array([prediction.confidence, correct, incorrect]))

    def fit_final_model(self) -> PhaseModel:
        classifier = self.trainer.fit_classifier(held_out_fold=None)
        calibration = fit_calibration(*np.hstack(self.calibration_data))
        reference = fit_reference(self.examples, self.optics.pixel_size_um)
        return PhaseModel(self.recipe, self.phases, self.optics, calibration, reference, classifier)

    def build_evaluation(self) -> Evaluation:
        phase_count = len(self.phases)
        pairs = [(x.mask, self.predictions[x.source, x.frame]) for x in self.examples]
        matrices = [metrics.compute_confusion_matrix(*pair, phase_count) for pair in pairs]
        unchecked = [
            metrics.estimate_unlabelled_boundary_error(*pair, phase_count) for pair in pairs
        ]
        scores = metrics.compute_metrics(matrices, np.mean(unchecked, axis=0))
        plot = plot_confusion_matrix(np.sum(matrices, axis=0), self.phases, "Held-out pixels")
        images = {"confusion.png": plot}
        accuracies = [np.trace(matrix) / matrix.sum() for matrix in matrices]
        for rank, index in enumerate(np.argsort(accuracies)[:_MAX_OVERLAYS], start=1):
            image = self.examples[index].image
            images[f"held_out_{rank}.png"] = draw_comparison(image, *pairs[index])
        protocol = self._describe_protocol()
        evaluation = Evaluation(scores["mean_iou"], scores, protocol, self.predictions, images)
        return self.trainer.extend_evaluation(evaluation)

    def _describe_protocol(self) -> str:
        fold_count, field_count = len(self.folds), len(self.examples)
        if field_count == 1:
            strips = f"{fold_count} strips of the only labelled image"
            return f"{strips} were held out in turn: optimistic."
        prefix = f"Each of {field_count} labelled images was held out once, in {fold_count} folds"
        if is_split_optimistic(self.examples):
            return f"{prefix} that share one group: optimistic."
        return f"{prefix} of whole groups."
