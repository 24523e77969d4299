"""Many runs, long and wide recordings, recovery, grids, sweeps and the built-in simulator."""

import json
import os
import shutil

from measuring import call, command, sizes

RUNS = {"small": 10, "usual": 1_000, "large": 10_000}
HOURS = {"small": 0.01, "usual": 0.8, "large": 8}
STREAMS = {"small": 5, "usual": 50, "large": 500}
JOURNAL_MB = {"small": 1, "usual": 60, "large": 600}
CELLS = {"small": 10, "usual": 470, "large": 4_700}
LISTED = {"small": 470, "usual": 10_000, "large": 100_000}
LAPS = {"small": 1, "usual": 10, "large": 100}

SAMPLE = """
from pydantic import BaseModel
class State(BaseModel):
    vx: float
    yaw_rate: float
    ay: float
    loads: list[float]
state = State(vx=20, yaw_rate=0.1, ay=2, loads=[3500] * 4)
"""
LOOP = """
with simlog.Recorder({logs!r}) as recorder:
    names = [f"s{{number}}" for number in range({streams})]
    for step in range({steps}):
        state.ay = step % 977 / 100
        for name in names:
            recorder.write(name, state, t_s=step / 100)
"""
DYING = """
import os, numpy as np, pyarrow as pa, simlog
from simlog.logger.runs.live import LiveRun
LiveRun._seal = lambda *_: None
recorder, noise = simlog.Recorder("dead"), np.random.default_rng(0).random((8, 125))
for batch in range({megabytes} * 100):
    times = (np.arange(125) + 125 * batch) * 10**6
    recorder.write("s", pa.table([times, *(noise + batch)], ["t_ns", "vx", *"abcdefg"]))
print(0, flush=True)
os._exit(0)
"""


def grid(folder, cells):
    """J-turns and slaloms, as in the presets."""
    vary = f"mu = {{ from = 0.4, to = 1, count = {cells // 10} }}" if cells > 10 else "mu = 0.8"
    (folder / "grid.toml").write_text(
        f'[vary]\n{vary}\nmaneuver = ["j-turn", "slalom-18"]\nspeed_kph = [30, 40, 50, 60, 70]\n'
    )


def many_runs(folder, count):
    """Copies of one swept run, which share its Parquet by hard links."""
    grid(folder, 10)
    command("scenarios", "run", "grid.toml", "--workers", 0, "--logs", "first", cwd=folder)
    first = next((folder / "first").glob("[!.]*"))
    for number in range(count):
        shutil.copytree(first, folder / "many" / f"run-{number:05d}", copy_function=os.link)


def measure(folder, size):
    many_runs(folder, RUNS[size])
    given, last = f"{RUNS[size]:,} runs", f"run-{RUNS[size] - 1:05d}"
    yield "`ls`", given, command("ls", "--logs", "many", cwd=folder)
    yield "`ls --json`", given, command("ls", "--json", "--logs", "many", cwd=folder)
    yield "`list_runs`", given, call("list_runs('many')", "from simlog import list_runs", folder)
    opened = call("open_run('last', 'many')", "from simlog import open_run", folder)
    yield "`open_run`: the newest", given, opened
    yield "`tag`", given, command("tag", last, "seen=1", "--logs", "many", cwd=folder)

    loop = LOOP.format(logs="long", streams=1, steps=round(HOURS[size] * 360_000))
    yield "`Recorder`: 100 Hz, flat out", f"{HOURS[size]:g} h", call(loop, SAMPLE, folder)
    loop = LOOP.format(logs="wide", streams=STREAMS[size], steps=1000)
    yield "`Recorder`: 10 s at 100 Hz", f"{STREAMS[size]} streams", call(loop, SAMPLE, folder)
    call("", DYING.format(megabytes=JOURNAL_MB[size]), folder)
    recovery = command("ls", "--json", "--logs", "dead", cwd=folder)
    assert json.loads(recovery.output)[0]["status"] == "recovered"
    yield "`ls`: sealing a dead journal", f"{JOURNAL_MB[size]} MB", recovery
    shutil.rmtree(folder / "dead")

    grid(folder, LISTED[size])
    listed = command("scenarios", "grid", "grid.toml", cwd=folder)
    yield "`scenarios grid` / `expand`", f"{LISTED[size]:,} cells", listed
    grid(folder, CELLS[size])
    given = f"{CELLS[size]:,} cells"
    for job, word in (("run` / `run_sweep", "run"), ("status` / `sweep_status", "status")):
        yield f"`scenarios {job}`", given, command("scenarios", word, "grid.toml", cwd=folder)
    shutil.rmtree(folder / "logs")

    laps = f"simlog.simulate({{'maneuver': 'race-track', 'laps': {LAPS[size]}}})"
    warm = "simlog.simulate({'maneuver': 'step-steer'})"
    yield "`simulate`", f"{LAPS[size]} laps" if size != "small" else "1 lap", call(laps, warm)
    steps = round(HOURS[size] * 36_000)
    stepping = call(
        f"for _ in range({steps}): car.step(0.01, 0.2)", "(car := simlog.Vehicle()).step()"
    )
    yield "`Vehicle.step`", f"{steps:,} steps", stepping

    command("build-dataset", "--out", "data", "--logs", "first", cwd=folder)
    covered = command("coverage", "data", "last", "--logs", "long", cwd=folder)
    yield "`coverage`", f"a log of {HOURS[size]:g} h", covered
    if size == "usual":
        yield "`demo` / `run_demo`", "470 runs", command("demo", cwd=folder)


if __name__ == "__main__":
    sizes(measure)
