"""From a run's columns to proposed entries, each with what is sure of it and what is not."""

import warnings
from dataclasses import dataclass, field, replace

import numpy as np

from simlog.logger.check.groups import GEOGRAPHIC
from simlog.logger.importers.drafts.choosing import Search
from simlog.logger.importers.drafts.columns import Candidate, unnamed_columns
from simlog.logger.importers.drafts.discovering import coordinates, discovered, plane
from simlog.logger.importers.drafts.evidence import Evidence
from simlog.logger.importers.drafts.lines import Line, Proposal, Standing
from simlog.logger.importers.drafts.readings import Choice, Reading, Readings, readings_of
from simlog.logger.importers.drafts.sample import numeric_columns, sample_of
from simlog.logger.importers.drafts.times import Clock, clocks_of, own_clock
from simlog.logger.importers.drafts.verdict import Verdict
from simlog.logger.signals.clocks import has_clock
from simlog.logger.signals.fields import bindings
from simlog.logger.store.reader import RunReader
from simlog.schemas.mapping import (
    CLOCKS,
    ChannelSource,
    Mapping,
    StreamTime,
    TimeSource,
    clock_column,
)

_RATES_HZ = (100, 50, 20, 10, 25, 30, 40, 60, 125, 200, 250, 500, 1000, 5, 1)
_TIMED = ("ax", "vx", "speed", "yaw", "course", "yaw_rate", "x", "y", *GEOGRAPHIC)
"""The channels of the relations that have a derivative, and so show the time's unit."""
_MIN_TIME_MARGIN = 0.3
_MAX_TRIED_AS_POSITION = 20


@dataclass
class _Times:
    """The time of each stream that has none yet."""

    sample: RunReader
    clocks: dict[str, list[Clock]]
    lines: dict[str, Line[TimeSource]] = field(default_factory=dict)

    def mapping(self, choice: Choice) -> Mapping:
        streams = {
            name: StreamTime.model_validate(line.entry.model_dump(by_alias=True))
            for name, line in self.lines.items()
        }
        channels = {name: self._entry(reading) for name, reading in choice.items()}
        return self.sample.manifest.mapping.overridden_by(
            Mapping.model_validate({"streams": streams, "channels": channels})
        )

    def _entry(self, reading: Reading) -> ChannelSource:
        entry, candidate = reading.entry(), reading.candidate
        clocks = self.clocks.get(candidate.stream, [])
        if len(clocks) > 1 and candidate.columns[0] in numeric_columns(
            self.sample, candidate.stream
        ):
            own = own_clock(self.sample, candidate.stream, candidate.columns[0], clocks)
            entry.time = own.time if own else None
        return entry


def propose(reader: RunReader, candidates: list[Candidate]) -> Proposal:
    """The likeliest entry for each channel, after the check's fixes."""
    unnamed = unnamed_columns(reader, candidates)
    named = {*reader.manifest.mapping.channels, *(candidate.channel for candidate in candidates)}
    if named.isdisjoint(("latitude", "x")):
        tried = unnamed[:_MAX_TRIED_AS_POSITION]
        with np.errstate(all="ignore"):
            position = coordinates(reader, tried) or plane(reader, tried)
        unnamed = [c for c in unnamed if all(c.columns != found.columns for found in position)]
        candidates = [*candidates, *position]
    if not (candidates or named):  # Nothing could predict them.
        unnamed = []
    times = _sampled(reader, [*candidates, *unnamed])
    readings, world = _readings(times, candidates)
    if not readings and not reader.manifest.mapping.channels:
        return Proposal(times.lines)
    # numpy warns of stretches that are all NaN. catch_warnings is not thread-safe.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module=r"simlog\.logger\.check")
    with np.errstate(all="ignore"):
        search = _search(times, readings)
        if more := discovered(times.sample, times.mapping({}), search.grid, unnamed):
            readings, world = _readings(times, [*candidates, *more])
            search = _search(times, readings)
        verdict = Verdict(search, world, times.sample, times.mapping)
    proposal = Proposal(times.lines)
    used = {reading.place for reading in verdict.choice.values()}
    for name in verdict.choice:
        if line := verdict.line(name):
            others = (r.candidate for r in readings.get(name, ()) if r.place not in used)
            also = [c for c in dict.fromkeys(others) if not (c.needs_support or c.combine)]
            proposal.channels[name] = replace(line, also=[(c.stream, c.columns[0]) for c in also])
    proposal.add_sensors(verdict.mapping)
    proposal.doubt_dependants()
    return proposal


def _readings(times: _Times, candidates: list[Candidate]) -> tuple[Readings, list[Reading]]:
    """Those in the car's axes, and those of a velocity in the world's."""
    readings = readings_of(times.sample, candidates)
    own = {name: [way for way in ways if not way.world] for name, ways in readings.items()}
    world = [way for ways in readings.values() for way in ways if way.world]
    return {name: ways for name, ways in own.items() if ways}, world


def _search(times: _Times, readings: Readings) -> Search:
    _settle_time(times, readings)
    return Search(readings, Evidence(times.sample, readings, times.mapping))


def _sampled(reader: RunReader, candidates: list[Candidate]) -> _Times:
    own = reader.manifest.mapping
    columns: dict[str, set[str]] = {}
    for candidate in candidates:
        texts = (f"{column}.text" for column in candidate.columns)
        columns.setdefault(candidate.stream, set()).update(candidate.stored, texts)
    for binding in (b for b in bindings(reader) if b.name != "frame"):
        time = binding.entry.time
        columns.setdefault(binding.stream, set()).update(
            binding.columns, [time.source] if time else []
        )
    if len(reader.manifest.streams) == 1:  # With no candidate, its time is still of use.
        columns.setdefault(next(iter(reader.manifest.streams)), set())
    untimed = [s for s in columns if own.time_of(s) is None and not has_clock(reader, s)]
    clocks = {stream: clocks_of(reader, stream) for stream in untimed}
    for stream, wanted in columns.items():
        wanted.update(map(clock_column, CLOCKS), reader.columns(stream)[:1])
        wanted.update(clock.time.source for clock in clocks.get(stream, ()))
        if time := own.time_of(stream):
            wanted.add(time.source)
    times = _Times(sample_of(reader, columns), clocks)
    times.sample.manifest.mapping.invalid = {}
    times.sample.manifest.mapping.channels.pop("frame", None)
    for stream, found in clocks.items():
        if not found:
            need = "the rate of the rows, or from and unit of a time column"
            times.lines[stream] = Line(TimeSource(rate_hz=_RATES_HZ[0]), Standing.NEEDS, need)
        elif found[0].evident:
            times.lines[stream] = Line(found[0].time, Standing.SURE)
        else:
            doubt = "the file gives no unit" if found[0].time.unit else "it reads in two ways"
            times.lines[stream] = Line(found[0].time, Standing.UNSURE, doubt)
    return times


def _settle_time(times: _Times, readings: Readings) -> None:
    """Where one stream's time is open, take the unit or rate at which derivatives fit best."""
    open_ = [name for name, line in times.lines.items() if line.standing is not Standing.SURE]
    timed = {name: ways for name, ways in readings.items() if name in _TIMED}
    if len(open_) != 1 or len(timed) < 2:
        return
    line = times.lines[stream := open_[0]]
    column = line.entry.source
    if column and not line.entry.unit:
        return
    trials = [TimeSource(source=column, unit=unit) for unit in ("s", "ms", "us") if column]
    trials = trials or [TimeSource(rate_hz=rate) for rate in _RATES_HZ]
    supports = []
    for time in trials:
        times.lines[stream] = Line(time, Standing.UNSURE)
        evidence = Evidence(times.sample, timed, times.mapping)
        search = Search(timed, evidence)
        supports.append(evidence.support_of_time(search.choice) - search.unlikeliness)
    best = int(np.argmax(supports))
    times.lines[stream] = line
    if supports[best] > np.median(supports) + _MIN_TIME_MARGIN:
        standing = Standing.SURE if column else Standing.UNSURE
        remark = "" if column else "no column is a time, and the physics fit best at this rate"
        times.lines[stream] = Line(trials[best], standing, remark)
