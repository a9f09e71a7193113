"""Track the overlay clock by reading as few frames as possible.

Between pauses and rate changes the clock is linear in the file's timestamps. An interval between
two readings is bisected until it is collinear with its neighbours, or its ends are adjacent.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, pairwise
from statistics import median_low

import numpy as np

from microlake.arrays import Floats, Integers, Mask
from microlake.formats.overlay.parsing import ClockReading
from microlake.formats.overlay.sampling import FrameReader
from microlake.formats.time_axis import interpolate_linearly

# A video with at most this many frames has every frame read.
_MAX_EXHAUSTIVE_FRAME_COUNT = 32
_MAX_READING_COUNT = 200
_MAX_FAILURES_PER_INTERVAL = 8
_MAX_UNCERTAIN_FRACTION = 0.15
_EPSILON = 1e-6


@dataclass(frozen=True, eq=False)
class ClockTrack:
    # One entry per frame, as displayed; NaN throughout if the clock is unreliable.
    time_s: Floats
    # One entry per frame: "read", "interpolated", "frozen" (the display is constant, and the time
    # is inferred), "uncertain" (near an unlocated pause or rate change), "unreliable" or
    # "ambiguous" (read as mm:ss, but it may be hh:mm).
    status: list[str]


@dataclass(frozen=True, eq=False)
class _Points:
    """Readings in frame order."""

    frame: Integers
    # The file's timestamp or, without one, the frame index.
    position: Floats
    time_s: Floats
    resolution_s: float

    def select_rows(self, selection: Mask | Integers | slice) -> _Points:
        columns = self.frame[selection], self.position[selection], self.time_s[selection]
        return _Points(*columns, self.resolution_s)

    def compute_chord_error(self, first: int, last: int) -> float:
        """Return the maximum distance in s of readings `first` to `last` from their chord."""
        ends, window = [first, last], slice(first, last + 1)
        chord = np.interp(self.position[window], self.position[ends], self.time_s[ends])
        return float(np.abs(self.time_s[window] - chord).max())

    def compute_residuals(self) -> Floats:
        """Return the distance in s of each inner reading from the line through its neighbours."""
        inner = range(1, len(self.frame) - 1)
        return np.array([self.compute_chord_error(index - 1, index + 1) for index in inner])

    @cached_property
    def tolerance_s(self) -> float:
        """The larger of the display's resolution and the clock's jitter."""
        residuals_s = self.compute_residuals()
        jitter_s = 8 * float(np.quantile(residuals_s, 0.3)) if len(residuals_s) else 0
        duration_s = abs(float(self.time_s[-1] - self.time_s[0]))
        step_s = duration_s / max(int(np.ptp(self.frame)), 1)
        max_jitter_s = max(0.5 * step_s, 0.002 * duration_s)
        return max(self.resolution_s, min(jitter_s, max_jitter_s)) + _EPSILON


def track_clock(
    read_clock: FrameReader[ClockReading | None], positions: Floats, initial_frames: Sequence[int]
) -> ClockTrack | None:
    """Return each frame's time, or None if no clock runs. `positions` must increase strictly."""
    readings = dict(zip(initial_frames, read_clock(initial_frames), strict=True))
    if not _is_running_clock(_collect_points(readings, positions)):
        return None
    frame_count = len(positions)
    while True:
        all_points = _collect_points(readings, positions)
        points = _reject_misreadings(all_points)
        pending = _choose_next_frames(points, set(readings), frame_count)
        if not pending or len(readings) >= _MAX_READING_COUNT:
            break
        readings |= zip(pending, read_clock(pending), strict=True)
    # A clock that restarts or is often misread still rises at most steps; random values do not.
    if np.mean(np.diff(all_points.time_s) < 0) > 0.35:
        return None
    return _build_track(points, positions, set(readings))


def _collect_points(readings: dict[int, ClockReading | None], positions: Floats) -> _Points:
    parsed = {frame: reading for frame, reading in sorted(readings.items()) if reading}
    frames = np.array(list(parsed), int)
    time_s = np.array([reading.time_s for reading in parsed.values()])
    if parsed and (period_s := median_low(reading.period_s or 0 for reading in parsed.values())):
        has_wrapped = time_s.max() < period_s and np.any(np.diff(time_s) < -period_s / 2)
        time_s = np.unwrap(time_s, period=period_s) if has_wrapped else time_s
    resolution_s = median_low([reading.resolution_s for reading in parsed.values()] or [1.0])
    return _Points(frames, positions[frames], time_s, resolution_s)


def _is_running_clock(points: _Points) -> bool:
    """Return False for a constant (an exposure time), a countdown or unordered values."""
    if len(points.frame) < 2:
        return False
    inliers = _reject_misreadings(points)
    distinct_count = len(np.unique(inliers.time_s))
    # A constant with one misread value also rises once.
    is_increasing = distinct_count > min(2, len(points.frame) / 2)
    is_monotonic = len(inliers.frame) >= 0.7 * len(points.frame)
    return is_increasing and (is_monotonic or _has_linear_run(points))


def _has_linear_run(points: _Points) -> bool:
    """Return True if three consecutive `points` are collinear and increasing."""
    steps = np.diff(points.time_s)
    smaller_steps = np.minimum(steps[1:], steps[:-1])
    is_linear = points.compute_residuals() <= np.maximum(points.resolution_s, 0.005 * smaller_steps)
    return bool(np.any(is_linear & (smaller_steps > 0)))


def _reject_misreadings(points: _Points) -> _Points:
    """Return the non-decreasing subset of `points` with the lowest cost of rejections and kinks.

    Dynamic programming: `cost[i, j]` is the lowest cost of a subset that ends with readings i, j.
    """
    count, x, y = len(points.frame), points.position, points.time_s
    if np.all(np.diff(y) >= 0):
        return points
    tolerance_s, indices = points.tolerance_s, np.arange(count)
    # Inclusive and exclusive prefix sums of the rejection costs.
    inclusive = np.cumsum(rejection_costs := _compute_rejection_costs(points))
    exclusive = inclusive - rejection_costs
    is_allowed = np.triu(y[np.newaxis] >= y[:, np.newaxis], 1)
    link_cost = np.where(is_allowed, exclusive[np.newaxis] - inclusive[:, np.newaxis], np.inf)
    cost = link_cost + exclusive[:, np.newaxis]
    parents = np.full((count, count), -1)
    for j in range(1, count - 1):
        before, after = indices[:j, np.newaxis], indices[j + 1 :]
        chord = y[before] + (y[after] - y[before]) * (x[j] - x[before]) / (x[after] - x[before])
        extended = cost[before, j] + (np.abs(chord - y[j]) > tolerance_s) + link_cost[j, after]
        is_better = extended.min(axis=0) < cost[j, after]
        parents[j, after] = np.where(is_better, extended.argmin(axis=0), -1)
        cost[j, after] = np.minimum(cost[j, after], extended.min(axis=0))
    total_cost = cost + inclusive[-1] - inclusive
    path = list(divmod(int(total_cost.argmin()), count)) if is_allowed.any() else [0]
    while len(path) > 1 and (parent := int(parents[path[0], path[1]])) >= 0:
        path.insert(0, parent)
    return points.select_rows(np.array(path))


def _compute_rejection_costs(points: _Points) -> Floats:
    """Return each reading's cost in kinks, weighted by the number of frames that it represents."""
    coverage = np.gradient(points.frame) / np.ptp(points.frame)
    residuals_s = points.compute_residuals()
    is_regular = len(residuals_s) > 0 and np.quantile(residuals_s, 0.3) <= points.tolerance_s
    # An irregular clock has kinks everywhere, so a rejection must cost more than the 3 it removes.
    return np.asarray(40 * coverage + (0.05 if is_regular else 3.5))


def _find_linear_intervals(points: _Points, tolerance_s: float) -> Mask:
    """Return a mask of the intervals between `points` that lie within four collinear readings."""
    lengths = np.diff(points.position)
    is_linear = np.zeros(len(lengths), bool)
    for first in range(len(lengths) - 2):
        window = slice(first, first + 3)
        # The window must extend well beyond an interval to reveal a jump inside it.
        if points.compute_chord_error(first, first + 3) <= tolerance_s:
            is_linear[window] |= lengths[window] <= 0.6 * lengths[window].sum()
    return is_linear


def _choose_next_frames(points: _Points, attempted: set[int], frame_count: int) -> list[int]:
    if frame_count <= _MAX_EXHAUSTIVE_FRAME_COUNT:
        return sorted(set(range(frame_count)) - attempted)
    is_linear = _find_linear_intervals(points, points.tolerance_s)
    should_bisect = np.concatenate([[True], ~is_linear, [True]])
    for segment in _find_segments(points):
        for tick in _find_outer_ticks(points.select_rows(segment)):
            should_bisect[segment.start + 1 + tick] = True
    intervals = compress(pairwise([-1, *points.frame.tolist(), frame_count]), should_bisect)
    frames = {_bisect_interval(*interval, attempted) for interval in intervals}
    # Each side of a jump is confirmed on a second frame, since one misreading could misplace it.
    jumps = points.frame[:-1][~is_linear & (np.diff(points.frame) == 1)].tolist()
    frames |= {jump + offset for jump in jumps for offset in (-1, 2)}
    valid_frames = {frame for frame in frames if frame is not None and 0 <= frame < frame_count}
    return sorted(valid_frames - attempted)


def _bisect_interval(first: int, last: int, attempted: set[int]) -> int | None:
    """Return the midpoint of the widest unread range between `first` and `last`, if any."""
    failed = sorted(frame for frame in attempted if first < frame < last)
    start, stop = max(pairwise([first, *failed, last]), key=lambda pair: pair[1] - pair[0])
    is_exhausted = stop - start < 2 or len(failed) >= _MAX_FAILURES_PER_INTERVAL
    return None if is_exhausted else (start + stop) // 2


def _find_segments(points: _Points) -> Iterator[slice]:
    """Yield the maximal runs of at least four collinear `points`."""
    first, count = 0, len(points.frame)
    for last in range(1, count + 1):
        if last == count or points.compute_chord_error(first, last) > points.tolerance_s:
            if last - first >= 4:
                yield slice(first, last)
            first = last - 1


def _is_coarse(segment: _Points) -> bool:
    """Return True if the display's resolution exceeds half of the frame interval."""
    return bool(segment.resolution_s > 0.5 * np.ptp(segment.time_s) / np.ptp(segment.frame))


def _find_outer_ticks(segment: _Points) -> list[int]:
    """Return the intervals with a coarse clock's first and last tick, which determine its rate."""
    is_short = np.ptp(segment.time_s) < 300 * segment.resolution_s
    ticks = np.flatnonzero(np.diff(segment.time_s)).tolist()
    return ticks[:1] + ticks[-1:] if is_short and _is_coarse(segment) else []


def _build_track(points: _Points, positions: Floats, attempted: set[int]) -> ClockTrack:
    frame_count = len(positions)
    unreliable = ClockTrack(np.full(frame_count, np.nan), ["unreliable"] * frame_count)
    status = np.full(frame_count, "interpolated", object)
    status[_find_uncertain_frames(points, frame_count)] = "uncertain"
    is_sparse = len(points.frame) < min(0.4 * len(attempted), 20) or len(points.frame) < 2
    if is_sparse or np.mean(status == "uncertain") > _MAX_UNCERTAIN_FRACTION:
        return unreliable
    points, is_frozen = _remove_frozen_readings(_reject_isolated_ends(points), frame_count)
    status[is_frozen] = "frozen"
    status[points.frame] = "read"
    knots = _fit_segments(points)
    if len(knots.frame) < 2 or _has_lost_time(points, is_frozen):
        return unreliable
    time_s = interpolate_linearly(positions, knots.position, knots.time_s)
    return ClockTrack(time_s.round(6), status.tolist())


def _find_uncertain_frames(points: _Points, frame_count: int) -> Mask:
    """Return a mask of the unread ranges that are long and at either end, or contain a kink."""
    is_uncertain = np.zeros(frame_count, bool)
    for unread in (slice(0, points.frame[0]), slice(points.frame[-1] + 1, frame_count)):
        is_uncertain[unread] = unread.stop - unread.start > max(2, 0.05 * frame_count)
    tolerance_s = max(points.tolerance_s, 0.005 * float(np.ptp(points.time_s)))
    excess_s = np.diff(points.time_s) - _estimate_rate(points) * np.diff(points.frame)
    for index in np.flatnonzero(~_find_linear_intervals(points, tolerance_s)):
        if abs(excess_s[index]) > tolerance_s:
            is_uncertain[points.frame[index] + 1 : points.frame[index + 1]] = True
    return is_uncertain


def _reject_isolated_ends(points: _Points) -> _Points:
    """Drop a first or last reading that jumps off a regular clock: it is probably misread."""
    count, tolerance_s = len(points.frame), 3 * points.tolerance_s
    if count < 6:
        return points
    is_first_outlier, is_last_outlier = (
        points.compute_chord_error(*inner) <= tolerance_s / 3
        and points.compute_chord_error(*outer) > tolerance_s
        for inner, outer in (((1, 4), (0, 4)), ((count - 5, count - 2), (count - 5, count - 1)))
    )
    return points.select_rows(slice(int(is_first_outlier), count - int(is_last_outlier)))


def _estimate_rate(points: _Points) -> float:
    """Return the median seconds per frame, over the frames in which the clock advances."""
    frame_counts, steps = np.diff(points.frame), np.diff(points.time_s)
    if not np.any(is_running := steps > 0):
        return 0.0
    rates, weights = (steps / frame_counts)[is_running], frame_counts[is_running]
    return float(np.quantile(rates, 0.5, weights=weights, method="inverted_cdf"))


def _remove_frozen_readings(points: _Points, frame_count: int) -> tuple[_Points, Mask]:
    """Drop readings that repeat for longer than the resolution explains, and mask their frames."""
    is_frozen, rate = np.zeros(frame_count, bool), _estimate_rate(points)
    values, firsts, counts = np.unique(points.time_s, return_index=True, return_counts=True)
    for value, first, count in zip(values, firsts, counts, strict=True):
        start, stop = points.frame[[first, first + count - 1]].tolist()
        is_long = stop - start >= max(2, 0.02 * frame_count)
        if is_long and (stop - start) * rate > 3 * points.resolution_s:
            # A clock that starts late is correct on the last frame that shows its first value.
            is_leading = value == values[0]
            is_frozen[slice(0, stop) if is_leading else slice(start + 1, stop + 1)] = True
    return points.select_rows(~is_frozen[points.frame]), is_frozen


def _has_lost_time(points: _Points, is_frozen: Mask) -> bool:
    """Return True if a frozen clock resumes without a jump, so the elapsed time is unknown."""
    rate, steps_s = _estimate_rate(points), np.diff(points.time_s)
    return any(
        is_frozen[first:last].any() and step_s < 0.8 * rate * (last - first) - points.resolution_s
        for (first, last), step_s in zip(pairwise(points.frame), steps_s, strict=True)
    )


def _fit_segments(points: _Points) -> _Points:
    """Return strictly increasing knots: `points`, with coarse segments replaced by their fit."""
    time_s = points.time_s.copy()
    for segment in _find_segments(points):
        if _is_coarse(segment_points := points.select_rows(segment)):
            time_s[segment] = _fit_minimax_line(segment_points)
    is_increasing = np.diff(np.maximum.accumulate(time_s), prepend=-np.inf) > 0
    return replace(points, time_s=time_s).select_rows(is_increasing)


def _fit_minimax_line(segment: _Points) -> Floats:
    """Evaluate the minimax line, or one of slope 1 if that fits within the display's resolution."""
    x, y = segment.position, segment.time_s
    firsts, lasts = np.triu_indices(len(x), 1)
    slopes = np.concatenate([[1.0], (y[lasts] - y[firsts]) / (x[lasts] - x[firsts])])
    residuals = y - slopes[:, np.newaxis] * x
    spreads = np.ptp(residuals, axis=1)
    best_index = 0 if spreads[0] <= segment.resolution_s + _EPSILON else int(spreads.argmin())
    # A display truncates, so no reading is later than the true time.
    return np.asarray(slopes[best_index] * x + residuals[best_index].max())
