"""The microstructure report: the verdict and its rule, signature lines, and each field."""

from collections import Counter

import numpy as np
import polars as pl

from microlake.colours import PALETTE
from microlake.reports.blocks import (
    Block,
    Column,
    Figure,
    Heading,
    Section,
    Signature,
    Text,
    build_table,
)
from microlake.reports.chart import Axis, Chart, Style
from microlake.reports.content import ReportContent, ReportLayout
from microlake.reports.formatting import (
    format_count,
    format_list,
    format_number,
    format_percent,
    lowercase_initial,
)
from microlake.reports.headline import MAX_ITEMS
from microlake.reports.morphology import build_morphology_section
from microlake.reports.stills import build_gallery
from microlake.reports.tables import Row, Tables, get_status, group_rows

_MAX_INTERVALS = 30
_NO_VERDICT = "no verdict"
# From worst to best.
_VERDICTS = ("fail", "inconclusive", _NO_VERDICT, "pass")
_LIMIT_FORMATS = {
    "min_percent": "mean ≥ {:g}%",
    "max_percent": "mean ≤ {:g}%",
    "max_field_percent": "each field ≤ {:g}%",
}
_VERDICT_RULE = (
    "The interval is the 95% t interval of the mean over the unflagged fields, widened by the "
    "error of their fractions. That error is measured by a point count, or on fully labelled "
    "held-out fields; a manual field has only the gaps in its labels. Pass: the interval lies "
    "inside the limits, every field is under its own limit by more than its error, and no field is "
    "rejected, flagged or missing. Fail: the interval lies outside, or a field is over its limit "
    "by more than its error. Anything else is inconclusive. The statistics are in the manner of "
    "ASTM E562 and E1245; no compliance is claimed."
)
_BASIS_TITLES = {
    "labelled_fields": "labelled fields",
    "manual": "manual",
    "point_count": "point count",
    "none": "not measured",
}
_SPECIMEN_COLUMN = Column("Specimen", "specimen", "name")
_PHASE_COLUMN = Column("Phase", "phase", "name")
_MEAN_COLUMN = Column("Mean", lambda row: format_percent(row["fraction"]))


def _has_limits(row: Row) -> bool:
    return any(row[limit] is not None for limit in _LIMIT_FORMATS)


def _find_worst_verdict(rows: list[Row]) -> str | None:
    verdicts = [row["verdict"] or _NO_VERDICT for row in rows if _has_limits(row)]
    return min(verdicts, key=_VERDICTS.index, default=None)


def _list_specimens(tables: Tables) -> list[list[Row]]:
    """Return each specimen's rows, one per phase, with the worst verdict first."""
    groups = group_rows(tables["specimens"], "specimen")
    specimens = [groups[name].to_dicts() for name in sorted(groups)]
    return sorted(specimens, key=lambda rows: _VERDICTS.index(_find_worst_verdict(rows) or "pass"))


def _get_verdict(tables: Tables) -> str | None:
    specimens = _list_specimens(tables)
    return _find_worst_verdict(specimens[0]) if len(specimens) == 1 else None


def _build_headline(tables: Tables) -> list[str]:
    specimens = _list_specimens(tables)
    verdicts = Counter(filter(None, map(_find_worst_verdict, specimens)))
    lines = [_describe_specimen(specimen) for specimen in specimens[:MAX_ITEMS]]
    if len(specimens) > MAX_ITEMS:
        lines.append(f"{len(specimens) - MAX_ITEMS:,} more specimens are in the tables.")
    if not verdicts:
        return [*lines, "No limits are set, so there is no verdict."]
    if len(specimens) == 1:
        rows = filter(_has_limits, specimens[0])
        return lines + [f"For {row['phase']}: {lowercase_initial(row['reason'])}" for row in rows]
    counts = format_list([f"{count:,} {verdict}" for verdict, count in verdicts.items()])
    counts = counts.replace(_NO_VERDICT, "without one")
    return [f"Verdicts for {format_count(len(specimens), 'specimen')}: {counts}.", *lines]


def _describe_specimen(rows: list[Row]) -> str:
    fractions = [
        f"{row['phase']} {format_percent(row['fraction'])}"
        + ("" if row["lower"] is None else f" ({_format_widened_interval(row)})")
        for row in list(filter(_has_limits, rows)) or rows
        if row["fraction"] is not None
    ]
    fields = _format_field_count(rows[0])
    summary = f"{format_list(fractions, 8)} in {fields}" if fractions else f"{fields} counted"
    prefix = f"{verdict}, with " if (verdict := _find_worst_verdict(rows)) else ""
    return f"Specimen {rows[0]['specimen']}: {prefix}{summary}."


def _count_fields(row: Row) -> int:
    return int(row["fields"] - row["fields_flagged"])


def _format_basis(row: Row) -> str:
    points = f"\n{format_count(row['points'], 'point')}" if row["basis"] == "point_count" else ""
    return _BASIS_TITLES[row["basis"]] + points


def _format_field_count(row: Row) -> str:
    counted, total = _count_fields(row), row["fields_total"]
    count = f"{counted}" if counted == total else f"{counted} of {total}"
    return f"{count} field{'' if total == 1 else 's'}"


def _format_limits(row: Row) -> str:
    limits = [text.format(row[key]) for key, text in _LIMIT_FORMATS.items() if row[key] is not None]
    return "\n".join(limits)


def _format_widened_interval(row: Row) -> str:
    lower, upper = row["lower"], row["upper"]
    return "" if lower is None else f"{format_percent(lower)} to {format_percent(upper)}"


def _format_reason(row: Row) -> str:
    worst = f" Worst field: {row['worst_field']}, with {format_percent(row['worst_fraction'])}."
    return str(row["reason"] + worst * bool(row["worst_field"]))


def _build_sections(content: ReportContent) -> list[Section]:
    rows = [
        row
        for specimen in _list_specimens(content.tables)
        for row in sorted(specimen, key=lambda row: content.phases.index(row["phase"]))
    ]
    limit_rows = list(filter(_has_limits, rows))
    counted = content.tables["results"].filter(exclude=False, flagged=False)
    fractions = content.tables["phase_fractions"].join(counted, on="source", how="semi")
    figures = [_plot_intervals(limit_rows or rows, fractions)] if len(fractions) else []
    signatures = [] if limit_rows else [Signature()]
    return [
        Section("Verdict", _build_verdicts(limit_rows) if limit_rows else []),
        Section(
            "Phase fractions",
            [*figures, _build_statistics_table(rows), _build_error_table(rows), *signatures],
        ),
        build_morphology_section(content),
        Section("Fields", _build_fields(content)),
    ]


def _build_verdicts(rows: list[Row]) -> list[Block]:
    columns = [
        _SPECIMEN_COLUMN,
        _PHASE_COLUMN,
        Column("Limits", _format_limits, "lines"),
        _MEAN_COLUMN,
        Column("From", _format_field_count),
        Column("Error from", _format_basis, "lines"),
        Column("Verdict", lambda row: row["verdict"] or _NO_VERDICT, "verdict"),
        Column("Reason", _format_reason, "text"),
    ]
    table = build_table(columns, rows, "specimens.csv")
    return [table, Heading("The rule"), Text(_VERDICT_RULE), Signature()]


def _build_statistics_table(rows: list[Row]) -> Block:
    columns = [
        _SPECIMEN_COLUMN,
        _PHASE_COLUMN,
        Column("Fields", _count_fields),
        _MEAN_COLUMN,
        Column("s", lambda row: format_percent(row["standard_deviation"])),
        Column("95% CI (±)", lambda row: format_percent(row["ci95"])),
        Column("Widened interval", _format_widened_interval),
        Column("RA (%)", lambda row: format_number(row["relative_accuracy_percent"], 2)),
        Column("Fields needed", "fields_needed"),
    ]
    caption = (
        "Area fractions of the valid pixels. s is the standard deviation between fields. RA, the "
        "relative accuracy, is the CI over the mean. Fields needed is the total for an RA of 10%."
    )
    return build_table(columns, rows, "specimens.csv", caption)


def _build_error_table(rows: list[Row]) -> Block:
    def format_error(row: Row, key: str, sign: str = "") -> str:
        is_measured = row["basis"] in ("labelled_fields", "point_count") and row["model_error"] < 1
        return format_percent(row[key] if is_measured else None, sign)

    columns = [
        _SPECIMEN_COLUMN,
        _PHASE_COLUMN,
        Column("Error from", lambda row: _BASIS_TITLES[row["basis"]], "text"),
        Column("Manual fields", "fields_manual"),
        Column("Model's mean", lambda row: format_percent(row["model_fraction"])),
        Column("Model bias", lambda row: format_error(row, "model_bias", "+")),
        Column("Model error", lambda row: format_error(row, "model_error")),
        Column("Points", "points"),
        Column("Corrected mean", lambda row: format_percent(row["corrected_fraction"])),
    ]
    caption = (
        "The model's mean ignores manual maps. Its bias, and its greatest error at 95%, are "
        "from fully labelled held-out fields. A corrected mean is from a point count."
    )
    return build_table(columns, rows, "specimens.csv", caption)


def _plot_intervals(rows: list[Row], fractions: pl.DataFrame) -> Figure:
    shown = rows[:_MAX_INTERVALS]
    x_axis = Axis("Area fraction (%)", is_zero_based=True)
    y_axis = Axis("", categories=[f"{row['specimen']} · {row['phase']}" for row in shown])
    chart = Chart(x_axis, y_axis, plot_height_px=max(60, 30 * len(shown)))
    for y, row in enumerate(shown):
        _add_limits(chart, row, y)
        fields = fractions.filter(specimen=row["specimen"], phase=row["phase"])["fraction"]
        chart.add_mark("dots", 100 * fields, y + 0.2, Style(PALETTE[0], 5, opacity=0.7), "field")
        mean, lower, upper = 100 * np.array([row["fraction"], row["lower"], row["upper"]], float)
        chart.add_mark("line", [lower, upper], y - 0.1, Style(width_px=2), "widened interval")
        chart.add_mark("dots", mean, y - 0.1, Style(width_px=8), "mean")
    caption = "Each field's fraction, and their mean with its widened 95% interval."
    if any(row["basis"] == "point_count" for row in shown):
        caption += " A point count corrects the mean and the interval, but not the fields' dots."
    if len(shown) < len(rows):
        caption += f" The first {len(shown)} of {len(rows):,} are drawn, worst verdicts first."
    return Figure("phase fractions", chart, caption)


def _add_limits(chart: Chart, row: Row, y: int) -> None:
    min_percent, max_percent, max_field_percent = (row[limit] for limit in _LIMIT_FORMATS)
    top, bottom = y - 0.42, y + 0.42
    if min_percent is not None or max_percent is not None:
        x = np.repeat([min_percent or 0, 100 if max_percent is None else max_percent], 2)
        style = Style(PALETTE[2], opacity=0.2)
        chart.add_mark("area", x, [top, bottom, bottom, top], style, "allowed mean")
    if max_field_percent is not None:
        style = Style(PALETTE[5], dashes_px=(4, 2))
        chart.add_mark("line", max_field_percent, [top, bottom], style, "limit for a field")


def _get_field_status(row: Row) -> str:
    return get_status(row) or "manual" * (row["status"] == "manual")


def _build_fields(content: ReportContent) -> list[Block]:
    tables, phases = content.tables, content.phases
    groups = tables["phase_fractions"].group_by("specimen", "source", "status")
    fields = groups.agg("phase", "fraction")
    fields = fields.join(tables["results"].select("source", "flagged", "exclude"), on="source")
    rows, captions = fields.sort("specimen", "source").to_dicts(), {}
    for row in rows:
        fractions = dict(zip(row["phase"], row["fraction"], strict=True))
        cells = {phase: format_percent(fractions.get(phase)) for phase in phases}
        row |= {f"percent/{phase}": text for phase, text in cells.items()}
        captions[row["source"]] = ", ".join(f"{phase} {text}" for phase, text in cells.items())
        captions[row["source"]] += " (manual)" * (row["status"] == "manual")
    status = Column("Status", _get_field_status, "verdict")
    columns = [Column("Field", "source", "name"), status, _SPECIMEN_COLUMN]
    columns += [Column(phase, f"percent/{phase}") for phase in phases]
    legend = {phase: PALETTE[index % len(PALETTE)] for index, phase in enumerate(phases)}
    table = build_table(columns, rows, "phase_fractions.csv")
    return [table, *build_gallery(content, captions, legend)]


LAYOUT = ReportLayout(
    "Microstructure report", "image", _build_headline, _build_sections, get_verdict=_get_verdict
)
