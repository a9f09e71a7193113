"""The files behind a gold source, and their frames under the source's frame numbers."""

import json
from collections.abc import Collection, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from microlake.arrays import GreyImage
from microlake.formats.media.base import Media, Timeline


@dataclass(frozen=True)
class Part:
    """One entry of `gold.results.parts`."""

    file: str
    sha256: str
    # The source's frame number of the file's frame 0.
    first_frame: int
    # 1 for a still.
    frames: int
    measurement_key: str
    excluded: Sequence[tuple[int, int, int, int]]

    def select_frames(self, source_frames: Collection[int]) -> list[int]:
        """Return the file's own numbers of those `source_frames` that it contains."""
        shifted = (frame - self.first_frame for frame in source_frames)
        return [frame for frame in shifted if 0 <= frame < self.frames]


def list_parts(result: Mapping[str, Any]) -> list[Part]:
    """Return the files of a row of gold.results. Most sources have one."""
    if result["parts"]:
        return [Part(**values) for values in json.loads(result["parts"])]
    file, sha256, key = (result[name] for name in ("source", "sha256", "measurement_key"))
    return [Part(file, sha256, 0, result["frames"] or 1, key, json.loads(result["excluded"]))]


def join_part_rows(rows: pl.DataFrame, parts: Sequence[Part]) -> pl.DataFrame:
    """Return the silver `rows` of `parts`, with `frame` converted to the source's numbers."""
    return pl.concat(
        rows.filter(
            pl.col("work_key") == part.measurement_key
            if "work_key" in rows.columns
            else pl.col("source") == part.file
        ).with_columns(pl.col("frame") + part.first_frame)
        for part in parts
    )


class JoinedMedia(Media):
    """The parts of a run as one video. Its size is the largest; each frame keeps its own."""

    def __init__(self, name: str, parts: Sequence[Part], media: Sequence[Media]) -> None:
        self.name, self._parts = name, list(zip(parts, media, strict=True))
        self.height, self.width = (
            max(file.height for file in media),
            max(file.width for file in media),
        )
        self.is_sequential = any(file.is_sequential for file in media)

    def read_timeline(self) -> Timeline:
        """Only the frame count is known here. The times are in gold.dissolution_curves."""
        return Timeline([None] * sum(part.frames for part, _ in self._parts), "none", True)

    def read_still(self) -> GreyImage:
        raise self._build_not_still_error("a video")

    def iter_frames(self) -> Generator[GreyImage | None]:
        for _, media in self._parts:
            yield from media.iter_frames()

    def _decode_frames(self, numbers: list[int]) -> Generator[GreyImage | None]:
        for part, media in self._parts:
            if part_frames := part.select_frames(numbers):
                decoded = dict(media.read_frames(part_frames))
                yield from map(decoded.get, part_frames)
