"""`fit_car`: from stored runs to a car file and its report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simlog.logger.analysis.driving import Driving
from simlog.logger.analysis.reading import read_run
from simlog.logger.fs.outputs import output_file
from simlog.logger.runs.current import superseded
from simlog.logger.runs.run import Run
from simlog.logger.runs.selecting import Runs, Where, as_list, open_runs
from simlog.logger.runs.versions import CAR, labelled_tags
from simlog.scenarios.cars import load_car
from simlog.scenarios.cars.plausible import plausible_car
from simlog.scenarios.identification.identifying import Identification
from simlog.scenarios.identification.reading import READ, steering_channel, usable_stretches
from simlog.scenarios.identification.replay import Replay, replay
from simlog.scenarios.identification.result import CarFit, fitted_friction
from simlog.scenarios.identification.windows import Window, cut
from simlog.schemas.car import Car
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.progress import Notify, Progress, WarningText, quiet

_MAX_NAMED_RUNS = 3


class RunReplay(NamedTuple):
    replay: Replay
    mu: float
    fitted_mu: float | None


def fit_car(
    runs: Runs = (),
    *,
    wheelbase: float,
    mass: float,
    front_weight: float,
    out: str | Path | None = None,
    logs: str | Path = "logs",
    where: Where = None,
    sideslip: bool = True,
    force: bool = False,
    progress: Progress = quiet,
    notify: Notify = quiet,
) -> CarFit:
    """Fit a car and its sensors to runs, by default the current ones in `logs`.

    The wheelbase is in m, the mass in kg, and `front_weight` is the front axle's share. With `out`,
    it writes the car's file there, and the report beside it: `car-report.html` for `car.toml`.
    `sideslip=False` leaves out any measured `sideslip` or `vy`.
    """
    try:
        typical = plausible_car(wheelbase, mass, front_weight)
    except SimlogError as error:
        raise UsageError(error.problem, error.remedy) from None
    opened = chosen_runs(runs, logs, where, notify)
    _require_one_car(opened)
    drivings: dict[str, list[Driving] | SimlogError] = {}
    for done, run in enumerate(opened):
        progress("Reading", done, len(opened))
        try:
            drivings[run.id] = _drivings(run, () if sideslip else ("sideslip", "vy"))
        except SimlogError as error:
            drivings[run.id] = error
    fit = identification(drivings, typical, {run.id: run.name for run in opened}).run(progress)
    for warning in fit.warnings:
        notify(WarningText(warning))
    if out is not None:
        report = fit.report()
        with output_file(Path(out), force) as temporary:
            temporary.write_bytes(fit.toml().encode())
            report_path(temporary).write_bytes(report)
    return fit


def replay_run(car: str | Path, run: Run, mu: float | None = None) -> RunReplay:
    """Drive a car's file by a run's steering and speed, in windows as a fit's report does.

    The default `mu` is the one that the file's first lines give for this run, or else 1.
    """
    loaded, drivings = load_car(car), _drivings(run)
    steering = steering_channel({run.id: drivings})
    windows = cut(usable_stretches(run.id, drivings, steering, loaded))
    fitted = fitted_friction(Path(car), run.name)
    friction = mu or fitted or 1.0
    return RunReplay(replay(loaded, {run.id: friction}, steering, windows), friction, fitted)


def report_path(out: Path) -> Path:
    return out.with_name(f"{out.stem}-report.html")


def chosen_runs(runs: Runs, logs: str | Path, where: Where, notify: Notify) -> list[Run]:
    """The named runs, or else those in `logs` that are neither rejected nor superseded."""
    named = as_list(runs)
    opened = open_runs(named, logs, where, notify)
    if named:
        return opened
    old = superseded(run.manifest for run in opened)
    states = ((run, run.manifest.state) for run in opened if run.id not in old)
    kept = [run for run, state in states if not (state.rejection or state.withdrawn)]
    if not kept:
        raise SimlogError(
            "every run is rejected or superseded.", "Name a run to fit it all the same."
        )
    if len(kept) < len(opened):
        notify(f"rejected and superseded runs are left out: {len(opened) - len(kept):,}")
    return kept


def _require_one_car(runs: Sequence[Run]) -> None:
    tags = labelled_tags([run.manifest for run in runs]).values()
    cars = sorted({str(own[CAR]).casefold() for own in tags if CAR in own})
    if len(cars) > 1:
        raise SimlogError(
            f"the runs are of {len(cars)} cars: {', '.join(cars[:_MAX_NAMED_RUNS])}.",
            f"Choose one, as with --where car={cars[0]}.",
        )


def _drivings(run: Run, without: Sequence[str] = ()) -> list[Driving]:
    """With only the channels that a fit reads, and that the check has left a value of."""
    drivings, read = [], [name for name in READ if name not in without]
    for driving in read_run(run).drivings:
        known = (name for name in read if name in driving and np.isfinite(driving[name]).any())
        drivings.append(replace(driving, channels={name: driving[name] for name in known}))
    return drivings


def identification(
    drivings: Mapping[str, Sequence[Driving] | SimlogError], typical: Car, names: Mapping[str, str]
) -> Identification:
    """Of the runs that can be fitted. Both mappings are by id, and an error is from reading."""
    readable = {run: one for run, one in drivings.items() if not isinstance(one, SimlogError)}
    failures = {run: one for run, one in drivings.items() if isinstance(one, SimlogError)}
    steering, stretches = steering_channel(readable), []
    for run, parts in readable.items():
        try:
            stretches += usable_stretches(run, parts, steering, typical)
        except SimlogError as error:
            failures[run] = error
    if not stretches:
        run, failure = next(iter(failures.items()))
        others = f" Nor can {len(failures) - 1} more." if len(failures) > 1 else ""
        problem = f"run {names[run]} cannot be fitted: {failure.problem}{others}"
        raise SimlogError(problem, failure.remedy)
    warnings = [f"run {names[run]} is left out: {why.problem}" for run, why in failures.items()]
    warnings += dict.fromkeys(
        f"{name} of run {names[one.run]} is not used: {one.driving.faults[name]}"
        for one in stretches
        for name in ("ax", "roll_rate", "roll", "sideslip")
        if name in one.driving.faults
    )
    if len(warnings) > _MAX_NAMED_RUNS + 1:
        more = len(warnings) - _MAX_NAMED_RUNS
        warnings[_MAX_NAMED_RUNS:] = [
            f"{more} more runs or channels are left out. Fit a run alone to see why."
        ]
    warnings += _late_channels(stretches, steering, names)
    return Identification(stretches, steering, typical, names, warnings)


def _late_channels(
    stretches: Sequence[Window], steering: str, names: Mapping[str, str]
) -> Iterator[str]:
    """A fit finds one short delay for all runs, and takes any other for the car's doing."""
    for name in (steering, "speed", "vx", "yaw_rate", "ay", "roll_rate", "roll", "sideslip"):
        late = {
            one.run: one.driving.delays[name] for one in stretches if name in one.driving.delays
        }
        if late:
            run, finding = next(iter(late.items()))
            others = f" and {len(late) - 1} more" if len(late) > 1 else ""
            yield f"run {names[run]}{others} may bias the fit: {finding}"
