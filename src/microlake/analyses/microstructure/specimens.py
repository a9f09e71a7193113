"""The rows of gold.specimens, from the phase fractions of each specimen's fields."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from microlake.analyses.microstructure.counting import CountEstimate, estimate_counts
from microlake.analyses.microstructure.held_out import HeldOutFields
from microlake.analyses.microstructure.membership import Membership
from microlake.microstructure.evidence import CountEvidence, MapEvidence
from microlake.microstructure.model_error import ModelError
from microlake.microstructure.recipe import Limit
from microlake.microstructure.specimens import (
    UNMEASURED_ERROR_REASON,
    UNRECORDED_ERROR_REASON,
    Assessment,
    assess_specimen,
)
from microlake.models.versions import ModelCard
from microlake.results.outcome import format_names
from microlake_configs.study import Study
from microlake_lake import delta
from microlake_lake.tables import gold

# More files that may belong to a specimen block its pass without a trial of their effect.
_MAX_CANDIDATES = 20


def assess_specimens(
    study: Study[Any], card: ModelCard, rejected_sources: set[str]
) -> Iterator[dict[str, Any]]:
    """Yield a row per specimen and phase."""
    fields, membership = _read_fields(study), Membership(study)
    held_out = HeldOutFields(study, card, fields.filter("is_manual")["source"].to_list())
    counts = estimate_counts(study, card.phases)
    for index, phase in enumerate(card.phases):
        phase_fields, limit = fields.filter(phase=phase), study.settings.limits.get(phase, Limit())
        for name, sources in sorted(membership.sources.items()):
            own_fields = _drop_copies(phase_fields.filter(specimen=name))
            error = held_out.fit_error(index, set(own_fields["sha256"]))
            rejected = sorted(rejected_sources.intersection(sources))
            count = counts.get((name, phase))
            specimen = _Specimen(name, own_fields, rejected, membership, error, limit, count)
            row = specimen.build_row(phase_fields)
            if not card.labelled_fields:
                row["reason"] = row["reason"].replace(
                    UNMEASURED_ERROR_REASON, UNRECORDED_ERROR_REASON
                )
            yield row | {"phase": phase}


def _read_fields(study: Study[Any]) -> pl.DataFrame:
    """Return the included rows of gold.phase_fractions, with the bounds of manual fields."""
    results = delta.read_table(gold.RESULTS, study.name, ["source", "flagged", "exclude"])
    labelled_px, total_px = pl.col("labelled_px"), pl.col("area_px").sum().over("source")
    return (
        delta.read_table(gold.PHASE_FRACTIONS, study.name)
        .join(results.filter(exclude=False), on="source")
        .with_columns(
            is_manual=pl.col("status") == "manual",
            # The gaps in the labels may hold none of the phase, or nothing else.
            manual_lower=labelled_px / total_px,
            manual_upper=1 - (labelled_px.sum().over("source") - labelled_px) / total_px,
        )
    )


def _drop_copies(fields: pl.DataFrame) -> pl.DataFrame:
    """Keep one field per content, a manual one if possible. Copies would narrow the interval."""
    fields = fields.with_columns(first_copy=pl.col("source").min().over("sha256"))
    return fields.sort(~pl.col("is_manual"), "source").unique("sha256", keep="first").sort("source")


@dataclass(frozen=True, eq=False)
class _Specimen:
    """One phase of one specimen."""

    name: str
    fields: pl.DataFrame
    rejected_sources: list[str]
    membership: Membership
    error: ModelError | None
    limit: Limit
    estimate: CountEstimate | None

    def build_row(self, study_fields: pl.DataFrame) -> dict[str, Any]:
        fields = self.fields.filter(flagged=False)
        count = None
        if self.estimate and fields.height:
            count = CountEvidence.from_estimate(self.estimate, fields["first_copy"].to_list())
        maps, blockers = self._build_evidence(fields), list(self._iter_blockers())
        result = self._assess(maps, count, blockers)
        if result.verdict == "pass" and (blockers := list(self._iter_doubts(study_fields))):
            result = self._assess(maps, count, blockers)
        if result.verdict == "inconclusive" and self.estimate and self.estimate.skipped_count:
            result.reason += (
                f" Points answered with `?` widen the interval: {self.estimate.skipped_count}."
            )
        row = asdict(result) | self.limit.model_dump() | self._describe_model(fields)
        if (worst_index := row.pop("worst_index")) is not None:
            row["worst_field"] = fields["source"][worst_index]
        if result.fields_needed is not None:
            row["fields_to_add"] = max(0, result.fields_needed - fields.height)
        absent_count = len(self.rejected_sources) + len(self.membership.list_missing(self.name))
        return row | {
            "specimen": self.name,
            "fields": self.fields.height,
            "fields_total": self.fields.height + absent_count,
            "fields_flagged": self.fields.height - fields.height,
            "fields_manual": fields["is_manual"].sum(),
            "points": self.estimate and self.estimate.point_count,
            "corrected_fraction": count.mean if count and not self._problem else None,
        }

    @property
    def _problem(self) -> str | None:
        return self.estimate.problem if self.estimate else None

    def _assess(
        self, maps: MapEvidence, count: CountEvidence | None, blockers: list[str]
    ) -> Assessment:
        result = assess_specimen(maps, self.limit, count, blockers)
        if not self._problem:
            return result
        # A faulty count decides nothing, but it blocks a pass that it contradicts.
        if result.verdict == "fail" or assess_specimen(maps, self.limit).verdict != "pass":
            blockers = [*blockers, self._problem]
        return assess_specimen(maps, self.limit, None, blockers)

    def _build_evidence(self, fields: pl.DataFrame) -> MapEvidence:
        manual_bounds = fields.select("manual_lower", "manual_upper").to_numpy()
        return MapEvidence(fields["fraction"].to_numpy(), manual_bounds, self.error)

    def _describe_model(self, fields: pl.DataFrame) -> dict[str, Any]:
        predicted, allowance = fields["model_fraction"].to_numpy(), 1.0
        if self.error and len(predicted):
            margins = np.abs(np.array(self.error.bound_fractions(predicted)) - predicted)
            allowance = float(margins.mean(axis=1).max())
        return {
            "model_fraction": fields["model_fraction"].mean(),
            "model_bias": self.error.bias if self.error else 0.0,
            "model_error": allowance,
        }

    def _iter_blockers(self) -> Iterator[str]:
        """Yield a sentence for each reason why some of the specimen's fields are not counted."""
        membership = self.membership
        unassigned = [x for x in membership.unassigned if x in membership.sources[self.name]]
        causes = {
            "Rejected: {}. Replace or `exclude` each.": self.rejected_sources,
            "Flagged, and left out: {}. Resolve each flag, or label the field in full.": (
                self.fields.filter("flagged")["source"].to_list()
            ),
            "Listed but missing: {}. Restore each file, or remove or `exclude` its row.": [
                *membership.list_missing(self.name),
                *membership.list_missing_unassigned(),
            ],
            "No specimen is given for {}. Set `specimen` or `exclude` for each.": unassigned,
        }
        return (text.format(format_names(names)) for text, names in causes.items() if names)

    def _iter_doubts(self, study_fields: pl.DataFrame) -> Iterator[str]:
        """Yield a sentence about the files that may belong to the specimen, and undo its pass."""
        unassigned = self.membership.unassigned
        spellings = self.membership.list_other_spellings(self.name)
        misspelled = [source for name in spellings for source in self.membership.sources[name]]
        if not self._could_change_pass({*unassigned, *misspelled}, study_fields):
            return
        if unassigned:
            yield (
                f"No specimen is given for {format_names(unassigned)}, which could change that. "
                "Set `specimen` or `exclude` for each."
            )
        if spellings:
            yield (
                f"The fields of {' and '.join(map(repr, spellings))} could change that, and may be "
                f"of {self.name!r}. Use one spelling, or rename one of the specimens."
            )

    def _could_change_pass(self, sources: set[str], study_fields: pl.DataFrame) -> bool:
        candidates = study_fields.filter(pl.col("source").is_in(sources), flagged=False)
        if candidates.height < len(sources) or len(sources) > _MAX_CANDIDATES:
            return True
        # Any of them may belong here. The extreme ones move the mean and the scatter most.
        ordered = candidates.sort("fraction")
        for count in range(1, ordered.height + 1):
            for added in (ordered.head(count), ordered.tail(count)):
                evidence = self._build_evidence(
                    _drop_copies(pl.concat([self.fields, added], how="diagonal"))
                )
                if assess_specimen(evidence, self.limit).verdict != "pass":
                    return True
        return False
