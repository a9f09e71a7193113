"""The rows of gold.field_morphology and gold.specimen_morphology."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from microlake.analyses.inputs import PublishInputs
from microlake.arrays import PhaseMap
from microlake.formats.labels.masks import decode_mask
from microlake.jobs import PublishJob
from microlake.microstructure.morphology.estimates import (
    DIRECTION,
    LENGTHS,
    QUANTITIES,
    Estimate,
    get_unit_suffix,
)
from microlake.microstructure.morphology.fields import measure_phase
from microlake.microstructure.morphology.specimens import average_estimates
from microlake_configs.study import Study
from microlake_lake import delta
from microlake_lake.tables import gold, silver
from microlake_lake.tables.morphology import FIELD_MORPHOLOGY

# The largest ratio of two pixel sizes whose lengths in pixels are averaged.
_MAX_PIXEL_SIZE_RATIO = 1.01
_NO_PIXEL_SIZE = "A field has no pixel size. Set `pixel_size_um`."
_PIXEL_SIZES_DIFFER = "The pixel sizes differ, so the mean is only in µm."


def build_field_rows(
    job: PublishJob, inputs: PublishInputs, manual_map: PhaseMap | None = None
) -> Iterator[dict[str, Any]]:
    """Yield a row per phase, from `manual_map` or else from the model's map."""
    info, phase_map = job.info, manual_map
    if phase_map is None:
        phase_map = decode_mask(inputs.read_rows(silver.MAPS, job, "map")["map"][0])
    for index, phase in enumerate(inputs.card.phases):
        row: dict[str, Any] = {"specimen": info.specimen, "phase": phase}
        for name, estimate in measure_phase(phase_map, index, info.pixel_aspect).items():
            row |= {name + get_unit_suffix(name): estimate.value, f"{name}_reason": estimate.reason}
            if name in LENGTHS and estimate.value is not None and info.pixel_size_um:
                row[f"{name}_um"] = estimate.value * info.pixel_size_um
        yield row


def build_specimen_rows(study: Study[Any], phases: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yield a row per specimen and phase. Copies count once: they would narrow the interval."""
    columns = ["source", "flagged", "exclude", "pixel_size_um"]
    results = delta.read_table(gold.RESULTS, study.name, columns)
    manual = delta.read_table(gold.PHASE_FRACTIONS, study.name, ["source"], status=["manual"])
    fields = (
        delta.read_table(FIELD_MORPHOLOGY, study.name)
        .join(results.filter(exclude=False, flagged=False), on="source")
        # A copy that has labels is preferred.
        .sort(~pl.col("source").is_in(manual["source"].to_list()), "source")
        .unique(["specimen", "phase", "sha256"], keep="first", maintain_order=True)
    )
    groups = fields.partition_by("specimen", "phase", as_dict=True)
    included = (source for source, sample in study.samples.items() if not sample.exclude)
    for specimen in sorted(set(map(study.get_specimen, included))):
        for phase in phases:
            means = average_fields(groups.get((specimen, phase), fields.clear()))
            yield {"specimen": specimen, "phase": phase} | means


def average_fields(fields: pl.DataFrame) -> dict[str, Any]:
    """Return the means of `fields`: rows of gold.field_morphology with their `pixel_size_um`."""
    sizes_um = fields["pixel_size_um"].drop_nulls().to_list()
    is_same_scale = not sizes_um or (
        len(sizes_um) == fields.height and max(sizes_um) <= _MAX_PIXEL_SIZE_RATIO * min(sizes_um)
    )
    row: dict[str, Any] = {"fields": fields.height}
    for name in QUANTITIES:
        if name in LENGTHS and not is_same_scale:
            row |= _average_column(fields, name, "_um")
            row[f"{name}_reason"] = f"{row[f'{name}_reason'] or ''} {_PIXEL_SIZES_DIFFER}".strip()
            continue
        if name in LENGTHS and sizes_um:
            row |= _average_column(fields, name, "_um")
        row |= _average_column(fields, name, get_unit_suffix(name))
    return row


def _average_column(fields: pl.DataFrame, name: str, suffix: str) -> dict[str, Any]:
    estimates = [
        Estimate(value, reason or (_NO_PIXEL_SIZE if value is None else None))
        for value, reason in fields[name + suffix, f"{name}_reason"].iter_rows()
    ]
    mean = average_estimates(estimates, is_direction=name == DIRECTION)
    return {
        name + suffix: mean.value,
        f"{name}_ci95{suffix}": mean.ci95,
        f"{name}_reason": mean.reason,
    }
