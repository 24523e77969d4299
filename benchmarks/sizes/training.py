"""Training, scoring, exporting and using models, on datasets that are written here in bulk.

Trainings are of one epoch. The paper's driving models and the studies run at the small size alone.
"""

import io
import json

import numpy as np
import polars as pl
from measuring import call, command, sizes
from PIL import Image

from simlog.schemas.recipe import SPLITS
from support.kept_models import KEPT
from support.posts import DEGREES, post

RUNS = {"small": 20, "usual": 1_000, "large": 10_000}
HOURS = {"small": 0.01, "usual": 0.8, "large": 8}
FRAMES = {"small": 200, "usual": 10_000, "large": 100_000}
ONE_EPOCH = "--epochs", 1

PUSH = """
stream = simlog.StreamingEstimator("estimator")
for tick in range({}):
    stream.push(tick * 10**7, dict.fromkeys(stream.inputs, 1.0))
"""
ACT = """
policy = simlog.load_policy("driver")
for _ in range({}):
    policy.act(frame, 10.0)
"""


def write(folder, rate, runs, length, columns):
    """Each run is split by time, which is the most work to tell from what was trained on."""
    run, tick = np.divmod(np.arange(runs * length), length)
    ids = pl.Series([f"run-{number:05}" for number in range(runs)])
    keys = {"run_id": ids[run], "episode": 0, "t_ns": tick * 10**9 // rate}
    tags = {"tag.mu": 0.4 + run % 2 / 2, "tag.pace": pl.Series(["slow", "fast"])[run // 2 % 2]}
    rows = pl.DataFrame(keys | columns | tags)
    shares = dict(
        zip(SPLITS, np.split(np.arange(length), [length * 8 // 10, length * 9 // 10]), strict=True)
    )
    manifest = json.loads((KEPT / "dataset/dataset.json").read_bytes())
    for split, ticks in shares.items():
        (folder / split).mkdir(parents=True)
        own = rows.filter(np.isin(tick, ticks))
        group = 32 if "frame" in columns else None
        own.write_parquet(folder / split / "part-00000.parquet", row_group_size=group)
        manifest["splits"][split] |= {"rows": len(own), "runs": runs}
    parts = [{"split": split, "rows": len(ticks)} for split, ticks in shares.items()]
    manifest |= {"rate_hz": rate, "max_step_ns": 1.75e9 // rate, "channels": list(columns)}
    manifest["runs"] = [manifest["runs"][0] | {"id": name, "shares": parts} for name in ids]
    manifest["statistics"] = {
        name: {"count": len(v), "mean": v.mean(), "std": v.std(), "min": v.min(), "max": v.max()}
        for name, v in columns.items()
        if name != "frame"
    }
    (folder / "dataset.json").write_text(json.dumps(manifest))


def sensors(folder, rate, runs, length):
    t, random = np.arange(runs * length) / rate, np.random.default_rng(0)
    vx, turn = 20 + 5 * np.sin(t / 9), 0.1 * (np.sin(t) + np.sin(0.37 * t))
    ay = vx * turn
    given = {"ax": np.gradient(vx, t), "ay": ay, "roll_rate": np.gradient(ay / 150, t)}
    given |= {"yaw_rate": turn, "steering_wheel_angle": 45 * turn / vx, "vx": vx}
    noisy = {name: v + random.normal(0, v.std() / 50, len(t)) for name, v in given.items()}
    write(folder, rate, runs, length, noisy | {"roll": ay / 150, "sideslip": turn / vx - ay / 200})


def frames(folder, count):
    pictures = []
    for left in np.linspace(-1, 1, 101):
        Image.fromarray(post(left, (320, 180))).save(file := io.BytesIO(), "JPEG")
        pictures.append(file.getvalue())
    left, speed = np.sin(np.arange(count) / 7), 20 + 9 * np.sin(np.arange(count) / 31)
    columns = {
        "frame": pl.Series(pictures)[np.rint(50 + 50 * left).astype(int)],
        "speed": speed,
        "steering_wheel_angle": np.radians(DEGREES * left),
        "throttle": 1.0 * (speed < 20),
        "brake": 1.0 * (speed > 24),
    }
    write(folder, 10, max(count // 1000, 1), min(count, 1000), columns)


def measure(folder, size):
    def simlog(*words):
        return command(*words, cwd=folder)

    def train(dataset, model, out=None):
        return simlog("train", dataset, "--model", model, "--out", out or model, *ONE_EPOCH)

    sensors(folder / "many", 20, RUNS[size], 400)
    given = f"{RUNS[size]:,} runs of 20 s"
    for model in ("estimator", "paper-mlp", "ekf"):
        yield f"`train`: `{model}`", given, train("many", model)
    yield "`evaluate`: `estimator`", given, simlog("evaluate", "estimator", "many")
    export = simlog("export-onnx", "estimator", "--out", "estimator.onnx")
    yield "`export-onnx`: `estimator`", given, export
    opened = "m = simlog.open_model('estimator'); m.weights(), m.curves(), m.evaluations()"
    yield "`open_model`", given, call(opened, cwd=folder)
    count = 10 * RUNS[size]
    yield "`StreamingEstimator`", f"{count:,} samples", call(PUSH.format(count), cwd=folder)
    windows = "simlog.WindowDataset('many', inputs=['ay', 'vx'], targets=['roll'], length=40)[0]"
    yield "`WindowDataset`", given, call(windows, cwd=folder)

    sensors(folder / "long", 100, 1, round(HOURS[size] * 360_000))
    given = f"{HOURS[size]:g} h at 100 Hz"
    yield "`train`: `estimator`, one run", given, train("long", "estimator", "endurance")
    yield "`evaluate`: `estimator`, one run", given, simlog("evaluate", "endurance", "long")

    frames(folder / "laps", FRAMES[size])
    given = f"{FRAMES[size]:,} frames"
    yield "`train`: `driver`", given, train("laps", "driver")
    yield "`evaluate`: `driver`", given, simlog("evaluate", "driver", "laps")
    count, setup = FRAMES[size] // 50, "import numpy; frame = numpy.zeros((180, 320, 3), 'uint8')"
    yield "`load_policy`", f"{count:,} frames", call(ACT.format(count), setup, cwd=folder)
    if size == "small":
        yield "`export-onnx`: `driver`", given, simlog("export-onnx", "driver", "--out", "d.onnx")
        for model in ("paper-cnn", "paper-resnet"):
            yield f"`train`: `{model}`", given, train("laps", model)
        for study in ("curriculum", "estimators"):
            alone = ["--no-simulated"] * (study == "estimators")
            used = simlog("study", study, "--quick", "--dataset", "many", "--out", study, *alone)
            yield f"`study {study} --quick`", f"{RUNS[size]} runs of 20 s", used
        yield (
            "`study ignition --quick`",
            "8 laps",
            simlog("study", "ignition", "--quick", "--out", "i"),
        )


if __name__ == "__main__":
    sizes(measure)
