"""Classify files by name."""

from pathlib import PurePosixPath

from microlake.formats.media.registry import IMAGE_FORMATS, VIDEO_FORMATS

IMAGE_SUFFIXES = frozenset(suffix for entry in IMAGE_FORMATS for suffix in entry.suffixes.split())
VIDEO_SUFFIXES = frozenset(suffix for entry in VIDEO_FORMATS for suffix in entry.suffixes.split())
MASK_SUFFIXES = IMAGE_SUFFIXES | {".npy", ".h5", ".hdf5"}
ROI_SUFFIXES = frozenset({".roi", ".zip"})
SHEET_SUFFIXES = frozenset({".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods"})
_SYSTEM_NAMES = ("__macosx", "$recycle.bin", "system volume information", "@eadir", "lost+found")


def get_suffix(name: str) -> str:
    """Return the last extension of the POSIX path `name`, in lower case and with its dot."""
    _, dot, extension = name.rpartition(".")
    return dot + extension.lower() if dot and "/" not in extension else ""


def strip_suffix(name: str) -> str:
    return name.removesuffix(PurePosixPath(name).suffix)


def is_hidden_or_system_file(name: str) -> bool:
    """Return True for hidden files, lock files and operating system directories."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES
