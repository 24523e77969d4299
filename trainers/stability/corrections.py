"""How a car and its sensors may differ from those of training: signals with unknown weights."""

from typing import Any, NamedTuple

import numpy as np

from simlog.logger.compiling import traceable
from simlog.trainers.stability.drives import AX, AY, MIN_SPEED, ROLL_RATE, STEERING, VX, YAW_RATE
from simlog.trainers.streaming.predictor import clip

FORWARD, LATERAL, SLIP = range(3)
"""A term adds to du/dt, to dv/dt, or to the ensemble's sideslip."""


class Term(NamedTuple):
    adds_to: int
    unlabelled: float
    """The weight's standard deviation on a fitted car, in SI. It is 0 where the sensors alone
    cannot tell the term from others."""
    labelled: float = 0.0
    """That of its weight in the correction that labels add to the filter's sideslip."""


TERMS = {
    "slip_scale": Term(SLIP, 0.25, 0.15),
    "rear_length": Term(SLIP, 0.0125, 0.2),
    "ay_scale": Term(LATERAL, 0.04),
    "ax_scale": Term(FORWARD, 0.03),
    "imu_ahead": Term(LATERAL, 0.03),
    "ay_offset": Term(LATERAL, 0.2),
    "ay_from_ax": Term(LATERAL, 0.015),
    "imu_above": Term(LATERAL, 0.05),
    "ay_delay": Term(LATERAL, 0.002),
    "ax_offset": Term(FORWARD, 0.2),
    "ax_from_ay": Term(FORWARD, 0.015),
    "ax_from_yaw": Term(FORWARD, 0.3),
    "speed_delay": Term(FORWARD, 0.05),
    "saturation": Term(SLIP, 1.5e-4, 4e-4),
    "load_transfer": Term(SLIP, 1.5e-4, 4e-4),
    "downforce": Term(SLIP, 1e-4, 3e-4),
    "slip_offset": Term(SLIP, 0, 0.002),
    "compliance": Term(SLIP, 0, 5e-4),
    "understeer": Term(SLIP, 0.2, 0.4),
    "ay_lag": Term(SLIP, 0, 5e-4),
    "ay_slow_lag": Term(SLIP, 0, 3e-4),
    "yaw_lag": Term(SLIP, 0, 0.03),
    "slip_lag": Term(SLIP, 0, 0.3),
}
"""Stored models fix their names and order."""
TERM_COUNT = len(TERMS)
ADDS_TO = np.array([term.adds_to for term in TERMS.values()])
AY_SCALE = list(TERMS).index("ay_scale")
LIVE_TERMS = 5
"""A model goes on estimating this many of the first weights while it predicts."""

MEANS = 7
SMOOTH_AX, SMOOTH_AY, SMOOTH_SLIP, _SLOW_AY, _SMOOTH_RATE, _UNDERSTEER, _TURNING = range(MEANS)
_SMOOTH_S, _SLOW_S = 0.15, 0.6
_TYPICAL_ACCELERATION, _TYPICAL_SPEED = 8.0, 25.0  # In SI. They keep the weights' units alike.
_MAX_SLIDING = 1.5  # m/s^2. Only in a slide does r u differ from ay by more.


@traceable
def follow(means: Any, index: int, value: Any, dt: float, seconds: float, least: Any) -> Any:
    """Advance a running mean, in which the new value has at least the weight `least`."""
    weight = np.maximum(least, min(dt / (seconds + dt / 2), 1.0))
    means[index] = means[index] + weight * (value - means[index])
    return means[index]


@traceable
def fill_terms(
    now: Any, last: Any, sideslip: Any, dt: float, first: Any, car: Any, means: Any, terms: Any
) -> None:
    """The signals of `TERMS` between two rows, in that order. `first` is 1 at a drive's start.

    A weight would explain away the noise of a signal that the filter also integrates or measures,
    and so come out biased. Terms therefore read r u in place of ay, wherever the two agree.
    """
    speed, one = np.maximum(now[VX], MIN_SPEED), 1 + 0 * first
    r, curvature = 0.5 * (now[YAW_RATE] + last[YAW_RATE]), now[YAW_RATE] / speed
    rear_slip = sideslip - car.rear_length * curvature
    ax_before = means[SMOOTH_AX]
    ax = follow(means, SMOOTH_AX, now[AX], dt, _SMOOTH_S, first)
    ay = follow(means, SMOOTH_AY, now[AY], dt, _SMOOTH_S, first)
    turning = follow(means, _TURNING, now[YAW_RATE] * speed, dt, _SMOOTH_S, first)
    turning = ay + clip(turning - ay, -_MAX_SLIDING, _MAX_SLIDING)
    slow_ay = follow(means, _SLOW_AY, ay, dt, _SLOW_S, first)
    understeer = 0 * one
    if car.curvature_gain:
        unturned = car.curvature_gain * now[STEERING] - curvature
        understeer = follow(means, _UNDERSTEER, unturned, dt, _SMOOTH_S, first)
        understeer = understeer - car.understeer_gradient * ay
    load = abs(turning) / _TYPICAL_ACCELERATION
    yaw_acceleration = (now[YAW_RATE] - last[YAW_RATE]) / dt
    signals = (
        rear_slip,
        curvature,
        r * speed,
        ax + r * speed * sideslip,  # That is du/dt, so the weight leaves r v as it is.
        yaw_acceleration,
        one,
        ax,
        (now[ROLL_RATE] - last[ROLL_RATE]) / dt,
        (now[AY] - last[AY]) / dt,
        one,
        ay,
        r * r,
        (ax - ax_before) / dt,
        turning * load * load,
        turning * ax / _TYPICAL_ACCELERATION,
        turning * (speed / _TYPICAL_SPEED - 1),
        one,
        turning,
        understeer,
        now[AY] - ay,
        ay - slow_ay,
        now[YAW_RATE] - follow(means, _SMOOTH_RATE, now[YAW_RATE], dt, _SMOOTH_S, first),
        rear_slip - follow(means, SMOOTH_SLIP, rear_slip, dt, _SMOOTH_S, first),
    )
    for index in range(TERM_COUNT):
        terms[index] = signals[index]


@traceable
def corrected(value: Any, target: int, terms: Any, weights: Any, count: int) -> Any:
    """The value plus those of the first `count` terms that add to `target`."""
    for term in range(count):
        if ADDS_TO[term] == target:
            value = value + weights[term] * terms[term]
    return value
