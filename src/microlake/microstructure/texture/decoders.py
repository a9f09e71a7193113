"""From ridge scores on cells to scores per pixel. All planes are (rows, columns, phases)."""

import warnings

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from microlake.arrays import Floats, Integers
from microlake.microstructure import image_ops
from microlake.microstructure.image_ops import blur_plane, compute_softmax, resize_plane
from microlake.threads import map_parallel

# The window and the regularisation of the guided filter (He, Sun and Tang 2013).
_GUIDE_WINDOW_CELLS = 1.75
_GUIDE_EPSILON = 0.05
# The Potts model, on the grid of regions.
_PAIRWISE_SIGMA_CELLS = 2
_PAIRWISE_WEIGHT = 0.5
_PAIRWISE_TEMPERATURE = 0.175
_ITERATION_COUNT = 8
# The perceptron. The schedule has the learning rate and epoch count of each stage.
_HIDDEN_UNITS = 48
_BATCH_SIZE = 512
_WEIGHT_DECAY = 0.05
_SCHEDULE = ((5e-3, 7), (6e-4, 2))
_ABSENT_PHASE_LOGIT = -1e4
# Small enough for a band's features to stay in the CPU cache.
_BAND_AREA_PX = 1 << 14


def apply_guided_filter(scores: Floats, guide: Floats) -> Floats:
    """Upsample the cell `scores` to the shape of `guide`, so that their edges follow its edges."""
    # The coefficients are smooth, so they are computed at four samples per side of a cell.
    shape = min(4 * scores.shape[0], guide.shape[0]), min(4 * scores.shape[1], guide.shape[1])
    side = 2 * int(_GUIDE_WINDOW_CELLS * shape[0] / len(scores) / 2) + 1

    def average_window(plane: Floats) -> Floats:
        return np.asarray(cv2.blur(plane, (side, side), borderType=cv2.BORDER_REFLECT))

    small_guide = resize_plane(guide, shape)
    mean = average_window(small_guide)
    variance = average_window(resize_plane(guide * guide, shape)) - mean * mean + _GUIDE_EPSILON
    planes = []
    for phase_scores in scores.transpose(2, 0, 1):
        plane = resize_plane(phase_scores, shape)
        mean_score = average_window(plane)
        slope = (average_window(plane * small_guide) - mean_score * mean) / variance
        offset = resize_plane(average_window(mean_score - slope * mean), guide.shape)
        planes.append(resize_plane(average_window(slope), guide.shape) * guide + offset)
    return np.dstack(planes)


def smooth_regions(scores: Floats) -> Floats:
    """Run mean-field Potts inference, which makes neighbouring cells agree."""
    smoothed = scores
    for _ in range(_ITERATION_COUNT):
        votes = blur_plane(compute_softmax(smoothed / _PAIRWISE_TEMPERATURE), _PAIRWISE_SIGMA_CELLS)
        smoothed = scores + _PAIRWISE_WEIGHT * votes
    return smoothed / (1 + _PAIRWISE_WEIGHT)


def fit_network(features: Floats, labels: Integers, phase_count: int, seed: int) -> list[Floats]:
    """Fit to `features` (n, channels). Return hidden weights and bias, output weights and bias."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    mean, std = features.mean(axis=0), features.std(axis=0) + 1e-4
    features = (features - mean) / std
    model = MLPClassifier((_HIDDEN_UNITS,), alpha=_WEIGHT_DECAY, random_state=seed, warm_start=True)
    model.set_params(batch_size=min(_BATCH_SIZE, len(labels)))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for learning_rate, epochs in _SCHEDULE:
            model.set_params(learning_rate_init=learning_rate, max_iter=epochs)
            model.fit(features, labels)
    hidden = model.coefs_[0] / std[:, None]
    output, bias = np.zeros((_HIDDEN_UNITS, phase_count)), np.full(phase_count, _ABSENT_PHASE_LOGIT)
    bias[model.classes_] = 0
    # A binary model has one output: the logit of the second class.
    output_phases = model.classes_[-model.n_outputs_ :]
    output[:, output_phases], bias[output_phases] = model.coefs_[1], model.intercepts_[1]
    layers = hidden, model.intercepts_[0] - mean @ hidden, output, bias
    return [layer.astype(np.float32) for layer in layers]


def run_network(network: list[Floats], features: Floats) -> Floats:
    """Return probabilities (n, phases) for `features` (n, channels)."""
    hidden = features @ network[0]
    hidden += network[1]
    return compute_softmax(np.maximum(hidden, 0, out=hidden) @ network[2] + network[3])


def predict_pixels(network: list[Floats], planes: list[Floats], shape: tuple[int, ...]) -> Floats:
    """Return the probabilities of `network` for each pixel of `shape`, from all `planes`."""
    height, width = shape
    x, y = ((np.arange(size, dtype=np.float32) + 0.5) / size for size in (width, height))
    band_height = max(1, _BAND_AREA_PX // width)

    def predict_band(top: int) -> Floats:
        points = np.dstack(np.meshgrid(x, y[top : top + band_height]))
        return run_network(network, image_ops.sample_planes(planes, points))

    with threadpool_limits(1, "blas"):
        bands = map_parallel(predict_band, range(0, height, band_height))
    return blur_plane(np.concatenate(bands).reshape(height, width, -1), 1)
