"""Work on many runs in threads: reading and compiled code release the GIL, and need no start-up."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_MAX_THREADS = 4


def in_threads(work: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """Each item's result, in order. Only a few are in memory at a time."""
    count = min(_MAX_THREADS, os.cpu_count() or 1)
    with ThreadPoolExecutor(count, "simlog-work") as pool:
        in_flight: deque[Future[Value]] = deque()
        for item in items:
            in_flight.append(pool.submit(work, item))
            while in_flight and (len(in_flight) > 2 * count or in_flight[0].done()):
                yield in_flight.popleft().result()
        while in_flight:
            yield in_flight.popleft().result()
