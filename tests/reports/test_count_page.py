"""The counting page, in a browser."""

import numpy as np
import polars as pl
from PIL import Image

from microlake.formats.labels.points import CountedImage, read_points
from microlake.reports.counting import render_count_page, restore_colour

PHASES = ["ferrite", '-<b>δ</b>, "</script>']
FILE = "-a #1, 5%.png"


def test_page_shows_each_pixel_and_saves_a_readable_table(browser, tmp_path):
    image = np.zeros((40, 60), np.uint8)
    image[7, 50] = 255
    Image.fromarray(image).save(tmp_path / FILE)
    table = pl.DataFrame(
        {"point": [1, 2, 3, 4], "file": FILE, "x_px": [1, 50, 49, 3], "y_px": 7}
        | {"phase": ["none", None, None, None], "weight": 1.5, "batch_end": 4, "image": "sha-1"}
    )
    html = render_count_page("steel", table, {"sha-1": FILE}, PHASES, "none")
    (tmp_path / "count.html").write_text(html, encoding="utf-8")
    page = browser.new_page()
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto((tmp_path / "count.html").as_uri())
    for key, is_bright in (("2", True), ("1", False)):
        page.wait_for_function("isDrawn")
        page.locator("#detail").screenshot(path=tmp_path / "view.png")
        view = np.array(Image.open(tmp_path / "view.png").convert("L"))
        assert (view[len(view) // 2, view.shape[1] // 2] > 128) == is_bright
        page.keyboard.press(key)
    page.reload()
    assert page.inner_text("#status") == f"Point 4 in {FILE}. 2 of 3 answered."
    with page.expect_download() as download:
        page.click("#save")
    images = {FILE: CountedImage("1", 40, 60)}
    points = read_points(download.value.path(), "points.csv", images, PHASES)
    assert [point.answer for point in points] == ["none", PHASES[1], "ferrite", None]
    assert {(point.source, point.weight) for point in points} == {(FILE, 1.5)}


def test_colour_is_restored_from_chroma():
    rgb = np.array([[[180, 120, 70], [70, 130, 190]]], np.uint8)
    chroma = (rgb[..., [0, 2]].astype(float) - rgb[..., [1]]) / rgb.sum(axis=2, keepdims=True)
    restored = restore_colour(np.array(Image.fromarray(rgb).convert("L")), chroma)
    assert np.abs(restored.astype(int) - rgb).max() <= 6
