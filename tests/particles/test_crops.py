import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from microlake.particles.crops import Window, compute_channels, extract_crop


@settings(derandomize=True, max_examples=25, deadline=None)
@given(x=st.floats(210, 290), y=st.floats(190, 210), side=st.floats(10, 370))
def test_crop_is_centred_on_its_window(x, y, side):
    rows, columns = np.indices((400, 500), np.float32) + 0.5
    x_crop, y_crop = (extract_crop(ramp, Window(x, y, side), 32) for ramp in (columns, rows))
    assert (x_crop.mean(), y_crop.mean()) == pytest.approx((x, y), abs=0.03)
    assert x_crop[0, -1] - x_crop[0, 0] == pytest.approx(side * 31 / 32, abs=0.05)


def test_input_channels_are_invariant_to_gain_and_offset(disc_image):
    image = disc_image((64, 64), [(30, 30, 30)]).astype(np.float32)
    np.testing.assert_allclose(
        compute_channels(image, True, False),
        compute_channels(image / 4000 + 0.01, True, False),
        atol=2e-3,
    )
