"""Gold: the results for the current content of the study directory. See also `kinetics`."""

from dataclasses import replace

import polars as pl

from microlake_lake.declaration import BOOLEAN, FLOAT, INTEGER, TEXT, TIMESTAMP, Column, Rule, Table
from microlake_lake.tables.common import (
    CENTRE,
    FRAME,
    LINEAGE,
    PHASE,
    PIXEL_ASPECT,
    PIXEL_SIZE,
    SEGMENT,
    SERIES,
    SHAPE,
    SOURCE,
    SOURCE_LINEAGE,
    TEMPERATURE,
    TIME,
    WORK_KEY,
)

STATUSES = ("measured", "manual", "uncertain", "missing", "dissolved")

_SPECIMEN = Column("specimen", TEXT, "From the sheet, or else the still's folder")
_DIAMETER = (
    Column("diameter_px", FLOAT, "Diameter of the disc of equal area", True, 0),
    Column("diameter_um", FLOAT, "The same; null without a pixel size", True, 0),
)

STUDIES = Table(
    "gold.studies",
    "study whose gold tables are complete",
    (),
    (
        Column("analysis", TEXT, "Name of the analysis"),
        WORK_KEY,
        Column("settings", TEXT, "The study's settings, as JSON"),
        Column("model_card", TEXT, "The model's phases, held-out scores and protocol, as JSON"),
        Column("notes", pl.List(TEXT), "What a reader should know about the study"),
        Column("published_at", TIMESTAMP, "When the tables were completed"),
        *LINEAGE,
    ),
)

RESULTS = Table(
    "gold.results",
    "video or still whose gold rows are complete",
    ("source",),
    (
        SOURCE,
        _SPECIMEN,
        SERIES,
        TEMPERATURE,
        PIXEL_SIZE,
        PIXEL_ASPECT,
        Column(
            "pixel_size_origin",
            TEXT,
            "Origin of the pixel size",
            allowed=("settings", "tags", "scale_bar", "none"),
        ),
        Column(
            "clock",
            TEXT,
            "Origin of the times; null for a still",
            True,
            allowed=("frame_interval_s", "furnace_log", "ocr", "timestamps", "tags", "none"),
        ),
        Column("frames", INTEGER, "Number of frames; null for a still", True, 1),
        Column("duration_s", FLOAT, "The length of the video that its clock implies", True, 0),
        Column("flagged", BOOLEAN, "The result may be wrong; `flags` says why"),
        Column(
            "flags",
            pl.List(TEXT),
            "Each flag's cause and remedy; also part of `notes`",
            backfill=pl.when("flagged").then(pl.concat_list("notes")).otherwise([]),
        ),
        Column("repeat_flag", TEXT, "The item of `flags` that compares it with other runs", True),
        Column(
            "exclude",
            BOOLEAN,
            "The user excluded it from means, activation energies and verdicts",
            backfill=pl.lit(False),
        ),
        Column("exclude_reason", TEXT, "As given by the user", True),
        Column("uncertainty", FLOAT, "How unsure the model is, over all", minimum=0, maximum=1),
        Column("notes", TEXT, "What a reader should know about this source", True),
        Column("excluded", TEXT, "Rectangles left out, as JSON: top, left, bottom, right"),
        Column("metadata", TEXT, "The sheet's other columns, as JSON"),
        Column("settings", TEXT, "The settings that applied to this source, as JSON"),
        Column(
            "measurement_key", TEXT, "The `work_key` of its rows in silver, or its first part's"
        ),
        Column(
            "parts",
            TEXT,
            "The files of a `run`, as JSON: `file`, `sha256`, `first_frame`, `frames`, "
            "`measurement_key` and `excluded` of each; null for a source that is one file",
            True,
        ),
        WORK_KEY,
        *SOURCE_LINEAGE,
    ),
)

_status, _diameter = pl.col("status"), pl.col("diameter_px")

DISSOLUTION_CURVES = Table(
    "gold.dissolution_curves",
    "frame",
    ("source", "frame"),
    (
        SOURCE,
        FRAME,
        Column("file", TEXT, "The file that has the frame", backfill=pl.col("source")),
        Column("file_frame", INTEGER, "Frame number in `file`", False, 0, backfill=pl.col("frame")),
        TIME,
        replace(
            TEMPERATURE, description="Measured in this frame, or else `temperature_c` as given"
        ),
        replace(PIXEL_SIZE, description="Height of a pixel in this frame; null if unknown"),
        Column(
            "zoom", FLOAT, "Magnification over that at the start", False, 0, backfill=pl.lit(1.0)
        ),
        *_DIAMETER,
        Column("diameter_smooth_px", FLOAT, "Robust smooth curve, free of any law", True, 0),
        Column("diameter_smooth_um", FLOAT, "The same; null without a pixel size", True, 0),
        Column("status", TEXT, "How the diameter came about", allowed=STATUSES),
        Column(
            "fitted",
            BOOLEAN,
            "Passed to the fit: `measured` or `manual`, and not in `skip_frames` or after `end_s`",
            backfill=_status.is_in(["measured", "manual"]) & (_diameter > 0),
        ),
        Column("model_diameter_px", FLOAT, "What the model saw, whatever the status", True, 0),
        *SHAPE,
        *SOURCE_LINEAGE,
    ),
    (
        Rule("time never runs backwards", pl.col("time_s").diff().over("source"), minimum=0),
        Rule(
            "just the missing frames lack a diameter",
            _diameter.is_null() == (_status == "missing"),
            1,
        ),
        Rule(
            "a dissolved particle has no size",
            pl.when(_status == "dissolved").then(_diameter),
            0,
            0,
        ),
    ),
)

AGREEMENT = Table(
    "gold.agreement",
    "manual measurement with a held-out prediction",
    ("source", "frame", "origin"),
    (
        SOURCE,
        FRAME,
        Column("origin", TEXT, "Kind of manual work", allowed=("label", "table")),
        Column("manual_diameter_px", FLOAT, "The manual value", minimum=0),
        Column(
            "model_diameter_px", FLOAT, "From a model not trained on it; 0 if not found", False, 0
        ),
        Column("manual_diameter_um", FLOAT, "The manual value", True, 0),
        Column("model_diameter_um", FLOAT, "The model's value", True, 0),
        Column("relative_error", FLOAT, "Model over manual, less 1", minimum=-1),
        *SOURCE_LINEAGE,
    ),
)

PARTICLES = Table(
    "gold.particles",
    "particle in a still",
    ("source", "particle"),
    (
        SOURCE,
        Column("particle", INTEGER, "Number of the particle, from 1", minimum=1),
        *_DIAMETER,
        Column("area_px", FLOAT, "Area, to a fraction of a pixel", minimum=0),
        *SHAPE,
        *SOURCE_LINEAGE,
    ),
    (Rule("every particle has a diameter", _diameter.is_not_null(), minimum=1),),
)

SEGMENT_CLASSIFICATIONS = Table(
    "gold.segment_classifications",
    "segment",
    ("source", "segment"),
    (
        SOURCE,
        SEGMENT,
        PHASE,
        Column("probability", FLOAT, "Calibrated probability of that phase", False, 0, 1),
        Column("area_px", INTEGER, "Area", minimum=1),
        *CENTRE,
        *SOURCE_LINEAGE,
    ),
)

PHASE_FRACTIONS = Table(
    "gold.phase_fractions",
    "field and phase",
    ("source", "phase"),
    (
        SOURCE,
        _SPECIMEN,
        PHASE,
        Column("fraction", FLOAT, "The phase's share of the valid pixels", minimum=0, maximum=1),
        Column("area_px", INTEGER, "Pixels of the phase", minimum=0),
        Column(
            "status",
            TEXT,
            "`manual` if the field is fully labelled, and `fraction` comes from its labels",
            allowed=("measured", "manual"),
            backfill=pl.lit("measured"),
        ),
        Column(
            "model_fraction",
            FLOAT,
            "What the model saw, whatever the status",
            False,
            0,
            1,
            backfill=pl.col("fraction"),
        ),
        Column("labelled_px", INTEGER, "The part of a manual `area_px` that is labelled", True, 0),
        *SOURCE_LINEAGE,
    ),
    (Rule("fractions add up to 1", pl.col("fraction").sum().over("source"), 1 - 1e-9, 1 + 1e-9),),
)

SPECIMENS = Table(
    "gold.specimens",
    "specimen and phase",
    ("specimen", "phase"),
    (
        _SPECIMEN,
        PHASE,
        Column("fraction", FLOAT, "Mean over the unflagged fields, on the `basis`", True, 0, 1),
        Column("model_fraction", FLOAT, "The same mean from the model alone", True, 0, 1),
        Column("corrected_fraction", FLOAT, "The same mean from a point count", True, 0, 1),
        Column(
            "basis",
            TEXT,
            "What measures the error of `fraction`; `manual` if every field is fully labelled",
            True,
            allowed=("labelled_fields", "manual", "point_count", "none"),
        ),
        Column("ci95", FLOAT, "Half-width of the mean's 95% interval, as a fraction", True, 0),
        Column("verdict", TEXT, "Against `limits`", True, allowed=("pass", "fail", "inconclusive")),
        Column("reason", TEXT, "Why the verdict is what it is", True),
        Column("fields", INTEGER, "Fields measured", minimum=0),
        Column(
            "fields_total", INTEGER, "Fields expected: rejected and missing ones too", minimum=1
        ),
        Column(
            "fields_flagged", INTEGER, "Measured fields that are flagged and left out", minimum=0
        ),
        Column("fields_manual", INTEGER, "Measured fields that use their labels", True, 0),
        Column("points", INTEGER, "Points counted", True, 0),
        Column("standard_deviation", FLOAT, "Between fields", True, 0),
        Column("lower", FLOAT, "Lower end of the verdict's interval, with all errors", True, 0, 1),
        Column("upper", FLOAT, "Its upper end; both are null if `basis` is `none`", True, 0, 1),
        Column("relative_accuracy_percent", FLOAT, "100 `ci95` / `fraction`", True, 0),
        Column("fields_needed", INTEGER, "Fields in all for a relative accuracy of 10%", True, 0),
        Column("fields_to_add", INTEGER, "How many of those are still to be taken", True, 0),
        Column("fields_to_decide", INTEGER, "More fields that would likely decide it", True, 1),
        Column("points_to_decide", INTEGER, "More points that would likely decide it", True, 1),
        Column("worst_field", TEXT, "The field that is nearest to failing", True),
        Column("worst_fraction", FLOAT, "Its fraction", True, 0, 1),
        Column(
            "model_bias",
            FLOAT,
            "Mean signed error on fully labelled held-out fields; 0 without any",
            False,
            -1,
            1,
        ),
        Column(
            "model_error",
            FLOAT,
            "How far `model_fraction` may be off, at 95%, judging by those fields; 1 without any",
            False,
            0,
            1,
        ),
        Column("min_percent", FLOAT, "Limit on the mean", True),
        Column("max_percent", FLOAT, "Limit on the mean", True),
        Column("max_field_percent", FLOAT, "Limit on each field", True),
        *LINEAGE,
    ),
    (
        Rule(
            "a specimen with a rejected field does not pass",
            pl.when(pl.col("verdict") == "pass").then(pl.col("fields_total") - pl.col("fields")),
            maximum=0,
        ),
        Rule(
            "a pass has a basis",
            pl.when(pl.col("verdict") == "pass").then(pl.col("basis") != "none"),
            minimum=1,
        ),
    ),
)
