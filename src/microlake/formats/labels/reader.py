"""Convert a study's label files to class maps and point prompts, and reject conflicting ones."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from microlake.arrays import UNLABELLED, PhaseMap
from microlake.formats.labels.assignment import (
    Assignment,
    LabelAssigner,
    PointLabel,
    RejectionLog,
    Target,
    read_annotations,
)
from microlake.formats.labels.class_mapping import ClassMapping, is_class_name, normalize_name
from microlake.formats.labels.grades import Grades
from microlake.formats.labels.mask_files import Raster
from microlake.formats.suffixes import get_suffix

__all__ = [
    "Grades",
    "Label",
    "LabelRejection",
    "PointLabel",
    "Target",
    "read_class_names",
    "read_labels",
]

# Points on one frame that are at most this far apart count as one, as after a double click.
_MAX_POINT_DISTANCE_PX = 5


@dataclass(frozen=True, eq=False)
class Label:
    file: str
    source: str
    frame: int | None
    # Of the source's size. For particles: 1, 0 or UNLABELLED.
    mask: PhaseMap


@dataclass(frozen=True)
class LabelRejection:
    file: str
    reason: str


def read_labels(
    files: Mapping[str, Path],
    targets: Mapping[str, Target],
    phases: Sequence[str] | None,
    mask_values: Mapping[int, str] | None,
    rejected_sources: Collection[str] = (),
) -> Iterator[Label | PointLabel | Grades | LabelRejection]:
    """Yield at most one Label and PointLabel per frame, then one LabelRejection per bad file.

    `files` maps names under labels/ to local paths, and `phases` is None for particles. A file that
    labels many images may give Labels for some and be rejected for the rest. Mask values that are
    ambiguous across the study raise UsageError before anything is yielded.
    """
    mapping, log = ClassMapping(phases, mask_values), RejectionLog(files)
    assigner = LabelAssigner(targets, rejected_sources)
    assignments = [item for file in files for item in assigner.assign_file(files[file], file, log)]
    masks = [(item.file, item.content) for item in assignments if isinstance(item.content, Raster)]
    mapping.validate_convention(masks)
    assignments_by_frame: dict[tuple[str, int | None], list[Assignment]] = defaultdict(list)
    for assignment in assignments:
        assignments_by_frame[assignment.source, assignment.frame].append(assignment)
    for (source, frame), group in assignments_by_frame.items():
        candidates = []
        for assignment in group:
            with log.catch_errors(assignment.file):
                candidates.append(_make_label(assignment, targets[source], mapping))
        location = source if frame is None else f"frame {frame} of {source}"
        labels = [label for label in candidates if not isinstance(label, PointLabel)]
        points = [label for label in candidates if isinstance(label, PointLabel)]
        if label := _select_label(labels, location, log):
            yield label
        if points and (point := _select_point(points, label, location, log)):
            yield point
    for file, reasons in log.reasons.items():
        remainder = f" It has {len(reasons) - 1} more such faults." if len(reasons) > 1 else ""
        yield LabelRejection(file, reasons[0] + remainder)


def read_class_names(files: Mapping[str, Path]) -> list[str]:
    """Return the phase names in the LabelMe and COCO `files`, in lower case and sorted."""
    names: set[str] = set()
    for file, path in files.items():
        if get_suffix(file) == ".json":
            # `read_labels` reports unreadable files.
            with RejectionLog(files).catch_errors(file):
                for annotation in read_annotations(path, file):
                    names.update(shape.name for shape in annotation.shapes)
    return sorted({normalize_name(name) for name in names if is_class_name(name)})


def _make_label(
    assignment: Assignment, target: Target, mapping: ClassMapping
) -> Label | Grades | PointLabel:
    content, file = assignment.content, assignment.file
    if isinstance(content, Grades | PointLabel):
        return content
    if isinstance(content, Raster):
        mask = mapping.map_raster(content, file)
    else:
        mask = mapping.map_shapes(content, content.size or (target.height, target.width), file)
    mask = np.pad(mask, ((0, target.height - len(mask)), (0, 0)), constant_values=UNLABELLED)
    return Label(file, assignment.source, assignment.frame, mask)


def _select_label(
    labels: Sequence[Label | Grades], location: str, log: RejectionLog
) -> Label | Grades | None:
    """Return the first of one frame's `labels` if all are equal. Otherwise, reject them all."""
    if all(_is_equal(labels[0], other) for other in labels[1:]):
        return next(iter(labels), None)
    files = [label.file for label in labels]
    for file in files:
        log.reasons[file].append(f"{' and '.join(files)} label {location} differently. Keep one.")
    return None


def _is_equal(label: Label | Grades, other: Label | Grades) -> bool:
    if isinstance(label, Label) and isinstance(other, Label):
        return np.array_equal(label.mask, other.mask)
    return isinstance(label, Grades) and isinstance(other, Grades) and label.grades == other.grades


def _select_point(
    points: Sequence[PointLabel], label: Label | Grades | None, location: str, log: RejectionLog
) -> PointLabel | None:
    """Return the first of one frame's `points`, unless it contradicts the others or `label`."""
    first = points[0]
    offsets_px = [math.hypot(other.x_px - first.x_px, other.y_px - first.y_px) for other in points]
    if max(offsets_px) > _MAX_POINT_DISTANCE_PX:
        reason = f"There are {len(points)} points on {location}. Keep one, on the particle."
    elif isinstance(label, Label) and label.mask[int(first.y_px), int(first.x_px)] == 0:
        reason = f"The point on {location} is on the background of {label.file}. Keep one."
    else:
        return first
    for file in dict.fromkeys(point.file for point in points):
        log.reasons[file].append(reason)
    return None
