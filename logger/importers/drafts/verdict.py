"""Running the check on a choice of readings, and saying how sure each of them then is."""

import re
from collections.abc import Collection
from functools import cached_property, partial

from simlog.logger.check.groups import LATERAL, STEERING
from simlog.logger.check.runs import fixed_mapping
from simlog.logger.check.thresholds import GAIN_MARGIN
from simlog.logger.importers.drafts.choosing import AHEAD, MAX_DOUBT, Search, Shown
from simlog.logger.importers.drafts.discovering import ax_follows_turns
from simlog.logger.importers.drafts.evidence import IMU, MappingFor
from simlog.logger.importers.drafts.lines import Line, Standing
from simlog.logger.importers.drafts.names import VAGUE
from simlog.logger.importers.drafts.readings import SIGNED, WHEEL_RADIUS_M, Choice, Reading
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import ACCELERATIONS, WHEEL_SPEEDS
from simlog.schemas.findings import Finding
from simlog.schemas.mapping import ChannelSource

_FIXES = frozenset(("sign", "unit", "swap", "mounting", "axes"))
_RANGE = frozenset(("impossible", "implausible"))
_MISREAD = _FIXES | _RANGE | {"dead", "mismatch"}
_OF_THE_AXES = ("ay", "az", "vy", "vz", "sideslip", "pitch", "yaw", "pitch_rate", "yaw_rate")
"""The channels that change their sign where y points right and z down."""
_TILT_RATES = ("roll_rate", "pitch_rate")


class Verdict:
    """`world` has the readings of a velocity in world axes, which the search cannot turn."""

    def __init__(
        self, search: Search, world: list[Reading], sample: RunReader, mapping_for: MappingFor
    ) -> None:
        # Only the check turns a sensor or a velocity, so it is first given those as they are
        # named. A mounting also turns the axes that no relation shows.
        trials = {"axes": _with_velocity(search.choice, world), "mounting": _imu_as_named(search)}
        for fix, choice in (*trials.items(), ("", search.choice)):
            if choice is not None:
                self.choice = choice
                mapping = mapping_for(choice)
                wanted = partial(_belongs, on_earth=bool(mapping.channels.get("latitude")))
                self.mapping, self._fixed, left = fixed_mapping(sample, mapping, wanted)
                if any(f.code == fix for f in self._fixed) and not any(map(_swaps_wheels, left)):
                    break
        self._left = [f for f in left if f.code in _MISREAD]
        entries = self.mapping.channels.items()
        self._rescaled = {n for n, e in entries if e and e.scale != 1 and n not in WHEEL_SPEEDS}
        # A slight error of scale in a stated unit is the sensor's, and the column is the right one.
        self._rescaled -= {
            n
            for n, e in entries
            if e and 1 / GAIN_MARGIN < e.scale < GAIN_MARGIN
            if n in self.choice and self.choice[n].candidate.unit
        }
        self._shown = search.shown(self._rescaled | {str(f.channel) for f in self._left if f.fails})
        self._tied, self._reversing = search.mirror_is_as_likely, search.flipped_by_reversing
        self._proven = search.proven
        turned = any(f.code in ("mounting", "swap") for f in self._fixed)
        self._sideways = not turned and ax_follows_turns(search.grid)

    @cached_property
    def _untrusted(self) -> Collection[str]:
        """The channels whose signs cannot be taken as they are, since the source is seen to count
        otherwise than ISO 8855."""
        readings = self.choice.items()
        if any(r.candidate.axes for _, r in readings) or any(map(_swaps_wheels, self._left)):
            return SIGNED
        turned = (r.turn < 0 and self._evidence(n).sign for n, r in readings if n in _OF_THE_AXES)
        return (*_OF_THE_AXES, *STEERING) if any(turned) else ()

    def line(self, name: str) -> Line[ChannelSource] | None:
        """None if little speaks for the reading."""
        reading, shown = self.choice[name], self._evidence(name)
        if (entry := self.mapping.channels[name]) is None:  # The check has removed it as dead.
            return None
        line = partial(Line, entry)
        against, turn = self._against(reading, shown), self.choice.get("yaw_rate")
        if against and (reading.candidate.doubt >= VAGUE or not reading.live):
            return None
        if reading.doubt > MAX_DOUBT and not (shown.related or reading.candidate.needs_support):
            return None
        if name in _TILT_RATES and turn and turn.candidate.needs_support:
            return None  # The gyro's z is not up, so neither are its other axes the car's.
        if reading.at_the_tread or (against and against.code == "unit" and name in WHEEL_SPEEDS):
            example = f"this is for {reading.unit} and {WHEEL_RADIUS_M} m"
            return line(Standing.NEEDS, f"the wheel's radius; {example}")
        if self._sideways and name in ACCELERATIONS[:2]:
            return line(Standing.CONTRADICTED, "it is the x axis that follows the turns, and not y")
        if against:
            return line(Standing.CONTRADICTED, re.split(r"[.?] ", against.message)[0].rstrip("."))
        if name in self._rescaled:
            return line(Standing.CONTRADICTED, f"it has the size of {name} in no usual unit")
        if doubt := self._doubt(reading, entry, shown):
            return line(Standing.UNSURE, doubt)
        if name in SIGNED and not shown.side:
            unknown = "which way is left" if shown.sign else "its sign"
            if name in self._untrusted and name != "ax":
                return line(
                    Standing.UNSURE, f"this log has other axes, and does not show {unknown}"
                )
            return line(Standing.UNTESTED, f"this log does not show {unknown}")
        return line(Standing.SURE)

    def _evidence(self, name: str) -> Shown:
        """What the search showed, and what a fix of the check shows."""
        shown = self._shown.get(name, Shown())
        codes = _FIXES.intersection(f.code for f in self._fixed if f.channel == name)
        # A tilt's rate is fixed against its angle, which may be the one that is wrong.
        if not codes or (name in _TILT_RATES and "mounting" not in codes):
            return shown
        # Where the check and the search differ on a unit that the file omits, neither shows it.
        stated = self.choice[name].candidate.unit is not None
        unit = stated if "unit" in codes else shown.unit or name in IMU or "axes" in codes
        # Without a position, an accelerometer that negates the force gives a mirror image.
        upright = "mounting" in codes and "az" in self.mapping.with_gravity
        upright &= self.mapping.channels.get("latitude") is not None
        side = shown.side or upright or "axes" in codes or name not in (*LATERAL, "az")
        return Shown(related=True, unit=unit, sign=True, side=side)

    def _against(self, reading: Reading, shown: Shown) -> Finding | None:
        """An error that the channel is still misread, or a warning that nothing outweighs."""
        name, outweighed = reading.channel, set[str]()
        if shown.related and (shown.sign or name not in SIGNED) and name not in WHEEL_SPEEDS:
            outweighed |= _MISREAD  # A late sensor gives warnings too, and so does reversing.
        if reading.candidate.unit:
            outweighed |= {*_RANGE, "unit"} if reading.usual else _RANGE
        found = (f for f in self._left if f.channel == name and not f.spans)
        warned = _MISREAD - outweighed
        return next(
            (f for f in found if f.fails or (f.severity != "note" and f.code in warned)), None
        )

    def _doubt(self, reading: Reading, entry: ChannelSource, shown: Shown) -> str | None:
        name, candidate, alone = reading.channel, reading.candidate, not shown.related
        uprights = filter(None, map(self.choice.get, ("az", "yaw_rate") if name in IMU else ()))
        upside_down = any(r.sign < 0 and r.candidate.sensor == candidate.sensor for r in uprights)
        guessed = (entry.sign < 0 and (alone or not shown.sign)) or (upside_down and alone)
        unnamed = not (candidate.is_named or name in self._proven)
        doubts = {
            "it never changes in this log": not reading.live,
            "its values suggest it, and its name does not": unnamed,
            "no other channel confirms its name": alone and candidate.doubt >= VAGUE,
            "the channels that should confirm it do not": alone and shown.violated,
            "it may only be on or off": reading.is_switch,
            "it may be another channel": not shown.channel,
            "neither the file nor the data give its unit": not self._unit_is_known(reading),
            "the car may be in reverse, and then its sign is 1": name in self._reversing,
            "its sign is a guess": guessed or (self._tied and name in LATERAL),
        }
        return next((text for text, holds in doubts.items() if holds), None)

    def _unit_is_known(self, reading: Reading) -> bool:
        """Also if it is usual for the values, and the logger's one unit for that quantity."""
        # Relations also hold between channels that are all read far too small.
        crawls = {n for n, r in self.choice.items() if n in AHEAD and not r.usual and r.gain < 1}
        shown = {name for name in self.choice.keys() - crawls if self._evidence(name).unit}
        known = [r for name, r in self.choice.items() if r.evident or name in shown]
        quantity, unit = reading.style
        units = {other.style[1] for other in known if other.style[0] == quantity}
        if reading.channel == "altitude" and not units and "latitude" in self.mapping.channels:
            units = {"ft" if any(other.unit.lower() == "mph" for other in known) else "m"}
        return reading in known or (reading.usual and units == {unit})


def _belongs(finding: Finding, on_earth: bool) -> bool:
    """Whether its fix goes into the draft. A delay may differ between the logs that share that, and
    only a position on the Earth outweighs the names of left and right wheels."""
    return finding.code != "delay" and (on_earth or not _swaps_wheels(finding))


def _swaps_wheels(finding: Finding) -> bool:
    return finding.code == "swap" and finding.channel in WHEEL_SPEEDS


def _with_velocity(choice: Choice, world: list[Reading]) -> Choice | None:
    """The choice with a velocity in world axes, in the unit of the speed if that is its norm."""
    if not world or "yaw" not in choice:
        return None
    speed = choice.get("speed")
    unit = speed.unit if speed and speed.candidate.combine else world[0].unit
    return {**choice, **{r.channel: r for r in world if r.unit == unit and r.sign > 0}}


def _imu_as_named(search: Search) -> Choice | None:
    """The choice with each of an IMU's columns on its own axis and unsigned, if that differs."""
    chosen = [reading for name, reading in search.choice.items() if name in IMU]
    units = {reading.sensor: reading.unit for reading in chosen}
    named = {
        name: reading
        for name in IMU
        for reading in reversed(search.readings.get(name, []))
        if reading.sign > 0 and not reading.candidate.needs_support
        if units.get(reading.sensor) == reading.unit
    }
    if named.keys() >= set(ACCELERATIONS) and any(named.get(r.channel) is not r for r in chosen):
        return {name: r for name, r in search.choice.items() if name not in IMU} | named
    return None
