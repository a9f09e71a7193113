"""Read a video's overlay: locate its text once, then track each quantity across the frames."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from microlake.arrays import Floats
from microlake.formats.media.base import Media
from microlake.formats.media.boxes import Box, Uint8Image
from microlake.formats.overlay import layout, parsing, sampling
from microlake.formats.overlay.clock import ClockTrack, track_clock
from microlake.formats.overlay.ocr import recognize_text
from microlake.formats.overlay.sampling import FrameReader, read_images, select_evenly
from microlake.formats.overlay.scale_bars import MAX_LABEL_DISTANCE, is_text_bright, measure_bar
from microlake.formats.overlay.temperature import track_temperature
from microlake.formats.overlay.zoom import BarReader, BarReading, track_bar, track_unlabelled_bar
from microlake.threads import map_parallel

type Parser[T] = Callable[[str], list[T]]

# The number of initial frames for tracking the bar, and for tracking a line of text.
_BAR_FRAME_COUNT = 25
_TEXT_FRAME_COUNT = 7
# A two-field clock that starts below 01:00 counts elapsed minutes and seconds.
_MAX_ELAPSED_START_S = 60.0


@dataclass(frozen=True, eq=False)
class OverlayReadings:
    """The values in an overlay. Arrays have one entry per frame; an absent quantity is None."""

    clock: ClockTrack | None = None
    temperature_c: Floats | None = None
    bar_um: Floats | None = None
    bar_px: Floats | None = None


def read_overlay(media: Media) -> OverlayReadings:
    frames = sampling.choose_frames(media, _BAR_FRAME_COUNT)
    # Reaching a late frame may need a decode of the whole video, which is wasted without text.
    is_seekable = not media.is_sequential or len(media.get_keyframes()) > 2
    probed = select_evenly(frames[1 : None if is_seekable else 8] if len(frames) > 3 else frames, 3)
    images = dict(read_images(media, probed))
    readings = _read_text(media, frames, images)
    if readings.bar_px is None and (bar := track_unlabelled_bar(media, images)):
        return replace(readings, bar_um=bar[0], bar_px=bar[1])
    return readings


def _read_text(media: Media, frames: list[int], probes: dict[int, Uint8Image]) -> OverlayReadings:
    regions = layout.find_text_regions(list(probes.values())) if probes else []
    if not regions:
        return OverlayReadings()
    images = probes | dict(read_images(media, set(frames) - set(probes)))
    # A clock is widest at the end. The very first and last frames may be blank.
    decoded = sorted(images)
    early, late = (images[decoded[index]] for index in (len(decoded) // 12, -1))
    lines = layout.find_text_lines([early, late], regions)
    return _OverlayReader(media, lines, images).read_quantities() if lines else OverlayReadings()


class _OverlayReader:
    def __init__(self, media: Media, lines: list[Box], images: dict[int, Uint8Image]) -> None:
        self._time_s = np.array(media.read_timeline().time_s, float)
        self._frames = sorted(images)
        self._text_frames = select_evenly(self._frames, _TEXT_FRAME_COUNT)
        # The frames on which each line's content is classified.
        self._probed_frames = self._text_frames[1::4] or self._text_frames
        shape = (media.height, media.width)
        self._lines = [box.add_margin(0, box.height // 3, shape) for box in lines]
        self._texts: dict[tuple[Box, int, bool], str] = {}
        probes = [images[frame] for frame in select_evenly(self._frames, 3)]
        # The lines that have a bar beside them: each one's tight box, and a full-width strip.
        self._strips: dict[Box, tuple[Box, Box]] = {}
        for line, padded in zip(lines, self._lines, strict=True):
            if any(measure_bar(image, line) for image in probes):
                margin_px = round((MAX_LABEL_DISTANCE + 0.5) * line.height)
                self._strips[padded] = line, line.add_margin(margin_px, media.width, shape)
        self._rows = layout.group_rows(self._lines)
        strips = [strip for _, strip in self._strips.values()]
        self._crops = sampling.CropCache(media, [*self._lines, *self._rows, *strips])
        self._crops.add_frames(images.items())

    def read_quantities(self) -> OverlayReadings:
        readings = OverlayReadings(self._read_clock(), self._read_temperature())
        for line, (label, strip) in self._strips.items():
            texts = self._read_line(line, self._probed_frames)
            if any(map(parsing.parse_length_um, texts)) and (bar := self._read_bar(label, strip)):
                return replace(readings, bar_um=bar[0], bar_px=bar[1])
        return readings

    def _read_line(self, line: Box, frames: Sequence[int], is_enhanced: bool = False) -> list[str]:
        def recognize_crop_text(crop: Uint8Image | None) -> str:
            if crop is None:
                return ""
            return recognize_text(_suppress_background(crop) if is_enhanced else crop)

        missing = [frame for frame in frames if (line, frame, is_enhanced) not in self._texts]
        texts = map_parallel(recognize_crop_text, self._crops.fetch_crops(line, missing))
        self._texts |= zip([(line, frame, is_enhanced) for frame in missing], texts, strict=True)
        return [self._texts[line, frame, is_enhanced] for frame in frames]

    def _join_captions(self) -> list[Box]:
        """Return the lines, with each separate caption or unit joined to the adjacent number."""
        lines = list(self._lines)
        for row, cells in self._rows.items():
            texts = (self._read_line(cell, self._probed_frames)[0] for cell in cells)
            if any(text and not any(map(str.isdecimal, text)) for text in texts):
                lines = [row, *(line for line in lines if line not in cells)]
        return sorted(lines)

    def _find_fields[T](self, parse_text: Parser[T]) -> Iterator[tuple[T, FrameReader[T | None]]]:
        """Yield an example and a reader for each value that `parse_text` finds in a line."""
        for line in self._join_captions():
            examples = max(map(parse_text, self._read_line(line, self._probed_frames)), key=len)
            for index, example in enumerate(examples):
                yield example, partial(self._read_field, parse_text, line, index)

    def _read_field[T](
        self, parse_text: Parser[T], line: Box, index: int, frames: Sequence[int]
    ) -> list[T | None]:
        values: dict[int, T] = {}
        for is_enhanced in (False, True):
            pending = [frame for frame in frames if frame not in values]
            texts = self._read_line(line, pending, is_enhanced)
            parsed = zip(pending, map(parse_text, texts), strict=True)
            values |= {frame: fields[index] for frame, fields in parsed if index < len(fields)}
        return [values.get(frame) for frame in frames]

    def _read_clock(self) -> ClockTrack | None:
        """Track the running clock with the finest resolution."""
        is_timed = np.all(np.diff(self._time_s) > 0)
        positions = self._time_s if is_timed else np.arange(len(self._time_s), dtype=float)
        fields = self._find_fields(parsing.parse_clocks)
        unreliable = None
        for example, read_clock in sorted(fields, key=lambda field: field[0].resolution_s):
            track = track_clock(read_clock, positions, self._text_frames)
            if track and np.isfinite(track.time_s).all():
                return self._resolve_clock_unit(track) if example.is_ambiguous else track
            unreliable = unreliable or track
        return unreliable

    def _resolve_clock_unit(self, track: ClockTrack) -> ClockTrack:
        """Decide between mm:ss and hh:mm by the file's timestamps, or by a start near 00:00."""
        # The median rate is unaffected by a pause that the file's times omit.
        median_rate = np.median(np.diff(track.time_s)) / np.median(np.diff(self._time_s))
        rates = np.array([np.ptp(track.time_s) / self._time_s[-1], median_rate])
        if np.any(np.abs(60 * rates - 1) < 0.2):
            return replace(track, time_s=60 * track.time_s)
        if np.any(np.abs(rates - 1) < 0.2) or track.time_s[0] < _MAX_ELAPSED_START_S:
            return track
        statuses = ["ambiguous" if status == "read" else status for status in track.status]
        return replace(track, status=statuses)

    def _read_temperature(self) -> Floats | None:
        """Track the first temperature that is not a set point."""
        for _, read_temperatures in self._find_fields(parsing.parse_temperatures):
            track = track_temperature(read_temperatures, len(self._time_s), self._text_frames)
            if track is not None:
                return track
        return None

    def _read_bar(self, line: Box, strip: Box) -> tuple[Floats, Floats] | None:
        reader = BarReader(line.add_offset(-strip.top, 0))

        def read_bars(frames: Sequence[int]) -> list[BarReading]:
            crops = self._crops.fetch_crops(strip, frames)
            return [BarReading() if crop is None else reader.read_bar(crop) for crop in crops]

        length_um, length_px = track_bar(read_bars, len(self._time_s), self._frames)
        return (length_um, length_px) if np.isfinite(length_um).any() else None


def _suppress_background(line: Uint8Image) -> Uint8Image:
    """Return `line` as dark text on white, clipping the levels beyond the median."""
    line = line if is_text_bright(line) else 255 - line
    background, peak = np.quantile(line, [0.5, 0.99])
    return np.asarray(np.interp(line, [background, max(peak, background + 1)], [255, 0]), np.uint8)
