"""How well the two sides of each relation agree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simlog.logger.check.validation.grid import STEP_S, Drive
from simlog.logger.check.validation.relations import LEVER_M, Relation
from simlog.logger.signals.fields import Floats

_TOLERANCE = {"law": 0.2, "habit": 0.3, "hint": 0.3}
_EXACT = 0.09
"""Noise never fits this well, so such a fit counts however faint its signals are."""
_FAINT = 0.02
_ENOUGH_S = {"law": 1.5, "habit": 2.5, "hint": 2.5}


class Fit(NamedTuple):
    relation: Relation
    misfit: float
    """|measured - expected| over |measured| + |expected|: 0 is equal, 1 is opposite."""
    ratio: float
    """The size of the measured side over that of the expected."""
    alike: float
    """The correlation of the two sides."""
    lag: float
    """A quick estimate of how late the measured side is; zero unless that explains some misfit."""
    both_s: float
    """For how long both sides exceed the floor."""
    either_s: float
    faint_s: float
    """For how long either side exceeds a fiftieth of the floor."""
    worst: float
    """The largest difference, in floors."""
    slack: float
    """Seconds of lag that a sensor's position could account for."""

    @property
    def holds(self) -> bool:
        enough = _ENOUGH_S[self.relation.kind]
        if self.misfit < _EXACT and self.faint_s >= enough:
            return True
        return self.misfit < _TOLERANCE[self.relation.kind] and self.both_s >= enough

    @property
    def off(self) -> bool:
        """Whether it is worth looking for an explanation."""
        kind = self.relation.kind
        if self.relation.quiet:
            low, high = self.relation.gains
            # No sign or factor brings unlike shapes together, or betters the right sign and size.
            if abs(self.alike) < 0.55 or (self.alike > 0 and low <= self.ratio <= high):
                return False
            if self.alike > 0.95 and not low / 1.4 < self.ratio < high * 1.4:
                return self.faint_s >= _ENOUGH_S[kind]  # The same shape, in another size.
        return kind != "hint" and self.misfit > _TOLERANCE[kind] and self.faint_s >= _ENOUGH_S[kind]

    @property
    def broken(self) -> bool:
        """Whether it is off by more than noise, the road and slides account for."""
        loud = self.either_s >= max(3.0, 0.1 * self.faint_s) and self.worst > 3
        return self.off and loud and self.misfit > (0.35 if self.relation.kind == "law" else 0.6)

    @property
    def may_be_late(self) -> bool:
        """`lag` falls short of a long lag, so a suspicion needs less than the relation allows."""
        early, late = self.relation.lags
        poor = self.misfit > (0.05 if self.relation.kind == "law" else 0.2)
        return poor or not 0.6 * early <= self.lag <= 0.5 * late


def fit(relations: Sequence[Relation], drive: Drive) -> list[Fit]:
    sides = np.empty((2, len(relations), len(drive.moments)))
    for row, relation in enumerate(relations):
        sides[0, row], sides[1, row] = relation.sides(drive)
    slack = 0.0
    if (speed := drive.values.get("vx", drive.values.get("speed"))) is not None:
        pace = np.abs(speed[np.isfinite(speed)])
        slack = LEVER_M * float(pace.sum() / (pace @ pace + 1e-9))
    return _fit(relations, sides[0], sides[1], slack)


def _dot(one: Floats, other: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", one, other))


def _fit(relations: Sequence[Relation], a: Floats, b: Floats, slack: float) -> list[Fit]:
    """Each row of `a` against that of `b`. Both are overwritten."""
    floor, most_bias, low, high = np.array([(r.floor, r.bias, *r.gains) for r in relations]).T
    known = np.isfinite(a + b)
    unknown = ~known
    a[unknown] = b[unknown] = 0
    counts = np.maximum(np.count_nonzero(known, axis=1), 1)
    sum_a, sum_b, square_a, square_b = a.sum(axis=1), b.sum(axis=1), _dot(a, a), _dot(b, b)
    spreads = (square_a - sum_a * sum_a / counts) * (square_b - sum_b * sum_b / counts)
    alike = (_dot(a, b) - sum_a * sum_b / counts) / (np.sqrt(np.abs(spreads)) + 1e-30)
    # The gain is judged without the means, as far as a bias may account for them.
    spare = np.minimum(np.abs(sum_a), most_bias * counts)
    spare_b = np.abs(sum_b) * spare / (np.abs(sum_a) + 1e-30)
    power_a = square_a - spare * (2 * np.abs(sum_a) - spare) / counts
    power_b = square_b - spare_b * (2 * np.abs(sum_b) - spare_b) / counts
    ratio = np.sqrt(np.abs(power_a) / (np.abs(power_b) + 1e-30))
    gain = ratio.clip(low, high)
    b *= gain[:, None]
    a -= ((sum_a - gain * sum_b) / counts).clip(-most_bias, most_bias)[:, None]
    a[unknown] = 0

    error = a - b
    steps = np.zeros_like(a)
    steps[:, 1:-1] = (b[:, 2:] - b[:, :-2]) * (known[:, 2:] & known[:, :-2] & known[:, 1:-1])
    # On a ramp, a lag looks like a bias or a gain, so those parts of the steps do not count.
    sum_b, sum_steps = gain * sum_b, steps.sum(axis=1)
    shared = _dot(steps, b) - sum_steps * sum_b / counts
    follows = shared / (np.abs(gain * gain * square_b - sum_b * sum_b / counts) + 1e-30)
    steps -= follows[:, None] * b + ((sum_steps - follows * sum_b) / counts)[:, None]
    steps[unknown] = 0
    along, steepness = _dot(error, steps), _dot(steps, steps) + 1e-30
    explains = along * along > 0.02 * steepness * _dot(error, error)
    lag = np.where(explains, -2 * STEP_S * along / steepness, 0.0)

    a, b, error = np.abs(a, out=a), np.abs(b, out=b), np.abs(error, out=error)
    size, larger = a + b, np.maximum(a, b)
    # Quiet moments, which are mostly noise, count less. Loud ones do not count more.
    weights = np.minimum(size, (2 * size.sum(axis=1) / counts)[:, None])
    total = _dot(weights, size)
    misfit = np.where(total > 0, _dot(weights, error) / (total + 1e-300), 1.0)
    floors = floor[:, None]
    seconds = [
        np.count_nonzero(above, axis=1) * STEP_S
        for above in (size - larger > floors, larger > floors, larger > _FAINT * floors)
    ]
    columns = np.array([misfit, ratio, alike, lag, *seconds, error.max(axis=1) / floor]).T.tolist()
    return [
        Fit(relation, *column, slack if relation.lever else 0.0)  # type: ignore[call-arg]
        for relation, column in zip(relations, columns, strict=True)
    ]
