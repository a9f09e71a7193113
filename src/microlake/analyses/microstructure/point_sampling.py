"""Draw a batch of points for each specimen, and write the table and the page to count them in."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from PIL import Image

from microlake.analyses.inputs import SuggestionInputs
from microlake.analyses.microstructure import counting
from microlake.analyses.microstructure.counting import Field
from microlake.errors import UsageError
from microlake.formats.labels.points import NO_PHASE_ANSWER, compute_image_key, format_boxes
from microlake.formats.sheets.writers import write_csv
from microlake.microstructure.counting import sampling
from microlake.reports.counting import render_count_page, restore_colour
from microlake.results import suggestions
from microlake.results.output_record import choose_file_stems
from microlake.results.reader import StudyResults
from microlake.sources import SourceInfo, open_source
from microlake_lake.tables import silver

_INSTRUCTIONS = (
    "Open count.html in a browser. Name the phase at the centre of each crosshair, in order,\n"
    "then press Save. Or fill in the column `phase` of points.csv, with one of:\n"
    "  {phases}, {no_phase} (resin, a pore or a scratch), ? (cannot tell)\n"
    "Save the table as labels/points.csv in the study, and run again. It includes the points\n"
    "that are there now, so it replaces that file. Keep every row and column.\n"
)


def write_point_count(inputs: SuggestionInputs, directory: Path) -> str:
    """Write the earlier points and `inputs.count` new ones per specimen."""
    study, rng = inputs.study, np.random.default_rng()
    phases = StudyResults(study.name).card.phases
    if not (fields_by_specimen := counting.list_fields(study)):
        raise UsageError(f"{study.name!r} has no field to count: all are excluded or rejected.")
    points = _fill_batch_columns(counting.read_counted_points(study), inputs.sources)
    for fields in fields_by_specimen.values():
        points = _append_batch(inputs, fields, len(phases), points, rng)
    table = points.select(
        "point",
        pl.col("source").alias("file"),
        "x_px",
        "y_px",
        phase="answer",
        weight=pl.col("weight").round_sig_figs(6),
        batch_end="batch_end",
        image="image_key",
        ignored=pl.Series(
            [format_boxes(boxes) or None for boxes in points["ignored"]], dtype=pl.String
        ),
    )
    write_csv(table, suggestions.prepare_path(directory, "points.csv"))
    fields = [field for fields in fields_by_specimen.values() for field in fields]
    image_paths = _write_images(inputs.sources, fields, directory)
    page = render_count_page(study.name, table, image_paths, phases, NO_PHASE_ANSWER)
    (directory / "count.html").write_text(page, encoding="utf-8")
    return _INSTRUCTIONS.format(phases=", ".join(phases), no_phase=NO_PHASE_ANSWER)


def _fill_batch_columns(points: pl.DataFrame, sources: Mapping[str, SourceInfo]) -> pl.DataFrame:
    """Give the points of a uniform count the columns of a batch, so that it can be extended."""
    keys = {name: compute_image_key(info.source.sha256) for name, info in sources.items()}
    return points.with_columns(
        pl.col("weight").fill_null(1),
        pl.col("batch_end").fill_null(pl.col("point").max()),
        pl.col("image_key").fill_null(pl.col("source").replace_strict(keys, default="unknown")),
    )


def _append_batch(
    inputs: SuggestionInputs,
    fields: Sequence[Field],
    phase_count: int,
    points: pl.DataFrame,
    rng: np.random.Generator,
) -> pl.DataFrame:
    """Return `points` with a new batch for the specimen that has `fields`."""
    shares, point_counts = [], []
    # The maps are read twice, since a specimen's maps may not fit in memory together.
    for field, phase_map in zip(fields, counting.iter_maps(inputs.study, fields), strict=True):
        strata = sampling.assign_strata(phase_map)
        shares.append(sampling.measure_strata(strata, phase_count))
        point_counts.append(len(counting.select_valid_points(points, field, strata)))
    phase_shares = np.mean(shares, axis=0).reshape(phase_count, -1).sum(axis=1)
    field_indices = sampling.assign_fields(np.array(point_counts), inputs.count, rng)
    numbers = np.arange(1, inputs.count + 1) + (points["point"][-1] if len(points) else 0)
    batches = []
    for index, phase_map in enumerate(counting.iter_maps(inputs.study, fields)):
        info, field_numbers = (
            inputs.sources[fields[index].sources[0]],
            numbers[field_indices == index],
        )
        strata, ignored = sampling.assign_strata(phase_map), info.build_exclusion_mask()
        y_px, x_px, weights = sampling.draw_points(
            strata, ignored, phase_shares, len(field_numbers), rng
        )
        columns: dict[str, Any] = {"point": field_numbers, "x_px": x_px, "y_px": y_px}
        batches.append(
            silver.POINTS.from_columns(
                columns | {"weight": weights},
                source=info.source.name,
                batch_end=int(numbers[-1]),
                image_key=compute_image_key(info.source.sha256),
                ignored=[list(box) for box in info.excluded_boxes],
            )
        )
    return pl.concat([points, *batches]).sort("point")


def _write_images(
    sources: Mapping[str, SourceInfo], fields: Sequence[Field], directory: Path
) -> dict[str, str]:
    """Write each field, and return its path within `directory` by image key."""
    stems, paths = choose_file_stems(sources), {}
    for field in fields:
        with open_source(sources[field.sources[0]].source) as media:
            image = restore_colour(media.read_still(), media.read_chroma())
        path = paths[compute_image_key(field.sha256)] = f"pictures/{stems[field.sources[0]]}.png"
        Image.fromarray(image).save(suggestions.prepare_path(directory, path), compress_level=1)
    return paths
