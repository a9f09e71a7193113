"""The functions that read published results. `study` is a study's name or its directory."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from microlake.analyses import ANALYSES, list_tables
from microlake.analyses.base import Analysis
from microlake.api.arguments import PathLike, decode_frame, require_frame, to_list
from microlake.arrays import GreyImage, PhaseMap
from microlake.environment import configure_libraries
from microlake.errors import require_choice
from microlake.planning.planner import lock_study
from microlake.results.export import Exporter, export_excel, export_parquet, export_study
from microlake.results.reader import StudyResults, find_study_name
from microlake_lake import delta, workspace


@configure_libraries()
def export(
    study: PathLike, out: PathLike | None = None, *, formats: Sequence[str] = ()
) -> list[Path]:
    """Write the study's results to `out` in `formats`, or in all, and return a path for each."""
    name = find_study_name(study)
    directory = Path(out or Path("results", name, "export")).expanduser().resolve()
    with lock_study(name):
        analysis, results = _open_results(name)
        read_tables = analysis.read_result_tables
        exporters: dict[str, Exporter] = {
            "excel": lambda *_: export_excel(read_tables(results), directory / f"{name}.xlsx"),
            "parquet": lambda *_: export_parquet(read_tables(results), directory / "parquet"),
        }
        exporters |= analysis.get_exporters()
        return export_study(results, exporters, directory, to_list(formats))


@configure_libraries()
def table(name: str, study: PathLike | None = None, *, version: int | None = None) -> pl.DataFrame:
    """Return the table `name`, such as `gold.particles`, now or at the Delta `version`."""
    workspace.has_lake()  # Raises UsageError for a newer format.
    require_choice("table", name, tables := list_tables())
    study_name = None if study is None else find_study_name(study)
    if version is not None:
        delta.require_version(tables[name], version)
    return delta.read_table(tables[name], study_name, version=version)


@configure_libraries()
def frame(study: PathLike, source: str, number: int = 0) -> GreyImage:
    """Return a still, or frame `number` of a video, from the lake: uint8, or float32 in 0..1."""
    analysis, results = _open_results(study)
    require_frame(source, number, results.get_row(source)["frames"] or 1)
    with results.open_source(source) as media:
        return decode_frame(media, number) if analysis.is_video else media.read_still()


@configure_libraries()
def mask(study: PathLike, source: str, number: int = 0) -> PhaseMap:
    """Return what was measured: phase indices with 255 for excluded pixels, or particles on 0."""
    analysis, results = _open_results(study)
    require_frame(source, number, results.get_row(source)["frames"] or 1)
    return analysis.read_mask(results, source, number)


def _open_results(study: PathLike) -> tuple[Analysis, StudyResults]:
    results = StudyResults(find_study_name(study))
    require_choice("analysis", name := results.study_row["analysis"], ANALYSES)
    return ANALYSES[name], results
