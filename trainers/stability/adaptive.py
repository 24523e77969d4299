"""A Kalman filter that learns, as the car drives, how the car and its sensors differ from training.

With the velocities u and v, the yaw rate r and an ensemble's sideslip:

    du/dt = ax + r v + slope + bias + forward terms
    dv/dt = ay - r u + banking + bias + lateral terms
    v / u = ensemble + error + slip terms

Slope, banking and the ensemble's error are first-order Gauss-Markov processes. Each of the `TERMS`
is a known signal times an unknown weight, so the model is linear. The filter estimates changes to
the first weights as further states: a few when it predicts, and all when it is fitted.

Labels never change the filter. They add a correction to its sideslip, in the range that they cover.
"""

from typing import Any

import numpy as np

from simlog.logger.compiling import compiled, traceable
from simlog.logger.signals.fields import Floats, Ints
from simlog.trainers.stability.corrections import (
    AY_SCALE,
    FORWARD,
    LATERAL,
    LIVE_TERMS,
    MEANS,
    SLIP,
    SMOOTH_AX,
    SMOOTH_AY,
    SMOOTH_SLIP,
    TERM_COUNT,
    corrected,
    fill_terms,
    follow,
)
from simlog.trainers.stability.drives import AX, AY, MIN_SPEED, SENSORS, VX, YAW_RATE
from simlog.trainers.stability.observer import (
    INITIAL_U_VARIANCE,
    INITIAL_V_VARIANCE,
    MAX_SIDESLIP,
    MEAN,
    STD,
    UNCERTAINTY,
    kalman_update,
    select_sensors,
)
from simlog.trainers.streaming.labelled import Flags
from simlog.trainers.streaming.predictor import clip

PARAMETERS = {
    "ax_noise": 0.07,  # m/s^2 times the root of a second
    "ay_noise": 0.06,
    "ax_share": 0.01,  # Further noise, for each m/s^2.
    "ay_share": 0.005,
    "vx_noise": 0.01,  # m/s times the root of a second
    "slope": 0.2,  # m/s^2
    "slope_s": 6.0,
    "banking": 0.3,
    "banking_s": 5.0,
    "bias": 0.1,
    "error_scale": 1.0,  # Times the ensemble's expected error.
    "error_s": 0.7,
    "white_share": 0.12,  # Of that error, times the root of a second.
    "rear_length": 1.4,
    "ay_gain": 1.0,
    "curvature_gain": 0.0,  # 1/m for each unit of steering
    "understeer_gradient": 0.0,  # 1/m for each m/s^2
    "slip_drift": 0.007,  # Of the tyres' slip, over the root of a second. They warm up and wear.
    "model_error": 0.0,  # Scales what `total_deviation` adds.
    "unknown_tyres": 0.0,  # 1 if the fit cannot know them, and 0 if it can.
    "labelled_slip": 1.0,  # The rear slip angle at which half of the labels' correction is left.
}
"""Standard deviations and correlation times for a real road and low-cost sensors, and then what is
known of the car. Stored models fix their names and order."""
PARAMETER_RECORD = np.dtype((np.record, [(name, float) for name in PARAMETERS]))

_OWN_STATES = 7
_U, _V, _ERROR, _SLOPE, _BANKING, _AX_BIAS, _AY_BIAS = range(_OWN_STATES)
# What is carried from row to row, in one flat array. The estimate and its covariance follow.
_STARTED, _GAP, _DEPARTURE, _PEAK, _FIRST_MEAN = range(5)
_LAST_SENSORS = slice(_FIRST_MEAN + MEANS, _MEMORY := _FIRST_MEAN + MEANS + SENSORS)
SCRATCH_SIZE = 2 * TERM_COUNT + _OWN_STATES
SIDESLIP, DEVIATION, MISFIT, TOTAL_DEVIATION, WITHIN_LABELS, FIRST_TERM = range(6)
"""The columns of the rows that `run_filter` gives."""

# The ensemble's expected error is the root of the sum of the squares of these.
_STD_WEIGHT, _UNCERTAINTY_WEIGHT, _SLIP_SHARE, _MIN_ERROR = 0.8, 0.3, 0.1, 1e-4
_LOAD_WEIGHT, _SLIDE_WEIGHT = 4e-5, 0.7  # Times ay^2, and the slide that the ensemble misses.
_GAP_S, _PEAK_S = 0.15, 0.2
_LASTING_SLIDE = 0.035
"""In radians. An error of this size lasts twice as long as a small one: it is a slide."""
_INWARD_SHARE, _SIDE_FORCE = 0.3, 2.0
"""A car slides outwards, and only under side force (m/s^2), so other errors count for less."""
_SYSTEMATIC_SHARE, _SYSTEMATIC_LEVER, _SYSTEMATIC_GAP = 0.02, 0.05, 0.3
"""Errors that the filter does not model: of the rear slip angle, in the IMU's place (m), and of the
gap between the ensemble and the kinematics."""
_ZERO_ERROR, _ZERO_BY_BANKING = 0.0004, 0.004  # rad, and rad for each m/s^2
_MODEL_SLIP_SHARE, _MODEL_OFFSET = 0.15, 0.007  # The last in rad.
_SMALL_SLIP = 0.01  # rad
_OTHER_COMPLIANCE, _OTHER_SLIP_SHARE, _OTHER_LENGTH = 0.008, 0.3, 0.55
"""By how much another car's sideslip differs, at 95%: in rad for each m/s^2, as a share of the rear
slip angle, and in metres from the centre of gravity to the rear axle."""
_DEGREES_OF_FREEDOM = 8.0


@traceable
def state_size(estimated: int) -> int:
    """The length of the state of a filter that estimates this many weights."""
    size = _OWN_STATES + estimated
    return _MEMORY + size + size * size


@traceable
def _advance(vector: Any, step: Any, r: Any, decays: Any, terms: Any, estimated: int) -> None:
    """Multiply a vector by F, the transition matrix."""
    du = r * vector[_V] + vector[_SLOPE] + vector[_AX_BIAS]
    dv = vector[_BANKING] + vector[_AY_BIAS] - r * vector[_U]
    changes = vector[_OWN_STATES:]
    vector[_U] = vector[_U] + step * corrected(du, FORWARD, terms, changes, estimated)
    vector[_V] = vector[_V] + step * corrected(dv, LATERAL, terms, changes, estimated)
    for index in range(len(decays)):
        vector[_ERROR + index] = decays[index] * vector[_ERROR + index]


@traceable
def _observed(vector: Any, speed: Any, error: Any, terms: Any, estimated: int) -> Any:
    """H times a vector, where the ensemble is the measurement: v less what other states add."""
    added = corrected(error * vector[_ERROR], SLIP, terms, vector[_OWN_STATES:], estimated)
    return vector[_V] - speed * added


@traceable
def _update(x: Any, p: Any, ph: Any, innovation: Any, variance: Any) -> Any:
    """Returns twice the innovation's negative log-likelihood, under Student's t distribution."""
    kalman_update(x, p, ph, innovation, variance)
    squared = innovation * innovation / (variance * _DEGREES_OF_FREEDOM)
    return np.log(variance) + (_DEGREES_OF_FREEDOM + 1) * np.log(1 + squared)


@traceable
def _measure(x: Any, p: Any, ph: Any, index: int, value: Any, variance: Any) -> Any:
    for other in range(len(ph)):
        ph[other] = p[index * len(ph) + other]
    return _update(x, p, ph, value - x[index], ph[index] + variance)


@traceable
def _predict(
    sensors: Any,
    slide: Any,
    dt: float,
    known: Any,
    weights: Floats,
    spreads: Floats,
    state: Any,
    terms: Any,
) -> None:
    """Advance the estimate x and its covariance P. The first row sets the initial variances."""
    estimated, size = len(spreads), _OWN_STATES + len(spreads)
    last, x, p = state[_LAST_SENSORS], state[_MEMORY : _MEMORY + size], state[_MEMORY + size :]
    first, step, means = 1 - state[_STARTED], dt * state[_STARTED], state[_FIRST_MEAN:]
    r = 0.5 * (sensors[YAW_RATE] + last[YAW_RATE])
    ax = corrected(0.5 * (sensors[AX] + last[AX]), FORWARD, terms, weights, TERM_COUNT)
    ay = 0.5 * known.ay_gain * (sensors[AY] + last[AY])
    ay = corrected(ay, LATERAL, terms, weights, TERM_COUNT)
    lasting = known.error_s * (1 + slide * slide / _LASTING_SLIDE**2)
    decays = np.exp(-dt / lasting), np.exp(-dt / known.slope_s), np.exp(-dt / known.banking_s)

    u, v = x[_U], x[_V]
    _advance(x, step, r, decays, terms, estimated)
    du, dv = x[_U] + step * ax - u, x[_V] + step * ay - v
    x[_U], x[_V] = u + du + 0.5 * step * r * dv, v + dv - 0.5 * step * r * du  # At the midpoint.

    # P = F P F' + Q
    for column in range(size):
        _advance(p[column::size], step, r, decays, terms, estimated)
    for row in range(size):
        _advance(p[row * size :], step, r, decays, terms, estimated)
    variance = p[:: size + 1]
    for index, initial, noise, further in (
        (_U, INITIAL_U_VARIANCE, known.ax_noise, known.ax_share * means[SMOOTH_AX]),
        (_V, INITIAL_V_VARIANCE, known.ay_noise, known.ay_share * means[SMOOTH_AY]),
    ):
        variance[index] = variance[index] + first * initial + step * (noise**2 + further * further)
    for index, std, seconds in (
        (_ERROR, 1.0, known.error_s),
        (_SLOPE, known.slope, known.slope_s),
        (_BANKING, known.banking, known.banking_s),
        (_AX_BIAS, known.bias, np.inf),
        (_AY_BIAS, known.bias, np.inf),
    ):
        renewed = np.maximum(first, 1 - np.exp(-2 * dt / seconds))
        variance[index] = variance[index] + renewed * std**2
    for term in range(estimated):
        variance[_OWN_STATES + term] = variance[_OWN_STATES + term] + first * spreads[term] ** 2
    if estimated == LIVE_TERMS:
        variance[_OWN_STATES] = variance[_OWN_STATES] + step * known.slip_drift**2


@traceable
def _expected_error(prediction: Any, slide: Any, dt: float, known: Any, state: Any) -> Any:
    means = state[_FIRST_MEAN:]
    load, slide = _LOAD_WEIGHT * means[SMOOTH_AY] * means[SMOOTH_AY], _SLIDE_WEIGHT * slide
    state[_PEAK] = np.maximum(state[_PEAK] * np.exp(-dt / _PEAK_S), slide * slide + load * load)
    std, uncertainty = _STD_WEIGHT * prediction[STD], _UNCERTAINTY_WEIGHT * prediction[UNCERTAINTY]
    share = _SLIP_SHARE * means[SMOOTH_SLIP]
    variance = std * std + uncertainty * uncertainty + share * share + state[_PEAK]
    return np.sqrt(known.error_scale**2 * variance + _MIN_ERROR**2)


@traceable
def total_deviation(std: Any, known: Any, state: Any) -> Any:
    """The filter's standard deviation, with the error of its model, which no innovation shows."""
    slip = _MODEL_SLIP_SHARE * state[_FIRST_MEAN + SMOOTH_SLIP]
    return np.sqrt(std * std + known.model_error**2 * (slip * slip + _MODEL_OFFSET**2))


@traceable
def other_cars_band(sensors: Any, state: Any) -> Any:
    """What to expect of a filter that was fitted to one car, on another."""
    means = state[_FIRST_MEAN:]
    tyres, slip = _OTHER_COMPLIANCE * means[SMOOTH_AY], _OTHER_SLIP_SHARE * means[SMOOTH_SLIP]
    length = _OTHER_LENGTH * sensors[YAW_RATE] / np.maximum(sensors[VX], MIN_SPEED)
    return np.sqrt(tyres * tyres + slip * slip + length * length)


@traceable
def unexplained(state: Any) -> tuple[Any, Any]:
    """The lateral acceleration that the filter puts down to banking, and the ensemble's error."""
    return state[_MEMORY + _BANKING], state[_GAP]


@traceable
def departures(spreads: Floats, state: Any) -> tuple[Any, Any]:
    """How far the innovations have moved the filter from its fit: its sideslip from the ensemble's,
    as a share of the rear slip angle, and the scale of ay, in standard deviations."""
    slip, scale = state[_FIRST_MEAN + SMOOTH_SLIP], state[_MEMORY + _OWN_STATES + AY_SCALE]
    return state[_DEPARTURE] / np.sqrt(slip * slip + _SMALL_SLIP**2), scale / spreads[AY_SCALE]


@traceable
def within_labels(known: Any, state: Any) -> Any:
    """From 1 in cornering like that of the labels, to 0 in much harder cornering."""
    ratio = state[_FIRST_MEAN + SMOOTH_SLIP] / known.labelled_slip
    return 1 / (1 + ratio * ratio * ratio * ratio)


@traceable
def labelled_correction(known: Any, weights: Floats, state: Any, scratch: Any) -> Any:
    """What labels add to the sideslip of the last `filter_step`."""
    return within_labels(known, state) * corrected(0.0, SLIP, scratch, weights, TERM_COUNT)


@traceable
def filter_step(
    sensors: Any,
    prediction: Any,
    dt: float,
    period: float,
    known: Any,
    weights: Floats,
    spreads: Floats,
    state: Any,
    scratch: Any,
) -> tuple[Any, Any, Any]:
    """The sideslip, its standard deviation, and the misfit of this row's measurements.

    `known` is a `PARAMETER_RECORD`, and `weights` are those of the terms. `spreads` are the
    standard deviations of the weights that are estimated. `period` is the time since the last
    measurement, or 0 for a row that is not to be one.
    """
    estimated, size = len(spreads), _OWN_STATES + len(spreads)
    last, x, p = state[_LAST_SENSORS], state[_MEMORY : _MEMORY + size], state[_MEMORY + size :]
    terms, ph = scratch[:TERM_COUNT], scratch[TERM_COUNT : TERM_COUNT + size]
    first, means = 1 - state[_STARTED], state[_FIRST_MEAN:]
    speed = np.maximum(sensors[VX], MIN_SPEED)
    ensemble = np.tan(clip(prediction[MEAN], -MAX_SIDESLIP, MAX_SIDESLIP))
    fill_terms(sensors, last, ensemble, dt, first, known, means, terms)
    outward = state[_GAP] * np.tanh(means[SMOOTH_AY] / _SIDE_FORCE)
    slide = np.maximum(outward, -_INWARD_SHARE * outward)
    _predict(sensors, slide, dt, known, weights, spreads, state, terms)

    error, misfit = _expected_error(prediction, slide, dt, known, state), 0 * speed
    measured = speed * corrected(ensemble, SLIP, terms, weights, TERM_COUNT)
    if period:
        misfit = _measure(x, p, ph, _U, sensors[VX], known.vx_noise**2 / period)
        for index in range(size):
            ph[index] = _observed(p[index * size :], speed, error, terms, estimated)
        white = known.white_share * error * speed
        variance = _observed(ph, speed, error, terms, estimated) + white * white / period
        innovation = measured - _observed(x, speed, error, terms, estimated)
        misfit = misfit + _update(x, p, ph, innovation, variance)
    gap = (measured - _observed(x, speed, 0.0, terms, estimated)) / speed
    follow(state, _GAP, state[_STARTED] * gap, dt, _GAP_S, first)
    follow(state, _DEPARTURE, (measured - x[_V]) / speed, dt, _GAP_S, 0.0)

    state[_STARTED] = 1.0
    for role in range(SENSORS):
        last[role] = sensors[role]
    slip = _SYSTEMATIC_SHARE * means[SMOOTH_SLIP]
    lever = _SYSTEMATIC_LEVER * sensors[YAW_RATE] / speed
    gap, zero = _SYSTEMATIC_GAP * state[_GAP], _ZERO_BY_BANKING * known.banking
    systematic = slip * slip + lever * lever + gap * gap + zero * zero + _ZERO_ERROR**2
    variance = np.maximum(p[_V * size + _V], 0.0) / (speed * speed) + systematic
    return np.arctan(x[_V] / speed), np.sqrt(variance), misfit


@compiled(error_model="numpy")
def run_filter(
    x: Floats,
    starts: Flags,
    columns: Ints,
    dt: float,
    predictions: Floats,
    stride: int,
    known: Any,
    weights: Floats,
    spreads: Floats,
) -> tuple[Floats, Floats, Floats]:
    """By rows, what `filter_step`, `total_deviation` and `within_labels` give, and the terms. Then
    the last changes to the weights, and their variances.

    Every `stride`th row is a measurement. A filter that estimates all weights keeps them from one
    drive to the next.
    """
    size, keeps = _OWN_STATES + len(spreads), len(spreads) == TERM_COUNT
    out = np.empty((len(x), FIRST_TERM + TERM_COUNT))
    sensors, scratch = np.empty(SENSORS), np.empty(SCRATCH_SIZE)
    state = np.zeros(state_size(len(spreads)))
    estimate, p = state[_MEMORY : _MEMORY + size], state[_MEMORY + size :]
    covariance = p.reshape(size, size)
    for row in range(len(x)):
        if starts[row] and row and keeps:
            state[: _MEMORY + _OWN_STATES] = 0
            covariance[:_OWN_STATES], covariance[:, :_OWN_STATES] = 0, 0
            spreads = np.zeros_like(spreads)
        elif starts[row]:
            state[:] = 0
        select_sensors(x[row], columns, sensors)
        period = dt * stride if starts[row] or row % stride == 0 else 0.0
        out[row, SIDESLIP], out[row, DEVIATION], out[row, MISFIT] = filter_step(
            sensors, predictions[row], dt, period, known, weights, spreads, state, scratch
        )
        out[row, TOTAL_DEVIATION] = total_deviation(out[row, DEVIATION], known, state)
        out[row, WITHIN_LABELS] = within_labels(known, state)
        out[row, FIRST_TERM:] = scratch[:TERM_COUNT]
    return out, estimate[_OWN_STATES:].copy(), np.diag(covariance)[_OWN_STATES:].copy()
