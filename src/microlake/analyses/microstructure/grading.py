"""Labels as graded segments: writing the tables and drafts to fill in, and reading them back."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import tifffile
from PIL import Image

from microlake.analyses.inputs import PublishInputs, SuggestionInputs
from microlake.arrays import GreyImage, Integers, PhaseMap
from microlake.errors import BadFileError
from microlake.formats.labels.labelme import write_labelme
from microlake.formats.labels.masks import decode_mask
from microlake.formats.labels.reader import Grades
from microlake.formats.sheets.writers import write_csv
from microlake.jobs import PublishJob
from microlake.microstructure.grades import (
    convert_grades_to_mask,
    draw_segment_overlay,
    grade_segments,
    segment_field,
)
from microlake.microstructure.recipe import PhaseRecipe
from microlake.results import suggestions
from microlake.results.output_record import choose_file_stems
from microlake.results.reader import StudyResults
from microlake.sources import SourceInfo, open_source
from microlake_configs.study import Study
from microlake_lake.declaration import RowData
from microlake_lake.tables import silver

_DRAFT_INSTRUCTIONS = (
    "Correct one of each field's two drafts: open the file in polygons/ with LabelMe, or fill in\n"
    "the table in grades/ from the numbered picture beside it (none, small, significant or\n"
    f"excluded: how much of the second phase a segment holds).\n{suggestions.MOVE_INSTRUCTIONS}"
)
_BLANK_INSTRUCTIONS = (
    "There is no model yet, so there are no guesses. Open a picture from pictures/ in LabelMe and\n"
    "outline a few regions of each phase, or fill in the table in grades/ from the numbered\n"
    "picture beside it (none, small, significant or excluded: how much of the second phase a\n"
    "segment holds). Then move the .json or .csv file into the study's labels/ folder, under the\n"
    "same subfolders, and run.\n"
)


def convert_grades(study: Study[Any], info: SourceInfo, table: Grades) -> PhaseMap:
    _, segments = _segment_field(study, info)
    areas_px = dict(enumerate(np.bincount(segments[segments >= 0])))
    if any(areas_px.get(segment) != area_px for segment, area_px in table.areas_px.items()):
        raise BadFileError(
            f"Its segments are not those of {info.source.name} now. Restore the `ignore` and "
            "`segments` that it was made with, or grade a new table from `microlake suggest`."
        )
    return convert_grades_to_mask(segments, table.grades)


def grade_labelled_field(job: PublishJob, inputs: PublishInputs) -> RowData:
    """Return the columns of silver.segment_labels."""
    tiff = inputs.read_rows(silver.MAPS, job, "segment_map")["segment_map"][0]
    mask = decode_mask(inputs.read_rows(silver.TRAINING_EXAMPLES, job, "mask")["mask"][0])
    grades = grade_segments(tifffile.imread(io.BytesIO(tiff)), mask)
    return {"segment": range(len(grades)), "grade": list(grades)}


def write_drafts(inputs: SuggestionInputs, directory: Path) -> str:
    study, stems = inputs.study, choose_file_stems(inputs.sources)
    results = StudyResults(study.name)
    sources = suggestions.select_stills(study, results.rows, inputs.count)
    for source, phase_map in results.iter_maps(sources):
        stem = stems[source]
        image_path = _write_field(study, inputs.sources[source], directory, stem, phase_map)
        path = suggestions.prepare_path(directory, f"polygons/{stem}.json")
        relative_path = Path(os.path.relpath(image_path, path.parent)).as_posix()
        write_labelme(path, relative_path, phase_map, results.card.phases)
    return _DRAFT_INSTRUCTIONS


def write_blanks(inputs: SuggestionInputs, directory: Path) -> str:
    """Write evenly spaced fields with empty grade tables, for a study without a model."""
    stems = choose_file_stems(inputs.sources)
    for source in suggestions.select_stills(inputs.study, inputs.sources, inputs.count):
        _write_field(inputs.study, inputs.sources[source], directory, stems[source], None)
    return _BLANK_INSTRUCTIONS


def _write_field(
    study: Study[Any], info: SourceInfo, directory: Path, stem: str, phase_map: PhaseMap | None
) -> Path:
    """Write the image, its numbered segments and their grade table. Return the image's path."""
    image, segments = _segment_field(study, info)
    overlay_path = suggestions.prepare_path(directory, f"grades/{stem}.jpg")
    Image.fromarray(draw_segment_overlay(image, segments)).save(overlay_path, quality=92)
    table = pl.DataFrame({"area_px": np.bincount(segments[segments >= 0])})
    grades = [None] * len(table) if phase_map is None else list(grade_segments(segments, phase_map))
    table.insert_column(0, pl.Series("grade", grades, pl.String))
    write_csv(table.with_row_index("segment"), directory / f"grades/{stem}.csv")
    return suggestions.write_image(directory, stem, image)


def _segment_field(study: Study[Any], info: SourceInfo) -> tuple[GreyImage, Integers]:
    """Return the image and the paper's segments, so that a table is valid for every method."""
    recipe = PhaseRecipe.model_validate(study.recipe.model_dump() | {"method": "forest"})
    with open_source(info.source) as media:
        image = media.read_still()
    return image, segment_field(image, info.build_exclusion_mask(), recipe)
