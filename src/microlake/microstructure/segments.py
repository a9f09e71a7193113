"""SLIC superpixels (Achanta et al. 2012) and their grey-level histograms."""

import numpy as np

from microlake.arrays import Floats, Integers
from microlake.microstructure.image_ops import resize_labels, resize_plane, scale_shape
from microlake.microstructure.preprocessing import Crop
from microlake.microstructure.recipe import PhaseRecipe

GREY_LEVEL_COUNT = 256
# With `texture`, segments only summarise the phase map, so SLIC runs at this area per segment.
_SEGMENT_AREA_PX = 150


def segment_crop(crop: Crop, recipe: PhaseRecipe) -> Integers:
    """Return each pixel's segment index: int32, consecutive from 0, and -1 where excluded."""
    from skimage.segmentation import slic

    image = crop.image
    if recipe.method == "texture":
        scale = (recipe.segments * _SEGMENT_AREA_PX / image.size) ** 0.5
        image = resize_plane(image, scale_shape(image.shape, min(scale, 1)))
    labels = slic(image, recipe.segments, recipe.compactness, channel_axis=None, start_label=1)
    labels = resize_labels(labels.astype(np.int32), crop.image.shape) * crop.valid_mask
    is_used = np.bincount(labels.ravel()) > 0
    is_used[0] = False
    return np.asarray((np.cumsum(is_used, dtype=np.int32) - 1)[labels])


def count_by_segment(segment_map: Integers, values: Integers, value_count: int) -> Integers:
    """Return pixel counts (segments, `value_count`). Larger `values` are ignored."""
    segment_count = int(segment_map.max()) + 1
    is_counted = (segment_map >= 0) & (values < value_count)
    pairs = segment_map[is_counted] * value_count + values[is_counted]
    return np.bincount(pairs, minlength=segment_count * value_count).reshape(-1, value_count)


def compute_histograms(crop: Crop, segment_map: Integers) -> Floats:
    """Return the normalised 8-bit histogram of each segment, shape (segments, 256)."""
    levels = np.round(crop.image.clip(0, 1) * (GREY_LEVEL_COUNT - 1)).astype(np.uint8)
    counts = count_by_segment(segment_map, levels, GREY_LEVEL_COUNT)
    return np.asarray(counts / counts.sum(axis=1, keepdims=True), np.float32)


def compute_bin_edges(bin_count: int) -> Integers:
    """Return the first grey level of each of `bin_count` equal bins, followed by 256."""
    return np.ceil(np.arange(bin_count + 1) * GREY_LEVEL_COUNT / bin_count).astype(int)


def rebin_histograms(histograms: Floats, bin_count: int) -> Floats:
    return np.asarray(np.add.reduceat(histograms, compute_bin_edges(bin_count)[:-1], axis=1))
