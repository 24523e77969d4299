"""The life cycle of every live recording: threads, flushing, failure, sealing and status."""

import gc
import math
import shutil
import sys
import threading
import time
import uuid
from collections import abc
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from simlog.logger.bridges.run_writer import RunWriter
from simlog.logger.bridges.source import Batch, EndOfRun, Source, Task
from simlog.logger.bridges.stopping import stop_requests
from simlog.logger.bridges.watching import RecordingStatus, check_duration, pause, reporting
from simlog.logger.fs.atomic import disk_errors
from simlog.logger.runs.live import PART_BYTES, LiveRun
from simlog.logger.runs.run import Run
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.mapping import MappingLike, load_mapping
from simlog.schemas.run import RunManifest, Status
from simlog.schemas.tags import clean_tags

_SWITCH_INTERVAL_S = 0.0002

_Self = TypeVar("_Self", bound="LiveRecorder")


class LiveRecorder:
    """Records a source in the background, from `start` until `stop`, or within a `with` block.

    `mapping` and `tags` override the source's. A run begins with its first rows, or with
    `begin_at_start` before them. `run_id`, which suits a source of one run, defaults to the time.
    `part_bytes` is the size at which a journal is sealed into Parquet.
    An error in the source or on the disk ends the recording, and `stop` raises it after sealing.
    """

    def __init__(
        self,
        source: Source,
        logs: str | Path = "logs",
        *,
        mapping: MappingLike | None = None,
        tags: abc.Mapping[str, object] | None = None,
        cell: str | None = None,
        run_id: str = "",
        model_driven: bool = False,
        begin_at_start: bool = False,
        part_bytes: int = PART_BYTES,
    ) -> None:
        self.runs: list[Run] = []
        """The sealed runs, oldest first."""
        self.writer: RunWriter | None = None
        """The writer of the current run, or after `stop` of the last."""
        self.failure: BaseException | None = None
        self.stop_requested = threading.Event()
        """Setting it makes `record` return. A failure sets it too."""
        self.read_lock = threading.RLock()
        """Held while `Source.read` is called and stored. Hold it to change the source safely."""
        self._source, self._logs, self._begin_at_start = source, Path(logs), begin_at_start
        overrides = load_mapping(mapping)
        self._begin_run = partial(LiveRun, logs, mapping=overrides, part_bytes=part_bytes)
        self._new_manifest = partial(
            RunManifest, id=run_id, tags=clean_tags(tags), cell=cell, model_driven=model_driven
        )
        self._started_at: float | None = None
        self._read_at = 0.0
        self._running = False
        self._stopping = threading.Event()
        self._task_threads: list[threading.Thread] = []
        self._connection = ExitStack()

    @property
    def failed(self) -> bool:
        """Whether the recording has stopped by itself, as on a full disk. `stop` says why."""
        return self.failure is not None

    def start(self: _Self) -> _Self:
        """Open the source and begin to record it. A recorder starts only once."""
        if self._started_at is not None:
            raise UsageError("this recorder has been started before.", "Make a new one.")
        with ExitStack() as connection:
            tasks = connection.enter_context(self._source.open())
            if self._begin_at_start:
                self._current_writer()
            else:
                check_writable(self._logs)  # Fail now, and not hours later at the first rows.
            if tasks:
                connection.enter_context(_low_latency_threads())
            self._connection = connection.pop_all()
        self._started_at = self._read_at = time.monotonic()
        self._running = True
        self._task_threads = [self._repeat_in_thread(partial(self._run, task)) for task in tasks]
        if self._source.period_s is not None:
            self._repeat_in_thread(partial(self._flush_after, self._source.period_s))
        return self

    def record(
        self,
        duration_s: float | None = None,
        watch: Callable[[RecordingStatus], None] | None = None,
    ) -> list[Run]:
        """Start, wait for `duration_s`, Ctrl+C, SIGTERM or a failure, and stop.

        `watch` is called twice a second from a thread of its own, so it may block or fail.
        """
        check_duration(duration_s)
        with stop_requests(self.stop_requested), self, reporting(self.status, watch):
            pause(duration_s or math.inf, self.stop_requested)
        return self.runs

    def flush(self) -> None:
        """Read the source now, and store what it gives. An error goes to the caller."""
        with self.read_lock:
            if self._running:
                self.store(self._source.read())

    def store(self, batches: Iterable[Batch | EndOfRun]) -> None:
        """Write batches to the journal, from where they survive a kill."""
        new_stream = False
        for batch in batches:
            if isinstance(batch, EndOfRun):
                ended, self.writer = self.writer, None
                self._seal(ended, "complete")
            else:
                new_stream |= (self.writer or self._current_writer()).write(batch)
        writer = self.writer
        if writer and (new_stream or writer.refresh_due()):  # First rows may change the mapping.
            writer.refresh()

    def status(self) -> RecordingStatus:
        """Each stream's rows, rate and losses so far, and the warnings. Any thread may ask."""
        writer, info, now = self.writer, self._source.describe(), time.monotonic()
        return RecordingStatus(
            run_id=writer.live.id if writer else "",
            seconds=now - (self._started_at or now),
            topics=writer.stream_statuses(info) if writer else [],
            notes=list(info.warnings),
            missing=list(info.missing),
            disk_seconds_left=writer.disk_seconds_left() if writer and self._running else None,
            idle_reason=info.idle_reason,
        )

    def stop(self, status: Status = "complete") -> list[Run]:
        """Store what has arrived and seal it. Without any rows, no run is kept: it is an error."""
        self._finish(status)
        return self.runs

    def __enter__(self: _Self) -> _Self:
        return self.start()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._finish("truncated" if isinstance(error, Exception) else "complete")
        except SimlogError:
            if error is None:
                raise

    def _finish(self, status: Status) -> None:
        if not self._running:
            return
        self._guarded(self._source.cut_off)
        self._stopping.set()
        for thread in self._task_threads:
            thread.join()
        with self.read_lock:  # The flushing thread needs no joining: it finds nothing to do.
            self._guarded(self.flush)
            self._running = False
        self._guarded(self._connection.close)
        self._seal(self.writer, status)
        if self.failure is not None:
            raise self.failure
        streams = (info for run in self.runs for info in run.manifest.streams.values())
        if not any(info.rows for info in streams) and (error := self._source.no_data_error()):
            while self.runs:
                shutil.rmtree(self.runs.pop().folder)
            raise error

    def _current_writer(self) -> RunWriter:
        with self.read_lock:
            if self.writer is None:
                manifest = self._new_manifest(source="")
                self.writer = RunWriter(self._source, manifest, self._begin_run)
            return self.writer

    def _seal(self, writer: RunWriter | None, status: Status) -> None:
        if writer is not None:
            self._guarded(writer.refresh)
            self.runs.append(writer.close("truncated" if self.failed else status))

    def _repeat_in_thread(self, step: Callable[[], None]) -> threading.Thread:
        """Call `step` until the recording stops, and once more for what arrived meanwhile."""

        def repeat() -> None:
            last = False
            while not last:
                last = self._stopping.is_set()
                self._guarded(step)

        thread = threading.Thread(target=repeat, name="simlog-record", daemon=True)
        thread.start()
        return thread

    def _guarded(self, step: Callable[[], None]) -> None:
        try:
            step()
        except BaseException as error:
            self.failure = self.failure or error
            self._stopping.set()
            self.stop_requested.set()

    def _run(self, task: Task) -> None:
        if (batches := task()) is not None:
            self.store(batches)

    def _flush_after(self, period_s: float) -> None:
        # Python 3.10 would time a wait on an event by the system clock, which can be set back.
        time.sleep(max(0.0, self._read_at + period_s - time.monotonic()))
        self._read_at = time.monotonic()
        self.flush()
        if not self._task_threads:  # The caller may feed this source, and has waited for the lock.
            self._read_at = time.monotonic()


@contextmanager
def _low_latency_threads() -> Iterator[None]:
    """Shorten the two waits that Python imposes on a thread that polls.

    A busy thread holds the interpreter for 5 ms at a time, and a full garbage collection stops all
    threads for 30 ms while it walks the imported modules.
    """
    with ExitStack() as restore:
        interval_s = sys.getswitchinterval()
        if interval_s > 2 * _SWITCH_INTERVAL_S:  # Otherwise another recorder has shortened it.
            sys.setswitchinterval(_SWITCH_INTERVAL_S)
            restore.callback(sys.setswitchinterval, interval_s)
        if not gc.get_freeze_count():
            gc.freeze()
            restore.callback(gc.unfreeze)
        yield


def check_writable(logs: Path) -> Path:
    """The nearest existing folder of `logs`. Raises DiskError if nothing can be created in it.

    On Windows, `tempfile` would try other names for hours in a folder without write access.
    """
    with disk_errors(logs):
        nearest = next((path for path in (logs, *logs.absolute().parents) if path.exists()), logs)
        probe = nearest / f".{uuid.uuid4().hex[:12]}.tmp"
        probe.mkdir()
        probe.rmdir()
    return nearest
