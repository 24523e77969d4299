"""The equations of motion: a rigid body on four sprung, spinning wheels with Magic Formula tyres.

Forces and velocities are taken in the level frame, which turns with the car's heading and stays
parallel to the road. No angle is assumed small, so the car can slide sideways and tip over.
"""

import math

from simlog.scenarios.dynamics.compiled import entry, inner
from simlog.scenarios.dynamics.records import Record, Records
from simlog.scenarios.dynamics.wheel import (
    aim,
    clip,
    relax,
    saturate,
    sin_cos,
    suspension_force,
    turn,
)
from simlog.scenarios.tracks.track import Floats
from simlog.schemas.channels import STANDARD_GRAVITY


@inner
def drive_torque(car: Record, spin: float) -> float:
    """At full throttle, for the driven wheels' mean speed."""
    torque: float = car.power / spin if spin * car.torque > car.power else car.torque
    return torque * clip(50 * (1.05 - spin / car.top_spin), 0.0, 1.0)


@entry
def advance(
    body: Record,
    wheels: Records,
    car: Record,
    curves: Floats,
    steering_wheel_angle: float,
    seconds: float,
    steps: int,
) -> None:
    """Move on by `seconds`, in `steps` steps of the semi-implicit Euler method.

    The pedals are read from `body` and each wheel's friction from `wheels`. The steering wheel
    moves evenly from where it is to `steering_wheel_angle`.
    """
    if body.tipped:
        return
    h = seconds / steps
    angle = clip(steering_wheel_angle, -car.full_lock, car.full_lock)
    wind = (angle - body.steering_wheel_angle) / steps
    sin_yaw, cos_yaw = math.sin(body.yaw), math.cos(body.yaw)
    sr, cr = sin_cos(body.roll)
    sp, cp = sin_cos(body.pitch)
    p, q, r = body.roll_rate, body.pitch_rate, body.yaw_rate
    ax = ay = az = dp = dq = dr = 0.0

    for _ in range(steps):
        body.steering_wheel_angle += wind
        steer = body.steering_wheel_angle / car.steering_ratio
        # The body's y and z axes in the level frame. Its x axis is (cp, 0, -sp).
        yx, yy, yz = sp * sr, cr, cp * sr
        zx, zy, zz = sp * cr, -sr, cp * cr
        omega_x, omega_y = cp * p + yx * q + zx * r, yy * q + zy * r
        omega_z = yz * q + zz * r - sp * p

        driven_spin = 0.0
        for i in range(4):
            wheel = wheels[i]
            aim(wheel, car, steer)
            driven_spin += wheel.drive_share * wheel.spin
            # A wheel travels along (0, scrub, 1) in the body, as far as keeps it on the road.
            wheel.nx, wheel.ny = zx + yx * wheel.scrub, zy + yy * wheel.scrub
            wheel.nz = clip(zz + yz * wheel.scrub, 0.1, 10.0)
            wheel.travel = (sp * wheel.x - yz * wheel.y + zz * car.cg_height - body.z) / wheel.nz
        for i in range(4):
            # The contact patch's place from the centre of gravity, and its velocity.
            wheel = wheels[i]
            wheel.px = cp * wheel.x + yx * wheel.y - zx * car.cg_height + wheel.nx * wheel.travel
            wheel.py = yy * wheel.y - zy * car.cg_height + wheel.ny * wheel.travel
            rate = (omega_y * wheel.px - omega_x * wheel.py - body.w) / wheel.nz
            wheel.vx = body.u - omega_y * body.z - omega_z * wheel.py + wheel.nx * rate
            wheel.vy = body.v + omega_z * wheel.px + omega_x * body.z + wheel.ny * rate
            wheel.push = suspension_force(wheel, wheels[i ^ 1].travel, rate)
        for i in range(4):
            relax(wheels[i], car, h)
        for i in range(4):
            saturate(wheels[i], curves)

        torque = body.throttle * drive_torque(car, driven_spin)
        fx = fy = fz = mx = my = mz = 0.0
        for i in range(4):
            wheel = wheels[i]
            pull_x = wheel.cosine * wheel.along - wheel.sine * wheel.side
            pull_y = wheel.sine * wheel.along + wheel.cosine * wheel.side
            # The spring carries the part of the road's force that lies along the wheel's travel.
            load = wheel.push / clip(wheel.nx * pull_x + wheel.ny * pull_y + wheel.nz, 0.3, 10.0)
            wheel.load, wheel.side_force = load, wheel.side * load
            fx += pull_x * load
            fy += pull_y * load
            fz += load
            mx += wheel.py * load
            my -= wheel.px * load
            mz += (wheel.px * pull_y - wheel.py * pull_x) * load
            turn(wheel, body, car, torque, h / car.wheel_inertia)
        mx += body.z * fy
        my -= body.z * fx

        air = math.sqrt(body.u * body.u + body.v * body.v)
        fx -= car.drag * air * body.u
        fy -= car.drag * air * body.v
        fz -= car.downforce * body.u * body.u
        ax, ay, az = fx / car.mass, fy / car.mass, fz / car.mass - STANDARD_GRAVITY
        ix, iy, iz = car.roll_inertia, car.pitch_inertia, car.yaw_inertia
        dp = (cp * mx - sp * mz + (iy - iz) * q * r) * (1 / ix)
        dq = (yx * mx + yy * my + yz * mz + (iz - ix) * r * p) * (1 / iy)
        dr = (zx * mx + zy * my + zz * mz + (ix - iy) * p * q) * (1 / iz)
        p, q, r = p + h * dp, q + h * dq, r + h * dr

        swing = (q * sr + r * cr) * (h / cp)
        sine, cosine = swing * (1 - swing * swing * (1 / 6)), 1 - swing * swing / 2
        u, v = body.u + h * ax, body.v + h * ay
        body.w += h * az
        body.x += h * (u * cos_yaw - v * sin_yaw)
        body.y += h * (u * sin_yaw + v * cos_yaw)
        body.z += h * body.w
        body.u, body.v = u * cosine + v * sine, v * cosine - u * sine
        sin_yaw, cos_yaw = sin_yaw * cosine + cos_yaw * sine, cos_yaw * cosine - sin_yaw * sine
        body.distance += h * air
        body.yaw += swing
        body.roll += h * p + swing * sp
        body.pitch += h * (q * cr - r * sr)
        sr, cr = sin_cos(body.roll)
        sp, cp = sin_cos(body.pitch)
        if not (abs(body.roll) < car.tipping_angle and abs(body.pitch) < 1.0):
            body.tipped = 1  # The centre of gravity has passed over the wheels.
            break

    # What is logged, in the car's axes.
    body.roll_rate, body.pitch_rate, body.yaw_rate = p, q, r
    up = sp * body.u + cp * body.w
    body.vx = cp * body.u - sp * body.w
    body.vy, body.vz = cr * body.v + sr * up, cr * up - sr * body.v
    body.speed = math.sqrt(body.u * body.u + body.v * body.v)
    body.sideslip = math.atan2(body.vy, body.vx) if body.speed > 0.5 else 0.0
    up = sp * ax + cp * az
    body.ax, body.ay, body.az = cp * ax - sp * az, cr * ay + sr * up, cr * up - sr * ay
    body.road_wheel_angle = (wheels[0].angle + wheels[1].angle) / 2

    # The IMU feels a - g + alpha x d + omega x (omega x d) at its place d.
    x, y, z = car.imu_x, car.imu_y, car.imu_z
    vx, vy, vz = q * z - r * y, r * x - p * z, p * y - q * x
    body.imu_ax = body.ax - STANDARD_GRAVITY * sp + dq * z - dr * y + q * vz - r * vy
    body.imu_ay = body.ay + STANDARD_GRAVITY * cp * sr + dr * x - dp * z + r * vx - p * vz
    body.imu_az = body.az + STANDARD_GRAVITY * cp * cr + dp * y - dq * x + p * vy - q * vx
