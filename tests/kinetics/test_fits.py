from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy.signal import lfilter

from microlake.kinetics.arrhenius import fit_arrhenius
from microlake.kinetics.constants import Kinetics
from microlake.kinetics.fits import fit_laws, predict_diameter
from microlake.kinetics.laws import LAWS, get_law_shape

DIFFUSIVITY_M2_S, CONSTANTS = 3.2e-10, Kinetics(k=0.1)
# A 400 µm particle under the invariant field law.
DURATION_S = 625.0
TIME_S = np.arange(0, DURATION_S, 4.0)
DIAMETER_UM = 400 * np.sqrt(1 - TIME_S / DURATION_S)


def fit_all_laws(
    time=TIME_S, diameter=DIAMETER_UM, constants=CONSTANTS, start=None, is_calibrated=True
):
    return {fit.law: fit for fit in fit_laws(time, diameter, constants, start, is_calibrated)}


def fit_invariant_field(*args, **kwargs):
    return fit_all_laws(*args, **kwargs)["invariant_field"]


def simulate_curve(law, plateau_s=0):
    shape, time = get_law_shape(law, 0.1, None), np.arange(0, plateau_s + 600, 4.0)
    return time, 400 * np.sqrt(shape.compute_area((time - plateau_s) / 600))


def draw_noise(rng, frame_count, correlation=0.9):
    white_noise = rng.normal(size=frame_count + 100)
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], white_noise)[100:]


def test_invariant_field_recovers_diffusivity():
    fit = fit_invariant_field()
    assert fit.diffusivity_m2_s / DIFFUSIVITY_M2_S == pytest.approx(1, rel=1e-4)
    assert fit.kd_m2_s / DIFFUSIVITY_M2_S == pytest.approx(0.1, rel=1e-4)
    assert (fit.dissolution_time_s, fit.initial_diameter_um) == pytest.approx((625, 400), rel=1e-4)
    assert (fit.start_s, fit.start_detected) == (0, True)
    assert (fit.frames_used, fit.note) == (len(TIME_S), None)
    assert "equal densities" in fit.assumptions


def test_stefan_flow_uses_log_of_transfer_number():
    constants = Kinetics(k=0.1, slag_density_kg_m3=2600, solid_density_kg_m3=3900)
    fit = fit_all_laws(constants=constants)["stefan_flow"]
    assert fit.diffusivity_m2_s / DIFFUSIVITY_M2_S == pytest.approx(0.15 / np.log(1.15), rel=1e-4)
    assert "equal densities" not in fit.assumptions


@pytest.mark.parametrize(("law", "power"), [("surface_reaction", 1), ("forced_flow", 1.5)])
def test_non_diffusive_laws_report_only_rate_constant(law, power):
    fit = fit_all_laws(diameter=400 * (1 - TIME_S / DURATION_S) ** (1 / power))[law]
    assert fit.rate_constant / (200e-6**power / DURATION_S) == pytest.approx(1, rel=1e-3)
    assert (fit.diffusivity_m2_s, fit.kd_m2_s) == (None, None)


@pytest.mark.parametrize("law", [law for law in LAWS if law != "stefan_flow"])
@pytest.mark.parametrize("plateau_s", [0, 240, 20_000])
def test_generating_law_is_best_fit_with_and_without_plateau(law, plateau_s):
    time, diameter = simulate_curve(law, plateau_s)
    fits = fit_all_laws(time, diameter)
    assert [name for name, fit in fits.items() if fit.best_fit] == [law]
    assert fits[law].start_s == pytest.approx(plateau_s, abs=6)
    assert fits[law].dissolution_time_s == pytest.approx(600, rel=0.01)
    is_after_start = time >= fits[law].start_s
    predicted = predict_diameter(asdict(fits[law]), time)
    assert predicted[is_after_start] == pytest.approx(diameter[is_after_start], abs=4)
    assert np.isnan(predicted[~is_after_start]).all()


def test_plateau_does_not_change_diffusivity():
    errors = 2 * draw_noise(np.random.default_rng(0), 225, 0.5)
    time, diameter = simulate_curve("invariant_field", 300)
    diameter = diameter + errors
    with_plateau = fit_all_laws(time, diameter)
    without_plateau = fit_all_laws(time[75:] - 300, diameter[75:])
    for law in list(LAWS)[2:]:
        ratio = with_plateau[law].diffusivity_m2_s / without_plateau[law].diffusivity_m2_s
        assert ratio == pytest.approx(1, abs=0.003 if law == "invariant_field" else 0.02)


def test_explicit_start_is_kept_with_note_if_plateau_continues():
    time, diameter = simulate_curve("invariant_field", 300)
    correct_fit = fit_invariant_field(time, diameter, start=300.0)
    early_fit = fit_invariant_field(time, diameter, start=0.0)
    assert (correct_fit.start_s, correct_fit.start_detected, correct_fit.note) == (300, False, None)
    assert correct_fit.dissolution_time_s == pytest.approx(600, rel=1e-4)
    assert early_fit.start_s == 0
    assert "seems to begin at 300" in early_fit.note


def test_start_before_first_frame_extrapolates_diameter():
    fit = fit_invariant_field(TIME_S[40:], DIAMETER_UM[40:], start=0.0)
    assert (fit.initial_diameter_um, fit.dissolution_time_s) == pytest.approx((400, 625), rel=1e-4)


def test_slow_shrinkage_before_detected_start_adds_note():
    diameter = 400 - 0.09 * TIME_S - 1.4 * np.maximum(TIME_S - 400, 0)
    assert "set start_s" in fit_invariant_field(diameter=diameter).note


def test_diffusivity_scales_with_square_of_pixel_size():
    diameter = DIAMETER_UM + 3 * draw_noise(np.random.default_rng(1), len(TIME_S))
    scaled, original = (fit_invariant_field(diameter=scale * diameter) for scale in (2, 1))
    ratio = scaled.diffusivity_m2_s / original.diffusivity_m2_s
    assert ratio == pytest.approx(4, rel=1e-5)


def test_fit_is_robust_to_isolated_and_consecutive_outliers():
    diameter = DIAMETER_UM.copy()
    diameter[[0, 31, 90, -1]] = 900, 40, 500, 300
    diameter[50:59] *= 1.3
    fit = fit_invariant_field(diameter=diameter)
    assert fit.diffusivity_m2_s / DIFFUSIVITY_M2_S == pytest.approx(1, rel=0.002)
    assert fit.frames_used == pytest.approx(len(TIME_S) - 13, abs=3)


def test_abrupt_final_drop_does_not_change_diffusivity():
    time = np.arange(0, 250, 0.5)
    fit = fit_invariant_field(time, np.where(time < 246, 400 * np.sqrt(1 - time / DURATION_S), 40))
    assert (fit.start_s, fit.diffusivity_m2_s / DIFFUSIVITY_M2_S) == pytest.approx(
        (0, 1), abs=0.002
    )


@pytest.mark.parametrize("end_s", [720, 1500])
def test_constant_size_remnant_is_excluded(end_s):
    time = np.arange(0, end_s, 4.0)
    fit = fit_invariant_field(time, 400 * np.sqrt(np.maximum(1 - time / DURATION_S, 0.01)))
    assert fit.diffusivity_m2_s / DIFFUSIVITY_M2_S == pytest.approx(1, rel=0.01)
    assert "remnant" in fit.note


def test_initial_apparent_growth_is_excluded():
    time, diameter = simulate_curve("invariant_field", 300)
    fit = fit_invariant_field(time, diameter * np.minimum(1, 0.5 + time / 300))
    assert (fit.start_s, fit.dissolution_time_s) == pytest.approx((300, 600), rel=0.01)


def test_fit_accepts_missing_duplicate_and_unsorted_frames():
    indices = np.r_[100:150, 0:40, 20, 20]
    diameter = np.where(TIME_S == 8, np.nan, DIAMETER_UM)
    fit = fit_invariant_field(TIME_S[indices], diameter[indices])
    assert fit.diffusivity_m2_s / DIFFUSIVITY_M2_S == pytest.approx(1, rel=1e-4)


def test_truncated_curve_adds_extrapolation_note():
    fit = fit_invariant_field(TIME_S[:50], DIAMETER_UM[:50])
    assert fit.dissolution_time_s == pytest.approx(DURATION_S, rel=1e-3)
    assert "extrapolated" in fit.note


def test_missing_k_reports_kd_but_no_diffusivity():
    fits = fit_all_laws(constants=Kinetics())
    assert fits["invariant_field"].kd_m2_s / DIFFUSIVITY_M2_S == pytest.approx(0.1, rel=1e-4)
    assert all(fit.diffusivity_m2_s is None for fit in fits.values())
    assert fits["stefan_flow"].kd_m2_s is None
    assert "depends on k" in fits["moving_boundary"].note


def test_uncalibrated_curve_has_dissolution_time_but_no_rate():
    for fit in fit_all_laws(is_calibrated=False).values():
        assert fit.dissolution_time_s > 0
        assert (fit.diffusivity_m2_s, fit.kd_m2_s, fit.rate_constant) == (None, None, None)


@pytest.mark.parametrize(
    ("time", "diameter", "start"),
    [
        (TIME_S[:0], DIAMETER_UM[:0], None),
        (TIME_S[::40], DIAMETER_UM[::40], None),
        (TIME_S, DIAMETER_UM, 1e4),
        (TIME_S, 0 * TIME_S + 300, None),
        (TIME_S, DIAMETER_UM[::-1], None),
        (0 * TIME_S, DIAMETER_UM, None),
        *(
            (TIME_S, 300 + 9 * draw_noise(np.random.default_rng(seed), len(TIME_S)), None)
            for seed in range(8)
        ),
    ],
)
def test_unfittable_curve_returns_note_and_null_estimates(time, diameter, start):
    for fit in fit_all_laws(time, diameter, start=start).values():
        assert (fit.dissolution_time_s, fit.diffusivity_m2_s, fit.best_fit) == (None, None, False)
        assert fit.note.startswith("Not fitted")


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.floats(0.5, 1000), max_size=60), st.booleans(), st.none() | st.floats(-50, 50))
def test_arbitrary_curve_returns_ordered_finite_limits_or_note(values, is_decreasing, start):
    diameter = np.array(sorted(values, reverse=True) if is_decreasing else values)
    for fit in fit_all_laws(np.arange(len(values)), diameter, start=start).values():
        if fit.frames_used:
            assert 0 < fit.dissolution_time_low_s <= fit.dissolution_time_high_s < np.inf
        else:
            assert fit.note


@pytest.mark.parametrize(
    ("correlation", "frame_count"), [(0.95, len(TIME_S)), (0.87, len(TIME_S) // 2)]
)
def test_intervals_reach_nominal_coverage_under_correlated_noise(correlation, frame_count):
    rng = np.random.default_rng(2)
    curves = (
        DIAMETER_UM[:frame_count] + 4 * draw_noise(rng, frame_count, correlation)
        for _ in range(120)
    )
    fits = [fit_invariant_field(TIME_S[:frame_count], diameter, Kinetics()) for diameter in curves]
    is_rate_covered = [
        fit.kd_low_m2_s <= 0.1 * DIFFUSIVITY_M2_S <= fit.kd_high_m2_s for fit in fits
    ]
    is_time_covered = [
        fit.dissolution_time_low_s <= DURATION_S <= fit.dissolution_time_high_s for fit in fits
    ]
    assert 0.90 <= np.mean(is_rate_covered) <= 0.99
    assert 0.90 <= np.mean(is_time_covered) <= 0.99


def test_campaign_ground_truth_recovers_diffusivity_and_activation_energy(shared_data):
    temperatures_c, diffusivities = [], []
    for path in sorted((shared_data / "slag-campaign" / "truth").glob("*.csv")):
        _, time, diameter = np.loadtxt(path, delimiter=",", skiprows=1).T
        temperatures_c.append(int(path.stem[1:5]))
        diffusivities.append(fit_invariant_field(time, diameter).diffusivity_m2_s)
    assert np.array(diffusivities[2:4]) / DIFFUSIVITY_M2_S == pytest.approx(1, rel=0.005)
    arrhenius = fit_arrhenius(np.array(temperatures_c), np.array(diffusivities))
    assert arrhenius.activation_energy_kj_mol == pytest.approx(250, abs=1)
