"""Sort file names, and detect missing or unrelated frames of a sequence from their names."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import PurePosixPath
from statistics import median_low

from natsort import natsorted, ns


def sort_naturally(names: Iterable[str], algorithm: int = ns.INT) -> tuple[str, ...]:
    # Presorted, so that ties (f1, f01) do not depend on the file system.
    ordered = natsorted(sorted(names), lambda name: name.rsplit(".", 1)[0], alg=algorithm | ns.IC)
    return tuple(ordered)


def sort_frame_names(names: list[str]) -> tuple[str, ...]:
    """Re-sort naturally sorted `names` by decimals (t0.25, t0.5), unless they count (run1.10)."""
    fractions = re.findall(r"\d\.(\d+)", "/".join(name.rpartition("/")[2] for name in names))
    if fractions and not any(len(digits) > 1 and digits.endswith("0") for digits in fractions):
        return sort_naturally(names, ns.FLOAT | ns.NOEXP)
    return tuple(names)


def find_unrelated_name(names: Sequence[str]) -> str | None:
    """Return a name whose letters differ from the majority's, such as overview.png."""
    letters = {name: re.sub(r"[\d\W_]", "", PurePosixPath(name).stem).casefold() for name in names}
    typical_letters = sorted(letters.values())[len(letters) // 2]
    return next((name for name in names if letters[name] != typical_letters), None)


def find_first_gap(names: Sequence[str]) -> tuple[str, str] | None:
    """Return the first adjacent `names` between which the counter jumps, as after a deletion."""
    gaps = _find_gaps(_read_counter(names))
    return (names[gaps[0]], names[gaps[0] + 1]) if gaps else None


def read_gapped_counter(names: Sequence[str]) -> tuple[int, ...] | None:
    """Return the counter in each name, if it has gaps: (1, 2, 5) for f1, f2, f5."""
    counter = _read_counter(names)
    return counter if _find_gaps(counter) and not find_unrelated_name(names) else None


def _read_counter(names: Sequence[str]) -> tuple[int, ...]:
    """Return the only integer that varies between `names` if it increases, else an empty tuple."""
    rows = (map(int, re.findall(r"\d+", PurePosixPath(name).stem)) for name in names)
    counters = [column for column in zip(*rows, strict=False) if len(set(column)) > 1]
    if len(counters) != 1 or any(before >= after for before, after in pairwise(counters[0])):
        return ()
    counter = counters[0]
    # A time of day written as HHMMSS only appears to jump at each full minute.
    if all(value >= 1000 and value % 100 < 60 and value // 100 % 100 < 60 for value in counter):
        seconds = tuple(t // 10_000 * 3600 + t // 100 % 100 * 60 + t % 100 for t in counter)
        return min(counter, seconds, key=lambda values: len(_find_gaps(values)))
    return counter


def _find_gaps(counter: Sequence[int]) -> list[int]:
    steps = [after - before for before, after in pairwise(counter)]
    max_step = 1.5 * median_low(steps or [1])  # The counter may be a time, with jitter.
    return [index for index, step in enumerate(steps) if step > max_step]
