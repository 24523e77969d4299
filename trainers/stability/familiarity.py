"""Whether input is like a model's training: the recent RMS of residuals, against their limits.

A model's precise estimate obeys dv/dt = ay - r u on the car that it trained on, even in a slide,
and not on another. The adaptive filter obeys that on any car, so a model in which it leads watches
how far the innovations have moved the filter's tyres and its scale of ay, and how the steering
differs. The innovations' own size shows less, as the filter learns another car within seconds.
"""

from typing import Any

import numpy as np

from simlog.logger.compiling import traceable
from simlog.logger.signals.fields import Floats
from simlog.trainers.stability.corrections import follow
from simlog.trainers.stability.drives import SENSORS, VX, YAW_RATE
from simlog.trainers.stability.observer import MAX_SIDESLIP, lateral_acceleration, motion_terms
from simlog.trainers.stability.steering import steering_residual
from simlog.trainers.streaming.predictor import clip

MIN_KINEMATIC_LIMIT = 0.05  # m/s^2
_MIN_ADAPTED_LIMITS = (0.1, 2.8, 0.05)
"""Of the two `adaptive.departures`, and of `steering_share`."""

ROW_COUNT, _LAST_V, _DRIFT, _TURNING, _SMOOTH, _SMOOTHER, _MEAN_SQUARES = range(7)
LAST_SENSORS = _MEAN_SQUARES + len(_MIN_ADAPTED_LIMITS)
STATE_SIZE = LAST_SENSORS + SENSORS
_DRIFT_S, _SMOOTH_S, _MEMORY_S = 10.0, 0.7, 20.0
_FAMILIAR_START_S = 3.0
"""An adapted model starts as if after this much familiar driving, or the first bend alone would
decide. Any other errs too much on another car to wait."""
_MAX_LIMITS = 2.0
"""A row's residual counts as at most this many limits, so that one slide is not another car."""
_TAKEOVER = 0.25
"""The fallback has taken over once a residual is this share above its limit."""
_DEEP_SLIDE = 0.1
"""In radians. Here the residual counts half: the planar kinematics are less true in a slide."""
_STEADY = 0.3
"""In m/s^2. Cornering that changes by less shows nothing of the car, so it clears no suspicion."""


def least_limits(adapted: bool) -> Floats:
    """An RMS residual below its limit here is familiar to any model."""
    return np.array(_MIN_ADAPTED_LIMITS if adapted else [MIN_KINEMATIC_LIMIT])


@traceable
def takeover(excess: Any) -> Any:
    """From 0 to 1, by an RMS residual over its limit."""
    return clip((excess - 1) / _TAKEOVER, 0.0, 1.0)


@traceable
def steering_share(sensors: Any, dt: float, gradients: Floats, state: Any) -> Any:
    """By what share the recent steering differs from that of a car with these gradients."""
    started = np.minimum(state[ROW_COUNT], 1.0)
    residual, size = steering_residual(sensors, state[LAST_SENSORS:], dt, gradients)
    residual = follow(state, _SMOOTH, started * residual, dt, _SMOOTH_S, 0.0)
    return residual / follow(state, _SMOOTHER, size, dt, _SMOOTH_S, 1 - started)


@traceable
def _turning(sensors: Any, state: Any) -> Any:
    last = state[LAST_SENSORS:]
    return 0.5 * (sensors[YAW_RATE] * sensors[VX] + last[YAW_RATE] * last[VX])


@traceable
def kinematic_residual(sensors: Any, sideslip: Any, dt: float, motion: Floats, state: Any) -> Any:
    """dv/dt - ay + r u for an estimate, without the sensors' noise and bias."""
    v = sensors[VX] * np.tan(clip(sideslip, -MAX_SIDESLIP, MAX_SIDESLIP))
    ay = lateral_acceleration(motion_terms(sensors, state[LAST_SENSORS:], dt), motion)
    residual = (v - state[_LAST_V]) / dt - ay + _turning(sensors, state)
    residual, state[_LAST_V] = np.minimum(state[ROW_COUNT], 1.0) * residual, v
    least = 1 / np.maximum(state[ROW_COUNT], 1.0)
    residual = residual - follow(state, _DRIFT, residual, dt, _DRIFT_S, least)
    residual = follow(state, _SMOOTH, residual, dt, _SMOOTH_S, 0.0)
    residual = follow(state, _SMOOTHER, residual, dt, _SMOOTH_S, 0.0)
    return residual / (1 + sideslip * sideslip / _DEEP_SLIDE**2)


@traceable
def update(
    sensors: Any, dt: float, limits: Floats, adapted: bool, state: Any, residuals: Any
) -> Any:
    """Replace a row's `residuals` by their recent RMS. Returns the largest over its limit."""
    turning, least = _turning(sensors, state), 1 / np.maximum(state[ROW_COUNT], 1.0)
    change = (turning - follow(state, _TURNING, turning, dt, _SMOOTH_S, least)) / _STEADY
    steady, excess = 1 / (1 + change * change * change * change), 0 * change
    if adapted:
        least = 1 / (state[ROW_COUNT] + _FAMILIAR_START_S / dt)
    squares = state[_MEAN_SQUARES:]
    for index, limit in enumerate(limits):
        residual, before = np.minimum(abs(residuals[index]), _MAX_LIMITS * limit), squares[index]
        now = follow(squares, index, residual * residual, dt, _MEMORY_S, least)
        held = steady * takeover(np.sqrt(before) / limit)
        squares[index] = now + held * np.maximum(before - now, 0.0)
        residuals[index] = np.sqrt(squares[index])
        excess = np.maximum(excess, residuals[index] / limit)
    state[ROW_COUNT] = state[ROW_COUNT] + 1
    for role in range(SENSORS):
        state[LAST_SENSORS + role] = sensors[role]
    return excess
