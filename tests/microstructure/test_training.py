from dataclasses import replace

import cv2
import numpy as np
import pytest

from microlake.arrays import UNLABELLED
from microlake.errors import UsageError
from microlake.evaluation import Example
from microlake.microstructure.fields import classify_field
from microlake.microstructure.model import load_model
from microlake.microstructure.recipe import PhaseRecipe
from microlake.microstructure.texture.classifier import Mixture
from microlake.microstructure.training import evaluate_recipe, train_model
from microlake.simulate.micrographs import simulate_micrograph

RECIPE = PhaseRecipe(backbone=None)
PHASES = ["martensite", "bainite"]


def test_metrics_match_the_held_out_maps(phase_training, phase_examples):
    model, evaluation, progress_values = phase_training
    pairs = [(evaluation.predictions[e.source, None], e.mask) for e in phase_examples]
    errors = [predicted.mean() - truth.mean() for predicted, truth in pairs]
    assert evaluation.metrics["accuracy"] == pytest.approx(np.mean([a == b for a, b in pairs]))
    assert evaluation.metrics["fraction_bias/1"] == pytest.approx(np.mean(errors))
    assert evaluation.metrics["fraction_error/1"] == pytest.approx(np.abs(errors).mean())
    assert evaluation.score == evaluation.metrics["mean_iou"] > 0.88
    assert "optimistic" not in evaluation.protocol
    assert {"confusion.png", "held_out_1.png"} <= set(evaluation.images)
    assert model.classifier.network
    assert progress_values == sorted(progress_values)
    assert progress_values[-1] == 1


def test_held_out_labels_do_not_leak_into_training(phase_examples):
    """The second example inverts the labels of the first, so only a leak can score well."""
    first = replace(phase_examples[1], image=phase_examples[1].image[:96, :128])
    first = replace(first, mask=first.mask[:96, :128])
    swapped = replace(first, source="swapped", group="swapped", mask=1 - first.mask)
    assert evaluate_recipe([first, swapped], PHASES, RECIPE).metrics["accuracy"] < 0.15


def test_scribbles_on_one_image_train_a_model_and_report_unchecked_error(phase_examples):
    example = phase_examples[1]
    strokes = np.zeros(example.mask.shape, bool)
    strokes[20::45] = True
    interior = cv2.morphologyEx(example.mask, cv2.MORPH_GRADIENT, np.ones((15, 15))) == 0
    mask = np.where(strokes & interior, example.mask, np.uint8(UNLABELLED))
    model, evaluation = train_model(
        [replace(example, mask=mask, pixel_size_um=None)], PHASES, RECIPE
    )
    image, truth = simulate_micrograph((240, 330), 0.3, seed=20)
    result = classify_field(image, model, pixel_size_um=0.5)
    assert (result.phase_map == truth).mean() > 0.88
    assert result.flags == []
    assert "optimistic" in evaluation.protocol
    assert abs(evaluation.metrics["fraction_bias/1"]) >= evaluation.metrics["fraction_unchecked/1"]
    assert evaluation.metrics["fraction_unchecked/1"] > 0.01


def simulate_alloy(shape, seed, zoom=1):
    """Return an image and a mask with large bright particles (1) and small dark ones (2)."""
    rng, mask = np.random.default_rng(seed), np.zeros(shape, np.uint8)
    for phase, count, radius in ((1, 4, 16), (2, 25, 3)):
        for centre in rng.integers(shape[::-1], size=(count, 2)):
            cv2.circle(mask, centre.tolist(), radius * zoom, phase, -1)
    image = cv2.GaussianBlur(np.array([0.5, 0.7, 0.3])[mask], (0, 0), 0.7 * zoom)
    return (image + rng.normal(0, 0.03, shape)).astype(np.float32), mask


def test_phases_finer_than_a_segment_are_learnt_from_mixed_pixel_sizes():
    examples = [
        Example("a", "a", *simulate_alloy((100, 140), 0), pixel_size_um=1.0),
        Example("b", "b", *simulate_alloy((240, 180), 1, zoom=2), pixel_size_um=0.5),
        Example("c", "c", *simulate_alloy((90, 110), 2)),
    ]
    evaluation = evaluate_recipe(examples, ["matrix", "coarse", "fine"], RECIPE)
    assert min(evaluation.metrics[f"iou/{phase}"] for phase in range(3)) > 0.75


def test_phase_labelled_in_one_image_only_is_learnt_but_scores_badly():
    image, mask = simulate_alloy((90, 110), 0)
    examples = [
        Example(name, name, image, np.where(mask == phase, mask, np.uint8(UNLABELLED)))
        for phase, name in enumerate("ab")
    ]
    model, evaluation = train_model(examples, ["matrix", "coarse"], RECIPE)
    assert evaluation.metrics["accuracy"] == 0
    assert (classify_field(image, model).phase_map == mask)[mask < 2].mean() > 0.9


def simulate_spot_densities(seed):
    """Return an image and a mask of two halves that differ only in their spot density."""
    rng = np.random.default_rng(seed)
    mask = np.zeros((280, 420), np.uint8)
    mask[:, 210:] = 1
    mask = np.ascontiguousarray(mask[:, :: (-1) ** seed])
    spots = np.float32(rng.random(mask.shape) < np.where(mask, 0.008, 0.005))
    image = 0.4 + 3 * cv2.GaussianBlur(spots, (0, 0), 1.5) + rng.normal(0, 0.01, mask.shape)
    return image.astype(np.float32), mask


def test_phases_that_differ_only_in_mean_texture_are_learnt(tmp_path):
    examples = [Example(str(seed), str(seed), *simulate_spot_densities(seed)) for seed in range(2)]
    train_model(examples, ["sparse", "dense"], RECIPE)[0].save(tmp_path)
    model, (image, truth) = load_model(tmp_path), simulate_spot_densities(5)
    by_regions = replace(model.classifier, mixture=Mixture(detail=0, pixels=0, regions=1))
    for classifier in (model.classifier, by_regions):
        field = classify_field(image, replace(model, classifier=classifier))
        assert (field.phase_map == truth).mean() > 0.85


def test_error_names_the_phase_without_labels(phase_examples):
    with pytest.raises(UsageError, match="'pearlite' has no labels"):
        train_model(phase_examples, [*PHASES, "pearlite"], RECIPE)


def test_labels_on_excluded_pixels_are_ignored(phase_examples):
    examples = [replace(example, excluded=example.mask == 1) for example in phase_examples]
    with pytest.raises(UsageError, match="'bainite' has no labels"):
        evaluate_recipe(examples, PHASES, RECIPE)


def test_too_few_phases_and_unknown_mask_values_raise_usage_error(phase_examples):
    with pytest.raises(UsageError, match="at least two"):
        train_model(phase_examples, ["bainite"], RECIPE)
    with pytest.raises(UsageError, match=r"field0\.png holds the value 7"):
        train_model([replace(phase_examples[0], mask=phase_examples[0].mask * 7)], PHASES, RECIPE)
