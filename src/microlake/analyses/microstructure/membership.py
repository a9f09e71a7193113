"""Which files belong to which specimen, and where that is in doubt."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from microlake.results.outcome import format_names
from microlake_configs.overrides import is_null, parse_boolean
from microlake_configs.study import Study


def normalize_specimen(name: str) -> str:
    """Return `name` without case and spacing: `Heat A`, `heat a` and `Heat_A` are equal."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


class Membership:
    """Excluded files belong to no specimen."""

    def __init__(self, study: Study[Any]) -> None:
        self._study = study
        given = {name: _parse_name(sample.specimen) for name, sample in study.samples.items()}
        included = [name for name, sample in study.samples.items() if not sample.exclude]
        missing = {
            path: _parse_name(values.get("specimen"))
            for path, values in study.sheet.missing_files.items()
            if not _is_excluded(values)
        }
        self._directories = set(map(_get_directory, given)) - {""}
        self._given_names = set(filter(None, [*given.values(), *missing.values()]))
        self._used_directories = set(map(_get_directory, included)) - {""}
        self.sources: dict[str, list[str]] = defaultdict(list)
        for source in included:
            self.sources[study.get_specimen(source)].append(source)
        self.unassigned = [name for name in included if not self._find_specimen(name, given[name])]
        if len(self.sources) == 1 and len(self.unassigned) == len(included):
            self.unassigned = []
        self._missing = {path: self._find_specimen(path, name) for path, name in missing.items()}
        self._spellings: dict[str, list[str]] = defaultdict(list)
        for specimen in sorted(self.sources):
            self._spellings[normalize_specimen(specimen)].append(specimen)

    def _find_specimen(self, path: str, given_name: str | None) -> str | None:
        """Return the specimen of the file at `path`, or None if it could be any."""
        if given_name:
            return given_name
        directory = _get_directory(path)
        if PureWindowsPath(path).anchor and path not in self._study.samples:
            # A full path in the sheet, such as D:/data/heat2/a.png, matches by its end.
            matches = (name for name in self._directories if directory.endswith(f"/{name}"))
            directory = max(matches, key=len, default="")
        if not directory:
            return None if self._given_names or self._used_directories else self._study.name
        # Where the sheet has names of its own, a directory is only where the file happens to be.
        are_directories_specimens = self._given_names <= self._directories
        return directory if are_directories_specimens or directory in self._given_names else None

    def list_missing(self, specimen: str) -> list[str]:
        """Return the listed files that the study lacks, and that belong to `specimen`."""
        key = normalize_specimen(specimen)
        return [
            path for path, name in self._missing.items() if name and normalize_specimen(name) == key
        ]

    def list_missing_unassigned(self) -> list[str]:
        """Return the listed files that the study lacks, and that could belong to any specimen."""
        return [path for path, name in self._missing.items() if name is None]

    def list_other_spellings(self, specimen: str) -> list[str]:
        return [name for name in self._spellings[normalize_specimen(specimen)] if name != specimen]

    def iter_notes(self) -> Iterator[str]:
        if self.unassigned:
            yield (
                f"No specimen is given for {format_names(self.unassigned)}, although other files "
                "have one. Give each a `specimen` in the sample sheet, or `exclude` it."
            )
        for names in self._spellings.values():
            if len(names) > 1:
                yield (
                    f"The specimens {' and '.join(map(repr, names))} differ only in case or "
                    "spacing. Use one spelling if they are one specimen, and else rename one."
                )


def _parse_name(value: object) -> str | None:
    return None if value is None or is_null(value) else str(value)


def _is_excluded(values: Mapping[str, Any]) -> bool:
    try:
        return parse_boolean(values.get("exclude") or "")
    except ValueError:
        return False


def _get_directory(path: str) -> str:
    return "/".join(PurePosixPath(path.replace("\\", "/")).parent.parts)
