"""Assetto Corsa as a live source, with a run for each session.

One task polls the game and only queues bytes. Others capture frames and measure the steering lock,
and `read` decodes, so that the first never waits for a disk, a screen or a console.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache

import pyarrow as pa

from simlog.logger.bridges.assetto.app_ring import AppReader
from simlog.logger.bridges.assetto.feed import GameState, TelemetryReader
from simlog.logger.bridges.assetto.frames import FrameGrabber, Frames, encode
from simlog.logger.bridges.assetto.layouts import GRAPHICS
from simlog.logger.bridges.assetto.shared_memory import SharedMemory
from simlog.logger.bridges.assetto.steering_lock import LockMeter
from simlog.logger.bridges.assetto.storing import SOURCE, GameOptions, SessionSource
from simlog.logger.bridges.assetto.udp import UdpReader
from simlog.logger.bridges.assetto.win32 import raise_thread_priority, unattended_mode
from simlog.logger.bridges.assetto.window import open_window
from simlog.logger.bridges.source import Batch, EndOfRun, Source, SourceInfo, Task, warm_up_arrow
from simlog.schemas.errors import SimlogError

_MAX_WARNINGS = 50
REMEDIES = {
    "shm": "Start a session and press Drive. Under Proton, start a shared memory bridge first.",
    "udp": "Start a session, and check --host, --port and the firewall of the game's machine.",
    "app": "Run `simlog install-ac-app`, then start a session and press Drive.",
}


class GameSource(Source):
    def __init__(self, options: GameOptions) -> None:
        self.feed = GameState()
        self._options = options
        self._session: SessionSource | None = None
        self._warnings: dict[str, None] = {}

    @contextmanager
    def open(self) -> Iterator[list[Task]]:
        options, feed = self._options, self.feed
        with ExitStack() as resources:
            resources.enter_context(unattended_mode())
            reader = resources.enter_context(closing(self._open_reader()))
            raise_priority_once = cache(raise_thread_priority)

            def poll_telemetry() -> None:
                raise_priority_once()
                reader.poll()

            tasks: list[Task] = [poll_telemetry]
            if isinstance(reader, SharedMemory) and options.lock_deg is None:
                meter = LockMeter(feed, reader, *options.address, options.lock_fits)
                tasks.append(resources.enter_context(closing(meter)).poll)
            if options.frames is not None:
                window = open_window(options.frames.through_overlays)
                resources.callback(window.close)
                tasks.append(FrameGrabber(feed, options.frames, window, self._warn).poll)
            _warm_up(options.frames)
            yield tasks
        if self._session is not None:
            self._session.ended = True

    def describe(self) -> SourceInfo:
        session, idle_reason = self._session, self.feed.state
        info = session.describe() if session else SourceInfo(SOURCE)
        quiet = list(info.streams) if idle_reason else []
        return replace(info, warnings=list(self._warnings), idle_reason=idle_reason, quiet=quiet)

    def read(self) -> Iterator[Batch | EndOfRun]:
        buffers = self.feed.buffers
        while buffers:
            ended = len(buffers) > 1  # Checked first, so that no row is added after the last read.
            if self._session is None:
                self._session = SessionSource(buffers[0], self._options)
            yield from self._session.read()
            if not ended:
                return
            self._session.ended = True
            yield EndOfRun()
            self._session = None
            buffers.popleft()

    def no_data_error(self) -> SimlogError:
        obstacle = self.feed.obstacle
        remedy = obstacle.remedy if obstacle else REMEDIES[self._options.via]
        return SimlogError(
            f"the game sent no driving, so no run was kept. It ended {self.feed.state}.",
            f"{remedy} `simlog doctor` tries each link.",
        )

    def _open_reader(self) -> TelemetryReader:
        options = self._options
        if options.via == "udp":
            return UdpReader(self.feed, *options.address)
        if options.via == "app":
            return AppReader(self.feed, options.folder)
        return SharedMemory(self.feed, options.folder, options.layout)

    def _warn(self, text: str) -> None:
        if len(self._warnings) < _MAX_WARNINGS:
            self._warnings[text] = None


def _warm_up(frames: Frames | None) -> None:
    """Load the modules that would otherwise load while the game is live, and cost steps."""
    import filelock  # noqa: F401

    warm_up_arrow()
    pa.RecordBatch.from_pydict(GRAPHICS.columns([bytes(GRAPHICS.size)])).serialize()
    if frames is not None:
        from PIL import Image

        encode(Image.new("RGB", (16, 16)))
