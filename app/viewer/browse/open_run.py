"""The runs that are open, kept up to date as they grow or change."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from simlog.logger.runs.finishing import recover
from simlog.logger.store.manifests import MANIFEST
from simlog.viewer.browse.disk_cache import samples_key
from simlog.viewer.browse.incremental import FollowingReader, file_stamp, journal_stamp
from simlog.viewer.browse.loader import Traces

_MOST_OPEN = 12
_LEAST_WAIT_S = 0.08
_REST = 4
"""A growing run is read again only after this many times as long as its last reading took."""


@dataclass
class _Open:
    traces: Traces
    read_at: float


class Shelf:
    """`vet` sees each new view of a run before any sample is read, and may refuse it."""

    def __init__(self, vet: Callable[[FollowingReader], None] = lambda _: None) -> None:
        self._vet = vet
        self._open: OrderedDict[Path, _Open] = OrderedDict()
        self._lock = threading.Lock()

    def open(self, folder: Path) -> Traces:
        with self._lock:
            known = self._open.get(folder)
            if known is None or not _is_current(known):
                reader = FollowingReader(folder, known.traces.reader if known else None)
                self._vet(reader)
                if known and not reader.live and known.traces.key == samples_key(reader.manifest):
                    known.traces.reader = reader
                else:
                    known = self._open[folder] = _Open(Traces(reader), time.monotonic())
            self._open.move_to_end(folder)
            if len(self._open) > _MOST_OPEN:
                self._open.popitem(last=False)
            return known.traces


def _is_current(known: _Open) -> bool:
    reader = known.traces.reader
    if reader.live:
        if time.monotonic() - known.read_at < max(_LEAST_WAIT_S, _REST * known.traces.spent_s):
            return True
        if journal_stamp(reader.folder) != reader.stamp[1]:
            return False
        recover(reader.folder)
    return file_stamp(reader.folder / MANIFEST) == reader.stamp[0]
