"""A fix is offered only where it is shown to work, and `--fix` applies it."""

import json

import numpy as np
import pytest

import simlog
from simlog.schemas.channels import ACCELERATIONS
from simlog.schemas.mapping import RATES, rotation
from support.drives import G, finding, keys, only, simulated, store, winding, with_noise

DEG = 180 / np.pi
WITH_GRAVITY = {name: {"gravity": True} for name in ACCELERATIONS}


def assert_reads(run, truth, names, atol=1e-6):
    read = run.channels(list(names))
    for name in names:
        np.testing.assert_allclose(read[name], truth[name], atol=atol)


def test_fix_applies_every_fix_and_says_what_it_changed(cli, logs):
    drive = winding()
    run = store(logs, drive | {"ay": -drive["ay"], "yaw": drive["yaw"] * DEG})
    assert "--fix" in cli("check", status=1).stdout
    printed = cli("check", "--fix").stdout
    assert f"fixed ay:sign in run {run.id}:\n      ay = {{ sign = -1 }}" in printed
    assert 'yaw = { unit = "deg" }' in printed
    assert_reads(simlog.open_run(run.id, logs), drive, ("ay", "yaw"))
    assert "fixed" not in cli("check", "--fix").stdout


def test_fix_keeps_json_clean_and_leaves_a_waived_error(cli, logs):
    drive = winding()
    run = store(logs, drive | {"ay": -drive["ay"], "ax": drive["ax"] / G})
    simlog.waive(run, ["ay:sign"])
    found = json.loads(cli("check", "--fix", "--json").stdout)
    assert [f["channel"] for f in found if f["severity"] == "error"] == ["ay"]
    assert_reads(simlog.open_run(run.id, logs), drive | {"ay": -drive["ay"]}, ("ax", "ay"))


def test_two_wrong_units_in_one_relation_are_fixed_together(logs):
    drive = winding()
    run = store(logs, drive | {"ay": drive["ay"] / G, "yaw_rate": drive["yaw_rate"] * DEG})
    assert {found.key for found in simlog.fix_runs([run])} == {"ay:unit", "yaw_rate:unit"}
    assert_reads(run, drive, ("ay", "yaw_rate"))


def test_a_range_alone_gives_no_fix(logs):
    drive = winding()
    run = store(
        logs, {"t": drive["t"], "steering_wheel_angle": drive["steering_wheel_angle"] * 900}
    )
    assert keys(run) and not any(found.mend for found in simlog.check_runs([run]))


def test_a_steering_command_may_overshoot_full_lock(logs):
    drive = only(winding(speed=5, ay=2), "vx", "yaw_rate")
    command = drive["yaw_rate"] / drive["vx"]
    run = store(logs, drive | {"steering_input": 1.6 * command / np.abs(command).max()})
    assert not keys(run, "error", "warning")


def test_no_fix_makes_speed_negative(logs):
    drive = winding()
    run = store(
        logs,
        only(drive, "yaw_rate") | {"speed": drive["vx"], "ax": -drive["ax"], "ay": -drive["ay"]},
    )
    simlog.fix_runs([run])
    assert_reads(run, {"speed": drive["vx"]}, ["speed"])


def test_no_field_is_converted_from_degrees_twice(logs):
    drive = only(winding(), "vx", "ay", "yaw_rate", "roll")
    run = store(logs, drive | {"roll": drive["roll"] * DEG**2}, channels={"roll": {"unit": "deg"}})
    assert not simlog.fix_runs([run])


def imu():
    drive = only(simulated(), "vx", *ACCELERATIONS, *RATES)
    return drive | {"az": drive["az"] + G}


@pytest.mark.parametrize("degrees", [(90, 0, 0), (0, 0, 90), (180, 0, 90), (10, 65, -130)])
def test_a_crooked_imu_is_turned_back(logs, degrees):
    drive, turned = imu() | only(simulated(), "x", "y"), {}
    for triple in (ACCELERATIONS, RATES):
        rows = rotation(*np.radians(degrees)).T @ [drive[name] for name in triple]
        turned |= dict(zip(triple, rows, strict=True))
    run = store(logs, drive | turned, channels=WITH_GRAVITY)
    assert finding(run, "ay:mounting").mend.startswith("[sensors.imu]")
    simlog.fix_runs([run])
    assert not keys(run, "error", "warning")
    assert_reads(run, drive, ACCELERATIONS, atol=0.35)
    assert_reads(run, drive, RATES, atol=0.02)


def test_no_rotation_is_offered_for_a_tilted_imu_with_a_reversed_axis(logs):
    drive = only(imu(), "vx", "yaw_rate", *ACCELERATIONS)
    rows = rotation(0, 1.1, 0).T @ [-drive["ax"], drive["ay"], drive["az"]]
    run = store(logs, drive | dict(zip(ACCELERATIONS, rows, strict=True)), channels=WITH_GRAVITY)
    assert finding(run, "az:mounting").fails and not finding(run, "az:mounting").mend


def test_an_imu_on_its_side_at_rest_is_an_error_with_no_fix(logs):
    noise = with_noise({"t": np.arange(3000) / 100} | dict.fromkeys(ACCELERATIONS, 0.0))
    run = store(logs, noise | {"ay": noise["ay"] + G}, channels=WITH_GRAVITY)
    assert keys(run) >= {"ay:mounting"} and not simlog.fix_runs([run])


@pytest.mark.parametrize("more", [(), ("ay", "yaw_rate"), ("x", "y")])
def test_a_twist_in_world_axes_is_turned_into_the_cars(logs, more):
    drive = only(simulated(), "vx", "vy", "yaw", *more)
    world = (drive["vx"] + 1j * drive["vy"]) * np.exp(1j * drive["yaw"])
    run = store(logs, drive | {"vx": world.real, "vy": world.imag})
    assert finding(run, "vx:axes").mend == 'vx = { axes = "world" }\nvy = { axes = "world" }'
    simlog.fix_runs([run])
    assert_reads(run, drive, ("vx", "vy"))


def with_position(drive):
    place = np.cumsum(drive["vx"] * np.exp(1j * drive["yaw"])) * drive["t"][1] / 6.371e6
    return {"latitude": 0.8 + place.imag, "longitude": 0.2 + place.real / np.cos(0.8)}


def test_a_car_in_reverse_gets_no_sensor_turned_round(logs):
    drive = winding(speed=-3, ay=0.8)
    drive |= {"speed": -drive["vx"], "az": G + 0 * drive["t"]}
    drive = with_noise(only(drive, "speed", "yaw_rate", *ACCELERATIONS))
    run = store(logs, drive, channels=WITH_GRAVITY)
    assert not keys(run) and not simlog.fix_runs([run])
    assert_reads(run, drive, ACCELERATIONS)


@pytest.mark.parametrize("degrees", [(70, 5, -80), (0, 0, 90), (0, 0, 0)])
def test_a_phone_that_negates_the_force_is_turned_back_and_not_mirrored(logs, degrees):
    true = winding(hz=20)
    true |= {"az": G + 0 * true["t"], "roll_rate": 0 * true["t"], "pitch_rate": 0 * true["t"]}
    drive = {"t": true["t"], "speed": true["vx"], **with_position(true)}
    for triple, sign in ((ACCELERATIONS, -1), (RATES, 1)):
        rows = sign * rotation(*np.radians(degrees)).T @ [true[name] for name in triple]
        drive |= dict(zip(triple, rows, strict=True))
    noise = np.random.default_rng(0).normal(size=(2, len(true["t"]))) / 1000
    drive |= {name: drive[name] + row for name, row in zip(RATES[:2], noise, strict=True)}
    run = store(logs, drive | {"az": drive["az"] + noise[0]}, channels=WITH_GRAVITY)
    simlog.fix_runs([run])
    assert_reads(run, true, ACCELERATIONS, atol=0.2)
    assert_reads(run, true, ["yaw_rate"], atol=0.01)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_mounting_that_may_mirror_the_drive_waits_to_be_confirmed(logs, sign):
    drive, turned = imu(), {}
    for triple, gain in ((ACCELERATIONS, sign), (RATES, 1)):
        rows = gain * rotation(*np.radians([70, 5, -80])).T @ [drive[name] for name in triple]
        turned |= dict(zip(triple, rows, strict=True))
    run = store(logs, drive | turned, channels=WITH_GRAVITY)
    found = finding(run, "ax:mounting")
    assert found.fails and "which way is left" in found.message and not simlog.fix_runs([run])
    simlog.fix_runs([run], confirm="ax:mounting")
    assert_reads(run, drive | {"ay": sign * drive["ay"]}, ACCELERATIONS, atol=0.35)


@pytest.mark.parametrize(("maneuver", "mu"), [("steady-circle", 0.82), ("step-steer", 0.95)])
def test_swapped_accelerations_in_one_turn_are_no_mounting(logs, maneuver, mu):
    drive = with_noise(simulated(maneuver, mu=mu, speed_kph=80))
    run = store(logs, drive | {"ax": drive["ay"], "ay": drive["ax"]})
    assert {found.key for found in simlog.fix_runs([run])} == {"ax:swap", "ay:swap"}
    assert_reads(run, drive, ACCELERATIONS)


@pytest.mark.parametrize("gain", [0.65, 1.5])
def test_a_scale_that_is_no_units_is_fixed(logs, gain):
    drive = with_noise(winding(speed=40))  # It brakes harder than a hill could account for.
    run = store(logs, drive | {"ax": gain * drive["ax"]})
    assert [found.key for found in simlog.fix_runs([run])] == ["ax:unit"]
    assert run.manifest.mapping.channels["ax"].scale == pytest.approx(1 / gain, rel=0.04)


@pytest.mark.parametrize("speed", [0.07, 0.5])
def test_a_slow_robots_twist_in_world_axes_is_found(logs, speed):
    drive = only(winding(speed=speed, ay=0.6 * speed), "vx", "yaw", "yaw_rate")
    world = drive["vx"] * np.exp(1j * drive["yaw"])
    run = store(logs, drive | {"vx": world.real, "vy": world.imag})
    assert {found.key for found in simlog.fix_runs([run])} == {"vx:axes", "vy:axes"}
    assert_reads(run, drive, ["vx"])


def test_a_waiver_of_two_signs_holds_when_they_are_named_a_mounting(logs):
    drive = only(imu(), "vx", "yaw_rate", *ACCELERATIONS)
    run = store(logs, drive | {"ax": -drive["ax"], "ay": -drive["ay"]}, channels=WITH_GRAVITY)
    assert finding(run, "ay:mounting").fails
    with run.edit() as manifest:
        manifest.waived = {"ax:sign": "", "ay:sign": ""}
    assert not any(found.fails for found in simlog.check_runs([run]))
    assert not simlog.fix_runs([run])


def test_a_shift_that_moves_a_faulty_end_out_of_a_short_run_is_no_fix(logs):
    t = np.arange(161) / 40
    vx = 12 - 0.85 * t
    yaw_rate = 0.85 * (1 - np.exp(-t / 0.15)) * (1 - 0.03 * t)
    ay = vx * yaw_rate
    drive = {"t": t, "vx": vx, "yaw_rate": yaw_rate, "roll": 0.006 * ay}
    run = store(logs, drive | {"ay": np.where(t > 3.5, ay / 9.81, ay)})
    found = [f for f in simlog.check_runs(run, logs) if f.severity != "note"]
    assert found and not any(f.mend for f in found)


def test_a_wrong_scale_shows_in_gentle_driving_that_no_hill_could_follow(logs):
    drive = only(winding(seconds=200), "vx", "ay", "yaw_rate")
    drive["vx"] = 18 + np.sin(0.9 * drive["t"])
    drive |= {"ay": drive["vx"] * drive["yaw_rate"], "ax": 1.5 * np.gradient(drive["vx"], 0.01)}
    simlog.fix_runs([run := store(logs, drive)])
    assert run.manifest.mapping.channels["ax"].scale == 0.67


def test_an_accelerometer_in_g_that_includes_gravity_is_fixed_whole(logs):
    drive = imu()
    run = store(logs, drive | {name: drive[name] / G for name in ACCELERATIONS})
    simlog.fix_runs([run])
    assert_reads(run, drive, ACCELERATIONS)
    assert run.manifest.mapping.with_gravity == [*ACCELERATIONS]


def test_a_faint_signal_of_roughly_the_right_shape_is_not_blown_up(logs):
    drive = only(winding(), "vx", "ay", "yaw", "yaw_rate", "steering_wheel_angle")
    faint = -(0.7 * drive["yaw_rate"] + 0.02 * np.sin(3 * drive["t"])) / DEG
    assert not simlog.fix_runs([store(logs, drive | {"yaw_rate": faint})])


def test_sideslip_in_degrees_is_blamed_and_not_the_channels_that_it_turns(logs):
    drive = only(simulated("steady-circle"), "speed", "sideslip", "ay", "yaw_rate")
    run = store(logs, drive | {"sideslip": drive["sideslip"] * DEG})
    assert keys(run, "error", "warning") == {"sideslip:unit"}


@pytest.mark.parametrize("name", ["vy", "roll"])
def test_a_fix_takes_along_no_channel_that_only_looks_reversed(logs, name):
    true = winding()
    vy = -1.2 * true["yaw_rate"] + 0.002 * true["vx"] * true["ay"]  # Behind the rear axle
    looks = {"vy": vy, "roll": -0.006 * true["ay"]}  # The road is banked.
    drive = only(true, "vx", "ay", "yaw_rate") | with_position(true) | {name: looks[name]}
    drive = with_noise(drive)
    if name == "roll":  # The body follows quick corrections, and the road does not.
        corrections = 0.3 * np.sin(5 * drive["t"])
        drive |= {"ay": drive["ay"] + corrections, "roll": drive["roll"] + 0.004 * corrections}
    assert keys(store(logs, drive), "error", "warning") == {f"{name}:sign"}
    run = store(logs, drive | {"ay": -drive["ay"]})
    assert [found.mend for found in simlog.fix_runs([run])] == ["ay = { sign = -1 }"]


@pytest.mark.parametrize("name", ["vy", "roll"])
def test_a_channel_that_may_look_reversed_decides_no_blame(logs, name):
    true = winding()
    vy = -1.2 * true["yaw_rate"] + 0.002 * true["vx"] * true["ay"]  # Behind the rear axle
    looks = {"vy": vy, "roll": -0.006 * true["ay"]}  # The road is banked.
    drive = with_noise(only(true, "vx", "ay", "yaw_rate") | {name: looks[name]})
    run = store(logs, drive | {"ay": -drive["ay"]})
    assert finding(run, "ay:sign").rivals == ["yaw_rate"]
    assert not simlog.fix_runs([run])


def test_a_broken_stream_is_named_and_the_other_source_offered(logs):
    drive = with_noise(simulated())
    velocity = (drive["vx"] + 1j * drive["vy"]) * np.exp(1j * drive["yaw"])
    broken = {"t": drive["t"], "vx": velocity.real, "vy": velocity.imag, "yaw": drive["yaw_rate"]}
    run = store(logs, broken, only(drive, "ax", "ay", "yaw_rate", "vx", "vy", "yaw"))
    assert keys(run) >= {"vx:source", "vy:source", "yaw:source"}
    assert not {key.partition(":")[0] for key in keys(run)} & {"ax", "ay", "yaw_rate"}
    assert not simlog.fix_runs([run])
    simlog.fix_runs([run], confirm="vx:source")
    assert_reads(run, drive, ("vx", "vy", "yaw"))
    assert not keys(run)


def test_a_wrong_sign_is_fixed_in_place_although_another_source_is_right(logs):
    drive = only(with_noise(winding()), "ax", "ay", "yaw_rate", "vx", "steering_wheel_angle")
    run = store(logs, {"t": drive["t"], "ay": -drive["ay"]}, drive)
    assert [found.mend for found in simlog.fix_runs([run])] == ["ay = { sign = -1 }"]


@pytest.mark.parametrize("scaled", [("vx",), ("vx", "vy")])
def test_a_unit_is_not_fixed_if_the_run_does_not_show_whether_vy_shares_it(logs, scaled):
    drive = only(with_noise(simulated()), "ax", "vx", "vy")
    run = store(logs, drive | {name: 3.6 * drive[name] for name in scaled})
    found = finding(run, "vx:unit")
    assert found.fails and not found.mend and 'vx = { unit = "km/h" }' in found.unsure_mend


def test_a_mirrored_path_is_not_blamed_on_the_roll(logs):
    drive = only(simulated(), "vx", "x", "y", "roll")
    run = store(logs, drive | {"y": -drive["y"]})
    assert "y" in finding(run, "roll:sign").rivals and not simlog.fix_runs([run])


def test_swapped_accelerations_are_not_turned_where_nothing_shows_left(logs):
    drive = only(with_noise(winding()), "ax", "ay", "vx")
    run = store(logs, drive | {"ax": drive["ay"], "ay": drive["ax"]})
    assert keys(run, "error", "warning")
    assert all(found.code == "swap" for found in simlog.fix_runs([run]))


def test_vy_in_kilometres_an_hour_is_named(logs):
    drive = only(with_noise(simulated()), "ay", "vx", "vy", "yaw_rate")
    assert "vy:unit" in keys(store(logs, drive | {"vy": 3.6 * drive["vy"]}), "error", "warning")


def test_an_ay_that_is_far_beyond_any_car_is_an_error_with_no_witness(logs):
    drive = only(winding(ay=12), "ay")
    assert keys(store(logs, drive | {"ay": 130 * drive["ay"] / abs(drive["ay"]).max()}))


def test_a_yaw_rate_that_changes_its_unit_is_not_swapped_with_ay(logs):
    drive = only(with_noise(winding(speed=8, ay=3)), "ay", "vx", "yaw_rate", "steering_wheel_angle")
    late = drive["t"] > 0.66 * drive["t"][-1]
    run = store(logs, drive | {"yaw_rate": np.where(late, DEG, 1) * drive["yaw_rate"]})
    assert finding(run, "yaw_rate:unit").masks and not simlog.fix_runs([run])
