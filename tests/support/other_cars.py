"""Logs of other people's cars and simulators, as arrays of channels with the times in `t`."""

import numpy as np
from scipy.integrate import odeint
from vehiclemodels.vehicle_parameters import setup_vehicle_parameters

import simlog
from support import commonroad
from support.runs import sim, store
from support.stability import FERRARI

NOISES = {
    "ax": (0.1, 0.05),
    "ay": (0.1, 0.05),
    "roll_rate": (0.003, 0.002),
    "yaw_rate": (0.003, 0.002),
    "steering_wheel_angle": (0.002, 0),
    "vx": (0.05, 0),
}
"""The white noise and the bias of the preset lateral-stability-noisy."""
_KNOT_S, _RATE_HZ = 0.25, 100


def commonroad_facts(vehicle):
    p = setup_vehicle_parameters(vehicle)
    return {"wheelbase": p.a + p.b, "mass": p.m, "front_weight": p.b / (p.a + p.b)}


def commonroad_drive(vehicle, seconds=300, seed=0, max_ay=7.0):
    """A winding road at 40 to 100 km/h in CommonRoad's multi-body model, as low-cost sensors
    measure it: with gravity, noise and bias. The roll and the sideslip are true."""
    p, random = setup_vehicle_parameters(vehicle), np.random.default_rng(seed)
    knots = np.arange(0, seconds + _KNOT_S, _KNOT_S)

    def waves(low_hz, high_hz, count=12):
        hz = np.exp(random.uniform(np.log(low_hz), np.log(high_hz), count))
        phases = random.uniform(0, 2 * np.pi, count)
        return np.sin(2 * np.pi * np.outer(knots, hz) + phases).sum(axis=1) * (2 / count) ** 0.5

    speed = 19.5 + 8.5 * np.tanh(0.7 * waves(0.008, 0.03))
    ay = max_ay * np.tanh(0.8 * waves(0.02, 0.35)) * np.minimum(knots / 3, 1)
    angle = (p.a + p.b) * ay / speed**2
    pieces = [np.array([commonroad.init_mb([0, 0, 0, speed[0], 0, 0, 0], p)])]
    piece = np.linspace(0, _KNOT_S, round(_RATE_HZ * _KNOT_S) + 1)
    for rate, target in zip(np.diff(angle) / _KNOT_S, speed[1:], strict=True):

        def derivative(x, _, rate=rate, target=target):
            x = x.tolist()
            return commonroad.vehicle_dynamics_mb(x, [rate, max(-2, min(target - x[3], 1.5))], p)

        pieces.append(odeint(derivative, pieces[-1][-1], piece, rtol=1e-4, atol=1e-6)[1:])
    x = np.concatenate(pieces).T
    t, steering, vx, yaw_rate, vy = np.arange(x.shape[1]) / _RATE_HZ, x[2], x[3], x[5], x[10]
    roll, pitch = -x[6], -x[8]
    log = {
        "ax": np.gradient(vx, t) - yaw_rate * vy - 9.81 * np.sin(pitch),
        "ay": np.gradient(vy, t) + yaw_rate * vx + 9.81 * np.sin(roll),
        "roll_rate": np.gradient(roll, t),
        "yaw_rate": yaw_rate,
        "steering_wheel_angle": steering * commonroad.RATIO,
        "vx": vx,
    }
    for name, (white, bias) in NOISES.items():
        log[name] = log[name] + white * random.normal(size=len(t)) + bias * random.normal()
    return log | {"t": t, "roll": roll, "sideslip": np.arctan2(vy, vx)}


def imported(path, logs, names, mapping=None):
    (one,) = simlog.import_paths([path.resolve(strict=True)], logs, mapping).imported
    table = one.run.channels(names)
    return {"t": table["t_ns"].to_numpy() / 1e9} | {n: table[n].to_numpy() for n in names}


def ferrari(samples, logs):
    """The real Ferrari 250 LM of Stanford's Revs data: 550 s on a race track, at 100 Hz."""
    path = samples / "cars/revs_ferrari_250lm.csv"
    return imported(path, logs, list(FERRARI["channels"]), FERRARI)


def carmaker(samples, logs):
    """136 s on a race track, at 10 Hz. The yaw rate is taken from the last change of yaw."""
    names = ["ax", "ay", "speed", "steering_wheel_angle", "yaw", "sideslip"]
    log = imported(samples / "carmaker/RL_Racetrack_1_132446_1400k.csv", logs, names)
    yaw_rate = np.diff(np.unwrap(log.pop("yaw"))) / np.diff(log["t"])
    return {name: values[1:] for name, values in log.items()} | {"yaw_rate": yaw_rate}


def assetto(samples, logs):
    """A lap of Barcelona in Assetto Corsa's Mazda MX-5 Cup: 136 s at 20 Hz."""
    names = ["ax", "ay", "roll_rate", "yaw_rate", "steering_wheel_angle", "vx", "sideslip"]
    return imported(samples / "assetto/acti_barcelona_export.csv", logs, names)


def store_part(logs, log, start=0.0, stop=1.0, labelled_s=np.inf, gravity=True):
    """A run of these shares of a log, with a sideslip in its first `labelled_s` alone."""
    rows = slice(round(start * len(log["t"])), round(stop * len(log["t"])))
    columns = {name: values[rows] for name, values in log.items() if name != "roll"}
    t, sideslip = columns.pop("t"), columns.pop("sideslip")
    if labelled_s:
        columns["sideslip"] = np.where(t - t[0] < labelled_s, sideslip, np.nan)
    mapping = {"channels": {name: {"gravity": gravity} for name in ("ax", "ay") if name in log}}
    return store(logs, {"log": sim(t, **columns)}, f"from-{100 * start:.0f}", mapping)
