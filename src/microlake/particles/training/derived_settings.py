"""Derive a model's settings from a study's labels."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from microlake.arrays import Mask
from microlake.evaluation import Example
from microlake.particles.crops import KERNEL_3X3
from microlake.particles.model import DerivedSettings, PositionPrior, ThresholdRule
from microlake.particles.stills import apply_threshold
from microlake.particles.training.samples import TrainingImage
from microlake.particles.training.scoring import compute_metrics, compute_valid_mask

_BLURS_PX = (0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10)
# A threshold rule is adopted if it reproduces the labels with this mean Dice score.
_MIN_THRESHOLD_DICE = 0.985
# This many labelled stills, all with exactly one object, imply that every still has one.
_MIN_SINGLE_OBJECT_STILLS = 20


def derive_settings(examples: Sequence[Example], images: list[TrainingImage]) -> DerivedSettings:
    stills = [image for image in images if image.is_still]
    if not (diameters_px := [diameter for still in stills for diameter in still.diameters_px]):
        return DerivedSettings()
    return DerivedSettings(
        diameters_px=tuple(np.percentile(diameters_px, [5, 50, 100]).tolist()),
        solitary=_fit_position_prior([still.coverage for still in stills]),
        level=fit_threshold_rule(examples, has_dark_particles(examples)),
    )


def has_particle(example: Example) -> bool:
    return bool(np.any((example.mask == 1) & compute_valid_mask(example)))


def has_dark_particles(examples: Sequence[Example]) -> bool:
    """Return True if the particles are darker than their surroundings in most `examples`."""
    is_darker = []
    for example in filter(has_particle, examples):
        image, mask = example.image, example.mask == 1
        is_darker.append(image[mask].mean() < image[ndimage.maximum_filter(mask, 21)].mean())
    return 2 * sum(is_darker) >= len(is_darker)


def fit_threshold_rule(stills: Sequence[Example], is_dark: bool) -> ThresholdRule | None:
    """Return the blur after which Otsu's threshold reproduces the labels, if there is one."""

    def compute_dice(rule: ThresholdRule, examples: Sequence[Example] = stills[:5]) -> float:
        pairs = ((item, apply_threshold(item.image, rule, item.excluded)) for item in examples)
        return float(np.mean([compute_metrics(example, mask)["dice"] for example, mask in pairs]))

    best = max((ThresholdRule(blur_px, is_dark) for blur_px in _BLURS_PX), key=compute_dice)
    return best if compute_dice(best, stills) >= _MIN_THRESHOLD_DICE else None


def _fit_position_prior(masks: list[Mask]) -> PositionPrior | None:
    has_one_object = all(ndimage.label(mask, KERNEL_3X3)[1] == 1 for mask in masks)
    if not has_one_object or len(masks) < _MIN_SINGLE_OBJECT_STILLS:
        return None
    centres = np.array([np.divide(ndimage.center_of_mass(mask), mask.shape) for mask in masks])
    y, x = centres.mean(axis=0).tolist()
    return PositionPrior(x, y, max(float(centres.std(axis=0).max()), 0.03))
