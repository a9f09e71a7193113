"""The particle report: size distributions and outlined images."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from microlake.arrays import Floats
from microlake.reports.blocks import Block, Column, Figure, Section, Table, build_table
from microlake.reports.chart import Axis, Chart, Style, get_line_style
from microlake.reports.content import ReportContent, ReportLayout
from microlake.reports.formatting import format_count, format_number, lowercase_initial
from microlake.reports.headline import MAX_ITEMS
from microlake.reports.stills import build_gallery
from microlake.reports.tables import Row, Tables, select_included
from microlake.reports.thumbnails import OUTLINE_COLOUR

_MAX_HISTOGRAMS = 4
_MAX_CURVES = 7


@dataclass(frozen=True, eq=False)
class _Sample:
    """The whole particles of one specimen that share a unit."""

    specimen: str
    unit: str
    diameters: Floats
    # The number of particles omitted because they touch the image border.
    border_count: int
    median_aspect_ratio: float | None
    median_circularity: float | None

    @property
    def percentiles(self) -> dict[str, float]:
        """D10, D50 and D90, by number."""
        return {f"D{rank}": float(np.percentile(self.diameters, rank)) for rank in (10, 50, 90)}


def _list_samples(tables: Tables) -> list[_Sample]:
    """Group by specimen and unit, and omit groups without a whole particle."""
    specimens = tables["results"].select("source", "specimen")
    particles = select_included(tables["particles"], tables).join(specimens, on="source")
    particles = particles.with_columns(
        unit=pl.when(pl.col("diameter_um").is_null()).then(pl.lit("px")).otherwise(pl.lit("µm")),
        diameter=pl.coalesce("diameter_um", "diameter_px"),
    )
    samples = []
    for key, group in sorted(particles.partition_by("specimen", "unit", as_dict=True).items()):
        if len(whole := group.filter(pl.col("touches_border").ne_missing(True))):
            medians = whole.select("aspect_ratio", "circularity").median().row(0)
            diameters, border_count = whole["diameter"].to_numpy(), len(group) - len(whole)
            samples.append(_Sample(str(key[0]), str(key[1]), diameters, border_count, *medians))
    return samples


def _build_headline(tables: Tables) -> list[str]:
    samples, particles = _list_samples(tables), select_included(tables["particles"], tables)
    images = format_count(len(select_included(tables["results"], tables)), "image")
    if particles.is_empty():
        return [f"No particle was found in {images}."]
    lines = [_describe_percentiles(sample, len(samples) > 1) for sample in samples[:MAX_ITEMS]]
    if len(samples) > MAX_ITEMS:
        lines.append(f"{len(samples) - MAX_ITEMS:,} more specimens are in the tables.")
    whole_count = sum(len(sample.diameters) for sample in samples)
    basis = f"Sizes are by number, from {format_count(whole_count, 'particle')} in {images}"
    if border_count := len(particles) - whole_count:
        basis += f", leaving out {border_count:,} cut by an edge"
    lines.insert(0 if len(samples) > 1 else 1, f"{basis}.")
    if any(sample.unit == "px" for sample in samples):
        lines.append("Without a pixel size, sizes are in pixels: give pixel_size_um to get µm.")
    return lines


def _describe_percentiles(sample: _Sample, should_prefix: bool) -> str:
    d10, d50, d90 = (f"{format_number(size)} {sample.unit}" for size in sample.percentiles.values())
    line = f"The median diameter D50 is {d50}, with D10 = {d10} and D90 = {d90}."
    return f"Specimen {sample.specimen}: {lowercase_initial(line)}" if should_prefix else line


def _build_sections(content: ReportContent) -> list[Section]:
    samples = _list_samples(content.tables)
    blocks: list[Block] = [_build_statistics_table(samples)] if samples else []
    if len(samples) <= _MAX_HISTOGRAMS:
        blocks += map(_plot_histogram, samples)
    for unit in sorted({sample.unit for sample in samples}):
        blocks.append(_plot_cumulative([sample for sample in samples if sample.unit == unit]))
    counts = dict(content.tables["particles"].group_by("source").len().iter_rows())
    sources = content.tables["results"]["source"]
    captions = {source: format_count(counts.get(source, 0), "particle") for source in sources}
    gallery = build_gallery(content, captions, {"outline": OUTLINE_COLOUR})
    return [Section("Size distribution", blocks), Section("Images", gallery)]


def _format_statistics(sample: _Sample) -> Row:
    diameters = sample.diameters
    volume_median = float(np.quantile(diameters, 0.5, weights=diameters**3, method="inverted_cdf"))
    sizes = sample.percentiles | {"Mean": float(diameters.mean()), "D50 by volume": volume_median}
    return {
        "Specimen": sample.specimen,
        "Particles": len(diameters),
        "Cut by an edge": sample.border_count,
        **{title: f"{format_number(size)} {sample.unit}" for title, size in sizes.items()},
        "Aspect ratio": format_number(sample.median_aspect_ratio),
        "Circularity": format_number(sample.median_circularity, 2),
    }


def _build_statistics_table(samples: list[_Sample]) -> Table:
    rows = [_format_statistics(sample) for sample in samples]
    columns = [Column(key, key, "name" if key == "Specimen" else "number") for key in rows[0]]
    caption = (
        "Diameters are those of discs of equal area. D10, D50 and D90 are by number; the volume "
        "figure assumes spheres. Shapes are medians. Particles cut by an edge are left out, which "
        "favours small ones when particles are large beside the image."
    )
    return build_table(columns, rows, "particles.csv", caption)


def _build_diameter_axis(samples: list[_Sample]) -> Axis:
    diameters = np.concatenate([sample.diameters for sample in samples])
    is_logarithmic = bool(0 < 30 * diameters.min() < diameters.max())
    return Axis(f"Equivalent diameter ({samples[0].unit})", is_logarithmic)


def _plot_histogram(sample: _Sample) -> Figure:
    axis, diameters = _build_diameter_axis([sample]), sample.diameters
    bin_count = int(np.clip(np.sqrt(len(diameters)) * 1.3, 5, 50))
    counts, edges = np.histogram(np.log(diameters) if axis.is_logarithmic else diameters, bin_count)
    edges = np.exp(edges) if axis.is_logarithmic else edges
    y_axis = Axis("Particles (count)", included_values=(5,), is_zero_based=True)
    chart = Chart(axis, y_axis, plot_height_px=210)
    x, y = np.column_stack([edges[:-1], edges[1:]]).repeat(2, 1), np.outer(counts, [0, 1, 1, 0])
    chart.add_mark("area", x, y, replace(get_line_style(0), opacity=0.45))
    chart.add_mark("line", x, y, get_line_style(0, 0.8))
    # D50 has priority if labels overlap.
    for name in ("D50", "D10", "D90"):
        chart.top_ticks.setdefault(sample.percentiles[name], name)
    line_style = Style(width_px=1.2, dashes_px=(4, 3))
    for diameter in chart.top_ticks:
        chart.add_mark("line", diameter, [0, 1.05 * max(int(counts.max()), 5)], line_style)
    caption = f"Specimen {sample.specimen}: {format_count(len(diameters), 'whole particle')}."
    return Figure(f"sizes {sample.specimen}", chart, caption)


def _plot_cumulative(samples: list[_Sample]) -> Figure:
    shown = samples[:_MAX_CURVES]
    y_axis = Axis("Particles up to this size (%)", is_zero_based=True)
    chart = Chart(_build_diameter_axis(shown), y_axis, plot_height_px=210)
    for index, sample in enumerate(shown):
        diameters = np.sort(sample.diameters).repeat(2)
        percentages = np.linspace(0, 100, len(sample.diameters) + 1).repeat(2)[1:-1]
        label = sample.specimen if len(samples) > 1 else ""
        chart.add_mark("line", diameters, percentages, get_line_style(index), label)
    caption = "Cumulative size distribution, by number."
    if len(shown) < len(samples):
        caption += f" The first {len(shown)} of {len(samples):,} specimens are drawn."
    return Figure("cumulative sizes", chart, caption)


LAYOUT = ReportLayout("Particle size report", "image", _build_headline, _build_sections)
