"""Noise injection: random disturbances of a driver's command, so that the data hold recoveries."""

import math
import random

from simlog.scenarios.racing.oracle import Command
from simlog.scenarios.racing.world import World

_WEIGHTS = {"swerve": 10, "drift": 4, "late": 3, "lift": 1, "slow": 2, "stop": 0.6}
_EDGE_M, _PREVIEW_S = 1.0, 0.7  # A disturbance ends if the car will soon be this near the edge.
_STOPPED_SPEED, _MIN_SPEED = 0.1, 9.0  # m/s. Below the second, a swerve steers no harder.
_UNDERSTEER = 1.4  # The steering angle that a swerve takes, over the Ackermann angle.


class Disturbance:
    """Call it once for each frame, with the driver's command, for the command to issue."""

    def __init__(self, world: World) -> None:
        self._world, self._strength = world, world.setup.disturbance
        self._rng = random.Random(world.setup.seed_for("disturbance"))
        self._kind, self._until_s, self._ay = "", 1.0, 0.0
        self._offset = 0.0

    def __call__(self, command: Command) -> Command:
        world = self._world
        if not self._strength:
            return command
        offset = float(world.body["path_offset"])
        offset_rate = (offset - self._offset) * world.setup.rate_hz
        predicted = offset + offset_rate * _PREVIEW_S / max(self._strength, 1)
        self._offset = offset
        near_edge = abs(predicted) > world.circuit.track.width / 2 - _EDGE_M
        stopped = self._kind == "stop" and world.speed < _STOPPED_SPEED
        if world.time_s >= self._until_s or stopped or (self._kind and near_edge):
            self._choose()
        angle, throttle, brake = command
        if self._kind in ("swerve", "drift"):
            car = world.car
            curvature = self._ay / max(world.speed, _MIN_SPEED) ** 2
            extra = car.steering.ratio * math.atan(_UNDERSTEER * car.body.wheelbase * curvature)
            return Command(angle + extra, throttle, brake)
        if self._kind == "late":
            return Command(angle, max(throttle, 0.5) if brake < 1 else 0.0, 0.0)
        if self._kind:
            return Command(angle, 0.0, 0.0 if self._kind == "lift" else 1.0)
        return command

    def _choose(self) -> None:
        """End the disturbance, or draw the next one's lateral acceleration and duration."""
        rng, strength = self._rng, self._strength
        if self._kind:
            self._kind, seconds = "", 1.0 + 2.0 * rng.random()
        else:
            (self._kind,) = rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
            share, side = rng.random(), math.copysign(strength, rng.random() - 0.5)
            self._ay, seconds = {
                "swerve": (side * (5 + 9 * share), 0.3 + 0.5 * rng.random()),
                "drift": (side * (2 + 3 * share), 1.5 + rng.random()),
                "late": (0.0, strength * (0.1 + 0.2 * share)),
                "lift": (0.0, 0.5 + share),
                "slow": (0.0, 0.3 + 0.7 * share),
                "stop": (0.0, 6.0),
            }[self._kind]
        self._until_s = self._world.time_s + seconds
