"""A toy driving task with a known answer: steer towards a post, and brake above a speed."""

import io

import numpy as np
from PIL import Image

import simlog
from simlog.schemas.run import StreamInfo
from support.runs import sim, store, ticks, wander

DEGREES = 100
"""The steering for a post at the picture's left edge."""
SMALL = {"epochs": 2, "rows": 16, "columns": 64, "width": 8, "batch": 32}


def post(left, size=(96, 54)):
    """RGB pixels. `left` is from -1, the right edge, to 1."""
    across = 1 - (np.arange(size[0]) + 0.5) / size[0] * 2
    pixels = np.full((size[1], size[0], 3), (60, 110, 50), float)
    pixels[size[1] // 3 :] += 130 * np.exp(-(((across - left) / 0.1) ** 2))[:, None]
    return pixels.astype(np.uint8)


def record(logs, seed, seconds=30, tags=None, without=()):
    t = ticks(seconds, 50)
    left, speed = 0.8 * wander(t, seed), 20 + 15 * wander(t, seed + 100)
    columns = {
        "steering_wheel_angle": np.radians(DEGREES * left),
        "speed": speed,
        "throttle": 1.0 * (speed < 20),
        "brake": 1.0 * (speed > 24),
    }
    frames = []
    for position in left[::5]:
        Image.fromarray(post(position)).save(file := io.BytesIO(), "JPEG", quality=95)
        frames.append(file.getvalue())
    streams = {
        "car": sim(t, **{name: values for name, values in columns.items() if name not in without}),
        "camera": sim(t[::5]) | {"frame": frames},
    }
    infos = {"camera": StreamInfo(kind="frames")}
    store(logs, streams, f"posts-{seed}", tags={"seed": seed} | (tags or {}), infos=infos)


def build(folder, runs=5, **options):
    """Run 0 is the test split, and run 1 validation."""
    for seed in range(runs):
        record(folder / "logs", seed, **options)
    held = {"test": {"seed": 0}, "validation": {"seed": 1}}
    channels = [name for name in CHANNELS if name not in options.get("without", ())]
    recipe = {"rate": 10, "channels": channels, "split": {"hold_out": held}}
    return simlog.build_dataset(recipe, out=folder / "set", logs=folder / "logs")


CHANNELS = ["frame", "speed", "steering_wheel_angle", "throttle", "brake"]
