"""Export a study's results for other programs. An analysis adds its own formats to these."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from microlake.errors import UsageError, suggest_match
from microlake.progress import show_progress
from microlake.results.output_record import choose_file_stems, validate_output_directory
from microlake.results.reader import StudyResults, read_study_directories
from microlake_lake import workspace

# Writes one format into the export directory, and returns the path of its file or subdirectory.
type Exporter = Callable[[StudyResults, Path], Path]


def export_study(
    results: StudyResults, exporters: Mapping[str, Exporter], directory: Path, names: Sequence[str]
) -> list[Path]:
    """Run the `exporters` in `names`, or all, and return the path that each wrote."""
    for name in names:
        if name not in exporters:
            raise UsageError(
                f"A {results.study_row['analysis']} study has no format {name!r}."
                f"{suggest_match(name, exporters)} It has: {', '.join(exporters)}."
            )
    validate_output_directory(directory, Path(read_study_directories()[results.study]))
    directory.mkdir(parents=True, exist_ok=True)
    (directory / workspace.MARKER).touch()
    paths = []
    for name in names or exporters:
        with show_progress(f"Exporting {name}"):
            paths.append(exporters[name](results, directory))
    return paths


def iter_targets(results: StudyResults, directory: Path, suffix: str) -> Iterator[tuple[str, Path]]:
    """Yield each source with a temporary path, which is renamed when the iteration continues."""
    directory.mkdir(exist_ok=True)
    for source, stem in choose_file_stems(results.rows).items():
        with workspace.write_atomically(directory / f"{stem}{suffix}") as temporary_path:
            yield source, temporary_path


def export_excel(tables: Mapping[str, pl.DataFrame], path: Path) -> Path:
    from microlake.formats.sheets.writers import write_excel

    with workspace.write_atomically(path) as temporary_path:
        write_excel(tables, temporary_path)
    return path


def export_parquet(tables: Mapping[str, pl.DataFrame], directory: Path) -> Path:
    for name, table in tables.items():
        with workspace.write_atomically(directory / f"{name}.parquet") as temporary_path:
            table.write_parquet(temporary_path)
    return directory
