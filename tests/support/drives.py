"""Drives with known physics, stored as runs."""

from functools import cache

import numpy as np
import pyarrow as pa
import tomli

import simlog
from simlog.scenarios.simulators.builtin import simulate
from simlog.schemas.channels import CHANNELS

G = 9.80665


@cache
def _simulated(**cell):
    driven = simulate(cell)
    state = driven.streams["state"]
    return {name: state[name].to_numpy() for name in state.column_names}


def simulated(maneuver="race-track", **cell):
    """The built-in simulator's channels, with `t` in seconds."""
    columns = _simulated(maneuver=maneuver, **cell)
    drive = {name: values.astype(float) for name, values in columns.items() if name in CHANNELS}
    return drive | {"t": columns["t_sim_ns"] / 1e9}


def winding(seed=0, seconds=90, hz=100, speed=18.0, ay=4.0):
    """A kinematic car on a random winding road."""
    rng = np.random.default_rng(seed)
    t = np.arange(round(seconds * hz)) / hz

    def wave(low, high):
        parts = zip(rng.uniform(low, high, 5), rng.uniform(0, 7, 5), strict=True)
        return sum(np.sin(frequency * t + phase) for frequency, phase in parts) / 2.5

    vx = speed * (1 + 0.2 * wave(0.1, 0.6))
    lateral = ay * wave(0.2, 1.5)
    yaw_rate = lateral / vx
    return {
        "t": t,
        "vx": vx,
        "ax": np.gradient(vx, t),
        "ay": lateral,
        "yaw_rate": yaw_rate,
        "yaw": np.cumsum(yaw_rate) / hz,
        "roll": 0.006 * lateral,
        "steering_wheel_angle": 16 * (2.7 * yaw_rate / vx + 0.002 * lateral),
    }


def only(drive, *names):
    return {name: drive[name] for name in ("t", *names)}


def with_noise(drive, seed=0):
    rng = np.random.default_rng(seed)
    sizes = {"ax": 0.2, "ay": 0.2, "az": 0.3, "vx": 0.05, "speed": 0.05, "vy": 0.03}
    sizes |= {"yaw_rate": 0.005, "roll_rate": 0.005, "pitch_rate": 0.005, "roll": 0.001}
    return drive | {
        name: drive[name] + size * (rng.normal(size=len(drive["t"])) + rng.normal())
        for name, size in sizes.items()
        if name in drive
    }


def store(logs, *streams, channels=None):
    """A run with one stream for each drive."""
    with simlog.Recorder(logs) as recorder:
        for number, drive in enumerate(streams):
            columns = {name: values for name, values in drive.items() if name != "t"}
            times = np.rint(drive["t"] * 1e9).astype(np.int64)
            recorder.write(f"s{number}", pa.table(columns | {"t_sim_ns": times}))
    run = recorder.run
    run.update(mapping=channels and {"channels": channels})
    return run


def keys(run, *severities):
    """The keys of a run's findings: of errors, unless other severities are named."""
    return {f.key for f in simlog.check_runs([run]) if f.severity in (severities or ["error"])}


def finding(run, key):
    return next(f for f in simlog.check_runs([run]) if f.key == key)


def apply_fix(run, found):
    run.update(mapping=tomli.loads(f"[channels]\n{found.mend}"))
