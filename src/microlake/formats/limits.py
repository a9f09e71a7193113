"""Size limits on input files, and the translation of parser errors."""

import errno
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from microlake.errors import BadFileError, MicrolakeError

MAX_PIXELS = 150_000_000
MAX_FRAMES = 1_000_000
MAX_LABEL_BYTES = 500_000_000
MAX_SHEET_BYTES = 100_000_000
MAX_SHEET_ROWS = 100_000
MAX_SHEET_COLUMNS = 256


@contextmanager
def translate_parser_errors(
    name: str, remedy: str, error_type: type[MicrolakeError] = BadFileError
) -> Iterator[None]:
    """Re-raise a parser's exception as `error_type`. Let disk and memory errors propagate."""
    try:
        yield
    except MicrolakeError, MemoryError:
        raise
    except Exception as error:  # Parsers do not document what they raise on corrupt input.
        if _is_disk_error(error):
            raise
        detail = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        if isinstance(error, KeyError):
            detail += " is missing"
        raise error_type(f"{name} cannot be read ({detail or 'damaged'}). {remedy}") from error


def _is_disk_error(error: Exception) -> bool:
    # Pillow's OSErrors have no errno, FFmpeg's have their own types, and a corrupt offset makes
    # a seek fail with EINVAL.
    is_builtin = isinstance(error, OSError) and type(error).__module__ == "builtins"
    return is_builtin and getattr(error, "errno", None) not in (None, errno.EINVAL, errno.EOVERFLOW)


def check_pixel_count(name: str, height: int, width: int) -> None:
    if height < 1 or width < 1:
        raise BadFileError(f"{name} has {width} x {height} pixels. Save or copy it again.")
    if height * width > MAX_PIXELS:
        raise BadFileError(
            f"{name} has {width} x {height} pixels, and the limit is {MAX_PIXELS:,}. "
            "Cut it into tiles or bin it."
        )


def check_frame_count(name: str, frame_count: int) -> None:
    if frame_count > MAX_FRAMES:
        raise BadFileError(
            f"{name} exceeds the limit of {MAX_FRAMES:,} frames. Keep every n-th frame."
        )


def get_uncompressed_size(archive: zipfile.ZipFile) -> int:
    """Return the declared uncompressed size in bytes. zipfile never extracts more than that."""
    return sum(entry.file_size for entry in archive.infolist())
