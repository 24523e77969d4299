"""Worker processes on this machine, as their parent sees them.

They are fresh interpreters that do not import the caller's script, so it needs no `__main__`
guard. docs/architecture.md says why no library's pool is used.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import cast

from simlog.logger.workers.calls import Packed, WorkerDiedError
from simlog.logger.workers.process import READY, kill, send
from simlog.schemas.errors import SimlogError

_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS")
_START = (
    "import sys; sys.path[:] = sys.argv[2:]; from simlog.logger.workers.process import serve; "
    "serve(*map(int, sys.argv[1].split()))"
)


class Processes:
    """One thread for each process hands it one item at a time, so a death names its item."""

    batch = 1

    def __init__(self, size: int) -> None:
        self.size = size
        self._threads = ThreadPoolExecutor(size, "simlog-worker")
        self._thread_state = threading.local()
        self._starting = threading.Lock()
        self._closed = False
        self._death_pipes: dict[subprocess.Popen[bytes], int] = {}

    def submit(self, code: bytes, batch: list[bytes]) -> Future[bytes]:
        return self._threads.submit(self._request, code, batch)

    def check(self) -> None:
        pass

    def replies(self, future: Future[bytes]) -> list[Packed]:
        return list(pickle.loads(future.result())[0])

    def close(self) -> None:
        with self._starting:
            self._closed = True
            started = list(self._death_pipes)
        for process in started:
            kill(process.pid)
        self._threads.shutdown(cancel_futures=True)
        for process in started:
            self._reap(process)

    def _request(self, code: bytes, batch: list[bytes]) -> bytes:
        process = getattr(self._thread_state, "process", None)
        if process is not None and process.poll() is not None:
            self._reap(process)
            process = None
        if process is None:
            process = self._thread_state.process = self._start()
            self._thread_state.code = None
        assert process.stdin and process.stdout
        try:
            send(process.stdin, (None if code is self._thread_state.code else code, batch))
            self._thread_state.code = code
            return cast(bytes, pickle.load(process.stdout))
        except (EOFError, OSError, pickle.UnpicklingError):
            kill(process.pid)
            status = self._reap(process)
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise WorkerDiedError(
                f"the worker process died ({how}).", "If memory ran out, use fewer workers."
            ) from None

    def _start(self) -> "subprocess.Popen[bytes]":
        with self._starting:
            if self._closed:
                raise WorkerDiedError("the workers were stopped.", "Run this again.")
            read_end, write_end = os.pipe()
            passed = [read_end] if sys.platform == "linux" else []
            try:
                # In a group of its own, a worker does not get Ctrl+C: only its parent does.
                process = subprocess.Popen(
                    [sys.executable, "-c", _START, " ".join(map(str, passed)), *map(str, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=dict.fromkeys(_ONE_THREAD, "1") | dict(os.environ),
                    pass_fds=passed,
                    start_new_session=True,
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                )
            finally:
                os.close(read_end)
            self._death_pipes[process] = write_end
        # Start-up hooks of the environment may print before the worker takes over its output.
        if not any(line.endswith(READY) for line in process.stdout or ()):
            raise SimlogError(
                f"a worker process could not start ({sys.executable}).",
                "Its own message is above. With 0 workers, none is needed.",
            )
        return process

    def _reap(self, process: "subprocess.Popen[bytes]") -> int:
        with suppress(OSError), process:  # Closes its pipes.
            if (death_pipe := self._death_pipes.pop(process, None)) is not None:
                os.close(death_pipe)
        return process.wait()
