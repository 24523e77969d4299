"""Validating a grid against its relations and a car's limits, and reporting what fails."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.groups import GEOGRAPHIC, MAIN, WHEELS
from simlog.logger.check.reporting import OTHER_CAUSES, quantity, report
from simlog.logger.check.validation.fits import Fit, fit
from simlog.logger.check.validation.grid import ChannelGrid
from simlog.logger.check.validation.motion import Motion
from simlog.logger.check.validation.relations import relations_of
from simlog.logger.check.validation.values import report_local
from simlog.logger.signals.timeline import Series
from simlog.schemas.findings import Finding


class Validation:
    """The fits of a grid's relations. `series` has the samples that the grid was built from."""

    def __init__(self, series: dict[str, Series], grid: ChannelGrid, car: Motion) -> None:
        self.series, self.grid, self.car = series, grid, car
        self.fits = fit(relations_of(car.names, car.top_speed), grid)

    def of(self, grid: ChannelGrid) -> "Validation":
        return Validation(self.series, grid, self.car)

    @cached_property
    def implausible(self) -> dict[str, float]:
        """The extreme value of each channel that stays beyond a car's limits."""
        extremes = {name: implausible_value(name, self.grid) for name in self.grid.values}
        return {name: value for name, value in extremes.items() if value is not None}

    @property
    def constraints(self) -> list[Fit]:
        """The fits of the kinematic constraints."""
        return [result for relation, result in self.fits.items() if relation.kinematic]

    def is_vehicle(self, *ignored: str) -> bool:
        """Whether a constraint on a channel other than `ignored` rules out a bench test."""
        return any(
            result.holds and result.both_s and result.misfit < th.VEHICLE_MISFIT
            for result in self.constraints
            if result.relation.channels[0] not in (*ignored, "az")
        )


def implausible_value(name: str, grid: ChannelGrid) -> float | None:
    """A channel's extreme value, if it stays beyond a car's limits for too long."""
    if name not in th.LIMITS:
        return None
    values, limit = grid[name], th.LIMITS[name].sustained
    if name in th.LOWEST_MEAN and np.fmin.reduce(values) < th.LOWEST_MEAN[name]:
        never_pressed = name in ("throttle", "brake") and np.nanmax(values) < th.PEDAL_RELEASED
        if never_pressed or np.nanmean(values) < th.LOWEST_MEAN[name]:
            return float(np.nanmin(values))
    sizes = np.abs(values)
    if not np.fmax.reduce(sizes) > limit:
        return None
    speed = grid.values.get("vx", grid.values.get("speed"))
    if name in ("roll", "pitch") and speed is not None:
        sizes = sizes[np.abs(speed) > th.UPRIGHT_SPEED]
    sizes = sizes[np.isfinite(sizes)]
    allowed = max(th.SUSTAINED_CELLS, th.SUSTAINED_SHARE * len(sizes))
    return float(sizes.max()) if np.count_nonzero(sizes > limit) > allowed else None


def wheels_in_kph(state: Validation) -> Iterator[Finding]:
    """A wheel of 0.278 m turns as many radians in a second as it goes kilometres in an hour."""
    wheels = [name for name in WHEELS if name in state.car.names]
    if wheels and state.car.vx_from:
        spin = np.mean([state.grid[name] for name in wheels], axis=0)
        speed = state.car.vx(state.grid)
        radius = np.nansum(speed * spin) / np.nansum(spin * spin + 0 * speed)
        fix = "Unless the wheel's radius is 0.278 m, give it scale = 1 / (3.6 x radius)."
        for name in wheels if abs(3.6 * radius - 1) < th.KPH_WHEEL_ERROR else ():
            yield report("warning", name, "unit", f"{name} equals the speed in km/h. {fix}")


def tilt_rates_in_degrees(state: Validation) -> Iterator[Finding]:
    """Without its angle, only its size tells a roll or pitch rate's unit."""
    for angle in ("roll", "pitch"):
        if (name := f"{angle}_rate") in state.car.names and angle not in state.car.names:
            mean = float(np.nanmean(np.abs(state.grid[name])))
            if mean > th.MEAN_TILT_RATE:
                message = f"{name} averages {quantity(name, mean)}, which no car does: degrees?"
                yield report("warning", name, "unit", message)


def mismatches(state: Validation, reported: set[str]) -> Iterator[Finding]:
    """The violated relations and limits, apart from those of channels already `reported`."""
    fits = [f for r, f in state.fits.items() if r.kind in ("kinematic", "empirical")]
    confirmed = {name for result in fits if result.holds for name in result.relation.channels}
    for result in fits:
        relation = result.relation
        if not result.violated or {"sign", "unit"}.isdisjoint(relation.detects):
            continue
        # A road explains the roll, whatever else confirms it.
        open_ = relation.channels[: 1 if relation.unless == "road" else None]
        name = next((n for n in open_ if n not in confirmed), relation.channels[0])
        if reported.intersection(relation.main) or name == "az" not in state.grid.with_gravity:
            continue
        reported = reported | {name}
        alike = result.is_off_scale or result.correlation > th.ROUGH_CORRELATION
        size = f", and {result.ratio:.3g} times its size" if alike else ""
        message = (
            f"{name} does not fit: {relation.measured} against {relation.expected} is off by "
            f"{result.misfit:.0%}{size}. No sign, unit, swap or delay explains it. "
            f"{OTHER_CAUSES.get(relation.unless, '')}"
        )
        yield report("warning", name, "mismatch", message.rstrip())
    for result in (f for f in state.constraints if f.broken_s > th.FAR_S):
        relation = result.relation
        name, unreported = relation.channels[0], reported.isdisjoint(relation.main)
        if name in ("ax", "ay") and unreported and (cells := result.far_off):
            line, problem = state.series[name].timeline, f"does not fit {relation.expected}"
            bad = line.within([state.grid.span(cells)])
            yield report_local(name, "mismatch", problem, line, bad, masks=False)
    for name, value in state.implausible.items():
        if name not in reported and abs(value) <= th.LIMITS[name].peak:
            message = f"{name} reaches {quantity(name, value)} for longer than a car does."
            yield report("warning", name, "implausible", message)


def unverified(state: Validation, reported: set[str]) -> Iterator[Finding]:
    """A note on each channel whose sign, unit or timing the run gives no evidence for."""
    related, shown = set[str](), {name: set[str]() for name in state.grid.values}
    for relation, result in state.fits.items():
        related.update(relation.main)
        loose = relation.kind == "weak" or result.suspect
        loose &= result.correlation < th.VOUCHING_CORRELATION
        if result.holds and not loose:
            timed = result.resolution_s + relation.tolerance.lag_s < th.RESOLVED_DELAY_S
            timed &= result.is_conclusive and not relation.uses(GEOGRAPHIC)  # A receiver lags.
            codes = {*relation.detects} - ({"sign"} if relation.tolerance is th.SPEED else set())
            for name in relation.main:
                blind = set() if timed and name in relation.channels else {"delay"}
                if name == "vy" and relation.kind == "weak":  # It allows for km/h.
                    blind.add("unit")
                shown[name] |= codes - blind
    if "az" in shown:
        shown["az"] = {"sign", "unit", "delay"} if "az" in state.grid.with_gravity else set()
    if "speed" in shown:
        shown["speed"].add("sign")  # Its range shows that.
    for name in (n for n in shown if n not in reported and n not in state.grid.constants):
        words = {"sign": "sign", "unit": "unit", "delay": "timing"}
        if open_ := [word for code, word in words.items() if code not in shown[name]]:
            what = name if len(open_) == len(words) else f"the {' or '.join(open_)} of {name}"
            why = "excites it too little" if name in related else "has no redundant channel for it"
            message = f"cannot tell whether {what} is right: the run {why}."
            found = report("note", name, "cannot-tell", message)
            found.unchecked = open_
            yield found


def quiet_end(state: Validation, reported: set[str]) -> Iterator[Finding]:
    """A note on the channels that a relation vouches for, but not up to the end of the run."""
    cells, needed = dict[str, int](), round(th.STRETCH_S[0] / th.STEP_S)
    for relation, result in state.fits.items():
        names = [name for name in relation.main if name in MAIN and name not in reported]
        if names and relation.kind != "weak" and "unit" in relation.detects and result.holds:
            excited = np.flatnonzero(np.abs(result.fitted) > relation.floor)
            last = int(excited[-needed]) if len(excited) >= needed else 0
            cells |= {name: max(last, cells.get(name, 0)) for name in names}
    total = len(state.grid.moments)
    quiet = [
        f"{name} in the last {1 - cell / total:.0%}"
        for name, cell in cells.items()
        if 1 - cell / total > th.QUIET_END_SHARE
    ]
    if quiet:
        message = (
            "a sign or a unit that changes near the end would not show, for lack of evidence: "
            f"{', '.join(quiet)} of the run."
        )
        yield report("note", None, "quiet-end", message)
