"""Each kind of model, trained for one epoch on a dataset that is larger than its memory may be.

The limit is the system's own, RLIMIT_DATA. It counts no mapped file, but all that a process
reserves, of which Arrow's allocator alone takes 1 GB. The numbers are stored and built as a user's
are. The frames are written in bulk, and their size is that of the pixels that the network reads.
It needs 12 GB of disk.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import command, figure, run, seconds
from sizes.training import frames

from support.runs import sim, store, ticks, wander

RUNS, RUN_S, FRAMES = 900, 1000, 300_000
CAP_MB, SMALL_CAP_MB = 3600, 2400
REGRESSION = "--inputs", "ay,yaw_rate,steering_wheel_angle,vx", "--targets", "sideslip"

NETWORK = """
import simlog, torch
@simlog.register_model("mine")
class Mine(torch.nn.Sequential):
    def __init__(self, inputs, outputs, length):
        layers = torch.nn.Linear(length * inputs, 64), torch.nn.ReLU(), torch.nn.Linear(64, outputs)
        super().__init__(torch.nn.Flatten(), *layers)
"""


def sensors(folder):
    t = ticks(RUN_S)
    for seed in range(RUNS):
        random = np.random.default_rng(seed)
        vx, turn = 20 + 5 * wander(t / 9, seed), 0.2 * wander(t, RUNS + seed)
        ay = vx * turn
        given = {"ax": np.gradient(vx, t), "ay": ay, "roll_rate": np.gradient(ay / 150, t)}
        given |= {"yaw_rate": turn, "steering_wheel_angle": 45 * turn / vx, "vx": vx}
        noisy = {name: v + random.normal(0, v.std() / 50, len(t)) for name, v in given.items()}
        state = sim(t, **noisy, roll=ay / 150, sideslip=turn / vx - ay / 200)
        store(folder / "logs", {"state": state}, f"run-{seed:03}")
    (folder / "recipe.toml").write_text("rate = 100\n")
    command("build-dataset", "recipe.toml", "--out", "sensors", cwd=folder)
    shutil.rmtree(folder / "logs")


def megabytes(paths):
    return sum(path.stat().st_size for path in paths) / 2**20


def train(folder, work, cap_mb, dataset, *words):
    limited = "prlimit", f"--data={cap_mb * 2**20}", sys.executable, "-m", "simlog", "train"
    used = run(*limited, dataset, "--out", "m", "--epochs", 1, *words, cwd=folder)
    shutil.rmtree(folder / "m", ignore_errors=True)
    size = megabytes((folder / dataset).glob("cache/*/frames" if dataset == "laps" else "train/*"))
    print(f"{work}: {seconds(used.cpu_s)} of CPU", file=sys.stderr)
    figure(
        f"{work}, under a limit of {cap_mb:,} MB",
        f"{seconds(used.wall_s)}, {used.peak_mb:,.0f} MB resident",
        f"Its train split: {size:,.0f} MB",
        size / cap_mb,
        at_least=1,
    )


def measure(folder):
    (folder / "mine.py").write_text(NETWORK)
    train(folder, "Training `estimator`", CAP_MB, "sensors")
    train(folder, "With `--max-rows 500000`", SMALL_CAP_MB, "sensors", "--max-rows", 500_000)
    train(folder, "Training `regressor`", CAP_MB, "sensors", *REGRESSION)
    train(folder, "Training your network", CAP_MB, "sensors", *REGRESSION, "--plugin", "mine.py")
    train(folder, "Training `driver`", SMALL_CAP_MB, "laps")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sensors(Path(name))
        frames(Path(name, "laps"), FRAMES)
        measure(Path(name))
