"""The equations of motion: a rigid body on four sprung, spinning wheels with Magic Formula tyres.

Forces and velocities are taken in the level frame, which turns with the car's heading and stays
parallel to the road. No angle is assumed small, so the car can slide sideways and tip over.
"""

import math

from simlog.scenarios.simulator.compiled import entry, inner
from simlog.scenarios.simulator.records import CURVE_KNEE, CURVE_STEPS, Record, Records
from simlog.scenarios.tracks import Floats
from simlog.schemas.channels import STANDARD_GRAVITY

_BUMP_STOP = 10.0  # Its rate, as a multiple of the spring's.
_CRAWL = 3.0  # Below this speed a tyre acts more and more as a damped spring, m/s.


@inner
def clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@inner
def _sin_cos(angle: float) -> tuple[float, float]:
    """By series, within 1e-6 up to 80 degrees, which no road wheel or upright body passes."""
    a = angle * angle
    sine = 1 + a * (-1 / 6 + a * (1 / 120 + a * (-1 / 5040 + a * (1 / 362880 - a / 39916800))))
    cosine = -1 / 2 + a * (1 / 24 + a * (-1 / 720 + a * (1 / 40320 - a * (1 / 3628800))))
    return angle * sine, 1 + a * cosine


@inner
def drive_torque(car: Record, spin: float) -> float:
    """At full throttle, for the driven wheels' mean speed."""
    torque = car.power / spin if spin * car.torque > car.power else car.torque
    return torque * clip(50 * (1.05 - spin / car.top_spin), 0.0, 1.0)  # type: ignore[no-any-return]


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
    h = seconds / steps
    turn = (clip(steering_wheel_angle, -car.full_lock, car.full_lock) - body.steering_wheel_angle)
    turn /= steps
    per_length_x, per_length_y = 1 / car.longitudinal_relaxation, 1 / car.lateral_relaxation
    spin_per_torque = h / car.wheel_inertia
    sin_yaw, cos_yaw = math.sin(body.yaw), math.cos(body.yaw)
    sr, cr = _sin_cos(body.roll)
    sp, cp = _sin_cos(body.pitch)
    p, q, r = body.roll_rate, body.pitch_rate, body.yaw_rate
    ax = ay = az = dp = dq = dr = 0.0

    for _ in range(steps):
        body.steering_wheel_angle += turn
        steer = body.steering_wheel_angle / car.steering_ratio
        # The body's y and z axes in the level frame. Its x axis is (cp, 0, -sp).
        yx, yy, yz = sp * sr, cr, cp * sr
        zx, zy, zz = sp * cr, -sr, cp * cr
        omega_x, omega_y, omega_z = cp * p + yx * q + zx * r, yy * q + zy * r, yz * q + zz * r - sp * p

        driven_spin = 0.0
        for i in range(4):
            wheel = wheels[i]
            driven_spin += wheel.drive_share * wheel.spin
            # A wheel travels along (0, scrub, 1) in the body, as far as keeps it on the road.
            height = body.z - sp * wheel.x + yz * wheel.y - zz * car.cg_height
            upright = zz + yz * wheel.scrub
            wheel.travel = -height / (upright if upright > 0.1 else 0.1)
        torque = body.throttle * drive_torque(car, driven_spin)

        air = math.sqrt(body.u * body.u + body.v * body.v)
        fx, fy = -car.drag * air * body.u, -car.drag * air * body.v
        fz = -car.downforce * body.u * body.u
        mx = my = mz = 0.0
        for i in range(4):
            wheel, other = wheels[i], wheels[i ^ 1]
            nx, ny, nz = zx + yx * wheel.scrub, zy + yy * wheel.scrub, zz + yz * wheel.scrub
            px = cp * wheel.x + yx * wheel.y - zx * car.cg_height + nx * wheel.travel
            py = yy * wheel.y - zy * car.cg_height + ny * wheel.travel
            pz = -body.z
            rate = (omega_y * px - omega_x * py - body.w) / (nz if nz > 0.1 else 0.1)
            vx = body.u + omega_y * pz - omega_z * py + nx * rate
            vy = body.v + omega_z * px - omega_x * pz + ny * rate

            # Suspension. A lifted wheel hangs where its spring and the bar balance.
            across = other.travel
            if across * (wheel.spring + wheel.bar) < wheel.bar * wheel.travel - wheel.static_load:
                across = (wheel.bar * wheel.travel - wheel.static_load) / (wheel.spring + wheel.bar)
            push = wheel.static_load + wheel.spring * wheel.travel
            push += wheel.bar * (wheel.travel - across)
            if wheel.travel > wheel.bump_travel:
                push += _BUMP_STOP * wheel.spring * (wheel.travel - wheel.bump_travel)
            if push > 0:
                push += wheel.damper * rate

            # Slip lags behind the tread's sliding by the relaxation length.
            wheel.angle = (wheel.steered + wheel.ackermann * steer) * steer
            wheel.angle -= wheel.compliance * wheel.side_force
            sine, cosine = _sin_cos(wheel.angle)
            rolling = cosine * vx + sine * vy
            slide_x, slide_y = wheel.spin * car.radius - rolling, sine * vx - cosine * vy
            release = abs(rolling)
            damping_y = 0.0
            if release < _CRAWL:
                damping_y = 0.04 * (1 - release / _CRAWL)
                # A tyre that slides without rolling must not wind up past its grip.
                slide = math.sqrt(slide_x * slide_x + slide_y * slide_y)
                sliding = slide / (2 * wheel.peak / car.cornering_stiffness + slide / _CRAWL)
                release = sliding if sliding > release else release
            grow_x = (slide_x - release * wheel.slip_x) * per_length_x
            grow_y = (slide_y - release * wheel.slip_y) * per_length_y
            grow_x /= 1 + h * release * per_length_x
            grow_y /= 1 + h * release * per_length_y
            wheel.slip_x += h * grow_x
            wheel.slip_y += h * grow_y

            # Combined slip: both slips are scaled by stiffness over grip, and act as one vector.
            load = wheel.load * wheel.per_nominal_load
            peak = wheel.mu * car.grip * clip(1 - car.load_sensitivity * (load - 1), 0.5, 2.0)
            falloff = (car.stiffest_squared + 1) / (car.stiffest_squared + load * load)
            linear_x = car.slip_stiffness * (wheel.slip_x + car.tread_damping * grow_x)
            linear_y = car.cornering_stiffness * falloff * (wheel.slip_y + damping_y * grow_y)
            linear = math.sqrt(linear_x * linear_x + linear_y * linear_y)
            place = CURVE_STEPS * linear / (linear + CURVE_KNEE * peak)
            row = int(place) if 0 <= place < CURVE_STEPS else CURVE_STEPS
            part = place - row
            along = linear_x * (curves[row, 0] + part * (curves[row + 1, 0] - curves[row, 0]))
            side = linear_y * (curves[row, 1] + part * (curves[row + 1, 1] - curves[row, 1]))
            pull_x, pull_y = cosine * along - sine * side, sine * along + cosine * side

            # The spring carries the part of the road's force that lies along the wheel's travel.
            leverage = nx * pull_x + ny * pull_y + nz
            load = push / (leverage if leverage > 0.3 else 0.3) if push > 0 else 0.0
            wheel.load, wheel.side_force, wheel.peak = load, side * load, peak
            fx += pull_x * load
            fy += pull_y * load
            fz += load
            mx += (py - pz * pull_y) * load
            my += (pz * pull_x - px) * load
            mz += (px * pull_y - py * pull_x) * load

            # Brakes and rolling resistance are dry friction: they stop a wheel and never turn it.
            spin = wheel.spin + spin_per_torque * (
                torque * wheel.drive_share - along * load * car.radius
            )
            hold = spin_per_torque * (
                body.brake * wheel.brake_torque
                + body.handbrake * wheel.handbrake_torque
                + car.rolling_resistance * load * car.radius
            )
            wheel.spin = spin - clip(spin, -hold, hold)

        ax, ay, az = fx / car.mass, fy / car.mass, fz / car.mass - STANDARD_GRAVITY
        ix, iy, iz = car.roll_inertia, car.pitch_inertia, car.yaw_inertia
        dp = (cp * mx - sp * mz + (iy - iz) * q * r) / ix
        dq = (yx * mx + yy * my + yz * mz + (iz - ix) * r * p) / iy
        dr = (zx * mx + zy * my + zz * mz + (ix - iy) * p * q) / iz
        p, q, r = p + h * dp, q + h * dq, r + h * dr

        swing = h * (q * sr + r * cr) / cp
        sine, cosine = swing * (1 - swing * swing / 6), 1 - swing * swing / 2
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
        sr, cr = _sin_cos(body.roll)
        sp, cp = _sin_cos(body.pitch)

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


@inner
def tipped_over(body: Record, car: Record) -> bool:
    """Whether the centre of gravity has passed over the wheels, from where there is no return."""
    return not (abs(body.roll) < car.tipping_angle and abs(body.pitch) < 1.0)
