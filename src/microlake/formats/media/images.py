"""Stills, stacks and sequences of stills as Media."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microlake.arrays import Floats, GreyImage
from microlake.errors import BadFileError
from microlake.formats.limits import check_frame_count
from microlake.formats.media import pixel_values
from microlake.formats.media.base import TRUNCATION_NOTE, ImageHeader, Media, Plane, Timeline
from microlake.formats.media.timestamps import build_frame_times

# The bit depth is estimated once from this many frames, so that all frames get the same gain.
_DEPTH_SAMPLE_COUNT = 9
# If more of a sequence's timestamps need repair, they date from an export, not the experiment.
_MAX_REPAIRED_FRACTION = 0.25


class ImageStack(Media):
    """One file with one or more images."""

    def __init__(self, header: ImageHeader, name: str) -> None:
        self.name, self._header = name, header
        self.height, self.width = header.height, header.width
        if scale := header.calibration:
            self.pixel_size_um = scale.pixel_height_um
            self.pixel_aspect = scale.pixel_width_um / scale.pixel_height_um
            self.data_bar_rows = scale.data_bar_rows if scale.data_bar_rows < self.height else 0

    def read_timeline(self) -> Timeline:
        header, notes = self._header, self._header.notes
        if not (is_complete := header.frame_count == header.declared_frame_count):
            notes += (TRUNCATION_NOTE.format(self.name, header.frame_count),)
        return self._build_timeline(header.frame_count, header.frame_times, is_complete, notes)

    def read_still(self) -> GreyImage:
        if (count := self._header.declared_frame_count) > 1:
            raise self._build_not_still_error(f"a series of {count} images")
        with self._header.open_reader() as read_plane:
            return pixel_values.normalize_still(pixel_values.render_plane(read_plane(0)))

    def read_chroma(self) -> Floats | None:
        with self._header.open_reader() as read_plane:
            return pixel_values.compute_chroma(read_plane(0))

    def _decode_frames(self, indices: list[int]) -> Generator[GreyImage | None]:
        for image in self._read_images(indices):
            if image is None or image.dtype == np.uint8:
                yield image
            elif self._header.frame_count == 1:
                yield pixel_values.normalize_still(image)
            else:
                yield pixel_values.normalize_image(image, *self._value_range)

    @cached_property
    def _value_range(self) -> tuple[float, float]:
        indices = np.linspace(0, self._header.frame_count - 1, _DEPTH_SAMPLE_COUNT, dtype=int)
        images = self._read_images(np.unique(indices).tolist())
        return pixel_values.estimate_value_range(image for image in images if image is not None)

    def _read_images(self, indices: Iterable[int]) -> Generator[NDArray[Any] | None]:
        with self._header.open_reader() as read_plane:
            for index in indices:
                try:
                    yield pixel_values.render_plane(read_plane(index))
                except BadFileError:
                    yield None


class ImageSequence(ImageStack):
    """One file per frame. The first readable file gives the size and the calibration."""

    def __init__(
        self, paths: Sequence[Path], name: str, read_header: Callable[[Path, str], ImageHeader]
    ) -> None:
        check_frame_count(name, count := len(paths))
        self.name, self._paths, self._read_header = name, paths, read_header
        header = next(filter(None, map(self._try_read_header, paths)), None)
        if header is None:
            raise BadFileError(f"No image in {name} can be read. Copy the directory again.")
        header = replace(header, frame_count=count, declared_frame_count=count)
        super().__init__(replace(header, open_reader=lambda: nullcontext(self._read_plane)), name)

    def read_timeline(self) -> Timeline:
        return self._timeline

    @cached_property
    def _timeline(self) -> Timeline:
        count = len(self._paths)
        damaged_count, timestamps_s = 0, np.full(count, np.nan)
        for index, header in enumerate(map(self._try_read_header, self._paths)):
            if header is None:
                damaged_count += 1
                continue
            page_count, size = header.declared_frame_count, (header.height, header.width)
            if page_count != 1 or size != (self.height, self.width):
                raise BadFileError(
                    f"File {index + 1} of the sequence {self.name} has {page_count} image(s) of "
                    f"{header.width} x {header.height}; expected one of {self.width} x "
                    f"{self.height}. Move files that are not frames to another directory."
                )
            if header.acquisition_time_s is not None:
                timestamps_s[index] = header.acquisition_time_s
        note = f"Of the files in {self.name}, {damaged_count} cannot be read; copy them again."
        is_complete = next(self._read_images([count - 1])) is not None
        times = build_frame_times(timestamps_s)
        if times and times.repair_count > _MAX_REPAIRED_FRACTION * count:
            times = None
        return self._build_timeline(count, times, is_complete, (note,) if damaged_count else ())

    def _try_read_header(self, path: Path) -> ImageHeader | None:
        with suppress(BadFileError):
            return self._read_header(path, self.name)
        return None

    def _read_plane(self, index: int) -> Plane:
        with self._read_header(self._paths[index], self.name).open_reader() as read_plane:
            return read_plane(0)
