"""Measuring the lag between the two sides of a relation, by cross-correlation."""

import math
from typing import NamedTuple

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.validation.grid import ChannelGrid
from simlog.logger.check.validation.motion import finite_mean
from simlog.logger.check.validation.relations import Relation
from simlog.logger.signals.fields import Floats

_LAGS = np.arange(-th.MAX_LAG_CELLS, th.MAX_LAG_CELLS + 1) * th.STEP_S
_ZERO = th.MAX_LAG_CELLS
"""The index of no lag."""


class Lag(NamedTuple):
    """The lag at which a relation fits best. A residual is the share of variance unexplained."""

    relation: Relation
    seconds: float
    """By how much the measured side is late."""
    residual: float
    residual_in_time: float
    """The least among the lags that the relation allows."""
    residual_with_lever_arm: float
    """The same, allowing for a sensor's position."""
    amplitude: float
    """The standard deviation of the measured side, in floors."""
    distinct: bool
    """Whether the fit worsens again on both sides of this lag. On a ramp it does not."""
    sharpness: float
    """How quickly the later side changes, as a share of how quickly the earlier does."""

    @property
    def late(self) -> bool:
        kind = self.relation.kind
        return (
            self.residual < th.LATE_RESIDUAL[kind]
            and self.residual < th.LATE_RATIO[kind] * self.residual_in_time
            and (self.relation.kinematic or self.amplitude > th.LATE_AMPLITUDE_FLOORS)
        )

    @property
    def exact(self) -> bool:
        """Whether the relation has no lag of its own, and no filter has smoothed a side."""
        return self.relation.instant and self.sharpness > th.SHARP_RATIO

    @property
    def filtered(self) -> bool:
        """A slow filter lags too, but it also smooths the signal, which no shift undoes."""
        return self.sharpness < th.FILTERED_RATIO and self.residual > th.FILTERED_RESIDUAL

    @property
    def surely_late(self) -> bool:
        relation, close = self.relation, self.residual < th.SURELY_LATE_RESIDUAL
        compares_speeds = relation.subject in ("speed", "wheel", "free_axle")
        if "x" in relation.channels or (compares_speeds and "speed" in relation.channels):
            # Speeds and positions fit very closely, and an unmeasured slide looks like a lag.
            close = self.residual < th.SURELY_LATE_TRAVEL_RESIDUAL and bool(relation.minor)
        limit = th.SURELY_LATE_RATIO[relation.kind] * self.residual_with_lever_arm
        return self.late and self.distinct and close and self.residual < limit


def _powers(side: Floats) -> tuple[Floats, Floats, Floats]:
    """A centred signal to the powers 0, 1 and 2, each zero where the signal is missing."""
    known = np.isfinite(side)
    centred = np.where(known, side - finite_mean(side), 0.0)
    return known.astype(np.float64), centred, centred * centred


def measure_lag(relation: Relation, grid: ChannelGrid, lever_arm_s: float) -> Lag:
    measured, expected = relation.sides(grid)
    a, b = np.zeros((3, len(measured) + 2 * th.MAX_LAG_CELLS)), _powers(expected)
    a[:, th.MAX_LAG_CELLS : -th.MAX_LAG_CELLS] = _powers(measured)
    count, sum_a, square_a, sum_b, square_b, product = (
        np.correlate(a[i], b[j]) for i, j in ((0, 0), (1, 0), (2, 0), (0, 1), (0, 2), (1, 1))
    )
    power_a, power_b = square_a - sum_a**2 / count, square_b - sum_b**2 / count
    correlation = (product - sum_a * sum_b / count) / np.sqrt(power_a * power_b)
    usable = (count > th.MIN_CELLS) & (correlation > 0)
    for power in (power_a, power_b):
        usable &= power > th.MIN_OVERLAP_POWER * power[_ZERO]
    floor = th.RESIDUAL_FLOOR["kinematic" if relation.instant else relation.kind]
    residuals = np.where(usable, np.abs(1 - correlation**2), 1.0) + floor
    best = int(np.argmin(residuals * (1 + th.LAG_PENALTY_PER_S * np.abs(_LAGS))))
    seconds, residual = float(_LAGS[best]), float(residuals[best])
    if 0 < best < len(_LAGS) - 1:  # Parabolic interpolation between cells.
        before, after = residuals[best - 1], residuals[best + 1]
        if (curvature := before - 2 * residual + after) > 0:
            seconds += th.STEP_S * float(np.clip((before - after) / (2 * curvature), -1, 1))

    def least_residual(early: float, late: float) -> float:
        if early <= seconds <= late:
            return residual
        inside = residuals[(early <= _LAGS) & (late >= _LAGS)]
        return float(min(*inside, *np.interp((early, late), _LAGS, residuals)))

    early, late = relation.tolerance.lags_s
    in_time = least_residual(early, late)
    with_arm = least_residual(early - lever_arm_s, late + lever_arm_s)
    amplitude = math.sqrt(abs(power_a[_ZERO]) / max(count[_ZERO], 1)) / relation.tolerance.floor
    apart = th.DISTINCT_CELLS
    distinct = abs(best - _ZERO) < th.MAX_LAG_CELLS - apart and bool(
        min(residuals[best - apart], residuals[best + apart]) > th.DISTINCT_RATIO * residual
    )
    sharpness = 1.0
    if not early <= seconds <= late:
        if relation.lever_arm_term is not None:
            term = relation.lever_arm_term(grid)
            with_arm = min(with_arm, floor + _residual_with(measured, expected, term))
        steps_a, steps_b = np.nanvar(np.diff(measured)), np.nanvar(np.diff(expected))
        ratio = float(steps_a * power_b[_ZERO] / (steps_b * power_a[_ZERO]))
        sharpness = ratio ** math.copysign(0.5, seconds)
    return Lag(relation, seconds, residual, in_time, with_arm, amplitude, distinct, sharpness)


def _residual_with(measured: Floats, expected: Floats, term: Floats) -> float:
    """The residual at no lag, if any share of `term` may be added to the expected side."""
    rows = np.array([measured, expected, term])
    rows = rows[:, np.isfinite(rows.sum(axis=0))]
    if rows.shape[1] < th.MIN_CELLS:
        return 1.0
    rows -= rows.mean(axis=1, keepdims=True)
    measured, expected, term = rows
    gain, share = np.linalg.lstsq(rows[1:].T, measured, rcond=None)[0]
    error = measured - gain * expected - np.clip(share, -1, 1) * term
    return float(error @ error / (measured @ measured))
