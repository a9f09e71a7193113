"""Parse label files, and assign their contents to a study's sources and frames."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from microlake.errors import BadFileError, UsageError
from microlake.formats.labels.annotations import Annotation
from microlake.formats.labels.class_mapping import is_class_name, normalize_name
from microlake.formats.labels.coco import read_coco
from microlake.formats.labels.grades import Grades, read_grades
from microlake.formats.labels.labelme import read_labelme
from microlake.formats.labels.mask_files import NotAMaskError, Raster, read_rasters
from microlake.formats.labels.pairing import SourceMatcher
from microlake.formats.labels.rois import read_rois
from microlake.formats.limits import MAX_LABEL_BYTES, translate_parser_errors
from microlake.formats.paths import get_base_name
from microlake.formats.suffixes import (
    MASK_SUFFIXES,
    ROI_SUFFIXES,
    SHEET_SUFFIXES,
    get_suffix,
    strip_suffix,
)


@dataclass(frozen=True)
class Target:
    height: int
    width: int
    # None for a still.
    frame_count: int | None
    # The files of a sequence, so that a label may be named after one.
    frame_files: Sequence[str] = ()


@dataclass(frozen=True)
class PointLabel:
    """A point prompt on a video frame. It selects the particle, and trains nothing."""

    file: str
    source: str
    frame: int
    # The centre of the first pixel is at 0.5.
    x_px: float
    y_px: float


@dataclass(frozen=True)
class Assignment:
    file: str
    source: str
    frame: int | None
    content: Raster | Annotation | Grades | PointLabel


class RejectionLog:
    def __init__(self, files: Collection[str]) -> None:
        self._files = files
        self.reasons: dict[str, list[str]] = defaultdict(list)

    @contextmanager
    def catch_errors(self, file: str) -> Iterator[None]:
        """Record a parser error, BadFileError or UsageError as a reason to reject `file`."""
        remedy = "Save it again as a mask, ImageJ ROIs, or LabelMe or COCO outlines."
        try:
            with translate_parser_errors(file, remedy):
                yield
        except (BadFileError, UsageError) as error:
            # LabelMe keeps the image beside its JSON file, and users move both to labels/.
            has_json_file = f"{strip_suffix(file)}.json" in self._files
            if not (isinstance(error, NotAMaskError) and has_json_file):
                self.reasons[file].append(str(error))


def read_annotations(path: Path, file: str) -> list[Annotation]:
    if path.stat().st_size > MAX_LABEL_BYTES:
        raise BadFileError(f"{file} exceeds the limit of {MAX_LABEL_BYTES:,} bytes. Split it.")
    if get_suffix(file) in ROI_SUFFIXES:
        return read_rois(path, file)
    document = json.loads(path.read_bytes())
    if "shapes" in document:
        return [read_labelme(document)]
    if "annotations" in document:
        return read_coco(document)
    raise ValueError("it is neither LabelMe nor COCO")


class LabelAssigner:
    def __init__(self, targets: Mapping[str, Target], rejected_sources: Collection[str]) -> None:
        self._targets = targets
        frame_files = {source: target.frame_files for source, target in targets.items()}
        self._matcher = SourceMatcher(dict.fromkeys(rejected_sources, ()) | frame_files)

    def assign_file(self, path: Path, file: str, log: RejectionLog) -> Iterator[Assignment]:
        """Yield the valid contents of `file`, and record the errors of the others in `log`."""
        with log.catch_errors(file):
            if get_suffix(file) in MASK_SUFFIXES:
                yield from self._assign_rasters(file, list(read_rasters(path, file)))
            elif get_suffix(file) in SHEET_SUFFIXES:
                source, _ = self._find_source(file)
                yield Assignment(file, source, None, read_grades(path, file, source))
            else:
                for annotation in read_annotations(path, file):
                    with log.catch_errors(file):
                        yield from self._assign_annotation(file, annotation)

    def _assign_rasters(self, file: str, rasters: list[Raster]) -> list[Assignment]:
        source, frame = self._find_source(file)
        if len(rasters) == 1:
            return [self._make_assignment(file, source, frame, rasters[0])]
        if len(rasters) != (frame_count := self._targets[source].frame_count or 1):
            raise BadFileError(
                f"{file} has {len(rasters)} masks, and {source} has {frame_count} frame(s). Give "
                "one for each frame, or save single masks as labels/<video>/<frame>.png."
            )
        # A uniform page of a stack is unlabelled.
        pages = [(index, raster) for index, raster in enumerate(rasters) if len(raster.values) > 1]
        return [self._make_assignment(file, source, index, raster) for index, raster in pages]

    def _assign_annotation(self, file: str, annotation: Annotation) -> list[Assignment]:
        """On a video frame, each point is assigned separately from the other shapes."""
        source, frame = self._find_source(file, annotation.image_path)
        frame = annotation.frame if frame is None else frame
        assignment = self._make_assignment(file, source, frame, annotation)
        if assignment.frame is None:
            return [assignment]
        contents: list[PointLabel | Annotation] = []
        for shape in annotation.shapes:
            for x_px, y_px in [] if shape.points is None else shape.points.tolist():
                point = PointLabel(file, source, assignment.frame, x_px, y_px)
                _validate_point(point, shape.name, self._targets[source])
                contents.append(point)
        other_shapes = [shape for shape in annotation.shapes if shape.points is None]
        if other_shapes or not contents:
            contents.append(replace(annotation, shapes=other_shapes))
        return [replace(assignment, content=content) for content in contents]

    def _find_source(self, file: str, image_path: str | None = None) -> tuple[str, int | None]:
        """Return the source and frame from the name of `file`, or else from its `image_path`."""
        source, frame = self._matcher.match_file_name(file) or (None, None)
        image_source = self._matcher.match_image_path(file, image_path) if image_path else None
        if source and image_path and frame is None:
            # A matching base name is too weak to assign a label, but enough to contradict one.
            base_name = get_base_name(image_path)
            image_source = image_source or self._matcher.match_image_path(file, base_name)
            if image_source not in (None, source):
                raise BadFileError(
                    f"{file} is named after {source}, but was drawn on {image_source}. Rename it, "
                    "or correct the image path inside it."
                )
        if not (source := source or image_source):
            raise BadFileError(
                f"{file} {f'was drawn on {image_path}, and ' if image_path else ''}belongs to no "
                "usable image or video in the study. Name it labels/<image>.png or "
                "labels/<video>/<frame>.png, in the same subdirectories."
            )
        if source not in self._targets:
            raise BadFileError(f"{file} labels {source}, which was rejected. Fix that file first.")
        return source, frame

    def _make_assignment(
        self, file: str, source: str, frame: int | None, content: Raster | Annotation
    ) -> Assignment:
        """Raise BadFileError unless the size of `content` and `frame` are valid for `source`."""
        target = self._targets[source]
        height, width = content.size or (target.height, target.width)
        if width != target.width or not 0 < height <= target.height:
            raise BadFileError(
                f"{file} is {width} x {height} pixels, and {source} is {target.width} x "
                f"{target.height}. Label the image at its original size."
            )
        if target.frame_count is None:
            return Assignment(file, source, None, content)
        if frame is None and target.frame_count > 1:
            raise BadFileError(
                f"{file} does not say which frame of {source} it labels. Name it after the 0-based "
                f"frame index (labels/<video>/000120{get_suffix(file)}); ImageJ ROIs may store "
                "their position instead."
            )
        if (frame or 0) >= target.frame_count:
            raise BadFileError(
                f"{file} labels frame {frame}, and the frames of {source} are 0 to "
                f"{target.frame_count - 1}. Correct the frame index."
            )
        return Assignment(file, source, frame or 0, content)


def _validate_point(point: PointLabel, name: str, target: Target) -> None:
    if not is_class_name(name) or normalize_name(name) == "background":
        raise BadFileError(
            f"In {point.file}, a point is called `{name}`, but a point can only select the "
            "particle. Delete it, or put it on the particle and rename it."
        )
    if not (0 <= point.x_px < target.width and 0 <= point.y_px < target.height):
        raise BadFileError(
            f"In {point.file}, the point at x = {point.x_px:g}, y = {point.y_px:g} is outside "
            f"{point.source} ({target.width} x {target.height}). Put it on the particle."
        )
