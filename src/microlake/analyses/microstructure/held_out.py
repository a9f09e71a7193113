"""The fully labelled fields that a model has not learnt from, which measure its error."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import polars as pl

from microlake.formats.labels.masks import decode_mask
from microlake.microstructure.manual import count_confusion
from microlake.microstructure.model_error import ModelError
from microlake.models.versions import LabelledField, ModelCard
from microlake_configs.study import Study
from microlake_lake import delta
from microlake_lake.tables import gold, silver


class HeldOutFields:
    def __init__(self, study: Study[Any], card: ModelCard, manual_sources: Collection[str]) -> None:
        columns = ["source", "sha256", "specimen", "exclude", "measurement_key"]
        results = delta.read_table(gold.RESULTS, study.name, columns)
        self._fields = dict(card.labelled_fields)
        # Without that list, it is unknown which of this study's fields the model has learnt from.
        if card.labelled_fields:
            is_new = pl.col("source").is_in(manual_sources) & ~pl.col("sha256").is_in(
                list(self._fields)
            )
            self._fields |= _iter_new_fields(study, results.filter(is_new), len(card.phases))
        # `specimen` and `exclude` may have changed since the training. An included copy comes last.
        for row in results.sort("exclude", descending=True, maintain_order=True).to_dicts():
            if field := self._fields.get(row["sha256"]):
                self._fields[row["sha256"]] = LabelledField(
                    specimen=row["specimen"], is_excluded=row["exclude"], counts=field["counts"]
                )

    def fit_error(self, phase: int, specimen_hashes: Collection[str]) -> ModelError | None:
        """Return the error to expect on the specimen whose fields have `specimen_hashes`."""
        fields = {
            sha256: field
            for sha256, field in self._fields.items()
            if field["counts"] and not field["is_excluded"]
        }
        if not fields:
            return None
        # What the specimen's own fields have in common is measured, so each of them counts in full.
        units = {
            sha256 if sha256 in specimen_hashes else field["specimen"]
            for sha256, field in fields.items()
        }
        return ModelError.fit(np.array([x["counts"] for x in fields.values()]), phase, len(units))


def _iter_new_fields(
    study: Study[Any], results: pl.DataFrame, phase_count: int
) -> Iterator[tuple[str, LabelledField]]:
    """Compare a locked model's maps with the full labels of the fields in `results`."""
    for row in results.to_dicts():
        masks = delta.read_table(
            silver.TRAINING_EXAMPLES, study.name, ["mask"], source=[row["source"]]
        )
        maps = delta.read_table(silver.MAPS, study.name, ["map"], work_key=[row["measurement_key"]])
        counts = count_confusion(decode_mask(masks.item()), decode_mask(maps.item()), phase_count)
        yield (
            row["sha256"],
            LabelledField(
                specimen=row["specimen"], is_excluded=row["exclude"], counts=counts.tolist()
            ),
        )
