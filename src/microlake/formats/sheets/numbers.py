"""Parse numbers with a decimal point or a decimal comma."""

import math
import re
import unicodedata
from collections.abc import Iterable

_UNGROUPED = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# 1.450 means 1.45 in an English locale, and 1450 in a German one.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([ '’.,])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")  # noqa: RUF001


def detect_decimal_marks(cells: Iterable[str], delimiter: str) -> str:
    """Return the decimal marks of the unambiguous `cells`, or else the one `delimiter` implies."""
    numbers = filter(_UNGROUPED.fullmatch, map(_normalize_cell, cells))
    text = "".join(number for number in numbers if not _AMBIGUOUS.fullmatch(number))
    return "".join(mark for mark in ".," if mark in text) or ("," if delimiter == ";" else ".")


def parse_number(cell: str, decimal_marks: str) -> float:
    """The message of a ValueError completes the sentence "<column> is <cell>, "."""
    text = _normalize_cell(cell)
    if match := _AMBIGUOUS.fullmatch(text):
        if match[1] != decimal_marks:
            raise ValueError(
                f"which could mean {text.replace(',', '.').rstrip('0').rstrip('.')} or "
                f"{text.replace(match[1], '')}. Write it without a thousands separator, or with "
                "a fourth decimal."
            )
    elif match := _GROUPED.fullmatch(text):
        text = text.replace(match[1], "")
    if not _UNGROUPED.fullmatch(text) or not math.isfinite(value := float(text.replace(",", "."))):
        raise ValueError("which is not a number. Write the number alone, in the column's unit.")
    return value


def _normalize_cell(cell: str) -> str:
    # Only spaces are folded: NFKC normalization would turn 10² into 102.
    text = "".join(" " if unicodedata.category(char) == "Zs" else char for char in cell)
    return text.replace("−", "-").strip().removeprefix("'")
