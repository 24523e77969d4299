"""The workers of a Dask cluster."""

import logging
import pickle
import time
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any

from simlog.logger.workers.calls import Packed, WorkerDiedError, call
from simlog.schemas.errors import SimlogError, require_extra

CONNECT_S = 10.0
"""How long a scheduler has to answer."""
PATIENCE_S = 300.0
"""How long a cluster may be without workers."""

# A Dask task costs its scheduler over 1 ms, so quick items travel together.
_BATCH_S = 0.2
_MAX_BATCH = 32
_MAX_REPLY_BYTES = 8 * 2**20


class Cluster:
    """Dask runs an item again elsewhere if its worker dies, so functions must be idempotent."""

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
        logging.getLogger("tornado.application").addFilter(_is_not_comm_closed)
        for handler in logging.getLogger("distributed").handlers:  # Each Dask module's records.
            handler.addFilter(_is_not_comm_closed)
        self._counted_at = self._last_had_workers = time.monotonic()
        self._threads = self._count()

    @property
    def size(self) -> int:
        if time.monotonic() - self._counted_at > 2:
            self.check()
        return max(self._threads, 1)

    def submit(self, code: bytes, batch: list[bytes]) -> Future[Any]:
        """It ends with Dask's own future. The replies stay on the worker until they are taken."""
        if self._client.status != "running":
            raise self._lost()
        task, ended = self._client.submit(call, code, batch, pure=False), Future[Any]()
        task.add_done_callback(partial(_end, ended))
        ended.add_done_callback(partial(_release_if_cancelled, task))
        return ended

    def check(self) -> None:
        self._threads = self._count()
        self._counted_at = time.monotonic()
        if self._threads:
            self._last_had_workers = self._counted_at
        elif self._counted_at - self._last_had_workers > PATIENCE_S:
            raise SimlogError(
                f"{self._address}: the cluster has had no workers for {PATIENCE_S:g} s.",
                f"Start some with: dask worker {self._address}",
            )

    def replies(self, future: Future[Any]) -> list[Packed]:
        task, patience_s = future.result(), PATIENCE_S
        # If the worker that holds the replies has died, this waits for another to make them.
        while (fetched := self._fetch(task, patience_s)) is None:
            self.check()
            patience_s *= 2
        task.release()
        replies, seconds = pickle.loads(fetched)
        room = min(_BATCH_S / max(seconds, 1e-6), _MAX_REPLY_BYTES / len(fetched), 2)
        self.batch = max(1, min(int(room * len(replies)), _MAX_BATCH))
        return list(replies)

    def _fetch(self, task: Any, patience_s: float) -> bytes | None:
        import asyncio

        from distributed import KilledWorker

        try:
            return bytes(task.result(timeout=patience_s))
        except (TimeoutError, asyncio.TimeoutError):
            return None
        except KilledWorker:
            raise WorkerDiedError(
                "each Dask worker that took this up died.", "See the workers' logs."
            ) from None
        except Exception as error:
            if task.status != "error":
                raise self._lost() from None
            raise SimlogError(
                f"{self._address}: a worker cannot run simlog: {error}.",
                "Install the same simlog and Python on every worker.",
            ) from None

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


def _end(ended: Future[Any], task: Any) -> None:
    if ended.set_running_or_notify_cancel():
        ended.set_result(task)


def _release_if_cancelled(task: Any, ended: Future[Any]) -> None:
    if ended.cancelled():
        task.release()


def _is_not_comm_closed(record: logging.LogRecord) -> bool:
    """Each message to or from a lost scheduler logs a traceback. simlog raises one error."""
    from distributed.comm import CommClosedError

    return not (record.exc_info and isinstance(record.exc_info[1], CommClosedError))
