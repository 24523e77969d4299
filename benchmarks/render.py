"""Recording camera laps against training `driver` on them, and how well the oracle races.

Both use every core, one after the other, on the same frames. Recording is timed whole: drawing
each track, its racing line and its scenery, the physics, the picture, JPEG and Parquet. Training
is timed by its epochs, without the first, so its decoding and its start cost it nothing.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import simlog
from simlog.scenarios.racing.laps import CameraLaps, camera_laps
from simlog.scenarios.racing.line import point_mass_time, racing_line
from simlog.scenarios.racing.world import World


def oracle(setups):
    ratios, bests, labels = [], [], []
    for setup in setups:
        world = World(setup.model_copy(update={"laps": 2}))
        while not world.done:
            labels.append(world.label())
            world.step(labels[-1])
        assert not world.interventions, setup
        widest = racing_line(world.circuit.track, memory=1000, margin=world.car.body.width / 2)
        ratios.append(world.lap_times[1] / point_mass_time(world.circuit.line, world.car))
        bests.append(world.lap_times[1] / point_mass_time(widest, world.car))
    print(f"oracle, flying laps of {len(setups)} tracks")
    print(f"  over the point mass: mean {np.mean(ratios):.3f}, most {max(ratios):.3f}, target 1.10")
    print(f"  over one that uses the whole road: mean {np.mean(bests):.3f}, most {max(bests):.3f}")
    shares(*np.array(labels).T)


def shares(steering, throttle, brake):
    whole = {
        "full throttle": throttle == 1,
        "full brake": brake == 1,
        "no pedal": throttle + brake == 0,
    }
    listed = ", ".join(f"{name} {share.mean():.1%}" for name, share in whole.items())
    print(f"  {listed}, part of a pedal {1 - sum(whole.values()).mean():.1%}")
    buckets = np.histogram(np.degrees(steering).clip(-180, 180), 36, (-180, 180))[0]
    print(f"  fullest of 36 steering buckets {buckets.max() / len(steering):.1%}, target 35%")


def picture_alone():
    world, spent = World(CameraLaps()), []
    while not world.done:
        began = time.thread_time()
        world.frame()
        spent.append(time.thread_time() - began)
        world.step(world.label())
    print(f"the picture alone: {1 / np.mean(spent[1:]):,.0f} frames/s on one core")
    return psutil.cpu_count() / np.mean(spent[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tracks", type=int, default=80, help="How many of the preset's.")
    parser.add_argument("--no-training", action="store_true")
    options = parser.parse_args()
    cells = simlog.expand("ignition")
    cells = [cells[i] for i in np.linspace(0, len(cells) - 1, options.tracks).round().astype(int)]
    oracle([camera_laps(cell.parameters) for cell in cells])
    rendering = picture_alone()
    with tempfile.TemporaryDirectory() as folder:
        logs, began = Path(folder, "logs"), time.perf_counter()
        simlog.run_sweep({"cases": [cell.tags for cell in cells]}, logs)
        seconds, runs = time.perf_counter() - began, simlog.list_runs(logs).runs
        frames = sum(run.manifest.streams["frames"].rows for run in runs)
        size = sum(path.stat().st_size for path in logs.rglob("*.parquet"))
        print(f"recording: {frames:,} frames, {size / 1e6:.0f} MB, in {seconds:.1f} s")
        names = ["steering_wheel_angle", "throttle", "brake"]
        shares(*np.vstack([run.stream("oracle", names).to_numpy() for run in runs]).T)
        if options.no_training:
            return
        dataset = simlog.build_dataset("ignition", out=Path(folder, "dataset"), logs=logs)
        assert sum(split.rows for split in dataset.manifest.splits.values()) > 0.95 * frames
        model = simlog.train(dataset, "driver", out=Path(folder, "model"), settings={"epochs": 3})
        first, *_, last = model.curves()
        shown = dataset.manifest.splits["train"].rows * (last.epoch - first.epoch)
        recording, training = frames / seconds, shown / (last.elapsed_s - first.elapsed_s)
    print(f"recording {recording:,.0f} frames/s, training {training:,.0f} frames/s")
    print(f"recording over training {recording / training:.2f}, target above 1")
    print(f"the picture alone, times the cores, over training {rendering / training:.2f}")


if __name__ == "__main__":
    main()
