"""Select images to label next, and write them with draft labels. Drafts train nothing."""

import itertools
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from PIL import Image

from microlake.arrays import Floats, GreyImage, PhaseMap
from microlake.errors import UsageError
from microlake.formats.labels.masks import encode_mask
from microlake.formats.labels.rois import write_rois
from microlake.formats.ordering import sort_naturally
from microlake.reports.thumbnails import convert_to_uint8
from microlake.results import output_record
from microlake.results.selection import select_evenly
from microlake_configs.study import Study
from microlake_lake import delta, workspace
from microlake_lake.tables import silver

MOVE_INSTRUCTIONS = (
    "Then move it into the study's labels/ folder, under the same subfolders, and run again.\n"
    "The drafts are the model's own guesses. Nothing learns from one until you move it.\n"
)
PARTICLE_INSTRUCTIONS = (
    "Open a picture from pictures/ in ImageJ, and correct one of its two drafts: the outlines in\n"
    f"rois/ (ROI Manager), or the mask in masks/ (255 is particle).\n{MOVE_INSTRUCTIONS}"
)


def select_candidates(study: Study[Any], candidates: pl.DataFrame, count: int) -> pl.DataFrame:
    """Return up to `count` rows of `candidates` that are neither labelled nor excluded.

    They have `source`, `file`, `file_frame` and `group`, and are in order within each group.
    """
    labels = delta.read_table(silver.TRAINING_EXAMPLES, study.name, ["source", "frame"])
    labels = labels.select(file="source", file_frame=pl.col("frame").fill_null(0), labelled=True)
    candidates = (
        candidates.filter(~pl.any_horizontal(_iter_exclusions(study)))
        .join(labels, ["file", "file_frame"], "left", maintain_order="left")
        .sort("group", maintain_order=True)
    )
    is_labelled = candidates["labelled"].is_not_null().to_numpy()
    if is_labelled.all():
        raise UsageError(f"Everything in {study.name!r} has a label already, or is excluded.")
    return candidates[select_evenly(candidates["group"].rle_id().to_numpy(), is_labelled, count)]


def select_stills(study: Study[Any], sources: Collection[str], count: int) -> list[str]:
    """Return up to `count` of `sources`, spread over the specimens."""
    names = sort_naturally(sources)
    columns = {"source": names, "group": [study.get_specimen(name) for name in names]}
    candidates = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    candidates = candidates.with_columns(file="source", file_frame=pl.lit(0, pl.Int64))
    return select_candidates(study, candidates, count)["source"].to_list()


def _iter_exclusions(study: Study[Any]) -> Iterator[pl.Expr]:
    """Yield conditions for the rows that `exclude` and `skip_frames` remove from the results."""
    run_samples = {name: run.sample for name, run in study.runs.items()}
    for names, frames, samples in (
        (pl.col("file"), pl.col("file_frame"), study.samples),
        (pl.col("source"), pl.col("frame"), run_samples),
    ):
        yield names.is_in([name for name, sample in samples.items() if sample.exclude])
        for name, sample in samples.items():
            for first, last in sample.skip_frames:
                yield (names == name) & frames.is_between(first, last)


@contextmanager
def create_suggestion_directory(study: str, output_directory: Path) -> Iterator[tuple[Path, Path]]:
    """Yield a temporary and a final path. An earlier directory may hold unfinished corrections."""
    if output_record.read_record(output_directory) is None:
        output_record.write_record(output_directory, output_record.OutputRecord(study))
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    paths = (output_directory / f"suggestions{suffix}" for suffix in suffixes)
    final_path = next(path for path in paths if not path.exists())
    with workspace.write_atomically(final_path) as temporary_path:
        yield temporary_path, final_path


def write_image(directory: Path, stem: str, image: GreyImage) -> Path:
    Image.fromarray(convert_to_uint8(image)).save(
        path := prepare_path(directory, f"pictures/{stem}.png")
    )
    return path


def write_particle_drafts(
    directory: Path, stem: str, mask: PhaseMap, outlines: list[Floats]
) -> None:
    png = encode_mask((mask > 0) * np.uint8(255))
    prepare_path(directory, f"masks/{stem}.png").write_bytes(png)
    if outlines:
        rois = ((None, points) for points in outlines)
        write_rois(prepare_path(directory, f"rois/{stem}.zip"), rois)


def prepare_path(directory: Path, name: str) -> Path:
    """Return `directory / name`, after creating its parent directories."""
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    return directory / name
