"""Bronze: ingested files. These rows refer to the original bytes, and hold no pixels."""

import polars as pl

from microlake_lake.declaration import BOOLEAN, FLOAT, INTEGER, TEXT, TIMESTAMP, Column, Rule, Table
from microlake_lake.tables.common import (
    FRAME,
    PIXEL_ASPECT,
    PIXEL_SIZE,
    SERIES,
    SHA256,
    SIZE,
    SOURCE,
    SOURCE_KEY,
    TEMPERATURE,
    TIME,
    WORK_KEY,
)

_VERSION_COLUMNS = (SOURCE, SHA256, SOURCE_KEY)
_MEDIA_COLUMNS = (
    *_VERSION_COLUMNS,
    *SIZE,
    PIXEL_SIZE,
    PIXEL_ASPECT,
    Column("overlays", pl.List(pl.List(INTEGER)), "Data and scale bars: top, left, bottom, right"),
    Column("notes", pl.List(TEXT), "What the reader has to tell"),
    Column("reader_version", INTEGER, "Hash of the code that read it; else it is read again", True),
)

STUDIES = Table(
    "bronze.studies",
    "study",
    (),
    (Column("folder", TEXT, "The folder that holds this name"),),
)

SOURCES = Table(
    "bronze.sources",
    "version of a file",
    ("source_key",),
    (
        *_VERSION_COLUMNS,
        Column("size_bytes", INTEGER, "Size of the object", minimum=0),
        Column("ingested_at", TIMESTAMP, "When it came in"),
    ),
)

VIDEOS = Table(
    "bronze.videos",
    "version of a video, stack or sequence",
    ("source_key",),
    (
        *_MEDIA_COLUMNS,
        Column("frames", INTEGER, "Number of frames", minimum=1),
        Column("sequence", BOOLEAN, "The object is a JSON list of the hashes of a folder's stills"),
        Column("clock", TEXT, "Origin of the times", allowed=("timestamps", "tags", "none")),
        Column("complete", BOOLEAN, "False if the file is cut short"),
    ),
)

FRAMES = Table(
    "bronze.frames",
    "frame",
    ("source_key", "frame"),
    (
        *_VERSION_COLUMNS,
        FRAME,
        TIME,
        Column("tag_time_s", FLOAT, "The frame's own stamp in the tags, not from 0", True),
        Column("overlay_time_s", FLOAT, "The clock in the image, as displayed", True),
        Column(
            "overlay_time_status",
            TEXT,
            "How `overlay_time_s` was obtained; null if the image has no running clock. "
            "`ambiguous`: read as mm:ss, but it may be hh:mm",
            True,
            allowed=("read", "ambiguous", "interpolated", "frozen", "uncertain", "unreliable"),
        ),
        Column("overlay_temperature_c", FLOAT, "The temperature in the image", True, -273.15),
        Column("scale_bar_um", FLOAT, "The label of the scale bar", True, 1e-12),
        Column("scale_bar_px", FLOAT, "The length of the scale bar", True, 1),
    ),
    (Rule("time never runs backwards", pl.col("time_s").diff().over("source_key"), minimum=0),),
)

MICROGRAPHS = Table("bronze.micrographs", "version of a still", ("source_key",), _MEDIA_COLUMNS)

LABELS = Table(
    "bronze.labels",
    "label in use",
    ("source", "frame"),
    (
        SOURCE,
        Column("frame", INTEGER, "Frame number; null for a still", True, 0),
        Column("label_file", TEXT, "Path of the label file inside the study"),
        Column("label_sha256", TEXT, "Hash of the label file's bytes"),
    ),
)

SAMPLES = Table(
    "bronze.samples",
    "row of the sample sheet",
    ("source",),
    (
        SOURCE,
        PIXEL_SIZE,
        Column("frame_interval_s", FLOAT, "Time between frames", True, 0),
        TEMPERATURE,
        SERIES,
        Column("specimen", TEXT, "The specimen that the file shows", True),
        Column("cells", TEXT, "The whole row, as JSON"),
    ),
)

REJECTS = Table(
    "bronze.rejects",
    "file refused",
    ("work_key", "source"),
    (
        SOURCE,
        Column("reason", TEXT, "The cause and the remedy"),
        Column(
            "stage",
            TEXT,
            "Where it was refused",
            allowed=("store", "read", "label", "measure", "publish"),
        ),
        WORK_KEY,
    ),
)
