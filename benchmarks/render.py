"""Recording camera laps against training `driver` on them, and how well the oracle races.

Both may use every core, one after the other, on the same frames. Recording is timed in full: each
track, its racing line and its scenery, the physics, rendering, JPEG and Parquet. Training is timed
by its epochs, without the first, so its decoding and its start-up are not counted.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import figure

import simlog
from simlog.scenarios.racing.laps import CameraLaps, camera_laps
from simlog.scenarios.racing.line import racing_line
from simlog.scenarios.racing.world import World, let_oracle_drive
from support.point_mass import point_mass_time


def oracle(setups):
    ratios, bests = [], []
    for setup in setups:
        world = World(setup.model_copy(update={"laps": 2}))
        let_oracle_drive(world, 2)
        assert not world.interventions, setup
        widest = racing_line(world.circuit.track, centring_m=1000, margin=world.car.body.width / 2)
        ratios.append(world.lap_times[1] / point_mass_time(world.circuit.line, world.car))
        bests.append(world.lap_times[1] / point_mass_time(widest, world.car))
    figure(
        f"The oracle's slowest flying lap of {len(setups)} tracks, over a point mass on its line",
        f"Mean {np.mean(ratios):.3f}x",
        f"Over one that uses the whole road: mean {np.mean(bests):.3f}x",
        max(ratios),
        at_most=1.1,
    )


def label_balance(steering, throttle, brake):
    saturated = (throttle == 1) | (brake == 1) | (throttle + brake == 0)
    buckets = np.histogram(np.degrees(steering).clip(-180, 180), 36, (-180, 180))[0]
    figure(
        "Recorded labels in the fullest of 36 steering buckets",
        f"A whole pedal or none in {saturated.mean():.0%}",
        ratio=100 * buckets.max() / len(steering),
        at_most=35,
        unit="%",
    )


def render_rate():
    world, spent = World(CameraLaps()), []
    while not world.done:
        began = time.thread_time()
        world.frame()
        spent.append(time.thread_time() - began)
        world.step(world.label())
    return 1 / np.mean(spent[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tracks", type=int, default=80, help="How many of the preset's.")
    options = parser.parse_args()
    cells = simlog.expand("ignition")
    cells = [cells[i] for i in np.linspace(0, len(cells) - 1, options.tracks).round().astype(int)]
    oracle([camera_laps(cell.parameters) for cell in cells])
    rendering = render_rate()
    with tempfile.TemporaryDirectory() as folder:
        logs, began = Path(folder, "logs"), time.perf_counter()
        simlog.run_sweep({"cases": [cell.tags for cell in cells]}, logs)
        seconds, runs = time.perf_counter() - began, simlog.list_runs(logs).runs
        frames = sum(run.manifest.streams["frames"].rows for run in runs)
        names = ["steering_wheel_angle", "throttle", "brake"]
        label_balance(*np.vstack([run.stream("oracle", names).to_numpy() for run in runs]).T)
        dataset = simlog.build_dataset("ignition", out=Path(folder, "dataset"), logs=logs)
        assert sum(split.rows for split in dataset.manifest.splits.values()) > 0.95 * frames
        model = simlog.train(dataset, "driver", out=Path(folder, "model"), settings={"epochs": 2})
        first, *_, last = model.curves()
        shown = dataset.manifest.splits["train"].rows * (last.epoch - first.epoch)
        recording, training = frames / seconds, shown / (last.elapsed_s - first.elapsed_s)
    peer = f"Training `driver`: {training:,.0f} frames/s"
    for work, rate in (
        ("Drawing the picture, on one core", rendering),
        (f"Recording {len(cells)} laps whole, with physics, JPEG and Parquet", recording),
    ):
        figure(work, f"{rate:,.0f} frames/s", peer, rate / training, at_least=1)


if __name__ == "__main__":
    main()
