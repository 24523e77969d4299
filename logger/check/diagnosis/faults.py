"""The candidate faults of sign, unit and place: the mistakes that people make in a mapping."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.groups import (
    AXLES,
    GEOGRAPHIC,
    HEADINGS,
    LATERAL,
    PLANAR,
    SAME_SIGN,
    SAME_UNIT,
    WHEELS,
)
from simlog.logger.check.validation.fits import fit
from simlog.logger.check.validation.grid import Change
from simlog.logger.check.validation.motion import Names, velocity
from simlog.logger.check.validation.physics import Validation
from simlog.schemas import units
from simlog.schemas.channels import CHANNELS, STANDARD_GRAVITY
from simlog.schemas.mapping import RATES, ChannelSource

Entries = dict[str, ChannelSource]
Override = dict[str, dict[str, Any]]
"""A mapping's tables, as a TOML file gives them."""


class OtherUnit(NamedTuple):
    symbol: str
    in_si: float
    name: str


_OTHER_UNITS = {
    "m/s^2": [OtherUnit("g", STANDARD_GRAVITY, "g")],
    "m/s": [OtherUnit("km/h", 1 / 3.6, "km/h"), OtherUnit("mph", 0.44704, "mph")],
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
    claim: str = ""
    """What is wrong, where the changes do not say all. It follows the channel's name."""
    whole_entries: bool = False
    """For a swap: the conversions change places together with the fields."""
    override: Override | None = None
    """For a rotation or another source, which only the mapping's own code can read."""
    half_turn: bool = False
    """For a mounting: the sensor is level, and faces backwards."""
    incomplete: str = ""
    """Why the run does not show the whole of the fix, which then applies only if confirmed."""

    @property
    def channels(self) -> Names:
        return tuple(change.channel for change in self.changes)


def unchanged(names: Names) -> tuple[Change, ...]:
    """The changes of a fault that has an `override`."""
    return tuple(Change(name, name) for name in names)


def other_units(name: str) -> list[OtherUnit]:
    """The units that a channel is often given in, the most common first."""
    others = _OTHER_UNITS[CHANNELS[name].unit]
    return [OtherUnit("rpm", math.pi / 30, "rpm"), *others] if name in WHEELS else others


def gain_of(name: str, entry: ChannelSource) -> float:
    return entry.sign * entry.scale * units.factor(entry.unit, CHANNELS[name].unit)


def groups(suspects: set[str], state: Validation, together: Iterable[Names]) -> dict[Names, float]:
    """Each suspect alone, and each group in `together` that holds one, with its penalty."""
    alone = [(name,) for name in state.grid.values if name in suspects]
    present = (tuple(name for name in group if name in state.car.names) for group in together)
    found = [*alone, *(group for group in present if suspects.intersection(group))]
    return {group: th.PENALTY_PER_CHANNEL * (len(group) - 1) for group in found}


def _agreeing(name: str, state: Validation) -> Names:
    """The lateral channels that agree with this one, or with one that does.

    They are fixed together, so no agreement counts that banking or a sensor's place may reverse.
    """
    firm = (r for r, f in state.fits.items() if f.holds and r.unless not in ("road", "position"))
    links = [set(r.channels + r.minor[: len(r.channels) == 1]) for r in firm]
    group = {name}
    for _ in links:
        group = group.union(*(link for link in links if link & group)).intersection(LATERAL)
    return tuple(other for other in LATERAL if other in group)


def _conversions(name: str, entry: ChannelSource) -> Iterator[tuple[float, str, float]]:
    """The gain, the name and the penalty of each unit that a field may really be in."""
    si = CHANNELS[name].unit
    mapped, already = units.factor(entry.unit, si), f"already in {si or 'shares of 1'}"
    if converted := mapped != 1 and entry.scale == 1:
        yield 1 / mapped, already, 0.0
    for rank, other in enumerate(other_units(name)):
        penalty = th.PENALTY_PER_UNIT_RANK * rank
        if not converted:
            yield other.in_si, other.name, penalty
            yield 1 / other.in_si, already, penalty + th.UNLIKELY_UNIT_PENALTY * (entry.scale == 1)
        elif not math.isclose(other.in_si, mapped):
            yield other.in_si / mapped, other.name, penalty


def _is_compass(name: str, reversal: list[Change], state: Validation) -> bool:
    """Whether a heading that turns the wrong way also counts from north.

    Only a path shows its zero. Without one, a course is taken to be a compass's, and a yaw not.
    """
    if not state.car.paths:
        return name == "course"
    grid = state.grid.changed(reversal)
    zero = np.angle(np.nansum(velocity(grid, state.car.paths[0]) * np.exp(-1j * grid[name])))
    return bool(abs(zero - math.pi / 2) < th.NORTH_ERROR)


def scalings(suspects: set[str], state: Validation, entries: Entries) -> Iterator[Fault]:
    """Wrong signs, wrong units, and both at once."""

    def scaled(code: str, group: Names, gain: float, penalty: float, unit: str = "") -> Fault:
        changes = [Change(name, name, gain) for name in group]
        for n, name in enumerate(group):
            if gain < 0 and name in HEADINGS and _is_compass(name, changes, state):
                changes[n] = Change(name, name, -gain, toggle="compass")
        return Fault(code, tuple(changes), penalty, unit)

    mirrored = [_agreeing(name, state) for name in LATERAL if name in suspects]
    for group, penalty in groups(suspects, state, [*SAME_SIGN, *mirrored]).items():
        penalty = min(penalty, th.MIRROR_PENALTY) + th.SIGN_PENALTIES.get(group[0], 0)
        yield scaled("sign", group, -1.0, penalty)
    for group, penalty in groups(suspects, state, SAME_UNIT).items():
        half_a_path = len(group) == 1 and group[0] in (*PLANAR, *GEOGRAPHIC)
        if half_a_path or any(entries[name].quaternion for name in group):
            continue
        for gain, unit, more in _conversions(group[0], entries[group[0]]):
            yield scaled("unit", group, gain, penalty + more, unit)
            if group[0] in (*LATERAL, "ax", "az", "pitch", "pitch_rate"):
                more += th.UNLIKELY_UNIT_PENALTY
                yield scaled("unit", group, -gain, penalty + more, unit)
        if group[0] in WHEELS:
            radius = th.TYPICAL_WHEEL_RADIUS_M
            unit = f"m/s at the tread, of a wheel with a radius of about {radius} m"
            changes = tuple(Change(name, name, 1 / radius) for name in group)
            yield Fault("unit", changes, 0, unit, incomplete="Give it scale = 1 / radius.")


def gains(state: Validation) -> Iterator[Fault]:
    """A factor that is smaller than any unit's, as from a wrong DBC entry or wheel radius."""
    for relation, result in state.fits.items():
        if result.is_off_scale and relation.tolerance is th.LONGITUDINAL:
            free = replace(relation, tolerance=relation.tolerance._replace(gains=th.ANY_GAIN))
            factor = fit([free], state.grid)[free].gain
            for name, gain in {"ax": 1 / factor, "vx": factor, "speed": factor}.items():
                if name in relation.channels and max(gain, 1 / gain) < th.MAX_WRONG_SCALE:
                    change = Change(name, name, float(f"{gain:.2g}"))
                    yield Fault("unit", (change,), th.SCALE_PENALTY, "a wrong scale")


def swaps(suspects: set[str], state: Validation, entries: Entries) -> Iterator[Fault]:
    """Two channels that have each other's fields. They have one unit, or are easily confused."""
    names = [n for n in CHANNELS if n in state.car.names and not entries[n].quaternion]
    related = {name for relation in state.fits for name in relation.main}.union(RATES)
    for a, b in combinations(names, 2):
        same_unit = CHANNELS[a].unit == CHANNELS[b].unit
        confused = same_unit or (a, b) == ("ay", "yaw_rate")
        if not confused or suspects.isdisjoint((a, b)) or not related >= {a, b}:
            continue
        if ((a in WHEELS or b in WHEELS) and (a, b) not in AXLES) or (a, b) == ("vx", "speed"):
            continue  # Too similar to tell apart.
        penalty = th.SWAP_PENALTY + min(th.SIGN_PENALTIES.get(name, 0) for name in (a, b))
        if same_unit:
            yield Fault("swap", (Change(a, b), Change(b, a)), penalty, whole_entries=True)
        gain_a, gain_b = gain_of(a, entries[a]), gain_of(b, entries[b])
        if gain_a and gain_b and not (same_unit and gain_a == gain_b):
            changes = Change(a, b, gain_a / gain_b), Change(b, a, gain_b / gain_a)
            yield Fault("swap", changes, penalty)
