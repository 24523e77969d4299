"""The whole main job in one call: the curriculum paper's grid, driven and made into a dataset."""

from dataclasses import dataclass
from pathlib import Path

from simlog.logger.dataset.build import PRESETS, build_dataset
from simlog.logger.dataset.folder import add_checksums
from simlog.logger.dataset.loading import Dataset
from simlog.logger.fs.atomic import disk_errors, replacing
from simlog.logger.fs.outputs import refuse_loss
from simlog.logger.runs.catalog import run_ids
from simlog.scenarios.sweep.driving import run_sweep
from simlog.scenarios.sweep.status import SweepStatus
from simlog.schemas.dataset import is_dataset
from simlog.schemas.errors import SimlogError
from simlog.schemas.progress import Progress, quiet
from simlog.schemas.recipe import Recipe
from simlog.schemas.userfiles import load

GRIDS = ["lateral-stability", "lateral-stability-validation"]
RECIPE = "lateral-stability"


@dataclass
class Demo:
    """What the demo made."""

    logs: Path
    sweep: SweepStatus
    dataset: Dataset
    picture: Path


def run_demo(
    folder: str | Path = "simlog-demo", progress: Progress = quiet, *, force: bool = False
) -> Demo:
    """Drive 434 + 36 runs into `folder`/logs, and build `folder`/dataset with its picture.

    Run again, it drives only what is missing. Other runs in those logs stay out of the dataset.
    A dataset that is edited, or not the demo's, is replaced only with `force`.
    """
    logs, out = Path(folder, "logs"), Path(folder, "dataset")
    picture, recipe = out / "overview.png", load(Recipe, PRESETS / f"{RECIPE}.toml")
    if is_dataset(out) and not picture.exists() and not _built_by(recipe, out):
        refuse_loss(out, "holds a dataset that is not the demo's", force)
    sweep = run_sweep(GRIDS, logs, progress=progress)
    if failed := [status for status in sweep.cells if status.state == "failed"]:
        raise SimlogError(
            f"{len(failed)} cells failed, the first with: {failed[0].reason}",
            "Run the demo again to drive only those.",
        )
    if (own := sorted(str(status.run) for status in sweep.cells)) != sorted(run_ids(logs)):
        recipe.select.runs = own
    dataset = build_dataset(recipe, out=out, logs=logs, force=force, progress=progress)
    with disk_errors(picture), replacing(picture) as temporary:
        _draw(dataset, temporary)
        add_checksums(out, {picture.name: temporary})
    return Demo(logs, sweep, dataset, picture)


def _built_by(recipe: Recipe, out: Path) -> bool:
    """A demo that was stopped just before its picture has left such a dataset."""
    try:
        used = load(Recipe, Dataset(out).manifest.recipe)
    except SimlogError:
        return False
    return used.tags == recipe.tags and used.split == recipe.split


def _draw(dataset: Dataset, path: Path) -> None:
    import numpy as np
    import polars as pl
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.8), layout="constrained")
    grip, slip, lap = figure.subplots(1, 3)
    train, track = dataset.read("train"), dataset.read("validation")
    dots = {"marker": ".", "markersize": 1.2, "linestyle": "none"}
    slip.plot(track["ay"], np.degrees(track["sideslip"]), color="0.8", label="race track", **dots)
    frictions = train["tag.mu"].unique().sort(descending=True)
    for mu, shade in zip(frictions, np.linspace(0, 0.9, len(frictions)), strict=True):
        rows, colour = train.filter(pl.col("tag.mu") == mu), colormaps["viridis"](shade)
        grip.plot(rows["vx"] * 3.6, rows["ay"], color=colour, label=f"{mu:g}", **dots)
        slip.plot(rows["ay"], np.degrees(rows["sideslip"]), color=colour, **dots)
    grip.set(title="Train, by friction", xlabel="speed (km/h)", ylabel="ay (m/s²)")
    grip.legend(title="mu", markerscale=10, fontsize=8, frameon=False, bbox_to_anchor=(1, 1))
    slip.set(title="Sideslip", xlabel="ay (m/s²)", ylabel="sideslip (deg)")
    slip.legend(markerscale=10, fontsize=8, frameon=False)

    peak = track.row(int(track["sideslip"].abs().arg_max() or 0), named=True)
    near = (pl.col("t_ns") - peak["t_ns"]).abs() < 15e9
    rows = track.filter((pl.col("run_id") == peak["run_id"]) & near)
    for name in ("sideslip", "roll"):
        lap.plot(rows["t_ns"] / 1e9, np.degrees(rows[name]), label=name)
    lap.set(title=f"The largest slide, at mu {peak['tag.mu']:g}", xlabel="time (s)", ylabel="deg")
    lap.legend(fontsize=8, frameon=False)
    for axes in (grip, slip, lap):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, format="png", dpi=100)
