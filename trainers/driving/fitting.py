"""The training loop of all four driving models."""

import math
import os
import time
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from simlog.schemas.errors import SimlogError
from simlog.schemas.model import CurvePoint, Sample
from simlog.trainers.driving.batches import make_batch, pitched, prefetched
from simlog.trainers.driving.controls import in_channels
from simlog.trainers.driving.driver import DriverNetwork
from simlog.trainers.driving.examples import Examples
from simlog.trainers.driving.model import DrivingModel, has_bfloat16
from simlog.trainers.driving.networks import DrivingNetwork, FrameBatch
from simlog.trainers.driving.optimizer import Muon
from simlog.trainers.driving.scoring import main_figures
from simlog.trainers.driving.settings import (
    FRAME_BUDGET,
    MAX_EPOCHS,
    DriverSettings,
    ImitationSettings,
)
from simlog.trainers.job import Training

CHECKPOINT_S = 60.0  # Between checkpoints. At an epoch's end, a twelfth of it is enough.
_PREFETCH_THREADS = 6
_VALIDATION_FRAMES = 2000  # Scored after each epoch.
_SAMPLE_ROWS = 60  # Of predictions, logged after each epoch.
_WARMUP_SHARE = 0.03
_MIN_BATCHES, _MIN_BATCH_SIZE = 16, 8  # Of an epoch, when the number of epochs is automatic.


class Trainer:
    """Updates a network, in the fastest precision that its device has."""

    def __init__(self, network: DrivingNetwork, precision: str = "auto") -> None:
        self.network, self.device = network, network.pixel_std.device
        self.bfloat16 = has_bfloat16(self.device) if precision == "auto" else precision != "float32"
        hidden = network.hidden_weights() if isinstance(network, DriverNetwork) else []
        rest = [weight for weight in network.parameters() if all(weight is not w for w in hidden)]
        self.optimizers: list[torch.optim.Optimizer] = [torch.optim.Adam(rest, fused=True)]
        if hidden:
            dtype = torch.bfloat16 if self.bfloat16 else torch.float32
            self.optimizers.append(Muon(hidden, decay=0.1, dtype=dtype))

    def step(self, batch: FrameBatch, learning_rate: float) -> Tensor:
        self.network.zero_grad()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            outputs = self.network(batch.image, batch.speed)
        loss = self.network.loss(outputs, batch)
        torch.autograd.backward(loss)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()
        return loss.detach()

    def state(self) -> dict[str, Any]:
        optimizers = [optimizer.state_dict() for optimizer in self.optimizers]
        return {"network": self.network.state_dict(), "optimizers": optimizers}

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
            for weight, moments in optimizer.state.items():
                for name, moment in moments.items():
                    if moment.ndim == 4:  # Fused Adam assumes the weight's memory format.
                        moments[name] = torch.empty_like(weight).copy_(moment)


def learning_rate_factor(step: int, steps: int) -> float:
    """A linear warm-up, then a linear decay to zero."""
    return min((step + 1) / (_WARMUP_SHARE * steps + 1), 1.0) * (1 - step / steps)


def fit(
    training: Training, model: DrivingModel, examples: Examples, validation: Examples | None
) -> None:
    """Train to the end, from the last checkpoint if there is one.

    A step's frames and their augmentation follow from the seed and the step's number, so a
    resumed training gives the same weights.
    """
    settings: ImitationSettings = training.settings
    seed, name = training.manifest.seed, training.manifest.model
    epochs = settings.epochs or min(max(round(FRAME_BUDGET / len(examples)), 1), MAX_EPOCHS)
    size = settings.batch
    if not settings.epochs:  # A short drive still needs enough updates.
        size = min(size, max(len(examples) // _MIN_BATCHES, _MIN_BATCH_SIZE))
    per_epoch = min(math.ceil(len(examples) / size), len(examples) // 2)
    steps = epochs * per_epoch
    trainer = Trainer(model.network, settings.precision)
    training.manifest.details["precision"] = "bfloat16" if trainer.bfloat16 else "float32"
    training.manifest.details["epochs"], training.manifest.details["frames"] = epochs, len(examples)
    validation = validation.sample(_VALIDATION_FRAMES) if validation else None

    first, loss_sum = 0, torch.zeros((), device=model.device)
    if state := training.resume():
        trainer.restore(state)
        first, loss_sum = state["step"], state["total"].to(model.device)

    @lru_cache(2)
    def epoch_batches(epoch: int) -> list[NDArray[Any]]:
        order = np.random.default_rng([seed, 0, epoch]).permutation(examples.rows)
        return np.array_split(order, per_epoch)

    def load_batch(step: int) -> FrameBatch:
        rows = epoch_batches(step // per_epoch)[step % per_epoch]
        rng = np.random.default_rng([seed, 1, step])
        batch = make_batch(examples, rows, model.device, (settings, rng))
        if isinstance(settings, DriverSettings) and settings.pitch and model.view.rows:
            shifts = rng.uniform(-settings.pitch, settings.pitch, len(rows))
            return batch._replace(image=pitched(batch.image, model.view.rows, shifts))
        return batch

    saved_at = time.monotonic()
    threads = 0 if model.device.type == "cpu" else min(_PREFETCH_THREADS, os.cpu_count() or 1)
    for step, batch in enumerate(prefetched(load_batch, range(first, steps), threads), first):
        epoch, batch_index = divmod(step, per_epoch)
        if not model.network.training:
            model.network.train()
        loss_sum += trainer.step(batch, settings.learning_rate * learning_rate_factor(step, steps))
        training.progress(f"Training {name}, epoch {epoch + 1} of {epochs}", step + 1, steps)

        epoch_ended = batch_index + 1 == per_epoch
        if epoch_ended:
            loss = float(loss_sum) / per_epoch
            if not math.isfinite(loss):
                raise SimlogError(
                    f"the training diverged in epoch {epoch + 1}.", "Set a lower learning_rate."
                )
            metrics = {"train_loss": loss}
            point = CurvePoint(epoch=epoch + 1, epochs=epochs, step=step + 1, metrics=metrics)
            if validation:
                _validate(model, validation, point)
            training.log(point)
            loss_sum.zero_()
        unsaved_s = time.monotonic() - saved_at
        if step + 1 < steps and unsaved_s > (CHECKPOINT_S / 12 if epoch_ended else CHECKPOINT_S):
            training.checkpoint(trainer.state() | {"step": step + 1, "total": loss_sum})
            saved_at = time.monotonic()
    model.network.eval()


def _validate(model: DrivingModel, validation: Examples, point: CurvePoint) -> None:
    """Add the validation figures to a point of the curve, and some predictions of one run."""
    predicted, point.metrics["validation_loss"] = model.predict(validation)
    truth, keys = validation.controls[validation.rows], validation.table[validation.rows]
    point.metrics |= {f"validation_{k}": v for k, v in main_figures(truth, predicted).items()}
    run, episode = keys["run_id"][0], keys["episode"][0]
    shown = np.flatnonzero((keys["run_id"] == run) & (keys["episode"] == episode))[:_SAMPLE_ROWS]
    truths, predictions = (
        {k: v.round(4).tolist() for k, v in in_channels(rows, model.manifest.outputs).items()}
        for rows in (truth[shown], predicted[shown])
    )
    times = keys["t_ns"].gather(shown).to_list()
    point.samples = [
        Sample(run_id=run, episode=episode, t_ns=times, truth=truths, predicted=predictions)
    ]
