"""Select and decode the frames that the report shows."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from microlake.analyses.dissolution.outlines import read_alternative_outlines, read_outlines
from microlake.arrays import GreyImage
from microlake.formats.media.base import Media
from microlake.keys import compute_key
from microlake.reports.dissolution.videos import choose_videos
from microlake.reports.images import AnnotatedImage
from microlake.results.reader import StudyResults
from microlake_lake import workspace
from microlake_lake.tables import gold

_MAX_FRAMES_PER_VIDEO = 12
_MAX_FRAMES = 120


def iter_report_frames(results: StudyResults) -> Iterator[AnnotatedImage]:
    sources = choose_videos(results.read_table(gold.RESULTS))
    count = int(np.clip(_MAX_FRAMES // max(len(sources), 1), 4, _MAX_FRAMES_PER_VIDEO))
    columns = ("source", "frame", "diameter_px")
    curves = results.read_table(gold.DISSOLUTION_CURVES, *columns, source=sources)
    selected, alternatives = {}, {}
    for source in sources:
        is_flagged = results.get_row(source)["flagged"]
        alternatives[source] = read_alternative_outlines(results, source) if is_flagged else {}
        curve = curves.filter(source=source)
        selected[source] = _select_frames(curve, sorted(alternatives[source]), count)
    all_frames = set().union(*selected.values())
    for source, outlines in read_outlines(results, sources, all_frames).items():
        parts, sha256 = results.get_parts(source), results.get_row(source)["sha256"]
        with results.open_source(source) as media:
            for frame, image in _decode_frames(media, sha256, selected[source]):
                boxes = next(list(part.excluded) for part in parts if part.select_frames([frame]))
                chosen, alternative = outlines.get(frame, []), alternatives[source].get(frame, [])
                yield AnnotatedImage(source, frame, image, chosen, None, boxes, alternative)


def _select_frames(curve: pl.DataFrame, alternative_frames: list[int], count: int) -> set[int]:
    """Return up to `count` evenly spaced frames; half show the second track, if there is one."""
    stride = max(1, math.ceil(len(alternative_frames) / (count // 2)))
    selected = alternative_frames[::stride]
    visible = curve.filter(curve["diameter_px"] > 0)
    frames = (visible if visible.height else curve)["frame"]
    spaced = np.linspace(frames[0], frames[-1], count - len(selected))
    return {round(frame) for frame in (*spaced, *selected)}


def _decode_frames(media: Media, sha256: str, frames: set[int]) -> Iterable[tuple[int, GreyImage]]:
    """Decode `frames`. If that takes a pass over the whole video, cache them for later reports."""
    if not media.is_sequential:
        return media.read_frames(frames)
    path = workspace.get_home() / "cache" / "frames" / sha256 / f"{compute_key(sorted(frames))}.npz"
    if not path.exists():
        images: dict[str, Any] = {str(frame): image for frame, image in media.read_frames(frames)}
        with workspace.write_atomically(path) as temporary_path:
            np.savez_compressed(temporary_path, **images)
    with np.load(path) as cached:
        return [(int(frame), image) for frame, image in cached.items()]
