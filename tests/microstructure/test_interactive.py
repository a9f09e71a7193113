from dataclasses import replace

import cv2
import numpy as np
import pytest

from microlake.arrays import UNLABELLED
from microlake.errors import UsageError
from microlake.microstructure.fields import classify_field
from microlake.microstructure.interactive import InteractiveClassifier
from microlake.microstructure.recipe import PhaseRecipe
from microlake.microstructure.training import train_model

RECIPE = PhaseRecipe(backbone=None)
PHASES = ["martensite", "bainite"]


def keep_strokes(example, spacing_px):
    strokes = np.zeros(example.mask.shape, bool)
    strokes[20::spacing_px] = True
    interior = cv2.morphologyEx(example.mask, cv2.MORPH_GRADIENT, np.ones((9, 9))) == 0
    return replace(example, mask=np.where(strokes & interior, example.mask, np.uint8(UNLABELLED)))


@pytest.mark.parametrize("field_count", [1, 2])
def test_map_after_any_edit_history_equals_that_of_a_trained_model(phase_examples, field_count):
    *labelled, field = phase_examples[-field_count - 1 :]
    classifier = InteractiveClassifier(PHASES, RECIPE)
    for example in reversed(phase_examples):
        classifier.set_labels(keep_strokes(example, 70))
    earlier_map = classifier.predict_map(field)
    examples = [keep_strokes(example, 30) for example in labelled]
    for example in phase_examples:
        classifier.set_labels(replace(example, mask=np.full_like(example.mask, UNLABELLED)))
    for example in examples:
        classifier.set_labels(example)
    model, _ = train_model(examples, PHASES, RECIPE)
    expected = classify_field(field.image, model, pixel_size_um=field.pixel_size_um).phase_map
    np.testing.assert_array_equal(classifier.predict_map(field), expected)
    assert (expected != earlier_map).any()
    assert (expected == field.mask).mean() > 0.85


def test_mask_that_is_edited_in_place_takes_effect_when_it_is_set_again(phase_examples):
    example, classifier = keep_strokes(phase_examples[1], 30), InteractiveClassifier(PHASES, RECIPE)
    classifier.set_labels(example)
    first_map = classifier.predict_map(example)
    example.mask[example.mask != UNLABELLED] ^= 1
    classifier.set_labels(example)
    assert (classifier.predict_map(example) != first_map).mean() > 0.95


def test_phase_without_strokes_is_named(phase_examples):
    example, classifier = phase_examples[0], InteractiveClassifier(PHASES, RECIPE)
    classifier.set_labels(replace(example, mask=example.mask * np.uint8(UNLABELLED)))
    with pytest.raises(UsageError, match="'bainite' has no labels"):
        classifier.predict_map(example)
