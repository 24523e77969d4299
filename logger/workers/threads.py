"""Work on many runs in threads: reading and compiled code release the GIL, and need no start-up."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_MOST = 4


def in_threads(work: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """Each item's result, in order. Only a few are in memory at a time."""
    count = min(_MOST, os.cpu_count() or 1)
    with ThreadPoolExecutor(count, "simlog-work") as pool:
        flying: deque[Future[Value]] = deque()
        for item in items:
            flying.append(pool.submit(work, item))
            if len(flying) > 2 * count:
                yield flying.popleft().result()
        while flying:
            yield flying.popleft().result()
