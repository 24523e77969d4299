"""Worker processes on this machine, as their parent sees them.

They are fresh interpreters that do not import the caller's script, so it needs no `__main__`
guard. The pools of the standard library and of loky are not used, since in them one death fails
every item in flight, and workers outlive a parent that is killed.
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
        self._own = threading.local()
        self._starting = threading.Lock()
        self._closed = False
        self._lifelines: dict[subprocess.Popen[bytes], int] = {}

    def submit(self, code: bytes, batch: list[bytes]) -> Future[bytes]:
        return self._threads.submit(self._ask, code, batch)

    def check(self) -> None:
        pass

    def replies(self, future: Future[bytes]) -> list[Packed]:
        return list(pickle.loads(future.result())[0])

    def close(self) -> None:
        with self._starting:
            self._closed = True
            started = list(self._lifelines)
        for process in started:
            kill(process.pid)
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
            send(process.stdin, (None if code is self._own.code else code, batch))
            self._own.code = code
            return cast(bytes, pickle.load(process.stdout))
        except (EOFError, OSError, pickle.UnpicklingError):
            kill(process.pid)
            status = self._bury(process)
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise WorkerDiedError(
                f"the worker process died ({how}).", "If memory ran out, use fewer workers."
            ) from None

    def _start(self) -> "subprocess.Popen[bytes]":
        with self._starting:
            if self._closed:
                raise WorkerDiedError("the workers were stopped.", "Run this again.")
            theirs, ours = os.pipe()
            passed = [theirs] if sys.platform == "linux" else []
            try:
                # In a group of its own, a worker does not hear Ctrl+C: its parent does.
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
                os.close(theirs)
            self._lifelines[process] = ours
        # Start-up hooks of the environment may print before the worker takes over its output.
        if not any(line.endswith(READY) for line in process.stdout or ()):
            raise SimlogError(
                f"a worker process could not start ({sys.executable}).",
                "Its own message is above. With 0 workers, none is needed.",
            )
        return process

    def _bury(self, process: "subprocess.Popen[bytes]") -> int:
        with suppress(OSError), process:  # Closes its pipes.
            if (lifeline := self._lifelines.pop(process, None)) is not None:
                os.close(lifeline)
        return process.wait()
