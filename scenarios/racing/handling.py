"""A car's steady cornering, measured on a skid pad in the simulator itself."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from simlog.scenarios.dynamics import RATE_HZ, records
from simlog.scenarios.dynamics.compiled import entry, inner
from simlog.scenarios.dynamics.equations import advance
from simlog.scenarios.dynamics.records import Record, Records
from simlog.scenarios.tracks.track import Floats
from simlog.schemas.car import Car
from simlog.schemas.channels import STANDARD_GRAVITY

SPEED_STEP = 5.0
_USES = np.linspace(0, 1, 41)
_RAMP_S = 12


@dataclass(frozen=True, eq=False)
class Handling:
    """Tables by speed, in steps of `SPEED_STEP` from rest, and by the share of `grip` in use."""

    grip: Floats
    """The most lateral acceleration, m/s^2."""
    extra_steering: Floats
    """The steering wheel's angle beyond the geometric one, rad."""
    rear_slip: Floats
    """The geometric sideslip less the true one, rad."""


@inner
def between(values: Floats, place: float) -> float:
    """Interpolated at a fractional index, and held beyond the last."""
    place = min(max(place, 0.0), len(values) - 1.000001)
    i = int(place)
    value: float = values[i] + (place - i) * (values[i + 1] - values[i])
    return value


@entry
def _wind_on(
    body: Record, wheels: Records, car: Record, curves: Floats, most: float, substeps: int
) -> Floats:
    """Rows of lateral acceleration, steering and sideslip, as the wheel turns at a held speed."""
    speed, log = body.u, np.zeros((_RAMP_S * RATE_HZ, 3))
    for step in range(len(log)):
        body.u = speed
        advance(body, wheels, car, curves, most * step / len(log), 1 / RATE_HZ, substeps)
        if body.tipped or abs(body.roll) > 0.2 or body.sideslip < -0.2:
            break
        log[step, 0], log[step, 1], log[step, 2] = body.ay, body.steering_wheel_angle, body.sideslip
    return log


def measure_handling(car: Car, mu: float = 1.0) -> Handling:
    return _measured(car.model_dump_json(), mu)


@lru_cache(maxsize=8)
def _measured(description: str, mu: float) -> Handling:
    car = Car.model_validate_json(description)
    body, ratio = car.body, car.steering.ratio
    constants, curves = records.car_record(car)[0], records.tyre_curves(car)
    grip, extra, slip = [], [], []
    for step in range(math.ceil(car.powertrain.top_speed_kph / 3.6 / SPEED_STEP) + 1):
        speed = max(step * SPEED_STEP, 12.0)  # Slower than this, the lock is the limit.
        wheels = records.wheel_records(car, speed)
        wheels["mu"] = mu
        tightest = 1.2 * mu * car.tyre.grip * STANDARD_GRAVITY / speed**2
        most = min(ratio * (body.wheelbase * tightest + 0.12 * mu), car.full_lock)
        state = records.initial_state(car, 0.0, 0.0, 0.0, speed)[0]
        log = _wind_on(state, wheels, constants, curves, most, records.stable_substeps(car))
        ay, steering, sideslip = log[: max(int(log[:, 0].argmax()), 1) + 1].T
        ay = np.maximum.accumulate(ay)
        grip.append(ay[-1])
        asked = np.minimum(_USES, 0.985) * ay[-1]
        bend = asked / speed**2
        extra.append(np.interp(asked, ay, steering) - ratio * np.arctan(body.wheelbase * bend))
        slip.append(body.wheelbase * body.front_weight * bend - np.interp(asked, ay, sideslip))
    return Handling(np.array(grip), np.array(extra), np.array(slip))
