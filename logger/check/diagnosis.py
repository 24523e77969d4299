"""Finding the fewest mistakes that make a run's relations hold.

Each candidate is undone on trial. It must mend a relation and break none, and the one that
leaves the least misfit over all relations wins. Then the search starts again on the mended drive.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from simlog.logger.check.drive import Change, Drive
from simlog.logger.check.faults import (
    MPH,
    Entries,
    Fault,
    late_groups,
    mended_entry,
    scalings,
    swaps,
)
from simlog.logger.check.fits import Fit, best_lag, fit
from simlog.logger.check.limits import beyond_belief
from simlog.logger.check.relations import Relation

_MOST_FAULTS = 12
_TIE = 0.18
_UNIT_TOLERANCE = 1.2
_LEAST_SHIFT_S = 0.06


@dataclass
class Trial:
    fault: Fault
    score: float
    """The change in the sum of the logarithms of the misfits, plus the fault's cost."""
    mended: list[tuple[Fit, Fit]]
    """Before and after, the clearest first."""
    unbelievable: dict[str, float]
    """The values that it brings back within a car's limits."""
    after: dict[Relation, Fit]
    entries: Entries = field(default_factory=dict)
    """The entries of its channels, with this fault and all earlier ones undone."""


@dataclass
class Diagnosis:
    drive: Drive
    """With every fault undone."""
    entries: Entries
    fits: dict[Relation, Fit]
    faults: list[list[Trial]] = field(default_factory=list)
    """For each fault, the explanations that fit equally well, the best first."""
    unbelievable: dict[str, float] = field(default_factory=dict)


def diagnose(drive: Drive, relations: tuple[Relation, ...], entries: Entries) -> Diagnosis:
    fits = dict(zip(relations, fit(relations, drive), strict=True)) if relations else {}
    state = Diagnosis(drive, dict(entries), fits)
    for _ in range(_MOST_FAULTS):
        found = ((name, beyond_belief(name, state.drive)) for name in state.drive.values)
        state.unbelievable = {name: value for name, value in found if value is not None}
        trials = sorted(_trials(state), key=lambda trial: trial.score)
        if not trials:
            break
        best, equals = trials[0], []
        blamed: set[str] = set()
        for trial in trials:
            rival = trial is best or (
                trial.score < best.score + _TIE and _same_evidence(trial, best)
            )
            if rival and not blamed.intersection(trial.fault.channels):
                blamed.update(trial.fault.channels)
                changes = trial.fault.changes
                trial.entries = {
                    c.channel: mended_entry(c, trial.fault, state.entries) for c in changes
                }
                equals.append(trial)
        state.faults.append(equals)
        state.drive = state.drive.changed(best.fault.changes)
        state.entries |= best.entries
        state.fits |= best.after
    return state


def _same_evidence(one: Trial, other: Trial) -> bool:
    first, second = ({before.relation for before, _ in trial.mended} for trial in (one, other))
    return bool(first & second)


def _trials(state: Diagnosis) -> Iterator[Trial]:
    drive, entries = state.drive, state.entries
    suspects = {name for each in state.fits.values() if each.off for name in each.relation.channels}
    suspects |= state.unbelievable.keys()
    if suspects:
        for fault in (*scalings(suspects, drive, entries), *swaps(suspects, drive, entries)):
            if (trial := _try(fault, state, {})) is not None:
                yield trial
    lags = {}
    for relation, each in state.fits.items():
        if each.off or each.too_late(each.lag):
            lag = best_lag(relation, drive) if each.misfit > 0.1 else each.lag
            if each.too_late(lag) and not relation.quiet:
                lags[relation] = lag
    suspects = {name for relation in lags for name in relation.channels}
    for group in late_groups(suspects, drive, entries) if lags else ():
        sizes = {
            round(abs(lag), 1) or 0.1 for r, lag in lags.items() if set(group) & set(r.channels)
        }
        shift = _best_shift(group, sizes, state)
        # Sensors are late far more often than the others are.
        fault = Fault("delay", _delayed(group, shift), 0.2 if shift < 0 else 0.5)
        if abs(shift) >= _LEAST_SHIFT_S and (trial := _try(fault, state, lags)) is not None:
            yield trial


def _delayed(group: tuple[str, ...], shift: float) -> tuple[Change, ...]:
    return tuple(Change(name, name, shift_s=shift) for name in group)


def _touched(names: tuple[str, ...], state: Diagnosis) -> list[Relation]:
    return [r for r in state.fits if not set(names).isdisjoint(r.channels + r.also)]


def _gain(before: Fit, after: Fit, delay: bool = False) -> float:
    """Negative where the fit improves. A relation that is poor either way has no say."""
    if min(before.misfit, after.misfit) > 0.5 or not (before.faint_s and after.faint_s):
        return 0.0
    if delay and not (
        before.too_late(before.lag) or after.too_late(after.lag) or before.off or after.off
    ):
        if before.relation.kind != "law":
            return 0.0  # A habit has a lag of its own, which is no reason to shift anything.
    floor = 0.003 if delay else 0.01 if before.relation.kind == "law" else 0.04
    return math.log((after.misfit + floor) / (before.misfit + floor))


def _best_shift(group: tuple[str, ...], sizes: set[float], state: Diagnosis) -> float:
    relations = [r for r in _touched(group, state) if r.kind != "hint" and not r.quiet]
    # Laws have no lag of their own, so where there are any, they alone give the shift.
    laws = [
        r
        for r in relations
        if r.kind == "law" and set(group) & set(r.channels) and set(r.channels) - set(group)
    ]
    relations = laws or relations

    def misfit(shift: float) -> float:
        after = fit(relations, state.drive.changed(_delayed(group, shift)))
        return sum(_gain(state.fits[each.relation], each, True) for each in after)

    least, best = min((misfit(sign * size), sign * size) for size in sizes for sign in (-1, 1))
    if least > -0.05:
        return 0.0
    for step in (0.08, 0.04, 0.02, 0.01):
        least, best = min((least, best), *((misfit(best + s), best + s) for s in (-step, step)))
    return round(best, 2)


def _try(fault: Fault, state: Diagnosis, lags: dict[Relation, float]) -> Trial | None:
    names, delay = fault.channels, fault.code == "delay"
    drive, touched = state.drive.changed(fault.changes), _touched(names, state)
    believable = {name: beyond_belief(name, drive) is None for name in names}
    if any(not ok and name not in state.unbelievable for name, ok in believable.items()):
        return None
    cured = {
        n: state.unbelievable[n] for n, ok in believable.items() if ok and n in state.unbelievable
    }
    sick = [
        r
        for r in touched
        if (r in lags if delay else state.fits[r].off) and set(names) & set(r.channels)
    ]
    after = dict(zip(sick, fit(sick, drive), strict=True)) if sick else {}
    mended = [
        (state.fits[r], each) for r, each in after.items() if _mends(fault, state.fits[r], each)
    ]
    if not mended:
        # A value's size alone points to a unit or a sign only where no law contradicts that.
        unmended = any(each.broken and r.kind == "law" for r, each in after.items())
        if not cured or unmended or fault.code not in ("unit", "sign") or len(cured) < len(names):
            return None
    if rest := [relation for relation in touched if relation not in after]:
        after |= zip(rest, fit(rest, drive), strict=True)
    for relation, each in after.items():
        before = state.fits[relation]
        if before.holds and relation.kind != "hint" and not relation.quiet:
            newly_late = delay and each.too_late(each.lag, True) and not before.too_late(before.lag)
            if (each.off and each.misfit > before.misfit + 0.1) or newly_late:
                return None
    score = fault.cost + sum(_gain(state.fits[r], each, delay) for r, each in after.items())
    score -= 1.5 * len(cured)
    for name in {"vx", "speed"}.intersection(names):
        if np.nanmean(drive[name]) < 0 < np.nanmean(state.drive[name]):
            score += 0.6  # Cars go forwards more often.
    if score > (0.25 if delay else 0.0):
        return None
    mended.sort(key=lambda pair: (pair[0].relation.kind != "law", pair[1].misfit - pair[0].misfit))
    if fault.code == "unit" and math.isclose(abs(fault.changes[0].gain) ** 2, MPH**2):
        # Banking takes as much from ay as this does.
        if [before.relation.measured for before, _ in mended] == ["ay"] and "ay" in drive.gravity:
            fault = replace(fault, code="scale")
    return Trial(fault, score, mended, cured, after)


def _mends(fault: Fault, before: Fit, after: Fit) -> bool:
    if not after.holds:
        return False
    relation = before.relation
    if fault.code == "delay":
        return after.misfit < 0.75 * before.misfit and not after.too_late(after.lag)
    if relation.measured == "the acceleration" and fault.code != "swap":
        return False  # Pedals say nothing of a unit: engines and brakes differ too much.
    low, high = relation.gains
    margin = _UNIT_TOLERANCE / 1.08 if fault.code == "unit" else 1.4
    return low / margin <= after.ratio <= high * margin and after.misfit < 0.5 * before.misfit
