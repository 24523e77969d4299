"""The racing car between two frames: its steering, its driving aids and the ground under it."""

import math

import numpy as np
from numpy.typing import NDArray

from simlog.scenarios.dynamics import RATE_HZ
from simlog.scenarios.dynamics.compiled import entry, inner
from simlog.scenarios.dynamics.equations import advance, drive_torque, steer_towards
from simlog.scenarios.dynamics.numerics import clip, offsets_from
from simlog.scenarios.dynamics.records import LOGGED, WHEEL_SPEEDS, Record, Records
from simlog.scenarios.racing.circuit import KERB_WIDTH
from simlog.scenarios.tracks.track import SPACING, Floats

COLUMNS = (*LOGGED, *WHEEL_SPEEDS, "progress", "wheels_off")
"""The columns of the log that `drive_period` fills."""
PROGRESS, _WHEELS_OFF = COLUMNS.index("progress"), COLUMNS.index("wheels_off")
_FIRST_SPEED = len(LOGGED)
_GRASS_GRIP = 0.5  # As a share of the road's.
_STEERING_LAG_S = 0.04
_STILL_SPEED = 0.5  # m/s

_MIN_SLIP_SPEED = 5.0  # m/s. The least divisor of the slip ratio.
_SLIP_GAIN = 8  # Torque fades out between slip ratios of 1/8 and 2/8.
# Shares of a tyre's peak force: the friction circle's radius, and the least left for the pedals.
_FRONT_BRAKE_SHARES, _OTHER_SHARES = (0.95, 0.17), (0.98, 0.33)
_ESC_MIN_SPEED = 12  # m/s
_ESC_SIDESLIP, _ESC_BAND = 0.08, 0.05  # rad. Beyond this sideslip, the pedals fade over the band.
_ESC_GAIN, _ESC_MAX_SHARE = 6, 0.8  # Of the outer front tyre's peak force: per rad, and at most.


@entry
def locate(line: Records, index: int, x: float, y: float) -> tuple[int, float, float]:
    """Search from `index` for the nearest point: its index, counting laps, and `offsets_from`."""
    ahead = left = 0.0
    for _ in range(len(line)):
        ahead, left = offsets_from(line[index % len(line)], x, y)
        if abs(ahead) < SPACING:
            break
        index += 1 if ahead > 0 else -1
    return index, ahead, left


@inner
def _available_force(wheel: Record, shares: tuple[float, float]) -> float:
    """The longitudinal force that the friction circle leaves beside the side force, N."""
    radius, least = shares
    side = math.tanh(wheel.cornering_stiffness * wheel.slip_y / wheel.peak_mu)  # In pure cornering.
    force: float = wheel.peak_mu * wheel.load * math.sqrt(max(radius**2 - side**2, least**2))
    return force


@inner
def _apply_aids(
    body: Record, wheels: Records, car: Record, brake_torques: Floats, throttle: float, brake: float
) -> None:
    """Anti-lock brakes, traction and stability control: without them no full pedal is usable."""
    spin, traction, excess_sideslip = 0.0, math.inf, 0.0
    if body.speed > _ESC_MIN_SPEED:
        excess_sideslip = body.sideslip - clip(body.sideslip, -_ESC_SIDESLIP, _ESC_SIDESLIP)
    pedal_share = clip(1 - abs(excess_sideslip) / _ESC_BAND, 0.0, 1.0)
    for i in range(4):
        wheel = wheels[i]
        slip = (wheel.spin * car.radius - body.u) / max(abs(body.u), _MIN_SLIP_SPEED)
        braking = _available_force(wheel, _FRONT_BRAKE_SHARES if wheel.steered else _OTHER_SHARES)
        braking *= clip(2 + _SLIP_GAIN * slip, 0.0, 1.0)
        wheel.brake_torque = min(brake * brake_torques[i], braking * car.radius)
        if wheel.steered and excess_sideslip * wheel.y > 0:  # The outer front brake stops a slide.
            share = min(_ESC_GAIN * abs(excess_sideslip), _ESC_MAX_SHARE)
            wheel.brake_torque += share * wheel.peak_mu * wheel.load * car.radius
        else:
            wheel.brake_torque *= pedal_share
        if wheel.drive_share > 0:
            spin += wheel.drive_share * wheel.spin
            driving = _available_force(wheel, _OTHER_SHARES) * clip(2 - _SLIP_GAIN * slip, 0.0, 1.0)
            traction = min(traction, driving * car.radius / wheel.drive_share)
    body.throttle = min(throttle, pedal_share * traction / max(drive_torque(car, spin), 1.0))
    body.brake = 1.0  # The pedal is already in each wheel's torque.


@entry
def drive_period(
    state: Records,
    wheels: Records,
    cars: Records,
    brake_torques: Floats,
    road: Records,
    kerbs: NDArray[np.bool_],
    on_road: Record,
    controls: Floats,
    log: Floats,
) -> int:
    """Take a step of 10 ms for each row of `controls`, and return how many were taken.

    It stops early when all four wheels are off the road.
    """
    body, state_values, car, seconds = state[0], state.view(np.float64), cars[0], 1 / RATE_HZ
    for step in range(min(len(controls), len(log))):
        steering, throttle, brake = controls[step, 0], controls[step, 1], controls[step, 2]
        _apply_aids(body, wheels, car, brake_torques, throttle, brake)
        angle = steer_towards(body, steering, _STEERING_LAG_S)
        advance(body, wheels, cars, angle, seconds, int(car.substeps))
        body.throttle, body.brake = throttle, brake

        index, ahead, body.path_offset = locate(road, int(on_road.index), body.x, body.y)
        on_road.index, on_road.progress = index, index * on_road.spacing + ahead
        on_road.still_s = on_road.still_s + seconds if body.speed < _STILL_SPEED else 0.0
        on_road.wheels_off = 0
        sin, cos = math.sin(body.yaw), math.cos(body.yaw)
        for i in range(4):
            wheel = wheels[i]
            x, y = body.x + cos * wheel.x - sin * wheel.y, body.y + sin * wheel.x + cos * wheel.y
            nearest, _, left = locate(road, index, x, y)
            past_edge = abs(left) - on_road.half_width
            on_road.wheels_off += past_edge > 0
            paved = past_edge < (KERB_WIDTH if kerbs[nearest % len(road)] else 0.0)
            wheel.mu = on_road.mu * (1.0 if paved else _GRASS_GRIP)
            log[step, _FIRST_SPEED + i] = wheel.spin
        for i in range(_FIRST_SPEED):
            log[step, i] = state_values[i]
        log[step, PROGRESS], log[step, _WHEELS_OFF] = on_road.progress, on_road.wheels_off
        if on_road.wheels_off == len(wheels):
            return step + 1
    return len(controls)
