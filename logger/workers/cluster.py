"""The workers of a Dask cluster."""

import logging
import pickle
import time
from concurrent.futures import CancelledError, Future
from typing import cast

from simlog.logger.workers.calls import Packed, WorkerDiedError, call
from simlog.schemas.errors import SimlogError, require_extra

CONNECT_S = 10.0
"""How long a scheduler has to answer."""
PATIENCE_S = 300.0
"""How long a cluster may be without workers."""

# A Dask task costs its scheduler over 1 ms, so quick items travel together.
_BATCH_S = 0.2
_MAX_BATCH = 32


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
        self._executor = self._client.get_executor(pure=False)
        self._counted_at = self._last_had_workers = time.monotonic()
        self._threads = self._count()

    @property
    def size(self) -> int:
        if time.monotonic() - self._counted_at > 2:
            self.check()
        return max(self._threads, 1)

    def submit(self, code: bytes, batch: list[bytes]) -> Future[bytes]:
        if self._client.status != "running":
            raise self._lost()
        return cast(Future[bytes], self._executor.submit(call, code, batch))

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

    def replies(self, future: Future[bytes]) -> list[Packed]:
        from distributed import KilledWorker

        if future.cancelled() or isinstance(error := future.exception(), CancelledError):
            raise self._lost()
        if isinstance(error, KilledWorker):
            raise WorkerDiedError(
                "each Dask worker that took this up died.", "See the workers' logs."
            )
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


def _is_not_comm_closed(record: logging.LogRecord) -> bool:
    """Each result on its way from a lost scheduler logs a traceback. simlog raises one error."""
    from distributed.comm import CommClosedError

    return not (record.exc_info and isinstance(record.exc_info[1], CommClosedError))
