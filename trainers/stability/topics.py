"""From live ROS 2 topics to a model's rows, by the mapping that a recording would use."""

from collections import deque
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
from simlog.logger.signals.resample import Aligned, Rate
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import ACCELERATIONS
from simlog.schemas.errors import SimlogError
from simlog.schemas.mapping import CLOCK_TYPE, Mapping
from simlog.schemas.model import InputMeaning
from simlog.schemas.progress import Notify
from simlog.schemas.run import RunManifest, StreamInfo
from simlog.trainers.stability.drives import GRAVITY_PHRASES
from simlog.trainers.stability.resampling import LiveResampler

_BACKLOG = 2000
"""Batches that are kept while some input has yet to appear."""
_TICKS = 200
"""Messages of /clock that are kept."""


class TopicRows:
    def __init__(self, meaning: InputMeaning, mapping: Mapping | None, notify: Notify) -> None:
        self.waiting_for = f"no topic gives {', '.join(meaning.channels)}"
        """Why there are no rows yet; empty once every input has a source."""
        self._meaning, self._mapping, self._notify = meaning, mapping, notify
        self._mapper = TopicMapper()
        self._reader = RunReader(Path(), RunManifest(id="live", source="ros2"))
        self._backlog: deque[tuple[str, pa.Table]] = deque(maxlen=_BACKLOG)
        self._stamped: set[str] = set()
        self._ticks = np.empty((2, 0), np.int64)
        self._bound: list[Binding] = []
        self._without_gravity: list[str] = []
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

    def take(self) -> list[Aligned]:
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
            for binding in (b for b in self._bound if b.stream == topic):
                values = binding.read(table, len(table)).tolist()
                shift = round(binding.entry.shift_s * 1e9)
                times = self._times(topic, table).tolist()
                for arrived, t_ns, value in zip(arrival.tolist(), times, values, strict=True):
                    if t_ns != NO_TIME:
                        samples.append((arrived, binding.name, t_ns + shift, value))
        ready = []
        for _, name, t_ns, value in sorted(samples, key=lambda sample: sample[0]):
            if self._resampler.resets(name, t_ns):
                ready.append(self._resampler.take())
            self._resampler.add(name, t_ns, value)
        batches = [rows for rows in (*ready, self._resampler.take()) if rows]
        for rows in batches:
            add_gravity(rows.values, self._without_gravity)
        return batches

    def _times(self, topic: str, table: pa.Table) -> Ints:
        """Header stamps if every source has them, else simulation time, else receive time."""
        asked = self._mapping.time.source if self._mapping and self._mapping.time else None
        all_stamped = all(binding.stream in self._stamped for binding in self._bound)
        if asked == "receive" or not (all_stamped or self._ticks.size):
            return to_times(table[RECEIVE])
        if topic in self._stamped:
            return to_times(table[HEADER])
        return Ticks.of(*self._ticks).at(to_times(table[RECEIVE]))

    def _bind(self) -> None:
        mapping = self._mapper.mapping().overridden_by(self._mapping)
        inputs, sources = self._meaning.channels, mapping.channels
        if lacking := [name for name in inputs if not sources.get(name)]:
            self.waiting_for = f"no topic gives {', '.join(lacking)}"
            return
        has_gravity = {n: e.gravity for n, e in sources.items() if e and n in ACCELERATIONS}
        expected = self._meaning.gravity
        mismatched = [name for name in inputs if has_gravity.get(name, expected) != expected]
        attitude = ["roll", "pitch"] if mismatched else []
        if mismatched and not (expected and all(map(sources.get, attitude))):
            included = has_gravity[mismatched[0]]
            self.waiting_for = (
                f"the accelerations of {sources[mismatched[0]]} {GRAVITY_PHRASES[included]}, "
                f"and the model's {GRAVITY_PHRASES[not included]}"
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
        if bound == self._bound or any(self._reader.info(b.stream).rows < 2 for b in bound):
            return
        for binding in bound:
            if binding not in self._bound:
                self._notify(f"{binding.name} from {binding.entry}")
        if mismatched != self._without_gravity and mismatched:
            self._notify(f"gravity is added to {' and '.join(mismatched)}, from roll and pitch")
        channels = [binding.name for binding in bound]
        if channels != [binding.name for binding in self._bound]:
            rate = Rate(self._meaning.rate_hz, self._meaning.lookahead)
            correct = partial(to_car, mapping=mapping)
            self._resampler = LiveResampler(channels, rate, correct, self._meaning.delay_s)
        self._bound, self._without_gravity, self.waiting_for = bound, mismatched, ""
