from importlib.resources import files

import numpy as np
import pytest
import yaml
from sklearn.model_selection import GridSearchCV, ParameterGrid

from microlake.arrays import ignore_progress
from microlake.errors import UsageError
from microlake.microstructure.balancing import synthesise_histograms
from microlake.microstructure.paper.search import (
    GRIDS,
    create_estimator,
    create_splits,
    sample_grid,
    score_grid,
)
from microlake.microstructure.recipe import CANDIDATES, PhaseRecipe

LABELS = np.repeat([0, 1], [40, 90])


def simulate_histograms():
    """Return histograms that peak near grey level 70 or 190, and 8 levels higher for class 1."""
    rng = np.random.default_rng(0)
    peaks = rng.choice([70, 190], len(LABELS)) + 8 * LABELS + rng.normal(0, 5, len(LABELS))
    histograms = np.exp(-(((np.arange(256) - peaks[:, None]) / 25) ** 2))
    return histograms / histograms.sum(axis=1, keepdims=True)


def test_grids_and_preset_match_the_paper():
    assert [5 * len(sample_grid(method, None, 0)) for method in GRIDS] == [6300, 7560, 245]
    preset = yaml.safe_load((files("microlake_configs") / "paper.yaml").read_bytes())
    expected = CANDIDATES["paper-forest-600"].model_copy(update={"search_points": None})
    assert PhaseRecipe(**preset["microstructure"]) == expected


@pytest.mark.parametrize(
    ("method", "grid"),
    [
        ("forest", {"bins": [5, 20], "classifier__n_estimators": [2, 5]}),
        ("knn", {"bins": [10], "classifier__n_neighbors": [3, 9]}),
    ],
)
def test_grid_scores_match_grid_search_cv(method, grid):
    estimator, splits = create_estimator(method, 0), create_splits(method, LABELS, 0)
    data = simulate_histograms(), LABELS
    reference = GridSearchCV(estimator, grid, cv=splits, scoring="balanced_accuracy").fit(*data)
    points = list(ParameterGrid(grid))
    scores = score_grid(estimator, points, data, splits, ignore_progress)
    assert scores == pytest.approx(reference.cv_results_["mean_test_score"])
    assert points[scores.argmax()] == reference.best_params_


@pytest.mark.parametrize(("method", "class_count"), [("tree", 40), ("knn", 90)])
def test_fitting_balances_the_classes(method, class_count):
    _, labels = create_estimator(method, 0).build_training_set(simulate_histograms(), LABELS)
    assert np.bincount(labels).tolist() == [class_count, class_count]


def test_knn_is_tested_on_balanced_real_samples_and_trained_on_the_rest():
    for train_rows, test_rows in create_splits("knn", LABELS, 0):
        assert np.bincount(LABELS[test_rows]).tolist() == [8, 8]
        assert sorted([*train_rows, *test_rows]) == list(range(len(LABELS)))


def test_synthetic_histograms_stay_within_one_cluster():
    synthetic = synthesise_histograms(simulate_histograms()[:40], 50, np.random.default_rng(0))
    dark_fractions = synthetic[:, :130].sum(axis=1)
    assert synthetic.sum(axis=1) == pytest.approx(np.ones(50))
    assert set(dark_fractions.round(1)) == {0, 1}


@pytest.mark.parametrize("count", [2, 30])
def test_histograms_without_clusters_raise_usage_error(count):
    rng = np.random.default_rng(0)
    with pytest.raises(UsageError, match="label more segments"):
        synthesise_histograms(rng.dirichlet(np.ones(255), count), 20, rng)
