"""All quantities of one phase in one field, and the conditions that they require."""

import numpy as np

from microlake.arrays import UNLABELLED, Integers, Mask, PhaseMap
from microlake.microstructure.morphology.estimates import MIN_SAMPLE_SIZE, QUANTITIES, Estimate
from microlake.microstructure.morphology.intercepts import measure_rose
from microlake.microstructure.morphology.orientation import estimate_orientation
from microlake.microstructure.morphology.regions import estimate_diameter, find_regions

# In the pixel's longer side. Test lines miss too many of the intercepts below this mean.
_MIN_RESOLVED_LENGTH = 3
# Specks do not count as regions. This is relative to the squared mean intercept or free path.
_MIN_RELATIVE_AREA = 0.25

ABSENT = "The phase is absent."
NO_BOUNDARY = "The phase has no boundary in the field. Use a lower magnification."
UNRESOLVED = (
    f"The regions or their gaps average under {_MIN_RESOLVED_LENGTH} pixels. "
    "Use a higher magnification."
)
TOO_FEW_INTERCEPTS = "The field has too few intercepts. Use a lower magnification."


def measure_phase(
    phase_map: PhaseMap, phase_index: int, pixel_aspect: float = 1
) -> dict[str, Estimate]:
    """Return an estimate of each of QUANTITIES. UNLABELLED pixels are outside the field."""
    phase_map = np.ascontiguousarray(phase_map)
    mask, valid = phase_map == phase_index, phase_map != UNLABELLED
    if not (phase_count := np.count_nonzero(mask)):
        return _withhold_all(ABSENT)
    rose = measure_rose(mask, valid, pixel_aspect)
    if not rose.mean_density:
        return _withhold_all(NO_BOUNDARY)
    valid_count = np.count_nonzero(valid)
    fraction = float(phase_count / valid_count)
    intercept_px, free_path_px = fraction / rose.mean_density, (1 - fraction) / rose.mean_density
    feature_px = min(intercept_px, free_path_px)
    if feature_px < _MIN_RESOLVED_LENGTH * max(pixel_aspect, 1):
        return _withhold_all(UNRESOLVED)
    regions = find_regions(mask)
    estimates = {"equivalent_diameter": estimate_diameter(regions, valid, pixel_aspect)}
    # Adjacent test lines repeat each other. Those that are `feature_px` apart are independent.
    intercept_count = rose.mean_density * valid_count * pixel_aspect / feature_px
    if intercept_count < MIN_SAMPLE_SIZE or not _has_enough_regions(
        regions, valid ^ mask, feature_px**2 / pixel_aspect
    ):
        return _withhold_all(TOO_FEW_INTERCEPTS) | estimates
    estimates |= {
        "mean_intercept": Estimate(intercept_px),
        "mean_free_path": Estimate(free_path_px),
    }
    return estimates | estimate_orientation(mask, valid, rose, pixel_aspect)


def _withhold_all(reason: str) -> dict[str, Estimate]:
    return dict.fromkeys(QUANTITIES, Estimate(reason=reason))


def _has_enough_regions(regions: Integers, complement: Mask, feature_area_px: float) -> bool:
    """Return True if the phase has enough `regions` or, as a matrix, encloses enough of them."""
    min_area_px = _MIN_RELATIVE_AREA * feature_area_px
    return bool(
        np.count_nonzero(regions[:, -1] >= min_area_px) >= MIN_SAMPLE_SIZE
        or np.count_nonzero(find_regions(complement)[:, -1] >= min_area_px) >= MIN_SAMPLE_SIZE
    )
