"""A trained model as a closed-loop policy."""

import math
from contextlib import AbstractContextManager
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray

from simlog.schemas.errors import UsageError
from simlog.trainers.driving.batches import image_tensor
from simlog.trainers.driving.controls import DEGREES_PER_UNIT
from simlog.trainers.driving.driver import DriverNetwork
from simlog.trainers.driving.model import DrivingModel, one_thread
from simlog.trainers.driving.policy import Controls, Pixels, SteeringChannel


class ModelPolicy:
    """A `Policy` that also gives its preprocessed input and saliency. `load_policy` gives one."""

    def __init__(self, model: DrivingModel) -> None:
        self.model = model
        manifest = model.manifest
        self.view = None if (view := manifest.details.get("view")) is None else str(view)
        self.teacher_grip = manifest.details.get("teacher_grip")
        self.rate_hz = manifest.inputs.rate_hz
        self.steering = cast(SteeringChannel, manifest.outputs[0])
        self.training_frame_size = model.view.camera
        self.reads_speed = len(manifest.inputs.channels) > 1
        self._has_brake = "brake" in manifest.outputs
        # Warm up, so that compiling does not delay the first real frame.
        self.act(np.zeros((*model.view.camera[::-1], 3), np.uint8), 0.0)

    def reset(self) -> None:
        """The networks are stateless."""

    def act(self, frame: Pixels, speed: float) -> Controls:
        """`frame` is uint8 RGB, (height, width, 3) at any size, and `speed` is in m/s."""
        network, device = self.model.network, self.model.device
        with torch.inference_mode(), self._threads():
            image = image_tensor(self.transformed(frame)[None], device)
            controls = network.drive(image, torch.tensor([self._speed(speed)], device=device))
            degrees, throttle, brake = controls[0].tolist()
        steering = degrees / DEGREES_PER_UNIT[self.steering]
        if self.steering == "steering_input":
            steering = min(max(steering, -1.0), 1.0)
        return Controls(steering, throttle, brake if self._has_brake else 0.0)

    def transformed(self, frame: Pixels) -> Pixels:
        """The frame as the network gets it."""
        if not isinstance(frame, bytes):
            frame = np.asarray(frame)
            if frame.dtype != np.uint8 or frame.shape[2:] != (3,) or not frame.size:
                raise UsageError(
                    f"the frame is {frame.dtype} of the shape {frame.shape}.",
                    "Give uint8 RGB pixels of the shape (height, width, 3).",
                )
        return np.require(self.model.view(frame), requirements="W")

    def saliency(self, frame: Pixels, speed: float) -> NDArray[np.float32]:
        """How much each pixel of `transformed` affects the controls, from 0 to 1."""
        with self._threads():
            pixels, speeds = self.transformed(frame)[None], np.array([self._speed(speed)])
            return np.asarray(self.model.saliency(pixels, speeds)[0].max(0))

    def _speed(self, speed: float) -> float:
        if self.reads_speed and not math.isfinite(speed):
            raise UsageError(f"the speed is {speed}.", "Give the last known speed, in m/s.")
        return float(speed) if self.reads_speed else 0.0

    def _threads(self) -> AbstractContextManager[None]:
        """`driver` is too small to gain from threads, and a busy core would stall them all."""
        return one_thread(isinstance(self.model.network, DriverNetwork))
