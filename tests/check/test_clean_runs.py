"""An error removes data, so a correct run must never raise one."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from simlog.logger.check.validation import physics
from support import commonroad
from support.drives import G, keys, only, simulated, store, winding, with_noise

CELLS = [
    {"maneuver": "race-track", "mu": 0.45, "speed_kph": 80, "driver": "sliding"},
    {"maneuver": "race-track", "car": "race", "speed_kph": 160},
    {"maneuver": "fishhook", "car": "suv", "speed_kph": 95},
    {"maneuver": "sine-with-dwell", "car": "suv", "mu": 0.51, "speed_kph": 85},
    {"maneuver": "slalom-18", "speed_kph": 20},
    {"maneuver": "slalom-36", "mu": 0.4, "speed_kph": 80},
    {"maneuver": "j-turn", "mu": 0.4, "speed_kph": 80, "steer_deg": 120},
    {"maneuver": "steady-circle"},
]
STEP = {"maneuver": "step-steer", "mu": 0.4, "speed_kph": 64}
SETS = [
    ("ay", "yaw_rate", "speed"),
    ("vx", "speed", "x", "y", "yaw"),
    ("ax", "ay", "yaw_rate", "vx", "steering_wheel_angle", "roll"),
    (
        "vx",
        "yaw_rate",
        "road_wheel_angle",
        *(f"wheel_speed_{at}" for at in ("fl", "fr", "rl", "rr")),
    ),
    ("ay", "speed", "steering_wheel_angle", "x", "y"),
]


@pytest.mark.parametrize("cell", CELLS, ids=lambda cell: "-".join(map(str, cell.values())))
def test_slides_and_spins_raise_no_error_with_any_sensors(logs, cell):
    drive = simulated(**cell)
    for measured in (
        drive,
        with_noise(drive),
        *(with_noise(only(drive, *names)) for names in SETS),
    ):
        assert not keys(store(logs, measured)), list(measured)


@pytest.mark.parametrize(
    ("car", "mu", "kph", "names"),
    [
        ("compact", 0.6, 104, ("ax", "speed")),
        ("suv", 0.36, 72, ("ay", "vx", "yaw_rate")),
        ("suv", 0.43, 86, ("ax", "ay", "speed", "steering_wheel_angle")),
    ],
)
def test_a_spin_without_sideslip_is_no_wrong_unit_or_swap(logs, car, mu, kph, names):
    drive = only(simulated("fishhook", car=car, mu=mu, speed_kph=kph), *names)
    assert not keys(store(logs, drive)) | keys(store(logs, with_noise(drive)))


@pytest.mark.parametrize("cell", [*CELLS[3:6], STEP], ids=lambda cell: cell["maneuver"])
@pytest.mark.parametrize(("imu_x", "optical_x"), [(2, -2), (-2, 2), (-2, 0), (0, 2)])
def test_sensors_far_from_the_centre_raise_no_error(logs, cell, imu_x, optical_x):
    drive = only(simulated(**cell), "ax", "ay", "vx", "vy", "yaw_rate", "roll", "road_wheel_angle")
    turn = drive["yaw_rate"]
    drive["ay"] = drive["ay"] + imu_x * np.gradient(turn, drive["t"])
    drive["ax"] = drive["ax"] - imu_x * turn**2
    drive["vy"] = drive["vy"] + optical_x * turn
    assert not keys(store(logs, drive))


@pytest.mark.parametrize("includes_gravity", [False, True])
@pytest.mark.parametrize("has_roll", [False, True])
@pytest.mark.parametrize("bank_per_ay", [0.03, 0.056])
def test_banked_track_raises_no_error(logs, includes_gravity, has_roll, bank_per_ay):
    drive = winding()
    roll = drive.pop("roll") - bank_per_ay * drive["ay"]
    drive["ay"] = drive["ay"] * np.cos(roll) + includes_gravity * G * np.sin(roll)
    drive |= {"roll": roll} if has_roll else {}
    assert not keys(store(logs, drive, channels={"ay": {"gravity": includes_gravity}}))


@pytest.mark.parametrize("bank_per_ay", [0.01, 0.016])
def test_gentle_banking_raises_no_error(logs, bank_per_ay):
    drive = only(winding(), "vx", "ay", "yaw_rate")
    corrections = 0.3 * np.sin(5 * drive["t"])
    road = -bank_per_ay * drive["ay"]
    drive["ay"] = drive["ay"] + corrections
    drive |= {"yaw_rate": drive["ay"] / drive["vx"], "roll": road + 0.004 * drive["ay"]}
    assert not keys(store(logs, drive))


def test_severity_does_not_depend_on_a_relations_labels(logs, monkeypatch):
    labelled = physics.relations_of
    monkeypatch.setattr(
        physics,
        "relations_of",
        lambda *car: [replace(r, measured="this", expected="that") for r in labelled(*car)],
    )
    drive = winding()
    vx, turn = drive["vx"], np.abs(drive["yaw_rate"])
    oval = only(drive, "vx") | {"yaw_rate": turn}
    banked = oval | {"ay": vx * turn, "roll": -0.006 * vx * turn + 0.002 * np.sin(5 * drive["t"])}
    drifting = oval | {"road_wheel_angle": -3 * turn / vx}
    for channels, key in ((banked, "roll:sign"), (drifting, "road_wheel_angle:sign")):
        assert key in keys(store(logs, channels), "warning")


def test_hills_under_an_imu_raise_no_error(logs):
    drive = winding()
    drive["ax"] = drive["ax"] + G * 0.12 * np.sin(drive["t"] / 7)
    assert not keys(store(logs, drive, channels={"ax": {"gravity": True}}))


@pytest.mark.parametrize("signed", [False, True])
def test_reversing_raises_no_error(logs, signed):
    drive = winding(speed=-4, ay=1)
    drive |= {} if signed else {"speed": -drive.pop("vx")}
    assert not keys(store(logs, drive))


@pytest.mark.parametrize(
    "cell",
    [
        {"maneuver": "steady-circle", "car": "suv"},
        {"maneuver": "steady-circle", "mu": 0.4},
        {"maneuver": "sine-with-dwell", "car": "suv"},
        {"maneuver": "race-track", "mu": 0.85, "speed_kph": 80, "driver": "sliding"},
    ],
    ids=str,
)
def test_understeer_countersteer_and_a_spinning_wheel_raise_no_warning(logs, cell):
    assert not keys(store(logs, simulated(**cell)), "error", "warning")


def test_standstill_raises_nothing(logs):
    still = {name: 0 * values for name, values in winding().items()} | only(winding())
    assert not keys(store(logs, still), "error", "warning")
    assert not keys(store(logs, with_noise(still)), "error", "warning")


def test_spinning_and_locked_wheels_raise_no_error(logs):
    drive = winding()
    rolling = drive["vx"] / 0.31
    spinning = rolling * (1 + 2 * drive["ax"].clip(0, 1))
    locking = np.where(drive["ax"] < -0.5, 0, rolling)
    wheels = dict(zip(("fl", "fr", "rl", "rr"), (locking, locking, spinning, rolling), strict=True))
    assert not keys(store(logs, drive | {f"wheel_speed_{at}": v for at, v in wheels.items()}))


@pytest.mark.parametrize("every", [10, 25, 50, 100, 200])
def test_low_rates_and_held_readings_raise_no_error(logs, every):
    drive = simulated()
    assert not keys(store(logs, {name: values[::every] for name, values in drive.items()}))
    held = {n: np.repeat(drive[n][::every], every)[: len(drive["t"])] for n in ("x", "y", "speed")}
    run = store(logs, drive | held)
    assert not keys(run)


def test_episodes_are_checked_apart(logs):
    parts = [winding(seed, seconds=12, speed=10 + 5 * seed) for seed in range(5)]
    run = store(logs, {name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    assert not keys(run, "error", "warning")
    assert "reset" in keys(run, "note")


def test_planar_odometry_has_notes_alone(logs):
    flat = dict.fromkeys(("z", "vy", "vz", "roll", "pitch", "roll_rate"), np.zeros(9000))
    run = store(logs, only(winding(), "vx", "yaw", "yaw_rate") | flat)
    assert not keys(run, "error", "warning")
    assert keys(run, "note") >= {f"{name}:constant" for name in flat}


@settings(max_examples=80)
@given(st.integers(0, 10**6))
@example(600)
@example(950)
def test_unrelated_test_signals_raise_no_error(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    t = np.arange(rng.choice([300, 1000, 3000])) / 100
    drive = {"t": t}
    sizes = {"ax": 2, "ay": 4, "yaw_rate": 0.4, "roll": 0.05, "road_wheel_angle": 0.1, "vx": 5}
    for name, size in sizes.items():
        shapes = [np.sin(rng.uniform(0.5, 6) * t + rng.uniform(0, 7)), t / t[-1], 0 * t + 0.3]
        shapes += [rng.normal(size=len(t)), np.arange(len(t)) * 1.0]
        drive[name] = rng.uniform(0.2, 1) * size * shapes[rng.integers(5)] + 15 * (name == "vx")
    assert not keys(store(tmp_path_factory.mktemp("logs"), drive))


@settings(max_examples=40)
@given(st.lists(st.floats(), min_size=1, max_size=8), st.sampled_from([1, 2, 3, 40, 400]))
def test_any_numbers_are_checked_without_a_crash(tmp_path_factory, values, rows):
    drive = {name: column[:rows] for name, column in simulated().items()}
    for shift, name in enumerate(("ay", "vx", "yaw", "az", "roll", "x", "throttle")):
        drive[name] = np.roll(np.resize(values, rows), shift)
    assert all(":" in key for key in keys(store(tmp_path_factory.mktemp("logs"), drive)))


def test_a_spin_without_a_yaw_rate_is_no_late_ax(logs):
    drive = simulated("sine-with-dwell", mu=0.84, speed_kph=93)
    assert not keys(store(logs, only(drive, "ax", "speed", "sideslip")))


def test_heave_and_squat_on_a_flat_road_are_no_slope(logs):
    drive = only(winding(), "vx", "ax")
    drive["pitch"] = -0.004 * drive["ax"]
    drive["z"] = 0.01 * np.cumsum(drive["vx"] * drive["pitch"]) / 100
    assert not keys(store(logs, drive), "error", "warning")


@pytest.mark.parametrize(("mu", "kph", "steer_deg"), [(0.9, 70, 60), (0.5, 60, 110)])
def test_a_ringing_roll_rate_sampled_slowly_is_no_delay(logs, mu, kph, steer_deg):
    drive = commonroad.drive(
        commonroad.j_turn(mu, kph, steer_deg, hold=2), commonroad.parameters(mu)
    )
    drive["t"] = np.arange(len(drive["roll"])) / 100
    drive["roll_rate"] = np.gradient(drive["roll"], 0.01)
    for first in range(5):
        assert not keys(store(logs, {name: values[first::5] for name, values in drive.items()}))


def test_a_parked_cars_last_speed_is_not_stuck(logs):
    drive = only(winding(), "vx", "ax", "ay", "yaw_rate")
    parked = with_noise({name: 0 * values for name, values in drive.items()}) | {
        "vx": 0 * drive["t"] + 0.3
    }
    both = {name: np.append(parked[name], drive[name]) for name in drive}
    assert "vx:stuck" not in keys(store(logs, both | {"t": np.arange(18_000) / 100}), "warning")


def test_a_steering_command_may_lead_the_car(logs):
    drive = only(simulated(), "vx", "ay", "yaw_rate", "road_wheel_angle")
    command = np.interp(drive["t"] + 0.3, drive["t"], drive["road_wheel_angle"])
    assert not keys(store(logs, drive | {"road_wheel_angle": command}))


def test_steering_that_leads_the_turn_by_a_third_of_a_second_is_only_a_note(logs):
    drive = only(winding(), "vx", "ay", "yaw_rate", "steering_wheel_angle")
    early = np.interp(drive["t"] + 0.35, drive["t"], drive["steering_wheel_angle"])
    run = store(logs, drive | {"steering_wheel_angle": early})
    assert not keys(run, "error", "warning")
    assert "steering_wheel_angle:delay" in keys(run, "note")


def test_sideslip_that_is_not_measured_passes_for_no_short_delay(logs):
    drive = simulated(maneuver="slalom-18", mu=0.89, speed_kph=84)
    assert not keys(store(logs, with_noise(only(drive, "vx", "ay", "yaw"))))


def test_a_hill_that_rises_as_the_car_speeds_up_is_no_wrong_scale(logs):
    drive = only(winding(seconds=30), "ax", "ay", "vx", "yaw_rate")
    drive["ax"] = drive["ax"] * (1 + 0.6 / np.abs(drive["ax"]).max())
    assert not keys(store(logs, drive, channels={"ax": {"gravity": True}}), "error")


def test_two_straight_lines_in_the_ratio_of_a_unit_raise_no_error(logs):
    t = np.arange(1000) / 100
    assert not keys(store(logs, {"t": t, "vx": 15 + 0 * t, "yaw_rate": t / 30, "ay": t / 2 / G}))


def test_an_offset_of_az_is_not_gravity_in_g(logs):
    drive = winding()
    assert not keys(store(logs, with_noise(drive) | {"az": 1 + 0.02 * drive["ax"]}))


def test_roll_that_follows_one_spin_is_not_the_steering(logs):
    drive = simulated("sine-with-dwell", car="race", mu=0.48, speed_kph=89)
    names = ("speed", "yaw", "yaw_rate", "road_wheel_angle", "roll")
    assert not keys(store(logs, with_noise(only(drive, *names))))


def test_the_straight_before_a_sudden_turn_is_not_stuck(logs):
    drive = simulated("sine-with-dwell", car="race", mu=0.92, speed_kph=85)
    assert not keys(store(logs, only(drive, "vx", "yaw", "ay")), "warning")


def test_a_roll_that_the_road_may_explain_is_not_blamed_on_ay(logs):
    drive = only(winding(), "ay")
    roll = 0.15 * np.sin(drive["t"] / 3)
    run = store(logs, drive | {"roll": roll, "roll_rate": np.gradient(roll, drive["t"])})
    assert keys(run, "error", "warning") == {"roll:mismatch"}
