"""Identify the columns of a furnace log by their headers, and parse their cells."""

import re
from dataclasses import dataclass

import numpy as np

from microlake.arrays import Floats
from microlake.errors import BadFileError
from microlake.formats.sheets.cells import Cell, is_key_header, normalize_header
from microlake.formats.sheets.numbers import detect_decimal_marks, parse_number
from microlake.formats.units import DAY_S, SECONDS_PER_UNIT, convert_to_celsius

_TEMPERATURE_UNITS = {
    **dict.fromkeys(("c", "oc", "degc", "celsius"), "c"),
    **dict.fromkeys(("k", "kelvin"), "k"),
    **dict.fromkeys(("f", "degf", "fahrenheit"), "f"),
}
_TEMPERATURE_WORD = re.compile(r"\w*temp(?![so]\b)\w*|t\d?|tc\d?|pv\d?|thermo\w+|ist(wert)?|actual")
SET_POINT_WORD = re.compile(r"t?set(?!up)\w*|s[pv]\d?|t?soll\w*|target\w*|program\w*|nominal")
_AUXILIARY_WORD = re.compile(
    r"rate|ramp|per|min|dev\w*|diff\w*|delta|error|offset|ambient|room|cj|junction|cool\w*|water"
)
SAMPLE_WORD = re.compile(r"sample\w*|specimen\w*|probe\w*|crucible\w*")
_FRAME_HEADER = re.compile(r"(video|image)?(frame|bild)(no|nr|num|number|nummer|index|id|count)?")
_CLOCK = re.compile(
    r"(?P<date>.*[\sT_])?(?P<fields>\d+(?::\d\d?){1,2})(?P<fraction>[.,:]\d+)?"
    r"\s*(?P<am_pm>[ap]\.?m\.?)?\s*(?:Z|UTC|[+-]\d\d:?\d\d)?",
    re.IGNORECASE,
)
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}")
_UNIT_SUFFIX = re.compile(r"(.*\d)\s*([^\d\s.,][^\d]*)")
# Controllers write 9999 and the like for an open thermocouple.
_TEMPERATURE_RANGE_C = (-273.15, 3500.0)


def has_digit(cell: Cell) -> bool:
    """Return False also for a spreadsheet's error value, such as #DIV/0!."""
    return any(map(str.isdecimal, str(cell))) and not str(cell).startswith("#")


@dataclass(frozen=True)
class LogColumn:
    log_name: str
    delimiter: str
    title: str
    # The cells between the title and the first data row, such as a unit.
    subtitle: str
    # By 1-based row number.
    cells: dict[int, Cell]

    @property
    def words(self) -> list[str]:
        return normalize_header(f"{self.title} {self.subtitle}").split("_")

    def has_word(self, pattern: re.Pattern[str]) -> bool:
        return any(pattern.fullmatch(word) for word in self.words)

    def is_time(self) -> bool:
        return is_key_header(self.title, "time") and not self.is_temperature()

    def is_temperature(self) -> bool:
        has_unit = any(word in _TEMPERATURE_UNITS for word in self.words[1:]) or "°" in self.title
        has_time_unit = self.title == "t" or any(word in SECONDS_PER_UNIT for word in self.words)
        has_keyword = self.has_word(_TEMPERATURE_WORD) or self.has_word(SET_POINT_WORD)
        is_auxiliary = self.has_word(_AUXILIARY_WORD) or self.words[0] in ("time", "zeit")
        return (has_unit or has_keyword) and not has_time_unit and not is_auxiliary

    def is_frame_index(self) -> bool:
        return bool(_FRAME_HEADER.fullmatch(normalize_header(self.title).replace("_", "")))

    def is_date(self) -> bool:
        return all(_DATE.fullmatch(str(cell)) for cell in self.cells.values() if has_digit(cell))

    def has_clock_times(self) -> bool:
        return any(":" in str(cell) for cell in self.cells.values())

    def find_unit[T](self, units: dict[str, T]) -> T | None:
        """Look up a word of the header in `units`, or else the suffix of a cell, as `1450 °C`."""
        matches = (_UNIT_SUFFIX.fullmatch(str(cell)) for cell in self.cells.values())
        cell_unit = next((normalize_header(match[2]) for match in matches if match), "")
        return next((units[word] for word in [*self.words[::-1], cell_unit] if word in units), None)

    def build_error(self, row_number: int, cause: str) -> BadFileError:
        location = f"{self.log_name}, row {row_number}"
        return BadFileError(f"{location}: {self.title} is `{self.cells[row_number]}`, {cause}")


def parse_numbers(column: LogColumn) -> Floats:
    """Return NaN for a cell without digits, such as `---` or `OVER`. Ignore a trailing unit."""
    texts = {
        row_number: match[1] if (match := _UNIT_SUFFIX.fullmatch(cell)) else cell
        for row_number, cell in column.cells.items()
        if isinstance(cell, str) and has_digit(cell)
    }
    decimal_marks, values = detect_decimal_marks(texts.values(), column.delimiter), []
    for row_number, cell in column.cells.items():
        try:
            value = parse_number(texts[row_number], decimal_marks) if row_number in texts else cell
        except ValueError as error:
            raise column.build_error(row_number, str(error)) from None
        values.append(value if isinstance(value, float) else np.nan)
    return np.array(values)


def parse_temperatures_c(column: LogColumn) -> Floats:
    unit = column.find_unit(_TEMPERATURE_UNITS) or "c"
    values_c = np.array([convert_to_celsius(value, unit) for value in parse_numbers(column)])
    min_c, max_c = _TEMPERATURE_RANGE_C
    return np.where((values_c > min_c) & (values_c < max_c), values_c, np.nan)


def parse_clock_times(column: LogColumn) -> tuple[Floats, bool]:
    """Return the times in seconds, unwrapped at midnight, and whether they are times of day.

    Dates are not parsed, so the order of day and month does not matter.
    """
    time_s, period_s, is_time_of_day = np.full(len(column.cells), np.nan), DAY_S, False
    is_hours_minutes = "hh_mm" in "_".join(column.words) and "ss" not in column.words
    for index, (row_number, cell) in enumerate(column.cells.items()):
        # A spreadsheet omits the time of midnight.
        text = f"{cell} 0:00:00" if _DATE.fullmatch(str(cell)) else str(cell).lstrip("'")
        if not (match := _CLOCK.fullmatch(text)):
            if has_digit(cell):
                raise column.build_error(row_number, "which is not a time. Write it as hh:mm:ss.")
            continue
        fields = [int(field) for field in match["fields"].split(":")]
        has_date = bool(match["date"] or match["am_pm"])
        if len(fields) == 2:
            fields = [*fields, 0] if has_date or is_hours_minutes else [0, *fields]
            period_s = period_s if has_date or is_hours_minutes else 3600.0
        if match["am_pm"]:
            fields[0] = fields[0] % 12 + 12 * match["am_pm"].lower().startswith("p")
        fraction_s = float(f"0.{(match['fraction'] or '.')[1:]}")
        time_s[index] = fields[0] * 3600 + fields[1] * 60 + fields[2] + fraction_s
        is_time_of_day |= has_date
    is_valid = np.isfinite(time_s)
    time_s[is_valid] = np.unwrap(time_s[is_valid], period=period_s)
    # An elapsed time starts near 0.
    return time_s, is_time_of_day or bool(np.nanmin(time_s) >= 3600)
