"""The dissolution analysis. Its stages are in the other modules of this package."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from microlake.analyses.base import GoldRows, SilverRows
from microlake.analyses.dissolution import notes, outlines
from microlake.analyses.inputs import PublishInputs, SuggestionInputs
from microlake.analyses.particle_model import ParticleModelAnalysis, build_outline_rows
from microlake.arrays import PhaseMap, ProgressCallback
from microlake.formats.media.base import Media
from microlake.formats.study_directory import has_videos
from microlake.jobs import MeasureJob, PublishJob
from microlake.models.versions import ModelCard
from microlake.reports.images import AnnotatedImage
from microlake.results.export import Exporter
from microlake.results.reader import StudyResults
from microlake_configs.settings import Settings
from microlake_configs.study import Study
from microlake_lake.declaration import RowData, Table
from microlake_lake.tables import gold, kinetics, silver

if TYPE_CHECKING:
    from microlake.particles.model import ParticleModel
    from microlake.reports.content import ReportLayout


class DissolutionAnalysis(ParticleModelAnalysis):
    name = "dissolution"
    description = "each subfolder of stills is one video"
    is_video = True
    duplicate_effect = "a series counts them as one run"
    preloaded_modules = (
        "microlake.reports.dissolution",
        "onnxruntime",
        "av",
        "scipy.optimize",
        "microlake.particles.tracking",
        "microlake.analyses.dissolution.curves",
    )
    silver_tables = (silver.OUTLINES,)
    source_tables = (gold.DISSOLUTION_CURVES, kinetics.DISSOLUTION_KINETICS, gold.AGREEMENT)
    study_tables = (kinetics.DISSOLUTION_SUMMARY, kinetics.ACTIVATION_ENERGIES)

    def is_implied_by(self, settings: Settings, study_directory: Path) -> bool:
        return not settings.phases and has_videos(study_directory)

    def measure_source(
        self, media: Media, job: MeasureJob, model: ParticleModel, progress: ProgressCallback
    ) -> SilverRows:
        """Particle 1 is the chosen track. Particle 2 is a second track that ties with it."""
        from microlake.particles.tracking import track_particle
        from microlake.particles.tracking.checks import check_track

        track = track_particle(media, model, job.info.build_exclusion_mask(), job.prompts, progress)
        chosen = [(frame, 1, outline) for frame, outline in enumerate(track.outlines) if outline]
        alternative = [(frame, 2, outline) for frame, outline in track.runner_up.items()]
        rows, uncertainty = build_outline_rows(chosen + alternative)
        return SilverRows({silver.OUTLINES: rows}, uncertainty, check_track(track, job.prompts))

    def publish_source(self, job: PublishJob, inputs: PublishInputs) -> GoldRows:
        from microlake.analyses.dissolution.curves import publish_run

        return publish_run(job, inputs)

    def summarize_study(
        self, study: Study[Any], card: ModelCard, rejected_sources: set[str]
    ) -> dict[Table, RowData | pl.DataFrame]:
        from microlake.analyses.dissolution.summary import summarize_runs

        return summarize_runs(study)

    def list_notes(self, study: Study[Any]) -> list[str]:
        return [*notes.check_temperatures(study), *notes.check_manual_diameters(study)]

    def get_report_layout(self) -> ReportLayout:
        from microlake.reports.dissolution import LAYOUT

        return LAYOUT

    def iter_report_images(self, results: StudyResults) -> Iterator[AnnotatedImage]:
        from microlake.analyses.dissolution.report_frames import iter_report_frames

        return iter_report_frames(results)

    def get_exporters(self) -> dict[str, Exporter]:
        from microlake.analyses.dissolution.exports import EXPORTERS

        return EXPORTERS

    def read_mask(self, results: StudyResults, source: str, frame: int) -> PhaseMap:
        return next(outlines.iter_masks(results, source, [frame]))

    def write_suggestions(self, inputs: SuggestionInputs, directory: Path) -> str:
        from microlake.analyses.dissolution.drafts import write_drafts

        return write_drafts(inputs, directory)
