"""Driving with less grip than the teacher had, as after learning from Assetto Corsa's AI.

A car that follows a line at its speeds over sqrt(k) needs its forces over k, and so 1/k of the
grip. The policy is told the speed at which its teacher would feel what this car does.
"""

import math
from dataclasses import dataclass

from simlog.logger.bridges.assetto.storing import AI_GRIP
from simlog.schemas.errors import UsageError
from simlog.trainers.driving.policy import Controls, Policy

_MAX_FACTOR = 4.0


@dataclass(frozen=True)
class TeacherGrip:
    factor: float
    """The teacher's grip over the model's."""

    @staticmethod
    def of(policy: Policy, given: float | None) -> "TeacherGrip":
        """Unless the policy knows that people drove all its runs, the game's AI may have."""
        factor = given if given is not None else getattr(policy, "teacher_grip", None) or AI_GRIP
        if not 1 <= factor <= _MAX_FACTOR:
            raise UsageError(
                f"the teacher's grip is {factor:g} times the model's.",
                f"Give 1 to {_MAX_FACTOR:g}: 1 for a person, and {AI_GRIP} for the game's AI.",
            )
        return TeacherGrip(factor)

    def teachers_speed(self, speed: float) -> float:
        return speed * math.sqrt(self.factor)

    def own_controls(self, teachers: Controls) -> Controls:
        """The brake stays whole: the game also slows its AI by a force that no pedal shows."""
        return teachers._replace(throttle=teachers.throttle / self.factor)
