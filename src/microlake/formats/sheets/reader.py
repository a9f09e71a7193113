"""Read a user's CSV file or workbook as typed rows with a unique key."""

import difflib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from microlake.errors import UsageError
from microlake.formats.sheets.cells import (
    Cell,
    Grid,
    find_header_row,
    is_key_header,
    normalize_header,
    read_grid,
)
from microlake.formats.sheets.numbers import detect_decimal_marks, parse_number

NULL_VALUES = ("na", "n/a", "n.a.", "nan", "-", "–", "—")
_UNITS = "um|nm|mm|m|microns?|per|px|pixel|c|k|f|deg|degc|s|sec|ms|min|h|kg|g|m3|cm3"


class MissingColumnError(UsageError):
    """No row of the sheet names the key column."""


@dataclass(frozen=True)
class Row:
    # 1-based, as a spreadsheet shows it.
    number: int
    cells: dict[str, Cell]


def read_sheet(
    path: Path,
    name: str,
    numeric_columns: Collection[str],
    key: str = "file",
    exact_columns: Collection[str] = (),
) -> list[Row]:
    """Return the rows as `read_rows` does. Each must have a `key` of its own."""
    return _deduplicate_rows(read_rows(path, name, numeric_columns, key, exact_columns), name, key)


def read_rows(
    path: Path,
    name: str,
    numeric_columns: Collection[str],
    key: str = "file",
    exact_columns: Collection[str] = (),
) -> list[Row]:
    """Return the rows under the header row, which names the column `key`.

    Headers become lower snake case, empty cells are omitted, and `numeric_columns` become floats.
    A header that resembles an absent numeric column is an error, except for `exact_columns`.
    """
    grid, delimiter = read_grid(path, name, key)
    if (header_index := find_header_row(grid, key)) is None:
        if not any(cell != "" for cells in grid for cell in cells):
            return []
        raise MissingColumnError(f"{name} has no column `{key}`. Add a header row that names it.")
    columns = _parse_header(grid[header_index], name, numeric_columns, key, exact_columns)
    rows = list(_iterate_rows(grid, header_index, columns, name, delimiter))
    cells = (row.cells.get(column) for row in rows for column in numeric_columns)
    marks = detect_decimal_marks((cell for cell in cells if isinstance(cell, str)), delimiter)
    rows = [_parse_row_cells(row, name, numeric_columns, key, marks) for row in rows]
    return [row for row in rows if row.cells]


def _parse_header(
    header: list[Cell],
    name: str,
    numeric_columns: Collection[str],
    key: str,
    exact_columns: Collection[str],
) -> list[str]:
    fuzzy_columns = [column for column in numeric_columns if column not in exact_columns]
    aliases = {column.replace("_", ""): column for column in fuzzy_columns}
    # Accept the names that the settings use, such as `kinetics.k`.
    aliases |= {f"kinetics{alias}": column for alias, column in aliases.items()}
    columns = [normalize_header(_format_cell(cell)) for cell in header]
    columns = [aliases.get(column.replace("_", ""), column) for column in columns]
    if key not in columns:
        columns = [key if is_key_header(column, key) else column for column in columns]
    absent = [column for column in fuzzy_columns if column not in columns]
    for column, title in zip(columns, header, strict=True):
        if column and columns.count(column) > 1:
            raise UsageError(f"{name} has the column `{column}` twice. Delete or rename one.")
        if column not in numeric_columns and (expected := _find_similar_column(column, absent)):
            raise UsageError(
                f"{name} has a column `{title}` and none called `{expected}`. Rename it to "
                f"`{expected}`, with values in that unit; if it is only a note, to `{column}_note`."
            )
    return columns


def _find_similar_column(column: str, candidates: list[str]) -> str | None:
    """Return the candidate that `column` misspells, which would silently make it metadata."""
    for candidate in candidates:
        stem = re.sub(r"_(um|s|c|kg_m3)$", "", candidate)
        # Such as pixel_size_nm, and pixel_size_um_px from `Pixel size (µm/px)`.
        if stem != candidate and re.fullmatch(rf"{stem}(_({_UNITS}))*", column):
            return candidate
    return next(iter(difflib.get_close_matches(column, candidates, 1, cutoff=0.9)), None)


def _iterate_rows(
    grid: Grid, header_index: int, columns: list[str], name: str, delimiter: str
) -> Iterator[Row]:
    column_count = max(index for index, column in enumerate(columns, 1) if column)
    for row_number, cells in enumerate(grid[header_index + 1 :], header_index + 2):
        if delimiter and any(cell != "" for cell in cells[column_count:]):
            raise UsageError(
                f"{name}, row {row_number}: `{delimiter.join(map(str, cells))}` has more cells "
                "than the header. Give each column a name, and put values that contain "
                f"{delimiter!r} in quotes."
            )
        pairs = zip(columns, cells, strict=False)
        filled_cells = {column: cell for column, cell in pairs if column and cell != ""}
        if filled_cells and cells != grid[header_index]:
            yield Row(row_number, filled_cells)


def _format_cell(cell: Cell) -> str:
    return cell if isinstance(cell, str) else f"{cell:.15g}"


def _parse_row_cells(
    row: Row, name: str, numeric_columns: Collection[str], key: str, decimal_marks: str
) -> Row:
    cells: dict[str, Cell] = {}
    for column, cell in row.cells.items():
        if column not in numeric_columns:
            # A pasted no-break space must not create a second specimen. File names stay exact.
            text = _format_cell(cell)
            cells[column] = text if column == key else " ".join(text.split())
        elif isinstance(cell, float):
            cells[column] = cell
        elif cell.lower() not in NULL_VALUES:
            try:
                cells[column] = parse_number(_strip_unit(cell, column), decimal_marks)
            except ValueError as error:
                message = f"{name}, row {row.number}: {column} is `{cell}`, {error}"
                raise UsageError(message) from None
    return Row(row.number, cells)


def _strip_unit(cell: str, column: str) -> str:
    """Remove only the unit that ends the name of `column`, as in `1450 °C` for temperature_c."""
    match = re.fullmatch(r"(.*\d)(\D+)", cell)
    return match[1] if match and column.endswith(f"_{normalize_header(match[2])}") else cell


def _deduplicate_rows(rows: list[Row], name: str, key: str) -> list[Row]:
    row_by_key: dict[Cell, Row] = {}
    for row in rows:
        if key not in row.cells:
            raise UsageError(
                f"{name}, row {row.number}: `{', '.join(map(_format_cell, row.cells.values()))}` "
                f"names no {key}. Fill it in, or delete the row."
            )
        if (first_row := row_by_key.setdefault(row.cells[key], row)).cells != row.cells:
            raise UsageError(
                f"{name}, rows {first_row.number} and {row.number}: {key} "
                f"`{_format_cell(row.cells[key])}` occurs twice with different values. Keep one."
            )
    return list(row_by_key.values())
