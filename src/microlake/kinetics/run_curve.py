"""The per-frame arrays of one run, which are the input of the self-checks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from microlake.arrays import Floats, Mask

# A jump is a displacement above both the diameter and this multiple of the local median.
_POSITION_JUMP_FACTOR = 6
_POSITION_WINDOW_FRAMES = 5


@dataclass(frozen=True, eq=False)
class RunCurve:
    """One run. Every array is (frames,), indexed by frame number, with NaN where unknown."""

    # The time axis of the fits: seconds, or frame numbers without a time base.
    time: Floats
    # In pixels of the first zoom segment, as are `model_diameter_px` and `label_diameter_px`.
    diameter_px: Floats
    status: NDArray[np.str_]
    # In pixels of the frame itself.
    centre_x_px: Floats
    centre_y_px: Floats
    # Magnification relative to the first segment.
    zoom: Floats
    # The frames passed to `fit_laws`: usable, and not removed by `skip_frames` or `end_s`.
    is_fitted: Mask
    model_diameter_px: Floats
    label_diameter_px: Floats
    temperature_c: Floats
    # The frames removed by `skip_frames` or `end_s`, whatever their status.
    is_skipped: Mask | None = None
    # The origin of `time`, as in gold.results.
    clock: str | None = None

    @property
    def is_requested(self) -> Mask:
        """The frames that the user has not removed from the fit."""
        return np.ones(len(self.time), bool) if self.is_skipped is None else ~self.is_skipped

    def describe_frame(self, index: int) -> str:
        """Return, for example, `frame 50 (100 s)`."""
        is_timed = not np.array_equal(self.time, np.arange(len(self.time)))
        return f"frame {index} ({self.time[index]:.5g} s)" if is_timed else f"frame {index}"

    def find_position_jumps(self) -> dict[int, float]:
        """Return the distance in pixels of each jump, keyed by the fitted frame after it."""
        frames = np.flatnonzero(self.is_fitted & np.isfinite(self.centre_x_px + self.centre_y_px))
        if len(frames) < 3:
            return {}
        distances = np.hypot(np.diff(self.centre_x_px[frames]), np.diff(self.centre_y_px[frames]))
        speeds = np.pad(distances / np.diff(frames), _POSITION_WINDOW_FRAMES, mode="reflect")
        windows = np.lib.stride_tricks.sliding_window_view(speeds, 2 * _POSITION_WINDOW_FRAMES + 1)
        limits = np.maximum(
            _POSITION_JUMP_FACTOR * np.median(windows, axis=1) * np.diff(frames),
            (self.diameter_px * self.zoom)[frames[:-1]],
        )
        # A change of zoom displaces every object, so it is not a jump.
        is_jump = (distances > limits) & (np.diff(self.zoom[frames]) == 0)
        return dict(zip(frames[1:][is_jump].tolist(), distances[is_jump].tolist(), strict=True))
