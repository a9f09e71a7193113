"""Self-checks of one run: each flag states the cause, then the remedy."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from microlake.arrays import Floats, Mask
from microlake.kinetics.cleaning import Curve
from microlake.kinetics.discontinuities import check_before_onset, check_changepoints
from microlake.kinetics.fits import Fit, predict_diameter
from microlake.kinetics.frame_selection import MIN_FIT_FRAMES, select_frames
from microlake.kinetics.run_curve import RunCurve

UNSTEADY_TEMPERATURE_PREFIX = "The temperature was not steady during the fit"

_MIN_GROWTH = 0.1
_MIN_MEASURED_FRACTION = 0.4
# The fraction of the initial area that must dissolve within the fitted frames. At this limit, a
# drift of 1% in diameter is an error of 8% in D.
_MIN_AREA_LOSS = 0.25
# The same, as a fraction of the area that dissolves during the recording.
_MIN_COVERAGE = 0.5
# Below this fraction of its initial diameter a particle need not be measured.
_MIN_REQUIRED_SIZE = 0.3
# As a fraction of the dissolution time. A shorter plateau can be an artefact of noise.
_MIN_RELIABLE_PLATEAU = 0.15
_MAX_INTERVAL_HALF_WIDTH = 0.15
_MAX_LABEL_BIAS = 0.05
_MAX_LABEL_ERROR = 0.25
_MIN_LABEL_DIAMETER_PX = 15
# More than twice the self-diffusivity of water, and far more than a slag allows.
_MAX_PLAUSIBLE_DIFFUSIVITY_M2_S = 5e-9
_MAX_PLAYBACK_INTERVAL_S = 0.25
# At 250 kJ/mol and 1500 °C, this changes D by 10%.
_MAX_TEMPERATURE_RANGE_K = 10.0

_POINT_REMEDY = "mark the particle with a point on one frame"


def check_run(run: RunCurve, fits: Sequence[Fit]) -> list[str]:
    """Return the flags of `run`, given the result of `fit_laws` for its fitted frames.

    One fault also fails all later curve checks, so only the first curve flag is returned.
    """
    best = next((fit for fit in fits if fit.best_fit), None)
    curve_flag = _check_fit(run, fits, best) if best else _explain_missing_fit(run)
    return [flag for flag in (_check_labels(run), curve_flag) if flag]


def describe_temperature(run: RunCurve, fits: Sequence[Fit]) -> list[str]:
    """Return a note if the measured temperature was not steady from the start of `fits` on."""
    start = next((fit.start_s for fit in fits if fit.start_s is not None), -np.inf)
    is_included = run.is_fitted & (run.time >= start) & np.isfinite(run.temperature_c)
    if not is_included.any():
        return []
    # A detected start is off by a few frames, which may still belong to the heat-up.
    low, high = np.percentile(run.temperature_c[is_included], [3, 97])
    if high - low <= _MAX_TEMPERATURE_RANGE_K:
        return []
    return [
        f"{UNSTEADY_TEMPERATURE_PREFIX}: it ranges from {low:.0f} to {high:.0f} °C, and the laws "
        "assume a constant one. Set start_s and end_s to the isothermal part."
    ]


def _check_fit(run: RunCurve, fits: Sequence[Fit], best: Fit) -> str | None:
    start = best.start_s or 0.0
    curve, _, _ = select_frames(run.time[run.is_fitted], run.diameter_px[run.is_fitted], start)
    predicted = _predict_diameter_px(run, curve, best)
    initial_px = float(predicted.max())
    return (
        (check_before_onset(run, curve.time[0], initial_px) if best.start_detected else None)
        or _check_growth(run, curve)
        or check_changepoints(run, curve, start)
        or _check_coverage(run, curve, predicted, best)
        or _check_playback_rate(run, fits)
        or _check_interval(fits, best)
    )


def _predict_diameter_px(run: RunCurve, curve: Curve, fit: Fit) -> Floats:
    """Return the diameter under `fit` in each frame of `run`, scaled to the start of `curve`."""
    row, first_count = asdict(fit), max(3, len(curve.time) // 10)
    initial_diameters = predict_diameter(row, curve.time[:first_count])
    scale = np.sum(curve.diameter[:first_count]) / initial_diameters.sum()
    return scale * predict_diameter(row, np.maximum(run.time, row["start_s"]))


def _explain_missing_fit(run: RunCurve) -> str:
    diameter = run.diameter_px[run.is_fitted]
    if len(diameter) < MIN_FIT_FRAMES:
        return (
            f"Only {len(diameter)} of {len(run.time)} frames can be fitted, and a fit needs "
            f"{MIN_FIT_FRAMES}. Check skip_frames and end_s; {_POINT_REMEDY}, or outline it in "
            "a few frames."
        )
    edge_count = max(2, len(diameter) // 10)
    first_px, last_px = np.median(diameter[:edge_count]), np.median(diameter[-edge_count:])
    sizes = f"its diameter goes from {first_px:.0f} to {last_px:.0f} px"
    if last_px > (1 + _MIN_GROWTH) * first_px:
        return (
            f"The tracked object grows: {sizes}. If it is not the particle, {_POINT_REMEDY}. "
            "After an unrecorded zoom, fit one side with end_s or skip_frames."
        )
    if last_px > (1 - _MIN_GROWTH) * first_px:
        return (
            f"The tracked object does not shrink measurably: {sizes}. If it is not the particle, "
            f"{_POINT_REMEDY}; otherwise record for longer."
        )
    return (
        f"No law fits the tracked object, although {sizes}. Check start_s; {_POINT_REMEDY}, or "
        "remove wrong frames with skip_frames."
    )


def _check_growth(run: RunCurve, curve: Curve) -> str | None:
    rises = curve.trend - np.minimum.accumulate(curve.trend)
    peak = int(rises.argmax())
    if rises[peak] < max(_MIN_GROWTH * curve.trend.max(), 5 * curve.scatter):
        return None
    trough = int(curve.trend[:peak].argmin())
    first, last = np.searchsorted(run.time, curve.time[[trough, peak]]).tolist()
    return (
        f"The diameter grows from {curve.trend[trough]:.0f} px at {run.describe_frame(first)} to "
        f"{curve.trend[peak]:.0f} px at {run.describe_frame(last)}. If the outline leaves the "
        f"particle there, {_POINT_REMEDY}; after an unrecorded zoom, fit one side with end_s or "
        "skip_frames."
    )


def _check_coverage(run: RunCurve, curve: Curve, predicted: Floats, best: Fit) -> str | None:
    initial_px = predicted.max()
    is_expected = _select_expected_frames(run, best) & (predicted > _MIN_REQUIRED_SIZE * initial_px)
    expected_count = int(is_expected.sum())
    measured_count = int(np.sum(is_expected & run.is_fitted))
    remedy = "Outline the particle in a few of the other frames, or mark it there with a point."
    if measured_count < _MIN_MEASURED_FRACTION * expected_count:
        first, last = np.flatnonzero(is_expected)[[0, -1]]
        return (
            f"The particle is measured in only {measured_count} of the {expected_count} frames "
            f"from {first} to {last}. {remedy} If they precede the dissolution, set start_s."
        )
    first, last = np.searchsorted(run.time, curve.time[[0, -1]]).tolist()
    area_loss = (predicted[first] ** 2 - predicted[last] ** 2) / initial_px**2
    recorded_loss = 1 - (predicted[is_expected].min(initial=initial_px) / initial_px) ** 2
    cause = (
        f"The fitted frames, {first} to {last}, cover only {area_loss:.1%} of the dissolution "
        f"(from {predicted[first]:.0f} to {predicted[last]:.0f} px)."
    )
    if area_loss < _MIN_COVERAGE * recorded_loss:
        return f"{cause} {remedy}"
    if area_loss < _MIN_AREA_LOSS:
        return (
            f"{cause} If the tracked object is not the particle, {_POINT_REMEDY}; otherwise fit "
            "a longer recording, or join its files with the same value of run."
        )
    return None


def _select_expected_frames(run: RunCurve, fit: Fit) -> Mask:
    """Return the frames that should be measured: from the start of `fit`, if that is reliable."""
    start = fit.start_s or 0.0
    min_plateau = _MIN_RELIABLE_PLATEAU * (fit.dissolution_time_s or 0)
    is_expected: Mask = run.time >= start
    if fit.start_detected and start - run.time[run.is_fitted][0] < min_plateau:
        # Without a clear plateau, the dissolution may begin in earlier, `uncertain` frames.
        is_expected |= run.status == "uncertain"
    return run.is_requested & is_expected


def _check_playback_rate(run: RunCurve, fits: Sequence[Fit]) -> str | None:
    """Flag an implausible D, the only symptom of timestamps that encode a playback rate."""
    fit = next((fit for fit in fits if fit.law == "invariant_field"), None)
    rate_m2_s = fit and (fit.diffusivity_m2_s or fit.kd_m2_s)
    interval_s = float(np.median(np.diff(run.time)))
    is_plausible = not rate_m2_s or rate_m2_s <= _MAX_PLAUSIBLE_DIFFUSIVITY_M2_S
    if is_plausible or run.clock != "timestamps" or interval_s > _MAX_PLAYBACK_INTERVAL_S:
        return None
    return (
        f"The file's timestamps, {interval_s:.3g} s apart, make the diffusion faster than "
        f"{_MAX_PLAUSIBLE_DIFFUSIVITY_M2_S:g} m²/s, so they are probably a playback rate. Give "
        "frame_interval_s, also if they are correct."
    )


def _check_interval(fits: Sequence[Fit], best: Fit) -> str | None:
    """Flag a wide interval of the invariant-field D, unless the rate of `best` is precise."""
    rates = [
        (fit.kd_m2_s or fit.rate_constant, fit.kd_high_m2_s or fit.rate_constant_high)
        for fit in fits
        if fit is best or fit.law == "invariant_field"
    ]
    widths = [high / rate - 1 for rate, high in rates if rate and high]
    if not widths or min(widths) <= _MAX_INTERVAL_HALF_WIDTH:
        return None
    return (
        f"The rate is uncertain by {min(widths):.0%} or more (95% interval; the limit is "
        f"{_MAX_INTERVAL_HALF_WIDTH:.0%}): the {best.frames_used} fitted frames deviate from the "
        f"best law by {best.rms_residual_percent:.1f}% of the diameter. Outline the particle in "
        "about ten frames to train the model, or remove disturbed frames with skip_frames."
    )


def _check_labels(run: RunCurve) -> str | None:
    """Compare labelled with predicted diameters, within 2 frames of a `measured` frame."""
    is_measured = (run.status == "measured") & run.is_fitted
    is_tracked = np.convolve(is_measured, np.ones(5))[2:-2] > 0
    is_large = run.label_diameter_px * run.zoom >= _MIN_LABEL_DIAMETER_PX
    frames = np.flatnonzero(is_tracked & is_large & run.is_fitted & (run.model_diameter_px > 0))
    if not len(frames):
        return None
    errors = run.model_diameter_px[frames] / run.label_diameter_px[frames] - 1
    is_mismatch = np.abs(errors) > _MAX_LABEL_ERROR
    if is_mismatch.mean() > 1 / 3:
        index = frames[np.abs(errors).argmax()]
        label_px, model_px = run.label_diameter_px[index], run.model_diameter_px[index]
        return (
            f"The track disagrees with {is_mismatch.sum()} of {len(frames)} labels: in frame "
            f"{index} the label is {label_px:.0f} px and the tracked object {model_px:.0f} px. "
            "Check that every label outlines the particle in its own frame, and outline a few "
            "more frames."
        )
    bias = float(np.median(errors))
    if len(frames) >= 3 and abs(bias) > _MAX_LABEL_BIAS + 2 * errors.std() / np.sqrt(len(frames)):
        return (
            f"The model's diameters are {bias:+.0%} off the {len(frames)} labels, which is "
            f"{(1 + bias) ** 2 - 1:+.0%} in D. Outline more frames to train the model."
        )
    return None
