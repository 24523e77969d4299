"""Running a function over items, in processes on this machine or on a Dask cluster.

Local workers are fresh interpreters that do not import the caller's script, so it needs no
`__main__` guard. Functions travel by cloudpickle, as they do on Dask.
"""

import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import IO, Any, Generic, TypeVar, cast

from simlog.schemas.errors import SimlogError, UsageError, require_extra

Item = TypeVar("Item")
Value = TypeVar("Value")

MAX_WORKERS = 1024
CONNECT_S = 10.0
"""How long a scheduler has to answer."""
PATIENCE_S = 300.0
"""How long a cluster may be without workers."""

_IN_FLIGHT = 4  # For each worker.
# A Dask task costs its scheduler over 1 ms, so quick items travel together.
_BATCH_S = 0.2
_MAX_BATCH = 32
_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS")
_START = "import sys; sys.path[:] = sys.argv[1:]; import simlog.logger.workers as w; w._serve()"
_READY = b"simlog worker ready\n"

_Reply = tuple[Any, Exception | None, str]
_Packed = tuple[bytes, str, str]


class WorkerDiedError(SimlogError):
    """A process ended while it held an item: it crashed, ran out of memory or was killed."""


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
            raise UsageError(f"{count} workers cannot be.", f"Give 0 to {MAX_WORKERS}.")
        self._pool: _Processes | _Cluster | None = None
        if cluster is not None:
            self._pool = _Cluster(cluster)
        elif count != 0:
            self._pool = _Processes(count or core_count())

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
            yield from (Finished(item, *_attempt(partial(function, item))) for item in items)
            return
        import cloudpickle

        yield from _spread(self._pool, cloudpickle.dumps(function), iter(items), ordered)


def _spread(
    pool: "_Processes | _Cluster",
    code: bytes,
    items: Iterator[Item],
    ordered: bool,
    singly: bool = False,
) -> Iterator[Finished[Item, Any]]:
    import cloudpickle

    flying: dict[Future[bytes], list[Item]] = {}
    try:
        while True:
            for _ in range(_IN_FLIGHT * pool.size - len(flying)):
                if not (batch := list(islice(items, 1 if singly else pool.batch))):
                    break
                flying[pool.submit(code, list(map(cloudpickle.dumps, batch)))] = batch
            if not flying:
                return
            awaited = list(islice(flying, 1 if ordered else None))
            # The time-out also lets Ctrl+C through on Windows.
            if not wait(awaited, 0.5, FIRST_COMPLETED).done:
                pool.check()
            for future in filter(Future.done, awaited):
                batch = flying.pop(future)
                try:
                    replies = pool.replies(future)
                except WorkerDiedError as error:
                    if len(batch) == 1:
                        yield Finished(batch[0], error=error)
                    else:  # Find the item that is to blame.
                        yield from _spread(pool, code, iter(batch), ordered, singly=True)
                    continue
                for item, reply in zip(batch, replies, strict=True):
                    yield Finished(item, *_unpack(reply))
    finally:
        for future in flying:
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


class _Processes:
    """One thread for each process hands it one item at a time, so a death names its item."""

    batch = 1

    def __init__(self, size: int) -> None:
        self.size = size
        self._threads = ThreadPoolExecutor(size, "simlog-worker")
        self._own = threading.local()
        self._started: set[subprocess.Popen[bytes]] = set()
        self._starting = threading.Lock()
        self._closed = False

    def submit(self, code: bytes, batch: list[bytes]) -> Future[bytes]:
        return self._threads.submit(self._ask, code, batch)

    def check(self) -> None:
        pass

    def replies(self, future: Future[bytes]) -> list[_Packed]:
        return list(pickle.loads(future.result())[0])

    def close(self) -> None:
        with self._starting:
            self._closed = True
            started = list(self._started)
        for process in started:
            _kill(process.pid)
        self._threads.shutdown(cancel_futures=True)
        for process in started:
            self._bury(process)

    def _ask(self, code: bytes, batch: list[bytes]) -> bytes:
        process = getattr(self._own, "process", None)
        if process is not None and process.poll() is not None:
            self._bury(process)
            process = None
        if process is None:
            process = self._own.process = self._start()
            self._own.code = None
        assert process.stdin and process.stdout
        try:
            _send(process.stdin, (None if code is self._own.code else code, batch))
            self._own.code = code
            return cast(bytes, pickle.load(process.stdout))
        except (EOFError, OSError, pickle.UnpicklingError):
            _kill(process.pid)
            status = self._bury(process)
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise WorkerDiedError(
                f"the worker process died ({how}).", "If memory ran out, use fewer workers."
            ) from None

    def _start(self) -> "subprocess.Popen[bytes]":
        with self._starting:
            if self._closed:
                raise WorkerDiedError("the workers were stopped.")
            # In a group of its own, a worker does not hear the terminal's Ctrl+C: its parent does.
            process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=dict.fromkeys(_ONE_THREAD, "1") | dict(os.environ),
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            self._started.add(process)
        # Start-up hooks of the environment may print before the worker takes over its output.
        if not any(line.endswith(_READY) for line in process.stdout or ()):
            raise SimlogError(f"a worker process could not start ({sys.executable}).")
        return process

    def _bury(self, process: "subprocess.Popen[bytes]") -> int:
        with suppress(OSError), process:  # Closes its pipes.
            self._started.discard(process)
        return process.wait()


class _Cluster:
    """Dask runs an item again elsewhere if its worker dies, so functions must bear repeating."""

    def __init__(self, address: str) -> None:
        require_extra("distributed", "cluster")
        from distributed import Client
        from distributed.comm import get_address_host_port

        self._address = address
        self.batch = 1
        try:
            get_address_host_port(address)  # A Client with a malformed address hangs on exit.
            self._client = Client(address, timeout=CONNECT_S, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise SimlogError(
                f"{address}: no Dask scheduler answers: {str(error).rstrip('.')}.",
                "Give the address that `dask scheduler` printed, such as tcp://127.0.0.1:8786",
            ) from None
        logging.getLogger("tornado.application").addFilter(_is_news)
        self._executor = self._client.get_executor(pure=False)
        self._counted = self._staffed = time.monotonic()
        self._threads = self._count()

    @property
    def size(self) -> int:
        if time.monotonic() - self._counted > 2:
            self.check()
        return max(self._threads, 1)

    def submit(self, code: bytes, batch: list[bytes]) -> Future[bytes]:
        if self._client.status != "running":
            raise self._lost()
        return cast(Future[bytes], self._executor.submit(_call, code, batch))

    def check(self) -> None:
        self._threads = self._count()
        self._counted = time.monotonic()
        if self._threads:
            self._staffed = self._counted
        elif self._counted - self._staffed > PATIENCE_S:
            raise SimlogError(
                f"{self._address}: the cluster has had no workers for {PATIENCE_S:g} s.",
                f"Start some with: dask worker {self._address}",
            )

    def replies(self, future: Future[bytes]) -> list[_Packed]:
        from distributed import KilledWorker

        if future.cancelled() or isinstance(error := future.exception(), CancelledError):
            raise self._lost()
        if isinstance(error, KilledWorker):
            raise WorkerDiedError("each Dask worker that took this up died.")
        if error is not None:
            raise SimlogError(
                f"{self._address}: a worker cannot run simlog: {error}.",
                "Install the same simlog and Python on every worker.",
            )
        replies, seconds = pickle.loads(future.result())
        fitting = int(_BATCH_S * len(replies) / max(seconds, 1e-6))
        self.batch = max(1, min(fitting, 2 * len(replies), _MAX_BATCH))
        return list(replies)

    def close(self) -> None:
        from distributed.utils import silence_logging_cmgr

        # A client that is looking for a lost scheduler logs a traceback when it is closed.
        with silence_logging_cmgr("critical"):
            self._client.close()

    def _count(self) -> int:
        if self._client.status != "running":
            raise self._lost()
        try:
            return sum(self._client.nthreads().values())
        except (OSError, RuntimeError, CancelledError):
            raise self._lost() from None

    def _lost(self) -> SimlogError:
        return SimlogError(
            f"{self._address}: the Dask scheduler is gone.", "Start it, and run this again."
        )


def _is_news(record: logging.LogRecord) -> bool:
    """Each result on its way from a lost scheduler logs a traceback. One error says it all."""
    from distributed.comm import CommClosedError

    return not (record.exc_info and isinstance(record.exc_info[1], CommClosedError))


def _attempt(work: Callable[[], Any]) -> _Reply:
    try:
        return work(), None, ""
    except SystemExit as error:
        return None, SimlogError(f"the code called sys.exit({error.code!r})."), ""
    except Exception as error:
        return None, error, traceback.format_exc()


_load = lru_cache(maxsize=2)(pickle.loads)


def _call(code: bytes, batch: list[bytes]) -> bytes:
    """Runs in a worker. Gives each item's reply, and the time that they took."""
    start = time.monotonic()
    return pickle.dumps(([_pack(code, item) for item in batch], time.monotonic() - start))


def _pack(code: bytes, item: bytes) -> _Packed:
    """An error travels with its text, since not all survive pickling."""
    import cloudpickle

    value, error, trace = _attempt(lambda: cloudpickle.dumps(_load(code)(pickle.loads(item))))
    if error is None:
        return value, "", ""
    packed, _, _ = _attempt(lambda: cloudpickle.dumps(error))
    return packed, f"{type(error).__name__}: {error}", trace


def _unpack(reply: _Packed) -> _Reply:
    packed, fault, trace = reply
    if not fault:
        return pickle.loads(packed), None, ""
    error, _, _ = _attempt(lambda: pickle.loads(packed))
    return None, error or RuntimeError(fault), trace


def _kill(worker: int) -> None:
    """End a worker and, where there are process groups, the programs that it started."""
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(worker, signal.SIGTERM)
        else:
            os.killpg(worker, signal.SIGKILL)


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _serve() -> None:
    """A worker's life. What it prints goes to standard error."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    inbox: queue.SimpleQueue[tuple[bytes | None, list[bytes]]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(requests))
        finally:  # The pipe closes when the parent ends, however it ends.
            _kill(os.getpid())

    threading.Thread(target=listen, daemon=True).start()
    code = b""
    with suppress(OSError):
        replies.write(_READY)
        replies.flush()
        while True:
            new_code, batch = inbox.get()
            code = new_code or code
            _send(replies, _call(code, batch))
    _kill(os.getpid())
