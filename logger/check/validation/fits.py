"""How well the two sides of each relation agree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.validation.grid import ChannelGrid
from simlog.logger.check.validation.relations import Relation
from simlog.logger.signals.fields import Floats

TINY = 1e-30
"""Added to a divisor that may be zero."""


class Fit(NamedTuple):
    relation: Relation
    misfit: float
    """|measured - expected| over |measured| + |expected|: 0 is equal, 1 is opposite."""
    ratio: float
    """The RMS of the measured side over that of the expected."""
    correlation: float
    lag_s: float
    """A quick estimate of how late the measured side is; zero unless that explains some misfit."""
    both_s: float
    """For how long both sides exceed the floor."""
    either_s: float
    faint_s: float
    """For how long either side exceeds `FAINT_FLOORS`."""
    peak_error: float
    """In floors."""
    lever_arm_s: float
    """The lag that a sensor's position could account for."""

    @property
    def holds(self) -> bool:
        enough_s = th.MIN_EVIDENCE_S[self.relation.kind]
        if self.misfit < th.EXACT_MISFIT and self.faint_s >= enough_s:
            return True
        return self.misfit < th.HOLDS_MISFIT[self.relation.kind] and self.both_s >= enough_s

    @property
    def suspect(self) -> bool:
        """Whether it is poor enough to look for a fault that explains it."""
        kind = self.relation.kind
        if kind == "tiebreak" or self.faint_s < th.MIN_EVIDENCE_S[kind]:
            return False
        if self.relation.weak:
            low, high = self.relation.tolerance.gains
            # No sign or factor makes unrelated shapes agree, or improves the right sign and size.
            right = self.correlation > 0 and low <= self.ratio <= high
            if right or abs(self.correlation) < th.UNRELATED_CORRELATION:
                return False
            about_right = low / th.GAIN_MARGIN < self.ratio < high * th.GAIN_MARGIN
            if self.correlation > th.SAME_SHAPE_CORRELATION and not about_right:
                return True
        return self.misfit > th.HOLDS_MISFIT[kind]

    @property
    def violated(self) -> bool:
        """Whether it is poorer than noise, the road and slides can account for."""
        long = self.either_s >= max(th.VIOLATED_S, th.VIOLATED_SHARE * self.faint_s)
        large = long and self.peak_error > th.VIOLATED_FLOORS
        return large and self.misfit > th.VIOLATED_MISFIT[self.relation.kind] and self.suspect

    @property
    def may_be_late(self) -> bool:
        """Whether a full scan of lags is worth its time."""
        early, late = self.relation.tolerance.lags_s
        early_share, late_share = th.LAG_SUSPECT_SHARES
        in_time = early_share * early <= self.lag_s <= late_share * late
        return not in_time or self.misfit > th.LAG_SUSPECT_MISFIT[self.relation.kind]


def _dot(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", first, second))


def fit(relations: Sequence[Relation], grid: ChannelGrid) -> dict[Relation, Fit]:
    """Fit all relations at once. `a` holds their measured sides in rows, `b` the expected."""
    if not relations:
        return {}
    a, b = np.empty((2, len(relations), len(grid.moments)))
    for row, relation in enumerate(relations):
        a[row], b[row] = relation.sides(grid)
    tolerances = [relation.tolerance for relation in relations]
    floor, max_bias, low, high = np.array([(t.floor, t.bias, *t.gains) for t in tolerances]).T
    known = np.isfinite(a + b)
    unknown = ~known
    a[unknown] = b[unknown] = 0
    counts = np.maximum(np.count_nonzero(known, axis=1), 1)
    sum_a, sum_b, square_a, square_b = a.sum(axis=1), b.sum(axis=1), _dot(a, a), _dot(b, b)
    variances = (square_a - sum_a * sum_a / counts) * (square_b - sum_b * sum_b / counts)
    correlation = (_dot(a, b) - sum_a * sum_b / counts) / (np.sqrt(np.abs(variances)) + TINY)
    # The gain is estimated without the means, as far as a bias may account for them.
    bias_a = np.minimum(np.abs(sum_a), max_bias * counts)
    bias_b = np.abs(sum_b) * bias_a / (np.abs(sum_a) + TINY)
    power_a = square_a - bias_a * (2 * np.abs(sum_a) - bias_a) / counts
    power_b = square_b - bias_b * (2 * np.abs(sum_b) - bias_b) / counts
    ratio = np.sqrt(np.abs(power_a) / (np.abs(power_b) + TINY))
    gain = ratio.clip(low, high)
    b *= gain[:, None]
    a -= ((sum_a - gain * sum_b) / counts).clip(-max_bias, max_bias)[:, None]
    a[unknown] = 0

    # A small lag makes the error proportional to the slope of the expected side.
    error = a - b
    steps = np.zeros_like(a)
    steps[:, 1:-1] = (b[:, 2:] - b[:, :-2]) * (known[:, 2:] & known[:, :-2] & known[:, 1:-1])
    # On a ramp, a lag looks like a bias or a gain, so those parts of the steps are regressed out.
    sum_b, sum_steps = gain * sum_b, steps.sum(axis=1)
    covariance = _dot(steps, b) - sum_steps * sum_b / counts
    trend = covariance / (np.abs(gain * gain * square_b - sum_b * sum_b / counts) + TINY)
    steps -= trend[:, None] * b + ((sum_steps - trend * sum_b) / counts)[:, None]
    steps[unknown] = 0
    projection, step_power = _dot(error, steps), _dot(steps, steps) + TINY
    explains = projection * projection > th.LAG_EXPLAINED_SHARE * step_power * _dot(error, error)
    lag = np.where(explains, -2 * th.STEP_S * projection / step_power, 0.0)

    a, b, error = np.abs(a, out=a), np.abs(b, out=b), np.abs(error, out=error)
    size, larger = a + b, np.maximum(a, b)
    # Small values, which are mostly noise, weigh less. The weight of large ones is capped.
    weights = np.minimum(size, (th.MAX_WEIGHT * size.sum(axis=1) / counts)[:, None])
    total = _dot(weights, size)
    misfit = np.where(total > 0, _dot(weights, error) / (total + 1e-300), 1.0)
    floors = floor[:, None]
    seconds = [
        np.count_nonzero(above, axis=1) * th.STEP_S
        for above in (size - larger > floors, larger > floors, larger > th.FAINT_FLOORS * floors)
    ]
    lever_arm_s = np.array([r.lever_arm_lags for r in relations]) * _lever_arm_lag(grid)
    columns = [misfit, ratio, correlation, lag, *seconds, error.max(axis=1) / floor, lever_arm_s]
    rows = np.array(columns).T.tolist()
    return {relation: Fit(relation, *row) for relation, row in zip(relations, rows, strict=True)}


def _lever_arm_lag(grid: ChannelGrid) -> float:
    """The seconds that the car takes to travel the longest lever arm."""
    if grid.speed is None:
        return 0.0
    speed = np.abs(grid.speed[np.isfinite(grid.speed)])
    return th.LEVER_ARM_M * float(speed.sum() / (speed @ speed + 1e-9))
