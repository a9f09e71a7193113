"""The dissolution report: its layout, cautions and comparison with manual measurements."""

import numpy as np
import polars as pl

from microlake.kinetics.checks import UNSTEADY_TEMPERATURE_PREFIX
from microlake.kinetics.pooling import PRIMARY_LAW
from microlake.reports.blocks import Block, Figure, Heading
from microlake.reports.chart import Axis, Chart, Style, get_line_style
from microlake.reports.content import ReportLayout
from microlake.reports.dissolution.comparison import build_sections
from microlake.reports.dissolution.fits import get_fits
from microlake.reports.dissolution.headline import build_headline
from microlake.reports.formatting import format_count, format_percent, format_range
from microlake.reports.headline import list_sources
from microlake.reports.tables import Tables, group_rows


def _list_cautions(tables: Tables) -> list[str]:
    runs = tables["results"].filter(exclude=False)
    unsteady = runs.filter(pl.col("notes").str.contains(UNSTEADY_TEMPERATURE_PREFIX, literal=True))
    untimed = runs.filter(clock="none")
    lines = list_sources(UNSTEADY_TEMPERATURE_PREFIX, unsteady["source"])
    lines += list_sources("No time base, so times are in frames", untimed["source"])
    if durations_s := runs.filter(clock="timestamps")["duration_s"].drop_nulls().to_list():
        lines.append(
            f"The time stamps of {format_count(len(durations_s), 'video')} imply a length of "
            f"{format_range(durations_s)} s. If that is only a playback rate, give "
            "frame_interval_s."
        )
    noted_fits = get_fits(tables).filter("is_counted", law=PRIMARY_LAW).drop_nulls("note")
    return lines + list_sources("See the note beside the fit", noted_fits["source"])


def _build_agreement(tables: Tables) -> list[Block]:
    if (pairs := tables["agreement"]).is_empty():
        return []
    suffix, unit = ("px", "px") if pairs["manual_diameter_um"].null_count() else ("um", "µm")
    y_axis = Axis("Model against manual (%)", included_values=(-2, 2))
    chart = Chart(Axis(f"Manual diameter ({unit})"), y_axis, plot_height_px=170)
    column = f"manual_diameter_{suffix}"
    diameters, errors = pairs[column].to_numpy(), pairs["relative_error"].to_numpy()
    chart.add_mark("line", [diameters.min(), diameters.max()], 0, Style(width_px=1))
    for index, (origin, group) in enumerate(group_rows(pairs, "origin").items()):
        label = "labelled frames" if origin == "label" else "table of diameters"
        style = get_line_style(index, 6)
        chart.add_mark("dots", group[column], 100 * group["relative_error"], style, label)
    caption = (
        f"{format_count(len(pairs), 'manual measurement')}, against a model that was not trained "
        f"on them. The mean difference is {format_percent(errors.mean(), '+')}, and the median "
        f"absolute difference is {format_percent(float(np.median(np.abs(errors))))}."
    )
    return [Heading("Agreement with manual measurements"), Figure("agreement", chart, caption)]


LAYOUT = ReportLayout(
    "Dissolution report",
    "video",
    build_headline,
    build_sections,
    list_cautions=_list_cautions,
    build_validation=_build_agreement,
    format_flag_title=lambda count: (
        f"{format_count(count, 'flagged run')}, left out of all results above"
    ),
    diameter_error_note="The intervals leave out any bias: 1% in diameter is 2% in diffusivity.",
)
