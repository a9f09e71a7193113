"""The report's section on region size, mean free path and banding."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from microlake.reports.blocks import Column, Section, Table, build_table
from microlake.reports.content import ReportContent
from microlake.reports.formatting import DASH, format_number
from microlake.reports.tables import Row

_SIZE_TITLES = {
    "mean_intercept": "Mean intercept",
    "equivalent_diameter": "Equivalent diameter",
    "mean_free_path": "Mean free path",
}
_BANDING_TITLES = {
    "anisotropy_index": "Anisotropy index",
    "degree_of_orientation": "Degree of orientation",
    "band_direction": "Band direction",
    "band_spacing": "Band spacing",
}
_SIZE_CAPTION = (
    "Means over the unflagged fields, ± their 95% intervals, which omit the error of the maps. "
    "These values are in the manner of ASTM E1245 and E1268; no compliance is claimed."
)
_BANDING_CAPTION = (
    "Without orientation, the index is 1 and the degree is 0. Directions are counterclockwise "
    "from the horizontal."
)
_FILE_NAME = "specimen_morphology.csv"
_MAX_ROWS = 60
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def build_morphology_section(content: ReportContent) -> Section:
    rows = content.tables["specimen_morphology"].to_dicts()
    rows.sort(key=lambda row: (row["specimen"], content.phases.index(row["phase"])))
    sizes = _build_annotated_table(rows, _SIZE_TITLES, _SIZE_CAPTION)
    banding = _build_annotated_table(rows, _BANDING_TITLES, _BANDING_CAPTION)
    return Section("Size, spacing and banding", [sizes, banding])


def _build_annotated_table(rows: list[Row], titles: dict[str, str], caption: str) -> Table:
    """Return a column per quantity in `titles`, with each distinct reason as a numbered note."""
    note_numbers: dict[str, int] = defaultdict(lambda: len(note_numbers) + 1)
    columns = [Column("Specimen", "specimen", "name"), Column("Phase", "phase", "name")]
    columns += [
        Column(title, partial(_format_cell, name, note_numbers)) for name, title in titles.items()
    ]
    table = build_table(columns, rows[:_MAX_ROWS], _FILE_NAME)
    if len(rows) > _MAX_ROWS:
        caption += f" The first {_MAX_ROWS} of {len(rows):,} rows are shown; see {_FILE_NAME}."
    notes = [f"{_format_superscript(number)}\u00a0{text}" for text, number in note_numbers.items()]
    return replace(table, caption=" ".join([caption, *notes]))


def _format_cell(name: str, note_numbers: dict[str, int], row: Row) -> str:
    """Return the value with a mark for its reason, which is added to `note_numbers`."""
    reason = row[f"{name}_reason"]
    mark = f"\u00a0{_format_superscript(note_numbers[reason])}" if reason else ""
    return _format_mean(name, row) + mark


def _format_mean(name: str, row: Row) -> str:
    for suffix, unit in {"_um": "\u00a0µm", "_px": "\u00a0px", "_deg": "°", "": ""}.items():
        if (value := row.get(name + suffix)) is not None:
            numbers = [value, row[f"{name}_ci95{suffix}"]]
            return _join_numbers([x for x in numbers if x is not None], suffix) + unit
    return DASH


def _join_numbers(numbers: Sequence[float], suffix: str) -> str:
    """Join a mean and its interval. Only lengths vary enough to need significant digits."""
    if decimals := {"": 2, "_deg": 1}.get(suffix):
        return " ±\u00a0".join(f"{number:.{decimals}f}" for number in numbers)
    return " ±\u00a0".join(map(format_number, numbers, (3, 2), strict=False))


def _format_superscript(number: int) -> str:
    return f"⁽{str(number).translate(_SUPERSCRIPTS)}⁾"
