"""Finding which channels cause the lags of relations, and by how much they are late."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from simlog.logger.check import thresholds as th
from simlog.logger.check.diagnosis.faults import Entries, Fault, late_groups
from simlog.logger.check.validation.grid import Change, ChannelGrid
from simlog.logger.check.validation.lags import Lag, measure_lag
from simlog.logger.check.validation.physics import Validation
from simlog.logger.check.validation.relations import Relation

Lags = dict[Relation, Lag]


class Delay(NamedTuple):
    fault: Fault
    score: float
    evidence: list[Lag]
    """The lags that the shift removes."""
    partial: bool
    """Whether a kinematic constraint on these channels still lags after it."""


def delays(state: Validation, entries: Entries) -> Iterator[Delay]:
    """For each group of channels, the best shift that removes a lag and causes none."""
    timed = [r for r, f in state.fits.items() if r.kind != "tiebreak" and not r.weak and f.faint_s]
    lags = _measure((r for r in timed if state.fits[r].may_be_late), state.grid, state)
    late = [lag for lag in lags.values() if lag.late]
    if not late:
        return
    lags |= _measure((r for r in timed if r not in lags), state.grid, state)
    # Constraints have no lag of their own, so they give the shift best.
    late.sort(key=lambda lag: (not lag.relation.kinematic, lag.residual / lag.residual_in_time))
    suspects = {name for lag in late for name in lag.relation.channels}
    for group in late_groups(suspects, state.grid, entries):
        own = [lag for lag in late if set(group) & set(lag.relation.channels)]
        tried = (_try_shift(group, shift, own, lags, state) for shift in _shifts(group, own))
        if found := [delay for delay in tried if delay]:
            yield min(found, key=lambda delay: (delay.score, delay.fault.changes))


def _measure(relations: Iterable[Relation], grid: ChannelGrid, state: Validation) -> Lags:
    return {r: measure_lag(r, grid, state.fits[r].lever_arm_s) for r in relations}


def _shifts(group: tuple[str, ...], late: list[Lag]) -> set[float]:
    """The shifts that are worth trying, in seconds."""
    sizes = {
        round(lag.seconds - min(th.MAX_OWN_LAG_S, sum(lag.relation.tolerance.lags_s) / 2), 2)
        for lag in late[: th.SHIFT_CANDIDATES]
    }
    if "vx" in group or "vy" in group:
        sizes |= {round(size * factor, 2) for size in sizes for factor in th.SLIDE_SHIFT_FACTORS}
    return {sign * size for size in sizes for sign in (-1, 1) if abs(size) >= th.MIN_SHIFT_S}


def _try_shift(
    group: tuple[str, ...], shift_s: float, late: list[Lag], before: Lags, state: Validation
) -> Delay | None:
    changes = tuple(Change(name, name, shift_s=shift_s) for name in group)
    grid = state.grid.changed(changes)
    after = _measure((lag.relation for lag in late), grid, state)
    evidence = [lag for lag in late if _resolved(lag, after[lag.relation])]
    if not evidence:
        return None
    filtered = any(lag.filtered and lag.relation.kinematic for lag in late)
    if len(group) > 1 and filtered and not all(lag.filtered for lag in evidence):
        return None  # It would group a sensor that has a slow filter with one that is only late.
    partial = any(lag.surely_late and r.kinematic for r, lag in after.items())
    after |= _measure((r for r in before if r not in after and r.uses(group)), grid, state)
    if any(lag.surely_late and not before[r].late for r, lag in after.items()):
        return None
    score = sum(math.log(after[r].residual_in_time / before[r].residual_in_time) for r in after)
    if not score < -th.MIN_SHIFT_BENEFIT:
        return None
    for index, lag in enumerate(evidence):
        if lag.relation.instant:  # A channel that is one term of a side fits best by its own shift.
            shifted = after[lag.relation].residual_in_time
            evidence[index] = lag._replace(residual=min(lag.residual, shifted))
    fault = Fault("delay", changes, th.LATE_PENALTY if shift_s < 0 else th.EARLY_PENALTY)
    return Delay(fault, score + fault.cost, evidence, partial)


def _resolved(before: Lag, after: Lag) -> bool:
    return not after.late and after.residual_in_time < th.RESOLVED_RATIO * before.residual_in_time
