"""Training loops: Muon, and the paper's schedule. Importing this module loads TensorFlow."""

import math
from collections.abc import Iterator, Sequence

import cv2
import keras
import numpy as np
from keras import ops
from numpy.random import Generator
from tensorflow import Tensor

from microlake.arrays import UNLABELLED, ProgressCallback
from microlake.evaluation import Example
from microlake.particles.crops import Image, Window, extract_crop
from microlake.particles.recipe import ParticleRecipe
from microlake.particles.training.augmentation import draw_transform
from microlake.particles.training.samples import Batch, Sample
from microlake.particles.whole_image import preprocess_image

_FIRST_STAGE_FRACTION = 0.3
_PATCH_PX = 96


class KernelMuon(keras.optimizers.Muon):  # type: ignore[misc]
    """Muon (orthogonalized momentum) for convolution kernels. Keras applies it to matrices only."""

    # Keras has no public way to opt a variable in. A test fails if it stops calling this method.
    def _should_use_adamw(self, variable: keras.Variable) -> bool:
        return len(variable.shape) != 4 or min(variable.shape[2:]) < 8

    def zeropower_via_newtonschulz5(self, x: Tensor, steps: int) -> Tensor:
        matrix = ops.reshape(x, (-1, x.shape[-1]))
        update = super().zeropower_via_newtonschulz5(matrix, steps)
        # Keras scales by the first two axes, which here are only the kernel's side.
        return ops.reshape(update, x.shape) * (max(matrix.shape) / x.shape[0]) ** 0.5


class TrapezoidSchedule(keras.optimizers.schedules.LearningRateSchedule):  # type: ignore[misc]
    """Warms up to `peak_rate`, and decays to 0 over the second half of the steps."""

    def __init__(self, peak_rate: float, step_count: int) -> None:
        self.peak_rate, self.step_count = peak_rate, step_count

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        ramp = ops.minimum((step + 1) / 30, 2 * (1 - step / self.step_count))
        return self.peak_rate * ops.minimum(ramp, 1.0)


def fit_network(
    network: keras.Model,
    batches: Iterator[Batch],
    step_count: int,
    learning_rate: float,
    progress: ProgressCallback,
) -> None:
    schedule = TrapezoidSchedule(learning_rate, step_count)
    optimizer = KernelMuon(schedule, weight_decay=0.03, momentum=0.9, global_clipnorm=1.0)
    network.compile(optimizer, compute_loss)
    callback = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda step, logs: progress((step + 1) / step_count)
    )
    dataset = (batch for batch in batches)  # Keras accepts generators, but no other iterators.
    network.fit(dataset, steps_per_epoch=step_count, callbacks=[callback], shuffle=False, verbose=0)


def compute_loss(labels: Tensor, logits: Tensor) -> Tensor:
    """Return the cross-entropy above its minimum, so summed probabilities are an unbiased area.

    The square root per image prevents ambiguous images from outweighing errors on clear ones.
    """
    targets, weights = ops.split(labels, 2, axis=-1)
    entropy = ops.binary_crossentropy(targets, logits, from_logits=True)
    excess = ops.relu(entropy - ops.binary_crossentropy(targets, targets)) * weights
    return ops.sqrt(ops.mean(excess, axis=(1, 2, 3)) + 0.05)


def generate_patches(examples: Sequence[Example], recipe: ParticleRecipe) -> Iterator[Sample]:
    """Yield rotated and rescaled patches at random exposures. Most contain a particle.

    With the compact network's optimizer, they make a fair comparison: the published schedule
    shows most labels without augmentation, so it overfits on a few dozen.
    """
    images = [cv2.split(_stack_layers(example, recipe.input_px)) for example in examples]
    size = min(recipe.input_px, _PATCH_PX + -_PATCH_PX % 2**recipe.depth)
    rng = np.random.default_rng(recipe.seed)
    while True:
        layers = images[rng.integers(len(images))]
        x, y = rng.uniform(0.12, 0.88, 2) * len(layers[0])
        if rng.random() < 0.6 and (foreground := np.argwhere(layers[1])).size:
            y, x = rng.choice(foreground) + rng.uniform(-0.25, 0.25, 2) * size
        window, matrix = Window(x, y, size * rng.uniform(0.7, 1.3)), draw_transform(rng)
        crop, target, weight = (extract_crop(layer, window, size, matrix)[None] for layer in layers)
        yield (crop - 0.4) * rng.lognormal(0, 0.3) + rng.normal(0.4, 0.1), target, weight


def fit_two_stages(
    network: keras.Model,
    examples: Sequence[Example],
    recipe: ParticleRecipe,
    progress: ProgressCallback,
) -> None:
    """Run Adam on binary cross-entropy: 30% of the labels with augmentation, then the other 70%."""
    rng = np.random.default_rng(recipe.seed)
    order = rng.permutation(len(examples))
    images = [_stack_layers(examples[index], recipe.input_px) for index in order]
    split = math.ceil(_FIRST_STAGE_FRACTION * len(images))
    batches = []
    for stage, should_augment in ((images[:split], True), (images[split:] or images, False)):
        batch_count = math.ceil(len(stage) / recipe.batch_size)
        for _ in range(recipe.epochs or 0):
            for indices in np.array_split(rng.permutation(len(stage)), batch_count):
                batches.append(([stage[index] for index in indices], should_augment))
    network.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    for step, (batch, should_augment) in enumerate(batches, start=1):
        stack = np.stack([_augment_layers(item, rng) if should_augment else item for item in batch])
        network.train_on_batch(stack[..., :1], stack[..., 1:2], sample_weight=stack[..., 2])
        progress(step / len(batches))


def _stack_layers(example: Example, size: int) -> Image:
    """Return (size, size, 3): the image, the particle mask, and the mask of labelled pixels."""
    masks = np.dstack([example.mask == 1, example.mask != UNLABELLED]).astype(np.float32)
    resized = cv2.resize(masks, (size, size), interpolation=cv2.INTER_AREA)
    return np.dstack([preprocess_image(example.image, size), resized])


def _augment_layers(layers: Image, rng: Generator) -> Image:
    """Apply a random scale and a random multiple of 90°."""
    centre = ((len(layers) - 1) / 2,) * 2
    matrix = cv2.getRotationMatrix2D(centre, 90 * int(rng.integers(4)), rng.uniform(0.7, 1.3))
    return cv2.warpAffine(layers, matrix, layers.shape[:2], borderMode=cv2.BORDER_REFLECT)
