import re
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from microlake.arrays import UNLABELLED
from microlake.evaluation import Example
from microlake.formats.media.base import Plane
from microlake.formats.media.pixel_values import compute_chroma, render_plane
from microlake.microstructure.inspection import inspect_crop
from microlake.microstructure.preprocessing import crop_field
from microlake.microstructure.reference import fit_reference
from microlake.simulate.artefacts import add_blur, add_resin, add_scratch, change_magnification
from microlake.simulate.micrographs import (
    simulate_grey_level_micrograph,
    simulate_micrograph,
    simulate_tinted_micrograph,
)

SHAPE = (288, 384)
IMAGE, TRUTH = simulate_micrograph(SHAPE, 0.4, seed=20)


def simulate_flat_phases(shape, fraction, seed):
    """Return small black and smooth regions in a bright, smooth matrix."""
    rng = np.random.default_rng(seed)
    noise = cv2.GaussianBlur(rng.standard_normal(shape), (0, 0), 7)
    phases = (noise.ravel().argsort().argsort() < fraction * noise.size).reshape(shape)
    image = cv2.GaussianBlur(np.where(phases, 45.0, 190.0), (0, 0), 0.8) + rng.normal(0, 4, shape)
    return image.astype(np.uint8), phases.astype(np.uint8)


def create_example(pixels, mask):
    plane = Plane(pixels)
    return Example("field.png", "specimen", render_plane(plane), mask, chroma=compute_chroma(plane))


def keep_strokes(phases, allowed_mask=True):
    is_stroke = (np.arange(phases.shape[0]) % 60 < 5)[:, None] & allowed_mask
    return np.where(is_stroke, phases, np.uint8(UNLABELLED))


@cache
def fit_simulated_reference(simulate=simulate_micrograph):
    """Return the reference of two fields with 25% of phase 1, labelled by strokes."""
    fields = (simulate(SHAPE, 0.25, seed) for seed in range(2))
    return fit_reference([create_example(x, keep_strokes(truth)) for x, truth in fields], None)


def inspect_pixels(pixels, reference=None, pixel_size_um=None):
    example = create_example(pixels, None)
    crop = crop_field(example.image, None, example.chroma)
    return inspect_crop(crop, reference or fit_simulated_reference(), pixel_size_um)


def assert_clean(inspection):
    assert (inspection.flags, inspection.notes) == ([], [])
    assert not inspection.artefact_mask.any()


@pytest.mark.parametrize("fraction", [0, 0.05, 0.6, 0.9, 1])
@pytest.mark.parametrize(
    "simulate",
    [
        simulate_micrograph,
        simulate_grey_level_micrograph,
        simulate_tinted_micrograph,
        simulate_flat_phases,
    ],
)
def test_phase_proportions_cause_no_flag_and_no_exclusion(simulate, fraction):
    pixels, _ = simulate(SHAPE, fraction, seed=21)
    assert_clean(inspect_pixels(pixels, fit_simulated_reference(simulate)))


def test_phases_labelled_in_separate_fields_may_occur_together():
    examples = [create_example(*simulate_flat_phases(SHAPE, x, seed=x)) for x in (0, 1)]
    pixels = np.hstack([example.image[:, :200] for example in examples])
    assert not inspect_pixels(pixels, fit_reference(examples, None)).artefact_mask.any()


ARTEFACTS = {
    "dark resin": (lambda seed: add_resin(IMAGE, 0.3, 0.2, seed), "resin"),
    "resin with filler": (lambda seed: add_resin(IMAGE, 0.5, 0.3, seed, 0.3), "resin"),
    "small corner": (lambda seed: add_resin(IMAGE, 0.04, 0.1, seed), "resin"),
    "white edge": (lambda seed: add_resin(IMAGE, 0.15, 3, seed), "edge"),
    "resin as bright as the steel": (lambda seed: add_resin(IMAGE, 0.2, 1, seed, 0), "featureless"),
    "blur": (lambda seed: add_blur(IMAGE, 0.3, 3, seed), "blurred"),
    "dark scratch": (lambda seed: add_scratch(IMAGE, 4, 0.5, seed), "scratched"),
    "bright scratch": (lambda seed: add_scratch(IMAGE, 9, 1.5, seed), "scratched"),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ARTEFACTS)
def test_artefact_is_excluded_and_its_area_noted(name, seed):
    add_artefact, expected_text = ARTEFACTS[name]
    image, truth = add_artefact(seed)
    inspection = inspect_pixels(image)
    assert inspection.artefact_mask[truth].mean() > 0.9
    assert inspection.artefact_mask[~truth].mean() < 0.12
    assert inspection.flags == []
    assert expected_text in inspection.notes[0]
    noted_percent = sum(float(re.search(r"([\d.]+)%", x)[1]) for x in inspection.notes)
    assert noted_percent == pytest.approx(100 * inspection.artefact_mask.mean(), abs=0.1)


def test_exclusion_does_not_depend_on_the_gain():
    image, truth = add_resin(IMAGE, 0.3, 0.2, seed=0)
    assert inspect_pixels(np.float32(image / 4080)).artefact_mask[truth].mean() > 0.99


def test_scratch_that_ends_inside_the_field_is_excluded_only_where_it_is():
    image = cv2.line(IMAGE.copy(), (0, 100), (270, 130), 30, 4)
    mask = inspect_pixels(image).artefact_mask
    assert mask[image == 30].mean() > 0.95
    assert not mask[:, 320:].any()


def test_field_that_is_mostly_resin_is_flagged():
    (flag,) = inspect_pixels(add_resin(IMAGE, 0.7, 0.2, seed=0)[0]).flags
    assert re.match(r"7\d% of the field is excluded", flag)


def test_slightly_dark_area_is_flagged_and_still_measured():
    image = IMAGE.copy()
    image[:, :100] = 0.66 * image[:, :100]
    inspection = inspect_pixels(image)
    assert "may be resin" in inspection.flags[0]
    assert not inspection.artefact_mask.any()


def test_area_of_an_unknown_texture_is_flagged():
    image = IMAGE.copy()
    image[:, :120] = np.random.default_rng(0).integers(60, 235, (SHAPE[0], 120))
    assert "another material" in inspect_pixels(image).flags[0]


@pytest.mark.parametrize("name", ["dark resin", "blur", "dark scratch"])
def test_artefact_in_a_training_field_is_material_only_if_labelled(name):
    image, truth = ARTEFACTS[name][0](0)
    is_material = ~cv2.dilate(truth.view(np.uint8), np.ones((41, 41))).view(bool)
    unlabelled = fit_reference([create_example(image, keep_strokes(TRUTH, is_material))], None)
    assert inspect_pixels(image, unlabelled).artefact_mask[truth].mean() > 0.9
    labels = np.where(truth, np.uint8(2), keep_strokes(TRUTH))
    assert_clean(inspect_pixels(image, fit_reference([create_example(image, labels)], None)))


def test_needles_like_the_labelled_ones_are_not_scratches():
    needle = cv2.line(np.zeros(SHAPE, np.uint8), (60, 40), (300, 200), 1, 4)
    training = create_example(np.where(needle, np.uint8(230), IMAGE), keep_strokes(needle))
    image = cv2.line(IMAGE.copy(), (40, 250), (330, 90), 230, 4)
    assert inspect_pixels(image).artefact_mask.any()
    assert_clean(inspect_pixels(image, fit_reference([training], None)))


def parse_factor(inspection):
    (flag,) = inspection.flags
    return float(re.search(r"magnification seems to be ([\d.]+) times", flag)[1])


@pytest.mark.parametrize("factor", [0.33, 0.5, 1.5, 2, 3])
def test_magnification_is_estimated_without_a_pixel_size(factor):
    inspection = inspect_pixels(change_magnification(IMAGE, factor, seed=0))
    assert parse_factor(inspection) == pytest.approx(factor, rel=0.25)
    assert not inspection.artefact_mask.any()


def test_higher_magnification_with_new_detail_is_estimated():
    image, truth = simulate_micrograph((400, 520), 0.25, seed=3)
    example = create_example(change_magnification(image, 0.5, seed=0), truth[::2, ::2])
    inspection = inspect_pixels(IMAGE, fit_reference([example], None))
    assert parse_factor(inspection) == pytest.approx(2, rel=0.2)


def test_known_pixel_size_within_the_training_range_is_not_flagged():
    examples = [replace(create_example(IMAGE, TRUTH), pixel_size_um=0.2)]
    reference = replace(fit_reference(examples, 0.2), pixel_sizes_um=np.array([0.1, 0.4]))
    for factor in (0.5, 2):
        image = change_magnification(IMAGE, factor, seed=0)
        assert_clean(inspect_pixels(image, reference, 0.2 / factor))


def test_colour_mismatches_are_flagged():
    tinted, _ = simulate_tinted_micrograph(SHAPE, 0.4, seed=22)
    grey = render_plane(Plane(tinted))
    tinted_reference = fit_simulated_reference(simulate_tinted_micrograph)
    grey_reference = fit_reference([create_example(grey, TRUTH)], None)
    assert "The field is grey" in inspect_pixels(grey, tinted_reference).flags[0]
    assert "The field is in colour" in inspect_pixels(tinted, grey_reference).flags[0]
    assert "white balance" in inspect_pixels(tinted[..., [1, 0, 2]], tinted_reference).flags[0]


def test_colour_cast_of_a_camera_is_not_colour():
    noise = np.random.default_rng(0).normal(0, 2, (*SHAPE, 3))
    cast = (IMAGE[..., None] * [1.04, 1, 0.95] + noise).clip(0, 255).astype(np.uint8)
    assert_clean(inspect_pixels(cast))
    assert_clean(inspect_pixels(IMAGE, fit_reference([create_example(cast, TRUTH)], None)))


@pytest.mark.parametrize("seed", range(30))
def test_any_field_keeps_valid_pixels(seed):
    rng = np.random.default_rng(seed)
    shape = np.exp(rng.uniform(0, 5.6, 2)).astype(int)
    image = IMAGE[: shape[0], : shape[1]] * rng.choice(np.uint8([0, 1, 1]))
    image[:, : rng.integers(shape[1])] = rng.choice([0, 255])
    excluded = rng.random(shape) < rng.choice([0, 0.5, 0.999])
    excluded[0, 0] = False
    crop = crop_field(image, excluded)
    example = Example("field.png", "specimen", image, np.zeros(shape, np.uint8), None, excluded)
    for reference in (fit_simulated_reference(), fit_reference([example], None)):
        mask = inspect_crop(crop, reference, None).artefact_mask
        assert (crop.valid_mask & ~mask).any()
        assert not (mask & ~crop.valid_mask).any()
