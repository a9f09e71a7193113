"""These tests fail if Keras stops calling the methods that `KernelMuon` overrides."""

import keras
import numpy as np
import pytest

from microlake.particles.training.fitting import KernelMuon


def apply_first_step(optimizer, shape):
    """Return a random gradient of `shape`, and the update that `optimizer` makes from it."""
    variable = keras.Variable(np.zeros(shape, np.float32))
    gradient = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    optimizer.apply([keras.ops.convert_to_tensor(gradient)], [variable])
    return gradient, variable.numpy()


def test_wide_kernel_gets_the_muon_update_of_its_flattened_matrix():
    _, kernel_update = apply_first_step(KernelMuon(0.01), (3, 3, 8, 16))
    _, matrix_update = apply_first_step(keras.optimizers.Muon(0.01), (72, 16))
    np.testing.assert_allclose(kernel_update.reshape(72, 16), matrix_update, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("shape", [(3, 3, 4, 16), (16,)])
def test_narrow_kernel_and_bias_get_the_adam_update(shape):
    gradient, update = apply_first_step(KernelMuon(0.01), shape)
    np.testing.assert_allclose(update, -0.01 * np.sign(gradient), rtol=0.01)
