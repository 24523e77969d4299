"""What a maneuver asks of any simulator: a path or a steering trace, a speed and a road."""

import math
from dataclasses import dataclass, fields
from typing import Literal

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from simlog.scenarios.tracks.track import Floats, Track
from simlog.schemas.errors import SimlogError

MAX_SECONDS = 4 * 3600.0


@dataclass(frozen=True)
class Gate:
    """A pair of cones across a course that runs along the x axis. All in metres."""

    x: float
    y: float
    """Of the gate's middle, positive left."""
    width: float


@dataclass(frozen=True, eq=False)
class Steering:
    """The steering wheel's angle over time, joined by straight lines. The run ends with it."""

    time: Floats
    """Seconds from the start of the run."""
    angle: Floats
    """Radians, positive left."""

    @classmethod
    def from_degrees(cls, time: ArrayLike, degrees: ArrayLike) -> "Steering":
        return cls(np.asarray(time, float), np.radians(np.asarray(degrees, float)))

    def __post_init__(self) -> None:
        if np.ndim(self.time) != 1 or np.shape(self.time) != np.shape(self.angle):
            raise SimlogError("a steering trace is uneven.", "Give one angle for each time.")
        if not (np.isfinite(self.time).all() and np.isfinite(self.angle).all()):
            raise SimlogError("a steering trace holds NaN or infinity.", "Give finite numbers.")
        if len(self.time) < 2 or (np.diff(self.time) < 0).any() or self.time[-1] <= 0:
            raise SimlogError(
                "a steering trace needs two or more times.", "Give them in rising order."
            )


@dataclass(frozen=True, eq=False)
class Plan:
    """A maneuver, laid out for one car. It has a `path` or `steering`. Units are SI."""

    speed: float
    """The target. On a path with `slow_for_corners`, the most that the driver allows."""
    mu: float
    path: Track | None = None
    """The line that the driver follows from its first point."""
    steering: Steering | None = None
    """Steering without feedback, on a boundless pad, from the origin along x."""
    start_speed: float = 0.0
    acceleration: float = 2.5
    """The rate at which the target rises from `start_speed` to `speed`."""
    coast_from: float | None = None
    """The time at which the driver leaves both pedals."""
    gates: tuple[Gate, ...] = ()
    laps: float = 1
    """Of a closed path."""
    slow_for_corners: bool = False
    driver: Literal["careful", "sliding"] = "careful"
    mu_changes: tuple[tuple[float, float], ...] = ()
    """Pairs of a distance from the start and the friction from there on."""

    def __post_init__(self) -> None:
        if (self.path is None) == (self.steering is None):
            raise SimlogError("a plan needs a path or steering, and not both.", "Give one of them.")
        positive = (self.speed, self.mu, self.acceleration, self.laps)
        if not all(0 < value < math.inf for value in (*positive, *dict(self.mu_changes).values())):
            raise SimlogError(
                "a plan's speed, friction, acceleration and laps must be above 0.",
                "Mend the maneuver's lay_out.",
            )
        if not 0 <= self.start_speed <= 150:
            raise SimlogError("a plan's start_speed must be 0 to 150 m/s.", "Is it in km/h?")
        if self.duration > MAX_SECONDS:
            raise SimlogError(
                f"this run would last {self.duration / 3600:.1f} hours, and the limit is 4.",
                "Shorten it, or split it into several runs.",
            )

    @property
    def length(self) -> float:
        """The distance to drive. With steering, an upper bound."""
        if self.path is None:
            return self.duration * max(self.speed, self.start_speed)
        return self.path.length * (self.laps if self.path.closed else 1)

    @property
    def duration(self) -> float:
        """The time that it takes. On a path, the time if the driver never has to slow."""
        if self.steering is not None:
            return float(self.steering.time[-1])
        lost = max(self.speed - self.start_speed, 0) ** 2 / (2 * self.acceleration)
        return (self.length + lost) / self.speed

    def fingerprint(self) -> str:
        """A hash of all that is asked, rounded so that it is the same on every machine."""
        digest = xxhash.xxh3_128()
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Track):
                value = np.r_[value.x, value.y, value.width, value.closed]
            elif isinstance(value, Steering):
                value = np.r_[value.time, value.angle]
            elif field.name == "gates":
                value = [(gate.x, gate.y, gate.width) for gate in value]
            digest.update(field.name.encode())
            if isinstance(value, str | None):
                digest.update(str(value).encode())
            else:
                # The odd offset keeps round numbers away from the edges between steps.
                steps = np.floor(np.asarray(value, float) * 1e5 + 0.382)
                digest.update(steps.astype("<i8").tobytes())
        return digest.hexdigest()
