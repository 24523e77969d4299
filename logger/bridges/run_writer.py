"""Writing a source's batches and description into one run."""

import shutil
import threading
import time
from collections import deque
from collections.abc import Callable

from simlog.logger.bridges.source import Batch, Source, SourceInfo
from simlog.logger.bridges.watching import TopicStatus
from simlog.logger.runs.live import LiveRun
from simlog.logger.runs.run import Run
from simlog.logger.signals.by_name import map_by_name
from simlog.logger.store import parts
from simlog.schemas.run import RunManifest, Status, StreamInfo
from simlog.schemas.tags import clean_tags

_REFRESH_S = 1.0
"""While losses keep changing, each refresh rewrites `run.json`."""
_RATE_WINDOW_S = 2.5


class RunWriter:
    """Any thread may call it, but only one at a time may write to a given stream."""

    def __init__(
        self, source: Source, manifest: RunManifest, begin_run: Callable[[RunManifest], LiveRun]
    ) -> None:
        self._source, self._manifest = source, manifest
        self._info = source.describe()
        _copy_description(self._info, manifest)
        self.live = begin_run(manifest)
        self._rows: dict[str, int] = {}
        self._history = deque([(time.monotonic(), self._rows.copy())])
        self._active_s = 0.0
        """The time during which rows arrived, which leaves out a game's pauses."""
        self._lock = threading.Lock()

    def write(self, batch: Batch) -> bool:
        """True if these are the stream's first rows."""
        first = batch.stream not in self._rows
        if first:
            self._add_stream(batch)
        self.live.write(batch.stream, batch.rows)
        self._rows[batch.stream] += len(batch.rows)
        return first

    def refresh_due(self) -> bool:
        return time.monotonic() - self._history[-1][0] > _REFRESH_S

    def refresh(self) -> None:
        """Bring the manifest and the row rates up to date with the source."""
        with self._lock:
            now, rows = time.monotonic(), self._rows.copy()
            previous_time, previous_rows = self._history[-1]
            if rows != previous_rows:
                self._active_s += now - previous_time
            self._history.append((now, rows))
            while now - self._history[0][0] > _RATE_WINDOW_S:
                self._history.popleft()
            info = self._source.describe()
            if info != self._info:
                with self.live.edit() as manifest:
                    _copy_description(info, manifest)
                self._info = info
        if self.live.failure is not None:  # Syncing or sealing failed, and no write may follow.
            raise self.live.failure

    def close(self, status: Status) -> Run:
        """Seal the run, without the empty streams that the source no longer lists."""
        for name in self._manifest.streams.keys() - self._info.streams.keys() - self._rows.keys():
            with self.live.edit() as manifest:
                del manifest.streams[name]
        return self.live.close(status)

    def stream_statuses(self, info: SourceInfo) -> list[TopicStatus]:
        history = list(self._history)
        (start, rows_at_start), (end, rows_at_end) = history[0], history[-1]
        statuses = []
        for name in info.streams | self._manifest.streams:
            stream = info.streams.get(name) or self._manifest.streams[name]
            added = rows_at_end.get(name, 0) - rows_at_start.get(name, 0)
            rate_hz = added / (end - start) if end > start else 0.0
            rows, quiet = self._rows.get(name, 0), name in info.quiet
            statuses.append(
                TopicStatus(name, stream.type or "", rows, rate_hz, stream.losses, quiet)
            )
        return statuses

    def disk_seconds_left(self) -> float | None:
        if not self.live.bytes_written or self._active_s <= 1:
            return None
        return shutil.disk_usage(self.live.folder).free * self._active_s / self.live.bytes_written

    def _add_stream(self, batch: Batch) -> None:
        """Rows that cannot be stored raise an error before anything is declared."""
        schema = self.live.conform(batch.stream, batch.rows).schema
        if batch.stream not in self._manifest.streams:
            self.refresh()
        with self.live.edit() as manifest:
            _declare(manifest, batch.stream, batch.info or StreamInfo())
            if self._info.mapping is None:
                map_by_name(manifest, batch.stream, schema)
        self._rows[batch.stream] = 0


def _declare(manifest: RunManifest, name: str, described: StreamInfo) -> StreamInfo:
    """The manifest gets a copy, since the store counts the stream's parts and rows in it."""
    return manifest.streams.get(name) or parts.declare(manifest, name, described.model_copy())


def _copy_description(info: SourceInfo, manifest: RunManifest) -> None:
    manifest.source, manifest.simulated = info.name, info.simulated
    manifest.tags = clean_tags(info.tags) | manifest.tags
    manifest.definitions, manifest.details = info.definitions, info.details
    manifest.notes = list(info.notes)
    if info.mapping is not None:
        manifest.mapping, manifest.alternatives = info.mapping, info.alternatives
    for name, described in info.streams.items():
        stored = _declare(manifest, name, described)
        stored.losses, stored.details = described.losses, described.details
        stored.lost = described.losses.total if described.losses else None
