"""The second pass over a video: segment the particle in every frame, along the selected path.

The crop's size comes from the path, and not from the frame's outline. Otherwise an outline of a
facet would shrink the crop, which would confirm the facet.
"""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from microlake.particles.crops import Window
from microlake.particles.detection import Detection, Detector
from microlake.particles.outlines import Outline
from microlake.particles.tracking.candidates import Candidate
from microlake.particles.tracking.keyframes import KeyframeSearch
from microlake.particles.tracking.locator import compute_features, find_candidates
from microlake.particles.tracking.paths import Path

# A frame's search stops at a detection with this score, or with about the recent confidence.
_EARLY_STOP_SCORE = 0.9
# Between these confidences, a detection is repeated in four rotations. Below, it is not tracked.
_MIN_CONFIDENCE, _MAX_REPEATED_CONFIDENCE = 0.6, 0.93
# After the end of the path, the search continues until the particle is lost for this many frames.
_MAX_LOST_FRAMES = 12
# The shrinkage rate at the end of the path is estimated over this many keyframes.
_RATE_KEYFRAME_COUNT = 8


@dataclass(frozen=True)
class Prediction:
    """The path's candidates before and after a frame, and the allowed distance from them."""

    before: Candidate
    after: Candidate
    fraction: float
    tolerance_px: float

    @property
    def candidate(self) -> Candidate:
        pairs = zip(self.before, self.after, strict=True)
        return Candidate(*(start + self.fraction * (end - start) for start, end in pairs))

    def is_consistent(self, x: float, y: float, diameter_px: float) -> bool:
        small_px, large_px = sorted((self.before.diameter_px, self.after.diameter_px))
        anchors = (self.before, self.after, self.candidate)
        distance_px = min(math.dist((x, y), anchor[:2]) for anchor in anchors)
        is_near = distance_px < 0.4 * large_px + 3 + self.tolerance_px
        return is_near and 0.55 * small_px - 4 < diameter_px < 1.5 * large_px + 4

    def compute_score(self, detection: Detection) -> float:
        """Return the confidence, minus a penalty for a diameter outside the path's range."""
        small_px, large_px = sorted((self.before.diameter_px, self.after.diameter_px))
        excess_px = max(small_px - detection.diameter_px, detection.diameter_px - large_px)
        return detection.confidence - 0.6 * max((excess_px - 1) / large_px - 0.04, 0)


class GuidedSegmenter:
    """Segments the frames of one video, in ascending order."""

    def __init__(self, search: KeyframeSearch) -> None:
        self._search, self._path = search, _smooth_diameters(search.path)
        self._frames = list(self._path)
        # The latest detections of at least _MIN_CONFIDENCE, and the frame of the last one.
        self._history: deque[Detection] = deque(maxlen=9)
        self._last_frame = -1

    def segment_frame(self, frame: int, detector: Detector) -> Outline | None:
        prediction = self._predict_state(frame) if self._frames else None
        if not (detection := prediction and self._select_detection(detector, prediction)):
            return None
        if detection.confidence >= _MIN_CONFIDENCE:
            self._history.append(detection)
            self._last_frame = frame
        return detection.outline

    def _predict_state(self, frame: int) -> Prediction | None:
        keyframes, motion_px = self._search.keyframes, self._search.motion_px
        if frame in self._path:
            return Prediction(self._path[frame], self._path[frame], 0, 0)
        if frame < (first_frame := self._frames[0]):
            is_adjacent = keyframes[bisect_left(keyframes, frame)] == first_frame
            start = self._path[first_frame]
            return Prediction(start, start, 0, motion_px) if is_adjacent else None
        if frame > self._frames[-1]:
            return self._extrapolate_state(frame)
        index = bisect_left(self._frames, frame)
        start_frame, end_frame = self._frames[index - 1 : index + 1]
        before, after = self._path[start_frame], self._path[end_frame]
        fraction = (frame - start_frame) / (end_frame - start_frame)
        interval_count = bisect_left(keyframes, end_frame) - bisect_left(keyframes, start_frame)
        return Prediction(before, after, fraction, motion_px * math.sqrt(interval_count))

    def _extrapolate_state(self, frame: int) -> Prediction | None:
        """Assume that the particle stays near its last position, and its area keeps decreasing."""
        start_frame, end_frame = self._frames[-_RATE_KEYFRAME_COUNT:][0], self._frames[-1]
        start_px, end_px = self._path[start_frame].diameter_px, self._path[end_frame].diameter_px
        rate = max(start_px**2 - end_px**2, 0) / max(end_frame - start_frame, 1)
        expected_px = math.sqrt(max(end_px**2 - rate * (frame - end_frame), 0))
        lost_count = frame - self._last_frame - 1
        if not self._history or lost_count >= (_MAX_LOST_FRAMES if expected_px else 2):
            return None
        x, y, _ = self._history[-1].window
        recent_px = min(median(item.diameter_px for item in list(self._history)[-3:]), end_px)
        before, after = Candidate(x, y, recent_px, 1), Candidate(x, y, max(expected_px, 4), 1)
        return Prediction(before, after, 0.5, recent_px + self._search.motion_px * lost_count / 2)

    def _select_detection(self, detector: Detector, prediction: Prediction) -> Detection | None:
        """Return the highest-scoring detection that is consistent with `prediction`."""
        recent_confidence = median([detection.confidence for detection in self._history] or [1])
        scored: list[tuple[float, Detection, Window]] = []
        for detection, window in self._generate_detections(detector, prediction):
            if detection and prediction.is_consistent(*detection.window[:2], detection.diameter_px):
                scored.append((score := prediction.compute_score(detection), detection, window))
                if score >= min(_EARLY_STOP_SCORE, recent_confidence - 0.04):
                    break
        if not scored:
            return None
        _, detection, window = max(scored, key=lambda item: item[0])
        should_repeat = _MIN_CONFIDENCE < detection.confidence < _MAX_REPEATED_CONFIDENCE
        return detector.segment_window(window, rotation_count=4) if should_repeat else detection

    def _generate_detections(
        self, detector: Detector, prediction: Prediction
    ) -> Iterator[tuple[Detection | None, Window]]:
        """Yield detections and their windows, cheapest first, so the locator is only a fallback."""
        expected = prediction.candidate
        side = expected.to_window().side
        if self._history:
            # An elongated particle needs a larger crop than its diameter suggests.
            ratio = median(item.window.side / item.diameter_px for item in self._history)
            side = max(side, min(ratio, 3) * expected.diameter_px)
            x, y, _ = self._history[-1].window
            if prediction.is_consistent(x, y, expected.diameter_px):
                yield detector.recentre_window(Window(x, y, side))
        yield detector.recentre_window(Window(expected.x, expected.y, side))
        if prediction.tolerance_px:
            features = compute_features(detector.image, self._search.input_px)
            for candidate in find_candidates(features, self._search.background, detector):
                if prediction.is_consistent(*candidate[:3]):
                    yield detector.recentre_window(candidate.to_window())
        if detection := detector.refine_window(Window(expected.x, expected.y, 1.4 * side)):
            yield detection, detection.window


def _smooth_diameters(path: Path) -> Path:
    """Apply a running median, which removes outliers and preserves the step of a zoom."""
    diameters_px, smoothed = [candidate.diameter_px for candidate in path.values()], {}
    for index, (frame, candidate) in enumerate(path.items()):
        radius = min(index, len(path) - 1 - index, 3)
        diameter_px = median(diameters_px[index - radius : index + radius + 1])
        smoothed[frame] = candidate._replace(diameter_px=diameter_px)
    return smoothed
