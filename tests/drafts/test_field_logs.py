"""Each real log reaches a right dataset with no line typed: a draft is confirmed, a fix applied."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.ndimage import gaussian_filter1d

import simlog

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in divide")  # A car that stands
RATE = 20
G = 9.80665


@pytest.fixture
def dataset_of(field_logs, cli, tmp_path):
    def dataset(name, dbc=None, confirm=()):
        more = ["--dbc", field_logs / dbc] if dbc else []
        (run,) = json.loads(cli("import", field_logs / name, *more, "--json").stdout)
        if "draft" in run:
            cli("map", run["id"], run["draft"])
        cli("check", "--fix", *(f"--confirm={key}" for key in confirm))
        cli("build-dataset", "--out", "dataset")
        built = simlog.open_dataset(tmp_path / "dataset")
        return Drive(pl.concat(map(built.read, ("train", "validation", "test"))).sort("t_ns"))

    return dataset


class Drive:
    """A dataset's rows, smoothed over about a second, and null near each gap."""

    def __init__(self, rows):
        self.rows, times = rows, rows["t_ns"].to_numpy()
        self.edges = np.diff(times, prepend=0) != 10**9 // RATE
        self.edges[[0, -1]] = True

    def smooth(self, values):
        return gaussian_filter1d(np.where(self.edges, np.nan, values), 0.4 * RATE, truncate=3)

    def __getitem__(self, name):
        return self.smooth(self.rows[name].to_numpy())

    def rate(self, values):
        return np.gradient(values) * RATE

    @property
    def travel(self):
        return self.rate(self["x"]) + 1j * self.rate(self["y"])

    @property
    def turn(self):
        """The rate at which the path bends to the left."""
        travel = self.travel
        return np.where(
            abs(travel) > 0.5 * np.nanmedian(abs(travel)), (self.rate(travel) / travel).imag, np.nan
        )

    def peak(self, name):
        return self.rows[name].max()


def slope(y, x):
    known = np.isfinite(x + y)
    assert known.sum() > RATE
    return np.polyfit(x[known], y[known], 1)[0]


def ratio(y, x):
    known = np.isfinite(x + y)
    assert known.sum() > RATE / 2
    return y[known] @ x[known] / (x[known] @ x[known])


def near(value, share=0.2):
    return pytest.approx(value, rel=share)


@pytest.mark.parametrize(
    ("name", "top_speed", "channels"),
    [
        ("aim_kart.csv", 76.7944 / 3.6, ["ax", "ay", "yaw_rate"]),
        ("racechrono_kart.vbo", 68.995 / 3.6, ["ax", "ay", "yaw_rate"]),
        ("racechrono_lap.csv", 45.078, ["ax", "ay"]),
        ("trackaddict_goodwood.csv", 78.7 * 0.44704, ["ax", "ay"]),
    ],
)
def test_a_track_loggers_dataset_follows_its_path(name, top_speed, channels, dataset_of):
    drive = dataset_of(f"loggers/{name}")
    speed = abs(drive.travel)
    assert drive.peak("speed") == near(top_speed, 0.02)
    assert ratio(drive["speed"], speed) == near(1, 0.05)
    truths = {"ax": drive.rate(speed), "ay": speed * drive.turn, "yaw_rate": drive.turn}
    assert [name for name in truths if name in drive.rows.columns] == channels
    for channel in channels:
        assert ratio(drive[channel], truths[channel]) == near(1, 0.25), channel
    course = np.unwrap(drive.rows["course"].to_numpy())
    assert np.nanmedian(np.cos(drive.smooth(course) - np.angle(drive.travel))) > 0.99


def test_motecs_steering_turns_the_car_its_own_way(dataset_of):
    drive = dataset_of("loggers/motec_calder.ld")
    assert ratio(drive["ay"], drive["speed"] * drive["yaw_rate"]) == near(1)
    assert slope(drive["ax"], drive.rate(drive["speed"])) == near(1)
    wheelbase = ratio(drive["road_wheel_angle"] * drive["speed"], drive["yaw_rate"])
    assert 2 < wheelbase < 10  # Understeer lengthens it.


def test_candump_gets_its_signs_although_the_car_first_reverses(dataset_of, logs):
    drive = dataset_of("can/candump.log", "can/candump.dbc")
    speed = np.where(drive["speed"] > 4, drive["speed"], np.nan)
    assert drive.peak("speed") == near(18.87, 0.02)
    assert slope(drive["ay"], speed * drive["yaw_rate"]) == near(1, 0.3)
    assert 0.8 < slope(drive["ax"], drive.rate(speed)) < 1.2  # The DBC's own scale is corrected.
    steering_ratio = slope(drive["steering_wheel_angle"], 2.6 * drive["yaw_rate"] / speed)
    assert 10 < steering_ratio < 20
    # Full lock comes in reverse, which the dataset leaves out.
    steering = simlog.open_run("last", logs).channels()["steering_wheel_angle"]
    assert steering.max() == near(np.radians(457.3), 0.02)


def test_canedge_keeps_its_stated_units_on_a_cambered_road(dataset_of):
    drive = dataset_of("can/canedge.MF4", "can/canedge.dbc")
    assert drive.peak("speed") == near(7.449, 0.02)
    assert 1 < drive.peak("ay") < 2.8
    assert np.nanmean(drive["az"]) == near(G, 0.05)
    assert ratio(drive["speed"], abs(drive.travel)) == near(1, 0.1)
    yaw = drive.smooth(np.unwrap(drive.rows["yaw"].to_numpy()))
    assert slope(drive["yaw_rate"], drive.rate(yaw)) == near(1)
    moving = drive["speed"] > 2
    assert np.nanmedian(np.cos(yaw - np.angle(drive.travel))[moving]) > 0.98
    assert slope(drive["ay"] - G * drive["roll"], drive["speed"] * drive["yaw_rate"]) == near(
        1, 0.4
    )


@pytest.mark.parametrize(
    ("name", "mean_yaw_rate"),
    [("RAMP_STEER_L", 16458.377 / 27999), ("SINE_STEER_IS", None), ("STEP_STEER", 1690.924 / 3999)],
)
def test_p1s_columns_are_found_to_be_in_si(name, mean_yaw_rate, dataset_of):
    late = ["vy:delay", "ay:delay"] if name == "STEP_STEER" else []
    drive = dataset_of(f"matlab/{name}.mat", confirm=late)
    if mean_yaw_rate:
        assert drive.rows["yaw_rate"].mean() == near(mean_yaw_rate, 0.1)
    assert ratio(drive["vx"], abs(drive.travel)) == near(1, 0.05)
    assert ratio(drive["yaw_rate"], drive.turn) == near(1)
    assert ratio(drive["ay"], drive["vx"] * drive["yaw_rate"]) == near(1, 0.35)  # It lags.
    assert ratio(drive["sideslip"], drive["vy"] / drive["vx"]) == near(1, 0.3)
    assert 2.3 < ratio(drive["road_wheel_angle"] * drive["vx"], drive["yaw_rate"]) < 4
    assert 0.27 < ratio(drive["vx"], drive["wheel_speed_rl"]) < 0.35


def test_an_imu_on_its_side_is_turned_upright(dataset_of):
    drive = dataset_of("ros/imu_on_its_side.bag")
    assert np.nanmean([drive["ax"], drive["ay"], drive["az"]], axis=1) == pytest.approx(
        [0, 0, G], abs=0.6
    )
    by_the_wheels = drive.rate(drive.smooth(np.unwrap(drive.rows["yaw"])))
    assert slope(drive["yaw_rate"], by_the_wheels) == near(1)


def test_a_level_robot_keeps_its_imu_as_it_is(dataset_of, logs):
    drive = dataset_of("ros/level_robot.mcap")
    assert np.nanmean([drive["ax"], drive["ay"], drive["az"]], axis=1) == pytest.approx(
        [0, 0, G], abs=0.6
    )
    assert slope(drive["yaw_rate"], drive.rate(drive.smooth(np.unwrap(drive.rows["yaw"])))) == near(
        1
    )
    assert not simlog.open_run("last", logs).manifest.mapping.sensors
