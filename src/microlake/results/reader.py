"""Read a study's published results. Only the lake is used, not the study directory."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import batched
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from microlake.arrays import Floats, PhaseMap
from microlake.errors import UsageError, suggest_match
from microlake.formats.media.base import Media
from microlake.microstructure.manual import overlay_labels
from microlake.models.versions import ModelCard
from microlake.results.parts import JoinedMedia, Part, list_parts
from microlake.sources import Source, open_source
from microlake_lake import delta, workspace
from microlake_lake.declaration import Table
from microlake_lake.tables import bronze, gold, silver

# Arrays of (n, 2) points as x and y, by frame. A still has only frame 0.
type Outlines = dict[int, list[Floats]]

_MAPS_PER_READ = 64


def read_study_directories() -> dict[str, str]:
    """Return the directory of each study in the lake, by name."""
    return dict(delta.read_table(bronze.STUDIES, None).iter_rows()) if workspace.has_lake() else {}


def find_study_name(study: str | PathLike[str]) -> str:
    """Return the name of `study`, which is a name or a directory. A name takes precedence."""
    directories, path = read_study_directories(), str(Path(study).expanduser().resolve())
    if isinstance(study, str) and study in directories:
        return study
    if names := [name for name, directory in directories.items() if directory == path]:
        # The studies of other presets in the same directory have longer names.
        return min(names, key=len)
    hint = " Run it first." if Path(path).is_dir() else suggest_match(str(study), directories)
    raise UsageError(f"There is no study {str(study)!r}.{hint}")


class StudyResults:
    def __init__(self, study: str) -> None:
        rows = delta.read_table(gold.STUDIES, study)
        if rows.is_empty():
            raise UsageError(f"The study {study!r} has no finished run. Run it first.")
        self.study, self.study_row = study, rows.row(0, named=True)
        self.card = ModelCard(**json.loads(self.study_row["model_card"]))

    @cached_property
    def rows(self) -> dict[str, dict[str, Any]]:
        """The rows of gold.results, by source."""
        return {row["source"]: row for row in self.read_table(gold.RESULTS).to_dicts()}

    def get_row(self, source: str) -> dict[str, Any]:
        if source not in self.rows:
            hint = suggest_match(source, self.rows)
            raise UsageError(f"The study {self.study!r} has no result for {source!r}.{hint}")
        return self.rows[source]

    def get_parts(self, source: str) -> list[Part]:
        return list_parts(self.get_row(source))

    def read_table(self, table: Table, *columns: str, **filters: delta.Values) -> pl.DataFrame:
        return delta.read_table(table, self.study, columns, version=None, **filters)

    def read_silver_rows(
        self, table: Table, sources: Collection[str], *columns: str, **filters: delta.Values
    ) -> pl.DataFrame:
        """Return the rows of `table` that the results of `sources` were computed from."""
        keys = {part.measurement_key for source in sources for part in self.get_parts(source)}
        return self.read_table(table, *columns, work_key=keys, **filters)

    @contextmanager
    def open_source(self, source: str) -> Iterator[Media]:
        """Open the lake's copy of `source`. A run in several files opens as one video."""
        parts = self.get_parts(source)
        files = [Source(part.file, part.sha256, part.sha256 in self._sequences) for part in parts]
        with ExitStack() as stack:
            media = [stack.enter_context(open_source(file)) for file in files]
            yield media[0] if len(media) == 1 else JoinedMedia(source, parts, media)

    @cached_property
    def manual_sources(self) -> set[str]:
        """The fields whose results come from their labels."""
        statuses = self.read_table(gold.PHASE_FRACTIONS, "source", "status")
        return set(statuses.filter(status="manual")["source"])

    def iter_maps(self, sources: list[str]) -> Iterator[tuple[str, PhaseMap]]:
        """Yield each of the stills `sources` with its map: the model's, under any full labels."""
        from microlake.formats.labels.masks import decode_mask

        for batch in batched(sources, _MAPS_PER_READ, strict=False):
            maps = dict(self.read_silver_rows(silver.MAPS, batch, "work_key", "map").iter_rows())
            manual = self.manual_sources.intersection(batch)
            masks = dict(
                self.read_table(
                    silver.TRAINING_EXAMPLES, "source", "mask", source=manual
                ).iter_rows()
            )
            for source in batch:
                indices = decode_mask(maps[self.get_row(source)["measurement_key"]])
                if source in masks:
                    indices = overlay_labels(decode_mask(masks[source]), indices)
                yield source, indices

    @cached_property
    def _sequences(self) -> set[str]:
        videos = self.read_table(bronze.VIDEOS, "sha256", "sequence")
        return set(videos.filter("sequence")["sha256"])


def group_outlines(rows: pl.DataFrame) -> Outlines:
    """Convert `rows` of silver.outlines to point arrays."""
    outlines = defaultdict(list)
    for frame, x_px, y_px in zip(rows["frame"], rows["x_px"], rows["y_px"], strict=True):
        outlines[frame].append(np.column_stack([x_px.to_numpy(), y_px.to_numpy()]))
    return dict(outlines)
