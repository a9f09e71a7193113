"""How tasks write to the lake: validate a batch, reject the jobs that fail, commit the rest."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import polars as pl

from microlake.errors import BadFileError, MicrolakeError
from microlake_lake import delta
from microlake_lake.declaration import Table
from microlake_lake.expectations import BatchValidation, validate_batch
from microlake_lake.tables import bronze, silver

type Batches = dict[Table, pl.DataFrame]


class Job(Protocol):
    @property
    def rejection_keys(self) -> dict[str, str]:
        """The sources to reject if the job fails, each with the work key of its rejection."""


class Rejection(NamedTuple):
    source: str
    work_key: str
    reason: str


class LakeWriter:
    """Writes one study's rows. `validations` records every batch that was validated."""

    def __init__(self, study: str) -> None:
        self.study = study
        self.validations: list[BatchValidation] = []

    def build_valid_batches[J: Job](
        self, stage: str, jobs: Sequence[J], build_batches: Callable[[J], Batches]
    ) -> Batches:
        """Return the rows of `jobs`. Reject a job that raises BadFileError or fails validation."""
        outputs: list[tuple[J, Batches]] = []
        failed_jobs: list[tuple[J, str]] = []
        for job in jobs:
            try:
                outputs.append((job, build_batches(job)))
            except BadFileError as error:
                failed_jobs.append((job, str(error)))
        batches = _concatenate_batches(output for _, output in outputs)
        if self._describe_failures(batches):
            # Validating each job separately is slower, so it is done only after a failure.
            reasons = [(job, output, self._describe_failures(output)) for job, output in outputs]
            failed_jobs += [(job, reason) for job, _, reason in reasons if reason]
            batches = _concatenate_batches(output for _, output, reason in reasons if not reason)
            self._require_valid(batches)
        self.record_rejections(
            stage,
            [
                Rejection(source, work_key, reason)
                for job, reason in failed_jobs
                for source, work_key in job.rejection_keys.items()
            ],
        )
        return batches

    def write_batches(
        self, batches: Batches, tables: Sequence[Table], **filters: Collection[str]
    ) -> None:
        """Write validated `batches` in the order of `tables`. The last marks the work as done."""
        if undeclared := sorted(table.name for table in batches.keys() - set(tables)):
            raise ValueError(f"batches has rows for {undeclared}, which are not in `tables`.")
        for table in tables:
            rows = batches.get(table, table.from_rows([]))
            delta.replace_rows(table, self.study, rows, **filters)

    def commit_rows(self, table: Table, rows: pl.DataFrame, **filters: Collection[str]) -> None:
        """Validate and write `rows` that belong to no single job. Invalid rows fail the run."""
        self._require_valid({table: rows})
        delta.replace_rows(table, self.study, rows, **filters)

    def record_rejections(self, stage: str, rejections: Collection[Rejection]) -> None:
        if rejections:
            rows = map(Rejection._asdict, rejections)
            batch = bronze.REJECTS.from_rows(rows, study=self.study, stage=stage)
            self.commit_rows(bronze.REJECTS, batch, work_key=set(batch["work_key"]))

    @contextmanager
    def record_checkpoint(self, step: str, work_key: str) -> Iterator[None]:
        """Delete the checkpoint of `step` on entry, and write it with `work_key` on success."""
        delta.delete_rows(silver.CHECKPOINTS, self.study, step=[step])
        yield
        row = silver.CHECKPOINTS.from_rows([{"step": step, "work_key": work_key}], study=self.study)
        self.commit_rows(silver.CHECKPOINTS, row, step=[step])

    def _require_valid(self, batches: Batches) -> None:
        if reason := self._describe_failures(batches):
            raise MicrolakeError(reason)

    def _describe_failures(self, batches: Batches) -> str:
        """Validate `batches`, and return the reason to reject them, or ""."""
        validations = [validate_batch(table, batch) for table, batch in batches.items()]
        self.validations += validations
        failures = "; ".join(
            f"{validation.table}: {failure}"
            for validation in validations
            for failure in validation.failures
        )
        prefix = "The rows failed a quality check and were not written."
        return failures and f"{prefix} Expected of {failures}."


def _concatenate_batches(outputs: Iterable[Batches]) -> Batches:
    frames = defaultdict(list)
    for batches in outputs:
        for table, batch in batches.items():
            frames[table].append(batch)
    return {table: pl.concat(batches) for table, batches in frames.items()}
