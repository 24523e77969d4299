"""The whole `simlog scenarios run` of 470 cells, beside CommonRoad's multi-body model.

    python benchmarks/sweep.py

simlog's time is the command's wall time: start-up, driving, checking and writing to disk.
CommonRoad has no driver, so it drives a sample of the grid's J-turns, whose long steady turns
suit its adaptive solver, and its speed is scaled to the seconds that the sweep simulated.
It is not charged for starting or writing.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from simlog.logger.store.logs import list_runs
from simlog.logger.workers import core_count
from simlog.scenarios.grid import expand
from support import commonroad

TARGET = 25
SPECS = ["lateral-stability", "lateral-stability-validation"]


def peer_speed():
    """Simulated seconds for each second of CPU."""
    warnings.simplefilter("error")  # The peer's solver only warns when it gives up.
    simulated = spent = 0.0
    for cell in [cell for cell in expand(SPECS) if cell["maneuver"] == "j-turn"][::11]:
        plan = commonroad.j_turn(cell["mu"], cell["speed_kph"], cell["steer_deg"], hold=12.0)
        parameters = commonroad.parameters(plan.mu)
        start = time.process_time()
        try:
            commonroad.drive(plan, parameters)
        except (ArithmeticError, Warning):
            continue
        spent += time.process_time() - start
        simulated += plan.duration
    return simulated / spent


def sweep(folder, cores, fresh=True, specs=SPECS):
    """The wall time and CPU time of the command, held to `cores` cores where the system can."""
    if fresh:
        shutil.rmtree(folder / "logs", ignore_errors=True)
    # As after `pip install`, Python's bytecode is compiled once.
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def pin():
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])

    before, start = os.times(), time.perf_counter()
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "simlog",
            "scenarios",
            "run",
            *specs,
            f"--workers={cores}",
            "--json",
        ],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        check=True,
        preexec_fn=pin if hasattr(os, "sched_setaffinity") else None,
    )
    wall = time.perf_counter() - start
    result = json.loads(done.stdout)
    assert (result["done"], result["driven"]) == (result["planned"], result["planned"] * fresh)
    return wall, sum(os.times()[2:4]) - sum(before[2:4])


def main():
    counts = sorted({n for n in (1, 2, 4, 8, 16, core_count()) if n <= core_count()})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sweep(folder, counts[-1])  # Fills the caches of compiled code.
        (folder / "one.toml").write_text('[vary]\nmaneuver = "step-steer"\n')
        start_up, _ = min(sweep(folder, 1, specs=["one.toml"]) for _ in range(3))
        times = {cores: min(sweep(folder, cores) for _ in range(3)) for cores in counts}
        again, _ = sweep(folder, counts[-1], fresh=False)
        runs = list_runs(folder / "logs").runs
        simulated = sum(run.manifest.streams["state"].rows for run in runs) / 100
        size = sum(path.stat().st_size for path in (folder / "logs").rglob("*") if path.is_file())
    assert len(runs) == 470
    speed = peer_speed()
    theirs = simulated / speed
    print(f"{len(runs)} runs, {simulated:,.0f} s of driving, {size / 1e6:.0f} MB")
    print(f"CommonRoad multi-body: {speed:.0f}x real time, so {theirs:.0f} s on one core")
    for cores, (wall, cpu) in times.items():
        ratio = theirs / (wall * cores)
        alone = times[1][0]
        print(
            f"simlog, {cores} cores: {wall:.2f} s ({cpu:.2f} s of CPU), {alone / wall:.2f}x one "
            f"core ({(alone - start_up) / (wall - start_up):.2f}x after start-up), "
            f"{ratio:.0f}x CommonRoad per core "
            f"(target {TARGET}x: {'met' if ratio >= TARGET else 'MISSED'})"
        )
    print(f"a grid of one cell: {start_up:.2f} s; the 470 again, with none to drive: {again:.2f} s")


if __name__ == "__main__":
    main()
