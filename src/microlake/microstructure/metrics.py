"""Classification and phase-fraction metrics."""

from collections.abc import Sequence

import cv2
import numpy as np

from microlake.arrays import UNLABELLED, Floats, Integers, PhaseMap

# An unlabelled boundary is assumed to be displaced by this much, all in one direction.
_BOUNDARY_ERROR_PX = 2


def compute_confusion_matrix(labels: Integers, predicted: Integers, phase_count: int) -> Integers:
    """Return counts (true phase, predicted phase), ignoring `labels` that are UNLABELLED."""
    # On six 2-megapixel maps this takes 0.09 s, and sklearn.metrics.confusion_matrix 0.40 s.
    is_labelled = labels != UNLABELLED
    pairs = labels[is_labelled].astype(np.intp) * phase_count + predicted[is_labelled]
    return np.bincount(pairs, minlength=phase_count**2).reshape(phase_count, phase_count)


def compute_metrics(
    matrices: Sequence[Integers], unchecked: Floats | float = 0
) -> dict[str, float]:
    """Return pooled class metrics and mean fraction errors from one confusion matrix per field.

    `unchecked` (phases,) is added to the fraction errors: see `estimate_unlabelled_boundary_error`.
    """
    from sklearn import metrics

    counts = np.sum(matrices, axis=0)
    # Each matrix entry is one weighted sample.
    pair, weights = np.indices(counts.shape).reshape(2, -1), counts.ravel()
    options = {"sample_weight": weights, "average": None, "zero_division": 0}
    precision, recall, f1, support = metrics.precision_recall_fscore_support(*pair, **options)
    iou = metrics.jaccard_score(*pair, **options)
    errors = np.array([(x.sum(axis=0) - x.sum(axis=1)) / x.sum() for x in matrices])
    bias, error = errors.mean(axis=0), np.minimum(np.abs(errors).mean(axis=0) + unchecked, 1)
    return {
        "accuracy": float(metrics.accuracy_score(*pair, sample_weight=weights)),
        "mean_iou": float(iou[support > 0].mean()),
        **_flatten_by_phase(precision=precision, recall=recall, f1=f1, iou=iou),
        "fraction_error": float(error.mean()),
        **_flatten_by_phase(
            fraction_bias=np.copysign(np.minimum(np.abs(bias) + unchecked, 1), bias),
            fraction_error=error,
            fraction_unchecked=np.zeros_like(bias) + unchecked,
        ),
    }


def _flatten_by_phase(**values: Floats) -> dict[str, float]:
    return {f"{name}/{i}": float(x) for name, row in values.items() for i, x in enumerate(row)}


def estimate_unlabelled_boundary_error(
    mask: PhaseMap, predicted: PhaseMap, phase_count: int
) -> Floats:
    """Return each phase's fraction change (phases,) if its unlabelled boundaries were displaced.

    Scribbles lie in the interior of a phase, so errors on them do not reveal boundary errors.
    """
    valid_mask = predicted != UNLABELLED
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * _BOUNDARY_ERROR_PX + 1,) * 2)
    areas_px = []
    for phase in range(phase_count):
        phase_mask = predicted == phase
        near_inside = cv2.dilate(phase_mask.view(np.uint8), kernel) > 0
        near_outside = cv2.dilate((valid_mask & ~phase_mask).view(np.uint8), kernel) > 0
        # The band covers both sides of a boundary, which moves to only one of them.
        areas_px.append((near_inside & near_outside & valid_mask & (mask == UNLABELLED)).sum() / 2)
    return np.asarray(np.array(areas_px) / valid_mask.sum())
