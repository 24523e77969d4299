"""The candidate delays: which channels may be late, and by how much."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from simlog.logger.check import thresholds as th
from simlog.logger.check.diagnosis.faults import Entries, Fault, groups
from simlog.logger.check.groups import GEOGRAPHIC, PLANAR, SAME_DELAY, WHEELS
from simlog.logger.check.validation.fits import Fit, fit, sides_of
from simlog.logger.check.validation.grid import Change
from simlog.logger.check.validation.motion import Names
from simlog.logger.check.validation.physics import Validation
from simlog.logger.signals.fields import Floats


def delays(state: Validation, entries: Entries, shifted: set[str]) -> Iterator[Fault]:
    """For one channel, a sensor's channels or all of a stream: the shift that fits best."""
    timed = (result for relation, result in state.fits.items() if "delay" in relation.detects)
    lags = {result.relation: lag for result in timed if (lag := _lags(result, state))}
    streams: dict[str, Names] = {}
    for name in state.grid.values if lags else ():
        stream = str(entries[name].source).partition(":")[0]
        streams[stream] = (*streams.get(stream, ()), name)
    timed_by = {r: set(r.channels) if r.kind == "weak" else r.timed for r in lags}
    found = groups(set().union(*timed_by.values()), state, [*SAME_DELAY, *streams.values()])
    exact = [
        f.relation for f in state.constraints if f.residual < th.EXACT_RESIDUAL and not f.lag_s
    ]
    alone: dict[str, float] = {}
    for group, penalty in found.items():
        others = state.car.names.difference(group)
        never_alone = len(group) == 1 and group[0] in (*PLANAR, *GEOGRAPHIC, *WHEELS)
        in_time = any(r.times(group) and set(group) & set(r.channels) for r in exact)
        if never_alone or in_time or not others or shifted.intersection(group):
            continue
        starts = {lag for r in lags if timed_by[r].intersection(group) for lag in lags[r]}
        shift_s = _best_shift(group, starts, state)
        alone.setdefault(group[0] if len(group) == 1 else "", shift_s)
        if shift_s > 0 and (len(others) < len(group) or others in map(frozenset, found)):
            continue  # That all the others are late says the same.
        if shift_s and all(alone.get(name, 0) / shift_s < th.OWN_SHIFT_RATIO for name in group):
            penalty = min(penalty, th.MIRROR_PENALTY) + th.DELAY_PENALTY_PER_S * abs(shift_s)
            penalty += th.LATE_PENALTY if shift_s < 0 else th.EARLY_PENALTY
            yield Fault("delay", _shifted(group, shift_s), penalty)


def _shifted(group: Names, shift_s: float) -> tuple[Change, ...]:
    return tuple(Change(name, name, shift_s=shift_s) for name in group)


def _lags(result: Fit, state: Validation) -> set[int]:
    """Roughly how many cells may lie between a relation's sides."""
    kind = result.relation.kind
    excited_s = result.either_s if kind == "weak" else result.faint_s
    # A slow signal changes little in any delay, so a constraint's small misfit may hide one.
    late = result.relation.kinematic and result.lag_s > th.ERROR_DELAY_S
    in_time = result.residual < th.IN_TIME_RESIDUAL[kind] and not late
    if excited_s < th.MIN_EVIDENCE_S[kind] or in_time:
        return set()
    slight = result.residual < th.INCONCLUSIVE_RESIDUAL and result.lag_s < th.INCONCLUSIVE_LAG_S
    if slight and not result.is_conclusive:
        return set()
    small = result.lag_s > th.SMALL_LAG_S
    found = {math.ceil(min(result.lag_s, 1) / th.STEP_S)} if small else set()
    # A constraint's terms can hide a long lag from the fit, but not from the correlation.
    hidden = result.relation.kinematic and result.correlation < th.IN_TIME_CORRELATION
    if not (small or hidden or result.residual > th.LAG_SUSPECT_RESIDUAL):
        return found
    sides = np.array(sides_of(result.relation, state.grid)[:2])
    known = np.isfinite(sides.sum(axis=0))
    a, b = np.where(known, sides - sides[:, known].mean(axis=1, keepdims=True), 0)

    def sums(first: Floats, second: Floats) -> Floats:
        # np.correlate would wake BLAS's threads for each lag.
        shifted = sliding_window_view(np.pad(first, th.MAX_LAG_CELLS), len(second))
        return np.asarray(np.einsum("ij,j->i", shifted, second))

    powers = sums(a * a, known * 1.0) * sums(known * 1.0, b * b)
    correlations = np.nan_to_num(sums(a, b) / np.sqrt(powers), posinf=0)
    # A periodic signal fits at many lags, and the shortest wins.
    lags = np.abs(np.arange(-th.MAX_LAG_CELLS, th.MAX_LAG_CELLS + 1))
    best = np.argmax(correlations - th.LAG_BIAS_PER_S * th.STEP_S * lags)
    left, in_time = 1 - correlations[best], 1 - correlations[th.MAX_LAG_CELLS]
    better = left < min(1 - th.LAG_CORRELATION, th.LAG_IMPROVEMENT * in_time)
    return found | {int(lags[best])} if better else found


def _best_shift(group: Names, starts: set[int], state: Validation) -> float:
    """Descend from the best of the `starts`, either way, and interpolate between cells."""
    relations = [r for r, result in state.fits.items() if result.faint_s and r.times(group)]
    if not relations:
        return 0.0

    @cache
    def cost(cells: int) -> float:
        fits = (
            fit(relations, state.grid.changed(_shifted(group, cells * th.STEP_S))) if cells else {}
        )
        return sum(state.fits[r].change_to(after, timing=True) for r, after in fits.items())

    best = min((0, *sorted(starts), *(-cells for cells in sorted(starts))), key=cost)
    while (step := min((best, best - 1, best + 1), key=cost)) != best:
        if abs(best := step) > th.MAX_LAG_CELLS:
            return 0.0
    before, at, after = (np.exp(2 * cost(best + n) / len(relations)) for n in (-1, 0, 1))
    seconds = th.STEP_S * (best + (before - after) / (2 * (before - 2 * at + after) + 1e-12))
    return round(float(seconds), 2) if abs(seconds) >= th.MIN_DELAY_S else 0.0
