"""Train the bainite paper's classifiers, and also score them by the paper's protocol."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import train_test_split
from sklearn.tree import export_text

from microlake.arrays import UNLABELLED, Floats, Integers, ProgressCallback, ignore_progress
from microlake.evaluation import Evaluation, Example
from microlake.microstructure.balancing import TooFewSamplesError, undersample_classes
from microlake.microstructure.estimators import HistogramClassifier
from microlake.microstructure.grades import label_segments
from microlake.microstructure.metrics import compute_confusion_matrix, compute_metrics
from microlake.microstructure.paper import search
from microlake.microstructure.paper.classifier import SegmentClassifier
from microlake.microstructure.paper.search import SPLIT_COUNT, GridPoint
from microlake.microstructure.plots import plot_confusion_matrix
from microlake.microstructure.preprocessing import crop_field
from microlake.microstructure.recipe import PhaseRecipe
from microlake.microstructure.segments import compute_bin_edges, compute_histograms, segment_crop


class PaperTrainer:
    """Each fold has its own grid search. The final model uses the search on the paper's split."""

    def __init__(
        self, folds: list[list[Example]], phases: Sequence[str], recipe: PhaseRecipe
    ) -> None:
        self.phases, self.recipe = phases, recipe
        self.estimator = search.create_estimator(recipe.method, recipe.seed)
        self.grid = search.sample_grid(recipe.method, recipe.search_points, recipe.seed)
        tables = [self._extract_samples(x, index) for index, fold in enumerate(folds) for x in fold]
        self.histograms, self.labels, self.folds = map(np.concatenate, zip(*tables, strict=True))
        self.selected_points: dict[str, GridPoint] = {}
        # Confusion matrices of segments under the paper's protocol, by metric prefix.
        self.matrices: dict[str, list[Integers]] = {}

    def _extract_samples(self, example: Example, fold: int) -> tuple[Floats, Integers, Integers]:
        """Return the histogram, label and fold index of each labelled segment."""
        crop = crop_field(example.image, example.excluded)
        segment_map = segment_crop(crop, self.recipe)
        labels = label_segments(segment_map, example.mask[crop.box], len(self.phases))
        rows = np.flatnonzero(labels != UNLABELLED)
        return compute_histograms(crop, segment_map)[rows], labels[rows], np.full(len(rows), fold)

    def prepare_folds(self, progress: ProgressCallback) -> None:
        # Checked first, to fail before a long search.
        for fold in np.unique(self.folds):
            self._check_class_counts(self.folds != fold, SPLIT_COUNT, f"without fold {fold + 1}")
        all_rows = np.arange(len(self.labels))
        self._check_class_counts(all_rows, 2 * SPLIT_COUNT, "in all")
        if self.recipe.method == "knn":
            self.ranking = self._rank_points(self.grid, all_rows, progress)
            splits = search.create_splits("knn", self.labels, self.recipe.seed)
            self.matrices["paper_split"] = [self._evaluate_split(*split) for split in splits]
        else:
            train, held_out = self._split_rows(all_rows, 0.4)
            validation, test = self._split_rows(held_out, 0.5)
            self.ranking = self._rank_points(self.grid, train, progress)
            self.matrices["paper_split"] = [self._evaluate_split(train, test)]
            self.matrices["paper_split/validation"] = [self._evaluate_split(train, validation)]
        self.final_model = self._fit_model(self.ranking, all_rows, "all labels")

    def fit_classifier(self, held_out_fold: int | None) -> SegmentClassifier:
        if held_out_fold is None:
            return SegmentClassifier(self.final_model)
        rows, recipe = np.flatnonzero(self.folds != held_out_fold), self.recipe
        points = search.sample_grid(recipe.method, recipe.fold_search_points, recipe.seed)
        ranking = self._rank_points(points, rows, ignore_progress)
        return SegmentClassifier(self._fit_model(ranking, rows, f"fold {held_out_fold + 1}"))

    def get_predictor(self, classifier: SegmentClassifier, example: Example) -> SegmentClassifier:
        return classifier

    def _check_class_counts(self, rows: Integers, min_count: int, scope: str) -> None:
        counts = np.bincount(self.labels[rows], minlength=len(self.phases))
        if counts.min() < min_count:
            rarest_phase = self.phases[int(counts.argmin())]
            raise TooFewSamplesError(
                f"Too few segments for the method '{self.recipe.method}': {scope}, {counts.min()} "
                f"are labelled '{rarest_phase}' and it needs {min_count}. Label more area, "
                f"raise `segments` from {self.recipe.segments}, or use the method 'texture'"
            )

    def _split_rows(self, rows: Integers, test_size: float) -> list[Integers]:
        labels, seed = self.labels[rows], self.recipe.seed
        return list(train_test_split(rows, test_size=test_size, stratify=labels, random_state=seed))

    def _rank_points(
        self, points: list[GridPoint], rows: Integers, progress: ProgressCallback
    ) -> list[GridPoint]:
        """Return the `points` that can be fitted to `rows`, by descending score."""
        data = self.histograms[rows], self.labels[rows]
        splits = search.create_splits(self.recipe.method, self.labels[rows], self.recipe.seed)
        scores = search.score_grid(self.estimator, points, data, splits, progress)
        return [points[i] for i in np.argsort(-scores, kind="stable") if not np.isnan(scores[i])]

    def _fit_model(
        self, ranking: list[GridPoint], rows: Integers, name: str
    ) -> HistogramClassifier:
        """Fit the first feasible point. Synthesis can pass in the search and fail on `rows`."""
        for point in ranking:
            model: HistogramClassifier = clone(self.estimator).set_params(**point)
            try:
                model.fit(self.histograms[rows], self.labels[rows])
            except TooFewSamplesError:
                continue
            self.selected_points[name] = point
            return model
        raise TooFewSamplesError(
            f"Too few segments for the method '{self.recipe.method}': at no bin count do the "
            f"{len(rows)} labelled ones give enough synthetic histograms with a silhouette above "
            f"0.5. Label more area, or raise `segments` from {self.recipe.segments}"
        )

    def _evaluate_split(self, train: Integers, test: Integers) -> Integers:
        """Return the confusion matrix on `test`, undersampled to equal classes as in the paper."""
        test = test[undersample_classes(self.labels[test], np.random.default_rng(self.recipe.seed))]
        model = self._fit_model(self.ranking, train, "paper split")
        predicted = model.predict(self.histograms[test])
        return compute_confusion_matrix(self.labels[test], predicted, len(self.phases))

    def extend_evaluation(self, evaluation: Evaluation) -> Evaluation:
        metrics = dict(evaluation.metrics)
        for prefix, matrices in self.matrices.items():
            metrics |= {f"{prefix}/{name}": x for name, x in compute_metrics(matrices).items()}
        matrix = np.sum(self.matrices["paper_split"], axis=0)
        plot = plot_confusion_matrix(matrix, self.phases, "Test segments, paper's split")
        images = evaluation.images | {"paper_split_confusion.png": plot}
        return replace(evaluation, metrics=metrics, images=images, texts=self._describe_model())

    def _describe_model(self) -> dict[str, str]:
        classifier, edges = self.final_model.classifier_, compute_bin_edges(self.final_model.bins)
        bin_names = [f"grey {start} to {stop - 1}" for start, stop in pairwise(edges)]
        summary = {
            "grid_points": len(search.sample_grid(self.recipe.method, None, 0)),
            "points_tried_on_paper_split": len(self.grid),
            "labelled_segments": np.bincount(self.labels).tolist(),
            "chosen": self.selected_points,
        }
        texts = {"hyperparameters.json": json.dumps(summary, indent=2)}
        if self.recipe.method != "knn":
            rows = zip(bin_names, classifier.feature_importances_, strict=True)
            lines = [f"{name},{importance:.6f}" for name, importance in rows]
            texts["feature_importances.csv"] = "\n".join(["bin,importance", *lines])
        if self.recipe.method == "tree":
            texts["tree_rules.txt"] = export_text(
                classifier,
                feature_names=bin_names,
                class_names=list(self.phases),
                max_depth=classifier.get_depth(),
                decimals=4,
            )
        return texts
