"""Silver: training labels and model outputs, in pixels. Calibration is applied in gold."""

import polars as pl

from microlake_lake.declaration import FLOAT, INTEGER, TEXT, Column, Rule, Table
from microlake_lake.tables.common import (
    CENTRE,
    FRAME,
    MODEL,
    PHASE,
    SEGMENT,
    SHA256,
    SHAPE,
    SOURCE,
    WORK_KEY,
)

_POINTS = pl.List(pl.Float32)

CHECKPOINTS = Table(
    "silver.checkpoints",
    "step that is up to date",
    ("step",),
    (Column("step", TEXT, "The step", allowed=("samples", "labels")), WORK_KEY),
)

TRAINING_EXAMPLES = Table(
    "silver.training_examples",
    "labelled still or frame",
    ("source", "frame"),
    (
        SOURCE,
        SHA256,
        Column("frame", INTEGER, "Frame number; null for a still", True, 0),
        Column("mask", pl.Binary, "PNG of class indices; 255 is unlabelled"),
        Column("mask_sha256", TEXT, "Hash of the mask's pixels"),
        Column("classes", pl.List(TEXT), "What each index stands for"),
        Column("labelled_px", INTEGER, "Pixels that have a label", minimum=1),
        Column(
            "area_px", INTEGER, "In a frame, the particle's area, if all of it is marked", True, 0
        ),
    ),
)

PROMPTS = Table(
    "silver.prompts",
    "video frame in which a point or an outline selects the particle",
    ("source", "frame"),
    (
        SOURCE,
        FRAME,
        Column("x_px", FLOAT, "A point on the particle, from the left edge", minimum=0),
        Column("y_px", FLOAT, "The same point, from the top edge", minimum=0),
        Column(
            "diameter_px", FLOAT, "Equivalent diameter of an outline; null for a point", True, 0
        ),
    ),
)

MANUAL_DIAMETERS = Table(
    "silver.manual_diameters",
    "frame in a table of manual measurements",
    ("source", "frame"),
    (
        SOURCE,
        FRAME,
        Column("diameter_px", FLOAT, "As given, or from the area given", True, 0),
        Column("diameter_um", FLOAT, "As given, or from the area given", True, 0),
    ),
)

POINTS = Table(
    "silver.points",
    "point of the point count",
    ("point",),
    (
        Column("point", INTEGER, "Position in the order of counting"),
        SOURCE,
        Column("x_px", INTEGER, "Column of the pixel", minimum=0),
        Column("y_px", INTEGER, "Row of the pixel", minimum=0),
        Column("answer", TEXT, "A phase, `none`, or `?`; null if blank", True),
        Column("weight", FLOAT, "Sampling weight; null in a uniform count", True, 0),
        Column("batch_end", INTEGER, "The last point that was drawn with it", True),
        Column("image_key", TEXT, "Start of the hash of the image that it was drawn from", True),
        Column("ignored", pl.List(pl.List(INTEGER)), "Rectangles that were ignored at the time"),
    ),
)

MEASUREMENTS = Table(
    "silver.measurements",
    "pass of one model over one video or still",
    ("work_key",),
    (
        WORK_KEY,
        SHA256,
        *MODEL,
        Column("uncertainty", FLOAT, "How unsure the model is, over all", minimum=0, maximum=1),
        Column("flags", pl.List(TEXT), "Reasons to doubt the result"),
        Column("notes", pl.List(TEXT), "Remarks, such as the area excluded as no phase", True),
    ),
)

OUTLINES = Table(
    "silver.outlines",
    "particle in a frame or still",
    ("work_key", "frame", "particle"),
    (
        WORK_KEY,
        FRAME,
        Column("particle", INTEGER, "Number of the particle, from 1", minimum=1),
        Column("area_px", FLOAT, "Area, to a fraction of a pixel", minimum=0),
        *SHAPE,
        Column("x_px", _POINTS, "Outline; the centre of the first pixel is at 0.5"),
        Column("y_px", _POINTS, "Outline"),
    ),
    (Rule("an outline has three points or more", pl.col("x_px").list.len(), minimum=3),),
)

SEGMENTS = Table(
    "silver.segments",
    "segment",
    ("work_key", "segment"),
    (
        WORK_KEY,
        SEGMENT,
        PHASE,
        Column("probability", FLOAT, "Calibrated probability of that phase", False, 0, 1),
        Column("area_px", INTEGER, "Area", minimum=1),
        *CENTRE,
        Column("features", pl.List(pl.Float32), "The recipe's description of the segment"),
    ),
)

SEGMENT_LABELS = Table(
    "silver.segment_labels",
    "segment of a labelled field",
    ("source", "segment"),
    (
        SOURCE,
        SEGMENT,
        Column(
            "grade",
            TEXT,
            "How much of it is labelled as any phase but the first",
            allowed=("none", "small", "significant", "excluded"),
        ),
    ),
)

MAPS = Table(
    "silver.maps",
    "measured still",
    ("work_key",),
    (
        WORK_KEY,
        Column("map", pl.Binary, "PNG of phase indices, or of particles on 0"),
        Column("segment_map", pl.Binary, "TIFF of segment numbers; -1 is excluded", True),
        Column("class_px", pl.List(INTEGER), "Pixels of each phase, or background and particle"),
    ),
)
