"""The first pass over a video: find candidates on keyframes, and select a path through them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from microlake.particles.crops import Window
from microlake.particles.detection import Detector
from microlake.particles.prompts import Prompt
from microlake.particles.tracking.candidates import (
    Candidate,
    redetect_candidate,
    refine_candidates,
    remove_duplicates,
)
from microlake.particles.tracking.locator import (
    INPUT_PX,
    Background,
    compute_features,
    find_candidates,
)
from microlake.particles.tracking.paths import Path, estimate_motion_px, select_path
from microlake.threads import map_parallel

_MIN_KEYFRAMES, _MAX_KEYFRAMES = 24, 48
# Large frames get fewer keyframes, to keep about this many pixels in memory.
_KEYFRAME_BUDGET_PX = 200_000_000
# Below this, the search is repeated at twice the resolution.
_MIN_MEAN_PROBABILITY = 0.12

# The keyframes' detectors, by ascending frame index.
type Detectors = Mapping[int, Detector]


@dataclass(frozen=True, eq=False)
class KeyframeSearch:
    """The result of the first pass."""

    keyframes: list[int]
    path: Path
    runner_up: Path
    motion_px: float
    background: Background
    input_px: int

    @property
    def mean_probability(self) -> float:
        return sum(candidate.probability for candidate in self.path.values()) / len(self.keyframes)


def choose_keyframes(frame_count: int, pixel_count: int, prompts: Sequence[Prompt]) -> list[int]:
    count = min(max(_KEYFRAME_BUDGET_PX // pixel_count, _MIN_KEYFRAMES), _MAX_KEYFRAMES)
    evenly_spaced = np.linspace(0, frame_count - 1, count).round().astype(int).tolist()
    # A video with hundreds of outlines needs only a subset of them.
    outline_frames = [prompt.frame for prompt in prompts if prompt.diameter_px]
    outline_frames = outline_frames[:: len(outline_frames) // count + 1]
    point_frames = [prompt.frame for prompt in prompts if not prompt.diameter_px]
    return sorted({*evenly_spaced, *outline_frames, *point_frames})


def search_keyframes(detectors: Detectors, prompts: Sequence[Prompt]) -> KeyframeSearch:
    """Select the particle's path. `detectors` must not be empty."""
    coarse = _search_at_resolution(INPUT_PX, detectors, prompts)
    is_large = next(iter(detectors.values())).image.size > 2 * INPUT_PX**2
    if coarse.mean_probability < _MIN_MEAN_PROBABILITY and is_large:
        fine = _search_at_resolution(2 * INPUT_PX, detectors, prompts)
        return max(coarse, fine, key=lambda search: search.mean_probability)
    return coarse


def _search_at_resolution(
    input_px: int, detectors: Detectors, prompts: Sequence[Prompt]
) -> KeyframeSearch:
    frames, images = list(detectors), [detector.image for detector in detectors.values()]
    features = map_parallel(lambda image: compute_features(image, input_px), images)
    background = Background.from_features(features)

    def propose_candidates(index: int) -> list[Candidate]:
        detector = detectors[frames[index]]
        return refine_candidates(find_candidates(features[index], background, detector), detector)

    candidate_lists = map_parallel(propose_candidates, range(len(frames)))
    candidates = dict(zip(frames, candidate_lists, strict=True))
    motion_px = estimate_motion_px(candidates, math.sqrt(images[0].size))
    prompted = _apply_prompts(candidates, detectors, prompts)
    path, runner_up = select_path(candidates, prompted, motion_px)
    path = _extend_path(_repair_path(path, detectors, prompted), detectors)
    return KeyframeSearch(frames, path, runner_up, motion_px, background, input_px)


def _repair_path(path: Path, detectors: Detectors, prompted: Path) -> Path:
    """Segment each sudden drop in size again at the previous size, in case it is only a facet."""
    repaired = dict(path)
    for previous_frame, frame in pairwise(path):
        previous, (x, y, diameter_px, _) = repaired[previous_frame], path[frame]
        if frame in prompted or diameter_px > 0.88 * previous.diameter_px:
            continue
        window = Window(x, y, 1.1 * previous.to_window().side)
        if detection := detectors[frame].recentre_window(window)[0]:
            enlarged = Candidate.from_detection(detection)
            is_between = 1.05 * diameter_px < enlarged.diameter_px < 1.08 * previous.diameter_px
            repaired[frame] = enlarged if is_between and enlarged.probability > 0.4 else path[frame]
    return repaired


def _extend_path(path: Path, detectors: Detectors) -> Path:
    """Extend `path` in both directions over keyframes where only the U-Net detects the particle."""
    extended = dict(path)
    for frames in (list(detectors), list(detectors)[::-1]):
        for previous_frame, frame in pairwise(frames):
            if previous_frame in extended and frame not in extended:
                candidate = redetect_candidate(extended[previous_frame], detectors[frame])
                extended |= {frame: candidate} if candidate else {}
    return dict(sorted(extended.items()))


def _apply_prompts(
    candidates: dict[int, list[Candidate]], detectors: Detectors, prompts: Sequence[Prompt]
) -> Path:
    """Add each prompted object to `candidates`, on every keyframe to which it propagates."""
    prompted = {
        prompt.frame: _resolve_prompt(prompt, candidates[prompt.frame], detectors[prompt.frame])
        for prompt in prompts
        if prompt.frame in detectors
    }
    for frame, candidate in prompted.items():
        others = [other for other in candidates[frame] if not other.is_same_object(candidate)]
        candidates[frame] = [candidate, *others]
    for frames in (list(detectors), list(detectors)[::-1]):
        previous: Candidate | None = None
        for frame in frames:
            if frame in prompted or previous is None:
                previous = prompted.get(frame)
            else:
                previous = _propagate_candidate(previous, candidates[frame], detectors[frame])
    return prompted


def _resolve_prompt(prompt: Prompt, candidates: list[Candidate], detector: Detector) -> Candidate:
    _, x, y, diameter_px = prompt
    if diameter_px:
        return Candidate(x, y, diameter_px, 1)

    def contains_point(candidate: Candidate) -> bool:
        return math.dist(candidate[:2], (x, y)) < 0.7 * candidate.diameter_px + 2

    matches = [item for item in candidates if contains_point(item) and item.probability > 0.2]
    sides = np.geomspace(20, max(min(detector.image.shape), 20), 8).tolist()
    if not matches:
        windows = [Window(x, y, side) for side in sides]
        detections = filter(None, map_parallel(detector.refine_window, windows))
        matches = list(filter(contains_point, map(Candidate.from_detection, detections)))
    best = max(matches, key=lambda match: match.probability, default=Candidate(x, y, sides[2], 1))
    return best._replace(probability=1)


def _propagate_candidate(
    previous: Candidate, candidates: list[Candidate], detector: Detector
) -> Candidate | None:
    """Find `previous` on the next keyframe, and add it to `candidates` if the locator missed it."""
    for candidate in candidates:
        if candidate.is_same_object(previous) and candidate.probability > 0.25:
            return candidate
    if redetected := redetect_candidate(previous, detector):
        candidates[:] = remove_duplicates([redetected, *candidates])
    return redetected
