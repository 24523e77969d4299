"""The interface between a driving policy and the closed loop."""

from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
SteeringChannel = Literal["steering_wheel_angle", "road_wheel_angle", "steering_input"]


class Controls(NamedTuple):
    """A policy's action for one frame."""

    steering: float
    """In the policy's `steering` channel: radians or a share of full lock, positive left."""
    throttle: float
    brake: float
    """Pedals are 0 to 1."""


class Policy(Protocol):
    """Maps a camera frame and the speed, its only observations, to controls."""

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
        """Forget earlier frames. Called at the start, and after each intervention."""

    def act(self, frame: Pixels, speed: float) -> Controls:
        """`frame` is (height, width, 3) RGB as a run stores it, and `speed` is in m/s."""


class ExplainablePolicy(Policy, Protocol):
    """A policy that also gives its input and saliency, for the viewer. Driving needs neither."""

    def transformed(self, frame: Pixels) -> Pixels:
        """The frame as the network gets it, (height, width, 1 or 3)."""

    def saliency(self, frame: Pixels, speed: float) -> NDArray[np.float32]:
        """How much each pixel of `transformed` affects the controls, (height, width), 0 to 1."""
