"""Check that labels suffice to train a phase classifier."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from microlake.arrays import UNLABELLED, Integers
from microlake.errors import UsageError
from microlake.evaluation import Example

# A single image is held out in three strips, each of which needs a pixel.
_MIN_FIELD_AREA_PX = 3
_MIN_PHASE_AREA_PX = 9


def count_labels(example: Example, phases: Sequence[str]) -> Integers:
    """Return the labelled area of each of `phases`, in pixels."""
    areas_px = np.bincount(example.mask[example.mask != UNLABELLED], minlength=len(phases))
    if len(areas_px) > len(phases):
        raise UsageError(
            f"The mask of {example.source} holds the value {len(areas_px) - 1}, but there are "
            f"{len(phases)} phases: add to `phases`, or map the value with `mask_values`"
        )
    return areas_px


def clean_example(example: Example, phases: Sequence[str]) -> Example | None:
    """Clear the labels on excluded pixels. Return None if too few remain."""
    if len(phases) < 2:
        raise UsageError(f"`phases` is {list(phases)}: name at least two, the matrix included")
    if example.excluded is not None:
        mask = np.where(example.excluded, np.uint8(UNLABELLED), example.mask)
        example = replace(example, mask=mask)
    return example if count_labels(example, phases).max() >= _MIN_FIELD_AREA_PX else None


def require_phases(areas_px: Sequence[Integers], phases: Sequence[str]) -> None:
    """Raise UsageError unless the fields' `areas_px` include labels of each of `phases`."""
    for index, phase in enumerate(phases):
        if sum(field_areas_px[index] for field_areas_px in areas_px) < _MIN_PHASE_AREA_PX:
            raise UsageError(
                f"The phase '{phase}' has no labels outside the excluded areas, or fewer than "
                f"{_MIN_PHASE_AREA_PX} pixels: label more of it, or remove it from `phases`"
            )
