import numpy as np
import pytest

from microlake.microstructure.texture.augmentation import apply_symmetry, invert_symmetry


def test_eight_symmetries_are_distinct_and_start_with_the_identity():
    square = np.arange(4).reshape(2, 2)
    results = [apply_symmetry(square, index).tobytes() for index in range(8)]
    assert len(set(results)) == 8
    assert results[0] == square.tobytes()


@pytest.mark.parametrize("index", range(8))
def test_inversion_restores_a_plane_with_channels(index):
    plane = np.arange(30).reshape(3, 5, 2)
    np.testing.assert_array_equal(invert_symmetry(apply_symmetry(plane, index), index), plane)
