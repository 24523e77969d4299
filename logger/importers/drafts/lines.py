"""A draft's lines, and how sure each of them is."""

from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Generic, TypeVar

from pydantic import BaseModel

from simlog.logger.check.groups import LATERAL
from simlog.schemas.mapping import VELOCITIES, ChannelSource, Mapping, Sensor, TimeSource

FROM_SAE = tuple(name for name in LATERAL if not name.startswith("roll"))
"""The channels that have the other sign in axes with y to the right and z down."""
Entry = TypeVar("Entry", bound=BaseModel)


class Standing(Enum):
    """From the surest down. The value labels the line's comment."""

    SURE = ""
    UNTESTED = "Sign untested"
    """The column and its unit are sure, and its sign is taken as the file has it."""
    UNSURE = "Unsure"
    CONTRADICTED = "Contradicted"
    NEEDS = "Needs"
    """It holds an example in place of a figure that only the user knows."""

    @property
    def rank(self) -> int:
        return list(Standing).index(self)

    @property
    def is_on(self) -> bool:
        return self.rank <= Standing.UNTESTED.rank


@dataclass(frozen=True)
class Line(Generic[Entry]):
    entry: Entry
    standing: Standing
    remark: str = ""
    also: list[tuple[str, str]] = field(default_factory=list)
    """The streams and columns of other candidates."""

    def no_surer_than(self, name: str, standing: Standing) -> "Line[Entry]":
        if standing.is_on or self.standing.rank >= standing.rank:
            return self
        return replace(self, standing=standing, remark=f"it goes with {name}")


@dataclass
class Proposal:
    times: dict[str, Line[TimeSource]]
    channels: dict[str, Line[ChannelSource]] = field(default_factory=dict)
    sensors: dict[str, Line[Sensor]] = field(default_factory=dict)

    def add_sensors(self, checked: Mapping) -> None:
        """The mountings that the check found for proposed channels."""
        for name, sensor in checked.sensors.items():
            if self.channels.keys() >= set(sensor.channels):
                self.sensors[name] = Line(sensor, Standing.SURE)
            else:  # Its other channels are not this draft's, so these cannot be turned.
                self.channels = {n: v for n, v in self.channels.items() if n not in sensor.channels}

    def doubt_dependants(self) -> None:
        """Lines that are right only together are on only together."""
        lines = self.channels
        self._doubt_untimed()
        world = [name for name in VELOCITIES if name in lines and lines[name].entry.axes == "world"]
        for names in (["latitude", "longitude"], ["x", "y"]):
            self._limit(names, by=names)
        for name, sensor in self.sensors.items():
            self._limit(names := sensor.entry.channels, by=names)
            self.sensors[name] = sensor.no_surer_than(names[0], lines[names[0]].standing)
        self._limit(world, by=[*world, "yaw"])
        if all(n in lines and lines[n].standing is Standing.CONTRADICTED for n in ("ax", "ay")):
            self._limit(["az"], by=["ax"])

    def _doubt_untimed(self) -> None:
        """A stream whose time is open must not keep the other streams' lines from loading."""
        times = {
            name: time.standing
            for name, line in self.channels.items()
            for stream, time in self.times.items()
            if str(line.entry.source).startswith(f"{stream}:")
        }
        best = min((times.get(name, Standing.SURE).rank for name in self.channels), default=0)
        for name in (name for name, time in times.items() if time.rank > best):
            self.channels[name] = self.channels[name].no_surer_than("its time", times[name])

    def _limit(self, names: list[str], by: list[str]) -> None:
        lines = self.channels
        for other in filter(lines.__contains__, by):
            for name in filter(lines.__contains__, names):
                lines[name] = lines[name].no_surer_than(other, lines[other].standing)
