"""Putting the recordings of one drive on one clock."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np
from pydantic import JsonValue

from simlog.logger.importers.merge.offsets import Match, NoMatch, match
from simlog.logger.importers.tables.draft import likely_time, numeric_columns
from simlog.logger.importers.tables.names import channel_columns, time_columns
from simlog.logger.signals.clocks import RECEIVE, StreamClock
from simlog.logger.signals.episodes import NO_TIME, find_resets
from simlog.logger.signals.fields import find_column, time_column, to_floats
from simlog.logger.signals.series import Series, read_signals
from simlog.logger.signals.timeline import Timeline
from simlog.logger.store.reader import RunReader
from simlog.schemas.errors import SimlogError
from simlog.schemas.headers import name_key, split_header
from simlog.schemas.mapping import Mapping, StreamTime, TimeSource
from simlog.schemas.run import RunManifest

SHARED = (
    *("yaw_rate", "ay", "speed", "ax", "steering_wheel_angle", "road_wheel_angle"),
    *("roll_rate", "pitch_rate", "sideslip", "roll", "vy", "throttle", "brake"),
)
"""The channels that clocks are matched by."""
_SPEEDS = ("speed", "vx", "wheel_speed_rl", "wheel_speed_fl")
_MAX_TRIES = 8
_SENSOR_DELAY_S = 0.5
_DRIFT_S = 0.02


@dataclass(frozen=True)
class Piece:
    """One recording, stored by itself."""

    name: str
    reader: RunReader

    def renamed(self, stream: str) -> str:
        """A stream's name in the merged run."""
        alone = len(self.reader.manifest.streams) == 1
        return self.name if alone else f"{self.name}/{stream.lstrip('/')}"


def align(pieces: Sequence[Piece], user: Mapping, manifest: RunManifest) -> dict[str, StreamTime]:
    """Each stream's time column and shift. What was estimated is noted in `manifest`."""
    timed = {piece.name: _Timed(piece, user) for piece in pieces}
    shifts = {name: one.given_shift for name, one in timed.items() if one.given_shift is not None}
    shifts.setdefault(pieces[0].name, 0.0)
    estimates: dict[str, JsonValue] = {}
    reasons: dict[tuple[str, str], str] = {}
    # A file that shares nothing with the first may share a channel with one that does.
    while pairs := [
        (name, other)
        for name in timed
        for other in shifts
        if name not in shifts and (name, other) not in reasons
    ]:
        name, other = pairs[0]
        try:
            channel, found = _best_match(timed[other], timed[name])
        except NoMatch as reason:
            reasons[name, other] = str(reason)
            continue
        shifts[name] = round(shifts[other] + found.shift_s, 6)
        estimates[name] = asdict(found) | {"shift_s": shifts[name], "by": channel, "against": other}
        manifest.notes.append(
            f"{name} is shifted by {shifts[name]:+.3f} s (within {found.margin_s:.3f} s): its "
            f"{channel} matches that of {other} over {found.overlap_s:.0f} s, with a correlation "
            f"of {found.correlation:.3f}{', so with the opposite sign' * (found.correlation < 0)}."
        )
        manifest.notes += _drift(name, timed[other].signal(channel), timed[name].signal(channel))
    for name in (name for name in timed if name not in shifts):
        why = " ".join(f"Against {b}: {text}." for (a, b), text in reasons.items() if a == name)
        stream = timed[name].piece.renamed(next(iter(timed[name].times)))
        raise SimlogError(
            f"cannot tell the offset of the clock of {name}. {why}",
            "Map a channel that both files have, such as yaw_rate. Or give the offset in a "
            f'mapping: [streams."{stream}"] with shift_s = 0 if they share a clock.',
        )
    manifest.details["offsets"] = estimates
    return {
        one.piece.renamed(stream): time.model_copy(update={"shift_s": time.shift_s + shifts[name]})
        for name, one in timed.items()
        for stream, time in one.times.items()
    }


class _Timed:
    """A piece whose streams have a time, and the signals that it offers for matching."""

    def __init__(self, piece: Piece, user: Mapping):
        asked = {name.casefold(): time for name, time in user.streams.items()}
        self.piece = piece
        self.times: dict[str, StreamTime] = {}
        self.given_shift: float | None = None
        own = piece.reader.manifest.mapping
        for stream in (s for s, info in piece.reader.manifest.streams.items() if info.rows):
            wish = asked.get(piece.renamed(stream).casefold())
            if time := wish if wish and wish.given else _time_of(piece.reader, stream, user.time):
                shift = own.streams[stream].shift_s if stream in own.streams else 0.0
                self.times[stream] = StreamTime(**time.model_dump() | {"shift_s": shift})
                try:
                    time_column(piece.reader, stream, time)
                except SimlogError as error:
                    raise SimlogError(f"{piece.name}: {error.problem}", error.remedy) from None
            if wish and "shift_s" in wish.model_fields_set:
                self.given_shift = wish.shift_s
        if not self.times:
            raise SimlogError(
                f"the time of {piece.name} is not known, or its unit is not stated.",
                f"Add --mapping {piece.name}.toml, with from and unit under [time].",
            )
        mapping = own.model_copy(update={"streams": self.times})
        manifest = piece.reader.manifest.model_copy(update={"mapping": mapping})
        self._reader = RunReader(piece.reader.folder, manifest)
        self._mapped = {name for name, entry in own.channels.items() if entry}
        self._named: dict[str, tuple[str, str]] = {}
        self.columns: dict[str, tuple[str, str]] = {}
        sources = {name: entry.source for name, entry in user.channels.items() if entry}
        for stream in self.times:
            columns = numeric_columns(self._reader, stream)
            for channel, source in sources.items():
                with suppress(SimlogError):
                    field = str(source).removeprefix(f"{piece.renamed(stream)}:")
                    if (column := find_column(self._reader, stream, field)) in columns:
                        self._named[channel] = stream, column
            for channel, (column, *_) in channel_columns(columns).items():
                self._named.setdefault(channel, (stream, column))
            for column in sorted(set(columns) - set(time_columns(columns))):
                self.columns.setdefault(f'"{name_key(split_header(column)[0])}"', (stream, column))

    def _standing_for(self, channel: str) -> str | None:
        names = _SPEEDS if channel == "speed" else (channel,)
        return next((n for pool in (self._mapped, self._named) for n in names if n in pool), None)

    def has(self, channel: str) -> bool:
        return self._standing_for(channel) is not None

    def signal(self, channel: str) -> Series:
        """A mapped channel, or else a column that is or looks like it: matching needs no unit."""
        name = self._standing_for(channel)
        if name in self._mapped:
            series = read_signals(self._reader, [name]).series.get(name)
            if series is None:
                raise NoMatch("it has no values")
            restarts = len(series.timeline.episodes) > 1
        else:
            stream, column = self._named[name] if name else self.columns[channel]
            clock = StreamClock(self._reader)
            table = self._reader.read(stream, sorted({clock.column(stream), column}))
            times = clock.times(stream, table)
            rows = np.flatnonzero(times != NO_TIME)
            restarts = len(find_resets(times[rows])) > 0
            rows = rows[np.argsort(times[rows], kind="stable")]
            line = Timeline(times[rows], np.zeros(len(rows), np.int64))
            series = Series(line, to_floats(table[column])[rows])
        if restarts:
            raise NoMatch(f"the clock of {self.piece.name} restarts, so no one offset fits it")
        return series


def _time_of(reader: RunReader, stream: str, default: TimeSource | None) -> TimeSource | None:
    """By the recording's mapping or clock, by the merged run's mapping, or as the file states."""
    own = reader.manifest.mapping.time_of(stream)
    with suppress(SimlogError):
        clock = StreamClock(reader)
        column = clock.column(stream)
        if own is not None and own.clock is None:
            return own
        if clock.reference is not None:  # Some streams have no stamps, and all have an arrival.
            column = RECEIVE
        return TimeSource(source=column, unit="ns")
    with suppress(SimlogError):
        if default is not None:
            time_column(reader, stream, default)
            return default
    likely = likely_time(reader, stream)
    return likely[0] if likely and likely[1] else None


def _best_match(fixed: _Timed, moving: _Timed) -> tuple[str, Match]:
    shared = [channel for channel in SHARED if fixed.has(channel) and moving.has(channel)]
    shared = shared or [name for name in fixed.columns if name in moving.columns]
    found, reasons = {}, []
    for channel in shared[:_MAX_TRIES]:
        try:
            found[channel] = match(fixed.signal(channel), moving.signal(channel))
        except NoMatch as reason:
            reasons.append(f"for {channel}, {reason}")
    if not found:
        raise NoMatch("; ".join(reasons[:3]) or "they share no channel")
    channel = min(found, key=lambda name: found[name].margin_s)
    best = found[channel]
    for name, other in found.items():
        apart = abs(other.shift_s - best.shift_s)
        if apart > best.margin_s + other.margin_s + _SENSOR_DELAY_S:
            raise NoMatch(f"{channel} and {name} give offsets that are {apart:.1f} s apart")
    return channel, best


def _drift(name: str, fixed: Series, moving: Series) -> Iterator[str]:
    """One shift cannot mend a clock that runs at another pace."""
    middle = len(moving.values) // 2
    with suppress(NoMatch):
        early, late = (
            match(fixed, Series(moving.timeline.where(half), moving.values[half]))
            for half in (slice(middle), slice(middle, None))
        )
        drift = abs(late.shift_s - early.shift_s)
        if drift > max(_DRIFT_S, early.margin_s + late.margin_s):
            yield (
                f"The clock of {name} drifts: its offset is {drift:.3f} s different in the "
                "second half. The shift is right only for the middle of the drive."
            )
