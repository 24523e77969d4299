"""Running a policy in any simulator: loading, validation, timing and clipping."""

import math
import time
from pathlib import Path
from typing import get_args

from pydantic import JsonValue

from simlog.logger.bridges.watching import check_duration
from simlog.logger.dataset.frame_cache import decode
from simlog.schemas.errors import SimlogError, UsageError, suggest
from simlog.schemas.tags import tag_key, tag_value
from simlog.trainers.closed_loop.report import PredictionLog, relative_name
from simlog.trainers.driving.policy import Controls, Pixels, Policy, SteeringChannel
from simlog.trainers.folder import Model, open_model

PolicyLike = Policy | Model | str | Path
"""A policy, or a folder that `train` wrote."""


def check_limits(duration_s: float | None, max_interventions: int | None) -> tuple[float, float]:
    """Validate the two limits of a drive, and return them with infinity for None."""
    check_duration(duration_s)
    if max_interventions is not None and not max_interventions >= 0:
        raise UsageError(f"max_interventions is {max_interventions}.", "Give zero or more.")
    return duration_s or math.inf, math.inf if max_interventions is None else max_interventions


def _validate_policy(policy: Policy) -> None:
    members = ("view", "rate_hz", "steering", "reset", "act")
    if missing := [name for name in members if not hasattr(policy, name)]:
        raise UsageError(
            f"this {type(policy).__name__} cannot drive: it has no {', '.join(missing)}.",
            "Give a model's folder, or an object with the members of simlog.Policy.",
        )
    if policy.steering not in (channels := get_args(SteeringChannel)):
        raise UsageError(
            f'a policy cannot steer in "{policy.steering}".',
            suggest(str(policy.steering), channels),
        )


class PolicyRunner:
    def __init__(self, driver: PolicyLike) -> None:
        self._model: Model | None = None
        if isinstance(driver, Model | str | Path):
            from simlog.trainers.driving import load_policy

            self._model = open_model(driver)
            driver = load_policy(self._model.folder)
        _validate_policy(driver)
        self.size: tuple[int, int] = getattr(driver, "training_frame_size", (320, 180))
        """The frame size to capture. Another aspect ratio would show another part of the road."""
        self.policy: Policy = driver
        self.view = driver.view or "unknown"
        self.predictions = PredictionLog(driver.steering)

    def details(self, logs: str | Path) -> dict[str, JsonValue]:
        """The policy's description in the run's `details`."""
        details: dict[str, JsonValue] = {"steering": self.policy.steering}
        if self._model:
            details["model"] = relative_name(self._model.folder, Path(logs))
            details["model_digest"] = self._model.digest()
        return details

    def require_view(self, view: str, remedy: str) -> None:
        if tag_key(tag_value(self.view)) != tag_key(tag_value(view)):
            raise SimlogError(
                f'the model learned from the camera view "{self.view}", and this one is "{view}".',
                remedy,
            )

    def act(
        self, image: bytes | Pixels, size: tuple[int, int], speed: float
    ) -> tuple[Controls, int]:
        """The controls for a frame, decoded as in training, and the latency in ns."""
        start_ns = time.perf_counter_ns()
        steering, throttle, brake = map(float, self.policy.act(decode(image, size, False), speed))
        if not math.isfinite(steering + throttle + brake):
            raise SimlogError(
                f"the model gave steering {steering}, throttle {throttle} and brake {brake}.",
                "Check its training: the loss may have diverged.",
            )
        controls = Controls(steering, min(max(throttle, 0.0), 1.0), min(max(brake, 0.0), 1.0))
        return controls, time.perf_counter_ns() - start_ns
