"""The array types that all science shares. Images are indexed (row, column)."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

# (rows, columns), brighter is higher: uint8, or float32 in 0..1. No method may rely on the gain.
type GreyImage = NDArray[Any]
# (rows, columns), True inside.
type Mask = NDArray[np.bool_]
# (rows, columns), the index of each pixel's phase, or UNLABELLED.
type PhaseMap = NDArray[np.uint8]
type Floats = NDArray[np.floating[Any]]
type Integers = NDArray[np.integer[Any]]

UNLABELLED = 255

# Long-running work calls this with the fraction that is done, from 0 to 1.
type ProgressCallback = Callable[[float], None]


def ignore_progress(fraction: float) -> None:
    """The default ProgressCallback."""


def scale_to_unit_range(image: GreyImage) -> NDArray[np.float32]:
    """Return `image` as float32 in 0..1."""
    if image.dtype == np.uint8:
        return image.astype(np.float32) / np.float32(255)
    return image.astype(np.float32, copy=False)


class Video(Protocol):
    """Frames that can be read more than once, in full or by index."""

    @property
    def frame_count(self) -> int: ...
    @property
    def height(self) -> int: ...
    @property
    def width(self) -> int: ...

    def iter_frames(self) -> Iterator[GreyImage | None]:
        """Yield every frame in order, or None for one that cannot be decoded."""

    def read_frames(self, indices: Iterable[int]) -> Iterator[tuple[int, GreyImage]]:
        """Yield (index, image) for the increasing `indices`, omitting undecodable frames."""


class ArrayVideo:
    """A Video in memory. At least one frame is not None."""

    def __init__(self, frames: Iterable[GreyImage | None]) -> None:
        self._frames = list(frames)
        self.frame_count = len(self._frames)
        self.height, self.width = next(image.shape for image in self._frames if image is not None)

    def iter_frames(self) -> Iterator[GreyImage | None]:
        return iter(self._frames)

    def read_frames(self, indices: Iterable[int]) -> Iterator[tuple[int, GreyImage]]:
        return ((index, image) for index in indices if (image := self._frames[index]) is not None)
