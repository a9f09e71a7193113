"""Track the scale bar across zooms. A label is recognized once, then matched as a template."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from microlake.arrays import Floats
from microlake.formats.media.base import Media
from microlake.formats.media.boxes import Box, Uint8Image
from microlake.formats.media.data_bars import find_horizontal_bars
from microlake.formats.overlay.layout import detect_lines
from microlake.formats.overlay.ocr import recognize_text
from microlake.formats.overlay.parsing import parse_length_um
from microlake.formats.overlay.sampling import FrameReader, read_images
from microlake.formats.overlay.scale_bars import is_text_bright, measure_bar

_MAX_DETECTION_COUNT = 40
_MAX_READING_COUNT = 400
_MAX_REVERSAL_COUNT = 6
# A different bar that lasts at most this many frames is a misreading.
_MAX_GLITCH_FRAME_COUNT = 2


@dataclass(frozen=True)
class BarReading:
    # None if the label is unreadable; both are None if no bar is visible.
    length_um: float | None = None
    length_px: float | None = None

    def has_same_length(self, other: BarReading) -> bool:
        if self.length_px is None or other.length_px is None:
            return self.length_px is other.length_px
        # The tolerance is below any real zoom step, and above the measurement error.
        return abs(self.length_px - other.length_px) <= max(1.5, 0.03 * self.length_px)

    def is_same_bar(self, other: BarReading) -> bool:
        return self.length_um == other.length_um and self.has_same_length(other)


@dataclass(frozen=True, eq=False)
class _Label:
    box: Box
    template: Floats
    length_um: float


class BarReader:
    """A reader of the bar in full-width strips of frames. `box` is the label's initial position."""

    def __init__(self, box: Box) -> None:
        self._box = box
        self._labels: list[_Label] = []
        self._detection_count = 0

    def read_bar(self, strip: Uint8Image) -> BarReading:
        label = self._match_label(strip) or self._recognize_label(strip)
        length_px = measure_bar(strip, label.box if label else self._box)
        return BarReading(label.length_um if label and length_px else None, length_px)

    def _match_label(self, strip: Uint8Image) -> _Label | None:
        for label in self._labels:
            difference = np.abs(_extract_strokes(strip, label.box) - label.template)
            if np.count_nonzero(difference > 0.55) <= 0.004 * label.template.sum():
                return label
        return None

    def _recognize_label(self, strip: Uint8Image) -> _Label | None:
        if self._detection_count >= _MAX_DETECTION_COUNT:
            return None
        # After a zoom the label may be wider, or may have moved with the bar's centre.
        is_first = self._detection_count == 0
        boxes = [self._box] if is_first else detect_lines(strip, Box(0, 0, *strip.shape))
        self._detection_count += 1
        for box in sorted(boxes, key=lambda box: abs(box.left - self._box.left)):
            if measure_bar(strip, box) and (length_um := _read_length_um(strip, box)):
                self._labels.append(_Label(box, _extract_strokes(strip, box), length_um))
                return self._labels[-1]
        return self._recognize_label(strip) if is_first else None


def _read_length_um(strip: Uint8Image, box: Box) -> float | None:
    """Return the length on which two differently padded recognitions of `box` agree, or None."""
    values = []
    for rows, columns in ((0, 0), (1, box.height // 3), (-box.height // 10, box.height // 6)):
        text = recognize_text(box.add_margin(rows, columns, strip.shape).crop_image(strip))
        if (value := parse_length_um(text)) and value in values:
            return value
        values.append(value)
    return None


def _extract_strokes(strip: Uint8Image, box: Box) -> Floats:
    """Return the background-subtracted stroke intensity, 0 to 1, in and beside `box`."""
    label = box.add_margin(0, box.height // 2, strip.shape).crop_image(strip).astype(np.float32)
    label = label if is_text_bright(box.crop_image(strip)) else -label
    kernel = np.ones((box.height // 2 | 1,) * 2, np.uint8)
    background = cv2.morphologyEx(label, cv2.MORPH_OPEN, kernel)
    contrast = np.maximum(np.quantile(label, 0.99) - background, 20)
    return np.asarray(np.clip((label - background) / contrast, 0, 1))


@dataclass
class _Segment:
    frames: range
    reading: BarReading  # Of the first frame.
    lengths_px: list[float]


def track_bar(
    read_bars: FrameReader[BarReading], frame_count: int, initial_frames: Sequence[int]
) -> tuple[Floats, Floats]:
    """Return each frame's label in µm and bar length in px, both constant between zooms."""
    readings: dict[int, BarReading] = {}
    pending = list(initial_frames)
    while pending and len(readings) < _MAX_READING_COUNT:
        readings |= zip(pending, read_bars(pending), strict=True)
        pending = [
            (first + last) // 2
            for first, last in pairwise(sorted(readings))
            if last - first > 1 and not readings[first].is_same_bar(readings[last])
        ]
    segments = _merge_segments(readings, frame_count)
    for segment in segments:
        if _is_spurious(segment, segments, frame_count):
            readings = {frame: readings[frame] for frame in readings.keys() - segment.frames}
    segments = _merge_segments(readings, frame_count)
    length_um, length_px = np.full((2, frame_count), np.nan)
    for segment in segments:
        length_um[segment.frames] = segment.reading.length_um or np.nan
        length_px[segment.frames] = round(float(np.median(segment.lengths_px)), 2)
    # More zoom reversals than an operator would make mean that the measurement is unreliable.
    scales = (length_px / length_um)[[segment.frames.start for segment in segments]]
    directions = np.sign(np.diff(scales[np.isfinite(scales)]))
    if np.count_nonzero(np.diff(directions)) > _MAX_REVERSAL_COUNT:
        length_um[segments[0].frames.stop :] = np.nan
    return length_um, length_px


def track_unlabelled_bar(
    media: Media, probes: dict[int, Uint8Image]
) -> tuple[Floats, Floats] | None:
    """Run `track_bar` on a bar without a readable label, if its length differs among `probes`."""
    bars = [find_horizontal_bars(image) for image in probes.values()]
    if any(len(boxes) != 1 for boxes in bars) or len({boxes[0][0::2] for boxes in bars}) != 1:
        return None
    lengths_px = [bar.width for (bar,) in bars]
    if max(lengths_px) < 1.1 * min(lengths_px):
        return None

    def read_bars(frames: Sequence[int]) -> list[BarReading]:
        readings = dict.fromkeys(frames, BarReading())
        for frame, image in read_images(media, frames):
            for bar in find_horizontal_bars(image):
                if bar.top == bars[0][0].top:
                    readings[frame] = BarReading(None, bar.width)
        return list(readings.values())

    return track_bar(read_bars, media.frame_count, sorted({0, *probes, media.frame_count - 1}))


def _merge_segments(readings: dict[int, BarReading], frame_count: int) -> list[_Segment]:
    """Group `readings` into runs of equal bars. Glitches and frames without a bar are skipped."""
    segments: list[_Segment] = []
    for frame, reading in sorted(readings.items()):
        if reading.length_px is None:
            continue
        del segments[_find_glitch(segments, reading, frame_count) :]
        if segments and segments[-1].reading.is_same_bar(reading):
            segments[-1].frames = range(segments[-1].frames.start, frame + 1)
            segments[-1].lengths_px.append(reading.length_px)
        else:
            segments.append(_Segment(range(frame, frame + 1), reading, [reading.length_px]))
    return segments


def _is_spurious(segment: _Segment, segments: list[_Segment], frame_count: int) -> bool:
    """Return True if `segment` is short and unlabelled or slightly off in length, as in a fade."""
    length, reading = len(segment.frames), segment.reading
    if reading.length_um is None:
        return length <= max(2, 0.05 * frame_count)
    index = segments.index(segment)
    return length <= 0.1 * frame_count and any(
        len(other.frames) > length + 1
        and other.reading.length_um == reading.length_um
        and abs(other.lengths_px[0] / segment.lengths_px[0] - 1) < 0.15
        for other in segments[max(index - 1, 0) : index + 2]
    )


def _find_glitch(segments: list[_Segment], reading: BarReading, frame_count: int) -> int:
    """Return the index from which `segments` are a glitch before `reading`, else their count."""
    glitch_length = 0
    for index, segment in reversed(list(enumerate(segments))):
        if segment.reading.is_same_bar(reading):
            is_glitch = glitch_length <= max(_MAX_GLITCH_FRAME_COUNT, 0.03 * frame_count)
            return index + 1 if is_glitch else len(segments)
        if segment.reading.length_um or not segment.reading.has_same_length(reading):
            glitch_length += len(segment.frames)
    return len(segments)
