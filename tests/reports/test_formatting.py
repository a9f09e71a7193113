import pytest

from microlake.reports.formatting import format_interval, format_list, format_number, format_percent


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (3.2e-10, "3.20 × 10⁻¹⁰"),
        (9.999e-10, "1.00 × 10⁻⁹"),
        (99.99, "100"),
        (1398.4, "1398"),
        (-0.01234, "−0.0123"),
        (0, "0"),
        (None, "–"),
        (float("nan"), "–"),
    ],
)
def test_format_number(value, expected):
    assert format_number(value) == expected


def test_an_interval_has_one_exponent_and_distinct_limits():
    assert format_interval(1.02e-9, 9.5e-10, 1.1e-9) == "1.02 (0.950–1.10) × 10⁻⁹"
    assert format_interval(599.2, 598.9, 599.4) == "599.2 (598.9–599.4)"
    assert format_interval(20, -15, 55) == "20.0 (−15.0 to 55.0)"


def test_format_percent_and_format_list():
    assert [format_percent(-0.0001), format_percent(0.012, "+")] == ["0.0%", "+1.2%"]
    assert [format_list(list(names), 3) for names in ("a", "abc", "abcde")] == [
        "a",
        "a, b and c",
        "a, b and 3 more",
    ]
