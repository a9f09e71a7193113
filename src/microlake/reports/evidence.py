"""The parts of every report: cautions, model scores, omitted files and provenance."""

from microlake.reports.blocks import (
    STATUS_COLUMN,
    Block,
    Column,
    Properties,
    Section,
    Text,
    build_table,
)
from microlake.reports.content import ModelSummary, ReportContent
from microlake.reports.formatting import (
    PIXEL_SIZE_ORIGINS,
    format_number,
    format_percent,
    remove_flags,
)
from microlake.reports.headline import list_sources
from microlake.reports.tables import Row

_FILE_COLUMN = Column("File", "source", "name")
_METRIC_TITLES = {
    "dice": "Dice",
    "iou": "IoU",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "accuracy": "Pixel accuracy",
    "mean_iou": "Mean IoU",
    "diameter_error": "Mean diameter error",
    "fraction_bias": "Fraction bias (points)",
    "fraction_error": "Mean fraction error (points)",
}
_STARTER_CAUTION = (
    "The starter model has not been checked on this study. Look at the outlines, or add a few "
    "labels to have its error measured."
)
_OPTIMISTIC_CAUTION = (
    "The model's scores are optimistic: its tests share a video, image or specimen with training."
)


def list_cautions(content: ReportContent) -> list[str]:
    model, rejected = content.model, content.tables["rejects"]["source"]
    lines = [_STARTER_CAUTION if model.is_starter else _OPTIMISTIC_CAUTION * model.is_optimistic]
    if not model.is_starter and model.name != content.study:
        lines.append(
            f"The model's scores were measured in the study {model.name}, not on these files."
        )
    if (error := model.metrics.get("diameter_error")) is not None:
        lines.append(
            f"On held-out labels, the model's diameters are off by {format_percent(error)} on "
            f"average. {content.layout.diameter_error_note}".strip()
        )
    lines += list_sources("Rejected, for the reasons given below", rejected)
    lines += content.layout.list_cautions(content.tables)
    return list(dict.fromkeys(filter(None, [*lines, *content.notes])))


def build_sections(content: ReportContent) -> list[Section]:
    results = content.tables["results"].sort("source").to_dicts()
    scores = _build_model_scores(content.model, content.phases)
    validation = content.layout.build_validation(content.tables)
    rejects = content.tables["rejects"].sort("source").to_dicts()
    columns = [_FILE_COLUMN, Column("Reason", "reason", "text")]
    reject_table = build_table(columns, rejects, "bronze.rejects")
    provenance = Properties(content.provenance)
    return [
        Section("The model and its error", [*scores, *validation]),
        Section("Excluded files", [_build_exclusion_table(results)]),
        Section("Rejected files", [reject_table if rejects else Text("No file was rejected.")]),
        Section("To reproduce this result", [provenance, _build_source_table(results)]),
    ]


def _build_model_scores(model: ModelSummary, phases: list[str]) -> list[Block]:
    if model.is_starter:
        return [Text(_STARTER_CAUTION)]
    text = " ".join(filter(None, [model.protocol, _OPTIMISTIC_CAUTION * model.is_optimistic]))
    if not model.metrics:
        return [Text(f"{text} The model has no held-out scores.")]
    columns = [Column("Phase", "phase", "name")]
    columns += [Column(title, key) for key, title in _METRIC_TITLES.items()]
    overall = _format_metrics(model.metrics, None)
    return [
        Text(text),
        build_table(columns, [overall], "MLflow", "Scores on held-out labels."),
        build_table(columns, [_format_metrics(model.metrics, phase) for phase in phases], "MLflow"),
    ]


def _format_metrics(metrics: dict[str, float], phase: str | None) -> Row:
    """Return the table row of `phase`, or of the overall scores if `phase` is None."""
    row = {"phase": phase}
    for key in _METRIC_TITLES:
        value = metrics.get(key if phase is None else f"{key}/{phase}")
        if key.endswith(("_error", "_bias")):
            text = format_percent(value, "+" if key.endswith("_bias") else "")
            row[key] = text.removesuffix("%") if key.startswith("fraction") else text
        else:
            row[key] = None if value is None else f"{value:.3f}"
    return row


def _build_exclusion_table(results: list[Row]) -> Block:
    default_reason = "No exclude_reason was given."
    reason = Column("Reason", lambda row: row["exclude_reason"] or default_reason, "text")
    rows = [row for row in results if row["exclude"]]
    caption = "These files were measured, but count in no mean, activation energy or verdict."
    return build_table([_FILE_COLUMN, reason], rows, "results.csv", caption)


def _build_source_table(results: list[Row]) -> Block:
    columns = [
        _FILE_COLUMN,
        STATUS_COLUMN,
        Column("Pixel size (µm)", lambda row: format_number(row["pixel_size_um"], 4)),
        Column("From", lambda row: PIXEL_SIZE_ORIGINS[row["pixel_size_origin"]], "text"),
        Column("Frames", "frames"),
        Column("Duration (s)", lambda row: format_number(row["duration_s"])),
        Column("Clock", "clock", "lines"),
        Column("Notes", lambda row: remove_flags(row["notes"], row["flags"]), "text"),
        Column("SHA-256, first digits", lambda row: row["sha256"][:16], "code"),
    ]
    return build_table(columns, results, "results.csv")
