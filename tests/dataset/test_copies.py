"""Copies that share no value with their original."""

import numpy as np
import pytest
from scipy import signal

import simlog
from support.drives import simulated
from support.runs import WALL, sim, store, ticks

NOISE = {"ay": 0.2, "yaw_rate": 0.005, "vx": 0.05}


def free_drive(seed, seconds=60):
    t, rng = ticks(seconds), np.random.default_rng(seed)
    turn, pace = signal.filtfilt(*signal.butter(3, 0.4, fs=100), rng.normal(size=(2, 2 * len(t))))
    turn, vx = 2 * turn[1000 : 1000 + len(t)], 20 + 5 * pace[1000 : 1000 + len(t)]
    return t, {"yaw_rate": turn, "ay": vx * turn, "vx": vx}


def altered(t, channels, rng, hz=100, noise=0, start=0, stop=None):
    at = np.arange(start + 0.013, stop or t[-1], 1 / hz)
    values = {
        name: np.interp(at, t, each) + noise * NOISE[name] * (rng.normal(size=len(at)) + 0.5)
        for name, each in channels.items()
    }
    return sim(at + rng.uniform(0, 1e6), **values)


def originals(logs, recipe=None):
    dataset = simlog.build_dataset(recipe, out=logs.with_name("set"), logs=logs)
    shares = {run.id: run.shares[0] for run in dataset.manifest.runs}
    assert all(s.split == shares[s.copy_of].split for s in shares.values() if s.copy_of)
    return {name: share.copy_of for name, share in shares.items() if share.copy_of}


@pytest.mark.parametrize(
    "change",
    [{"hz": 10}, {"hz": 333}, {"noise": 1}, {"hz": 20, "noise": 1, "start": 20, "stop": 50}],
    ids=str,
)
def test_resampled_noisy_and_partial_copies_join_their_original_and_no_other(logs, change):
    rng = np.random.default_rng(0)
    for seed in range(10):
        t, channels = free_drive(seed)
        store(logs, {"s": sim(t, **channels)}, f"a{seed}")
        store(logs, {"s": altered(t, channels, rng, **change)}, f"b{seed}", tags={"noisy": True})
    assert originals(logs) == {f"b{seed}": f"a{seed}" for seed in range(10)}


def test_a_noisy_copy_of_a_lap_is_one_and_another_lap_of_the_track_is_not(logs):
    for name, cell in {"a": {}, "c": {"mu": 0.6}, "d": {"driver": "sliding"}}.items():
        lap = simulated(**cell)
        store(logs, {"s": sim(lap["t"], **{n: lap[n] for n in NOISE})}, name)
    lap = simulated()
    copy = altered(lap["t"], {n: lap[n] for n in NOISE}, np.random.default_rng(0), 25, 1)
    store(logs, {"s": copy}, "b")
    assert originals(logs) == {"b": "a"}


@pytest.mark.parametrize("known_by", ["cell", "hold_out"])
def test_runs_that_are_known_to_be_separate_are_no_copies_however_similar(logs, known_by):
    t, channels = free_drive(0)
    for mu in (7, 8, 9):
        stream = altered(t, channels, np.random.default_rng(mu), noise=0.1)
        store(logs, {"s": stream}, tags={"mu": mu}, cell=str(mu) if known_by == "cell" else None)
    recipe = {"split": {"hold_out": {"test": {"mu": 7}}}} if known_by == "hold_out" else None
    assert originals(logs, recipe) == {}


def test_a_resampled_copy_of_one_maneuver_is_known_by_its_date(logs):
    for number, mu in enumerate((0.9, 0.95, 1.0)):
        turn = simulated("step-steer", mu=mu)
        stream = sim(WALL + 1000 * number + turn["t"], **{name: turn[name] for name in NOISE})
        run = store(logs, {"s": stream}, f"a{number}")
    rows = run.channels(list(NOISE), rate=25)
    store(logs, {"s": {"t_sim_ns": rows["t_ns"]} | {name: rows[name] for name in NOISE}}, "b")
    assert originals(logs) == {"b": "a2"}


def test_a_split_by_time_keeps_one_of_two_altered_copies(logs):
    t, channels = free_drive(0)
    store(logs, {"s": sim(t, **channels)}, "a")
    store(logs, {"s": altered(t, channels, np.random.default_rng(0), 20, 1)}, "b")
    manifest = simlog.build_dataset(out=logs.with_name("set"), logs=logs).manifest
    assert len(manifest.runs) == 1 and "altered" in manifest.left_out[0].reason
