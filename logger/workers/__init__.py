"""Running a function over items, in processes on this machine or on a Dask cluster.

Functions and items travel by cloudpickle.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Generic, TypeVar, cast

from simlog.logger.workers.calls import WorkerDiedError, attempt, unpack
from simlog.logger.workers.cluster import Cluster
from simlog.logger.workers.local import Processes
from simlog.schemas.errors import UsageError

__all__ = ["Finished", "WorkerDiedError", "Workers", "core_count", "map_items"]

Item = TypeVar("Item")
Value = TypeVar("Value")

MAX_WORKERS = 1024
_IN_FLIGHT_PER_WORKER = 4


@dataclass(frozen=True)
class Finished(Generic[Item, Value]):
    """What became of one item."""

    item: Item
    value: Value | None = None
    error: Exception | None = None
    trace: str = ""
    """The worker's traceback of `error`."""

    def result(self) -> Value:
        """The function's value, or its error raised again."""
        if self.error is not None:
            raise self.error from (RuntimeError(self.trace) if self.trace else None)
        return cast(Value, self.value)


class Workers:
    """Processes to run functions in. They start when first needed and end with the `with` block.

    `count` defaults to the cores that this process may use; 0 works in this process. With
    `cluster`, the address of a Dask scheduler, its workers are used instead.
    """

    def __init__(self, count: int | None = None, cluster: str | None = None) -> None:
        if count is not None and cluster is not None:
            raise UsageError("a cluster brings its own workers.", "Give workers or a cluster.")
        if count is not None and not 0 <= count <= MAX_WORKERS:
            raise UsageError(
                f"{count} is not a valid number of workers.", f"Give 0 to {MAX_WORKERS}."
            )
        self._pool: Processes | Cluster | None = None
        if cluster is not None:
            self._pool = Cluster(cluster)
        elif count != 0:
            self._pool = Processes(count or core_count())

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool is not None:
            self._pool.close()

    def map(
        self, function: Callable[[Item], Value], items: Iterable[Item], ordered: bool = False
    ) -> Iterator[Finished[Item, Value]]:
        """Yield each item's outcome as it comes, or in the items' order.

        Items are taken as there is room: a few for each worker are in flight, waiting results
        included (on a cluster, a few batches). An error, or a worker's death, is the outcome of
        that one item.
        """
        if self._pool is None:
            yield from (Finished(item, *attempt(partial(function, item))) for item in items)
            return
        import cloudpickle

        yield from _dispatch(self._pool, cloudpickle.dumps(function), iter(items), ordered)


def _dispatch(
    pool: Processes | Cluster,
    code: bytes,
    items: Iterator[Item],
    ordered: bool,
    singly: bool = False,
) -> Iterator[Finished[Item, Any]]:
    import cloudpickle

    in_flight: dict[Future[Any], list[Item]] = {}
    try:
        while True:
            for _ in range(_IN_FLIGHT_PER_WORKER * pool.size - len(in_flight)):
                if not (batch := list(islice(items, 1 if singly else pool.batch))):
                    break
                in_flight[pool.submit(code, list(map(cloudpickle.dumps, batch)))] = batch
            if not in_flight:
                return
            awaited = [next(iter(in_flight))] if ordered else list(in_flight)
            # The time-out also lets Ctrl+C through on Windows.
            if not wait(awaited, 0.5, FIRST_COMPLETED).done:
                pool.check()
            for future in filter(Future.done, awaited):
                batch = in_flight.pop(future)
                try:
                    replies = pool.replies(future)
                except WorkerDiedError as error:
                    if len(batch) == 1:
                        yield Finished(batch[0], error=error)
                    else:  # Find the item that killed the worker.
                        yield from _dispatch(pool, code, iter(batch), ordered, singly=True)
                    continue
                for item, reply in zip(batch, replies, strict=True):
                    yield Finished(item, *unpack(reply))
    finally:
        for future in in_flight:
            future.cancel()


def map_items(
    function: Callable[[Item], Value],
    items: Iterable[Item],
    *,
    workers: int | None = None,
    cluster: str | None = None,
    ordered: bool = False,
) -> Iterator[Finished[Item, Value]]:
    """`Workers.map` on workers of its own, which end when the iterator does or is closed."""
    with Workers(workers, cluster) as pool:
        yield from pool.map(function, items, ordered)


def core_count() -> int:
    """The cores that this process may use, within a container's quota too."""
    from loky import cpu_count

    return int(cpu_count())
