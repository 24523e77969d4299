"""Which family trains, evaluates and exports each model."""

from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, cast

import polars as pl

from simlog.logger.dataset.loading import Dataset
from simlog.schemas.errors import SimlogError, UsageError, suggest
from simlog.schemas.userfiles import UserModel
from simlog.trainers.folder import Model
from simlog.trainers.job import Training
from simlog.trainers.scores import Scores

MODELS: dict[str, str] = {
    "estimator": "stability",
    "paper-mlp": "stability",
    "ekf": "stability",
    "driver": "driving",
    "paper-cnn": "driving",
    "paper-cnn-speed": "driving",
    "paper-resnet": "driving",
}
"""A model's family `f` is the module `simlog.trainers.f.family`."""


class Family(Protocol):
    """The functions of a family's module."""

    def settings(self, model: str) -> type[UserModel]:
        """The model's settings, each with a default."""

    def channels(
        self, model: str, dataset: Dataset, settings: Any, parent: Model | None
    ) -> tuple[list[str], list[str]]:
        """The model's inputs and outputs on this dataset. Raises if the dataset is unfit."""

    def train(self, training: Training) -> dict[str, Any]:
        """Train, or go on from `training.resume()`, and return the weights: arrays or tensors."""

    def evaluate(
        self, model: Model, dataset: Dataset, split: str, scored: pl.Series, plots: Path | None
    ) -> Scores:
        """Score the rows of the split at which `scored` is true. Plots go in the given folder."""

    def export(self, model: Model, resampled: bool) -> bytes:
        """The model as one ONNX file. With `resampled`, it takes a dataset's rows."""


def model_name(typed: str) -> str:
    name = typed.strip().lower().replace("_", "-")
    if name not in MODELS:
        raise UsageError(f'there is no model "{typed}".', suggest(name, MODELS))
    return name


def family_of(model: str | Model) -> Family:
    name = model_name(model) if isinstance(model, str) else model.manifest.model
    if name not in MODELS:
        raise SimlogError(f'{model!r} is a "{name}", which this simlog lacks.', "Upgrade simlog.")
    return cast(Family, import_module(f"simlog.trainers.{MODELS[name]}.family"))
