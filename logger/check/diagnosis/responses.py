"""Delays that hide from a plain comparison, since the car's own response lags too.

Steering and lateral velocity are each a weighted sum of other signals at the same instant. The
weights depend on the car and on where its sensors sit, so they are fitted afresh at each lag.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from simlog.logger.check.diagnosis.explanations import ERROR_DELAY_S
from simlog.logger.check.diagnosis.faults import Entries, mending_line
from simlog.logger.check.diagnosis.search import Diagnosis
from simlog.logger.check.validation.grid import STEP_S, Change, Drive
from simlog.logger.check.validation.motion import Motion
from simlog.logger.check.validation.relations import LEVER_M, STEERING
from simlog.logger.check.validation.values import is_test_signal, update_period
from simlog.logger.signals.fields import Floats
from simlog.logger.signals.timeline import Series
from simlog.schemas.findings import Finding

_REACH = 12
_LEAST_CELLS = 30
_LEAST_SHIFT_S = 0.05
_SURE_SHIFT_S = 0.09


class Response(NamedTuple):
    """`own` is a weighted sum of `terms`."""

    against: str
    own: Floats
    terms: list[Floats]
    loosest: float
    """The largest share of `own` that a sound fit leaves unexplained."""
    causal: bool = False
    """Whether `own` causes the last term, whose weight then cannot be negative."""


class Lateness(NamedTuple):
    seconds: float
    rest: float
    rest_in_time: float
    cells: int


def _steering(name: str, m: Motion, d: Drive) -> Response:
    """The single-track model: a geometric angle, understeer that grows, and yaw inertia."""
    u, turn = m.forward(d), m.turn(d)
    ay = d["ay"] if "ay" in m.names else u * turn
    gripping = (u > 3) & ~(np.abs(m.across(d)) > 0.15 * u)
    # An accelerometer far forward already feels much of the yaw acceleration.
    aft = ay - LEVER_M * m.turn_change(d) if "ay" in m.names else ay
    terms = [turn / np.where(gripping, u, np.nan), aft, ay * ay * ay, m.turn_change(d)]
    return Response("the car's turning", d[name], terms, 0.1, causal=True)


def _sliding(m: Motion, d: Drive) -> Response:
    """A sensor's position adds yaw acceleration to this balance, and roll adds a share of ay."""
    turn = m.turn(d)
    terms = [d["ay"] - m.forward(d) * turn - m.tilt(d, "ay"), d["ay"], m.turn_change(d)]
    return Response(f"ay - {m.forward_from[0]} x yaw_rate", m.across_change(d), terms, 0.25)


def _lateness(response: Response) -> Lateness | None:
    """The lag at which the terms explain most, if they explain enough there."""
    terms, blank = np.array(response.terms), np.full(_REACH, np.nan)
    own = sliding_window_view(np.concatenate([blank[:2], response.own, blank]), terms.shape[1])
    known = np.isfinite(own.sum(axis=0) + terms.sum(axis=0))
    if (cells := int(np.count_nonzero(known))) < _LEAST_CELLS:
        return None
    own, terms = own[:, known], terms[:, known]
    own -= own.mean(axis=1, keepdims=True)
    terms -= terms.mean(axis=1, keepdims=True)
    terms /= np.sqrt(np.einsum("ij,ij->i", terms, terms))[:, None] + 1e-30
    gram, shared = terms @ terms.T + 1e-6 * np.eye(len(terms)), terms @ own.T
    weights = np.linalg.solve(gram, shared)
    if response.causal and (backwards := weights[-1] < 0).any():
        weights[:-1, backwards] = np.linalg.solve(gram[:-1, :-1], shared[:-1, backwards])
        weights[-1, backwards] = 0
    power = np.einsum("ij,ij->i", own, own)
    rests = np.abs(1 - (weights * shared).sum(axis=0) / power) + 1e-4
    # In a slide the driver steers against the turn, and after it. Half a wave later fits too.
    agrees = (shared[0] if response.causal else weights[0]) > 0
    lags = (np.arange(len(rests)) - 2) * STEP_S
    best = int(np.argmin(np.where(agrees & (power > 0.4 * power[2]), rests, 2) * (1 + lags / 4)))
    if not (2 <= best < len(rests) - 1 and agrees[best] and rests[best] < response.loosest):
        return None
    before, rest, after = rests[best - 1 : best + 2].tolist()
    if min(before, after) <= rest:
        return None
    seconds = lags[best] + STEP_S * (before - after) / (2 * (before - 2 * rest + after))
    return Lateness(float(seconds), rest, float(rests[:3].min()), cells)


def revised(
    found: list[Finding], state: Diagnosis, series: dict[str, Series], stored: Entries
) -> list[Finding]:
    """The diagnosis, with the delays that it missed, doubted or could only estimate."""
    broken = (r for r, each in state.fits.items() if each.broken and r.kind == "law")
    skip = {name for relation in broken for name in relation.channels}
    # A delay that several channels share is measured better by all of them.
    shared = (equals[0].fault for equals in state.faults if equals[0].delay)
    skip |= {name for fault in shared if len(fault.channels) > 1 for name in fault.channels}
    proven = {f.channel for f in found if f.fails and f.code == "delay"}
    for hidden in _late(state, series, stored, skip, proven):
        if hidden.fails or not any(f.fails and f.key == hidden.key for f in found):
            found = [*(f for f in found if f.key != hidden.key), hidden]
    return found


def _late(
    state: Diagnosis,
    series: dict[str, Series],
    stored: Entries,
    skip: set[str],
    proven: set[str | None],
) -> Iterator[Finding]:
    idle = state.drive.constants.keys() - {"vx", "speed"}
    m = Motion(frozenset(state.drive.values.keys() - idle))
    if not m.forward_from or "yaw_rate" not in m.names or skip & {"ay", "yaw_rate"}:
        return
    names = [name for name in STEERING[:2] if name in m.names]
    if "ay" in m.names and not {"vy", "sideslip"} <= m.names:  # Two of them time each other.
        names += m.across_from
    for name in (name for name in names if name not in skip):
        # A doubtful shift of another channel would put this one out of time.
        back = {
            n: stored[n].shift_s - state.entries[n].shift_s for n in m.names - (proven - {name})
        }
        drive = state.drive.changed(tuple(Change(n, n, shift_s=s) for n, s in back.items() if s))
        response = _steering(name, m, drive) if name in STEERING else _sliding(m, drive)
        if (found := _lateness(response)) is None or found.seconds < _LEAST_SHIFT_S:
            continue
        # A long drive makes a small gain in fit certain.
        gain, brief = found.rest_in_time / found.rest, min(1, (200 / found.cells) ** 0.5)
        if gain < 1.02 + 0.25 * brief or is_test_signal(series[name].values):
            continue
        period = max(update_period(series[each]) for each in (name, "yaw_rate"))
        least = _SURE_SHIFT_S if found.seconds > 3 * period else max(ERROR_DELAY_S, period)
        needed = 1.1 + brief * (3 if found.seconds < ERROR_DELAY_S else 1.5)
        sure = found.seconds >= least and gain > needed and found.rest * brief < 0.06
        shift = {"shift_s": round(stored[name].shift_s - found.seconds, 2)}
        yield Finding(
            severity="error" if sure else "warning",
            channel=name,
            code="delay",
            message=f"{name} has a delay: it is {found.seconds:.2f} s late. Evidence: "
            f"{response.against} leaves {found.rest_in_time:.2%} of it unexplained, and "
            f"{found.rest:.2%} once mended."
            + " A sensor's filter may account for it."
            * (not sure),
            mend=mending_line(name, stored[name], state.entries[name].model_copy(update=shift)),
        )
