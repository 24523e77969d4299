"""Checking runs, building datasets from them, and loading those."""

import io
import shutil

import numpy as np
import pyarrow as pa
from measuring import call, command, sizes
from PIL import Image

import simlog
from simlog.logger.store.parts import write_part
from simlog.schemas.run import StreamInfo
from support.runs import sim, store, ticks, wander

RUNS = {"small": 10, "usual": 1_000, "large": 10_000}
HOURS = {"small": 0.01, "usual": 0.8, "large": 8}
STREAMS = {"small": 5, "usual": 50, "large": 500}
FRAMES = {"small": 1_000, "usual": 10_000, "large": 100_000}
_TAKES = 200


def driving(t, seed):
    vx, yaw_rate = 20 + 3 * wander(t / 3, seed + 10**6), 0.2 * wander(t, seed)
    ay = vx * yaw_rate
    values = {"vx": vx, "yaw_rate": yaw_rate, "ay": ay, "ax": np.gradient(vx, t)}
    values |= {"roll": 0.006 * ay, "steering_wheel_angle": 2.5 * yaw_rate}
    return sim(t, **{name: each.astype(np.float32) for name, each in values.items()})


def many(logs, count):
    """Runs of 20 s. Each is a drive of its own, written with the first run's manifest."""
    t = ticks(20)
    first = store(logs, {"car": driving(t, 0)}, "run0", tags={"mu": 0.4}).folder
    with simlog.Run(first).edit() as manifest:
        manifest.streams["car"].footers = {}
    part = next(first.glob("streams/*/*.parquet")).relative_to(first)
    for seed in range(1, count):
        (path := logs / f"run{seed}" / part).parent.mkdir(parents=True)
        write_part(path, pa.table(driving(t, seed)), "table")
        shutil.copyfile(first / "run.json", logs / f"run{seed}" / "run.json")


def filmed(logs, count):
    """One run of 100 laps at 10 frames a second."""
    takes, rng = [], np.random.default_rng(0)
    for _ in range(_TAKES):
        picture = Image.fromarray(rng.integers(0, 255, (9, 16, 3), np.uint8)).resize((160, 90))
        picture.save(file := io.BytesIO(), "JPEG")
        takes.append(file.getvalue())
    t, shot = ticks(count / 10 + 2, 50), 1 + np.arange(count) / 10
    car = sim(t, speed=20 + wander(t, 1), steering_input=wander(t, 0), lap=t // (count / 1000))
    camera = sim(shot) | {"frame": [takes[n % _TAKES] for n in range(count)]}
    store(logs, {"car": car, "camera": camera}, infos={"camera": StreamInfo(kind="frames")})


def loading(folder, given):
    def timed(code, setup=""):
        return call(code, f"data = simlog.open_dataset('set'); {setup}", cwd=folder)

    yield "`open_dataset`", given, call("simlog.open_dataset('set')", cwd=folder)
    yield "`Dataset.read`", given, timed("data.read()")
    windows = "w = data.windows(length=20)\nfor at in range(0, len(w), 256): w[at : at + 256]"
    yield "`Dataset.windows`: all, in batches", given, timed(windows)
    pairs = "p = simlog.WindowDataset(data, inputs=['ay', 'vx'], targets=['roll'], length=20)"
    pairs += "\nfor at in range(1000): p[at]"
    yield "`WindowDataset`: 1,000 pairs", given, timed(pairs, "import torch")


def measure(folder, size):
    build = ("build-dataset", "--out", "set")

    many((runs := folder / "many") / "logs", RUNS[size])
    given = f"{RUNS[size]:,} runs"
    yield "`check` / `check_runs`: many runs", given, command("check", cwd=runs)
    yield "`check`: again", given, command("check", cwd=runs)
    yield "`build-dataset` / `build_dataset`: many runs", given, command(*build, cwd=runs)
    yield from loading(runs, given)

    stream = driving(ticks(HOURS[size] * 3600, 333), 0)
    store((long := folder / "long") / "logs", {"car": stream | {"ay": -stream["ay"]}}, "long")
    del stream
    given, opening = f"{HOURS[size]:g} h at 333 Hz", "run = simlog.open_run('long')"
    yield "`check`: a long run", given, command("check", cwd=long, status=1)
    yield "`waive`", given, command("waive", "long", "ay", cwd=long)
    yield "`build-dataset`: a long run", given, command(*build, cwd=long)
    yield "`Run.channels`", given, call("run.channels()", opening, cwd=long)
    yield "`Run.channels`: at 20 Hz", given, call("run.channels(rate=20)", opening, cwd=long)

    t = ticks(60)
    others = {f"/other{n}": sim(t, value=t) for n in range(STREAMS[size] - 1)}
    store((wide := folder / "wide") / "logs", {"car": driving(t, 0)} | others)
    given = f"{STREAMS[size]} streams"
    yield "`check`: many streams", given, command("check", cwd=wide)
    yield "`build-dataset`: many streams", given, command(*build, cwd=wide)

    filmed((film := folder / "film") / "logs", FRAMES[size])
    given = f"{FRAMES[size]:,} frames"
    yield "`build-dataset`: frames", given, command(*build, "ignition", cwd=film)
    epoch = "for _ in simlog.FrameDataset('set', targets=['speed'], size=(64, 36)).batches(): pass"
    yield "`FrameDataset`: cache and one epoch", given, call(epoch, "import torch", cwd=film)


if __name__ == "__main__":
    sizes(measure)
