"""Fully labelled fields: their phase map, and their comparison with a prediction."""

import numpy as np

from microlake.arrays import UNLABELLED, Integers, PhaseMap

# Outlines that are meant to cover a field leave gaps, typically 3 to 7% of its valid pixels.
MIN_LABELLED_FRACTION = 0.9


def count_confusion(mask: PhaseMap, predicted: PhaseMap, phase_count: int) -> Integers:
    """Return pixel counts (label, predicted phase). The extra last row is for unlabelled pixels.

    Pixels that are UNLABELLED in `predicted` belong to no phase, and are not counted.
    """
    is_valid = predicted != UNLABELLED
    labels = np.minimum(mask[is_valid], phase_count).astype(np.intp)
    pairs = labels * phase_count + predicted[is_valid]
    return np.bincount(pairs, minlength=(phase_count + 1) * phase_count).reshape(-1, phase_count)


def is_fully_labelled(counts: Integers) -> bool:
    """Return True if the labels in `counts`, from `count_confusion`, cover their field."""
    return bool(counts[:-1].sum() >= MIN_LABELLED_FRACTION * counts.sum() > 0)


def overlay_labels(mask: PhaseMap, predicted: PhaseMap) -> PhaseMap:
    """Return `mask`, with its unlabelled pixels taken from `predicted`."""
    return np.where(mask == UNLABELLED, predicted, mask)
