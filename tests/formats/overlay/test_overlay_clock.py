"""Clock and temperature tracking, with exact readings in place of OCR."""

import numpy as np
import pytest

from microlake.formats.overlay.clock import track_clock
from microlake.formats.overlay.parsing import ClockReading
from microlake.formats.overlay.sampling import select_evenly
from microlake.formats.overlay.temperature import track_temperature

FRAMES = np.arange(1000)


def choose_initial_frames(count):
    return select_evenly(range(count), 7)


def run_tracker(displayed_s, resolution_s=0.01, file_step_s=0.04, period_s=None):
    """Return the track and the number of frames read. NaN is an unreadable frame."""
    requested_frames = []
    truncated_s = np.floor(np.asarray(displayed_s) / resolution_s + 1e-6) * resolution_s

    def read_clock(frames):
        requested_frames.extend(frames)
        values = truncated_s[list(frames)]
        return [
            None if np.isnan(value) else ClockReading(value, resolution_s, period_s)
            for value in values
        ]

    frame_count = len(displayed_s)
    track = track_clock(
        read_clock, np.arange(frame_count) * file_step_s, choose_initial_frames(frame_count)
    )
    return track, len(requested_frames)


def test_a_regular_clock_needs_seven_readings():
    track, reading_count = run_tracker(100 + 2.0 * FRAMES)
    assert track.time_s == pytest.approx(100 + 2.0 * FRAMES)
    assert reading_count == 7


@pytest.mark.parametrize("seed", range(40))
def test_pauses_and_rate_changes_are_located_exactly(seed):
    rng = np.random.default_rng(seed)
    steps_s = np.full(1000, 0.5)
    steps_s[rng.integers(10, 990) :] *= rng.choice([1, 0.5, 4])
    steps_s[rng.integers(10, 990, rng.integers(4))] += rng.integers(5, 100)
    expected_s = np.cumsum(steps_s)
    track, reading_count = run_tracker(expected_s)
    assert track.time_s == pytest.approx(expected_s, abs=0.02)
    assert reading_count < 90


@pytest.mark.parametrize("seed", range(40))
def test_misread_digits_do_not_distort_the_times(seed):
    rng = np.random.default_rng(seed)
    expected_s = 2.0 * FRAMES + 60 * (FRAMES >= 400)
    errors_s = rng.choice([-1, 1], 1000) * rng.integers(1, 8, 1000) * 10 ** rng.integers(1, 4, 1000)
    displayed_s = np.where(rng.random(1000) < 0.08, np.abs(expected_s + errors_s), expected_s)
    displayed_s[rng.random(1000) < 0.08] = np.nan
    track, _ = run_tracker(displayed_s)
    is_certain = np.array(track.status) != "uncertain"
    is_wrong = np.abs(track.time_s - expected_s) > 0.02
    # A misreading next to the pause is indistinguishable from a part of the pause.
    assert set(FRAMES[is_certain & is_wrong]) <= {398, 399, 400, 401}
    assert is_certain.mean() > 0.99


@pytest.mark.parametrize("offset_s", [-200, 100, 300])
def test_a_digit_that_is_misread_for_many_frames_is_rejected(offset_s):
    expected_s = 1.0 * FRAMES
    track, _ = run_tracker(expected_s + offset_s * (FRAMES // 100 == 5))
    assert track.time_s == pytest.approx(expected_s)


@pytest.mark.parametrize("file_step_s", [0.04, 0.1])
def test_whole_seconds_at_25_frames_per_second(file_step_s):
    expected_s = 7.3 + 0.04 * FRAMES + 30 * (FRAMES >= 612)
    track, _ = run_tracker(expected_s, 1.0, file_step_s)
    assert track.time_s == pytest.approx(expected_s, abs=0.06)


def test_jitter_does_not_cause_every_frame_to_be_read():
    expected_s = 0.5 * FRAMES + np.random.default_rng(0).uniform(0, 0.2, 1000)
    track, reading_count = run_tracker(expected_s, 0.001)
    assert track.time_s == pytest.approx(expected_s, abs=0.25)
    assert reading_count < 30


@pytest.mark.parametrize("period_s", [3600, 86_400])
def test_a_clock_that_wraps_is_unwrapped(period_s):
    expected_s = period_s - 500 + 2.0 * FRAMES
    track, _ = run_tracker(expected_s % period_s, 1.0, period_s=period_s)
    assert track.time_s == pytest.approx(expected_s)


@pytest.mark.parametrize(("first", "last"), [(0, 200), (300, 500), (800, 999)])
def test_a_frozen_display_is_interpolated(first, last):
    expected_s = 1.0 * FRAMES
    displayed_s = expected_s.copy()
    displayed_s[first : last + 1] = expected_s[first or last]
    track, _ = run_tracker(displayed_s)
    assert track.time_s == pytest.approx(expected_s)
    assert track.status.count("frozen") == last - first


@pytest.mark.parametrize(
    "displayed_s",
    [
        FRAMES % 600,
        np.minimum(FRAMES, 300) + np.maximum(FRAMES - 500, 0),
        np.where(FRAMES < 500, FRAMES, np.nan),
        np.where(abs(FRAMES - 500) < 150, np.nan, FRAMES + 100 * (FRAMES > 500)),
    ],
    ids=["restart", "stall", "half unreadable", "hidden pause"],
)
def test_an_ambiguous_clock_is_unreliable(displayed_s):
    track, _ = run_tracker(displayed_s)
    assert set(track.status) == {"unreliable"}
    assert np.isnan(track.time_s).all()


def test_constant_decreasing_and_random_values_are_rejected():
    assert run_tracker(np.full(1000, 0.02))[0] is None
    assert run_tracker(1000.0 - FRAMES)[0] is None
    for seed in range(30):
        assert run_tracker(np.random.default_rng(seed).uniform(0, 1600, 300))[0] is None


def test_any_readings_give_increasing_times_or_none():
    for seed in range(150):
        rng = np.random.default_rng(seed)
        count = rng.choice([2, 3, 5, 12, 40, 150])
        displayed_s = np.cumsum(rng.choice(rng.choice([0, 0.3, 1, 1, 7, -5], 3), count))
        displayed_s[rng.random(count) < rng.choice([0, 0.2, 0.6])] = np.nan
        track, _ = run_tracker(displayed_s, rng.choice([0.1, 1]))
        if track and "unreliable" not in track.status:
            assert np.all(np.diff(track.time_s) > 0), seed


def test_temperature_follows_a_ramp_despite_misreadings():
    expected_c = np.minimum(1400 + 0.4 * FRAMES, 1550)
    displayed_c = expected_c.copy()
    displayed_c[[0, 666]] = 400, 1850
    actual_c = track_temperature(
        lambda frames: list(displayed_c[frames]), 1000, choose_initial_frames(1000)
    )
    assert np.nanmax(np.abs(actual_c - expected_c)) < 4
    assert np.isfinite(actual_c[10:]).all()
