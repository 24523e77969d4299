"""From live ROS 2 topics to a model's rows, by the mapping that a recording would use."""

from collections import deque
from pathlib import Path

import numpy as np
import pyarrow as pa

from simlog.logger.ros.mappings import TopicMapper
from simlog.logger.signals.clocks import HEADER, RECEIVE, SIM, Ticks, to_times
from simlog.logger.signals.episodes import NO_TIME
from simlog.logger.signals.extras import with_channels
from simlog.logger.signals.fields import Binding, Ints, bind, check_types
from simlog.logger.signals.mounting import add_gravity, needed_for, to_car
from simlog.logger.signals.resample import Aligned, Rate
from simlog.logger.signals.series import implied_bindings
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import ACCELERATIONS
from simlog.schemas.errors import SimlogError
from simlog.schemas.mapping import CLOCK_TYPE, VELOCITIES, Mapping
from simlog.schemas.model import InputMeaning
from simlog.schemas.progress import Notify, WarningText
from simlog.schemas.run import RunManifest, StreamInfo
from simlog.schemas.timing import REFERENCES
from simlog.trainers import live
from simlog.trainers.meaning import GRAVITY_PHRASES
from simlog.trainers.streaming.resampling import Correction, LiveResampler

_BACKLOG = 2000
"""Batches that are kept while some input has yet to appear."""
_TICKS = 200
"""Messages of /clock that are kept."""
_MAX_BEHIND_NS = 5 * 10**9
"""A channel's new source that is further behind its old one is on another clock."""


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
        self._bound: dict[str, Binding] = {}
        self._bound_mapping = Mapping()
        self._last_samples: dict[str, tuple[str, int]] = {}
        """The topic and the time of each channel's last sample."""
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
            for name, binding in self._bound.items():
                if binding.stream != topic:
                    continue
                times = self._times(topic, table)
                own = binding.selected(table) & (times != NO_TIME)
                columns = arrival, times + self._clock_shift(topic), binding.read(table, len(table))
                for arrived, t_ns, value in zip(*(c[own].tolist() for c in columns), strict=True):
                    # A better topic may be found later, and begin with what the other has given.
                    source, last = self._last_samples.get(name, (topic, t_ns))
                    if source == topic or not 0 <= last - t_ns < _MAX_BEHIND_NS:
                        self._last_samples[name] = topic, t_ns
                        samples.append((arrived, name, t_ns, value))
        ready = []
        for _, name, t_ns, value in sorted(samples, key=lambda sample: sample[0]):
            if self._resampler.resets(name, t_ns):
                ready.append(self._resampler.take())
            self._resampler.add(name, t_ns, value)
        batches = [rows for rows in (*ready, self._resampler.take()) if rows]
        for rows in batches:
            add_gravity(rows.values, self._without_gravity)
        return batches

    def _clock_shift(self, topic: str) -> int:
        time = self._bound_mapping.streams.get(topic)
        return round(time.shift_s * 1e9) if time else 0

    def _times(self, topic: str, table: pa.Table) -> Ints:
        """Header stamps if every source has them, else simulation time, else receive time."""
        asked = self._mapping.time.source if self._mapping and self._mapping.time else None
        all_stamped = all(binding.stream in self._stamped for binding in self._bound.values())
        if asked == "receive" or not (all_stamped or self._ticks.size):
            return to_times(table[RECEIVE])
        if topic in self._stamped:
            return to_times(table[HEADER])
        return Ticks.of(*self._ticks).at(to_times(table[RECEIVE]))

    def _bind(self) -> None:
        mapping = self._mapper.mapping().overridden_by(self._mapping)
        try:
            mapping = self._with_custom(mapping)
        except SimlogError as error:
            self._wait_for(error)
            return
        inputs, sources = self._meaning.channels, mapping.entries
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
        channels = [*inputs, *attitude]
        try:
            bound = self._bindings(mapping, channels)
        except SimlogError as error:
            self._wait_for(error)
            return
        # The first stamp of a simulation is zero, and only the second shows that stamps are set.
        if any(self._reader.info(binding.stream).rows < 2 for binding in bound.values()):
            return
        for name, binding in bound.items():
            if name == binding.name and binding != self._bound.get(name):
                self._announce(binding, mapping)
        if mismatched != self._without_gravity and mismatched:
            self._notify(f"gravity is added to {' and '.join(mismatched)}, from roll and pitch")
        if bound.keys() != self._bound.keys() or mismatched != self._without_gravity:
            self._resampler = self._new_resampler(channels, bound, mapping)
        self._bound, self._bound_mapping = bound, mapping
        self._without_gravity, self.waiting_for = mismatched, ""

    def _wait_for(self, error: SimlogError) -> None:
        self.waiting_for = f"{error.problem} {error.remedy}".rstrip(". ")

    def _with_custom(self, mapping: Mapping) -> Mapping:
        """With the custom inputs that it or the training's recipe names, or that are known."""
        meaning = self._meaning
        if not (names := [name for name in meaning.channels if name in meaning.custom]):
            return mapping
        self._reader.manifest.mapping = mapping.model_copy(update={"custom": {}})
        view = with_channels(self._reader, names, meaning.recipe_custom | mapping.custom)
        mapping = view.manifest.mapping
        for name in mapping.entries.keys() & names:
            if conflict := mapping.declared[name].conflict(meaning.declared[name]):
                raise SimlogError(f"{name} is mapped {conflict} in training.", "Fix --mapping.")
        return mapping

    def _bindings(self, mapping: Mapping, channels: list[str]) -> dict[str, Binding]:
        """The sources of these channels, and of all that correcting them needs."""
        bound = {}
        for name in dict.fromkeys([*channels, *sorted(needed_for(mapping, set(channels)))]):
            if entry := mapping.entry(name):
                bound[name] = bind(self._reader, name, entry)
                check_types(self._reader, bound[name])
        return bound | implied_bindings(bound, mapping)

    def _announce(self, binding: Binding, mapping: Mapping) -> None:
        """Say where a channel comes from, and how its timing may differ from a dataset's."""
        name, entry = binding.name, binding.entry
        self._notify(f"{name} from {entry}")
        if (trained := live.stored_shifts(self._meaning).get(name)) and not entry.shift_s:
            self._notify(
                WarningText(
                    f"{name} had shift_s = {trained:g} in training, and has none here. "
                    "If this sensor is as late, give that in --mapping."
                )
            )
        if (time := entry.time or mapping.time_of(binding.stream)) and not time.clock:
            self._notify(WarningText(f"{name} is timed by its messages, not by a mapped field."))

    def _new_resampler(
        self, channels: list[str], bound: dict[str, Binding], mapping: Mapping
    ) -> LiveResampler:
        meaning = self._meaning
        shifts = {name: binding.entry.shift_s for name, binding in bound.items()}
        # Attitude that is no input gives gravity, and is interpolated as in a dataset.
        interpolated = {
            *live.interpolated(meaning, meaning.channels),
            *set(REFERENCES) - set(meaning.channels),
        }
        sources = bound.keys() & needed_for(mapping, set(channels))
        several = len({bound[name].timeline for name in sources}) > 1
        # A velocity is corrected by other channels, and corrects none.
        awaited = sources - {*VELOCITIES, "speed"} if several else ()
        correction = Correction(lambda series: to_car(series, self._bound_mapping), bound, awaited)
        rate = Rate(meaning.rate_hz, meaning.lookahead)
        shifts_ns = live.shifts_ns(shifts, meaning.delay_s)
        return LiveResampler(channels, rate, shifts_ns, interpolated, correction, meaning.declared)
