"""The estimator's arithmetic for one row: history, the ensemble's verdict, and a Kalman filter.

The functions marked `register_jitable` never branch on a value, so that `tracing` can record
them. The loops at the end run them over many rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from simlog.logger.compiling import compiled
from simlog.logger.signals.fields import Floats
from simlog.trainers.stability import kernels
from simlog.trainers.stability.drives import Flags
from simlog.trainers.stability.kernels import MAX_LOG_SPREAD, MIN_LOG_SPREAD, Ints, Singles

AX, AY, ROLL_RATE, YAW_RATE, STEERING, VX = range(6)
MIN_SPEED = 2.0
"""In m/s. Whatever is divided by the speed is divided by at least this."""

TIME_CONSTANTS = (0.05, 0.15, 0.4, 1.2, 4.0)
SIGNALS = ("ax", "ay", "roll_rate", "yaw_rate", "steering", "curvature", "slip_rate", "slip_drag")
"""The last three are r/u, the rate of sideslip (ay - r u)/u, and r (du/dt - ax)/u, which is r^2
times the sideslip."""
_PER_SIGNAL = len(TIME_CONSTANTS) + 1
FEATURE_SOURCES = (*(s for s in SIGNALS for _ in range(_PER_SIGNAL)), "vx", "vx", "age")
FEATURES = len(FEATURE_SOURCES)
MIRROR = np.array([1.0 if name in ("ax", "vx", "age") else -1.0 for name in FEATURE_SOURCES])
"""What each feature is multiplied by when left and right are swapped."""
HISTORY_SIZE = 2 + len(SIGNALS) * len(TIME_CONSTANTS)

# A filter's state: whether it has begun, the recent lateral load, the last row's sensors, its
# five unknowns, their covariance, and room to work. There are two filters.
_LOAD, _LAST, _MEAN, _COVARIANCE, _SPARE, _ONE_FILTER = 1, 2, 8, 13, 38, 43
FILTER_SIZE = 2 * _ONE_FILTER
_LOAD_S = 1.0
_U, _V, _AX_BIAS, _AY_BIAS, _RATE_BIAS = range(5)
MOTION_TERMS = 7
NOISES = {
    "acceleration_bias": 0.05,
    "yaw_rate_bias": 0.002,
    "bias_drift": 0.002,
    "ax_noise": 0.02,
    "ay_noise": 0.06,
    "ax_share": 0.01,
    "ay_share": 0.003,
    "vx_noise": 0.1,
    "spread_weight": 2.0,
    "doubt_weight": 2.5,
    "load_weight": 0.0,
}
"""The keen filter's standard deviations before they are fitted: in SI, in the order read."""
WARY = NOISES | {
    "ay_noise": 0.03,
    "spread_weight": 10.0,
    "doubt_weight": 20.0,
    "load_weight": 0.008,
}
"""The wary filter believes the ensemble only while the tyres carry little side force."""
TOLERANCE = 2.5
"""The keen filter is believed within about this many of the wary one's standard deviations."""

_HALF_DOUBT = 0.4
"""A doubt of this share of the wary filter's deviation brings half of that into the band."""

_compiled = compiled(error_model="numpy")
UNGUARDED = np.array([0, np.inf])


class Fusion(NamedTuple):
    tracked: int
    """The place of the sideslip among the outputs, or -1."""
    motion: Floats
    noises: Floats
    factors: Floats
    """What makes each output's band hold 95% of the errors on driving like that in train."""
    guards: Floats
    """For other driving: how many of the wary filter's deviations the sideslip's band may grow
    by, and by how much the roll's band may exceed the roll."""


@register_jitable  # type: ignore[untyped-decorator]
def pick(row: Any, columns: Ints, sensors: Any) -> None:
    """The six sensors in their order. One that the model lacks reads 0."""
    for role in range(6):
        sensors[role] = row[columns[role]] if columns[role] >= 0 else 0.0


@register_jitable  # type: ignore[untyped-decorator]
def remember(sensors: Any, dt: float, history: Any, features: Any) -> None:
    """Each signal, and the differences between its ever slower running means."""
    unexplained = np.minimum(history[0], 1.0) * ((sensors[VX] - history[1]) / dt - sensors[AX])
    history[0], history[1] = history[0] + 1, sensors[VX]
    share = 1 / history[0]  # A young mean is a plain average, so it needs no starting value.
    speed, yaw_rate = np.maximum(sensors[VX], MIN_SPEED), sensors[YAW_RATE]
    for signal in range(len(SIGNALS)):
        if signal <= STEERING:
            value = sensors[signal]
        elif signal == STEERING + 1:
            value = yaw_rate / speed
        elif signal == STEERING + 2:
            value = (sensors[AY] - yaw_rate * sensors[VX]) / speed
        else:
            value = yaw_rate * unexplained / speed
        features[signal * _PER_SIGNAL] = faster = value
        for level, seconds in enumerate(TIME_CONSTANTS):
            place = 2 + signal * len(TIME_CONSTANTS) + level
            weight = np.maximum(share, min(dt / (seconds + dt / 2), 1.0))
            history[place] = history[place] + weight * (value - history[place])
            features[signal * _PER_SIGNAL + level + 1] = faster - history[place]
            faster = history[place]
    features[FEATURES - 3] = speed
    features[FEATURES - 2] = 1 / speed
    features[FEATURES - 1] = 1 / (1 + history[0] * dt)


@register_jitable  # type: ignore[untyped-decorator]
def judge(votes: Any, linear: Any, novelty: Any, scales: Any, usual: Any, verdict: Any) -> None:
    """For each output: the ensemble's mean, the spread that it expects, and its doubt.

    `votes` is members by (as seen, mirrored) by the network's outputs. Members agree too well on
    what none of them has seen, so their disagreement grows as it, or the novelty of the
    features, passes what is `usual` in training.
    """
    members, outputs = votes.shape[0], len(scales)
    for output in range(outputs):
        total = squares = spread = 0.0 * novelty
        for member in range(members):
            vote = 0.5 * (votes[member, 0, output] - votes[member, 1, output])
            total, squares = total + vote, squares + vote * vote
            level = 0.5 * (votes[member, 0, outputs + output] + votes[member, 1, outputs + output])
            spread = spread + np.exp(np.minimum(np.maximum(level, MIN_LOG_SPREAD), MAX_LOG_SPREAD))
        mean = total / members
        apart = scales[output] * np.sqrt(np.maximum(squares / members - mean * mean, 0.0))
        verdict[output, 0] = linear[output] + scales[output] * mean
        verdict[output, 1] = scales[output] * spread / members
        verdict[output, 2] = apart * (1 + 2 * apart / usual[output] + 2 * novelty / usual[outputs])


@register_jitable  # type: ignore[untyped-decorator]
def motion_terms(now: Any, last: Any, dt: float) -> tuple[Any, ...]:
    """What the body's accelerations between two rows are made of: two terms for x, five for y.

    Fitted weights take out gravity, felt through pitch and roll, and the sensor's lever arm.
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


@register_jitable  # type: ignore[untyped-decorator]
def measure(mean: Any, covariance: Any, spare: Any, index: int, value: Any, variance: Any) -> None:
    """A Kalman update with a measurement of one unknown. The covariance is flat."""
    size = len(mean)
    inverse, surprise = 1 / (covariance[index * size + index] + variance), value - mean[index]
    for row in range(size):
        spare[row] = covariance[index * size + row]
    for row in range(size):
        gain = spare[row] * inverse
        mean[row] = mean[row] + gain * surprise
        for column in range(row + 1):
            updated = covariance[row * size + column] - gain * spare[column]
            covariance[row * size + column] = covariance[column * size + row] = updated


@register_jitable  # type: ignore[untyped-decorator]
def track(
    sensors: Any, verdict: Any, dt: float, motion: Floats, noises: Floats, state: Any
) -> tuple[Any, Any]:
    """Sideslip and its standard deviation, from the ensemble's verdict and planar kinematics.

    du/dt = ax + r v and dv/dt = ay - r u hold for any car on any tyres, and so carry the
    estimate wherever the ensemble is in doubt.
    """
    last, x = state[_LAST:_MEAN], state[_MEAN:_COVARIANCE]
    p, spare = state[_COVARIANCE:_SPARE], state[_SPARE:]
    first, step = 1 - state[0], dt * state[0]
    terms = motion_terms(sensors, last, dt)
    ax = motion[0] * terms[0] + motion[1] * terms[1]
    ay = motion[2] * terms[2]
    for term in range(3, MOTION_TERMS):
        ay = ay + motion[term] * terms[term]
    u, v, rate = x[_U], x[_V], 0.5 * (sensors[YAW_RATE] + last[YAW_RATE]) - x[_RATE_BIAS]
    x[_U] = u + step * (ax - x[_AX_BIAS] + rate * v)
    x[_V] = v + step * (ay - x[_AY_BIAS] - rate * 0.5 * (u + x[_U]))
    for down, across in ((5, 1), (1, 5)):  # F P, and then (F P) F'.
        for other in range(5):
            at = other * across
            pu, pv, turn = p[at + _U * down], p[at + _V * down], p[at + _RATE_BIAS * down]
            p[at + _U * down] = pu + step * (rate * pv - p[at + _AX_BIAS * down] - v * turn)
            p[at + _V * down] = pv + step * (u * turn - rate * pu - p[at + _AY_BIAS * down])
    p[0] = p[0] + first * 1e4 + step * (noises[3] ** 2 + noises[5] ** 2 * ax * ax)
    p[6] = p[6] + first * 25 + step * (noises[4] ** 2 + noises[6] ** 2 * ay * ay)
    p[12] = p[12] + first * noises[0] ** 2 + step * noises[2] ** 2
    p[18] = p[18] + first * noises[0] ** 2 + step * noises[2] ** 2
    p[24] = p[24] + first * noises[1] ** 2 + step * (noises[2] * noises[1] / noises[0]) ** 2

    speed = np.maximum(sensors[VX], MIN_SPEED)
    load = state[_LOAD] = np.maximum(state[_LOAD] * (_LOAD_S / (_LOAD_S + dt)), ay * ay)
    spread, doubt = noises[8] * verdict[1], noises[9] * verdict[2] + noises[10] * load
    lateral = speed * np.tan(np.minimum(np.maximum(verdict[0], -1.2), 1.2))
    measure(x, p, spare, _U, sensors[VX], noises[7] ** 2)
    measure(x, p, spare, _V, lateral, speed * speed * (spread * spread + doubt * doubt) + 1e-12)
    state[0] = 1.0
    for role in range(6):
        last[role] = sensors[role]
    return np.arctan(x[_V] / speed), np.sqrt(np.maximum(p[6], 0.0)) / speed


@register_jitable  # type: ignore[untyped-decorator]
def sideslip(
    sensors: Any, verdict: Any, dt: float, motion: Floats, noises: Floats, state: Any
) -> tuple[Any, Any, Any]:
    """The keen filter's answer while the wary one finds it plausible, and else the wary one's.

    In a slide unlike any in training, the ensemble can be wrong for seconds and sure of itself.
    That drags the keen filter along, but not the wary one. Returns the angle, its standard
    deviation on familiar driving, and as much of the wary filter's as the doubt calls for.
    """
    keen, narrow = track(sensors, verdict, dt, motion, noises[0], state[:_ONE_FILTER])
    wary, wide = track(sensors, verdict, dt, motion, noises[1], state[_ONE_FILTER:])
    apart = (keen - wary) * (keen - wary)
    excess = apart / (TOLERANCE**2 * (wide * wide + narrow * narrow) + 1e-20)
    distrust = 1 - 1 / (1 + excess * excess * excess)
    variance = narrow * narrow + distrust * (wide * wide + (1 - distrust) * apart)
    unfamiliar = wide * verdict[2] / (verdict[2] + _HALF_DOUBT * wide + 1e-20)
    return keen + distrust * (wary - keen), np.sqrt(variance), unfamiliar


@register_jitable  # type: ignore[untyped-decorator]
def conclude(
    sensors: Any, verdicts: Any, dt: float, fitted: Any, state: Any, values: Any, bands: Any
) -> None:
    """Each output's value and band. `fitted` is a `Fusion`."""
    tracked, motion, noises, factors, guards = fitted
    for output in range(len(factors)):
        verdict = verdicts[output]
        if output == tracked:
            values[output], spread, wide = sideslip(sensors, verdict, dt, motion, noises, state)
            usual, extra = factors[output] * spread, guards[0] * wide
            bands[output] = np.sqrt(usual * usual + extra * extra)
        else:
            usual = factors[output] * np.sqrt(verdict[1] * verdict[1] + verdict[2] * verdict[2])
            values[output] = verdict[0]
            bands[output] = np.minimum(usual, np.abs(verdict[0]) + guards[1])


@_compiled
def features_of(x: Floats, starts: Flags, columns: Ints, dt: float, history: Floats) -> Singles:
    features, sensors = np.empty((len(x), FEATURES), np.float32), np.empty(6)
    for row in range(len(x)):
        if starts[row]:
            history[:] = 0
        pick(x[row], columns, sensors)
        remember(sensors, dt, history, features[row])
    return features


@_compiled
def verdicts_of(
    features: Singles,
    centre: Floats,
    whiten: Floats,
    linear: Floats,
    weights: Singles,
    layout: Ints,
    scales: Floats,
    usual: Floats,
) -> Floats:
    rows, members, outputs = len(features), len(weights), len(scales)
    verdicts = np.empty((rows, outputs, 3))
    white, straight = np.empty(FEATURES), np.empty(outputs)
    for start in range(0, rows, 1024):
        count = min(1024, rows - start)
        pairs = np.empty((count, 2, FEATURES), np.float32)
        for row in range(count):
            white[:] = 0
            for source in range(FEATURES):
                value = features[start + row, source] - centre[source]
                for place in range(FEATURES):
                    white[place] += value * whiten[source, place]
            for place in range(FEATURES):
                pairs[row, 0, place] = white[place]
                pairs[row, 1, place] = white[place] * MIRROR[place]
        votes = np.empty((count, members, 2, 2 * outputs))
        for member in range(members):
            given = kernels.predict(weights[member], layout, pairs.reshape(2 * count, FEATURES))
            votes[:, member] = given.reshape(count, 2, 2 * outputs)
        for row in range(count):
            novelty = 0.0
            straight[:] = linear[FEATURES]
            for place in range(FEATURES):
                novelty += pairs[row, 0, place] ** 2
                for output in range(outputs):
                    straight[output] += pairs[row, 0, place] * linear[place, output]
            judge(votes[row], straight, novelty, scales, usual, verdicts[start + row])
    return verdicts


@_compiled
def fuse(
    x: Floats,
    starts: Flags,
    columns: Ints,
    dt: float,
    verdicts: Floats,
    fitted: Fusion,
    state: Floats,
) -> tuple[Floats, Floats]:
    """Each row's values and bands."""
    values, bands = np.empty(verdicts.shape[:2]), np.empty(verdicts.shape[:2])
    sensors = np.empty(6)
    for row in range(len(x)):
        if starts[row]:
            state[:] = 0
        pick(x[row], columns, sensors)
        conclude(sensors, verdicts[row], dt, fitted, state, values[row], bands[row])
    return values, bands


@_compiled
def one_filter(
    x: Floats,
    starts: Flags,
    columns: Ints,
    dt: float,
    verdicts: Floats,
    motion: Floats,
    noises: Floats,
) -> Floats:
    """One filter's sideslip and standard deviation at each row, to fit its noises by."""
    found, sensors, state = np.empty((2, len(x))), np.empty(6), np.zeros(_ONE_FILTER)
    for row in range(len(x)):
        if starts[row]:
            state[:] = 0
        pick(x[row], columns, sensors)
        found[0, row], found[1, row] = track(sensors, verdicts[row], dt, motion, noises, state)
    return found
