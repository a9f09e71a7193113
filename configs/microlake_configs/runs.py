"""Multi-part runs: videos that are consecutive parts of one experiment."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from microlake.errors import UsageError
from microlake_configs.overrides import is_null
from microlake_configs.samples import Sample
from microlake_configs.settings import INVALID_NAME_CHARACTERS

# One experiment has one value of each of these, and of each `kinetics` constant.
_SHARED_KEYS = ("series", "specimen", "temperature_c", "start_s", "end_s")
# These may differ between parts. A part without a value takes the first that is given.
_INHERITED_KEYS = ("pixel_size_um", "frame_interval_s", "fold")
# Micro-Manager continues NAME_MMStack.ome.tif in NAME_MMStack_1.ome.tif at its size limit.
_MICRO_MANAGER_PART = re.compile(r"(.*_MMStack.*)_[1-9]\d*(\.ome\.tiff?)", re.IGNORECASE)


@dataclass(frozen=True)
class Run:
    # In natural order.
    files: tuple[str, ...]
    # The settings of the whole run. Its `skip_frames` are indices into the concatenated parts.
    sample: Sample


def group_parts(samples: Mapping[str, Sample]) -> dict[str, tuple[str, ...]]:
    """Return the files of each repeated `run` value, in the order of `samples`."""
    default_names, name_by_key = _find_micro_manager_runs(samples), dict[str, str]()
    groups = defaultdict(list)
    for file, sample in samples.items():
        name = sample.run or default_names.get(file)
        if name and not is_null(name):
            key = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
            groups[name_by_key.setdefault(key, name)].append(file)
    return {name: tuple(files) for name, files in groups.items() if len(files) > 1}


def _find_micro_manager_runs(files: Collection[str]) -> dict[str, str]:
    names = {}
    for file in files:
        match = _MICRO_MANAGER_PART.fullmatch(file)
        if match and (first_file := match[1] + match[2]) in files:
            names[file] = names[first_file] = match[1]
    return names


def describe_conflict(name: str, parts: Mapping[str, Sample]) -> str | None:
    """Return a note if the settings of `parts` show that they are different experiments."""
    first_values: dict[str, tuple[str, Any]] = {}
    for file, sample in parts.items():
        for key, value in _get_shared_values(sample).items():
            first_file, first_value = first_values.setdefault(key, (file, value))
            if value != first_value:
                return (
                    f"The videos with run = {name} were not joined, because {key} is "
                    f"{first_value} for {first_file} and {value} for {file}. If they are parts of "
                    f"one experiment, give them the same {key}. If `run` is a repeat number, "
                    "rename the column to `repeat`."
                )
    return None


def _get_shared_values(sample: Sample) -> dict[str, Any]:
    values = sample.model_dump(include=set(_SHARED_KEYS), exclude_none=True)
    return values | sample.kinetics.model_dump(exclude_defaults=True)


def validate_run_name(name: str, files: Sequence[str], samples: Mapping[str, Sample]) -> None:
    """Raise UsageError unless `name` can be a `source` in gold and the stem of exported files."""
    origin = f"run is {name!r} for {' and '.join(files)}"
    if name in samples and name not in files:
        raise UsageError(f"{origin}, which is the name of another video. Choose another name.")
    if any(samples[file].run for file in files) and (match := INVALID_NAME_CHARACTERS.search(name)):
        raise UsageError(f"{origin}. It is used as a file name, so remove the {match[0]!r}.")


def fill_missing_values(parts: Mapping[str, Sample]) -> dict[str, Sample]:
    """Give each part the values that only other parts state. The parts must not conflict."""
    values: dict[str, Any] = {}
    constants: dict[str, Any] = {}
    for sample in reversed(list(parts.values())):
        values |= sample.model_dump(include={*_SHARED_KEYS, *_INHERITED_KEYS}, exclude_none=True)
        constants |= sample.kinetics.model_dump(exclude_defaults=True)
    return {
        file: sample.model_copy(
            update={key: value for key, value in values.items() if getattr(sample, key) is None}
            | {"kinetics": sample.kinetics.model_copy(update=constants)}
        )
        for file, sample in parts.items()
    }


def merge_parts(parts: Mapping[str, Sample], skip_frames: tuple[tuple[int, int], ...]) -> Run:
    """Return the run of `parts`, after `fill_missing_values`. It is excluded if any part is."""
    samples = list(parts.values())
    reasons = dict.fromkeys(sample.exclude_reason for sample in samples if sample.exclude_reason)
    metadata = {key: value for part in samples[::-1] for key, value in part.metadata.items()}
    update = {
        "exclude": any(sample.exclude for sample in samples),
        "exclude_reason": "; ".join(reasons) or None,
        "skip_frames": skip_frames,
        "metadata": metadata,
    }
    return Run(tuple(parts), samples[0].model_copy(update=update))
