"""The built-in simulator beside CommonRoad's multi-body model, on the same J-turns and one core.

Both drive CommonRoad's vehicle 2 through the same steering and return channels at 100 Hz.
"""

import time
import warnings

import numpy as np
from measuring import figure

from simlog.scenarios.simulators.builtin.drive import drive_plan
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
    car = commonroad.same_car()
    drive_plan(commonroad.j_turn(*CELLS[0]), car)  # Compile, or load the compiled code.
    ours = theirs = simulated = 0.0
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
        same, own_time = cpu_seconds(drive_plan, plan, car, repeats=5)
        if same.tags["outcome"] != "ok" or abs(peer["sideslip"]).max() > np.radians(45):
            left_out += 1  # A spin ends our run early, which would flatter it.
            continue
        assert len(same.streams["state"]) == len(peer["ay"])
        yaw_rate = same.streams["state"]["yaw_rate"].to_numpy()
        gaps.append(np.std(yaw_rate - peer["yaw_rate"]) / np.std(peer["yaw_rate"]))
        simulated += plan.duration
        theirs += peer_time
        ours += own_time

    assert np.median(gaps) < 0.05, "the two did not drive alike"
    work = f"{len(gaps)} J-turns on one core ({left_out} left out, where one spun or failed)"
    peer = f"CommonRoad multi-body: {simulated / theirs:,.0f}x real time"
    figure(work, f"{simulated / ours:,.0f}x real time", peer, theirs / ours, at_least=TARGET)


if __name__ == "__main__":
    main()
