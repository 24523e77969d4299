"""The path tells the true sign and unit of the channels that a mirror would leave consistent."""

import numpy as np
import pytest

import simlog
from support.drives import G, keys, store, winding

DEGREES = {name: {"unit": "deg"} for name in ("latitude", "longitude")}
METRES_PER_DEGREE = 111_200


def on_the_earth():
    drive = winding(hz=10)
    path = np.cumsum(drive["vx"] * np.exp(1j * drive["yaw"])) / 10 / METRES_PER_DEGREE
    kept = {name: drive[name] for name in ("t", "ay", "yaw_rate", "steering_wheel_angle")}
    place = {"latitude": 60 + path.imag, "longitude": 11 + 2 * path.real}
    return kept | place | {"speed": drive["vx"]}, drive["yaw"]


@pytest.mark.parametrize(
    "gains",
    [
        {"ay": -1, "yaw_rate": -1, "steering_wheel_angle": -1},
        {"ay": -1 / G},
        {"yaw_rate": -1},
        {"speed": 3.6},
        {"speed": 1 / 0.44704},
    ],
    ids=str,
)
def test_the_path_shows_and_fixes(logs, gains):
    drive, _ = on_the_earth()
    run = store(logs, drive | {n: drive[n] * gain for n, gain in gains.items()}, channels=DEGREES)
    assert {found.channel for found in simlog.fix_runs([run])} == gains.keys()
    for name in gains:
        np.testing.assert_allclose(run.channels([name])[name], drive[name], atol=1e-6)


@pytest.mark.parametrize("name", ["ay", "yaw_rate", "steering_wheel_angle"])
def test_the_path_alone_is_enough(logs, name):
    drive, _ = on_the_earth()
    alone = {key: drive[key] for key in ("t", *DEGREES)} | {name: -drive[name]}
    assert keys(store(logs, alone, channels=DEGREES)) == {f"{name}:sign"}


def test_the_path_tells_mph_from_kph(logs):
    drive, _ = on_the_earth()
    kph = DEGREES | {"speed": {"unit": "km/h"}}
    run = store(logs, drive | {"speed": drive["speed"] / 0.44704}, channels=kph)
    assert [found.mend for found in simlog.fix_runs([run])] == ['speed = { unit = "mph" }']


def test_a_compass_course_is_fixed_as_one(logs):
    drive, course = on_the_earth()
    run = store(logs, drive | {"course": (np.pi / 2 - course) % (2 * np.pi)}, channels=DEGREES)
    assert [found.mend for found in simlog.fix_runs([run])] == ["course = { compass = true }"]


@pytest.mark.parametrize("zero_deg", [0, 50, 130, 200])
def test_a_reversed_yaw_that_does_not_count_from_north_keeps_its_zero(logs, zero_deg):
    drive, yaw = on_the_earth()
    run = store(logs, drive | {"yaw": np.radians(zero_deg) - yaw}, channels=DEGREES)
    assert [found.mend for found in simlog.fix_runs([run])] == ["yaw = { sign = -1 }"]


def test_a_slow_late_receiver_still_shows_the_unit_of_ax(logs):
    drive = winding(seconds=300, hz=10)
    drive["vx"] = drive["vx"] + 0.4 * np.sin(2.2 * drive["t"])
    ax = np.gradient(drive["vx"], drive["t"])
    receiver = {"t": drive["t"][::10] + 1.2, "speed": drive["vx"][::10]}
    assert "ax:unit" in keys(store(logs, {"t": drive["t"], "ax": ax / G}, receiver))
