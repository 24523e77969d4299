"""The whole `simlog scenarios run` of 470 cells, beside CommonRoad's multi-body model.

simlog's time is the command's wall time: start-up, driving, checking and writing to disk.
CommonRoad has no driver, so it drives a sample of the grid's J-turns, whose long steady turns
suit its adaptive solver, and its speed is scaled to the seconds that the sweep simulated.
It is not charged for starting or writing. The command is held to the stated number of cores.
"""

import json
import os
import shutil
import tempfile
import time
import warnings
from pathlib import Path

from measuring import command, figure, seconds

from simlog.logger.runs.catalog import list_runs
from simlog.scenarios.grid.cells import expand
from support import commonroad

TARGET = 25
NEAR_LINEAR = 0.9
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


def sweep(folder, cores, specs=SPECS):
    shutil.rmtree(folder / "logs", ignore_errors=True)
    os.sync()  # Otherwise the sweep's own syncs pay for the deleting.
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    used = command("scenarios", "run", *specs, "--workers", cores, "--json", cwd=folder)
    os.sched_setaffinity(0, allowed)
    result = json.loads(used.output)
    assert result["done"] == result["driven"] == result["planned"]
    return used.wall_s


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "one.toml").write_text('[vary]\nmaneuver = "step-steer"\n')
        start_up = min(sweep(folder, 1, ["one.toml"]) for _ in range(4))
        rounds = [(sweep(folder, 1), sweep(folder, 2)) for _ in range(3)]
        runs = list_runs(folder / "logs").runs
    one, two = map(min, zip(*rounds, strict=True))
    assert len(runs) == 470
    theirs = sum(run.manifest.streams["state"].rows for run in runs) / 100 / peer_speed()
    peer = f"CommonRoad multi-body: {seconds(theirs)}, scaled from a sample"
    work = "The whole `scenarios run` of 470 cells, one core"
    figure(work, seconds(one), peer, theirs / one, at_least=TARGET)
    figure(
        "The same on two cores, for each core",
        seconds(two),
        peer,
        theirs / two / 2,
        at_least=TARGET,
    )
    after = (one - start_up) / (two - start_up)
    figure(
        "The gain from the second core",
        f"{seconds(two)}; {after:.2f}x after {seconds(start_up)} of start-up",
        f"One core: {seconds(one)}",
        one / two,
        at_least=2 * NEAR_LINEAR,
    )


if __name__ == "__main__":
    main()
