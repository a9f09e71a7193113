"""The results that compare runs: repeat flags, aligned mean curves and activation energies."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import polars as pl

from microlake.kinetics.alignment import average_aligned_curves
from microlake.kinetics.pooling import (
    PRIMARY_LAW,
    annotate_fits,
    annotate_runs,
    list_activation_energies,
)
from microlake.kinetics.repeats import check_repeats
from microlake_configs.study import Study
from microlake_lake import delta
from microlake_lake.declaration import RowData, Table
from microlake_lake.tables import gold, kinetics


def summarize_runs(study: Study[Any]) -> dict[Table, RowData | pl.DataFrame]:
    """Repeat flags are recomputed, so that one clears when its cause is gone."""
    stored_results = delta.read_table(gold.RESULTS, study.name)
    stored_fits = delta.read_table(kinetics.DISSOLUTION_KINETICS, study.name)
    unflagged = _set_repeat_flags(stored_results, {})
    results = _set_repeat_flags(
        unflagged, _find_repeat_flags(annotate_runs(unflagged), stored_fits)
    )
    runs = annotate_runs(results)
    fits = annotate_fits(stored_fits, runs).select(stored_fits.columns)
    tables: dict[Table, RowData | pl.DataFrame] = {}
    if not fits.equals(stored_fits):
        tables[kinetics.DISSOLUTION_KINETICS] = fits
    if not results.equals(stored_results):
        tables[gold.RESULTS] = results
    tables[kinetics.DISSOLUTION_SUMMARY] = list(_average_curves(study, runs))
    tables[kinetics.ACTIVATION_ENERGIES] = list(list_activation_energies(fits, results))
    return tables


def _average_curves(study: Study[Any], runs: pl.DataFrame) -> Iterator[dict[str, Any]]:
    columns = ["source", "frame", "time_s", "diameter_smooth_um"]
    curves = delta.read_table(gold.DISSOLUTION_CURVES, study.name, columns)
    by_source, repeats = curves.partition_by("source", as_dict=True), defaultdict(list)
    for run in runs.filter("is_counted").to_dicts():
        curve = by_source[run["source"],]
        pair = curve["time_s"].to_numpy(), curve["diameter_smooth_um"].to_numpy()
        repeats[run["series"], run["group_temperature_c"]].append(pair)
    for (series, temperature_c), pairs in repeats.items():
        for row in pl.DataFrame(
            average_aligned_curves(pairs, study.settings.kinetics.align_um)
        ).to_dicts():
            yield row | {"series": series, "temperature_c": temperature_c}


def _find_repeat_flags(runs: pl.DataFrame, fits: pl.DataFrame) -> dict[str, str]:
    flags = dict(_check_copies(runs))
    # kD needs no k, and repeats have the same k.
    repeats = annotate_fits(fits, runs).filter(
        "is_counted", ~pl.col("source").is_in(list(flags)), pl.col("kd_m2_s") > 0, law=PRIMARY_LAW
    )
    for group in repeats.drop_nulls("temperature_c").partition_by("series", "group_temperature_c"):
        flags |= check_repeats(dict(group.select("source", "kd_m2_s").iter_rows()))
    copies = runs.filter(pl.col("copy_of").is_in(list(flags))).select("source", "copy_of")
    return flags | {source: flags[original] for source, original in copies.iter_rows()}


def _check_copies(runs: pl.DataFrame) -> Iterator[tuple[str, str]]:
    candidates = runs.filter(~pl.col("exclude")).drop_nulls("temperature_c")
    for copies in candidates.partition_by("series", "sha256"):
        if copies["group_temperature_c"].n_unique() > 1:
            pairs = copies.select("source", "temperature_c").iter_rows()
            names = ", ".join(f"{source} ({value:g} °C)" for source, value in pairs)
            flag = (
                f"These are copies of one video, but have different temperatures: {names}. "
                "Remove the wrong one, or set exclude for it."
            )
            yield from ((source, flag) for source in copies["source"])


def _set_repeat_flags(results: pl.DataFrame, flags: dict[str, str]) -> pl.DataFrame:
    rows = (_set_repeat_flag(row, flags.get(row["source"])) for row in results.to_dicts())
    return gold.RESULTS.from_rows(rows)


def _set_repeat_flag(row: dict[str, Any], flag: str | None) -> dict[str, Any]:
    """The repeat flag is the last item of `flags` and the end of `notes`."""
    previous = row["repeat_flag"]
    flags = [text for text in (*row["flags"], flag) if text and text != previous]
    notes = (row["notes"] or "").removesuffix(previous or "").rstrip()
    return row | {
        "repeat_flag": flag,
        "flags": flags,
        "flagged": bool(flags),
        "notes": " ".join(filter(None, [notes, flag])) or None,
    }
