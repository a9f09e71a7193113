"""A resolved study directory: its name, its analysis, its files and the settings of each."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

from pydantic import BaseModel, ValidationError

from microlake.errors import UsageError
from microlake.formats.labels.pairing import strip_media_suffix
from microlake.formats.sheets.reader import MissingColumnError
from microlake.formats.study_directory import Listing, list_study
from microlake_configs.furnace_logs import find_furnace_logs
from microlake_configs.resolution import resolve_samples
from microlake_configs.runs import Run
from microlake_configs.samples import (
    ALL_COLUMNS,
    STILL_COLUMNS,
    Sample,
    SampleResolver,
    Sheet,
    match_sheet,
)
from microlake_configs.settings import (
    INVALID_NAME_CHARACTERS,
    Settings,
    build_settings_model,
    expand_dotted_keys,
    explain_validation_error,
    merge_settings,
    parse_assignments,
    read_preset,
    read_yaml,
)

SETTINGS_FILE = "study.yaml"
_MISSPELLED_SETTINGS_FILE = re.compile(r"study(\.ya?ml)+(\.txt)?", re.IGNORECASE)


class AnalysisDeclaration(Protocol):
    """The part of `microlake.analyses.base.Analysis` that settings depend on."""

    description: str
    is_video: bool
    recipe_section: str
    default_recipe: BaseModel

    def is_implied_by(self, settings: Settings, study_directory: Path) -> bool: ...


@dataclass(frozen=True)
class Study[A: AnalysisDeclaration]:
    name: str
    directory: Path
    analysis: A
    settings: Settings
    listing: Listing
    sheet: Sheet
    samples: dict[str, Sample]
    # The keys of `recipe` that the user has set, as opposed to a preset.
    user_recipe_keys: set[str]
    # The runs that were recorded in two or more files, by name.
    runs: dict[str, Run]
    # The file name of each video's furnace log, if it has one.
    furnace_logs: dict[str, str]

    @property
    def recipe(self) -> BaseModel:
        return getattr(self.settings, self.analysis.recipe_section, self.analysis.default_recipe)

    def get_specimen(self, source: str) -> str:
        """Return the sheet's specimen, else a video's run name or a still's directory."""
        directory = "/".join(PurePosixPath(source).parent.parts) or self.name
        run_name = next((name for name, run in self.runs.items() if source in run.files), source)
        return self.samples[source].specimen or (run_name if self.analysis.is_video else directory)


def resolve_study[A: AnalysisDeclaration](
    analyses: Mapping[str, A],
    directory: Path,
    preset: str,
    assignments: Sequence[str],
    overrides_path: Path | None = None,
) -> Study[A]:
    """Apply `preset`, study.yaml, the sheet, the overrides and `assignments`, in that order.

    `overrides_path` is read instead of labels/overrides.yaml, to validate a new version of it.
    """
    directory = directory.expanduser().resolve()
    file_values, assigned_values = _read_settings_file(directory), parse_assignments(assignments)
    base_values = merge_settings(read_preset(preset), file_values)
    settings = _validate_settings(analyses, base_values, assigned_values)
    implied = (kind for kind in analyses.values() if kind.is_implied_by(settings, directory))
    analysis = analyses[settings.analysis] if settings.analysis else next(implied, None)
    listing = list_study(directory, analysis is not None and analysis.is_video)
    if overrides_path:
        listing = replace(listing, overrides=str(overrides_path))
    if not listing.sources:
        raise UsageError(f"{directory} holds no video, stack or still. Nothing was changed.")
    if analysis is None:
        choices = (f"  analysis: {name:16} # {kind.description}" for name, kind in analyses.items())
        raise UsageError(
            f"What should be measured in {directory}? Add one of these lines to its "
            f"{SETTINGS_FILE}:\n" + "\n".join(choices)
        )
    columns = ALL_COLUMNS if analysis.is_video else STILL_COLUMNS
    sheet, listing = _read_sample_sheet(directory, listing, columns)
    resolver = SampleResolver(sheet, columns, base_values, assigned_values)
    samples, runs, sheet = resolve_samples(directory, listing, resolver)
    logs, notes = find_furnace_logs(listing, samples, runs) if analysis.is_video else ({}, [])
    sheet.notes.extend(notes)
    listing = listing.remove_files(set(logs.values()))
    user_keys = set(merge_settings(file_values, assigned_values).get(analysis.recipe_section, {}))
    name = _choose_name(directory, settings, preset)
    return Study(
        name, directory, analysis, settings, listing, sheet, samples, user_keys, runs, logs
    )


def resolve_study_name(
    analyses: Mapping[str, AnalysisDeclaration],
    directory: Path,
    preset: str,
    assignments: Sequence[str],
) -> str:
    """Return the study's name. Unlike `resolve_study`, this accepts an empty `directory`."""
    directory = directory.expanduser().resolve()
    values = _read_settings_file(directory), parse_assignments(assignments)
    return _choose_name(directory, _validate_settings(analyses, *values), preset)


def _read_sample_sheet(
    directory: Path, listing: Listing, columns: frozenset[str]
) -> tuple[Sheet, Listing]:
    """Beside a video samples.avi, a samples.csv without a `file` column is its furnace log."""
    if listing.sheet is None:
        return Sheet(), listing
    try:
        return match_sheet(directory, listing.sheet, listing.sources, columns), listing
    except MissingColumnError:
        if not any(
            strip_media_suffix(source).casefold() == "samples" for source in listing.sources
        ):
            raise
    return Sheet(), replace(listing, sheet=None, misplaced=(*listing.misplaced, listing.sheet))


def _validate_settings(
    analyses: Mapping[str, AnalysisDeclaration],
    base_values: dict[str, Any],
    assigned_values: dict[str, Any],
) -> Settings:
    recipes = {kind.recipe_section: kind.default_recipe for kind in analyses.values()}
    model = build_settings_model(tuple(analyses), tuple(recipes.items()))
    try:
        return model.model_validate(merge_settings(base_values, assigned_values))
    except ValidationError as error:
        origin = f"{SETTINGS_FILE} or --set" if assigned_values else SETTINGS_FILE
        raise explain_validation_error(error, model, origin) from error


def _read_settings_file(directory: Path) -> dict[str, Any]:
    if directory.is_file():
        raise UsageError(f"{directory} is a file. A study is a folder: give the one that holds it.")
    if not directory.is_dir():
        raise UsageError(f"There is no folder {directory}. Nothing was changed.")
    for path in directory.iterdir():
        if path.name != SETTINGS_FILE and _MISSPELLED_SETTINGS_FILE.fullmatch(path.name):
            raise UsageError(f"Rename {path} to {SETTINGS_FILE}, or its settings would not apply.")
    path = directory / SETTINGS_FILE
    values = read_yaml(path.read_bytes(), SETTINGS_FILE) if path.exists() else {}
    # A key without a value, such as `limits:`, sets nothing.
    values = {key: value for key, value in values.items() if value is not None}
    return expand_dotted_keys(values, SETTINGS_FILE)


def _choose_name(directory: Path, settings: Settings, preset: str) -> str:
    if settings.name and (invalid := INVALID_NAME_CHARACTERS.search(settings.name)):
        raise UsageError(f"name is {settings.name!r}: take the {invalid.group()!r} out of it.")
    name = settings.name or INVALID_NAME_CHARACTERS.sub("-", directory.name)
    if name == "starter":
        raise UsageError(f"The built-in model is called 'starter'. Set `name` in {SETTINGS_FILE}.")
    return name if preset == "default" else f"{name}-{preset}"
