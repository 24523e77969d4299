"""Ctrl+C, SIGTERM and a closed terminal all mean: stop, and seal what was recorded."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
STOP_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


@contextmanager
def on_stop_signal(action: Callable[[int], None], unless_handled: bool = False) -> Iterator[None]:
    """Call `action` with the signal's number. A signal that nohup ignores stays ignored.

    With `unless_handled`, only signals that would kill the process outright are handled.
    """

    def handler(number: int, _: FrameType | None) -> None:
        action(number)

    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            current = signal.getsignal(number)
            # A shell starts background jobs with SIGINT ignored, yet `kill -INT` must stop them.
            nohup = current == signal.SIG_IGN and number != signal.SIGINT
            if current == signal.SIG_DFL or not (unless_handled or nohup or current is None):
                previous[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, old_handler in previous.items():
                signal.signal(number, old_handler)


@contextmanager
def stop_requests(event: threading.Event | None = None) -> Iterator[threading.Event]:
    """An event that a stop signal sets. Seal inside the block, so no signal interrupts it."""
    requested = event or threading.Event()
    # From a new thread: the interrupted one may hold the event's lock.
    with on_stop_signal(lambda _: threading.Thread(target=requested.set).start()):
        yield requested
