"""One video's curve, and the figures of its fits and residuals."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from microlake.arrays import Floats
from microlake.kinetics.cleaning import compute_block_means
from microlake.kinetics.fits import predict_diameter
from microlake.kinetics.laws import LAWS
from microlake.kinetics.pooling import PRIMARY_LAW
from microlake.reports.blocks import Figure
from microlake.reports.chart import Axis, Chart, Style, get_line_style
from microlake.reports.dissolution.fits import format_law
from microlake.reports.tables import Row, get_status

_CHART_WIDTH_PX = 490
_RESIDUAL_BLOCK_COUNT = 40
_MAX_RELATIVE_RESIDUAL = 0.06
_FRAME_COLOUR = "#a4adb9"


@dataclass(frozen=True, eq=False)
class Run:
    result: Row
    curve: pl.DataFrame
    fits: list[Row]

    @property
    def unit(self) -> str:
        return "µm" if self.result["pixel_size_um"] else "px"

    @property
    def is_timed(self) -> bool:
        return self.curve["time_s"].count() > 0

    def get_points(self, *statuses: str, is_fitted: bool | None = None) -> tuple[Floats, Floats]:
        """Return times and diameters. Pixels are those of the first zoom, as in the fits."""
        frames = self.curve.filter(pl.col("status").is_in(statuses))
        frames = frames if is_fitted is None else frames.filter(fitted=is_fitted)
        times = frames["time_s" if self.is_timed else "frame"].cast(pl.Float64).to_numpy()
        if self.unit == "µm":
            return times, frames["diameter_um"].to_numpy()
        return times, (frames["diameter_px"] / frames["zoom"]).to_numpy()

    def evaluate_fits(self, times: Floats) -> dict[str, Floats]:
        """Return diameters at `times` by law. Stefan flow would repeat the invariant field."""
        fits = [fit for fit in self.fits if fit["law"] != "stefan_flow"]
        if self.unit == "px":
            fits = [fit | {"initial_diameter_um": fit["initial_diameter_px"]} for fit in fits]
        return {fit["law"]: predict_diameter(fit, times) for fit in fits}


def get_law_style(law: str) -> Style:
    laws = [PRIMARY_LAW, *(name for name in reversed(LAWS) if name != PRIMARY_LAW)]
    return get_line_style(laws.index(law), 1.7 if law == PRIMARY_LAW else 1.2)


def plot_run(run: Run) -> list[Figure]:
    times, _ = run.get_points("measured", "manual", "uncertain", "dissolved")
    title = "Time on the video's clock (s)" if run.is_timed else "Frame (no time base)"
    time_axis = Axis(title, included_values=(*times[:1], *times[-1:]))
    source, law = run.result["source"], format_law(PRIMARY_LAW)
    caption = f"Residuals: frames against the {law} law, and each law's local mean."
    figures = [
        Figure(f"fit {source}", _plot_fits(run, time_axis), "Diameter and fitted laws."),
        Figure(f"residuals {source}", _plot_residuals(run, time_axis), caption),
    ]
    return [figure for figure in figures if figure.chart.marks]


def _plot_fits(run: Run, time_axis: Axis) -> Chart:
    y_axis = Axis(f"Diameter ({run.unit})", is_zero_based=True)
    chart = Chart(time_axis, y_axis, _CHART_WIDTH_PX, 190, warning=get_status(run.result))
    dot_style, cross_style = Style(_FRAME_COLOUR, 5), Style(_FRAME_COLOUR, 1)
    chart.add_mark("dots", *run.get_points("measured", is_fitted=True), dot_style, "measured")
    chart.add_mark("crosses", *run.get_points("measured", is_fitted=False), cross_style, "skipped")
    chart.add_mark("dots", *run.get_points("dissolved"), dot_style)
    chart.add_mark("crosses", *run.get_points("uncertain"), Style(width_px=1), "uncertain")
    chart.add_mark("dots", *run.get_points("manual"), Style(width_px=5.5), "manual")
    if time_range := time_axis.included_values:
        starts_s = [fit["start_s"] for fit in run.fits if fit["start_s"] is not None]
        times = np.linspace(starts_s[0] if starts_s else time_range[0], time_range[-1], 400)
        for law, diameters in run.evaluate_fits(times).items():
            # A curve ends at its first zero.
            diameters[1:][diameters[:-1] == 0] = np.nan
            chart.add_mark("line", times, diameters, get_law_style(law), format_law(law))
    return chart


def _plot_residuals(run: Run, time_axis: Axis) -> Chart:
    y_axis = Axis(f"Residual ({run.unit})")
    chart = Chart(time_axis, y_axis, _CHART_WIDTH_PX, 95, warning=get_status(run.result))
    times, diameters = run.get_points("measured", "manual", is_fitted=True)
    for law, fitted in run.evaluate_fits(times).items():
        points = np.column_stack([times, diameters - fitted])[np.isfinite(fitted)]
        if not len(points):
            continue
        if law == PRIMARY_LAW:
            chart.add_mark("dots", points[:, 0], points[:, 1], Style(_FRAME_COLOUR, 3.5))
        block_times, means = compute_block_means(points, _RESIDUAL_BLOCK_COUNT).T
        # One law's large residuals would compress those of all others.
        is_shown = np.abs(means) < _MAX_RELATIVE_RESIDUAL * diameters.max()
        chart.add_mark("line", block_times, np.where(is_shown, means, np.nan), get_law_style(law))
    chart.marks.sort(key=lambda mark: mark.kind == "line")
    return chart
