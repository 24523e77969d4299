"""The car's motion, from whichever channels a run has."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from simlog.logger.check import thresholds as th
from simlog.logger.check.groups import GEOGRAPHIC, HEADINGS, PLANAR
from simlog.logger.check.validation.grid import ChannelGrid, slope
from simlog.logger.signals.fields import Floats
from simlog.schemas.channels import STANDARD_GRAVITY

Names = tuple[str, ...]


class Motion:
    """Computes vx, vy and the rate of turn from the best of the channels in `names`."""

    def __init__(self, names: Iterable[str], top_speed: float = th.TOP_SPEEDS[-1]) -> None:
        self.names, self.top_speed = frozenset(names), top_speed
        self.paths: list[Names] = [p for p in (GEOGRAPHIC, PLANAR) if self.names.issuperset(p)]
        self.turns = [(n,) for n in ("yaw_rate", *HEADINGS) if n in self.names] + self.paths
        """The channels that each measure the rate of turn, the best first."""
        self.vx_from = self.first("vx", "speed") or next(iter(self.paths), ())
        self.vy_from = self.first("vy", "sideslip") if self.first("vx", "speed") else ()
        self.turn_from = next(iter(self.turns), ())
        self.has_heading = self.turn_from in (("yaw_rate",), ("yaw",))
        self.spin = "" if self.vy_from else "spin"
        """The `Relation.unless` of a relation that needs the sideslip."""

    @classmethod
    def of(cls, grid: ChannelGrid) -> "Motion":
        """A constant is no evidence, unless it is a steady speed, gravity or a swapped vx."""
        names = grid.values.keys() - grid.constants.keys()
        if grid.constants.get("vx") == 0 and "vy" in names and "speed" not in names:
            names.add("vx")
        names |= {n for n, value in grid.constants.items() if value and n in th.STEADY_CHANNELS}
        speeds = [grid[name] for name in ("vx", "vy", "speed") if name in grid.values]
        speeds = speeds or [np.abs(velocity(grid, path)) for path in cls(names).paths]
        peak = max((np.fmax.reduce(np.abs(speed)) for speed in speeds), default=np.inf)
        return cls(names, next((top for top in th.TOP_SPEEDS if peak <= top), np.inf))

    @property
    def is_car(self) -> bool:
        """A robot at walking pace is none."""
        return self.top_speed > th.WALKING_SPEED

    def first(self, *names: str) -> Names:
        """The first of these channels that the run has, as a tuple of one or none."""
        return next(((name,) for name in names if name in self.names), ())

    def vx(self, grid: ChannelGrid) -> Floats:
        if "vx" in self.names:
            return grid["vx"]
        if "speed" not in self.names:
            return np.abs(velocity(grid, self.vx_from))
        speed = grid["speed"]
        if "vy" in self.names:
            return np.asarray(np.copysign(np.sqrt((speed**2 - grid["vy"] ** 2).clip(0)), speed))
        return speed * np.cos(grid["sideslip"]) if "sideslip" in self.names else speed

    def vy(self, grid: ChannelGrid) -> Floats:
        if not self.vy_from:
            return np.zeros(len(grid.moments))
        if "vy" in self.names:
            return grid["vy"]
        if "vx" not in self.names:
            return grid["speed"] * np.sin(grid["sideslip"])
        forwards = np.where(grid["vx"] > -th.STOPPED_SPEED, grid["vx"], np.nan)  # Not near 180°.
        return forwards * np.tan(np.clip(grid["sideslip"], -th.MAX_SIDESLIP, th.MAX_SIDESLIP))

    def sliding(self, grid: ChannelGrid) -> NDArray[np.bool_]:
        return np.abs(self.vy(grid)) > th.SLIDE_RATIO * np.abs(self.vx(grid)) + th.SLIDE_MARGIN

    def drifting(self, grid: ChannelGrid) -> NDArray[np.bool_]:
        """Where drivers countersteer. No sign counts, or a wrong one would hide its evidence."""
        slip = np.abs(self.vy(grid)) - th.DRIFT_ARM_M * np.abs(self.turn(grid))
        limit = th.DRIFT_RATIO * np.abs(self.vx(grid)) + th.DRIFT_MARGIN
        return self.sliding(grid) | (slip > limit)

    def may_reverse(self, grid: ChannelGrid) -> bool:
        """Whether it may be in reverse throughout, since its speed is low and has no sign."""
        if "vx" in self.names or not self.vx_from:
            return False
        speed = self.vx(grid)
        return bool(np.nanmean(speed) >= 0 and np.nanmax(speed) < th.REVERSING_SPEED)

    def moving(self, speed: Floats, values: Floats) -> Floats:
        """`values`, except where the car is so slow that its direction of travel is noise."""
        return only_where(np.abs(speed) > min(th.MOVING_SPEED, self.top_speed / 10), values)

    def turn(self, grid: ChannelGrid, source: Names = ()) -> Floats:
        """The rate of turn by one of `turns`, the best by default, and by ay if there is none."""
        source = source or self.turn_from
        if source in (("yaw_rate",), ("yaw",)):
            return grid["yaw_rate"] if source == ("yaw_rate",) else grid.rate("yaw")
        if source == ("course",):
            rate = grid.rate("course")
            return (
                only_where(np.abs(self.vx(grid)) > th.RECEIVER_SPEED, rate)
                if self.vx_from
                else rate
            )
        if not source:
            return grid["ay"] / self.moving(self.vx(grid), self.vx(grid))
        travel = velocity(grid, source)
        angles = np.angle(np.roll(travel, -1) * np.roll(travel, 1).conj())
        turn, speed = angles / (2 * th.STEP_S), np.abs(travel)
        if source == GEOGRAPHIC:
            return only_where(
                (speed > th.RECEIVER_SPEED) & (np.abs(turn * speed) < th.MAX_PATH_AY), turn
            )
        return self.moving(travel, turn)

    def turn_rate(self, grid: ChannelGrid) -> Floats:
        """The yaw acceleration."""
        return grid.shared((self.turn_from, "rate"), lambda: slope(self.turn(grid)))

    def by_lever_arm(self, grid: ChannelGrid) -> tuple[Floats, Floats]:
        """What the accelerometer's place adds to ay: a known part, and a term for the rest.

        In a slow, tight turn, an arm imitates a delay of ay. But it also takes arm x turn^2 off ax.
        """
        turn, rate, farthest = self.turn(grid), self.turn_rate(grid), 2 * th.LEVER_ARM_M
        squares = turn[np.isfinite(turn)] ** 2
        if "ax" in self.names and len(squares) and squares.std() > th.ARM_TURN_SQUARED:
            ax = slope(self.vx(grid)) + self.gravity(grid, "ax") - self.vy(grid) * turn
            rows = np.array([turn**2, ax - grid["ax"]])
            rows = rows[:, np.isfinite(rows.sum(axis=0))]
            if (cells := rows.shape[1]) >= th.MIN_CELLS:
                (power, product), (_, total) = np.cov(rows)
                arm = product / power
                error = np.sqrt(abs(total / power - arm**2) / (cells * th.STEP_S))
                if abs(arm) + (margin := th.ARM_MARGIN_M + th.STANDARD_ERRORS * error) < farthest:
                    return arm * rate, margin / farthest * rate
        return 0 * rate, rate

    def ax(self, grid: ChannelGrid) -> Floats:
        return grid["ax"] if "ax" in self.names else slope(self.vx(grid))

    def ay(self, grid: ChannelGrid) -> Floats:
        return grid["ay"] if "ay" in self.names else self.vx(grid) * self.turn(grid)

    def gravity(self, grid: ChannelGrid, name: str) -> Floats | float:
        """The component of gravity that ax or ay includes."""
        angle, sign = ("roll", 1) if name == "ay" else ("pitch", -1)
        included = name in grid.with_gravity and angle in self.names
        return sign * STANDARD_GRAVITY * np.sin(grid[angle]) if included else 0.0


def velocity(grid: ChannelGrid, path: Names) -> Floats:
    """The velocity along a path as complex numbers. A sphere is exact enough for the Earth."""
    first, second = map(grid.rate, path)
    if path == PLANAR:
        return grid.shared(path, lambda: first + 1j * second)
    east = first * np.cos(grid["latitude"])
    return grid.shared(path, lambda: th.EARTH_RADIUS_M * (east + 1j * second))


def only_where(keep: NDArray[np.bool_], values: Floats) -> Floats:
    return np.where(keep, values, np.nan)
