"""Locations of the workspace directory and the lake, and their locks and password."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from obstore.store import LocalStore, ObjectStore, from_url

from microlake.errors import UsageError
from microlake.keys import compute_key

FORMAT_VERSION = 2
# A directory that contains this file was written by microlake, and is never part of a study.
MARKER = ".microlake"


def get_home() -> Path:
    return Path(os.environ.get("MICROLAKE_HOME") or "~/.microlake").expanduser().resolve()


def get_lake_uri() -> str:
    """Return an object store's URL, or an absolute path."""
    uri = os.environ.get("MICROLAKE_LAKE") or str(get_home() / "lake")
    return uri.rstrip("/") if "://" in uri else str(Path(uri).expanduser().resolve())


def is_lake_local() -> bool:
    return "://" not in get_lake_uri()


def open_lake_store() -> ObjectStore:
    return LocalStore(get_lake_uri(), mkdir=True) if is_lake_local() else from_url(get_lake_uri())


def has_lake() -> bool:
    """Return True if the lake exists. Raise UsageError if its format version is too new."""
    return _read_format_version() is not None


def _read_format_version() -> int | None:
    if is_lake_local() and {"[", "]"} & set(get_lake_uri()):
        raise UsageError(
            f"The lake cannot be at {get_lake_uri()}: Delta does not allow square brackets in its "
            "path. Set MICROLAKE_HOME to another directory."
        )
    if is_lake_local() and not Path(get_lake_uri()).is_dir():
        return None
    try:
        version: int = json.loads(bytes(open_lake_store().get("format.json").bytes()))["version"]
    except FileNotFoundError:
        return None
    if version > FORMAT_VERSION:
        raise UsageError(
            f"The lake at {get_lake_uri()} has format version {version}, and this microlake "
            f"reads up to {FORMAT_VERSION}. Upgrade microlake. Nothing was changed."
        )
    return version


def create_workspace() -> None:
    """Create the workspace and the lake, unless they exist.

    Every writer calls this first. An older lake gets the current format version before any table
    changes, so that older releases refuse it. `migration` upgrades each table on its next write.
    """
    format_version = _read_format_version()
    get_home().mkdir(mode=0o700, parents=True, exist_ok=True)
    (get_home() / MARKER).touch()
    if format_version != FORMAT_VERSION:
        open_lake_store().put(MARKER, b"")
        open_lake_store().put("format.json", json.dumps({"version": FORMAT_VERSION}).encode())


def get_lock(name: str) -> FileLock:
    """Return an inter-process lock. The operating system releases it when its holder exits."""
    return FileLock(get_home() / "locks" / compute_key(name))


def get_study_lock(study: str) -> FileLock:
    return get_lock(f"study {study.casefold()}")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which replaces `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".part-", dir=path.parent) as directory:
        temporary_path = Path(directory, path.name)
        yield temporary_path
        temporary_path.replace(path)


def write_text_atomically(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def get_password() -> str:
    """Return the password of this workspace's servers. Only the owner can read its file."""
    path = get_home() / "password"
    with get_lock("password"):
        if not path.exists():
            with write_atomically(path) as temporary_path:
                temporary_path.touch(mode=0o600)
                temporary_path.write_text(secrets.token_urlsafe(18) + "\n")
    return path.read_text().strip()
