"""Training steps of the paper's ResNet-18, beside a plain float32 PyTorch loop.

    python benchmarks/run.py resnet_training [BATCH] [STEPS] [DEVICE]

All start from the same weights and take the same batches of 320x180 frames. simlog's time includes
jitter, blur and mirroring; the peer gets its batches precomputed. simlog's float32 path is what a
CPU without bfloat16 runs.
"""

import copy
import statistics
import sys
import time

import numpy as np
import polars as pl
import torch
from measuring import figure

from simlog.trainers.driving.batches import make_batch
from simlog.trainers.driving.examples import Examples
from simlog.trainers.driving.fitting import Trainer
from simlog.trainers.driving.model import has_bfloat16
from simlog.trainers.driving.resnet import PaperResNet
from simlog.trainers.driving.settings import ResNetSettings

RATE = 1e-4


def main(size=64, steps=4, device="cpu"):
    size, steps, device = int(size), int(steps), torch.device(device)
    rng = np.random.default_rng(0)
    examples = Examples(
        frames=rng.integers(0, 256, (size, 180, 320, 1), np.uint8),
        table=pl.DataFrame(),
        speed=rng.random(size, np.float32),
        controls=rng.random((size, 3), np.float32) * np.float32([90, 1, 1]),
        future=np.zeros((size, 6), np.float32),
        rows=np.arange(size),
    )

    def batch(step):
        augment = ResNetSettings(), np.random.default_rng(step)
        return make_batch(examples, examples.rows, device, augment)

    torch.manual_seed(0)
    network = PaperResNet().to(device).train()
    precisions = ("bfloat16", "float32") if has_bfloat16(device) else ("float32",)
    trainers = {
        precision: Trainer(copy.deepcopy(network).to(memory_format=torch.channels_last), precision)
        for precision in precisions
    }
    optimizer = torch.optim.Adam(network.parameters(), RATE)
    ready = [batch(step) for step in range(steps + 1)]
    images = [torch.empty(b.image.shape, device=device).copy_(b.image) for b in ready]

    def plain(step):
        optimizer.zero_grad()
        loss = network.loss(network(images[step], ready[step].speed), ready[step])
        loss.backward()
        optimizer.step()
        return loss.detach()

    trainings = {"plain": plain} | {
        name: lambda step, trainer=trainer: trainer.step(batch(step), RATE)
        for name, trainer in trainers.items()
    }
    seconds, losses = {name: [] for name in trainings}, {name: [] for name in trainings}
    for step in range(steps + 1):
        for name, run_step in trainings.items():
            start = time.perf_counter()
            losses[name].append(float(run_step(step)))
            seconds[name].append(time.perf_counter() - start)
    rates = {name: size / statistics.median(times[1:]) for name, times in seconds.items()}
    peer = f"Plain float32 PyTorch: {rates['plain']:,.0f} frames/s"
    for name, trainer in trainers.items():
        np.testing.assert_allclose(losses[name], losses["plain"], rtol=0.05)
        figure(
            f"ResNet-18 steps in {'bfloat16' if trainer.bfloat16 else 'float32'}",
            f"{rates[name]:,.0f} frames/s",
            peer,
            rates[name] / rates["plain"],
            at_least=2 if trainer.bfloat16 and device.type == "cpu" else 1,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
