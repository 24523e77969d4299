"""Fitting the adaptive filter to a car's driving: to that of train, and by its innovations."""

from dataclasses import dataclass, field, replace

import numpy as np

from simlog.logger.signals.fields import Floats
from simlog.trainers.stability import adaptive
from simlog.trainers.stability.corrections import (
    ADDS_TO,
    AY_SCALE,
    FORWARD,
    LIVE_TERMS,
    TERM_COUNT,
    TERMS,
)
from simlog.trainers.stability.drives import (
    AX,
    AY,
    MIN_SPEED,
    ROLL_RATE,
    STEERING,
    VX,
    YAW_RATE,
    Drives,
    six_sensors,
    straight_ahead,
)
from simlog.trainers.stability.observer import MEAN

_UNLABELLED = np.array([term.unlabelled for term in TERMS.values()])
_SLIP_SCALE, _SLIP_OFFSET = map(list(TERMS).index, ("slip_scale", "slip_offset"))
_OF_UNKNOWN_CAR = {"rear_length": 0.1, "imu_ahead": 0.12, "understeer": 0.0}
"""The spreads that differ from those of `TERMS` where train was not of the car, as fitted."""
_NOISES = list(adaptive.PARAMETERS)[: list(adaptive.PARAMETERS).index("rear_length")]
_ANOTHER_CAR = np.array([0.2, 0.08, 0.04, 0.03, 0.12])
_FITTED_CAR = np.array([0.2, 0.02, 0.04, 0.03, 0.03])
_SAME_CAR = np.array([0.03, 0.01, 0.003, 0.003, 0.01])
"""The live weights' spreads on any car, on the one that train simulates, and on another day."""
_NOISE_WITHOUT_AX = 3.0
_QUIET_AY_NOISE, _QUIET_LIVE_AY_NOISE = 0.012, 0.03
"""The noise of ay reaches the ensemble, and a smaller slip_scale explains it away. That bias grows
with the noise's square, so above these a fitted car keeps more and more of its own tyres: in the
fit, and while it predicts."""
_GENTLE_AY, _MAX_REAR_LENGTH = 3.0, 5.0  # m/s^2, m
_REWEIGHTINGS, _SMALL_ERROR = 12, 1e-4  # rad
_MEASURING_S = 0.25
"""Over this time a sensor's noise is white, whatever the dataset's low-pass has done to it."""
_MAX_LOG_FACTOR, _NOISE_PRIOR = 4, 3.0
"""The limit and the penalty on the logarithm of the factor by which a fit changes a noise."""
_BAND_FACTOR, _FITTED_BAND_FACTOR = 2.8, 2.0
"""The first allows for the model's own error, which a fitted filter has in its deviation."""
_SHORT_FIT_S = 200
"""The model's error is in proportion to the ensemble's, as fitted. A fit on this much driving
doubles its variance."""
_SMOOTHING_S, _MAX_FITTED_SIDESLIP, _AY_ERROR = 0.15, 0.2, 1.0  # s, rad, m/s^2
_ACCELEROMETER = {"ay_delay": 0.03, "imu_ahead": 0.5, "imu_above": 0.3, "ay_from_ax": 0.02}
"""How far these weights may be from 0 in train."""


@dataclass(frozen=True)
class Tuning:
    """All that the adaptive filter knows of a car."""

    parameters: dict[str, float]
    weights: Floats = field(default_factory=lambda: np.zeros(TERM_COUNT))
    spreads: Floats = field(default_factory=_ANOTHER_CAR.copy)
    band_factor: float = _BAND_FACTOR
    correction: Floats = field(default_factory=lambda: np.zeros(TERM_COUNT))
    """The terms' weights in what labels add to the filter's sideslip."""

    @property
    def record(self) -> np.void:
        record: np.void = np.array([*self.parameters.values()]).view(adaptive.PARAMETER_RECORD)[0]
        return record

    def changed(self, **parameters: float) -> "Tuning":
        return replace(self, parameters=self.parameters | parameters)


@dataclass(frozen=True)
class Driving:
    """Rows with an ensemble's sideslip `PREDICTION` and the labels, which may be NaN."""

    drives: Drives
    predictions: Floats
    labels: Floats

    def filtered(self, tuning: Tuning) -> Floats:
        """The rows of `adaptive.run_filter`, as when the model predicts."""
        return self._run(tuning, tuning.spreads, 1)[0]

    def estimate(self, tuning: Tuning) -> tuple[Floats, Floats]:
        """The sideslip and its standard deviation, as the model gives them."""
        rows = self.filtered(tuning)
        added = rows[:, adaptive.WITHIN_LABELS] * (
            rows[:, adaptive.FIRST_TERM :] @ tuning.correction
        )
        return rows[:, adaptive.SIDESLIP] + added, rows[:, adaptive.TOTAL_DEVIATION]

    def misfit(self, tuning: Tuning) -> float:
        return float(self._run(tuning, np.empty(0), self.stride)[0][:, adaptive.MISFIT].sum())

    def reweighted(self, tuning: Tuning, spreads: Floats) -> Tuning:
        """With the most likely weights, if they lie within `spreads` of the present ones."""
        _, changes, variances = self._run(tuning, spreads, self.stride)
        left = np.sqrt(np.maximum(variances[:LIVE_TERMS], 0) + _SAME_CAR**2)
        return replace(tuning, weights=tuning.weights + changes, spreads=left)

    @property
    def stride(self) -> int:
        """The rows from one measurement to the next, in a fit."""
        return max(round(_MEASURING_S * self.drives.rate_hz), 1)

    def _run(self, tuning: Tuning, spreads: Floats, stride: int) -> tuple[Floats, Floats, Floats]:
        rows = *self.drives.observer_inputs(), self.predictions
        return adaptive.run_filter(*rows, stride, tuning.record, tuning.weights, spreads)


def _default_noises(inputs: list[str]) -> dict[str, float]:
    noises = {name: adaptive.PARAMETERS[name] for name in _NOISES}
    return noises if "ax" in inputs else noises | {"ax_noise": _NOISE_WITHOUT_AX}


def _rear_length(driving: Driving) -> float:
    """In gentle driving the sideslip is this times r/u, less a multiple of the rear axle's force.

    The fit is for the least absolute error, since a slide on ice also has a small ay.
    """
    from scipy.ndimage import uniform_filter1d

    sensors = six_sensors(driving.drives)
    r, inverse_speed = sensors[YAW_RATE], 1 / np.maximum(sensors[VX], MIN_SPEED)
    biases = inverse_speed, np.ones(len(r))  # Of the yaw rate, and of ay.
    signals = np.array([r * inverse_speed, sensors[AY], np.gradient(r), *biases]).T
    labelled = np.isfinite(driving.labels) & (sensors[VX] > MIN_SPEED)

    def smooth(values: Floats) -> Floats:
        return np.asarray(uniform_filter1d(values, round(driving.drives.rate_hz) + 1, axis=0))

    gentle = (smooth(np.abs(sensors[AY])) < _GENTLE_AY) & (smooth(1.0 * ~labelled) < 1e-6)
    terms, sideslip = smooth(signals)[gentle], smooth(np.nan_to_num(driving.labels))[gentle]
    weights: Floats = np.ones(len(terms))
    for _ in range(_REWEIGHTINGS):
        fitted = np.linalg.lstsq(terms * weights[:, None], sideslip * weights, rcond=None)[0]
        weights = (np.abs(sideslip - terms @ fitted) + _SMALL_ERROR) ** -0.5
    return float(np.clip(fitted[0], 0, _MAX_REAR_LENGTH))


def _accelerometer(driving: Driving) -> tuple[float, dict[str, float]]:
    """The gain and the weights that turn the measured ay into the labels' dv/dt + r u.

    The measured ay is the regression's target. As a regressor, its noise would bias every weight.
    """
    from scipy.ndimage import gaussian_filter1d, maximum_filter1d

    drives, sideslip = driving.drives, np.nan_to_num(driving.labels)
    sensors, rate_hz = six_sensors(drives), drives.rate_hz
    u = sensors[VX] * (np.cos(sideslip) if "speed" in drives.inputs else 1)
    unusable = drives.starts | (u < MIN_SPEED) | ~(np.abs(driving.labels) < _MAX_FITTED_SIDESLIP)
    usable = ~maximum_filter1d(unusable, 2 * round(rate_hz) + 1)

    def smooth(values: Floats) -> Floats:
        return np.asarray(gaussian_filter1d(values, _SMOOTHING_S * rate_hz))

    def change(values: Floats) -> Floats:
        return np.asarray(np.gradient(values) * rate_hz)

    ay = change(u * np.tan(sideslip)) + sensors[YAW_RATE] * u
    signals = change(ay), change(sensors[YAW_RATE]), change(sensors[ROLL_RATE]), sensors[AX]
    terms = np.column_stack([*map(smooth, (ay, *signals)), np.ones(len(u))])[usable]
    spreads = np.array([_ANOTHER_CAR[AY_SCALE], *_ACCELEROMETER.values(), 1.0])
    gram = terms.T @ terms + np.diag(_AY_ERROR / spreads) ** 2
    scale, *weights = np.linalg.solve(gram, terms.T @ smooth(sensors[AY] - ay)[usable])
    gain = float(1 / (1 + scale))
    return gain, dict(zip((*_ACCELEROMETER, "ay_offset"), -gain * np.array(weights), strict=True))


def first_tuning(driving: Driving, sensors_known: bool) -> Tuning:
    """For the car of labelled rows, on a real road.

    With `sensors_known`, their places and delays are taken for those of the real ones.
    """
    gain, lateral = _accelerometer(driving)
    parameters = adaptive.PARAMETERS | _default_noises(driving.drives.inputs)
    tuning = Tuning(parameters, np.array([lateral.get(name, 0.0) for name in TERMS]))
    tuning = tuning.changed(rear_length=_rear_length(driving), ay_gain=gain)
    weights = driving.reweighted(tuning, np.where(ADDS_TO == FORWARD, _UNLABELLED, 0)).weights
    return replace(tuning, weights=weights, spreads=_FITTED_CAR if sensors_known else _ANOTHER_CAR)


def _handling(drives: Drives) -> dict[str, float]:
    """The linear relation of steering, curvature and ay, for the terms of understeer."""
    sensors = six_sensors(drives)
    sensors = sensors[:, sensors[VX] >= MIN_SPEED]
    terms = np.column_stack([sensors[YAW_RATE] / sensors[VX], sensors[AY]])
    per_curvature, per_ay = np.linalg.lstsq(terms, sensors[STEERING], rcond=None)[0].tolist()
    if not per_curvature:
        return {}
    return {"curvature_gain": 1 / per_curvature, "understeer_gradient": per_ay / per_curvature}


def _with_best_noises(driving: Driving, tuning: Tuning) -> Tuning:
    from scipy.optimize import minimize

    start, rows = np.array([tuning.parameters[name] for name in _NOISES]), len(driving.drives)

    def candidate(logs: Floats) -> Tuning:
        return tuning.changed(**dict(zip(_NOISES, (start * np.exp(logs)).tolist(), strict=True)))

    best = minimize(
        lambda logs: (driving.misfit(candidate(logs)) + _NOISE_PRIOR * logs @ logs) / rows,
        np.zeros(len(start)),
        bounds=[(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)] * len(start),
        options={"maxiter": 12, "eps": 1e-4},
    )
    return candidate(best.x)


def _without_offset(driving: Driving, tuning: Tuning) -> Tuning:
    """A car that drives straight ahead has no sideslip, whatever its sensors' biases."""
    weights = tuning.weights.copy()
    weights[_SLIP_OFFSET] = -straight_ahead(driving.drives, driving.predictions[:, MEAN])
    return replace(tuning, weights=weights)


def fit_unlabelled(driving: Driving, start: Tuning) -> Tuning:
    """The weights and the noises that make the filter's innovations most likely."""
    inputs, spreads = driving.drives.inputs, _UNLABELLED.copy()
    if unknown_car := np.array_equal(start.spreads, _ANOTHER_CAR):
        spreads = np.array([_OF_UNKNOWN_CAR.get(n, term.unlabelled) for n, term in TERMS.items()])
    parameters = start.parameters | _default_noises(inputs) | _handling(driving.drives)
    start = Tuning(parameters, start.weights, band_factor=_FITTED_BAND_FACTOR)
    start = _without_offset(driving, start)
    for _ in range(2):  # The term ay_scale leaves v itself unscaled, so it moves into the gain.
        scale = driving.reweighted(start, spreads).weights[AY_SCALE]
        start = start.changed(ay_gain=start.parameters["ay_gain"] / (1 - np.clip(scale, -0.5, 0.5)))
    best = _with_best_noises(driving, driving.reweighted(start, spreads))
    ay_noise = 0.0 if unknown_car else best.parameters["ay_noise"]
    in_fit, live = ((q / max(q, ay_noise)) ** 2 for q in (_QUIET_AY_NOISE, _QUIET_LIVE_AY_NOISE))
    spreads[_SLIP_SCALE] *= in_fit
    best = driving.reweighted(replace(best, weights=start.weights), spreads)
    best.spreads[_SLIP_SCALE] *= live
    seconds = len(driving.drives) / driving.drives.rate_hz
    return best.changed(
        slip_drift=live * adaptive.PARAMETERS["slip_drift"],
        model_error=best.parameters["error_scale"] * (1 + _SHORT_FIT_S / seconds) ** 0.5,
    )
