"""The hash of every file in a study directory."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from microlake.keys import compute_key
from microlake.sources import Source
from microlake_configs.study import SETTINGS_FILE, Study
from microlake_lake import workspace

# In place of the hash of a file that cannot be read. Storing the file then reports the cause.
_UNREADABLE = "unreadable"


@dataclass(frozen=True)
class Inventory:
    """The study directory at the start of a run. Keys are paths within it."""

    files: dict[str, Source]
    # What is measured: videos, stills and sequences.
    media: dict[str, Source]
    # The content of each sequence's object.
    manifests: dict[str, bytes]


def take_inventory(study: Study[Any]) -> Inventory:
    listing = study.listing
    names = [name for parts in listing.sources.values() for name in parts]
    names += [*listing.labels, *study.furnace_logs.values()]
    optional_names = (listing.sheet, SETTINGS_FILE, listing.overrides)
    names += [name for name in optional_names if name and (study.directory / name).exists()]
    hashes = _hash_files(study.directory, names)
    files = {name: Source(name, sha256) for name, sha256 in hashes.items()}
    media, manifests = {}, {}
    for name, parts in listing.sources.items():
        if parts == (name,):
            media[name] = files[name]
        else:
            manifests[name] = json.dumps([hashes[part] for part in parts]).encode()
            sha256 = hashlib.sha256(manifests[name]).hexdigest()
            media[name] = Source(name, sha256, is_sequence=True)
    return Inventory(files, media, manifests)


def _hash_files(directory: Path, names: Sequence[str]) -> dict[str, str]:
    """Return the SHA-256 of each of `names`. It is cached until the file's metadata changes."""
    cache_path = workspace.get_home() / "cache" / "hashes" / compute_key(str(directory))
    cache = json.loads(cache_path.read_bytes()) if cache_path.exists() else {}
    entries = {name: _refresh_entry(directory / name, cache.get(name)) for name in names}
    if entries != cache:
        workspace.write_text_atomically(cache_path, json.dumps(entries))
    return {name: sha256 for name, (_, sha256) in entries.items()}


def _refresh_entry(path: Path, entry: list[str] | None) -> list[str]:
    """Return [metadata, SHA-256] for `path`: the cached `entry` if its metadata still matches."""
    try:
        status = path.stat()
        metadata = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
        if entry and entry[0] == metadata:
            return entry
        with path.open("rb") as content:
            return [metadata, hashlib.file_digest(content, "sha256").hexdigest()]
    except OSError:
        return ["", _UNREADABLE]
