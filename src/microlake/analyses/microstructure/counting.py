"""Phase fractions from silver.points and the current maps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any

import numpy as np
import polars as pl

from microlake.arrays import Integers, PhaseMap
from microlake.formats.labels.masks import decode_mask
from microlake.formats.labels.points import NO_PHASE_ANSWER, compute_image_key
from microlake.microstructure.counting import estimator
from microlake.microstructure.counting.estimator import NO_PHASE, SKIPPED, Count, CountEstimate
from microlake.microstructure.counting.sampling import assign_strata, measure_strata
from microlake.results.outcome import format_names
from microlake_configs.study import Study
from microlake_lake import delta
from microlake_lake.tables import gold, silver

__all__ = ["CountEstimate", "estimate_counts"]

_MAPS_PER_READ = 64
_MIN_POINT_COUNT = 20
# Above this, a field's weight in the mean depends noticeably on how much of it is specimen.
_MAX_NO_PHASE_SHARE = 0.15
_REMEDY = "Count more points from `microlake suggest --points`."


@dataclass(frozen=True)
class Field:
    """An included, measured image."""

    # The first source with these bytes in the specimen, then its copies.
    sources: list[str]
    sha256: str
    measurement_key: str


def estimate_counts(
    study: Study[Any], phases: Sequence[str]
) -> dict[tuple[str, str], CountEstimate]:
    """Return an estimate by specimen and phase, for the specimens that have an answered point."""
    points, estimates = read_counted_points(study), {}
    if points.is_empty():
        return {}
    for specimen, fields in list_fields(study).items():
        sources = [source for field in fields for source in field.sources]
        if not points.filter(pl.col("source").is_in(sources))["answer"].count():
            continue
        count, stale_sources = _build_count(study, fields, points, phases)
        names = [field.sources[0] for field in fields]
        problem = _find_deleted_rows(points, sources) or _find_problem(count, names, stale_sources)
        for index, phase in enumerate(phases):
            estimate = estimator.estimate_fraction(count, index, names)
            estimates[specimen, phase] = replace(estimate, problem=problem)
    return estimates


def read_counted_points(study: Study[Any]) -> pl.DataFrame:
    return delta.read_table(silver.POINTS, study.name).sort("point")


def list_fields(study: Study[Any]) -> dict[str, list[Field]]:
    """Return the fields of each specimen. Copies count once."""
    columns = ["source", "specimen", "sha256", "measurement_key", "exclude"]
    rows = delta.read_table(gold.RESULTS, study.name, columns).filter(exclude=False).sort("source")
    groups = rows.group_by("specimen", "sha256", maintain_order=True)
    fields: dict[str, list[Field]] = {}
    for specimen, sha256, sources, key in groups.agg(
        "source", pl.col("measurement_key").first()
    ).iter_rows():
        fields.setdefault(specimen, []).append(Field(sources, sha256, key))
    return fields


def iter_maps(study: Study[Any], fields: Sequence[Field]) -> Iterator[PhaseMap]:
    for batch in batched((field.measurement_key for field in fields), _MAPS_PER_READ, strict=False):
        rows = delta.read_table(
            silver.MAPS, study.name, ["work_key", "map"], version=None, work_key=set(batch)
        )
        maps = dict(rows.iter_rows())
        yield from (decode_mask(maps[key]) for key in batch)


def select_valid_points(points: pl.DataFrame, field: Field, strata: Integers) -> pl.DataFrame:
    """Return the points that were drawn from this version of `field`, and from all of its area."""
    points = points.filter(
        pl.col("source").is_in(field.sources),
        pl.col("image_key").fill_null(key := compute_image_key(field.sha256)) == key,
    )
    is_valid = [
        all((strata[top:bottom, left:right] < 0).all() for top, left, bottom, right in boxes)
        for boxes in points["ignored"].to_list()
    ]
    return points.filter(pl.Series(is_valid, dtype=pl.Boolean))


def _build_count(
    study: Study[Any], fields: Sequence[Field], points: pl.DataFrame, phases: Sequence[str]
) -> tuple[Count, set[str]]:
    """Return the specimen's count, and the fields that have points which no longer apply."""
    shares, tables, stale_sources = [], [], set()
    for index, (field, phase_map) in enumerate(zip(fields, iter_maps(study, fields), strict=True)):
        strata = assign_strata(phase_map)
        shares.append(measure_strata(strata, len(phases)))
        rows = select_valid_points(points, field, strata)
        if len(rows) < points["source"].is_in(field.sources).sum():
            stale_sources.add(field.sources[0])
        rows = rows.with_columns(
            field=pl.lit(index),
            stratum=strata[rows["y_px"].to_numpy(), rows["x_px"].to_numpy()],
            weight=(pl.col("weight") / float(np.mean(strata >= 0))).fill_null(1),
        )
        # A uniform count is uniform over the measured area too, so its other points are dropped.
        tables.append(rows.filter((pl.col("stratum") >= 0) | pl.col("batch_end").is_not_null()))
    rows = pl.concat(tables).sort("point")
    planned_count = _count_planned_points(rows, points)
    rows = rows.filter(pl.col("answer").is_not_null().cum_max(reverse=True))
    codes = {NO_PHASE_ANSWER: NO_PHASE} | {phase: index for index, phase in enumerate(phases)}
    answers = np.array([codes.get(answer, SKIPPED) for answer in rows["answer"]], int)
    columns = (column.to_numpy() for column in rows["field", "stratum", "weight"])
    field_indices, point_strata, weights = columns
    count = Count(np.array(shares), field_indices, point_strata, weights, answers, planned_count)
    return count, stale_sources


def _count_planned_points(rows: pl.DataFrame, points: pl.DataFrame) -> int:
    """Return the size of the first batch in `rows`, with any rows cut from its end in `points`."""
    if rows.is_empty() or (batch_end := rows["batch_end"][0]) is None:
        return max(len(rows), 1)
    cut_count = max(batch_end - points.filter(batch_end=batch_end)["point"][-1], 0)
    return len(rows.filter(batch_end=batch_end)) + int(cut_count)


def _find_deleted_rows(points: pl.DataFrame, sources: list[str]) -> str | None:
    """Deleting the points that are hard to name would bias the estimate."""
    batch_ends = points.filter(pl.col("source").is_in(sources))["batch_end"].drop_nulls().unique()
    for batch_end in batch_ends.sort():
        numbers = points.filter(batch_end=batch_end)["point"]
        if len(gaps := numbers.filter(numbers.diff(-1) < -1)):
            return (
                f"The row of point {gaps[0] + 1} was deleted from labels/points.csv. Restore it "
                "from the file that `microlake suggest` wrote."
            )
    return None


def _find_problem(count: Count, sources: list[str], stale_sources: set[str]) -> str | None:
    answered = count.select_points(np.flatnonzero((count.answers != SKIPPED) & (count.strata >= 0)))
    uncounted = [sources[index] for index in np.flatnonzero(answered.count_by_field() == 0)]
    if changed := [source for source in uncounted if source in stale_sources]:
        return (
            f"The image or the ignored area of {format_names(changed)} changed after its points "
            f"were drawn. {_REMEDY}"
        )
    if uncounted:
        return f"No point has been counted in {format_names(uncounted)}. {_REMEDY}"
    if len(answered) < _MIN_POINT_COUNT:
        return f"A count needs {_MIN_POINT_COUNT} points, and this has {len(answered)}. {_REMEDY}"
    if not estimator.is_representative(count):
        return (
            "The counted points are not a random sample of the fields. Restore the columns that "
            "`microlake suggest --points` wrote, or replace labels/points.csv with a new count."
        )
    if (share := estimator.PhaseFit(count, 0).no_phase_share) > _MAX_NO_PHASE_SHARE:
        return (
            f"The count finds no phase in {share:.0%} of the measured area. Exclude those areas "
            "with `ignore`."
        )
    return None
