"""Classify the frames of a video by their diameters, and smooth the diameter curve."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from microlake.arrays import Floats, Integers, Mask
from microlake.particles.smoothing import compute_running_median, fit_trend

# A frame of lower confidence is uncertain.
_MIN_CONFIDENCE = 0.78
# A particle that is lost below this fraction of its largest diameter may have dissolved.
_MAX_FINAL_FRACTION = 0.35
# Inliers that are farther apart belong to separate sequences of detections.
_MAX_GAP_FRAMES = 3


@dataclass(frozen=True, eq=False)
class Curve:
    """One value per frame. Diameters are NaN where `missing` and 0 where `dissolved`."""

    # measured, manual, uncertain, missing or dissolved
    status: NDArray[np.str_]
    diameter_px: Floats
    smooth_px: Floats


def classify_frames(
    time: Floats, diameter_px: Floats, confidence: Floats, is_manual: Mask, is_complete: bool
) -> Curve:
    """Classify each frame by its confidence and by the neighbouring frames.

    `diameter_px` is NaN without a detection, and the label's value where `is_manual`. `time` may
    be uneven or repeat a timestamp. No frame is `dissolved` unless the video `is_complete`.
    """
    time, diameter_px = np.asarray(time, float), np.asarray(diameter_px, float)
    confidence = np.where(is_manual, 1, np.nan_to_num(confidence))
    is_inlier = (diameter_px > 0) & (confidence >= _MIN_CONFIDENCE)
    is_inlier &= is_manual | ~_is_isolated(is_inlier)
    is_early = _precedes_particle(diameter_px, is_inlier)
    is_inlier &= is_manual | ~(is_early | _follows_particle(time, diameter_px, is_inlier))
    smooth_px, is_dissolved = diameter_px, np.zeros(len(time), bool)
    if is_inlier.any():
        trend = fit_trend(time[is_inlier], diameter_px[is_inlier], confidence[is_inlier])
        trend_px = trend.predict_diameter_px(time)
        tolerance_px = np.maximum(0.04 * trend_px, max(5 * trend.scatter_px, 1))
        is_inlier &= is_manual | (abs(diameter_px - trend_px) <= tolerance_px)
        is_inlier &= is_manual | ~_precedes_sudden_growth(diameter_px, is_inlier)
        smooth_px = np.where(trend_px > 0, trend_px, diameter_px)
        if is_complete and is_inlier.any():
            is_dissolved = _is_dissolved(time, trend_px, is_inlier, is_manual & (diameter_px == 0))
    status = np.select(
        [is_manual, is_dissolved, np.isnan(diameter_px), is_inlier],
        ["manual", "dissolved", "missing", "measured"],
        "uncertain",
    )
    diameter_px = np.where(status == "dissolved", 0, diameter_px)
    return Curve(status, diameter_px, np.where(diameter_px > 0, smooth_px, diameter_px))


def _is_isolated(is_inlier: Mask) -> Mask:
    """Select the frames without an inlier within two frames."""
    padded = np.pad(is_inlier, 2)
    has_neighbour = padded[:-4] | padded[1:-3] | padded[3:-1] | padded[4:]
    return np.asarray(~has_neighbour & (len(is_inlier) > 1))


def _precedes_sudden_growth(diameter_px: Floats, is_inlier: Mask) -> Mask:
    """Select frames far smaller than the next two: the outline is partial or motion-blurred."""
    next_px = np.append(np.where(is_inlier, diameter_px, np.nan), np.nan)[1:]
    second_next_px = np.append(diameter_px, [np.nan, np.nan])[2:]
    return np.asarray((next_px > 1.2 * diameter_px + 2) & (second_next_px > 1.1 * diameter_px))


def _precedes_particle(diameter_px: Floats, is_inlier: Mask) -> Mask:
    """Select the frames before the first of nearly full size: a dissolving particle never grows."""
    if not is_inlier.any():
        return is_inlier
    median_px = compute_running_median(diameter_px[is_inlier])
    full_size_px = np.sort(median_px)[-1 - len(median_px) // 10]
    first = np.flatnonzero(is_inlier)[np.argmax(median_px > 0.6 * full_size_px)]
    return np.asarray(np.arange(len(diameter_px)) < first)


def _follows_particle(time: Floats, diameter_px: Floats, is_inlier: Mask) -> Mask:
    """Select the frames after a gap in which the particle dissolved, if all of them are small."""
    frames = np.flatnonzero(is_inlier)
    if len(frames) > 1:
        median_px = compute_running_median(diameter_px[frames])
        is_small = median_px < _MAX_FINAL_FRACTION * median_px.max()
        is_tail_small = np.logical_and.accumulate(is_small[::-1])[::-1]
        for end in np.flatnonzero((np.diff(frames) > _MAX_GAP_FRAMES) & is_tail_small[:-1]):
            if _estimate_end_time(time, diameter_px, frames[: end + 1]) < time[frames[end + 1] - 1]:
                return np.asarray(np.arange(len(time)) > frames[end])
    return np.zeros(len(time), bool)


def _estimate_end_time(time: Floats, diameter_px: Floats, frames: Integers) -> float:
    """Extrapolate the area to 0, at its rate while the diameter last halved within `frames`."""
    last = frames[-1]
    first = frames[np.flatnonzero(diameter_px[frames] >= 2 * diameter_px[last]).max(initial=0)]
    if (decrease := diameter_px[first] ** 2 - diameter_px[last] ** 2) <= 0:
        return np.inf
    return float(time[last] + (time[last] - time[first]) * diameter_px[last] ** 2 / decrease)


def _is_dissolved(time: Floats, trend_px: Floats, is_inlier: Mask, is_empty_label: Mask) -> Mask:
    frames = np.flatnonzero(is_inlier)
    last, end_time = frames[-1], _estimate_end_time(time, trend_px, frames)
    is_after_last = np.arange(len(time)) > last
    # With few frames, even the last detection before the end is large.
    is_imminent = len(frames) > 2 and end_time <= time[min(last + 2, len(time) - 1)]
    if not is_imminent and trend_px[last] > _MAX_FINAL_FRACTION * trend_px[frames].max():
        end_time = np.inf
    end_time = time[is_after_last & is_empty_label].min(initial=end_time)
    return np.asarray(is_after_last & (time >= end_time))
