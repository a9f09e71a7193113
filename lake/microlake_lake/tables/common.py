"""Columns that several tables share, so that one quantity has one name."""

from microlake_lake.declaration import BOOLEAN, FLOAT, INTEGER, TEXT, Column

SOURCE = Column("source", TEXT, "Path of the file, or sequence folder, inside the study")
SHA256 = Column("sha256", TEXT, "Hash of the source's bytes, which are kept in `lake/objects`")
SOURCE_KEY = Column("source_key", TEXT, "Hash of `source` and `sha256`: one version of a file")
WORK_KEY = Column("work_key", TEXT, "Hash of everything that the work depended on")
FRAME = Column("frame", INTEGER, "Frame number, from 0", minimum=0)
TIME = Column("time_s", FLOAT, "Time on the video's clock; null without a time base", True, 0)
PIXEL_SIZE = Column("pixel_size_um", FLOAT, "Height of a pixel; null if unknown", True, 1e-12)
PIXEL_ASPECT = Column("pixel_aspect", FLOAT, "A pixel's width over its height", minimum=1e-3)
TEMPERATURE = Column("temperature_c", FLOAT, "Temperature of the run", True, -273.15)
SERIES = Column("series", TEXT, "One slag and one solid; series are never pooled", True)
SEGMENT = Column("segment", INTEGER, "Number of the segment in its field", minimum=0)
PHASE = Column("phase", TEXT, "Name of the phase")

SIZE = (
    Column("height_px", INTEGER, "Rows", minimum=1),
    Column("width_px", INTEGER, "Columns", minimum=1),
)
CENTRE = (
    Column("centre_x_px", FLOAT, "Centre, from the left edge", True),
    Column("centre_y_px", FLOAT, "Centre, from the top edge", True),
)
SHAPE = (
    *CENTRE,
    Column("perimeter_px", FLOAT, "Length of the outline", True, 0),
    Column("circularity", FLOAT, "4π area / perimeter²; 1 for a disc", True, 0),
    Column("aspect_ratio", FLOAT, "Long axis over short axis", True, 0),
    Column("solidity", FLOAT, "Area over the area of the convex hull", True, 0),
    Column("confidence", FLOAT, "How sure the model is of the outline", True, 0, 1),
    Column("touches_border", BOOLEAN, "Cut by the edge or by an excluded area", True),
)
MODEL = (
    Column("model_name", TEXT, "Registered name of the model, or `starter`"),
    Column("model_version", TEXT, "Its version in MLflow; for the starter, the hash of its files"),
)
LINEAGE = (
    *MODEL,
    Column("settings_key", TEXT, "Hash of the `settings` in `gold.results` or `gold.studies`"),
    Column("flow_run_id", TEXT, "The Prefect flow run that wrote the row"),
)
# Every gold row about one source carries these.
SOURCE_LINEAGE = (SHA256, *LINEAGE)
