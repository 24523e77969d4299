"""The driver models, and the loop that drives a plan and logs it."""

import math

import numpy as np
from numpy.typing import NDArray

from simlog.scenarios.dynamics import RATE_HZ
from simlog.scenarios.dynamics.compiled import entry, inner
from simlog.scenarios.dynamics.equations import advance, drive_torque
from simlog.scenarios.dynamics.records import LOGGED, Record, Records
from simlog.scenarios.dynamics.wheel import clip
from simlog.scenarios.tracks.track import Floats
from simlog.schemas.channels import STANDARD_GRAVITY

OK, LEFT_ROAD, SPUN, ROLLED_OVER = range(4)
"""Outcomes, each worse than the one before."""

_DT = 1 / RATE_HZ
_LOGGED = len(LOGGED)
_SPUN_SIDESLIP = math.radians(45)
_LOST = 25.0  # This far beyond the road's edge, the driver gives up, m.
_HAND_SPEED = math.radians(900)  # The fastest that the driver turns the wheel, rad/s.
_WANTED_SLIDE = 0.2  # The rear slip angle at which the sliding driver has let go, rad.


@inner
def _locate(body: Record, job: Record, path: Records) -> None:
    """Find the car along the path, searching from where it was."""
    count = len(path)
    index = int(job.index)
    along = 0.0
    for _ in range(8):
        point = path[index]
        dx, dy = body.x - point.x, body.y - point.y
        along = dx * point.cos + dy * point.sin
        body.path_offset = dy * point.cos - dx * point.sin - point.curvature * along * along / 2
        move = 1 if along > 0.6 * job.spacing else -1 if along < -0.6 * job.spacing else 0
        if move == 0 or not (job.closed or 0 <= index + move < count):
            break
        index += move
        job.passed += move
        index = 0 if index == count else count - 1 if index < 0 else index
    job.index = index
    job.along = along


@inner
def _ahead(job: Record, path: Records, metres: float) -> Record:
    """The path's point nearest to that far ahead of the car."""
    index = int(job.index + (job.along + metres) / job.spacing + 0.5)
    if not 0 <= index < len(path):
        index = index % len(path) if job.closed else 0 if index < 0 else len(path) - 1
    return path[index]


@inner
def _follow(body: Record, wheels: Records, car: Record, job: Record, path: Records) -> float:
    """The next steering wheel angle along the path. The sliding driver works the handbrake too."""
    speed = body.speed if body.speed > 3 else 3.0
    friction = wheels[0].mu * car.grip
    grip = friction * (STANDARD_GRAVITY + car.downforce * speed * speed / car.mass)
    lag = 0.03 + speed / (car.cornering_stiffness * STANDARD_GRAVITY)  # Of hands and tyres.
    here, soon = path[int(job.index)], _ahead(job, path, lag * speed)

    # Ask for the lateral acceleration of the path just ahead, plus a damped spring towards it.
    course = body.yaw + body.sideslip - here.heading - here.curvature * job.along
    drift = speed * math.sin(course)
    frequency = clip(speed / 4, 0.0, 2.2)
    approach = clip(frequency / 1.8 * body.path_offset, -0.5 * grip, 0.5 * grip)
    cornering = soon.curvature * speed * speed
    wanted = clip(cornering - 1.8 * frequency * (drift + approach), -grip, grip)
    steer = (car.wheelbase / (speed * speed) + car.understeer) * wanted
    steer += 0.2 * (wanted / speed - body.yaw_rate)

    # Steer into a slide, once the rear tyres are over halfway to their peak.
    peak_slip = 2.5 * friction / car.cornering_stiffness
    rear = (body.v + wheels[2].x * body.yaw_rate) / speed
    steer += 0.8 * (rear - clip(rear, -0.5 * peak_slip, 0.5 * peak_slip))
    if body.speed > 3:  # Past their own peak, the front tyres give nothing for more lock.
        front = math.atan2(body.v + wheels[0].x * body.yaw_rate, body.u if body.u > 3 else 3.0)
        steer = clip(steer, front - 1.2 * peak_slip, front + 1.2 * peak_slip)

    pull = 0.0
    if job.sliding and speed > 6 and speed > 0.8 * job.target and abs(cornering) > 0.3 * grip:
        inward = 1.0 if cornering > 0 else -1.0
        turned_in = inward * body.yaw_rate * speed > 0.15 * grip
        has_room = abs(body.path_offset + 0.7 * drift) < 0.5 * job.half_width
        # The slide as it will be in 0.4 s, so that the lever is let go in time.
        slide = -inward * (rear + 0.4 * (body.ay / speed - body.yaw_rate))
        if turned_in and has_room:
            locking = friction * wheels[2].static_load * car.radius
            pull = (_WANTED_SLIDE - slide) / 0.12 * locking / (wheels[2].handbrake_torque + 1e-9)
    body.handbrake += clip(clip(pull, 0.0, 1.0) - body.handbrake, -10 * _DT, 5 * _DT)

    angle: float = body.steering_wheel_angle
    rate = (steer * car.steering_ratio - angle) / 0.05
    return angle + _DT * clip(rate, -_HAND_SPEED, _HAND_SPEED)


@inner
def _pedals(body: Record, wheels: Records, car: Record, wanted: float) -> None:
    """Press a pedal for the acceleration `wanted`, short of spinning or locking a wheel."""
    resistance = car.drag * body.u * body.u + car.rolling_resistance * car.mass * STANDARD_GRAVITY
    inertia = car.mass + 4 * car.wheel_inertia / (car.radius * car.radius)
    torque = (inertia * wanted + resistance) * car.radius
    spin = brakes = 0.0
    most_drive, most_brake = 1e9, 1.0
    for i in range(4):
        wheel = wheels[i]
        spin += wheel.drive_share * wheel.spin
        brakes += wheel.brake_torque
        limit = wheel.peak * wheel.load
        spare = 0.9 * limit * limit - wheel.side_force * wheel.side_force
        least = 0.2 * limit * limit
        spare = car.radius * math.sqrt(spare if spare > least else least)
        # Ease off if the wheel slips past its peak all the same.
        spare *= clip(2 - abs(wheel.slip_x) * car.slip_stiffness / (2.5 * wheel.peak), 0.2, 1.0)
        if spare < most_drive * wheel.drive_share:
            most_drive = spare / wheel.drive_share
        if spare < most_brake * wheel.brake_torque:
            most_brake = spare / wheel.brake_torque
    throttle = clip(clip(torque, 0.0, most_drive) / (drive_torque(car, spin) + 1e-9), 0.0, 1.0)
    brake = clip(-torque / brakes, 0.0, most_brake)
    # A foot takes about a tenth of a second, and then leaves the pedal altogether.
    throttle += (body.throttle - throttle) * (1 - _DT / 0.1)
    brake += (body.brake - brake) * (1 - _DT / 0.1)
    body.throttle = throttle if throttle > 1e-4 else 0.0
    body.brake = brake if brake > 1e-4 else 0.0


@entry
def drive(
    state: Records,
    numbers: Floats,
    wheels: Records,
    car: Record,
    curves: Floats,
    job: Record,
    path: Records,
    steering: Floats,
    friction: Floats,
    log: NDArray[np.float32],
    fine_log: Floats,
) -> int:
    """Drive until `job.done` or until the logs are full, and return the number of rows logged.

    `numbers` is `state` seen as plain numbers. Either `path` or `steering`, which has an angle
    for each row, is empty. `friction` has rows of a distance and the friction from there on.
    """
    body = state[0]
    for row in range(log.shape[1]):
        time = job.row * _DT
        progress = body.distance
        if len(path):
            _locate(body, job, path)
            progress = job.passed * job.spacing + job.along
        for i in range(4):
            for change in range(len(friction)):
                if progress + wheels[i].x >= friction[change, 0]:
                    wheels[i].mu = friction[change, 1]

        for column in range(_LOGGED):
            log[column, row] = numbers[column]
        for i in range(4):
            log[_LOGGED + i, row] = wheels[i].spin
            log[_LOGGED + 4 + i, row] = wheels[i].load
        fine_log[0, row], fine_log[1, row] = body.x, body.y
        fine_log[2, row], fine_log[3, row] = wheels[0].mu, progress

        outcome = OK
        if body.tipped:
            outcome = ROLLED_OVER
        elif abs(body.sideslip) > _SPUN_SIDESLIP and body.speed > 2:
            outcome = SPUN
        elif abs(body.path_offset) > job.half_width:
            outcome = LEFT_ROAD
        if outcome > job.outcome:
            if job.outcome == OK:
                job.outcome_time = time
            job.outcome = outcome
        if job.outcome == SPUN or abs(body.path_offset) > job.half_width + _LOST:
            job.stopping += _DT
        job.row += 1
        if (
            outcome == ROLLED_OVER
            or (job.stopping > 0 and (body.speed < 0.05 or job.stopping > 30))
            or (progress >= job.length if len(path) else job.row >= len(steering))
        ):
            job.done = 1
            return row + 1

        angle = body.steering_wheel_angle
        if job.stopping > 0:  # Both feet in, and hold the wheel.
            body.throttle = body.handbrake = 0.0
            body.brake = clip(body.brake + 5 * _DT, 0.0, 1.0)
        else:
            # The target rises at the plan's rate, and is capped by the corners ahead.
            ceiling, wanted = job.speed, 0.0
            if len(path):
                angle = _follow(body, wheels, car, job, path)
                point = _ahead(job, path, 0.15 * body.speed)
                ceiling, wanted = point.speed, point.acceleration
            else:
                angle = steering[int(job.row)]
            job.target += job.acceleration * _DT
            if job.target < ceiling:
                wanted = job.acceleration
            else:
                job.target = ceiling
            error = job.target - body.speed
            if abs(error) < 0.5 and wanted == 0:
                job.trim = clip(job.trim + error * _DT, -1.0, 2.0)
            wanted += 2 * error + job.trim
            _pedals(body, wheels, car, wanted)
            if time >= job.coast_from:
                body.throttle = body.brake = 0.0
        advance(body, wheels, car, curves, angle, _DT, int(job.substeps))
    return int(log.shape[1])
