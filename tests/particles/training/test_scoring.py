import numpy as np

from microlake.arrays import UNLABELLED
from microlake.evaluation import Example
from microlake.particles.training.scoring import compute_metrics


def test_metrics_ignore_unlabelled_pixels():
    mask = np.array([[1, 1, 1, 1, 0, UNLABELLED]], np.uint8)
    metrics = compute_metrics(Example("a", "a", mask, mask), np.array([[1, 0, 0, 0, 0, 1]], bool))
    assert (metrics["dice"], metrics["iou"], metrics["diameter_error"]) == (0.4, 0.25, 0.5)
    assert (metrics["precision"], metrics["recall"]) == (1, 0.25)
