"""`ekf`: the classical baseline, an extended Kalman filter on a single-track model.

Its unknowns are the lateral velocity, the yaw rate and the inverse of the road's friction. Roll
comes from a complementary filter. Every parameter is fitted on train, for the least error.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from numba.extending import register_jitable
from scipy.optimize import least_squares

from simlog.logger.compiling import compiled
from simlog.logger.signals.fields import Floats
from simlog.schemas.channels import STANDARD_GRAVITY
from simlog.schemas.model import CurvePoint, ModelManifest
from simlog.trainers.job import Training
from simlog.trainers.stability.drives import OUTPUTS, Drives, Flags, training_drives
from simlog.trainers.stability.ensemble import steering_gain
from simlog.trainers.stability.kernels import Ints
from simlog.trainers.stability.observer import AY, ROLL_RATE, STEERING, VX, YAW_RATE, pick
from simlog.trainers.stability.predictor import Arrays, Predictor, role_columns, shaped

if TYPE_CHECKING:
    from simlog.trainers.stability.tracing import Graph, Symbols

PARAMETERS = {
    "front_length": 1.2,
    "rear_length": 1.4,
    "gyration_squared": 1.6,
    "front_stiffness": 14.0,
    "rear_stiffness": 18.0,
    "rear_grip": 1.1,
    "steering_scale": 1.0,
    "ay_scale": 1.0,
    "friction": 0.9,
    "vy_noise": 0.1,
    "yaw_noise": 0.1,
    "friction_drift": 0.05,
    "friction_spread": 0.4,
    "ay_noise": 0.3,
    "yaw_rate_noise": 0.01,
    "roll_gradient": 0.006,
    "roll_lag_s": 0.3,
}
"""Where the fit starts, in SI. Stiffnesses are per unit of axle load."""
_STATE = 15
_MAX_ROWS = 80_000


@register_jitable  # type: ignore[untyped-decorator]
def _forces(x: Any, steer: Any, speed: Any, c: Floats) -> tuple[Any, Any, Any, Any]:
    """The lateral and the yaw acceleration, and the slopes of each by the three unknowns."""
    front_load, rear_load = c[1] / (c[0] + c[1]), c[0] / (c[0] + c[1])
    front_slip = c[3] * (steer - (x[0] + c[0] * x[1]) / speed)
    rear_slip = c[4] * (c[1] * x[1] - x[0]) / speed
    front_use, rear_use = np.tanh(front_slip * x[2]), np.tanh(rear_slip * x[2] / c[5])
    g = STANDARD_GRAVITY
    front, rear = g * front_load * front_use / x[2], g * rear_load * c[5] * rear_use / x[2]
    front_slope = g * front_load * (1 - front_use * front_use)
    rear_slope = g * rear_load * (1 - rear_use * rear_use)
    fv, rv = -front_slope * c[3] / speed, -rear_slope * c[4] / speed
    fk, rk = (front_slope * front_slip - front) / x[2], (rear_slope * rear_slip - rear) / x[2]
    fr, rr, a, b = fv * c[0], -rv * c[1], c[0] / c[2], c[1] / c[2]
    turning = a * fv - b * rv, a * fr - b * rr, a * fk - b * rk
    return front + rear, a * front - b * rear, (fv + rv, fr + rr, fk + rk), turning


@register_jitable  # type: ignore[untyped-decorator]
def _correct(x: Any, p: Any, h: Any, surprise: Any, variance: float) -> None:
    lean = (
        p[0] * h[0] + p[1] * h[1] + p[2] * h[2],
        p[3] * h[0] + p[4] * h[1] + p[5] * h[2],
        p[6] * h[0] + p[7] * h[1] + p[8] * h[2],
    )
    inverse = 1 / (lean[0] * h[0] + lean[1] * h[1] + lean[2] * h[2] + variance)
    for row in range(3):
        x[row] = x[row] + lean[row] * inverse * surprise
        for column in range(row + 1):
            updated = p[3 * row + column] - lean[row] * inverse * lean[column]
            p[3 * row + column] = p[3 * column + row] = updated
    x[2] = np.minimum(np.maximum(x[2], 0.3), 10.0)


@register_jitable  # type: ignore[untyped-decorator]
def _step(sensors: Any, dt: float, c: Floats, state: Any) -> tuple[Any, Any]:
    first, x, p = 1 - state[0], state[1:4], state[4:13]
    speed, steer = np.maximum(sensors[VX], 1.0), sensors[STEERING] * c[6]
    x[1] = x[1] + first * sensors[YAW_RATE]
    x[2] = x[2] + first / c[8]

    # A linearly implicit step, since the model is stiff at low speed.
    lateral, turning, by, turn_by = _forces(x, steer, speed, c)
    m00, m01 = 1 - dt * by[0], -dt * (by[1] - speed)
    m10, m11 = -dt * turn_by[0], 1 - dt * turn_by[1]
    scale = 1 / np.maximum(m00 * m11 - m01 * m10, 0.1)
    f00, f01, f10, f11 = m11 * scale, -m01 * scale, -m10 * scale, m00 * scale
    f02, f12 = dt * (f00 * by[2] + f01 * turn_by[2]), dt * (f10 * by[2] + f11 * turn_by[2])
    drift = lateral - speed * x[1]
    x[0] = x[0] + dt * (f00 * drift + f01 * turning)
    x[1] = x[1] + dt * (f10 * drift + f11 * turning)
    for down, across in ((3, 1), (1, 3)):  # F P, and then (F P) F'.
        for other in range(3):
            at = other * across
            one, two, three = p[at], p[at + down], p[at + 2 * down]
            p[at] = f00 * one + f01 * two + f02 * three
            p[at + down] = f10 * one + f11 * two + f12 * three
    p[0] = p[0] + first * 0.25 + dt * c[9] ** 2
    p[4] = p[4] + first * 0.01 + dt * c[10] ** 2
    p[8] = np.maximum(p[8], np.minimum(p[8] + first * c[12] ** 2 + dt * c[11] ** 2, c[12] ** 2))

    _correct(x, p, (0.0, 1.0, 0.0), sensors[YAW_RATE] - x[1], c[14] ** 2)
    lateral, _, by, _ = _forces(x, steer, speed, c)
    _correct(x, p, by, c[7] * sensors[AY] - lateral, c[13] ** 2)
    x[0] = np.minimum(np.maximum(x[0], -speed), speed)

    rolled = state[13] + dt * 0.5 * (sensors[ROLL_RATE] + state[14])
    share = np.maximum(first, dt / (c[16] + dt))
    state[13] = rolled + share * (c[15] * sensors[AY] - rolled)
    state[0], state[14] = 1.0, sensors[ROLL_RATE]
    return state[13], np.arctan(x[0] / speed)


@compiled(error_model="numpy")
def _run(x: Floats, starts: Flags, columns: Ints, dt: float, c: Floats, state: Floats) -> Floats:
    values, sensors = np.empty((len(x), 2)), np.empty(6)
    for row in range(len(x)):
        if starts[row]:
            state[:] = 0
        pick(x[row], columns, sensors)
        values[row, 0], values[row, 1] = _step(sensors, dt, c, state)
    return values


class SingleTrack(Predictor):
    state_size = _STATE

    def __init__(self, manifest: ModelManifest, arrays: Arrays) -> None:
        super().__init__(manifest)
        self._columns, self._dt = role_columns(self.inputs), 1 / manifest.inputs.rate_hz
        self._places = [OUTPUTS.index(name) for name in self.outputs]
        self.parameters = shaped(arrays, "parameters", len(PARAMETERS))

    def advance(self, x: Floats, starts: Flags, state: Floats) -> tuple[Floats, Floats | None]:
        values = _run(x, starts, self._columns, self._dt, self.parameters, state)
        return values[:, self._places], None

    def trace(self, graph: "Graph", x: "Symbols", state: "Symbols") -> tuple[Any, Any]:
        pick(x, self._columns, sensors := np.empty(6, object))
        values = _step(sensors, self._dt, self.parameters, state)
        return [values[place] for place in self._places], None


def _first_guess(drives: Drives) -> Floats:
    guess = PARAMETERS | {"steering_scale": 2.8 / (steering_gain(drives)[0] or 1)}
    if "roll" in drives.outputs:
        ay, roll = (
            drives.x[drives.labelled, drives.inputs.index("ay")],
            drives.y[drives.labelled, 0],
        )
        guess["roll_gradient"] = float(ay @ roll / (ay @ ay + 1e-12))
    return np.array(list(guess.values()))


def train(training: Training) -> dict[str, Any]:
    manifest, epochs = training.manifest, training.settings.epochs
    drives = training_drives(training.dataset, manifest.inputs.channels, manifest.outputs)
    drives = drives.where(drives.thinned(_MAX_ROWS))
    start = _first_guess(drives)
    model = SingleTrack(manifest, {"parameters": start})
    weight = 1 / np.sqrt(drives.labelled.sum())

    def residuals(logs: Floats) -> Floats:
        model.parameters = start * np.exp(logs)
        errors = np.degrees(model.estimate(drives).values - drives.y)[drives.labelled]
        return np.concatenate([np.nan_to_num(errors.ravel(), nan=90) * weight, 0.002 * logs])

    state = training.resume() or {"epoch": 0, "logs": 0 * start}
    logs = state["logs"]
    for epoch in range(state["epoch"], epochs):
        found = least_squares(residuals, logs, bounds=(-5, 5), max_nfev=10)
        logs, loss = found.x, float(np.sqrt(2 * found.cost / len(manifest.outputs)))
        training.log(
            CurvePoint(epoch=epoch + 1, epochs=epochs, step=epoch + 1, metrics={"train_loss": loss})
        )
        training.checkpoint({"epoch": epoch + 1, "logs": logs})
    fitted = start * np.exp(logs)
    manifest.details["parameters"] = dict(zip(PARAMETERS, fitted.tolist(), strict=True))
    return {"parameters": fitted}
