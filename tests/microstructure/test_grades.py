import numpy as np
import pytest

from microlake.arrays import UNLABELLED
from microlake.errors import BadFileError
from microlake.microstructure.grades import (
    convert_grades_to_mask,
    draw_segment_overlay,
    grade_segments,
    label_segments,
    segment_field,
)
from microlake.microstructure.recipe import PhaseRecipe

# Each row is a segment of 100 pixels, and the last is excluded.
SEGMENT_MAP = np.repeat([[0], [1], [2], [3], [4], [-1]], 100, axis=1)


def test_grades_depend_on_the_fraction_of_labelled_pixels():
    mask = np.zeros(SEGMENT_MAP.shape, np.uint8)
    mask[0, :4], mask[1, :5], mask[2, :50], mask[3, :51] = 1, 2, 1, UNLABELLED
    mask[4, :40], mask[4, 40:70] = UNLABELLED, 1
    expected = ["none", "small", "significant", "excluded", "significant"]
    assert grade_segments(SEGMENT_MAP, mask).tolist() == expected


def test_small_grade_is_positive_only_with_two_phases():
    mask = np.zeros(SEGMENT_MAP.shape, np.uint8)
    mask[1, :10], mask[2, :60], mask[3] = 1, 1, UNLABELLED
    assert label_segments(SEGMENT_MAP, mask, 2).tolist() == [0, 1, 1, UNLABELLED, 0]
    assert label_segments(SEGMENT_MAP, mask, 3).tolist() == [0, 0, 1, UNLABELLED, 0]


def test_grade_table_is_converted_to_a_mask():
    mask = convert_grades_to_mask(
        SEGMENT_MAP, {0: "none", 1: "Small ", 2: "excluded", 4: "significant"}
    )
    assert mask[:, 0].tolist() == [0, 1, UNLABELLED, UNLABELLED, 1, UNLABELLED]


@pytest.mark.parametrize(
    ("grades", "message"), [({5: "none"}, "segment 5"), ({-1: "none"}, "-1"), ({0: "lots"}, "lots")]
)
def test_invalid_grade_table_raises_bad_file_error(grades, message):
    with pytest.raises(BadFileError, match=message):
        convert_grades_to_mask(SEGMENT_MAP, grades)


def test_segment_indices_are_consecutive_and_ignore_excluded_pixels(phase_examples):
    image, recipe = phase_examples[0].image, PhaseRecipe(method="forest", segments=100)
    excluded = np.zeros(image.shape, bool)
    excluded[60:150, 100:200] = excluded[200:] = True
    segment_map = segment_field(image, excluded, recipe)
    assert np.array_equal(segment_map == -1, excluded)
    assert np.unique(segment_map).tolist() == list(range(-1, segment_map.max() + 1))
    assert np.array_equal(segment_field(image * ~excluded, excluded, recipe), segment_map)


def test_overlay_draws_an_index_in_each_segment():
    segment_map = np.arange(6).reshape(2, 3).repeat(50, axis=0).repeat(60, axis=1)
    overlay = draw_segment_overlay(np.zeros(segment_map.shape, np.uint8), segment_map)
    text_mask = overlay[..., 2] > 128
    glyphs = {text_mask[segment_map == index].tobytes() for index in range(6)}
    assert np.unique(segment_map[text_mask]).tolist() == list(range(6))
    assert len(glyphs) == 6
