"""A diagnosis as findings: each fault, its evidence, and its fix."""

from collections.abc import Iterator

from simlog.logger.check.diagnosis.ambiguity import other_cause
from simlog.logger.check.diagnosis.fixes import fix_lines
from simlog.logger.check.diagnosis.search import Diagnosis, Trial
from simlog.logger.check.reporting import quantity, report
from simlog.logger.check.validation.grid import Change
from simlog.logger.check.validation.relations import Relation
from simlog.schemas.findings import Finding

_CITED_RELATIONS = 2


def explain(state: Diagnosis) -> Iterator[Finding]:
    """A fault is an error, unless something other than a fault could look the same."""
    uncertain_lags: set[Relation] = set()
    for ties in state.faults:
        best = ties[0]
        caveat = other_cause(best, state)
        if best.delay:
            lagging = {lag.relation for lag in best.delay.evidence}
            if not caveat and lagging <= uncertain_lags:
                caveat = "It shows only once another, uncertain delay is fixed."
            if caveat:
                uncertain_lags |= lagging
        for trial in ties:
            # The best explanation gets the line that fixes all faults of its channels.
            entries = state.entries if trial is best else trial.entries
            fix = fix_lines(state.stored, {name: entries[name] for name in trial.entries})
            rivals = " or ".join(" and ".join(t.fault.channels) for t in ties if t is not trial)
            for change in trial.fault.changes:
                message = f"{_claim(change, trial)} {_evidence(change.channel, trial)}"
                if rivals:
                    message += f" simlog cannot tell this from a fault in {rivals}: fix only one."
                message = f"{message} {caveat}".rstrip()
                code = trial.fault.code
                yield report("warning" if caveat else "error", change.channel, code, message, fix)


def _claim(change: Change, trial: Trial) -> str:
    name, source, gain, shift_s = change
    if source != name:
        return f"{name} is swapped with {source}."
    if shift_s:
        direction = "late" if shift_s < 0 else "early"
        return f"{name} has a delay: it is {abs(shift_s):.2f} s {direction}."
    factor = abs(gain)
    if factor == 1:
        return f"{name} has the wrong sign."
    size = f"{1 / factor:.3g} times too large" if factor < 1 else f"{factor:.3g} times too small"
    if gain < 0:
        return f"{name} has the wrong sign and is {size}: {trial.fault.unit}?"
    return f"{name} is {size}: {trial.fault.unit}?"


def _evidence(name: str, trial: Trial) -> str:
    if trial.delay:
        parts = [
            f"{lag.relation.measured} fits {lag.relation.expected} best "
            f"at a lag of {lag.seconds:.2f} s"
            for lag in trial.delay.evidence[:_CITED_RELATIONS]
        ]
    else:
        own = [repair for repair in trial.repairs if name in repair.relation.channels]
        parts = [
            f"{relation.measured} against {relation.expected} is off by "
            f"{before.misfit:.0%}, and by {after.misfit:.0%} once fixed"
            for relation, before, after in (own or trial.repairs)[:_CITED_RELATIONS]
        ]
    if name in trial.implausible:
        parts.insert(0, f"it reaches {quantity(name, trial.implausible[name])}, which no car does")
    return f"Evidence: {'; '.join(parts)}."
