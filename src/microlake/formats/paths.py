"""Match paths that users or other machines wrote against a study's files, without opening any."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath

# Labelling tools export images under these directories, whatever directory they came from.
_EXPORT_DIRECTORIES = {"..", "image", "images", "img", "imgs", "pictures"}


def normalize_path(path: str) -> str:
    """Return `path` case-folded, in Unicode NFC, with forward slashes and no `.` components."""
    return str(PurePosixPath(unicodedata.normalize("NFC", path).replace("\\", "/").casefold()))


def get_base_name(path: str) -> str:
    return normalize_path(path).rpartition("/")[2]


class PathIndex:
    """Look up study-relative `files`, with or without the extension that `get_stem` removes."""

    def __init__(self, files: Iterable[str], get_stem: Callable[[str], str]) -> None:
        self._by_path: dict[str, list[str]] = defaultdict(list)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._directory_names: set[str] = set()
        for file in files:
            self._directory_names.update(normalize_path(file).split("/")[:-1])
            for path in {normalize_path(file), normalize_path(get_stem(file))}:
                self._by_path[path].append(file)
                self._by_name[get_base_name(path)].append(file)

    def find_files(self, path: str) -> list[str]:
        """Match an absolute path from any machine, a study-relative path, or a bare name."""
        if re.match(r"/|[a-z]:/", normalize_path(path)):
            return self.find_by_suffix(path)
        return self.find_by_name(path) or self.find_by_path(path)

    def find_by_path(self, path: str) -> list[str]:
        return self._by_path.get(normalize_path(path), [])

    def find_by_name(self, name: str) -> list[str]:
        """Return the files called `name` in any directory, or none if `name` has a directory."""
        return self._by_name.get(normalize_path(name), [])

    def find_by_suffix(self, foreign_path: str, directory: str = "") -> list[str]:
        """Return the files whose whole path is the longest suffix of `foreign_path`.

        The base name alone is looked up in `directory`. Names repeat across directories, so
        `D:/heat2/a.png` does not match the top-level `a.png` if the study has a directory `heat2`.
        `images/a.png` matches the study's only `a.png`, in any directory.
        """
        *parents, name = normalize_path(foreign_path).split("/")
        paths = ["/".join([*parents[start:], name]) for start in range(len(parents))]
        if directory or not parents or parents[-1] not in self._directory_names:
            paths.append(f"{directory}/{name}" if directory else name)
        is_exported = bool(set(parents[-1:]) & (_EXPORT_DIRECTORIES - self._directory_names))
        namesakes = self.find_by_name(name) if is_exported and not directory else []
        default = namesakes if len(namesakes) == 1 else []
        return next((self._by_path[path] for path in paths if path in self._by_path), default)
