"""The bainite paper's four segment grades, derived from a mask or read from a table."""

from collections.abc import Mapping

import cv2
import numpy as np
from numpy.typing import NDArray

from microlake.arrays import UNLABELLED, GreyImage, Integers, Mask, PhaseMap
from microlake.errors import BadFileError
from microlake.microstructure.plots import convert_to_rgb
from microlake.microstructure.preprocessing import crop_field
from microlake.microstructure.recipe import PhaseRecipe
from microlake.microstructure.segments import count_by_segment, segment_crop

# The paper binarises its grades, with `small` as the positive class.
PHASE_BY_GRADE = {"none": 0, "small": 1, "significant": 1, "excluded": UNLABELLED}
_MIN_SMALL_FRACTION, _MIN_SIGNIFICANT_FRACTION = 0.05, 0.5
# The mean segment width that an index needs to be legible.
_MIN_SEGMENT_WIDTH_PX = 40


def segment_field(image: GreyImage, excluded: Mask | None, recipe: PhaseRecipe) -> Integers:
    """Return the segment map of `image` under `recipe`: int32 from 0, and -1 where `excluded`."""
    crop = crop_field(image, excluded)
    return crop.pad_to_field(segment_crop(crop, recipe), -1)


def grade_segments(segment_map: Integers, mask: PhaseMap) -> NDArray[np.str_]:
    """Grade each segment by the fraction of its labelled pixels that are not phase 0."""
    categories = (mask > 0).astype(np.uint8) + (mask == UNLABELLED)
    negative_px, positive_px, unlabelled_px = count_by_segment(segment_map, categories, 3).T
    labelled_px = negative_px + positive_px
    fraction = positive_px / np.maximum(labelled_px, 1)
    conditions = [fraction < _MIN_SMALL_FRACTION, fraction < _MIN_SIGNIFICANT_FRACTION]
    grades = np.select(conditions, ["none", "small"], "significant")
    return np.where(unlabelled_px > labelled_px, "excluded", grades)


def label_segments(segment_map: Integers, mask: PhaseMap, phase_count: int) -> Integers:
    """Return each segment's binarised grade (two phases), majority phase (more) or UNLABELLED."""
    labels = np.array([PHASE_BY_GRADE[grade] for grade in grade_segments(segment_map, mask)])
    if phase_count == 2:
        return labels
    majority_phases = count_by_segment(segment_map, mask, phase_count).argmax(axis=1)
    return np.where(labels == UNLABELLED, UNLABELLED, majority_phases)


def convert_grades_to_mask(segment_map: Integers, grades: Mapping[int, str]) -> PhaseMap:
    """Convert `grades` by segment index to a mask. Segments without a grade are UNLABELLED."""
    segment_count = int(segment_map.max()) + 1
    # Excluded pixels have segment -1, which selects the extra entry.
    phases = np.full(segment_count + 1, UNLABELLED, np.uint8)
    for segment, grade in grades.items():
        if not 0 <= segment < segment_count:
            raise BadFileError(
                f"There is no segment {segment}: the overlay has 0 to {segment_count - 1}. Grade "
                "the overlay that was made with the present settings."
            )
        if (phase := PHASE_BY_GRADE.get(grade.strip().lower())) is None:
            choices = ", ".join(PHASE_BY_GRADE)
            raise BadFileError(f"Segment {segment} has the grade '{grade}': use one of {choices}.")
        phases[segment] = phase
    return phases[segment_map]


def draw_segment_overlay(image: GreyImage, segment_map: Integers) -> NDArray[np.uint8]:
    """Return `image` in RGB with each segment's outline and index, enlarged if necessary."""
    from scipy.ndimage import distance_transform_edt, maximum_position
    from skimage.segmentation import find_boundaries

    segment_count = int(segment_map.max()) + 1
    zoom = int(np.ceil(_MIN_SEGMENT_WIDTH_PX / np.sqrt((segment_map >= 0).sum() / segment_count)))
    segment_map = segment_map.repeat(zoom, axis=0).repeat(zoom, axis=1)
    overlay = convert_to_rgb(image).repeat(zoom, axis=0).repeat(zoom, axis=1)
    overlay[segment_map < 0] //= 3
    edges = find_boundaries(segment_map, mode="thick")
    overlay[edges] = (255, 214, 0)
    # The centroid of a concave segment can lie outside it, so use the point farthest from an edge.
    distances = distance_transform_edt(np.pad(~edges, 1))[1:-1, 1:-1]
    positions = maximum_position(distances, segment_map, range(segment_count))
    for index, (row, column) in enumerate(positions):
        _draw_text(overlay, str(index), int(row), int(column))
    return overlay


def _draw_text(image: NDArray[np.uint8], text: str, row: int, column: int) -> None:
    font, font_scale = cv2.FONT_HERSHEY_SIMPLEX, 0.45
    (width, height), _ = cv2.getTextSize(text, font, font_scale, 1)
    left = int(np.clip(column - width // 2, 1, image.shape[1] - width - 1))
    bottom = int(np.clip(row + height // 2, height + 1, image.shape[0] - 2))
    cv2.rectangle(image, (left - 1, bottom - height), (left + width, bottom + 2), (0, 0, 0), -1)
    cv2.putText(image, text, (left, bottom), font, font_scale, (255, 255, 255), 1, cv2.LINE_AA)
