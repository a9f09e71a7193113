"""Each quantity against the geometry of a synthetic map."""

import math
import tracemalloc

import numpy as np
import pytest
from scipy import ndimage
from scipy.special import ellipe

from microlake.arrays import UNLABELLED
from microlake.microstructure.morphology import fields, orientation, regions
from microlake.microstructure.morphology.estimates import LENGTHS, QUANTITIES
from microlake.microstructure.morphology.fields import measure_phase
from microlake.microstructure.morphology.periodicity import find_periodic_bands
from microlake.simulate.phase_maps import Grid

SHAPE = (480, 700)
PIXEL_ASPECTS = [1, 0.7, 1.5]


def measure_values(phase_map, pixel_aspect=1, phase_index=1):
    estimates = measure_phase(phase_map, phase_index, pixel_aspect)
    assert set(estimates) == set(QUANTITIES)
    assert all((item.value is None) == bool(item.reason) for item in estimates.values())
    return {name: estimate.value for name, estimate in estimates.items()}


def draw_separate_ellipses(radius_px, elongation=1, angle_deg=0, pixel_aspect=1):
    grid, rng = Grid(SHAPE, pixel_aspect), np.random.default_rng(0)
    centres = grid.sample_lattice_points(rng, 2 * radius_px * elongation + 16, 6)
    return grid.draw_ellipses(centres, radius_px, elongation, angle_deg)


def compute_angle_error(actual_deg, expected_deg):
    return abs((actual_deg - expected_deg + 90) % 180 - 90)


@pytest.mark.parametrize("pixel_aspect", PIXEL_ASPECTS)
@pytest.mark.parametrize("radius_px", [4, 12])
def test_discs_have_their_size_and_no_orientation(radius_px, pixel_aspect):
    phase_map = draw_separate_ellipses(radius_px, pixel_aspect=pixel_aspect)
    values = measure_values(phase_map, pixel_aspect)
    intercept_density = 2 * radius_px / (2 * radius_px + 16) ** 2
    assert values["mean_intercept"] == pytest.approx(math.pi * radius_px / 2, rel=0.015)
    assert values["equivalent_diameter"] == pytest.approx(2 * radius_px, rel=0.01)
    expected_path_px = 1 / intercept_density - math.pi * radius_px / 2
    assert values["mean_free_path"] == pytest.approx(expected_path_px, rel=0.03)
    assert values["anisotropy_index"] < 1.03
    assert values["degree_of_orientation"] < 0.02
    assert values["band_direction"] is values["band_spacing"] is None


@pytest.mark.parametrize("pixel_aspect", PIXEL_ASPECTS)
@pytest.mark.parametrize("angle_deg", [0, 5, 30, 45, 100, 157])
@pytest.mark.parametrize("elongation", [1.5, 4])
def test_ellipses_have_their_axis_ratio_and_direction(elongation, angle_deg, pixel_aspect):
    phase_map = draw_separate_ellipses(6, elongation, angle_deg, pixel_aspect)
    values = measure_values(phase_map, pixel_aspect)
    # π area / perimeter.
    expected_intercept_px = math.pi**2 * 6 / (4 * ellipe(1 - elongation**-2))
    assert values["mean_intercept"] == pytest.approx(expected_intercept_px, rel=0.015)
    assert values["equivalent_diameter"] == pytest.approx(12 * math.sqrt(elongation), rel=0.01)
    assert values["anisotropy_index"] == pytest.approx(elongation, rel=0.05)
    expected_degree = (elongation - 1) / (elongation + 0.571)
    assert values["degree_of_orientation"] == pytest.approx(expected_degree, abs=0.025)
    assert compute_angle_error(values["band_direction"], angle_deg) < 1.5


@pytest.mark.parametrize("pixel_aspect", PIXEL_ASPECTS)
@pytest.mark.parametrize("angle_deg", [0, 2, 11, 45, 90, 160])
def test_straight_bands_are_fully_oriented_at_any_angle(angle_deg, pixel_aspect):
    phase_map = Grid(SHAPE, pixel_aspect).draw_bands(15.93, 1 / 3, angle_deg)
    values = measure_values(phase_map, pixel_aspect)
    assert values["band_spacing"] == pytest.approx(15.93, rel=0.025)
    assert compute_angle_error(values["band_direction"], angle_deg) < 0.3
    assert values["degree_of_orientation"] > 0.98
    assert values["mean_intercept"] == pytest.approx(5.31 * math.pi / 2, rel=0.025)
    assert values["mean_free_path"] == pytest.approx(10.62 * math.pi / 2, rel=0.025)
    estimates = measure_phase(phase_map, 1, pixel_aspect)
    assert estimates["anisotropy_index"].reason == orientation.NO_PARALLEL_INTERCEPTS
    assert estimates["equivalent_diameter"].reason == regions.SPANNING_REGIONS


@pytest.mark.parametrize("angle_deg", [0, 7, 60])
def test_undulating_bands_have_a_finite_anisotropy_index(angle_deg):
    # A boundary moves 4 amplitudes across the band in each wavelength of 100 px.
    values = measure_values(Grid(SHAPE).draw_bands(40, 0.3, angle_deg, amplitude_px=5))
    assert values["anisotropy_index"] == pytest.approx(100 / 20, rel=0.06)
    assert values["band_spacing"] == pytest.approx(40, rel=0.02)


@pytest.mark.parametrize(("elongation", "pixel_aspect"), [(1, 1), (1, 1.5), (2, 1)])
def test_bands_of_separate_particles_have_the_spacing_of_the_bands(elongation, pixel_aspect):
    grid = Grid(SHAPE, pixel_aspect)
    centres = grid.sample_poisson_points(np.random.default_rng(0), 0.004, 10)
    across_px = centres @ [math.sin(math.radians(25)), math.cos(math.radians(25))]
    phase_map = grid.draw_ellipses(centres[across_px / 90 % 1 < 0.4], 4, elongation, 25)
    values = measure_values(phase_map, pixel_aspect)
    assert values["band_spacing"] == pytest.approx(90, rel=0.03)
    assert compute_angle_error(values["band_direction"], 25) < 2


@pytest.mark.parametrize("fraction", [0.1, 0.3, 0.6])
def test_boolean_model_has_the_lengths_of_its_intensity(fraction):
    grid, radius_px = Grid((1000, 1400)), 5
    intensity = -math.log(1 - fraction) / (math.pi * radius_px**2)
    centres = grid.sample_poisson_points(np.random.default_rng(1), intensity, radius_px)
    phase_map = grid.draw_ellipses(centres, radius_px)
    discs, matrix = measure_values(phase_map), measure_values(phase_map, phase_index=0)
    expected_path_px = 1 / (2 * radius_px * intensity)
    assert discs["mean_free_path"] == pytest.approx(expected_path_px, rel=0.025)
    expected_intercept_px = expected_path_px * fraction / (1 - fraction)
    assert discs["mean_intercept"] == pytest.approx(expected_intercept_px, rel=0.025)
    assert matrix["mean_intercept"] == pytest.approx(discs["mean_free_path"])
    assert discs["band_direction"] is matrix["band_direction"] is None
    assert matrix["equivalent_diameter"] is None


def test_gaussian_random_field_follows_the_rice_formula():
    noise = np.random.default_rng(0).normal(size=(800, 1100))
    values = measure_values(np.uint8(ndimage.gaussian_filter(noise, (3, 6), mode="wrap") > 0))
    # Zero crossings per unit length are 1 / (π √2 σ), and a band has two.
    assert values["band_spacing"] == pytest.approx(2 * math.pi * math.sqrt(2) * 3, rel=0.03)
    assert values["anisotropy_index"] == pytest.approx(2, rel=0.04)
    assert compute_angle_error(values["band_direction"], 0) < 2


def test_randomly_oriented_needles_rarely_have_a_direction():
    grid, rng, direction_count = Grid((200, 260)), np.random.default_rng(0), 0
    for _ in range(100):
        centres = grid.sample_poisson_points(rng, rng.uniform(1e-4, 1e-3), 20)
        values = measure_values(
            grid.draw_ellipses(centres, 3, 6, rng.uniform(0, 180, len(centres)))
        )
        direction_count += values["band_direction"] is not None
        assert values["band_direction"] is not None or (values["anisotropy_index"] or 1) <= 1.25
    assert direction_count <= 3


@pytest.mark.parametrize("has_exclusions", [False, True])
def test_diameter_is_corrected_for_cut_regions(has_exclusions):
    """Large discs are cut more often: omitting the cut discs would give a mean under 27 px."""
    grid, rng, diameters_px = Grid((240, 320)), np.random.default_rng(0), []
    for _ in range(40):
        centres = grid.sample_lattice_points(rng, 52, 0)
        phase_map = grid.draw_ellipses(centres, rng.choice([5, 24], len(centres)))
        if has_exclusions:
            phase_map[:, 150:153] = phase_map[210:, :60] = UNLABELLED
        diameters_px.append(measure_values(phase_map)["equivalent_diameter"])
    assert np.mean([value for value in diameters_px if value]) == pytest.approx(29, abs=1.5)


def test_excluded_areas_are_not_boundaries():
    phase_map = draw_separate_ellipses(9)
    expected = measure_values(phase_map)
    phase_map[::60] = phase_map[1::60] = phase_map[400:, 500:] = UNLABELLED
    actual = measure_values(phase_map)
    for name in ("mean_intercept", "equivalent_diameter", "mean_free_path", "anisotropy_index"):
        assert actual[name] == pytest.approx(expected[name], rel=0.02)


def test_other_phases_count_as_free_path():
    phase_map = draw_separate_ellipses(9, 2, 30)
    three_phases = np.where(phase_map == 1, 1, 2 * Grid(SHAPE).draw_bands(30, 0.5, 80))
    assert measure_values(three_phases.astype(np.uint8)) == measure_values(phase_map)


def test_transposition_keeps_lengths_and_mirrors_the_direction():
    phase_map = draw_separate_ellipses(7, 3, 20, pixel_aspect=1.25)
    expected, actual = measure_values(phase_map, 1.25), measure_values(phase_map.T, 0.8)
    for name in LENGTHS:
        assert actual[name] * 1.25 == pytest.approx(expected[name], rel=0.005)
    assert actual["band_direction"] == pytest.approx(90 - expected["band_direction"], abs=0.2)


def draw_rectangle(rows, columns):
    phase_map = np.zeros(SHAPE, np.uint8)
    phase_map[rows, columns] = 1
    return phase_map


@pytest.mark.parametrize(
    ("phase_map", "expected_reason"),
    [
        (np.zeros(SHAPE, np.uint8), fields.ABSENT),
        (np.full(SHAPE, UNLABELLED, np.uint8), fields.ABSENT),
        (np.ones(SHAPE, np.uint8), fields.NO_BOUNDARY),
        (draw_rectangle(slice(200), slice(None)), fields.TOO_FEW_INTERCEPTS),
        (draw_rectangle(slice(200, 210), slice(None)), fields.TOO_FEW_INTERCEPTS),
        (draw_rectangle(slice(200, 240), slice(50, 90)), fields.TOO_FEW_INTERCEPTS),
        (np.random.default_rng(0).integers(0, 2, SHAPE, np.uint8), fields.UNRESOLVED),
    ],
    ids=["absent", "excluded", "full", "half", "one band", "one region", "noise"],
)
def test_unsupported_values_are_null_with_a_reason(phase_map, expected_reason):
    assert set(measure_values(phase_map).values()) == {None}
    assert measure_phase(phase_map, 1)["mean_intercept"].reason == expected_reason


def test_one_group_of_parallel_needles_has_a_direction_and_no_spacing():
    centres = np.column_stack([np.full(8, 300), 100 + 15 * np.arange(8)])
    estimates = measure_phase(Grid(SHAPE).draw_ellipses(centres, 3, 10, 20), 1)
    assert estimates["band_direction"].value == pytest.approx(20, abs=1)
    assert estimates["band_spacing"].reason == orientation.TOO_FEW_BANDS


def test_one_pair_of_strips_is_not_periodic():
    mask = draw_rectangle(np.r_[160:200, 260:300], slice(None)) == 1
    assert find_periodic_bands(mask, np.ones(SHAPE, bool), 1) is None


@pytest.mark.parametrize("rows", [slice(200), slice(200, 220)])
def test_specks_do_not_support_the_lengths_of_one_spanning_region(rows):
    phase_map = draw_rectangle(rows, slice(None))
    phase_map[300, 50::100] = 1
    assert set(measure_values(phase_map).values()) == {None}


def test_arbitrary_small_maps_give_finite_values_or_reasons():
    rng = np.random.default_rng(0)
    for _ in range(300):
        blocks = rng.choice(np.uint8([0, 1, UNLABELLED]), rng.integers(1, 12, 2), p=[0.5, 0.4, 0.1])
        phase_map = np.kron(blocks, np.ones(rng.integers(1, 9, 2), np.uint8))
        values = measure_values(phase_map, rng.choice([0.5, 1, 2]))
        assert all(0 <= value < math.inf for value in values.values() if value is not None)


def test_large_map_is_sampled_with_bounded_memory():
    phase_map = np.tile(Grid((400, 400)).draw_bands(20, 0.5, 90, amplitude_px=5), (8, 6))
    tracemalloc.start()
    try:
        values = measure_values(phase_map)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert values["band_spacing"] == pytest.approx(20, rel=0.01)
    assert values["anisotropy_index"] == pytest.approx(5, rel=0.04)
    assert peak_bytes < 8 * phase_map.size
