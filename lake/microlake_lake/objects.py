"""The original bytes of each file, stored once under their SHA-256."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from microlake.errors import BadFileError
from microlake_lake import workspace

_CHUNK_BYTES = 8 << 20


def store_object(content: BinaryIO, sha256: str) -> int:
    """Store `content`, whose hash must be `sha256`, unless it exists. Return its size in bytes."""
    store, name = workspace.open_lake_store(), f"objects/{sha256}"
    try:
        return store.head(name)["size"]
    except FileNotFoundError:
        store.put(name, _iter_verified_chunks(content, sha256), max_concurrency=2)
        return content.tell()


def _iter_verified_chunks(content: BinaryIO, sha256: str) -> Iterator[bytes]:
    """Raise before the iterator ends if the hash differs, so that no object is created."""
    digest = hashlib.sha256()
    while chunk := content.read(_CHUNK_BYTES):
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != sha256:
        raise BadFileError(
            f"It changed while it was being read (expected SHA-256 {sha256[:12]}, got "
            f"{digest.hexdigest()[:12]}). The next run takes it."
        )


def read_object(sha256: str) -> bytes:
    return bytes(workspace.open_lake_store().get(f"objects/{sha256}").bytes())


@contextmanager
def fetch_objects(hashes: Sequence[str]) -> Iterator[list[Path]]:
    """Yield a local path for each of `hashes`. A remote lake's objects are temporary copies."""
    if workspace.is_lake_local():
        yield [Path(workspace.get_lake_uri(), "objects", sha256) for sha256 in hashes]
        return
    store = workspace.open_lake_store()
    with TemporaryDirectory(prefix="microlake-") as directory:
        for sha256 in set(hashes):
            with Path(directory, sha256).open("wb") as file:
                file.writelines(store.get(f"objects/{sha256}").stream(_CHUNK_BYTES))
        yield [Path(directory, sha256) for sha256 in hashes]
