"""The bainite paper's hyperparameter grids, and a parallel cross-validated search over them."""

from collections import defaultdict
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import ParameterGrid, StratifiedKFold, StratifiedShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from microlake.arrays import Floats, Integers, ProgressCallback
from microlake.microstructure.balancing import TooFewSamplesError, undersample_classes
from microlake.microstructure.estimators import HistogramClassifier
from microlake.microstructure.segments import rebin_histograms

type GridPoint = dict[str, Any]
# Training and test indices.
type Split = tuple[Integers, Integers]

SPLIT_COUNT = 5
_BIN_COUNTS = [5, 10, 15, 20, 100, 150, 255]
GRIDS: dict[str, dict[str, list[Any]]] = {
    "tree": {
        "bins": _BIN_COUNTS,
        "classifier__criterion": ["gini", "entropy", "log_loss"],
        "classifier__max_depth": [None, 5, 10, 15, 20],
        "classifier__min_samples_split": [2, 5, 10],
        "classifier__min_samples_leaf": [1, 2, 5, 10],
    },
    "forest": {
        "bins": _BIN_COUNTS,
        "classifier__n_estimators": [50, 100, 150],
        "classifier__criterion": ["gini", "entropy"],
        "classifier__max_depth": [None, 5, 10, 15],
        "classifier__min_samples_split": [2, 5, 10],
        "classifier__min_samples_leaf": [1, 2, 5],
    },
    "knn": {"bins": _BIN_COUNTS, "classifier__n_neighbors": [3, 5, 7, 9, 11, 13, 15]},
}
# Points that differ only in these keys reuse the balanced samples and a forest's trees.
_SIZE_KEYS = ("classifier__n_estimators", "classifier__n_neighbors")


def create_estimator(method: str, seed: int) -> HistogramClassifier:
    classifiers = {
        "tree": DecisionTreeClassifier(random_state=seed),
        "forest": RandomForestClassifier(random_state=seed),
        "knn": KNeighborsClassifier(algorithm="brute"),
    }
    return HistogramClassifier(classifiers[method], synthesise=method == "knn", random_state=seed)


def sample_grid(method: str, max_count: int | None, seed: int) -> list[GridPoint]:
    """Return at most `max_count` points in grid order. The small KNN grid is always complete."""
    points = list(ParameterGrid(GRIDS[method]))
    if max_count is None or method == "knn":
        return points
    # ParameterSampler selects other points for the same seed, which would change trained models.
    indices = np.random.default_rng(seed).permutation(len(points))[:max_count]
    return [points[index] for index in sorted(indices)]


def create_splits(method: str, labels: Integers, seed: int) -> list[Split]:
    """Return stratified folds, or for KNN shuffles with a balanced test set and its complement."""
    if method != "knn":
        folds = StratifiedKFold(SPLIT_COUNT, shuffle=True, random_state=seed)
        return list(folds.split(labels, labels))
    shuffles = StratifiedShuffleSplit(SPLIT_COUNT, test_size=0.2, random_state=seed)
    rng = np.random.default_rng(seed)
    tests = [x[undersample_classes(labels[x], rng)] for _, x in shuffles.split(labels, labels)]
    return [(np.setdiff1d(np.arange(len(labels)), test), test) for test in tests]


def score_grid(
    estimator: HistogramClassifier,
    points: list[GridPoint],
    data: tuple[Floats, Integers],
    splits: list[Split],
    progress: ProgressCallback,
) -> Floats:
    """Return each point's mean balanced accuracy over `splits`, or NaN if it cannot be fitted.

    GridSearchCV gives equal scores, but reuses nothing between points. On 2,500 segments it takes
    3.3 s against 1.8 s for the three forest sizes, and 4.9 s against 0.9 s for the seven KNN sizes.
    """
    groups = defaultdict(list)
    for index, point in enumerate(points):
        groups[tuple(item for item in point.items() if item[0] not in _SIZE_KEYS)].append(index)
    results = Parallel(n_jobs=-1, return_as="generator")(
        delayed(_score_group)(estimator, [points[index] for index in indices], data, splits)
        for indices in groups.values()
    )
    scores = np.zeros(len(points))
    for count, (indices, result) in enumerate(zip(groups.values(), results, strict=True), start=1):
        scores[indices] = result
        progress(count / len(groups))
    return scores


def _score_group(
    estimator: HistogramClassifier,
    points: list[GridPoint],
    data: tuple[Floats, Integers],
    splits: list[Split],
) -> Floats:
    """Score `points` of ascending size, so that each forest extends the previous one."""
    histograms, labels = data
    scores = np.full((len(splits), len(points)), np.nan)
    for row, (train, test) in zip(scores, splits, strict=True):
        model = clone(estimator).set_params(**points[0])
        if isinstance(model.classifier, RandomForestClassifier):
            model.classifier.set_params(warm_start=True)
        try:
            features, targets = model.build_training_set(histograms[train], labels[train])
        except TooFewSamplesError:
            break
        for column, point in enumerate(points):
            if point.get("classifier__n_neighbors", 0) <= len(targets):
                classifier = model.set_params(**point).classifier.fit(features, targets)
                predicted = classifier.predict(rebin_histograms(histograms[test], model.bins))
                row[column] = balanced_accuracy_score(labels[test], predicted)
    return np.asarray(scores.mean(axis=0))
