"""The measured quantities, and the type of a value that may be missing."""

from dataclasses import dataclass

LENGTHS = ("mean_intercept", "equivalent_diameter", "mean_free_path", "band_spacing")
RATIOS = ("anisotropy_index", "degree_of_orientation")
DIRECTION = "band_direction"
QUANTITIES = (*LENGTHS, *RATIOS, DIRECTION)

# The minimum sample size of any value: regions, or independent intercepts.
MIN_SAMPLE_SIZE = 4


@dataclass(frozen=True)
class Estimate:
    """A value, or the reason why there is none. A value with a reason has a caveat."""

    value: float | None = None
    reason: str | None = None
    # The half-width of the 95% confidence interval, for a mean over fields.
    ci95: float | None = None


def get_unit_suffix(quantity: str) -> str:
    """Return the end of the name of the column that holds `quantity` without calibration."""
    return "_px" if quantity in LENGTHS else "_deg" if quantity == DIRECTION else ""
