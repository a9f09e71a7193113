"""Find every particle in a still."""

import math
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import skimage

from microlake.arrays import GreyImage, Integers, Mask
from microlake.particles.crops import OPTIMAL_DIAMETER_PX
from microlake.particles.detection import Detection, Detector, RegionProposal, is_similar_window
from microlake.particles.model import DerivedSettings, ParticleModel, ThresholdRule
from microlake.particles.outlines import Outline, Patch
from microlake.particles.single_object import find_single_object
from microlake.particles.whole_image import segment_still, trace_regions
from microlake.threads import map_parallel

# For a particle within the labelled size range, without labels, and outside that range.
_MIN_SCORE_IN_RANGE, _MIN_SCORE_UNLABELLED, _MIN_SCORE_OUT_OF_RANGE = 0.3, 0.6, 0.85
# The fraction of a particle that higher-ranked particles may cover.
_MAX_OVERLAP = 0.3
# Stills up to this area are also searched upsampled, for particles of 4 to 8 px.
_MAX_UPSAMPLED_AREA_PX = 1024 * 1024
# A threshold rule applies to a still only if its Dice score against the network is higher.
_MIN_DICE = 0.9


def find_particles(
    image: GreyImage, model: ParticleModel, excluded: Mask | None = None
) -> tuple[list[Outline], Integers]:
    """Return the outlines, and a label image like `image`: 0 for background, i + 1 for outline i.

    Touching particles are split. Those cut by the border or by `excluded` have `touches_border`.
    """
    labels = np.zeros(image.shape, np.int32)
    if excluded is not None and excluded.all():
        return [], labels
    # A data bar is cropped off, so that it cannot affect the local contrast above it.
    height = len(image) if excluded is None else int(np.flatnonzero(~excluded.all(axis=1))[-1]) + 1
    image, excluded = image[:height], None if excluded is None else excluded[:height]
    if model.recipe.method != "default":
        outlines, labels[:height] = segment_still(image, model, excluded)
        return outlines, labels
    outlines = []
    for detection in _rank_detections(Detector(image, model, excluded, is_still=True)):
        if _assign_label(labels[:height], detection.patch, len(outlines) + 1, excluded):
            outlines.append(detection.outline)
    if rule := model.derived.level:
        # The labels were made by thresholding, and the network only approximates such an edge.
        mask = apply_threshold(image, rule, excluded)
        outlines, labels[:height] = _snap_to_mask(outlines, labels[:height], mask, excluded)
    return outlines, labels


def _rank_detections(detector: Detector) -> list[Detection]:
    """Return the detections of all scales, best first. One object may occur several times."""
    derived = detector.model.derived
    if derived.solitary and derived.diameters_px:
        detection = find_single_object(detector, derived.solitary, derived.diameters_px)
        return [detection] if detection else []
    scored: list[tuple[float, Detection]] = []
    for scale in _compute_scales(detector.image.shape, derived):
        proposals = detector.propose_regions(scale)
        scored += filter(None, map_parallel(partial(_score_proposal, detector, scale), proposals))
    scored.sort(key=lambda pair: -pair[0])
    return [detection for margin, detection in scored if margin > 0]


def _compute_scales(shape: tuple[int, ...], derived: DerivedSettings) -> list[float]:
    """Return downscaling factors an octave apart. One suits the median labelled diameter."""
    scale, min_scale = 1.0, 0.5 if math.prod(shape) <= _MAX_UPSAMPLED_AREA_PX else 1.0
    if derived.diameters_px:
        small_px, median_px, _ = derived.diameters_px
        scale, min_scale = median_px / OPTIMAL_DIAMETER_PX, max(min_scale, small_px / 18)
    scale *= 2.0 ** math.ceil(math.log2(0.75 * min_scale / scale))
    coarser = [scale * 2**octave for octave in range(1, 12) if scale * 2**octave < min(shape) / 40]
    return [scale, *coarser]


def _get_min_score(diameter_px: float, derived: DerivedSettings) -> float:
    if not derived.diameters_px:
        return _MIN_SCORE_UNLABELLED
    small_px, _, large_px = derived.diameters_px
    is_in_range = small_px / 2 < diameter_px < 1.5 * large_px
    return _MIN_SCORE_IN_RANGE if is_in_range else _MIN_SCORE_OUT_OF_RANGE


def _score_proposal(
    detector: Detector, scale: float, proposal: RegionProposal
) -> tuple[float, Detection] | None:
    """Segment `proposal`. Return the score's margin over the minimum, and the detection."""
    (window, probability, diameter_px), derived = proposal, detector.model.derived
    if diameter_px <= 4 * scale or probability <= _get_min_score(diameter_px, derived) ** 2:
        return None
    initial = detector.refine_window(window)
    if not (detection := initial and detector.segment_window(initial.window, rotation_count=4)):
        return None
    score = detection.confidence * math.sqrt(probability)
    score *= 1 if is_similar_window(window, detection.window, 0.3) else 0.8
    # Half precision, since thousands of patches may be in memory.
    patch = detection.patch._replace(probability=detection.patch.probability.astype(np.float16))
    return score - _get_min_score(detection.diameter_px, derived), replace(detection, patch=patch)


def _assign_label(labels: Integers, patch: Patch, label: int, excluded: Mask | None) -> bool:
    """Write `label` to the unassigned pixels of `patch`. Return False if too few are unassigned."""
    side, corner = len(patch.probability) * patch.scale, np.array([patch.left, patch.top])
    start, stop = np.clip([corner, corner + side + 1], 0, labels.shape[::-1]).astype(int)
    box = np.s_[start[1] : stop[1], start[0] : stop[0]]
    matrix = np.column_stack([np.eye(2) * patch.scale, corner - start + (patch.scale - 1) / 2])
    mask = cv2.warpAffine(patch.probability.astype(np.float32), matrix, stop - start) > 0.5
    if excluded is not None:
        mask &= ~excluded[box]
    unassigned = mask & (labels[box] == 0)
    if unassigned.sum() <= (1 - _MAX_OVERLAP) * mask.sum():
        return False
    labels[box][unassigned] = label
    return True


def apply_threshold(image: GreyImage, rule: ThresholdRule, excluded: Mask | None) -> Mask:
    blurred = cv2.GaussianBlur(image.astype(np.float32), (0, 0), rule.blur_px)
    valid = np.ones(image.shape, bool) if excluded is None else ~excluded
    threshold = skimage.filters.threshold_otsu(blurred[valid])
    return np.asarray(((blurred < threshold) == rule.is_dark) & valid)


def _snap_to_mask(
    outlines: list[Outline], labels: Integers, mask: Mask, excluded: Mask | None
) -> tuple[list[Outline], Integers]:
    """Move the particles' edges to those of `mask`, unless `mask` disagrees with `labels`."""
    if 2 * np.sum(mask & (labels > 0)) <= _MIN_DICE * (mask.sum() + np.sum(labels > 0)):
        return outlines, labels
    grown = skimage.segmentation.watershed(np.zeros(mask.shape, np.uint8), labels * mask, mask=mask)
    grown, _, original_labels = skimage.segmentation.relabel_sequential(grown)
    snapped = [
        replace(outline, confidence=outlines[original_labels[label] - 1].confidence)
        for label, outline in enumerate(trace_regions(grown, mask, excluded), start=1)
    ]
    return snapped, grown
