"""Fit the texture classifier to labelled fields. With strokes, that takes about 0.1 s."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from threadpoolctl import threadpool_limits

from microlake.arrays import Floats, Integers
from microlake.microstructure.image_ops import sample_planes
from microlake.microstructure.metrics import compute_confusion_matrix
from microlake.microstructure.texture import classifier, decoders
from microlake.microstructure.texture.backbone import Backbone
from microlake.microstructure.texture.classifier import Mixture, TextureClassifier
from microlake.microstructure.texture.features import CellSet, FeatureSettings
from microlake.microstructure.texture.levels import fit_levels
from microlake.microstructure.texture.ridge import predict_scores, sum_equations
from microlake.microstructure.texture.training_data import (
    INNER_FOLD_COUNT,
    LabelledField,
    get_inner_folds,
    list_cell_centres,
    locate_points,
)

# Each head's ridge penalty is the first value plus the second over the labelled area in cells.
_PENALTIES = {
    "tokens": (0.03, 700),
    "filters": (0.002, 15),
    "region_tokens": (0.5, 600),
    "region_filters": (0.05, 60),
    "pixels": (0.002, 15),
}
# Each mixture, and the gain in mean IoU over the first that it needs. Strokes avoid boundaries, so
# they understate what coarse scores lose there. They also lie where a phase looks typical, so they
# overstate the mean IoU of pixel scores, by about 0.1 on real SEM images.
_MIXTURE_MARGINS = {
    Mixture(detail=1, pixels=0, regions=0): 0,
    Mixture(detail=0.6, pixels=0.4, regions=0): 0.1,
    Mixture(detail=0.2, pixels=0.8, regions=0): 0.15,
    Mixture(detail=0.5, pixels=0, regions=0.5): 0.04,
    Mixture(detail=0, pixels=0, regions=1): 0.04,
}
_REGIONS = Mixture(detail=0, pixels=0, regions=1)
_MIN_RELIABLE_KAPPA = 0.6
_MIN_COARSE_PATCH_CELLS = 7
# The perceptron learns to draw boundaries, so it needs this much of them labelled.
_MIN_BOUNDARY_PX = 700
# It is scored on its own training points, and regions before smoothing, so it needs a margin.
_MAX_NETWORK_ERROR_RATIO = 0.8
_MAX_NETWORK_POINT_COUNT = 200_000
_MAX_SELECTION_POINT_COUNT = 20_000

type Heads = dict[str, Floats]


def fit_classifier(
    fields: Sequence[LabelledField], settings: FeatureSettings, backbone: Backbone | None, seed: int
) -> tuple[TextureClassifier, str]:
    """Return the classifier, and a line that says which decoder was chosen."""
    # These systems are small, and threads that wait for each other would slow them down.
    with threadpool_limits(1, "blas"):
        heads, fold_heads = _fit_heads(fields)
    phase_count = heads["pixels"].shape[2]
    samples = _divide_points(fields, _MAX_SELECTION_POINT_COUNT)
    labels = np.concatenate([field.labels[:count] for field, count in samples])
    scores = np.hstack([_score_points(*sample, fold_heads, backbone) for sample in samples])
    ious = {
        mixture: _compute_mean_iou(np.tensordot(mixture, scores, 1), labels)
        for mixture in _MIXTURE_MARGINS
    }
    mixture = _choose_mixture(ious, _compute_kappa(scores[0], labels), fields)
    network: list[Floats] = []
    description = ", ".join(f"{tuple(mixture)}: {iou:.3f}" for mixture, iou in ious.items())
    if sum(field.boundary_px for field in fields) >= _MIN_BOUNDARY_PX:
        network, network_iou = _fit_network(fields, fold_heads, backbone, seed)
        description += f", perceptron: {network_iou:.3f}"
        if 1 - network_iou > _MAX_NETWORK_ERROR_RATIO * (1 - ious[_REGIONS]):
            mixture, network = _REGIONS, []
    level_values = np.hstack([field.level_values[:, :count] for field, count in samples])
    levels = fit_levels(level_values, labels, phase_count)
    decoder = "the perceptron" if network else mixture
    description = f"{decoder}, level groups {levels and levels.groups}. Mean IoU: {description}."
    return TextureClassifier(settings, backbone, heads, mixture, network, levels), description


def _choose_mixture(
    ious: dict[Mixture, float], kappa: float, fields: Sequence[LabelledField]
) -> Mixture:
    """Choose by the out-of-fold `ious`, with margins that matter less the more is labelled.

    If the detail scores are mostly noise (a low `kappa`), a few strokes cannot rank the mixtures.
    Averaging over regions is then the better guess, unless short strokes show a fine phase.
    """
    labelled_fraction = np.mean([field.area_cells / np.prod(field.view.grid) for field in fields])
    patch_counts, cell_counts = np.sum([field.patch_counts for field in fields], axis=0).T
    is_coarse = all(cell_counts >= _MIN_COARSE_PATCH_CELLS * patch_counts)
    bonus = is_coarse * max(0, _MIN_RELIABLE_KAPPA - kappa)

    def adjust_iou(mixture: Mixture) -> float:
        margin = _MIXTURE_MARGINS[mixture] - bonus * mixture.regions
        return ious[mixture] - (1 - labelled_fraction) * margin

    return max(ious, key=adjust_iou)


def _fit_heads(fields: Sequence[LabelledField]) -> tuple[Heads, Heads]:
    """Return each head for all labels, and with the outputs (folds x phases) without each fold."""
    heads, fold_heads = {}, {}
    area_cells = sum(field.area_cells for field in fields)
    for name in [*fields[0].features.cell_sets, "pixels"]:
        penalty = _PENALTIES[name][0] + _PENALTIES[name][1] / area_cells
        by_fold = {
            fold: sum_equations(terms)
            for fold in range(INNER_FOLD_COUNT)
            if (terms := [x.equations[name, fold] for x in fields if (name, fold) in x.equations])
        }
        heads[name] = sum_equations(list(by_fold.values())).solve_weights(penalty)
        weights = [
            sum_equations(others).solve_weights(penalty)
            if (others := [by_fold[fold] for fold in by_fold if fold != held_out])
            else np.zeros_like(heads[name])
            for held_out in range(INNER_FOLD_COUNT)
        ]
        fold_heads[name] = np.concatenate(weights, axis=2)
    return heads, fold_heads


def _divide_points(
    fields: Sequence[LabelledField], max_count: int
) -> list[tuple[LabelledField, int]]:
    """Return each field with the number of its points to use, about `max_count` in all."""
    fraction = min(1, max_count / sum(len(field.labels) for field in fields))
    return [(field, ceil(fraction * len(field.labels))) for field in fields]


def _score_out_of_fold(features: Floats, positions: Floats, fold_head: Floats) -> Floats:
    """Score `features` (..., groups, width), each without the inner fold of its position."""
    scores = predict_scores(features, fold_head).reshape(
        *positions.shape[:-1], INNER_FOLD_COUNT, -1
    )
    return np.take_along_axis(scores, get_inner_folds(positions)[..., None, None], -2)[..., 0, :]


def _score_points(
    field: LabelledField, count: int, fold_heads: Heads, backbone: Backbone | None
) -> Floats:
    """Return the out-of-fold scores (3, `count`, phases), in the order of Mixture's fields."""
    points = field.points[:count]

    def score_cells(name: CellSet) -> Floats:
        cells = field.view.get_cells(name)
        flat_indices = np.ravel_multi_index(locate_points(points, cells.shape), cells.shape[:2])
        flat_indices, inverse = np.unique(flat_indices, return_inverse=True)
        indices = np.unravel_index(flat_indices, cells.shape[:2])
        centres = list_cell_centres(cells.shape)[indices]
        return _score_out_of_fold(cells[indices], centres, fold_heads[name])[inverse]

    detail = score_cells(classifier.list_detail_sets(backbone)[0])
    pixels = _score_out_of_fold(field.responses[:count, None], points, fold_heads["pixels"])
    regions = {name: score_cells(name) for name in classifier.list_region_sets(backbone)}
    return np.array([detail, pixels, classifier.average_region_scores(regions)])


def _fit_network(
    fields: Sequence[LabelledField], fold_heads: Heads, backbone: Backbone | None, seed: int
) -> tuple[list[Floats], float]:
    """Return the perceptron and its mean IoU. It is trained on out-of-fold scores."""
    inputs, targets = [], []
    for field, count in _divide_points(fields, _MAX_NETWORK_POINT_COUNT):
        centres = list_cell_centres(field.view.grid)
        for index, view in enumerate(field.features.get_views(field.view_count)[:count]):
            scores = [
                _score_out_of_fold(view.get_cells(name), centres, fold_heads[name])
                for name in classifier.list_detail_sets(backbone)
            ]
            planes = classifier.build_network_inputs(view, scores)
            sample = slice(index, count, field.view_count)
            inputs.append(sample_planes(planes, np.ascontiguousarray(field.points[None, sample])))
            targets.append(field.labels[sample])
    features, labels = np.concatenate(inputs), np.concatenate(targets)
    network = decoders.fit_network(features, labels, scores[0].shape[2], seed)
    logits = np.log(decoders.run_network(network, features) + 1e-20)
    offsets = _match_areas(logits, labels)
    network[3] += offsets
    return network, _compute_mean_iou(logits + offsets, labels)


def _match_areas(logits: Floats, labels: Integers) -> Floats:
    """Return offsets on `logits` that restore the area that argmax takes from rare phases."""
    phase_count = logits.shape[1]
    label_counts = np.bincount(labels, minlength=phase_count) + 1
    offsets = np.zeros(phase_count, np.float32)
    for _ in range(12):
        counts = np.bincount((logits + offsets).argmax(axis=1), minlength=phase_count) + 1
        offsets = (offsets + 0.7 * np.log(label_counts / counts)).clip(-1.4, 1.4)
    return offsets.astype(np.float32)


def _compute_mean_iou(scores: Floats, labels: Integers) -> float:
    # Not sklearn.metrics.jaccard_score, whose input checks take longer than the rest of a fit.
    matrix = compute_confusion_matrix(labels, scores.argmax(axis=1), scores.shape[1])
    unions = matrix.sum(axis=0) + matrix.sum(axis=1) - matrix.diagonal()
    is_labelled = matrix.sum(axis=1) > 0
    return float((matrix.diagonal()[is_labelled] / unions[is_labelled]).mean())


def _compute_kappa(scores: Floats, labels: Integers) -> float:
    """Return the mean recall, scaled so that chance gives 0 and no errors give 1."""
    matrix = compute_confusion_matrix(labels, scores.argmax(axis=1), scores.shape[1])
    totals, chance = matrix.sum(axis=1), 1 / scores.shape[1]
    recall = (matrix.diagonal()[totals > 0] / totals[totals > 0]).mean()
    return float((recall - chance) / (1 - chance))
