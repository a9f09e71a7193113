"""What the analyses of stills share: map rows, report images and exported masks."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from microlake.arrays import GreyImage, Integers, PhaseMap
from microlake.reports.images import AnnotatedImage
from microlake.results.export import iter_targets
from microlake.results.reader import StudyResults

_MAX_REPORT_STILLS = 40


def build_map_row(indices: PhaseMap, class_areas_px: Integers) -> dict[str, object]:
    from microlake.formats.labels.masks import encode_mask

    return {"map": encode_mask(indices), "class_px": class_areas_px.tolist()}


def select_report_stills(results: StudyResults, preferred: Collection[str] = ()) -> list[str]:
    """Return the sources that the report shows: flagged ones first, then those in `preferred`."""
    ranked = sorted(
        results.rows, key=lambda name: (not results.rows[name]["flagged"], name not in preferred)
    )
    return sorted(ranked[:_MAX_REPORT_STILLS])


def read_still(results: StudyResults, source: str) -> GreyImage:
    with results.open_source(source) as media:
        return media.read_still()


def read_report_image(results: StudyResults, source: str) -> AnnotatedImage:
    """Return the still `source` with its excluded areas, and no other annotation."""
    excluded_boxes = list(results.get_parts(source)[0].excluded)
    return AnnotatedImage(source, None, read_still(results, source), excluded_boxes=excluded_boxes)


def export_masks(results: StudyResults, directory: Path) -> Path:
    """Write calibrated TIFFs for ImageJ: phase indices, or particles as 255."""
    from microlake.formats.media.tiff import write_stack

    for source, path in iter_targets(results, directory / "masks", ".tif"):
        row, (_, indices) = results.get_row(source), next(results.iter_maps([source]))
        mask = indices if results.card.phases else (indices > 0) * np.uint8(255)
        write_stack(path, iter([mask]), 1, row["pixel_size_um"], None, row["pixel_aspect"])
    return directory / "masks"
