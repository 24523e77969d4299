"""A trained model as the closed loop's driver."""

from contextlib import AbstractContextManager
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray

from simlog.trainers.closed_loop.policy import Controls, Pixels, SteeringChannel
from simlog.trainers.driving.batches import image_tensor
from simlog.trainers.driving.controls import DEGREES_PER_UNIT
from simlog.trainers.driving.driver import Driver
from simlog.trainers.driving.learner import Learner, one_thread


class ModelPolicy:
    """Implements `closed_loop.policy.Explaining`."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        manifest = learner.manifest
        self.view = cast(str | None, manifest.details.get("view"))
        self.rate_hz = manifest.inputs.rate_hz
        self.steering = cast(SteeringChannel, manifest.outputs[0])
        self._reads_speed = len(manifest.inputs.channels) > 1
        self._has_brake = "brake" in manifest.outputs
        # The first frame pays for compiling, and must not do so on the road.
        self.act(np.zeros((*learner.view.camera[::-1], 3), np.uint8), 0.0)

    def reset(self) -> None:
        """It has no memory."""

    def act(self, frame: Pixels, speed: float) -> Controls:
        network, device = self.learner.network, self.learner.device
        with torch.inference_mode(), self._threads():
            image = image_tensor(self.transformed(frame)[None], device)
            controls = network.drive(image, torch.tensor([self._speed(speed)], device=device))
            degrees, throttle, brake = controls[0].tolist()
        steering = degrees / DEGREES_PER_UNIT[self.steering]
        if self.steering == "steering_input":
            steering = min(max(steering, -1.0), 1.0)
        return Controls(steering, throttle, brake if self._has_brake else 0.0)

    def transformed(self, frame: Pixels) -> Pixels:
        return np.require(self.learner.view(frame), requirements="W")

    def saliency(self, frame: Pixels, speed: float) -> NDArray[np.float32]:
        with self._threads():
            maps = self.learner.saliency(
                self.transformed(frame)[None], np.array([self._speed(speed)])
            )
        return np.asarray(maps[0].max(0))

    def _speed(self, speed: float) -> float:
        return float(speed) if self._reads_speed else 0.0

    def _threads(self) -> AbstractContextManager[None]:
        """One frame of `driver` is too little to share out, and a busy core would hold it up."""
        return one_thread(isinstance(self.learner.network, Driver))
