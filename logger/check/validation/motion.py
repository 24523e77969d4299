"""The car's motion, from whichever channels a run has."""

import numpy as np
from numpy.typing import NDArray

from simlog.logger.check import thresholds as th
from simlog.logger.check.validation.grid import ChannelGrid
from simlog.logger.signals.fields import Floats
from simlog.schemas.channels import STANDARD_GRAVITY


class Motion:
    """Computes vx, vy and the yaw rate from the best of the channels in `names`."""

    def __init__(self, names: frozenset[str]) -> None:
        self.names = names
        self.vx_from = self.first("vx", "speed")
        self.vy_from = self.first("vy", "sideslip")
        self.yaw_rate_from = self.first("yaw_rate", "yaw")

    def first(self, *names: str) -> tuple[str, ...]:
        """The first of these channels that the run has, as a tuple of one or none."""
        return next(((name,) for name in names if name in self.names), ())

    def vx(self, grid: ChannelGrid) -> Floats:
        if "vx" in self.names:
            return grid["vx"]
        speed = grid["speed"]
        if "vy" in self.names:
            return np.asarray(np.copysign(np.sqrt((speed**2 - grid["vy"] ** 2).clip(0)), speed))
        return speed * np.cos(grid["sideslip"]) if "sideslip" in self.names else speed

    def vy(self, grid: ChannelGrid) -> Floats:
        if "vy" in self.names:
            return grid["vy"]
        if "sideslip" not in self.names:
            return np.zeros(len(grid.moments))
        if "vx" not in self.names:
            return grid["speed"] * np.sin(grid["sideslip"])
        return grid["vx"] * np.tan(np.clip(grid["sideslip"], -th.MAX_SIDESLIP, th.MAX_SIDESLIP))

    def yaw_rate(self, grid: ChannelGrid) -> Floats:
        if self.yaw_rate_from:
            return grid["yaw_rate"] if "yaw_rate" in self.names else grid.rates["yaw"]
        return grid["ay"] / only_where(np.abs(self.vx(grid)) > th.MOVING_SPEED, self.vx(grid))

    def yaw_acceleration(self, grid: ChannelGrid) -> Floats:
        return grid.rates["yaw_rate"] if "yaw_rate" in self.names else slope(self.yaw_rate(grid))

    def vy_rate(self, grid: ChannelGrid) -> Floats:
        return grid.rates["vy"] if "vy" in self.names else slope(self.vy(grid))

    def vy_rate_from_ay(self, grid: ChannelGrid) -> Floats:
        return grid["ay"] - self.vx(grid) * self.yaw_rate(grid) - self.gravity(grid, "ay")

    def gravity(self, grid: ChannelGrid, name: str) -> Floats | float:
        """The component of gravity that ax or ay includes."""
        angle, sign = ("roll", 1) if name == "ay" else ("pitch", -1)
        included = name in grid.with_gravity and angle in self.names
        return sign * STANDARD_GRAVITY * np.sin(grid[angle]) if included else 0.0


def slope(values: Floats) -> Floats:
    """The time derivative, by central differences."""
    rates = np.full(values.shape, np.nan)
    rates[..., 1:-1] = (values[..., 2:] - values[..., :-2]) / (2 * th.STEP_S)
    return rates


def only_where(keep: NDArray[np.bool_], values: Floats) -> Floats:
    return np.where(keep, values, np.nan)


def finite_mean(values: Floats) -> float:
    """Zero if no value is finite."""
    finite = values[np.isfinite(values)]
    return float(finite.sum() / max(1, len(finite)))
