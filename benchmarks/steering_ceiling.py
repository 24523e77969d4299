"""How well the oracle's steering can be told from the true road, with no camera in between.

python benchmarks/steering_ceiling.py DATASET LOGS [SPLIT]

A small network learns the steering of a dataset of the built-in world from the exact speed, pose
and shape of the centre line. It has the rows, mirroring, loss and optimizer of `driver`, and
is given three stretches of the road in turn. SPLIT is scored, by default validation.
"""

import math
import sys

import numpy as np
import polars as pl
import torch
from torch import nn
from torch.nn import functional

import simlog
from simlog.scenarios.racing import WIDTH, camera, raster
from simlog.scenarios.racing.recording import TIME
from simlog.scenarios.tracks import load_track
from simlog.trainers.driving.controls import steering_bucket
from simlog.trainers.driving.fitting import learning_rate_factor
from simlog.trainers.driving.optimizer import Muon

STEP_M = 2
STATIONS = np.arange(-60, 101, STEP_M)  # Along the centre line from the car, m.
POSE = ["x", "y", "yaw", "roll", "pitch", "progress", "path_offset"]
STEPS, BATCH, HIDDEN, RATE = 5000, 512, 128, 0.01
SCALE_DEG = 30


def run_features(run, rows):
    """The features that mirroring negates, the others, the road's shape, and what is in view."""
    track = load_track(int(run.tags["track"]))
    track = track.reversed() if run.tags["direction"] == "cw" else track
    state = run.stream("state", [TIME, *POSE])
    at = np.searchsorted(state[TIME], rows["t_ns"]).clip(max=len(state) - 1)
    x, y, yaw, roll, pitch, progress, offset = state.select(POSE).to_numpy()[at].T

    def along(values):
        return np.interp(progress[:, None] + STATIONS, track.distance, values, period=track.length)

    tangent = along(np.exp(1j * track.heading)) * np.exp(-1j * yaw)[:, None]
    centre = (along(track.x + 1j * track.y) - (x + 1j * y)[:, None]) * np.exp(-1j * yaw)[:, None]
    edges = [centre + side * 0.5j * track.width * tangent - camera.AHEAD for side in (1, -1)]
    inside = np.abs(np.angle(edges)).min(0) < math.atan(WIDTH / 2 / raster.FOCAL)
    # The road is in view from the car up to the first point at which both edges have left it.
    entered = np.cumsum(inside & (STATIONS >= 0), 1) > 0
    in_view = (np.cumsum(entered & ~inside, 1) == 0) & (STATIONS >= 0)
    heading = np.angle(tangent[:, STATIONS == 0])[:, 0]
    signed = np.column_stack([offset / 2, heading * 10, roll * 50])
    unsigned = np.column_stack([rows["speed"].to_numpy() / 10 - 2.5, pitch * 100])
    curvature = along(track.curvature)
    turned = np.cumsum(curvature, 1) * STEP_M
    road = np.hstack([np.arcsinh(curvature * 100) / 2, turned - turned[:, STATIONS == 0]])
    return signed, unsigned, road.astype(np.float32), in_view


def read(dataset, logs, split):
    table = dataset.read(
        split, ["run_id", "t_ns", "speed", "steering_wheel_angle", "tag.disturbance"]
    )
    runs = table.partition_by("run_id")
    parts = [run_features(simlog.open_run(rows["run_id"][0], logs), rows) for rows in runs]
    table = pl.concat(runs)
    degrees = np.degrees(table["steering_wheel_angle"].to_numpy())
    return [*map(np.concatenate, zip(*parts, strict=True))], degrees, table["tag.disturbance"] > 0


def inputs(features, stretch, side=1):
    signed, unsigned, road, in_view = features
    known = {"in view": in_view, "ahead": STATIONS >= 0, "ahead and behind": True}[stretch]
    known = np.tile(np.broadcast_to(known, in_view.shape), 2)
    columns = side * signed, unsigned, side * road * known, in_view.mean(1, keepdims=True)
    return torch.tensor(np.hstack(columns), dtype=torch.float32)


class Network(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.first, self.last = nn.Linear(size, HIDDEN), nn.Linear(HIDDEN, 1)
        nn.init.zeros_(self.last.weight)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(HIDDEN),
                nn.Linear(HIDDEN, HIDDEN),
                nn.SiLU(),
                nn.Linear(HIDDEN, HIDDEN),
            )
            for _ in range(3)
        )

    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = x + block(x)
        return self.last(functional.layer_norm(x, [HIDDEN]))[:, 0]


def fit(x, y):
    torch.manual_seed(0)
    network = Network(x.shape[1])
    hidden = [weight for weight in network.blocks.parameters() if weight.ndim > 1]
    rest = [weight for weight in network.parameters() if all(weight is not w for w in hidden)]
    optimizers = torch.optim.Adam(rest), Muon(hidden, decay=0.1, dtype=torch.bfloat16)
    for step in range(STEPS):
        rows = torch.randint(len(x), (BATCH,))
        network.zero_grad()
        functional.smooth_l1_loss(network(x[rows]), y[rows], beta=0.02).backward()
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = RATE * learning_rate_factor(step, STEPS)
            optimizer.step()
    return network.requires_grad_(False)


def main(folder, logs, split="validation"):
    dataset = simlog.open_dataset(folder)
    train, degrees, _ = read(dataset, logs, "train")
    scored, truth, disturbed = read(dataset, logs, split)
    target = torch.tensor(np.arcsinh(degrees / SCALE_DEG), dtype=torch.float32)
    print("| The road that is known | Steering | Mean error, deg | Undisturbed | Disturbed |")
    print("|---|--:|--:|--:|--:|")
    for stretch in ("in view", "ahead", "ahead and behind"):
        both_sides = torch.cat([inputs(train, stretch), inputs(train, stretch, -1)])
        network = fit(both_sides, torch.cat([target, -target]))
        predicted = np.sinh(network(inputs(scored, stretch)).numpy()) * SCALE_DEG
        right = pl.Series(steering_bucket(predicted) == steering_bucket(truth))
        cells = [f"{right.mean():.3f}", f"{np.abs(predicted - truth).mean():.1f}"]
        cells += [
            f"{right.filter(laps).mean() or math.nan:.3f}" for laps in (~disturbed, disturbed)
        ]
        print(f"| {stretch.capitalize()} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
