"""Select evenly spaced frames or stills to label next."""

from collections import Counter

import numpy as np

from microlake.arrays import Integers, Mask

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def select_evenly(groups: Integers, is_labelled: Mask, count: int) -> list[int]:
    """Return the increasing indices of up to `count` unlabelled items.

    The arrays are (items,), in which a group, such as a video, is contiguous. Groups with the
    fewest labels come first. Within a group, items divide the gaps between its labels evenly.
    """
    is_start = np.concatenate([[True], (groups[1:] != groups[:-1]) | is_labelled[:-1]])
    runs = np.split(np.arange(len(groups)), np.flatnonzero(is_start)[1:])
    gaps = [gap for run in runs if len(gap := run[~is_labelled[run]])]
    totals, quotas = Counter(groups[is_labelled].tolist()), [0] * len(gaps)

    def get_priority(index: int) -> tuple[int, float, float]:
        group = int(groups[gaps[index][0]])
        # Multiples of the golden ratio spread a small count over the whole list of groups.
        return totals[group], group * _GOLDEN_RATIO % 1, (quotas[index] + 1) / len(gaps[index])

    for _ in range(min(count, sum(map(len, gaps)))):
        index = min((i for i, gap in enumerate(gaps) if quotas[i] < len(gap)), key=get_priority)
        quotas[index] += 1
        totals[int(groups[gaps[index][0]])] += 1
    return [
        int(gap[(len(gap) + 1) * step // (quota + 1) - 1])
        for gap, quota in zip(gaps, quotas, strict=True)
        for step in range(1, quota + 1)
    ]
