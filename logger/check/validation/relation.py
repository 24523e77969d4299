"""A relation between channels, and the words for its sides."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from simlog.logger.check import thresholds as th
from simlog.logger.check.validation.grid import ChannelGrid
from simlog.logger.check.validation.motion import Names
from simlog.logger.signals.fields import Floats

Sides = tuple[Floats, ...]
"""The measured side, the expected side, and a term for each of `Tolerance.terms`."""
VALUES = ("sign", "unit", "swap", "gravity", "mounting", "axes", "source")
ALL_FAULTS = (*VALUES, "delay")


@dataclass(frozen=True, eq=False)
class Relation:
    """measured = gain * expected + weighted terms + bias. The labels are only for messages."""

    measured: str
    expected: str
    channels: Names
    """The channels that it checks, the most important first."""
    sides: Callable[[ChannelGrid], Sides]
    tolerance: th.Tolerance
    kind: th.Kind = "kinematic"
    factors: Names = ()
    """Channels that scale a side, so that it checks their sign and unit but not their timing."""
    minor: Names = ()
    """Channels that contribute only small terms."""
    detects: Names = ALL_FAULTS
    unless: str = ""
    """What can violate it in a correct run, if it is the only evidence: a key of `OTHER_CAUSES`."""
    lenient: bool = False
    """Whether it holds despite many a fault, so that only a close fit clears its channels."""
    scale: float = 1.0
    """Of the tolerance's floor, for a small robot."""

    @property
    def floor(self) -> float:
        return self.scale * self.tolerance.floor

    @property
    def kinematic(self) -> bool:
        return self.kind == "kinematic"

    @property
    def main(self) -> Names:
        return self.channels + self.factors

    @property
    def timed(self) -> set[str]:
        """The channels that it times against each other."""
        return {*self.channels, *(self.factors + self.minor if len(self.channels) == 1 else ())}

    def rules_out(self, code: str, names: set[str]) -> bool:
        """Whether such a fault in these channels must violate it. A speed has no sign to show."""
        blind = (code != "unit" and self.tolerance is th.SPEED) or self.tolerance is th.AHEAD
        return not blind and not names.isdisjoint(self.channels)

    def times(self, names: Iterable[str]) -> bool:
        """Whether it can show a delay of these channels, which must not be both of its sides."""
        moved = set(names)
        one_side = not moved.isdisjoint((*self.timed, *self.minor)) and not self.timed <= moved
        return "delay" in self.detects and one_side

    def uses(self, names: Iterable[str]) -> bool:
        return not set(names).isdisjoint(self.main + self.minor)


def label(source: Names) -> str:
    return source[0] if len(source) == 1 else "the path"


def speed_label(source: Names) -> str:
    return source[0] if len(source) == 1 else "the speed along the path"


def turn_label(source: Names) -> str:
    return "yaw_rate" if source == ("yaw_rate",) else f"the turn rate from {label(source)}"
