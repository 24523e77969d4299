"""Finding which channels are late, and by how much."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from simlog.logger.check.diagnosis.faults import Entries, Fault, late_groups
from simlog.logger.check.validation.fits import Fit
from simlog.logger.check.validation.grid import STEP_S, Change, Drive
from simlog.logger.check.validation.relations import Relation
from simlog.logger.signals.fields import Floats

_REACH = 25
_LAGS = np.arange(-_REACH, _REACH + 1) * STEP_S
_LEAST_SHIFT_S = 0.06


class Lag(NamedTuple):
    """A relation tried at lags of up to 2.5 s. A rest is the share of variance left unexplained."""

    relation: Relation
    seconds: float
    """By how much the measured side is late."""
    rest: float
    rest_in_time: float
    """The least among the lags that a sound run may have."""
    rest_with_slack: float
    """The same, allowing for a sensor's position."""
    swing: float
    """The standard deviation of the measured side, in floors."""
    distinct: bool
    """Whether the fit worsens again on both sides of this lag. On a ramp it does not."""
    sharpness: float
    """How quickly the later side changes, as a share of how quickly the earlier does."""

    @property
    def late(self) -> bool:
        if self.relation.kind == "law":
            return self.rest < 0.5 and self.rest < 0.8 * self.rest_in_time
        return self.rest < 0.3 and self.rest < 0.7 * self.rest_in_time and self.swing > 0.3

    @property
    def exact(self) -> bool:
        """Whether the relation has no lag of its own, and no filter has rounded a side off."""
        return self.relation.instant and self.sharpness > 0.9

    @property
    def filtered(self) -> bool:
        """A slow filter lags too, but it also rounds the signal off, which no shift undoes."""
        return self.sharpness < 0.7 and self.rest > 0.04

    @property
    def surely_late(self) -> bool:
        share = 0.7 if self.relation.kind == "law" else 0.5
        # Speeds and positions fit very closely, and a slide that no channel shows looks like a lag.
        travel = "x" in self.relation.channels or self.relation.measured == "speed"
        close = self.rest < 0.01 and bool(self.relation.also) if travel else self.rest < 0.2
        return self.late and self.distinct and close and self.rest < share * self.rest_with_slack


class Delay(NamedTuple):
    fault: Fault
    score: float
    evidence: list[Lag]
    """The relations that it brings into time."""
    partial: bool
    """Whether a law of these channels is still out of time."""


def scan(relation: Relation, drive: Drive, slack: float) -> Lag:
    measured, expected = relation.sides(drive)
    sides = []
    for side in (measured, expected):
        known = np.isfinite(side)
        centred = np.where(known, side - side[known].sum() / max(1, np.count_nonzero(known)), 0.0)
        sides.append((known.astype(np.float64), centred, centred * centred))
    padded = np.zeros((3, len(measured) + 2 * _REACH))
    padded[:, _REACH:-_REACH] = sides[0]
    count, sum_a, square_a, sum_b, square_b, product = (
        np.correlate(padded[a], sides[1][b])
        for a, b in ((0, 0), (1, 0), (2, 0), (0, 1), (0, 2), (1, 1))
    )
    power_a, power_b = square_a - sum_a**2 / count, square_b - sum_b**2 / count
    # Moving the action off the end of a run is no way to fit.
    whole = (count > 15) & (power_a > 0.4 * power_a[_REACH]) & (power_b > 0.4 * power_b[_REACH])
    alike = (product - sum_a * sum_b / count) / np.sqrt(power_a * power_b)
    floor = 2e-5 if relation.kind == "law" or relation.instant else 3e-3
    rests = np.where(whole & (alike > 0), np.abs(1 - alike**2), 1.0) + floor
    best = int(np.argmin(rests * (1 + 0.15 * np.abs(_LAGS))))
    seconds, rest = float(_LAGS[best]), float(rests[best])
    if 0 < best < 2 * _REACH and (curve := rests[best - 1] - 2 * rest + rests[best + 1]) > 0:
        seconds += STEP_S * float(np.clip((rests[best - 1] - rests[best + 1]) / (2 * curve), -1, 1))

    def least(early: float, late: float) -> float:
        inside = rests[(early <= _LAGS) & (late >= _LAGS)]
        return (
            rest
            if early <= seconds <= late
            else float(min(*inside, *np.interp((early, late), _LAGS, rests)))
        )

    early, late = relation.lags
    swing = math.sqrt(abs(power_a[_REACH]) / max(count[_REACH], 1)) / relation.floor
    in_time = [least(early, late), least(early - slack, late + slack)]
    distinct = (
        abs(best - _REACH) < _REACH - 5 and min(rests[best - 5], rests[best + 5]) > 1.3 * rest
    )
    sharpness = 1.0
    if not early <= seconds <= late:
        if relation.swing is not None:
            in_time[1] = min(
                in_time[1], floor + _rest_with(measured, expected, relation.swing(drive))
            )
        quick = np.nanvar(np.diff(measured)) * power_b[_REACH]
        sharpness = float(
            quick / (np.nanvar(np.diff(expected)) * power_a[_REACH])
        ) ** math.copysign(0.5, seconds)
    return Lag(relation, seconds, rest, in_time[0], in_time[1], swing, bool(distinct), sharpness)


def _rest_with(measured: Floats, expected: Floats, extra: Floats) -> float:
    """The rest at no lag, if any share of `extra` may be added to the expected side."""
    rows = np.array([measured, expected, extra])
    rows = rows[:, np.isfinite(rows.sum(axis=0))]
    if rows.shape[1] < 15:
        return 1.0
    rows -= rows.mean(axis=1, keepdims=True)
    gain, share = np.linalg.lstsq(rows[1:].T, rows[0], rcond=None)[0]
    left = rows[0] - gain * rows[1] - np.clip(share, -1, 1) * rows[2]
    return float(left @ left / (rows[0] @ rows[0]))


def delays(fits: dict[Relation, Fit], drive: Drive, entries: Entries) -> Iterator[Delay]:
    """Each group of channels whose shift brings a late relation into time, and puts none out."""
    timed = {
        r: each for r, each in fits.items() if r.kind != "hint" and not r.quiet and each.faint_s
    }

    def scanned(relations: Iterable[Relation], on: Drive) -> dict[Relation, Lag]:
        return {relation: scan(relation, on, timed[relation].slack) for relation in relations}

    lags = scanned((r for r, each in timed.items() if each.may_be_late), drive)
    if not (late := [lag for lag in lags.values() if lag.late]):
        return
    lags |= scanned(timed.keys() - lags.keys(), drive)
    for group in late_groups({n for lag in late for n in lag.relation.channels}, drive, entries):
        touched = [r for r in timed if set(group) & set(r.channels + r.also)]
        own = [lag for lag in late if set(group) & set(lag.relation.channels)]
        if group in (("x",), ("y",)):
            continue  # They come from one receiver.
        # Laws have no lag of their own, so they give the shift best.
        own.sort(key=lambda lag: (lag.relation.kind != "law", lag.rest / lag.rest_in_time))
        sizes = {round(lag.seconds - min(0.1, sum(lag.relation.lags) / 2), 2) for lag in own[:4]}
        if {"vx", "vy"} & set(group):  # In a slide, each is only a part of what is compared.
            sizes |= {round(size * more, 2) for size in sizes for more in (1.2, 1.5)}
        found = []
        for shift in {
            sign * size for size in sizes for sign in (-1, 1) if abs(size) >= _LEAST_SHIFT_S
        }:
            changes = tuple(Change(name, name, shift_s=shift) for name in group)
            moved = drive.changed(changes)
            after = scanned((lag.relation for lag in own), moved)
            if not (evidence := [lag for lag in own if _cured(lag, after[lag.relation])]):
                continue
            if len(group) > 1 and _differ(own, evidence):
                continue
            after |= scanned((r for r in touched if r not in after), moved)
            if any(each.surely_late and not lags[r].late for r, each in after.items()):
                continue
            # Sensors are late far more often than early.
            fault = Fault("delay", changes, 0.1 if shift < 0 else 0.4)
            ratios = [each.rest_in_time / lags[r].rest_in_time for r, each in after.items()]
            if (gain := sum(map(math.log, ratios))) < -0.15:
                left = [after[lag.relation] for lag in own if lag.relation.kind == "law"]
                partial = any(lag.surely_late for lag in left)
                # A channel that is only a part of one side fits better by its own shift.
                evidence = [
                    lag._replace(rest=min(lag.rest, after[lag.relation].rest_in_time))
                    if lag.relation.instant
                    else lag
                    for lag in evidence
                ]
                found.append(Delay(fault, gain + fault.cost, evidence, partial))
        if found:
            yield min(found, key=lambda delay: (delay.score, delay.fault.changes))


def _differ(late: list[Lag], cured: list[Lag]) -> bool:
    """Whether a sensor with a slow filter is being lumped with one that is plainly late."""
    filtered = any(lag.filtered and lag.relation.kind == "law" for lag in late)
    return filtered and not all(lag.filtered for lag in cured)


def _cured(before: Lag, after: Lag) -> bool:
    return not after.late and after.rest_in_time < 0.85 * before.rest_in_time
