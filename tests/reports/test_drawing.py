import numpy as np
import pytest

from microlake.colours import PALETTE, parse_rgb
from microlake.reports.drawing import draw_annotations
from microlake.reports.images import AnnotatedImage

IMAGE = np.full((60, 200), 100, np.uint8)


def test_an_outline_runs_through_the_centres_of_its_pixels():
    outline = np.array([[120.5, 10.5], [150.5, 10.5], [150.5, 40.5], [120.5, 40.5]])
    delta = np.abs(
        draw_annotations(AnnotatedImage("a", 0, IMAGE, [outline])).astype(int) - 100
    ).sum(axis=2)
    assert np.average(np.arange(200)[:135], weights=delta[25, :135]) == pytest.approx(120, abs=0.2)
    assert np.average(np.arange(60)[25:], weights=delta[25:, 135]) == pytest.approx(40, abs=0.2)
    assert (IMAGE == 100).all()


def test_phases_have_the_palette_colours():
    phase_map = np.zeros(IMAGE.shape, np.uint8)
    phase_map[:, 100:] = 1
    canvas = draw_annotations(AnnotatedImage("a", None, IMAGE, phase_map=phase_map))
    for column, colour in ((50, PALETTE[0]), (150, PALETTE[1])):
        assert canvas[30, column] == pytest.approx(60 + 0.4 * np.array(parse_rgb(colour)), abs=1)


def test_a_long_caption_fits_the_image():
    canvas = draw_annotations(
        AnnotatedImage("a", 0, IMAGE), "Prüfung 1450°C, frame 120, 480 s, 312 µm"
    )
    assert canvas[:20].max() > 150
    assert (canvas[:, -1] == 100).all()


def test_a_dim_float_image_is_stretched():
    image = np.tile(np.linspace(0, 1 / 16, 200, dtype=np.float32), (60, 1))
    canvas = draw_annotations(AnnotatedImage("a", 0, image))
    assert (canvas.dtype, canvas.shape, canvas.min(), canvas.max()) == (
        np.uint8,
        (60, 200, 3),
        0,
        255,
    )
