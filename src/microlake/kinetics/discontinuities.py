"""Flags for a curve that jumps or changes its rate, within the fit or before its start."""

import numpy as np

from microlake.arrays import Floats, Integers
from microlake.kinetics.changepoints import (
    MIN_SEGMENT_FRAMES,
    Changepoint,
    evaluate_changepoint,
    locate_changepoints,
)
from microlake.kinetics.cleaning import MAD_SCALE, Curve
from microlake.kinetics.onset import fit_slope
from microlake.kinetics.run_curve import RunCurve

# A step is the best of many independent candidates, whereas kinks at neighbouring frames are
# nearly the same model. Noisy outlines have heavy-tailed errors, which inflate either score.
_MIN_STEP_SCORE, _MIN_KINK_SCORE, _MIN_NOISY_SCORE = 18.0, 12.0, 22.0
_MIN_NOISY_SCATTER = 0.02
_MAX_POSITION_JUMPS = 5
# Changes that move D by less than this are within the low-frequency error of the outlines.
_MIN_STEP_RATE_ERROR, _MIN_KINK_RATE_ERROR = 0.06, 0.08
_MIN_KINK_FACTOR, _MIN_KINK_DEVIATION = 1.2, 0.005
# Two scale bars, each measured to a pixel, leave a step of a few percent.
_ZOOM_TOLERANCE = 0.04

_MIN_PLATEAU_STEP = 0.06
# The outline of an `uncertain` frame, such as a defocused one, can be off by nearly this much.
_MIN_UNCERTAIN_STEP = 0.3
_MIN_PLATEAU_LOSS = 0.05
_MIN_Z_SCORE = 5.0


def check_changepoints(run: RunCurve, curve: Curve, start: float) -> str | None:
    """Flag the most significant step or kink in `curve`, the frames that the fits used."""
    frames = np.searchsorted(run.time, curve.time)
    jumps = run.find_position_jumps()
    jump_frames = sorted(jumps, key=jumps.__getitem__)[-_MAX_POSITION_JUMPS:]
    distances_px = {int(np.searchsorted(frames, frame)): jumps[frame] for frame in jump_frames}
    changes = [
        evaluate_changepoint(curve, start, index)
        for index in sorted(locate_changepoints(curve, start) | set(distances_px))
        if MIN_SEGMENT_FRAMES <= index <= len(frames) - MIN_SEGMENT_FRAMES
    ]
    for change in sorted(changes, key=lambda change: -change.score):
        before, after = frames[change.index - 1 : change.index + 1].tolist()
        nearby_px = [distances_px.get(change.index + offset, 0) for offset in range(-2, 3)]
        is_at_zoom = run.zoom[before] != run.zoom[after]
        if is_at_zoom and change.has_step and abs(change.size_ratio - 1) < _ZOOM_TOLERANCE:
            continue
        if change.score > _get_min_score(curve, change) and _is_rate_affected(change, len(frames)):
            return _describe_change(run, change, before, after, max(nearby_px))
    return None


def _get_min_score(curve: Curve, change: Changepoint) -> float:
    if curve.scatter > _MIN_NOISY_SCATTER * curve.trend.max():
        return _MIN_NOISY_SCORE
    return _MIN_STEP_SCORE if change.has_step else _MIN_KINK_SCORE


def _is_rate_affected(change: Changepoint, frame_count: int) -> bool:
    if not change.has_step:
        is_large = not 1 / _MIN_KINK_FACTOR < change.rate_ratio < _MIN_KINK_FACTOR
        is_visible = change.deviation > _MIN_KINK_DEVIATION
        return is_large and is_visible and abs(change.rate_error) > _MIN_KINK_RATE_ERROR
    # If the step is a zoom, it scales the rate of all later frames, however early it comes.
    zoom_error = (change.size_ratio**2 - 1) * (1 - change.index / frame_count) ** 2
    return max(abs(change.rate_error), abs(zoom_error)) > _MIN_STEP_RATE_ERROR


def _describe_change(
    run: RunCurve, change: Changepoint, before: int, after: int, distance_px: float
) -> str:
    before_label, after_label = run.describe_frame(before), run.describe_frame(after)
    if change.has_step:
        step = change.size_ratio - 1
        cause = f"The diameter jumps by {step:+.0%} between {before_label} and {after_label}"
    elif change.rate_ratio < 0.1:
        cause = f"The shrinking stops at about {after_label}"
    else:
        factor = change.rate_ratio
        cause = f"The shrinking rate changes by a factor of {factor:.2g} at about {after_label}"
    if distance_px:
        return (
            f"{cause}, and the position jumps by {distance_px:.0f} px: the track probably moves to "
            "another object. Mark the particle with a point on a frame on each side of the jump, "
            "or remove the wrong frames with skip_frames."
        )
    if run.zoom[before] != run.zoom[after]:
        reason = "The zoom changes there, so a scale bar may have been misread"
    elif change.has_step:
        reason = "This can be an unrecorded zoom or pause"
    else:
        reason = "No law explains this: the capture rate or the temperature may have changed"
    return (
        f"{cause}. {reason}. If the outline is on another object, mark the particle with a point. "
        "Otherwise fit only the correct side, with end_s or start_s, and check that pixel_size_um "
        "and frame_interval_s apply to it."
    )


def check_before_onset(run: RunCurve, start: float, initial_px: float) -> str | None:
    """Flag a jump or a loss of size in the frames before `start`, the first fitted time."""
    is_before_onset = run.is_requested & (run.time < start) & (run.diameter_px > 0)
    frames = np.flatnonzero(is_before_onset & run.is_fitted)
    min_step = _MIN_PLATEAU_STEP
    if len(frames) < MIN_SEGMENT_FRAMES:
        frames, min_step = np.flatnonzero(is_before_onset), _MIN_UNCERTAIN_STEP
    if len(frames) < MIN_SEGMENT_FRAMES:
        return None
    log_sizes = np.log(run.diameter_px[frames] / initial_px)
    step, index = _sum_steps(np.append(log_sizes, np.zeros(MIN_SEGMENT_FRAMES)))
    first_fitted_frame = int(np.searchsorted(run.time, start))
    remedy = (
        "Fit the earlier frames with end_s, or the later ones with start_s, and check that "
        "pixel_size_um and frame_interval_s apply to them."
    )
    if abs(step) > min_step:
        last = min(index, len(frames)) - 1
        before, after = map(run.describe_frame, [*frames, first_fitted_frame][last : last + 2])
        return (
            f"The diameter jumps by {np.expm1(step):+.0%} between {before} and {after}, before the "
            f"detected start. This can be an unrecorded zoom, or an outline on another object. "
            f"{remedy}"
        )
    if run.is_fitted[frames].all() and (loss := _measure_loss(run, frames, log_sizes)):
        return (
            f"The diameter falls by {loss:.0%} before the detected start, "
            f"{run.describe_frame(first_fitted_frame)}, and much faster from there. This can be a "
            f"heat-up, or a change of the capture rate. {remedy}"
        )
    return None


def _sum_steps(log_sizes: Floats) -> tuple[float, int]:
    """Return the sum of the abrupt steps (excursions cancel) and the index of the largest."""
    padded = np.pad(log_sizes, MIN_SEGMENT_FRAMES - 1, mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * MIN_SEGMENT_FRAMES - 1)
    steps = np.diff(np.median(windows, axis=1))
    differences = np.diff(log_sizes[:-MIN_SEGMENT_FRAMES])
    drift = np.median(differences)
    noise = MAD_SCALE * np.median(np.abs(differences - drift))
    limit = max(_MIN_Z_SCORE * noise, _MIN_PLATEAU_STEP / 2) + abs(drift)
    return float(steps[np.abs(steps) > limit].sum()), int(np.abs(steps).argmax()) + 1


def _measure_loss(run: RunCurve, frames: Integers, log_sizes: Floats) -> float:
    """Return the fraction of the diameter lost in `frames`, or 0 if noise or heat-up explain it."""
    duration = np.ptp(run.time[frames])
    is_heating = run.temperature_c[frames[-1]] - run.temperature_c[frames[0]] > 10
    if len(frames) < 8 or not duration or is_heating:
        return 0
    slope, error = fit_slope(run.time[frames], log_sizes)
    loss = -np.expm1(slope * duration)
    return float(loss) if slope < -_MIN_Z_SCORE * error and loss > _MIN_PLATEAU_LOSS else 0
