"""Hashes of the installed code. They are part of the work keys, so a fix refreshes old results."""

import hashlib
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from microlake.keys import VERSION, compute_key

_PACKAGES = ("microlake", "microlake_configs", "microlake_lake", "microlake_tasks")
_READING_PATHS = ("microlake/formats/", "microlake/sources.py", "microlake_tasks/ingest.py")
_DECODERS = ("av", "imagecodecs", "pillow", "tifffile")
# Listing what cannot affect a table means that a new module counts by default.
_PRESENTATION_PATHS = ("microlake/cli/", "microlake/reports/", "microlake/service/")


class CodeKeys(NamedTuple):
    """Each key covers the code of one stage, and that of the stages before it."""

    # Bronze rows of videos and stills.
    reading: str
    # Labels, silver and gold.
    results: str
    report: str


@cache
def compute_code_keys(analysis_module: str) -> CodeKeys:
    """`analysis_module` is the module that defines the analysis. It may be outside microlake."""
    specs = (find_spec(name) for name in _PACKAGES)
    hashes = hash_packages(Path(spec.origin).parent for spec in specs if spec and spec.origin)
    if path := getattr(sys.modules[analysis_module], "__file__", None):
        hashes["analysis"] = _hash_file(Path(path))
    return derive_code_keys(hashes)


def hash_packages(directories: Iterable[Path]) -> dict[str, str]:
    """Return the hash of each source and data file, by its path from the package's parent."""
    return {
        path.relative_to(directory.parent).as_posix(): _hash_file(path)
        for directory in directories
        for path in directory.rglob("[!.]*.*")
        if path.parent.name != "__pycache__" and path.is_file()
    }


def derive_code_keys(hashes: dict[str, str]) -> CodeKeys:
    reading = {path: hashes[path] for path in hashes if path.startswith(_READING_PATHS)}
    results = {path: hashes[path] for path in hashes if not path.startswith(_PRESENTATION_PATHS)}
    reading_key = compute_key(reading, VERSION, [version(name) for name in _DECODERS])
    return CodeKeys(
        reading_key, compute_key(reading_key, results), compute_key(reading_key, hashes)
    )


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
