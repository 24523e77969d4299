"""A draft's lines are right where they are on, and say so where simlog cannot tell."""

import json
import re

import numpy as np
import pytest
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.io import savemat
from scipy.spatial.transform import Rotation

import simlog
from simlog.logger.importers.drafts import proposing, sample
from support.bags import START_NS, cdr, write_mcap
from support.drives import winding, with_noise
from support.tables import write_csv

G = 9.80665


def drive(seed=0, **keys):
    """A winding drive at 20 Hz, with its path."""
    true = winding(seed, hz=20, **keys)
    place = np.cumsum(true["vx"] * np.exp(1j * true["yaw"])) / 20
    true |= {"x": place.real, "y": place.imag, "latitude": 48 + np.degrees(place.imag / 6.371e6)}
    return true | {"longitude": 11 + np.degrees(place.real / 6.371e6 / np.cos(np.radians(48)))}


@pytest.fixture
def confirmed(tmp_path, logs):
    def confirm(columns, unsure=False):
        (result,) = (
            simlog.import_paths(write_csv(tmp_path / "a.csv", columns), logs).check().imported
        )
        result.run.update(mapping=simlog.read_draft(result.draft) if unsure else result.draft)
        return result.run.channels(), result.draft.read_text()

    return confirm


def assert_equal(found, true, *names, **renamed):
    for name, truth in (dict(zip(names, names, strict=True)) | renamed).items():
        error = found[name].to_numpy() - true[truth]
        assert np.sqrt(np.nanmean(error**2)) < 0.05 * np.sqrt(np.mean(true[truth] ** 2)), name


def line(text, name):
    return re.search(rf"(?m)^(# )?{name} = .*", text)[0]


@pytest.mark.parametrize("seed", range(12))
def test_the_path_settles_any_mix_of_units_and_signs(seed, confirmed):
    random, true = np.random.default_rng(seed), drive(seed)
    noisy, columns = with_noise(true, seed), {"t": true["t"] * random.choice([1, 1000])}
    g, angle = random.choice([1, 1 / G]), random.choice([1, np.degrees(1)])
    columns |= {"lat": true["latitude"], "lon": true["longitude"]}
    columns["Speed"] = noisy["vx"] * random.choice([1, 3.6, 1 / 0.44704])
    gains = {"LongAcc": ("ax", g), "LatAcc": ("ay", g), "YawRate": ("yaw_rate", angle)}
    for column, (name, gain) in (gains | {"SWA": ("steering_wheel_angle", angle)}).items():
        columns[column] = noisy[name] * gain * random.choice([1, -1])
    found, text = confirmed(columns)
    assert set(np.diff(found["t_ns"])) == {50_000_000}
    assert_equal(found, noisy, "ax", "ay", "yaw_rate", "steering_wheel_angle", speed="vx")
    assert "untested" not in text


def test_a_live_column_wins_over_a_twin_of_zeros(confirmed):
    true = drive()
    found, text = confirmed(
        {"t": true["t"], "ay [g]": 0 * true["t"], "latacc-calc [g]": true["ay"] / G}
    )
    assert_equal(found, true, "ay")
    assert 'Also: "ay [g]"' in line(text, "ay")


def test_the_column_that_obeys_physics_wins_over_a_plainer_name(confirmed):
    true = drive()
    columns = {"t": true["t"], "ay [m/s^2]": true["ay"], "yaw_rate [rad/s]": true["yaw_rate"]}
    found, _ = confirmed(
        columns | {"speed [m/s]": drive(1)["ay"] ** 2, "Drive Speed [m/s]": true["vx"]}
    )
    assert_equal(found, true, speed="vx")


@pytest.mark.parametrize(("ratio", "name"), [(1, "steering_wheel_angle"), (16, "road_wheel_angle")])
def test_the_turn_tells_which_steering_angle_a_column_is(ratio, name, confirmed):
    true = drive()
    true[name] = true["steering_wheel_angle"] / ratio
    columns = {"t": true["t"], "v [m/s]": true["vx"], "yaw_rate [rad/s]": true["yaw_rate"]}
    found, _ = confirmed(columns | {"Steering Angle [deg]": np.degrees(true[name])})
    assert_equal(found, true, name)
    assert len(found.columns) == 5


def test_a_unit_that_nothing_settles_is_off_until_it_is_confirmed(confirmed, cli, logs):
    true = drive()
    found, text = confirmed({"t": true["t"], "Speed": true["vx"] * 5, "ay [m/s^2]": true["ay"]})
    assert "speed" not in found.columns
    assert re.fullmatch(r'# speed = .*"km/h".*# Unsure: .*unit\.', line(text, "speed"))
    assert "Sign untested" in line(text, "ay")
    (draft,) = logs.glob("*.toml")
    assert "speed" in json.loads(cli("map", "last", draft, "--all", "--json").stdout)["channels"]


def test_two_channels_that_disagree_with_no_third_are_both_unsure(confirmed):
    true = drive()
    columns = {"t": true["t"], "v [m/s]": true["vx"], "yaw_rate [rad/s]": true["yaw_rate"]}
    found, text = confirmed(columns | {"ay [m/s^2]": -true["ay"]})
    assert found.columns == ["t_ns", "episode", "speed"]
    assert all("Unsure: its sign" in line(text, name) for name in ("ay", "yaw_rate"))


def test_all_takes_neither_a_contradicted_line_nor_an_example(confirmed):
    true = drive()
    columns = {"t": true["t"], "v [m/s]": true["vx"], "ax [m/s^2]": drive(1)["ay"]}
    found, text = confirmed(columns | {"WS_FL [km/h]": true["vx"] * 3.6}, unsure=True)
    assert found.columns == ["t_ns", "episode", "speed"]
    assert "Contradicted" in line(text, "ax")
    assert "Needs: the wheel's radius" in line(text, "wheel_speed_fl")


def test_all_leaves_a_line_off_that_the_user_switched_off(tmp_path):
    (path := tmp_path / "draft.toml").write_bytes(
        b'\xef\xbb\xbf[channels]\r\n# ax = { from = "a" }  # Sign untested: no.\r\n'
        b'#ay={ from = "b" } #Unsure: its sign is a guess.\r\n'
    )
    assert list(simlog.read_draft(path).channels) == ["ay"]


def test_a_phone_in_a_holder_gets_its_mounting(confirmed):
    true = drive()
    true |= {"az": np.full_like(true["t"], G)}
    turned = Rotation.from_euler("xyz", [70, 10, 100], degrees=True).inv()
    force = turned.apply(np.transpose([true["ax"], true["ay"], true["az"]])) / G
    rates = turned.apply(np.outer(true["yaw_rate"], [0, 0, 1]))
    columns = {
        "t": true["t"],
        "lat": true["latitude"],
        "lon": true["longitude"],
        "speed": true["vx"],
    }
    for at, axis in enumerate("xyz"):
        columns |= {f"acc_{axis}": force[:, at], f"gyro_{axis}": rates[:, at]}
    found, text = confirmed(columns)
    assert "orientation_deg" in line(text, "sensors.imu")
    assert_equal(found, true, "ax", "ay", "az", "yaw_rate")


def test_numbered_columns_and_lists_are_tried_as_x_y_and_z(confirmed):
    true = drive()
    columns = {
        "t": true["t"],
        "v [m/s]": true["vx"],
        "gyro": [f'"[0, 0, {r}]"' for r in true["yaw_rate"]],
    }
    found, _ = confirmed(
        columns | {"acc_1": true["ax"], "acc_2": true["ay"], "acc_3": 0 * true["t"] + G}
    )
    assert_equal(found, true, "ax", "ay", "yaw_rate")


def test_a_velocity_in_world_axes_is_turned(confirmed):
    true = drive()
    yaw = true["yaw"] + 2
    columns = {"t": true["t"], "yaw [rad]": yaw, "yaw_rate [rad/s]": true["yaw_rate"]}
    found, _ = confirmed(
        columns | {"vx [m/s]": true["vx"] * np.cos(yaw), "vy [m/s]": true["vx"] * np.sin(yaw)}
    )
    assert_equal(found, true, "vx")
    assert found["vy"].abs().max() < 1e-6


def test_the_rate_of_a_table_with_no_time_is_only_proposed(confirmed):
    true = winding(hz=50)
    columns = {"vx_mps": true["vx"], "ax_mps2": true["ax"]}
    with pytest.raises(simlog.SimlogError, match="time"):
        confirmed(columns)
    found, _ = confirmed(columns, unsure=True)
    assert set(np.diff(found["t_ns"])) == {20_000_000}


def test_a_series_with_its_own_time_column_keeps_it(confirmed):
    true, rows = drive(), 1800

    def padded(values):
        return [*values[::4].tolist(), *[""] * (rows - rows // 4)]

    columns = {"t_imu": true["t"], "ax [m/s^2]": true["ax"]}
    found, _ = confirmed(columns | {"t_gps": padded(true["t"]), "speed [m/s]": padded(true["vx"])})
    assert_equal(found, true, "ax", speed="vx")


def test_a_bags_own_types_are_drafted_beside_its_standard_ones(tmp_path, logs):
    definition = "float64 speed_kph\nfloat64 steering_wheel_angle\nfloat64 target_speed\n"
    store, true, messages = get_typestore(Stores.ROS2_HUMBLE), drive(seconds=40), []
    store.register(get_types_from_msg(definition, "car_msgs/msg/State"))
    for row, t in enumerate(true["t"]):
        state = {"speed_kph": true["vx"][row] * 3.6, "target_speed": 20.0 + t}
        state["steering_wheel_angle"] = -np.degrees(true["steering_wheel_angle"][row])
        imu = {"angular_velocity__z": true["yaw_rate"][row], "linear_acceleration__z": G}
        imu |= {f"linear_acceleration__{axis}": true[f"a{axis}"][row] for axis in "xy"}
        for topic, kind, values in (
            ("/car/state", "car_msgs/msg/State", state),
            ("/imu", "sensor_msgs/msg/Imu", imu),
        ):
            messages.append((topic, kind, START_NS + round(t * 1e9), cdr(kind, store, **values)))
    bag = write_mcap(tmp_path / "a.mcap", messages, {"car_msgs/msg/State": definition})
    (result,) = simlog.import_paths(bag, logs).check().imported
    assert "speed" not in result.run.manifest.mapping.channels
    result.run.update(mapping=result.draft)
    assert_equal(result.run.channels(), true, "ay", "steering_wheel_angle", speed="vx")


def test_one_layout_is_drafted_once_and_from_a_bounded_sample(tmp_path, logs, monkeypatch):
    sizes, sample_of = [], sample.sample_of

    def measured(*arguments):
        sizes.append((part := sample_of(*arguments)).info("table").rows)
        return part

    monkeypatch.setattr(sample, "MAX_ROWS", 1000)
    monkeypatch.setattr(proposing, "sample_of", measured)
    for seed in range(3):
        true = drive(seed)
        write_csv(
            tmp_path / f"{seed}.csv", {"t": true["t"], "v": true["vx"] * 3.6, "ax": true["ax"]}
        )
    (draft,) = {result.draft for result in simlog.import_paths(tmp_path, logs).check().imported}
    assert sizes == [1000]
    assert line(draft.read_text(), "speed") == 'speed = { from = "v", unit = "km/h" }'


def test_a_car_in_reverse_has_no_sign_turned_round(confirmed):
    true = drive(speed=-3, ay=0.8)
    names = ("t", "latitude", "longitude", "ax", "ay", "yaw_rate", "steering_wheel_angle")
    found, text = confirmed({name: true[name] for name in names} | {"speed": -true["vx"]})
    assert {"ax", "ay", "steering_wheel_angle"}.isdisjoint(found.columns)
    assert "may be in reverse" in line(text, "ay")
    assert_equal(found, true, "yaw_rate")


def test_the_northward_velocity_of_a_drive_to_and_fro_is_not_its_speed(confirmed):
    t = np.arange(4000) / 10
    velocity = 16 * np.exp(1j * (0.2 + np.pi / 2 * (1 + np.tanh(20 * np.sin(t / 20)))))
    place = np.cumsum(velocity) / 10 / 111_195
    columns = {"t": t, "lat": 48 + place.real, "lon": 11 + place.imag / np.cos(np.radians(48))}
    found, _ = confirmed(
        columns | {"vel(1)": velocity.real, "vel(2)": velocity.imag, "vel(3)": np.sin(t) / 100}
    )
    np.testing.assert_allclose(found["speed"], 16, atol=0.01)


def test_a_guessed_unit_confirms_no_other_column(confirmed):
    t = np.arange(4000) / 100
    turning = np.clip(0.4 + np.sin(0.75 * t), 0, 1)
    vx, r = 12 - 6.5 * turning, 0.65 * turning
    columns = {"t": t, "Ux": vx, "Uy": 1.3 * r, "LR_w": vx, "RR_w": vx + 0.8 * r, "r": r}
    # The error of heading has the yaw rate's shape, and fits a speed that is read as km/h.
    columns |= {"dpsi": -r / 4, "delta": 2.7 * r / vx, "throttle [%]": 60 - 50 * turning}
    _, text = confirmed(columns)
    assert not re.search(r'(?m)^\w+ = .*from = "(dpsi|LR_w)"', text)
    assert not re.search(r'(?m)^vx = .*"km/h"', text)


def test_columns_in_an_unknown_language_are_found_by_their_values(confirmed):
    true = drive()
    noisy, columns = with_noise(true, 0), {"t": true["t"], "lat": true["latitude"]}
    columns |= {"lon": true["longitude"], "cyflymder": noisy["vx"] * 3.6, "tanwydd": drive(1)["ay"]}
    columns |= {"ochrol": -noisy["ay"] / G, "troi": np.degrees(noisy["yaw_rate"])}
    found, text = confirmed(columns)
    assert_equal(found, noisy, "ay", "yaw_rate", speed="vx")
    assert '"tanwydd"' not in text.partition("# The other")[0]


def test_a_table_with_no_header_is_proposed_and_not_switched_on(tmp_path, logs):
    true = drive()
    heading = (90 - np.degrees(true["yaw"])) % 360
    rows = [true["t"], true["latitude"], true["longitude"], heading, true["vx"] * 3.6]
    np.savetxt(tmp_path / "a.txt", np.transpose(rows), "%.8f")
    (result,) = simlog.import_paths(tmp_path / "a.txt", logs).check().imported
    assert line(result.draft.read_text(), "latitude").startswith("# ")
    result.run.update(mapping=simlog.read_draft(result.draft))
    found = result.run.channels()
    assert set(np.diff(found["t_ns"])) == {50_000_000}
    assert_equal(found, true, speed="vx")
    assert np.cos(found["course"].to_numpy() - true["yaw"]).min() > 0.999


def test_a_plane_does_not_show_which_way_is_left(confirmed):
    true = drive()
    columns = {name: true[name] for name in ("t", "x", "y", "vx")}
    _, text = confirmed(columns | {"heading": np.degrees(true["yaw"]), "r": true["yaw_rate"]})
    assert all("Sign untested" in line(text, name) for name in ("y", "course", "yaw_rate"))
    assert {*re.findall(r"\w+", text.partition("signs of:")[2])} == {"y", "course", "yaw_rate"}


def test_an_angle_takes_the_unit_of_the_loggers_other_angles(confirmed):
    true = drive()
    columns = {"t": true["t"], "yaw_rate [deg/s]": np.degrees(true["yaw_rate"])}
    found, _ = confirmed(columns | {"pitch": np.sin(true["t"])})
    assert found["pitch"].max() == pytest.approx(np.radians(1), rel=0.01)


def game_log(true, side):
    """With y up, z along the car, and x to its left (1) or right (-1)."""
    zeros = np.sin(true["t"]) / 100
    vectors = {
        "Position": (side * true["y"], zeros, true["x"]),
        "Velocity": (zeros, zeros, true["vx"]),
        "Acceleration": (side * true["ay"], zeros, true["ax"]),
        "AngularVelocity": (zeros, side * true["yaw_rate"], zeros),
    }
    return {"t": true["t"]} | {
        name + axis: values
        for name, parts in vectors.items()
        for axis, values in zip("XYZ", parts, strict=True)
    }


def test_a_games_log_with_y_up_has_no_side_switched_on(confirmed):
    true = drive()
    found, text = confirmed(game_log(true, -1))
    assert_equal(found, true, "ax", "vx")
    assert {"ay", "yaw_rate", "y"}.isdisjoint(found.columns)
    assert re.match(r'# ay = .*"AccelerationX".*Unsure', line(text, "ay"))


@pytest.mark.parametrize("side", [1, -1])
def test_left_and_right_wheels_outweigh_a_games_axes(side, confirmed):
    true = drive(speed=9, ay=2.5)
    wheels = {
        f"wheel_speed_{place} [rad/s]": (true["vx"] + arm * true["yaw_rate"]) / 0.3
        for place, arm in {"fl": -0.8, "fr": 0.8, "rl": -0.8, "rr": 0.8}.items()
    }
    found, text = confirmed(game_log(true, side) | wheels)
    assert_equal(found, true, "ay", "yaw_rate")
    assert '"wheel_speed_fl' in line(text, "wheel_speed_fl").partition("#")[0]


def test_carlas_log_is_proposed_as_counting_to_the_right(confirmed):
    true = drive()
    columns = {name: true[name] for name in ("t", "x", "vx")}
    columns |= {name: -true[name] for name in ("y", "yaw", "yaw_rate")}
    columns |= {"steer": -true["steering_wheel_angle"] / 8, "hand_brake": 0 * true["t"]}
    found, text = confirmed(columns, unsure=True)
    assert_equal(found, true, "y", "yaw_rate")
    assert all("Unsure" in line(text, name) for name in ("y", "yaw", "yaw_rate"))


def test_beside_a_compass_heading_the_pitch_is_not_taken_on_trust(confirmed):
    true = drive()
    columns = {name: true[name] for name in ("t", "latitude", "longitude")}
    columns |= {"yaw [deg]": (90 - np.degrees(true["yaw"])) % 360, "pitch [deg]": np.sin(true["t"])}
    _, text = confirmed(columns | {"Velocity down [m/s]": np.cos(true["t"]) / 10})
    assert all(re.match(r"# .*sign = -1.*Unsure", line(text, name)) for name in ("pitch", "vz"))


def test_a_path_in_a_table_with_no_header_is_found_by_its_speed(tmp_path, logs):
    true = drive()
    rows = [true[name] for name in ("t", "ax", "x", "y", "yaw_rate", "vx")]
    np.savetxt(tmp_path / "a.txt", np.transpose(rows), "%.5f")
    (result,) = simlog.import_paths(tmp_path / "a.txt", logs).check().imported
    result.run.update(mapping=simlog.read_draft(result.draft))
    assert_equal(result.run.channels(), true, "x", "y", "ax", "yaw_rate", speed="vx")


@pytest.mark.parametrize(
    "columns",
    [
        lambda t: {"stamp.secs": 1_600_000_000 + t // 1000, "stamp.nsecs": t % 1000 * 10**6},
        lambda t: {"nanosec": t % 1000 * 10**6, "sec": t // 1000},
        lambda t: {"Hour": 0 * t + 9, "Minute": t // 60_000, "Second": t % 60_000 / 1000},
        lambda t: {"UTC": 90_000 + t // 60_000 * 100 + t % 60_000 / 1000},
        lambda t: {
            "stamp": [
                f"2023_11_08_09_{n // 60_000:02}_{n // 1000 % 60:02}_{n % 1000:03}" for n in t
            ]
        },
    ],
    ids=["ros 1", "ros 2", "parts", "packed", "file name"],
)
def test_a_time_that_is_written_in_parts_is_put_together(columns, confirmed):
    t = np.arange(50_000, 70_000, 50)
    found, _ = confirmed(columns(t) | {"speed [m/s]": t / 5000})
    assert set(np.diff(found["t_ns"])) == {50_000_000}


def test_a_clock_that_stands_still_for_a_while_is_not_the_time(confirmed):
    t = np.arange(200.0)
    columns = {"Time": t, "Time_Race_s": (t - 50).clip(0), "speed [m/s]": 5 + np.sin(t / 9)}
    assert '"Time"' in line(confirmed(columns, unsure=True)[1], "time")


@pytest.mark.parametrize("sideways", [False, True])
def test_an_x_axis_that_follows_the_turns_is_no_ax_although_no_speed_shows_it(confirmed, sideways):
    true = with_noise(drive())
    x, y = (true["ay"], true["ax"]) if sideways else (true["ax"], true["ay"])
    columns = {"t": true["t"], "Yaw [rad]": true["yaw"], "G-Force(X)": x / G, "G-Force(Y)": y / G}
    found, _ = confirmed(columns, unsure=True)
    assert_equal(found, true, *{"ax", "ay"}.intersection(found.columns))
    assert sideways or {"ax", "ay"} <= set(found.columns)


def test_a_stream_with_no_time_does_not_keep_a_draft_from_loading(tmp_path, logs):
    true = drive()
    signals = {"t": true["t"], "speed_kph": true["vx"] * 3.6}
    savemat(tmp_path / "a.mat", {"car": signals, "road": {"roll_deg": np.sin(np.arange(500) / 50)}})
    (result,) = simlog.import_paths(tmp_path / "a.mat", logs).check().imported
    assert "Needs" in line(result.draft.read_text(), "roll")
    result.run.update(mapping=result.draft)
    assert list(result.run.manifest.mapping.channels) == ["speed"]
