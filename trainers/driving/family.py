"""Training, scoring and exporting the driving models, as the registry asks."""

# ruff: noqa: E402  (PyTorch is imported only after the check that it is installed.)

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from simlog.logger.dataset.loading import Dataset
from simlog.schemas.errors import SimlogError, UsageError, require_extra
from simlog.schemas.progress import WarningText

require_extra("torch", "train")

import torch

from simlog.schemas.tags import tag_value
from simlog.trainers.device import choose_device
from simlog.trainers.driving import scoring
from simlog.trainers.driving.controls import DEGREES_PER_UNIT, as_controls, in_channels
from simlog.trainers.driving.examples import row_frames
from simlog.trainers.driving.fitting import fit
from simlog.trainers.driving.model import DrivingModel, build_network, choose_view, one_thread
from simlog.trainers.driving.resnet import PaperResNet
from simlog.trainers.driving.settings import (
    BONNET_DEFAULTS,
    SETTINGS,
    DriverSettings,
    ImitationSettings,
    UserSettings,
)
from simlog.trainers.folder import Model
from simlog.trainers.job import Request, Training
from simlog.trainers.predictions import Predict, Predictions, Rows
from simlog.trainers.scores import Scored, Scores

_INHERITED = {"width", "rows", "columns", "targets", "speed"}
"""Settings that a fine-tuned model takes from the one that it starts from."""


def settings(model: str) -> type[ImitationSettings]:
    return SETTINGS.get(model, UserSettings)


def _uses_speed(model: str, settings: ImitationSettings) -> bool:
    return model != "paper-cnn" and getattr(settings, "speed", True)


def channels(request: Request) -> tuple[list[str], list[str]]:
    model, dataset = request.model, request.dataset
    settings, parent = request.settings, request.parent
    if request.inputs or request.targets:
        raise UsageError(
            f"{model} reads frames and speed, and gives the controls.",
            "Leave out --inputs and --targets.",
        )

    def first(*names: str) -> list[str]:
        return [name for name in names if name in dataset.channels][:1]

    for names in (["frame"], list(DEGREES_PER_UNIT), ["throttle"]):
        if not first(*names):
            raise SimlogError(
                f"{dataset.folder} has no {' or '.join(names)}, which {model} needs.",
                "Build it from runs with frames and controls: simlog build-dataset ignition",
            )
    if isinstance(settings, DriverSettings) and str(_camera_tag(dataset)).endswith("bonnet"):
        for name in BONNET_DEFAULTS.keys() - settings.model_fields_set:
            setattr(settings, name, BONNET_DEFAULTS[name])
    if parent:
        for name in _INHERITED & parent.manifest.settings.keys():
            value = parent.manifest.settings[name]
            if name in settings.model_fields_set and getattr(settings, name) != value:
                raise UsageError(f"{parent.folder} has {name}={value}.", "Leave that setting out.")
            setattr(settings, name, value)
        return parent.manifest.inputs.channels, parent.manifest.outputs
    speed = first("speed", "vx") if _uses_speed(model, settings) else []
    return ["frame", *speed], [*first(*DEGREES_PER_UNIT), "throttle", *first("brake")]


def _camera_tag(dataset: Dataset) -> str | None:
    """The tag `view` of the dataset's runs."""
    views = {str(run.tags["view"]) for run in dataset.manifest.runs if "view" in run.tags}
    if len(views) > 1:
        raise SimlogError(
            f"{dataset.folder} mixes camera views: {', '.join(sorted(views))}.",
            "Select the runs of one view in the recipe.",
        )
    return next(iter(views), None)


def _teacher_grip(training: Training) -> float | None:
    """The greatest `grip_factor` of the runs that it learns from, if each of them has that tag."""
    factors: list[object] = [run.tags.get("grip_factor") for run in training.dataset.manifest.runs]
    if training.parent:
        factors.append(training.parent.manifest.details.get("teacher_grip"))
    numbers = [float(factor) for factor in factors if isinstance(factor, int | float)]
    return max(numbers) if len(numbers) == len(factors) else None


def train(training: Training) -> dict[str, Any]:
    dataset, manifest, settings = training.dataset, training.manifest, training.settings
    manifest.details["view"] = _camera_tag(dataset)
    if teacher_grip := _teacher_grip(training):
        manifest.details["teacher_grip"] = teacher_grip
    device = training.device()
    reads_speed = len(manifest.inputs.channels) > 1
    if _uses_speed(manifest.model, settings) and not reads_speed:
        training.notify(WarningText(f"there is no speed, so {manifest.model} uses only frames"))
    if training.parent:
        model = replace(DrivingModel.load(training.parent), manifest=manifest)
    else:
        view = choose_view(dataset, settings)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(manifest.seed)
            model = DrivingModel(build_network(manifest, settings, view), view, manifest)
        if isinstance(model.network, PaperResNet) and settings.pretrained:
            model.network.load_pretrained(settings.pretrained)
    manifest.details["preprocessing"] = model.view.model_dump(mode="json")
    manifest.details["parameters"] = sum(map(torch.numel, model.network.parameters()))

    training.progress("Decoding frames", 0, 1)
    examples = model.examples(dataset, "train").sample(settings.frames, manifest.seed)
    if len(examples) < 2:
        raise SimlogError(
            f"{dataset.folder}: train has {len(examples)} frames with controls.", "Record more."
        )
    if not training.parent:
        model.normalize_by(examples)
    validation = None
    if dataset.manifest.splits["validation"].rows and not settings.frames:
        validation = model.examples(dataset, "validation")
    # Two threads wait for each other at every small layer: if the cores are busy, a step of
    # `driver` takes over ten times as long as on one thread.
    with one_thread(manifest.model == "driver" and torch.get_num_threads() == 2):
        fit(training, model.to(device.name), examples, validation)
    return model.network.weights()


def load(model: Model) -> Predict:
    loaded = DrivingModel.load(model).to(choose_device().name)
    inputs, outputs = model.manifest.inputs.channels, model.manifest.outputs

    def predict(rows: Rows) -> Predictions:
        complete = np.flatnonzero(rows.complete(inputs))
        speed = rows.numbers(inputs[1:]).sum(axis=1)  # Zero for a model that reads none.
        controls = np.full((len(rows), 3), np.nan)
        controls[complete] = loaded.drive(row_frames(rows, loaded.view), speed, complete)
        values = in_channels(controls, outputs)
        if "steering_input" in values:
            values["steering_input"] = values["steering_input"].clip(-1, 1)
        return Predictions(values)

    return predict


def assess(model: Model, scored: Scored, scores: Scores, plots: Path | None) -> None:
    """The paper's figures, which are of the controls before `caution` and `brake_bias`."""
    loaded, dataset = DrivingModel.load(model).to(choose_device().name), scored.dataset
    examples = loaded.examples(dataset, scored.split)
    examples = replace(examples, rows=examples.rows[scored.counted[examples.rows]])
    if not examples:
        problem = f"{dataset.folder}: {scored.split} has no frames with controls."
        raise SimlogError(problem, "Record more.")
    truth, table = examples.controls[examples.rows], examples.table[examples.rows]
    predicted = sent = as_controls(scored.predictions.values)[examples.rows]
    if cautious := any(map(model.manifest.settings.get, ("caution", "brake_bias"))):
        predicted, _ = loaded.predict(examples)
    paper = scoring.figures(truth, predicted, matrices=True) | scoring.baseline_figures(truth)
    if cautious:
        paper["pedals_with_caution"] = scoring.figures(truth, sent)["pedals"]
    scores.metrics = paper | scores.metrics
    for tag, groups in scores.conditions.items():
        values = table[f"tag.{tag}"]
        for value in values.drop_nulls().unique():
            mask = values.eq_missing(value).to_numpy()
            groups[str(tag_value(value))] |= scoring.main_figures(truth[mask], predicted[mask])

    trained, seen = model.manifest.details.get("view"), _camera_tag(dataset)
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
        plot_saliency(loaded, examples, plots / "saliency.png")


def export(model: Model, resampled: bool) -> bytes:
    from simlog.trainers.driving.onnx_graph import onnx_bytes

    return onnx_bytes(DrivingModel.load(model))
