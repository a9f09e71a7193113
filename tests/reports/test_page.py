import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

from microlake.reports.blocks import Column, Section, build_table
from microlake.reports.content import ModelSummary, ReportLayout
from microlake.reports.page import render_report
from microlake_lake.tables import bronze, gold

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SPECIAL_NAME = "<b>x</b> $x$ </script></style>\"'{{7*7}} µ"
FIELDS = {"heat 7": [12, 18, 15, 22, 9, 14, 17, 20]}
ONE_VIDEO = {"a.avi": (None, None)}


def render_text(content):
    """Validate the figures of `content`, and return its page without markup."""
    report = render_report(content)
    for name, svg in report.figures.items():
        assert re.fullmatch(r"[a-z0-9-]+\.svg", name)
        assert ElementTree.fromstring(svg).tag == "{http://www.w3.org/2000/svg}svg"
        assert not re.search(r'[ML "](nan|inf)\b', svg)
    text = " ".join(re.sub("<[^>]*>", " ", report.html.partition("<main>")[2]).split())
    assert not re.search(r"\b(None|nan)\b", text)
    return text


@pytest.fixture
def open_report(browser, tmp_path):
    """A function that opens a report, which must make no request and log no error."""
    page, events = browser.new_page(viewport={"width": 1000, "height": 800}), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(str(error)))
    path = tmp_path / "report.html"

    def open_page(content):
        path.write_text(render_report(content).html, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert {event for event in events if not event.startswith(("data:", "blob:"))} == {
        path.as_uri()
    }


def test_the_dissolution_page_has_its_parts_in_order(dissolution_content):
    text = render_text(dissolution_content)
    parts = [
        "The diffusivity is",
        "starter model has not been checked",
        "Time since passing 300 µm (s)",
        "Diffusivity (10⁻¹⁰ m²/s)",
        "Residual (µm)",
        "3 uncertain frames, not fitted: 7–8 and 20.",
        "No file was rejected.",
        "0123456789abcdef",
    ]
    assert re.search(".*".join(map(re.escape, parts)), text)
    assert render_report(dissolution_content) == render_report(dissolution_content)


@pytest.mark.parametrize(
    ("options", "present", "absent"),
    [
        ({"pixel_size_um": None}, ["Residual (px)", "needs a pixel size"], "(µm)"),
        ({"is_timed": False}, ["Frame (no time base)", "No time base"], "(s)"),
        ({"k": None}, ["Product kD (m²/s)", "depends on k"], "Diffusivity (m²/s)"),
    ],
)
def test_an_uncalibrated_video_keeps_its_own_units(studies, options, present, absent):
    text = render_text(studies.create_dissolution(ONE_VIDEO, **options))
    assert all(phrase in text for phrase in present)
    assert absent not in text


def test_time_stamps_give_a_caution_with_the_implied_duration(studies):
    content = studies.create_dissolution(ONE_VIDEO)
    stamped = content.tables["results"].with_columns(clock=pl.lit("timestamps"), duration_s=3.2)
    content.tables["results"] = stamped
    assert "imply a length of 3.20 s. If that is only a playback rate" in render_text(content)


def test_each_series_has_its_own_figures(studies):
    runs = {
        f"{series}{temperature_c}": (series, temperature_c)
        for series in ("A", None)
        for temperature_c in (1450, 1550)
    }
    names = [name[3:] for name in render_report(studies.create_dissolution(runs)).figures]
    assert names[:4] == ["curves.svg", "curves-a.svg", "arrhenius.svg", "arrhenius-a.svg"]


def test_a_particle_below_the_alignment_level_is_named(dissolution_content):
    assert "do not fall that far: t1450_a.avi" in render_text(
        replace(dissolution_content, align_um=900)
    )


def test_agreement_and_held_out_scores_are_shown(dissolution_content):
    pairs = [
        {"origin": "label", "manual_diameter_um": 100.0 * index, "relative_error": error}
        for index, error in enumerate([0.01, -0.02, 0.04], 1)
    ]
    model = ModelSummary(
        "m", "3", False, False, "Whole videos.", {"dice": 0.9, "diameter_error": 0.012}
    )
    tables = dissolution_content.tables | {"agreement": gold.AGREEMENT.from_rows(pairs)}
    text = render_text(replace(dissolution_content, tables=tables, model=model))
    assert "Dice Mean diameter error 0.900 1.2%" in text
    assert "mean difference is +1.0%, and the median absolute difference is 2.0%" in text
    assert "diameters are off by 1.2% on average" in text
    assert "starter" not in text


def test_a_long_video_makes_a_small_page(studies):
    assert (
        len(render_report(studies.create_dissolution(ONE_VIDEO, frame_count=14_000)).html) < 200_000
    )


def test_two_thousand_stills_make_a_small_page_that_reports_its_truncation(studies):
    sizes = np.random.default_rng(0).lognormal(3, 0.8, (2000, 5)).tolist()
    particles = studies.create_particles(
        {f"{index}.tif": (f"s{index % 9}", 1.0, sizes[index]) for index in range(2000)}
    )
    fields = studies.create_microstructure(
        {f"s{index}": [1, 2, 3, 4, 5] for index in range(400)}, max_percent=9
    )
    for content in (particles, fields):
        text = render_text(content)
        assert "of 2,000 images are shown" in text
        assert "The first 200 of 2,000 rows" in text
        assert len(render_report(content).html) < 600_000


def test_empty_tables_and_no_detections(studies):
    videos, stills = (
        studies.create_dissolution(ONE_VIDEO),
        studies.create_particles({"a.tif": ("a", None, [])}),
    )
    assert "leaving out 1 cut" in render_text(stills)
    for content in (videos, stills, studies.create_microstructure(FIELDS)):
        empty = {name: table.clear() for name, table in content.tables.items()}
        assert "No file could be measured." in render_text(
            replace(content, tables=empty, images=[])
        )
    stills.tables["particles"] = stills.tables["particles"].clear()
    assert "No particle was found in 1 image." in render_text(stills)
    missing = videos.tables["dissolution_curves"].with_columns(
        pl.col("^diameter.*$") * None, status=pl.lit("missing")
    )
    tables = {name: table.clear() for name, table in videos.tables.items() if name != "results"}
    tables = videos.tables | tables | {"dissolution_curves": missing}
    assert "No particle was found in 1 video." in render_text(replace(videos, tables=tables))


def test_control_characters_leave_the_figures_readable(studies):
    assert "a\ufffdb" in render_text(studies.create_particles({"a.tif": ("a\x01b", 1.0, [3, 4])}))


@pytest.mark.parametrize("analysis", ["dissolution", "particles", "microstructure"])
def test_users_text_stays_text_and_the_page_fits_its_width(studies, open_report, analysis):
    content = {
        "dissolution": lambda: studies.create_dissolution(
            {SPECIAL_NAME * 3: (SPECIAL_NAME, 1450), "b": (SPECIAL_NAME, 1500)}
        ),
        "particles": lambda: studies.create_particles(
            {SPECIAL_NAME: (SPECIAL_NAME, 1.0, [9, 20]), "b": ("b", 1.0, [8])}
        ),
        "microstructure": lambda: studies.create_microstructure(
            {SPECIAL_NAME: [1, 2]}, ["a", SPECIAL_NAME], max_percent=9
        ),
    }[analysis]()
    content.tables["rejects"] = bronze.REJECTS.from_rows(
        [{"source": SPECIAL_NAME, "reason": "x" * 300}]
    )
    content = replace(
        content, study=SPECIAL_NAME, notes=[SPECIAL_NAME], provenance={SPECIAL_NAME: SPECIAL_NAME}
    )
    render_text(content)
    page = open_report(content)
    assert page.inner_text("h1") == page.inner_text("dd") == SPECIAL_NAME
    assert page.locator("script").count() == page.locator("style").count() == 1
    assert page.locator("b:text-is('x')").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 1000


def test_the_slider_steps_through_the_frames(dissolution_content, open_report):
    video = open_report(dissolution_content).locator(".video").first
    assert video.locator(".thumbnail:visible b").inner_text() == "Frame 0, 0 s"
    video.get_by_label("Sampled frame").fill("11")
    assert re.match(
        r"Frame 79, .*dissolved",
        video.locator(".thumbnail:visible").inner_text().partition("µm")[2].strip(),
        re.S,
    )


def test_a_figure_can_be_saved_from_the_page(dissolution_content, open_report):
    page = open_report(dissolution_content)
    with page.expect_download() as download:
        page.get_by_role("link", name="SVG").first.click()
    assert download.value.suggested_filename == "01-curves.svg"
    assert ElementTree.parse(download.value.path()).getroot().get("width") == "720"


def test_overlays_switch_off_and_the_print_has_signature_lines(studies, open_report):
    page = open_report(studies.create_microstructure(FIELDS, max_percent=20))
    assert page.inner_text(".headline .badge") == "PASS"
    image, excluded = (
        page.locator(selector).first.bounding_box() for selector in (".layers", ".excluded rect")
    )
    assert (excluded["y"] - image["y"]) / image["height"] == pytest.approx(210 / 240, abs=0.01)
    assert page.locator("img.overlay:visible").count() == 4
    page.get_by_label("Show overlays").uncheck()
    assert page.locator(".overlay:visible").count() == 0
    page.emulate_media(media="print")
    assert page.locator("input:visible").count() == 0
    assert page.get_by_text("Approved by").is_visible()
    assert 2 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 4


def test_inlined_figures_equal_their_files_and_refer_only_to_unique_ids(dissolution_content):
    report = render_report(dissolution_content)
    assert all(svg in report.html for svg in report.figures.values())
    ids = re.findall(r' id="([^"]*)"', report.html)
    assert len(ids) == len(set(ids))
    for svg in report.figures.values():
        references = re.findall(r'(?:href="|url\()([^")]*)', svg)
        assert references
        assert all(f'id="{reference.removeprefix("#")}"' in svg for reference in references)


def test_a_layout_with_only_required_fields_renders_a_complete_page(studies, open_report):
    def build_sections(content):
        columns = [Column("Image", "source", "name"), Column("Grains", "grain_count")]
        rows = content.tables["grains"].to_dicts()
        return [Section("Grain counts", [build_table(columns, rows, "grains.csv")])]

    layout = ReportLayout("Grain report", "micrograph", lambda _: ["42 grains."], build_sections)
    content = studies.create_particles({"a.tif": ("a", 1.0, [])})
    tables = {
        "results": content.tables["results"].with_columns(flagged=True, flags=pl.lit(["Blurred."])),
        "rejects": content.tables["rejects"],
        "grains": pl.DataFrame({"source": ["a.tif"], "grain_count": [42]}),
    }
    content = replace(content, layout=layout, tables=tables, images=[])
    assert "1 micrograph, measured with the starter model" in render_text(content)
    page = open_report(content)
    assert page.inner_text(".headline") == "42 grains."
    assert page.locator("section").first.locator("td").all_inner_texts() == ["a.tif", "42"]
    assert page.locator("h2").all_inner_texts() == [
        "1 flagged micrograph",
        "Before you use these results",
        "Grain counts",
        "The model and its error",
        "Rejected files",
        "To reproduce this result",
    ]
