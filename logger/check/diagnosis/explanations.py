"""A diagnosis in words, and how sure it is."""

import math
from collections.abc import Iterator

import numpy as np

from simlog.logger.check.diagnosis.delays import Delay
from simlog.logger.check.diagnosis.faults import MPH, Entries, mending_line
from simlog.logger.check.diagnosis.search import Diagnosis, Trial
from simlog.logger.check.validation.fits import Fit
from simlog.logger.check.validation.grid import Change
from simlog.logger.check.validation.limits import LIMITS
from simlog.logger.check.validation.relations import FREE_WHEEL, STEERING, WHEELS, Relation
from simlog.logger.check.validation.values import is_test_signal, update_period
from simlog.logger.signals.fields import Floats
from simlog.logger.signals.timeline import Series
from simlog.schemas.channels import CHANNELS
from simlog.schemas.findings import Finding

ERROR_DELAY_S = 0.185
CLEAR_DELAY_S = 0.075
"""A shorter delay is an error too where quick sensors and a law leave no doubt of it."""
_REVERSING = 8.0
_MODEL_CAR = 15.0
_WORTH_A_WITNESS = ("ax", "ay", "vx", "speed", "yaw_rate", "roll", "pitch", "sideslip", *STEERING)


def quantity(name: str, value: float) -> str:
    return (
        f"{value:.3g} {CHANNELS[name].unit}".rstrip()
        if abs(value) < 1000
        else f"{value:,.0f} {CHANNELS[name].unit}".rstrip()
    )


def corroborated(state: Diagnosis, without: set[str]) -> bool:
    """Whether other channels show that this is a vehicle, and not a bench test."""
    laws = (each for relation, each in state.fits.items() if relation.kind == "law")
    return any(
        each.holds and each.both_s and each.misfit < 0.08
        for each in laws
        if each.relation.channels[0] not in without
    )


def explained(state: Diagnosis, series: dict[str, Series], stored: Entries) -> Iterator[Finding]:
    unsettled: set[Relation] = set()
    for equals in state.faults:
        doubt = _doubt(equals[0], state, series)
        if delay := equals[0].delay:
            timed = {lag.relation for lag in delay.evidence}
            if not doubt and timed <= unsettled:
                doubt = "It shows only once another, doubtful delay is mended."
            unsettled |= timed if doubt else set()
        for trial in equals:
            # With its own best explanation, a channel gets the line that mends all its faults.
            entries = state.entries if trial is equals[0] else trial.entries
            lines = [mending_line(name, stored[name], entries[name]) for name in trial.entries]
            rivals = [" and ".join(t.fault.channels) for t in equals if t is not trial]
            either = rivals and (
                f"The drive cannot tell this from a fault in {' or '.join(rivals)}: mend only one."
            )
            for change in trial.fault.changes:
                parts = (_claim(change, trial), _evidence(change.channel, trial), either, doubt)
                yield Finding(
                    severity="warning" if doubt else "error",
                    channel=change.channel,
                    code=trial.fault.code,
                    message=" ".join(part for part in parts if part),
                    mend="\n".join(lines),
                )


def _claim(change: Change, trial: Trial) -> str:
    name, source, gain, shift_s = change
    if source != name:
        return f"{name} is swapped with {source}."
    if shift_s:
        return (
            f"{name} has a delay: it is {abs(shift_s):.2f} s {'late' if shift_s < 0 else 'early'}."
        )
    if abs(gain) == 1:
        return f"{name} has the wrong sign."
    size = (
        f"{1 / abs(gain):.3g} times too large"
        if abs(gain) < 1
        else f"{abs(gain):.3g} times too small"
    )
    return f"{name} {'has the wrong sign and ' * (gain < 0)}is {size}: {trial.fault.guess}?"


def _evidence(name: str, trial: Trial) -> str:
    own = [pair for pair in trial.mended if name in pair[0].relation.channels] or trial.mended
    parts = [
        f"{before.relation.measured} against {before.relation.expected} is off by "
        f"{before.misfit:.0%}, and by {after.misfit:.0%} once mended"
        for before, after in own[:2]
    ]
    if trial.delay:
        parts = [
            f"{lag.relation.measured} fits {lag.relation.expected} best "
            f"at a lag of {lag.seconds:.2f} s"
            for lag in trial.delay.evidence[:2]
        ]
    if name in trial.unbelievable:
        parts.insert(0, f"it reaches {quantity(name, trial.unbelievable[name])}, which no car does")
    return f"Evidence: {'; '.join(parts)}."


def _doubt(trial: Trial, state: Diagnosis, series: dict[str, Series]) -> str:
    """The innocent explanation that remains, if any."""
    fault, drive = trial.fault, state.drive
    names = set(fault.channels)
    laws = [pair for pair in trial.mended if pair[0].relation.kind == "law"]
    mph = math.isclose(abs(fault.changes[0].gain), MPH)
    if mph and "ay" in drive.gravity and [b.relation.measured for b, _ in trial.mended] == ["ay"]:
        return "A banked track may look the same."
    others = {before.relation.channels[0] for before, _ in trial.mended}
    # Tight enough to tell g from 10, the speed that test signals most often have.
    exact = not (trial.delay or others & state.unbelievable.keys()) and any(
        f.misfit < 0.03 and abs(f.ratio - 1) < 0.01 and f.alike > 0.99 for _, f in laws
    )
    vouched = exact or (trial.mended and corroborated(state, names | others))
    if not vouched and any(is_test_signal(series[name].values) for name in names | others):
        return "It looks like a test signal, though."
    if trial.delay:
        return _doubt_of_delay(trial.delay, series, max(f.both_s for f, _ in trial.mended))
    if not trial.unbelievable and not any(after.holds for _, after in trial.mended):
        return "The evidence is faint, though."
    if fault.code == "sign" and "vx" not in drive.values and "speed" in drive.values:
        lateral = names & {"speed", "ax", "ay", "yaw_rate", "yaw"}
        opposed = [b for b, _ in trial.mended if "speed" in b.relation.channels]
        slow = (
            np.nanmax(np.abs(drive["speed"])) < _REVERSING
            and np.nanmean(series["speed"].values) > 0
        )
        if slow and len(opposed) == len(trial.mended) and (lateral or names & set(STEERING)):
            return "A car in reverse looks the same, since speed has no sign."
    sure = [b for b, _ in trial.mended if names & set(b.relation.channels)]
    if laws and not sure and 0.1 < abs(fault.changes[0].gain) < 10:
        return "A sensor's position may account for it."
    loose = laws and all(after.misfit > 0.12 for _, after in laws) and not trial.unbelievable
    if loose and fault.code == "unit" and 0.25 < abs(fault.changes[0].gain) < 4:
        return "A slide may look the same."
    modest = fault.code == "swap" or (
        fault.code == "unit" and 0.25 < abs(fault.changes[0].gain) < 4
    )
    if modest and laws and not trial.unbelievable and all(_may_spin(*pair) for pair in laws):
        return "A spin may look the same, since no channel shows the sideslip."
    if laws or trial.unbelievable:
        return ""
    return _doubt_of_habit(trial, state)


def _may_spin(before: Fit, after: Fit) -> bool:
    """A spin is brief, and a factor makes up for the missing sideslip only roughly."""
    relation = before.relation
    blind = relation.measured in ("ax", "ay") and not {"vy", "sideslip"} & set(relation.also)
    return blind and after.both_s < 30 and after.misfit > 0.22 * before.misfit


def _doubt_of_delay(delay: Delay, series: dict[str, Series], shown_s: float) -> str:
    shift = abs(delay.fault.changes[0].shift_s)
    involved = {name for lag in delay.evidence for name in lag.relation.channels}
    own = max(update_period(series[name]) for name in delay.fault.channels)
    if all(lag.filtered for lag in delay.evidence):
        return "It is also smoother, as behind a slow filter, so a shift mends it only in part."
    if delay.partial:
        return "A shift mends it only in part."
    slowest = max(own, *(series[name].timeline.period / 1e9 for name in involved))
    share = 0.7 if shown_s > 30 else 0.25  # One maneuver may fit a small shift by chance.
    clear = shift > 3 * slowest and any(
        lag.surely_late and lag.exact and lag.rest < share * lag.rest_with_slack
        for lag in delay.evidence
    )
    if shift < (CLEAR_DELAY_S if clear else ERROR_DELAY_S):
        return "A sensor's own filter may account for that much."
    if shift < own or any(series[name].timeline.period > shift * 1e9 for name in involved):
        return "That is less than the time between its readings."
    if not any(
        lag.surely_late and lag.relation.expected not in (*WHEELS, FREE_WHEEL)
        for lag in delay.evidence
    ):
        return "A sensor's position, a slide or the car's own response may account for it."
    return ""


def _doubt_of_habit(trial: Trial, state: Diagnosis) -> str:
    fault, drive = trial.fault, state.drive
    after = min((each for _, each in trial.mended), key=lambda each: each.misfit)
    kinds = {each.relation.measured for _, each in trial.mended}
    expected = after.relation.sides(drive)[1]
    both_ways = min(np.nanmax(expected), -np.nanmin(expected)) > 0.25 * np.nanmax(np.abs(expected))
    pace = drive.values.get("vx", drive.values.get("speed", np.zeros(1)))
    # Only a model car turns that tightly, and none is that fast.
    full_size = fault.channels == ("road_wheel_angle",) and np.nanmax(pace) > _MODEL_CAR
    if fault.code == "unit" and fault.doubt >= 0.3 and len(trial.mended) < 2 and not full_size:
        return "An unusual vehicle may look the same."
    if all(kind.endswith(("roll", "pitch", " z")) for kind in kinds) and not (
        both_ways and after.misfit < 0.15 and _quickly_alike(*after.relation.sides(drive))
    ):
        return "A banked or hilly road may look the same."
    steered = all(kind.startswith("the turn") for kind in kinds) and fault.code == "sign"
    if steered and not (
        both_ways or drive.values.keys() & {"vy", "sideslip"} - drive.constants.keys()
    ):
        turn = after.relation.sides(drive)[0] * pace
        if np.nanmax(np.abs(turn)) > 4:
            return "A long drift on opposite lock may look the same."
    if (
        len(kinds) == 1
        and set(fault.channels) <= set(WHEELS)
        and fault.code == "swap"
        and not both_ways
    ):
        return "A slipping inner wheel may look the same."
    return ""


def _quickly_alike(one: Floats, other: Floats) -> bool:
    """A road is banked for its bends. Only the body follows the driver's quick corrections."""
    quick = np.array([side[6:] - 2 * side[3:-3] + side[:-6] for side in (one, other)])
    return bool(np.corrcoef(quick[:, np.isfinite(quick.sum(axis=0))])[0, 1] > 0.4)


def unexplained(state: Diagnosis, accounted: set[str]) -> Iterator[Finding]:
    """What still does not fit, apart from the channels whose fault is known."""
    for relation, each in state.fits.items():
        if not each.broken or relation.quiet or accounted.intersection(relation.channels):
            continue
        # Blame the channel that no other relation speaks for.
        sound = {
            n for r, f in state.fits.items() if f.holds and r.kind != "hint" for n in r.channels
        }
        name = next((n for n in relation.channels if n not in sound), relation.channels[0])
        accounted = accounted | {name}
        cause = (
            "The road may be banked."
            if name == "roll"
            else "No sign, unit, swap or delay explains it."
        )
        if name in STEERING:
            cause += " Sliding may."
        yield Finding(
            severity="warning",
            channel=name,
            code="mismatch",
            message=f"{name} does not fit: {relation.measured} against {relation.expected} is off "
            f"by {each.misfit:.0%}, and {each.ratio:.3g} times its size. {cause}",
        )
    for name, value in state.unbelievable.items():
        if name not in accounted and abs(value) <= LIMITS[name][1]:
            message = f"{name} reaches {quantity(name, value)} for longer than a car does."
            yield Finding(severity="warning", channel=name, code="implausible", message=message)


def untold(state: Diagnosis, accounted: set[str]) -> Iterator[Finding]:
    """The channels for which the drive gives no evidence either way."""
    related: set[str] = set()
    told = set(accounted) | state.drive.constants.keys()
    for relation, each in state.fits.items():
        if relation.kind != "hint":
            related.update(() if relation.quiet else relation.channels)
            if each.holds or (each.broken and not relation.quiet):
                told.update(relation.channels)
    for name in state.drive.values:
        if name not in told and (name in related or name in _WORTH_A_WITNESS):
            why = (
                "the drive excites it too little"
                if name in related
                else "no other channel says enough about it"
            )
            message = f"cannot tell whether {name} is right: {why}."
            yield Finding(severity="note", channel=name, code="cannot-tell", message=message)
