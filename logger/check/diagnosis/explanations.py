"""Diagnoses as findings: each fault, its evidence, and its fix if that is shown to work."""

from collections.abc import Iterator

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.diagnosis.ambiguity import LONG_LAG
from simlog.logger.check.diagnosis.faults import Fault
from simlog.logger.check.diagnosis.fixes import MappedRun, fix_lines
from simlog.logger.check.diagnosis.search import Diagnosis
from simlog.logger.check.diagnosis.trials import Trial, try_fault
from simlog.logger.check.groups import SLIP, STEERING
from simlog.logger.check.reporting import quantity, report
from simlog.logger.check.validation.fits import fit
from simlog.logger.check.validation.grid import Change, ChannelGrid
from simlog.logger.check.validation.physics import Validation
from simlog.logger.check.validation.values import report_local
from simlog.schemas.channels import ACCELERATIONS
from simlog.schemas.findings import Finding, Severity

_CITED_RELATIONS = 2
_OF_A_SENSOR = ("gravity", "mounting", "axes", "source")


def explain(diagnoses: list[Diagnosis], stored: Validation, run: MappedRun) -> Iterator[Finding]:
    """A fault is an error, unless something other than a fault could look the same."""
    fixes = _fixes(diagnoses, stored, run)
    guessed: set[str] = set()
    for ties, caveat, cells in diagnoses:
        rests_on_guess = guessed and all(r.relation.uses(guessed) for r in ties[0].repairs)
        if rests_on_guess and caveat and not any(r.relation.kinematic for r in ties[0].repairs):
            continue  # One guess is no ground for another.
        if rests_on_guess and not caveat and id(ties[0]) not in fixes:
            caveat = "It shows only once another, uncertain fault is fixed."
        first = ties[0].fault.changes[0]
        leads = first.channel in STEERING and 0 < first.shift_s < th.STEERING_LEAD_S
        brief = leads or 0 < abs(first.shift_s) < th.ERROR_DELAY_S
        severity: Severity = "error" if caveat in ("", LONG_LAG) else "note" if brief else "warning"
        if (caveat or len(ties) > 1) and not brief:
            guessed.update(ties[0].fault.channels)
        for trial in ties:
            fault, lines = trial.fault, fixes.get(id(trial))
            rivals = [name for tie in ties if tie is not trial for name in tie.fault.channels]
            remarks = [caveat, fault.incomplete]
            if rivals:
                remarks.append(f"simlog cannot tell this from a fault in {', '.join(rivals)}.")
            unsure, lines = (lines, None) if any(remarks) else (None, lines)
            for change in fault.changes:
                name, claim = change.channel, _claim(change, fault)
                if cells is None:
                    message = f"{name} {claim}{'' if claim.endswith('?') else '.'}"
                    found = report(severity, name, fault.code, message, lines)
                else:
                    found = _in_stretch(name, fault.code, claim, cells, stored, masks=not caveat)
                found.message = " ".join(
                    filter(None, (found.message, _evidence(name, trial), *remarks))
                )
                found.rivals, found.unsure_mend = rivals, unsure
                if fault.code in _OF_A_SENSOR and name != fault.channels[0]:
                    found.follows = f"{fault.channels[0]}:{fault.code}"
                yield found


def _fixes(diagnoses: list[Diagnosis], stored: Validation, run: MappedRun) -> dict[int, str]:
    """The lines of each trial that work on the stored run, by the trial's `id`.

    If none works alone, as with two wrong units in one relation, the certain ones may together.
    """

    def verified(trials: list[Trial]) -> dict[int, str]:
        lines = verified_fix([trial.fault for trial in trials], stored, run)
        return dict.fromkeys(map(id, trials), lines) if lines else {}

    whole = [diagnosis for diagnosis in diagnoses if diagnosis.cells is None]
    offered = [t for d in whole for t in d.ties if not d.caveat or t.fault.code == "delay"]
    fixes = {key: lines for trial in offered for key, lines in verified([trial]).items()}
    certain = [d.ties[0] for d in whole if not d.caveat and len(d.ties) == 1]
    certain = [trial for trial in certain if trial.fault.code != "delay"]
    certain = [trial for trial in certain if not trial.fault.incomplete]
    if len(certain) > 1 and fixes.keys().isdisjoint(map(id, certain)):
        fixes |= verified(certain)
    return fixes


def verified_fix(faults: list[Fault], stored: Validation, run: MappedRun) -> str | None:
    """The lines that undo `faults`, if reading the run with them repairs a relation of each."""
    override = run.override(faults)
    if not (grid := run.read(override, stored.grid)):
        return None
    changes = tuple(change for fault in faults for change in fault.changes)
    if not (trial := try_fault(Fault(faults[-1].code, changes), stored, grid)):
        return None
    held = [r.relation for r in trial.repairs if r.after.holds or trial.restored]
    scaled = all(fault.code in ("sign", "unit") for fault in faults)
    if scaled and any(repair.spoils for repair in trial.repairs if repair.relation.kinematic):
        return None
    if "sensors" in override or any(fault.code == "gravity" for fault in faults):
        # If that leaves an axis reversed, it has only shared out the error.
        axes = [r for r in stored.fits if r.kinematic and r.channels[0] in ACCELERATIONS]
        if any(result.violated and result.correlation < 0 for result in fit(axes, grid).values()):
            return None
    shifted = {change.channel for change in changes if change.shift_s}
    if shifted == {*SLIP} and _mixes_times(stored, grid):
        override["channels"]["sideslip"] = False
    works = all(any(relation.uses(fault.channels) for relation in held) for fault in faults)
    return fix_lines(override) if works else None


def _mixes_times(stored: Validation, shifted: ChannelGrid) -> bool:
    """Whether sideslip was computed from a late vy and a timely vx, so that no shift fixes it."""
    exact = [f.relation for f in stored.constraints if f.residual < th.EXACT_RESIDUAL]
    fits = fit([relation for relation in exact if relation.tolerance is th.SIDESLIP], shifted)
    return any(result.residual > th.CLEAR_RESIDUAL["kinematic"] for result in fits.values())


def _in_stretch(
    name: str, code: str, claim: str, cells: slice, state: Validation, masks: bool
) -> Finding:
    line, moments = state.series[name].timeline, state.grid.moments
    bad = np.ones(len(line), bool)
    for cell, side in ((cells.start, 1), (cells.stop, -1)):
        if 0 < cell < len(moments):
            later = np.sign(line.time - moments.time[cell]) + 2 * (
                line.episode - moments.episode[cell]
            )
            bad &= side * later >= 0
    problem = claim.replace(": ", " (") + ")" if claim.endswith("?") else claim
    return report_local(name, code, f"{problem} in a part of the run,", line, bad, masks=masks)


def _claim(change: Change, fault: Fault) -> str:
    name, source, gain, shift_s, toggle = change
    if fault.code in _OF_A_SENSOR:
        return fault.claim if fault.code == "source" else f"{fault.claim}, contrary to the mapping"
    if source != name:
        return f"is swapped with {source}"
    if shift_s:
        return f"has a delay: it is {abs(shift_s):.2f} s {'late' if shift_s < 0 else 'early'}"
    factor = abs(gain)
    size = f"{1 / factor:.3g} times too large" if factor < 1 else f"{factor:.3g} times too small"
    claims = {
        "has the wrong sign": gain < 0,
        "turns the wrong way, as a compass heading does": bool(toggle),
        f"is {size}: {fault.claim}?": factor != 1,
    }
    return " and ".join(claim for claim, holds in claims.items() if holds)


def _evidence(name: str, trial: Trial) -> str:
    own = [repair for repair in trial.repairs if name in repair.relation.main]
    parts = []
    for relation, *fits in (own or trial.repairs)[:_CITED_RELATIONS]:
        before, after = (f.residual if trial.fault.code == "delay" else f.misfit for f in fits)
        sides = f"{relation.measured} against {relation.expected}"
        parts.append(f"{sides} is off by {before:.0%}, and by {after:.0%} once fixed")
    if name in trial.restored:
        parts.insert(0, f"it reaches {quantity(name, trial.restored[name])}, which no car does")
    return f"Evidence: {'; '.join(parts)}."
