"""A time for each row of any stream, including a stream that no channel is mapped to."""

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
        self._nonempty = [name for name, info in reader.manifest.streams.items() if info.rows]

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
        return bool(self._nonempty) and not any(map(self._is_timed, self._nonempty))

    @cached_property
    def episode_streams(self) -> list[str]:
        """The streams that decide the episodes: the mapped ones, or else all that have a time."""
        mapped = [b.stream for b in bindings(self._reader) + invalid_bindings(self._reader)]
        timed = (stream for stream in self._nonempty if self.by_row or self._is_timed(stream))
        return list(dict.fromkeys(mapped or timed))

    def _reference(self, stream: str) -> str | None:
        """For a stream without the run's clock: another that has both it and arrival times."""
        columns = self._reader.columns
        if self._is_timed(stream) or RECEIVE not in columns(stream):
            return None
        candidates = [name for name in self.episode_streams if RECEIVE in columns(name)]
        return max(candidates, key=lambda name: self._reader.info(name).rows, default=None)

    def require(self, stream: str) -> None:
        """Raise unless the stream's rows can be given times."""
        if not (self.by_row or self._reference(stream)):
            self.clock.column(stream)

    def read(self, stream: str) -> Ints:
        reader = self._reader
        if self.by_row:
            return np.arange(reader.info(stream).rows, dtype=np.int64) * 10**9
        if (reference := self._reference(stream)) is None:
            return self.clock.times(stream, reader.read(stream, [self.clock.column(stream)]))
        ticks = Ticks.of(self._arrivals(reference), self.read(reference))
        return ticks.at(arrival_order(self._arrivals(stream)))

    def _arrivals(self, stream: str) -> Ints:
        return to_times(self._reader.read(stream, [RECEIVE])[RECEIVE])
