"""Recording Assetto Corsa into runs.

One thread follows the game and only queues bytes. Others capture frames, measure the steering
lock, and decode and journal, so that the first never waits for a disk, a screen or a console.
"""

import gc
import threading
import time
from collections import abc
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from simlog.logger.bridges.assetto.app_ring import AppRing
from simlog.logger.bridges.assetto.feed import Feed, Source
from simlog.logger.bridges.assetto.frames import Frames, FrameTaker
from simlog.logger.bridges.assetto.layouts import PAGES
from simlog.logger.bridges.assetto.pages import pages_folder
from simlog.logger.bridges.assetto.shared_memory import SharedMemory
from simlog.logger.bridges.assetto.steering_lock import LOCKS_DEG, LockFit, LockMeter
from simlog.logger.bridges.assetto.storing import Settings, StoredTake, rehearse, try_writing
from simlog.logger.bridges.assetto.udp import HOST, PORT, Udp
from simlog.logger.bridges.assetto.win32 import all_night, hurry_thread, on_window_close
from simlog.logger.bridges.assetto.window import open_window
from simlog.logger.bridges.stopping import stop_requests
from simlog.logger.bridges.watching import (
    BackgroundRecorder,
    RecordingStatus,
    check_duration,
    quick_thread_switches,
    wait_for_end,
)
from simlog.logger.runs.run import Run
from simlog.schemas.errors import SimlogError, UsageError, suggest
from simlog.schemas.mapping import MappingLike, load_mapping
from simlog.schemas.run import Status
from simlog.schemas.tags import clean_tags

STORE_S = 0.1
_MAX_WARNINGS = 50
_REMEDIES = {
    "shm": "Start a session and press Drive. Under Proton, start a shared memory bridge first.",
    "udp": "Start a session, and check --host, --port and the firewall of the game's machine.",
    "app": "Run `simlog install-ac-app`, then start a session and press Drive.",
}


class AcRecorder(BackgroundRecorder):
    """Records in the background, from `start` until `stop`, or within a `with` block.

    It waits for the game, and begins a run whenever the car or the track changes. `lock_deg` is
    the steering wheel's angle at full lock, to one side. Without it, shared memory measures that
    against UDP at `host` and `port`, and keeps what it finds for each car in `lock_fits`.
    """

    def __init__(
        self,
        via: str = "shm",
        *,
        logs: str | Path = "logs",
        pages: str | Path | None = None,
        host: str = HOST,
        port: int = PORT,
        frames: Frames | bool = False,
        lock_deg: float | None = None,
        layout: str | None = None,
        mapping: MappingLike | None = None,
        tags: abc.Mapping[str, object] | None = None,
        lock_fits: dict[str, LockFit] | None = None,
        details: abc.Mapping[str, object] | None = None,
        model_driven: bool = False,
    ) -> None:
        via, layout = via.strip().lower(), layout and layout.strip().lower()
        if via not in _REMEDIES:
            raise UsageError(f'there is no way in called "{via}".', suggest(via, _REMEDIES))
        if layout not in (None, *PAGES):
            raise UsageError(f'there is no layout "{layout}".', suggest(str(layout), PAGES))
        if lock_deg is not None and not LOCKS_DEG[0] <= lock_deg <= LOCKS_DEG[1]:
            raise UsageError(
                f"the steering lock is {lock_deg:g} degrees.",
                "Give the steering wheel's angle from the centre to one stop, such as 450.",
            )
        if via == "udp" and pages is not None:
            raise UsageError("UDP reads no pages.", "Leave out --pages, or --via udp.")
        if via != "udp" and host not in (HOST, "localhost"):
            raise UsageError("only UDP reaches another machine.", "Add --via udp.")
        self._folder = pages_folder(pages)
        self._address, self._layout = (host, port), layout
        self._settings = Settings(
            Path(logs),
            via,
            Frames() if frames is True else frames or None,
            lock_deg,
            {} if lock_fits is None else lock_fits,
            load_mapping(mapping),
            clean_tags(tags),
            dict(details or {}),
            model_driven,
        )
        self.feed = Feed()
        """`feed.state` says why nothing is being recorded, and `feed.latest` is the last step."""
        self.runs: list[Run] = []
        """Those that are sealed, oldest first."""
        self._current: StoredTake | None = None
        self._warnings: dict[str, None] = {}
        self._failure: BaseException | None = None
        self._stopping = threading.Event()
        self._gathered = threading.Event()
        self._threads: list[threading.Thread] = []
        self._resources = ExitStack()
        self._began = 0.0

    def start(self) -> "AcRecorder":
        """Begin to wait for the game. It returns at once."""
        if self._began:
            raise UsageError("this recorder has been started before.", "Make a new AcRecorder.")
        settings, feed = self._settings, self.feed
        try_writing(settings.logs)  # Now, and not when the game comes up at midnight.
        with ExitStack() as resources:
            source = resources.enter_context(closing(self._source()))
            jobs: list[Callable[[], None]] = [lambda: self._follow(source)]
            if isinstance(source, SharedMemory) and settings.lock_deg is None:
                meter = LockMeter(feed, source, *self._address, settings.lock_fits)
                resources.callback(meter.close)
                jobs.append(lambda: self._repeat(meter.poll))
            if settings.frames is not None:
                window = open_window(settings.frames.through_overlays)
                taker = FrameTaker(feed, settings.frames, window, self._warn)
                resources.callback(taker.close)
                jobs.append(lambda: self._repeat(taker.poll))
            rehearse(settings)
            resources.enter_context(all_night())
            resources.enter_context(quick_thread_switches())
            if not gc.get_freeze_count():  # A full collection would stop all threads for 30 ms.
                gc.freeze()
                resources.callback(gc.unfreeze)
            self._resources = resources.pop_all()
        self._began = time.monotonic()
        self._threads = [
            threading.Thread(target=self._guarded, args=(job,), name="simlog-ac", daemon=True)
            for job in (self._store, *jobs)
        ]
        for thread in self._threads:
            thread.start()
        return self

    def status(self) -> RecordingStatus:
        """Rows, rates and losses of each stream so far. Any thread may ask."""
        current, state = self._current, self.feed.state
        return RecordingStatus(
            current.live.id if current else "",
            time.monotonic() - self._began,
            current.status(quiet=bool(state)) if current else [],
            list(self._warnings),
            [state] if state else [],
            current.disk_seconds_left() if current else None,
        )

    def stop(self, status: Status = "complete") -> list[Run]:
        """Store what has arrived and seal it. Raises an error if the game never went live."""
        if not self._threads:
            return self.runs
        with self._resources:
            self._stopping.set()
            while len(self._threads) > 1:
                self._threads.pop().join()
            self._gathered.set()
            self._threads.pop().join()
            self._seal("truncated" if self._failure else status)
        if self._failure:
            raise self._failure
        if not self.runs:
            obstacle = self.feed.obstacle
            remedy = obstacle.remedy if obstacle else _REMEDIES[self._settings.via]
            raise SimlogError(
                f"the game sent no driving, so no run was kept. It ended {self.feed.state}.",
                f"{remedy} `simlog doctor` tries each link.",
            )
        return self.runs

    def __enter__(self) -> "AcRecorder":
        return self.start()

    def _source(self) -> Source:
        if self._settings.via == "udp":
            return Udp(self.feed, *self._address)
        if self._settings.via == "app":
            return AppRing(self.feed, self._folder)
        return SharedMemory(self.feed, self._folder, self._layout)

    def _warn(self, text: str) -> None:
        if len(self._warnings) < _MAX_WARNINGS:
            self._warnings[text] = None

    def _guarded(self, job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as error:
            self._failure = self._failure or error
            self._stopping.set()

    def _repeat(self, poll: Callable[[], object]) -> None:
        while not self._stopping.is_set():
            poll()

    def _follow(self, source: Source) -> None:
        hurry_thread()
        self._repeat(source.poll)

    def _store(self) -> None:
        takes, last, began = self.feed.takes, False, 0.0
        while not last:
            # Python 3.10 would time a wait for the event by the system clock, which can jump.
            time.sleep(max(0.0, began + STORE_S - time.monotonic()))
            last, began = self._gathered.is_set(), time.monotonic()
            while takes:
                over = len(takes) > 1
                if self._current is None and takes[0].rows:
                    self._current = StoredTake(takes[0], self._settings)
                if self._current is not None:
                    self._current.flush()
                if not over:
                    break
                self._seal("complete")
                takes.popleft()

    def _seal(self, status: Status) -> None:
        current, self._current = self._current, None
        if current is not None:
            self.runs.append(current.close(status))


def record_ac(
    via: str = "shm",
    *,
    duration_s: float | None = None,
    logs: str | Path = "logs",
    pages: str | Path | None = None,
    host: str = HOST,
    port: int = PORT,
    frames: Frames | bool = False,
    lock_deg: float | None = None,
    layout: str | None = None,
    mapping: MappingLike | None = None,
    tags: abc.Mapping[str, object] | None = None,
    watch: Callable[[RecordingStatus], None] | None = None,
) -> list[Run]:
    """Record for `duration_s`, or until Ctrl+C or a closed console: a run for each car and track.

    `via` is "shm", "udp" or "app". `pages` is the folder of the pages under Proton, and `layout`,
    "ac" or "acc", overrides their detection. `frames` also captures the window. `lock_deg` is the
    steering wheel's angle from the centre to one stop, which is otherwise measured. `watch` is
    called twice a second from a thread of its own. If it blocks, the recording goes on.
    """
    check_duration(duration_s)
    recorder = AcRecorder(
        via,
        logs=logs,
        pages=pages,
        host=host,
        port=port,
        frames=frames,
        lock_deg=lock_deg,
        layout=layout,
        mapping=mapping,
        tags=tags,
    )
    with stop_requests() as requested, on_window_close(requested.set), recorder:
        wait_for_end(recorder, requested, duration_s, watch)
    return recorder.runs
