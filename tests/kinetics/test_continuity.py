import numpy as np
import pytest

from microlake.kinetics.continuity import is_continuous

TIME = np.arange(80.0)


def simulate_diameters(time, seed, noise=0.01):
    scatter = np.random.default_rng(seed).normal(1, noise, len(time))
    return 100 * np.sqrt(1 - time / 120) * scatter


@pytest.mark.parametrize("noise", [0.002, 0.01, 0.05])
def test_noisy_curve_is_continuous(noise):
    for seed in range(50):
        assert is_continuous(TIME, simulate_diameters(TIME, seed, noise), 40, is_gap_known=False)


def test_unrecorded_pause_is_discontinuous():
    for seed in range(50):
        diameter_px = simulate_diameters(TIME + 12 * (TIME >= 40), seed)
        assert not is_continuous(TIME, diameter_px, 40, is_gap_known=False)


def test_new_particle_is_discontinuous_after_known_gap():
    diameter_px = simulate_diameters(np.tile(2 * TIME[:40], 2), 0)
    assert not is_continuous(TIME, diameter_px, 40, is_gap_known=True)


def test_part_without_particle_is_continuous():
    diameter_px = np.where(TIME < 40, simulate_diameters(TIME, 0), np.nan)
    assert is_continuous(TIME, diameter_px, 40, is_gap_known=False)
