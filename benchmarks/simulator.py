"""The built-in simulator beside CommonRoad's multi-body model, on the same J-turns and one core.

    python benchmarks/simulator.py

Both drive CommonRoad's vehicle 2 through the same steering and return channels at 100 Hz.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from simlog.scenarios.cars import load_car
from simlog.scenarios.simulator.drive import drive_plan
from support import commonroad

TARGET = 60
CELLS = [
    (mu, speed, steer)
    for mu in (0.4, 0.7, 1.0)
    for speed in (20, 50, 80)
    for steer in (20, 60, 120)
]


def cpu_seconds(work, *arguments, repeats):
    """The result of the work, and the least CPU time that it took."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = work(*arguments)
        times.append(time.process_time() - start)
    return result, min(times)


def main():
    warnings.simplefilter("error")  # The peer's solver only warns when it gives up.
    cars = {"the same car": commonroad.same_car(), "the compact car": load_car()}
    drive_plan(commonroad.j_turn(*CELLS[0]), load_car())  # Compile, or load the compiled code.
    ours = dict.fromkeys(cars, 0.0)
    theirs = simulated = 0.0
    left_out, gaps = 0, []
    for cell in CELLS:
        plan = commonroad.j_turn(*cell, hold=14.0)
        try:
            peer, peer_time = cpu_seconds(
                commonroad.drive, plan, commonroad.parameters(plan.mu), repeats=2
            )
        except (ArithmeticError, Warning):
            left_out += 1
            continue
        drives = {name: cpu_seconds(drive_plan, plan, car, repeats=5) for name, car in cars.items()}
        same = drives["the same car"][0]
        if same.tags["outcome"] != "ok" or abs(peer["sideslip"]).max() > np.radians(45):
            left_out += 1  # A spin ends our run early, which would flatter it.
            continue
        assert all(len(drive.streams["state"]) == len(peer["ay"]) for drive, _ in drives.values())
        yaw_rate = same.streams["state"]["yaw_rate"].to_numpy()
        gaps.append(np.std(yaw_rate - peer["yaw_rate"]) / np.std(peer["yaw_rate"]))
        simulated += plan.duration
        theirs += peer_time
        for name, (_, seconds) in drives.items():
            ours[name] += seconds

    assert np.median(gaps) < 0.05, "the two did not drive alike"
    print(f"{len(gaps)} J-turns, {simulated:.0f} s; {left_out} left out, where one spun or failed")
    print(f"yaw rate differs by {np.median(gaps):.1%} in the median, {max(gaps):.1%} at most")
    print(f"CommonRoad multi-body: {simulated / theirs:,.0f}x real time")
    for name, seconds in ours.items():
        ratio = theirs / seconds
        print(
            f"simlog, {name}: {simulated / seconds:,.0f}x real time, {ratio:.0f}x CommonRoad "
            f"(target {TARGET}x: {'met' if ratio >= TARGET else 'MISSED'})"
        )


if __name__ == "__main__":
    main()
