"""Fetch parts of selected frames without decoding a frame twice."""

from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from microlake.formats.media.base import Media
from microlake.formats.media.boxes import Box, Uint8Image, convert_to_uint8

# Maps frame indices to one reading each.
type FrameReader[T] = Callable[[Sequence[int]], list[T]]

_MAX_PREFETCH_BYTES = 100_000_000
# A video with fewer pixels in total is decoded in about a second.
_MAX_CHEAP_PIXEL_COUNT = 500_000_000
_MIN_KEYFRAME_COUNT = 5


def choose_frames(media: Media, count: int) -> list[int]:
    """Return about `count` evenly spaced frames, using keyframes if a full decode is expensive."""
    keyframes = media.get_keyframes()
    is_expensive = media.frame_count * media.height * media.width > _MAX_CHEAP_PIXEL_COUNT
    if is_expensive and len(keyframes) >= _MIN_KEYFRAME_COUNT:
        return select_evenly(sorted({*keyframes, media.frame_count - 1}), count)
    return select_evenly(range(media.frame_count), count)


def select_evenly(frames: Sequence[int], count: int) -> list[int]:
    indices = np.linspace(0, len(frames) - 1, min(count, len(frames))).round().astype(int)
    return [frames[index] for index in indices]


def read_images(media: Media, frames: Iterable[int]) -> Iterator[tuple[int, Uint8Image]]:
    return ((frame, convert_to_uint8(image)) for frame, image in media.read_frames(frames))


class CropCache:
    """A cache of the crops `boxes` of each frame. An undecodable frame has no crops."""

    def __init__(self, media: Media, boxes: Sequence[Box]) -> None:
        self._media, self._boxes = media, boxes
        self._crops: dict[int, dict[Box, Uint8Image]] = {}

    def add_frames(self, images: Iterable[tuple[int, Uint8Image]]) -> None:
        for frame, image in images:
            self._crops[frame] = {box: box.crop_image(image).copy() for box in self._boxes}

    def fetch_crops(self, box: Box, frames: Sequence[int]) -> list[Uint8Image | None]:
        if missing := {frame for frame in frames if frame not in self._crops}:
            missing |= self._choose_prefetch(missing) if self._media.is_sequential else set()
            self._crops |= {frame: {} for frame in missing}
            self.add_frames(read_images(self._media, missing))
        return [self._crops[frame].get(box) for frame in frames]

    def _choose_prefetch(self, missing: set[int]) -> set[int]:
        """Return the frames that bisection may request after `missing`, to save a decoding pass."""
        cached = sorted(self._crops)
        gaps = sorted({bisect(cached, frame) for frame in missing} - {0, len(cached)})
        frames = [frame for gap in gaps for frame in range(cached[gap - 1] + 1, cached[gap])]
        frame_bytes = sum(box.height * box.width for box in self._boxes)
        return set(select_evenly(frames, _MAX_PREFETCH_BYTES // frame_bytes))
