"""Plays each exported maneuver in esmini, and compares its path and speed with the plan.

    python benchmarks/esmini.py PATH/TO/esmini

A course or a track is compared with its planned line and the speed planned for that place. A
steering maneuver is compared, at equal times, with the rear axle of the built-in simulator's car.
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
from scipy.spatial import KDTree

from simlog.scenarios.cars import load_car
from simlog.scenarios.dynamics import RATE_HZ
from simlog.scenarios.export.exporting import export_scenarios
from simlog.scenarios.maneuvers import MANEUVERS, Plan, maneuver_for
from simlog.scenarios.simulators.builtin.simulation import drive_plan
from simlog.scenarios.tracks.track import Floats

STEP_S = 0.01
CELLS: list[dict[str, str | float]] = [
    *({"maneuver": name} for name in MANEUVERS if name != "replay"),
    {"maneuver": "race-track", "mu": 0.5, "laps": 2, "direction": "cw"},
    {"maneuver": "race-track", "mu_after": 0.4, "mu_change_m": 700},
    {"maneuver": "j-turn", "mu": 0.3, "speed_kph": 80, "steer_deg": -120},
    {"maneuver": "sine-with-dwell", "speed_kph": 130, "steer_deg": 300, "car": "suv"},
]


def play(program: str, scenario: Path) -> tuple[Floats, Counter[str]]:
    """Rows of time, x, y and speed, and the number of log lines of each level."""
    table, log = scenario.with_suffix(".csv"), scenario.with_suffix(".log")
    options = ["--headless", "--fixed_timestep", str(STEP_S), "--csv_logger", str(table)]
    options += ["--logfile_path", str(log)]
    subprocess.run([program, "--osc", scenario, *options], check=True, capture_output=True)
    text = table.read_bytes()
    rows = pl.read_csv(text[text.index(b"Index") :], infer_schema=False, truncate_ragged_lines=True)
    names = ("TimeStamp", "World_Position_X", "World_Position_Y", "Current_Speed")
    columns = [next(column for column in rows.columns if name in column) for name in names]
    numbers = rows.select(pl.col(columns).str.strip_chars().cast(pl.Float64)).to_numpy()
    return numbers, Counter(re.findall(r"\[(warn|error)\]", log.read_text()))


def errors(plan: Plan, car_name: str, played: Floats) -> tuple[Floats, Floats]:
    """How far each row is off the plan, in metres and in m/s."""
    car, (time, x, y, speed) = load_car(car_name), played.T
    if (path := plan.path) is not None:
        along = np.arange(0, path.length, 0.005)
        line = [
            np.interp(along, path.distance, values, period=path.length if path.closed else None)
            for values in (path.x, path.y, plan.speed_profile(car)[0])
        ]
        distance, nearest = KDTree(np.column_stack(line[:2])).query(np.c_[x, y])
        # The target speed rises no faster than the plan's acceleration.
        rise = plan.acceleration * time
        limit = np.r_[plan.start_speed, line[2][nearest][1:]]
        return distance, np.abs(speed - np.minimum.accumulate(limit - rise) - rise)
    columns = drive_plan(plan, car)[0]
    behind = car.body.wheelbase * car.body.front_weight
    axle = columns["x"] + 1j * columns["y"] + behind * (1 - np.exp(1j * columns["yaw"]))
    times = np.arange(len(axle)) / RATE_HZ
    distance = np.abs(x + 1j * y - np.interp(time, times, axle))
    return distance, np.abs(
        np.abs(speed) - np.interp(time, times, np.abs(np.gradient(axle, times)))
    )


def main(program: str) -> None:
    print("cell | path, largest m | speed, RMS and largest m/s | errors | warnings")
    for cell in CELLS:
        maneuver = maneuver_for(cell)
        with tempfile.TemporaryDirectory() as folder:
            scenario = export_scenarios({"vary": cell}, "openscenario", folder).files[0]
            played, logged = play(program, scenario)
        # The last step goes past the end of the trajectory.
        metres, speed = errors(maneuver.plan(), maneuver.car, played[:-1])
        figures = f"{metres.max():.3f} | {np.sqrt(np.mean(speed**2)):.3f} {speed.max():.2f}"
        print(*cell.values(), "|", figures, "|", logged["error"], "|", logged["warn"], flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
