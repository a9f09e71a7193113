import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from microlake.simulate.particles import (
    Pose,
    compute_coverage,
    compute_signed_distance,
    sample_outline,
)
from microlake.simulate.recordings import Recording
from microlake.simulate.stills import sample_still, simulate_particles
from microlake.simulate.videos import simulate_video


@settings(derandomize=True, max_examples=30, deadline=None)
@given(seed=st.integers(0, 999), diameter=st.floats(12, 80), angle=st.floats(-9, 9))
def test_coverage_sums_to_the_area_of_the_equivalent_circle(seed, diameter, angle):
    radii = sample_outline(np.random.default_rng(seed))
    _, distance_px = compute_signed_distance(radii, Pose(150.3, 120.8, diameter, angle), (250, 300))
    assert compute_coverage(distance_px).sum() == pytest.approx(np.pi * diameter**2 / 4, rel=0.01)


def test_video_masks_have_the_requested_area():
    diameters = np.array([0, 50, 33.3, 7, 0])
    frames = list(simulate_video(diameters, (120, 161), seed=1))
    assert [mask.sum() for _, mask in frames] == list(np.round(np.pi * diameters**2 / 4))
    assert {(image.shape, image.dtype.name) for image, _ in frames} == {((120, 161), "uint8")}


def test_particle_and_melt_intensities_overlap():
    image, mask = next(simulate_video(np.array([60.0]), (160, 200), seed=0))
    low, high = np.percentile(image[~mask], [1, 99])
    assert np.mean((image[mask] > low) & (image[mask] < high)) > 0.5


def test_particle_labels_are_consecutive_from_one():
    image, labels = simulate_particles((150, 220), seed=3, max_count=12, diameter_px=20)
    assert list(np.unique(labels)) == list(range(13))
    assert image[labels > 0].mean() > image[labels == 0].mean() + 50


def render_recording(rng):
    frame = Recording(rng, 160, diameter_px=40).render_frame(time=0.2)
    return frame.image, frame.truth


@pytest.mark.parametrize("render_scene", [render_recording, sample_still])
def test_scene_is_determined_by_the_seed(render_scene):
    first, repeated, other = (render_scene(np.random.default_rng(seed))[0] for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)
