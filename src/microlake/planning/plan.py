"""The stale jobs of a study, as a pure function of its settings, its files and a snapshot."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from microlake.analyses.base import Analysis
from microlake.errors import NoLabelsError, UsageError
from microlake.formats.study_directory import is_point_count
from microlake.jobs import IngestJob, MeasureJob, PublishJob, TrainingJob
from microlake.keys import compute_key
from microlake.models.promotion import is_training_stale
from microlake.models.versions import ModelVersion, RegisteredModel
from microlake.particles.prompts import Prompt
from microlake.planning.inventory import Inventory
from microlake.planning.snapshot import Rows, Snapshot
from microlake.planning.training import build_training_job, get_model_inputs, select_model
from microlake.sources import Source, SourceInfo
from microlake_configs.study import Study
from microlake_lake.writer import Job


class Plan:
    """Each stage's jobs are valid only once the earlier stages are done, so they are lazy."""

    def __init__(self, study: Study[Analysis], inventory: Inventory, snapshot: Snapshot) -> None:
        self.study, self.inventory, self.snapshot = study, inventory, snapshot

    def is_empty(self) -> bool:
        return not (
            self.is_registration_stale
            or self.store_jobs
            or self.read_jobs
            or self.is_sheet_stale
            or self.are_labels_stale
            or self.is_training_stale
            or self.measure_jobs
            or self.publish_jobs
            or self.is_summary_stale
            or self.is_report_stale
        )

    # Bronze

    @property
    def is_registration_stale(self) -> bool:
        return str(self.study.directory) not in self.snapshot.directories

    @cached_property
    def store_jobs(self) -> list[IngestJob]:
        """These are retried on every run: the cause of a failure is not in the file's bytes."""
        return [
            IngestJob(source, compute_key("store", source.key))
            for source in (self.inventory.files | self.inventory.media).values()
            if source.key not in self.snapshot.stored_keys
        ]

    @property
    def reader_version(self) -> int:
        """The reading code's key, as the integer that bronze stores."""
        return int(self.snapshot.code_keys.reading[:15], 16)

    @cached_property
    def _all_read_jobs(self) -> list[IngestJob]:
        shared_inputs = (self.study.analysis.name, self.reader_version)
        return [
            IngestJob(source, compute_key("read", source.key, shared_inputs))
            for source in self.inventory.media.values()
            if source.key in self.snapshot.stored_keys
        ]

    @cached_property
    def read_jobs(self) -> list[IngestJob]:
        versions = {row["source_key"]: row["reader_version"] for row in self.snapshot.media_rows}
        return self._drop_rejected(
            job
            for job in self._all_read_jobs
            if versions.get(job.source.key) != self.reader_version
        )

    @cached_property
    def sources(self) -> dict[str, SourceInfo]:
        """The videos or stills that have been read."""
        rows = {row["source_key"]: row for row in self.snapshot.media_rows}
        return {
            name: SourceInfo.from_row(self.study, source, rows[source.key])
            for name, source in self.inventory.media.items()
            if source.key in rows
        }

    @cached_property
    def sheet_key(self) -> str:
        return compute_key({source: row.cells for source, row in self.study.sheet.rows.items()})

    @property
    def is_sheet_stale(self) -> bool:
        return self.sheet_key not in self.snapshot.checkpoint_keys

    # Labels and models

    @cached_property
    def label_files(self) -> list[Source]:
        files = (self.inventory.files[name] for name in self.study.listing.labels)
        return [file for file in files if file.key in self.snapshot.stored_keys]

    @cached_property
    def point_files(self) -> list[Source]:
        """The point count. It trains nothing, and only the summary depends on it."""
        files = self.label_files if self.study.analysis.has_phases else []
        return [file for file in files if is_point_count(file.name)]

    @cached_property
    def phases(self) -> list[str]:
        """Those of the locked model or the settings. If empty, the labels determine them."""
        settings = self.study.settings
        return self.model.phases if settings.model else list(settings.phases or ())

    @cached_property
    def labels_key(self) -> str:
        study, files = self.study, [file.key for file in self.label_files]
        targets = [(info.source.key, info.excluded_boxes) for info in self.sources.values()]
        settings = (self.phases, study.settings.mask_values, study.recipe)
        inputs = (files, targets, study.listing.sources, settings) if files else ()
        return compute_key("labels", study.analysis.name, inputs, self.snapshot.code_keys.results)

    @property
    def are_labels_stale(self) -> bool:
        return self.labels_key not in self.snapshot.checkpoint_keys

    @property
    def registered_model(self) -> RegisteredModel:
        return self.snapshot.models.get(self.study.name, RegisteredModel())

    @cached_property
    def training_job(self) -> TrainingJob | None:
        if not (examples := self.snapshot.examples):
            return None
        return build_training_job(self.study, examples, self.sources, self.registered_model)

    def require_training_job(self) -> TrainingJob:
        if self.training_job is None:
            directory = self.study.directory / "labels"
            raise UsageError(f"This needs labels, and {directory} has none in use.")
        return self.training_job

    @property
    def is_training_stale(self) -> bool:
        if self.study.settings.model or self.training_job is None:
            return False
        return is_training_stale(self.training_job, self.registered_model)

    @cached_property
    def model(self) -> ModelVersion:
        # A locked model determines `labels_key`, so it cannot depend on that key.
        rejects = [] if self.study.settings.model else self._select_rejects(self._ingest_keys)
        return select_model(self.study, self.snapshot, rejects)

    # Silver and gold

    @cached_property
    def prompts(self) -> dict[str, tuple[Prompt, ...]]:
        prompts: dict[str, tuple[Prompt, ...]] = {}
        for row in self.snapshot.prompts:
            prompt = Prompt(*(row[name] for name in Prompt._fields))
            prompts[row["source"]] = (*prompts.get(row["source"], ()), prompt)
        return prompts

    @cached_property
    def _all_measure_jobs(self) -> list[MeasureJob]:
        analysis, code_key = self.study.analysis, self.snapshot.code_keys.results
        shared_inputs = (analysis.name, str(self.model), self.model.run_id, code_key)
        copies = defaultdict(list)
        for name, info in self.sources.items():
            prompts, model_inputs = self.prompts.get(name, ()), get_model_inputs(analysis, info)
            key = compute_key(info.source.sha256, model_inputs, shared_inputs, prompts)
            copies[key, prompts].append(info)
        return [MeasureJob(key, sources, prompts) for (key, prompts), sources in copies.items()]

    @cached_property
    def measure_jobs(self) -> list[MeasureJob]:
        done_keys = self.snapshot.measured_keys
        return self._drop_rejected(
            job for job in self._all_measure_jobs if job.key not in done_keys
        )

    @cached_property
    def all_publish_jobs(self) -> list[PublishJob]:
        """One per gold source. A part that is not measured by now has been rejected."""
        file_jobs, runs = self._build_file_jobs(), self.study.runs
        parts = {file for run in runs.values() for file in run.files}
        return [job for file, job in file_jobs.items() if file not in parts] + [
            PublishJob.join_parts(name, run, file_jobs)
            for name, run in runs.items()
            if file_jobs.keys() & run.files
        ]

    def _build_file_jobs(self) -> dict[str, PublishJob]:
        manual_rows = defaultdict(list)
        for row in (*self.snapshot.examples, *self.snapshot.manual_diameters):
            manual_rows[row["source"]].append(row)
        jobs = {}
        for measure_job in self._all_measure_jobs:
            for info in (
                measure_job.copies if measure_job.key in self.snapshot.measured_keys else ()
            ):
                name, log = info.source.name, self._find_furnace_log(info.source.name)
                inputs = (info.source.key, info.sample, info.file_counter, manual_rows[name])
                key = compute_key(measure_job.key, inputs, log and log.key)
                jobs[name] = PublishJob(key, info, measure_job.key, log)
        return jobs

    def _find_furnace_log(self, video: str) -> Source | None:
        log = self.inventory.files.get(self.study.furnace_logs.get(video, ""))
        return log if log and log.key in self.snapshot.stored_keys else None

    @cached_property
    def publish_jobs(self) -> list[PublishJob]:
        done_keys = self.snapshot.published_keys
        return self._drop_rejected(job for job in self.all_publish_jobs if job.key not in done_keys)

    @cached_property
    def summary_key(self) -> str:
        study, training_job = self.study, self.training_job
        return compute_key(
            (study.settings, study.sheet.notes, self.sheet_key, self.snapshot.code_keys.results),
            (study.listing.sources, study.listing.misplaced, study.sheet.missing_files),
            (str(self.model), self.model.run_id, training_job and training_job.labels_key),
            sorted(job.key for job in self.all_publish_jobs),
            [file.key for file in self.point_files],
            # A rejected file has no result, but its `specimen` and `exclude` affect verdicts.
            [(row, study.samples.get(row["source"])) for row in self.rejects],
        )

    @property
    def is_summary_stale(self) -> bool:
        return self.summary_key not in self.snapshot.summary_keys

    @property
    def report_key(self) -> str:
        return compute_key(self.summary_key, self.snapshot.code_keys.report)

    @property
    def is_report_stale(self) -> bool:
        return self.report_key != self.snapshot.report_key

    # Rejects

    @cached_property
    def rejects(self) -> Rows:
        """The rows of bronze.rejects that still apply: same bytes, same settings, same code."""
        jobs: list[Job] = [*self._all_measure_jobs, *self.all_publish_jobs]
        keys = {key for job in jobs for key in job.rejection_keys.values()}
        return self._select_rejects(keys | self._ingest_keys)

    def find_settled_sources(self) -> tuple[dict[str, str], set[str]]:
        """Return the reasons of current rejects, and the sources whose gold rows are current.

        Unlike the other methods, this is valid at every stage.
        """
        rejects, jobs = self._select_rejects(self._ingest_keys), []
        if not (self.are_labels_stale or self.is_training_stale):
            with suppress(NoLabelsError):
                rejects, jobs = self.rejects, self.all_publish_jobs
        sources = {job.info.source.name for job in jobs if job.key in self.snapshot.published_keys}
        return {row["source"]: row["reason"] for row in rejects}, sources

    @property
    def _ingest_keys(self) -> set[str]:
        return {self.labels_key, *(job.key for job in (*self.store_jobs, *self._all_read_jobs))}

    def _select_rejects(self, work_keys: set[str]) -> Rows:
        return [row for row in self.snapshot.rejects if row["work_key"] in work_keys]

    def _drop_rejected[J: Job](self, jobs: Iterable[J]) -> list[J]:
        """Bad data is never retried."""
        rejected_keys = {row["work_key"] for row in self.snapshot.rejects}
        return [job for job in jobs if not rejected_keys.issuperset(job.rejection_keys.values())]
