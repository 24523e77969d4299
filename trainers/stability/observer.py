"""The estimator's arithmetic for one row: history features, the ensemble, and Kalman filters.

The `traceable` functions never branch on a value, so that `tracing` can record them. The loops at
the end run them over many rows. u and v are the forward and lateral velocity, and r the yaw rate.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog.logger.compiling import compiled, traceable
from simlog.logger.signals.fields import Floats, Ints
from simlog.trainers.mlp import kernels
from simlog.trainers.mlp.kernels import MAX_LOG_STD, MIN_LOG_STD, Singles
from simlog.trainers.stability.drives import (
    AX,
    AY,
    MIN_SPEED,
    ROLL_RATE,
    SENSORS,
    STEERING,
    VX,
    YAW_RATE,
)
from simlog.trainers.streaming.history import filter_signal
from simlog.trainers.streaming.labelled import Flags
from simlog.trainers.streaming.predictor import clip

TIME_CONSTANTS = (0.05, 0.15, 0.4, 1.2, 4.0)
SIGNALS = ("ax", "ay", "roll_rate", "yaw_rate", "steering", "curvature", "slip_rate", "slip_drag")
"""The last three are r/u, the rate of sideslip (ay - r u)/u, and r (du/dt - ax)/u, which is r^2
times the sideslip."""
_PER_SIGNAL = len(TIME_CONSTANTS) + 1
FEATURE_SOURCES = (*(s for s in SIGNALS for _ in range(_PER_SIGNAL)), "vx", "vx", "age")
FEATURES = len(FEATURE_SOURCES)
_SPEED, _INVERSE_SPEED, _INVERSE_AGE = range(FEATURES - 3, FEATURES)
MIRROR = np.array([1.0 if name in ("ax", "vx", "age") else -1.0 for name in FEATURE_SOURCES])
"""What each feature is multiplied by when left and right are swapped."""
_ROW_COUNT, _LAST_VX, _RUNNING_MEANS = range(3)
HISTORY_SIZE = _RUNNING_MEANS + len(SIGNALS) * len(TIME_CONSTANTS)

MEAN, STD, UNCERTAINTY = PREDICTION = tuple(range(3))
"""The ensemble's prediction of an output: its mean, the standard deviation that the networks
expect (aleatoric), and their disagreement, scaled up on unfamiliar rows (epistemic)."""

_STATES = 5
_U, _V, _AX_BIAS, _AY_BIAS, _RATE_BIAS = range(_STATES)
# What one filter carries from row to row, in one flat array.
_STARTED, _PEAK_AY_SQUARED, _LAST_SENSORS = 0, 1, slice(2, 8)
_ESTIMATE, _COVARIANCE, _SCRATCH, _ONE_FILTER = slice(8, 13), slice(13, 38), slice(38, 43), 43
NOMINAL, CONSERVATIVE = range(2)
_PEAK_MISS = 2 * _ONE_FILTER
FILTER_SIZE = _PEAK_MISS + 1
MOTION_TERMS, X_TERMS = 7, 2

NOMINAL_NOISES = {
    "acceleration_bias": 0.05,
    "yaw_rate_bias": 0.002,
    "bias_drift": 0.002,
    "ax_noise": 0.02,
    "ay_noise": 0.06,
    "ax_share": 0.01,
    "ay_share": 0.003,
    "vx_noise": 0.1,
    "spread_weight": 2.0,  # Times the ensemble's STD.
    "doubt_weight": 2.5,  # Times its UNCERTAINTY.
    "load_weight": 0.0,  # Times the recent peak of ay^2.
}
"""Standard deviations in SI, before they are fitted. Stored models fix their names and order."""
CONSERVATIVE_NOISES = NOMINAL_NOISES | {
    "ay_noise": 0.03,
    "spread_weight": 10.0,
    "doubt_weight": 20.0,
    "load_weight": 0.008,
}
"""The conservative filter follows the ensemble only while the tyres carry little side force."""
NOISE_RECORD = np.dtype((np.record, [(name, float) for name in NOMINAL_NOISES]))
TOLERANCE = 2.5
"""The nominal filter is used within about this many standard deviations of the conservative one."""
ENSEMBLE_TOLERANCE, _MISS_DECAY_S = 4.0, 0.6
"""Nor is it used soon after the ensemble was this many deviations from the conservative one."""
NO_BAND_GUARDS = np.array([0, np.inf])

INITIAL_U_VARIANCE, INITIAL_V_VARIANCE = 1e4, 25.0  # (m/s)^2
_PEAK_DECAY_S = 1.0
_BLOCK_ROWS = 1024
MAX_SIDESLIP = 1.2  # rad
_HALF_WIDENING = 0.4
"""An uncertainty of this share of the conservative filter's deviation adds half of it to a band."""

_compiled = compiled(error_model="numpy")


class Fusion(NamedTuple):
    """The fitted parameters that turn the ensemble's predictions into values and bands."""

    sideslip_index: int
    """Among the outputs, or -1."""
    motion: Floats
    """The weights of `motion_terms`."""
    noises: NDArray[np.void]
    """A `NOISE_RECORD` for each filter."""
    band_factors: Floats
    """What makes each output's band hold 95% of the errors on driving like that in train."""
    band_guards: Floats
    """For other driving: how many of the conservative filter's deviations the sideslip's band may
    grow by, and by how much the roll's band may exceed the roll."""
    ensemble_tolerance: float = ENSEMBLE_TOLERANCE


@traceable
def select_sensors(row: Any, columns: Ints, sensors: Any) -> None:
    """Fill `sensors` from a row of the model's inputs. A sensor that the model lacks reads 0."""
    for role in range(SENSORS):
        sensors[role] = row[columns[role]] if columns[role] >= 0 else 0.0


@traceable
def update_features(sensors: Any, dt: float, history: Any, features: Any) -> None:
    """The features are each signal, and the differences between its ever slower running means."""
    started, count = np.minimum(history[_ROW_COUNT], 1.0), history[_ROW_COUNT] + 1
    ax_residual = started * ((sensors[VX] - history[_LAST_VX]) / dt - sensors[AX])
    history[_ROW_COUNT], history[_LAST_VX] = count, sensors[VX]
    min_weight = 1 / count
    speed, yaw_rate = np.maximum(sensors[VX], MIN_SPEED), sensors[YAW_RATE]
    curvature, slip_drag = yaw_rate / speed, yaw_rate * ax_residual / speed
    slip_rate = (sensors[AY] - yaw_rate * sensors[VX]) / speed
    measured = sensors[AX], sensors[AY], sensors[ROLL_RATE], yaw_rate, sensors[STEERING]
    for signal, value in enumerate((*measured, curvature, slip_rate, slip_drag)):
        means = history[_RUNNING_MEANS + signal * len(TIME_CONSTANTS) :]
        own = features[signal * _PER_SIGNAL :]
        filter_signal(value, TIME_CONSTANTS, dt, min_weight, means, own)
    features[_SPEED], features[_INVERSE_SPEED] = speed, 1 / speed
    features[_INVERSE_AGE] = 1 / (1 + count * dt)


@traceable
def combine_ensemble(
    members: Any, linear: Any, novelty: Any, scales: Any, usual: Any, predictions: Any
) -> None:
    """Fill each output's `PREDICTION` from the linear model and the networks' outputs.

    `members` is networks by (as measured, mirrored) by (means, then log deviations). Networks agree
    too well on rows unlike their training, so the uncertainty grows faster than their disagreement
    once that, or the novelty of the features, passes what is `usual` in training.
    """
    count, outputs = members.shape[0], len(scales)
    for output, scale in enumerate(scales):
        total = squares = total_std = 0.0 * novelty
        for member in range(count):
            measured, mirrored = members[member, 0], members[member, 1]
            value = 0.5 * (measured[output] - mirrored[output])
            total, squares = total + value, squares + value * value
            log_std = 0.5 * (measured[outputs + output] + mirrored[outputs + output])
            total_std = total_std + np.exp(clip(log_std, MIN_LOG_STD, MAX_LOG_STD))
        mean = total / count
        disagreement = scale * np.sqrt(np.maximum(squares / count - mean * mean, 0.0))
        inflation = 1 + 2 * disagreement / usual[output] + 2 * novelty / usual[outputs]
        predictions[output, MEAN] = linear[output] + scale * mean
        predictions[output, STD] = scale * total_std / count
        predictions[output, UNCERTAINTY] = disagreement * inflation


@traceable
def motion_terms(now: Any, last: Any, dt: float) -> tuple[Any, ...]:
    """What the body's accelerations between two rows are made of: `X_TERMS` for x, the rest for y.

    Fitted weights take out the gravity that pitch and roll add, and the sensor's lever arm.
    """
    return (
        0.5 * (now[AX] + last[AX]),
        (now[AX] - last[AX]) / dt,
        0.5 * (now[AY] + last[AY]),
        (now[AY] - last[AY]) / dt,
        0.5 * (now[ROLL_RATE] + last[ROLL_RATE]),
        (now[ROLL_RATE] - last[ROLL_RATE]) / dt,
        (now[YAW_RATE] - last[YAW_RATE]) / dt,
    )


@traceable
def lateral_acceleration(terms: Any, motion: Floats) -> Any:
    ay = motion[X_TERMS] * terms[X_TERMS]
    for term in range(X_TERMS + 1, MOTION_TERMS):
        ay = ay + motion[term] * terms[term]
    return ay


@traceable
def kalman_update(x: Any, p: Any, ph: Any, innovation: Any, innovation_variance: Any) -> None:
    """Correct the estimate x and its flat covariance P by one measurement. `ph` is P H'."""
    size, inverse = len(ph), 1 / innovation_variance
    for row in range(size):
        gain = ph[row] * inverse
        x[row] = x[row] + gain * innovation
        for column in range(row + 1):
            updated = p[row * size + column] - gain * ph[column]
            p[row * size + column] = p[column * size + row] = updated


@traceable
def _measure(x: Any, p: Any, scratch: Any, state: int, value: Any, variance: Any) -> None:
    """A Kalman update by a direct measurement of one state."""
    for other in range(_STATES):
        scratch[other] = p[state * _STATES + other]
    kalman_update(x, p, scratch, value - x[state], scratch[state] + variance)


@traceable
def _apply_jacobian(vector: Any, dt: Any, u: Any, v: Any, r: Any) -> None:
    """Multiply a vector by F, the Jacobian of one step of the kinematics."""
    du, dv, rate_bias = vector[_U], vector[_V], vector[_RATE_BIAS]
    vector[_U] = du + dt * (r * dv - vector[_AX_BIAS] - v * rate_bias)
    vector[_V] = dv + dt * (u * rate_bias - r * du - vector[_AY_BIAS])


@traceable
def _filter_step(
    sensors: Any, prediction: Any, dt: float, motion: Floats, noise: Any, state: Any
) -> tuple[Any, Any]:
    """Sideslip and its standard deviation, from an extended Kalman filter on planar kinematics.

    du/dt = ax + r v and dv/dt = ay - r u hold for any car on any tyres, and so carry the
    estimate wherever the ensemble is uncertain. The ensemble's sideslip is a measurement of v.
    """
    last, x, p = state[_LAST_SENSORS], state[_ESTIMATE], state[_COVARIANCE]
    # The first row sets the initial variances, and takes a step of no length.
    first, step = 1 - state[_STARTED], dt * state[_STARTED]
    terms = motion_terms(sensors, last, dt)
    ax = motion[0] * terms[0] + motion[1] * terms[1]
    ay = lateral_acceleration(terms, motion)
    u, v, r = x[_U], x[_V], 0.5 * (sensors[YAW_RATE] + last[YAW_RATE]) - x[_RATE_BIAS]
    x[_U] = u + step * (ax - x[_AX_BIAS] + r * v)
    x[_V] = v + step * (ay - x[_AY_BIAS] - r * 0.5 * (u + x[_U]))

    # P = F P F' + Q
    for column in range(_STATES):
        _apply_jacobian(p[column::_STATES], step, u, v, r)
    for row in range(_STATES):
        _apply_jacobian(p[row * _STATES :], step, u, v, r)
    variance = p[:: _STATES + 1]
    rate_drift = noise.bias_drift * noise.yaw_rate_bias / noise.acceleration_bias
    for index, initial, growth in (
        (_U, INITIAL_U_VARIANCE, noise.ax_noise**2 + noise.ax_share**2 * ax * ax),
        (_V, INITIAL_V_VARIANCE, noise.ay_noise**2 + noise.ay_share**2 * ay * ay),
        (_AX_BIAS, noise.acceleration_bias**2, noise.bias_drift**2),
        (_AY_BIAS, noise.acceleration_bias**2, noise.bias_drift**2),
        (_RATE_BIAS, noise.yaw_rate_bias**2, rate_drift**2),
    ):
        variance[index] = variance[index] + first * initial + step * growth

    speed, decay = np.maximum(sensors[VX], MIN_SPEED), _PEAK_DECAY_S / (_PEAK_DECAY_S + dt)
    peak = state[_PEAK_AY_SQUARED] = np.maximum(state[_PEAK_AY_SQUARED] * decay, ay * ay)
    std = noise.spread_weight * prediction[STD]
    uncertainty = noise.doubt_weight * prediction[UNCERTAINTY] + noise.load_weight * peak
    ensemble_v = speed * np.tan(clip(prediction[MEAN], -MAX_SIDESLIP, MAX_SIDESLIP))
    ensemble_variance = speed * speed * (std * std + uncertainty * uncertainty) + 1e-12
    _measure(x, p, state[_SCRATCH], _U, sensors[VX], noise.vx_noise**2)
    _measure(x, p, state[_SCRATCH], _V, ensemble_v, ensemble_variance)
    state[_STARTED] = 1.0
    for role in range(SENSORS):
        last[role] = sensors[role]
    return np.arctan(x[_V] / speed), np.sqrt(np.maximum(variance[_V], 0.0)) / speed


@traceable
def _blend_filters(
    sensors: Any, prediction: Any, dt: float, fusion: Fusion, state: Any
) -> tuple[Any, Any, Any]:
    """The nominal filter's sideslip while it is near the conservative one's, and else the latter.

    In a slide unlike any in training, the ensemble can be wrong for seconds with low uncertainty.
    That biases the nominal filter, but not the conservative one. Returns the angle, its standard
    deviation on familiar driving, and a share of the conservative one's, by the uncertainty.
    """
    row, noises = (sensors, prediction, dt, fusion.motion), fusion.noises
    nominal, nominal_std = _filter_step(*row, noises[NOMINAL], state[:_ONE_FILTER])
    conservative, conservative_std = _filter_step(*row, noises[CONSERVATIVE], state[_ONE_FILTER:])
    nominal_variance = nominal_std * nominal_std
    conservative_variance = conservative_std * conservative_std
    squared_gap = (nominal - conservative) * (nominal - conservative)
    excess = squared_gap / (TOLERANCE**2 * (conservative_variance + nominal_variance) + 1e-20)
    miss = (prediction[MEAN] - conservative) / fusion.ensemble_tolerance
    miss = miss * miss / (conservative_variance + prediction[STD] * prediction[STD] + 1e-20)
    miss = state[_PEAK_MISS] = np.maximum(state[_PEAK_MISS] * np.exp(-dt / _MISS_DECAY_S), miss)
    weight = 1 - 1 / (1 + excess * excess * excess + miss * miss * miss)
    variance = nominal_variance + weight * (conservative_variance + (1 - weight) * squared_gap)
    uncertainty, half = prediction[UNCERTAINTY], _HALF_WIDENING * conservative_std
    widening = conservative_std * uncertainty / (uncertainty + half + 1e-20)
    return nominal + weight * (conservative - nominal), np.sqrt(variance), widening


@traceable
def fuse_row(
    sensors: Any, predictions: Any, dt: float, fusion: Fusion, state: Any, values: Any, bands: Any
) -> None:
    """Fill each output's value and band. Only the sideslip passes through the filters."""
    max_deviations, roll_margin = fusion.band_guards[0], fusion.band_guards[1]
    for output, factor in enumerate(fusion.band_factors):
        prediction = predictions[output]
        if output == fusion.sideslip_index:
            values[output], std, widening = _blend_filters(sensors, prediction, dt, fusion, state)
            band, extra = factor * std, max_deviations * widening
            bands[output] = np.sqrt(band * band + extra * extra)
        else:
            mean, std, uncertainty = prediction[MEAN], prediction[STD], prediction[UNCERTAINTY]
            band = factor * np.sqrt(std * std + uncertainty * uncertainty)
            values[output], bands[output] = mean, np.minimum(band, np.abs(mean) + roll_margin)


@_compiled
def features_of(x: Floats, starts: Flags, columns: Ints, dt: float, history: Floats) -> Singles:
    features, sensors = np.empty((len(x), FEATURES), np.float32), np.empty(SENSORS)
    for row in range(len(x)):
        if starts[row]:
            history[:] = 0
        select_sensors(x[row], columns, sensors)
        update_features(sensors, dt, history, features[row])
    return features


@_compiled
def predict_ensemble(
    features: Singles,
    centre: Floats,
    whiten: Floats,
    linear: Floats,
    weights: Singles,
    layout: kernels.LayerTable,
    scales: Floats,
    usual: Floats,
) -> Floats:
    rows, members, outputs = len(features), len(weights), len(scales)
    predictions = np.empty((rows, outputs, len(PREDICTION)))
    white, linear_part = np.empty(FEATURES), np.empty(outputs)
    for start in range(0, rows, _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, rows - start)
        pairs = np.empty((count, 2, FEATURES), np.float32)
        for row in range(count):
            white[:] = 0
            for source in range(FEATURES):
                value = features[start + row, source] - centre[source]
                for index in range(FEATURES):
                    white[index] += value * whiten[source, index]
            for index in range(FEATURES):
                pairs[row, 0, index] = white[index]
                pairs[row, 1, index] = white[index] * MIRROR[index]
        results = np.empty((count, members, 2, 2 * outputs))
        for member in range(members):
            result = kernels.predict(weights[member], layout, pairs.reshape(2 * count, FEATURES))
            results[:, member] = result.reshape(count, 2, 2 * outputs)
        for row in range(count):
            novelty = 0.0
            linear_part[:] = linear[FEATURES]
            for index in range(FEATURES):
                novelty += pairs[row, 0, index] ** 2
                for output in range(outputs):
                    linear_part[output] += pairs[row, 0, index] * linear[index, output]
            prediction = predictions[start + row]
            combine_ensemble(results[row], linear_part, novelty, scales, usual, prediction)
    return predictions


@_compiled
def fuse(
    x: Floats,
    starts: Flags,
    columns: Ints,
    dt: float,
    predictions: Floats,
    fusion: Fusion,
    state: Floats,
) -> tuple[Floats, Floats]:
    """Each row's values and bands."""
    values, bands = np.empty(predictions.shape[:2]), np.empty(predictions.shape[:2])
    sensors = np.empty(SENSORS)
    for row in range(len(x)):
        if starts[row]:
            state[:] = 0
        select_sensors(x[row], columns, sensors)
        fuse_row(sensors, predictions[row], dt, fusion, state, values[row], bands[row])
    return values, bands


@_compiled
def run_filter(
    x: Floats, starts: Flags, columns: Ints, dt: float, sideslip: Floats, motion: Floats, noise: Any
) -> Floats:
    """One filter's sideslip and standard deviation at each row, from the ensemble's `sideslip`."""
    out, sensors, state = np.empty((2, len(x))), np.empty(SENSORS), np.zeros(_ONE_FILTER)
    for row in range(len(x)):
        if starts[row]:
            state[:] = 0
        select_sensors(x[row], columns, sensors)
        out[0, row], out[1, row] = _filter_step(sensors, sideslip[row], dt, motion, noise, state)
    return out
