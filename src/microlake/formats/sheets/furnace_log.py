"""Read a furnace controller's export: time, temperature and optionally the video frame."""

from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from microlake.arrays import Floats
from microlake.errors import BadFileError, UsageError
from microlake.formats.media.timestamps import repair_timestamps
from microlake.formats.sheets import log_columns
from microlake.formats.sheets.cells import Cell, Grid, is_key_header, normalize_header, read_grid
from microlake.formats.sheets.log_columns import LogColumn, has_digit
from microlake.formats.units import DAY_S, SECONDS_PER_UNIT

# Between the header and the data there may be rows of units, channel numbers or dashes.
_MAX_SUBTITLE_ROW_COUNT = 4
# Thermocouples that agree this well are interchangeable.
_MAX_SENSOR_DIFFERENCE_K = 2.0


@dataclass(frozen=True, eq=False)
class FurnaceLog:
    """One entry per row, in order of time."""

    name: str
    # Elapsed seconds as written or, if `is_time_of_day`, seconds from the first row's midnight.
    time_s: Floats
    # NaN where the cell is empty.
    temperature_c: Floats
    # The video frame at each row, NaN where the cell is empty; None without a `frame` column.
    frame: Floats | None = None
    is_time_of_day: bool = False
    # The reader's assumptions, for the report.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class _TimeColumn:
    column: LogColumn
    # NaN in a row without a time, such as a footer.
    time_s: Floats
    is_time_of_day: bool = False
    notes: tuple[str, ...] = ()

    @property
    def steps_s(self) -> Floats:
        return np.diff(self.time_s[np.isfinite(self.time_s)])


def read_furnace_log(path: Path, name: str) -> FurnaceLog:
    """Raise BadFileError if the time or temperature column is missing or ambiguous."""
    try:
        grid, delimiter = read_grid(path, name, "time")
    except UsageError as error:
        raise BadFileError(str(error)) from error
    columns = _split_columns(grid, name, delimiter)
    times, frame = _select_time_column(columns), _read_frame_indices(columns)
    rows = np.flatnonzero(np.isfinite(times.time_s))
    rows = rows[::-1] if times.steps_s.sum() < 0 else rows
    time_s = times.time_s[rows]
    # Rows that are closer than the clock's resolution share a time, so interpolate between them.
    if np.any(times.steps_s == 0) and (interpolated := repair_timestamps(time_s)):
        time_s = time_s[0] + interpolated[0]
    temperature_c = _select_temperatures_c(columns, is_optional=frame is not None)[rows]
    frame = None if frame is None else frame[rows]
    return FurnaceLog(name, time_s, temperature_c, frame, times.is_time_of_day, times.notes)


def _split_columns(grid: Grid, name: str, delimiter: str) -> list[LogColumn]:
    header_index, data_index = _locate_table(grid, name)
    header = grid[header_index:data_index]
    width = max(index for cells in header for index, cell in enumerate(cells, 1) if cell != "")
    padding: list[Cell] = [""] * (width + 1)
    titles, *subtitles = (cells + padding for cells in header)
    rows = {
        row_number: cells + padding
        for row_number, cells in enumerate(grid[data_index:], data_index + 1)
        if cells != header[0]
    }
    for row_number, cells in rows.items():
        if delimiter == "," and str(cells[width]).isdecimal():
            raise BadFileError(
                f"{name}, row {row_number} has more cells than the header, as when commas separate "
                "both cells and decimals. Export it with semicolons or decimal points."
            )
    columns = []
    for index in range(width):
        subtitle = " ".join(str(cells[index]) for cells in subtitles)
        column_cells = {row_number: cells[index] for row_number, cells in rows.items()}
        if any(map(has_digit, column_cells.values())):
            columns.append(LogColumn(name, delimiter, str(titles[index]), subtitle, column_cells))
    return columns


def _locate_table(grid: Grid, name: str) -> tuple[int, int]:
    """Return the indices of the header and the first data row. Metadata may name a time too."""
    for header_index, cells in enumerate(grid):
        time_indices = [index for index, cell in enumerate(cells) if is_key_header(cell, "time")]
        if not time_indices or sum(cell != "" for cell in cells) < 2 or any(map(_is_value, cells)):
            continue
        next_rows = grid[header_index + 1 : header_index + 2 + _MAX_SUBTITLE_ROW_COUNT]
        for data_index, row in enumerate(next_rows, header_index + 1):
            if any(index < len(row) and _is_value(row[index]) for index in time_indices):
                return header_index, data_index
            if any(map(_is_time_title, row)):
                break
    raise BadFileError(
        f"{name} has no time column with values under it. Give the log a header such as "
        "`Time (s), Temperature (°C)`; if it is no furnace log, set `furnace_log: none`."
    )


def _is_time_title(cell: Cell) -> bool:
    """Return False for a bare unit, which may be in a row of units under the header."""
    return is_key_header(cell, "time") and normalize_header(cell) not in SECONDS_PER_UNIT


def _is_value(cell: Cell) -> bool:
    return isinstance(cell, float) or cell.lstrip("'+-−.,")[:1].isdecimal()


def _select_time_column(columns: list[LogColumn]) -> _TimeColumn:
    """Return the monotonic time column with the finest resolution."""
    candidates = [column for column in columns if column.is_time() and not column.is_date()]
    if not (varying := [times for times in map(_parse_times, candidates) if np.any(times.steps_s)]):
        name = columns[0].log_name
        raise BadFileError(f"{name} has fewer than two different times. Export it again.")
    ascending = [times for times in varying if np.all(times.steps_s >= 0)]
    if monotonic := ascending or [times for times in varying if np.all(times.steps_s <= 0)]:
        return max(monotonic, key=lambda times: (np.count_nonzero(times.steps_s), not times.notes))
    row_numbers = np.array(list(varying[0].column.cells))[np.isfinite(varying[0].time_s)]
    raise varying[0].column.build_error(
        int(row_numbers[1:][varying[0].steps_s < 0][0]),
        "which is earlier than the row before. Keep only the rows of one run, in order of time.",
    )


def _parse_times(column: LogColumn) -> _TimeColumn:
    if column.has_clock_times():
        return _TimeColumn(column, *log_columns.parse_clock_times(column))
    values = log_columns.parse_numbers(column)
    if unit_s := column.find_unit(SECONDS_PER_UNIT):
        return _TimeColumn(column, values * unit_s)
    # A spreadsheet's date without its format: days since 1900.
    if 30_000 < np.nanmin(values) < 80_000 and np.nanmedian(np.diff(values)) < 0.005:
        time_s = ((values - np.floor(np.nanmin(values))) * DAY_S).round(3)
        return _TimeColumn(column, time_s, is_time_of_day=True)
    note = f"{column.log_name}: `{column.title}` has no unit, and is read as seconds."
    return _TimeColumn(column, values, notes=(note,))


def _read_frame_indices(columns: list[LogColumn]) -> Floats | None:
    """Return None also for a constant column, as when the camera was not connected."""
    candidates = map(log_columns.parse_numbers, filter(LogColumn.is_frame_index, columns))
    return next((frames for frames in candidates if np.nanmax(frames) > np.nanmin(frames)), None)


def _select_temperatures_c(columns: list[LogColumn], is_optional: bool) -> Floats:
    """Return the measured temperature: never a set point, and the sample's if there are several."""
    name, candidates = columns[0].log_name, filter(LogColumn.is_temperature, columns)
    sensors = [column for column in candidates if not column.has_word(log_columns.SET_POINT_WORD)]
    sensors = [column for column in sensors if column.has_word(log_columns.SAMPLE_WORD)] or sensors
    readings = {column.title: log_columns.parse_temperatures_c(column) for column in sensors}
    readings = {title: values for title, values in readings.items() if np.isfinite(values).any()}
    pairs = combinations(readings.values(), 2)
    if any(np.any(np.abs(first - second) > _MAX_SENSOR_DIFFERENCE_K) for first, second in pairs):
        raise BadFileError(
            f"{name} has several measured temperatures ({', '.join(readings)}). Rename the one "
            "that applies to `Sample temperature`, with its unit."
        )
    if not readings and not is_optional:
        titles = ", ".join(column.title for column in columns)
        raise BadFileError(
            f"{name} has no measured temperature among its columns ({titles}); a set point does "
            "not count. Name the column `Temperature (°C)`, or set `furnace_log: none`."
        )
    return next(iter(readings.values()), np.full(len(columns[0].cells), np.nan))
