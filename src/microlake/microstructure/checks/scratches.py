"""Find long straight lines that are darker or brighter than both of their sides."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from microlake.arrays import Floats, Mask
from microlake.microstructure.image_ops import blur_plane, resize_labels, resize_plane, scale_shape

# The search runs on a copy with at most this side, and all lengths below are in its pixels.
_MAX_SIDE_PX = 512
_MIN_LENGTH_PX = 128
_SEGMENT_PX = 16
_STRIP_RADIUS_PX = 16
_MAX_HALF_WIDTH_PX = 10
_ANGLE_COUNT = 540
_CANDIDATE_COUNT = 6
# A line that ends inside the field must be this long, relative to the field's shorter side.
_MIN_RELATIVE_LENGTH = 0.7
# A needle may be longer than any in the training fields, whose short lines therefore count too.
_SHORT_SEGMENT_COUNT = 4
# Contrasts are differences of log intensity.
_MIN_CONTRAST = 0.08
_CONTRAST_MARGIN = 1.5
# More lines than this in one field are more likely bands or lamellae than scratches.
_MAX_TRAINING_SCRATCH_COUNT = 3
_MIN_LABELLED_FRACTION = 0.15


@dataclass(frozen=True)
class Line:
    # 0 for a dark line, and 1 for a bright line.
    polarity: int
    # The contrast that it sustains from border to border, and over its best part.
    contrasts: tuple[float, float]
    # The same over its best `_SHORT_SEGMENT_COUNT` segments.
    short_contrast: float
    # (2, 2): x and y of both ends, in pixels of the field.
    ends_px: Floats
    width_px: float


def find_lines(image: Floats, valid_mask: Mask) -> list[Line]:
    """Return the strongest lines of `image` (rows, columns), at most `_CANDIDATE_COUNT` of each."""
    scale = min(1, _MAX_SIDE_PX / max(image.shape))
    small = resize_plane(image, scale_shape(image.shape, scale))
    if min(small.shape) < _MIN_LENGTH_PX:
        return []
    weights = resize_labels(valid_mask, small.shape).astype(np.float32)
    log_image = np.log(small.clip(0) + max(0.05 * float(small.mean()), 1e-6))
    residual = (log_image - blur_plane(log_image, 6)) * weights
    # Clipping keeps a few bright particles from outweighing a faint continuous line.
    limit = 2 * float(np.abs(residual).mean())
    sinogram = _compute_sinogram(residual.clip(-limit, limit))
    lines = (
        _measure_line(log_image, weights, transform, polarity, scale)
        for polarity, sign in enumerate((-1, 1))
        for transform in _iter_strip_transforms(sign * sinogram, small.shape)
    )
    return [line for line in lines if line]


def fit_line_limits(fields: Sequence[tuple[list[Line], Mask]]) -> Floats:
    """Return the material's limits for `Line.contrasts` by polarity, from (lines, labelled)."""
    limits = np.zeros((2, 2))
    for lines, labelled_mask in fields:
        suspects = [line for line in lines if _may_be_scratch(line, labelled_mask)]
        for line in lines:
            if len(suspects) > _MAX_TRAINING_SCRATCH_COUNT or not any(line is x for x in suspects):
                contrasts = line.contrasts[0], line.short_contrast
                limits[line.polarity] = np.maximum(limits[line.polarity], contrasts)
    return limits


def draw_scratches(lines: list[Line], limits: Floats, shape: tuple[int, ...]) -> Mask:
    """Return the mask of the `lines` whose contrast is clearly over `limits`."""
    canvas = np.zeros(shape, np.uint8)
    thresholds = np.maximum(limits * _CONTRAST_MARGIN, np.multiply(_MIN_CONTRAST, (1, 2)))
    for line in lines:
        if (line.contrasts > thresholds[line.polarity]).any():
            start, end = np.rint(line.ends_px).astype(int).tolist()
            cv2.line(canvas, start, end, 1, round(line.width_px))
    return canvas.view(bool)


def _may_be_scratch(line: Line, labelled_mask: Mask) -> bool:
    if line.contrasts[0] < max(_MIN_CONTRAST, line.contrasts[1] / 2):
        return False
    x, y = np.linspace(line.ends_px[0], line.ends_px[1], 200).astype(int).T
    height, width = labelled_mask.shape
    is_labelled = labelled_mask[y.clip(0, height - 1), x.clip(0, width - 1)]
    return bool(is_labelled.mean() < _MIN_LABELLED_FRACTION)


def _compute_sinogram(plane: Floats) -> Floats:
    """Return the Radon transform (angles, offsets), by the projection-slice theorem."""
    side = cv2.getOptimalDFTSize(int(1.5 * max(plane.shape)))
    padded = np.pad(plane, [(0, side - length) for length in plane.shape])
    centred = np.roll(padded, [-(length // 2) for length in plane.shape], (0, 1))
    spectrum = cv2.dft(centred, flags=cv2.DFT_COMPLEX_OUTPUT)
    angles = np.arange(_ANGLE_COUNT, dtype=np.float32)[:, None] * (np.pi / _ANGLE_COUNT)
    radii = np.arange(side // 2, dtype=np.float32)
    x, y = radii * np.cos(angles), radii * np.sin(angles)
    slices = cv2.remap(spectrum, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    return np.fft.fftshift(np.fft.irfft(slices.view(np.complex64)[..., 0], side), axes=1)


def _iter_strip_transforms(sinogram: Floats, shape: tuple[int, ...]) -> Iterator[Floats]:
    """Yield an affine map from (along, across) to (x, y) for each of the highest peaks."""
    smooth = blur_plane(sinogram, 0.8)
    peaks = np.flatnonzero(smooth == cv2.dilate(smooth, np.ones((25, 13))))
    for peak in peaks[np.argsort(-smooth.flat[peaks])[:_CANDIDATE_COUNT]]:
        angle_index, offset_index = divmod(int(peak), sinogram.shape[1])
        angle = angle_index * np.pi / _ANGLE_COUNT
        normal = np.array([np.cos(angle), np.sin(angle)])
        tangent = np.array([-normal[1], normal[0]])
        offset_px = offset_index - sinogram.shape[1] // 2 - _STRIP_RADIUS_PX
        origin = np.array(shape[::-1]) // 2 + offset_px * normal - math.hypot(*shape) / 2 * tangent
        yield np.column_stack([tangent, normal, origin])


def _sample_strip(plane: Floats, transform: Floats, border: int) -> Floats:
    """Return (across, segments): `plane` along a line, averaged over each segment."""
    segment_count = int(math.hypot(*plane.shape) / _SEGMENT_PX) + 1
    size = segment_count * _SEGMENT_PX, 2 * _STRIP_RADIUS_PX + 1
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    strip = cv2.warpAffine(plane, transform, size, flags=flags, borderMode=border)
    return resize_plane(np.asarray(strip), (size[1], segment_count))


def _measure_line(
    log_image: Floats, weights: Floats, transform: Floats, polarity: int, scale: float
) -> Line | None:
    coverage = _sample_strip(weights, transform, cv2.BORDER_CONSTANT)
    segments = np.flatnonzero(coverage[_STRIP_RADIUS_PX] > 0.9)
    min_length_px = max(_MIN_LENGTH_PX, _MIN_RELATIVE_LENGTH * min(log_image.shape))
    min_count = int(min_length_px / _SEGMENT_PX)
    if len(segments) < min_count:
        return None
    strip = (2 * polarity - 1) * _sample_strip(log_image, transform, cv2.BORDER_REPLICATE)
    first, last = _find_ridge_rows(strip[:, segments].mean(axis=1))
    if max(_STRIP_RADIUS_PX - first, last - _STRIP_RADIUS_PX) > _MAX_HALF_WIDTH_PX:
        return None
    sides = strip[first - 6 : first - 1].mean(axis=0), strip[last + 2 : last + 7].mean(axis=0)
    contrasts = (strip[first : last + 1].mean(axis=0) - np.maximum(*sides))[segments]
    window_contrasts = np.sort(sliding_window_view(contrasts, min_count))[:, min_count // 5]
    overall, best = float(np.sort(contrasts)[len(contrasts) // 5]), float(window_contrasts.max())
    # The line ends where its contrast falls to a third.
    visible = segments[np.convolve(contrasts > best / 3, np.ones(3), "same") >= 2]
    if not len(visible):
        return None
    along = (visible[0] - 1) * _SEGMENT_PX, (visible[-1] + 2) * _SEGMENT_PX
    ends_px = np.array([transform @ (x, (first + last) / 2, 1) for x in along])
    short = float(sliding_window_view(contrasts, _SHORT_SEGMENT_COUNT).min(axis=1).max())
    width_px = (last - first + 4) / scale
    return Line(polarity, (overall, best), short, (ends_px + 0.5) / scale - 0.5, width_px)


def _find_ridge_rows(profile: Floats) -> tuple[int, int]:
    """Return the first and the last row of the central peak of `profile`, at half its height."""
    centre = _STRIP_RADIUS_PX
    baseline = max(profile[:5].mean(), profile[-5:].mean())
    is_low = np.r_[profile < (profile[centre] + baseline) / 2, True]
    before = np.r_[is_low[centre - 1 :: -1], True]
    return centre - int(before.argmax()), centre + int(is_low[centre + 1 :].argmax())
