"""Parse per-file overrides from the sample sheet and `labels/overrides.yaml`."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from microlake.errors import UsageError, suggest_match
from microlake.formats.sheets.cells import normalize_header
from microlake.formats.sheets.reader import NULL_VALUES
from microlake.formats.study_directory import OVERRIDES_FILE
from microlake_configs.settings import Rectangle, StrictModel, read_yaml

# Spreadsheets write TRUE and FALSE in the language of their user interface.
_TRUE_WORDS = {"yes", "y", "true", "1", "1.0", "x", "ja", "wahr", "oui", "vrai", "verdadero"}
_FALSE_WORDS = {"no", "n", "false", "0", "0.0", "nein", "falsch", "non", "faux", "falso"}
_NULL_WORDS = {"", "none", "no", *NULL_VALUES}
_YAML_NULLS = ("", "~", "null")
# A script writes 120 as 120.0 if the column has empty cells.
_FRAME_RANGE = re.compile(r"(\d+)(?:\.0)?(?:\s*(?:[-‐‑‒–—−]|to|\.\.)\s*(\d+))?")  # noqa: RUF001
_RANGE_SYNTAX = (
    "write frame numbers and ascending ranges, as in `50-89, 120`. If a spreadsheet converted a "
    "range to a date, write it as `5 to 12`"
)


def is_null(value: object) -> bool:
    """Return True if `value` denotes an empty cell, such as `-` and `none`."""
    return isinstance(value, str) and value.casefold() in _NULL_WORDS


def parse_boolean(value: object) -> bool:
    text = str(value).casefold()
    if text not in _TRUE_WORDS | _FALSE_WORDS | _NULL_WORDS:
        raise ValueError("write yes or no. A reason goes in `exclude_reason`")
    return text in _TRUE_WORDS


def parse_frame_ranges(value: object) -> list[tuple[int, int]]:
    """Convert `50-89, 120`, or a list of such items, to [(50, 89), (120, 120)]."""
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    ranges = []
    for item in [] if is_null(text) else re.split(r"[,;]", text.lstrip("'").rstrip(",; ")):
        match = _FRAME_RANGE.fullmatch(item.strip())
        if match is None or int(match[1]) > int(match[2] or match[1]):
            raise ValueError(_RANGE_SYNTAX)
        ranges.append((int(match[1]), int(match[2] or match[1])))
    return sorted(ranges)


def parse_rectangles(value: object) -> list[object]:
    """Accept one rectangle or a list. A sheet's cell holds them in the syntax of study.yaml."""
    if is_null(value):
        return []
    syntax = "write rectangles as in `{top: 0, left: 0, bottom: 40, right: 200}`"
    if isinstance(value, str):
        try:
            value = read_yaml(f"value: [{value.strip('[]').replace(':', ': ')}]", "")["value"]
        except UsageError as error:
            raise ValueError(syntax) from error
    rectangles = value if isinstance(value, list) else [value]
    if not all(isinstance(rectangle, dict) for rectangle in rectangles):
        raise ValueError(syntax)
    return rectangles


class Overrides(StrictModel):
    """The keys that only a single file can have. `end_s` is in `Conditions`."""

    exclude: Annotated[bool, BeforeValidator(parse_boolean)] = False
    exclude_reason: str | None = None
    # Inclusive ranges of frame indices.
    skip_frames: Annotated[tuple[tuple[int, int], ...], BeforeValidator(parse_frame_ranges)] = ()
    run: str | None = None
    furnace_log: str | None = None
    ignore: Annotated[tuple[Rectangle, ...], BeforeValidator(parse_rectangles)] = ()


@dataclass(frozen=True)
class Layer:
    """One file's values by sheet column, and their location for error messages."""

    origin: str
    values: Mapping[str, Any]


def read_overrides_file(path: Path, columns: Collection[str]) -> dict[str, Layer]:
    """Return the entries by file or run name. `columns` are those that have an effect."""
    # Scalars stay text, as in a sheet: YAML would read the file name 007 as 7.
    entries = read_yaml(path.read_bytes(), OVERRIDES_FILE, scalars_as_text=True)
    return {
        str(name): _parse_entry(entry, f"{OVERRIDES_FILE}, {name}", columns)
        for name, entry in entries.items()
        if entry not in _YAML_NULLS
    }


def _parse_entry(entry: object, origin: str, columns: Collection[str]) -> Layer:
    if not isinstance(entry, Mapping):
        raise UsageError(
            f"{origin}: expected a file name with indented `key: value` lines under it, as in\n"
            "  run1.avi:\n    exclude: yes"
        )
    values: dict[str, Any] = {}
    for key, value in entry.items():
        column = normalize_header(key).removeprefix("kinetics_")
        if column == "kinetics" and isinstance(value, Mapping):
            values |= _parse_entry(value, origin, columns).values
            continue
        if column not in columns:
            _validate_metadata_key(str(key), origin, columns)
        if value not in _YAML_NULLS:
            # As in a sheet, so that a pasted no-break space does not create a second series.
            is_name = isinstance(value, str) and column != "furnace_log"
            values[column] = " ".join(value.split()) if is_name else value
    return Layer(origin, values)


def _validate_metadata_key(key: str, origin: str, columns: Collection[str]) -> None:
    """Raise UsageError if `key` is more likely a mistake than a metadata column."""
    if key[:1].isdecimal():
        raise UsageError(
            f"{origin}: unexpected key {key!r}. Inside braces, put a value with a comma in quotes."
        )
    hint = suggest_match(normalize_header(key), columns, cutoff=0.75)
    if hint and not key.endswith(("note", "notes")):
        raise UsageError(f"{origin}: unknown key {key!r}.{hint}")
