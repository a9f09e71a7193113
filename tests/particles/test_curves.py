import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from microlake.particles.curves import classify_frames


def build_true_curve(frame_count=200, start=0, end=180, power=0.5):
    return 100 * np.clip((end - np.arange(frame_count)) / (end - start), 0, 1) ** power


def add_noise(true_px, noise_px=0.4):
    errors = np.random.default_rng(0).normal(0, noise_px, len(true_px))
    return np.where(true_px > 5, true_px + errors, np.nan)


def classify_series(diameter_px, confidence=0.95, manual_frames=(), is_complete=True, time=None):
    frame_count = len(diameter_px)
    time = np.arange(frame_count) * 2.0 if time is None else time
    is_manual = np.isin(np.arange(frame_count), manual_frames)
    return classify_frames(
        time, diameter_px, np.broadcast_to(confidence, frame_count), is_manual, is_complete
    )


@pytest.mark.parametrize("power", [0.5, 2 / 3, 1])
@pytest.mark.parametrize(("frame_count", "start"), [(200, 0), (400, 250), (14_000, 5000)])
def test_smooth_curve_follows_any_power_law_after_a_plateau(power, frame_count, start):
    true_px = build_true_curve(frame_count, start, frame_count * 0.9, power)
    curve = classify_series(add_noise(true_px))
    is_large = true_px > 25
    assert np.mean(abs(curve.smooth_px[is_large] / true_px[is_large] - 1)) < 0.003
    assert np.mean(curve.status[is_large] == "measured") > 0.99
    assert set(curve.status[true_px == 0][2:]) == {"dissolved"}
    assert curve.diameter_px[-1] == curve.smooth_px[-1] == 0


@pytest.mark.parametrize(
    "true_px",
    [
        100 * np.exp(-np.arange(100) / 25),
        np.interp(np.arange(100), [0, 15, 30, 50, 65, 80, 95], [90, 90, 70, 70, 40, 35, 0]),
        build_true_curve(frame_count=3100, start=3000, end=3060),
    ],
    ids=["exponential", "steps", "brief decrease"],
)
def test_smooth_curve_follows_shapes_without_a_kinetic_law(true_px):
    curve = classify_series(add_noise(true_px, noise_px=0.1))
    assert curve.smooth_px[true_px > 10] == pytest.approx(true_px[true_px > 10], abs=1.3)
    assert curve.status[-1] == "dissolved"


def test_outliers_and_low_confidence_frames_are_uncertain_and_keep_their_diameter():
    true_px, confidence = build_true_curve(), np.full(200, 0.95)
    diameter_px = add_noise(true_px)
    diameter_px[50:56] *= 1.3
    confidence[90] = 0.4
    curve = classify_series(diameter_px, confidence)
    assert list(np.flatnonzero(curve.status == "uncertain")) == [*range(50, 56), 90]
    assert curve.diameter_px[52] == diameter_px[52]
    assert curve.smooth_px[52] == pytest.approx(true_px[52], rel=0.005)


def test_leading_and_interior_frames_without_a_detection_are_missing():
    diameter_px = add_noise(build_true_curve())
    diameter_px[:10] = diameter_px[70:80] = np.nan
    curve = classify_series(diameter_px)
    assert list(np.flatnonzero(curve.status == "missing")) == [*range(10), *range(70, 80)]
    assert np.isnan([curve.diameter_px[75], curve.smooth_px[75]]).all()


def test_dissolved_requires_a_complete_video_and_a_small_final_diameter():
    diameter_px = add_noise(build_true_curve())
    truncated_px = np.where(np.arange(200) < 120, diameter_px, np.nan)
    assert classify_series(diameter_px).status[-1] == "dissolved"
    assert classify_series(diameter_px, is_complete=False).status[-1] == "missing"
    assert classify_series(diameter_px[:150]).status[-1] == "measured"
    assert set(classify_series(truncated_px).status[120:]) == {"missing"}


def test_short_series_ends_as_dissolved():
    curve = classify_series(np.array([60, 50, 40, 30, 20, np.nan, np.nan, np.nan]))
    assert list(curve.status[[0, 4, 7]]) == ["measured", "measured", "dissolved"]


def test_small_distractors_before_and_after_the_particle_are_not_measured():
    diameter_px = add_noise(build_true_curve(frame_count=230))
    diameter_px[:12] = diameter_px[195:] = 9
    curve = classify_series(diameter_px)
    assert set(curve.status[:12]) == {"uncertain"}
    assert set(curve.status[182:]) == {"dissolved"}


def test_manual_diameters_override_the_model():
    diameter_px = add_noise(build_true_curve())
    diameter_px[40], diameter_px[190] = 70, 0
    curve = classify_series(diameter_px, manual_frames=[40, 190])
    assert list(curve.status[[40, 190]]) == ["manual", "manual"]
    assert list(curve.diameter_px[[40, 190]]) == [70, 0]


def test_uneven_and_repeated_timestamps_are_smoothed():
    time = np.round(np.sort(np.random.default_rng(1).uniform(0, 160, 300)))
    true_px = 100 * np.sqrt(1 - time / 180)
    assert classify_series(add_noise(true_px), time=time).smooth_px == pytest.approx(
        true_px, rel=0.01
    )


FRAME_STRATEGY = st.tuples(
    st.sampled_from([0, 0.1, 1, 50]), st.floats(0.5, 300) | st.just(np.nan), st.floats(0, 1)
)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(rows=st.lists(FRAME_STRATEGY, max_size=30), is_complete=st.booleans())
def test_status_is_consistent_with_the_diameters(rows, is_complete):
    intervals, diameter_px, confidence = np.array(rows).reshape(-1, 3).T
    curve = classify_series(
        diameter_px, confidence, is_complete=is_complete, time=np.cumsum(intervals)
    )
    for values in (curve.diameter_px, curve.smooth_px):
        assert list(np.isnan(values)) == list(curve.status == "missing")
        assert list(values == 0) == list(curve.status == "dissolved")
        assert not (values < 0).any()
    assert is_complete or "dissolved" not in curve.status
