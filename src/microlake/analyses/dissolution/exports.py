"""The export formats of videos: mask stacks, ImageJ ROIs and overlay videos."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from microlake.analyses.dissolution.outlines import iter_masks, read_frame_shape, read_outlines
from microlake.arrays import GreyImage
from microlake.formats.labels.rois import write_rois
from microlake.formats.media.tiff import write_stack
from microlake.formats.media.video_writer import write_video
from microlake.reports.drawing import draw_annotations
from microlake.reports.images import AnnotatedImage
from microlake.results.export import Exporter, iter_targets
from microlake.results.reader import StudyResults
from microlake_lake.tables import gold

_PLAYBACK_FRAMES_PER_S = 25
# Frames count as evenly spaced if no time is off by more than this fraction of the duration.
_TIME_TOLERANCE = 0.02


def _export_masks(results: StudyResults, directory: Path) -> Path:
    """Write one TIFF stack per video, from which ImageJ reads the calibration."""
    for source, path in iter_targets(results, directory / "masks", ".tif"):
        row, parts = results.get_row(source), results.get_parts(source)
        shape = np.max([read_frame_shape(results, part) for part in parts], axis=0).tolist()
        masks = iter_masks(results, source, list(range(row["frames"])))
        pages = (_pad_image(mask, shape) * np.uint8(255) for mask in masks)
        pixel_size_um, interval_s = _get_stack_calibration(results, source)
        write_stack(path, pages, row["frames"], pixel_size_um, interval_s, row["pixel_aspect"])
    return directory / "masks"


def _get_stack_calibration(results: StudyResults, source: str) -> tuple[float | None, float | None]:
    """A TIFF has one pixel size and one frame interval, so a zoom or a pause leaves that unset."""
    row = results.get_row(source)
    curve = results.read_table(gold.DISSOLUTION_CURVES, source=[source])
    pixel_size_um = row["pixel_size_um"] if curve["zoom"].n_unique() == 1 else None
    if not row["duration_s"]:
        return pixel_size_um, None
    even_s, interval_s = np.linspace(0, row["duration_s"], curve.height, retstep=True)
    tolerance_s = max(interval_s, _TIME_TOLERANCE * row["duration_s"])
    is_even = np.ptp(curve["time_s"].to_numpy() - even_s) <= tolerance_s
    return pixel_size_um, float(interval_s) if is_even else None


def _export_rois(results: StudyResults, directory: Path) -> Path:
    for source, path in iter_targets(results, directory / "rois", ".zip"):
        by_frame = sorted(read_outlines(results, [source])[source].items())
        write_rois(path, ((frame, points) for frame, outlines in by_frame for points in outlines))
    return directory / "rois"


def _export_videos(results: StudyResults, directory: Path) -> Path:
    for source, path in iter_targets(results, directory / "videos", ".mp4"):
        write_video(path, _draw_frames(results, source), _PLAYBACK_FRAMES_PER_S)
    return directory / "videos"


def _draw_frames(results: StudyResults, source: str) -> Iterator[GreyImage]:
    outlines = read_outlines(results, [source])[source]
    excluded_boxes = {part.file: list(part.excluded) for part in results.get_parts(source)}
    rows = results.read_table(gold.DISSOLUTION_CURVES, source=[source]).iter_rows(named=True)
    with results.open_source(source) as media:
        blank = np.zeros((media.height, media.width), np.uint8)
        for row, image in zip(rows, media.iter_frames(), strict=True):
            frame, boxes = row["frame"], excluded_boxes[row["file"]]
            padded = blank if image is None else _pad_image(image, blank.shape)
            annotated = AnnotatedImage(source, frame, padded, outlines.get(frame, []), None, boxes)
            yield draw_annotations(annotated, _format_caption(row))


def _pad_image(image: GreyImage, shape: Sequence[int]) -> GreyImage:
    """The parts of a run may differ in size, while the frames of an exported file may not."""
    padding = [(0, target - size) for target, size in zip(shape, image.shape, strict=True)]
    return np.pad(image, padding) if any(after for _, after in padding) else image


def _format_caption(row: dict[str, Any]) -> str:
    parts = [f"frame {row['frame']}" if row["time_s"] is None else f"{row['time_s']:.1f} s"]
    if row["diameter_px"]:
        unit = "px" if row["diameter_um"] is None else "um"
        parts.append(f"{row[f'diameter_{unit}']:.1f} {unit}")
    return "  ".join(parts if row["status"] == "measured" else [*parts, row["status"]])


EXPORTERS: dict[str, Exporter] = {
    "masks": _export_masks,
    "rois": _export_rois,
    "video": _export_videos,
}
