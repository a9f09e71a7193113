"""Recognize a single-page TIFF in a fraction of the time that tifffile takes."""

import os
from pathlib import Path
from typing import Literal


def may_be_stack(path: Path) -> bool:
    """Return False if `path` is a classic TIFF with one page and no ImageJ image count."""
    with path.open("rb") as file:
        prefix = file.read(1024)
        if not prefix.startswith((b"II*\0", b"MM\0*")) or b"images=" in prefix:
            return True
        byte_order: Literal["little", "big"] = "little" if prefix.startswith(b"II") else "big"
        file.seek(int.from_bytes(prefix[4:8], byte_order))
        file.seek(12 * int.from_bytes(file.read(2), byte_order), os.SEEK_CUR)  # 12 bytes per tag.
        return any(file.read(4))  # The offset of the next page.
