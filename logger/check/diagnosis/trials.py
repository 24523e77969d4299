"""Undoing a candidate fault on trial. It must repair a relation, break none, and be physical."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.diagnosis.faults import Fault
from simlog.logger.check.validation.fits import Fit, fit
from simlog.logger.check.validation.grid import ChannelGrid
from simlog.logger.check.validation.physics import Validation, implausible_value
from simlog.logger.check.validation.relation import Relation

_POSITIVE = {"vx", "speed", "throttle", "brake"}
_SMALL = {"vy", "sideslip", "roll", "pitch"}


class Repair(NamedTuple):
    """A relation's fits before and after a fault is undone."""

    relation: Relation
    before: Fit
    after: Fit

    @property
    def spoils(self) -> bool:
        """Whether it breaks a good part of what held, as when only a part of the run is wrong."""
        before, after = self.before.broken, self.after.broken
        spoilt, repaired = np.count_nonzero(after & ~before), np.count_nonzero(before & ~after)
        return bool(spoilt > max(th.VIOLATED_S / th.STEP_S, th.SPOILT_SHARE * repaired))

    def gain_exceeds(self, needed: th.Gain) -> bool:
        gain = np.exp(self.before.cost(timing=True) - self.after.cost(timing=True))
        return bool(gain > needed.after(self.after.faint_s))


@dataclass
class Trial:
    fault: Fault
    grid: ChannelGrid
    """With the fault undone."""
    score: float
    """The change in the relations' costs, plus the fault's penalty. Negative is better."""
    firm_score: float
    """The same without the relations that are doubtful witnesses of a sign."""
    repairs: list[Repair]
    """The clearest first."""
    restored: dict[str, float]
    """The extreme values that it brings back within a car's limits."""
    fits: dict[Relation, Fit]
    """Of all relations, with the fault undone."""

    @property
    def is_strong(self) -> bool:
        """Whether the evidence is enough to go against a unit that the file states."""
        own = (r for r in self.repairs if not set(self.fault.channels).isdisjoint(r.relation.main))
        fits = (after for r, _, after in own if r.kind != "weak" and r.unless != "road")
        close = (f.both_s > th.STRONG_EVIDENCE_S and f.misfit < th.STRONG_MISFIT for f in fits)
        return any(close) or _are_far_beyond(self.restored)

    def repairs_like(self, best: "Trial") -> bool:
        """Whether it repairs all that `best` does, and about as well."""
        worse = (self._is_worse(repair.relation, best) for repair in best.repairs)
        return not any(worse) and self.restored.keys() >= best.restored.keys()

    def fits_like(self, best: "Trial") -> bool:
        """Whether, besides, no other relation speaks against it."""
        for relation, theirs in best.fits.items():
            own = self.fits[relation]
            sized = self.fault.code == "unit" and relation.kinematic and theirs.is_related
            if sized and own.faint_s and own.differs and not theirs.differs:
                return False
            telling = own.suspect if relation.kind == "weak" else theirs.holds or own.violated
            telling &= own.faint_s > 0
            if telling and theirs.misfit < th.IGNORED_MISFIT and self._is_worse(relation, best):
                return False
        return self.repairs_like(best)

    def _is_worse(self, relation: Relation, other: "Trial") -> bool:
        timing = "delay" in (self.fault.code, other.fault.code)
        fits = self.fits[relation], other.fits[relation]
        own, theirs = (result.residual if timing else result.misfit for result in fits)
        return own > th.MATCHED_RATIO * theirs + th.MATCHED_MISFIT


def try_fault(fault: Fault, state: Validation, grid: ChannelGrid) -> Trial | None:
    """Compare `state` with `grid`, in which the fault is undone. None if that is no better."""
    names, timing = set(fault.channels), fault.code == "delay"
    implausible = {name for name in names if implausible_value(name, grid) is not None}
    if not implausible <= state.implausible.keys():
        return None
    if any(_direction(grid, n) < 0 <= _direction(state.grid, n) for n in names & _POSITIVE):
        return None
    restored = {n: value for n, value in state.implausible.items() if n in names - implausible}
    affected = [r for r in state.fits if (r.times(names) if timing else r.uses(names))]
    poor = [r for r in affected if fault.code in r.detects and (timing or state.fits[r].suspect)]
    after = fit(poor, grid)
    attempts = (
        Repair(relation, state.fits[relation], result) for relation, result in after.items()
    )
    repairs = [repair for repair in attempts if _is_repaired(repair, fault)]
    if fault.code != "gravity" and "az" not in grid.with_gravity:  # It is then near zero at will.
        repairs = [repair for repair in repairs if repair.relation.channels != ("az",)]
    if not repairs and not _is_gross(fault, restored, after):
        return None
    after |= fit([relation for relation in affected if relation not in after], grid)
    # An empirical relation may hold by chance, so it cannot overrule a constraint.
    by_constraint = any(repair.relation.kinematic for repair in repairs)
    for relation, result in after.items():
        before = state.fits[relation]
        firm = relation.kind == "empirical" or before.residual < th.EXACT_MISFIT
        binding = relation.kinematic or (firm and not by_constraint)
        worse = result.suspect and result.misfit > before.misfit + th.WORSENED_MISFIT
        broken = worse and (result.violated or before.misfit < th.TIGHT_MISFIT)
        if binding and before.holds and broken and not timing:
            return None
    if fault.code == "swap" and not _improves_both(names, repairs, restored, state, after):
        return None
    changes = {r: state.fits[r].change_to(result, timing) for r, result in after.items()}
    score = sum(changes.values()) + fault.penalty - th.PLAUSIBLE_BONUS * len(restored)
    doubtful = (r for r in after if _is_doubtful(state.fits[r], after[r], names))
    firm_score = score - sum(changes[relation] for relation in doubtful)
    if fault.code == "unit" and fault.changes[0].gain < 0:  # The unit alone may be wrong.
        score = max(score, firm_score)
    if not (fault.code == "sign" and by_constraint):
        firm_score = score
    repairs.sort(key=lambda r: (not r.relation.kinematic, r.before.change_to(r.after, timing)))
    trial = Trial(fault, grid, score, firm_score, repairs, restored, state.fits | after)
    return trial if min(score, firm_score) < 0 else None


def _is_doubtful(before: Fit, after: Fit, names: set[str]) -> bool:
    """Banking or a sensor's place may reverse some relations, and imitate any small term."""
    relation = before.relation
    of_roll = relation.channels[0] == "roll" and not relation.kinematic
    if of_roll or relation.unless in ("road", "position"):
        return True
    small_term = relation.tolerance is th.VY_RATE or names.isdisjoint(relation.main)
    decisive = before.holds != after.holds and (before.is_related or after.is_related)
    return names <= _SMALL and small_term and not decisive


def _direction(grid: ChannelGrid, name: str) -> float:
    return float(np.sign(np.nanmean(grid[name])))


def _is_repaired(repair: Repair, fault: Fault) -> bool:
    relation, before, after = repair
    if relation.kind != "weak" and after.known_s < th.MIN_OVERLAP * before.known_s:
        return False  # It has moved the misfit out of the run, or below the speed that counts.
    if fault.code == "delay":
        whole = np.abs(after.fitted).sum() > th.MIN_OVERLAP * np.abs(before.fitted).sum()
        own = not set(fault.channels).isdisjoint(relation.channels)
        late = th.LATE_RESIDUAL[relation.kind]
        close = after.residual < (th.ROUGH_MISFIT if after.holds else late * (not after.suspect))
        needed = th.SURE_DELAY_GAIN if relation.unless == "wheel slip" else th.DELAY_GAIN
        if relation.unless == "drift" and not after.is_conclusive:  # Understeer looks like a lag.
            needed, close = th.ONE_TURN_DELAY_GAIN, after.residual < th.CLEAR_RESIDUAL["empirical"]
        return own and whole and close and repair.gain_exceeds(needed)
    # A small term breaks a relation only if it is grossly too large.
    gain = abs(fault.changes[0].gain)
    shrinks = fault.code == "unit" and gain < 1 / th.GROSS_FACTOR and relation.kinematic
    if set(fault.channels).isdisjoint(relation.main) and not shrinks:
        return False
    if fault.code == "sign" and after.agrees_in_sign:
        return True
    # A rough fit tells degrees from radians, but not km/h from mph.
    small = fault.code == "unit" and 1 / th.GROSS_FACTOR < gain < th.GROSS_FACTOR
    margin = th.UNIT_GAIN_MARGIN if small else th.GAIN_MARGIN
    alike = after.correlation > th.ROUGH_CORRELATION
    rough = alike and after.faint_s > th.ROUGH_EVIDENCE_S[relation.kind]
    fits = (after.holds or rough) and 1 / margin < after.ratio < margin
    return fits and after.misfit < th.IMPROVED_RATIO * before.misfit


def _are_far_beyond(extremes: dict[str, float]) -> bool:
    """Whether there are any, and all are negative or far beyond a car's limit."""
    far = [v < 0 or v > th.GROSS_EXCESS * th.LIMITS[name].sustained for name, v in extremes.items()]
    return bool(far) and all(far)


def _is_gross(fault: Fault, restored: dict[str, float], after: dict[Relation, Fit]) -> bool:
    """Whether a range alone shows the fault, and no constraint contradicts that."""
    far = _are_far_beyond(restored)
    contradicted = any(result.violated and r.kinematic for r, result in after.items())
    all_restored = len(restored) == len(fault.changes)
    return fault.code in ("sign", "unit") and all_restored and far and not contradicted


def _improves_both(
    names: set[str],
    repairs: list[Repair],
    restored: dict[str, float],
    state: Validation,
    after: dict[Relation, Fit],
) -> bool:
    """That one channel could stand in for another makes no swap: the other must fit there too."""
    improved = {name for repair in repairs for name in repair.relation.main} | restored.keys()
    unfit = {
        name
        for relation, result in after.items()
        if result.violated and relation.kind != "weak"
        if result.correlation < max(th.ROUGH_CORRELATION, state.fits[relation].correlation)
        for name in relation.channels
    }
    firm = any(repair.relation.kind != "weak" and repair.after.holds for repair in repairs)
    return names <= improved or (firm and names.isdisjoint(unfit))
