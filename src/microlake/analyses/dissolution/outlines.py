"""Read the published outlines and masks of videos. A label overrides the model."""

from collections.abc import Collection, Iterator

import numpy as np
import polars as pl

from microlake.arrays import Floats, Mask, PhaseMap
from microlake.results.parts import Part, join_part_rows
from microlake.results.reader import Outlines, StudyResults, group_outlines
from microlake.sources import Source
from microlake_lake import delta
from microlake_lake.tables import bronze, gold, silver

# A query lists at most this many frame numbers. With more, it reads all frames.
_MAX_FILTER_FRAMES = 200
_OUTLINE_COLUMNS = ("work_key", "frame", "x_px", "y_px")


def read_outlines(
    results: StudyResults, sources: list[str], frames: Collection[int] | None = None
) -> dict[str, Outlines]:
    """Return the outlines behind the gold rows of `sources`, in at least `frames` (None: all)."""
    filters = _build_frame_filter(results, sources, frames) | {"particle": [1]}
    rows = results.read_silver_rows(silver.OUTLINES, sources, *_OUTLINE_COLUMNS, **filters)
    visible = results.read_table(
        gold.DISSOLUTION_CURVES, "source", "frame", source=sources, status=["measured", "uncertain"]
    )
    outlines = {}
    for source, labels in _read_labels(results, sources, frames).items():
        source_rows = join_part_rows(rows, results.get_parts(source))
        source_rows = source_rows.join(visible.filter(source=source), "frame", how="semi")
        traced = {frame: _trace_mask(mask) for frame, mask in labels}
        outlines[source] = group_outlines(source_rows) | traced
    return outlines


def read_alternative_outlines(results: StudyResults, source: str) -> Outlines:
    """Return the outlines of the video's second track, which exists only if the two tie."""
    rows = results.read_silver_rows(silver.OUTLINES, [source], *_OUTLINE_COLUMNS, particle=[2])
    return group_outlines(join_part_rows(rows, results.get_parts(source)))


def iter_masks(results: StudyResults, source: str, frames: list[int]) -> Iterator[PhaseMap]:
    """Yield the particle, as 1 on 0, in each of `frames`."""
    from microlake.formats.labels.masks import rasterize_polygon

    outlines = read_outlines(results, [source], frames)[source]
    labels = dict(_read_labels(results, [source], frames)[source])
    parts = results.get_parts(source)
    shapes = {part.first_frame: read_frame_shape(results, part) for part in parts}
    for frame in frames:
        shape = shapes[max(first_frame for first_frame in shapes if first_frame <= frame)]
        if frame in labels:
            yield labels[frame].astype(np.uint8)
        elif frame in outlines:
            yield rasterize_polygon(outlines[frame][0], shape).astype(np.uint8)
        else:
            yield np.zeros(shape, np.uint8)


def read_frame_shape(results: StudyResults, part: Part) -> tuple[int, int]:
    keys = [Source(part.file, part.sha256).key]
    sizes = results.read_table(bronze.VIDEOS, "height_px", "width_px", source_key=keys)
    return sizes["height_px"][0], sizes["width_px"][0]


def _build_frame_filter(
    results: StudyResults, sources: list[str], frames: Collection[int] | None
) -> dict[str, delta.Values]:
    """Return the filter on silver's frame numbers, which count within each file."""
    if frames is None or len(frames) > _MAX_FILTER_FRAMES:
        return {}
    parts = [part for source in sources for part in results.get_parts(source)]
    return {"frame": {frame for part in parts for frame in part.select_frames(frames)}}


def _read_labels(
    results: StudyResults, sources: list[str], frames: Collection[int] | None
) -> dict[str, Iterator[tuple[int, Mask]]]:
    """Return each source's complete outlines as (frame, mask). They are decoded on iteration."""
    from microlake.formats.labels.masks import decode_mask

    def decode_rows(rows: pl.DataFrame) -> Iterator[tuple[int, Mask]]:
        return ((frame, decode_mask(png) == 1) for frame, png in rows["frame", "mask"].iter_rows())

    files = [part.file for source in sources for part in results.get_parts(source)]
    filters = _build_frame_filter(results, sources, frames) | {"source": files}
    columns = ("source", "frame", "mask", "area_px")
    rows = results.read_table(silver.TRAINING_EXAMPLES, *columns, **filters).drop_nulls("area_px")
    return {name: decode_rows(join_part_rows(rows, results.get_parts(name))) for name in sources}


def _trace_mask(mask: Mask) -> list[Floats]:
    """Return outlines along the edges of the pixels in `mask`, so that they enclose its area."""
    from skimage.measure import find_contours

    return [contour[:-1, ::-1] - 0.5 for contour in find_contours(np.pad(mask, 1), 0.5)]
