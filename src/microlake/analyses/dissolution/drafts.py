"""Select video frames to label, and write them with the model's outlines as drafts."""

from pathlib import Path

import polars as pl

from microlake.analyses.dissolution.outlines import iter_masks, read_outlines
from microlake.analyses.inputs import SuggestionInputs
from microlake.results import suggestions
from microlake.results.output_record import choose_file_stems
from microlake.results.reader import StudyResults
from microlake_lake.tables import gold


def write_drafts(inputs: SuggestionInputs, directory: Path) -> str:
    results, file_stems = StudyResults(inputs.study.name), choose_file_stems(inputs.sources)
    selected = suggestions.select_candidates(inputs.study, _list_candidates(results), inputs.count)
    for (source,), rows in selected.partition_by("source", as_dict=True).items():
        # Labels are named after files, also in a run that has several.
        stems = {
            frame: f"{file_stems[file]}/{file_frame:06d}"
            for frame, file, file_frame in rows["frame", "file", "file_frame"].iter_rows()
        }
        frames = sorted(stems)
        outlines = read_outlines(results, [source], frames)[source]
        masks = dict(zip(frames, iter_masks(results, source, frames), strict=True))
        with results.open_source(source) as media:
            for frame, image in media.read_frames(frames):
                stem, frame_outlines = stems[frame], outlines.get(frame, [])
                suggestions.write_image(directory, stem, image)
                suggestions.write_particle_drafts(directory, stem, masks[frame], frame_outlines)
    return suggestions.PARTICLE_INSTRUCTIONS


def _list_candidates(results: StudyResults) -> pl.DataFrame:
    curves = results.read_table(gold.DISSOLUTION_CURVES).filter(pl.col("status") != "dissolved")
    is_detected = pl.col("status") != "missing"
    # Before the particle appears there is nothing to label, unless it was never detected.
    has_appeared = (is_detected.cum_max() | ~is_detected.any()).over("source")
    return curves.sort("source", "frame").filter(has_appeared).with_columns(group="source")
