"""The lap time of a point mass, against which the oracle's is measured."""

import math

import numpy as np

from simlog.scenarios.dynamics.records import car_record, path_points
from simlog.scenarios.racing.handling import SPEED_STEP, measure_handling
from simlog.scenarios.racing.line import speed_limits
from simlog.schemas.channels import STANDARD_GRAVITY


def driven_load(car, grip):
    """The driven wheels' share of the load, with load transfer."""
    body = car.body
    transfer = grip / STANDARD_GRAVITY * body.cg_height / body.wheelbase
    if car.powertrain.front_share == 0:
        return min((1 - body.front_weight) / (1 - transfer), 1.0)
    if car.powertrain.front_share == 1:
        return body.front_weight / (1 + transfer)
    return 1.0


def point_mass_time(line, car):
    """The flying lap time with the car's skid-pad grip, power and drag, s."""
    constants, grips = car_record(car)[0], measure_handling(car)["grip"]
    speeds = speed_limits(path_points(line), line.spacing, constants, grips, 1.0, 1.0)
    power, drag = constants["power"] / car.body.mass, constants["drag"] / car.body.mass
    share, tested = driven_load(car, grips[0]), SPEED_STEP * np.arange(len(grips))
    for i in np.roll(np.arange(len(speeds)), -speeds.argmin()):  # Forward from the slowest point.
        speed, after = speeds[i], (i + 1) % len(speeds)
        grip = np.interp(speed, tested, grips)
        tyres = share * math.sqrt(max(grip**2 - (speed**2 * line.curvature[i]) ** 2, 0.0))
        acceleration = min(tyres, car.max_acceleration, power / speed) - drag * speed**2
        speeds[after] = min(speeds[after], math.sqrt(speed**2 + 2 * acceleration * line.spacing))
    return float(np.sum(line.spacing / speeds))
