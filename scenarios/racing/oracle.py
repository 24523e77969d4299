"""The oracle: a racing driver that knows where it is, and otherwise what a camera would know.

It has no memory, and reads neither the yaw rate nor its own last command. So its command is a
function of the car's place on the road ahead and of its speed, which a frame and a speed show.
"""

import math
from typing import NamedTuple

import numpy as np

from simlog.scenarios.dynamics.compiled import entry, inner
from simlog.scenarios.dynamics.records import Record, record
from simlog.scenarios.dynamics.wheel import clip
from simlog.scenarios.racing.handling import SPEED_STEP, between, measure_handling
from simlog.scenarios.racing.line import speed_profile
from simlog.scenarios.racing.motion import locate, points
from simlog.scenarios.tracks.track import Floats, Track
from simlog.schemas.car import Car

STYLE = {
    "cornering": 0.91,  # The shares of the skid pad's grip that it plans to use.
    "braking": 0.81,
    "response_s": 0.22,  # From a turn of the wheel to the change of course.
    "reach_m": 6.0,  # It aims to rejoin the line this far ahead, and this long.
    "reach_s": 0.53,
    "brake_early_s": 0.17,
    "throttle_from": -0.7,  # Speeds to spare at which a pedal starts, and its travel, m/s.
    "throttle_band": 1.1,
    "brake_from": -1.8,
    "brake_band": 1.2,
    "caution": 0.75,  # How much it slows to come back from running wide.
}


class Command(NamedTuple):
    steering_wheel_angle: float
    """Radians, positive left."""
    throttle: float
    brake: float


@inner
def _round_the_lap(values: Floats, place: float) -> float:
    i, count = math.floor(place), len(values)
    value: float = values[i % count] + (place - i) * (values[(i + 1) % count] - values[i % count])
    return value


@inner
def _in_turn(table: Floats, speed: float, use: float) -> float:
    """A table of `Handling`, with the sign of `use`."""
    row = min(speed / SPEED_STEP, len(table) - 1.000001)
    column = abs(use) * (table.shape[1] - 1)
    low, high = between(table[int(row)], column), between(table[int(row) + 1], column)
    return (low + (row - int(row)) * (high - low)) * (1.0 if use > 0 else -1.0)


@entry
def _command(
    body: Record,
    me: Record,
    line: Floats,
    limits: Floats,
    grips: Floats,
    extra_steering: Floats,
    rear_slip: Floats,
) -> tuple[float, float, float]:
    index, ahead, left = locate(line, int(me.index), body.x, body.y)
    me.index = index
    speed, bends, point = body.speed, line[:, 4], line[index % len(line)]
    place, per_second = index + ahead / me.spacing, speed / me.spacing
    grip = between(grips, speed / SPEED_STEP)
    use = speed * speed / grip  # Of the grip, for each unit of curvature.

    here = _round_the_lap(bends, place)
    course = body.yaw + here * me.behind - _in_turn(rear_slip, speed, clip(here * use, -0.9, 0.9))
    skew = math.sin(course - math.atan2(point[3], point[2]) - here * ahead)
    reach = me.reach_m + me.reach_s * speed
    correction = -2 * (left + reach * skew) / reach**2
    planned = 0.0
    for shift in (-0.1, 0.0, 0.1):
        planned += (
            _round_the_lap(bends, place + (me.lag_s + me.response_s + shift) * per_second) / 3
        )
    bend = planned + correction
    if abs(bend) * use > 1.2:  # More only scrubs the front tyres.
        bend = math.copysign(1.2 / use, bend)
    # The table steepens towards the limit, where a correction would be blown up by it.
    held = clip(planned * use, -me.cornering, me.cornering)
    slope = 2 * _in_turn(extra_steering, speed, 0.5)
    steering = me.ratio * math.atan(me.wheelbase * bend) + _in_turn(extra_steering, speed, held)
    steering += slope * (bend * use - held)

    limit = min(
        _round_the_lap(limits, place + me.lag_s * per_second),
        _round_the_lap(limits, place + (me.lag_s + me.brake_early_s) * per_second),
    )
    wide = correction * clip(150 * planned, -1.0, 1.0) * limit * limit / grip
    spare = max(limit / math.sqrt(1 + me.caution * clip(wide, 0.0, 3.0)), 5.0) - speed
    return (
        clip(steering, -me.full_lock, me.full_lock),
        clip((spare - me.throttle_from) / me.throttle_band, 0.0, 1.0),
        clip((me.brake_from - spare) / me.brake_band, 0.0, 1.0),
    )


class Oracle:
    """`lag_s` is the time from a frame to the middle of the period in which its command acts."""

    def __init__(self, line: Track, car: Car, mu: float, lag_s: float) -> None:
        handling = measure_handling(car, mu)
        self.limits, self.speeds = speed_profile(
            line, car, handling, STYLE["cornering"], STYLE["braking"]
        )
        """At each point of the line, the most speed that it allows, and the speed it expects."""
        self._points = points(line)
        self._tables = handling.grip, handling.extra_steering, handling.rear_slip
        self._me = record(
            **STYLE,
            index=0.0,
            lag_s=lag_s,
            spacing=line.spacing,
            wheelbase=car.body.wheelbase,
            behind=car.body.wheelbase * car.body.front_weight,
            ratio=car.steering.ratio,
            full_lock=car.full_lock,
        )[0]

    def find(self, x: float, y: float) -> None:
        """Look for the car anew, after it was moved."""
        self._me["index"] = np.argmin(np.hypot(self._points[:, 0] - x, self._points[:, 1] - y))

    def command(self, body: Record) -> Command:
        return Command(*_command(body, self._me, self._points, self.limits, *self._tables))
