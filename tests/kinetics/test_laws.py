import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.special import erfcx

from microlake.kinetics.laws import LAWS, get_law_shape
from microlake.kinetics.transient import solve_moving_boundary


@pytest.mark.parametrize(
    ("k", "time_ratio", "radii"),
    [
        (0.01, 0.884932, [0.8415, 0.6804, 0.4772]),
        (0.1, 0.692566, [0.7966, 0.6315, 0.4353]),
        (0.5, 0.469744, [0.7361, 0.5652, 0.3785]),
    ],
)
def test_invariant_interface_matches_reference_values(k, time_ratio, radii):
    shape = get_law_shape("invariant_interface", k, None)
    assert 2 * shape.factor == pytest.approx(time_ratio, abs=1e-6)
    assert np.sqrt(shape.compute_area(np.array([0.25, 0.5, 0.75]))) == pytest.approx(
        radii, abs=1e-4
    )


@pytest.mark.parametrize("k", [2 * np.pi, 10])
def test_invariant_interface_matches_ode_at_and_above_critical_damping(k):
    def compute_derivative(radius, root_time):
        return -radius / (root_time + 2 * np.sqrt(k / (2 * np.pi)) * radius)

    solution = solve_ivp(compute_derivative, (1, 0), [0], rtol=1e-9, atol=1e-12)
    shape = get_law_shape("invariant_interface", k, None)
    assert 2 * shape.factor == pytest.approx(solution.y[0, -1] ** 2, rel=1e-5)


@pytest.mark.parametrize(("k", "time_ratio"), [(0.01, 0.931), (0.1, 0.843), (0.5, 0.833)])
def test_moving_boundary_matches_reference_values(k, time_ratio):
    shape = get_law_shape("moving_boundary", k, None)
    assert 2 * shape.factor == pytest.approx(time_ratio, abs=0.002)


@pytest.mark.parametrize("density_ratio", [0.5, 1, 3])
def test_moving_boundary_matches_planar_similarity_solution_at_short_times(density_ratio):
    k = 0.5
    rate = brentq(lambda x: x * np.sqrt(np.pi) * erfcx(-density_ratio * x) - k, 0, 1)
    time, radius = solve_moving_boundary(k, density_ratio)
    assert (1 - radius[1]) / (2 * np.sqrt(time[1] / (2 * k))) == pytest.approx(rate, rel=0.03)


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize(("k", "density_ratio"), [(1e-5, 1), (0.1, 1.4), (3, 0.3), (20, 3)])
def test_area_decreases_monotonically_from_one_to_zero(law, k, density_ratio):
    area = get_law_shape(law, k, density_ratio).compute_area(np.linspace(0, 1, 50))
    assert area[[0, -1]] == pytest.approx([1, 0], abs=1e-9)
    assert (np.diff(area) < 0).all()
