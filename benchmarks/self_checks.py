"""False flags and missed faults of the self-checks and the repeat check, on simulated curves.

python benchmarks/self_checks.py [--curves 100] [--seed 1]

Each curve passes through the frame classification and the fits, as a measured one does. A miss is
an unflagged run whose rate, under the law that generated it, is more than 10% off.
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np

from microlake.kinetics.checks import check_run
from microlake.kinetics.constants import Kinetics
from microlake.kinetics.fits import fit_laws
from microlake.kinetics.laws import LAWS, get_law_shape
from microlake.kinetics.repeats import check_repeats
from microlake.kinetics.run_curve import RunCurve
from microlake.particles.curves import classify_frames

K = 0.1
MIN_DIAMETER_PX = 6
MAX_RATE_ERROR = 0.1
NOISE_BANDS = ((0.003, 0.01), (0.01, 0.03))


@dataclass(frozen=True)
class Recording:
    """Times are in units of the dissolution time, and `progress` counts from first contact."""

    law: str
    initial_diameter_px: float
    time: np.ndarray
    progress: np.ndarray
    scale: np.ndarray
    x_px: np.ndarray
    is_visible: np.ndarray


def draw_log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_recording(rng, law):
    """Draw a recording. A plateau, an early end and a gap each have probability 1/4."""
    frame_count = round(draw_log_uniform(rng, 15, 1500))
    plateau = rng.uniform(0.1, 0.8) if rng.random() < 0.25 else 0
    end = rng.uniform(0.5, 0.9) if rng.random() < 0.25 else 1.05
    progress = np.arange(-plateau, end, end / frame_count)
    is_visible = np.ones(len(progress), bool)
    if rng.random() < 0.25:
        gap_start = rng.uniform(0.1, 0.55) * end
        is_visible = (progress < gap_start) | (progress > gap_start + rng.uniform(0.1, 0.33) * end)
    x_px = 200 + np.cumsum(rng.normal(0, 1, len(progress)))
    scale, diameter_px = np.ones(len(progress)), rng.uniform(50, 200)
    return Recording(law, diameter_px, progress + plateau, progress, scale, x_px, is_visible)


def select_after_fault(rng, recording):
    return recording.progress > rng.uniform(0.1, 0.8) * recording.progress[-1]


def add_stage_move(rng, recording):
    shift = 150 * select_after_fault(rng, recording)
    return replace(recording, x_px=recording.x_px + shift)


def add_zoom(rng, recording):
    factor = draw_log_uniform(rng, 1.1, 2.5) ** rng.choice([-1, 1])
    return replace(recording, scale=np.where(select_after_fault(rng, recording), factor, 1))


def add_pause(rng, recording):
    skipped = rng.uniform(0.05, 0.3) * select_after_fault(rng, recording)
    return replace(recording, progress=recording.progress + skipped)


def add_rate_change(rng, recording):
    is_after = select_after_fault(rng, recording)
    factor = draw_log_uniform(rng, 1.5, 3) ** rng.choice([-1, 1])
    elapsed = is_after * (recording.time - recording.time[is_after.argmax()])
    return replace(recording, time=recording.time + (factor - 1) * elapsed)


def add_track_switch(rng, recording):
    """Switch the track to a static object of random size."""
    is_after = select_after_fault(rng, recording)
    return replace(
        recording,
        progress=np.where(is_after, 0, recording.progress),
        scale=np.where(is_after, draw_log_uniform(rng, 0.2, 2), 1),
        x_px=recording.x_px + 150 * is_after,
    )


def add_static_object(rng, recording):
    return replace(recording, progress=rng.uniform(0, 0.1) * recording.progress)


SCENARIOS = {
    "no fault": lambda rng, recording: recording,
    "stage move (no fault)": add_stage_move,
    "unrecorded zoom": add_zoom,
    "unrecorded pause": add_pause,
    "unrecorded rate change": add_rate_change,
    "switch to a static object": add_track_switch,
    "static object throughout": add_static_object,
}


def draw_noise(rng, frame_count):
    """Return unit-variance white plus AR(1) noise, correlated over up to 5% of `frame_count`."""
    correlation = np.exp(-1 / (draw_log_uniform(rng, 0.002, 0.05) * frame_count))
    errors = rng.normal(size=frame_count)
    for index in range(1, frame_count):
        errors[index] = (
            correlation * errors[index - 1] + errors[index] * (1 - correlation**2) ** 0.5
        )
    white_fraction = rng.uniform(0.1, 0.7)
    white_noise = rng.standard_t(5, frame_count) * np.sqrt(0.6 * white_fraction)
    return errors * np.sqrt(1 - white_fraction) + white_noise


def measure_recording(rng, recording, noise_level) -> RunCurve:
    """Add noise, `noise_level` times the initial diameter and more for small particles."""
    shape = get_law_shape(recording.law, K, None)
    radius = np.interp(recording.progress, shape.progress, shape.radius)
    errors = (
        noise_level * draw_noise(rng, len(radius)) * np.minimum(0.5 + 0.25 / (radius + 0.01), 2)
    )
    true_px = recording.initial_diameter_px * radius * recording.scale
    diameter = true_px + recording.initial_diameter_px * errors / 0.75 + rng.normal(0, 0.2)
    diameter[np.minimum(true_px, diameter) < MIN_DIAMETER_PX] = np.nan
    confidence = np.where(recording.is_visible, 0.95, 0.3)
    curve = classify_frames(recording.time, diameter, confidence, np.zeros(len(radius), bool), True)
    nans = np.full(len(radius), np.nan)
    return RunCurve(
        time=1000 * recording.time,
        diameter_px=curve.diameter_px,
        status=curve.status,
        centre_x_px=recording.x_px,
        centre_y_px=np.zeros(len(radius)),
        zoom=np.ones(len(radius)),
        is_fitted=curve.status == "measured",
        model_diameter_px=diameter,
        label_diameter_px=nans,
        temperature_c=nans,
    )


def score_run(rng, add_fault, noise_band):
    """Return the flags and the relative error of the rate. A third of the runs follow any law."""
    law = rng.choice(list(LAWS)) if rng.random() < 1 / 3 else "invariant_field"
    recording = add_fault(rng, draw_recording(rng, str(law)))
    run = measure_recording(rng, recording, draw_log_uniform(rng, *noise_band))
    time, diameter_px = run.time[run.is_fitted], run.diameter_px[run.is_fitted]
    fits = fit_laws(time, diameter_px, Kinetics(k=K), None, True)
    fit, shape = next(fit for fit in fits if fit.law == law), get_law_shape(law, K, None)
    expected = shape.factor * (recording.initial_diameter_px / 2e6) ** shape.power / 1000
    return check_run(run, fits), (fit.kd_m2_s or fit.rate_constant or np.nan) / expected - 1


def print_self_check_rates(rng, curve_count):
    print("| Scenario | Noise, % | Flagged, % | More than 10% off, % | Missed, % |")
    print("|---|---|---|---|---|")
    for name, add_fault in SCENARIOS.items():
        for band in NOISE_BANDS:
            scores = [score_run(rng, add_fault, band) for _ in range(curve_count)]
            is_flagged = np.array([bool(flags) for flags, _ in scores])
            is_inaccurate = np.array([not abs(error) <= MAX_RATE_ERROR for _, error in scores])
            rates = (is_flagged, is_inaccurate, is_inaccurate & ~is_flagged)
            cells = " | ".join(f"{100 * rate.mean():.1f}" for rate in rates)
            print(f"| {name} | {100 * band[0]:g}–{100 * band[1]:g} | {cells} |", flush=True)


def print_repeat_check_rates(rng, group_count):
    print("\n| Repeats | Scatter, % | Correct runs flagged, % | Runs 3 times too high flagged, % |")
    print("|---|---|---|---|")
    for run_count in (2, 3, 5):
        for scatter in (0.1, 0.25):
            false_flags, detections = [], []
            for _ in range(group_count):
                rates = {str(index): rng.lognormal(0, scatter) for index in range(run_count)}
                false_flags.append(len(check_repeats(rates)) / run_count)
                detections.append("0" in check_repeats(rates | {"0": 3 * rates["0"]}))
            cells = f"{100 * np.mean(false_flags):.1f} | {100 * np.mean(detections):.0f}"
            print(f"| {run_count} | {100 * scatter:g} | {cells} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=int, default=100, help="per row of the table")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    print_self_check_rates(rng, arguments.curves)
    print_repeat_check_rates(rng, 10 * arguments.curves)


if __name__ == "__main__":
    main()
