"""A car and its state as the numpy records that compiled code reads."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.scenarios.dynamics import RATE_HZ
from simlog.scenarios.tracks.track import Floats
from simlog.schemas.car import Car
from simlog.schemas.channels import STANDARD_GRAVITY
from simlog.schemas.errors import SimlogError

Records = NDArray[np.void]
Record = Any
"""One element of `Records`."""

WHEEL_NAMES = ("fl", "fr", "rl", "rr")
AIR_DENSITY = 1.2
BUMP_STOP = 10.0
"""Its rate, as a multiple of the spring's."""
MAX_SUBSTEPS = 200
CURVE_STEPS = 1024
CURVE_KNEE = 3.0

LOGGED = (
    *("x", "y", "z", "roll", "pitch", "yaw", "vx", "vy", "vz", "speed", "sideslip"),
    *("ax", "ay", "az", "roll_rate", "pitch_rate", "yaw_rate"),
    *("steering_wheel_angle", "road_wheel_angle", "throttle", "brake", "handbrake"),
    *("distance", "path_offset", "imu_ax", "imu_ay", "imu_az"),
)
"""The leading fields of the body's state. Velocities and accelerations are in the car's axes."""
STATE = np.dtype(
    [
        (name, "f8")
        # u, v and w are the velocity along the heading, to its left and up, level with the road.
        for name in (*LOGGED, "u", "v", "w", "tipped")
    ]
)
_WHEEL_STATE = (
    *("angle", "travel", "slip_x", "slip_y", "side_force"),
    # What one stage of a step hands to the next.
    *("sine", "cosine", "stiffness", "nx", "ny", "nz", "px", "py", "vx", "vy"),
    *("push", "along", "side"),
)


def record(**values: float) -> Records:
    """An array of one record with these fields."""
    return np.array([tuple(values.values())], [(name, "f8") for name in values])


def magic_formula(slip: Floats, shape: float, curvature: float) -> Floats:
    """Force as a share of its peak, against slip scaled so that the slope at zero is 1."""
    scaled = slip / shape
    return np.sin(shape * np.arctan(scaled - curvature * (scaled - np.arctan(scaled))))


@lru_cache(maxsize=32)
def _curve(shape: float, curvature: float) -> Floats:
    """The Magic Formula divided by slip, at even steps of slip / (slip + CURVE_KNEE).

    Looking it up is several times quicker than a sine and two arctangents, and within 1e-4.
    """
    share = np.arange(1, CURVE_STEPS) / CURVE_STEPS
    slip = CURVE_KNEE * share / (1 - share)
    return np.concatenate([[1.0], magic_formula(slip, shape, curvature) / slip, [0.0, 0.0]])


def tyre_curves(car: Car) -> Floats:
    """Rows of the longitudinal and the lateral curve."""
    tyre = car.tyre
    along = _curve(tyre.longitudinal_shape, tyre.longitudinal_curvature)
    return np.column_stack([along, _curve(tyre.lateral_shape, tyre.lateral_curvature)])


def _spin_frequency(car: Car) -> float:
    """Of the most loaded wheel, twisting against its tyre, rad/s."""
    tyre = car.tyre
    downforce = (
        AIR_DENSITY / 8 * car.body.downforce_area * (car.powertrain.top_speed_kph / 3.6) ** 2
    )
    load = max(load for _, load in car.axles) + max(downforce, 0.0)
    stiffness = tyre.slip_stiffness * load / tyre.longitudinal_relaxation
    return tyre.radius * math.sqrt(stiffness / tyre.inertia)


def stable_substeps(car: Car) -> int:
    """Integration steps in each logged step: four, or more if this car is too stiff for that."""
    body = car.body
    reach = max(body.front_weight, 1 - body.front_weight) * body.wheelbase
    # The least mass that a wheel's spring and damper can be said to push against.
    mass = 0.25 * min(
        body.mass,
        body.roll_inertia / (max(car.front.track, car.rear.track) / 2) ** 2,
        body.pitch_inertia / reach**2,
    )
    rates = [_spin_frequency(car) / 0.5]
    for axle, _ in car.axles:
        stiffest = (1 + BUMP_STOP) * axle.spring + 2 * axle.anti_roll / axle.track**2
        rates += [2 * math.sqrt(stiffest / mass), 4 * axle.damper / mass]
    if max(rates) > MAX_SUBSTEPS * RATE_HZ:
        raise SimlogError(
            f"this car is too stiff for its inertias: it needs steps of {1e6 / max(rates):.2g} µs.",
            "Check the units of its springs (N/m), dampers (N s/m) and inertias (kg m^2).",
        )
    return max(4, math.ceil(max(rates) / RATE_HZ))


def car_record(car: Car) -> Records:
    body, tyre = car.body, car.tyre
    return record(
        mass=body.mass,
        roll_inertia=body.roll_inertia,
        pitch_inertia=body.pitch_inertia,
        yaw_inertia=body.yaw_inertia,
        cg_height=body.cg_height,
        wheelbase=body.wheelbase,
        drag=AIR_DENSITY / 2 * body.drag_area,
        downforce=AIR_DENSITY / 2 * body.downforce_area,
        tipping_angle=math.atan((car.front.track + car.rear.track) / 4 / body.cg_height),
        understeer=max(car.understeer_gradient, 0.0),
        steering_ratio=car.steering.ratio,
        full_lock=car.full_lock,
        power=car.powertrain.power_kw * 1000,
        torque=car.powertrain.torque,
        top_spin=car.powertrain.top_speed_kph / 3.6 / tyre.radius,
        radius=tyre.radius,
        wheel_inertia=tyre.inertia,
        grip=tyre.grip,
        load_sensitivity=tyre.load_sensitivity,
        cornering_stiffness=tyre.cornering_stiffness,
        stiffest_squared=tyre.stiffest_load**2,
        slip_stiffness=tyre.slip_stiffness,
        lateral_relaxation=tyre.lateral_relaxation,
        longitudinal_relaxation=tyre.longitudinal_relaxation,
        tread_damping=0.6 / _spin_frequency(car),
        rolling_resistance=tyre.rolling_resistance,
        imu_x=car.imu.x,
        imu_y=car.imu.y,
        imu_z=car.imu.z,
    )


def wheel_records(car: Car, speed: float) -> Records:
    """The four wheels, each with its constants and then its state, rolling at `speed`."""
    body, wheels = car.body, []
    unsprung = body.unsprung_mass / body.mass
    for front, (axle, load) in zip((True, False), car.axles, strict=True):
        # The unsprung mass leans on the tyres without passing the springs, as the links' share
        # of the side force does. Together they act as one higher roll centre.
        link_height = unsprung * car.tyre.radius + (1 - unsprung) * axle.roll_centre
        drive, brake = car.powertrain.front_share, car.brakes.front_share
        wheels += [
            record(
                x=body.wheelbase * (front - body.front_weight),
                y=side * axle.track / 2,
                scrub=side * link_height / (axle.track / 2),
                static_load=load,
                per_nominal_load=1 / axle.tyre_load,
                spring=axle.spring,
                damper=axle.damper,
                bar=axle.anti_roll / axle.track**2,
                bump_travel=axle.bump_travel,
                steered=front,
                ackermann=front * side * car.steering.ackermann * axle.track / 2 / body.wheelbase,
                compliance=math.radians(axle.compliance_deg_per_kn) / 1000,
                drive_share=(drive if front else 1 - drive) / 2,
                brake_torque=car.brakes.torque * (brake if front else 1 - brake) / 2,
                handbrake_torque=0.0 if front else car.brakes.handbrake_torque / 2,
                mu=1.0,
                spin=speed / car.tyre.radius,
                load=load,
                peak=car.tyre.grip,
                **dict.fromkeys(_WHEEL_STATE, 0.0),
            )
            for side in (1, -1)
        ]
    return np.array([wheel[0].item() for wheel in wheels], wheels[0].dtype)


def initial_state(car: Car, x: float, y: float, yaw: float, speed: float) -> Records:
    state = np.zeros(1, STATE)
    for name, value in {"x": x, "y": y, "z": car.body.cg_height, "yaw": yaw}.items():
        state[name] = value
    state["u"] = state["vx"] = state["speed"] = speed
    state["imu_az"] = STANDARD_GRAVITY
    return state
