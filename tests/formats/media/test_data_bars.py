import io

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from microlake.arrays import scale_to_unit_range
from microlake.formats.media.data_bars import find_overlays
from microlake.formats.media.registry import open_media

_NOISE = gaussian_filter(np.random.default_rng(4).normal(size=(400, 560)), 1.2)
FIELD = np.clip(140 + 35 * _NOISE / _NOISE.std(), 0, 255).astype(np.uint8)


def compress_image(image, quality):
    if not quality:
        return np.array(image)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return np.array(Image.open(file))


@pytest.mark.parametrize("quality", [None, 85])
@pytest.mark.parametrize(
    ("background", "text"), [(0, "SE 15.0 kV x2000"), (255, "EHT = 5 kV"), (0, "")]
)
@pytest.mark.parametrize("bar_rows", [59, 120])
def test_undeclared_data_bar_is_detected(bar_rows, background, text, quality):
    image = Image.fromarray(
        np.pad(FIELD[:397], ((0, bar_rows), (0, 0)), constant_values=background)
    )
    ImageDraw.Draw(image).text((10, 410), text, fill=255 - background, font_size=20)
    pixels = compress_image(image, quality)
    assert find_overlays(pixels, 0) == [(397, 0, 397 + bar_rows, 560)]
    assert find_overlays(scale_to_unit_range(pixels) / 4, 0) == [(397, 0, 397 + bar_rows, 560)]
    assert find_overlays(pixels[::-1], 0) == ([(0, 0, bar_rows, 560)] if text else [])


def test_declared_data_bar_is_used():
    assert find_overlays(FIELD, 29) == [(371, 0, 400, 560)]


@pytest.mark.parametrize("quality", [None, 85])
@pytest.mark.parametrize(("colour", "panel_colour"), [(255, None), (0, None), (0, 255), (255, 0)])
def test_scale_bar_is_excluded_with_its_caption(colour, panel_colour, quality):
    image = Image.fromarray(FIELD.copy())
    draw = ImageDraw.Draw(image)
    if panel_colour is not None:
        draw.rectangle((410, 335, 540, 385), fill=panel_colour)
    draw.rectangle((420, 370, 529, 375), fill=colour)
    draw.text((445, 342), "20 um", fill=colour, font_size=20)
    ((top, left, bottom, right),) = find_overlays(compress_image(image, quality), 0)
    is_uncovered = np.array(image) != FIELD
    is_uncovered[top:bottom, left:right] = False
    assert not is_uncovered.any()
    assert (bottom - top) * (right - left) < 0.05 * FIELD.size
    assert find_overlays(compress_image(image, quality).T, 0) == [(left, top, right, bottom)]


def test_specimen_has_no_false_positives():
    y, x = np.indices(FIELD.shape)
    disc = np.hypot(y - 200, x - 280) < 150
    layers = np.where(y < 300, 200, 60).astype(np.uint8)
    lamellae = np.where((y % 12 < 4) & (x % 140 < 100), 255, FIELD)
    for pixels in (FIELD, FIELD * disc, disc * np.uint8(200), layers, lamellae, FIELD[:5, :7]):
        assert find_overlays(pixels, 0) == find_overlays(pixels.T, 0) == []


def read_still(path):
    return open_media([path], path.name).read_still()


@pytest.mark.parametrize(
    ("name", "top"),
    [
        ("FEI-Helios-Ebeam-8bits.tif", 442),
        ("tescan_example_sem1.tif", 768),
        ("test_tiff_Zeiss_SEM_512pix.tif", 350),
    ],
)
def test_real_data_bars_are_detected_without_tags(name, top, shared_data):
    pixels = read_still(shared_data / "formats" / "images" / name)
    assert find_overlays(pixels, 0) == [(top, 0, *pixels.shape)]


def test_real_studies_have_no_overlays_except_scale_bars(shared_data):
    for path in shared_data.glob("*/study/*.png"):
        boxes = find_overlays(read_still(path), 0)
        if path.parts[-3] == "bainite":
            assert boxes == [pytest.approx((1076, 1289, 1166, 1553), abs=3)]
        else:
            assert boxes == [], path.name


@pytest.mark.parametrize("quality", [None, 85])
@pytest.mark.parametrize(("background", "opacity"), [(0, 0.4), (0, 0.7), (255, 0.5), (0, 1)])
def test_data_bar_is_detected_at_any_edge_and_opacity(background, opacity, quality):
    pixels = FIELD.copy()
    pixels[341:] = (1 - opacity) * pixels[341:] + opacity * background
    image = Image.fromarray(pixels)
    ImageDraw.Draw(image).text((10, 360), "SE 15.0 kV x2000", fill=255 - background, font_size=20)
    pixels = compress_image(image, quality)
    assert find_overlays(pixels, 0) == [(341, 0, 400, 560)]
    assert find_overlays(pixels[::-1], 0) == [(0, 0, 59, 560)]
    assert find_overlays(pixels.T, 0) == [(0, 341, 560, 400)]
    assert find_overlays(pixels[::-1].T, 0) == [(0, 0, 560, 59)]


def test_brightness_step_without_text_is_not_a_data_bar():
    assert find_overlays(np.vstack([FIELD[:300], FIELD[300:] // 2]), 0) == []
