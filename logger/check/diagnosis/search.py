"""A greedy search for the fewest faults that explain a run's violated relations.

Each candidate is undone on trial, and the one that leaves the least misfit over all relations
wins. The search then repeats on the fixed grid.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from simlog.logger.check import thresholds as th
from simlog.logger.check.diagnosis.ambiguity import other_cause
from simlog.logger.check.diagnosis.delays import delays
from simlog.logger.check.diagnosis.faults import Fault, gains, scalings, swaps
from simlog.logger.check.diagnosis.fixes import MappedRun
from simlog.logger.check.diagnosis.orientation import orientations
from simlog.logger.check.diagnosis.trials import Trial, try_fault
from simlog.logger.check.groups import GEOGRAPHIC
from simlog.logger.check.reporting import OTHER_CAUSES
from simlog.logger.check.validation.fits import fit
from simlog.logger.check.validation.physics import Validation
from simlog.logger.check.validation.stretches import violated_stretches

_LOCAL = (th.VY_RATE, th.AHEAD)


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
        if part and not (diagnosis and (part.caveat or _covers(diagnosis, state, run))):
            diagnosis = part
        if not diagnosis:
            break
        ties, _, cells = diagnosis
        names = {name for trial in ties for name in trial.fault.channels}
        grid = state.grid.without(cells, names) if cells else ties[0].grid
        if ties[0].fault.code == "mounting":  # It reads the channels afresh, without earlier fixes.
            found = [d for d in found if not names.issuperset(d.ties[0].fault.channels)]
        found.append(diagnosis)
        state = state.of(grid)
    return found, state


def _covers(whole: Diagnosis, state: Validation, run: MappedRun) -> bool:
    """Whether a sure fault of the whole run explains what looked like one of a part."""
    return not whole.caveat and not _in_part(state.of(whole.ties[0].grid), run)


def _throughout(state: Validation, run: MappedRun, earlier: list[Diagnosis]) -> Diagnosis | None:
    suspects, undone = _suspects(state), defaultdict[str, set[str]](set)
    for fault in (diagnosis.ties[0].fault for diagnosis in earlier):
        undone[fault.code].update(fault.channels)
    candidates = chain(
        _misread(suspects, state, run),
        gains(state),
        orientations(suspects, state, run.mapping, undone["unit"]),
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
    trials, ties = sorted(filter(None, tried), key=lambda trial: trial.score), list[Trial]()
    for trial in trials:
        if trial.fault.code == "mounting" and any(map(trial.is_matched_by, trials)):
            continue  # Three free angles always fit a little better than a sign or a swap.
        against_file = trial.fault.code == "unit" and trial.fault.channels[0] in run.stated_units
        if against_file and not trial.is_strong:
            continue
        taken = {name for tie in ties for name in tie.fault.channels}
        if not ties or (
            min(trial.score - ties[0].score, trial.firm_score - ties[0].firm_score) < th.TIE_SCORE
            and {r.relation for r in trial.repairs} & {r.relation for r in ties[0].repairs}
            and taken.isdisjoint(trial.fault.channels)
        ):
            ties.append(trial)
    return ties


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
