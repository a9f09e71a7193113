"""Labelled examples, their split into folds, and the result of a held-out evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from microlake.arrays import UNLABELLED, Floats, GreyImage, Mask, PhaseMap, Video

# The number of folds if there is only one video or image.
_SINGLE_GROUP_FOLD_COUNT = 3


@dataclass(frozen=True, eq=False)
class Example:
    """A labelled still or frame. In a particle's mask, 1 is particle and 0 is background."""

    source: str
    # Examples of one group are never on both sides of a split.
    group: str
    image: GreyImage
    mask: PhaseMap
    frame: int | None = None
    excluded: Mask | None = None
    pixel_size_um: float | None = None
    # The whole video of a frame. Without it, the frame is scored as a video of its own.
    video: Video | None = None
    # (rows, columns, 2), if the still has colour: see `Media.read_chroma`.
    chroma: Floats | None = None


@dataclass(frozen=True)
class Fold:
    train: list[Example]
    test: list[Example]


@dataclass(frozen=True)
class Evaluation:
    """The performance of a recipe on examples that it was not trained on."""

    # The metric by which recipes are ranked. Higher is better.
    score: float
    metrics: dict[str, float]
    # One sentence that says what was held out.
    protocol: str
    # Held-out maps by (source, frame), for the examples that were held out.
    predictions: dict[tuple[str, int | None], PhaseMap]
    # RGB images and plain texts to log, by file name.
    images: dict[str, NDArray[np.uint8]] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)


def is_split_optimistic(examples: Sequence[Example]) -> bool:
    """Return True if the folds of `examples` have to share a video or an image."""
    return len({example.group for example in examples}) < 2


def split_folds(examples: Sequence[Example], max_count: int) -> list[Fold]:
    """Return at most `max_count` deterministic folds that hold out each of `examples` once.

    Whole groups are held out. With one group they are time blocks, and with one image, strips.
    """
    if len(examples) == 1:
        return _split_strips(examples[0])
    if is_split_optimistic(examples):
        examples = sorted(examples, key=lambda example: (example.source, example.frame or 0))
        block_count = min(_SINGLE_GROUP_FOLD_COUNT, max_count, len(examples))
        fold_indices = [
            position * block_count // len(examples) for position in range(len(examples))
        ]
    else:
        groups = sorted({example.group for example in examples})
        fold_indices = [groups.index(example.group) % max_count for example in examples]
    folds = {index: Fold([], []) for index in sorted(set(fold_indices))}
    for example, held_out_index in zip(examples, fold_indices, strict=True):
        for index, fold in folds.items():
            (fold.test if index == held_out_index else fold.train).append(example)
    return list(folds.values())


def _split_strips(example: Example) -> list[Fold]:
    """Split `example` into vertical strips, each with an equal fraction of every class."""
    strip_indices = np.full(example.mask.shape, -1, np.int8)
    for value in np.unique(example.mask[example.mask != UNLABELLED]):
        columns, rows = np.nonzero(value == example.mask.T)
        strip_indices[rows, columns] = np.arange(len(rows)) * _SINGLE_GROUP_FOLD_COUNT // len(rows)

    def keep_pixels(is_kept: Mask) -> list[Example]:
        return [replace(example, mask=np.where(is_kept, example.mask, np.uint8(UNLABELLED)))]

    return [
        Fold(keep_pixels(strip_indices != held_out), keep_pixels(strip_indices == held_out))
        for held_out in range(_SINGLE_GROUP_FOLD_COUNT)
    ]
