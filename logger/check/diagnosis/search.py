"""A greedy search for the fewest faults that explain a run's violated relations.

Each candidate is undone on trial, and the one that leaves the least misfit over all relations
wins. The search then repeats on the fixed grid.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from simlog.logger.check import thresholds as th
from simlog.logger.check.diagnosis.ambiguity import other_cause
from simlog.logger.check.diagnosis.delays import delays
from simlog.logger.check.diagnosis.faults import Fault, gains, scalings, swaps
from simlog.logger.check.diagnosis.fixes import MappedRun
from simlog.logger.check.diagnosis.orientation import orientations
from simlog.logger.check.diagnosis.sources import sources
from simlog.logger.check.diagnosis.trials import Trial, try_fault
from simlog.logger.check.groups import GEOGRAPHIC
from simlog.logger.check.reporting import OTHER_CAUSES
from simlog.logger.check.validation.fits import fit
from simlog.logger.check.validation.physics import Validation
from simlog.logger.check.validation.stretches import violated_stretches

_LOCAL = (th.VY_RATE, th.AHEAD)
_SIMPLER = {"mounting": ("sign", "swap"), "source": ("sign", "swap", "unit", "mounting", "axes")}
"""Three free angles, or another sensor, may fit a little better than the fix that is right."""


class Diagnosis(NamedTuple):
    """One fault."""

    ties: list[Trial]
    """The explanations that fit equally well, the best first."""
    caveat: str
    """What else could look the same, if anything."""
    cells: slice | None = None
    """Where the fault is, unless it lasts the whole run."""


def diagnose(state: Validation, run: MappedRun) -> tuple[list[Diagnosis], Validation]:
    """A run's faults, and its validation once they are undone or cut out."""
    found: list[Diagnosis] = []
    for _ in range(th.MAX_FAULTS):
        part, diagnosis = _in_part(state, run), _throughout(state, run, found)
        if part and not (diagnosis and _outweighs(diagnosis, part, state, run)):
            diagnosis = part
        if not diagnosis:
            break
        ties, _, cells = diagnosis
        names = {name for trial in ties for name in trial.fault.channels}
        grid = state.grid.without(cells, names) if cells else ties[0].grid
        if ties[0].fault.code in _SIMPLER:  # It reads the channels afresh, without earlier fixes.
            found = [d for d in found if not names.issuperset(d.ties[0].fault.channels)]
        found.append(diagnosis)
        state = state.of(grid)
    return found, state


def _outweighs(whole: Diagnosis, part: Diagnosis, state: Validation, run: MappedRun) -> bool:
    """Whether a fault of the whole run is surer than that of a part, or explains it."""
    if part.caveat:
        return not whole.caveat or whole.ties[0].score < part.ties[0].score
    return not whole.caveat and not _in_part(state.of(whole.ties[0].grid), run)


def _throughout(state: Validation, run: MappedRun, earlier: list[Diagnosis]) -> Diagnosis | None:
    suspects, undone = _suspects(state), defaultdict[str, set[str]](set)
    for fault in (diagnosis.ties[0].fault for diagnosis in earlier):
        undone[fault.code].update(fault.channels)
    candidates = chain(
        _misread(suspects, state, run),
        gains(state),
        orientations(suspects, state, run.mapping, undone["unit"]),
        sources(state, run),
        delays(state, run.entries, undone["delay"]),
    )
    ties = _best(candidates, state, run)
    return Diagnosis(ties, other_cause(ties[0], state)) if ties else None


def _suspects(state: Validation) -> set[str]:
    """The channels of the poor relations. In the wrong unit, a minor one breaks a constraint."""
    poor = [relation for relation, result in state.fits.items() if result.suspect]
    return {n for r in poor for n in r.main + r.minor * r.kinematic} | state.implausible.keys()


def _misread(suspects: set[str], state: Validation, run: MappedRun) -> Iterator[Fault]:
    """The signs, units and swaps. To save time, not those that a close constraint rules out."""
    if not suspects:
        return
    tight = [
        f.relation
        for f in state.constraints
        if f.both_s > th.TIGHT_S and f.residual < th.TIGHT_MISFIT
    ]
    suspects = suspects - ({"az"} - state.grid.with_gravity)  # It is zero in any unit.
    for fault in chain(scalings(suspects, state, run.entries), swaps(suspects, state, run.entries)):
        names = set(fault.channels)
        if not any(len(names & set(r.main)) == 1 and r.rules_out(fault.code, names) for r in tight):
            yield fault


def _best(candidates: Iterable[Fault], state: Validation, run: MappedRun) -> list[Trial]:
    """The best trial, and those of other channels that repair the same relation as well."""
    grids = ((fault, run.undone(fault, state.grid)) for fault in candidates)
    tried = (try_fault(fault, state, grid) for fault, grid in grids if grid)
    trials = sorted(filter(None, tried), key=lambda trial: trial.score)
    ties: list[Trial] = []
    for trial in trials:
        fault = trial.fault
        simpler = (other for other in trials if other.fault.code in _SIMPLER.get(fault.code, ()))
        if any(other.repairs_like(trial) for other in simpler):
            continue
        if fault.code == "unit" and fault.channels[0] in run.stated_units and not trial.is_strong:
            continue
        if not ties:
            ties.append(trial)
        elif all({*tie.fault.channels}.isdisjoint(fault.channels) for tie in ties):
            ties += [trial] if _is_rival(trial, ties[0]) else []
        elif _is_other_unit(trial, ties[0]) and not ties[0].fault.incomplete:
            doubt = f"Reading {', '.join(fault.channels)} as {fault.claim} fits as well."
            ties[0].fault = replace(ties[0].fault, incomplete=doubt)
    return ties


def _is_rival(trial: Trial, best: Trial) -> bool:
    """Whether a fault of other channels scores about as well, or is as likely and fits alike."""
    if {r.relation for r in trial.repairs}.isdisjoint(r.relation for r in best.repairs):
        return False
    close = min(trial.score - best.score, trial.firm_score - best.firm_score) < th.TIE_SCORE
    likely = trial.fault.penalty < best.fault.penalty + th.TIE_SCORE
    return close or (likely and trial.fits_like(best))


def _is_other_unit(trial: Trial, best: Trial) -> bool:
    """Whether another likely unit fits as well, or the same unit in more or fewer channels."""
    own, theirs = trial.fault, best.fault
    likely = own.penalty < theirs.penalty + th.TIE_SCORE
    likely |= own.changes[0].gain == theirs.changes[0].gain
    return own.code == theirs.code == "unit" and likely and trial.fits_like(best)


def _in_part(state: Validation, run: MappedRun) -> Diagnosis | None:
    """A sign, unit or swap that is wrong in one stretch, diagnosed like a run of its own."""
    # Only weak relations tie sideslip to the turn, and vx to the heading.
    fits = [f for r, f in state.fits.items() if r.kind != "weak" or r.tolerance in _LOCAL]
    for result in sorted(fits, key=lambda f: (not f.relation.kinematic, -f.misfit)):
        relation = result.relation
        timing = relation.detects == ("delay",)
        for wrong, with_margin in () if timing else violated_stretches(result, state.grid):
            inside = fit([relation], state.grid.part(wrong))[relation]
            steady = relation.tolerance in (th.SPEED, th.AHEAD, th.VERTICAL)
            if not (inside.suspect and (inside.is_related or steady)):
                continue
            rest = state.grid.without(wrong, relation.channels)
            part = state.of(state.grid.part(wrong))
            # A position that changed its sign or unit would jump, and be masked for that.
            suspects = (_suspects(part) & {*relation.main}).difference(GEOGRAPHIC)
            likely = (f for f in _misread(suspects, part, run) if f.penalty < th.PART_PENALTY)
            if not (ties := _best(likely, part, run)):
                continue
            # If the fix suits the rest of the run, the fault is there too.
            grids = rest, rest.changed(ties[0].fault.changes)
            right, spoilt = (fit([relation], grid)[relation] for grid in grids)
            if right.misfit < th.IMPROVED_RATIO * spoilt.misfit:
                brief = not relation.kinematic and inside.either_s < th.SPIN_S
                caveat = OTHER_CAUSES["drift"] if brief and not ties[0].restored else ""
                caveat = caveat or other_cause(ties[0], part)
                if caveat == OTHER_CAUSES["zero"]:  # The rest of the run shows the heading's zero.
                    caveat = ""
                return Diagnosis(ties, caveat, with_margin)
    return None
