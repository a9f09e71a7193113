from dataclasses import replace

import cv2
import numpy as np
import pytest

from microlake.evaluation import Example
from microlake.particles.model import DerivedSettings, ParticleModel, PositionPrior, ThresholdRule
from microlake.particles.outlines import compute_equivalent_diameter
from microlake.particles.recipe import CANDIDATES
from microlake.particles.stills import find_particles
from microlake.particles.training.derived_settings import fit_threshold_rule
from microlake.simulate.stills import simulate_particles


def compute_sorted_diameters(outlines):
    return sorted(compute_equivalent_diameter(outline.area_px) for outline in outlines)


def test_particles_of_any_size_are_found_and_touching_ones_split(starter, disc_image):
    circles = [(110, 120, 180), (260, 50, 40), (297, 50, 36), (280, 170, 8), (640, 200, 24)]
    outlines, labels = find_particles(disc_image((240, 700), circles), starter)
    assert compute_sorted_diameters(outlines) == pytest.approx(
        [8, 24, 36, 40, 180], rel=0.02, abs=0.7
    )
    for label, outline in enumerate(outlines, start=1):
        rows, columns = np.nonzero(labels == label)
        centre = (outline.centre_x_px, outline.centre_y_px)
        assert (columns.mean() + 0.5, rows.mean() + 0.5) == pytest.approx(centre, abs=0.5)
        assert not outline.touches_border


def test_simulated_powder_is_counted_and_segmented(starter):
    image, true_labels = simulate_particles((180, 250), seed=2, max_count=20)
    outlines, labels = find_particles(image, starter)
    assert abs(len(outlines) - 20) <= 1
    assert np.mean((labels > 0) == (true_labels > 0)) > 0.98


def test_truncated_particles_are_flagged_and_a_data_bar_has_no_effect(starter, disc_image):
    image = disc_image((120, 170), [(5, 40, 40), (90, 50, 40), (130, 112, 40)])
    outlines, labels = find_particles(image, starter)
    flags = [item.touches_border for item in sorted(outlines, key=lambda item: item.centre_x_px)]
    assert flags == [True, False, True]
    image_with_bar = np.vstack(
        [image, disc_image((59, 170), [(80, 30, 30)], background=0, foreground=255)]
    )
    excluded = np.indices(image_with_bar.shape)[0] >= 120
    assert np.array_equal(find_particles(image_with_bar, starter, excluded)[1][:120], labels)


def test_particles_in_an_excluded_rectangle_are_ignored(starter, disc_image):
    image = disc_image((120, 170), [(40, 40, 40), (120, 70, 30)])
    excluded = np.zeros(image.shape, bool)
    excluded[10:70, 10:70] = True
    assert compute_sorted_diameters(find_particles(image, starter, excluded)[0]) == pytest.approx(
        [30], abs=0.7
    )
    assert find_particles(image, starter, excluded | True)[0] == []


@pytest.mark.parametrize(("shape", "noise"), [((90, 130), 0), ((90, 130), 15), ((1, 7), 5)])
def test_empty_still_has_no_particles(starter, disc_image, shape, noise):
    outlines, labels = find_particles(disc_image(shape, [], noise=noise), starter)
    assert (outlines, labels.shape, labels.any()) == ([], shape, False)


@pytest.mark.parametrize("method", ["threshold", "active_contour", "felzenszwalb"])
def test_classical_methods_split_touching_discs(disc_image, method):
    image = disc_image(
        (200, 260), [(70, 90, 70), (135, 90, 66), (210, 150, 40)], background=190, foreground=60
    )
    outlines, labels = find_particles(
        image, ParticleModel(CANDIDATES[method], DerivedSettings(dark=True))
    )
    # The final erosion removes one pixel from each side.
    assert compute_sorted_diameters(outlines) == pytest.approx([38, 64, 68], abs=2.5)
    assert labels.max() == 3


def test_threshold_rule_reproduces_thresholded_labels(starter, disc_image):
    image = disc_image(
        (120, 190), [(50, 60, 50), (130, 50, 36)], background=150, foreground=100, noise=30
    )
    _, mask = cv2.threshold(cv2.GaussianBlur(image, (0, 0), 3), 0, 1, cv2.THRESH_OTSU + 1)
    rule = fit_threshold_rule([Example("a", "a", image, mask)], is_dark=True)
    assert rule == ThresholdRule(blur_px=3, is_dark=True)
    outlines, labels = find_particles(image, replace(starter, derived=DerivedSettings(level=rule)))
    assert len(outlines) == 2
    assert np.sum((labels > 0) != mask) < 0.01 * mask.sum()
    assert (
        fit_threshold_rule([Example("a", "a", image, cv2.dilate(mask, None))], is_dark=True) is None
    )


def test_threshold_rule_is_skipped_if_it_disagrees_with_the_network(starter, disc_image):
    model = replace(starter, derived=DerivedSettings(level=ThresholdRule(blur_px=2, is_dark=True)))
    outlines, _ = find_particles(disc_image((90, 130), [(60, 45, 40)]), model)
    assert compute_sorted_diameters(outlines) == pytest.approx([40], abs=0.7)


@pytest.mark.parametrize("shape", [(90, 130), (1, 7)])
def test_single_object_model_finds_nothing_in_an_empty_still(starter, disc_image, shape):
    derived = DerivedSettings(diameters_px=(25, 30, 35), solitary=PositionPrior(0.5, 0.5, 0.05))
    assert find_particles(disc_image(shape, []), replace(starter, derived=derived))[0] == []


@pytest.mark.parametrize("x", [40, 140])
def test_single_object_model_selects_by_the_position_prior(starter, disc_image, x):
    derived = DerivedSettings(diameters_px=(25, 30, 35), solitary=PositionPrior(x / 180, 0.5, 0.05))
    model = replace(starter, derived=derived)
    (outline,), _ = find_particles(disc_image((90, 180), [(40, 45, 30), (140, 45, 30)]), model)
    assert outline.centre_x_px == pytest.approx(x, abs=1)
