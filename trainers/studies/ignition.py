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
from simlog.logger.fs.outputs import output_file, output_files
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
from simlog.trainers.studies.bench import claim_study
from simlog.trainers.studies.ignition_report import write_report
from simlog.trainers.training import train

DELAY_MS = 100
_MAX_WORKERS = 12


@dataclass(frozen=True)
class IgnitionPlan:
    name: str
    """Names the plan's folder inside the study's."""
    grid: GridLike
    models: Mapping[str, Mapping[str, Any]]
    """Each model's settings."""
    overfit_frames: Sequence[int]
    overfit_steps: int
    tracks: Sequence[int]
    laps: int
    paper_laps: int
    """Fewer, since the paper's models need so many interventions that a lap takes long."""
    duration_s: float | None = None
    """The limit of each drive, in simulated time."""


FULL = IgnitionPlan(
    "full",
    "ignition-full",
    {"driver": {}, "paper-resnet": {}, "paper-cnn": {}, "paper-cnn-speed": {}},
    overfit_frames=(25, 100, 1000),
    overfit_steps=1000,
    tracks=(901, 902, 903),
    laps=10,
    paper_laps=2,
)
QUICK = IgnitionPlan(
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


def _score(folder: Path, name: str, plan: IgnitionPlan, device: str) -> Record:
    dataset, out = Dataset(folder / "dataset"), folder / "models" / name
    model = train(dataset, name, out=out, settings=plan.models[name], device=device)
    result, curves = evaluate(model, dataset, out=out / "test", force=True), model.curves()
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
    batch = 50
    epochs = math.ceil(steps / math.ceil(frames / batch))
    settings = {"frames": frames, "targets": targets, "epochs": epochs, "batch": batch}
    settings |= {"mirror": False, "jitter": 0, "blur": 0}
    trained = train(dataset, "paper-cnn", out=out, settings=settings, device=device)
    model = load_policy(trained, device).model
    examples = model.examples(dataset, "train").sample(frames, trained.manifest.seed)
    predicted, loss = model.predict(examples)
    scores = scoring.figures(examples.controls[examples.rows], predicted)
    return {"frames": len(examples), "targets": targets, "loss": loss, **scores}


def _drive(folder: Path, name: str, track: int, plan: IgnitionPlan, device: str) -> Record:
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
    """Run the jobs that have no saved record yet, and return the records of all."""
    paths = {name: folder / "results" / f"{name}.json" for name in jobs}
    waiting = [(name, job) for name, job in jobs.items() if not paths[name].exists()]
    for done, finished in enumerate(pool.map(lambda pair: pair[1](), waiting), 1):
        name, _ = finished.item
        _keep_record(paths[name], finished.result())
        progress(f"Finished {name}", done, len(waiting))
    return {name: _read_record(path) for name, path in paths.items()}


def _keep_record(path: Path, record: Record) -> Record:
    """Save `record` unless an earlier run of the study saved one. Returns the saved one."""
    if not path.exists():
        with output_file(path, force=True) as temporary:
            temporary.write_text(json.dumps(record, indent=1), encoding="utf-8")
    return _read_record(path)


def _read_record(path: Path) -> Record:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        remedy = "Delete it, and run the study again with --force."
        raise SimlogError(f"{path} is damaged.", remedy) from None


def study_ignition(
    out: str | Path,
    *,
    quick: bool = False,
    epochs: int | None = None,
    plan: IgnitionPlan | None = None,
    device: str = "auto",
    workers: int | None = None,
    force: bool = False,
    progress: Progress = quiet,
) -> Path:
    """Run the study, or resume the one in `out`, and return the path of its report.

    It records laps, trains the Ignition paper's three models and `driver`, scores them and lets
    them drive. `quick` runs all of it small, and judges no target. `epochs` are those of the
    paper's models, and `plan` replaces the whole plan. `workers` is one for each core by default.
    A report, picture or results.json with other content is replaced only with `force`.
    """
    for module in ("torch", "transformers"):
        require_extra(module, "train")
    choose_device(device)
    plan, home = plan or (QUICK if quick else FULL), Path(out)
    if epochs is not None:
        if epochs < 1:
            raise UsageError(f"a study cannot have {epochs} epochs.", "Give 1 or more.")
        paper = {n: {**s, "epochs": epochs} for n, s in plan.models.items() if n != "driver"}
        plan = replace(plan, models={**plan.models, **paper})
    claim_study(home, "driving")
    folder = home.resolve() / f"ignition-{plan.name}"
    described = {key: value for key, value in asdict(plan).items() if key != "grid"}
    plan_path = folder / "plan.json"
    if json.dumps(_keep_record(plan_path, described)) != json.dumps(described):
        raise SimlogError(
            f"{home} holds a study with other settings, which {plan_path} lists.",
            "Give the same --epochs to resume it, or name another folder.",
        )
    if not (folder / "dataset" / MANIFEST).exists():
        logs = folder / "logs"
        run_sweep(plan.grid, logs, workers=workers, progress=progress)
        build_dataset("ignition", out=folder / "dataset", logs=logs, progress=progress)

    models = {name: partial(_score, folder, name, plan, device) for name in plan.models}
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
    with Workers(min(core_count(), _MAX_WORKERS) if workers is None else workers) as pool:
        progress("Training", 0, len(models) + len(overfits))
        trainings = _run_jobs(pool, folder, models | overfits, progress)
        progress("Driving", 0, len(drives))
        driven = _run_jobs(pool, folder, drives, progress)

    # Saved, so that the report stays the same if the folder moves to another machine.
    machine = {"machine": f"{os.cpu_count()} {platform.machine()} cores"}
    splits = Dataset(folder / "dataset").manifest.splits
    results = {
        "plan": described,
        "delay_ms": DELAY_MS,
        **_keep_record(folder / "results" / "machine.json", machine),
        "splits": {name: {"rows": info.rows, "runs": info.runs} for name, info in splits.items()},
        "models": {name: trainings[name] for name in models},
        "overfit": [trainings[name] for name in overfits],
        "drives": list(driven.values()),
    }
    with output_files(home, force) as staging:
        (staging / "results.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
        return home / write_report(results, folder / "models", staging).name
