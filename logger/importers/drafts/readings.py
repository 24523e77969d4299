"""The ways in which a candidate may be read, and how likely its values make each of them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from simlog.logger.check.groups import GEOGRAPHIC, HEADINGS, LATERAL, STEERING
from simlog.logger.check.thresholds import REVERSING_SPEED
from simlog.logger.importers.drafts.columns import Candidate
from simlog.logger.importers.drafts.lines import FROM_SAE
from simlog.logger.importers.drafts.names import VAGUE
from simlog.logger.importers.drafts.words import read_name
from simlog.logger.signals.fields import Floats, bind
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import ACCELERATIONS, CHANNELS, STANDARD_GRAVITY, WHEEL_SPEEDS
from simlog.schemas.mapping import RATES, VELOCITIES, ChannelSource
from simlog.schemas.units import COMMON, converts, factor

SIGNED = (*LATERAL, "ax", "az", "pitch", "pitch_rate", "z", "vz")
"""The channels that loggers count in either direction."""
WHEEL_RADIUS_M = 0.32
MAX_COLUMNS = 5
"""Of a channel's candidates, this many are tried."""

_TURN = 2 * math.pi + 0.01
_UNUSUAL, _FLIPPED, _DEAD, _SWITCH = 0.4, 0.25, 1.2, 1.5
_RARELY_FLIPPED = {"y": 2, "roll": 3, "roll_rate": 2, "vy": 0.2, "sideslip": 0.2}
"""Roll has one sign in the axes of ISO and SAE. Slip follows the sign of the yaw rate."""
_MAX_SLIP_RATIO = 0.5  # Of the RMS velocities across a car and along it
_BOTH_WAYS_SHARE = 0.1
_ANGULAR = {"deg/s": "deg", "rad/s": "rad"}
_MIN_EXTENT_M = 20
_FLATNESS = 5  # A drive is this many times longer than it is high.
_WITH_Y_UP = {"y": "z", "z": "y"} | {
    names[at]: names[(at + 1) % 3]
    for names in (ACCELERATIONS, VELOCITIES, RATES)
    for at in range(3)
}
"""The channel that a column is, where its name says another."""
_WRAP_ERROR, _STOP_ERROR = 0.1, 0.005
_PEAK_QUANTILE = 0.995
_GRAVITY_RANGE = (0.85, 1.15)  # Of a resting accelerometer's reading, in g


class Unit(NamedTuple):
    symbol: str
    doubt: float = 0.0


class Peaks(NamedTuple):
    """Of a channel in SI: the range in which its peak usually lies, and the most that it can be."""

    low: float
    high: float
    most: float


_UNITS = {
    "m/s^2": (Unit("m/s^2"), Unit("g", 0.05), Unit("mg", 0.5)),
    "m/s": (Unit("m/s"), Unit("km/h", 0.05), Unit("mph", 0.3), Unit("mm/s", 0.8)),
    "rad/s": (Unit("rad/s"), Unit("deg/s", 0.05)),
    "rad": (Unit("rad"), Unit("deg", 0.05)),
    "m": (Unit("m"), Unit("ft", 0.8), Unit("cm", 0.8), Unit("mm", 0.8)),
    "": (Unit(""), Unit("%", 0.05)),
}
_OWN_UNITS = {
    **dict.fromkeys(GEOGRAPHIC, (Unit("deg"), Unit("rad", 0.3), Unit("degE7"), Unit("arcmin"))),
    **dict.fromkeys(WHEEL_SPEEDS, (*_UNITS["m/s"][:3], Unit("rad/s", 0.1), Unit("rpm", 0.3))),
}
_PEAKS = {
    **dict.fromkeys(("ax", "ay"), Peaks(0.8, 20, 70)),
    "az": Peaks(0.5, 25, 100),
    **dict.fromkeys(("speed", "vx"), Peaks(0.3, 70, 125)),
    **dict.fromkeys(("vy", "vz"), Peaks(0, 30, 125)),
    **dict.fromkeys(RATES, Peaks(0.04, 2.5, 12)),
    **dict.fromkeys(("roll", "pitch"), Peaks(0.004, 0.4, _TURN)),
    "sideslip": Peaks(0.004, 0.5, _TURN),
    "yaw": Peaks(0.12, _TURN, math.inf),
    "course": Peaks(0.12, _TURN, _TURN),
    "steering_wheel_angle": Peaks(0.35, 10, 20),
    "road_wheel_angle": Peaks(0.02, 0.6, 1),
    "steering_input": Peaks(0.1, 1.001, 1.5),
    **dict.fromkeys(("throttle", "brake"), Peaks(0.05, 1.001, 1.05)),
    **dict.fromkeys(WHEEL_SPEEDS, Peaks(1, 250, 500)),
    "latitude": Peaks(0.03, math.pi / 2, math.pi / 2),
    "longitude": Peaks(0, _TURN, _TURN),
    "altitude": Peaks(0, 5000, 9000),
    "gear": Peaks(0, 10, 20),
    "lap": Peaks(0, 1000, 100_000),
    "mu": Peaks(0, 2, 3),
}


@dataclass(frozen=True, eq=False)
class Reading:
    """A candidate in one unit and direction."""

    candidate: Candidate
    unit: str
    doubt: float
    """How unlikely its name, unit and direction are, before any relation is fitted."""
    evident: bool
    """Whether its unit needs no relation: it is stated, or the values leave no other."""
    live: bool
    usual: bool
    """Whether its values are of a usual size in this unit."""
    gravity: bool = False
    is_switch: bool = False
    sign: int = 1
    compass: bool = False
    world: bool = False
    """Whether it is a part of a velocity that cannot be in the car's axes."""

    @property
    def channel(self) -> str:
        return self.candidate.channel

    @cached_property
    def place(self) -> tuple[Any, ...]:
        """No two channels are read from the same."""
        candidate = self.candidate
        return candidate.stream, candidate.columns, candidate.quaternion and candidate.channel

    @cached_property
    def sensor(self) -> tuple[Any, ...]:
        """The readings of one sensor share a unit."""
        return _quantity(self.channel), self.candidate.stream, self.candidate.sensor

    @cached_property
    def style(self) -> tuple[str, str]:
        """Its quantity and unit. A logger that has angles in degrees has their rates so too."""
        quantity = "m/s" if self.at_the_tread else _quantity(self.channel)
        return _ANGULAR.get(quantity, quantity), _ANGULAR.get(self.unit, self.unit)

    @property
    def turn(self) -> int:
        """-1 if it turns the column's direction round."""
        return -self.sign if self.compass else self.sign

    @cached_property
    def at_the_tread(self) -> bool:
        """Whether it is a wheel's speed over the road, which needs the wheel's radius."""
        return _at_the_tread(self.channel, self.unit)

    @cached_property
    def gain(self) -> float:
        return self.sign * _in_si(self.channel, self.unit)

    def entry(self) -> ChannelSource:
        keys: dict[str, Any] = {"unit": self.unit, "sign": self.sign, "compass": self.compass}
        if self.at_the_tread:
            keys |= {"unit": "rad/s", "scale": float(f"{abs(self.gain):.4g}")}
        return _entry(self.candidate, gravity=self.gravity, **keys)


Readings = Mapping[str, list[Reading]]
"""By channel, the likeliest first."""
Choice = Mapping[str, Reading]
"""A reading for some of the channels."""


def _quantity(channel: str) -> str:
    if channel in WHEEL_SPEEDS or channel in GEOGRAPHIC:
        return "wheel speed" if channel in WHEEL_SPEEDS else "coordinate"
    return CHANNELS[channel].unit or channel


def _at_the_tread(channel: str, unit: str) -> bool:
    return (
        channel in WHEEL_SPEEDS
        and unit not in ("rad/s", *COMMON["rad/s"])
        and converts(unit, "m/s")
    )


def _in_si(channel: str, unit: str) -> float:
    if _at_the_tread(channel, unit):
        return factor(unit, "m/s") / WHEEL_RADIUS_M
    return factor(unit, CHANNELS[channel].unit)


def _entry(candidate: Candidate, **keys: Any) -> ChannelSource:
    first, *others = (f"{candidate.stream}:{column}" for column in candidate.columns)
    keys |= {"from": first, "with": others, "combine": candidate.combine}
    if candidate.valid:
        keys["absent"] = {"field": candidate.valid, "equals": 0}
    return ChannelSource.model_validate(keys | {"quaternion": candidate.quaternion})


def readings_of(sample: RunReader, candidates: list[Candidate]) -> Readings:
    """A candidate that no unit makes possible has none."""
    values: dict[Candidate, Floats] = {}
    for candidate in candidates:
        if not len(read := _values(sample, candidate)) and candidate.valid:
            candidate = replace(candidate, valid=None)  # The flag is never set.
            read = _values(sample, candidate)
        if len(read):
            values[candidate] = read
    values = _with_z_up(values)
    at_rest, world = _units_by_gravity(values), _in_world_axes(values)
    if world:
        columns = tuple(candidate.columns[0] for candidate in world)
        speed = replace(world[0], channel="speed", columns=columns, combine="norm", doubt=VAGUE / 2)
        values = {c: v for c, v in values.items() if c in world or c.columns[0] not in columns}
        values[speed] = _values(sample, speed)
    found: dict[str, list[Reading]] = defaultdict(list)
    for candidate, read in values.items():
        likeliest = (
            replace(reading, world=candidate in world)
            for reading in _in_each_unit(candidate, read, at_rest)
        )
        found[candidate.channel] += (way for one in likeliest for way in _in_each_direction(one))
    for readings in found.values():
        readings.sort(key=lambda reading: reading.doubt)
        tried = list(dict.fromkeys(reading.candidate for reading in readings))[:MAX_COLUMNS]
        readings[:] = [reading for reading in readings if reading.candidate in tried]
    return {channel: readings for channel, readings in found.items() if readings}


def _values(sample: RunReader, candidate: Candidate) -> Floats:
    table = sample.read_part(candidate.stream, 0)
    values = bind(sample, candidate.channel, _entry(candidate)).read(table, len(table))
    return values[np.isfinite(values)]


def _with_z_up(values: dict[Candidate, Floats]) -> dict[Candidate, Floats]:
    """Games have y up and z along the car. That shows in a position whose y is flat beside its z,
    or in a velocity along z."""
    named = {c.channel: read for c, read in reversed(values.items()) if not c.needs_support}
    extent = {name: np.ptp(read) for name, read in named.items()}
    size = {name: np.abs(read).mean() for name, read in named.items()}
    flat = extent.get("z", 0) > max(_MIN_EXTENT_M, _FLATNESS * extent.get("y", math.inf))
    across = max(size.get(name, math.inf) for name in ("vx", "vy"))
    if not flat and size.get("vz", 0) <= _FLATNESS * across:
        return values
    turned = {}
    for candidate, read in values.items():
        own = replace(candidate, axes="y up")
        by_letter = not {*"xyz"}.isdisjoint(read_name(candidate.columns[0]).meanings)
        if not (by_letter and candidate.channel in _WITH_Y_UP):
            turned[own] = read
        elif not candidate.needs_support:
            turned[replace(own, channel=_WITH_Y_UP[candidate.channel])] = read
            if candidate.channel not in ("y", "z"):  # A logger may have turned these itself.
                turned[replace(own, doubt=own.doubt + VAGUE, needs_support=True)] = read
    return turned


def _in_world_axes(values: dict[Candidate, Floats]) -> list[Candidate]:
    """The parts of the likeliest velocity, if it points far from its x axis, or fast both ways."""
    named = [c for c in values if c.channel in VELOCITIES and not c.needs_support]
    parts: dict[str, Candidate] = {}
    for candidate in named:
        if (candidate.stream, candidate.sensor) == (named[0].stream, named[0].sensor):
            parts.setdefault(candidate.channel, candidate)
    if not parts.keys() >= {"vx", "vy"} or len({part.unit for part in parts.values()}) > 1:
        return []
    parts = {name: parts[name] for name in VELOCITIES if name in parts}
    forward, *across = (float(np.mean(values[part] ** 2)) for part in parts.values())
    low, high = np.quantile(values[parts["vx"]], [_BOTH_WAYS_SHARE, 1 - _BOTH_WAYS_SHARE])
    both_ways = min(-low, high) > REVERSING_SPEED and sum(across) > 0
    return list(parts.values()) if both_ways or sum(across) > _MAX_SLIP_RATIO**2 * forward else []


def _units_by_gravity(values: dict[Candidate, Floats]) -> dict[tuple[Any, ...], str | None]:
    """For each accelerometer with a z axis: the unit in which it shows 1 g, or None if in none."""
    medians: dict[tuple[Any, ...], dict[tuple[str, ...], float]] = defaultdict(dict)
    for candidate, read in values.items():
        if candidate.channel in ACCELERATIONS:
            medians[candidate.stream, candidate.sensor][candidate.columns] = float(np.median(read))
    low, high = _GRAVITY_RANGE
    found = {}
    for candidate in (c for c in values if c.channel == "az" and values[c].any()):
        key = candidate.stream, candidate.sensor
        size = math.hypot(*medians[key].values()) / STANDARD_GRAVITY
        units = [candidate.unit] if candidate.unit else [unit.symbol for unit in _UNITS["m/s^2"]]
        found[key] = next((u for u in units if low < size * factor(u, "m/s^2") < high), None)
    return found


def _in_each_unit(
    candidate: Candidate, values: Floats, at_rest: dict[tuple[Any, ...], str | None]
) -> Iterator[Reading]:
    name, stated, sensor = candidate.channel, candidate.unit, (candidate.stream, candidate.sensor)
    words = read_name(candidate.columns[0])
    peak = float(np.quantile(np.abs(values), _PEAK_QUANTILE)) or float(np.abs(values).max())
    # These may well be constant.
    steady = name in ("az", "mu") or (name in ("vx", "speed", "gear") and stated is not None)
    live = bool(np.ptp(values) or (peak and steady))
    doubt, gravity = candidate.doubt + _DEAD * (not live), False
    if name in ACCELERATIONS:
        computed = {"gps", "gnss", "calc", "calculated", "user"}.intersection(words.words)
        gravity = bool(at_rest.get(sensor, not computed))
        stated = stated or at_rest.get(sensor) or ("g" if _is_in_g(words.words) else None)
    is_switch = name in ("throttle", "brake") and live and bool(np.isin(values, (0, 1)).all())
    doubt += _SWITCH * is_switch
    units = _OWN_UNITS.get(name, _UNITS[CHANNELS[name].unit]) if stated is None else [Unit(stated)]
    if name in WHEEL_SPEEDS and words.meanings & {"omega", "angular"}:
        units = [unit for unit in units if stated or not _at_the_tread(name, unit.symbol)]
    peaks = _PEAKS.get(name, Peaks(0, math.inf, math.inf))
    # A stated unit that is wrong is for the check to find, unless it tells two angles apart.
    most = peaks.most * (math.degrees(1) if stated and name not in STEERING else 1)
    for symbol, unlikely in units:
        if (in_si := peak * _in_si(name, symbol)) <= most:
            usual = not peak or peaks.low <= in_si <= peaks.high
            evident = stated is not None or _is_evident(name, symbol, values, peak)
            unlikely += doubt + _UNUSUAL * (not usual)
            yield Reading(candidate, symbol, unlikely, evident, live, usual, gravity, is_switch)


def _is_in_g(words: tuple[str, ...]) -> bool:
    """As `G Force Lat` or `accel_x_g`. In `ayG`, the G may be the centre of gravity."""
    return bool({"gforce", "gf"}.intersection(words)) or ("g" in words and "a" not in words)


def _is_evident(name: str, unit: str, values: Floats, peak: float) -> bool:
    if name in GEOGRAPHIC:
        return unit == "deg" and peak > math.pi
    if name in HEADINGS:  # It wraps round.
        step = np.abs(np.diff(values)).max(initial=0) * _in_si(name, unit)
        return bool(abs(step / _TURN - 1) < _WRAP_ERROR)
    if name in ("throttle", "brake") and not unit:  # A pedal that is used moves over 1%.
        return _PEAKS["steering_input"].low < peak <= 1
    if name in ("throttle", "brake", "steering_input"):  # It reaches its stop.
        return bool(abs(np.abs(values).max() * _in_si(name, unit) - 1) < _STOP_ERROR)
    return name == "mu" and not unit


def _in_each_direction(reading: Reading) -> Iterator[Reading]:
    name, doubt = reading.channel, reading.doubt
    mirrored = reading.candidate.axes == "y right" and name in (*FROM_SAE, "pitch", "pitch_rate")
    if mirrored:
        reading = replace(reading, sign=-1)
    elif name in HEADINGS and not reading.candidate.quaternion:
        # A heading in degrees is usually a compass's, and a yaw is not.
        meanings = read_name(reading.candidate.columns[0]).meanings
        usual = (name == "course" or "heading" in meanings) and reading.unit != "rad"
        usual |= "north" in meanings
        yield replace(reading, compass=usual)
        yield replace(reading, compass=not usual, doubt=doubt + _FLIPPED * (1 + (not usual) / 2))
        yield replace(reading, sign=-1, doubt=doubt + _FLIPPED * (1 + usual))  # As in SAE's axes
        return
    words = read_name(reading.candidate.columns[0]).words
    # Right-handed axes with y up have z to the right.
    if (name == "y" and "z" in words) or (name in SIGNED and "down" in words):
        reading = replace(reading, sign=-1)
    yield reading
    if name in SIGNED and reading.live:
        doubt += _FLIPPED * _RARELY_FLIPPED.get(name, 1)
        yield replace(reading, sign=-reading.sign, doubt=doubt)
