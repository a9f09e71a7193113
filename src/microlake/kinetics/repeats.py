"""Grouping of repeated runs by temperature, and outlier detection among their rates."""

from collections.abc import Mapping

import numpy as np

from microlake.arrays import Floats

# Measured temperatures of one set point differ by a kelvin or two; set points differ by 5 or more.
_MAX_GROUP_RANGE_K = 4.0
# Repeats of a real experiment scatter by tens of percent. This is the prior standard deviation of
# ln(rate), and its weight in degrees of freedom.
_PRIOR_DEVIATION, _PRIOR_WEIGHT = 0.2, 2
_MIN_OUTLIER_SCORE = 3.5
# A run closer than the first factor is never an outlier; runs farther than the second never agree.
_MIN_OUTLIER_FACTOR, _MAX_AGREEMENT_FACTOR = 1.5, 2.5

_REMEDY = (
    "Check the outlines, pixel_size_um, frame_interval_s and temperature_c of {}. If a run "
    "cannot be corrected, set exclude; if the experiments differ, give them different series."
)


def group_temperatures(temperature_c: Floats) -> Floats:
    """Return each run's group temperature: the common value, or the mean rounded to 1 K, or NaN."""
    grouped_c = np.array(temperature_c, float)
    pending = [np.unique(grouped_c[np.isfinite(grouped_c)])]
    while pending:
        values = pending.pop()
        if len(values) < 2:
            continue
        if np.ptp(values) > _MAX_GROUP_RANGE_K:
            pending += np.split(values, [np.diff(values).argmax() + 1])
        else:
            is_member = np.isin(temperature_c, values)
            grouped_c[is_member] = np.round(grouped_c[is_member].mean())
    return grouped_c


def check_repeats(rates: Mapping[str, float]) -> dict[str, str]:
    """Return a flag for each run, by name, whose positive rate contradicts its repeats.

    Where a majority agrees, only the outliers are flagged. Otherwise all are.
    """
    log_rates = dict(zip(rates, np.log(list(rates.values())), strict=True))
    if (run_count := len(rates)) < 2:
        return {}
    sorted_logs = np.sort(list(log_rates.values()))
    majority_ranges = sorted_logs[run_count // 2 :] - sorted_logs[: run_count - run_count // 2]
    if majority_ranges.min() > np.log(_MAX_AGREEMENT_FACTOR):
        cause = (
            f"The rates of {run_count} repeats, this run among them, differ by a factor of "
            f"{np.exp(np.ptp(sorted_logs)):.3g}, and no majority agrees."
        )
        return dict.fromkeys(rates, f"{cause} {_REMEDY.format(', '.join(list(rates)[:6]))}")
    flags = {name: _check_outlier(log_rates, name, float(np.median(sorted_logs))) for name in rates}
    return {name: flag for name, flag in flags.items() if flag}


def _check_outlier(log_rates: Mapping[str, float], name: str, median: float) -> str | None:
    max_distance = np.log(_MAX_AGREEMENT_FACTOR)
    peers = np.array([log_rate for peer, log_rate in log_rates.items() if peer != name])
    inliers = peers[np.abs(peers - median) <= max_distance]
    if len(inliers) < 2:
        return None
    sum_of_squares = np.sum((inliers - inliers.mean()) ** 2) + _PRIOR_WEIGHT * _PRIOR_DEVIATION**2
    deviation = np.sqrt(sum_of_squares / (len(inliers) - 1 + _PRIOR_WEIGHT))
    limit = np.clip(_MIN_OUTLIER_SCORE * deviation, np.log(_MIN_OUTLIER_FACTOR), max_distance)
    if abs(log_rates[name] - median) <= limit:
        return None
    return (
        f"Its rate is {np.exp(log_rates[name] - np.median(inliers)):.3g} times the median of its "
        f"{len(inliers)} repeats, which agree. {_REMEDY.format('this run')}"
    )
