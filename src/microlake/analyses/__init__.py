"""The registered analyses. Each is a subclass of `base.Analysis`."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from microlake.analyses.base import Analysis
from microlake.analyses.dissolution.analysis import DissolutionAnalysis
from microlake.analyses.microstructure.analysis import MicrostructureAnalysis
from microlake.analyses.particles import ParticleAnalysis
from microlake.models.registry import fetch_model
from microlake.models.versions import ModelVersion
from microlake_configs.study import Study, resolve_study
from microlake_lake.declaration import Table
from microlake_lake.tables import TABLES

# Without the setting `analysis`, the first one that a study's files imply is used.
ANALYSES: dict[str, Analysis] = {}


def register_analysis(analysis: Analysis) -> None:
    ANALYSES[analysis.name] = analysis


def list_tables() -> dict[str, Table]:
    """Return every table by name, including those that an analysis declares itself."""
    return TABLES | {
        table.name: table
        for analysis in ANALYSES.values()
        for table in (*analysis.silver_tables, *analysis.source_tables, *analysis.study_tables)
    }


@lru_cache(maxsize=2)
def load_model(analysis: Analysis, version: ModelVersion) -> Any:
    return analysis.load_model(fetch_model(version)) if version.run_id else analysis.load_starter()


def load_study(
    directory: Path, preset: str = "default", assignments: Sequence[str] = ()
) -> Study[Analysis]:
    return resolve_study(ANALYSES, directory, preset, assignments)


register_analysis(DissolutionAnalysis())
register_analysis(ParticleAnalysis())
register_analysis(MicrostructureAnalysis())
