"""Read labels/points.csv, the answers of a point count."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from microlake.errors import BadFileError, suggest_match
from microlake.formats.labels.class_mapping import normalize_name
from microlake.formats.labels.pairing import strip_media_suffix
from microlake.formats.paths import PathIndex
from microlake.formats.sheets.reader import Row, read_rows

NO_PHASE_ANSWER = "none"
_NO_PHASE_ANSWERS = (NO_PHASE_ANSWER, "no phase")
_SKIPPED_ANSWERS = ("", "?", "-", "skip", "skipped", "unsure")
_NUMERIC_COLUMNS = ("point", "x_px", "y_px", "weight", "batch_end")
# `microlake suggest` writes all of these. A uniform count has no `weight`.
_SAMPLING_COLUMNS = ("point", "weight", "batch_end", "image")


@dataclass(frozen=True)
class CountedImage:
    sha256: str
    height: int
    width: int


@dataclass(frozen=True)
class Point:
    """A row of silver.points."""

    point: int
    source: str
    x_px: int
    y_px: int
    # A phase, NO_PHASE_ANSWER, "?" if skipped, or None if blank.
    answer: str | None
    weight: float | None
    batch_end: int | None
    image_key: str | None
    ignored: list[list[int]]


def compute_image_key(sha256: str) -> str:
    """The prefix keeps a spreadsheet from reading the hash as a number."""
    return f"sha-{sha256[:12]}"


def format_boxes(boxes: Sequence[Sequence[int]]) -> str:
    return "".join(f"[{' '.join(map(str, box))}]" for box in boxes)


def read_points(
    path: Path, name: str, images: Mapping[str, CountedImage | None], phases: Sequence[str]
) -> list[Point]:
    """Return the points in the order of counting. `images` is None for a rejected source."""
    rows, parser = read_rows(path, name, _NUMERIC_COLUMNS), _RowParser(images, phases)
    is_weighted = any(row.cells.keys() & {"weight", "batch_end", "image"} for row in rows)
    columns = {column for row in rows for column in row.cells}
    unknown_columns = columns - {"file", "x_px", "y_px", "phase", "ignored", *_SAMPLING_COLUMNS}
    if unknown_columns and "phase" not in columns:
        raise BadFileError(
            f"It has values in `{min(unknown_columns)}`, and none in `phase`. Move the answers."
        )
    points: dict[object, Point] = {}
    for row in rows:
        try:
            point = parser.parse_row(row, is_weighted)
            key = point.point if is_weighted else (point.source, point.x_px, point.y_px)
            points[key] = _merge_duplicates(points.get(key, point), point)
        except BadFileError as error:
            raise BadFileError(f"Row {row.number}: {error}") from None
    if is_weighted:
        return sorted(points.values(), key=lambda point: point.point)
    return [replace(point, point=number) for number, point in enumerate(points.values(), 1)]


def _merge_duplicates(first: Point, second: Point) -> Point:
    """A later file from `suggest` repeats the earlier points, and may be appended to them."""
    if (first.image_key, first.x_px, first.y_px) != (second.image_key, second.x_px, second.y_px):
        raise BadFileError(
            f"point {second.point} occurs twice, at different positions. Keep one count, and "
            "extend it with `microlake suggest --points`."
        )
    if first.answer and second.answer and first.answer != second.answer:
        raise BadFileError(
            f"the same point is `{first.answer}` in an earlier row, and `{second.answer}` here. "
            "Keep one."
        )
    return first if first.answer else second


class _RowParser:
    def __init__(self, images: Mapping[str, CountedImage | None], phases: Sequence[str]) -> None:
        self._images, self._phases = images, phases
        self._index = PathIndex(images, strip_media_suffix)
        self._source_by_key = {
            compute_image_key(image.sha256): source for source, image in images.items() if image
        }
        self._answers: dict[str, str | None] = dict.fromkeys(_SKIPPED_ANSWERS, "?")
        self._answers |= dict.fromkeys(_NO_PHASE_ANSWERS, NO_PHASE_ANSWER) | {"": None}
        self._answers |= {normalize_name(phase): phase for phase in phases}

    def parse_row(self, row: Row, is_weighted: bool) -> Point:
        cells = row.cells
        for column in ("file", "x_px", "y_px", *(_SAMPLING_COLUMNS if is_weighted else ())):
            if column not in cells:
                raise BadFileError(f"`{column}` is missing. Restore the column, or its value.")
        if is_weighted and float(cells["weight"]) <= 0:
            raise BadFileError(f"weight is {cells['weight']:g}. Restore it, with its decimals.")
        image_key = str(cells["image"]).lower() if is_weighted else None
        point = Point(
            point=int(cells["point"]) if is_weighted else 0,
            source=self._find_source(str(cells["file"]), image_key),
            x_px=math.floor(float(cells["x_px"])),
            y_px=math.floor(float(cells["y_px"])),
            answer=self._parse_answer(str(cells.get("phase", ""))),
            weight=float(cells["weight"]) if is_weighted else None,
            batch_end=int(cells["batch_end"]) if is_weighted else None,
            image_key=image_key,
            ignored=_parse_boxes(str(cells.get("ignored", ""))),
        )
        self._validate_position(point)
        return point

    def _find_source(self, file: str, image_key: str | None) -> str:
        """A renamed image is found by `image_key`. A removed one keeps its name, and is unused."""
        sources = self._index.find_by_path(file) or self._index.find_files(file)
        # `write_csv` escapes a name such as -1.png with an apostrophe.
        sources = sources or self._index.find_by_path(file.removeprefix("'"))
        source = file if file in self._images else sources[0] if len(sources) == 1 else None
        if image_key:
            image = self._images.get(source or "")
            if source and image and compute_image_key(image.sha256) == image_key:
                return source
            return self._source_by_key.get(image_key, source or file)
        if source:
            return source
        if sources:
            raise BadFileError(f"`{file}` could be any of {', '.join(sources)}. Give its path.")
        hint = suggest_match(file, self._images) or " Correct the name, or delete the row."
        raise BadFileError(f"the study has no image `{file}`.{hint}")

    def _parse_answer(self, text: str) -> str | None:
        for key in (normalize_name(text), normalize_name(text.removeprefix("'"))):
            if key in self._answers:
                return self._answers[key]
        raise BadFileError(
            f"phase is `{text}`. Write one of {', '.join(self._phases)}, `{NO_PHASE_ANSWER}` for "
            "no phase, or `?` if you cannot tell."
        )

    def _validate_position(self, point: Point) -> None:
        image = self._images.get(point.source)
        is_current = image and point.image_key in (None, compute_image_key(image.sha256))
        width, height = (image.width, image.height) if image and is_current else (2**31, 2**31)
        if not (0 <= point.x_px < width and 0 <= point.y_px < height):
            raise BadFileError(
                f"x_px {point.x_px}, y_px {point.y_px} is outside {point.source}. x_px counts "
                "pixels from the left edge and y_px from the top, both from 0."
            )


def _parse_boxes(text: str) -> list[list[int]]:
    boxes = [[int(n) for n in box] for box in re.findall(r"\[(\d+) (\d+) (\d+) (\d+)\]", text)]
    if format_boxes(boxes) != text:
        raise BadFileError(f"ignored is `{text}`. Restore the value that `suggest` wrote.")
    return boxes
