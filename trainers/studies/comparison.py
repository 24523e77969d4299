"""The estimator beside the paper's network at its best, and beside a Kalman filter."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from simlog.logger.dataset.loading import Dataset, open_dataset
from simlog.logger.workers import Workers
from simlog.schemas.errors import UsageError, require_extra
from simlog.schemas.progress import Progress, quiet
from simlog.trainers.stability.drives import ROLE_OF, choose_channels
from simlog.trainers.studies.bench import METHODS, Bench, Result, Results, seed_count
from simlog.trainers.studies.figures import draw_drives
from simlog.trainers.studies.writing import (
    NOTHING,
    Report,
    escaped,
    figures,
    sizes,
    spread,
    table,
    write_report,
)

_CURRICULA = [name for name in METHODS if name != "expert"]
_FEW = ["none", "theta-1"]
_OTHER_CARS = ("suv", "race")


def _compete(
    bench: Bench, dataset: Dataset, seeds: int, methods: Sequence[str], quick: bool
) -> Results:
    results = bench.curricula(dataset, seeds, {"epochs": 15} if quick else {}, methods)
    if "steering" in map(ROLE_OF.get, choose_channels(dataset, None)[0]):
        results |= bench.run(dataset, 1, {"ekf": ("ekf", {"epochs": 1} if quick else {})})
    plan = "estimator", {"epochs": 4} if quick else {}
    return results | bench.run(dataset, seeds, {"estimator": plan})


def _best(results: Results, split: str, output: str) -> str:
    """The paper's network is given its best curriculum on the very split that is reported."""
    methods = [name for name in results if name in METHODS]
    return min(methods, key=lambda name: np.mean(figures(results[name], split, output)))


def _share(results: Results, split: str, output: str) -> float:
    own, theirs = (results[name] for name in ("estimator", _best(results, split, output)))
    return float(np.mean(figures(own, split, output)) / np.mean(figures(theirs, split, output)))


def _coverage(results: Sequence[Result], split: str, output: str) -> str:
    shares, bands = (figures(results, split, output, key) for key in ("coverage", "band_deg"))
    return f"{np.mean(shares):.1%} within ±{np.mean(bands):.3f}" if shares else NOTHING


def _details(results: Results) -> str:
    first = results["estimator"][0]
    rows = []
    for split in first.scores:
        for output in first.model.manifest.outputs[::-1]:
            best = _best(results, split, output)
            for name in (name for name in (best, "ekf", "estimator") if name in results):
                keys = ("rmse_deg", "max_deg", "peak_mae_deg")
                cells = [spread(figures(results[name], split, output, key)) for key in keys]
                label = f"`paper-mlp`, {name}" if name == best else f"`{name}`"
                rows.append([split, output, label, *cells, _coverage(results[name], split, output)])
    return table(["Split", "Angle", "Model", "RMS", "Max", "At peaks", "95% band"], rows, 3)


def _summary(contests: dict[str, tuple[Dataset, Results]]) -> Iterator[list[Any]]:
    for title, (_, results) in contests.items():
        first = results["estimator"][0]
        angle = first.model.manifest.outputs[-1]
        for split in first.scores:
            names = _best(results, split, angle), "ekf", "estimator"
            errors = [spread(figures(results.get(name, []), split, angle)) for name in names]
            shares = [
                f"{_share(results, split, name):.2f}" if first.figure(split, name) else NOTHING
                for name in ("sideslip", "roll")
            ]
            yield [title, split, *errors, *shares]


def study_estimators(
    out: str | Path,
    *,
    datasets: Sequence[Dataset | str | Path] = (),
    simulated: bool = True,
    seeds: int | None = None,
    quick: bool = False,
    workers: int | None = None,
    progress: Progress = quiet,
) -> Report:
    """Train the three models on each dataset, and write `comparison.md` in `out`.

    The default is three seeds, and one for the other built-in cars. `quick` is one seed of short
    trainings on the noisy compact car. A curriculum study in the same folder is reused.
    `datasets` are your own, and `simulated=False` leaves out the built-in cars.
    """
    require_extra("safetensors", "train")
    own = [open_dataset(each) for each in datasets]
    if not (own or simulated):
        raise UsageError("there is nothing to compare on.", "Name a dataset with --dataset.")
    seeds = seed_count(seeds, 1 if quick else 3)
    contests: dict[str, tuple[Dataset, Results]] = {}
    with Workers(workers) as pool:
        bench = Bench(Path(out), pool, workers, progress)
        plans = [("compact", True, seeds, _FEW if quick else _CURRICULA)]
        if not quick:
            plans += [("compact", False, seeds, _CURRICULA)]
            plans += [(car, True, 1, _FEW) for car in _OTHER_CARS]
        for car, noisy, count, methods in plans if simulated else ():
            dataset = bench.simulated(car, noisy)
            title = f"{car}, {'noisy' if noisy else 'noise-free'}"
            contests[title] = dataset, _compete(bench, dataset, count, methods, quick)
        for dataset in own:
            title = escaped(dataset.folder.resolve().name)
            title += f" ({len(contests) + 1})" * (title in contests)
            contests[title] = dataset, _compete(bench, dataset, seeds, _FEW, quick)

    title, (dataset, results) = next(iter(contests.items()))
    first = results["estimator"][0]
    angle, last = first.model.manifest.outputs[-1], list(first.scores)[-1]
    shares = " and ".join(
        f"{_share(results, split, angle):.2f} on {split}" for split in first.scores
    )
    verdict = f"For {title}, the estimator's RMS {angle} error over paper-mlp's is {shares}."
    shown = {"paper-mlp": results[_best(results, last, angle)][0].model, "estimator": first.model}
    wanted: Any = [("test", {}), ("validation", {"driver": "careful"}), ("validation", {})]
    picture = draw_drives(bench.folder / "estimator-traces.png", dataset, shown, wanted)
    headers = ["Data", "Split", "`paper-mlp`", "`ekf`", "`estimator`", "Ratio", "Ratio for roll"]
    parts = [
        "# Roll and sideslip estimators compared",
        f"**{verdict}**",
        "RMS sideslip errors in degrees, as the mean ± the standard deviation over seeds. "
        "`paper-mlp` has whichever curriculum did best on the split and angle reported, which "
        "favours it. A ratio is the estimator's error over that.",
        table(headers, _summary(contests), 2),
        f"![The largest angles of each split, for {title}]({picture})",
    ]
    for title, (dataset, results) in contests.items():
        tried = ", ".join(name for name in results if name in METHODS)
        about = f"{sizes(dataset)}. Seeds: {len(results['estimator'])}. Curricula: {tried}."
        parts += [f"## {title}", about[0].upper() + about[1:], _details(results)]
    return write_report(bench.folder / "comparison.md", parts, verdict)
