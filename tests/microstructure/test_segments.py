import numpy as np
import pytest

from microlake.microstructure.paper.search import GRIDS
from microlake.microstructure.segments import rebin_histograms


@pytest.mark.parametrize("bin_count", GRIDS["tree"]["bins"])
def test_rebinning_matches_the_histogram_of_the_pixels(bin_count):
    levels = np.random.default_rng(0).integers(256, size=2000)
    actual = rebin_histograms(np.bincount(levels, minlength=256)[None], bin_count)[0]
    assert np.array_equal(actual, np.histogram(levels, bin_count, (0, 256))[0])
