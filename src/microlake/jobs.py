"""Units of work that the plan passes to tasks. They hold identifiers and settings, never pixels."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from pydantic import BaseModel

from microlake.keys import compute_key, to_json
from microlake.particles.prompts import Prompt
from microlake.sources import Source, SourceInfo
from microlake_configs.runs import Run


@dataclass(frozen=True)
class IngestJob:
    """Store or read one source."""

    source: Source
    key: str

    @property
    def rejection_keys(self) -> dict[str, str]:
        return {self.source.name: self.key}


@dataclass(frozen=True)
class LabelledImage:
    info: SourceInfo
    frame: int | None
    # Images of one group are never on both sides of a split.
    group: str


@dataclass(frozen=True)
class TrainingJob:
    """Train or score `recipe` on `examples`."""

    study: str
    analysis_name: str
    classes: list[str]
    # Equal to `classes`, or empty if the analysis has no phases.
    phases: list[str]
    examples: list[LabelledImage]
    # Hash of the masks and classes.
    masks_key: str
    # Hash of the masks, classes, folds and excluded areas.
    labels_key: str
    recipe: BaseModel
    # The recipe in the settings. It differs from `recipe` after a comparison.
    requested_recipe: BaseModel
    # Promote the model whatever its score: the user asked for it, or it has won a comparison.
    is_forced: bool = False


@dataclass(frozen=True)
class MeasureJob:
    """Apply one model to one content hash. `copies` are the sources that have that content."""

    key: str
    copies: list[SourceInfo]
    # Sorted by frame.
    prompts: tuple[Prompt, ...] = ()

    @property
    def info(self) -> SourceInfo:
        return self.copies[0]

    @property
    def rejection_keys(self) -> dict[str, str]:
        return {info.source.name: compute_key(self.key, info.source.name) for info in self.copies}


@dataclass(frozen=True)
class PublishJob:
    """Compute the gold rows of one source: a file, or a run that was recorded in several."""

    key: str
    # For a run: its first part, with the run's name, settings and total frame count.
    info: SourceInfo
    measurement_key: str
    furnace_log: Source | None = None
    # The measured files of a run, and the names of its other files.
    parts: tuple[PublishJob, ...] = ()
    rejected_files: tuple[str, ...] = ()

    @classmethod
    def join_parts(cls, name: str, run: Run, jobs: Mapping[str, PublishJob]) -> Self:
        """Build the job of `run` from `jobs` by file name, which has at least one of its files."""
        parts = tuple(jobs[file] for file in run.files if file in jobs)
        rejected_files = tuple(file for file in run.files if file not in jobs)
        hashes = to_json([part.info.source.sha256 for part in parts])
        info = replace(
            parts[0].info,
            source=Source(name, hashlib.sha256(hashes.encode()).hexdigest()),
            sample=run.sample,
            frame_count=sum(part.info.frame_count or 0 for part in parts),
            is_complete=parts[-1].info.is_complete and run.files[-1] in jobs,
        )
        key = compute_key(name, run.sample, [part.key for part in parts], rejected_files)
        return cls(key, info, parts[0].measurement_key, None, parts, rejected_files)

    @property
    def files(self) -> tuple[PublishJob, ...]:
        return self.parts or (self,)

    @property
    def rejection_keys(self) -> dict[str, str]:
        return {self.info.source.name: self.key}
