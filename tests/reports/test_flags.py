from dataclasses import replace

import polars as pl
import pytest

from microlake.reports.headline import compose_headline
from microlake.reports.page import render_report

FLAG = "The diameter jumps by <b>-19%</b>. Set end_s."
FLAGGED = {"flagged": True, "flags": [FLAG], "notes": f"{FLAG} Another note."}
EXCLUDED = {"exclude": True, "exclude_reason": "=crucible <i>cracked</i>"}


def get_headline(content):
    return " ".join(compose_headline(content.layout, content.tables))


def update_results(content, source, **values):
    rows = content.tables["results"].to_dicts()
    rows = [row | values if row["source"] == source else row for row in rows]
    content.tables["results"] = pl.DataFrame(rows, content.tables["results"].schema)


@pytest.fixture
def open_report(browser):
    page = browser.new_page()

    def open_content(content):
        page.set_content(render_report(content).html)
        return page

    yield open_content
    page.close()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (FLAGGED, "Flagged, and left out of these results: wrong.avi."),
        (EXCLUDED, "Excluded on request: wrong.avi."),
        (FLAGGED | EXCLUDED, "Excluded on request: wrong.avi."),
    ],
)
def test_a_flagged_or_excluded_run_changes_no_number(
    studies, dissolution_content, values, expected
):
    runs = {
        row["source"]: (None, row["temperature_c"])
        for row in dissolution_content.tables["results"].to_dicts()
    }
    overrides = {"wrong.avi": values | {"temperature_c": 1450}}
    content = studies.create_dissolution(runs | {"wrong.avi": (None, 1550)}, overrides=overrides)
    assert get_headline(content) == f"{get_headline(dissolution_content)} {expected}"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (FLAGGED, "All runs are flagged, so there is no result."),
        (EXCLUDED, "Every file is excluded"),
    ],
)
def test_without_a_usable_run_the_headline_has_no_number(studies, values, expected):
    runs = {"a": (None, 1450), "b": (None, 1550)}
    content = studies.create_dissolution(runs, overrides=dict.fromkeys(runs, values))
    assert get_headline(content).startswith(expected)
    assert not any(map(str.isdigit, get_headline(content)))
    assert "No activation energy is given" in render_report(content).html


def test_a_copy_is_not_counted_as_a_repeat(studies):
    runs = {"Copy of a": (None, 1450), "a": (None, 1450), "b": (None, 1550)}
    overrides = {source: {"sha256": "f" * 64} for source in ("a", "Copy of a")}
    text = get_headline(studies.create_dissolution(runs, overrides=overrides))
    assert "(no interval), from 2 runs. Its error is unknown without a third run." in text
    assert "being a copy of another video: Copy of a." in text
    assert "mean of repeats" not in text


def test_runs_one_kelvin_apart_are_repeats_and_give_no_energy(studies):
    runs = dict.fromkeys("abc", (None, 1450))
    text = get_headline(studies.create_dissolution(runs, overrides={"c": {"temperature_c": 1451}}))
    assert "m²/s at 1450 °C (mean of repeats)" in text
    assert "No activation energy is given: the temperatures are only 1 K apart." in text
    assert "activation" not in get_headline(studies.create_dissolution(runs))


def test_the_energy_is_qualified_unless_k_differs_between_temperatures(studies):
    content, remark = studies.create_dissolution(), "Q includes the temperature dependence of k"
    assert remark in get_headline(content)
    assert remark in get_headline(studies.create_dissolution(k=None))
    fits = content.tables["dissolution_kinetics"]
    content.tables["dissolution_kinetics"] = fits.with_columns(k=pl.col("temperature_c") / 15000)
    assert remark not in render_report(content).html


def test_flags_are_prominent_and_mark_every_number(studies, open_report):
    content = studies.create_dissolution(
        overrides={"t1450_a.avi": FLAGGED, "t1550_b.avi": EXCLUDED}
    )
    page = open_report(content)
    assert page.locator(".headline + .flags p").inner_text() == f"t1450_a.avi\n{FLAG}"
    assert page.inner_text(".flags h2") == "1 flagged run, left out of all results above"
    assert page.locator("tr:has(.badge.flagged)").count() == 1 + 6 + 1
    assert page.locator(".chart text:text-is('FLAGGED')").count() == 2
    assert page.locator(".chart text:text-is('flagged, not fitted')").count() == 1
    assert page.locator(".remarks").first.inner_text().endswith("\nAnother note.")
    excluded = page.locator("section:has(h2:text-is('Excluded files')) td")
    assert excluded.all_inner_texts() == ["t1550_b.avi", EXCLUDED["exclude_reason"]]


def test_a_clean_study_shows_no_warning(dissolution_content):
    html = render_report(dissolution_content).html.partition("<main>")[2]
    assert not [word for word in ("flagged", "Status", "Excluded", "not steady") if word in html]


def test_both_paths_are_shown_in_the_whole_frame(studies, open_report):
    content = studies.create_dissolution({"a.avi": (None, 1500)}, overrides={"a.avi": FLAGGED})
    image = content.images[6]
    content.images[6] = replace(image, alternative_outlines=[image.outlines[0] - 80])
    thumbnail = open_report(content).locator(".thumbnail:visible")
    assert thumbnail.locator("path").count() == 2
    assert thumbnail.locator("svg").get_attribute("viewBox") == "0 0 320 240"
    assert "Dashed blue: the alternative" in thumbnail.inner_text()


def test_each_frame_has_the_scale_bar_of_its_zoom(studies, open_report):
    origins = {"clock": "ocr", "pixel_size_origin": "scale_bar"}
    content = studies.create_dissolution({"a.avi": (None, 1500)}, overrides={"a.avi": origins})
    zoom = pl.when(pl.col("frame") >= 40).then(10.0).otherwise(1.0)
    curves = content.tables["dissolution_curves"]
    content.tables["dissolution_curves"] = curves.with_columns(zoom=zoom, pixel_size_um=2 / zoom)
    page = open_report(content)
    bars = page.locator(".bar span").all_text_contents()
    assert (bars[5], bars[6]) == ("100 µm", "10 µm")
    remarks = page.inner_text(".remarks").replace("\xa0", " ")
    assert "by the clock in the image" in remarks
    assert "(scale bar): 2 µm from frame 0 and 0.2 µm from frame 40." in remarks


def test_an_unsteady_temperature_is_a_caution(studies):
    note = {"notes": "The temperature was not steady during the fit: it ranges from 1 to 2 °C."}
    html = render_report(studies.create_dissolution(overrides={"t1500_a.avi": note})).html
    assert "<li>The temperature was not steady during the fit: t1500_a.avi.</li>" in html


def test_an_excluded_still_is_in_no_size_distribution(studies):
    content = studies.create_particles(
        {"a.tif": ("a", 1.0, [10, 20, 30]), "b.tif": ("a", 1.0, [90] * 9)}
    )
    update_results(content, "b.tif", **EXCLUDED)
    assert "D50 is 20.0 µm" in get_headline(content)
    assert "3 particles in 1 image, leaving out 1 cut" in get_headline(content)
    assert "Excluded." in render_report(content).html


def test_the_flag_panel_truncates_its_sources(studies):
    content = studies.create_particles({f"{index:02}": ("a", 1.0, [9]) for index in range(23)})
    results = content.tables["results"]
    content.tables["results"] = results.with_columns(flagged=True, flags=pl.lit([FLAG]))
    panel = (
        render_report(content).html.partition('<aside class="flags">')[2].partition("</aside>")[0]
    )
    assert "<h2>23 flagged images</h2>" in panel
    assert panel.count("<b>") == 20
    assert "3 more are in results.csv." in panel
