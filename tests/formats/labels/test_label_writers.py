import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.measure import points_in_poly

from microlake.colours import PALETTE, parse_rgb
from microlake.formats.labels.labelme import write_labelme
from microlake.formats.labels.masks import (
    decode_mask,
    encode_mask,
    rasterize_polygon,
    write_indexed_png,
)
from microlake.formats.labels.reader import Target, read_labels
from microlake.formats.labels.rois import write_rois


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_mask_encoding_is_lossless(dtype):
    mask = np.random.default_rng(6).integers(0, np.iinfo(dtype).max, (9, 14), dtype)[:, ::2]
    decoded = decode_mask(encode_mask(mask))
    assert decoded.dtype == dtype
    assert np.array_equal(decoded, mask)


def test_phase_map_keeps_its_indices_and_pixel_size(tmp_path):
    write_indexed_png(tmp_path / "a.png", np.array([[0, 1, 255]], np.uint8), pixel_size_um=0.5)
    with Image.open(tmp_path / "a.png") as image:
        assert (image.mode, np.array(image).tolist()) == ("P", [[0, 1, 255]])
        assert image.convert("RGB").getpixel((1, 0)) == parse_rgb(PALETTE[1])
        assert 25400 / image.info["dpi"][0] == pytest.approx(0.5)
    write_indexed_png(tmp_path / "a.png", np.ones((20, 30), np.uint8), pixel_size_um=1e-5)
    with Image.open(tmp_path / "a.png") as image:
        assert "dpi" not in image.info


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.integers(0, 10_000), st.integers(3, 12))
def test_rasterization_selects_pixels_whose_centres_are_inside(seed, vertex_count):
    points = np.random.default_rng(seed).uniform(-10, 40, (vertex_count, 2))
    centres = np.indices((20, 31))[::-1].reshape(2, -1).T + 0.5
    assert np.array_equal(
        rasterize_polygon(points, (20, 31)).ravel(), points_in_poly(centres, points)
    )


def test_disc_area_round_trips_through_imagej_rois(tmp_path):
    angles = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    disc = np.column_stack([25.3 + 10 * np.cos(angles), 14.6 + 10 * np.sin(angles)])
    write_rois(tmp_path / "x", [(0, disc), (37, disc), (37, disc + np.array([30, 0]))])
    files, targets = {"labels/a.zip": tmp_path / "x"}, {"a.avi": Target(30, 70, 40)}
    areas = {label.frame: label.mask.sum() for label in read_labels(files, targets, None, None)}
    assert areas == pytest.approx({0: np.pi * 100, 37: np.pi * 200}, rel=0.01)


def test_phase_map_round_trips_through_labelme_polygons(tmp_path):
    smooth_noise = gaussian_filter(np.random.default_rng(7).normal(size=(150, 220)), 6)
    phase_map = np.digitize(smooth_noise, np.quantile(smooth_noise, [0.3, 0.7])).astype(np.uint8)
    phase_map[60:80, 90:130] = 255
    write_labelme(tmp_path / "x", "a.png", phase_map, ["a", "b", "c"])
    files, targets = {"labels/a.json": tmp_path / "x"}, {"a.png": Target(150, 220, None)}
    (label,) = read_labels(files, targets, ["a", "b", "c"], None)
    assert np.mean(label.mask == phase_map) > 0.98
    assert np.all(label.mask[60:80, 90:130] == 255)


def test_labelme_draft_embeds_its_image(tmp_path):
    (tmp_path / "a.png").write_bytes(b"image")
    write_labelme(tmp_path / "a.json", "a.png", np.zeros((9, 9), np.uint8), ["a", "b"])
    assert '"imageData": "aW1hZ2U="' in (tmp_path / "a.json").read_text()
