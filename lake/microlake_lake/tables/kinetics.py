"""Gold tables of kinetics: fitted laws, aligned mean curves and activation energies."""

import polars as pl

from microlake_lake.declaration import BOOLEAN, FLOAT, INTEGER, TEXT, Column, Table
from microlake_lake.tables.common import LINEAGE, SERIES, SOURCE, SOURCE_LINEAGE, TEMPERATURE

_LAW = Column("law", TEXT, "The kinetic law")


def _declare_estimate(
    stem: str, unit: str, description: str, minimum: float | None = 0
) -> list[Column]:
    return [
        Column(f"{stem}{unit}", FLOAT, description, True, minimum),
        Column(f"{stem}_low{unit}", FLOAT, "Its lower 95% limit", True, minimum),
        Column(f"{stem}_high{unit}", FLOAT, "Its upper 95% limit", True, minimum),
    ]


DISSOLUTION_KINETICS = Table(
    "gold.dissolution_kinetics",
    "video and law",
    ("source", "law"),
    (
        SOURCE,
        _LAW,
        SERIES,
        TEMPERATURE,
        # The summary stage sets these four, since they depend on the other runs.
        Column("flagged", BOOLEAN, "The run may be wrong, as in `gold.results`", True),
        Column("exclude", BOOLEAN, "The user excluded the run, as in `gold.results`", True),
        Column("copy_of", TEXT, "The source with the same SHA-256 that counts instead", True),
        Column("flags", pl.List(TEXT), "Each flag's cause and remedy", True),
        *_declare_estimate(
            "dissolution_time", "_s", "From `start_s` until the fitted diameter is 0"
        ),
        *_declare_estimate("diffusivity", "_m2_s", "D; needs k, a pixel size and a time base"),
        *_declare_estimate("kd", "_m2_s", "The product kD"),
        *_declare_estimate("rate_constant", "", "R0/τ or R0^1.5/τ, for the laws without a D"),
        Column("rate_constant_unit", TEXT, "Its unit", True),
        Column("initial_diameter_um", FLOAT, "Fitted diameter at `start_s`", True, 0),
        Column("initial_diameter_px", FLOAT, "The same", True, 0),
        Column("start_s", FLOAT, "The start that the fit counts from", True),
        Column("start_detected", BOOLEAN, "False if the start was given", True),
        Column("k", FLOAT, "B ρ_slag/ρ_solid", True, 0),
        Column("density_ratio", FLOAT, "ρ_solid/ρ_slag, where both were given", True, 0),
        Column("assumptions", TEXT, "The definition of k, and what was assumed", True),
        Column("rms_residual_um", FLOAT, "Weighted root mean square residual", True, 0),
        Column("rms_residual_percent", FLOAT, "The same, of the largest diameter", True, 0),
        Column("frames_used", INTEGER, "Frames in the fit", minimum=0),
        Column("best_fit", BOOLEAN, "The law with the least residual; no proof of a mechanism"),
        Column("note", TEXT, "Why values are missing or doubtful", True),
        Column("clock", TEXT, "Origin of the times, as in `gold.results`"),
        Column("duration_s", FLOAT, "The length of the video that its clock implies", True, 0),
        *SOURCE_LINEAGE,
    ),
)

DISSOLUTION_SUMMARY = Table(
    "gold.dissolution_summary",
    "series, temperature and aligned time",
    ("series", "temperature_c", "aligned_time_s"),
    (
        SERIES,
        TEMPERATURE,
        Column("aligned_time_s", FLOAT, "Time since the curve passed `kinetics.align_um`"),
        Column("mean_diameter_um", FLOAT, "Mean of the smooth curves", True, 0),
        Column("standard_deviation_um", FLOAT, "Between them; null for one", True, 0),
        Column("n", INTEGER, "Runs: no flagged, excluded or duplicate ones", minimum=0),
        *LINEAGE,
    ),
)

ACTIVATION_ENERGIES = Table(
    "gold.activation_energies",
    "series and law",
    ("series", "law"),
    (
        SERIES,
        _LAW,
        *_declare_estimate("activation_energy", "_kj_mol", "Q of the Arrhenius fit", None),
        Column(
            "quantity",
            TEXT,
            "The column of `gold.dissolution_kinetics` that was fitted",
            allowed=("diffusivity_m2_s", "kd_m2_s", "rate_constant"),
        ),
        Column("prefactor", FLOAT, "In the unit of that quantity", True, 0),
        Column("runs", INTEGER, "Independent, unflagged runs in the fit", minimum=2),
        Column("temperatures", INTEGER, "Groups of temperatures, each within 4 K", minimum=2),
        *LINEAGE,
    ),
)
