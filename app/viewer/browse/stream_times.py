"""A time for the rows of every stream, also of those that no channel comes from."""

from functools import cached_property

import numpy as np

from simlog.logger.signals.clocks import RECEIVE, StreamClock, Ticks, to_times
from simlog.logger.signals.episodes import arrival_order
from simlog.logger.signals.fields import Ints, bindings, invalid_bindings
from simlog.logger.store.reader import RunReader
from simlog.schemas.errors import DamagedRunError, SimlogError


class StreamTimes:
    def __init__(self, reader: RunReader) -> None:
        self._reader = reader
        self.clock = StreamClock(reader)
        self._filled = [name for name, info in reader.manifest.streams.items() if info.rows]

    def _is_timed(self, stream: str) -> bool:
        try:
            return bool(self.clock.column(stream))
        except DamagedRunError:
            raise
        except SimlogError:
            return False

    @cached_property
    def by_row(self) -> bool:
        """Whether no stream has a time, as in a table before its mapping. A row is then 1 s."""
        return bool(self._filled) and not any(map(self._is_timed, self._filled))

    @cached_property
    def leading(self) -> list[str]:
        """The streams that decide the episodes: the mapped ones, or else all that have a time."""
        mapped = [each.stream for each in bindings(self._reader) + invalid_bindings(self._reader)]
        timed = (stream for stream in self._filled if self.by_row or self._is_timed(stream))
        return list(dict.fromkeys(mapped or timed))

    def _guide(self, stream: str) -> str | None:
        """For a stream without the run's clock: one that tells that clock at each arrival."""
        columns = self._reader.columns
        if self._is_timed(stream) or RECEIVE not in columns(stream):
            return None
        guides = [each for each in self.leading if RECEIVE in columns(each)]
        return max(guides, key=lambda each: self._reader.info(each).rows, default=None)

    def require(self, stream: str) -> None:
        if not (self.by_row or self._guide(stream)):
            self.clock.column(stream)

    def read(self, stream: str) -> Ints:
        reader = self._reader
        if self.by_row:
            return np.arange(reader.info(stream).rows, dtype=np.int64) * 10**9
        if (guide := self._guide(stream)) is None:
            return self.clock.times(stream, reader.read(stream, [self.clock.column(stream)]))
        own, known = (to_times(reader.read(each, [RECEIVE])[RECEIVE]) for each in (stream, guide))
        return Ticks.of(known, self.read(guide)).at(arrival_order(own))
