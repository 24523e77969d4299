"""The peak memory of the commands that read all of one long run.

    python benchmarks/run.py long_run_memory [HOURS]

The run has eight channels at 1 kHz, with noise and jittered stamps, and 12 hours unless HOURS is
given. Its `ay` has a spike shortly before the end, which the check must find. The build and the
export are at 100 Hz. Each command is a whole process, and the build finds no cached check.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from measuring import command, figure, seconds

from simlog.logger.runs.staged import StagedRun
from simlog.schemas.mapping import Mapping
from simlog.schemas.run import RunManifest
from support.runs import ns, wander

TARGET_MB = 1000
HZ, PIECE_S = 1000, 120


def driving(t, rng):
    def vx(t):
        return 20 + 3 * wander(t / 3, 1)

    def yaw(t):
        return 0.02 * t + 0.1 * wander(t, 0)

    def slope(signal):
        return (signal(t + 0.001) - signal(t)) / 0.001

    values = {"vx": vx(t), "yaw_rate": slope(yaw), "ax": slope(vx)}
    values["ay"] = values["vx"] * values["yaw_rate"]
    values |= {"roll": 0.006 * values["ay"], "steering_wheel_angle": 2.5 * values["yaw_rate"]}
    values |= {"vy": -0.05 * values["yaw_rate"], "yaw": (yaw(t) + np.pi) % (2 * np.pi) - np.pi}
    return {n: (v + rng.normal(0, 1e-4, len(t))).astype(np.float32) for n, v in values.items()}


def write_run(logs, hours):
    rng, pieces = np.random.default_rng(0), round(hours * 3600 / PIECE_S)
    mapping = Mapping(channels={name: f"car:{name}" for name in driving(np.zeros(1), rng)})
    with StagedRun(logs, RunManifest(source="test", mapping=mapping)) as staged:
        staged.quick = True
        for piece in range(pieces):
            t = piece * PIECE_S + np.arange(PIECE_S * HZ) / HZ + rng.uniform(0, 1e-4, PIECE_S * HZ)
            values = driving(t, rng)
            if piece == pieces - 1:
                values["ay"][len(t) // 2] = 900
            staged.write("car", pa.table({"t_sim_ns": ns(t)} | values))
        return staged.commit("long")


def main(hours):
    with tempfile.TemporaryDirectory() as folder:
        run = write_run(Path(folder, "logs"), hours)
        for words in (
            ["show", "long"],
            ["check", "--json"],
            ["export", "long", "--rate", "100", "--out", "long.parquet"],
            ["build-dataset", "--rate", "100", "--out", "dataset"],
        ):
            shutil.rmtree(run.folder / "cache", ignore_errors=True)
            used = command(*words, cwd=Path(folder))
            if words[0] == "check":
                spans = [f["spans"] for f in json.loads(used.output) if f["channel"] == "ay"]
                assert max(spans)[0][1] > (hours * 3600 - PIECE_S) * 1e9
            work = f"`{words[0]}` on {hours:g} h at 1 kHz"
            ours = f"{used.peak_mb:,.0f} MB; {seconds(used.cpu_s)} of CPU"
            figure(work, ours, "", used.peak_mb, at_most=TARGET_MB, unit=" MB")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 12)
