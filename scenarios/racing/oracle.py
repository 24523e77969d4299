"""The oracle: the expert driver whose commands are the labels for imitation learning.

It steers by curvature feedforward along the racing line plus a pure pursuit correction, and
works the pedals in proportion to its error from a speed profile. It has no memory, and reads
neither the yaw rate nor its own last command. So its command is a function of the car's pose on
the road and of its speed, which a model can tell from a frame and a speed.
"""

import math
from typing import NamedTuple

import numpy as np

from simlog.scenarios.dynamics.compiled import entry, inner
from simlog.scenarios.dynamics.numerics import clip
from simlog.scenarios.dynamics.records import Record, Records, path_points, record
from simlog.scenarios.racing.handling import at_speed, at_speed_and_usage
from simlog.scenarios.racing.line import speed_limits
from simlog.scenarios.racing.motion import locate
from simlog.scenarios.tracks.track import Floats, Track

_CORNERING_SHARE, _BRAKING_SHARE = 0.91, 0.81  # Of the skid pad's grip, in the speed profile.
_SIDESLIP_SHARE, _MAX_SHARE = 0.9, 1.2  # Of that grip: caps on the sideslip table and on steering.
_RESPONSE_S = 0.22  # From a turn of the wheel to the change of course.
_SMOOTHING_S = 0.1  # The previewed curvature is averaged over this much before and after.
_LOOKAHEAD_M, _LOOKAHEAD_S = 6.0, 0.53  # Pure pursuit's distance is this far plus this long.
_BRAKE_PREVIEW_S = 0.17
_THROTTLE_FROM, _THROTTLE_BAND = -0.7, 1.1  # Speed errors, m/s: the pedal's start, and its travel.
_BRAKE_FROM, _BRAKE_BAND = -1.8, 1.2
_CORNER_RADIUS_M = 150  # In a tighter corner, running wide lowers the target speed in full.
_WIDE_GAIN, _MAX_WIDE, _MIN_TARGET_SPEED = 0.75, 3.0, 5.0  # A gain, multiples of the grip, m/s.


class Command(NamedTuple):
    steering_wheel_angle: float
    """Radians, positive left."""
    throttle: float
    brake: float


@inner
def _periodic(values: Floats, index: float) -> float:
    """Interpolate at a fractional index, which wraps round the lap."""
    i, count = math.floor(index), len(values)
    value: float = values[i % count] + (index - i) * (values[(i + 1) % count] - values[i % count])
    return value


@entry
def _command(
    body: Record, cars: Records, oracle: Record, line: Records, handling: Records
) -> tuple[float, float, float]:
    index, ahead, left = locate(line, int(oracle.index), body.x, body.y)
    oracle.index = index
    speed, curvatures, point = body.speed, line["curvature"], line[index % len(line)]
    position, points_per_s = index + ahead / oracle.spacing, speed / oracle.spacing
    car, extra_steering = cars[0], handling["extra_steering"]
    grip = at_speed(handling["grip"], speed)
    usage = speed * speed / grip  # The share of the grip that a unit of curvature takes.

    # The course is the heading plus the sideslip of steady cornering on the line.
    local = _periodic(curvatures, position)
    local_usage = clip(local * usage, -_SIDESLIP_SHARE, _SIDESLIP_SHARE)
    slip = at_speed_and_usage(handling["rear_slip"], speed, local_usage)
    course = body.yaw + local * (car.wheelbase * car.front_weight) - slip
    course_error = math.sin(course - math.atan2(point.sin, point.cos) - local * ahead)
    lookahead = _LOOKAHEAD_M + _LOOKAHEAD_S * speed
    correction = -2 * (left + lookahead * course_error) / lookahead**2
    feedforward = 0.0
    for shift_s in (-_SMOOTHING_S, 0.0, _SMOOTHING_S):
        preview_s = oracle.lag_s + _RESPONSE_S + shift_s
        feedforward += _periodic(curvatures, position + preview_s * points_per_s) / 3
    curvature = feedforward + correction
    if abs(curvature) * usage > _MAX_SHARE:  # More only scrubs the front tyres.
        curvature = math.copysign(_MAX_SHARE / usage, curvature)
    # The table steepens towards the limit and would amplify a correction, so that is linearised.
    planned = clip(feedforward * usage, -_CORNERING_SHARE, _CORNERING_SHARE)
    slope = 2 * at_speed_and_usage(extra_steering, speed, 0.5)
    steering = car.steering_ratio * math.atan(car.wheelbase * curvature)
    steering += at_speed_and_usage(extra_steering, speed, planned)
    steering += slope * (curvature * usage - planned)

    limit = min(
        _periodic(line["speed"], position + oracle.lag_s * points_per_s),
        _periodic(line["speed"], position + (oracle.lag_s + _BRAKE_PREVIEW_S) * points_per_s),
    )
    wide = correction * clip(_CORNER_RADIUS_M * feedforward, -1.0, 1.0) * limit * limit / grip
    target = limit / math.sqrt(1 + _WIDE_GAIN * clip(wide, 0.0, _MAX_WIDE))
    error = max(target, _MIN_TARGET_SPEED) - speed
    return (
        clip(steering, -car.full_lock, car.full_lock),
        clip((error - _THROTTLE_FROM) / _THROTTLE_BAND, 0.0, 1.0),
        clip((_BRAKE_FROM - error) / _BRAKE_BAND, 0.0, 1.0),
    )


class Oracle:
    """`lag_s` is the time from a frame to the middle of the period in which its command acts."""

    def __init__(self, line: Track, cars: Records, handling: Records, lag_s: float) -> None:
        self._cars, self._handling = cars, handling
        self._record = record(index=0.0, lag_s=lag_s, spacing=line.spacing)[0]
        self._line = path_points(line)
        self._line["speed"] = speed_limits(
            self._line, line.spacing, cars[0], handling["grip"], _CORNERING_SHARE, _BRAKING_SHARE
        )

    def relocate(self, x: float, y: float) -> None:
        """Search the whole line for the car, after a reset."""
        self._record["index"] = np.argmin(np.hypot(self._line["x"] - x, self._line["y"] - y))

    def command(self, body: Record) -> Command:
        return Command(*_command(body, self._cars, self._record, self._line, self._handling))
