"""The blocks of a page. `templates/blocks.html` has a macro `render_<class name>` for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from microlake.reports.chart import Chart
from microlake.reports.formatting import DASH
from microlake.reports.tables import Row, get_status
from microlake.reports.thumbnails import Thumbnail

_MAX_ROWS = 200


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Heading:
    text: str
    subtitle: str = ""


@dataclass(frozen=True)
class Column:
    title: str
    # A key of the row, or a function of the row.
    value: str | Callable[[Row], object]
    css_class: Literal["number", "name", "text", "lines", "code", "verdict"] = "number"

    def format_cell(self, row: Row) -> str:
        value = row[self.value] if isinstance(self.value, str) else self.value(row)
        return DASH if value in (None, "") else str(value)


STATUS_COLUMN = Column("Status", get_status, "verdict")


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: list[list[str]]
    caption: str


def build_table(
    columns: Sequence[Column], rows: Sequence[Row], file_name: str, caption: str = ""
) -> Table:
    """Drop empty `columns` and truncate `rows`, citing `file_name` for the remaining rows."""
    if len(rows) > _MAX_ROWS:
        caption += f" The first {_MAX_ROWS} of {len(rows):,} rows are shown; see {file_name}."
    cells = [[column.format_cell(row) for column in columns] for row in rows[:_MAX_ROWS]]
    indices = [index for index in range(len(columns)) if any(row[index] != DASH for row in cells)]
    cells = [[row[index] for index in indices] for row in cells if indices]
    return Table([columns[index] for index in indices], cells, caption.strip())


@dataclass(frozen=True)
class Figure:
    # The file name is derived from it.
    name: str
    chart: Chart
    caption: str


@dataclass(frozen=True)
class Gallery:
    thumbnails: list[Thumbnail]
    # Colours by label.
    legend: dict[str, str]


@dataclass(frozen=True)
class Video:
    """A video's figures, beside a slider over its sampled frames."""

    heading: Heading
    figures: list[Figure]
    thumbnails: list[Thumbnail]
    remarks: list[str]
    flags: list[str]


@dataclass(frozen=True)
class Properties:
    values: dict[str, str]


@dataclass(frozen=True)
class Signature:
    """Lines to sign on a printed report."""


type Block = Text | Heading | Table | Figure | Gallery | Video | Properties | Signature


@dataclass(frozen=True)
class Section:
    title: str
    # A section is omitted if its blocks render nothing.
    blocks: Sequence[Block]
