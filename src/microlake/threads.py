"""Run a function on all cores that this process may use."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import cv2

_THREAD_PREFIX = "microlake-core"
# One persistent pool: each new thread would keep its own malloc arena.
_POOL = ThreadPoolExecutor(cv2.getNumberOfCPUs(), thread_name_prefix=_THREAD_PREFIX)


def map_parallel[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply `function` to `items`. A nested call runs serially, since the pool may be full."""
    is_nested = threading.current_thread().name.startswith(_THREAD_PREFIX)
    return list((map if is_nested else _POOL.map)(function, items))
