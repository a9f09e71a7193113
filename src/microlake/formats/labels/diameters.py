"""Read a table of manually measured diameters, such as ImageJ's Results."""

import math
from contextlib import suppress
from pathlib import Path

from microlake.errors import BadFileError
from microlake.formats.sheets.reader import MissingColumnError, Row, read_sheet

# ImageJ counts slices from 1.
_FIRST_INDEX = {"slice": 1, "frame": 0}
_SIZE_COLUMNS = ("diameter_um", "diameter_px", "area_um2", "area_px")


def read_diameters(path: Path, name: str, frame_count: int) -> list[dict[str, object]]:
    """Return one mapping per row: the 0-based `frame`, and `diameter_um` or `diameter_px`."""
    for key in _FIRST_INDEX:
        with suppress(MissingColumnError):
            rows = read_sheet(path, name, [*_SIZE_COLUMNS, key], key)
            measured_rows = [row for row in rows if row.cells.keys() & _SIZE_COLUMNS]
            if rows and not measured_rows:
                raise BadFileError(
                    f"{name} has no size with a unit. Use one of the columns "
                    f"{', '.join(_SIZE_COLUMNS)}: `Area` may be calibrated or in pixels."
                )
            return [_parse_row(row, key, frame_count) for row in measured_rows]
    raise BadFileError(f"{name} needs a column `slice` (from 1, as in ImageJ) or `frame` (from 0).")


def _parse_row(row: Row, key: str, frame_count: int) -> dict[str, object]:
    index, first_index = float(row.cells[key]), _FIRST_INDEX[key]
    if index - first_index not in range(frame_count):
        span = f"{first_index} to {frame_count - 1 + first_index}"
        raise BadFileError(f"Row {row.number}: {key} is {index:g}, but the video has {span}.")
    column = next(column for column in _SIZE_COLUMNS if column in row.cells)
    if (size := float(row.cells[column])) < 0:
        raise BadFileError(f"Row {row.number}: {column} is {size:g}, and cannot be negative.")
    diameter = 2 * math.sqrt(size / math.pi) if column.startswith("area") else size
    unit = "px" if column.endswith("px") else "um"
    return {"frame": int(index) - first_index, f"diameter_{unit}": diameter}
