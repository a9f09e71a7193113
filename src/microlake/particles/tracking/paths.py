"""Select the particle's path through the candidates of a video's keyframes.

The Viterbi algorithm links candidates into tracklets, each the best continuous path among the
remaining candidates. The best tracklet is then extended across zooms, stage moves and gaps.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from microlake.arrays import Floats, Integers
from microlake.particles.tracking.candidates import Candidate

# A candidate adds to a path's score if its probability is above this.
_NEUTRAL_PROBABILITY = 0.12
_MAX_GAP, _GAP_COST = 5, 0.4
_MAX_LINK_COST = 7.0
# A link is rejected if either end has another link that is cheaper by this much.
_LINK_MARGIN = 1.2
_MAX_TRACKLETS = 12
# The weight of an object of constant size, relative to one that shrinks or grows.
_CONSTANT_SIZE_WEIGHT = 0.25
# A second tracklet with this fraction of the best one's weight makes the selection ambiguous.
_RUNNER_UP_FRACTION = 0.6

# Both are keyed by frame index.
type Path = dict[int, Candidate]
type Candidates = Mapping[int, Sequence[Candidate]]


@dataclass(frozen=True)
class Tracklet:
    path: Path
    # The sum of the candidates' log-odds, minus the cost of their links.
    score: float
    is_prompted: bool

    @property
    def weight(self) -> float:
        """The score, with a preference for a large object whose size changes."""
        diameters_px = np.array([candidate.diameter_px for candidate in self.path.values()])
        count = len(diameters_px) // 6 + 1
        start_px, end_px = np.median(diameters_px[:count]), np.median(diameters_px[-count:])
        change = min(max(abs(math.log(end_px / start_px)) - 0.08, 0) / 0.3, 1)
        preference = _CONSTANT_SIZE_WEIGHT + (1 - _CONSTANT_SIZE_WEIGHT) * change
        return self.score * preference * math.sqrt(max(start_px, end_px))


def estimate_motion_px(candidates: Candidates, side_px: float) -> float:
    """Return the typical displacement between keyframes, and at least 5% of `side_px`."""
    frames = sorted(candidates)
    likely = [[item for item in candidates[frame] if item.probability > 0.3] for frame in frames]
    displacements_px = [
        min(math.dist(before[0][:2], candidate[:2]) for candidate in after)
        for before, after in pairwise(likely)
        if before and after
    ]
    return max(0.05 * side_px, 1.5 * float(np.median(displacements_px or [0])))


def select_path(candidates: Candidates, prompted: Path, motion_px: float) -> tuple[Path, Path]:
    """Return the particle's path, and that of an object that scores about as well (or {}).

    The path joins the prompted tracklets, or else the best one, with those that continue them in
    time. `prompted` must be a subset of `candidates`.
    """
    if not (tracklets := _extract_tracklets(candidates, prompted, motion_px)):
        return {}, {}
    tracklets.sort(key=lambda tracklet: (tracklet.is_prompted, tracklet.weight), reverse=True)
    best, *others = tracklets
    path, runner_up = dict(best.path), dict[int, Candidate]()
    for tracklet in others:
        common_frames = tracklet.path.keys() & path.keys()
        if len(common_frames) <= min(2, len(tracklet.path) // 3, len(path) // 3):
            is_distinct = _count_matches(tracklet.path, path) < len(common_frames)
            # An object that is visible at the same time as the prompted one is not the particle.
            if is_distinct and common_frames & prompted.keys():
                continue
            if tracklet.is_prompted or tracklet.score > _compute_join_cost(tracklet.path, path):
                path = tracklet.path | path
        elif not runner_up and _is_runner_up(tracklet, best):
            runner_up = tracklet.path
    return dict(sorted((path | prompted).items())), runner_up


def _extract_tracklets(candidates: Candidates, prompted: Path, motion_px: float) -> list[Tracklet]:
    """Return disjoint tracklets, which include every candidate in `prompted`."""
    nodes = [(frame, candidate) for frame in sorted(candidates) for candidate in candidates[frame]]
    if not nodes:
        return []
    keyframes = np.searchsorted(sorted(candidates), [frame for frame, _ in nodes])
    values = np.array([candidate for _, candidate in nodes])
    costs = _compute_link_costs(keyframes, values, motion_px)
    is_prompted = np.array([prompted.get(frame) == candidate for frame, candidate in nodes])
    gains = np.log(values[:, 3] / _NEUTRAL_PROBABILITY)
    remaining = np.where(is_prompted, 1000, gains)
    tracklets: list[Tracklet] = []
    while remaining.max() > 0 and (len(tracklets) < _MAX_TRACKLETS or remaining.max() == 1000):
        chain = _find_best_chain(remaining, costs)
        score = gains[chain].sum() - costs[chain[:-1], chain[1:]].sum()
        path = dict(nodes[index] for index in chain)
        tracklets.append(Tracklet(path, float(score), bool(is_prompted[chain].any())))
        remaining[chain] = -np.inf
    return tracklets


def _compute_link_costs(keyframes: Integers, values: Floats, motion_px: float) -> Floats:
    """Return the cost (earlier, later) of linking two candidates, infinite if rejected."""
    x, y, diameter, probability = values.T
    gap = keyframes - keyframes[:, None]
    root_gap, mean_diameter = np.sqrt(gap.clip(1)), (diameter + diameter[:, None]) / 2
    shift = np.hypot(x - x[:, None], y - y[:, None]) / (mean_diameter / 2 + motion_px * root_gap)
    change = np.log(diameter / diameter[:, None]) / (0.12 * root_gap + 3 / mean_diameter)
    costs = 2 * np.log1p(shift**2) + 1.5 * np.log1p(change**2 / 2) + _GAP_COST * (gap - 1)
    costs[(gap < 1) | (gap > _MAX_GAP) | (costs > _MAX_LINK_COST)] = np.inf
    # Without this, a path would switch from a dissolved particle to a persistent neighbour.
    ratio = probability / probability[:, None]
    best_incoming = np.where(ratio < 2, costs, np.inf).min(axis=0)
    best_outgoing = np.where(ratio > 0.5, costs, np.inf).min(axis=1)
    best = np.minimum(best_incoming, best_outgoing[:, None])
    return np.where(costs > best + _LINK_MARGIN, np.inf, costs)


def _find_best_chain(gains: Floats, costs: Floats) -> list[int]:
    """Return the node indices of the chain with the highest total, from any start to any end."""
    totals, parents = gains.copy(), np.full(len(gains), -1)
    for index in range(1, len(gains)):
        incoming = totals[:index] - costs[:index, index]
        if incoming[parent := incoming.argmax()] > 0:
            totals[index], parents[index] = gains[index] + incoming[parent], parent
    chain = [int(totals.argmax())]
    while parents[chain[-1]] >= 0:
        chain.append(int(parents[chain[-1]]))
    return chain[::-1]


def _count_matches(first: Path, second: Path) -> int:
    """Count the frames in which both paths are on the same object."""
    return sum(first[frame].is_same_object(second[frame]) for frame in first.keys() & second.keys())


def _compute_join_cost(extension: Path, path: Path) -> float:
    """Return the cost of adding `extension` to `path`, from their candidates nearest in time."""
    end_frame, start_frame = min(product(path, extension), key=lambda pair: abs(pair[0] - pair[1]))
    end, start = path[end_frame], extension[start_frame]
    # Once the particle is nearly dissolved, any small distractor would match its size.
    is_nearly_dissolved = end.diameter_px < 0.35 * max(item.diameter_px for item in path.values())
    if is_nearly_dissolved and math.dist(end[:2], start[:2]) > 3 * end.diameter_px:
        return math.inf
    return 2 + 6 * math.log(start.diameter_px / end.diameter_px) ** 2


def _is_runner_up(tracklet: Tracklet, best: Tracklet) -> bool:
    if 2 * _count_matches(tracklet.path, best.path) > len(tracklet.path.keys() & best.path.keys()):
        return False
    if best.is_prompted:
        return tracklet.is_prompted
    return tracklet.weight > _RUNNER_UP_FRACTION * best.weight
