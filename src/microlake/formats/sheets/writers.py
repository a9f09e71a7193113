"""Write tables for spreadsheet programs, with no formula injection and no rounding."""

import json
import math
import re
from collections.abc import Mapping
from datetime import date
from pathlib import Path

import polars as pl
from xlsxwriter import Workbook
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

# Text that a spreadsheet would evaluate as a formula. A signed number is not a formula.
_FORMULA = re.compile(r"(?![-+]\d+\.?\d*\Z)(\s*[=+\-@]|[\t\r])")
# Excel's limit of 1,048,576 rows per tab, less the header.
_MAX_TAB_ROW_COUNT = 1_048_575


def write_csv(table: pl.DataFrame, path: Path) -> None:
    """Write `table` as UTF-8. Text that would be evaluated gets a leading apostrophe."""
    table = _flatten_table(table)
    for column in table.select(pl.col(pl.String)):
        if formulas := list(filter(_FORMULA.match, column.drop_nulls().unique())):
            table = table.with_columns(column.replace({text: f"'{text}" for text in formulas}))
    headers = {name: f"'{name}" for name in table.columns if _FORMULA.match(name)}
    text = table.rename(headers).write_csv()
    # Excel needs a byte order mark to read µ and ü, but other programs may not expect one.
    path.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig"))


def write_excel(tables: Mapping[str, pl.DataFrame], path: Path) -> None:
    """Write one tab per table. A table that exceeds the row limit continues in the next tab."""
    options = {
        "constant_memory": True,
        "remove_timezone": True,
        "default_date_format": "yyyy-mm-dd hh:mm:ss",
    }
    with path.open("wb") as file, Workbook(file, options) as workbook:
        header_format = workbook.add_format({"bold": True})
        for name, table in tables.items():
            for start in range(0, max(table.height, 1), _MAX_TAB_ROW_COUNT):
                used_names = {sheet.name.lower() for sheet in workbook.worksheets()}
                sheet = workbook.add_worksheet(_make_tab_name(name, used_names))
                _fill_worksheet(sheet, table.slice(start, _MAX_TAB_ROW_COUNT), header_format)


def _flatten_table(table: pl.DataFrame) -> pl.DataFrame:
    """Convert lists and structs to JSON, and categories to text."""
    json_columns = [
        pl.Series(
            column.name,
            [None if cell is None else json.dumps(cell, default=str) for cell in column.to_list()],
            pl.String,
        )
        for column in table
        if column.dtype.is_nested()
    ]
    return table.with_columns(*json_columns, pl.col(pl.Categorical, pl.Enum).cast(pl.String))


def _make_tab_name(name: str, used_names: set[str]) -> str:
    """Excel requires a unique name of at most 31 characters, without the ones replaced here."""
    name = re.sub(r"[\[\]:*?/\\']", "_", name)
    candidates = (name[:31], *(f"{name[:26]} ({index})" for index in range(2, len(used_names) + 3)))
    return next(candidate for candidate in candidates if candidate.lower() not in used_names)


def _fill_worksheet(sheet: Worksheet, table: pl.DataFrame, header_format: Format) -> None:
    sheet.freeze_panes(1, 0)
    for column, header in enumerate(table.columns):
        sheet.set_column(column, column, max(len(header) + 2, 20))
        sheet.write_string(0, column, header, header_format)
    for row, cells in enumerate(_flatten_table(table).iter_rows(), 1):
        for column, cell in enumerate(cells):
            if isinstance(cell, int | date) or (isinstance(cell, float) and math.isfinite(cell)):
                sheet.write(row, column, cell)
            elif cell is not None and cell == cell:  # NaN stays empty.
                sheet.write_string(row, column, str(cell))
