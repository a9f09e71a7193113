"""Size and shape of each particle in stills."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from microlake.analyses import stills
from microlake.analyses.base import GoldRows, SilverRows
from microlake.analyses.inputs import PublishInputs, SuggestionInputs
from microlake.analyses.particle_model import (
    ParticleModelAnalysis,
    build_outline_rows,
    encode_particle_numbers,
)
from microlake.arrays import Floats, PhaseMap, ProgressCallback
from microlake.formats.media.base import Media
from microlake.jobs import MeasureJob, PublishJob
from microlake.reports.images import AnnotatedImage
from microlake.results.export import Exporter, iter_targets
from microlake.results.output_record import choose_file_stems
from microlake.results.reader import StudyResults, group_outlines
from microlake_lake.tables import gold, silver

if TYPE_CHECKING:
    from microlake.particles.model import ParticleModel
    from microlake.reports.content import ReportLayout


class ParticleAnalysis(ParticleModelAnalysis):
    name = "particles"
    description = "size and shape of each particle"
    preloaded_modules = ("microlake.reports.particles", "onnxruntime", "microlake.particles.stills")
    silver_tables = (silver.OUTLINES, silver.MAPS)
    source_tables = (gold.PARTICLES,)

    def measure_source(
        self, media: Media, job: MeasureJob, model: ParticleModel, progress: ProgressCallback
    ) -> SilverRows:
        from microlake.particles.stills import find_particles

        outlines, labels = find_particles(
            media.read_still(), model, job.info.build_exclusion_mask()
        )
        rows, uncertainty = build_outline_rows(
            (0, particle, outline) for particle, outline in enumerate(outlines, 1)
        )
        class_areas_px = np.bincount((labels > 0).ravel(), minlength=2)
        map_row = stills.build_map_row(encode_particle_numbers(labels), class_areas_px)
        return SilverRows({silver.OUTLINES: rows, silver.MAPS: [map_row]}, uncertainty)

    def publish_source(self, job: PublishJob, inputs: PublishInputs) -> GoldRows:
        outlines = inputs.read_rows(silver.OUTLINES, job).drop("study", "work_key", "frame")
        area_px = outlines["area_px"].to_numpy()
        diameter_px = job.info.compute_diameter_px(area_px)
        columns = outlines.to_dict() | {
            "area_px": area_px * job.info.pixel_aspect,
            "diameter_px": diameter_px,
            "diameter_um": diameter_px * (job.info.pixel_size_um or np.nan),
        }
        notes = [] if len(area_px) else ["No particle was found."]
        return GoldRows({gold.PARTICLES: columns}, notes)

    def get_report_layout(self) -> ReportLayout:
        from microlake.reports.particles import LAYOUT

        return LAYOUT

    def iter_report_images(self, results: StudyResults) -> Iterator[AnnotatedImage]:
        for source, outlines in _iter_outlines(results, stills.select_report_stills(results)):
            yield replace(stills.read_report_image(results, source), outlines=outlines)

    def get_exporters(self) -> dict[str, Exporter]:
        return {"masks": stills.export_masks, "rois": _export_rois}

    def read_mask(self, results: StudyResults, source: str, frame: int) -> PhaseMap:
        return next(results.iter_maps([source]))[1]

    def write_suggestions(self, inputs: SuggestionInputs, directory: Path) -> str:
        from microlake.results import suggestions

        results, stems = StudyResults(inputs.study.name), choose_file_stems(inputs.sources)
        sources = suggestions.select_stills(inputs.study, results.rows, inputs.count)
        for source, outlines in _iter_outlines(results, sources):
            image, mask = stills.read_still(results, source), self.read_mask(results, source, 0)
            suggestions.write_image(directory, stems[source], image)
            suggestions.write_particle_drafts(directory, stems[source], mask, outlines)
        return suggestions.PARTICLE_INSTRUCTIONS


def _iter_outlines(results: StudyResults, sources: list[str]) -> Iterator[tuple[str, list[Floats]]]:
    columns = ("work_key", "frame", "particle", "x_px", "y_px")
    rows = results.read_silver_rows(silver.OUTLINES, sources, *columns)
    for source in sources:
        source_rows = rows.filter(work_key=results.get_row(source)["measurement_key"])
        yield source, group_outlines(source_rows).get(0, [])


def _export_rois(results: StudyResults, directory: Path) -> Path:
    from microlake.formats.labels.rois import write_rois

    for source, path in iter_targets(results, directory / "rois", ".zip"):
        _, outlines = next(_iter_outlines(results, [source]))
        write_rois(path, ((None, points) for points in outlines))
    return directory / "rois"
