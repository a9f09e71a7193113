"""The interface between the pipeline and one kind of measurement.

Planning imports every subclass, so their methods import the science only when they are called.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl
from pydantic import BaseModel

from microlake.analyses.inputs import PublishInputs, SuggestionInputs, TrainingInputs
from microlake.arrays import Floats, GreyImage, PhaseMap, ProgressCallback
from microlake.errors import BadFileError, UsageError
from microlake.evaluation import Evaluation
from microlake.formats.media.base import Media
from microlake.jobs import MeasureJob, PublishJob
from microlake.models.versions import ModelCard
from microlake.reports.images import AnnotatedImage
from microlake.results.export import Exporter
from microlake.results.reader import StudyResults
from microlake.sources import SourceInfo
from microlake_configs.settings import Settings, StrictModel
from microlake_configs.study import Study
from microlake_lake.declaration import RowData, Table
from microlake_lake.tables import bronze, gold

if TYPE_CHECKING:
    from microlake.formats.labels.reader import Grades
    from microlake.reports.content import ReportLayout


@dataclass(frozen=True)
class SilverRows:
    """A model's output for one source, in pixels. The task adds `study` and `work_key`."""

    tables: dict[Table, RowData]
    # From 0 to 1.
    uncertainty: float = 0.0
    # Each flag states a cause and its remedy.
    flags: list[str] = field(default_factory=list)
    # Remarks that cast no doubt on the result.
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class GoldRows:
    """The calibrated results of one source. The task adds `source` and the lineage columns."""

    tables: dict[Table, RowData]
    notes: list[str] = field(default_factory=list)
    # Further columns of the source's row in gold.results.
    result_columns: dict[str, Any] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    # Files whose silver flags do not apply: a part with no frame in its run's fit, a manual field.
    unfitted_files: set[str] = field(default_factory=set)


class Analysis[Recipe: BaseModel = Any, Model = Any](ABC):
    """One kind of measurement. The defaults describe one on stills that needs no training."""

    # The value of the setting `analysis`.
    name: str
    # What it measures, for a user who has to choose.
    description: str
    # Sources are videos, and a directory of stills is one video. Otherwise sources are stills.
    is_video = False
    # Labels name phases. Otherwise they mark particles on a background.
    has_phases = False
    # The model's output depends on the pixel size.
    uses_pixel_size = False
    # How sources with identical bytes count, as the end of a note.
    duplicate_effect = "each counts in the statistics"
    # Imported while the Prefect server starts.
    preloaded_modules: tuple[str, ...] = ()

    # The settings key of the training recipe. Analyses with the same key can share models.
    recipe_section = ""
    default_recipe: BaseModel = StrictModel()
    # The recipes that `compare` scores, by name.
    candidates: Mapping[str, BaseModel] = {}

    # The tables that `measure_source`, `publish_source` and `summarize_study` return.
    silver_tables: tuple[Table, ...] = ()
    source_tables: tuple[Table, ...] = ()
    study_tables: tuple[Table, ...] = ()

    @property
    def media_table(self) -> Table:
        return bronze.VIDEOS if self.is_video else bronze.MICROGRAPHS

    def is_implied_by(self, settings: Settings, study_directory: Path) -> bool:
        """Return True if a study that names no analysis should get this one."""
        return False

    def get_starter_version(self, recipe: Recipe) -> str | None:
        """Return the version of the built-in model, or None if labels are required."""
        return "1"

    def load_starter(self) -> Model:
        """Return the built-in model. For an analysis without training, this holds its constants."""
        raise self._build_unsupported_error("a built-in model")

    def load_model(self, directory: Path) -> Model:
        raise self._build_unsupported_error("trained models")

    def train_model(self, inputs: TrainingInputs[Recipe], directory: Path) -> Evaluation:
        """Score the recipe on held-out examples, fit it on all, and save it in `directory`."""
        raise self._build_unsupported_error("training")

    def evaluate_recipe(self, inputs: TrainingInputs[Recipe]) -> Evaluation:
        raise self._build_unsupported_error("training")

    def convert_grades(self, study: Study[Any], info: SourceInfo, grades: Grades) -> PhaseMap:
        """Return the training mask for a label that is a table of graded segments."""
        raise BadFileError(f"The {self.name} analysis does not read tables of grades.")

    def segment_image(self, image: GreyImage, chroma: Floats | None, model: Model) -> PhaseMap:
        """Return what MLflow's `predict` gives for `image`."""
        raise self._build_unsupported_error("masks")

    @abstractmethod
    def measure_source(
        self, media: Media, job: MeasureJob, model: Model, progress: ProgressCallback
    ) -> SilverRows: ...

    @abstractmethod
    def publish_source(self, job: PublishJob, inputs: PublishInputs) -> GoldRows: ...

    def summarize_study(
        self, study: Study[Any], card: ModelCard, rejected_sources: set[str]
    ) -> Mapping[Table, RowData | pl.DataFrame]:
        """Return the rows of `study_tables`. A DataFrame replaces the study's rows as it is."""
        return {}

    def list_notes(self, study: Study[Any]) -> Iterable[str]:
        """Return notes on the whole study, in addition to those of `planning.notes`."""
        return ()

    @abstractmethod
    def get_report_layout(self) -> ReportLayout: ...

    def iter_report_images(self, results: StudyResults) -> Iterable[AnnotatedImage]:
        return ()

    def get_exporters(self) -> dict[str, Exporter]:
        """Return the export formats other than excel and parquet, by name."""
        return {}

    def read_mask(self, results: StudyResults, source: str, frame: int) -> PhaseMap:
        raise self._build_unsupported_error("masks")

    def write_suggestions(self, inputs: SuggestionInputs, directory: Path) -> str:
        """Write images to label, with drafts, into `directory`. Return the user's instructions."""
        raise self._build_unsupported_error("labels")

    def write_point_count(self, inputs: SuggestionInputs, directory: Path) -> str:
        """Write `inputs.count` points per specimen to count. Return the user's instructions."""
        raise self._build_unsupported_error("point counts")

    def read_result_tables(self, results: StudyResults) -> dict[str, pl.DataFrame]:
        """Return the tables that are reported and exported, by short name."""
        tables = (*self.source_tables, *self.study_tables, gold.RESULTS, bronze.REJECTS)
        return {
            table.short_name: results.read_table(table)
            for table in tables
            if not table.name.startswith("silver.")
        }

    def _build_unsupported_error(self, feature: str) -> UsageError:
        return UsageError(f"The {self.name} analysis does not support {feature}.")
