"""Possible particles in a keyframe: the locator's proposals, rescored by the U-Net."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from microlake.particles.crops import Window, build_window
from microlake.particles.detection import Detection, Detector

# Only proposals above this probability are segmented.
_MIN_SEGMENTED_PROBABILITY = 0.15
# The factor on a proposal's probability if the U-Net detects no particle there.
_UNCONFIRMED_FACTOR = 0.35
# The probability of an object that only the U-Net detects.
_UNET_ONLY_PROBABILITY = 0.3


class Candidate(NamedTuple):
    """A possible particle, in the pixels of the full frame."""

    x: float
    y: float
    diameter_px: float
    probability: float

    @classmethod
    def from_detection(cls, detection: Detection) -> Self:
        # The model gives a confidence of 0.6 even to a diffuse blob.
        probability = min(max((detection.confidence - 0.6) / 0.35, 0.01), 1)
        return cls(detection.window.x, detection.window.y, detection.diameter_px, probability)

    def to_window(self, scale: float = 1) -> Window:
        area_px = math.pi * (scale * self.diameter_px) ** 2 / 4
        return build_window(self.x, self.y, area_px, 0.62 * scale * self.diameter_px)

    def is_same_object(self, other: Candidate) -> bool:
        small_px, large_px = sorted((self.diameter_px, other.diameter_px))
        return math.dist(self[:2], other[:2]) < large_px / 2 and large_px < 2.5 * small_px


def remove_duplicates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the most probable candidate of each object, best first."""
    unique: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda item: -item.probability):
        if not any(map(candidate.is_same_object, unique)):
            unique.append(candidate)
    return unique


def refine_candidates(proposals: Sequence[Candidate], detector: Detector) -> list[Candidate]:
    candidates = [_rescore_proposal(proposal, detector) for proposal in proposals]
    likely = [candidate for candidate in candidates if candidate.probability > 0.5]
    if not any(candidate.diameter_px > 0.08 * min(detector.image.shape) for candidate in likely):
        candidates += _find_large_objects(detector)
    return remove_duplicates(candidates)


def redetect_candidate(previous: Candidate, detector: Detector) -> Candidate | None:
    """Return a confident detection with about the position and size of `previous`, if any."""
    detection = detector.refine_window(previous.to_window())
    if not detection or (candidate := Candidate.from_detection(detection)).probability < 0.55:
        return None
    is_similar = abs(math.log(candidate.diameter_px / previous.diameter_px)) < 0.25
    return candidate if is_similar else None


def _rescore_proposal(proposal: Candidate, detector: Detector) -> Candidate:
    """Scale the probability by the U-Net's, so that a study's labels affect the selection too."""
    is_likely = proposal.probability > _MIN_SEGMENTED_PROBABILITY
    # A wide crop converges on the particle; a tight one may converge on a facet.
    detection = detector.refine_window(proposal.to_window(1.15)) if is_likely else None
    refined = Candidate.from_detection(detection) if detection else None
    if not refined or not refined.is_same_object(proposal):
        return proposal._replace(probability=_UNCONFIRMED_FACTOR * proposal.probability)
    factor = _UNCONFIRMED_FACTOR + (1 - _UNCONFIRMED_FACTOR) * refined.probability
    best = refined if refined.probability > 0.2 else proposal
    return best._replace(probability=factor * proposal.probability)


def _find_large_objects(detector: Detector) -> list[Candidate]:
    """Use the U-Net alone: the locator classifies static, untextured objects as reflections."""
    side, still_detector = min(detector.image.shape), replace(detector, is_still=True)
    min_px = 0.06 * side
    regions = still_detector.propose_regions(side / 48) + still_detector.propose_regions(side / 112)
    regions = [item for item in regions if item.probability > 0.7 and item.diameter_px > min_px]
    regions.sort(key=lambda region: -(region.probability**2) * region.diameter_px)
    candidates = []
    for detection in filter(None, (detector.refine_window(item.window) for item in regions[:3])):
        if not detection.outline.touches_border:
            x, y, diameter_px, probability = Candidate.from_detection(detection)
            candidates.append(Candidate(x, y, diameter_px, _UNET_ONLY_PROBABILITY * probability**2))
    return candidates
