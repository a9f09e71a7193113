"""Convert and validate the API's arguments."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from microlake.analyses import load_study
from microlake.arrays import GreyImage
from microlake.errors import UsageError
from microlake.formats.media.base import Media
from microlake.keys import to_json
from microlake.planning.inventory import take_inventory
from microlake.planning.plan import Plan
from microlake.planning.snapshot import read_snapshot
from microlake.results.reader import read_study_directories
from microlake_lake import workspace
from microlake_lake.delta import CachedReader

type PathLike = str | os.PathLike[str]
# {"pixel_size_um": 3.6}, or as on the command line, ["pixel_size_um=3.6"].
type SettingValues = Mapping[str, Any] | Sequence[str]


def to_list(names: Sequence[str]) -> list[str]:
    """A single string is one name, not a sequence of characters."""
    return [names] if isinstance(names, str) else list(names)


def to_assignments(settings: SettingValues) -> list[str]:
    if isinstance(settings, Mapping):
        return [f"{key}={to_json(value)}" for key, value in settings.items()]
    return to_list(settings)


def find_study_directory(study: PathLike) -> Path:
    """Return the directory of `study`, which is a name or a directory. A name takes precedence."""
    # A name has no separator, so most paths need no query.
    is_name = isinstance(study, str) and Path(study).name == study
    directory = read_study_directories().get(str(study), study) if is_name else study
    return Path(directory).expanduser().resolve()


def plan_study(study: PathLike) -> Plan:
    """Return the plan of `study` under the settings in its directory."""
    resolved = load_study(find_study_directory(study))
    workspace.create_workspace()
    snapshot = read_snapshot(CachedReader(resolved.name), resolved.analysis, None)
    return Plan(resolved, take_inventory(resolved), snapshot)


def require_frame(source: str, index: int, frame_count: int) -> None:
    if index not in range(frame_count):
        raise UsageError(f"{source} has no frame {index}. It has {frame_count}, counted from 0.")


def decode_frame(media: Media, index: int) -> GreyImage:
    for _, image in media.read_frames([index]):
        return image
    raise UsageError(f"Frame {index} of {media.name} is damaged and does not decode.")
