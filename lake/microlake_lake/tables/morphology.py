"""Gold tables of each phase's region size, mean free path and banding."""

from collections.abc import Iterator

import polars as pl

from microlake_lake.declaration import FLOAT, INTEGER, TEXT, Column, Rule, Table
from microlake_lake.tables.common import LINEAGE, PHASE, SOURCE, SOURCE_LINEAGE

_SPECIMEN = Column("specimen", TEXT, "As in `gold.results`")
# Each quantity's first column. A length has a second one, in µm.
_QUANTITIES = {
    name: Column(name + unit, FLOAT, description, True, minimum, maximum)
    for name, unit, description, minimum, maximum in (
        ("mean_intercept", "_px", "Mean chord through the phase, in pixel heights", 0, None),
        ("equivalent_diameter", "_px", "Mean diameter of the regions, edge-corrected", 0, None),
        ("mean_free_path", "_px", "Mean distance from the phase to itself, edge to edge", 0, None),
        ("anisotropy_index", "", "Intercepts across the bands over those along them", 1, None),
        ("degree_of_orientation", "", "0 without orientation, 1 for straight bands", 0, 1),
        ("band_direction", "_deg", "Counterclockwise from the horizontal", 0, 180),
        ("band_spacing", "_px", "Mean distance between bands, centre to centre", 0, None),
    )
}
_REASON_RULE = Rule(
    "a missing value has a reason",
    pl.all_horizontal(
        pl.col(column.name).is_not_null() | pl.col(f"{name}_reason").is_not_null()
        for name, column in _QUANTITIES.items()
    ),
    minimum=1,
)


def _iter_columns(has_intervals: bool) -> Iterator[Column]:
    for name, first in _QUANTITIES.items():
        values = [first]
        if first.name.endswith("_px"):
            values += [Column(f"{name}_um", FLOAT, "The same; null without a pixel size", True, 0)]
        for column in values:
            yield column
            if has_intervals:
                ci95_name = column.name.replace(name, f"{name}_ci95")
                yield Column(ci95_name, FLOAT, "Half-width of its 95% interval", True, 0)
        subject = "it or its interval is null, or omits fields" if has_intervals else "it is null"
        yield Column(f"{name}_reason", TEXT, f"Why {subject}", True)


FIELD_MORPHOLOGY = Table(
    "gold.field_morphology",
    "field and phase",
    ("source", "phase"),
    (SOURCE, _SPECIMEN, PHASE, *_iter_columns(has_intervals=False), *SOURCE_LINEAGE),
    (_REASON_RULE,),
)

SPECIMEN_MORPHOLOGY = Table(
    "gold.specimen_morphology",
    "specimen and phase, with the means of `gold.field_morphology`",
    ("specimen", "phase"),
    (
        _SPECIMEN,
        PHASE,
        Column("fields", INTEGER, "Included, unflagged fields; copies count once", minimum=0),
        *_iter_columns(has_intervals=True),
        *LINEAGE,
    ),
    (_REASON_RULE,),
)
