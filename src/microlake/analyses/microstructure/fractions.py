"""The rows of gold.phase_fractions. A fully labelled field uses its labels."""

from dataclasses import dataclass

import numpy as np

from microlake.analyses.inputs import PublishInputs
from microlake.arrays import UNLABELLED, Integers, PhaseMap
from microlake.formats.labels.masks import decode_mask
from microlake.formats.suffixes import SHEET_SUFFIXES, get_suffix
from microlake.jobs import PublishJob
from microlake.microstructure.manual import count_confusion, is_fully_labelled, overlay_labels
from microlake_lake.declaration import RowData
from microlake_lake.tables import bronze, silver


@dataclass(frozen=True, eq=False)
class ManualMap:
    mask: PhaseMap
    # `mask`, with its gaps filled by the model.
    phase_map: PhaseMap


def read_manual_map(job: PublishJob, inputs: PublishInputs) -> ManualMap | None:
    """Return the field's labels if they cover it. A table of grades is too coarse to count."""
    examples = inputs.read_rows(silver.TRAINING_EXAMPLES, job, "mask")
    if examples.is_empty():
        return None
    if get_suffix(inputs.read_rows(bronze.LABELS, job)["label_file"][0]) in SHEET_SUFFIXES:
        return None
    mask = decode_mask(examples["mask"][0])
    predicted = decode_mask(inputs.read_rows(silver.MAPS, job, "map")["map"][0])
    if not is_fully_labelled(count_confusion(mask, predicted, len(inputs.card.phases))):
        return None
    return ManualMap(mask, overlay_labels(mask, predicted))


def build_fraction_rows(
    job: PublishJob, inputs: PublishInputs, manual: ManualMap | None
) -> RowData:
    phases = inputs.card.phases
    model_areas_px = inputs.read_rows(silver.MAPS, job)["class_px"][0].to_numpy()
    areas_px = _count_phases(manual.phase_map, len(phases)) if manual else model_areas_px
    return {
        "specimen": [job.info.specimen] * len(phases),
        "phase": phases,
        "fraction": areas_px / areas_px.sum(),
        "area_px": areas_px,
        "status": ["manual" if manual else "measured"] * len(phases),
        "model_fraction": model_areas_px / model_areas_px.sum(),
        "labelled_px": _count_phases(manual.mask, len(phases)) if manual else [None] * len(phases),
    }


def _count_phases(phase_map: PhaseMap, phase_count: int) -> Integers:
    return np.bincount(phase_map.ravel(), minlength=UNLABELLED)[:phase_count]
