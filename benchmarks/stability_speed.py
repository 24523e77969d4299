"""The curriculum study's trainings and one streaming estimate, each beside plain PyTorch.

Everything runs on one thread and is timed by CPU time: a study gives each core its own training.
simlog's time includes reading, curves and scores; the peer's is of the updates alone.
"""

import os

os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"), "1")

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from measuring import figure, seconds

import simlog
from simlog.trainers.stability import paper
from simlog.trainers.stability.drives import read_drives
from simlog.trainers.studies.bench import GRIDS
from support.stability import plain_loop, plain_network

EPOCHS = 50
PLAIN_STEPS, COMPARED_STEPS = 9000, 500


def timed(work):
    began = time.process_time()
    result = work()
    return time.process_time() - began, result


def training(dataset, folder):
    def study_job(out, epochs):
        model = simlog.train(dataset, "paper-mlp", out=folder / out, settings={"epochs": epochs})
        for split in ("test", "validation"):
            simlog.evaluate(model, dataset, split, plots=False)
        return model

    study_job("warm", 1)
    spent, model = timed(lambda: study_job("paper-mlp", EPOCHS))
    ours = model.curves()[-1].step / spent

    manifest = model.manifest
    drives = read_drives(dataset, "train", manifest.inputs.channels, manifest.outputs)
    x, y = paper.standardized(manifest, drives.x), np.degrees(drives.y).astype(np.float32)
    order = paper.shuffled(len(x), manifest.seed, 0)
    network = paper.initial_network(manifest, manifest.settings["hidden"])
    peers, start = [plain_network(network.layers()) for _ in range(2)], network.weights.copy()
    few, many = order[: 32 * COMPARED_STEPS], order[: 32 * PLAIN_STEPS]
    expected = plain_loop(peers[0], x, y, [few])
    network.train_epoch(x, y, few, 32, 1e-4)
    found = [array for layer in network.layers() for array in layer]
    difference = max(np.abs(a - b).max() for a, b in zip(found, expected, strict=True))
    moved = np.abs(network.weights - start).max()
    assert difference < moved / 100, "the two loops make different updates"
    baseline = len(many) / 32 / timed(lambda: plain_loop(peers[1], x, y, [many]))[0]

    figure(
        f"The study's updates, by CPU time; weights agree to {difference:.0e}",
        f"{ours:,.0f} steps/s",
        f"Plain PyTorch: {baseline:,.0f} steps/s",
        ours / baseline,
        at_least=6,
    )
    return peers[1], manifest


def streaming(dataset, folder, peer, manifest):
    model = simlog.train(dataset, out=folder / "estimator", settings={"epochs": 1})
    stream = simlog.StreamingEstimator(model)
    rows = dataset.read("validation", stream.inputs)[:20_000].rows()
    mean, std = (torch.tensor(array).float() for array in paper.input_scale(manifest))

    def eager():
        with torch.inference_mode():
            return [peer((torch.tensor(row) - mean) / std).tolist() for row in rows]

    ours = min(timed(lambda: [stream.step(row) for row in rows])[0] for _ in range(3)) / len(rows)
    baseline = min(timed(eager)[0] for _ in range(3)) / len(rows)
    eagerly = f"`paper-mlp`, eager: {seconds(baseline)}"
    figure("One streaming estimate", seconds(ours), eagerly, ours / baseline, at_most=2)


def main():
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if len(sys.argv) > 1:
            dataset = simlog.open_dataset(sys.argv[1])
        else:
            simlog.run_sweep(GRIDS, folder / "logs")
            dataset = simlog.build_dataset(GRIDS[0], out=folder / "data", logs=folder / "logs")
        streaming(dataset, folder, *training(dataset, folder))


if __name__ == "__main__":
    main()
