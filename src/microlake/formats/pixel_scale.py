"""Choose each frame's pixel size among the settings, the file's tags and the scale bar."""

from dataclasses import dataclass

import numpy as np

from microlake.arrays import Floats, Mask

# Two pixel sizes agree within this fraction, plus the rounding of the bar's length.
_SIZE_TOLERANCE = 0.02
_BAR_ROUNDING_PX = 1.5
# Half a pixel, plus a margin for measurement noise.
_MAX_QUANTIZATION_ERROR_PX = 0.6


@dataclass(frozen=True, eq=False)
class PixelScale:
    """The spatial calibration of a video. Arrays have one entry per frame."""

    # NaN throughout if `origin` is "none".
    pixel_size_um: Floats
    # Magnification relative to the first segment.
    zoom: Floats
    # Frames without a bar, between two magnifications.
    is_unknown: Mask
    origin: str
    flags: list[str]
    notes: list[str]


def choose_pixel_scale(
    configured_um: float | None,
    tagged_um: float | None,
    bar_um: Floats,
    bar_px: Floats,
    pixel_aspect: float = 1.0,
) -> PixelScale:
    """Return each frame's pixel size. Precedence: `configured_um`, `tagged_um`, the scale bar.

    `bar_um` and `bar_px` have one entry per frame, NaN where the bar is absent or unreadable.
    """
    # A horizontal bar measures a pixel's width; a pixel size is its height.
    bar_size_um = bar_um / bar_px / pixel_aspect
    sizes = {"settings": configured_um, "tags": tagged_um}
    tolerances = dict.fromkeys(sizes, _SIZE_TOLERANCE)
    bar_tolerances = _SIZE_TOLERANCE + _BAR_ROUNDING_PX / bar_px
    expected_um = configured_um or tagged_um or np.nan
    reference = _choose_reference_frame(bar_size_um, bar_tolerances, expected_um)
    if np.isfinite(reference_um := float(bar_size_um[reference])):
        sizes["scale_bar"], tolerances["scale_bar"] = reference_um, float(bar_tolerances[reference])
        # The rounding of this bar to whole pixels must not bias the other segments.
        if abs(reference_um / expected_um - 1) * bar_px[reference] <= _MAX_QUANTIZATION_ERROR_PX:
            bar_size_um = np.where(bar_size_um == reference_um, expected_um, bar_size_um)
    zoom, is_unknown = _compute_zoom(bar_size_um)
    candidates = {origin: size for origin, size in sizes.items() if size}
    origin, size = next(iter(candidates.items()), ("none", np.nan))
    flags = [
        _describe_conflict(origin, size, other, other_size)
        for other, other_size in candidates.items()
        if abs(other_size / size - 1) > tolerances[other]
    ]
    flags += _flag_unquantified_zoom(bar_um, bar_px)
    notes = _describe_zoom(zoom)
    if zoom[reference] != 1:
        notes.append(f"The pixel size of {size:.4g} µm matches the bar from frame {reference} on.")
    return PixelScale(size * (zoom[reference] / zoom), zoom, is_unknown, origin, flags, notes)


def _choose_reference_frame(bar_size_um: Floats, tolerances: Floats, expected_um: float) -> int:
    """Return the first frame whose bar confirms `expected_um`, else the first readable one."""
    is_confirmed = np.abs(bar_size_um / expected_um - 1) <= tolerances
    return int((is_confirmed if is_confirmed.any() else np.isfinite(bar_size_um)).argmax())


def _compute_zoom(bar_size_um: Floats) -> tuple[Floats, Mask]:
    readable = np.flatnonzero(np.isfinite(bar_size_um))
    frames = np.arange(len(bar_size_um))
    if not len(readable):
        return np.ones(len(frames)), np.zeros(len(frames), bool)
    previous = readable[np.maximum(np.searchsorted(readable, frames, "right") - 1, 0)]
    following = readable[np.minimum(np.searchsorted(readable, frames), len(readable) - 1)]
    is_unknown = bar_size_um[previous] != bar_size_um[following]
    return bar_size_um[readable[0]] / bar_size_um[previous], is_unknown


def _describe_conflict(origin: str, size_um: float, other: str, other_size_um: float) -> str:
    names = {"settings": "pixel_size_um", "tags": "the file's tags", "scale_bar": "the scale bar"}
    remedies = {
        "settings": "correct or remove pixel_size_um",
        "tags": "correct the tags (ImageJ: Image > Properties)",
        "scale_bar": "set `use_overlay: no`",
    }
    return (
        f"The pixel size is {size_um:.4g} µm by {names[origin]}, but {other_size_um:.4g} µm by "
        f"{names[other]}. If the first is wrong, {remedies[origin]}; if the second, "
        f"{remedies[other]}."
    )


def _flag_unquantified_zoom(bar_um: Floats, bar_px: Floats) -> list[str]:
    """Return a flag if the bar changes while its label is unreadable on either side."""
    frames = np.flatnonzero(np.isfinite(bar_px))
    is_unreadable = np.isnan(bar_um[frames])
    has_changed = (np.diff(bar_px[frames]) != 0) | np.diff(is_unreadable)
    changes = frames[1:][has_changed & (is_unreadable[1:] | is_unreadable[:-1])]
    return [
        f"The scale bar changes at frame {frame} and its label is unreadable, so the zoom is "
        "unknown. Split the video there, and give each part its pixel_size_um and the same `run`."
        for frame in changes[:1]
    ]


def _describe_zoom(zoom: Floats) -> list[str]:
    frames = np.flatnonzero(np.diff(zoom)) + 1
    changes = ", ".join(f"{zoom[frame]:.3g}× at frame {frame}" for frame in frames[:5])
    suffix = f" and {len(frames) - 5} more" if len(frames) > 5 else ""
    note = f"The scale bar shows a zoom ({changes}{suffix}); each frame has its own pixel size."
    return [note] if len(frames) else []
