"""Runs with every kind of awkward time, and windows so small that such a run has dozens."""

from contextlib import contextmanager

import numpy as np
import pytest

from simlog.logger.signals import stored_times, windows
from support.runs import WALL, clock, ns, ros, sim, store, wander

CLOCKS = ("sim", "header", "/clock", "numbered", "table")


@contextmanager
def small_windows(rows=400, block_rows=700, margin_s=8):
    """Windows of about so many rows of 16 columns."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "WINDOW_BYTES", rows * 16 * 8)
        patch.setattr(windows, "MARGIN_NS", round(margin_s * 1e9))
        patch.setattr(stored_times, "BLOCK_ROWS", block_rows)
        yield


def _arrivals(rng, seconds, hz, start=0.0):
    """With jitter, lost messages, gaps and repeated stamps."""
    t = np.arange(start, seconds, 1 / hz)
    t = t + rng.uniform(0, 0.2 / hz, len(t))
    kept = rng.random(len(t)) > 0.01
    for at in rng.uniform(0, seconds, 3):
        kept &= (t < at) | (t > at + rng.choice([0.1, 0.6, 4]))
    t = t[kept]
    repeats = rng.integers(1, len(t), 4)
    t[repeats] = t[repeats - 1]
    return t


def _values(rng, t, seed):
    def holed(values):
        at = rng.uniform(0, t[-1])
        return np.where((rng.random(len(t)) < 0.01) | (abs(t - at) < 1), np.nan, values)

    def rarely(values, every):
        return np.where(np.arange(len(t)) % every == 7, values, np.nan)

    heading = 0.9 * t + wander(t, seed)
    return {
        "yaw_rate": 0.3 * wander(t, seed),
        "ay": holed(5 * wander(t, seed + 1)),
        "yaw": (heading + np.pi) % (2 * np.pi) - np.pi,
        "vx": 9 + 9 * np.sin(t / 3) + 0.01 * wander(t, seed + 2),
        "vy": wander(t, seed + 3),
        "throttle": np.clip(0.5 + 2 * wander(t, seed + 4), 0, 1) * (1 + (t > 50) / 9),
        "gear": rarely(t // 13 % 5, 900),
        "lap": t // 17,
        "brake": rarely(0.5 + wander(t, seed + 5) / 2, 600),
        "mu": np.full(len(t), 0.8),
        "pit": (abs(t - 31) < 2) * 1.0,
    }


def awkward_run(logs, seed, seconds=70, name=None):
    """Three streams of different rates and a latched one, on the clock that `seed` picks."""
    rng, kind = np.random.default_rng(seed), CLOCKS[seed % len(CLOCKS)]
    resets = np.sort(rng.uniform(5, seconds - 5, rng.integers(0, 3)))
    layout = {
        "imu": (_arrivals(rng, seconds, 50), ("yaw_rate", "ay", "yaw", "gear", "brake", "pit")),
        "odom": (_arrivals(rng, seconds, 20), ("vx", "vy", "lap")),
        "pedals": (_arrivals(rng, seconds, 3, rng.choice([0, 30])), ("throttle",)),
        "setting": (np.array([0.2]), ("mu",)),
    }

    def shown(t):
        return 0.001 + t - np.append(0, resets)[resets.searchsorted(t)]

    streams = {}
    for stream, (t, names) in layout.items():
        order = np.arange(len(t))
        for row in rng.integers(0, len(t) - 3, 5) if len(t) > 500 else ():
            order[row : row + 2] = order[row : row + 2][::-1]
        if kind == "table" and not len(resets):
            order = order[::-1]
        values = {n: own[order] for n, own in _values(rng, t, seed).items() if n in names}
        stamps = shown(t)[order]
        if kind == "header":
            streams[stream] = ros(
                t, np.where(rng.random(len(t)) < 0.005, 0, WALL + stamps), **values
            )
        elif kind == "/clock":
            streams[stream] = ros(t, **values)
        elif kind == "table":
            streams[stream] = {"seconds": stamps, "id": np.arange(len(t)) % 2} | values
        else:
            streams[stream] = sim(stamps, **values)
            if kind == "numbered":
                streams[stream]["sim_episode"] = resets.searchsorted(t)[order]
    mapping = {
        "channels": {"vy": {"shift_s": -0.07}} if seed % 2 else {},
        "invalid": {"pit": {"from": "imu:pit"}},
        "sensors": {"imu": {"channels": ["ay"], "position_m": [1, 0.2, 0]}} if seed % 3 else {},
    }
    if kind == "/clock":
        ticks = np.arange(0, seconds, 0.04)
        streams["/clock"] = clock(ticks, shown(ticks))
    if kind == "table":
        timed = {"from": "seconds", "unit": "s"}
        mapping["streams"] = dict.fromkeys(layout, timed) | {"odom": timed | {"drift_ppm": 300}}
        mapping["channels"]["lap"] = {"only": {"field": "id", "equals": 1}}
    return store(logs, streams, name, mapping)


def steady_drive(t, seed=0):
    """Channels that agree with physics, with a little noise."""
    rng = np.random.default_rng(seed)
    vx, yaw_rate = 20 + 3 * wander(t / 3, seed + 1), 0.2 * wander(t, seed)
    values = {"vx": vx, "yaw_rate": yaw_rate, "ay": vx * yaw_rate, "ax": np.gradient(vx, t)}
    values |= {"roll": 0.006 * values["ay"], "steering_wheel_angle": 2.5 * yaw_rate}
    return {"t_sim_ns": ns(t)} | {n: v + rng.normal(0, 1e-4, len(t)) for n, v in values.items()}
