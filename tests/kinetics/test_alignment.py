import numpy as np
import pytest
from numpy import nan

from microlake.kinetics.alignment import average_aligned_curves, find_crossing_time


def make_curve(*diameters, start_s=0):
    return start_s + 10.0 * np.arange(len(diameters)), np.array(diameters, float)


@pytest.mark.parametrize(
    ("diameters", "expected_s"),
    [
        ([400, 320, 280], 15),
        ([nan, 320, nan, 280], 20),
        ([300, 200], 0),
        ([400, 290, 390, 380, 350, 250, 100], 45),
        ([250, 400, 400, 200], 25),
        ([290, 200, 0], None),
        ([400, 350], None),
        ([nan, nan], None),
        ([], None),
    ],
)
def test_crossing_time_is_interpolated_or_none(diameters, expected_s):
    assert find_crossing_time(*make_curve(*diameters), 300) == pytest.approx(expected_s)


@pytest.mark.filterwarnings("error")
def test_average_pads_dissolved_curves_with_zero_and_omits_truncated_ones():
    dissolved, slow = make_curve(300, 100, 0, start_s=500), make_curve(400, 300, 200, nan, 100)
    truncated, below_level = make_curve(300, 150), make_curve(200, 100, 0)
    columns = average_aligned_curves([dissolved, slow, truncated, below_level], 300)
    assert columns["aligned_time_s"].tolist() == [-10, 0, 10, 20, 30]
    assert columns["n"].tolist() == [1, 3, 3, 2, 2]
    assert columns["mean_diameter_um"] == pytest.approx([400, 300, 150, 75, 50])
    expected_deviation = [nan, 0, 50, 150 / 2**0.5, 100 / 2**0.5]
    assert columns["standard_deviation_um"] == pytest.approx(expected_deviation, nan_ok=True)


@pytest.mark.parametrize("curves", [[], [make_curve(200, 100)]])
def test_average_without_crossing_returns_empty_columns(curves):
    assert [len(column) for column in average_aligned_curves(curves, 300).values()] == [0] * 4


def test_average_downsamples_long_curves():
    columns = average_aligned_curves([make_curve(*np.linspace(400, 0, 14_000))], 300)
    assert 1900 < len(columns["n"]) <= 2001
