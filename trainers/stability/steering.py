"""How much steering a car needs in a gentle bend, and whether other driving needs more.

On linear tyres the steering is linear in the curvature, ay and the yaw acceleration.
"""

from typing import Any

import numpy as np

from simlog.logger.compiling import traceable
from simlog.logger.signals.fields import Floats
from simlog.trainers.stability.drives import (
    AY,
    MIN_SPEED,
    STEERING,
    VX,
    YAW_RATE,
    Drives,
    six_sensors,
)

GRADIENTS = 5
_GENTLE_AY = 4.0  # m/s^2. A row counts half here, and hardly at all in much harder cornering.
_SMOOTHING_S = 0.25
_REWEIGHTINGS, _SMALL_ERROR = 20, 0.01  # The last is a share of the steering's RMS.
_RIDGES = np.array([0, 0.003, 0.003, 0.003, 0])
"""At one speed, understeer cannot be told from the steering ratio. It is then taken as none."""
_SLIGHT_CURVATURE = 0.003  # 1/m


@traceable
def _terms(now: Any, last: Any, dt: float) -> tuple[Any, ...]:
    """The fourth allows for a delay of the steering, and the last for its offset."""
    speed, change = np.maximum(now[VX], MIN_SPEED), (now[YAW_RATE] - last[YAW_RATE]) / dt
    return now[YAW_RATE] / speed, now[AY], change, change / speed, 1 + 0 * speed


@traceable
def _gentleness(sensors: Any) -> Any:
    ratio = sensors[YAW_RATE] * sensors[VX] / _GENTLE_AY
    return 1 / (1 + ratio * ratio * ratio * ratio)


def _bends(drives: Drives) -> tuple[Floats, Floats]:
    """The terms and the steering by rows, weighted, and smoothed so that noise biases no fit."""
    from scipy.ndimage import gaussian_filter1d

    sensors = six_sensors(drives)
    terms = _terms(sensors, np.roll(sensors, 1, axis=1), 1 / drives.rate_hz)
    weights = _gentleness(sensors) * (~drives.starts & (sensors[VX] >= MIN_SPEED))
    rows = np.array([*terms, sensors[STEERING]]) * weights
    rows = gaussian_filter1d(rows, _SMOOTHING_S * drives.rate_hz).T
    return rows[:, :-1], rows[:, -1]


def _least_absolute(terms: Floats, steering: Floats, ridges: Floats) -> Floats:
    """Least squares would follow the slides and spins."""
    small, weights = _SMALL_ERROR * np.sqrt(np.mean(steering**2)) + 1e-12, np.ones(len(terms))
    for _ in range(_REWEIGHTINGS):
        gram = terms.T @ (terms * weights[:, None])
        gram += np.diag(np.diag(gram) * ridges)
        factors = np.linalg.lstsq(gram, terms.T @ (steering * weights), rcond=None)[0]
        weights = 1 / (np.abs(steering - terms @ factors) + small)
    return np.asarray(factors)


def steering_gradients(drives: Drives) -> Floats:
    """Steering for each unit of curvature, of ay, and of the other `_terms`."""
    return _least_absolute(*_bends(drives), _RIDGES)


def steering_factor(drives: Drives, gradients: Floats) -> float:
    """How many times the steering of a car with these gradients the rows have, or 0 if none.

    A model of simlog 0.1 stores only the first gradient.
    """
    (terms, steering), known = _bends(drives), gradients[: GRADIENTS - 1]
    expected = np.column_stack([terms[:, : len(known)] @ known, terms[:, -1]])
    return float(_least_absolute(expected, steering, np.zeros(2))[0])


@traceable
def steering_residual(now: Any, last: Any, dt: float, gradients: Floats) -> tuple[Any, Any]:
    """A gentle bend's steering less that of a car with these gradients, and the latter's size."""
    terms, residual = _terms(now, last, dt), now[STEERING]
    for index in range(GRADIENTS):
        residual = residual - gradients[index] * terms[index]
    size = abs(gradients[0]) * (abs(terms[0]) + _SLIGHT_CURVATURE) + 1e-12
    return _gentleness(now) * residual, size
