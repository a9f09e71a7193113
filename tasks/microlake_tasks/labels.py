"""From label files to training examples, prompts and manual diameters."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from microlake.arrays import UNLABELLED, PhaseMap
from microlake.errors import BadFileError, UsageError
from microlake.formats.labels import reader
from microlake.formats.labels.diameters import read_diameters
from microlake.formats.labels.masks import encode_mask
from microlake.formats.labels.pairing import SourceMatcher
from microlake.formats.labels.points import CountedImage, Point, read_points
from microlake.formats.suffixes import SHEET_SUFFIXES, get_suffix
from microlake.particles.prompts import derive_prompt, is_complete_outline
from microlake.planning.plan import Plan
from microlake.planning.training import validate_limits
from microlake.sources import SourceInfo
from microlake_lake import objects
from microlake_lake.expectations import BatchValidation
from microlake_lake.tables import bronze, silver
from microlake_lake.writer import LakeWriter, Rejection
from microlake_tasks.runtime import define_task

_PARTICLE_CLASSES = ["background", "particle"]
# Each table, and the column that a label has if it belongs in that table.
_TABLE_COLUMNS = {
    bronze.LABELS: "label_file",
    silver.TRAINING_EXAMPLES: "mask",
    silver.PROMPTS: "x_px",
}


@define_task("Read the labels")
def read_labels(plan: Plan) -> list[BatchValidation]:
    """Read all labels at once, since the meaning of mask values is decided for the whole study."""
    writer, reasons = LakeWriter(plan.study.name), dict[str, str]()
    with objects.fetch_objects([file.sha256 for file in plan.label_files]) as paths:
        files = {file.name: path for file, path in zip(plan.label_files, paths, strict=True)}
        is_video = plan.study.analysis.is_video
        sheets = {name: files.pop(name) for name in [*files] if is_video and _is_sheet(name)}
        point_files = {file.name: files.pop(file.name) for file in plan.point_files}
        labels = list(_iter_labels(plan, files, reasons)) if files else []
        phases = labels[0]["classes"] if labels else plan.phases
        points = _read_point_count(plan, point_files, phases, reasons)
        diameters = list(_iter_manual_diameters(plan, sheets, reasons))
    with writer.record_checkpoint("labels", plan.labels_key):
        for table, column in _TABLE_COLUMNS.items():
            rows = ({name: row[name] for name in table.schema} for row in labels if column in row)
            # The first row of a frame is its mask, which takes precedence over its point.
            batch = table.from_rows(rows).unique(table.key, keep="first", maintain_order=True)
            writer.commit_rows(table, batch)
        batch = silver.MANUAL_DIAMETERS.from_rows(diameters, study=writer.study)
        writer.commit_rows(silver.MANUAL_DIAMETERS, batch)
        batch = silver.POINTS.from_rows(map(asdict, points), study=writer.study)
        writer.commit_rows(silver.POINTS, batch)
        rejections = [Rejection(file, plan.labels_key, reasons[file]) for file in reasons]
        writer.record_rejections("label", rejections)
    return writer.validations


def _is_sheet(name: str) -> bool:
    return get_suffix(name) in SHEET_SUFFIXES


def _iter_labels(
    plan: Plan, files: Mapping[str, Path], reasons: dict[str, str]
) -> Iterator[dict[str, Any]]:
    """Yield the columns of each label in `files`. Add each rejected file to `reasons`."""
    study, source_files = plan.study, plan.study.listing.sources
    phases = _resolve_phases(plan, files) if study.analysis.has_phases else None
    targets = {
        name: reader.Target(
            info.height,
            info.width,
            info.frame_count,
            source_files[name] if info.source.is_sequence else (),
        )
        for name, info in plan.sources.items()
    }
    rejected = source_files.keys() - targets.keys()
    for label in reader.read_labels(files, targets, phases, study.settings.mask_values, rejected):
        try:
            if isinstance(label, reader.LabelRejection):
                raise BadFileError(label.reason)
            info = plan.sources[label.source]
            if isinstance(label, reader.Grades):
                columns = _describe_mask(
                    info, None, study.analysis.convert_grades(study, info, label)
                )
            elif isinstance(label, reader.PointLabel):
                columns = _describe_point(info, label)
            else:
                columns = _describe_mask(info, label.frame, label.mask)
            yield columns | {
                "study": study.name,
                "source": label.source,
                "classes": phases or _PARTICLE_CLASSES,
                "label_file": label.file,
                "label_sha256": plan.inventory.files[label.file].sha256,
            }
        except BadFileError as error:
            reasons.setdefault(label.file, str(error))


def _resolve_phases(plan: Plan, files: Mapping[str, Path]) -> list[str]:
    phases = plan.phases or reader.read_class_names(files)
    if len(phases) < 2:
        raise UsageError(
            f"The labels name {' and '.join(phases) or 'no phase'}, and two or more are needed. "
            "List them in study.yaml, as in `phases: [martensite, bainite]`, and label each."
        )
    validate_limits(plan.study, phases)
    return phases


def _describe_mask(info: SourceInfo, frame: int | None, mask: PhaseMap) -> dict[str, Any]:
    is_outline = frame is not None and is_complete_outline(mask)
    if (excluded := info.build_exclusion_mask()) is not None:
        mask = np.where(excluded, np.uint8(UNLABELLED), mask)
    if not (labelled_px := int(np.count_nonzero(mask != UNLABELLED))):
        raise BadFileError("It labels no pixel outside the excluded areas. Extend or remove it.")
    prompt = None if frame is None else derive_prompt(mask, frame, is_outline)
    return (prompt._asdict() if prompt else {}) | {
        "frame": frame,
        "sha256": info.source.sha256,
        "mask": encode_mask(mask),
        "mask_sha256": hashlib.sha256(mask.tobytes()).hexdigest(),
        "labelled_px": labelled_px,
        "area_px": int(np.count_nonzero(mask == 1)) if is_outline else None,
    }


def _describe_point(info: SourceInfo, point: reader.PointLabel) -> dict[str, Any]:
    excluded = info.build_exclusion_mask()
    if excluded is not None and excluded[int(point.y_px), int(point.x_px)]:
        raise BadFileError(
            f"Its point on frame {point.frame} is in an ignored area. Move it, or change `ignore`."
        )
    return {"frame": point.frame, "x_px": point.x_px, "y_px": point.y_px, "diameter_px": None}


def _iter_manual_diameters(
    plan: Plan, sheets: Mapping[str, Path], reasons: dict[str, str]
) -> Iterator[dict[str, Any]]:
    pairing, unpaired = (
        SourceMatcher(dict.fromkeys(plan.study.listing.sources, ())),
        dict(plan.sources),
    )
    for name, path in sheets.items():
        try:
            match = pairing.match_file_name(name)
            if not match or match[0] not in unpaired:
                raise BadFileError(
                    "No video is left with its name. Keep one table, named after its video."
                )
            rows = read_diameters(path, name, unpaired.pop(match[0]).frame_count or 0)
            yield from (row | {"source": match[0]} for row in rows)
        except (BadFileError, UsageError) as error:
            reasons[name] = str(error)


def _read_point_count(
    plan: Plan, files: Mapping[str, Path], phases: list[str], reasons: dict[str, str]
) -> list[Point]:
    if len(files) > 1:
        reasons |= dict.fromkeys(files, f"{' and '.join(files)} are both point counts. Keep one.")
    # Without phases there is no model either, which the training stage reports.
    if len(files) != 1 or not phases:
        return []
    images = dict.fromkeys(plan.study.listing.sources) | {
        name: CountedImage(info.source.sha256, info.height, info.width)
        for name, info in plan.sources.items()
    }
    [(name, path)] = files.items()
    try:
        return read_points(path, name, images, phases)
    except (BadFileError, UsageError) as error:
        reasons[name] = str(error)
        return []
