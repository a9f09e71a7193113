"""Find each video's furnace log among the study's files."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from microlake.errors import UsageError, suggest_match
from microlake.formats.labels.pairing import strip_media_suffix
from microlake.formats.paths import PathIndex, normalize_path
from microlake.formats.study_directory import Listing
from microlake.formats.suffixes import SHEET_SUFFIXES, get_suffix, strip_suffix
from microlake_configs.overrides import is_null
from microlake_configs.runs import Run
from microlake_configs.samples import Sample


def find_furnace_logs(
    listing: Listing, samples: Mapping[str, Sample], runs: Mapping[str, Run]
) -> tuple[dict[str, str], list[str]]:
    """Return the log of each video that has one, and notes on ambiguous ones.

    The log is `furnace_log`, else the sheet with the video's stem, else that with its run's name.
    """
    sheets_by_stem: dict[str, list[str]] = {}
    for name in listing.misplaced:
        if get_suffix(name) in SHEET_SUFFIXES:
            sheets_by_stem.setdefault(normalize_path(strip_suffix(name)), []).append(name)
    run_names = {file: name for name, run in runs.items() for file in run.files}
    logs, notes = {}, []
    for video, sample in samples.items():
        if sample.furnace_log is None:
            stems = [strip_media_suffix(video).removesuffix(".ome"), strip_media_suffix(video)]
            if run_name := run_names.get(video):
                stems += [str(PurePosixPath(video).parent / run_name), run_name]
            matches = next(filter(None, map(sheets_by_stem.get, map(normalize_path, stems))), [])
        else:
            matches = _find_configured_log(video, sample.furnace_log, listing)
        if len(matches) > 1:
            notes.append(
                f"The furnace log of {video} could be {' or '.join(matches)}, so none is used. Set "
                "`furnace_log` to one of them, in the sample sheet or in labels/overrides.yaml."
            )
        elif matches:
            logs[video] = matches[0]
    return logs, notes


def _find_configured_log(video: str, path: str, listing: Listing) -> list[str]:
    if is_null(path):
        return []
    candidates = [*listing.misplaced, *listing.labels, *listing.skipped]
    matches = PathIndex(candidates, strip_suffix).find_files(path)
    if not matches:
        raise UsageError(
            f"furnace_log is {path!r} for {video}, but the study has no such file."
            f"{suggest_match(path, candidates)} Copy the log into the study directory. If the "
            "column is only a note, rename it to `furnace_log_note`."
        )
    directory = PurePosixPath(video).parent
    return [name for name in matches if PurePosixPath(name).parent == directory] or matches
