"""Run generators in background threads, a few items ahead of their consumer."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import cycle, islice

_MAX_PENDING_ITEMS = 8


def prefetch_items[T](generators: Sequence[Generator[T]]) -> Generator[T]:
    """Yield from `generators` round-robin until one ends. Closing the result stops the threads."""
    with ExitStack() as stack:
        workers = []
        for generator in generators:
            executor = ThreadPoolExecutor(1, thread_name_prefix="prefetch")
            workers.append((executor, stack.enter_context(closing(generator))))
            stack.callback(executor.shutdown, cancel_futures=True)
        futures = (executor.submit(list, islice(items, 1)) for executor, items in cycle(workers))
        pending = deque(islice(futures, _MAX_PENDING_ITEMS))
        while result := pending.popleft().result():
            pending.append(next(futures))
            yield result[0]
