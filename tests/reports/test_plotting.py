import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from microlake.reports.chart import Axis, Chart, Style
from microlake.reports.plotting import render_svg

pytestmark = pytest.mark.filterwarnings("error")

STYLE = Style("#123456")


def create_chart(kind, x, y, y_title="y (m)", is_logarithmic=False):
    chart = Chart(Axis("x"), Axis(y_title, is_logarithmic))
    chart.add_mark(kind, x, y, STYLE)
    return chart


def parse_chart(chart):
    return ElementTree.fromstring(render_svg(chart, "Title", "salt"))


def list_texts(root):
    return [element.text for element in root.iterfind(".//{*}text")]


def get_mark_path(root):
    paths = root.iterfind(".//{*}path")
    return next(path.get("d") for path in paths if STYLE.colour in path.get("style"))


def get_mark_y_px(root):
    return [float(y) for y in re.findall(r" ([\d.]+)", get_mark_path(root))]


def list_y_ticks(root):
    """Return the label and position of each tick that has a grid line."""
    groups = [group for group in root.iterfind(".//{*}g") if len(group.findall("{*}g")) == 3]
    return [
        (group.findtext("{*}g/{*}text"), float(marker.get("y")))
        for group in groups
        if (marker := group.find("{*}g/{*}g/{*}use")) is not None
    ]


def test_log_ticks_match_the_data_positions():
    root = parse_chart(create_chart("line", [0, 100], [2e-10, 8e-10], "D (m²/s)", True))
    assert "D (10⁻¹⁰ m²/s)" in list_texts(root)
    y_px = dict(list_y_ticks(root))
    assert get_mark_y_px(root) == [y_px["2"], y_px["8"]]
    assert y_px["4"] == pytest.approx((y_px["2"] + y_px["8"]) / 2, abs=0.1)


def test_nan_splits_a_line():
    root = parse_chart(create_chart("line", range(5), [1, 2, np.nan, 3, 4]))
    assert re.sub("[^ML]", "", get_mark_path(root)) == "MLML"


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.floats(1e-20, 1e9), min_size=1, max_size=4), st.booleans())
def test_any_values_lie_inside_an_axis_with_distinct_labels(values, is_logarithmic):
    chart = create_chart("dots", 0, values, is_logarithmic=is_logarithmic)
    root = parse_chart(chart)
    assert all(12 <= y_px <= 12 + chart.plot_height_px for y_px in get_mark_y_px(root))
    labels = [label for label, _ in list_y_ticks(root)]
    assert 2 <= len(set(labels)) == len(labels) <= 12


@pytest.mark.parametrize("label", ["$x^$", "_hidden", "試料 7", "نمونه", "<b>&amp;", "1.23456 M 7"])
def test_labels_are_literal_text_and_log_no_warning(label, caplog):
    chart = Chart(Axis("x"), Axis("", categories=[label]), warning="flagged")
    chart.add_mark("dots", 1, 0, STYLE, label)
    assert list_texts(parse_chart(chart)).count(label) == 2
    assert not caplog.records


@pytest.mark.parametrize(("kind", "noise"), [("line", 1e-4), ("dots", 2e-3), ("crosses", 2e-3)])
def test_a_curve_of_many_points_makes_a_small_file(kind, noise):
    x = np.linspace(0, 1, 14_000)
    y = np.sqrt(1 - x) + np.random.default_rng(0).normal(0, noise, len(x))
    assert len(render_svg(create_chart(kind, x, y), "Title", "salt")) < 100_000


def test_the_callers_rc_params_are_ignored_and_preserved_across_threads():
    chart = create_chart("crosses", [1, 2], [3, 4])
    expected = render_svg(chart, "Title", "salt")
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "savefig.bbox": "tight"}):
        rc_params = {key: matplotlib.rcParams[key] for key in ("font.size", "svg.fonttype")}
        with ThreadPoolExecutor(4) as executor:
            outputs = set(executor.map(lambda _: render_svg(chart, "Title", "salt"), range(8)))
        assert outputs == {expected}
        assert {key: matplotlib.rcParams[key] for key in rc_params} == rc_params


def test_rendering_selects_no_back_end():
    program = """
import sys, matplotlib
from microlake.reports.chart import Axis, Chart
from microlake.reports.plotting import render_svg
render_svg(Chart(Axis("x"), Axis("y")), "Title", "salt")
print(matplotlib.get_backend(auto_select=False), "matplotlib.pyplot" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.split() == ["None", "False"]
