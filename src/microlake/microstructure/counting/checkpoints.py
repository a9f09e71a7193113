"""A group sequential design: the point counts at which the interval narrows, and their quantiles.

Checkpoints are fixed multiples of the first batch, so they do not depend on the answers. The
probability that the interval lies above the truth at any of them is at most 2.5%, as is that of
lying below. So a user may stop counting as soon as the verdict is decided.
"""

import math
from collections.abc import Iterator
from itertools import count, takewhile
from typing import NamedTuple

# Most of the error probability is spent on the end of the first batch.
_PLANNED_QUANTILE = 2.06
_EARLY_QUANTILE = 3.5
_EARLY_MULTIPLES = (1 / 8, 1 / 4, 1 / 2, 3 / 4)
_DOUBLED_QUANTILE = 2.8


class Checkpoint(NamedTuple):
    point_count: int
    # The half-width of the interval, in standard errors.
    quantile: float


def iter_checkpoints(planned_count: int) -> Iterator[Checkpoint]:
    """Yield, without end, those at 0, 1/8, 1/4, 1/2, 3/4, 1, 2, 3, 4, 6, 8... × `planned_count`."""
    for multiple in (0, *_EARLY_MULTIPLES):
        yield Checkpoint(int(multiple * planned_count), _EARLY_QUANTILE)
    yield Checkpoint(planned_count, _PLANNED_QUANTILE)
    for multiple in (factor * 2**power for power in count() for factor in (2, 3)):
        # The tail probability falls as 1 / multiple, so its sum converges.
        quantile = math.sqrt(_DOUBLED_QUANTILE**2 + 2 * math.log(multiple / 2))
        yield Checkpoint(multiple * planned_count, quantile)


def find_last_checkpoint(planned_count: int, point_count: int) -> Checkpoint:
    """Return the last checkpoint that `point_count` has reached. `planned_count` is positive."""
    checkpoints = iter_checkpoints(planned_count)
    return [*takewhile(lambda checkpoint: checkpoint.point_count <= point_count, checkpoints)][-1]
