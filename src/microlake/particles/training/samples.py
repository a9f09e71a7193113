"""Training samples for the compact network: random crops of labelled or simulated images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import cv2
import numpy as np
import scipy  # scipy and skimage load their subpackages on first access.
import skimage
from numpy.random import Generator

from microlake.arrays import Floats, GreyImage, Integers, Mask
from microlake.evaluation import Example
from microlake.particles import crops
from microlake.particles.crops import KERNEL_3X3, Image, Window, build_window, extract_crop
from microlake.particles.model import DerivedSettings, DiameterRange
from microlake.particles.outlines import compute_equivalent_diameter
from microlake.particles.recipe import ParticleRecipe
from microlake.particles.single_object import add_context, compute_scale_range
from microlake.particles.training.augmentation import (
    add_shading,
    degrade_image,
    draw_transform,
    warp_layers,
)
from microlake.particles.training.scoring import compute_valid_mask
from microlake.particles.whole_image import split_touching_particles
from microlake.simulate.recordings import Recording
from microlake.simulate.scenes import keep_or_zero, sample_log_uniform
from microlake.simulate.stills import sample_still

# The input, the targets and the pixel weights, all as (channels, rows, columns).
type Sample = tuple[Image, Image, Image]
type Samples = Iterator[Sample]
# Inputs, and targets concatenated with their weights, both as (samples, rows, columns, channels).
type Batch = tuple[Image, Image]

# The diameters, in crop pixels, at which the network learns to propose particles.
_PROPOSAL_DIAMETERS_PX = (8, 56)
_SCENE_COUNT, _SAMPLES_PER_SCENE = 32, 16


@dataclass
class TrainingImage:
    """An image with its ground truth. `coverage` is each pixel's particle fraction."""

    image: GreyImage
    labels: Integers
    coverage: Image
    is_still: bool
    # None if all pixels are labelled.
    valid: Mask | None = None
    distractors: list[Window] = field(default_factory=list)
    # A study has few images, so they need stronger augmentation than simulated ones.
    should_degrade: bool = True

    def __post_init__(self) -> None:
        self.windows: dict[int, Window] = {}
        self.diameters_px: list[float] = []
        for label, box in enumerate(scipy.ndimage.find_objects(self.labels), start=1):
            if box is not None:
                region = self.labels[box] == label
                x, y, side = _fit_window(region)
                self.windows[label] = Window(x + box[1].start, y + box[0].start, side)
                self.diameters_px.append(2 * np.sqrt(region.sum() / np.pi))

    @classmethod
    def from_example(cls, example: Example) -> Self:
        image, valid, is_still = example.image, compute_valid_mask(example), example.frame is None
        mask = (example.mask == 1) & valid
        if is_still:
            labels, distractors = split_touching_particles(mask), []
        else:
            labels, distractors = scipy.ndimage.label(mask, KERNEL_3X3)[0], _find_blobs(image)
        partial_mask = None if valid.all() else valid
        return cls(image, labels.astype(np.uint16), mask, is_still, partial_mask, distractors)


def stack_samples(samples: Sequence[Sample], dtype: type = np.float32) -> Batch:
    inputs = [np.moveaxis(image, 0, -1) for image, _, _ in samples]
    labels = [np.moveaxis(np.concatenate(sample[1:]), 0, -1) for sample in samples]
    return np.array(inputs, dtype), np.array(labels, dtype)


def generate_fine_tuning_samples(
    sources: list[TrainingImage], recipe: ParticleRecipe, derived: DerivedSettings
) -> Samples:
    """Yield crops of `sources`. For videos, half are simulated, against catastrophic forgetting."""
    rng, size = np.random.default_rng(recipe.seed), recipe.input_px
    labelled = _generate_labelled_samples(sources, rng, size)
    if derived.solitary and derived.diameters_px:
        labelled = _generate_single_object_samples(sources, rng, size, derived.diameters_px)
    simulated = generate_simulated_samples(size, still_fraction=0.15, rng=rng)
    simulated_fraction = 0.0 if sources[0].is_still else 0.5
    while True:
        yield next(simulated if rng.random() < simulated_fraction else labelled)


def generate_simulated_samples(size: int, still_fraction: float, rng: Generator) -> Samples:
    """Yield crops of new scenes. Each scene is reused, since rendering dominates the cost."""
    while True:
        scenes = [_simulate_image(rng, rng.random() < still_fraction) for _ in range(_SCENE_COUNT)]
        for index in rng.permutation(_SCENE_COUNT * _SAMPLES_PER_SCENE) % _SCENE_COUNT:
            source = scenes[index]
            # In a video, the locator proposes the particles.
            if source.is_still and rng.random() < 0.55:
                yield _draw_proposal_sample(source, rng, size, _draw_scale(source, rng, size))
            else:
                yield _draw_segmentation_sample(source, rng, size)


def _generate_labelled_samples(sources: list[TrainingImage], rng: Generator, size: int) -> Samples:
    """Yield crops of `sources`, mostly at the scale that inference will use."""
    diameters_px = [diameter_px for source in sources for diameter_px in source.diameters_px]
    optimal_scale = float(np.median(diameters_px or [size])) / crops.OPTIMAL_DIAMETER_PX
    while True:
        source = sources[rng.integers(len(sources))]
        if not source.is_still or rng.random() < 0.5:
            yield _draw_segmentation_sample(source, rng, size)
        else:
            scale = optimal_scale * rng.choice([0.25, 0.5, 1, 2], p=[0.06, 0.24, 0.52, 0.18])
            yield _draw_proposal_sample(source, rng, size, max(scale, 0.5))


def _generate_single_object_samples(
    sources: list[TrainingImage], rng: Generator, size: int, diameter_range: DiameterRange
) -> Samples:
    """Yield crops of one object among distractors, at the scales of `find_single_object`."""
    areas_px = np.array([source.coverage.sum() for source in sources])
    diameters_px = compute_equivalent_diameter(areas_px)
    windows = [_fit_window(source.coverage) for source in sources]
    # A pixel's error matters more for a small object, so small objects are oversampled.
    weights = 1 / diameters_px.clip(diameter_range[0])
    while True:
        index = rng.choice(len(sources), p=weights / weights.sum())
        source, window, diameter_px = sources[index], windows[index], diameters_px[index]
        if is_centred := rng.random() < 0.5:
            side = add_context(window, diameter_range).side * rng.lognormal(0, 0.18)
            x, y = rng.normal(window[:2], 0.04 * side)
        else:
            scale = sample_log_uniform(rng, *compute_scale_range(diameter_range))
            side = size * np.clip(scale, diameter_px / 70, diameter_px / 6) * rng.lognormal(0, 0.15)
            x, y = window[:2] + rng.uniform(-0.4, 0.4, 2) * side
            if rng.random() < 0.2:
                x, y = rng.uniform(0.2, 0.8, 2) * source.image.shape[::-1]
        yield _draw_single_object_sample(source, rng, size, Window(x, y, side), is_centred)


def _draw_single_object_sample(
    source: TrainingImage, rng: Generator, size: int, window: Window, is_centred: bool
) -> Sample:
    # Most crops are upright, since the object is identified by the arrangement of its context.
    transform = draw_transform(rng, is_upright=not is_centred or rng.random() < 0.7)
    layers = _extract_layers(source, source.coverage, window, size, transform)
    if rng.random() < 0.7 and (pixels := np.argwhere(layers[1].T > 0.5)).size:
        layers = warp_layers(layers, rng, pixels.mean(axis=0), np.sqrt(len(pixels) / np.pi))
    crop, target, weight = layers
    crop = degrade_image(add_shading(crop, rng) if rng.random() < 0.5 else crop, rng)
    targets = np.stack([target, cv2.erode(target, KERNEL_3X3)])
    weights = np.stack([weight, 0 * weight] if is_centred else [0.5 * weight, weight])
    return crops.compute_channels(crop, is_centred, is_still=True), targets, weights


def _draw_segmentation_sample(source: TrainingImage, rng: Generator, size: int) -> Sample:
    """Draw a crop whose target is its central particle. Some are off-centre, and some empty."""
    window, transform = _jitter_window(_draw_window(source, rng), rng), draw_transform(rng)
    coverage = np.zeros_like(source.coverage)
    if label := _find_central_label(source, window):
        region = source.labels == label
        fringe = cv2.dilate(region.view(np.uint8), KERNEL_3X3).view(bool) & (source.labels == 0)
        coverage = source.coverage * (region | fringe)
    crop, target, weight = _extract_layers(source, coverage, window, size, transform)
    if source.should_degrade and not source.is_still and rng.random() < 0.5:
        crop += rng.uniform(0.3, 1.3) * _draw_background(source, rng, window.side, size)
    crop = degrade_image(crop, rng) if source.should_degrade else crop
    inputs = crops.compute_channels(crop, is_centred=True, is_still=source.is_still)
    return inputs, np.stack([target, target]), np.stack([weight, 0 * weight])


def _draw_proposal_sample(source: TrainingImage, rng: Generator, size: int, scale: float) -> Sample:
    """Draw a crop, downscaled by about `scale`, whose targets are all particles and their cores."""
    transform, image_size = draw_transform(rng), np.array(source.image.shape[::-1])
    side = size * scale * rng.lognormal(0, 0.15)
    x, y = rng.uniform(0.15, 0.85, 2) * image_size
    if rng.random() < 0.6:
        x, y = _draw_window(source, rng)[:2] + rng.uniform(-0.35, 0.35, 2) * side
    margin = np.minimum(0.4 * side, image_size / 2)
    x, y = np.clip((x, y), margin, image_size - margin)
    window = Window(x, y, side)
    crop, target, weight = _extract_layers(source, source.coverage, window, size, transform)
    crop = degrade_image(crop, rng) if source.should_degrade else crop
    inputs = crops.compute_channels(crop, is_centred=False, is_still=source.is_still)
    contacts = extract_crop(_find_contacts(source.labels), window, size, transform) > 0.1
    core = cv2.erode(target * ~contacts, KERNEL_3X3)
    core_weight = weight * (0.5 + cv2.dilate(contacts.view(np.uint8), KERNEL_3X3))
    return inputs, np.stack([target, core]), np.stack([weight, core_weight]) * 0.5


def _extract_layers(
    source: TrainingImage, coverage: Image, window: Window, size: int, transform: Floats
) -> list[Image]:
    """Crop the image, the target and the weight, which is 1 on the image's labelled pixels."""
    # This restores an upsampled edge to the width of one pixel.
    gain = max(float(size / window.side), 1)
    target = np.clip((extract_crop(coverage, window, size, transform) - 0.5) * gain + 0.5, 0, 1)
    weight = np.ones((size, size), np.float32)
    axis = ((np.arange(size) + 0.5) / size - 0.5) * window.side
    for (dx, dy), centre, end in zip(transform, window[:2], source.image.shape[::-1], strict=True):
        weight *= abs(dx * axis + (dy * axis + centre - end / 2)[:, None]) < end / 2
    if source.valid is not None:
        weight *= extract_crop(source.valid, window, size, transform)
    return [extract_crop(source.image, window, size, transform), target, weight]


def _simulate_image(rng: Generator, is_still: bool) -> TrainingImage:
    if is_still:
        image, truth = sample_still(rng)
    else:
        diameter_px = sample_log_uniform(rng, 9, 150)
        diameter_px = max(diameter_px, keep_or_zero(rng, 0.5, sample_log_uniform(rng, 9, 150)))
        size_px = int(np.clip(2.2 * diameter_px, 144, 300))
        frame = Recording(rng, size_px, diameter_px).render_frame(0)
        image, truth = frame.image, frame.truth
    distractors = [build_window(x, y, size**2, size / 2) for x, y, size, _ in truth.distractors]
    return TrainingImage(image, truth.labels, truth.coverage, is_still, None, distractors, False)


def _fit_window(mask: Image) -> Window:
    rows, columns = np.nonzero(mask)
    y, x = rows.mean(), columns.mean()
    return build_window(x + 0.5, y + 0.5, len(rows), np.hypot(rows - y, columns - x).max() + 0.5)


def _find_blobs(image: GreyImage) -> list[Window]:
    """Return the strongest blobs at three scales (bubbles, specks and text), as hard negatives."""
    windows = []
    for scale in (1, 2, 4):
        reduced = cv2.blur(image.astype(np.float32), (scale, scale))[::scale, ::scale]
        detail = abs(cv2.blur(reduced, (3, 3)) - cv2.blur(reduced, (9, 9)))
        peaks = skimage.feature.peak_local_max(cv2.GaussianBlur(detail, (0, 0), 3), 6, num_peaks=6)
        windows += [Window(x, y, 20 * scale) for y, x in peaks * scale]
    return windows


def _draw_scale(source: TrainingImage, rng: Generator, size: int) -> float:
    """Some scales are far too fine, as when a large particle is searched for small ones."""
    resized_px = sample_log_uniform(rng, *_PROPOSAL_DIAMETERS_PX)
    resized_px *= 3 if rng.random() < 0.15 else 1
    median_px = np.median(source.diameters_px or [20])
    return float(np.clip(median_px / resized_px, 0.5, 1.1 * len(source.image) / size))


def _draw_window(source: TrainingImage, rng: Generator) -> Window:
    """Draw the window of a particle, or sometimes of a distractor or a random position."""
    draw, windows = rng.random(), list(source.windows.values())
    if draw < 0.09 and source.distractors:
        return source.distractors[rng.integers(len(source.distractors))]
    if draw < (0.15 if source.is_still else 0.24) or not windows:
        x, y = rng.random(2) * source.image.shape[::-1]
        return Window(x, y, sample_log_uniform(rng, 20, 0.8 * min(source.image.shape)))
    return windows[rng.integers(len(windows))]


def _jitter_window(window: Window, rng: Generator) -> Window:
    shift_std, zoom_std = (0.1, 0.3) if rng.random() < 0.25 else (0.025, 0.08)
    x, y = rng.normal(window[:2], shift_std * window.side)
    return Window(x, y, window.side * rng.lognormal(0, zoom_std))


def _find_central_label(source: TrainingImage, window: Window) -> int:
    """Return the label of the particle that fits `window`, or 0. A part of one does not count."""
    offsets = {
        label: np.hypot(x - window.x, y - window.y) / window.side
        for label, (x, y, side) in source.windows.items()
        if 0.3 < side / window.side < 2
    }
    nearest = min(offsets, key=offsets.__getitem__, default=0)
    return nearest if nearest and offsets[nearest] < 0.33 else 0


def _find_contacts(labels: Integers) -> Mask:
    """Return the pixels where two particles touch."""
    lowest = cv2.erode(labels - np.uint16(1), KERNEL_3X3)
    return np.asarray(cv2.dilate(labels, KERNEL_3X3) > lowest.astype(np.int32) + 1)


def _draw_background(source: TrainingImage, rng: Generator, side: float, size: int) -> Image:
    """Return a random crop to add as clutter, or zeros if that crop contains a particle."""
    x, y = rng.uniform(0.2, 0.8, 2) * source.image.shape[::-1]
    window, transform = Window(x, y, side), draw_transform(rng)
    if extract_crop(source.coverage, window, size // 4, transform).any():
        return np.zeros((size, size), np.float32)
    return extract_crop(source.image, window, size, transform)
