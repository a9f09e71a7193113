"""The paper's methods, which all segment the whole image at one fixed size."""

import cv2
import numpy as np
import scipy  # scipy and skimage load their subpackages on first access.
import skimage

from microlake.arrays import GreyImage, Integers, Mask
from microlake.particles.crops import KERNEL_3X3, Image
from microlake.particles.model import ParticleModel
from microlake.particles.outlines import Outline, Patch, trace_outline

# Two particles are split if their neck is narrower than this fraction of the smaller one.
_MAX_NECK_RATIO = 0.75


def preprocess_image(image: GreyImage, size: int) -> Image:
    """Resize `image` to (size, size), and stretch its contrast to 0..1."""
    resized = cv2.resize(image.astype(np.float32), (size, size), interpolation=cv2.INTER_AREA)
    low, high = np.percentile(resized, [0.1, 99.9])
    return np.asarray(np.clip((resized - low) / max(high - low, 1e-9), 0, 1), np.float32)


def _subtract_background(image: Image) -> Image:
    """Subtract the median over half of the image's side, and clip at 0."""
    coarse = cv2.resize(image, (48, 48), interpolation=cv2.INTER_AREA)
    background = scipy.ndimage.median_filter(coarse, 25, mode="nearest")
    return np.asarray(image - cv2.resize(background, image.shape[::-1])).clip(0)


def _segment_classically(image: Image, method: str) -> Mask:
    """Apply a `method` that has no network to `image`, in which particles are bright."""
    threshold = skimage.filters.threshold_otsu(image)
    if method == "felzenszwalb":
        regions = skimage.segmentation.felzenszwalb(image, 100, 0, min_size=20, channel_axis=None)
        means = scipy.ndimage.mean(image, regions, np.arange(regions.max() + 1))
        return np.asarray(means[regions] > threshold)
    mask = image > threshold
    if method == "active_contour":
        mask = skimage.segmentation.morphological_chan_vese(image, 30, mask, 2) > 0
    return np.asarray(mask)


def _predict_probability(
    image: GreyImage, model: ParticleModel, excluded: Mask | None, is_still: bool
) -> Image:
    inputs = preprocess_image(image, model.recipe.input_px)
    if model.recipe.has_network:
        output = model.predictor(inputs[None])[0]
    else:
        inputs = 1 - inputs if model.derived.dark else inputs
        # One particle covers so little of a frame that a threshold would split the illumination.
        inputs = cv2.GaussianBlur(inputs if is_still else _subtract_background(inputs), (0, 0), 1.5)
        mask = _segment_classically(inputs, model.recipe.method)
        output = scipy.ndimage.binary_erosion(mask, border_value=1)
    probability: Image = cv2.resize(output.astype(np.float32), image.shape[::-1])
    return probability if excluded is None else np.where(excluded, 0, probability)


def split_touching_particles(mask: Mask) -> Integers:
    """Return a label image of `mask`, by a watershed of its distance transform."""
    distance = scipy.ndimage.distance_transform_edt(scipy.ndimage.binary_fill_holes(mask))
    # The offset prevents the jagged edges of small particles from counting as necks.
    height = np.log(distance + 2)
    domes = skimage.morphology.reconstruction(height + np.log(_MAX_NECK_RATIO), height)
    markers = scipy.ndimage.label(skimage.morphology.local_maxima(domes) & mask, KERNEL_3X3)[0]
    labels = skimage.segmentation.watershed(-distance, markers, mask=mask, connectivity=2)
    remainder = scipy.ndimage.label(mask & (labels == 0), KERNEL_3X3)[0]
    return np.asarray(np.where(remainder > 0, remainder + labels.max(), labels), np.int32)


def trace_regions(labels: Integers, probability: Image, excluded: Mask | None) -> list[Outline]:
    """Return an outline per label, with its mean `probability` as the confidence."""
    excluded = np.zeros(labels.shape, bool) if excluded is None else excluded
    border = scipy.ndimage.binary_dilation(excluded, border_value=1)
    outlines = []
    for label, box in enumerate(scipy.ndimage.find_objects(labels), start=1):
        region = labels[box] == label
        coverage = np.pad(scipy.ndimage.binary_fill_holes(region), 1).astype(np.float32)
        patch = Patch(coverage, box[1].start - 1, box[0].start - 1)
        confidence = min(float(probability[box][region].mean()), 1.0)
        outlines.append(trace_outline(patch, confidence, bool(border[box][region].any())))
    return outlines


def segment_still(
    image: GreyImage, model: ParticleModel, excluded: Mask | None
) -> tuple[list[Outline], Integers]:
    probability = _predict_probability(image, model, excluded, is_still=True)
    labels = split_touching_particles(probability > 0.5)
    return trace_regions(labels, probability, excluded), labels


def segment_frame(image: GreyImage, model: ParticleModel, excluded: Mask | None) -> Outline | None:
    """Return the largest object, preferring those that do not touch the border."""
    probability = _predict_probability(image, model, excluded, is_still=False)
    outlines = trace_regions(scipy.ndimage.label(probability > 0.5)[0], probability, excluded)
    return max(outlines, key=lambda item: (not item.touches_border, item.area_px), default=None)
