import numpy as np
import pytest
from scipy import stats

from microlake.kinetics.arrhenius import fit_arrhenius

TEMPERATURES_C = np.array([1450.0, 1500, 1550])
DIFFUSIVITIES_M2_S = np.array([1.956394e-10, 3.2e-10, 5.094745e-10])


def test_fit_recovers_reference_activation_energy():
    fit = fit_arrhenius(TEMPERATURES_C, DIFFUSIVITIES_M2_S)
    assert fit.activation_energy_kj_mol == pytest.approx(250, abs=1e-3)
    predicted = fit.prefactor * np.exp(-250e3 / (8.314462618 * 1773.15))
    assert predicted / 3.2e-10 == pytest.approx(1, 1e-4)


def test_interval_matches_student_t_over_individual_runs():
    temperatures_c, values = (
        TEMPERATURES_C.repeat(2),
        DIFFUSIVITIES_M2_S.repeat(2) * [1.05, 0.97, 1.02, 0.92, 1.04, 1],
    )
    fit = fit_arrhenius(temperatures_c, values)
    expected = stats.linregress(-1e3 / (8.314462618 * (temperatures_c + 273.15)), np.log(values))
    limits = (fit.activation_energy_low_kj_mol, fit.activation_energy_high_kj_mol)
    assert limits == pytest.approx(stats.t.interval(0.95, 4, expected.slope, expected.stderr))
    assert (fit.runs, fit.temperatures) == (6, 3)


def test_two_runs_have_no_interval():
    fit = fit_arrhenius(np.array([1450, np.nan, 1550, 1600]), np.append(DIFFUSIVITIES_M2_S, np.nan))
    assert fit.activation_energy_kj_mol == pytest.approx(250, abs=1e-3)
    assert (fit.runs, fit.activation_energy_low_kj_mol) == (2, None)


@pytest.mark.parametrize("temperatures_c", [[], [1500, 1500, 1500], [np.nan, np.nan, 1500]])
def test_single_temperature_returns_none(temperatures_c):
    assert (
        fit_arrhenius(np.array(temperatures_c), DIFFUSIVITIES_M2_S[: len(temperatures_c)]) is None
    )
