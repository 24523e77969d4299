"""Finding the fewest mistakes that make a run's relations hold.

Each candidate is undone on trial. It must mend a relation and break none, and the one that
leaves the least misfit over all relations wins. Then the search starts again on the mended drive.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from simlog.logger.check.diagnosis.delays import Delay, delays
from simlog.logger.check.diagnosis.faults import Entries, Fault, mended_entry, scalings, swaps
from simlog.logger.check.validation.fits import Fit, fit
from simlog.logger.check.validation.grid import Drive
from simlog.logger.check.validation.limits import beyond_belief
from simlog.logger.check.validation.relations import Relation
from simlog.schemas.channels import CHANNELS

_MOST_FAULTS = 12
_TIE = 0.18
_UNIT_MARGIN = 1.12


@dataclass
class Trial:
    fault: Fault
    score: float
    """The change in the sum of the logarithms of the misfits, plus the fault's cost."""
    mended: list[tuple[Fit, Fit]]
    """Before and after, the clearest first."""
    unbelievable: dict[str, float]
    """The values that it brings back within a car's limits."""
    delay: Delay | None = None
    entries: Entries = field(default_factory=dict)
    """The entries of its channels, with this fault and all earlier ones undone."""


@dataclass
class Diagnosis:
    drive: Drive
    """With every fault undone."""
    entries: Entries
    fits: dict[Relation, Fit] = field(default_factory=dict)
    faults: list[list[Trial]] = field(default_factory=list)
    """For each fault, the explanations that fit equally well, the best first."""
    unbelievable: dict[str, float] = field(default_factory=dict)


def diagnose(drive: Drive, relations: tuple[Relation, ...], entries: Entries) -> Diagnosis:
    state = Diagnosis(drive, dict(entries))
    for _ in range(_MOST_FAULTS):
        if relations:
            state.fits = dict(zip(relations, fit(relations, state.drive), strict=True))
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
    return state


def _same_evidence(one: Trial, other: Trial) -> bool:
    first, second = ({before.relation for before, _ in trial.mended} for trial in (one, other))
    return bool(first & second)


def _trials(state: Diagnosis) -> Iterator[Trial]:
    drive, entries = state.drive, state.entries
    suspects = {name for each in state.fits.values() if each.off for name in each.relation.suspects}
    suspects |= state.unbelievable.keys()
    if suspects:
        laws = (f for r, f in state.fits.items() if r.kind == "law" and "x" not in r.channels)
        tight = [each.relation for each in laws if each.both_s > 3 and each.misfit < 0.1]
        for fault in (*scalings(suspects, drive, entries), *swaps(suspects, drive, entries)):
            if not _would_break(fault, tight) and (trial := _try(fault, state)) is not None:
                yield trial
    found = sorted(delays(state.fits, drive, entries), key=lambda delay: delay.score)
    lead = None
    for delay in found:
        fault, score, evidence, _ = delay
        touched = _touched(fault.channels, state)
        after = dict(zip(touched, fit(touched, drive.changed(fault.changes)), strict=True))
        # Delays rank among themselves by their lags, and against other faults by their misfits.
        if lead is None:
            lead = fault.cost + 0.2 + sum(_gain(state.fits[r], f) for r, f in after.items()) - score
        mended = [(state.fits[lag.relation], after[lag.relation]) for lag in evidence]
        if any(not each.off for _, each in mended):
            yield Trial(fault, lead + score, mended, {}, delay)


def _would_break(fault: Fault, laws: list[Relation]) -> bool:
    """Whether it changes just one of the two main channels of a law. That needs no trial."""
    names = set(fault.channels)
    return any(
        len(names.intersection(law.channels)) == 1 and names.intersection(law.channels[:2])
        for law in laws
        if law.measured != "speed" or fault.code == "unit"  # Speed knows no sign or direction.
    )


def _touched(names: tuple[str, ...], state: Diagnosis) -> list[Relation]:
    return [r for r in state.fits if not set(names).isdisjoint(r.channels + r.also)]


def _gain(before: Fit, after: Fit) -> float:
    """Negative where the fit improves. A relation that is poor either way has no say."""
    law = before.relation.kind == "law"
    if min(before.misfit, after.misfit) > (0.5 if law else 0.4) or not (
        before.faint_s and after.faint_s
    ):
        return 0.0
    floor = 0.01 if law else 0.04
    return math.log((after.misfit + floor) / (before.misfit + floor))


def _try(fault: Fault, state: Diagnosis) -> Trial | None:
    names = set(fault.channels)
    drive, touched = state.drive.changed(fault.changes), _touched(fault.channels, state)
    unbelievable = {name for name in names if beyond_belief(name, drive) is not None}
    if not unbelievable <= state.unbelievable.keys():
        return None
    cured = {n: value for n, value in state.unbelievable.items() if n in names - unbelievable}
    sick = [r for r in touched if state.fits[r].off and names & set(r.suspects)]
    after = dict(zip(sick, fit(sick, drive), strict=True)) if sick else {}
    mended = [(state.fits[r], f) for r, f in after.items() if _mends(fault, state.fits[r], f)]
    if not mended:
        # A value's size alone points to a unit or a sign only where no law contradicts that.
        unmended = any(each.broken and r.kind == "law" for r, each in after.items())
        if unmended or fault.code == "swap" or len(cured) < len(names):
            return None
    if rest := [relation for relation in touched if relation not in after]:
        after |= zip(rest, fit(rest, drive), strict=True)
    # A habit may hold by chance, so it cannot overrule a law.
    kinds = (
        {"law"}
        if any(b.relation.kind == "law" and a.holds for b, a in mended)
        else {"law", "habit"}
    )
    for relation, each in after.items():
        before = state.fits[relation]
        binding = before.holds and relation.kind in kinds and not relation.quiet
        if binding and each.off and each.misfit > before.misfit + 0.1:
            return None
    unlikely = fault.code == "unit" and fault.doubt >= 0.3 and not cured
    if unlikely and all(before.relation.quiet for before, _ in mended):
        return None  # It needs a better witness.
    if fault.code == "swap" and not _both_gain(fault, mended, cured, after):
        return None
    score = fault.cost + sum(_gain(state.fits[r], each) for r, each in after.items())
    score -= 1.5 * len(cured)
    for name in names & {"vx", "speed"}:
        forwards = np.sign(np.nanmean(drive[name])) - np.sign(np.nanmean(state.drive[name]))
        score -= 0.2 * forwards  # Cars go forwards more often.
    if score > 0:
        return None
    mended.sort(key=lambda pair: (pair[0].relation.kind != "law", pair[1].misfit - pair[0].misfit))
    return Trial(fault, score, mended, cured)


def _both_gain(
    swap: Fault, mended: list[tuple[Fit, Fit]], cured: dict[str, float], after: dict[Relation, Fit]
) -> bool:
    """That one channel could stand in for another makes no swap: the other must fit there too."""
    names = set(swap.channels)
    if all(b.relation.quiet and not names <= set(b.relation.channels) for b, _ in mended):
        return False
    gaining = {name for before, _ in mended for name in before.relation.channels} | cured.keys()
    failing = {n for r, each in after.items() if each.broken and not r.quiet for n in r.channels}
    alike = len({CHANNELS[name].unit for name in swap.channels}) == 1
    return all(name in gaining or (alike and name not in failing) for name in swap.channels)


def _mends(fault: Fault, before: Fit, after: Fit) -> bool:
    relation = before.relation
    low, high = relation.gains
    silenced = before.broken and after.worst < 1.5 and not 1 / 15 < before.ratio < 15
    if silenced and relation.kind == "law" and fault.code == "unit" and not fault.doubt:
        return True  # In degrees, even a faint signal is loud.
    margin = _UNIT_MARGIN if fault.code == "unit" else 1.4
    # What noise or the road keeps from holding may still be plainly better.
    long = after.faint_s > (
        5 if relation.kind == "law" else math.inf if fault.code == "swap" else 20
    )
    long |= after.alike > 0.9 and after.faint_s > 3 and fault.code != "swap"
    return (
        (after.holds or (long and after.misfit < 0.4))
        and fault.code in relation.convicts
        and low / margin <= after.ratio <= high * margin
        and after.misfit < 0.5 * before.misfit
    )
