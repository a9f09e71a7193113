"""Draw a `Chart` with Matplotlib, as an SVG that is valid both as a file and inside a page."""

import io
import math
import re
import threading
from functools import lru_cache
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from matplotlib.ticker import LogLocator, MaxNLocator

from microlake.arrays import Floats
from microlake.reports.chart import ALERT_COLOUR, Axis, Chart, Mark
from microlake.reports.formatting import compute_exponent, format_power_of_ten, sanitize_xml_text

# Matplotlib resolves this name to the package file `chart.mplstyle`.
_STYLESHEET = "microlake.reports.chart"
# Matplotlib reads its style from the global rcParams, which `style.context` sets and restores.
_STYLE_LOCK = threading.Lock()
# At this resolution, a point is one SVG pixel.
_DPI = 72
_MAX_LABEL_LENGTH = 36
# The legend's row pitch, and the width of an entry without its text, under `_STYLESHEET`.
_LEGEND_ROW_PX, _LEGEND_HANDLE_PX = 17, 27
_ROOT_ATTRIBUTES = {
    "xmlns": "http://www.w3.org/2000/svg",
    "xmlns:xlink": "http://www.w3.org/1999/xlink",
    "role": "img",
    "font-family": "Helvetica, Arial, 'Liberation Sans', sans-serif",
    "stroke-linejoin": "round",
}


def render_svg(chart: Chart, title: str, id_salt: str) -> str:
    """Return `chart` as SVG. Charts with different values of `id_salt` share no element id."""
    buffer = io.StringIO()
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with _STYLE_LOCK, matplotlib.style.context(["default", _STYLESHEET, {"svg.hashsalt": id_salt}]):
        _draw_figure(chart).savefig(buffer, format="svg", metadata=metadata)
    return _prepare_inline_svg(buffer.getvalue(), title)


def _draw_figure(chart: Chart) -> Figure:
    """Draw with computed margins, because a layout engine would draw every figure twice."""
    category_widths_px = [_measure_text(_shorten_label(name)) for name in chart.y_axis.categories]
    left_px, bottom_px = max(62, 12 + max(category_widths_px, default=0)), 42
    labels = list(dict.fromkeys(mark.label for mark in chart.marks if mark.label))
    short_labels = [_shorten_label(label) for label in labels]
    indent_px = 62 if chart.width_px > 600 else 0
    column_count = _count_legend_columns(short_labels, chart.width_px - indent_px)
    top_px = 12 + _LEGEND_ROW_PX * math.ceil(len(labels) / column_count)
    top_px += 14 * bool(chart.top_ticks) + 22 * bool(chart.top_title)
    size_px = np.array([chart.width_px, top_px + chart.plot_height_px + bottom_px])
    plot_size_px = np.array([chart.width_px - left_px - 18, chart.plot_height_px])
    figure = Figure(tuple(size_px / _DPI), _DPI)
    axes = figure.add_axes((*(left_px, bottom_px) / size_px, *plot_size_px / size_px))
    _configure_axes(axes, chart)
    handles = {mark.label: _draw_mark(axes, mark) for mark in chart.marks}
    if labels:
        corner = (indent_px / size_px[0], 1 - 5 / size_px[1])
        labelled = [handles[label] for label in labels]
        figure.legend(labelled, short_labels, ncols=column_count, bbox_to_anchor=corner)
    if chart.top_ticks:
        _draw_top_ticks(axes, chart)
    if chart.warning:
        text = axes.annotate(chart.warning.upper(), plot_size_px - (8, 18), xycoords="axes points")
        text.set(ha="right", family="DejaVu Sans", weight="bold", color=ALERT_COLOUR)
    return figure


def _shorten_label(label: str) -> str:
    """Cut out the middle of a long `label`, because names usually differ at their ends."""
    label, half = " ".join(sanitize_xml_text(label).split()), _MAX_LABEL_LENGTH // 2
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: half - 1]}…{label[-half:]}"


# Matplotlib needs 40 µs per character, and a report repeats its labels.
@lru_cache(maxsize=256)
def _measure_text(text: str) -> float:
    return text_to_path.get_text_width_height_descent(text, FontProperties(), ismath=False)[0]


def _count_legend_columns(labels: list[str], max_width_px: float) -> int:
    widths_px = [_LEGEND_HANDLE_PX + _measure_text(label) for label in labels]
    for row_count in range(1, len(labels)):
        column_count = math.ceil(len(labels) / row_count)
        if sum(map(max, np.array_split(widths_px, column_count))) <= max_width_px:
            return column_count
    return 1


def _configure_axes(axes: Axes, chart: Chart) -> None:
    x, y = np.vstack([np.empty((0, 2)), *(mark.points for mark in chart.marks)]).T
    x_properties = _compute_axis_properties(chart.x_axis, x, int(axes.bbox.width / 68))
    y_properties = _compute_axis_properties(chart.y_axis, y, max(chart.plot_height_px // 30, 5))
    axes.set(**{f"x{name}": value for name, value in x_properties.items()})
    axes.set(**{f"y{name}": value for name, value in y_properties.items()})
    axes.minorticks_off()
    # Fixed positions align stacked charts, and save a layout pass over the tick labels.
    axes.xaxis.set_label_coords(0.5, -24 / axes.bbox.height)
    axes.yaxis.set_label_coords(-42 / axes.bbox.width, 0.5)


def _compute_axis_properties(axis: Axis, values: Floats, max_intervals: int) -> dict[str, object]:
    """Return the arguments of `Axes.set` for `axis`, without their prefix x or y."""
    if axis.categories:
        labels = [_shorten_label(name) for name in axis.categories]
        return {"ticks": range(len(labels)), "ticklabels": labels, "lim": (len(labels) - 0.5, -0.5)}
    low, high = _compute_limits(axis, values)
    decade_count = math.log10(high / low) if axis.is_logarithmic else 0
    locator: MaxNLocator | LogLocator = MaxNLocator(max_intervals, steps=[1, 2, 5, 10])
    if decade_count >= 1:
        factors = (1, 2, 5) if decade_count < max_intervals / 2.5 else (1,)
        locator = LogLocator(subs=factors, numticks=max_intervals)
    ticks = np.array([tick for tick in locator.tick_values(low, high) if low <= tick <= high])
    # A common power of ten goes into the unit, as in `D (10⁻¹⁰ m²/s)`.
    exponent = compute_exponent(np.abs(ticks).max())
    name, bracket, unit = axis.title.rpartition("(")
    factor = f"{format_power_of_ten(exponent)} " if exponent else ""
    return {
        "scale": "log" if axis.is_logarithmic else "linear",
        "label": name + bracket + factor + unit,
        "ticks": ticks,
        "ticklabels": _format_ticks(ticks / 10.0**exponent),
        "lim": (low, high),
    }


def _compute_limits(axis: Axis, values: Floats) -> tuple[float, float]:
    values = np.append(values[np.isfinite(values)], axis.included_values)
    values = np.append(values, 0) if axis.is_zero_based else values
    values = np.log10(values[values > 0]) if axis.is_logarithmic else values
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    margin = 0.04 * (high - low) if high - low > 1e-6 * abs(high) else 0.1 * (abs(high) or 1)
    if axis.is_logarithmic:
        return 10 ** (low - margin), 10 ** (high + margin)
    return 0 if low == 0 and axis.is_zero_based else low - margin, high + margin


def _format_ticks(ticks: Floats) -> list[str]:
    """Return the labels of `ticks`, with equally many decimals if they are evenly spaced."""
    steps = np.diff(ticks)
    is_even = len(steps) > 0 and np.ptp(steps) < 0.01 * steps[0]
    spec = f"z.{max(0, math.ceil(-math.log10(steps[0]) - 0.01))}f" if is_even else "g"
    return [format(tick, spec).replace("-", "−") for tick in ticks]


def _draw_top_ticks(axes: Axes, chart: Chart) -> None:
    ticks: dict[float, str] = {}
    for value, label in chart.top_ticks.items():
        x_px = axes.get_xaxis_transform().transform([(x, 0) for x in (value, *ticks)])[:, 0]
        if (np.abs(x_px[1:] - x_px[0]) > _measure_text(label)).all():
            ticks[value] = label
    top_axis = axes.secondary_xaxis("top", xlabel=chart.top_title)
    top_axis.set_ticks(list(ticks), list(ticks.values()))
    top_axis.minorticks_off()


def _draw_mark(axes: Axes, mark: Mark) -> Artist:
    """Draw `mark` and return its legend handle."""
    points, style = mark.points, mark.style
    if mark.kind == "area":
        return axes.fill(*points.T, color=style.colour, alpha=style.opacity, linewidth=0)[0]
    line = Line2D([], [], color=style.colour, alpha=style.opacity, zorder=1, clip_on=False)
    if mark.kind == "line":
        line.set(data=points.T, linewidth=style.width_px, dashes=style.dashes_px or (None, None))
        return axes.add_line(line)
    # Draw one point per grid cell of half a marker: a video can have 14,000 frames.
    points = points[np.isfinite(points).all(axis=1)]
    cell_px = 2.5 if mark.kind == "crosses" else style.width_px / 2
    cells = np.round(axes.transData.transform(points) / cell_px) @ [10_000, 1]
    points = points[np.unique(cells, return_index=True)[1]]
    if mark.kind == "crosses":
        line.set(data=points.T, linestyle="", marker="x", markeredgewidth=style.width_px)
        return axes.add_line(line)
    # Zero-length segments with round caps make one path, whereas each marker is an element.
    path = Path(points.repeat(2, axis=0), np.tile([Path.MOVETO, Path.LINETO], len(points)))
    path.should_simplify = False
    dots = PathPatch(path, fill=False, capstyle="round", color=style.colour, clip_on=False)
    dots.set(linewidth=style.width_px, alpha=style.opacity)
    axes.add_artist(dots)
    line.set(linestyle="", marker="o", markersize=style.width_px, markeredgewidth=0)
    return line


def _prepare_inline_svg(svg: str, title: str) -> str:
    """Remove the prolog, the global style sheet and the group ids, and truncate to 0.1 px."""
    root = ElementTree.fromstring(svg)
    # The first child holds the style sheet, which would apply to the whole page.
    root[0].clear()
    root[0].tag, root[0].text = "title", sanitize_xml_text(title)
    for element in root.iter():
        element.tag, element.tail = element.tag.rpartition("}")[2], None
        if element.tag == "g":
            element.attrib.pop("id", None)
            element.text = None
        for name, value in list(element.items()):
            if name in ("d", "x", "y"):
                element.set(name, re.sub(r"(?<=\.\d)\d+|\s+(?=[MLCz])|(?<=[MLC]) ", "", value))
            elif name == "style":
                element.set(name, re.sub(r"; font-family: [^;]*", "", value))
            elif name.endswith("}href"):
                element.set("xlink:href", element.attrib.pop(name))
    _, _, width_px, height_px = root.attrib["viewBox"].split()
    root.attrib |= _ROOT_ATTRIBUTES | {"width": width_px, "height": height_px}
    return ElementTree.tostring(root, "unicode")
