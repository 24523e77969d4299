"""A local worker process: it serves its parent's requests, and exits when the parent does."""

import gc
import os
import pickle
import queue
import signal
import sys
import threading
from contextlib import suppress
from typing import IO

from simlog.logger.workers.calls import call

READY = b"simlog worker ready\n"


def kill(worker: int) -> None:
    """End a worker and, where there are process groups, the programs that it started."""
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(worker, signal.SIGTERM)
        else:
            os.killpg(worker, signal.SIGKILL)


def send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def serve(death_pipe: int | None = None) -> None:
    """What the worker prints goes to standard error."""
    if death_pipe is not None:
        _die_with_parent(death_pipe)
    gc.set_threshold(50_000)  # Imports make most of its objects, and none is garbage.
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
            kill(os.getpid())

    threading.Thread(target=listen, daemon=True).start()
    code = b""
    with suppress(OSError):
        replies.write(READY)
        replies.flush()
        while True:
            new_code, batch = inbox.get()
            code = new_code or code
            send(replies, call(code, batch))
    kill(os.getpid())


def _die_with_parent(death_pipe: int) -> None:
    """Have Linux kill this group when the pipe closes, even if stuck code holds the GIL."""
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(death_pipe, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(death_pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(death_pipe, fcntl.F_SETFL, os.O_ASYNC)
