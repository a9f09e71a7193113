"""Find the only object of a still, in a study whose labelled stills all show exactly one.

Its context distinguishes such an object from distractors, and often defines its outline.
"""

import math

import numpy as np

from microlake.particles.crops import Window, build_window
from microlake.particles.detection import Detection, Detector, RegionProposal
from microlake.particles.model import DiameterRange, PositionPrior

_MAX_PROPOSALS = 3


def compute_scale_range(diameters_px: DiameterRange) -> tuple[float, float]:
    """Return the smallest and the largest downscaling factor of the search."""
    small_px, _, large_px = diameters_px
    return max(small_px / 18, 0.5), max(large_px / 30, small_px / 12, 0.75)


def add_context(window: Window, diameters_px: DiameterRange) -> Window:
    """Widen `window`, by more for a small object, whose context does not shrink with it."""
    typical_side = build_window(0, 0, math.pi * diameters_px[1] ** 2 / 4, 0).side
    return window._replace(side=1.35 * max(window.side, math.sqrt(window.side * typical_side)))


def find_single_object(
    detector: Detector, prior: PositionPrior, diameters_px: DiameterRange
) -> Detection | None:
    """Return the object that most scales agree on, weighted by `prior`."""
    low, high = compute_scale_range(diameters_px)
    scales = np.geomspace(low, high, max(4, round(2 * math.log2(high / low))))
    proposals = [proposal for scale in scales for proposal in detector.propose_regions(scale)]
    height, width = detector.image.shape

    def compute_score(proposal: RegionProposal) -> float:
        x, y, _ = proposal.window
        # The summed probability at this position, in which `proposal` counts twice.
        support = proposal.probability + sum(
            other.probability
            for other in proposals
            if math.dist((x, y), other.window[:2])
            < max(proposal.diameter_px, other.diameter_px) / 3
        )
        distance = math.hypot(x / width - prior.x, y / height - prior.y)
        # The weight has a heavy tail, so that a clear object is found at any position.
        return support * float((1 + (distance / prior.std / 3) ** 2) ** -1)

    best = sorted(proposals, key=compute_score, reverse=True)[:_MAX_PROPOSALS]
    detections = (_segment_object(detector, proposal.window, diameters_px) for proposal in best)
    return next(filter(None, detections), None)


def _segment_object(
    detector: Detector, window: Window, diameters_px: DiameterRange
) -> Detection | None:
    """Use no rotations: the labels, and so the network, may be biased to one side of the edge."""
    last_detection = None
    for _ in range(3):
        if not (detection := detector.segment_window(add_context(window, diameters_px))):
            break
        last_detection, window = detection, detection.window
    return last_detection
