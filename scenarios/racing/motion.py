"""The racing car between two frames: its steering, its driving aids and the ground under it."""

import math

import numpy as np
from numpy.typing import NDArray

from simlog.scenarios.dynamics import RATE_HZ
from simlog.scenarios.dynamics.compiled import entry, inner
from simlog.scenarios.dynamics.equations import advance, drive_torque
from simlog.scenarios.dynamics.records import LOGGED, WHEEL_NAMES, Record, Records, record
from simlog.scenarios.dynamics.wheel import clip
from simlog.scenarios.tracks.track import Floats, Track

COLUMNS = (
    *LOGGED,
    *(f"wheel_speed_{wheel}" for wheel in WHEEL_NAMES),
    *("progress", "wheels_off"),
)
"""Of the log that `roll_on` fills."""
KERB = 1.1
"""Its width, m. It lies beyond the edge of the road, and grips as the road does."""
_BODY = len(LOGGED)
_GRASS = 0.5
_WIND_UP = math.radians(900)  # The fastest that the steering wheel turns, per second.
_STEERING_LAG = 0.04
_SLIDE = 0.08  # The sideslip beyond which stability control steps in, rad.


def points(track: Track) -> Floats:
    """Rows of x, y, the heading's cosine and sine, and curvature."""
    columns = track.x, track.y, np.cos(track.heading), np.sin(track.heading), track.curvature
    return np.column_stack(columns)


def place_record(track: Track, mu: float, substeps: int) -> Record:
    """Where the car is on the road, after the constants that `roll_on` needs."""
    return record(
        spacing=track.spacing,
        half_width=track.width / 2,
        mu=mu,
        substeps=substeps,
        **dict.fromkeys(("index", "progress", "wheels_off", "still_s"), 0.0),
    )[0]


@entry
def locate(line: Floats, index: int, x: float, y: float) -> tuple[int, float, float]:
    """The nearest point, walking from `index` and counting laps, and the way ahead and left."""
    count = len(line)
    ahead = left = 0.0
    for _ in range(count):
        point = line[index % count]
        dx, dy = x - point[0], y - point[1]
        ahead, left = dx * point[2] + dy * point[3], dy * point[2] - dx * point[3]
        if abs(ahead) < 0.5:
            break
        index += 1 if ahead > 0 else -1
    return index, ahead, left


@inner
def _spare_force(wheel: Record, use: float, least: float) -> float:
    """What a tyre can push along its heading, if its side force comes first."""
    side = math.tanh(wheel.stiffness * wheel.slip_y / wheel.peak)  # As if it only cornered.
    force: float = wheel.peak * wheel.load * math.sqrt(max(use**2 - side**2, least**2))
    return force


@inner
def _assist(
    body: Record, wheels: Records, car: Record, torques: Floats, throttle: float, brake: float
) -> None:
    """Anti-lock brakes, traction and stability control: without them no full pedal is usable."""
    spin, traction = 0.0, math.inf
    slide = (body.sideslip - clip(body.sideslip, -_SLIDE, _SLIDE)) * (body.speed > 12)
    calm = clip(1 - abs(slide) / 0.05, 0.0, 1.0)
    for i in range(4):
        wheel = wheels[i]
        rolling = wheel.spin * car.radius
        slip = (rolling - body.u) / max(abs(body.u), 5.0)
        hold = _spare_force(wheel, 0.95, 0.17) if i < 2 else _spare_force(wheel, 0.98, 0.33)
        hold *= clip(2 + 8 * slip, 0.0, 1.0)
        wheel.brake_torque = min(brake * torques[i], hold * car.radius)
        if i < 2 and slide * wheel.y > 0:  # The outer front wheel pulls a sliding car straight.
            pull = min(6 * abs(slide), 0.8) * wheel.peak * wheel.load
            wheel.brake_torque += pull * car.radius
        else:
            wheel.brake_torque *= calm
        if wheel.drive_share > 0:
            spin += wheel.drive_share * wheel.spin
            push = _spare_force(wheel, 0.98, 0.33) * clip(2 - 8 * slip, 0.0, 1.0)
            traction = min(traction, push * car.radius / wheel.drive_share)
    body.throttle = min(throttle, calm * traction / max(drive_torque(car, spin), 1.0))
    body.brake = 1.0


@entry
def roll_on(
    state: Records,
    values: Floats,
    wheels: Records,
    cars: Records,
    curves: Floats,
    torques: Floats,
    road: Floats,
    kerbs: NDArray[np.bool_],
    place: Record,
    controls: Floats,
    log: Floats,
) -> int:
    """Take a step of 10 ms for each row of `controls`, and return how many were taken.

    It stops early when all four wheels are off. `values` is `state` seen as numbers.
    """
    body, car, seconds = state[0], cars[0], 1 / RATE_HZ
    for step in range(min(len(controls), len(log))):
        wanted, throttle, brake = controls[step, 0], controls[step, 1], controls[step, 2]
        rate = clip((wanted - body.steering_wheel_angle) / _STEERING_LAG, -_WIND_UP, _WIND_UP)
        _assist(body, wheels, car, torques, throttle, brake)
        angle = body.steering_wheel_angle + rate * seconds
        advance(body, wheels, car, curves, angle, seconds, int(place.substeps))
        body.throttle, body.brake = throttle, brake

        index, ahead, left = locate(road, int(place.index), body.x, body.y)
        place.index, place.progress = index, index * place.spacing + ahead
        body.path_offset = left
        place.still_s = place.still_s + seconds if body.speed < 0.5 else 0.0
        place.wheels_off = 0
        sine, cosine = math.sin(body.yaw), math.cos(body.yaw)
        for i in range(4):
            wheel = wheels[i]
            x = body.x + cosine * wheel.x - sine * wheel.y
            y = body.y + sine * wheel.x + cosine * wheel.y
            near, _, side = locate(road, index, x, y)
            beyond = abs(side) - place.half_width
            place.wheels_off += beyond > 0
            paved = beyond < (KERB if kerbs[near % len(road)] else 0.0)
            wheel.mu = place.mu * (1.0 if paved else _GRASS)
            log[step, _BODY + i] = wheel.spin
        for i in range(_BODY):
            log[step, i] = values[i]
        log[step, _BODY + 4], log[step, _BODY + 5] = place.progress, place.wheels_off
        if place.wheels_off == 4:
            return step + 1
    return len(controls)
