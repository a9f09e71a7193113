"""List a study directory. This runs before every command, so it imports no heavy library."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from microlake.errors import UsageError
from microlake.formats import suffixes
from microlake.formats.labels.pairing import find_stray_masks
from microlake.formats.media.registry import UNSUPPORTED_SUFFIXES, is_video_or_stack
from microlake.formats.ordering import sort_frame_names, sort_naturally
from microlake.formats.suffixes import get_suffix, is_hidden_or_system_file

OVERRIDES_FILE = "labels/overrides.yaml"
_OVERRIDES_PATTERN = re.compile(r"(labels/)?overrides?(\.ya?ml)+(\.txt)?")
_MARKER_FILE = ".microlake"  # Marks an output directory or a workspace.
_SOURCE_SUFFIXES = (
    suffixes.IMAGE_SUFFIXES | suffixes.VIDEO_SUFFIXES | set(UNSUPPORTED_SUFFIXES.split())
)
_LABEL_SUFFIXES = (
    suffixes.MASK_SUFFIXES | suffixes.ROI_SUFFIXES | suffixes.SHEET_SUFFIXES | {".json"}
)
_SHEET_NAMES = {f"samples{suffix}" for suffix in suffixes.SHEET_SUFFIXES}


@dataclass(frozen=True)
class Listing:
    """The files of a study by role, as relative POSIX paths in natural order."""

    sources: dict[str, tuple[str, ...]]  # One file per source, or the frames of a sequence.
    labels: tuple[str, ...]
    sheet: str | None
    misplaced: tuple[str, ...]  # Sheets, settings and labels with the wrong directory or name.
    non_utf8_names: frozenset[str]  # Escaped, so these names do not exist on disk.
    overrides: str | None  # The overrides file, as spelled on disk.
    skipped: tuple[str, ...]  # Files of unknown type. `furnace_log` may name one.

    def remove_files(self, names: set[str]) -> Listing:
        """Return a copy without `names` in `labels` and `misplaced`."""
        return replace(
            self,
            labels=tuple(name for name in self.labels if name not in names),
            misplaced=tuple(name for name in self.misplaced if name not in names),
        )


def list_study(directory: Path, has_sequences: bool) -> Listing:
    """Group the files by role. With `has_sequences`, a subdirectory's stills are one source."""
    files_by_role: dict[str, list[str]] = defaultdict(list)
    non_utf8_names = set()
    for raw_name in _walk_files(directory, "", frozenset()):
        name = os.fsencode(raw_name).decode(errors="backslashreplace")
        files_by_role[_classify_file(name)].append(name)
        if name != raw_name:
            non_utf8_names.add(name)
    if len(sheets := sorted(files_by_role["sheet"])) > 1:
        raise UsageError(f"{directory} has several sample sheets ({', '.join(sheets)}). Keep one.")
    if misspelled := files_by_role["misspelled overrides"]:
        raise UsageError(f"Rename {directory / misspelled[0]} to {OVERRIDES_FILE} to apply it.")
    sources: dict[str, list[str]] = defaultdict(list)
    mask_names = find_stray_masks(files_by_role["source"])
    for name in sort_naturally(set(files_by_role["source"]) - mask_names):
        is_candidate = has_sequences and "/" in name and get_suffix(name) in suffixes.IMAGE_SUFFIXES
        is_frame = is_candidate and not is_video_or_stack(directory / name, name)
        sources[name.rpartition("/")[0] if is_frame else name].append(name)
    return Listing(
        sources={source: sort_frame_names(files) for source, files in sources.items()},
        labels=sort_naturally(files_by_role["label"]),
        sheet=next(iter(sheets), None),
        misplaced=sort_naturally([*files_by_role["misplaced"], *mask_names]),
        non_utf8_names=frozenset(non_utf8_names),
        overrides=next(iter(files_by_role["overrides"]), None),
        skipped=tuple(sorted(files_by_role["skipped"])),
    )


def has_videos(directory: Path) -> bool:
    """Return True if the study in `directory` has a video or a stack."""
    sources = list_study(directory, has_sequences=False).sources
    return any(is_video_or_stack(directory / name, name) for name in sources)


def has_labelme_files(directory: Path) -> bool:
    labels = list_study(directory, has_sequences=False).labels
    return any(_is_labelme_file(directory / name) for name in labels if get_suffix(name) == ".json")


def is_point_count(name: str) -> bool:
    """Return True for labels/points.csv, or the same table saved as a workbook."""
    stem, suffix = suffixes.strip_suffix(name).lower(), get_suffix(name)
    return stem == "labels/points" and suffix in suffixes.SHEET_SUFFIXES


def _walk_files(directory: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    """Yield relative file names. Broken links are included, so that ingestion rejects them."""
    ancestors |= {directory.resolve()}
    with os.scandir(directory) as entries:
        for entry in entries:
            if is_hidden_or_system_file(entry.name):
                continue
            if not entry.is_dir():
                if entry.is_file() or not Path(entry).exists():
                    yield prefix + entry.name
            elif not Path(entry, _MARKER_FILE).exists() and Path(entry).resolve() not in ancestors:
                yield from _walk_files(Path(entry), f"{prefix}{entry.name}/", ancestors)


def _classify_file(name: str) -> str:
    name, suffix = name.lower(), get_suffix(name)
    if _OVERRIDES_PATTERN.fullmatch(name):
        return "overrides" if name == OVERRIDES_FILE else "misspelled overrides"
    if name.startswith("labels/"):
        return "label" if suffix in _LABEL_SUFFIXES else "skipped"
    if name in _SHEET_NAMES:
        return "sheet"
    if name == "study.yaml":
        return "settings"
    if suffix in _SOURCE_SUFFIXES:
        return "source"
    is_input = suffix in _LABEL_SUFFIXES | {".yaml", ".yml"} or name.startswith("samples.")
    return "misplaced" if is_input else "skipped"


def _is_labelme_file(path: Path) -> bool:
    if not path.exists():  # Ingestion rejects it and gives the reason.
        return False
    with path.open("rb") as file:
        return b'"shapes"' in file.read(1 << 16)
