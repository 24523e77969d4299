"""The Ignition study: all four models, offline and closed-loop, and the overfitting test."""

import json
import math
import os
import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from simlog.logger.dataset.build import build_dataset
from simlog.logger.dataset.loading import Dataset
from simlog.logger.fs.atomic import disk_errors
from simlog.logger.workers import Workers, core_count
from simlog.scenarios.grid.cells import GridLike
from simlog.scenarios.sweep.driving import run_sweep
from simlog.schemas.dataset import MANIFEST
from simlog.schemas.errors import SimlogError, UsageError, require_extra
from simlog.schemas.progress import Progress, quiet
from simlog.trainers.closed_loop.builtin import drive_builtin
from simlog.trainers.device import choose_device
from simlog.trainers.driving import load_policy, scoring
from simlog.trainers.evaluation import evaluate
from simlog.trainers.studies.folder import claim_study, write_text
from simlog.trainers.studies.ignition_report import write_report
from simlog.trainers.training import train

DELAY_MS = 100
_MOST_WORKERS = 12


@dataclass(frozen=True)
class Plan:
    name: str
    """Of its folder inside the study's."""
    grid: GridLike
    models: Mapping[str, Mapping[str, Any]]
    """Each model's settings."""
    overfit_frames: Sequence[int]
    overfit_steps: int
    tracks: Sequence[int]
    laps: int
    paper_laps: int
    """The paper's models are put back so often that a lap takes long."""
    duration_s: float | None = None
    """The most that a drive may last, in simulated time."""


FULL = Plan(
    "full",
    "ignition-full",
    {"driver": {}, "paper-resnet": {}, "paper-cnn": {}, "paper-cnn-speed": {}},
    overfit_frames=(25, 100, 1000),
    overfit_steps=1000,
    tracks=(901, 902, 903),
    laps=10,
    paper_laps=2,
)
QUICK = Plan(
    "quick",
    {"cases": [{"maneuver": "camera-laps", "track": list(range(125, 133)), "disturbance": 1}]},
    {
        "paper-resnet": {"epochs": 1, "frames": 128, "batch": 16},
        "driver": {"epochs": 6},
        "paper-cnn": {"epochs": 1},
        "paper-cnn-speed": {"epochs": 1},
    },
    overfit_frames=(25, 100),
    overfit_steps=60,
    tracks=(801,),
    laps=1,
    paper_laps=1,
    duration_s=30,
)

Record = dict[str, Any]


def _score(folder: Path, name: str, settings: Mapping[str, Any], device: str) -> Record:
    dataset, out = Dataset(folder / "dataset"), folder / "models" / name
    model = train(dataset, name, out=out, settings=settings, device=device)
    result, curves = evaluate(model, dataset, out=out / "test"), model.curves()
    return {
        "device": model.manifest.device,
        "seconds": curves[-1].elapsed_s,
        "curve": [point.model_dump(include={"epoch", "metrics"}) for point in curves],
        **{key: model.manifest.details[key] for key in ("parameters", "epochs", "frames")},
        **result.model_dump(include={"split", "rows", "runs", "metrics", "conditions"}),
    }


def _overfit(folder: Path, frames: int, targets: str, steps: int, device: str) -> Record:
    """The paper's first network, trained and scored on the same few frames, unaugmented."""
    dataset, out = Dataset(folder / "dataset"), folder / "overfit" / f"{frames}-{targets}"
    epochs = math.ceil(steps / math.ceil(frames / 50))
    settings = {"frames": frames, "targets": targets, "epochs": epochs, "batch": 50}
    settings |= {"mirror": False, "jitter": 0, "blur": 0}
    model = train(dataset, "paper-cnn", out=out, settings=settings, device=device)
    learner = load_policy(model, device).learner
    examples = learner.examples(dataset, "train").sample(frames, model.manifest.seed)
    predicted, loss = learner.predict(examples)
    found = scoring.figures(examples.controls[examples.rows], predicted)
    return {"frames": len(examples), "targets": targets, "loss": loss, **found}


def _drive(folder: Path, name: str, track: int, plan: Plan, device: str) -> Record:
    # Only the ResNet is quicker on a GPU, one frame at a time.
    policy = load_policy(folder / "models" / name, device if name == "paper-resnet" else "cpu")
    laps = plan.laps if name == "driver" else plan.paper_laps
    report = drive_builtin(
        policy,
        track=track,
        laps=laps,
        delay_ms=DELAY_MS,
        duration_s=plan.duration_s,
        logs=folder / "drives",
        tags={"model": name},
    )
    return {"model": name, "asked": laps, "seconds": report.frames / policy.rate_hz} | report.flat()


def _run_jobs(
    pool: Workers, folder: Path, jobs: Mapping[str, Callable[[], Record]], progress: Progress
) -> dict[str, Record]:
    """Each job's record is saved as it finishes, and a saved one is not made again."""
    paths = {name: folder / "results" / f"{name}.json" for name in jobs}
    waiting = [(name, job) for name, job in jobs.items() if not paths[name].exists()]
    for done, finished in enumerate(pool.map(lambda pair: pair[1](), waiting), 1):
        write_text(paths[finished.item[0]], json.dumps(finished.result(), indent=1))
        progress(f"Finished {finished.item[0]}", done, len(waiting))
    return {name: _read_record(path) for name, path in paths.items()}


def _read_record(path: Path) -> Record:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise SimlogError(f"{path} is damaged.", "Delete it, and run the study again.") from None


def study_ignition(
    out: str | Path,
    *,
    quick: bool = False,
    epochs: int | None = None,
    plan: Plan | None = None,
    device: str = "auto",
    workers: int | None = None,
    progress: Progress = quiet,
) -> Path:
    """Run the study, or go on with the one in `out`, and return the path of its report.

    It records laps, trains the Ignition paper's three models and `driver`, scores them and lets
    them drive. `quick` runs all of it small, and judges no target. `epochs` are those of the
    paper's models, and `plan` replaces the whole plan. `workers` is one for each core by default.
    """
    for module in ("torch", "transformers"):
        require_extra(module, "train")
    choose_device(device)
    plan, home = plan or (QUICK if quick else FULL), Path(out)
    if epochs is not None:
        if epochs < 1:
            raise UsageError(f"a study cannot have {epochs} epochs.", "Give 1 or more.")
        paper = {k: {**own, "epochs": epochs} for k, own in plan.models.items() if k != "driver"}
        plan = replace(plan, models={**plan.models, **paper})
    claim_study(home, "driving")
    folder = home.resolve() / f"ignition-{plan.name}"
    described = {key: value for key, value in asdict(plan).items() if key != "grid"}
    began = folder / "plan.json"
    if began.exists() and began.read_text("utf-8") != json.dumps(described, indent=1):
        raise SimlogError(
            f"{home} holds a study with other settings, which {began} lists.",
            "Give the same --epochs to go on with it, or name another folder.",
        )
    write_text(began, json.dumps(described, indent=1))
    if not (folder / "dataset" / MANIFEST).exists():
        logs = folder / "logs"
        run_sweep(plan.grid, logs, workers=workers, progress=progress)
        build_dataset("ignition", out=folder / "dataset", logs=logs, progress=progress)

    models = {name: partial(_score, folder, name, own, device) for name, own in plan.models.items()}
    overfits = {
        f"overfit-{n}-{targets}": partial(_overfit, folder, n, targets, plan.overfit_steps, device)
        for n in plan.overfit_frames
        for targets in ("unit", "100")
    }
    drives = {
        f"drive-{name}-{track}": partial(_drive, folder, name, track, plan, device)
        for name in plan.models
        for track in plan.tracks
    }
    with Workers(min(core_count(), _MOST_WORKERS) if workers is None else workers) as pool:
        progress("Training", 0, len(models) + len(overfits))
        found = _run_jobs(pool, folder, models | overfits, progress)
        progress("Driving", 0, len(drives))
        driven = _run_jobs(pool, folder, drives, progress)

    splits = Dataset(folder / "dataset").manifest.splits
    results = {
        "plan": described,
        "delay_ms": DELAY_MS,
        "machine": f"{os.cpu_count()} {platform.machine()} cores",
        "splits": {name: {"rows": each.rows, "runs": each.runs} for name, each in splits.items()},
        "models": {name: found[name] for name in models},
        "overfit": [found[name] for name in overfits],
        "drives": list(driven.values()),
    }
    write_text(home / "results.json", json.dumps(results, indent=1))
    with disk_errors(home):
        return write_report(results, folder / "models", home)
