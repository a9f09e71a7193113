"""Read tables that assign a grade to the numbered segments of a still."""

from dataclasses import dataclass
from pathlib import Path

from microlake.errors import BadFileError
from microlake.formats.labels.class_mapping import normalize_name
from microlake.formats.sheets.reader import read_sheet


@dataclass(frozen=True)
class Grades:
    file: str
    source: str
    # Both by segment index. The optional areas show whether the segmentation has changed since.
    grades: dict[int, str]
    areas_px: dict[int, float]


def read_grades(path: Path, file: str, source: str) -> Grades:
    grades, areas_px = {}, {}
    for row in read_sheet(path, file, ["segment", "area_px"], key="segment"):
        if (segment := float(row.cells["segment"])) % 1 or segment < 0:
            raise BadFileError(
                f"{file}, row {row.number}: the segment is {segment}. Use a non-negative integer."
            )
        if "grade" in row.cells:
            grades[int(segment)] = normalize_name(str(row.cells["grade"]))
            if "area_px" in row.cells:
                areas_px[int(segment)] = float(row.cells["area_px"])
    if not grades:
        raise BadFileError(f"{file} grades no segment. Fill in its columns `segment` and `grade`.")
    return Grades(file, source, grades, areas_px)
