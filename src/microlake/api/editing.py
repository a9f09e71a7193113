"""Write labels and overrides into a study directory. `study` is its name or its directory."""

import io
import shutil
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from microlake.analyses import ANALYSES, load_study
from microlake.api.arguments import PathLike, find_study_directory, plan_study, require_frame
from microlake.api.inspection import open_file
from microlake.arrays import UNLABELLED, PhaseMap
from microlake.environment import configure_libraries
from microlake.errors import BadFileError, UsageError, require_choice
from microlake.formats.labels.pairing import SourceMatcher, strip_media_suffix
from microlake.formats.paths import PathIndex
from microlake.formats.study_directory import OVERRIDES_FILE
from microlake.planning.plan import Plan
from microlake.results.output_record import choose_file_stems
from microlake_configs.samples import find_source
from microlake_configs.settings import read_yaml
from microlake_configs.study import Study, resolve_study
from microlake_lake import workspace

# The leading dot hides it from the study's listing.
_BACKUP_DIRECTORY = "labels/.backup"


@configure_libraries()
def write_label(study: PathLike, source: str, mask: PhaseMap, number: int = 0) -> Path:
    """Save `mask` as the label of a still, or of frame `number` of a video. Return its path.

    `mask` has phase indices, or 1 for particle and 0 for background; 255 is unlabelled. Label files
    that are named after the same still or frame are moved to labels/.backup/.
    """
    from microlake.formats.labels.labelme import write_labelme_masks

    plan = plan_study(study)
    directory, sources = plan.study.directory, plan.study.listing.sources
    require_choice("source", source, sources)
    media, mask, classes = open_file(directory, source), np.asarray(mask), _list_classes(plan)
    require_frame(source, number, media.frame_count)
    if mask.shape != (shape := (media.height, media.width)):
        raise UsageError(f"mask has the shape {mask.shape}, but {source} has {shape}.")
    if invalid := set(np.unique(mask).tolist()) - {*range(len(classes)), UNLABELLED}:
        valid = ", ".join(f"{index} ({name})" for index, name in enumerate(classes))
        raise UsageError(f"mask has the value {min(invalid)}. Use {valid} or 255 (unlabelled).")
    frame, stem = (
        number if plan.study.analysis.is_video else None,
        choose_file_stems(sources)[source],
    )
    if frame is not None:
        # Longer than any file name in a sequence, which it could otherwise be mistaken for.
        lengths = (len(Path(file).stem) for file in sources[source] if Path(file).stem.isdecimal())
        stem += f"/{frame:0{max([5, *lengths]) + 1}d}"
    name, pairing, replaced = f"labels/{stem}.json", SourceMatcher(sources), []
    for file in plan.study.listing.labels:
        with suppress(BadFileError):
            replaced += [file] * (pairing.match_file_name(file) == (source, frame))
    with workspace.write_atomically(directory / name) as path:
        write_labelme_masks(path, mask, classes)
        _back_up_files(directory, replaced)
    for file in replaced:
        if not (directory / file).samefile(directory / name):
            (directory / file).unlink()
    return directory / name


def _list_classes(plan: Plan) -> list[str]:
    from microlake.formats.labels.reader import read_class_names

    if not plan.study.analysis.has_phases:
        return ["background", "particle"]
    files = {name: plan.study.directory / name for name in plan.study.listing.labels}
    if not (phases := plan.phases or read_class_names(files)):
        raise UsageError(f"The study {plan.study.name!r} names no phases. Set `phases` first.")
    return phases


def write_override(study: PathLike, source: str, **values: Any) -> Path:
    """Set `values` for the file or run `source` in labels/overrides.yaml. None removes a key.

    Comments and other entries are kept. Invalid `values` raise UsageError, and change nothing.
    """
    workspace.create_workspace()
    with workspace.get_lock(f"overrides {(directory := find_study_directory(study))}"):
        resolved = load_study(directory)
        require_choice("source", source, [*resolved.listing.sources, *resolved.runs])
        name = resolved.listing.overrides or OVERRIDES_FILE
        content = (directory / name).read_bytes() if resolved.listing.overrides else b""
        with workspace.write_atomically(directory / name) as path:
            path.write_bytes(_update_overrides(content, source, values, resolved))
            resolve_study(ANALYSES, directory, "default", (), overrides_path=path)
            _back_up_files(directory, [name] if content else [])
    return directory / name


def _update_overrides(
    content: bytes, source: str, values: dict[str, Any], study: Study[Any]
) -> bytes:
    """Return the overrides file `content` with `values` in the entry of `source`."""
    yaml, output = YAML(), io.BytesIO()
    yaml.preserve_quotes = True
    if not (document := yaml.load(content) or {}) and content:
        output.write(content + b"\n")  # The library drops the comments of a file without entries.
    index, entry_key = PathIndex(study.listing.sources, strip_media_suffix), source
    # Names are compared as text, since YAML reads 007 as 7.
    names = read_yaml(content, OVERRIDES_FILE, scalars_as_text=True)
    for name, key in zip(names, document, strict=True):
        if source == (name if name in study.runs else find_source(name, index, OVERRIDES_FILE)):
            entry_key = key
    entry = document[entry_key] = document.get(entry_key) or {}
    entry.update(values)
    for column in (column for column, value in values.items() if value is None):
        del entry[column]
    yaml.dump(document, output)
    return output.getvalue()


def _back_up_files(directory: Path, names: Iterable[str]) -> None:
    backup = directory / _BACKUP_DIRECTORY / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
    for name in names:
        with workspace.write_atomically(backup / name.partition("/")[2]) as path:
            shutil.copy2(directory / name, path)
