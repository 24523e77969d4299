"""The estimator's answer to input that is unlike its training: another car, road or sensor.

The precise estimate obeys dv/dt = ay - r u on the car that it trained on, even in a slide. Where
it keeps breaking that, the input is unfamiliar. A robust ensemble and the adaptive filter then
take over, with a wider band.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog.logger.compiling import compiled, traceable
from simlog.logger.signals.fields import Floats, Ints
from simlog.trainers.stability import adaptive
from simlog.trainers.stability.adaptation import Tuning
from simlog.trainers.stability.corrections import LIVE_TERMS, TERM_COUNT, follow
from simlog.trainers.stability.drives import ROLL_RATE, SENSORS, VX, YAW_RATE
from simlog.trainers.stability.members import Ensemble
from simlog.trainers.stability.observer import (
    MAX_SIDESLIP,
    MEAN,
    STD,
    UNCERTAINTY,
    lateral_acceleration,
    motion_terms,
    select_sensors,
)
from simlog.trainers.streaming.labelled import Flags
from simlog.trainers.streaming.predictor import Arrays, checked_array, clip

PREFIX = "robust."
MIN_LIMIT = 0.05
"""In m/s^2. An RMS residual below this is familiar to any model."""

_ROW_COUNT, _LAST_V, _DRIFT, _SMOOTH, _SMOOTHER, _MEAN_SQUARE = range(6)
_TURNING, _ROLL, _ROLL_VARIANCE, _FIRST_SENSOR = range(6, 10)
_FILTER = _FIRST_SENSOR + SENSORS
STATE_SIZE = _FILTER + adaptive.state_size(LIVE_TERMS)
_DRIFT_S, _SMOOTH_S, _MEMORY_S = 10.0, 0.7, 20.0
_UNFAMILIAR_BAND, _ROLL_BAND = 1.15, 3.0
"""On unfamiliar input: times the filter's own band, and times the ensemble's expected error."""
_MAX_LIMITS = 2.0
"""A row's residual counts as at most this many limits, so that one slide is not another car."""
_TAKEOVER = 0.25
"""The fallback has taken over once the residual is this share above the limit."""
_DEEP_SLIDE = 0.1
"""In radians. Here the residual counts half: the planar kinematics are less true in a slide."""
_STEADY = 0.3
"""In m/s^2. Cornering that changes by less shows nothing of the car, so it clears no suspicion."""
_PARTING = 2.0
"""Estimates that differ by this many standard deviations halve an unadapted filter's share."""
_ROLL_RATE_NOISE = 0.004
"""In rad/s times the root of a second. It allows for a bias, and for yawing while pitched."""
_ROLL_DOUBT = 1.0
"""The share of the roll by which that of another car may differ."""


class Blend(NamedTuple):
    """What the compiled loop reads of a `Fallback`."""

    sideslip_index: int
    filters_roll: bool
    motion: Floats
    known: Any
    weights: Floats
    spreads: Floats
    band_factor: float
    correction: Floats
    share: float
    limit: float
    adapted: bool


@dataclass(frozen=True)
class Fallback:
    ensemble: Ensemble
    """It has trained on disturbed sensors."""
    tuning: Tuning
    share: float = 0.0
    """Of the sideslip on familiar input. It is 1 for a car that the model has no labels of."""
    limit: float = MIN_LIMIT
    """The RMS residual, in m/s^2, from which the input counts as unfamiliar."""
    adapted: bool = False
    """Whether the filter leads, with its own band: it was fitted to the car, or labels are few."""

    @classmethod
    def from_arrays(cls, arrays: Arrays, outputs: int) -> "Fallback | None":
        """A model of simlog 0.1 has none."""
        own = {n.removeprefix(PREFIX): v for n, v in arrays.items() if n.startswith(PREFIX)}
        if not own:
            return None
        parameters = checked_array(own, "parameters", len(adaptive.PARAMETERS)).tolist()
        band_factor, share, limit, adapted = checked_array(own, "blend", 4).tolist()
        tuning = Tuning(
            dict(zip(adaptive.PARAMETERS, parameters, strict=True)),
            checked_array(own, "weights", TERM_COUNT),
            checked_array(own, "spreads", LIVE_TERMS),
            band_factor,
            checked_array(own, "correction", TERM_COUNT),
        )
        return cls(Ensemble.from_arrays(own, outputs), tuning, share, limit, bool(adapted))

    def arrays(self) -> dict[str, NDArray[Any]]:
        own = self.ensemble.arrays() | {
            "parameters": np.array([*self.tuning.parameters.values()]),
            "weights": self.tuning.weights,
            "spreads": self.tuning.spreads,
            "correction": self.tuning.correction,
            "blend": np.array([self.tuning.band_factor, self.share, self.limit, self.adapted]),
        }
        return {PREFIX + name: array for name, array in own.items()}

    def blend(self, inputs: list[str], outputs: list[str], motion: Floats) -> Blend:
        tuning = self.tuning
        filtering = tuning.record, tuning.weights, tuning.spreads, tuning.band_factor
        filters_roll = "roll" in outputs and "roll_rate" in inputs
        return Blend(
            outputs.index("sideslip"),
            filters_roll,
            motion,
            *filtering,
            tuning.correction,
            self.share,
            self.limit,
            self.adapted,
        )

    def limited(self, residuals: Floats) -> "Fallback":
        """With a limit of at least twice what nine tenths of these familiar rows stay below."""
        return replace(self, limit=max(self.limit, 2 * float(np.quantile(residuals, 0.9))))


@traceable
def _takeover(residual: Any, blend: Blend) -> Any:
    return clip((residual / blend.limit - 1) / _TAKEOVER, 0.0, 1.0)


@traceable
def _residual(sensors: Any, sideslip: Any, dt: float, blend: Blend, state: Any) -> Any:
    """The recent RMS of dv/dt - ay + r u for an estimate, without the sensors' noise and bias."""
    last, started = state[_FIRST_SENSOR:_FILTER], np.minimum(state[_ROW_COUNT], 1.0)
    v = sensors[VX] * np.tan(clip(sideslip, -MAX_SIDESLIP, MAX_SIDESLIP))
    turning = 0.5 * (sensors[YAW_RATE] * sensors[VX] + last[YAW_RATE] * last[VX])
    ay = lateral_acceleration(motion_terms(sensors, last, dt), blend.motion)
    residual = started * ((v - state[_LAST_V]) / dt - ay + turning)
    least = 1 / np.maximum(state[_ROW_COUNT], 1.0)
    residual = residual - follow(state, _DRIFT, residual, dt, _DRIFT_S, least)
    residual = follow(state, _SMOOTH, residual, dt, _SMOOTH_S, 0.0)
    residual = follow(state, _SMOOTHER, residual, dt, _SMOOTH_S, 0.0)
    residual = residual / (1 + sideslip * sideslip / _DEEP_SLIDE**2)
    residual = np.minimum(abs(residual), _MAX_LIMITS * blend.limit)
    state[_ROW_COUNT], state[_LAST_V] = state[_ROW_COUNT] + 1, v
    for role in range(SENSORS):
        last[role] = sensors[role]
    change = (turning - follow(state, _TURNING, turning, dt, _SMOOTH_S, least)) / _STEADY
    before, steady = state[_MEAN_SQUARE], 1 / (1 + change * change * change * change)
    now = follow(state, _MEAN_SQUARE, residual * residual, dt, _MEMORY_S, least)
    held = steady * _takeover(np.sqrt(before), blend)
    state[_MEAN_SQUARE] = now + held * np.maximum(before - now, 0.0)
    return np.sqrt(state[_MEAN_SQUARE])


@traceable
def _filtered_roll(sensors: Any, roll: Any, band: Any, dt: float, state: Any) -> Any:
    """A Kalman filter that integrates the roll rate wherever the ensemble's band is wide."""
    first = 1 - np.minimum(state[_ROW_COUNT], 1.0)
    integrated = state[_ROLL] + 0.5 * dt * (sensors[ROLL_RATE] + state[_FIRST_SENSOR + ROLL_RATE])
    variance = state[_ROLL_VARIANCE] + dt * _ROLL_RATE_NOISE**2 + first
    measured_variance = 0.25 * band * band
    gain = variance / (variance + measured_variance)
    state[_ROLL], state[_ROLL_VARIANCE] = (
        integrated + gain * (roll - integrated),
        gain * measured_variance,
    )
    return state[_ROLL]


@traceable
def blend_row(
    sensors: Any,
    predictions: Any,
    dt: float,
    blend: Blend,
    state: Any,
    scratch: Any,
    values: Any,
    bands: Any,
) -> Any:
    """Move the precise `values` and `bands` towards the robust ones. Returns the RMS residual."""
    index, known, filter_state = blend.sideslip_index, blend.known, state[_FILTER:]
    prediction, weights, spreads = predictions[index], blend.weights, blend.spreads
    sideslip, std, _ = adaptive.filter_step(
        sensors, prediction, dt, dt, known, weights, spreads, filter_state, scratch
    )
    if blend.adapted:
        sideslip = sideslip + adaptive.labelled_correction(
            known, blend.correction, filter_state, scratch
        )
    gap = sideslip - values[index]
    if blend.adapted:  # The precise estimate has learnt only the driving that had labels.
        share = 1 - (1 - blend.share) * adaptive.within_labels(known, filter_state)
        bands[index] = bands[index] + share * (blend.band_factor * std - bands[index])
    else:  # The two part in a deep slide. On clean sensors and roads, the precise is right.
        parting = gap / (_PARTING * std) * MIN_LIMIT / blend.limit
        share = blend.share / (1 + parting * parting)
    values[index] = values[index] + share * gap
    if blend.filters_roll:
        values[1 - index] = _filtered_roll(sensors, values[1 - index], bands[1 - index], dt, state)
    residual = _residual(sensors, values[index], dt, blend, state)
    weight = _takeover(residual, blend)
    for output in range(len(values)):
        prediction = predictions[output]
        if output == index:
            robust, band = sideslip, _UNFAMILIAR_BAND * blend.band_factor * std
        else:
            robust, spread = prediction[MEAN], prediction[STD] + prediction[UNCERTAINTY]
            band = _ROLL_DOUBT * abs(robust) + _ROLL_BAND * np.minimum(
                spread, abs(robust) + prediction[STD]
            )
        gap = robust - values[output]
        mixed = bands[output] * bands[output] + 4 * weight * gap * gap
        values[output] = values[output] + weight * gap
        bands[output] = np.sqrt(mixed + weight * (band * band - mixed))
    return residual


@compiled(error_model="numpy")
def blend_rows(
    x: Floats,
    starts: Flags,
    columns: Ints,
    dt: float,
    predictions: Floats,
    blend: Blend,
    state: Floats,
    values: Floats,
    bands: Floats,
) -> Floats:
    residuals, sensors = np.empty(len(x)), np.empty(SENSORS)
    scratch = np.empty(adaptive.SCRATCH_SIZE)
    for row in range(len(x)):
        if starts[row]:
            state[:] = 0
        select_sensors(x[row], columns, sensors)
        residuals[row] = blend_row(
            sensors, predictions[row], dt, blend, state, scratch, values[row], bands[row]
        )
    return residuals
