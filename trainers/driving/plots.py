"""The plots of an evaluation."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from simlog.trainers.driving.controls import PEDALS, RANGE_DEG, pedal_class
from simlog.trainers.driving.examples import Examples
from simlog.trainers.driving.model import DrivingModel


def _row_normalized(counts: list[list[int]]) -> NDArray[Any]:
    matrix = np.array(counts)
    return np.asarray(matrix / np.maximum(matrix.sum(1, keepdims=True), 1))


def plot_confusion(metrics: dict[str, dict[str, Any]], path: Path) -> None:
    figure = Figure((8, 3.8), layout="constrained")
    steering, pedals = figure.subplots(1, 2)
    style: dict[str, Any] = {"cmap": "Blues", "vmin": 0, "vmax": 1, "origin": "lower"}
    extent = (-RANGE_DEG, RANGE_DEG) * 2
    steering.imshow(_row_normalized(metrics["steering"]["confusion"]), extent=extent, **style)
    steering.set(title="steering buckets", xlabel="predicted, deg", ylabel="true, deg")
    shares = _row_normalized(metrics["pedals"]["confusion"])
    figure.colorbar(pedals.imshow(shares, **style), label="share of the true class")
    for (row, column), count in np.ndenumerate(np.array(metrics["pedals"]["confusion"])):
        colour = "white" if shares[row, column] > 0.6 else "black"
        pedals.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    pedals.set(title="pedals", xlabel="predicted", ylabel="true")
    pedals.set_xticks(range(len(PEDALS)), PEDALS)
    pedals.set_yticks(range(len(PEDALS)), PEDALS)
    figure.savefig(path, dpi=90)


def plot_controls(examples: Examples, predicted: NDArray[Any], path: Path) -> None:
    """The first minute of the first run, and the distribution of each control."""
    keys, truth = examples.table[examples.rows], examples.controls[examples.rows]
    seconds = (keys["t_ns"] - keys["t_ns"][0]).to_numpy() / 1e9
    same = (keys["run_id"] == keys["run_id"][0]) & (keys["episode"] == keys["episode"][0])
    shown = same.to_numpy() & (seconds <= 60)
    figure = Figure((9, 5), layout="constrained")
    axes = figure.subplots(3, 2, width_ratios=[4, 1], sharey="row", sharex="col")
    for i, name in enumerate(("steering, deg", "throttle", "brake")):
        bins = np.histogram_bin_edges(np.append(truth[:, i], predicted[:, i]), 36)
        for label, values in (("true", truth[:, i]), ("predicted", predicted[:, i])):
            axes[i, 0].plot(seconds[shown], values[shown], label=label, linewidth=1)
            shares = np.histogram(values, bins)[0] / len(values)
            axes[i, 1].stairs(shares, bins, orientation="horizontal")
        axes[i, 0].set_ylabel(name)
    axes[0, 0].legend(ncols=2)
    axes[2, 0].set_xlabel("s")
    axes[2, 1].set_xlabel("share of frames")
    figure.savefig(path, dpi=90)


def plot_saliency(model: DrivingModel, examples: Examples, path: Path) -> None:
    """Frames picked by their labels alone: a left and a right turn, braking and throttle."""
    steering, throttle, brake = examples.controls[examples.rows].T
    by_steering, pedals = np.argsort(steering), pedal_class(throttle, brake)
    picks = {
        "left": by_steering[len(steering) * 9 // 10],
        "right": by_steering[len(steering) // 10],
    }
    for pedal in ("brake", "throttle"):
        if len(matching := np.flatnonzero(pedals == PEDALS.index(pedal))):
            picks[pedal] = matching[len(matching) // 2]
    rows = examples.rows[list(picks.values())]
    pixels = examples.frames[rows]
    maps = model.saliency(pixels, examples.speed[rows])
    figure = Figure((9, 1.7 * len(picks) + 0.3), layout="constrained")
    axes = figure.subplots(len(picks), 3, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for (plain, *overlays), name, frame, pair in zip(axes, picks, pixels, maps, strict=True):
        plain.imshow(frame.squeeze(), cmap="gray", aspect="auto")
        plain.set_ylabel(name)
        for panel, saliency in zip(overlays, pair, strict=True):
            panel.imshow(frame.mean(2), cmap="gray", aspect="auto")
            panel.imshow(saliency, cmap="inferno", alpha=0.75, aspect="auto", vmin=0, vmax=1)
    for panel, title in zip(axes[0], ("input", "steering saliency", "pedal saliency"), strict=True):
        panel.set_title(title)
    figure.savefig(path, dpi=80)
