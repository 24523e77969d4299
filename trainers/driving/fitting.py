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
from simlog.trainers.driving.batches import make_batch, prefetched
from simlog.trainers.driving.controls import in_channels
from simlog.trainers.driving.driver import Driver
from simlog.trainers.driving.examples import Examples
from simlog.trainers.driving.model import Learner, has_bfloat16
from simlog.trainers.driving.networks import Batch, Network
from simlog.trainers.driving.optimizer import Muon
from simlog.trainers.driving.scoring import headline
from simlog.trainers.driving.settings import MOST_EPOCHS, SHOWINGS, Settings
from simlog.trainers.job import Training

CHECKPOINT_S = 60.0
_THREADS = 6
_WATCHED = 2000
"""Validation frames that are scored after each epoch."""


class Stepper:
    """Updates a network, in the fastest precision that its device has."""

    def __init__(self, network: Network, precision: str = "auto") -> None:
        self.network, self.device = network, network.pixel_std.device
        self.bfloat16 = has_bfloat16(self.device) if precision == "auto" else precision != "float32"
        inner = network.inner_weights() if isinstance(network, Driver) else []
        rest = [each for each in network.parameters() if all(each is not w for w in inner)]
        self.optimizers: list[torch.optim.Optimizer] = [torch.optim.Adam(rest, fused=True)]
        if inner:
            dtype = torch.bfloat16 if self.bfloat16 else torch.float32
            self.optimizers.append(Muon(inner, decay=0.1, dtype=dtype))

    def step(self, batch: Batch, learning_rate: float) -> Tensor:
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
        optimizers = [each.state_dict() for each in self.optimizers]
        return {"network": self.network.state_dict(), "optimizers": optimizers}

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
            for weight, moments in optimizer.state.items():
                for name, moment in moments.items():
                    if moment.ndim == 4:  # Fused Adam takes memory order on trust.
                        moments[name] = torch.empty_like(weight).copy_(moment)


def rate_share(step: int, steps: int) -> float:
    """A short ramp up, then a straight line down to nothing."""
    return min((step + 1) / (0.03 * steps + 1), 1.0) * (1 - step / steps)


def fit(training: Training, learner: Learner, examples: Examples, watched: Examples | None) -> None:
    """Train to the end, from the last checkpoint if there is one.

    A step's frames and their augmentation follow from the seed and the step's number, so a
    resumed training gives the same weights.
    """
    settings: Settings = training.settings
    seed, name = training.manifest.seed, training.manifest.model
    epochs = settings.epochs or min(max(round(SHOWINGS / len(examples)), 1), MOST_EPOCHS)
    # Batches of nearly equal size, and enough of them to learn from a short drive.
    size = settings.batch if settings.epochs else min(settings.batch, max(len(examples) // 16, 8))
    per_epoch = min(math.ceil(len(examples) / size), len(examples) // 2)
    steps = epochs * per_epoch
    stepper = Stepper(learner.network, settings.precision)
    training.manifest.details["precision"] = "bfloat16" if stepper.bfloat16 else "float32"
    training.manifest.details["epochs"], training.manifest.details["frames"] = epochs, len(examples)
    watched = watched.sample(_WATCHED) if watched else None

    first, total = 0, torch.zeros((), device=learner.device)
    if state := training.resume():
        stepper.restore(state)
        first, total = state["step"], state["total"].to(learner.device)

    @lru_cache(2)
    def parts(epoch: int) -> list[NDArray[Any]]:
        order = np.random.default_rng([seed, 0, epoch]).permutation(examples.rows)
        return np.array_split(order, per_epoch)

    def batch_of(step: int) -> Batch:
        rows = parts(step // per_epoch)[step % per_epoch]
        augment = settings, np.random.default_rng([seed, 1, step])
        return make_batch(examples, rows, learner.device, augment)

    saved = time.monotonic()
    threads = 0 if learner.device.type == "cpu" else min(_THREADS, os.cpu_count() or 1)
    for step, batch in enumerate(prefetched(batch_of, range(first, steps), threads), first):
        epoch, place = divmod(step, per_epoch)
        if not learner.network.training:
            learner.network.train()
        total += stepper.step(batch, settings.learning_rate * rate_share(step, steps))
        training.progress(f"Training {name}, epoch {epoch + 1} of {epochs}", step + 1, steps)

        if ended := place + 1 == per_epoch:
            loss = float(total) / per_epoch
            if not math.isfinite(loss):
                raise SimlogError(
                    f"the training diverged in epoch {epoch + 1}.", "Set a lower learning_rate."
                )
            point = CurvePoint(
                epoch=epoch + 1, epochs=epochs, step=step + 1, metrics={"train_loss": loss}
            )
            if watched:
                _watch(learner, watched, point)
            training.log(point)
            total.zero_()
        waited = time.monotonic() - saved
        if step + 1 < steps and waited > (CHECKPOINT_S / 12 if ended else CHECKPOINT_S):
            training.checkpoint(stepper.state() | {"step": step + 1, "total": total})
            saved = time.monotonic()
    learner.network.eval()


def _watch(learner: Learner, watched: Examples, point: CurvePoint) -> None:
    """Add the validation figures to a point of the curve, and some predictions of one run."""
    predicted, point.metrics["validation_loss"] = learner.predict(watched)
    truth, keys = watched.controls[watched.rows], watched.table[watched.rows]
    point.metrics |= {f"validation_{k}": v for k, v in headline(truth, predicted).items()}
    run, episode = keys["run_id"][0], keys["episode"][0]
    shown = np.flatnonzero((keys["run_id"] == run) & (keys["episode"] == episode))[:60]
    truths, predictions = (
        {k: v.round(4).tolist() for k, v in in_channels(each, learner.manifest.outputs).items()}
        for each in (truth[shown], predicted[shown])
    )
    times = keys["t_ns"].gather(shown).to_list()
    point.samples = [
        Sample(run_id=run, episode=episode, t_ns=times, truth=truths, predicted=predictions)
    ]
