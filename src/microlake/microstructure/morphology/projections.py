"""Boundary crossings of test lines that are parallel and perpendicular to any direction.

Test lines at unit spacing cross a boundary as many times as its total projected length on their
normal. The projection is taken from traced contours, without the oscillation of the staircase.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from microlake.arrays import Floats, Integers, Mask

# A longer boundary is sampled in tiles, which bounds time and memory.
_MAX_VERTEX_COUNT = 50_000
_TILE_PX = 300
# The staircase lengthens a run by up to this fraction of its amplitude. The effect vanishes for a
# lattice direction, where no stair falls within the width of an extremum.
_MAX_OVERSHOOT = 0.7
_EXTREMUM_WIDTH_PX = 20


@dataclass(frozen=True)
class Projections:
    """Projected lengths of a phase's boundaries, or of a sample of them, on two axes."""

    along_px: float
    across_px: float
    # The most by which the staircase can have increased each of the two.
    along_error_px: float
    across_error_px: float
    # (boundaries, 2): the same two lengths for each boundary, including its staircase.
    samples_px: Floats


def project_boundaries(
    mask: Mask, valid: Mask, direction_rad: float, pixel_aspect: float
) -> Projections:
    """Project the boundaries between `mask` and the other `valid` pixels."""
    cosine, sine = np.cos(direction_rad), np.sin(direction_rad)
    # Maps (column, row) to (along, across).
    axes = np.array([[cosine * pixel_aspect, -sine], [sine * pixel_aspect, cosine]], np.float32)
    # The peak-to-peak deviation of a digitized straight line, plus a margin for rounding.
    staircase_px = 1.01 * np.abs(axes).max(axis=1)
    totals_px, run_counts, samples_px = np.zeros(2), np.zeros(2), [np.zeros((0, 2))]
    for vertices, starts in _iter_polylines(mask, valid):
        steps = np.diff(axes @ vertices, prepend=np.float32(0))
        steps[:, starts] = 0
        runs = [_find_runs(steps[axis], starts, staircase_px[axis]) for axis in (0, 1)]
        totals_px += [sizes.sum(dtype=np.float64) for sizes in runs]
        run_counts += [len(sizes) for sizes in runs]
        # A percolating boundary is many samples, each about as long as the field.
        sample_starts = _split_polylines(starts, steps.shape[1], max(mask.shape))
        samples_px.append(np.add.reduceat(np.abs(steps), sample_starts, axis=1).T)
    along_px, across_px = totals_px.tolist()
    overshoots_px = np.minimum(
        _MAX_OVERSHOOT * staircase_px, _EXTREMUM_WIDTH_PX * np.abs(axes).min(axis=1)
    )
    along_error_px, across_error_px = (run_counts * overshoots_px).tolist()
    return Projections(
        along_px, across_px, along_error_px, across_error_px, np.concatenate(samples_px)
    )


def _iter_polylines(mask: Mask, valid: Mask) -> Iterator[tuple[Floats, Integers]]:
    """Yield each tile's vertices as (2, n) columns and rows, and each polyline's first index."""
    vertex_count = 0
    for tile in _list_tiles(mask):
        image = np.ascontiguousarray(mask[tile]).view(np.uint8)
        contours, _ = cv2.findContours(image, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        if not contours:
            continue
        points = np.concatenate(contours, dtype=np.int32).reshape(-1, 2).T
        lengths = np.fromiter(map(len, contours), np.int64, len(contours))
        vertices, starts = _convert_contours(points, lengths, valid[tile])
        if len(starts):
            yield vertices, starts
        if (vertex_count := vertex_count + vertices.shape[1]) >= _MAX_VERTEX_COUNT:
            return


def _list_tiles(mask: Mask) -> list[tuple[slice, slice]]:
    """Return the whole of `mask` if its boundary is short, or else shuffled tiles."""
    edge_count = np.count_nonzero(mask[1:] != mask[:-1])
    edge_count += np.count_nonzero(mask[:, 1:] != mask[:, :-1])
    # A vertex stands for √2 pixel edges on average.
    if edge_count <= math.sqrt(2) * _MAX_VERTEX_COUNT:
        return [(slice(None), slice(None))]
    rows, columns = (
        [slice(x, x + _TILE_PX) for x in range(0, size, _TILE_PX)] for size in mask.shape
    )
    tiles = list(product(rows, columns))
    return [tiles[index] for index in np.random.default_rng(0).permutation(len(tiles))]


def _convert_contours(points: Integers, lengths: Integers, valid: Mask) -> tuple[Floats, Integers]:
    """Move contours from pixel centres to the boundary, and cut them at invalid pixels."""
    ends = np.cumsum(lengths)
    # Two more points close each contour, and give its last vertex a successor.
    repeated = np.column_stack([ends - lengths, ends - lengths + 1 % lengths]).ravel()
    x, y = (np.insert(axis, np.repeat(ends, 2), axis[repeated]) for axis in points)
    ends = ends + 2 * np.arange(1, len(ends) + 1)
    dx, dy = np.diff(x, append=x[-1]), np.diff(y, append=y[-1])
    # The outward normal of a step is (-dy, dx). This is the pixel outside the step.
    outer_x, outer_y = x + np.sign(dx - dy), y + np.sign(dy + dx)
    is_diagonal = (dx != 0) & (dy != 0)
    is_kept = np.pad(valid, 1)[outer_y + 1, outer_x + 1]
    is_kept[ends - 1] = False
    offsets = np.where(is_diagonal, np.float32(0.25), np.float32(0.5))
    x, y, dx, dy = (values[is_kept].astype(np.float32) for values in (x, y, dx, dy))
    offsets = offsets[is_kept]
    vertices = np.stack([x + dx / 2 - offsets * dy, y + dy / 2 + offsets * dx])
    return vertices, np.flatnonzero(~np.roll(is_kept, 1)[is_kept])


def _split_polylines(starts: Integers, vertex_count: int, max_length: int) -> Integers:
    """Return `starts` with further indices that split polylines of 2 `max_length` or more."""
    ends = np.append(starts[1:], vertex_count)
    is_long = ends - starts >= 2 * max_length
    splits = [
        np.arange(start + max_length, end - max_length + 1, max_length)
        for start, end in zip(starts[is_long], ends[is_long], strict=True)
    ]
    return np.sort(np.concatenate([starts, *splits]))


def _find_runs(steps: Floats, starts: Integers, tolerance: float) -> Floats:
    """Return the sizes of the monotonic runs of `steps`, ignoring reversals up to `tolerance`."""
    is_start = np.zeros(len(steps), bool)
    is_start[starts] = True
    is_kept = is_start | (steps != 0)
    runs, is_start = steps[is_kept], is_start[is_kept]
    while True:
        # Merge consecutive steps of one sign. The zero at each start separates the polylines.
        signs = np.sign(runs)
        indices = np.flatnonzero(np.append(True, signs[1:] != signs[:-1]) | is_start)
        runs, is_start = np.add.reduceat(runs, indices), is_start[indices]
        sizes = np.abs(runs)
        is_reversal = (sizes[1:-1] <= np.minimum(sizes[:-2], sizes[2:])) & ~is_start[1:-1]
        reversals = 1 + np.flatnonzero(is_reversal & (sizes[1:-1] <= tolerance))
        if not len(reversals):
            # Any short run that remains is at the end of a polyline.
            return sizes[sizes > tolerance]
        # Adjacent reversals have equal sizes. Removing every second one merges the others.
        is_first = np.diff(reversals, prepend=-1) > 1
        first_indices = np.maximum.accumulate(np.where(is_first, reversals, 0))
        reversals = reversals[(reversals - first_indices) % 2 == 0]
        runs[reversals - 1] += runs[reversals]
        is_kept = np.ones(len(runs), bool)
        is_kept[reversals] = False
        is_kept &= is_start | (runs != 0)
        runs, is_start = runs[is_kept], is_start[is_kept]
