"""Sensors that are dead, stuck or clipped, or that feel gravity against what the mapping says."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from simlog.logger.check.diagnosis.explanations import corroborated, quantity
from simlog.logger.check.diagnosis.faults import Entries, Fault, mended_entry, mending_line
from simlog.logger.check.diagnosis.search import Diagnosis
from simlog.logger.check.validation.fits import fit
from simlog.logger.check.validation.grid import STEP_S, Change, Drive
from simlog.logger.check.validation.relations import STEERING, WHEELS, Relation
from simlog.logger.check.validation.values import is_drawn, is_test_signal, local, runs_of, spans_of
from simlog.logger.signals.fields import Floats
from simlog.logger.signals.timeline import Series
from simlog.schemas.channels import ACCELERATIONS, STANDARD_GRAVITY
from simlog.schemas.findings import Finding, Severity

_MAY_STICK = (*ACCELERATIONS, "vx", "speed", "yaw", "yaw_rate", "roll_rate", "roll", *STEERING[:2])
_BODY = ("roll", "pitch", "roll_rate", "pitch_rate", "vy", "sideslip")
"""No car corners without moving these, but a planar model does."""
_STUCK_S = 0.8
_MOST_STRETCHES = 2000


def _spread(values: Floats) -> float:
    """The range that a signal keeps to for all but a second at either end."""
    known, spare = np.sort(values[np.isfinite(values)]), round(1 / STEP_S)
    return float(known[-spare] - known[spare]) if len(known) > 3 * spare else 0.0


def _witnesses(name: str, drive: Drive) -> Iterator[tuple[str, str]]:
    """Channels that show that `name` must have changed, each with what the car does."""
    live = {n: values for n, values in drive.values.items() if n not in drive.constants}
    speed = drive.values.get(
        "vx" if drive.constants.get("vx") != 0 and "vx" in drive.values else "speed"
    )
    moves = speed is not None and np.fmax.reduce(np.abs(speed)) > 3
    if name in ("ay", "yaw", "yaw_rate", *STEERING) and moves:
        assert speed is not None
        turns = {
            "yaw_rate": live.get("yaw_rate"),
            "yaw": drive.rates["yaw"] if "yaw" in live else None,
        }
        for witness, turn in turns.items():
            if turn is not None and _spread(turn * speed) > 1 and _spread(turn) > 0.06:
                yield witness, "turns"
        if "ay" in live and _spread(live["ay"]) > 3:
            yield "ay", "corners"
    if name in ("ax", *WHEELS):
        for witness in live.keys() & {"vx", "speed"}:
            if _spread(live[witness]) > 3 and _spread(drive.rates[witness]) > 0.3:
                yield witness, "changes speed"
    if name in ("vx", "speed", *WHEELS) and drive.constants[name] == 0:
        for witness, least in {
            "vx": 3,
            "speed": 3,
            "x": 3,
            "y": 3,
            **dict.fromkeys(WHEELS, 10),
        }.items():
            if witness in drive.values:
                pace = drive.rates[witness] if witness in "xy" else drive[witness]
                if np.count_nonzero(np.abs(pace) > least) > 3 / STEP_S:
                    yield witness, "moves"
        if {"ay", "yaw_rate"} <= live.keys() and np.nanmean(live["ay"] * live["yaw_rate"]) > 0.1:
            yield "ay", "corners"


def constant(state: Diagnosis, series: dict[str, Series], skip: set[str]) -> Iterator[Finding]:
    drive, dead = state.drive, set[str]()
    for name, value in drive.constants.items():
        if name in skip:
            continue
        throughout = f"{name} is {quantity(name, value)} throughout"
        severity: Severity = "note"
        message = f"{throughout}: it is constant, or the source does not model it."
        if witnesses := list(_witnesses(name, drive)):
            witness, deed = witnesses[0]
            real = not all(is_test_signal(series[w].values) for w, _ in witnesses)
            signs = (real, value == 0, corroborated(state, set()))
            severity = "error" if sum(signs) >= 2 else "warning"
            message = f"{throughout}, although {witness} shows that the car {deed}: a dead sensor?"
        elif (
            name == "az"
            and value == 0
            and {"ax", "ay"} <= drive.constants.keys()
            and dead & {"ax", "ay"}
        ):
            severity, message = "error", f"{throughout}, like ax and ay: a dead sensor?"
        if severity == "error":
            dead.add(name)
        code, mend = ("constant", None) if severity == "note" else ("dead", f"{name} = false")
        if name in _BODY and any(_witnesses("yaw_rate", drive)):
            message = f"{throughout}, although the car corners: the source does not model it."
            mend = f"{name} = false"
        yield Finding(severity=severity, channel=name, code=code, message=message, mend=mend)


def gravity(state: Diagnosis, stored: Entries) -> Iterator[Finding]:
    """az shows gravity plainly. Without it, ax and ay show it on slopes and banking."""
    drive, entries = state.drive, state.entries
    if "az" in drive.values and np.isfinite(drive["az"]).any() and drive.constants.get("az") != 0:
        yield from _gravity_in_az(state, stored)
        return
    for relation, before in state.fits.items():
        name = relation.measured
        tilts = {"ax": "pitch", "ay": "roll"}.get(name) in relation.also
        if tilts and before.misfit > 0.08 and before.either_s > 5:
            (after,) = fit([relation], replace(drive, gravity=drive.gravity ^ {name}))
            if after.holds and after.misfit < 0.5 * before.misfit:
                feels = name not in drive.gravity
                yield Finding(
                    severity="warning",
                    channel=name,
                    code="gravity",
                    message=f"{name} seems {'' if feels else 'not '}to feel gravity, against "
                    f"what the mapping says. Evidence: against {relation.expected} it is off "
                    f"by {before.misfit:.0%}, and by {after.misfit:.0%} once mended.",
                    mend=mending_line(
                        name, stored[name], entries[name].model_copy(update={"gravity": feels})
                    ),
                )


def _gravity_in_az(state: Diagnosis, stored: Entries) -> Iterator[Finding]:
    drive, entries = state.drive, state.entries
    values, said = drive["az"], entries["az"].gravity
    values = values[np.isfinite(values)]
    level = float(np.partition(values, len(values) // 2)[len(values) // 2])
    g = STANDARD_GRAVITY
    gain = next((gain for gain in (1.0, g, 1 / g) if 0.85 < abs(level) * gain / g < 1.2), None)
    feels = gain is not None or (said and abs(level) > 0.5)
    gain = math.copysign(gain, level) if gain else 1.0
    if feels == said and gain == 1:
        return
    change = Change("az", "az", gain)
    mended = {"az": mended_entry(change, Fault("unit", (change,)), entries)}
    code, claim = "sign", "az has the wrong sign."
    if abs(gain) != 1:
        code = "unit"
        guess = "small: g?" if abs(gain) > 1 else "large: already in m/s^2?"
        claim = f"az is {g:.3g} times too {guess}"
    if feels != said:
        code = "gravity"
        claim = (
            f"az {'feels' if feels else 'does not feel'} gravity, against what the mapping says."
        )
        for name in ACCELERATIONS:
            if name in entries and entries[name].gravity == said:
                mended[name] = mended.get(name, entries[name]).model_copy(update={"gravity": feels})
    # A banked track gives a steady az of its own, and a bench test may put anything there.
    steady = float(np.std(values)) < 0.5 * abs(level) and (said or abs(gain) == 1)
    sure = steady if feels else corroborated(state, set()) and not is_test_signal(values)
    found = Finding(
        severity="error" if sure else "warning",
        channel="az",
        code=code,
        message=f"{claim} Evidence: its median is {level:.3g} m/s^2, where {g * said:.3g} is due.",
        mend="\n".join(mending_line(name, stored[name], entry) for name, entry in mended.items()),
    )
    yield found
    for name in (name for name in mended if name != "az"):
        message = f"{name} shares the sensor of az, and its wrong gravity flag."
        yield found.model_copy(update={"channel": name, "message": message, "follows": found.key})


def held(state: Diagnosis, series: dict[str, Series], skip: set[str]) -> Iterator[Finding]:
    """Stretches in which a channel keeps exactly one value, although the car goes on."""
    for name in _MAY_STICK:
        if name not in series or name in skip or name in state.drive.constants:
            continue
        laws = [f for r, f in state.fits.items() if r.kind == "law" and name in r.channels[:2]]
        if (
            not laws
            or any(each.worst > 1.5 for each in laws)
            or len(state.drive.moments) * STEP_S > 1800
        ):
            yield from _held(name, series[name], [each.relation for each in laws], state.drive)


def _held(name: str, series: Series, laws: list[Relation], drive: Drive) -> Iterator[Finding]:
    line, values = series.timeline, series.values
    same = values[1:] == values[:-1]
    if np.count_nonzero(same) < 3 or is_drawn(values):
        return
    firsts, lasts = runs_of(same & ~line.breaks())
    lasts += 1
    levels, rows = values[firsts], lasts - firsts + 1
    low, high = values.min(), values.max()
    at_limit = ((levels == low) | (levels == high)) & (np.abs(levels) > 0.5 * max(-low, high))
    # A slow or coarse sensor repeats each of its readings.
    usual = len(values) / (len(values) - np.count_nonzero(same)) if len(rows) > 20 else 1
    at_limit &= rows >= max(3, 2 * usual)
    long = (line.time[lasts] - line.time[firsts] >= _STUCK_S * 1e9) & (rows >= 6 * usual)
    chosen = np.flatnonzero(at_limit | long)[:_MOST_STRETCHES]
    if not len(chosen):
        return
    others = [_other_side(law, drive) for law in laws]
    bad = {code: np.zeros(len(values), bool) for code in ("stuck", "clipped")}
    proven: dict[float, bool] = {}
    for run in chosen:
        first, last = firsts[run], lasts[run]
        cells = drive.moments.within([(line.episode[first], line.time[first], line.time[last])])
        if others and cells.any():
            swing = min(float(np.nan_to_num(np.ptp(other[cells]))) for other in others)
            faulty = swing > (1 if at_limit[run] and not long[run] else 3)
        else:
            faulty = _abrupt(values, first, last) if long[run] else False
            if at_limit[run] and name in (*ACCELERATIONS, "yaw_rate", "roll_rate"):
                faulty |= _piles_up(values, levels[run]) and int(at_limit.sum()) > 1
        if at_limit[run]:
            proven[levels[run]] = proven.get(levels[run], False) or faulty
        elif faulty:
            bad["stuck"][first : last + 1] = True
    for level in (level for level, faulty in proven.items() if faulty):
        repeated = np.count_nonzero(at_limit & (levels == level)) > 1 or _piles_up(values, level)
        bad["clipped" if repeated else "stuck"] |= values == level
    for code, mask in bad.items():
        if mask.any():
            level = values[mask][np.abs(values[mask]).argmax()]
            what = f"is {code} at {quantity(name, level)}"
            yield local(name, code, what, line, spans_of(line, mask))


def _other_side(law: Relation, drive: Drive) -> Floats:
    """What a law leaves unexplained, in floors. For a stuck channel, that is its true course."""
    measured, expected = law.sides(drive)
    return np.nan_to_num((measured - expected) / law.floor)


def _abrupt(values: Floats, first: int, last: int) -> bool:
    """Whether a lively signal stops dead, and goes on from somewhere else or never."""
    before = np.abs(np.diff(values[max(0, first - 100) : first + 1]))
    if len(before) < 20 or np.count_nonzero(before) < 0.9 * len(before) or values[first] == 0:
        return False
    return last + 1 < len(values) and bool(abs(values[last + 1] - values[last]) > 5 * before.max())


def _piles_up(values: Floats, level: float) -> bool:
    """Whether more samples lie at a limit than in the last twentieth of the way to it."""
    at = np.count_nonzero(values == level)
    return bool(0 < np.count_nonzero(np.abs(values - level) < 0.05 * abs(level)) - at < at)
