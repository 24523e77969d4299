"""Validating a grid against its relations and a car's limits, and reporting what fails."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.groups import STEERING
from simlog.logger.check.reporting import quantity, report
from simlog.logger.check.validation.fits import Fit, fit
from simlog.logger.check.validation.grid import ChannelGrid
from simlog.logger.check.validation.relations import Relation
from simlog.logger.signals.timeline import Series
from simlog.schemas.findings import Finding

_KEY_CHANNELS = ("ax", "ay", "vx", "speed", "yaw_rate", "roll", "pitch", "sideslip", *STEERING)
"""These get a note even if the run has no redundant channel to check them against."""


@dataclass
class Validation:
    series: dict[str, Series]
    """The samples that the grid was built from."""
    grid: ChannelGrid
    fits: dict[Relation, Fit] = field(default_factory=dict)
    implausible: dict[str, float] = field(default_factory=dict)
    """The extreme value of each channel that stays beyond a car's limits."""

    def validate(self, relations: Sequence[Relation]) -> None:
        self.fits = fit(relations, self.grid)
        extremes = {name: implausible_value(name, self.grid) for name in self.grid.values}
        self.implausible = {name: value for name, value in extremes.items() if value is not None}

    @property
    def constraints(self) -> list[Fit]:
        """The fits of the kinematic constraints."""
        return [result for relation, result in self.fits.items() if relation.kinematic]

    def is_vehicle(self, *ignored: str) -> bool:
        """Whether a constraint on a channel other than `ignored` rules out a bench test."""
        return any(
            result.holds and result.both_s and result.misfit < th.VEHICLE_MISFIT
            for result in self.constraints
            if result.relation.channels[0] not in ignored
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
    if name in ("roll", "pitch") and grid.speed is not None:
        sizes = sizes[np.abs(grid.speed) > th.UPRIGHT_SPEED]
    sizes = sizes[np.isfinite(sizes)]
    allowed = max(th.SUSTAINED_CELLS, th.SUSTAINED_SHARE * len(sizes))
    return float(sizes.max()) if np.count_nonzero(sizes > limit) > allowed else None


def wheels_in_kph(state: Validation) -> Iterator[Finding]:
    """A wheel of 0.278 m turns as many radians in a second as it goes kilometres in an hour."""
    wheels = {r.channels[0]: result for r, result in state.fits.items() if r.subject == "wheel"}
    if not wheels or not all(result.holds for result in wheels.values()):
        return
    radius = np.median([result.ratio for result in wheels.values()])
    if abs(3.6 * radius - 1) < th.KPH_WHEEL_ERROR:
        fix = "Unless the wheel's radius is 0.278 m, give it scale = 1 / (3.6 x radius)."
        for name in wheels:
            yield report("warning", name, "unit", f"{name} equals the speed in km/h. {fix}")


def mismatches(state: Validation, reported: set[str]) -> Iterator[Finding]:
    """The violated relations and limits, apart from those of channels already `reported`."""
    holding = [r for r, result in state.fits.items() if result.holds and r.kind != "tiebreak"]
    confirmed = {name for relation in holding for name in relation.channels}
    for relation, result in state.fits.items():
        if not result.violated or relation.weak or reported.intersection(relation.channels):
            continue
        name = next((n for n in relation.channels if n not in confirmed), relation.channels[0])
        reported = reported | {name}
        cause = "No sign, unit, swap or delay explains it."
        if name == "roll":
            cause = "The road may be banked."
        elif name in STEERING:
            cause += " Sliding may."
        message = (
            f"{name} does not fit: {relation.measured} against {relation.expected} is off "
            f"by {result.misfit:.0%}, and {result.ratio:.3g} times its size. {cause}"
        )
        yield report("warning", name, "mismatch", message)
    for name, value in state.implausible.items():
        if name not in reported and abs(value) <= th.LIMITS[name].peak:
            message = f"{name} reaches {quantity(name, value)} for longer than a car does."
            yield report("warning", name, "implausible", message)


def unverified(state: Validation, reported: set[str]) -> Iterator[Finding]:
    """Notes on the channels for which the run gives no evidence either way."""
    checked: set[str] = set()
    decided = reported | state.grid.constants.keys()
    for relation, result in state.fits.items():
        if relation.kind == "tiebreak":
            continue
        if not relation.weak:
            checked.update(relation.channels)
        if result.holds or (result.violated and not relation.weak):
            decided.update(relation.channels)
    for name in state.grid.values:
        if name not in decided and (name in checked or name in _KEY_CHANNELS):
            why = "excites it too little" if name in checked else "has no redundant channel for it"
            message = f"cannot tell whether {name} is right: the run {why}."
            yield report("note", name, "cannot-tell", message)
