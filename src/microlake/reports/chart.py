"""Describe an x-y chart. `plotting.render_svg` draws it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from microlake.arrays import Floats
from microlake.colours import PALETTE

ALERT_COLOUR = "#b34700"
# Yellow is too faint for a line on white.
_LINE_COLOURS = [colour for colour in PALETTE if colour != "#F0E442"]
_DASHES_PX = ((), (7, 3), (2, 3), (9, 3, 2, 3), (4, 2))

type MarkKind = Literal["line", "dots", "crosses", "area"]


@dataclass(frozen=True)
class Style:
    colour: str = "#1c2430"
    # The width of a line, or the diameter of a dot.
    width_px: float = 1.6
    dashes_px: tuple[float, ...] = ()
    opacity: float = 1.0


def get_line_style(index: int, width_px: float = 1.8) -> Style:
    """Return the style of line `index`. Dashes differ as well as colours, for greyscale prints."""
    colour = _LINE_COLOURS[index % len(_LINE_COLOURS)]
    return Style(colour, width_px, _DASHES_PX[index % len(_DASHES_PX)])


@dataclass(frozen=True, eq=False)
class Mark:
    kind: MarkKind
    # (points, 2), as x and y. NaN splits a line or an area.
    points: Floats
    style: Style
    label: str


@dataclass(frozen=True)
class Axis:
    title: str
    is_logarithmic: bool = False
    # Values that the range includes besides the data.
    included_values: tuple[float, ...] = ()
    is_zero_based: bool = False
    # Labels of the positions 0, 1, 2..., from the top.
    categories: Sequence[str] = ()


@dataclass
class Chart:
    x_axis: Axis
    y_axis: Axis
    width_px: int = 720
    plot_height_px: int = 270
    marks: list[Mark] = field(default_factory=list)
    # Labels along the top edge, by x. Of two that overlap, the first is drawn.
    top_ticks: dict[float, str] = field(default_factory=dict)
    top_title: str = ""
    # Drawn inside the plot, so that the figure file carries it too.
    warning: str = ""

    def add_mark(
        self, kind: MarkKind, x: ArrayLike, y: ArrayLike, style: Style, label: str = ""
    ) -> None:
        """Broadcast `x` against `y` and add them, unless no point is finite."""
        x, y = np.broadcast_arrays(np.asarray(x, float), np.asarray(y, float))
        if np.isfinite(x + y).any():
            self.marks.append(Mark(kind, np.column_stack([x.ravel(), y.ravel()]), style, label))
