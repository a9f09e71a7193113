"""The output directory, and its record of the files that microlake wrote there."""

import json
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from microlake.errors import UsageError
from microlake.formats.labels.pairing import strip_media_suffix
from microlake_lake import workspace

REPORT_FILE = "report.html"


@dataclass(frozen=True)
class OutputRecord:
    study: str
    # The key of the report that the directory holds; empty while it is being written.
    key: str = ""
    # Each file that microlake may replace or remove, with the key of its content.
    files: dict[str, str] = field(default_factory=dict)
    headline: list[str] = field(default_factory=list)


def read_record(output_directory: Path) -> OutputRecord | None:
    path = output_directory / workspace.MARKER
    content = path.read_bytes() if path.is_file() else None
    return OutputRecord(**json.loads(content)) if content else None


def write_record(output_directory: Path, record: OutputRecord) -> None:
    workspace.write_text_atomically(output_directory / workspace.MARKER, json.dumps(asdict(record)))


def read_report_key(output_directory: Path) -> str:
    """Return the key of the report in `output_directory`, or "" if any of its files is missing."""
    record = read_record(output_directory) or OutputRecord("")
    return record.key if all((output_directory / name).exists() for name in record.files) else ""


def choose_output_directory(study: str, study_directory: Path, requested: Path | None) -> Path:
    """Return `requested` or the default, as an absolute path that `study` may write to."""
    directory = (requested or Path("results", study)).expanduser().resolve()
    validate_output_directory(directory, study_directory)
    if (record := read_record(directory)) and record.study != study:
        raise UsageError(
            f"{directory} holds the results of the study {record.study!r}. Give another --out."
        )
    return directory


def validate_output_directory(directory: Path, study_directory: Path) -> None:
    """Raise UsageError if `directory` is unwritable, or its marker would hide the study's files."""
    ancestors = (directory, *directory.parents)
    existing = next((path for path in ancestors if path.exists()), None)
    if existing and not existing.is_dir():
        raise UsageError(f"{existing} is a file. Give a folder as --out.")
    if existing is None or not os.access(existing, os.W_OK):
        raise UsageError(f"{directory} cannot be written to. Give another folder as --out.")
    is_marked = any((path / workspace.MARKER).exists() for path in ancestors)
    has_inputs = directory.is_relative_to(study_directory) and any(directory.glob("[!.]*"))
    if (
        (has_inputs and not is_marked)
        or study_directory.is_relative_to(directory)
        or directory.is_relative_to(study_directory / "labels")
    ):
        raise UsageError(
            f"Results in {directory} would mix with the study's files. Give a new folder as --out."
        )


def choose_file_stems(sources: Iterable[str]) -> dict[str, str]:
    """Map each of `sources` to its path without the extension, unless two would then collide."""
    stems = {source: strip_media_suffix(source) for source in sources}
    counts = Counter(stem.casefold() for stem in stems.values())
    return {
        source: stem if counts[stem.casefold()] == 1 else source for source, stem in stems.items()
    }
