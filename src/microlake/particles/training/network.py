"""The attention U-Net, defined once, in Keras. Importing this module loads TensorFlow."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import keras
from keras import KerasTensor, layers

from microlake.errors import MicrolakeError
from microlake.particles.recipe import ParticleRecipe
from microlake.particles.tracking.locator import CHANNEL_COUNT

# The paper does not give its dropout rate.
_PAPER_DROPOUT = 0.1
# Particle pixels are rare. Without this prior, many ReLUs would die in the first steps.
_PRIOR_BIAS = keras.initializers.Constant(-3)


def build_network(recipe: ParticleRecipe) -> keras.Model:
    """Map images (n, rows, columns, channels) to logits. Sides are multiples of 2**depth.

    The paper's networks map one intensity channel to one mask. The compact one maps the four
    channels of `compute_channels` to the particles and their cores.
    """
    with _prepare_keras(recipe.seed):
        if recipe.method != "default":
            widths = [recipe.width * 2**level for level in range(recipe.depth + 1)]
            inputs = keras.Input((None, None, 1))
            x = _add_unet(inputs, widths, recipe.method == "atunet", _PAPER_DROPOUT)
            return keras.Model(inputs, layers.Conv2D(1, 1, bias_initializer=_PRIOR_BIAS)(x))
        # A strided stem and a transposed head replace the costly full-resolution level.
        inputs = keras.Input((None, None, 4))
        x = layers.Conv2D(recipe.width, 4, strides=2, padding="same", activation="relu")(inputs)
        x = _add_unet(x, [recipe.width * (level + 1) for level in range(recipe.depth)])
        return keras.Model(inputs, layers.Conv2DTranspose(2, 2, strides=2)(x))


def build_locator(seed: int) -> keras.Model:
    """Map the output of `Background.build_input` to centre and size logits, at stride 4."""
    with _prepare_keras(seed):
        x = inputs = keras.Input((None, None, CHANNEL_COUNT))
        for width in (16, 24):
            x = layers.Conv2D(width, 4, strides=2, padding="same", activation="relu")(x)
        x = _add_unet(x, [24, 32, 48, 64])
        return keras.Model(inputs, layers.Conv2D(2, 1, bias_initializer=_PRIOR_BIAS)(x))


@contextmanager
def use_dtype_policy(name: str) -> Iterator[None]:
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous_policy)


@contextmanager
def _prepare_keras(seed: int) -> Iterator[None]:
    """Check the backend, and temporarily seed `random`, from which new layers draw their seeds."""
    if (backend := keras.config.backend()) != "tensorflow":
        raise MicrolakeError(
            f"Keras was imported with the {backend} backend, but training needs TensorFlow."
            " Set KERAS_BACKEND=tensorflow before importing Keras, or train in another process."
        )
    previous_state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(previous_state)


def _add_unet(
    x: KerasTensor, widths: list[int], has_attention: bool = True, dropout: float = 0
) -> KerasTensor:
    skips = []
    for width in widths[:-1]:
        skips.append(_add_conv_block(x, width, dropout))
        x = layers.MaxPooling2D()(skips[-1])
    x = _add_conv_block(x, widths[-1], dropout)
    for skip in reversed(skips):
        upsampled = layers.Conv2DTranspose(skip.shape[-1], 2, strides=2)(x)
        gated = _add_attention_gate(skip, x) if has_attention else skip
        x = _add_conv_block(layers.Concatenate()([upsampled, gated]), skip.shape[-1], dropout)
    return x


def _add_conv_block(x: KerasTensor, width: int, dropout: float) -> KerasTensor:
    options = {"padding": "same", "activation": "relu", "kernel_initializer": "he_normal"}
    x = layers.Conv2D(width, 3, **options)(x)
    x = layers.Dropout(dropout)(x) if dropout else x
    return layers.Conv2D(width, 3, **options)(x)


def _add_attention_gate(skip: KerasTensor, coarse: KerasTensor) -> KerasTensor:
    """Weight `skip` by additive attention, with `coarse` as the gating signal."""
    # The stride is a separate layer: oneDNN crashes on narrow strided 1 x 1 convolutions.
    strided = layers.Conv2D(skip.shape[-1], 1)(layers.AveragePooling2D(1, strides=2)(skip))
    summed = layers.Add()([strided, layers.Conv2D(skip.shape[-1], 1)(coarse)])
    attention = layers.Conv2D(1, 1, activation="sigmoid")(layers.ReLU()(summed))
    return layers.Multiply()([skip, layers.UpSampling2D()(attention)])
