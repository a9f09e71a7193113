"""Stratify a phase map, and draw weighted random points from it."""

import cv2
import numpy as np

from microlake.arrays import UNLABELLED, Floats, Integers, Mask, PhaseMap

# A stratum is a predicted phase and a band of distance from the nearest predicted boundary.
_BAND_EDGES_PX = (2, 6, 20)
BAND_COUNT = len(_BAND_EDGES_PX) + 1
# Flatter than Neyman allocation, since a band without errors needs points to show that.
_BAND_DENSITIES = np.array([1.0, 0.8, 0.6, 0.45])
# The relative density in areas that only the model excludes, since the next model may not.
_EXCLUDED_DENSITY = 0.25
# A phase's density is its share of the specimen to this power, for shares from _MIN_SHARE.
_SHARE_EXPONENT = -0.15
_MIN_SHARE = 0.02


def assign_strata(phase_map: PhaseMap) -> Integers:
    """Return phase * BAND_COUNT + band for each pixel, or -1 where `phase_map` is UNLABELLED."""
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    is_interior = cv2.morphologyEx(phase_map, cv2.MORPH_GRADIENT, cross) == 0
    distance_px = cv2.distanceTransform(is_interior.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    strata = phase_map.astype(np.int16) * np.int16(BAND_COUNT)
    for edge_px in _BAND_EDGES_PX:
        strata += distance_px >= edge_px
    strata[phase_map == UNLABELLED] = -1
    return strata


def measure_strata(strata: Integers, phase_count: int) -> Floats:
    """Return each stratum's share of the pixels of `strata` that are in one."""
    areas_px = np.bincount(strata[strata >= 0], minlength=phase_count * BAND_COUNT)
    return np.asarray(areas_px / areas_px.sum())


def draw_points(
    strata: Integers, ignored: Mask | None, shares: Floats, count: int, rng: np.random.Generator
) -> tuple[Integers, Integers, Floats]:
    """Draw `count` independent pixels outside `ignored`. Return their rows, columns and weights.

    `shares` (phases,) are the specimen's predicted fractions. A weight is a pixel's probability
    under uniform sampling of the whole image, over its probability here.
    """
    factors = np.maximum(shares, _MIN_SHARE) ** _SHARE_EXPONENT
    densities = np.outer(factors / factors.min(), _BAND_DENSITIES).ravel()
    density = np.append(densities, _EXCLUDED_DENSITY)[strata]
    if ignored is not None:
        density[ignored] = 0
    probabilities = density.ravel() / density.sum()
    indices = rng.choice(strata.size, count, p=probabilities)
    rows, columns = np.unravel_index(indices, strata.shape)
    return rows, columns, 1 / (strata.size * probabilities[indices])


def assign_fields(point_counts: Integers, count: int, rng: np.random.Generator) -> Integers:
    """Return the field of each of `count` new points, given the `point_counts` (fields,) so far.

    The next point always goes to a field with the fewest, so every prefix is balanced.
    """
    ranks = point_counts[:, None] + np.arange(count) + rng.random((len(point_counts), count))
    return np.argsort(ranks, axis=None)[:count] // count
