"""A run that stays open between requests, and is read again when it grows or changes."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from simlog.logger.runs.finishing import recover
from simlog.viewer.browse.disk_cache import samples_key
from simlog.viewer.browse.incremental import IncrementalReader
from simlog.viewer.browse.loader import SeriesLoader
from simlog.viewer.browse.stamps import journal_stamp

_MIN_REFRESH_S = 0.08
_IDLE_RATIO = 4
"""A growing run is read again only after this many times as long as its last reading took."""


class OpenRun:
    """`validate` gets each new reader before any sample is read, and raises to refuse it."""

    def __init__(self, folder: Path, validate: Callable[[IncrementalReader], None]) -> None:
        self._folder, self._validate = folder, validate
        self._loader: SeriesLoader | None = None
        self._opened_at = 0.0
        self._lock = threading.Lock()

    def loader(self) -> SeriesLoader:
        with self._lock:
            loader = self._loader
            if loader and self._is_up_to_date(loader):
                return loader
            reader = IncrementalReader(self._folder, loader.reader if loader else None)
            self._validate(reader)
            reader.verify()
            if loader and not reader.live and loader.key == samples_key(reader):
                loader.reader = reader  # No sample has changed, so the loaded series stay.
                return loader
            self._loader, self._opened_at = SeriesLoader(reader), time.monotonic()
            return self._loader

    def _is_up_to_date(self, loader: SeriesLoader) -> bool:
        if loader.reader.live:
            wait_s = max(_MIN_REFRESH_S, _IDLE_RATIO * loader.reading_s)
            if time.monotonic() - self._opened_at < wait_s:
                return True
            if journal_stamp(self._folder) != loader.reader.journal_stamp:
                return False
            recover(self._folder)  # The journal has not grown, so its recorder may have died.
        return loader.reader.is_current()
