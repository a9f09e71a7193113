"""Dissolution time and diffusivity of one diameter curve under every law."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from microlake.arrays import Floats
from microlake.kinetics.cleaning import Curve
from microlake.kinetics.constants import Kinetics, resolve_k
from microlake.kinetics.estimate import estimate_parameters
from microlake.kinetics.frame_selection import UnfittableCurveError, select_frames
from microlake.kinetics.laws import LAWS, LawShape, get_law_shape
from microlake.kinetics.onset import Onset

_MAX_RESIDUAL_PERCENT = 3.0
_K_DEFINITION = "k = B ρ_slag/ρ_solid with B = (ws − w0)/(1 − ws)"


@dataclass(frozen=True)
class Fit:
    """The fit of one law. Fields are table columns; `_low` and `_high` are 95% confidence limits.

    An uncalibrated curve has times and diameters in its input units, and None for all rates.
    """

    law: str
    # From `start_s` until the fitted diameter is zero.
    dissolution_time_s: float | None = None
    dissolution_time_low_s: float | None = None
    dissolution_time_high_s: float | None = None
    diffusivity_m2_s: float | None = None
    diffusivity_low_m2_s: float | None = None
    diffusivity_high_m2_s: float | None = None
    kd_m2_s: float | None = None
    kd_low_m2_s: float | None = None
    kd_high_m2_s: float | None = None
    # R0/τ or R0^1.5/τ, for the laws without a diffusivity.
    rate_constant: float | None = None
    rate_constant_low: float | None = None
    rate_constant_high: float | None = None
    rate_constant_unit: str | None = None
    initial_diameter_um: float | None = None
    start_s: float | None = None
    # False when the user gave the start.
    start_detected: bool | None = None
    k: float | None = None
    # ρ_solid/ρ_slag, where the user gave both.
    density_ratio: float | None = None
    assumptions: str | None = None
    # Weighted as in the fit. The percentage is of the largest diameter.
    rms_residual_um: float | None = None
    rms_residual_percent: float | None = None
    frames_used: int = 0
    best_fit: bool = False
    note: str | None = None


def fit_laws(
    time: Floats, diameter: Floats, constants: Kinetics, start: float | None, is_calibrated: bool
) -> list[Fit]:
    """Fit every law to `time` and `diameter`, (frames,), in seconds and µm if `is_calibrated`.

    `start` is the time of first contact with the melt. If it is None, the onset is detected.
    """
    k = resolve_k(constants)
    assumptions = _describe_assumptions(constants, k)
    template = Fit(law="", k=k, density_ratio=constants.density_ratio, assumptions=assumptions)
    try:
        curve, onset, notes = select_frames(time, diameter, start)
    except UnfittableCurveError as error:
        return [replace(template, law=law, note=f"Not fitted: {error}") for law in LAWS]
    note = " ".join(notes) or None
    template = replace(template, start_s=onset.time, start_detected=start is None, note=note)
    fits = [_fit_law(replace(template, law=law), curve, onset, is_calibrated) for law in LAWS]
    # Among laws of identical shape, `min` selects the first, which is the simplest.
    best = min(fits, key=lambda fit: np.inf if not fit.frames_used else fit.rms_residual_um or 0)
    return [replace(fit, best_fit=fit is best and fit.frames_used > 0) for fit in fits]


def predict_diameter(row: Mapping[str, Any], time: Floats) -> Floats:
    """Evaluate `row`, the fields of a Fit, at `time`. NaN before `start_s` or if not fitted."""
    start, duration = row["start_s"], row["dissolution_time_s"]
    diameter = row["initial_diameter_um"]
    shape = get_law_shape(row["law"], row["k"], row["density_ratio"])
    if shape is None or None in (start, duration, diameter):
        return np.full(len(time), np.nan)
    area = np.maximum(shape.compute_area((time - start) / duration), 0)
    return np.where(time >= start, diameter * np.sqrt(area), np.nan)


def _describe_assumptions(constants: Kinetics, k: float | None) -> str:
    if k is None:
        return f"No k was given, so only the product kD is known; {_K_DEFINITION}."
    origin = "as given" if constants.k else "from the fractions and densities"
    densities = "" if constants.density_ratio else "; equal densities are assumed"
    return f"{_K_DEFINITION}, {origin}{densities}."


def _fit_law(template: Fit, curve: Curve, onset: Onset, is_calibrated: bool) -> Fit:
    shape = get_law_shape(template.law, template.k, template.density_ratio)
    if shape is None:
        return replace(template, note="Not fitted: the shape of this law depends on k.")
    estimate = estimate_parameters(shape, curve, onset)
    if not max(estimate.duration_error, estimate.rate_error) < 1:
        return replace(template, note="Not fitted: the shrinking cannot be told from the scatter.")
    residual_percent = float(100 * estimate.rms_residual / curve.trend.max())
    warning = "This law fits poorly." if residual_percent > _MAX_RESIDUAL_PERCENT else None
    low, high = _compute_limits(estimate.duration, estimate.duration_error)
    fit = replace(
        template,
        dissolution_time_s=estimate.duration,
        dissolution_time_low_s=low,
        dissolution_time_high_s=high,
        initial_diameter_um=estimate.diameter,
        rms_residual_um=estimate.rms_residual,
        rms_residual_percent=residual_percent,
        frames_used=len(curve.time),
        note=" ".join(filter(None, [warning, template.note])) or None,
    )
    if not is_calibrated or shape.factor is None:
        return fit
    rate = shape.factor * (estimate.diameter / 2e6) ** shape.power / estimate.duration
    return _add_rate(fit, shape, rate, estimate.rate_error)


def _add_rate(fit: Fit, shape: LawShape, rate: float, log_error: float) -> Fit:
    low, high = _compute_limits(rate, log_error)
    if shape.power != 2:
        unit = "m/s" if shape.power == 1 else f"m^{shape.power:g}/s"
        fit = replace(fit, rate_constant=rate, rate_constant_unit=unit)
        return replace(fit, rate_constant_low=low, rate_constant_high=high)
    fit = replace(fit, kd_m2_s=rate, kd_low_m2_s=low, kd_high_m2_s=high)
    if fit.k is None:
        return fit
    rate, low, high = rate / fit.k, low / fit.k, high / fit.k
    return replace(fit, diffusivity_m2_s=rate, diffusivity_low_m2_s=low, diffusivity_high_m2_s=high)


def _compute_limits(value: float, log_error: float) -> tuple[float, float]:
    return value * float(np.exp(-log_error)), value * float(np.exp(log_error))
