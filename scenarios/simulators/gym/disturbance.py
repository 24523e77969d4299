"""Noise injection (DART, Laskey et al., 2017), so that a teacher's runs hold recoveries."""

from typing import Any

import numpy as np

from simlog.logger.bridges.gym.interface import Interface
from simlog.schemas.errors import SimlogError

_SECONDS = (0.04, 0.4)  # How long a disturbance, or a pause between two, lasts.
_SWERVE_SHARE, _SWERVE_SD = 0.5, 0.2  # Of the time, and of full lock.
_PEDAL_SHARE, _PEDAL_SD = 0.2, 0.4  # Of the time, and of the throttle's travel.
_DEFAULT_STEP_S = 0.05


class Disturbance:
    """Call it with each of a policy's actions, for the action to take."""

    def __init__(self, interface: Interface, strength: float, seed: int) -> None:
        if "steering_input" not in interface.controls:
            raise SimlogError(
                f"disturbance needs to know how {interface.name} steers.",
                "Give it the control steering_input in a table of environments.",
            )
        self._interface, self._strength = interface, strength
        self._rng = np.random.default_rng([seed, 1])  # Not the environment's own stream.
        self._left_s = self._swerve = self._pedal = 0.0

    def __call__(self, action: Any) -> Any:
        rng, interface = self._rng, self._interface
        if self._left_s <= 0:
            self._left_s = rng.uniform(*_SECONDS)
            chosen = rng.random(2) < (_SWERVE_SHARE, _PEDAL_SHARE)
            sizes = rng.normal(0, (_SWERVE_SD, _PEDAL_SD))
            self._swerve, self._pedal = self._strength * chosen * sizes
        self._left_s -= interface.step_s or _DEFAULT_STEP_S
        controls = interface.to_controls(action)
        pedal = controls.get("throttle", 0) - controls.get("brake", 0) + self._pedal
        steering = controls["steering_input"] + self._swerve
        disturbed = {"steering_input": steering, "throttle": pedal, "brake": -pedal}
        return interface.to_action(disturbed, others=action)
