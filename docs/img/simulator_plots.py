"""Draws the pictures of docs/simulator.md. Needs the `test` group.

python docs/img/simulator_plots.py
"""

import io
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tests"))

from simlog.scenarios.cars import load_car  # noqa: E402
from simlog.scenarios.maneuvers import maneuver_for  # noqa: E402
from simlog.scenarios.simulators.builtin.simulation import simulate_plan  # noqa: E402
from simlog.scenarios.tracks import load_track  # noqa: E402
from support import commonroad, handling  # noqa: E402
from support.handling import G  # noqa: E402

CARS = {name: load_car(name) for name in ("compact", "suv", "race")}
COMPACT = CARS["compact"]
REFERENCE = {"color": "black", "linestyle": "--", "linewidth": 0.9}


def figure(rows, columns, height=2.7, **options):
    return plt.subplots(
        rows, columns, figsize=(10.5, height * rows), layout="constrained", **options
    )


def save(fig, name):
    buffer = io.BytesIO()
    fig.savefig(buffer, dpi=90)
    small = Image.open(buffer).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    small.save(HERE / f"{name}.png", optimize=True)


def seconds(log):
    return np.arange(len(log["ay"])) / 100


def steady_state():
    fig, (understeer, roll, limit) = figure(1, 3, 3.0)
    for name, car in CARS.items():
        angles = np.degrees([car.steering_for(ay, 20) for ay in np.linspace(0.1, 8.5, 18)])
        states = [handling.steady_state(car, 20, angle) for angle in angles]
        ay, extra, roll_angle = np.array(states).T
        understeer.plot(ay / G, np.degrees(extra), ".", label=name)
        understeer.plot(ay / G, np.degrees(handling.understeer_gradient(car) * ay), **REFERENCE)
        roll.plot(ay / G, np.degrees(roll_angle), ".")
        roll.plot(ay / G, np.degrees(handling.roll_gradient(car) * ay), **REFERENCE)
    understeer.plot([], [], label="closed form", **REFERENCE)
    understeer.set(
        title="Understeer at 72 km/h", xlabel="ay, g", ylabel="steer past Ackermann, deg"
    )
    understeer.legend()
    roll.set(title="Roll at 72 km/h", xlabel="ay, g", ylabel="roll, deg")
    for mu in (1.0, 0.7, 0.4):
        log = handling.steer(COMPACT, 20, [0, 60], [0, 220], mu)
        limit.plot(np.degrees(log["steering_wheel_angle"]), log["ay"] / G, label=f"mu {mu}")
        limit.axhline(mu, **REFERENCE)
    limit.set(title="Friction limit, compact", xlabel="steering wheel, deg", ylabel="ay, g")
    limit.legend(loc="lower right", ncols=3, columnspacing=0.8, handlelength=1.2)
    save(fig, "simulator-steady")


def transients():
    fig, ((gain, phase, steps), (kinematic, mirror, lift)) = figure(2, 3)
    hertz, dense = np.geomspace(0.1, 3, 12), np.geomspace(0.1, 3, 100)
    for kph in (50, 100):
        measured = handling.yaw_response(COMPACT, kph / 3.6, hertz)
        linear = handling.linear_yaw_response(COMPACT, kph / 3.6, dense)
        gain.semilogx(hertz, abs(measured), "o", markersize=4, label=f"{kph} km/h")
        gain.semilogx(dense, abs(linear), **REFERENCE)
        phase.semilogx(hertz, np.angle(measured, deg=True), "o", markersize=4)
        phase.semilogx(dense, np.angle(linear, deg=True), **REFERENCE)
    gain.plot([], [], label="linear model", **REFERENCE)
    gain.set(title="Yaw rate gain", xlabel="Hz", ylabel="1/s")
    gain.legend()
    phase.set(title="Yaw rate phase", xlabel="Hz", ylabel="deg")

    counts = np.array([4, 8, 16, 32])
    cell = {"maneuver": "sine-with-dwell", "steer_deg": 80}
    for name, errors in handling.step_size_errors(COMPACT, counts, **cell).items():
        steps.loglog(10 / counts, 100 * errors, ".-", label=name)
    steps.set(title="Step size", xlabel="step, ms", ylabel="largest error, % of peak")
    steps.minorticks_off()
    steps.set_xticks(10 / counts, [f"{10 / count:.2g}" for count in counts])
    steps.set_yticks([0.1, 0.3, 1, 3], ["0.1", "0.3", "1", "3"])
    steps.legend()

    left = handling.run(COMPACT, maneuver="sine-with-dwell", steer_deg=200)
    right = handling.run(COMPACT, maneuver="sine-with-dwell", steer_deg=-200)
    kinematic.plot(seconds(left), left["ay"], label="ay", linewidth=2.5)
    identity = np.gradient(left["vy"], 0.01) + left["vx"] * left["yaw_rate"]
    kinematic.plot(seconds(left), identity, label="dvy/dt + vx yaw_rate", **REFERENCE)
    kinematic.set(title="Kinematics, into a spin", xlabel="s", ylabel="m/s²")
    kinematic.set_ylim(top=17)
    kinematic.legend(loc="upper left")
    mirror.plot(seconds(left), np.degrees(left["yaw_rate"]), label="left first", linewidth=2.5)
    mirror.plot(
        seconds(right), -np.degrees(right["yaw_rate"]), label="right, mirrored", **REFERENCE
    )
    mirror.set(title="Symmetry, into a spin", xlabel="s", ylabel="yaw rate, deg/s")
    mirror.legend()

    log = handling.run(CARS["suv"], maneuver="fishhook", steer_deg=270)
    for wheel in ("fl", "fr", "rl", "rr"):
        lift.plot(seconds(log)[180:], log[f"load_{wheel}"][180:] / 1000, label=wheel)
    lift.set(title="The SUV rolls over in a fishhook", xlabel="s", ylabel="wheel load, kN")
    lift.legend(ncols=2)
    save(fig, "simulator-transient")


def beside_commonroad():
    cells = [(1.0, 60, 20), (1.0, 60, 60), (0.7, 80, 40), (0.4, 60, 60)]
    channels = {"yaw_rate": "deg/s", "roll": "deg", "sideslip": "deg"}
    fig, axes = figure(3, 4, 1.8, sharex=True)
    for column, (mu, kph, degrees) in zip(axes.T, cells, strict=True):
        plan = commonroad.j_turn(mu, kph, degrees)
        simulated = handling.columns(simulate_plan(plan, commonroad.same_car()))
        peer = commonroad.drive(plan, commonroad.parameters(mu))
        for ax, name in zip(column, channels, strict=True):
            ax.plot(seconds(simulated), np.degrees(simulated[name]), label="simlog")
            ax.plot(seconds(peer), np.degrees(peer[name]), label="CommonRoad", **REFERENCE)
        column[0].set_title(f"mu {mu}, {kph} km/h, {degrees} deg")
        column[-1].set_xlabel("s")
    for ax, (name, unit) in zip(axes[:, 0], channels.items(), strict=True):
        ax.set_ylabel(f"{name}, {unit}")
    axes[0, 0].legend(loc="upper right")
    save(fig, "simulator-commonroad")


def maneuvers():
    fig, axes = figure(3, 3, 1.9)
    courses = ("lane-change", "slalom-18", "iso-3888-1", "iso-3888-2")
    steered = ("j-turn", "step-steer", "sine-with-dwell", "fishhook", "sine-sweep")
    for ax, name in zip(axes.flat, courses + steered, strict=True):
        plan = maneuver_for({"maneuver": name}).plan()
        log = handling.columns(simulate_plan(plan, COMPACT))
        if name in courses:
            x, y, width = np.array([(gate.x, gate.y, gate.width) for gate in plan.gates]).T
            ax.plot(log["x"], log["y"])
            ax.plot(np.r_[x, x], np.r_[y - width / 2, y + width / 2], "C1^", markersize=3)
            ax.set(title=name, xlabel="x, m", ylabel="y, m", xlim=(x[0] - 25, x[-1] + 25))
        else:
            ax.plot(seconds(log), np.degrees(log["steering_wheel_angle"]), "C2", linewidth=1)
            ax.set(title=name, xlabel="s", ylabel="steering, deg")
    save(fig, "maneuvers")


def tracks():
    fig, axes = plt.subplot_mosaic("abcde;fffff", figsize=(10.5, 4.4), layout="constrained")
    for key, name in zip("abcde", ("club", "sprint", "national", 11, 12), strict=True):
        track, ax = load_track(name), axes[key]
        ax.plot(track.x, track.y, color="0.3")
        ax.plot(track.x[0], track.y[0], "C3>")
        label = name if isinstance(name, str) else f"seed {name}"
        ax.set(title=f"{label}, {track.length / 1000:.1f} km")
        ax.set_aspect("equal", "datalim")
        ax.axis("off")
    for driver in ("careful", "sliding"):
        log = handling.run(COMPACT, maneuver="race-track", mu=0.65, speed_kph=80, driver=driver)
        axes["f"].plot(log["distance"], np.degrees(log["sideslip"]), label=driver)
    axes["f"].set(title="club at mu 0.65 and up to 80 km/h", xlabel="m", ylabel="sideslip, deg")
    axes["f"].legend()
    save(fig, "tracks")


if __name__ == "__main__":
    plt.switch_backend("agg")
    plt.rcParams.update({"font.size": 9, "legend.fontsize": 8, "axes.titlesize": 10})
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    for draw in (steady_state, transients, beside_commonroad, maneuvers, tracks):
        draw()
