import numpy as np
import pytest
from sklearn.metrics import jaccard_score, precision_recall_fscore_support

from microlake.arrays import UNLABELLED
from microlake.microstructure.metrics import (
    compute_confusion_matrix,
    compute_metrics,
    estimate_unlabelled_boundary_error,
)


def test_metrics_from_a_confusion_matrix_match_metrics_from_pixels():
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 1, 2, UNLABELLED], 500, p=[0.5, 0.2, 0.1, 0.2])
    predicted = np.where(rng.random(500) < 0.6, labels % 3, rng.integers(3, size=500))
    metrics = compute_metrics([compute_confusion_matrix(labels, predicted, 3)])
    pair = labels[labels != UNLABELLED], predicted[labels != UNLABELLED]
    expected = (
        *precision_recall_fscore_support(*pair, average=None)[:3],
        jaccard_score(*pair, average=None),
    )
    for name, values in zip(("precision", "recall", "f1", "iou"), expected, strict=True):
        assert [metrics[f"{name}/{i}"] for i in range(3)] == pytest.approx(values)
    assert metrics["accuracy"] == pytest.approx(np.mean(pair[0] == pair[1]))


def test_opposite_errors_cancel_in_the_bias_but_not_in_the_error():
    overestimate, underestimate = np.array([[40, 10], [0, 50]]), np.array([[100, 0], [8, 92]])
    metrics = compute_metrics([overestimate, underestimate])
    assert metrics["fraction_bias/1"] == pytest.approx((0.10 - 0.04) / 2)
    assert metrics["fraction_error/1"] == pytest.approx((0.10 + 0.04) / 2)
    assert compute_metrics([overestimate, underestimate], 0.02)["fraction_bias/0"] == pytest.approx(
        -0.05
    )


def test_only_unlabelled_boundaries_are_unchecked():
    predicted = np.zeros((40, 100), np.uint8)
    predicted[:, 30:] = 1
    assert estimate_unlabelled_boundary_error(predicted, predicted, 2).tolist() == [0, 0]
    scribbles = np.full_like(predicted, UNLABELLED)
    assert estimate_unlabelled_boundary_error(scribbles, predicted, 2) == pytest.approx(
        [0.02, 0.02]
    )
