"""From live ROS 2 topics to a model's rows, by the mapping that a recording would use."""

from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from simlog.logger.dataset.prepare import add_gravity
from simlog.logger.ros.mappings import TopicMapper
from simlog.logger.signals.clocks import HEADER, RECEIVE, SIM, Ticks, to_times
from simlog.logger.signals.episodes import NO_TIME
from simlog.logger.signals.fields import Binding, Ints, bind, check_types
from simlog.logger.signals.mounting import needed_for, to_car
from simlog.logger.signals.resample import Rate
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import ACCELERATIONS
from simlog.schemas.errors import SimlogError
from simlog.schemas.mapping import CLOCK_TYPE, Mapping
from simlog.schemas.model import InputMeaning
from simlog.schemas.run import RunManifest, StreamInfo
from simlog.trainers.stability.drives import FEEL
from simlog.trainers.stability.resampling import LiveResampler, LiveRows

_BACKLOG = 2000
"""Batches that are kept while some input has yet to appear."""
_TICKS = 200


class TopicRows:
    def __init__(
        self, meaning: InputMeaning, mapping: Mapping | None, notify: Callable[[str], None]
    ) -> None:
        self.waiting_for = f"no topic gives {', '.join(meaning.channels)}"
        """Why there are no rows yet; empty once every input has a source."""
        self._meaning, self._given, self._notify = meaning, mapping, notify
        self._mapper = TopicMapper()
        self._reader = RunReader(Path(), RunManifest(id="live", source="ros2"))
        self._backlog: deque[tuple[str, pa.Table]] = deque(maxlen=_BACKLOG)
        self._stamped: set[str] = set()
        self._ticks = np.empty((2, 0), np.int64)
        self._bound: list[Binding] = []
        self._weightless: list[str] = []
        self._resampler: LiveResampler | None = None
        self._changed = False

    def add(self, topic: str, type_name: str, batch: pa.RecordBatch) -> None:
        table = pa.Table.from_batches([batch])
        if type_name == CLOCK_TYPE:
            new = [to_times(table[RECEIVE]), to_times(table[SIM])]
            self._ticks = np.hstack([self._ticks, new])[:, -max(_TICKS, len(table)) :]
            return
        self._changed |= self._mapper.observe(topic, type_name, batch)
        info = self._reader.manifest.streams.setdefault(topic, StreamInfo(parts=[0]))
        if not info.rows:
            self._reader.hold(topic, 0, table)
        self._changed |= info.rows < 2 <= info.rows + len(table)
        info.rows += len(table)
        if HEADER in table.column_names and (to_times(table[HEADER]) > 0).any():
            self._stamped.add(topic)
        self._backlog.append((topic, table))

    def take(self) -> list[LiveRows]:
        """The rows that have become ready."""
        if self._changed:
            self._changed = False
            self._bind()
        if self._resampler is None:
            return []
        samples, latest = [], dict.fromkeys(self._reader.manifest.streams, 0)
        while self._backlog:
            topic, table = self._backlog.popleft()
            # A message that was sent again is received after later ones, but delivered in order.
            arrival = np.maximum.accumulate(np.maximum(to_times(table[RECEIVE]), latest[topic]))
            latest[topic] = arrival[-1]
            for binding in (each for each in self._bound if each.stream == topic):
                values = binding.read(table, len(table))
                shift = round(binding.entry.shift_s * 1e9)
                each_row = zip(
                    arrival.tolist(),
                    self._times(topic, table).tolist(),
                    values.tolist(),
                    strict=True,
                )
                samples += [
                    (at, binding.name, t + shift, v) for at, t, v in each_row if t != NO_TIME
                ]
        ready = []
        for _, name, t_ns, value in sorted(samples, key=lambda sample: sample[0]):
            if self._resampler.resets(name, t_ns):
                ready.append(self._resampler.take())
            self._resampler.add(name, t_ns, value)
        found = [rows for rows in (*ready, self._resampler.take()) if rows]
        for rows in found:
            add_gravity(rows.values, self._weightless)
        return found

    def _times(self, topic: str, table: pa.Table) -> Ints:
        """Header stamps if every source has them, else simulation time, else receive time."""
        asked = self._given.time.source if self._given and self._given.time else None
        every = all(each.stream in self._stamped for each in self._bound)
        if asked == "receive" or not (every or self._ticks.size):
            return to_times(table[RECEIVE])
        if topic in self._stamped:
            return to_times(table[HEADER])
        return Ticks.of(*self._ticks).at(to_times(table[RECEIVE]))

    def _bind(self) -> None:
        mapping = self._mapper.mapping().overridden_by(self._given)
        inputs, sources = self._meaning.channels, mapping.channels
        if lacking := [name for name in inputs if not sources.get(name)]:
            self.waiting_for = f"no topic gives {', '.join(lacking)}"
            return
        feels = {n: entry.gravity for n in inputs if n in ACCELERATIONS and (entry := sources[n])}
        unlike = [name for name, own in feels.items() if own != self._meaning.gravity]
        attitude = ["roll", "pitch"] if unlike else []
        if unlike and not (self._meaning.gravity and all(map(sources.get, attitude))):
            own = feels[unlike[0]]
            self.waiting_for = (
                f"the accelerations of {sources[unlike[0]]} {FEEL[own]}, "
                f"and the model's {FEEL[not own]}"
            )
            return
        names = dict.fromkeys([*inputs, *attitude, *sorted(needed_for(mapping, set(inputs)))])
        try:
            bound = [bind(self._reader, n, entry) for n in names if (entry := sources.get(n))]
            for binding in bound:
                check_types(self._reader, binding)
        except SimlogError as error:
            self.waiting_for = f"{error.problem} {error.remedy}".rstrip(". ")
            return
        # The first stamp of a simulation is zero, and only the second shows that stamps are set.
        if bound == self._bound or any(self._reader.info(each.stream).rows < 2 for each in bound):
            return
        for binding in bound:
            if binding not in self._bound:
                self._notify(f"{binding.name} from {binding.entry}")
        if unlike != self._weightless and unlike:
            self._notify(f"gravity is added to {' and '.join(unlike)}, from roll and pitch")
        if [each.name for each in bound] != [each.name for each in self._bound]:
            rate = Rate(self._meaning.rate_hz, self._meaning.lookahead)
            correct = partial(to_car, mapping=mapping)
            channels = [each.name for each in bound]
            self._resampler = LiveResampler(channels, rate, correct, self._meaning.delay_s)
        self._bound, self._weightless, self.waiting_for = bound, unlike, ""
