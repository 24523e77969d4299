"""The car's motion, from whichever channels a run has."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from simlog.logger.check.validation.grid import STEP_S, Drive
from simlog.logger.signals.fields import Floats
from simlog.schemas.channels import STANDARD_GRAVITY


@dataclass(frozen=True)
class Motion:
    """A run's best source for each part of the car's motion."""

    names: frozenset[str]

    def first(self, *names: str) -> tuple[str, ...]:
        return next(((name,) for name in names if name in self.names), ())

    @property
    def forward_from(self) -> tuple[str, ...]:
        return self.first("vx", "speed")

    @property
    def across_from(self) -> tuple[str, ...]:
        return self.first("vy", "sideslip")

    @property
    def turn_from(self) -> tuple[str, ...]:
        return self.first("yaw_rate", "yaw")

    def forward(self, drive: Drive) -> Floats:
        if "vx" in self.names:
            return drive["vx"]
        if "vy" in self.names:
            speed = drive["speed"]
            return np.asarray(np.copysign(np.sqrt((speed**2 - drive["vy"] ** 2).clip(0)), speed))
        return (
            drive["speed"] * np.cos(drive["sideslip"])
            if self.across_from == ("sideslip",)
            else drive["speed"]
        )

    def across(self, drive: Drive) -> Floats:
        if "vy" in self.names:
            return drive["vy"]
        if "sideslip" not in self.names:
            return np.zeros(len(drive.moments))
        if "vx" not in self.names:
            return drive["speed"] * np.sin(drive["sideslip"])
        return drive["vx"] * np.tan(np.clip(drive["sideslip"], -1.3, 1.3))

    def turn(self, drive: Drive) -> Floats:
        if self.turn_from:
            return drive["yaw_rate"] if "yaw_rate" in self.names else drive.rates["yaw"]
        return drive["ay"] / only_where(np.abs(self.forward(drive)) > 3, self.forward(drive))

    def turn_change(self, drive: Drive) -> Floats:
        return drive.rates["yaw_rate"] if "yaw_rate" in self.names else slope(self.turn(drive))

    def across_change(self, drive: Drive) -> Floats:
        return drive.rates["vy"] if "vy" in self.names else slope(self.across(drive))

    def tilt(self, drive: Drive, name: str) -> Floats | float:
        """The part of gravity that an accelerometer feels along `name`."""
        angle, sign = ("roll", 1) if name == "ay" else ("pitch", -1)
        felt = name in drive.gravity and angle in self.names
        return sign * STANDARD_GRAVITY * np.sin(drive[angle]) if felt else 0.0


def slope(values: Floats) -> Floats:
    rates = np.full(values.shape, np.nan)
    rates[..., 1:-1] = (values[..., 2:] - values[..., :-2]) / (2 * STEP_S)
    return rates


def only_where(keep: NDArray[np.bool_], values: Floats) -> Floats:
    return np.where(keep, values, np.nan)
