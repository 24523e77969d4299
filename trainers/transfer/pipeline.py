"""`sim_to_real`: fit a car, drive its family, train on that, and adapt to the real runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simlog.logger.dataset.build import build_dataset
from simlog.logger.dataset.loading import Dataset
from simlog.logger.runs.run import Run
from simlog.logger.runs.selecting import Runs, Where
from simlog.logger.signals.series import offered_channels, read_signals
from simlog.logger.signals.timeline import Series
from simlog.scenarios.cars import load_car
from simlog.scenarios.identification.fitting import chosen_runs, fit_car
from simlog.scenarios.identification.result import CarFit
from simlog.scenarios.sweep.driving import run_sweep
from simlog.scenarios.sweep.status import SweepStatus
from simlog.schemas.errors import SimlogError, require_extra
from simlog.schemas.progress import Notify, Progress, WarningText, quiet
from simlog.schemas.userfiles import read_toml
from simlog.trainers.folder import Model
from simlog.trainers.stability.drives import NEEDED, ROLE_OF, ROLES, choose_channels
from simlog.trainers.stability.estimator_training import MIN_ADAPTING_S
from simlog.trainers.streaming.fitness import MIN_TRAINING_ROWS
from simlog.trainers.training import train
from simlog.trainers.transfer import plans
from simlog.trainers.transfer.workspace import Workspace

_RATE_HZ, _MIN_RATE_HZ = 20, 5
_ROUNDING = 1e-3
_REAR_STIFFNESS = "rear.tyre.cornering_stiffness"


@dataclass(frozen=True)
class Transfer:
    """What `sim_to_real` made."""

    model: Model
    fit: CarFit
    sweep: SweepStatus
    driving_s: float
    labelled_s: float
    """How much of the real driving had a sideslip that was learnt from."""

    def summary(self) -> dict[str, Any]:
        """The answer of `simlog sim-to-real --json`."""
        return {
            "model": str(self.model.folder),
            "inputs": self.model.manifest.inputs.channels,
            "driving_s": self.driving_s,
            "labelled_s": self.labelled_s,
            "cells": self.sweep.counts(),
            "fit": self.fit.summary(),
        }


def sim_to_real(
    runs: Runs = (),
    *,
    wheelbase: float,
    mass: float,
    front_weight: float,
    out: str | Path,
    logs: str | Path = "logs",
    where: Where = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    force: bool = False,
    progress: Progress = quiet,
    notify: Notify = quiet,
) -> Transfer:
    """Make a sideslip estimator for the car of some runs, by default the current ones in `logs`.

    The runs need no sideslip, and any that they have is used. The model is `out/model`, and each
    step is a file beside it. The same call again keeps the files that you have edited, unless
    `force` is set, and repeats only the steps that they change. `settings` are those of `train`.
    """
    require_extra("safetensors", "train")
    space, opened = Workspace(Path(out), force, notify), chosen_runs(runs, logs, where, notify)
    folder = space.folder
    facts: dict[str, Any] = {"wheelbase": wheelbase, "mass": mass, "front_weight": front_weight}
    # Up to its last step, the result is then the same with labels as without.
    fit = fit_car(opened, **facts, sideslip=False, progress=progress, notify=notify)
    by_id = {run.id: run for run in opened if run.id in fit.runs}
    inputs = _inputs(list(by_id.values()), fit.steering)
    inputs = [name for name in inputs if not all(name in w.driving.faults for w in fit.windows)]
    rate_hz = _rate_hz(list(by_id.values()))
    real_logs = list(dict.fromkeys(run.folder.parent for run in by_id.values()))
    for drive in (drive for drive, keys in fit.advice.items() if _REAR_STIFFNESS in keys):
        problem = "the driving does not show the rear tyres' stiffness, which scales the sideslip."
        notify(WarningText(f"{problem} The band is widened, and may still miss. Add {drive}."))
        settings = {"tyres_shown": False, **(settings or {})}

    def build(name: str, recipe: Path | dict[str, Any], logs: Sequence[Path]) -> Dataset:
        with space.own_remedy(name):
            return build_dataset(
                recipe, out=folder / name, logs=logs, force=force, progress=progress
            )

    def real_dataset(name: str, channels: list[str], run_ids: list[str]) -> Dataset:
        recipe = space.write(f"{name}.toml", plans.real_recipe(channels, rate_hz, run_ids))
        built = build(name, recipe, real_logs)
        if others := [run.id for run in built.manifest.runs if run.id not in run_ids]:
            problem = f"{recipe} has other runs than were fitted, such as {others[0]}."
            notify(WarningText(f"{problem} Edit its select.runs, or delete the file."))
        for left in (left for left in built.manifest.left_out if left.id in run_ids):
            notify(WarningText(f"run {by_id[left.id].name} is left out of {name}: {left.reason}"))
        return built

    def trained(name: str, dataset: Dataset, parent: Model | None = None) -> Model:
        options: dict[str, Any] = {"seed": seed, "settings": settings, "start_from": parent}
        options |= {"progress": progress, "notify": _warnings(notify)}
        return space.model(name, lambda to, again: train(dataset, out=to, force=again, **options))

    car = load_car(space.write("car.toml", fit.toml()))
    for name, given in facts.items():
        if not math.isclose(kept := getattr(car.body, name), given, rel_tol=_ROUNDING):
            problem = f"{folder / 'car.toml'} has {name} = {kept:g}, which is used, not {given:g}."
            notify(WarningText(f"{problem} Delete the file to take the new fit."))
    space.write("car-report.html", fit.report().decode())
    real, labelled, labelled_rows = real_dataset("real", inputs, list(by_id)), None, 0
    choose_channels(real, None, adapts=True)  # An edited recipe may lack one.
    if (driving_s := real.manifest.splits["train"].rows / real.manifest.rate_hz) < MIN_ADAPTING_S:
        raise SimlogError(
            f"the runs hold {driving_s:.0f} s of driving with every sensor, and an estimator "
            f"needs {MIN_ADAPTING_S}.",
            "Give some minutes, with bends in both directions at several speeds.",
        )
    if with_labels := [run.id for run in by_id.values() if "sideslip" in _offered(run)]:
        try:
            labelled = real_dataset("labelled", [*inputs, "sideslip"], with_labels)
            labelled_rows = labelled.read("train", ["sideslip"])["sideslip"].count()
        except SimlogError as error:
            notify(WarningText(f"the runs' sideslip is not used: {error.problem}"))
        if labelled and labelled_rows < MIN_TRAINING_ROWS:
            notify(WarningText(f"only {labelled_rows} rows have a sideslip, too few to be used."))
            labelled, labelled_rows = None, 0

    grid = space.write("grid.toml", plans.grid_text(car, fit, real, by_id, folder, seed))
    recipe = space.write("recipe.toml", plans.simulated_recipe(inputs, rate_hz, seed))
    sweep = run_sweep(grid, folder / "logs", workers=workers, progress=progress)
    rules = read_toml(recipe)  # The logs also keep the runs of earlier grids.
    rules["select"] = {"runs": _driven(sweep, folder, notify)} | rules.get("select", {})
    simulated = build("simulated", rules, [folder / "logs"])
    model = trained("simulated-model", simulated)
    if labelled:
        model = trained("unlabelled-model", real, model)
    model = trained("model", labelled or real, model)
    return Transfer(model, fit, sweep, driving_s, labelled_rows / real.manifest.rate_hz)


def _offered(run: Run) -> list[str]:
    return list(offered_channels(run.manifest.mapping))


def _series(run: Run, name: str) -> Series | None:
    return read_signals(run.reader, [name]).series.get(name)


def _varies(run: Run, name: str) -> bool:
    series = _series(run, name)
    return series is not None and len(np.unique(series.values[np.isfinite(series.values)])) > 1


def _inputs(runs: Sequence[Run], steering: str) -> list[str]:
    """Those of the estimator's sensors that every run has, and that ever change."""
    common = set(ROLE_OF).intersection(*map(_offered, runs))
    optional = common & {"ax", "roll_rate"}
    common -= {name for name in optional if not all(_varies(run, name) for run in runs)}
    choices = ROLES | {"steering": (steering,)}
    found = {role: [name for name in names if name in common] for role, names in choices.items()}
    for names in (ROLES[role] for role in NEEDED if not found[role]):
        without = (next(run for run in runs if name not in _offered(run)) for name in names)
        lacks = (f"run {run.name} has no {name}" for run, name in zip(without, names, strict=True))
        raise SimlogError(
            f"{' and '.join(lacks)}. A sideslip estimator needs {' or '.join(names)}, "
            "the same in every run.",
            "Map it with `simlog map`, or name the runs that have it.",
        )
    return [names[0] for names in found.values() if names]


def _rate_hz(runs: Sequence[Run]) -> float:
    """The usual rate, or that of a slower yaw rate sensor."""
    rates = [1e9 / one.timeline.period for run in runs if (one := _series(run, "yaw_rate"))]
    return float(max(round(min([*rates, _RATE_HZ])), _MIN_RATE_HZ))


def _warnings(notify: Notify) -> Notify:
    return lambda text: notify(text) if isinstance(text, WarningText) else None


def _driven(sweep: SweepStatus, folder: Path, notify: Notify) -> list[str]:
    done = [cell.run for cell in sweep.cells if cell.state == "done" and cell.run]
    if failed := [cell for cell in sweep.cells if cell.state == "failed"]:
        problem = f"{len(failed)} of {len(sweep.cells)} cells failed, such as: {failed[0].reason}"
        if len(failed) > len(done):
            raise SimlogError(problem, f"Correct {folder / 'car.toml'} or {folder / 'grid.toml'}.")
        notify(WarningText(problem))
    return done
