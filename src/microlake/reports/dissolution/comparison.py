"""The sections that compare videos: results, aligned curves and Arrhenius plots."""

from dataclasses import replace

import numpy as np
import polars as pl

from microlake.kinetics.alignment import find_crossing_time
from microlake.kinetics.arrhenius import GAS_CONSTANT_KJ_MOL_K, ZERO_CELSIUS_K
from microlake.kinetics.laws import LAWS
from microlake.kinetics.pooling import PRIMARY_LAW, annotate_runs
from microlake.reports.blocks import (
    STATUS_COLUMN,
    Block,
    Column,
    Figure,
    Section,
    Text,
    build_table,
)
from microlake.reports.chart import ALERT_COLOUR, Axis, Chart, Style, get_line_style
from microlake.reports.content import ReportContent
from microlake.reports.dissolution.fits import (
    DIFFUSIVITY,
    DURATION,
    ENERGY,
    KD,
    RATES,
    Quantity,
    describe_k_dependence,
    explain_missing_energy,
    format_celsius,
    format_law,
    get_fits,
)
from microlake.reports.dissolution.runs import get_law_style
from microlake.reports.dissolution.videos import build_video_blocks
from microlake.reports.formatting import format_list, format_number
from microlake.reports.tables import Row, Tables, group_rows

_MAX_SERIES = 12


def build_sections(content: ReportContent) -> list[Section]:
    fits, energies = get_fits(content.tables), content.tables["activation_energies"]
    return [
        Section("Results", [_build_result_table(fits)]),
        Section("Curves by temperature", _build_curve_blocks(content.tables, content.align_um)),
        Section("Activation energy", _build_energy_blocks(fits, energies)),
        Section("Each video", build_video_blocks(content, fits)),
    ]


def _build_result_table(fits: pl.DataFrame) -> Block:
    runs = fits.filter(law=PRIMARY_LAW)
    laws = {row["source"]: format_law(row["law"]) for row in fits.filter("best_fit").to_dicts()}
    is_k_missing = runs.drop_nulls(KD.column)[DIFFUSIVITY.column].has_nulls()
    columns = [
        Column("Video", "source", "name"),
        STATUS_COLUMN,
        Column("Series", "series", "name"),
        Column("Temperature", lambda row: format_celsius(row["temperature_c"])),
        Column("Initial diameter (µm)", lambda row: format_number(row["initial_diameter_um"])),
        Column("k", lambda row: row["k"] and f"{row['k']:.3g}"),
        *(quantity.build_column() for quantity in [DURATION, DIFFUSIVITY, *[KD] * is_k_missing]),
        Column("Best-fitting law", lambda row: laws.get(row["source"], "not fitted"), "text"),
    ]
    caption = (
        f"Fits of the {format_law(PRIMARY_LAW)} law. The 95% intervals in brackets allow for "
        "correlated errors along a curve, but not for an error in the law, in k or in the "
        "calibration. A good fit does not prove a mechanism. "
    )
    if not fits["is_counted"].all():
        caption += "Runs with a status count in no mean or activation energy. "
    caption += " ".join(runs["assumptions"].drop_nulls().unique(maintain_order=True))
    return build_table(columns, runs.to_dicts(), "dissolution_kinetics.csv", caption)


def _build_curve_blocks(tables: Tables, align_um: float) -> list[Block]:
    summary = tables["dissolution_summary"].sort("series", "temperature_c", "aligned_time_s")
    by_series = list(group_rows(summary, "series").items())
    blocks: list[Block] = [
        _plot_mean_curves(series, group, align_um) for series, group in by_series[:_MAX_SERIES]
    ]
    if len(by_series) > _MAX_SERIES:
        blocks.append(Text(f"The first {_MAX_SERIES} of {len(by_series)} series are drawn."))
    if sources := _list_unaligned_runs(tables, align_um):
        text = (
            f"Not averaged, because they start below {align_um:g} µm or do not fall that far: "
            f"{format_list(sources)}. The setting kinetics.align_um moves that level."
        )
        blocks.append(Text(text))
    return blocks


def _list_unaligned_runs(tables: Tables, align_um: float) -> list[str]:
    """Return the calibrated, counted runs whose diameter never crosses `align_um`."""
    counted = annotate_runs(tables["results"]).filter("is_counted")
    curves = tables["dissolution_curves"].select("source", "time_s", "diameter_smooth_um")
    curves = curves.drop_nulls().join(counted, on="source", how="semi").sort("source", "time_s")
    sources = []
    for source, curve in group_rows(curves, "source").items():
        time_s, diameter_um = curve.drop("source").to_numpy().T
        if find_crossing_time(time_s, diameter_um, align_um) is None:
            sources.append(source)
    return sources


def _plot_mean_curves(series: str | None, summary: pl.DataFrame, align_um: float) -> Figure:
    x_axis = Axis(f"Time since passing {align_um:g} µm (s)")
    chart = Chart(x_axis, Axis("Equivalent diameter (µm)", is_zero_based=True))
    for index, (temperature_c, curve) in enumerate(group_rows(summary, "temperature_c").items()):
        band = curve.select("aligned_time_s", "mean_diameter_um", "standard_deviation_um")
        time_s, mean, deviation = band.filter(pl.nth(2).is_finite()).to_numpy().T
        edge = np.append(mean + deviation, np.maximum(mean - deviation, 0)[::-1])
        style = get_line_style(index)
        chart.add_mark("area", np.append(time_s, time_s[::-1]), edge, replace(style, opacity=0.22))
        name = format_celsius(temperature_c, "no temperature")
        label = f"{name} (n = {curve['n'].to_numpy().max()})"
        chart.add_mark("line", curve["aligned_time_s"], curve["mean_diameter_um"], style, label)
    chart.add_mark("dots", 0, align_um, Style(width_px=6))
    caption = (
        f"{_format_prefix(series)}Mean of the n runs at each temperature, aligned at "
        f"{align_um:g} µm. Bands are one standard deviation, where at least two runs overlap."
    )
    return Figure(f"curves {series or ''}", chart, caption)


def _build_energy_blocks(fits: pl.DataFrame, energies: pl.DataFrame) -> list[Block]:
    energies = energies.sort("series", pl.col("law").cast(pl.Enum(list(LAWS))))
    fits_by_series = group_rows(fits.drop_nulls("temperature_c"), "series")
    figures = [
        _plot_arrhenius(series, fits_by_series[series], group.to_dicts(), quantity)
        for series, group in list(group_rows(energies, "series").items())[:_MAX_SERIES]
        for quantity in (DIFFUSIVITY, KD)
        if len(group.filter(law=PRIMARY_LAW, quantity=quantity.column))
    ]
    remarks = [
        Text(_format_prefix(series) + remark)
        for series, group in list(group_rows(fits, "series").items())[:_MAX_SERIES]
        if (remark := explain_missing_energy(group) or describe_k_dependence(group))
    ]
    return [*remarks, *figures, _build_energy_table(energies, fits)]


def _plot_arrhenius(
    series: str | None, fits: pl.DataFrame, energies: list[Row], quantity: Quantity
) -> Figure:
    y_axis, column = Axis(quantity.title, is_logarithmic=True), quantity.column
    chart = Chart(Axis("10⁴ / T (1/K)"), y_axis, plot_height_px=240, top_title="Temperature (°C)")
    fits = fits.drop_nulls(column).with_columns(x=1e4 / (pl.col("temperature_c") + ZERO_CELSIUS_K))
    ticks_c = fits["group_temperature_c"].unique(maintain_order=True)
    chart.top_ticks = {1e4 / (tick + ZERO_CELSIUS_K): f"{tick:g}" for tick in ticks_c}
    for energy in energies:
        law = energy["law"]
        if energy["quantity"] == column and len(runs := fits.filter("is_counted", law=law)):
            # A least-squares line passes through the centroid of its points.
            x, log_rates = runs["x"].to_numpy(), np.log(runs[column].to_numpy())
            endpoints = np.array([x.min(), x.max()])
            slope = -energy[ENERGY.column] / GAS_CONSTANT_KJ_MOL_K / 1e4
            rates = np.exp(log_rates.mean() + slope * (endpoints - x.mean()))
            chart.add_mark("line", endpoints, rates, get_law_style(law), format_law(law))
    runs = fits.filter("is_counted", law=PRIMARY_LAW)
    # One line holds all error bars, separated by NaN.
    error_bars = [(*quantity.get_interval(run)[1:], None) for run in runs.to_dicts()]
    bar_x = runs["x"].to_numpy().repeat(3)
    chart.add_mark("line", bar_x, np.array(error_bars, float).ravel(), Style(width_px=1))
    chart.add_mark("dots", runs["x"], runs[column], Style(width_px=6), "single runs")
    runs = fits.filter("flagged", exclude=False, law=PRIMARY_LAW)
    chart.add_mark("crosses", runs["x"], runs[column], Style(ALERT_COLOUR), "flagged, not fitted")
    caption = (
        f"{_format_prefix(series)}Arrhenius plot, with a line for each law. Points are single "
        f"runs under the {format_law(PRIMARY_LAW)} law, with 95% intervals."
    )
    return Figure(f"arrhenius {series or ''}", chart, caption)


def _build_energy_table(energies: pl.DataFrame, fits: pl.DataFrame) -> Block:
    names = {quantity.column: quantity.name for quantity in RATES}
    units = dict(fits.select("law", "rate_constant_unit").drop_nulls().iter_rows())
    rows = [row | {"unit": units.get(row["law"], "m²/s")} for row in energies.to_dicts()]
    columns = [
        Column("Series", "series", "name"),
        Column("Law", lambda row: format_law(row["law"]), "text"),
        ENERGY.build_column(),
        Column("Fitted to", lambda row: names[row["quantity"]], "text"),
        Column("Prefactor", lambda row: f"{format_number(row['prefactor'])} {row['unit']}"),
        Column("Runs", "runs"),
    ]
    caption = "Least squares of the logarithm on 1/T over single runs, with 95% t intervals."
    return build_table(columns, rows, "activation_energies.csv", caption)


def _format_prefix(series: str | None) -> str:
    return f"Series {series}. " if series else ""
