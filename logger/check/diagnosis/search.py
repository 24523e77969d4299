"""A greedy search for the fewest faults that explain a run's violated relations.

Each candidate fault is undone on trial. It must repair a relation and violate none, and the one
that leaves the least misfit over all relations wins. The search then repeats on the fixed grid.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.diagnosis.delays import Delay, delays
from simlog.logger.check.diagnosis.faults import Entries, Fault, scalings, swaps
from simlog.logger.check.diagnosis.fixes import fixed_entry
from simlog.logger.check.validation.fits import Fit, fit
from simlog.logger.check.validation.physics import Validation, implausible_value
from simlog.logger.check.validation.relations import Relation
from simlog.schemas.channels import CHANNELS


class Repair(NamedTuple):
    """A relation's fits before and after a fault is undone."""

    relation: Relation
    before: Fit
    after: Fit


@dataclass
class Trial:
    """The outcome of undoing one fault."""

    fault: Fault
    score: float
    """The change in the sum of the logarithms of the misfits, plus the fault's cost."""
    repairs: list[Repair]
    """The clearest first."""
    implausible: dict[str, float]
    """The extreme values that it brings back within a car's limits."""
    delay: Delay | None = None
    entries: Entries = field(default_factory=dict)
    """The entries of its channels, with this fault and all earlier ones undone."""


@dataclass(kw_only=True)
class Diagnosis(Validation):
    """The faults that were found, and the run's validation and entries once they are undone."""

    stored: Entries
    """The entries as the run's mapping has them."""
    entries: Entries
    faults: list[list[Trial]] = field(default_factory=list)
    """For each fault, the explanations that fit equally well, the best first."""


def diagnose(state: Diagnosis, relations: tuple[Relation, ...]) -> None:
    """Add each fault to `state`, and undo it in its grid and entries."""
    for _ in range(th.MAX_FAULTS):
        state.validate(relations)
        trials = sorted([*_value_trials(state), *_delay_trials(state)], key=lambda t: t.score)
        if not trials:
            break
        best, ties = trials[0], trials[:1]
        for trial in trials[1:]:
            taken = {name for tie in ties for name in tie.fault.channels}
            shared = {r.relation for r in trial.repairs} & {r.relation for r in best.repairs}
            close = trial.score < best.score + th.TIE_SCORE
            if close and shared and taken.isdisjoint(trial.fault.channels):
                ties.append(trial)
        for trial in ties:
            changes, whole = trial.fault.changes, trial.fault.whole_entries
            trial.entries = {c.channel: fixed_entry(c, state.entries, whole) for c in changes}
        state.faults.append(ties)
        state.grid = state.grid.changed(best.fault.changes)
        state.entries = state.entries | best.entries


def _value_trials(state: Diagnosis) -> Iterator[Trial]:
    """The trials of signs, units and swaps that succeed."""
    suspects = {name for r, result in state.fits.items() if result.suspect for name in r.suspects}
    suspects |= state.implausible.keys()
    if not suspects:
        return
    tight = [
        f.relation
        for f in state.constraints
        if f.both_s > th.TIGHT_S and f.misfit < th.TIGHT_MISFIT and "x" not in f.relation.channels
    ]
    for candidates in (scalings, swaps):
        for fault in candidates(suspects, state.grid, state.entries):
            if not _would_violate(fault, tight) and (trial := _try(fault, state)):
                yield trial


def _delay_trials(state: Diagnosis) -> Iterator[Trial]:
    """Delays rank among themselves by their lags, and against other faults by their misfits."""
    offset = None
    for delay in sorted(delays(state, state.entries), key=lambda delay: delay.score):
        fault = delay.fault
        affected = [relation for relation in state.fits if relation.uses(fault.channels)]
        after = fit(affected, state.grid.changed(fault.changes))
        if offset is None:
            offset = fault.cost + th.DELAY_PENALTY + _misfit_change(state, after) - delay.score
        relations = (lag.relation for lag in delay.evidence)
        repairs = [Repair(r, state.fits[r], after[r]) for r in relations]
        if not all(repair.after.suspect for repair in repairs):
            yield Trial(fault, offset + delay.score, repairs, {}, delay)


def _would_violate(fault: Fault, constraints: list[Relation]) -> bool:
    """Whether it changes just one of the two main channels of a constraint, so needs no trial."""
    names = set(fault.channels)
    return any(
        len(names.intersection(relation.channels)) == 1 and names & set(relation.channels[:2])
        for relation in constraints
        if relation.subject != "speed" or fault.code == "unit"  # Speed has no sign or direction.
    )


def _misfit_change(state: Diagnosis, fits: dict[Relation, Fit]) -> float:
    """The change in the sum of the logarithms of the misfits. Negative is better."""
    changes = []
    for relation, after in fits.items():
        before, floor = state.fits[relation], th.MISFIT_FLOOR[relation.kind]
        poor = min(before.misfit, after.misfit) > th.IGNORED_MISFIT[relation.kind]
        if before.faint_s and after.faint_s and not poor:
            changes.append(math.log((after.misfit + floor) / (before.misfit + floor)))
    return sum(changes)


def _try(fault: Fault, state: Diagnosis) -> Trial | None:
    """Undo a sign, unit or swap. None if that does not explain the run better."""
    names, grid = set(fault.channels), state.grid.changed(fault.changes)
    implausible = {name for name in names if implausible_value(name, grid) is not None}
    if not implausible <= state.implausible.keys():
        return None
    restored = {n: value for n, value in state.implausible.items() if n in names - implausible}
    after = fit([r for r, f in state.fits.items() if f.suspect and names & set(r.suspects)], grid)
    attempts = (Repair(r, state.fits[r], result) for r, result in after.items())
    repairs = [repair for repair in attempts if _is_repaired(repair, fault)]
    if not repairs:
        # A value's size alone points to a unit or a sign only if no constraint contradicts that.
        contradicted = any(result.violated and r.kinematic for r, result in after.items())
        if contradicted or fault.code == "swap" or len(restored) < len(names):
            return None
    after |= fit([r for r in state.fits if r not in after and r.uses(names)], grid)
    # An empirical relation may hold by chance, so it cannot overrule a constraint.
    by_constraint = any(repair.relation.kinematic and repair.after.holds for repair in repairs)
    for relation, result in after.items():
        before = state.fits[relation]
        binding = before.holds and not relation.weak and (relation.kinematic or not by_constraint)
        if binding and result.suspect and result.misfit > before.misfit + th.WORSENED_MISFIT:
            return None
    if fault.unlikely_unit and not restored and all(repair.relation.weak for repair in repairs):
        return None
    if fault.code == "swap" and not _improves_both(names, repairs, restored, after):
        return None
    score = fault.cost + _misfit_change(state, after) - th.PLAUSIBLE_BONUS * len(restored)
    for name in names & {"vx", "speed"}:
        forwards = np.sign(np.nanmean(grid[name])) - np.sign(np.nanmean(state.grid[name]))
        score -= th.FORWARD_BONUS * forwards
    if score > 0:
        return None
    repairs.sort(key=lambda r: (not r.relation.kinematic, r.after.misfit - r.before.misfit))
    return Trial(fault, score, repairs, restored)


def _improves_both(
    names: set[str], repairs: list[Repair], restored: dict[str, float], after: dict[Relation, Fit]
) -> bool:
    """That one channel could stand in for another makes no swap: the other must fit there too."""
    if all(r.relation.weak and not names <= set(r.relation.channels) for r in repairs):
        return False
    improved = {name for repair in repairs for name in repair.relation.channels} | restored.keys()
    failing = {n for r, f in after.items() if f.violated and not r.weak for n in r.channels}
    same_unit = len({CHANNELS[name].unit for name in names}) == 1
    return all(name in improved or (same_unit and name not in failing) for name in names)


def _is_repaired(repair: Repair, fault: Fault) -> bool:
    relation, before, after = repair
    gross = before.violated and not 1 / th.GROSS_RATIO < before.ratio < th.GROSS_RATIO
    likeliest_unit = fault.code == "unit" and not fault.penalty
    if gross and likeliest_unit and relation.kinematic and after.peak_error < th.NOISE_FLOORS:
        return True  # In degrees, even a signal below the floor violates a constraint.
    # What noise or the road keeps from holding may still be plainly better.
    lasting = after.faint_s > th.ROUGH_EVIDENCE_S[relation.kind]
    if fault.code == "swap":
        lasting &= relation.kinematic
    else:
        lasting |= after.correlation > th.CORRELATED and after.faint_s > th.CORRELATED_S
    low, high = relation.tolerance.gains
    margin = th.UNIT_GAIN_MARGIN if fault.code == "unit" else th.GAIN_MARGIN
    return (
        (after.holds or (lasting and after.misfit < th.ROUGH_MISFIT))
        and fault.code in relation.detects
        and low / margin <= after.ratio <= high * margin
        and after.misfit < th.IMPROVED_RATIO * before.misfit
    )
