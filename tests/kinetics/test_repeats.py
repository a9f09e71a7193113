import numpy as np
import pytest

from microlake.kinetics.arrhenius import explain_unsupported_energy
from microlake.kinetics.repeats import check_repeats, group_temperatures


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ([1], ""),
        ([1, 1.8], ""),
        ([1, 3], "ab"),
        ([1, 1.3, 0.7], ""),
        ([1, 1.05, 2], "c"),
        ([12, 1, 1.2], "a"),
        ([1, 1, 1, 1.001, 1.001, 1.3], ""),
        ([1, 0.1, 1.1, 0.9, 6], "be"),
        ([1, 1.1, 5, 5.5], "abcd"),
        ([1, 4, 16], "abc"),
    ],
)
def test_check_repeats_flags_outliers_or_all_runs_without_majority(rates, expected):
    assert "".join(check_repeats(dict(zip("abcdef", rates, strict=False)))) == expected


def test_outlier_flag_contains_factor_and_remedy():
    flag = check_repeats({"a": 12e-10, "b": 1e-10, "c": 1e-10})["a"]
    assert "12 times the median of its 2 repeats" in flag
    assert "exclude" in flag


@pytest.mark.parametrize(
    ("temperatures_c", "expected"),
    [
        ([1449.9, 1500, 1450.3, np.nan], [1450, 1500, 1450, np.nan]),
        ([1450, 1455, 1460], [1450, 1455, 1460]),
        ([1450.5, 1450.5], [1450.5, 1450.5]),
        ([], []),
    ],
)
def test_measured_temperatures_of_one_set_point_are_grouped(temperatures_c, expected):
    np.testing.assert_array_equal(group_temperatures(np.array(temperatures_c)), expected)


@pytest.mark.parametrize(
    ("temperatures_c", "rates", "expected"),
    [
        ([1450, 1550], [2, 5], None),
        ([1450, 1450, 1480, 1480], [2, 2.05, 2.7, 2.75], None),
        ([1450, 1451], [2, 2.06], "only 1 K apart"),
        ([1450, 1450, 1451, 1451], [2, 2, 2.06, 2.06], "only 1 K apart"),
        ([1450, 1480], [2, 2.7], "Add a third run"),
        ([1450, 1550], [5, 2], "falls as the temperature rises"),
        ([1450, 1500, 1550], [2, 5, 3], "includes zero"),
        ([1450, 1550], [2, np.nan], "20 K or more apart"),
    ],
)
def test_unsupported_activation_energy_is_explained(temperatures_c, rates, expected):
    reason = explain_unsupported_energy(np.array(temperatures_c, float), np.array(rates, float))
    assert reason is None if expected is None else expected in reason
