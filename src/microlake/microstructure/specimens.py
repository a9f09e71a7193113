"""A specimen's phase fraction and verdict from its fields, in the manner of ASTM E562 and E1245."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from microlake.arrays import Floats
from microlake.microstructure.evidence import (
    Basis,
    CountEvidence,
    Evidence,
    Interval,
    MapEvidence,
)
from microlake.microstructure.model_error import compute_t_quantile
from microlake.microstructure.recipe import Limit

type Verdict = Literal["pass", "fail", "inconclusive"]

_PRECEDENCE = ("fail", None, "inconclusive", "pass")
_TARGET_ACCURACY_PERCENT = 10
_MAX_FIELDS_NEEDED = 10**9
# Advice beyond this would be impractical.
_MAX_FIELDS_TO_DECIDE = 200
_COUNT_POINTS = "count points (`microlake suggest FOLDER --points 200`)"
UNMEASURED_ERROR_REASON = (
    "The model's error is not measured, which takes fully labelled held-out fields. Label at "
    f"least two fields in full, or {_COUNT_POINTS}."
)
UNRECORDED_ERROR_REASON = (
    "The model is from microlake 0.1.0, which did not record its error per field. Run the study "
    f"that trained it with `--retrain`, or {_COUNT_POINTS}."
)


@dataclass
class Assessment:
    """One phase in one specimen, as in gold.specimens. Undefined values are None."""

    basis: Basis = "none"
    fraction: float | None = None
    standard_deviation: float | None = None
    # The half-width of the 95% confidence interval of the mean, from between-field variance only.
    ci95: float | None = None
    # That interval, with the error of the model or of the count.
    lower: float | None = None
    upper: float | None = None
    worst_index: int | None = None
    worst_fraction: float | None = None
    verdict: Verdict | None = None
    reason: str = ""
    relative_accuracy_percent: float | None = None
    # The total field count that gives the target relative accuracy.
    fields_needed: int | None = None
    # Further fields, or further points, that would decide if the estimates stayed as they are.
    fields_to_decide: int | None = None
    points_to_decide: int | None = None


def assess_specimen(
    maps: MapEvidence,
    limit: Limit,
    count: CountEvidence | None = None,
    blockers: Sequence[str] = (),
) -> Assessment:
    """Check one phase against `limit`. Each of `blockers` is a sentence that forbids a pass."""
    evidence = count or maps
    result = _compute_statistics(evidence, limit)
    if limit == Limit():
        result.reason = "No limit is set for this phase."
        return result
    _judge_evidence(result, evidence, limit)
    if count and result.verdict == "inconclusive":
        # A count that has only begun does not undo a verdict from labels, unless it disagrees.
        from_maps = assess_specimen(maps, limit)
        if from_maps.verdict in ("pass", "fail") and _is_consistent(count, maps, from_maps, limit):
            result = from_maps
    if blockers and result.verdict != "fail":
        prefix = "The measured fields meet the limits." if result.verdict == "pass" else None
        result.verdict = "inconclusive"
        result.reason = " ".join([prefix or result.reason, *blockers])
    return result


def _compute_statistics(evidence: Evidence, limit: Limit) -> Assessment:
    fractions, result = evidence.fractions, Assessment(evidence.basis)
    if len(fractions) == 0:
        return result
    mean = result.fraction = evidence.mean
    result.worst_index = _find_worst_field(fractions, limit)
    result.worst_fraction = float(fractions[result.worst_index])
    if len(fractions) == 1:
        return result
    std = result.standard_deviation = float(fractions.std(ddof=1))
    result.ci95 = _compute_ci95(std, len(fractions))
    if evidence.basis != "none":
        result.lower, result.upper = evidence.bound_mean(result.ci95)
    if mean != 0:
        result.relative_accuracy_percent = 100 * result.ci95 / mean
        target = _TARGET_ACCURACY_PERCENT / 100 * mean
        counts = range(2, _MAX_FIELDS_NEEDED)
        result.fields_needed = _find_first(counts, lambda n: _compute_ci95(std, n) <= target)
    return result


def _compute_ci95(std: float, field_count: int) -> float:
    return compute_t_quantile(field_count - 1) * std / math.sqrt(field_count)


def _find_first(values: range, is_enough: Callable[[int], bool]) -> int | None:
    """Return the least of `values` that satisfies the monotonic `is_enough`."""
    index = bisect_left(values, True, key=is_enough)
    return values[index] if index < len(values) else None


def _find_worst_field(fractions: Floats, limit: Limit) -> int:
    """Return the argmax of `fractions`, or the argmin if `min_percent` is the nearer limit."""
    if not limit.min_percent or _is_above(float(fractions.max()), limit.max_field_percent):
        return int(fractions.argmax())
    upper_limits = [x for x in (limit.max_percent, limit.max_field_percent) if x is not None]
    upper_margin = min(upper_limits, default=math.inf) - 100 * fractions.max()
    lower_margin = 100 * fractions.min() - limit.min_percent
    return int(fractions.argmin() if lower_margin < upper_margin else fractions.argmax())


def _is_consistent(
    count: CountEvidence, maps: MapEvidence, from_maps: Assessment, limit: Limit
) -> bool:
    """Return True if `count` overlaps the bounds of `maps`, and its mean allows their verdict."""
    lower, upper = maps.bound_mean(from_maps.ci95 or 0)
    field_lower, field_upper = maps.bound_fields()
    return bool(
        count.interval[0] <= upper
        and lower <= count.interval[1]
        and ((count.field_lower <= field_upper) & (field_lower <= count.field_upper)).all()
        and (from_maps.verdict == "fail" or _judge_mean((count.mean,) * 2, limit)[0] == "pass")
    )


def _is_above(fraction: float, limit_percent: float | None) -> bool:
    # Rounded, so that floating-point error cannot put a value that equals its limit above it.
    return limit_percent is not None and round(100 * fraction, 9) > limit_percent


def _is_below(fraction: float, limit_percent: float | None) -> bool:
    return limit_percent is not None and round(100 * fraction, 9) < limit_percent


def _judge_evidence(result: Assessment, evidence: Evidence, limit: Limit) -> None:
    """Set the verdict and reason of `result`, and what would decide it."""
    if len(evidence.fractions) == 0:
        result.reason = "No field was measured without a flag."
        return
    judgements: list[tuple[Verdict | None, str]] = []
    if evidence.basis == "none":
        judgements.append(("inconclusive", UNMEASURED_ERROR_REASON))
    elif result.lower is None or result.upper is None:
        judgements.append((None, "One field gives no interval: measure at least two."))
    else:
        judgements.append(_judge_mean((result.lower, result.upper), limit))
    judgements.append(_judge_fields(evidence, limit))
    result.verdict, result.reason = min(judgements, key=lambda x: _PRECEDENCE.index(x[0]))
    if result.verdict == "inconclusive" and result.lower is not None:
        _add_remedy(result, evidence, limit)


def _judge_mean(interval: Interval, limit: Limit) -> tuple[Verdict, str]:
    lower, upper = interval
    subject = f"The interval of {100 * lower:.1f} to {100 * upper:.1f}%"
    if _is_above(lower, limit.max_percent):
        return "fail", f"{subject} lies above the maximum of {limit.max_percent:g}%."
    if _is_below(upper, limit.min_percent):
        return "fail", f"{subject} lies below the minimum of {limit.min_percent:g}%."
    if _is_above(upper, limit.max_percent):
        return "inconclusive", f"{subject} spans the maximum of {limit.max_percent:g}%."
    if _is_below(lower, limit.min_percent):
        return "inconclusive", f"{subject} spans the minimum of {limit.min_percent:g}%."
    return "pass", f"{subject} and the fields meet the limits."


def _judge_fields(evidence: Evidence, limit: Limit) -> tuple[Verdict, str]:
    (lower, upper), max_percent = evidence.bound_fields(), limit.max_field_percent
    if not _is_above(float(upper.max()), max_percent):
        return "pass", ""
    is_over = _is_above(float(lower.max()), max_percent)
    index = (lower if is_over else upper).argmax()
    bounds = dict.fromkeys(f"{100 * values[index]:.1f}" for values in (lower, upper))
    subject = f"A field holds {' to '.join(bounds)}%"
    if is_over:
        return "fail", f"{subject}, over its limit of {max_percent:g}%."
    return "inconclusive", f"{subject}, which spans its limit of {max_percent:g}%."


def _add_remedy(result: Assessment, evidence: Evidence, limit: Limit) -> None:
    """State how many more fields or points would decide the inconclusive `result`."""
    result.fields_to_decide = _estimate_fields_to_decide(evidence, limit)
    if isinstance(evidence, CountEvidence):
        result.points_to_decide = _estimate_points_to_decide(evidence, limit)
    amounts = {"point": result.points_to_decide, "field": result.fields_to_decide}
    options = [f"{n:,} more {noun}{'s' * (n > 1)}" for noun, n in amounts.items() if n]
    if options:
        result.reason += f" About {' or '.join(options)} would decide it."
    elif evidence.basis == "labelled_fields":
        result.reason += (
            " More fields alone would not decide it, because of the model's error. Label more "
            f"fields in full, or {_COUNT_POINTS}."
        )
    elif evidence.basis == "manual":
        result.reason += " Label any gaps in the labels, and take more fields."
    else:
        result.reason += " Neither more points nor more fields alone would decide it: add both."


def _is_decided(evidence: Evidence, ci95: float, limit: Limit) -> bool:
    verdicts = {_judge_mean(evidence.bound_mean(ci95), limit)[0], _judge_fields(evidence, limit)[0]}
    return "fail" in verdicts or verdicts == {"pass"}


def _estimate_fields_to_decide(evidence: Evidence, limit: Limit) -> int | None:
    std, field_count = float(evidence.fractions.std(ddof=1)), len(evidence.fractions)

    def is_enough(added_count: int) -> bool:
        total = field_count + added_count
        expected = evidence
        if isinstance(evidence, CountEvidence):
            # The new fields are counted as densely as the present ones.
            expected = evidence.scale_errors(math.sqrt(field_count / total), 1)
        return _is_decided(expected, _compute_ci95(std, total), limit)

    return _find_first(range(1, _MAX_FIELDS_TO_DECIDE + 1), is_enough)


def _estimate_points_to_decide(count: CountEvidence, limit: Limit) -> int | None:
    variance = float(count.fractions.var(ddof=1))
    # The part of the variance between fields that comes from counting, and falls with more points.
    noise = min(float(count.variances.mean()), variance)

    half_width = max(count.mean - count.interval[0], count.interval[1] - count.mean)
    for added_count, projected in count.projected_half_widths.items():
        factor = min(projected / half_width, 1) if half_width else 1
        ci95 = _compute_ci95(math.sqrt(variance - noise * (1 - factor**2)), len(count.fractions))
        if _is_decided(count.scale_errors(factor, factor), ci95, limit):
            return added_count
    return None
