"""The candidate faults: the mistakes that people make in a mapping."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from simlog.logger.check import thresholds as th
from simlog.logger.check.groups import AXLES, SAME_DELAY, SAME_SIGN, SAME_UNIT, WHEELS
from simlog.logger.check.validation.grid import Change, ChannelGrid
from simlog.schemas import units
from simlog.schemas.channels import CHANNELS, STANDARD_GRAVITY
from simlog.schemas.mapping import ChannelSource

Entries = dict[str, ChannelSource]


class OtherUnit(NamedTuple):
    symbol: str
    in_si: float
    name: str


MPH = OtherUnit("mph", 0.44704, "mph")
_OTHER_UNITS = {
    "m/s^2": [OtherUnit("g", STANDARD_GRAVITY, "g")],
    "m/s": [OtherUnit("km/h", 1 / 3.6, "km/h"), MPH],
    "m": [
        OtherUnit("mm", 1e-3, "millimetres"),
        OtherUnit("cm", 1e-2, "centimetres"),
        OtherUnit("ft", 0.3048, "feet"),
    ],
    "rad": [OtherUnit("deg", math.radians(1), "degrees")],
    "rad/s": [OtherUnit("deg/s", math.radians(1), "degrees")],
    "": [OtherUnit("percent", 0.01, "percent")],
}


@dataclass(frozen=True)
class Fault:
    """A mistake, as the changes that undo it."""

    code: str
    changes: tuple[Change, ...]
    penalty: float = 0.0
    """How much better it must fit than the likeliest kind of mistake."""
    unit: str = ""
    """For a wrong unit: what the channel is in."""
    whole_entries: bool = False
    """For a swap: the conversions change places together with the fields."""

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(change.channel for change in self.changes)

    @property
    def cost(self) -> float:
        further_channels = 0 if self.code == "swap" else len(self.changes) - 1
        return self.penalty + th.PENALTY_PER_CHANNEL * further_channels

    @property
    def unlikely_unit(self) -> bool:
        return self.code == "unit" and self.penalty >= th.UNLIKELY_UNIT_PENALTY


def other_units(name: str) -> list[OtherUnit]:
    """The units that a channel is often given in, the most common first."""
    others = _OTHER_UNITS[CHANNELS[name].unit]
    return [OtherUnit("rpm", math.pi / 30, "rpm"), *others] if name in WHEELS else others


def gain_of(name: str, entry: ChannelSource) -> float:
    return entry.sign * entry.scale * units.factor(entry.unit, CHANNELS[name].unit)


def _groups(
    suspects: set[str], grid: ChannelGrid, together: Iterable[tuple[str, ...]]
) -> list[tuple[str, ...]]:
    """Each suspect alone, and each of the groups in `together` that holds one."""
    groups: list[tuple[str, ...]] = [(name,) for name in grid.values if name in suspects]
    for group in together:
        present = tuple(n for n in group if n in grid.values and grid.constants.get(n) != 0)
        if suspects.intersection(present):
            groups.append(present)
    return list(dict.fromkeys(groups))


def scalings(suspects: set[str], grid: ChannelGrid, entries: Entries) -> Iterator[Fault]:
    """Wrong signs, wrong units, and both at once."""

    def scaled(group: tuple[str, ...], gain: float) -> tuple[Change, ...]:
        return tuple(Change(name, name, gain) for name in group)

    for group in _groups(suspects, grid, SAME_SIGN):
        yield Fault("sign", scaled(group, -1.0))
    for group in _groups(suspects, grid, SAME_UNIT):
        if group in (("x",), ("y",)) or any(entries[name].quaternion for name in group):
            continue
        entry, si = entries[group[0]], CHANNELS[group[0]].unit or "shares of 1"
        converted = entry.unit is not None or entry.scale != 1
        for rank, other in enumerate(other_units(group[0])):
            # Either the field is in that unit, or it is SI and was converted as if it were not.
            for gain, unit, penalty in (
                (other.in_si, other.name, 0.0),
                (1 / other.in_si, f"already in {si}", 0 if converted else th.UNLIKELY_UNIT_PENALTY),
            ):
                penalty += th.PENALTY_PER_UNIT_RANK * rank
                yield Fault("unit", scaled(group, gain), penalty, unit)
                yield Fault("unit", scaled(group, -gain), penalty + th.UNLIKELY_UNIT_PENALTY, unit)
        if group[0] in WHEELS:
            radius = th.TYPICAL_WHEEL_RADIUS_M
            unit = f"m/s at the tread, of a wheel with a radius of about {radius} m"
            as_likely_as_one = -th.PENALTY_PER_CHANNEL * (len(group) - 1)
            yield Fault("unit", scaled(group, 1 / radius), as_likely_as_one, unit)


def swaps(suspects: set[str], grid: ChannelGrid, entries: Entries) -> Iterator[Fault]:
    for a, b in combinations([name for name in CHANNELS if name in grid.values], 2):
        same_unit = CHANNELS[a].unit == CHANNELS[b].unit
        if len(suspects & {a, b}) < (1 if same_unit else 2):
            continue
        if entries[a].quaternion or entries[b].quaternion:
            continue
        if grid.constants.keys() & {a, b} - {"vx", "vy"}:
            continue
        if ((a in WHEELS or b in WHEELS) and (a, b) not in AXLES) or (a, b) == ("vx", "speed"):
            continue  # Too similar to tell apart.
        penalty = th.SWAP_PENALTY if same_unit else th.MIXED_SWAP_PENALTY
        if same_unit:
            yield Fault("swap", (Change(a, b), Change(b, a)), penalty, whole_entries=True)
        if (a, b) == ("ax", "ay"):  # An IMU that is turned by 90 degrees, either way.
            for sign in (1, -1):
                changes = Change(a, b, sign), Change(b, a, -sign)
                yield Fault("swap", changes, penalty + th.SIGNED_SWAP_PENALTY, whole_entries=True)
        gain_a, gain_b = gain_of(a, entries[a]), gain_of(b, entries[b])
        if gain_a and gain_b and not (same_unit and gain_a == gain_b):
            changes = Change(a, b, gain_a / gain_b), Change(b, a, gain_b / gain_a)
            yield Fault("swap", changes, penalty)


def late_groups(suspects: set[str], grid: ChannelGrid, entries: Entries) -> list[tuple[str, ...]]:
    """What may be late: one channel, a sensor's channels, or all of a stream."""
    streams: dict[str, list[str]] = {}
    for name in grid.values:
        streams.setdefault(str(entries[name].source).partition(":")[0], []).append(name)
    groups = _groups(suspects, grid, [*SAME_DELAY, *map(tuple, streams.values())])
    # x and y come from one receiver, and to shift every channel changes nothing.
    return [g for g in groups if g not in (("x",), ("y",)) and len(g) < len(grid.values)]
