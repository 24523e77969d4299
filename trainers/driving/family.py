"""Training, scoring and exporting the driving models, as the registry asks."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from simlog.logger.dataset.loading import Dataset
from simlog.schemas.errors import SimlogError, UsageError, require_extra
from simlog.schemas.progress import WarningText

require_extra("torch", "train")

import torch  # noqa: E402

from simlog.trainers.device import choose_device  # noqa: E402
from simlog.trainers.driving import scoring  # noqa: E402
from simlog.trainers.driving.controls import DEGREES_PER_UNIT, in_channels  # noqa: E402
from simlog.trainers.driving.fitting import fit  # noqa: E402
from simlog.trainers.driving.model import (  # noqa: E402
    Learner,
    build_network,
    choose_view,
    one_thread,
)
from simlog.trainers.driving.resnet import PaperResNet  # noqa: E402
from simlog.trainers.driving.settings import SETTINGS, Settings  # noqa: E402
from simlog.trainers.folder import Model  # noqa: E402
from simlog.trainers.job import Training  # noqa: E402
from simlog.trainers.scores import Scores, worst_errors  # noqa: E402

_SHAPING = {"width", "rows", "columns", "targets", "speed"}
"""Settings that a fine-tuned model takes from the one that it starts from."""
_MOST_CONDITIONS = 12


def settings(model: str) -> type[Settings]:
    return SETTINGS[model]


def _wants_speed(model: str, chosen: Settings) -> bool:
    return model != "paper-cnn" and getattr(chosen, "speed", True)


def channels(
    model: str, dataset: Dataset, settings: Settings, parent: Model | None
) -> tuple[list[str], list[str]]:
    def first(*names: str) -> list[str]:
        return [name for name in names if name in dataset.channels][:1]

    for names in (["frame"], list(DEGREES_PER_UNIT), ["throttle"]):
        if not first(*names):
            raise SimlogError(
                f"{dataset.folder} has no {' or '.join(names)}, which {model} needs.",
                "Build it from runs with frames and controls: simlog build-dataset ignition",
            )
    if parent:
        for name in _SHAPING & parent.manifest.settings.keys():
            was = parent.manifest.settings[name]
            if name in settings.model_fields_set and getattr(settings, name) != was:
                raise UsageError(f"{parent.folder} has {name}={was}.", "Leave that setting out.")
            setattr(settings, name, was)
        return parent.manifest.inputs.channels, parent.manifest.outputs
    speed = first("speed", "vx") if _wants_speed(model, settings) else []
    return ["frame", *speed], [*first(*DEGREES_PER_UNIT), "throttle", *first("brake")]


def camera_view(dataset: Dataset) -> str | None:
    """The tag `view` of the dataset's runs."""
    views = {str(run.tags["view"]) for run in dataset.manifest.runs if "view" in run.tags}
    if len(views) > 1:
        raise SimlogError(
            f"{dataset.folder} mixes camera views: {', '.join(sorted(views))}.",
            "Select the runs of one view in the recipe.",
        )
    return next(iter(views), None)


def train(training: Training) -> dict[str, Any]:
    dataset, manifest, chosen = training.dataset, training.manifest, training.settings
    manifest.details["view"] = camera_view(dataset)
    device = training.device()
    reads_speed = len(manifest.inputs.channels) > 1
    if _wants_speed(manifest.model, chosen) and not reads_speed:
        training.notify(WarningText(f"there is no speed, so {manifest.model} sees frames alone"))
    if training.parent:
        learner = replace(Learner.load(training.parent), manifest=manifest)
    else:
        view = choose_view(dataset, chosen)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(manifest.seed)
            learner = Learner(build_network(chosen, view, reads_speed), view, manifest)
        if isinstance(learner.network, PaperResNet) and chosen.pretrained:
            learner.network.load_pretrained(chosen.pretrained)
    manifest.details["preprocessing"] = learner.view.model_dump(mode="json")
    manifest.details["parameters"] = sum(each.numel() for each in learner.network.parameters())

    training.progress("Decoding frames", 0, 1)
    examples = learner.examples(dataset, "train").sample(chosen.frames, manifest.seed)
    if len(examples) < 2:
        raise SimlogError(
            f"{dataset.folder}: train has {len(examples)} frames with controls.", "Record more."
        )
    if not training.parent:
        learner.normalize_by(examples)
    watch = dataset.manifest.splits["validation"].rows and not chosen.frames
    watched = learner.examples(dataset, "validation") if watch else None
    # Two threads wait for each other at every small layer: if the cores are busy, a step of
    # `driver` takes over ten times as long as on one thread.
    with one_thread(manifest.model == "driver" and torch.get_num_threads() == 2):
        fit(training, learner.to(device.name), examples, watched)
    return learner.network.state_dict()


def evaluate(
    model: Model, dataset: Dataset, split: str, scored: pl.Series, plots: Path | None
) -> Scores:
    learner = Learner.load(model).to(choose_device().name)
    examples = learner.examples(dataset, split)
    examples = replace(examples, rows=examples.rows[scored.to_numpy()[examples.rows]])
    if not examples:
        raise SimlogError(f"{dataset.folder}: {split} has no frames with controls.", "Record more.")
    truth, table = examples.controls[examples.rows], examples.table[examples.rows]
    predicted, _ = learner.predict(examples)
    scores = Scores(scoring.figures(truth, predicted, matrices=True) | scoring.guess_figures(truth))
    if model.manifest.settings.get("caution"):
        careful, _ = learner.predict(examples, driving=True)
        scores.metrics["pedals_with_caution"] = scoring.figures(truth, careful)["pedals"]
    for column in table.columns:
        values = table[column]
        if column.startswith("tag.") and 1 < values.n_unique() <= _MOST_CONDITIONS:
            groups = {v: values.eq_missing(v).to_numpy() for v in values.unique().sort()}
            scores.conditions[column.removeprefix("tag.")] = {
                str(value): {"rows": int(np.sum(own))}
                | scoring.headline(truth[own], predicted[own])
                for value, own in groups.items()
            }
    true, given = (in_channels(each, model.manifest.outputs) for each in (truth, predicted))
    for name in true:
        scores.worst += worst_errors(table, name, true[name], given[name], count=5)

    trained, seen = model.manifest.details.get("view"), camera_view(dataset)
    if trained and seen and trained != seen:
        scores.notes.append(f"the model trained on the view {trained}, and these frames are {seen}")
    if (steering := model.manifest.outputs[0]) != "steering_wheel_angle":
        scores.notes.append(
            f"degrees are nominal: {DEGREES_PER_UNIT[steering]:.0f} for each unit of {steering}"
        )
    if plots:
        from simlog.trainers.driving.plots import plot_confusion, plot_controls, plot_saliency

        scores.plots = ["confusion.png", "controls.png", "saliency.png"]
        plot_confusion(scores.metrics, plots / "confusion.png")
        plot_controls(examples, predicted, plots / "controls.png")
        plot_saliency(learner, examples, plots / "saliency.png")
    return scores


def export(model: Model, resampled: bool) -> bytes:
    from simlog.trainers.driving.onnx_graph import onnx_bytes

    return onnx_bytes(Learner.load(model))
