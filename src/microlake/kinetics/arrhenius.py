"""The temperature dependence of a diffusivity or rate constant."""

from dataclasses import dataclass

import numpy as np

from microlake.arrays import Floats

GAS_CONSTANT_KJ_MOL_K = 8.314462618e-3
ZERO_CELSIUS_K = 273.15
# Near 1500 °C, an error of 10% in one run moves Q by 130 kJ/mol over 20 K, and by 50 over 50 K.
_MIN_SPAN_K, _MIN_SPAN_WITHOUT_INTERVAL_K = 20.0, 50.0


@dataclass(frozen=True)
class ArrheniusFit:
    """value = prefactor × exp(-Q/RT). The 95% limits need 3 runs. Fields are table columns."""

    activation_energy_kj_mol: float
    activation_energy_low_kj_mol: float | None
    activation_energy_high_kj_mol: float | None
    # In the unit of the values. None if it overflows or underflows a float.
    prefactor: float | None
    runs: int
    temperatures: int


def fit_arrhenius(temperature_c: Floats, values: Floats) -> ArrheniusFit | None:
    """Regress ln(`values`) on 1/T over individual runs, (runs,) each, with a Student t interval.

    Runs with NaN are omitted. Return None if fewer than two temperatures remain.
    """
    from scipy.special import stdtrit

    kelvin, values = np.asarray(temperature_c, float) + ZERO_CELSIUS_K, np.asarray(values, float)
    is_usable = (kelvin > 0) & (values > 0) & np.isfinite(kelvin * values)
    x, y = -1 / (GAS_CONSTANT_KJ_MOL_K * kelvin[is_usable]), np.log(values[is_usable])
    run_count, temperature_count = len(x), len(np.unique(x))
    if temperature_count < 2:
        return None
    # 1/T varies little, so centring keeps the regression well conditioned.
    centred_x, centred_y = x - x.mean(), y - y.mean()
    line, covariance = np.polyfit(centred_x, centred_y, 1, cov="unscaled")
    energy, intercept = float(line[0]), y.mean() - line[0] * x.mean()
    prefactor = float(np.exp(intercept)) if abs(intercept) < 700 else None
    low = high = None
    if run_count > 2:
        variance = np.var(centred_y - energy * centred_x, ddof=2) * covariance[0, 0]
        half_width = float(stdtrit(run_count - 2, 0.975) * np.sqrt(variance))
        low, high = energy - half_width, energy + half_width
    return ArrheniusFit(energy, low, high, prefactor, run_count, temperature_count)


def explain_unsupported_energy(temperature_c: Floats, values: Floats) -> str | None:
    """Return why these independent runs, (runs,) each, support no Q and the remedy, or None."""
    is_usable = np.isfinite(temperature_c) & (values > 0)
    temperature_c, values = temperature_c[is_usable], values[is_usable]
    fit = fit_arrhenius(temperature_c, values)
    if fit is None:
        return (
            f"it needs calibrated, unflagged runs at temperatures {_MIN_SPAN_K:g} K or more apart"
        )
    span_k = float(np.ptp(temperature_c))
    if span_k < _MIN_SPAN_K:
        return (
            f"the temperatures are only {span_k:.3g} K apart. Add runs that extend the range to "
            f"{_MIN_SPAN_K:g} K or more, preferably 100 K"
        )
    low, high = fit.activation_energy_low_kj_mol, fit.activation_energy_high_kj_mol
    if low is None and span_k < _MIN_SPAN_WITHOUT_INTERVAL_K:
        return (
            f"two runs {span_k:.3g} K apart cannot separate the effect of temperature from their "
            f"scatter. Add a third run, or one at least {_MIN_SPAN_WITHOUT_INTERVAL_K:g} K away"
        )
    if (fit.activation_energy_kj_mol if high is None else high) <= 0:
        return "the rate falls as the temperature rises. Check temperature_c, and repeat the runs"
    if low is not None and low <= 0:
        return (
            f"the {fit.runs} runs scatter so much that its 95% interval includes zero. Add "
            "repeats at the lowest and highest temperatures, or extend their range"
        )
    return None
