"""The mistakes that people make in a mapping, and the lines that undo them."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from simlog.logger.check.validation.grid import Change, Drive
from simlog.logger.check.validation.relations import STEERING, WHEELS
from simlog.schemas import units
from simlog.schemas.channels import CHANNELS, STANDARD_GRAVITY
from simlog.schemas.mapping import ChannelSource

Entries = dict[str, ChannelSource]

_DEGREE = math.radians(1)
_WHEEL_RADIUS = 0.32
MPH = 0.44704
_MISTAKEN_FOR: dict[str, tuple[tuple[str, float, str], ...]] = {
    "m/s^2": (("g", STANDARD_GRAVITY, "g"),),
    "m/s": (("km/h", 1 / 3.6, "km/h"), ("mph", MPH, "mph")),
    "m": (("mm", 1e-3, "millimetres"), ("cm", 1e-2, "centimetres"), ("ft", 0.3048, "feet")),
    "rad": (("deg", _DEGREE, "degrees"),),
    "rad/s": (("deg/s", _DEGREE, "degrees"),),
    "": (("percent", 0.01, "percent"),),
}
"""For each SI unit, others: as a mapping spells them, their size, and as people call them."""
_RPM = ("rpm", math.pi / 30, "rpm")

_SAME_SIGN = (
    ("yaw", "yaw_rate"),
    ("ay", "yaw_rate"),
    ("ay", "yaw", "yaw_rate"),
    ("ay", "vy", "sideslip", "y", "yaw", "yaw_rate", "roll", "roll_rate"),
    ("vy", "sideslip"),
    STEERING,
    WHEELS,
)
_SAME_UNIT = (
    *((angle, f"{angle}_rate") for angle in ("roll", "pitch", "yaw")),
    ("vx", "vy", "speed"),
    ("vx", "speed"),
    ("x", "y"),
    STEERING[:2],
    WHEELS,
)
"""Channels that often share a mistake, which then hides from the relations between them."""


@dataclass(frozen=True)
class Fault:
    """A mistake, as the changes that undo it."""

    code: str
    changes: tuple[Change, ...]
    doubt: float = 0.0
    """How much better it must fit than a plain mistake in one channel."""
    guess: str = ""
    """For a unit: what the channel is in."""
    whole_entries: bool = False
    """For a swap: the conversions change places together with the fields."""

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(change.channel for change in self.changes)

    @property
    def cost(self) -> float:
        return self.doubt + (0.0 if self.code == "swap" else 0.25 * (len(self.changes) - 1))


def _units_of(name: str) -> tuple[tuple[str, float, str], ...]:
    return (*((_RPM,) if name in WHEELS else ()), *_MISTAKEN_FOR[CHANNELS[name].unit])


def gain_of(name: str, entry: ChannelSource) -> float:
    return entry.sign * entry.scale * units.factor(entry.unit, CHANNELS[name].unit)


def _groups(
    suspects: set[str], drive: Drive, together: Iterable[tuple[str, ...]]
) -> list[tuple[str, ...]]:
    groups: list[tuple[str, ...]] = [(name,) for name in drive.values if name in suspects]
    for group in together:
        present = tuple(n for n in group if n in drive.values and drive.constants.get(n) != 0)
        if suspects.intersection(present):
            groups.append(present)
    return list(dict.fromkeys(groups))


def scalings(suspects: set[str], drive: Drive, entries: Entries) -> Iterator[Fault]:
    """Wrong signs, wrong units, and both at once."""

    def scaled(group: tuple[str, ...], gain: float) -> tuple[Change, ...]:
        return tuple(Change(name, name, gain) for name in group)

    for group in _groups(suspects, drive, _SAME_SIGN):
        yield Fault("sign", scaled(group, -1.0))
    for group in _groups(suspects, drive, _SAME_UNIT):
        if group in (("x",), ("y",)) or any(entries[name].quaternion for name in group):
            continue
        entry = entries[group[0]]
        for place, (_, size, word) in enumerate(_units_of(group[0])):
            # The field is in that unit; or else the mapping says so, and it is not.
            converted = entry.unit is not None or entry.scale != 1
            ways = [
                (size, word, 0.0),
                (
                    1 / size,
                    f"already in {CHANNELS[group[0]].unit or 'shares of 1'}",
                    0.0 if converted else 0.3,
                ),
            ]
            for gain, guess, doubt in ways:
                yield Fault("unit", scaled(group, gain), doubt + 0.02 * place, guess)
                yield Fault("unit", scaled(group, -gain), doubt + 0.02 * place + 0.3, guess)
        if group[0] in WHEELS:
            guess = f"m/s at the tread, of a wheel with a radius of about {_WHEEL_RADIUS} m"
            yield Fault("unit", scaled(group, 1 / _WHEEL_RADIUS), -0.25 * (len(group) - 1), guess)


def swaps(suspects: set[str], drive: Drive, entries: Entries) -> Iterator[Fault]:
    for one, other in combinations([name for name in CHANNELS if name in drive.values], 2):
        alike = CHANNELS[one].unit == CHANNELS[other].unit
        if len(suspects & {one, other}) < (1 if alike else 2):
            continue
        if entries[one].quaternion or entries[other].quaternion:
            continue
        if drive.constants.keys() & {one, other} - {"vx", "vy"}:
            continue
        wheels = one in WHEELS or other in WHEELS
        if (wheels and one[:-1] != other[:-1]) or (one, other) == ("vx", "speed"):
            continue  # Too much alike to tell, but for the two sides of an axle.
        doubt = 0.2 if alike else 0.5
        if alike:
            for gains in ((1, 1), (1, -1), (-1, 1)) if (one, other) == ("ax", "ay") else ((1, 1),):
                changes = Change(one, other, gains[0]), Change(other, one, gains[1])
                yield Fault("swap", changes, doubt + 0.2 * (min(gains) < 0), whole_entries=True)
        first, second = gain_of(one, entries[one]), gain_of(other, entries[other])
        if first and second and not (alike and first == second):
            changes = Change(one, other, first / second), Change(other, one, second / first)
            yield Fault("swap", changes, doubt)


def late_groups(suspects: set[str], drive: Drive, entries: Entries) -> list[tuple[str, ...]]:
    """What may be late: one channel, a sensor's channels, or all of a stream."""
    streams: dict[str, list[str]] = {}
    for name in drive.values:
        streams.setdefault(str(entries[name].source).partition(":")[0], []).append(name)
    imu = ("ax", "ay", "az", "roll_rate", "pitch_rate", "yaw_rate")
    together = [
        imu,
        imu[:3],
        imu[3:],
        ("x", "y"),
        ("vx", "vy", "speed", "sideslip"),
        STEERING,
        WHEELS,
    ]
    together += [tuple(names) for names in streams.values() if len(streams) > 1]
    return [group for group in _groups(suspects, drive, together) if len(group) < len(drive.values)]


def mended_entry(change: Change, fault: Fault, entries: Entries) -> ChannelSource:
    """The entry that has the change in it."""
    name, source, gain, shift_s = change
    entry = entries[name]
    if source != name and not fault.whole_entries:
        fields = ("source", "others", "combine", "absent")
        return entry.model_copy(update={key: getattr(entries[source], key) for key in fields})
    if source != name:
        entry = entries[source].model_copy(update={"gravity": entry.gravity})
    keys: dict[str, Any] = {"shift_s": round(entry.shift_s + shift_s, 3)}
    keys |= {"sign": entry.sign * (1 if gain > 0 else -1), "offset": entry.offset * gain + 0.0}
    if abs(gain) != 1:
        unit = CHANNELS[name].unit
        size = abs(gain) * units.factor(entry.unit, unit)
        named = [u for u, s, _ in ((unit, 1.0, ""), *_units_of(name)) if math.isclose(s, size)]
        keys |= {"unit": named[0]} if named else {"scale": float(f"{entry.scale * abs(gain):.6g}")}
    return entry.model_copy(update=keys)


def mending_line(name: str, stored: ChannelSource, mended: ChannelSource) -> str:
    """The line that turns the one entry into the other when it is laid over the run's mapping."""
    old, new = stored.model_dump(by_alias=True), mended.model_dump(by_alias=True)
    if (mended.source, mended.others) != (stored.source, stored.others):
        keys = mended.model_dump(by_alias=True, exclude_defaults=True)
    else:
        keys = {key: value for key, value in new.items() if value != old[key]}
    return f"{name} = {_toml(keys)}"


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
