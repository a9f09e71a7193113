"""Read the cells of a CSV file or workbook, and find its header row."""

import csv
import io
import re
import unicodedata
import zipfile
from itertools import islice
from pathlib import Path

from microlake.errors import UsageError
from microlake.formats import limits

type Cell = str | float
type Grid = list[list[Cell]]

# The number of rows that are searched for the header, which may follow a title block.
_MAX_HEADER_ROW = 50
# Furnace controllers have many names for their time column.
_TIME_HEADER = re.compile(
    r"(?!start|end|stop)[a-z_]*(time|zeit|elapsed|date|datum|duration|clock)[a-z_]*"
    r"|t?_?(ms|s|sec|secs|seconds|min|minutes|h|hours)|t"
)


def read_grid(path: Path, name: str, key: str) -> tuple[Grid, str]:
    """Return the cells from A1 on, and the delimiter, which is empty for a workbook."""
    _validate_size(name, path.stat().st_size, limits.MAX_SHEET_BYTES, "bytes")
    data = path.read_bytes()
    with limits.translate_parser_errors(name, "Save it again as CSV (UTF-8) or .xlsx.", UsageError):
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            grid, delimiter = _parse_workbook(data, name, key), ""
        else:
            grid, delimiter = _parse_csv(data, key)
    _validate_size(name, len(grid) - _MAX_HEADER_ROW, limits.MAX_SHEET_ROWS, "rows")
    return grid, delimiter


def _validate_size(name: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        remedy = "Delete what is not needed, or split the study."
        raise UsageError(f"{name} exceeds the limit of {limit:,} {unit}. {remedy}")


def _parse_csv(data: bytes, key: str) -> tuple[Grid, str]:
    from bs4.dammit import UnicodeDammit

    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    text = text.rstrip("\x1a\0 \t\r\n,;")

    def parse_rows(delimiter: str, max_count: int, is_strict: bool = False) -> Grid:
        lines = io.StringIO(text, newline="")
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=is_strict)
        return [[cell.replace("\0", "").strip() for cell in row] for row in islice(rows, max_count)]

    def count_header_cells(delimiter: str) -> int:
        grid = parse_rows(delimiter, _MAX_HEADER_ROW)
        header_index = find_header_row(grid, key)
        return 0 if header_index is None else len(grid[header_index])

    delimiter = max(",;\t|", key=count_header_cells)
    # Without `strict`, an unclosed quote merges all later rows into one cell.
    is_strict = text.count('"') % 2 == 1
    return parse_rows(delimiter, limits.MAX_SHEET_ROWS + _MAX_HEADER_ROW + 1, is_strict), delimiter


def _parse_workbook(data: bytes, name: str, key: str) -> Grid:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    if data.startswith(b"PK"):
        _validate_extent(zipfile.ZipFile(io.BytesIO(data)), name)
    # Calamine cannot load the merged cells of an OpenDocument file.
    has_merged_cells = b"opendocument" not in data[:100]
    workbook, grids = CalamineWorkbook.from_filelike(io.BytesIO(data)), {}
    for tab in workbook.sheets_metadata:
        if tab.visible == SheetVisibleEnum.Visible:
            sheet = workbook.get_sheet_by_name(tab.name, load_merged_cells=has_merged_cells)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            grid = grids[tab.name] = [[_convert_cell(value) for value in row] for row in rows]
            # A value that is merged over several rows applies to each of them.
            for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
                for cells in grid[top + 1 : bottom + 1]:
                    cells[left : left + 1] = grid[top][left : left + 1]
    tab_names = [tab for tab, grid in grids.items() if find_header_row(grid, key) is not None]
    tab_names = [tab for tab in tab_names if tab.strip().lower() == "samples"] or tab_names
    if len(tab_names) > 1:
        raise UsageError(
            f"{name} has a column `{key}` on several tabs ({', '.join(tab_names)}). Rename the "
            "tab to read to `samples`."
        )
    return grids[tab_names[0]] if tab_names else max(grids.values(), key=len)


def _validate_extent(archive: zipfile.ZipFile, name: str) -> None:
    """Calamine allocates a dense grid, so a single distant cell can cost gigabytes."""
    _validate_size(
        name, limits.get_uncompressed_size(archive), limits.MAX_SHEET_BYTES, "bytes unpacked"
    )
    for entry in archive.namelist():
        for match in re.finditer(rb'<c r="([A-Z]+)(\d+)"[^>/]*>', archive.read(entry)):
            column = sum((letter - 64) * 26**power for power, letter in enumerate(match[1][::-1]))
            _validate_size(name, column, limits.MAX_SHEET_COLUMNS, "columns")
            _validate_size(name, int(match[2]) - _MAX_HEADER_ROW, limits.MAX_SHEET_ROWS, "rows")


def _convert_cell(value: object) -> Cell:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    return str(getattr(value, "value", value)).strip()


def normalize_header(header: object) -> str:
    """Convert `header` to lower snake case, as in `Pixel size (µm)` to `pixel_size_um`."""
    text = unicodedata.normalize("NFKC", str(header)).lower().replace("μ", "u")
    return re.sub(r"[\W_]+", "_", text).strip("_")


def is_key_header(header: object, key: str) -> bool:
    if key == "time":
        return bool(_TIME_HEADER.fullmatch(normalize_header(header)))
    return normalize_header(header).replace("_", "") in (key, f"{key}name")


def find_header_row(grid: Grid, key: str) -> int | None:
    """Return the index of the fullest row that names `key`: a title block may say "File:" too."""
    rows = enumerate(grid[:_MAX_HEADER_ROW])
    indices = [index for index, cells in rows if any(is_key_header(cell, key) for cell in cells)]
    return max(indices, key=lambda index: sum(cell != "" for cell in grid[index]), default=None)
