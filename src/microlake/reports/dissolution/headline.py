"""The headline of a dissolution study: rates, activation energies and the best-fitting law."""

from collections import Counter

import numpy as np
import polars as pl

from microlake.kinetics.pooling import PRIMARY_LAW, annotate_runs
from microlake.reports.dissolution.fits import (
    DIFFUSIVITY,
    DURATION,
    ENERGY,
    KD,
    Quantity,
    describe_k_dependence,
    explain_missing_energy,
    format_celsius,
    format_law,
    get_fits,
)
from microlake.reports.formatting import (
    describe_interval,
    format_count,
    format_list,
    format_number,
    format_range,
    lowercase_initial,
)
from microlake.reports.headline import MAX_ITEMS, list_sources
from microlake.reports.tables import Tables, group_rows


def build_headline(tables: Tables) -> list[str]:
    runs = annotate_runs(tables["results"]).filter(exclude=False)
    if not tables["dissolution_curves"]["diameter_px"].fill_null(0).gt(0).any():
        return [f"No particle was found in {format_count(len(runs), 'video')}."]
    if not runs["is_counted"].any():
        subject = "The run is" if len(runs) == 1 else "All runs are"
        return [f"{subject} flagged, so there is no result. Each flag gives a cause and a remedy."]
    copies = runs.filter(flagged=False).drop_nulls("copy_of")
    return [
        *_summarize_counted_runs(tables, int(runs["is_counted"].sum())),
        *list_sources("Flagged, and left out of these results", runs.filter("flagged")["source"]),
        *list_sources("Not counted, being a copy of another video", copies["source"]),
    ]


def _summarize_counted_runs(tables: Tables, video_count: int) -> list[str]:
    fits, videos = get_fits(tables), format_count(video_count, "video")
    fitted = fits.filter("is_counted", pl.col("frames_used") > 0)
    if fitted.is_empty():
        return [f"Diameters were measured in {videos}, but no law could be fitted."]
    by_series = list(group_rows(fitted, "series").items())
    lines = [
        f"Series {series}: {lowercase_initial(line)}" if series else line
        for series, group in by_series[:MAX_ITEMS]
        for line in _describe_series(group, _describe_energy(series, fits, tables))
        if line
    ]
    if len(by_series) > 1:
        lines.insert(0, f"{len(by_series)} series were measured, and each is fitted on its own.")
    if len(by_series) > MAX_ITEMS:
        lines.append(f"{len(by_series) - MAX_ITEMS} more series are in the tables.")
    lines.append(_compare_laws(fitted))
    if unfitted_count := video_count - fitted["source"].n_unique():
        lines.append(f"{unfitted_count} of {videos} could not be fitted.")
    return lines


def _describe_energy(series: str | None, fits: pl.DataFrame, tables: Tables) -> str:
    """Return Q or why there is none, or "" if `series` has only one temperature."""
    is_same_series = pl.col("series").eq_missing(series)
    fits = fits.filter(is_same_series, exclude=False)
    for row in tables["activation_energies"].filter(is_same_series, law=PRIMARY_LAW).to_dicts():
        energy = describe_interval(*ENERGY.get_interval(row), ENERGY.unit)
        sentences = [
            f"The activation energy is {energy}, from {format_count(row['runs'], 'run')}.",
            "Its error is unknown without a third run." * (row["runs"] == 2),
            describe_k_dependence(fits),
        ]
        return " ".join(filter(None, sentences))
    temperatures_c = fits["temperature_c"].drop_nulls().to_numpy()
    is_expected = len(temperatures_c) and np.ptp(temperatures_c) >= 1
    return explain_missing_energy(fits) if is_expected else ""


def _describe_series(fits: pl.DataFrame, energy_line: str) -> list[str]:
    fits = fits.filter(law=PRIMARY_LAW)
    candidates = (DIFFUSIVITY, KD, DURATION)
    quantity = next((quantity for quantity in candidates if fits[quantity.column].count()), None)
    if quantity is None:
        return ["Without a time base, curves are in frames: give frame_interval_s to get rates."]
    values = _describe_values(fits.drop_nulls(quantity.column), quantity)
    lines = [f"The {quantity.name} is {values}, by the {format_law(PRIMARY_LAW)} law.", energy_line]
    if quantity is not DIFFUSIVITY:
        lines.append(f"A diffusivity needs {'k' if quantity is KD else 'a pixel size and k'}.")
    elif missing_count := fits[quantity.column].null_count():
        videos = format_count(missing_count, "video")
        lines.append(f"Not included, for lack of a calibration or k: {videos}.")
    return lines


def _describe_values(fits: pl.DataFrame, quantity: Quantity) -> str:
    """Return the mean of `quantity` at each temperature, or its range if one is unknown."""
    if len(fits) == 1:
        row, unit = fits.row(0, named=True), quantity.unit
        if row["temperature_c"] is not None:
            unit += f" at {format_celsius(row['temperature_c'])}"
        return describe_interval(*quantity.get_interval(row), unit)
    by_temperature = group_rows(fits, "group_temperature_c")
    if None in by_temperature or len(by_temperature) > MAX_ITEMS:
        value_range = format_range(fits[quantity.column].to_list())
        return f"{value_range} {quantity.unit} in {format_count(len(fits), 'video')}"
    means = [
        f"{format_number(group[quantity.column].to_numpy().mean())} {quantity.unit} "
        f"at {format_celsius(temperature_c)}"
        for temperature_c, group in by_temperature.items()
    ]
    return format_list(means) + (" (mean of repeats)" if len(fits) > len(means) else "")


def _compare_laws(fits: pl.DataFrame) -> str:
    counts = Counter(fits.filter("best_fit")["law"])
    law, count = counts.most_common(1)[0]
    proportion = f" in {count} of {counts.total()} videos" if counts.total() > 1 else ""
    line = f"The best-fitting law is {format_law(law)}{proportion}."
    diffusivity, is_primary = pl.col("diffusivity_m2_s"), pl.col("law") == PRIMARY_LAW
    ratio = diffusivity / diffusivity.filter(is_primary).first().over("source")
    ratios = fits.with_columns(ratio=ratio).filter(~is_primary)["ratio"].drop_nulls()
    if ratios.is_empty():
        return line
    low, high = np.percentile(ratios, [0, 100])
    return f"{line} The other laws give {low:.2f} to {high:.2f} times the diffusivity above."
