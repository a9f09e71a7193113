"""Selection of the runs in means and activation energies, for the summary stage and the report."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
import polars as pl

from microlake.kinetics.arrhenius import explain_unsupported_energy, fit_arrhenius
from microlake.kinetics.repeats import group_temperatures

# Results are quoted under the conventional law, so that videos are comparable.
PRIMARY_LAW = "invariant_field"
_RATE_COLUMNS = ("diffusivity_m2_s", "kd_m2_s", "rate_constant")


def annotate_runs(results: pl.DataFrame) -> pl.DataFrame:
    """Add `copy_of`, `group_temperature_c` and `is_counted` to rows of gold.results.

    Of duplicate videos in a series (same SHA-256), the usable one with the shortest name counts.
    """
    # A repeat flag applies to all copies alike, so it must not change which one is the original.
    has_run_flag = pl.col("flags").list.len() > pl.col("repeat_flag").is_not_null()
    source, temperature_c = pl.col("source"), pl.col("temperature_c")
    priority = ("exclude", has_run_flag, temperature_c.is_null(), source.str.len_chars(), source)
    original = source.sort_by(priority).first().over("series", "sha256")
    grouped_c = np.full(results.height, np.nan)
    for series in results["series"].unique():
        is_member = results["series"].eq_missing(series)
        members_c = results["temperature_c"].filter(is_member).to_numpy()
        grouped_c[is_member.to_numpy()] = group_temperatures(members_c)
    return results.with_columns(
        copy_of=pl.when(original != source).then(original),
        group_temperature_c=pl.Series(grouped_c).fill_nan(None),
        is_counted=~pl.col("flagged") & ~pl.col("exclude") & (original == source),
    )


def annotate_fits(fits: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    """Join `fits`, rows of gold.dissolution_kinetics, with `runs` from `annotate_runs`."""
    run_columns = ["series", "temperature_c", "flagged", "flags", "exclude", "copy_of"]
    annotations = runs.select("source", *run_columns, "group_temperature_c", "is_counted")
    return fits.drop(run_columns).join(annotations, on="source", maintain_order="left")


def choose_rate_column(fits: pl.DataFrame) -> str:
    """Return the name of the most informative non-null rate column in `fits`, all of one law."""
    return next((name for name in _RATE_COLUMNS if fits[name].count()), _RATE_COLUMNS[-1])


def list_activation_energies(
    fits: pl.DataFrame, results: pl.DataFrame
) -> Iterator[dict[str, object]]:
    """Yield a row of gold.activation_energies for each series and law whose runs support one."""
    counted_fits = annotate_fits(fits, annotate_runs(results)).filter("is_counted")
    for (series, law), runs in counted_fits.partition_by("series", "law", as_dict=True).items():
        quantity = choose_rate_column(runs)
        runs = runs.drop_nulls(["temperature_c", quantity])
        points = runs["temperature_c"].to_numpy(), runs[quantity].to_numpy()
        if not explain_unsupported_energy(*points) and (fit := fit_arrhenius(*points)):
            row = asdict(fit) | {"temperatures": runs["group_temperature_c"].n_unique()}
            yield row | {"series": series, "law": law, "quantity": quantity}
