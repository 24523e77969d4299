"""What the closed loop asks of a driver."""

from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
SteeringChannel = Literal["steering_wheel_angle", "road_wheel_angle", "steering_input"]


class Controls(NamedTuple):
    """What a driver does on seeing a frame."""

    steering: float
    """In the policy's `steering` channel: radians or a share of full lock, positive left."""
    throttle: float
    brake: float
    """Pedals are 0 to 1."""


class Policy(Protocol):
    """A driver that sees frames and speed, and nothing else."""

    @property
    def view(self) -> str | None:
        """The tag `view` of the runs that it learned from; None if they had none."""

    @property
    def rate_hz(self) -> float:
        """How often it expects a frame."""

    @property
    def steering(self) -> SteeringChannel:
        """The standard channel in which it steers."""

    def reset(self) -> None:
        """Forget earlier frames. Called at the start, and whenever the car is put back."""

    def act(self, frame: Pixels, speed: float) -> Controls:
        """`frame` is (height, width, 3) RGB as a run stores it, and `speed` is in m/s."""


class Explaining(Policy, Protocol):
    """A policy that can also show what it looks at. The loop itself never asks."""

    def transformed(self, frame: Pixels) -> Pixels:
        """The frame as the network gets it, (height, width, 1 or 3)."""

    def saliency(self, frame: Pixels, speed: float) -> NDArray[np.float32]:
        """How much each pixel of `transformed` sways the controls, (height, width), 0 to 1."""
