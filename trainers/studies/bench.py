"""A study's folder: its simulated logs, datasets and models. Whatever is finished there is kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simlog.logger.dataset.build import build_dataset
from simlog.logger.dataset.loading import Dataset
from simlog.logger.workers import Workers
from simlog.scenarios.grid.cells import load_grid
from simlog.scenarios.sweep.driving import run_sweep
from simlog.schemas.dataset import MANIFEST
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.model import Evaluation
from simlog.schemas.progress import Progress
from simlog.trainers.evaluation import evaluate, evaluation_folder
from simlog.trainers.folder import Model
from simlog.trainers.studies.folder import claim_study
from simlog.trainers.training import dataset_digest, train

GRIDS = ("lateral-stability", "lateral-stability-validation")
THETAS = (1, 2, 4, 8)
METHODS = {
    "none": "No curriculum",
    **{f"theta-{theta}": f"Self-taught, θ = {theta}" for theta in THETAS},
    "anti": "Anti-curriculum",
    "random": "Random order",
    "human-1": "Human order 1",
    "human-2": "Human order 2",
    "expert": "Expert, μ 0.8 and 0.9",
}
MAX_SEEDS = 100


@dataclass(frozen=True)
class Job:
    dataset: Path
    out: Path
    model: str
    seed: int
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Result:
    model: Model
    scores: dict[str, Evaluation]
    """By split."""

    def figure(self, split: str, output: str, name: str = "rmse_deg") -> float | None:
        value = (
            self.scores[split].metrics.get(output, {}).get(name) if split in self.scores else None
        )
        return float(value) if isinstance(value, int | float) else None


Results = dict[str, list[Result]]
"""For each method, one result a seed."""


def seed_count(given: int | None, default: int) -> int:
    if given is not None and not 1 <= given <= MAX_SEEDS:
        raise UsageError(f"a study cannot have {given} seeds.", f"Give 1 to {MAX_SEEDS}.")
    return given or default


def _run(job: Job) -> dict[str, Evaluation]:
    dataset = Dataset(job.dataset)
    model = train(dataset, job.model, out=job.out, seed=job.seed, settings=job.settings)
    saved = model.evaluations()
    return {
        split: saved.get(evaluation_folder(model, dataset, split))
        or evaluate(model, dataset, split, plots=False)
        for split in ("test", "validation")
        if dataset.manifest.splits[split].rows
    }


@dataclass
class Bench:
    folder: Path
    pool: Workers
    workers: int | None
    progress: Progress

    def __post_init__(self) -> None:
        claim_study(self.folder, "roll and sideslip")

    def simulated(self, car: str = "compact", noisy: bool = False) -> Dataset:
        """The paper's dataset from the built-in simulator."""
        out = self.folder / "datasets" / f"{car}{'-noisy' * noisy}"
        if (out / MANIFEST).exists():
            return Dataset(out)
        logs = self.folder / "logs" / car
        grids = [load_grid(name) for name in GRIDS]
        if car != "compact":
            for grid in grids:
                grid.vary = type(grid.vary).model_validate({**grid.vary.values, "car": car})
        run_sweep(grids, logs, workers=self.workers, progress=self.progress)
        recipe = f"lateral-stability{'-noisy' * noisy}"
        return build_dataset(recipe, out=out, logs=logs, progress=self.progress)

    def run(self, dataset: Dataset, seeds: int, plans: Mapping[str, Sequence[Any]]) -> Results:
        """Train and score each method. Its plan is a model, and settings for all seeds or each."""
        if not any(dataset.manifest.splits[name].rows for name in ("test", "validation")):
            raise SimlogError(f"{dataset.folder} holds nothing out.", "Give test a share.")
        source = dataset.folder.resolve()
        home = self.folder.resolve() / "models" / f"{source.name}-{dataset_digest(dataset)[:6]}"
        jobs = []
        for method, (model, given) in plans.items():
            for seed in range(seeds):
                settings = given[seed] if isinstance(given, list) else given
                length = f"-{settings['epochs']}-epochs" if "epochs" in settings else ""
                jobs.append(
                    Job(source, home / f"{method}{length}-seed-{seed}", model, seed, settings)
                )
        stage, scores = f"Training on {source.name}: {', '.join(plans)}"[:60], {}
        self.progress(stage, 0, len(jobs))
        for finished in self.pool.map(_run, jobs):
            scores[finished.item.out] = finished.result()
            self.progress(stage, len(scores), len(jobs))
        results = [Result(Model(job.out), scores[job.out]) for job in jobs]
        return {name: results[n * seeds : (n + 1) * seeds] for n, name in enumerate(plans)}

    def curricula(
        self, dataset: Dataset, seeds: int, shared: Mapping[str, Any], methods: Sequence[str]
    ) -> Results:
        """`paper-mlp` by each method. A seed's model with no curriculum is that seed's teacher."""
        results = self.run(dataset, seeds, {"none": ("paper-mlp", dict(shared))})
        scores: list[Any] = [each.model.manifest.details.get("scores") for each in results["none"]]
        if not all(scores):  # The dataset has no classes.
            return results
        plans: dict[str, Any] = {}
        for method in methods:
            kind, _, theta = method.partition("-")
            if kind in ("theta", "anti"):
                orders = [sorted(own, key=own.get, reverse=kind == "anti") for own in scores]
                paced = {**shared, "curriculum": "given", "theta": int(theta or 1)}
                plans[method] = "paper-mlp", [paced | {"order": order} for order in orders]
            elif method != "none":
                plans[method] = "paper-mlp", {**shared, "curriculum": method}
        return results | self.run(dataset, seeds, plans)
