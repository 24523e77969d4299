"""Open-loop maneuvers: the steering wheel follows a trace over time, as with a steering robot."""

import math
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from simlog.scenarios.maneuvers.base import Maneuver, SpeedKph
from simlog.scenarios.maneuvers.plan import Plan, Steering
from simlog.schemas.car import Car
from simlog.schemas.channels import STANDARD_GRAVITY

_Seconds = Annotated[float, Field(gt=0, le=3600)]
_Hertz = Annotated[float, Field(ge=0.01, le=5)]
_SETTLE_S = 2.0  # Straight driving at the target speed before any steering.
_LIMIT_AY = 6.5 * 0.3 * STANDARD_GRAVITY  # NHTSA steers 6.5 times the angle that gives 0.3 g.


class JTurn(Maneuver):
    """From rest to the target speed, then a left turn, a recovery and a right turn."""

    steer_deg: float = 60.0
    """At the steering wheel. A negative angle turns right first."""
    ramp_s: _Seconds = 0.5
    hold_s: _Seconds = 14.0
    recover_s: _Seconds = 5.0

    def lay_out(self, car: Car) -> Plan:
        turn = [self.ramp_s, self.hold_s, self.ramp_s, self.recover_s]
        time = np.cumsum([0, self.speed / self.acceleration + _SETTLE_S, *turn, *turn])
        degrees = self.steer_deg * np.array([0, 0, 1, 1, 0, 0, -1, -1, 0, 0])
        steering = Steering.from_degrees(time, degrees)
        return Plan(self.speed, self.mu, steering=steering, acceleration=self.acceleration)


class _FlyingStart(Maneuver):
    speed_kph: SpeedKph = 80.0
    steer_deg: float | None = None
    """The amplitude at the steering wheel, positive left first. The default suits the car."""

    def _amplitude(self, car: Car, ay: float) -> float:
        if self.steer_deg is not None:
            return self.steer_deg
        return math.degrees(min(car.steering_for(ay, self.speed), car.full_lock))

    def _plan(self, time: ArrayLike, degrees: ArrayLike, coast: bool = False) -> Plan:
        steering = Steering.from_degrees(np.r_[0, np.add(time, _SETTLE_S)], np.r_[0, degrees])
        return Plan(
            self.speed,
            self.mu,
            steering=steering,
            start_speed=self.speed,
            coast_from=_SETTLE_S if coast else None,
        )


class StepSteer(_FlyingStart):
    """A quick turn of the wheel, then held, after ISO 7401. The default gives about 4 m/s^2."""

    ramp_s: _Seconds = 0.1
    hold_s: _Seconds = 6.0

    def lay_out(self, car: Car) -> Plan:
        angle = self._amplitude(car, ay=4.0)
        return self._plan([0, self.ramp_s, self.ramp_s + self.hold_s], [0, angle, angle])


class SineWithDwell(_FlyingStart):
    """One sine with a pause at its second peak, coasting, after FMVSS 126."""

    frequency_hz: _Hertz = 0.7
    dwell_s: _Seconds = 0.5

    def lay_out(self, car: Car) -> Plan:
        before, after = np.linspace(0, 0.75, 76), np.linspace(0.75, 1, 26)  # Shares of the cycle.
        cycle = np.r_[before, after]
        time = np.r_[before / self.frequency_hz, after / self.frequency_hz + self.dwell_s]
        degrees = self._amplitude(car, _LIMIT_AY) * np.sin(2 * np.pi * cycle)
        return self._plan(np.r_[time, time[-1] + 4], np.r_[degrees, 0], coast=True)


class Fishhook(_FlyingStart):
    """A turn and a quick reversal, coasting, after NHTSA's rollover test with fixed timing."""

    rate_deg_s: float = Field(default=720.0, ge=10, le=3000)
    dwell_s: _Seconds = 0.25

    def lay_out(self, car: Car) -> Plan:
        angle = self._amplitude(car, _LIMIT_AY)
        ramp = abs(angle) / self.rate_deg_s
        time = np.cumsum([0, ramp, self.dwell_s, 2 * ramp, 3, 2, 1])
        return self._plan(time, angle * np.array([0, 1, 1, -1, -1, 0, 0]), coast=True)


class SineSweep(_FlyingStart):
    """A sine whose frequency rises linearly. The default amplitude gives about 3 m/s^2."""

    from_hz: _Hertz = 0.1
    to_hz: _Hertz = 3.0
    duration_s: _Seconds = 40.0

    def lay_out(self, car: Car) -> Plan:
        time = np.linspace(0, self.duration_s, 2 + round(100 * self.duration_s))
        cycles = time * (self.from_hz + (self.to_hz - self.from_hz) * time / (2 * self.duration_s))
        degrees = self._amplitude(car, ay=3.0) * np.sin(2 * np.pi * cycles)
        return self._plan(np.r_[time, time[-1] + 0.1, time[-1] + 2], np.r_[degrees, 0, 0])
