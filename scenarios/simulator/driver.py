"""The driver models, and the loop that drives a plan and logs it."""

import math

import numpy as np
from numpy.typing import NDArray

from simlog.scenarios.simulator import RATE_HZ
from simlog.scenarios.simulator.compiled import entry, inner
from simlog.scenarios.simulator.dynamics import advance, clip, drive_torque, tipped_over
from simlog.scenarios.simulator.records import LOGGED, Record, Records
from simlog.scenarios.tracks import Floats
from simlog.schemas.channels import STANDARD_GRAVITY

OK, LEFT_ROAD, SPUN, ROLLED_OVER = range(4)
"""Outcomes, each worse than the one before."""

_DT = 1 / RATE_HZ
_LOGGED = len(LOGGED)
_SPUN_SIDESLIP = math.radians(45)
_LOST = 25.0  # This far beyond the road's edge, the driver gives up, m.
_HAND_SPEED = math.radians(900)  # The fastest that the driver turns the wheel, rad/s.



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
    """The steering wheel angle that follows the path. The sliding driver pulls the handbrake too."""
    speed = body.speed if body.speed > 3 else 3.0
    grip = wheels[0].mu * car.grip * (STANDARD_GRAVITY + car.downforce * speed * speed / car.mass)
    here, soon = path[int(job.index)], _ahead(job, path, job.k_prev * speed + job.k_prev0)

    # Ask for the lateral acceleration of the path just ahead, plus what returns the car to it.
    course = body.yaw + body.sideslip - here.heading - here.curvature * job.along
    drift = speed * math.sin(course)
    eager = clip(speed / 4, 0.0, job.k_w)
    back = clip(eager / 1.8 * body.path_offset, -0.5 * grip, 0.5 * grip)
    wanted = soon.curvature * speed * speed - 1.8 * eager * (drift + back)
    wanted = clip(wanted, -job.k_lim * grip, job.k_lim * grip)
    steer = (car.wheelbase / (speed * speed) + car.understeer) * wanted
    steer += job.k_r * (wanted / speed - body.yaw_rate)

    # Steer into a slide, by as much as the rear tyres are past what holds them.
    peak_slip = 2.5 * wheels[0].mu * car.grip / car.cornering_stiffness
    rear = (body.v + wheels[2].x * body.yaw_rate) / speed
    steer += job.k_c * (rear - clip(rear, -job.k_c0 * peak_slip, job.k_c0 * peak_slip))
    # Past their peak, the front tyres give nothing for more lock.
    front = math.atan2(body.v + wheels[0].x * body.yaw_rate, body.u if body.u > 3 else 3.0)
    if body.speed > 3:
        steer = clip(steer, front - job.k_f * peak_slip, front + job.k_f * peak_slip)

    pull = 0.0
    if job.sliding and body.speed > 6:
        inward = 1.0 if soon.curvature > 0 else -1.0
        cornering = inward * soon.curvature * speed * speed > job.s_min * grip
        # The slide as it will be in a moment, so that the lever is let go in time.
        slide = -inward * (rear + job.s_t * (body.ay / speed - body.yaw_rate))
        in_line = abs(body.path_offset + 0.7 * drift) < job.s_room * job.half_width
        turning = inward * body.yaw_rate * speed > 0.15 * grip
        if cornering and in_line and turning and body.speed > job.s_v * job.target:
            pull = 1.0 if slide < job.s_beta else 0.0
    body.handbrake += clip(pull - body.handbrake, -10 * _DT, 10 * _DT)

    move = (steer * car.steering_ratio - body.steering_wheel_angle) * (_DT / 0.05)
    return body.steering_wheel_angle + clip(move, -_HAND_SPEED * _DT, _HAND_SPEED * _DT)  # type: ignore[no-any-return]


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
        if tipped_over(body, car):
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
