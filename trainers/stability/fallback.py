"""The estimator's answer to input that is unlike its training: another car, road or sensor.

A robust ensemble and the adaptive filter then take over, with a wider band.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simlog.logger.compiling import compiled, traceable
from simlog.logger.signals.fields import Floats, Ints
from simlog.trainers.stability import adaptive, familiarity
from simlog.trainers.stability.adaptation import Tuning
from simlog.trainers.stability.corrections import LIVE_TERMS, TERM_COUNT, follow
from simlog.trainers.stability.drives import ROLL_RATE, SENSORS
from simlog.trainers.stability.members import Ensemble
from simlog.trainers.stability.observer import (
    MEAN,
    STD,
    UNCERTAINTY,
    select_sensors,
)
from simlog.trainers.stability.steering import GRADIENTS
from simlog.trainers.streaming.labelled import Flags
from simlog.trainers.streaming.predictor import Arrays, checked_array

PREFIX = "robust."

_ROLL, _ROLL_VARIANCE, _FACTOR_CHANGE, _FAMILIARITY = range(4)
_FILTER = _FAMILIARITY + familiarity.STATE_SIZE
STATE_SIZE = _FILTER + adaptive.state_size(LIVE_TERMS)
_ROLL_BAND = 3.0
"""On unfamiliar input, times the ensemble's expected error."""
_FIRST_FACTOR, _LEAST_FACTOR, _FACTOR_BY_BANKING, _FACTOR_BY_GAP = 3.2, 1.5, 12.0, 3.0
_FIRST_FACTOR_S, _FACTOR_S = 3.0, 20.0
_MARGIN, _ADAPTED_MARGIN = 2.0, 1.6
"""A false alarm costs an adapted model only the width of its band."""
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
    limits: Floats
    steering: Floats
    adapted: bool


@dataclass(frozen=True)
class Fallback:
    ensemble: Ensemble
    """It has trained on disturbed sensors."""
    tuning: Tuning
    steering: Floats
    """The car's `steering_gradients`."""
    limits: Floats
    """The RMS residuals from which the input counts as unfamiliar."""
    share: float = 0.0
    """Of the sideslip on familiar input. It is 1 for a car that the model has no labels of."""
    adapted: bool = False
    """Whether the filter leads, with its own band: it was fitted to the car, or labels are few."""

    @classmethod
    def from_arrays(cls, arrays: Arrays, outputs: int) -> "Fallback | None":
        """A model of simlog 0.1 has none."""
        own = {n.removeprefix(PREFIX): v for n, v in arrays.items() if n.startswith(PREFIX)}
        if not own:
            return None
        parameters = checked_array(own, "parameters", len(adaptive.PARAMETERS)).tolist()
        band_factor, share, adapted = checked_array(own, "blend", 3).tolist()
        tuning = Tuning(
            dict(zip(adaptive.PARAMETERS, parameters, strict=True)),
            checked_array(own, "weights", TERM_COUNT),
            checked_array(own, "spreads", LIVE_TERMS),
            band_factor,
            checked_array(own, "correction", TERM_COUNT),
        )
        steering = checked_array(own, "steering", GRADIENTS)
        limits = checked_array(own, "limits", len(familiarity.least_limits(bool(adapted))))
        ensemble = Ensemble.from_arrays(own, outputs)
        return cls(ensemble, tuning, steering, limits, share, bool(adapted))

    def arrays(self) -> dict[str, NDArray[Any]]:
        own = self.ensemble.arrays() | {
            "parameters": np.array([*self.tuning.parameters.values()]),
            "weights": self.tuning.weights,
            "spreads": self.tuning.spreads,
            "correction": self.tuning.correction,
            "steering": self.steering,
            "limits": self.limits,
            "blend": np.array([self.tuning.band_factor, self.share, self.adapted]),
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
            self.limits,
            self.steering,
            self.adapted,
        )

    def limited(self, residuals: Floats) -> "Fallback":
        """With limits well above what nine tenths of these familiar rows stay below."""
        margin = _ADAPTED_MARGIN if self.adapted else _MARGIN
        limits = np.maximum(self.limits, margin * np.quantile(residuals, 0.9, axis=0))
        return replace(self, limits=limits)


@traceable
def _filtered_roll(sensors: Any, roll: Any, band: Any, dt: float, state: Any) -> Any:
    """A Kalman filter that integrates the roll rate wherever the ensemble's band is wide."""
    first = 1 - np.minimum(state[_FAMILIARITY + familiarity.ROW_COUNT], 1.0)
    last = state[_FAMILIARITY + familiarity.LAST_SENSORS :]
    integrated = state[_ROLL] + 0.5 * dt * (sensors[ROLL_RATE] + last[ROLL_RATE])
    variance = state[_ROLL_VARIANCE] + dt * _ROLL_RATE_NOISE**2 + first
    measured_variance = 0.25 * band * band
    gain = variance / (variance + measured_variance)
    state[_ROLL], state[_ROLL_VARIANCE] = (
        integrated + gain * (roll - integrated),
        gain * measured_variance,
    )
    return state[_ROLL]


@traceable
def _unadapted_band_factor(std: Any, dt: float, state: Any) -> Any:
    """The filter's noises are only typical ones, so its band follows what it cannot explain."""
    banking, gap = adaptive.unexplained(state[_FILTER:])
    factor = _LEAST_FACTOR + _FACTOR_BY_BANKING * abs(banking) + _FACTOR_BY_GAP * abs(gap) / std
    least = 1 / (state[_FAMILIARITY + familiarity.ROW_COUNT] + _FIRST_FACTOR_S / dt)
    change = follow(state, _FACTOR_CHANGE, factor - _FIRST_FACTOR, dt, _FACTOR_S, least)
    return _FIRST_FACTOR + change


@traceable
def _excess(
    sensors: Any, sideslip: Any, dt: float, blend: Blend, state: Any, residuals: Any
) -> Any:
    own = state[_FAMILIARITY:_FILTER]
    if blend.adapted:
        residuals[0], residuals[1] = adaptive.departures(blend.spreads, state[_FILTER:])
        residuals[2] = familiarity.steering_share(sensors, dt, blend.steering, own)
    else:
        residuals[0] = familiarity.kinematic_residual(sensors, sideslip, dt, blend.motion, own)
    return familiarity.update(sensors, dt, blend.limits, blend.adapted, own, residuals)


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
    residuals: Any,
) -> Any:
    """Move the precise `values` and `bands` towards the robust ones, and fill in the RMS
    `residuals`. Returns the largest of those over its limit."""
    index, known, filter_state = blend.sideslip_index, blend.known, state[_FILTER:]
    prediction, weights, spreads = predictions[index], blend.weights, blend.spreads
    sideslip, std, _ = adaptive.filter_step(
        sensors, prediction, dt, dt, known, weights, spreads, filter_state, scratch
    )
    if blend.adapted:  # The precise estimate has learnt only the driving that had labels.
        added = adaptive.labelled_correction(known, blend.correction, filter_state, scratch)
        sideslip, other = sideslip + added, adaptive.other_cars_band(sensors, filter_state)
        share = 1 - (1 - blend.share) * adaptive.within_labels(known, filter_state)
        own = blend.band_factor * adaptive.total_deviation(std, known, filter_state)
        familiar_band = np.sqrt(own * own + known.unknown_tyres * other * other)
        bands[index] = bands[index] + share * (familiar_band - bands[index])
        unfamiliar_band = np.sqrt(own * own + other * other)
    else:  # The two part in a deep slide. On clean sensors and roads, the precise is right.
        parting = (sideslip - values[index]) / (_PARTING * std)
        parting = parting * familiarity.MIN_KINEMATIC_LIMIT / blend.limits[0]
        share = blend.share / (1 + parting * parting)
        unfamiliar_band = std * _unadapted_band_factor(std, dt, state)
    values[index] = values[index] + share * (sideslip - values[index])
    if blend.filters_roll:
        values[1 - index] = _filtered_roll(sensors, values[1 - index], bands[1 - index], dt, state)
    excess = _excess(sensors, values[index], dt, blend, state, residuals)
    weight = familiarity.takeover(excess)
    for output in range(len(values)):
        prediction = predictions[output]
        if output == index:
            robust, band = sideslip, unfamiliar_band
        else:
            robust, spread = prediction[MEAN], prediction[STD] + prediction[UNCERTAINTY]
            band = _ROLL_DOUBT * abs(robust) + _ROLL_BAND * np.minimum(
                spread, abs(robust) + prediction[STD]
            )
        gap = robust - values[output]
        mixed = bands[output] * bands[output] + 4 * weight * gap * gap
        values[output] = values[output] + weight * gap
        bands[output] = np.sqrt(mixed + weight * (band * band - mixed))
    return excess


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
    """Returns each row's RMS residuals."""
    residuals, sensors = np.empty((len(x), len(blend.limits))), np.empty(SENSORS)
    scratch = np.empty(adaptive.SCRATCH_SIZE)
    for row in range(len(x)):
        if starts[row]:
            state[:] = 0
        select_sensors(x[row], columns, sensors)
        filled = values[row], bands[row], residuals[row]
        blend_row(sensors, predictions[row], dt, blend, state, scratch, *filled)
    return residuals
