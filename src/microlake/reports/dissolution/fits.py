"""Queries and formats for the kinetics tables, which the headline and the sections share."""

from dataclasses import dataclass

import polars as pl

from microlake.kinetics.arrhenius import explain_unsupported_energy
from microlake.kinetics.pooling import PRIMARY_LAW, annotate_fits, annotate_runs, choose_rate_column
from microlake.reports.blocks import Column
from microlake.reports.formatting import DASH, format_interval
from microlake.reports.tables import Row, Tables


@dataclass(frozen=True)
class Quantity:
    """A column of a kinetics table that has 95% limits."""

    stem: str
    suffix: str
    name: str
    symbol: str
    unit: str

    @property
    def column(self) -> str:
        return self.stem + self.suffix

    @property
    def title(self) -> str:
        return f"{self.name[0].upper()}{self.name[1:]} ({self.unit})"

    def get_interval(self, row: Row) -> tuple[float | None, float | None, float | None]:
        value, low, high = (row[self.stem + infix + self.suffix] for infix in ("", "_low", "_high"))
        return value, low, high

    def build_column(self) -> Column:
        return Column(self.title, lambda row: format_interval(*self.get_interval(row)))


DIFFUSIVITY = Quantity("diffusivity", "_m2_s", "diffusivity", "D", "m²/s")
KD = Quantity("kd", "_m2_s", "product kD", "kD", "m²/s")
DURATION = Quantity("dissolution_time", "_s", "dissolution time", "τ", "s")
ENERGY = Quantity("activation_energy", "_kj_mol", "activation energy", "Q", "kJ/mol")
# In order of preference.
RATES = (DIFFUSIVITY, KD, Quantity("rate_constant", "", "rate constant", "", ""))


def get_fits(tables: Tables) -> pl.DataFrame:
    """Return the kinetics table, with each run's series, temperature and status."""
    fits = annotate_fits(tables["dissolution_kinetics"], annotate_runs(tables["results"]))
    return fits.sort("series", "group_temperature_c", "source", maintain_order=True)


def explain_missing_energy(fits: pl.DataFrame) -> str:
    """Return why the `fits` of one series give no activation energy, or "" if they give one."""
    runs = fits.filter("is_counted", law=PRIMARY_LAW)
    rates = runs[choose_rate_column(runs)].to_numpy()
    reason = explain_unsupported_energy(runs["temperature_c"].to_numpy(), rates)
    return f"No activation energy is given: {reason}." if reason else ""


def describe_k_dependence(fits: pl.DataFrame) -> str:
    """Return a sentence if the slope of one series' Arrhenius line is that of kD, or else ""."""
    runs = fits.filter("is_counted", law=PRIMARY_LAW).drop_nulls(["temperature_c", "kd_m2_s"])
    distinct_count = runs["k"].drop_nulls().n_unique()
    cause = "One k is given for all temperatures" if distinct_count else "No k is given"
    return f"{cause}, so Q includes the temperature dependence of k." * (distinct_count < 2)


def format_celsius(temperature_c: float | None, default: str = DASH) -> str:
    return default if temperature_c is None else f"{temperature_c:g} °C"


def format_law(law: str) -> str:
    return law.replace("_", " ").replace("stefan", "Stefan")
