"""The microstructure analysis: from a field to its phase map, and to its gold rows."""

import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from microlake.analyses import stills
from microlake.analyses.base import Analysis, GoldRows, SilverRows
from microlake.analyses.inputs import PublishInputs, SuggestionInputs, TrainingInputs
from microlake.arrays import UNLABELLED, Floats, GreyImage, PhaseMap, ProgressCallback
from microlake.errors import UsageError
from microlake.evaluation import Evaluation
from microlake.formats.media.base import Media
from microlake.formats.study_directory import has_labelme_files
from microlake.jobs import MeasureJob, PublishJob
from microlake.microstructure.recipe import CANDIDATES, PhaseRecipe
from microlake.models.versions import ModelCard
from microlake.reports.images import AnnotatedImage
from microlake.results.export import Exporter
from microlake.results.reader import StudyResults
from microlake.sources import SourceInfo
from microlake_configs.settings import Settings
from microlake_configs.study import Study
from microlake_lake.declaration import RowData, Table
from microlake_lake.tables import gold, silver
from microlake_lake.tables.morphology import FIELD_MORPHOLOGY, SPECIMEN_MORPHOLOGY

if TYPE_CHECKING:
    from microlake.formats.labels.reader import Grades
    from microlake.microstructure.model import PhaseModel
    from microlake.reports.content import ReportLayout


class MicrostructureAnalysis(Analysis[PhaseRecipe, "PhaseModel"]):
    name = "microstructure"
    description = "phase fractions"
    has_phases = True
    uses_pixel_size = True
    duplicate_effect = "a specimen counts them once"
    preloaded_modules = ("microlake.reports.microstructure", "microlake.microstructure.fields")
    recipe_section = "microstructure"
    default_recipe = PhaseRecipe()
    candidates = CANDIDATES
    silver_tables = (silver.SEGMENTS, silver.MAPS)
    source_tables = (
        silver.SEGMENT_LABELS,
        gold.SEGMENT_CLASSIFICATIONS,
        gold.PHASE_FRACTIONS,
        FIELD_MORPHOLOGY,
    )
    study_tables = (gold.SPECIMENS, SPECIMEN_MORPHOLOGY)

    def is_implied_by(self, settings: Settings, study_directory: Path) -> bool:
        return bool(settings.phases) or has_labelme_files(study_directory)

    def get_starter_version(self, recipe: PhaseRecipe) -> None:
        return None

    def load_model(self, directory: Path) -> PhaseModel:
        from microlake.microstructure.model import load_model

        return load_model(directory)

    def train_model(self, inputs: TrainingInputs[PhaseRecipe], directory: Path) -> Evaluation:
        from microlake.microstructure.training import train_model

        model, evaluation = train_model(
            inputs.examples, inputs.phases, inputs.recipe, inputs.progress
        )
        model.save(directory)
        return evaluation

    def evaluate_recipe(self, inputs: TrainingInputs[PhaseRecipe]) -> Evaluation:
        from microlake.microstructure.training import evaluate_recipe

        return evaluate_recipe(inputs.examples, inputs.phases, inputs.recipe, inputs.progress)

    def convert_grades(self, study: Study[Any], info: SourceInfo, grades: Grades) -> PhaseMap:
        from microlake.analyses.microstructure.grading import convert_grades

        return convert_grades(study, info, grades)

    def segment_image(self, image: GreyImage, chroma: Floats | None, model: PhaseModel) -> PhaseMap:
        from microlake.microstructure.checks.colour import has_real_colour
        from microlake.microstructure.fields import classify_field
        from microlake.microstructure.reference import Reference

        # A bare map has no flag that could report the missing colour.
        reference = model.reference
        if (
            chroma is None
            and isinstance(reference, Reference)
            and has_real_colour(reference.palette)
        ):
            raise UsageError("The image is grey, but the model was trained on colour. Pass RGB.")
        return classify_field(image, model, chroma=chroma).phase_map

    def measure_source(
        self, media: Media, job: MeasureJob, model: PhaseModel, progress: ProgressCallback
    ) -> SilverRows:
        import tifffile

        from microlake.microstructure.fields import classify_field

        info, phases = job.info, dict(enumerate(model.phases))
        field = classify_field(
            media.read_still(),
            model,
            info.build_exclusion_mask(),
            info.pixel_size_um,
            media.read_chroma(),
        )
        segments = field.segments | {
            "phase": [phases.get(int(index)) for index in field.segments["phase"]],
            "features": pl.Series(field.segments["features"]).arr.to_list(),
        }
        areas_px = np.bincount(field.phase_map.ravel(), minlength=UNLABELLED)[: len(phases)]
        tiff = io.BytesIO()
        tifffile.imwrite(tiff, field.segment_map, compression="zlib", compressionargs={"level": 1})
        map_row = stills.build_map_row(field.phase_map, areas_px) | {"segment_map": tiff.getvalue()}
        tables: dict[Table, RowData] = {silver.SEGMENTS: segments, silver.MAPS: [map_row]}
        return SilverRows(tables, field.uncertainty, field.flags, field.notes)

    def publish_source(self, job: PublishJob, inputs: PublishInputs) -> GoldRows:
        from microlake.analyses.microstructure.fractions import build_fraction_rows, read_manual_map
        from microlake.analyses.microstructure.morphology import build_field_rows

        manual = read_manual_map(job, inputs)
        segments = inputs.read_rows(silver.SEGMENTS, job).drop("study", "work_key")
        tables: dict[Table, RowData] = {
            gold.SEGMENT_CLASSIFICATIONS: segments.to_dict(),
            gold.PHASE_FRACTIONS: build_fraction_rows(job, inputs, manual),
        }
        tables[FIELD_MORPHOLOGY] = list(
            build_field_rows(job, inputs, manual.phase_map if manual else None)
        )
        if not inputs.read_rows(silver.TRAINING_EXAMPLES, job).is_empty():
            from microlake.analyses.microstructure.grading import grade_labelled_field

            tables[silver.SEGMENT_LABELS] = grade_labelled_field(job, inputs)
        # The flags doubt the model's map, which a manual field does not use.
        return GoldRows(tables, unfitted_files={job.info.source.name} if manual else set())

    def summarize_study(
        self, study: Study[Any], card: ModelCard, rejected_sources: set[str]
    ) -> dict[Table, RowData]:
        from microlake.analyses.microstructure.morphology import build_specimen_rows
        from microlake.analyses.microstructure.specimens import assess_specimens

        return {
            gold.SPECIMENS: list(assess_specimens(study, card, rejected_sources)),
            SPECIMEN_MORPHOLOGY: list(build_specimen_rows(study, card.phases)),
        }

    def list_notes(self, study: Study[Any]) -> Iterator[str]:
        from microlake.analyses.microstructure.membership import Membership

        return Membership(study).iter_notes()

    def get_report_layout(self) -> ReportLayout:
        from microlake.reports.microstructure import LAYOUT

        return LAYOUT

    def iter_report_images(self, results: StudyResults) -> Iterator[AnnotatedImage]:
        worst_fields = set(results.read_table(gold.SPECIMENS, "worst_field")["worst_field"])
        sources = stills.select_report_stills(results, worst_fields)
        for source, phase_map in results.iter_maps(sources):
            yield replace(stills.read_report_image(results, source), phase_map=phase_map)

    def get_exporters(self) -> dict[str, Exporter]:
        return {"masks": stills.export_masks}

    def read_mask(self, results: StudyResults, source: str, frame: int) -> PhaseMap:
        return next(results.iter_maps([source]))[1]

    def write_suggestions(self, inputs: SuggestionInputs, directory: Path) -> str:
        from microlake.analyses.microstructure.grading import write_blanks, write_drafts

        return (write_drafts if inputs.has_results else write_blanks)(inputs, directory)

    def write_point_count(self, inputs: SuggestionInputs, directory: Path) -> str:
        from microlake.analyses.microstructure.point_sampling import write_point_count

        return write_point_count(inputs, directory)
