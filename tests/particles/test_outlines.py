import cv2
import numpy as np
import pytest

from microlake.formats.labels.masks import rasterize_polygon
from microlake.particles.outlines import Patch, compute_equivalent_diameter, trace_outline


def test_disc_is_measured_in_imagej_coordinates(disc_image):
    coverage = disc_image(
        (50, 70), [(30.5, 22, 30)], background=0, foreground=255, noise=0
    ) / np.float32(255)
    outline = trace_outline(Patch(coverage, left=100, top=10, scale=2), 1, False)
    assert compute_equivalent_diameter(outline.area_px) == pytest.approx(60, abs=0.05)
    assert (outline.centre_x_px, outline.centre_y_px) == pytest.approx((161, 54), abs=0.05)
    assert outline.perimeter_px == pytest.approx(60 * np.pi, rel=0.01)
    assert min(outline.circularity, outline.solidity, 1 / outline.aspect_ratio) > 0.98
    assert cv2.contourArea(outline.points) == pytest.approx(outline.area_px, rel=1e-4)
    assert rasterize_polygon(outline.points, (100, 200)).sum() == pytest.approx(
        outline.area_px, rel=0.01
    )


def test_shape_descriptors_of_a_rectangle_and_an_l_shape():
    coverage = np.zeros((80, 80), np.float32)
    coverage[10:30, 10:70] = 1
    bar = trace_outline(Patch(coverage, 0, 0), 1, False)
    assert (bar.aspect_ratio, bar.circularity) == pytest.approx((3, 3 * np.pi / 16), rel=0.08)
    coverage[10:70, 10:30] = 1
    assert trace_outline(Patch(coverage, 0, 0), 1, False).solidity == pytest.approx(5 / 7, abs=0.02)


@pytest.mark.parametrize("size", [(1, 1), (1, 90), (200, 1)])
def test_single_pixel_and_line_have_finite_shape_descriptors(size):
    outline = trace_outline(Patch(np.pad(np.ones(size, np.float32), 1), 0, 0), 1, False)
    assert outline.area_px == np.prod(size)
    assert np.isfinite([outline.aspect_ratio, outline.solidity, outline.circularity]).all()
