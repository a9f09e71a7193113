from functools import partial

import numpy as np
import pytest

from microlake.particles.model import load_model
from microlake.particles.recipe import STARTER_DIRECTORY


def render_discs(shape, circles, background=60, foreground=190, noise=3, seed=0):
    """Return a uint8 image of anti-aliased `circles`, each as (x, y, diameter) in pixels."""
    rows, columns = np.indices(shape) + 0.5
    coverage = np.zeros(shape)
    for x, y, diameter_px in circles:
        depth_px = diameter_px / 2 - np.hypot(columns - x, rows - y)
        coverage = np.maximum(coverage, np.clip(depth_px + 0.5, 0, 1) * (diameter_px > 0))
    image = background + (foreground - background) * coverage
    image += np.random.default_rng(seed).normal(0, noise, shape)
    return image.clip(0, 255).round().astype(np.uint8)


@pytest.fixture(scope="session")
def starter():
    return load_model(STARTER_DIRECTORY)


@pytest.fixture(scope="session")
def disc_image():
    return render_discs


@pytest.fixture(scope="session")
def disc_mask():
    return partial(render_discs, background=0, foreground=1, noise=0)
