import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy.signal import lfilter

from microlake.kinetics.checks import RunCurve, check_run, describe_temperature
from microlake.kinetics.constants import Kinetics
from microlake.kinetics.fits import fit_laws
from microlake.kinetics.laws import LAWS, get_law_shape

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FRAME_INDICES = np.arange(120)
# The fraction of the dissolution time. The initial diameter is 100 px.
PROGRESS = FRAME_INDICES / 124
IS_LATE = FRAME_INDICES >= 50


def draw_noise(seed, frame_count=120, level_px=0.5):
    white_noise = np.random.default_rng(seed).normal(size=frame_count + 50)
    return level_px * lfilter([0.6], [1, -0.8], white_noise)[50:]


def compute_diameter(progress=PROGRESS, seed=0):
    return 100 * np.sqrt(1 - progress.clip(0, 1)) + draw_noise(seed, len(progress))


def make_run(diameter, is_measured=True, x_px=200.0, y_px=150.0, **overrides) -> RunCurve:
    is_measured = is_measured & (diameter > 8)
    nans, ones = np.full(len(diameter), np.nan), np.ones(len(diameter))
    run = RunCurve(
        time=4.0 * np.arange(len(diameter)),
        diameter_px=diameter,
        status=np.where(is_measured, "measured", "uncertain"),
        centre_x_px=x_px * ones,
        centre_y_px=y_px * ones,
        zoom=ones,
        is_fitted=is_measured,
        model_diameter_px=diameter,
        label_diameter_px=nans,
        temperature_c=nans,
    )
    return replace(run, **overrides)


def skip_frames(run: RunCurve, is_skipped):
    return replace(run, is_fitted=run.is_fitted & ~is_skipped, is_skipped=is_skipped)


def fit_run(run: RunCurve, start=None, is_calibrated=True, k=0.1):
    points = run.time[run.is_fitted], 4 * run.diameter_px[run.is_fitted]
    return fit_laws(*points, Kinetics(k=k), start, is_calibrated)


def get_flags(run, **options):
    return " ".join(check_run(run, fit_run(run, **options)))


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("k", [0.1, None])
def test_run_under_any_law_is_not_flagged(law, k):
    area = get_law_shape(law, 0.1, None).compute_area(PROGRESS)
    assert get_flags(make_run(100 * np.sqrt(area) + draw_noise(1)), k=k) == ""


@pytest.mark.parametrize(
    "run",
    [
        make_run(compute_diameter(np.arange(-80, 120) / 124)),
        make_run(compute_diameter(PROGRESS[:55])),
        make_run(compute_diameter(PROGRESS[::8])),
        make_run(
            compute_diameter() * np.where(FRAME_INDICES // 40 == 1, 1.2, 1),
            FRAME_INDICES // 40 != 1,
        ),
        make_run(compute_diameter(), x_px=200 + 300.0 * IS_LATE),
        make_run(compute_diameter() * np.where(IS_LATE, 1.02, 1), zoom=1.0 + IS_LATE),
        make_run(np.maximum(compute_diameter(np.arange(200) / 124), 12)),
    ],
    ids=["plateau", "early end", "15 frames", "defocus", "stage move", "zoom", "remnant"],
)
def test_valid_run_is_not_flagged(run):
    assert get_flags(run) == ""


@pytest.mark.parametrize(
    ("diameter", "expected"),
    [
        (compute_diameter() * np.where(IS_LATE, 0.7, 1), "jumps by -3"),
        (compute_diameter() * np.where(IS_LATE, 1.15, 1), "jumps by +1"),
        (compute_diameter() * np.where(IS_LATE, 2, 1), "jumps by +"),
        (compute_diameter(PROGRESS + 0.15 * IS_LATE), "jumps by -1"),
        (compute_diameter(PROGRESS + IS_LATE * (PROGRESS - PROGRESS[50])), "factor of 2"),
        (compute_diameter(np.minimum(PROGRESS, PROGRESS[50])), "shrinking stops"),
    ],
    ids=["zoom out", "small zoom in", "zoom in", "pause", "slower capture", "static object"],
)
def test_fault_is_located_and_remedy_clears_flag(diameter, expected):
    run = make_run(diameter)
    flags = get_flags(run)
    assert expected in flags
    assert "end_s" in flags
    assert int(re.search(r"frame (\d+)", flags)[1]) == pytest.approx(50, abs=6)
    assert get_flags(skip_frames(run, IS_LATE)) == ""


def test_size_and_position_jump_is_flagged_as_track_switch():
    diameter = np.where(IS_LATE, 45 + draw_noise(2), compute_diameter())
    run = make_run(diameter, x_px=200 + 170.0 * IS_LATE)
    flags = get_flags(run)
    assert "the position jumps by 170 px" in flags
    assert "a point" in flags
    flags = get_flags(replace(run, zoom=1.0 + IS_LATE))
    assert "position" not in flags
    assert "scale bar" in flags


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (make_run(300 + draw_noise(3)), "does not shrink measurably: its diameter goes from 300"),
        (make_run(compute_diameter()[::-1]), "grows"),
        (make_run(compute_diameter(0.17 * PROGRESS)), "cover only 1"),
        (make_run(compute_diameter(), FRAME_INDICES % 4 == 0), "measured in only 2"),
        (make_run(compute_diameter(), FRAME_INDICES > 80), "measured in only 3"),
        (make_run(compute_diameter(), FRAME_INDICES < 4), "Only 4 of 120 frames"),
        (make_run(compute_diameter(PROGRESS[:60]) + draw_noise(4, 60, 3)), "rate is uncertain"),
    ],
)
def test_run_with_insufficient_data_is_flagged(run, expected):
    assert expected in get_flags(run)


def test_temporary_growth_is_flagged():
    rebound = 30 * np.exp(-(((FRAME_INDICES - 90) / 12) ** 2))
    assert "grows from" in get_flags(make_run(compute_diameter() + rebound + draw_noise(5)))


def test_skipped_frames_do_not_count_as_missing():
    run = make_run(compute_diameter(), FRAME_INDICES > 80)
    assert get_flags(skip_frames(run, FRAME_INDICES <= 80)) == ""
    assert get_flags(run, start=run.time[81]) == ""


def test_shrinkage_before_onset_is_flagged_unless_temperature_rises():
    frame = np.arange(220)
    run = make_run(compute_diameter(0.001 * frame + 0.014 * (frame - 150).clip(0)) * 1.2)
    assert "before the detected start" in get_flags(run)
    assert get_flags(run, start=600.0) == ""
    assert get_flags(replace(run, temperature_c=np.minimum(1400.0 + frame, 1550))) == ""


def test_timestamps_implying_implausible_diffusivity_are_flagged():
    run = make_run(compute_diameter(), time=FRAME_INDICES / 25, clock="timestamps")
    assert "playback rate. Give frame_interval_s" in get_flags(run)
    assert get_flags(replace(run, clock="frame_interval_s")) == ""
    real_time_run = make_run(compute_diameter(np.arange(3000) / 3100), time=np.arange(3000) / 15)
    assert get_flags(replace(real_time_run, clock="timestamps")) == ""


@pytest.mark.parametrize(
    ("factors", "expected"),
    [
        ([0.93, 1.08, 1.0, 1.1, 0.95], ""),
        ([1, 1, 1.5, 1, 1], ""),
        ([0.9] * 5, "+11% off the 5 labels"),
        ([0.3, 0.3, 0.4, 1, 1], "disagrees with 3 of 5 labels"),
    ],
)
def test_label_bias_and_mismatches_are_flagged(factors, expected):
    run = make_run(compute_diameter())
    frames = [5, 25, 45, 65, 85]
    run.label_diameter_px[frames] = run.diameter_px[frames] * factors
    assert expected in get_flags(run)
    assert bool(get_flags(run)) == bool(expected)


def test_temperature_note_ignores_heat_up_before_start():
    frame = np.arange(-80, 120)
    run = make_run(compute_diameter(frame / 124), temperature_c=1550.0 + frame.clip(max=0))
    assert describe_temperature(run, fit_run(run)) == []
    drifting_run = replace(run, temperature_c=1500 + 0.25 * frame)
    assert "from 1501 to 1529 °C" in describe_temperature(drifting_run, fit_run(drifting_run))[0]


def test_noisy_real_outlines_are_not_flagged_as_jump(shared_data):
    truth_path = shared_data / "silica-slag" / "truth" / "silica.csv"
    frame, diameter, x_px, y_px = np.genfromtxt(truth_path, delimiter=",", skip_header=1).T
    run = make_run(diameter, time=frame, x_px=x_px, y_px=y_px)
    assert get_flags(run, is_calibrated=False) == ""
    assert get_flags(run).startswith("The rate is uncertain")


def test_shrinkage_from_first_frame_is_not_detected_as_plateau():
    progress = np.where(FRAME_INDICES < 20, PROGRESS / 2, PROGRESS - PROGRESS[10])
    assert fit_run(make_run(compute_diameter(progress)))[0].start_s == 0
    plateau_fit = fit_run(make_run(compute_diameter(PROGRESS - PROGRESS[20])))[0]
    assert plateau_fit.start_s == pytest.approx(80, abs=12)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 90), st.none() | st.floats(-50, 50))
def test_arbitrary_curve_has_fit_or_flag(seed, frame_count, start):
    rng = np.random.default_rng(seed)
    steps = rng.standard_t(2, frame_count) * rng.choice([0, 0.003, 0.05]) - 1.5 / frame_count
    diameter = 100 * np.exp(np.cumsum(steps).clip(-5, 5))
    run = make_run(
        np.where(rng.random(frame_count) < 0.1, np.nan, diameter),
        rng.random(frame_count) < rng.uniform(0.5, 1.5),
        time=np.cumsum(rng.choice([0.0, 2, 2, 2, 2, 9], frame_count)),
        x_px=np.cumsum(rng.standard_cauchy(frame_count) * 5),
    )
    fits = fit_run(run, start)
    flags = check_run(run, fits)
    assert flags or any(fit.best_fit for fit in fits)
    assert not re.search(r"\b(nan|inf)\b", " ".join(flags))
