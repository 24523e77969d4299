"""Upsetting a driver now and then, so that the data hold recoveries."""

import math
import random

from simlog.scenarios.racing.oracle import Command
from simlog.scenarios.racing.world import World

_KINDS = {"swerve": 10, "drift": 4, "late": 3, "lift": 1, "slow": 2, "stop": 0.6}
_EDGE = 1.0  # An upset ends when the car would soon be this near the edge, m.


class Disturbance:
    """Call it once for each frame, with the driver's command, for the command to issue."""

    def __init__(self, world: World) -> None:
        self._world, self._strength = world, world.setup.disturbance
        self._chance = random.Random(world.setup.chance("disturbance"))
        self._kind, self._until_s, self._size = "", 1.0, 0.0
        self._offset = 0.0

    def __call__(self, command: Command) -> Command:
        world = self._world
        if not self._strength:
            return command
        offset = float(world.body["path_offset"])
        soon = offset + (offset - self._offset) * world.setup.rate_hz * 0.7 / max(self._strength, 1)
        self._offset = offset
        near_edge = abs(soon) > world.circuit.track.width / 2 - _EDGE
        stopped = self._kind == "stop" and world.speed < 0.1
        if world.time_s >= self._until_s or stopped or (self._kind and near_edge):
            self._choose()
        angle, throttle, brake = command
        if self._kind in ("swerve", "drift"):
            # A push of so many m/s^2 sideways. A drift is gentler than a swerve, and longer.
            car = world.car
            bend = self._size / max(world.speed, 9.0) ** 2
            push = car.steering.ratio * math.atan(1.4 * car.body.wheelbase * bend)
            return Command(angle + push, throttle, brake)
        if self._kind == "late":
            return Command(angle, max(throttle, 0.5) * (brake < 1), 0.0)
        if self._kind:
            return Command(angle, 0.0, float(self._kind != "lift"))
        return command

    def _choose(self) -> None:
        chance, strength = self._chance, self._strength
        if self._kind:
            self._kind, seconds = "", 1.0 + 2.0 * chance.random()
        else:
            (self._kind,) = chance.choices(list(_KINDS), list(_KINDS.values()))
            share, side = chance.random(), math.copysign(strength, chance.random() - 0.5)
            self._size, seconds = {
                "swerve": (side * (5 + 9 * share), 0.3 + 0.5 * chance.random()),
                "drift": (side * (2 + 3 * share), 1.5 + chance.random()),
                "late": (0.0, strength * (0.1 + 0.2 * share)),
                "lift": (0.0, 0.5 + share),
                "slow": (0.0, 0.3 + 0.7 * share),
                "stop": (0.0, 6.0),
            }[self._kind]
        self._until_s = self._world.time_s + seconds
