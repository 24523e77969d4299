"""Delays that cross-correlation misses, since the car's own response lags too.

Steering and lateral velocity are each a weighted sum of other signals at the same instant. The
weights depend on the car and on where its sensors sit, so they are fitted again at each lag.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from simlog.logger.check import thresholds as th
from simlog.logger.check.diagnosis.fixes import fix_lines
from simlog.logger.check.diagnosis.search import Diagnosis
from simlog.logger.check.groups import STEERING_ANGLES
from simlog.logger.check.reporting import report
from simlog.logger.check.validation.fits import TINY
from simlog.logger.check.validation.grid import Change, ChannelGrid
from simlog.logger.check.validation.motion import Motion, only_where
from simlog.logger.check.validation.values import is_test_signal, update_period
from simlog.logger.signals.fields import Floats
from simlog.schemas.findings import Finding

_ZERO = th.RESPONSE_EARLY_CELLS
"""The index of no lag."""


class Regression(NamedTuple):
    """`target` is a weighted sum of `terms`."""

    label: str
    target: Floats
    terms: list[Floats]
    max_residual: float
    causal: bool = False
    """Whether `target` causes the last term, whose weight then cannot be negative."""


class BestLag(NamedTuple):
    seconds: float
    residual: float
    residual_in_time: float
    sampling_error: float
    """One for a brief run, and falling with the square root of a longer one's length."""

    def improves(self, base: float, if_brief: float) -> bool:
        return self.residual_in_time / self.residual >= base + if_brief * self.sampling_error


def _steering(name: str, car: Motion, grid: ChannelGrid) -> Regression:
    """The single-track model: the Ackermann angle, understeer that grows, and yaw inertia."""
    vx, yaw_rate, yaw_acceleration = car.vx(grid), car.yaw_rate(grid), car.yaw_acceleration(grid)
    ay = grid["ay"] if "ay" in car.names else vx * yaw_rate
    gripping = (vx > th.MOVING_SPEED) & ~(np.abs(car.vy(grid)) > th.LINEAR_SLIP_RATIO * vx)
    # An accelerometer far forward already measures much of the yaw acceleration.
    rear_ay = ay - th.LEVER_ARM_M * yaw_acceleration if "ay" in car.names else ay
    terms = [yaw_rate / only_where(gripping, vx), rear_ay, ay * ay * ay, yaw_acceleration]
    return Regression("the car's turning", grid[name], terms, th.STEERING_RESIDUAL, causal=True)


def _vy_rate(car: Motion, grid: ChannelGrid) -> Regression:
    """A sensor's position adds yaw acceleration to this balance, and roll adds a share of ay."""
    terms = [car.vy_rate_from_ay(grid), grid["ay"], car.yaw_acceleration(grid)]
    return Regression(f"ay - {car.vx_from[0]} x yaw_rate", car.vy_rate(grid), terms, th.VY_RESIDUAL)


def _best_lag(model: Regression) -> BestLag | None:
    """The lag at which the terms explain most, if they explain enough there."""
    terms = np.array(model.terms)
    padded = np.concatenate([[np.nan] * _ZERO, model.target, [np.nan] * th.RESPONSE_LATE_CELLS])
    targets = sliding_window_view(padded, terms.shape[1])  # A row for each lag.
    known = np.isfinite(targets.sum(axis=0) + terms.sum(axis=0))
    if (cells := int(np.count_nonzero(known))) < th.RESPONSE_MIN_CELLS:
        return None
    targets, terms = targets[:, known], terms[:, known]
    targets -= targets.mean(axis=1, keepdims=True)
    terms -= terms.mean(axis=1, keepdims=True)
    terms /= np.sqrt(np.einsum("ij,ij->i", terms, terms))[:, None] + TINY
    gram, products = terms @ terms.T + th.RESPONSE_RIDGE * np.eye(len(terms)), terms @ targets.T
    weights = np.linalg.solve(gram, products)
    if model.causal and (negative := weights[-1] < 0).any():
        weights[:-1, negative] = np.linalg.solve(gram[:-1, :-1], products[:-1, negative])
        weights[-1, negative] = 0
    power = np.einsum("ij,ij->i", targets, targets)
    residuals = np.abs(1 - (weights * products).sum(axis=0) / power) + th.RESPONSE_RESIDUAL_FLOOR
    # In a slide the driver steers against the turn, and after it. Half a wave later fits too.
    same_sign = (products[0] if model.causal else weights[0]) > 0
    usable = same_sign & (power > th.MIN_OVERLAP_POWER * power[_ZERO])
    lags = (np.arange(len(residuals)) - _ZERO) * th.STEP_S
    best = int(np.argmin(np.where(usable, residuals, 2) * (1 + th.RESPONSE_PENALTY_PER_S * lags)))
    if not (_ZERO <= best < len(lags) - 1 and same_sign[best]):
        return None
    before, residual, after = residuals[best - 1 : best + 2].tolist()
    if not residual < min(model.max_residual, before, after):
        return None
    seconds = lags[best] + th.STEP_S * (before - after) / (2 * (before - 2 * residual + after))
    sampling_error = min(1.0, math.sqrt(th.RESPONSE_BRIEF_CELLS / cells))
    return BestLag(float(seconds), residual, float(residuals[: _ZERO + 1].min()), sampling_error)


def with_response_delays(found: list[Finding], state: Diagnosis) -> list[Finding]:
    """`found`, with the delays that the search missed, was unsure of or could only estimate."""
    certain = {str(f.channel) for f in found if f.fails and f.code == "delay"}
    for delay in _delays(state, certain):
        if delay.fails or delay.channel not in certain:
            found = [*(f for f in found if f.key != delay.key), delay]
    return found


def _delays(state: Diagnosis, certain: set[str]) -> Iterator[Finding]:
    series, stored = state.series, state.stored
    skip = {name for f in state.constraints if f.violated for name in f.relation.channels}
    for best, *_ in state.faults:
        if best.delay and len(best.fault.channels) > 1:  # Together they measure it better.
            skip.update(best.fault.channels)
    constant = state.grid.constants.keys() - {"vx", "speed"}
    car = Motion(frozenset(state.grid.values.keys() - constant))
    if not car.vx_from or "yaw_rate" not in car.names or skip & {"ay", "yaw_rate"}:
        return
    names = [name for name in STEERING_ANGLES if name in car.names]
    if "ay" in car.names and not {"vy", "sideslip"} <= car.names:  # Those two time each other.
        names += car.vy_from
    for name in names:
        if name in skip:
            continue
        # Take back this channel's shift, and the uncertain shifts of others, which would bias it.
        unsure = car.names - (certain - {name})
        shifts = {n: stored[n].shift_s - state.entries[n].shift_s for n in unsure}
        grid = state.grid.changed(tuple(Change(n, n, shift_s=s) for n, s in shifts.items() if s))
        model = _steering(name, car, grid) if name in STEERING_ANGLES else _vy_rate(car, grid)
        lag = _best_lag(model)
        if lag is None or lag.seconds < th.RESPONSE_MIN_DELAY_S:
            continue
        if not lag.improves(*th.RESPONSE_WARNING) or is_test_signal(series[name].values):
            continue
        message = (
            f"{name} has a delay: it is {lag.seconds:.2f} s late. Evidence: {model.label} leaves "
            f"{lag.residual_in_time:.2%} of it unexplained, and {lag.residual:.2%} once fixed."
        )
        shift = {"shift_s": round(stored[name].shift_s - lag.seconds, 2)}
        fix = fix_lines(stored, {name: state.entries[name].model_copy(update=shift)})
        if _is_certain(lag, max(update_period(series[name]), update_period(series["yaw_rate"]))):
            yield report("error", name, "delay", message, fix)
        else:
            message += " A sensor's filter may account for it."
            yield report("warning", name, "delay", message, fix)


def _is_certain(lag: BestLag, period_s: float) -> bool:
    shortest_s = max(th.ERROR_DELAY_S, period_s)
    if lag.seconds > th.CLEAR_DELAY_PERIODS * period_s:
        shortest_s = th.RESPONSE_ERROR_DELAY_S
    needed = th.RESPONSE_SHORT_ERROR if lag.seconds < th.ERROR_DELAY_S else th.RESPONSE_ERROR
    close = lag.residual * lag.sampling_error < th.RESPONSE_ERROR_RESIDUAL
    return lag.seconds >= shortest_s and close and lag.improves(*needed)
