"""A source is a video, a still or a sequence of stills, identified by its name and its hash."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from microlake.arrays import Floats, Mask
from microlake.formats.media.base import Media
from microlake.formats.ordering import read_gapped_counter
from microlake.keys import compute_key
from microlake.particles.outlines import compute_equivalent_diameter
from microlake_configs.samples import Sample
from microlake_configs.study import Study
from microlake_lake import objects

# Top, left, bottom and right, in pixels.
type Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class Source:
    """One version of a file. A sequence's content is the JSON list of its stills' hashes."""

    name: str
    sha256: str
    is_sequence: bool = False

    @property
    def key(self) -> str:
        return compute_key(self.name, self.sha256)


@dataclass(frozen=True)
class SourceInfo:
    """An ingested source, with its metadata from the file and from the settings."""

    source: Source
    sample: Sample
    specimen: str
    height: int
    width: int
    # None for a still, as are `clock` and `is_complete`.
    frame_count: int | None
    clock: str | None
    is_complete: bool | None
    pixel_size_um: float | None
    pixel_aspect: float
    excluded_boxes: tuple[Box, ...]
    notes: tuple[str, ...]
    # The pixel size in the file's tags, also where the settings override it.
    tagged_pixel_size_um: float | None = None
    # The counter in the names of a sequence's files, if it has gaps.
    file_counter: tuple[int, ...] | None = None

    @classmethod
    def from_row(cls, study: Study[Any], source: Source, row: Mapping[str, Any]) -> Self:
        """Combine the source's `row` of bronze.videos or bronze.micrographs with its settings."""
        sample, height, width = study.samples[source.name], row["height_px"], row["width_px"]
        ignored_boxes = [
            (box.top, box.left, min(box.bottom, height), min(box.right, width))
            for box in (*study.settings.ignore, *sample.ignore)
            if box.top < height and box.left < width
        ]
        return cls(
            source=source,
            sample=sample,
            specimen=study.get_specimen(source.name),
            height=height,
            width=width,
            frame_count=row.get("frames"),
            clock=row.get("clock"),
            is_complete=row.get("complete"),
            pixel_size_um=sample.pixel_size_um or row["pixel_size_um"],
            pixel_aspect=row["pixel_aspect"],
            excluded_boxes=(*ignored_boxes, *map(tuple, row["overlays"])),
            notes=tuple(row["notes"]),
            tagged_pixel_size_um=row["pixel_size_um"],
            file_counter=read_gapped_counter(study.listing.sources[source.name]),
        )

    def compute_diameter_px(self, area_px: Floats) -> Floats:
        """Return equivalent diameters in square pixels, for `area_px` in stored pixels."""
        return compute_equivalent_diameter(area_px * self.pixel_aspect)

    def build_exclusion_mask(self) -> Mask | None:
        """Return the pixels inside `excluded_boxes`, or None if there are no boxes."""
        if not self.excluded_boxes:
            return None
        mask = np.zeros((self.height, self.width), bool)
        for top, left, bottom, right in self.excluded_boxes:
            mask[top:bottom, left:right] = True
        return mask


@contextmanager
def open_source(source: Source) -> Iterator[Media]:
    """Open the lake's copy of `source`."""
    from microlake.formats.media.registry import open_media

    hashes = [source.sha256]
    if source.is_sequence:
        hashes = json.loads(objects.read_object(source.sha256))
    with objects.fetch_objects(hashes) as paths:
        yield open_media(paths, source.name)


def describe_media(media: Media, is_video: bool) -> dict[str, Any]:
    """Return the columns of bronze.videos or bronze.micrographs that `media` itself determines."""
    from microlake.formats.media.data_bars import find_overlays

    height, bar_rows, timeline = media.height, media.data_bar_rows, media.read_timeline()
    row = {
        "height_px": height,
        "width_px": media.width,
        "pixel_size_um": media.pixel_size_um,
        "pixel_aspect": media.pixel_aspect,
        "notes": list(timeline.notes),
    }
    if not is_video:
        return row | {
            "overlays": [list(box) for box in find_overlays(media.read_still(), bar_rows)]
        }
    return row | {
        "overlays": [[height - bar_rows, 0, height, media.width]] if bar_rows else [],
        "frames": media.frame_count,
        "clock": timeline.clock,
        "complete": timeline.is_complete,
    }
