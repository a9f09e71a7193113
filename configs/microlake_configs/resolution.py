"""Resolve each file's settings from the sample sheet and `labels/overrides.yaml`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from microlake.errors import UsageError, suggest_match
from microlake.formats.labels.pairing import strip_media_suffix
from microlake.formats.paths import PathIndex
from microlake.formats.study_directory import OVERRIDES_FILE, Listing
from microlake_configs import runs as multipart
from microlake_configs.overrides import Layer, read_overrides_file
from microlake_configs.runs import Run
from microlake_configs.samples import (
    ALL_COLUMNS,
    Sample,
    SampleResolver,
    Sheet,
    describe_unused_columns,
    find_source,
)


def resolve_samples(
    study_directory: Path, listing: Listing, resolver: SampleResolver
) -> tuple[dict[str, Sample], dict[str, Run], Sheet]:
    """Return each file's settings, the multi-part runs, and the sheet with all notes on both."""
    path = listing.overrides and study_directory / listing.overrides
    entries = read_overrides_file(path, ALL_COLUMNS) if path else {}
    samples, notes = _resolve_files(resolver, listing.sources, entries, {})
    groups = multipart.group_parts(samples)
    # The entry `run1` is for the run of that name, and not for its part run1.avi.
    run_entries = {
        name: entry
        for name, entry in entries.items()
        if name in groups and name not in listing.sources and "run" not in entry.values
    }
    if run_entries:
        file_entries = {name: entry for name, entry in entries.items() if name not in run_entries}
        run_layers: dict[str, Layer] = {}
        for name, entry in run_entries.items():
            values = {key: value for key, value in entry.values.items() if key != "skip_frames"}
            run_layers |= dict.fromkeys(groups[name], Layer(entry.origin, values))
        samples, notes = _resolve_files(resolver, listing.sources, file_entries, run_layers)
    runs = {}
    for name, files in groups.items():
        parts = {file: samples[file] for file in files}
        if conflict := multipart.describe_conflict(name, parts):
            notes.append(conflict)
            continue
        multipart.validate_run_name(name, files, samples)
        samples |= (parts := multipart.fill_missing_values(parts))
        runs[name] = multipart.merge_parts(parts, _parse_skip_frames(run_entries.get(name)))
    keys = {key for entry in entries.values() for key in entry.values}
    notes += describe_unused_columns(OVERRIDES_FILE, keys, resolver.columns)
    index = PathIndex(listing.sources if entries else (), strip_media_suffix)
    missing_files = dict(resolver.sheet.missing_files)
    for name, entry in entries.items():
        if name not in groups and not index.find_files(name):
            missing_files[name] = missing_files.get(name, {}) | dict(entry.values)
    notes = [*resolver.sheet.notes, *notes]
    return samples, runs, replace(resolver.sheet, notes=notes, missing_files=missing_files)


def _resolve_files(
    resolver: SampleResolver,
    sources: Collection[str],
    entries: Mapping[str, Layer],
    run_layers: Mapping[str, Layer],
) -> tuple[dict[str, Sample], list[str]]:
    """Return each source's settings, and a note for each of `entries` that names no source.

    A file's entry takes precedence over `run_layers`.
    """
    file_layers: dict[str, Layer] = {}
    index, notes = PathIndex(sources if entries else (), strip_media_suffix), []
    for name, entry in entries.items():
        if (source := find_source(name, index, OVERRIDES_FILE)) is None:
            notes.append(
                f"{OVERRIDES_FILE}: the study has no {name!r}, so the entry is unused."
                f"{suggest_match(name, sources)}"
            )
        elif source in file_layers:
            raise UsageError(f"{OVERRIDES_FILE} has two entries for {source}. Merge them.")
        else:
            file_layers[source] = entry
    samples = {}
    for file in sources:
        overrides = [layers[file] for layers in (run_layers, file_layers) if file in layers]
        samples[file] = resolver.resolve_sample(file, overrides)
    return samples, notes


def _parse_skip_frames(entry: Layer | None) -> tuple[tuple[int, int], ...]:
    """Validate this key of a run's `entry` alone: its other keys may depend on the sheet."""
    if entry is None:
        return ()
    layer = Layer(entry.origin, {"skip_frames": entry.values.get("skip_frames", "")})
    return SampleResolver(Sheet(), ALL_COLUMNS, {}, {}).resolve_sample("", [layer]).skip_frames
