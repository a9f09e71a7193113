"""Anisotropy index, degree of orientation, and direction and spacing of bands, as in E1268."""

import math

import numpy as np
from scipy.special import stdtrit

from microlake.arrays import Floats, Mask
from microlake.microstructure.morphology.estimates import (
    DIRECTION,
    MIN_SAMPLE_SIZE,
    RATIOS,
    Estimate,
)
from microlake.microstructure.morphology.intercepts import InterceptRose
from microlake.microstructure.morphology.periodicity import Bands, find_periodic_bands
from microlake.microstructure.morphology.projections import Projections, project_boundaries

# Anisotropy indices. Below the first, a map has no direction.
_MIN_ORIENTED_INDEX = 1.1
# Above this, an index that is not significant is withheld.
_MAX_CHANCE_INDEX = 1.25
# Above this, the regions themselves are the bands.
_MIN_CONTINUOUS_INDEX = 3
# Above this, the crossings along the bands are within the pixel error.
_MAX_RESOLVED_INDEX = 50
# A period this much larger than 1 / N⊥ means that a band has several regions.
_MIN_PERIOD_RATIO = 1.2
_MIN_BAND_COUNT = 3
# Stricter than usual, because the direction is chosen from the same map.
_SIGNIFICANCE_QUANTILE = 0.9995

NO_DIRECTION = "The phase has no preferred direction."
TOO_FEW_BOUNDARIES = (
    "There are too few regions to distinguish orientation from chance. Use a lower magnification."
)
TOO_FEW_BANDS = (
    f"A line across the field meets under {_MIN_BAND_COUNT} bands. Use a lower magnification."
)
NO_PARALLEL_INTERCEPTS = (
    "Lines along the bands cross almost no boundary. Use the degree of orientation."
)


def estimate_orientation(
    mask: Mask, valid: Mask, rose: InterceptRose, pixel_aspect: float
) -> dict[str, Estimate]:
    """Return the estimates of RATIOS and of the bands' direction and spacing, by quantity."""
    projections = project_boundaries(mask, valid, rose.direction_rad, pixel_aspect)
    index, bands = _compute_index(projections, rose.fitted_index), None
    estimates, missing = _estimate_ratios(index), Estimate(reason=NO_DIRECTION)
    if index >= _MIN_ORIENTED_INDEX and _is_significant(projections.samples_px):
        bands = Bands(rose.direction_rad, 1 / rose.perpendicular_density)
    elif index > _MAX_CHANCE_INDEX:
        missing = Estimate(reason=TOO_FEW_BOUNDARIES)
        estimates = dict.fromkeys(RATIOS, missing)
    if bands is None or index < _MIN_CONTINUOUS_INDEX:
        bands = _choose_bands(bands, find_periodic_bands(mask, valid, pixel_aspect))
    if bands is None:
        return estimates | {DIRECTION: missing, "band_spacing": missing}
    return estimates | _describe_bands(bands, math.sqrt(np.count_nonzero(valid) * pixel_aspect))


def _describe_bands(bands: Bands, field_size_px: float) -> dict[str, Estimate]:
    # Rounded first, so that horizontal bands are at 0 and not at 179.999.
    direction = Estimate(round(math.degrees(bands.direction_rad), 1) % 180)
    if _MIN_BAND_COUNT * bands.spacing_px > field_size_px:
        return {DIRECTION: direction, "band_spacing": Estimate(reason=TOO_FEW_BANDS)}
    return {DIRECTION: direction, "band_spacing": Estimate(bands.spacing_px)}


def _compute_index(projections: Projections, fitted_index: float) -> float:
    """Return N⊥ / N∥: `fitted_index`, clipped to the range that the `projections` allow."""
    along_px, across_px = projections.along_px, projections.across_px
    min_across_px = across_px - projections.across_error_px
    lower = (along_px - projections.along_error_px) / across_px if across_px else math.inf
    upper = along_px / min_across_px if min_across_px > 0 else math.inf
    return max(min(fitted_index, upper), lower, 1)


def _choose_bands(oriented: Bands | None, periodic: Bands | None) -> Bands | None:
    """Prefer the `periodic` bands if each is several `oriented` regions wide."""
    if oriented and periodic and periodic.spacing_px > _MIN_PERIOD_RATIO * oriented.spacing_px:
        return periodic
    return oriented or periodic


def _estimate_ratios(index: float) -> dict[str, Estimate]:
    is_resolved = index <= _MAX_RESOLVED_INDEX
    # Saltykov's (N⊥ − N∥) / (N⊥ + 0.571 N∥): the fraction of the boundary that is oriented.
    degree = (1 - 1 / index) / (1 + (math.pi / 2 - 1) / index)
    return {
        "anisotropy_index": Estimate(index)
        if is_resolved
        else Estimate(None, NO_PARALLEL_INTERCEPTS),
        "degree_of_orientation": Estimate(degree),
    }


def _is_significant(samples_px: Floats) -> bool:
    """Return True if the boundaries' excess of `along` over `across` passes a t test."""
    excesses, totals = samples_px[:, 0] - samples_px[:, 1], samples_px.sum(axis=1)
    if np.count_nonzero(totals) < MIN_SAMPLE_SIZE:
        return False
    # Kish's effective sample size: a few long boundaries among specks are a small sample.
    sample_size = totals.sum() ** 2 / (totals @ totals)
    if sample_size < 2:
        return False
    residuals = excesses - totals * (excesses.sum() / totals.sum())
    standard_error = math.sqrt(residuals @ residuals * sample_size / (sample_size - 1))
    return bool(excesses.sum() > stdtrit(sample_size - 1, _SIGNIFICANCE_QUANTILE) * standard_error)
