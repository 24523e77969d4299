"""How well each relation holds, once its gain, its terms and a bias are fitted within bounds."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simlog.logger.arrays import flagged_slices
from simlog.logger.check import thresholds as th
from simlog.logger.check.validation.excursions import Mask
from simlog.logger.check.validation.grid import ChannelGrid, averaged
from simlog.logger.check.validation.relation import Relation
from simlog.logger.signals.fields import Floats

TINY = 1e-30
"""Added to a divisor that may be zero."""
_ROWS = 6  # The measured side, the expected side, three terms and the bias.
_RIDGE, _PIN = 1e-9, 1e9
_BATCH_CELLS = 50_000


class Fit(NamedTuple):
    relation: Relation
    measured: Floats
    """Without the bias, and zero where a side has no value."""
    fitted: Floats
    broken: Mask
    """Where the error exceeds both the floor and `BROKEN_MISFIT` of the sides' size."""
    misfit: float
    """|measured - fitted| over |measured| + |fitted|: 0 is equal, 1 is opposite."""
    variation: float
    """The share of the sides' size that is not their mean."""
    gain: float
    ratio: float
    """The size of the measured side over that of the fitted."""
    correlation: float
    """Of the measured side with the expected."""
    lag_s: float
    """The small shift that would fit best, or zero if it would remove little of the error."""
    resolution_s: float
    """The shift that would double the squared error."""
    both_s: float
    """For how long both sides exceed the floor."""
    either_s: float
    faint_s: float
    """For how long either side exceeds `FAINT_FLOORS`."""
    broken_s: float
    known_s: float
    """For how long both sides have a value."""

    @property
    def residual(self) -> float:
        """The misfit of the sides' changes, which is all that a delay affects."""
        return self.misfit / (self.variation + TINY)

    @property
    def is_conclusive(self) -> bool:
        """Whether it is exact, or has seen several turns. In one, a slide imitates many faults."""
        if not self.relation.unless or self.residual < th.EXACT_RESIDUAL:
            return True
        if self.relation.unless == "drift" and self.both_s < th.VARIED_DRIVING_S:
            return False  # At the limit, a car answers each turn of a slalom with the same lag.
        return self.swings

    @property
    def swings(self) -> bool:
        """Whether both sides cross their range several times."""
        sides = self.measured[:: th.SWING_CELLS], self.fitted[:: th.SWING_CELLS]
        return all(np.abs(np.diff(side)).sum() > th.MIN_SWINGS * np.ptp(side) for side in sides)

    def cost(self, timing: bool) -> float:
        """What diagnosis minimises. No relation is exact, so tiny misfits count as equal."""
        floor = th.TIMING_FLOOR if timing else th.MISFIT_FLOOR[self.relation.kind]
        return math.log(self.misfit + floor * max(self.variation, th.MIN_VARIATION))

    def change_to(self, after: "Fit", timing: bool) -> float:
        """The change of cost. A relation that is poor before and after says nothing."""
        least = min(f.residual if timing else f.misfit for f in (self, after))
        turned = not timing and self.correlation < 0 and after.agrees_in_sign
        informative = self.faint_s and after.faint_s and (least < th.IGNORED_MISFIT or turned)
        change = after.cost(timing) - self.cost(timing)
        return th.WEIGHTS[self.relation.kind] * change if informative else 0.0

    @property
    def holds(self) -> bool:
        """Noise fits neither closely nor for long, so longer evidence may be further off."""
        kind = self.relation.kind
        # The fitted bias alone makes the means of faint signals agree.
        misfit = self.misfit if self.both_s >= th.MIN_EVIDENCE_S[kind] else self.residual
        if misfit < th.EXACT_MISFIT:
            return self.faint_s >= th.MIN_EVIDENCE_S[kind]
        if misfit < th.HOLDS_MISFIT[kind]:
            return self.both_s >= th.MIN_EVIDENCE_S[kind] or self.faint_s > th.LONG_EVIDENCE_S
        return misfit < th.ROUGH_MISFIT and self.both_s > th.LONG_EVIDENCE_S

    @property
    def suspect(self) -> bool:
        """Whether it is poor enough to look for a fault that explains it."""
        kind = self.relation.kind
        if self.faint_s < th.MIN_EVIDENCE_S[kind]:
            return False
        if self.relation.lenient and self.holds:
            return self.misfit > th.LENIENT_MISFIT
        if kind != "weak" or "sign" not in self.relation.detects:
            return self.misfit > th.HOLDS_MISFIT[kind] or self.is_off_scale
        # A weak relation is often poor. It points to a fault only by its sign or its size.
        off = "unit" in self.relation.detects and not 1 / th.WEAK_RATIO < self.ratio < th.WEAK_RATIO
        off |= self.correlation < 0 or self.is_off_scale
        return self.misfit > th.HOLDS_MISFIT[kind] and off and self.is_related

    @property
    def differs(self) -> bool:
        """Whether the sides differ in size by more than the allowed gain explains."""
        return not 1 / th.OFF_SCALE_RATIO < self.ratio < th.OFF_SCALE_RATIO

    @property
    def is_off_scale(self) -> bool:
        """Whether they do so where no road or slide can make them."""
        if not self.differs:
            return False
        if self.relation.tolerance is th.LONGITUDINAL:
            alike = self.correlation > th.SAME_SHAPE_CORRELATION
            error = np.abs(self.measured - self.fitted).max(initial=0, where=self.fitted != 0)
            no_hill = error > th.SLOPE_ERROR or self.swings  # No road follows each use of a pedal.
            return alike and self.both_s > th.STRONG_EVIDENCE_S and no_hill
        if self.relation.tolerance is th.VY_RATE:
            alike = self.correlation > th.SAME_VY_CORRELATION
            return alike and self.either_s > th.STRONG_EVIDENCE_S
        return self.relation.tolerance in (th.SPEED, th.VERTICAL) and self.both_s > th.VIOLATED_S

    @property
    def is_related(self) -> bool:
        """Whether the sides have one shape, so that a sign or a factor could make them agree."""
        alike = abs(self.correlation) > min(th.UNRELATED_CORRELATION, self.chance_correlation)
        return alike or self.variation < th.STEADY_VARIATION

    @property
    def chance_correlation(self) -> float:
        """What unrelated sides stay under by Fisher's test, with an independent sample a second."""
        bound = math.tanh(th.CHANCE_STANDARD_ERRORS / math.sqrt(self.either_s + TINY))
        return max(bound, th.MIN_CORRELATION)

    @property
    def agrees_in_sign(self) -> bool:
        """The road may spoil a weak relation's fit, and leave a correlation that is no chance."""
        rough = self.relation.kind == "weak" and self.relation.unless == "road"
        return rough and self.correlation > self.chance_correlation

    @property
    def far_off(self) -> slice | None:
        """The longest stretch in which the error is more than a slope or banking gives."""
        error = np.abs(self.measured - self.fitted)
        far = self.broken & (error > th.FAR_FLOORS * self.relation.floor)
        first, end = max(flagged_slices(far), key=np.ptp, default=(0, 0))
        return slice(first, end) if (end - first) * th.STEP_S > th.FAR_S else None

    @property
    def violated(self) -> bool:
        """Whether it is poorer than noise, the road and slides can account for."""
        long = self.broken_s >= max(th.VIOLATED_S, th.VIOLATED_SHARE * self.faint_s)
        poor = long and self.misfit > th.VIOLATED_MISFIT[self.relation.kind] and not self.holds
        return poor or self.is_off_scale


def _dot(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", first, second))


@lru_cache(maxsize=1024)
def _bounds(tolerance: th.Tolerance) -> Floats:
    unused = [(0.0, 0.0)] * (_ROWS - 3 - len(tolerance.terms))
    return np.array([tolerance.gains, *tolerance.terms, *unused, (-tolerance.bias, tolerance.bias)])


def sides_of(relation: Relation, grid: ChannelGrid) -> Sequence[Floats]:
    """A relation's sides, averaged over the time between its slowest channel's readings."""
    seconds = max(map(grid.resolution_s, relation.main))
    return [averaged(side, seconds) for side in relation.sides(grid)]


def _least_squares(gram: Floats, products: Floats, bounds: Floats) -> Floats:
    """Many small problems at once. Each round pins the weight that is furthest out of bounds.

    `gram` has a unit diagonal, to which the pins are added in place.
    """
    problems, diagonal = np.arange(len(gram)), np.arange(gram.shape[1])
    low, high = bounds[..., 0], bounds[..., 1]
    stiffness, pins = np.where(low == high, _PIN, _RIDGE), np.clip(0, low, high)
    for _ in diagonal:
        gram[:, diagonal, diagonal] = 1 + stiffness
        weights = np.linalg.solve(gram, (products + stiffness * pins)[..., None])[..., 0]
        allowed = weights.clip(low, high)
        excess = np.abs(weights - allowed) * (stiffness < _PIN)
        if not excess.any():
            break
        worst = problems, excess.argmax(axis=1)
        stiffness[worst] = np.where(excess[worst] > 0, _PIN, stiffness[worst])
        pins[worst] = np.where(excess[worst] > 0, allowed[worst], pins[worst])
    return np.asarray(allowed)


def fit(relations: Sequence[Relation], grid: ChannelGrid) -> dict[Relation, Fit]:
    """Fit relations in batches, which is far quicker than one by one."""
    size = max(1, _BATCH_CELLS // len(grid.moments))
    batches = (relations[start : start + size] for start in range(0, len(relations), size))
    return {result.relation: result for batch in batches for result in _fit(batch, grid)}


def _fit(relations: Sequence[Relation], grid: ChannelGrid) -> list[Fit]:
    """`a` holds the relations' measured sides in rows, and `b` their fitted sides."""
    rows = np.zeros((len(relations), _ROWS, len(grid.moments)))
    for table, relation in zip(rows, relations, strict=True):
        for row, side in enumerate(sides_of(relation, grid)):
            table[row] = side
    known = np.abs(rows.sum(axis=1)) < 1 / TINY
    np.copyto(rows, 0, where=~known[:, None])
    rows[:, -1] = known
    gram = rows @ rows.transpose(0, 2, 1)
    bounds = np.array([_bounds(relation.tolerance) for relation in relations])
    scale = np.sqrt(np.einsum("ijj->ij", gram)[:, 1:]) + TINY
    normal = gram[:, 1:, 1:] / scale[:, :, None] / scale[:, None, :]
    weights = _least_squares(normal, gram[:, 1:, 0] / scale, bounds * scale[..., None]) / scale
    a = rows[:, 0] - weights[:, -1:] * rows[:, -1]
    b = (weights[:, None, :-1] @ rows[:, 1:-1])[:, 0]
    counts, sums = np.maximum(gram[:, -1, -1], 1), gram[:, -1, :2]
    covariance = gram[:, :2, :2] - sums[:, :, None] * sums[:, None] / counts[:, None, None]
    correlation = covariance[:, 0, 1] / (
        np.sqrt(np.abs(covariance[:, 0, 0] * covariance[:, 1, 1])) + TINY
    )

    # A small lag makes the error proportional to the slope of the sides.
    error, both, steps = a - b, a + b, np.zeros_like(a)
    steps[:, 1:-1] = (b[:, 2:] - b[:, :-2]) * (known[:, 2:] & known[:, :-2] & known[:, 1:-1])
    error_power, step_power = _dot(error, error) + TINY, _dot(steps, steps) + TINY
    # The relation's own terms imitate a part of that slope, and only the rest shows a lag.
    overlap = (rows[:, 1:] @ steps[..., None])[..., 0] / scale
    imitated = _dot(overlap, np.linalg.solve(normal, overlap[..., None])[..., 0])
    own_power = np.abs(step_power - imitated) + _RIDGE * step_power
    lag = _dot(error, steps) / own_power
    lag_s = 2 * th.STEP_S * np.abs(lag) * (lag * _dot(error, steps) > th.LAG_SHARE * error_power)
    # At a low speed, a lever arm imitates any lag. Other terms are bounded by `Tolerance.lag_s`.
    has_arm = [relation.tolerance is th.LATERAL for relation in relations]
    resolution_s = 2 * th.STEP_S * np.sqrt(error_power / np.where(has_arm, own_power, step_power))
    variation = np.sqrt(np.abs(1 - both.sum(axis=1) ** 2 / counts / (_dot(both, both) + TINY)))

    error = np.abs(error, out=error)
    size = np.abs(a) + np.abs(b)
    larger = np.maximum(np.abs(a), np.abs(b))
    # Small values, which are mostly noise, weigh less. The weight of large ones is capped.
    floors = np.array([relation.floor for relation in relations])[:, None]
    cap = np.maximum(th.MAX_WEIGHT * size.sum(axis=1) / counts, th.MAX_WEIGHT * floors[:, 0])
    importance = np.minimum(size, cap[:, None])
    misfit = (_dot(importance, error) + TINY) / (_dot(importance, size) + TINY)
    broken = error > np.maximum(floors, th.BROKEN_MISFIT * size)
    lasting = (size - larger > floors, larger > floors, larger > th.FAINT_FLOORS * floors)
    seconds = (np.count_nonzero(cells, axis=1) * th.STEP_S for cells in (*lasting, broken, known))
    ratio = _dot(importance, np.abs(a)) / (_dot(importance, np.abs(b)) + TINY)
    figures = np.array(
        [misfit, variation, weights[:, 0], ratio, correlation, lag_s, resolution_s, *seconds]
    )
    return [
        Fit(r, a[n], b[n], broken[n], *row)
        for n, (r, row) in enumerate(zip(relations, figures.T.tolist(), strict=True))
    ]
