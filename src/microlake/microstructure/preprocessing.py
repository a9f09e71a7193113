"""Remove excluded areas from a field, and normalise its illumination, gain and magnification."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high

import cv2
import numpy as np
from numpy.typing import NDArray

from microlake.arrays import Floats, GreyImage, Mask, scale_to_unit_range
from microlake.errors import BadFileError
from microlake.evaluation import Example
from microlake.microstructure.image_ops import blur_plane, resize_labels, resize_plane, scale_shape

# Illumination is assumed to vary on a larger scale than this, and phases on a smaller one.
_ILLUMINATION_SIGMA_PX = 192
_ILLUMINATION_STEP_PX = 16
# Below this saturated fraction there is nothing to restore. Above it, the estimate is unreliable.
_MIN_SATURATED_FRACTION, _MAX_SATURATED_FRACTION = 0.001, 0.25
# A histogram's tail is shorter than an exponential tail, by about this factor.
_TAIL_FACTOR = 0.6
_MAX_OVERSHOOT_BINS = 4
_MAX_ZOOM = 4
_MAX_ZOOMED_AREA_PX = 20e6
_MIN_SIDE_PX = 32
# Contrast is normalised up to this factor beyond the training range. A field with less contrast
# is more likely one smooth phase than badly exposed, and must not be stretched.
_CONTRAST_MARGIN = 1.3
# Beyond this exponent the correction is linear, like a detector's contrast control.
_MAX_GAMMA = 1.4
# Relative to the illumination. The logarithm of a lower intensity is mostly noise.
_MIN_RELATIVE_INTENSITY = 0.1


@dataclass(frozen=True)
class Crop:
    """The bounding box of a field's valid pixels."""

    field_shape: tuple[int, ...]
    box: tuple[slice, slice]
    # float32 in 0..1. Excluded pixels are filled with a reflection of the valid ones.
    image: Floats
    valid_mask: Mask
    # (rows, columns, 2), or None for a grey field.
    chroma: Floats | None = None

    def pad_to_field[T: np.generic](self, values: NDArray[T], fill_value: int) -> NDArray[T]:
        padded = np.full(self.field_shape, fill_value, values.dtype)
        padded[self.box] = values
        return padded


def crop_field(image: GreyImage, excluded: Mask | None, chroma: Floats | None = None) -> Crop:
    valid_mask = np.ones(image.shape, bool) if excluded is None else ~excluded
    if not valid_mask.any():
        raise BadFileError(
            "every pixel is excluded: check the `ignore` rectangles against its size"
        )
    rows, columns = np.flatnonzero(valid_mask.any(axis=1)), np.flatnonzero(valid_mask.any(axis=0))
    box = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    filled = _fill_by_reflection(scale_to_unit_range(image[box]), valid_mask[box])
    if chroma is not None:
        chroma = _fill_by_reflection(chroma[box], valid_mask[box])
    return Crop(image.shape, box, filled, valid_mask[box], chroma)


def _fill_by_reflection(image: Floats, valid_mask: Mask) -> Floats:
    """Fill excluded pixels. A constant fill would bias the texture features around it."""
    if valid_mask.all():
        return image
    _, labels = cv2.distanceTransformWithLabels(
        (~valid_mask).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    holes = np.nonzero(~valid_mask)
    flat_indices = np.flatnonzero(valid_mask)[labels[holes].astype(int) - 1]
    nearest = np.unravel_index(flat_indices, valid_mask.shape)
    rows, columns = (
        (2 * edge - hole).clip(0, length - 1)
        for edge, hole, length in zip(nearest, holes, valid_mask.shape, strict=True)
    )
    filled = image.copy()
    filled[holes] = image[tuple(np.where(valid_mask[rows, columns], (rows, columns), nearest))]
    return filled


@dataclass(frozen=True)
class StandardisedField:
    # float32 with mean 0 and a standard deviation of about 1, at the working pixel size.
    image: Floats
    # The standard deviation of the log intensity before contrast normalisation.
    contrast: float
    # The factor from the field's own pixels to the working pixel size.
    zoom: float


@dataclass(frozen=True)
class Optics:
    """The pixel size and the contrast that a study's fields are normalised to."""

    pixel_size_um: float | None
    # The minimum, median and maximum over the training fields.
    contrasts: tuple[float, float, float]

    def standardise_crop(self, crop: Crop, pixel_size_um: float | None) -> StandardisedField:
        """Resample `crop`, and normalise its contrast by a power law, which inverts any gamma."""
        zoom = compute_zoom(pixel_size_um, self.pixel_size_um)
        log_image, contrast = _flatten_field(crop, zoom)
        minimum, median, maximum = self.contrasts
        clipped = min(max(contrast, minimum / _CONTRAST_MARGIN), maximum * _CONTRAST_MARGIN)
        image = np.exp(log_image * min(max(median / clipped, 1 / _MAX_GAMMA), _MAX_GAMMA))
        mean, std = _compute_mean_and_std(image, crop.valid_mask)
        return StandardisedField((image - mean) * (contrast / clipped / std), contrast, zoom)


def fit_optics(examples: Sequence[Example]) -> Optics:
    sizes_um = [example.pixel_size_um for example in examples if example.pixel_size_um]
    working_size_um = median_high(sizes_um) if sizes_um else None
    contrasts = []
    for example in examples:
        zoom = compute_zoom(example.pixel_size_um, working_size_um)
        contrasts.append(_flatten_field(crop_field(example.image, example.excluded), zoom)[1])
    return Optics(working_size_um, (min(contrasts), median_high(contrasts), max(contrasts)))


def compute_zoom(pixel_size_um: float | None, working_size_um: float | None) -> float:
    return pixel_size_um / working_size_um if pixel_size_um and working_size_um else 1.0


def _flatten_field(crop: Crop, zoom: float) -> tuple[Floats, float]:
    """Return log(intensity / local illumination) at `zoom`, and its standard deviation."""
    image = zoom_image(restore_highlights(crop.image), zoom)
    log_image = np.log(np.maximum(image / _estimate_illumination(image), _MIN_RELATIVE_INTENSITY))
    return log_image, _compute_mean_and_std(log_image, crop.valid_mask)[1]


def restore_highlights(image: Floats) -> Floats:
    """Add peaks to saturated regions, with a height extrapolated from the histogram's tail."""
    white_level = float(image.max())
    saturated = (image == white_level).astype(np.float32)
    fraction = float(saturated.mean())
    if not _MIN_SATURATED_FRACTION < fraction < _MAX_SATURATED_FRACTION:
        return image
    bin_width = float(image.std()) / 4
    tail_fraction = max(float((image > white_level - bin_width).mean()) - fraction, 1e-6)
    overshoot = bin_width * min(_TAIL_FACTOR * fraction / tail_fraction, _MAX_OVERSHOOT_BINS)
    peaks = saturated * blur_plane(saturated, 1)
    return np.asarray(image + peaks * (overshoot * fraction / float(peaks.mean())))


def zoom_image(image: Floats, zoom: float) -> Floats:
    zoom = min(zoom, _MAX_ZOOM, max(1, (_MAX_ZOOMED_AREA_PX / image.size) ** 0.5))
    height, width = (max(length, _MIN_SIDE_PX) for length in scale_shape(image.shape, zoom))
    if height > image.shape[0]:
        return np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC))
    return resize_plane(image, (height, width))


def _estimate_illumination(image: Floats) -> Floats:
    coarse = resize_plane(image, scale_shape(image.shape, 1 / _ILLUMINATION_STEP_PX))
    sigma, border = _ILLUMINATION_SIGMA_PX / _ILLUMINATION_STEP_PX, cv2.BORDER_CONSTANT
    total = cv2.GaussianBlur(coarse, (0, 0), sigma, borderType=border)
    weight = cv2.GaussianBlur(np.ones_like(coarse), (0, 0), sigma, borderType=border)
    return resize_plane(np.maximum(total / weight, 1e-6), image.shape)


def _compute_mean_and_std(plane: Floats, valid_mask: Mask) -> tuple[float, float]:
    mean, std = cv2.meanStdDev(plane, mask=resize_labels(valid_mask, plane.shape).view(np.uint8))
    return float(mean[0, 0]), max(float(std[0, 0]), 1e-4)
