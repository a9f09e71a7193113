"""Match the sample sheet's rows to sources, and resolve the settings of each source."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from microlake.errors import UsageError, suggest_match
from microlake.formats.labels.pairing import strip_media_suffix
from microlake.formats.paths import PathIndex
from microlake.formats.sheets.reader import Row, read_sheet
from microlake.kinetics.constants import Kinetics, resolve_k
from microlake_configs.overrides import Layer, Overrides
from microlake_configs.settings import Conditions, explain_validation_error, merge_settings

_CONSTANTS = frozenset(Kinetics.model_fields)
_CONDITIONS = frozenset(Conditions.model_fields) - {"kinetics"}
_NUMERIC = _CONSTANTS | {
    name for name in _CONDITIONS if Conditions.model_fields[name].annotation == float | None
}
_OVERRIDES = frozenset({"end_s", *Overrides.model_fields})
ALL_COLUMNS = _CONDITIONS | _CONSTANTS | _OVERRIDES | {"series", "specimen", "fold"}
# For stills, the overrides that need a video are metadata.
STILL_COLUMNS = ALL_COLUMNS - {"end_s", "skip_frames", "run", "furnace_log"}


class Sample(Conditions, Overrides):
    """The resolved settings of one source."""

    specimen: str | None = None
    series: str | None = None
    fold: str | None = None
    metadata: dict[str, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class Sheet:
    name: str = ""
    rows: dict[str, Row] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # The values of the rows and overrides for files that the study lacks, by the path in them.
    missing_files: dict[str, dict[str, Any]] = field(default_factory=dict)


def match_sheet(
    study_directory: Path, name: str, sources: Collection[str], columns: frozenset[str]
) -> Sheet:
    """Read the sheet `name`, and match its rows to `sources`. `columns` have an effect."""
    sheet, index = Sheet(name), PathIndex(sources, strip_media_suffix)
    # A column such as `End (min)` is ordinary metadata, and no misspelling of `end_s`.
    rows = read_sheet(study_directory / name, name, _NUMERIC & columns, exact_columns=_OVERRIDES)
    for row in rows:
        origin, path = f"{name}, row {row.number}", str(row.cells["file"])
        if (source := find_source(path, index, origin)) is None:
            hint = suggest_match(path, sources)
            sheet.notes.append(f"{origin}: the study has no {path!r}, so the row is unused.{hint}")
            sheet.missing_files[path] = dict(row.cells)
        elif (first_row := sheet.rows.setdefault(source, row)).cells != row.cells:
            raise UsageError(f"{origin}: row {first_row.number} is for {path!r} too. Keep one.")
    present_columns = {column for row in rows for column in row.cells} - {"file"}
    sheet.notes.extend(describe_unused_columns(name, present_columns, columns))
    return sheet


def find_source(path: str, index: PathIndex, origin: str) -> str | None:
    """Return the source that `path` refers to, if any. Raise UsageError if it is ambiguous."""
    sources = index.find_files(path)
    if len(sources) > 1 and path not in sources:
        raise UsageError(f"{origin}: {path!r} could be {' or '.join(sources)}. Write one of these.")
    return path if path in sources else next(iter(sources), None)


def describe_unused_columns(origin: str, present: set[str], columns: frozenset[str]) -> list[str]:
    """List the `present` columns outside `columns`, since `Temp` may be meant to have an effect."""
    unused = sorted(name for name in present - columns if not name.endswith(("note", "notes")))
    hints = dict.fromkeys(suggest_match(name, columns - present, cutoff=0.8) for name in unused)
    note = f"{origin}: these columns have no effect on results: {', '.join(unused)}."
    return [note + "".join(hints)] if unused else []


@dataclass(frozen=True)
class SampleResolver:
    sheet: Sheet
    # The columns that have an effect in this study.
    columns: frozenset[str]
    study_settings: Mapping[str, Any]
    command_line_settings: Mapping[str, Any]

    def resolve_sample(self, source: str, overrides: Sequence[Layer]) -> Sample:
        """Merge, lowest first: the study's settings, the sheet, `overrides`, the command line."""
        row = self.sheet.rows.get(source, Row(0, {}))
        layers = [Layer(f"{self.sheet.name}, row {row.number}", row.cells), *overrides]
        cells = {name: value for layer in layers for name, value in layer.values.items()}
        values = {name: cells[name] for name in self.columns - _CONSTANTS if name in cells}
        values["kinetics"] = {name: cells[name] for name in _CONSTANTS if name in cells}
        # The sheet's override columns are also metadata, for backward compatibility.
        values["metadata"] = {name: row.cells[name] for name in _OVERRIDES if name in row.cells} | {
            name: value for name, value in cells.items() if name not in {"file", *self.columns}
        }
        lowest, highest = (
            {key: value for key, value in settings.items() if key in Conditions.model_fields}
            for settings in (self.study_settings, self.command_line_settings)
        )
        try:
            sample = Sample.model_validate(merge_settings(lowest, values, highest))
        except ValidationError as error:
            raise _convert_validation_error(error, layers) from error
        # Fail on an incomplete set of constants now, not after segmentation.
        resolve_k(sample.kinetics)
        return sample


def _convert_validation_error(error: ValidationError, layers: Sequence[Layer]) -> UsageError:
    """Attribute `error` to the highest layer that sets the invalid key. The first is the sheet."""
    location = error.errors()[0]["loc"]
    keys = _CONSTANTS if location == ("kinetics",) else set(location[:2])
    layer = next((layer for layer in reversed(layers) if keys & layer.values.keys()), layers[-1])
    message = str(explain_validation_error(error, Sample, layer.origin))
    if layer is layers[0] and location[0] in _OVERRIDES:
        message += f" If the column is only a note, rename it to `{location[0]}_note`."
    return UsageError(message)
