"""The types that readers return. Listing a study imports this module, so it loads no numpy."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from microlake.errors import BadFileError
from microlake.formats.media.prefetch import prefetch_items

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from microlake.arrays import Floats, GreyImage

type PlaneReader = Callable[[int], Plane]

RESAVE_REMEDY = "Copy it again, or save it as TIFF or PNG."
TRUNCATION_NOTE = "{} is cut short: {} frames are readable. Copy it again if there is more."
_REPAIR_NOTE = (
    "In {}, {} time stamp(s) repeat, step back or are missing. Those frames are timed from their "
    "neighbours."
)


@dataclass(frozen=True)
class Timeline:
    time_s: list[float | None]  # Per frame: increasing from 0, or all None without a time base.
    clock: Literal["timestamps", "tags", "none"]
    is_complete: bool = True  # False if the file is truncated.
    notes: tuple[str, ...] = ()  # Sentences for the user.
    start_s: float | None = None  # The instrument's time at the first frame, if the tags give it.
    repair_count: int = 0  # Timestamps that were replaced by interpolation.


@dataclass(frozen=True)
class Calibration:
    pixel_width_um: float
    pixel_height_um: float
    data_bar_rows: int = 0


@dataclass(frozen=True, eq=False)
class Plane:
    values: NDArray[Any]  # (rows, columns) or (rows, columns, samples), as stored.
    palette: NDArray[Any] | None = None  # (entries, 3) uint8, if `values` are indices.
    black_level: float | None = None  # Given if white is zero.


@dataclass(frozen=True)
class ImageHeader:
    """The metadata of an image file, whether micrograph or mask, and access to its pixels."""

    height: int
    width: int
    frame_count: int
    declared_frame_count: int  # Exceeds `frame_count` if the file is truncated.
    open_reader: Callable[[], AbstractContextManager[PlaneReader]]  # Opens the file.
    calibration: Calibration | None = None
    frame_times: Timeline | None = None
    notes: tuple[str, ...] = ()
    is_lossy: bool = False
    acquisition_time_s: float | None = None  # Of a single image, from its tags.


class Media(ABC):
    """A video, stack, sequence or still. It keeps no file open between calls."""

    name: str
    height: int
    width: int
    pixel_size_um: float | None = None  # The pixel height, from the file's tags.
    pixel_aspect: float = 1.0  # Pixel width divided by pixel height.
    data_bar_rows: int = 0  # Rows at the bottom that the tags declare as a data bar.
    is_sequential: bool = False  # True if decoding a frame requires the preceding frames.
    _max_threads = 4

    @abstractmethod
    def read_timeline(self) -> Timeline: ...

    @abstractmethod
    def _decode_frames(self, indices: list[int]) -> Generator[GreyImage | None]:
        """Yield one image for each of the increasing `indices`, or None if decoding fails."""

    def read_still(self) -> GreyImage:
        """Return the only image. Raise BadFileError for a video, stack or sequence."""
        raise self._build_not_still_error("a video")

    def read_chroma(self) -> Floats | None:
        """Return a still's colour as in `pixel_values.compute_chroma`, or None if it is grey."""
        return None

    def get_keyframes(self) -> list[int]:
        """Return the frames of a sequential video that can be decoded independently."""
        return []

    @property
    def frame_count(self) -> int:
        return len(self.read_timeline().time_s)

    def iter_frames(self) -> Generator[GreyImage | None]:
        """Yield every frame in order, or None for one that cannot be decoded."""
        indices = list(range(self.frame_count))
        thread_count = min(os.process_cpu_count() or 1, self._max_threads)
        return prefetch_items(
            [self._decode_frames(indices[n::thread_count]) for n in range(thread_count)]
        )

    def read_frames(self, indices: Iterable[int]) -> Iterator[tuple[int, GreyImage]]:
        """Yield (index, image) for `indices` in increasing order, omitting undecodable frames."""
        count = self.frame_count
        indices = sorted({int(index) for index in indices})
        if invalid := [index for index in indices if not 0 <= index < count]:
            raise BadFileError(f"{self.name} has no frame {invalid[0]}. Use 0 to {count - 1}.")
        with closing(self._decode_frames(indices)) as images:
            for index, image in zip(indices, images, strict=False):
                if image is not None:
                    yield index, image

    def _build_timeline(
        self, frame_count: int, times: Timeline | None, is_complete: bool, notes: tuple[str, ...]
    ) -> Timeline:
        times = times or Timeline([None] * frame_count, "none")
        if times.repair_count:
            notes += (_REPAIR_NOTE.format(self.name, times.repair_count),)
        return replace(times, is_complete=is_complete, notes=notes)

    def _build_not_still_error(self, description: str) -> BadFileError:
        return BadFileError(
            f"{self.name} is {description}, and this analysis measures stills. Save its frames as "
            "files (ImageJ: File > Save As > Image Sequence), or set `analysis: dissolution`."
        )


class FrameRange(Media):
    """The consecutive `frames` of `media`, numbered from 0 and without a time base."""

    def __init__(self, media: Media, frames: range) -> None:
        self._media, self._frames = media, frames
        self.name, self.height, self.width = media.name, media.height, media.width
        self.is_sequential, self._max_threads = media.is_sequential, media._max_threads

    def read_timeline(self) -> Timeline:
        return Timeline([None] * len(self._frames), "none")

    def _decode_frames(self, indices: list[int]) -> Generator[GreyImage | None]:
        return self._media._decode_frames([self._frames[index] for index in indices])
