"""`simlog build-dataset` on 500 runs, beside the pandas script in dataset_peer.py.

    python benchmarks/run.py build_dataset [RUNS]

Each run is a minute of three ROS topics with jittered stamps. Both are whole commands, and the
best of three counts. An import leaves its check's findings in the run's cache and a sweep does not,
so the build is timed both ways. From Python it is timed with its imports too, as the peer is.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measuring import command, figure, run, seconds

from support.runs import WALL, ros, store, ticks, wander

TARGET, UNCHECKED_TARGET = 4, 3
CHANNELS = ["ax", "ay", "roll_rate", "yaw_rate", "road_wheel_angle", "vx", "vy"]


def write_runs(logs, count):
    for seed in range(count):
        rng = np.random.default_rng(seed)

        def topic(hz, spare, names, rng=rng, seed=seed):
            t = ticks(60, hz)
            t = t + rng.normal(0, 1e-4, len(t))
            vx, yaw_rate = 20 + wander(t, seed + 10**6), 0.2 * wander(t, seed)
            values = {
                "ax": np.gradient(vx, t),
                "ay": vx * yaw_rate,
                "roll_rate": 0.1 * np.gradient(yaw_rate, t),
                "yaw_rate": yaw_rate,
                "road_wheel_angle": 0.15 * yaw_rate,
                "vx": vx,
                "vy": -0.5 * yaw_rate,
            }
            noisy = {name: values[name] + rng.normal(0, 1e-3, len(t)) for name in names}
            return ros(t, WALL + t, **noisy, **{f"other{n}": 0.0 for n in range(spare)})

        streams = {
            "/imu": topic(100, 12, CHANNELS[:4]),
            "/steering": topic(100, 7, CHANNELS[4:5]),
            "/odom": topic(50, 17, CHANNELS[5:]),
        }
        store(logs, streams, f"run{seed}", tags={"mu": 0.4 + seed % 7 / 10, "maneuver": "free"})


def main(count):
    with tempfile.TemporaryDirectory() as name:
        logs, ours, theirs = (Path(name, part) for part in ("logs", "ours", "theirs"))
        write_runs(logs, count)
        build = ["build-dataset", "--logs", logs, "--out", ours, "--channels", ",".join(CHANNELS)]
        script = [Path(__file__).with_name("dataset_peer.py"), logs, theirs, *CHANNELS]
        paths = f"logs={str(logs)!r}, out={str(ours)!r}"
        code = f"import simlog; simlog.build_dataset({paths}, channels={CHANNELS})"
        rounds = []
        for _ in range(3):
            for cached in logs.glob("*/cache/check"):
                cached.unlink()
            builds = command(*build), command(*build), run(sys.executable, "-c", code)
            rounds.append((*builds, run(sys.executable, *script)))
        first, again, called, peer = (min(each).wall_s for each in zip(*rounds, strict=True))
        a, b = (
            pl.read_parquet(out / "*/*.parquet").sort("run_id", "t_ns") for out in (ours, theirs)
        )
        assert a["t_ns"].equals(b["t_ns"]) and (a["ay"] - b["ay"]).abs().max() < 0.05
    for work, spent, target in (
        (f"{count} imported runs of three topics", again, TARGET),
        ("The same from Python", called, TARGET),
        ("The same if none has been checked yet, as after a sweep", first, UNCHECKED_TARGET),
    ):
        pandas = f"A pandas script: {seconds(peer)}"
        figure(work, seconds(spent), pandas, peer / spent, at_least=target)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500)
