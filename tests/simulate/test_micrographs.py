import numpy as np
import pytest

from microlake.simulate.micrographs import (
    simulate_grey_level_micrograph,
    simulate_micrograph,
    simulate_tinted_micrograph,
)


@pytest.mark.parametrize("fraction", [0, 0.03, 0.5, 1])
def test_phase_map_has_the_requested_fraction(fraction):
    image, phases = simulate_micrograph((100, 150), fraction, seed=1)
    assert image.shape == phases.shape == (100, 150)
    assert image.dtype == phases.dtype == np.uint8
    assert (phases == 1).sum() == round(fraction * phases.size)
    assert phases.max() <= 1


def test_phases_differ_in_variance_but_not_in_mean():
    image, phases = simulate_micrograph((200, 300), 0.4, seed=2)
    mottled, laths = image[phases == 0], image[phases == 1]
    assert abs(mottled.mean() - laths.mean()) < 3
    assert laths.std() > 1.5 * mottled.std()


def test_micrograph_is_determined_by_the_seed():
    first, repeated, other = (simulate_micrograph((40, 60), 0.3, seed)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_fraction_above_one_raises():
    with pytest.raises(ValueError, match="from 0 to 1"):
        simulate_micrograph((40, 60), 30, seed=0)


def test_grey_level_phases_differ_only_by_a_gain():
    image, phases = simulate_grey_level_micrograph((200, 300), 0.4, seed=2)
    bright, dark = image[phases == 0], image[phases == 1]
    assert phases.mean() == 0.4
    assert dark.mean() / bright.mean() == pytest.approx(0.65, abs=0.03)
    assert dark.std() / dark.mean() == pytest.approx(bright.std() / bright.mean(), rel=0.2)


def test_tinted_phases_differ_in_colour_but_not_in_luma():
    image, phases = simulate_tinted_micrograph((200, 300), 0.4, seed=2)
    luma = image @ [0.299, 0.587, 0.114]
    assert luma[phases == 0].mean() == pytest.approx(luma[phases == 1].mean(), abs=2)
    assert luma[phases == 0].std() == pytest.approx(luma[phases == 1].std(), rel=0.1)
    assert ((image[..., 2] > image[..., 0]) == phases).mean() > 0.99
