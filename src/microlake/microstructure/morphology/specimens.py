"""A specimen's mean of one quantity over its fields, with a 95% t interval."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from microlake.arrays import Floats
from microlake.microstructure.morphology.estimates import Estimate

# The mean resultant length of doubled angles. This is a standard deviation of 20°.
_MIN_DIRECTION_AGREEMENT = 0.78

NO_FIELDS = "Every field is flagged, excluded or rejected."
ONE_FIELD = "One field gives no interval: measure at least two."
DIRECTIONS_DIFFER = "The fields' directions differ. Take all fields in one orientation."


def average_estimates(fields: Sequence[Estimate], is_direction: bool = False) -> Estimate:
    """Return the mean over the `fields` that have a value. Directions are in degrees, modulo 180.

    The fields without a value are not a random subset, so a minority gives no mean.
    """
    if not fields:
        return Estimate(reason=NO_FIELDS)
    values = np.array([field.value for field in fields if field.value is not None])
    reasons = Counter(field.reason for field in fields if field.value is None)
    caveat = None
    if reasons:
        caveat = reasons.most_common(1)[0][0]
        if len(values):
            caveat = f"Missing in {reasons.total()} of {len(fields)} fields. {caveat}"
    if 2 * len(values) < len(fields):
        return Estimate(reason=caveat)
    mean = _average_directions(values) if is_direction else _average_values(values)
    return replace(mean, reason=" ".join(filter(None, [caveat, mean.reason])) or None)


def _average_values(values: Floats) -> Estimate:
    from scipy.special import stdtrit

    if len(values) == 1:
        return Estimate(float(values[0]), ONE_FIELD)
    standard_error = values.std(ddof=1) / math.sqrt(len(values))
    ci95 = stdtrit(len(values) - 1, 0.975) * standard_error
    return Estimate(float(values.mean()), ci95=float(ci95))


def _average_directions(directions_deg: Floats) -> Estimate:
    """Average the angles as axes: the mean of 179° and 1° is 0°."""
    resultant = np.exp(2j * np.radians(directions_deg)).mean()
    if abs(resultant) < _MIN_DIRECTION_AGREEMENT:
        return Estimate(reason=DIRECTIONS_DIFFER)
    centre_deg = math.degrees(np.angle(resultant)) / 2
    unwrapped_deg = (directions_deg - centre_deg + 90) % 180 - 90 + centre_deg
    return replace(_average_values(unwrapped_deg), value=round(unwrapped_deg.mean(), 1) % 180)
