"""The findings on files from the field, whose faults are known."""

import numpy as np
import pytest

import simlog
from support.drives import finding, keys, store

P1 = {
    "time": {"from": "time", "unit": "s"},
    "channels": {
        **{name: name for name in ("yaw", "yaw_rate", "roll", "roll_rate")},
        "vx": "long_vel",
        "vy": "lat_vel",
        "sideslip": "body_slip",
        "x": "x_pos",
        "y": "y_pos",
        "ax": "axG",
        "ay": "ayG",
        "steering_wheel_angle": "delta_HW",
    },
}
SUBARU = {"speed": "SPEED", "steering_wheel_angle": "STEER_ANGLE", "yaw_rate": "GYRO_YAW"}
SUBARU |= {"ax": "ACCEL_LONG", "ay": "ACCEL_LAT"}
CANEDGE = {f"a{axis}": f"Acceleration{axis.upper()}" for axis in "xyz"}
CANEDGE |= {"speed": "Speed", "yaw_rate": "AngularRateZ", "roll": "Roll"}


@pytest.fixture
def load(samples, logs):
    def imported(file, mapping=None):
        path = samples.with_name("field-logs") / file
        dbc = [path.with_suffix(".dbc")] if file.startswith("can/") else []
        return simlog.import_paths([path], logs, mapping, dbc=dbc).check().imported[0].run

    return imported


def masked_s(run):
    found = [f for f in simlog.check_runs([run]) if f.code != "derived"]
    return sum(last - first for f in found for _, first, last in f.spans) / 1e9


@pytest.mark.parametrize(
    ("file", "faulty_s"),
    [
        ("loggers/aim_kart.csv", 0.01),  # Its heading is interpolated across the wrap.
        ("loggers/racechrono_kart.vbo", 0),
        ("loggers/racechrono_lap.csv", 0),
        ("loggers/trackaddict_goodwood.csv", 3 * 31),  # Before the phone is in its holder
        ("loggers/motec_calder.ld", 3.5),  # Its speed holds at 4 m/s while the car brakes to rest.
        ("ros/level_robot.mcap", 0),
    ],
)
def test_correct_logs_have_no_error_and_lose_no_good_data(load, file, faulty_s):
    run = load(file)
    assert not keys(run) and masked_s(run) <= faulty_s


def test_a_level_robot_gets_no_warning(load):
    assert not keys(load("ros/level_robot.mcap"), "warning")


def test_a_mirrored_track_logger_is_fixed_by_its_path(load):
    run = load("loggers/aim_kart.csv", {"channels": {"ay": {"sign": 1}, "yaw_rate": {"sign": 1}}})
    assert {found.key for found in simlog.fix_runs([run])} == {"ay:sign", "yaw_rate:sign"}


def test_reversed_steering_of_road_wheel_size(load):
    entries = {"steering_wheel_angle": "Steered Angle", "road_wheel_angle": False}
    run = load("loggers/motec_calder.ld", {"channels": entries})
    assert keys(run) == {"steering_wheel_angle:sign"}
    assert finding(run, "steering_wheel_angle:sign").mend == "steering_wheel_angle = { sign = -1 }"


def test_an_imu_on_its_side_is_set_upright(load):
    run = load("ros/imu_on_its_side.bag")
    assert {found.code for found in simlog.fix_runs([run])} == {"mounting"}
    assert not keys(run)
    rows = run.channels(["ax", "ay", "az"])
    np.testing.assert_allclose(
        [rows[n].median() for n in ("ax", "ay", "az")], [0, 0, 9.8], atol=0.4
    )


def test_late_sideslip_of_a_research_car(load):
    assert not keys(load("matlab/RAMP_STEER_L.mat", P1), "error", "warning")
    run = load("matlab/SINE_STEER_IS.mat", P1)
    assert keys(run) >= {"vy:delay", "sideslip:delay", "ay:delay"}
    simlog.fix_runs([run])
    assert run.manifest.mapping.channels["sideslip"].shift_s == pytest.approx(-0.85, abs=0.12)
    assert run.manifest.mapping.channels["ay"].shift_s == pytest.approx(-0.6, abs=0.15)
    assert not keys(run, "error", "warning")


def test_a_delay_that_one_turn_cannot_measure_is_fixed_once_confirmed(load, cli, logs, tmp_path):
    run = load("matlab/STEP_STEER.mat", P1)
    assert keys(run) >= {"vy:delay", "sideslip:delay", "ay:delay"} and not simlog.fix_runs([run])
    channels = set(simlog.build_dataset(out=tmp_path / "data", logs=logs).channels)
    assert channels >= {"vx", "yaw_rate"} and not channels & {"vy", "sideslip", "ay"}
    assert f"simlog check {run.id} --confirm vy:delay" in cli("check", status=1).stdout
    with pytest.raises(simlog.SimlogError, match='Did you mean "vy:delay"'):
        simlog.fix_runs([run], confirm="vy:dealy")
    cli("check", run.id, "--confirm", "VY:delay", "--confirm", "ay:delay")
    channels = simlog.open_run(run.id, logs).manifest.mapping.channels
    assert channels["vy"].shift_s == pytest.approx(-0.85, abs=0.12)
    # The file's sideslip was computed from the late vy, while vx changed.
    assert not channels.get("sideslip")
    assert not any("delay" in key for key in keys(simlog.open_run(run.id, logs), "warning"))


def test_backing_out_does_not_decide_the_signs(load):
    run = load("can/candump.log", {"channels": SUBARU})
    fixed = {f.key for f in simlog.fix_runs([run])}
    assert fixed == {"ax:sign", "ax:unit", "steering_wheel_angle:sign"}
    assert keys(run, "error", "warning") == {"speed:reverse"}


def test_a_cambered_road_changes_no_stated_unit(load):
    run = load("can/canedge.MF4", {"channels": CANEDGE})
    assert {found.code for found in simlog.fix_runs([run])} == {"gravity"}
    assert run.channels(["ay"])["ay"].max() == pytest.approx(2.75)


def sampled(run, *names):
    table = run.channels(list(names), rate=20)
    seconds = (table["t_ns"] - table["t_ns"][0]).to_numpy() / 1e9
    return {"t": seconds} | {name: table[name].to_numpy() for name in names}


def test_an_ax_that_is_rightly_faint_is_not_in_g(load, logs):
    drive = sampled(load("matlab/RAMP_STEER_L.mat", P1), "ax", "ay", "vx", "vy", "yaw")
    steady = {name: values[drive["t"] > 15] for name, values in drive.items()}
    assert not keys(store(logs, steady, channels={"ax": {"gravity": True}}))


def test_a_nearly_steady_ax_has_no_wrong_sign(load, logs):
    drive = sampled(
        load("matlab/RAMP_STEER_L.mat", P1), "ax", "vx", "vy", "roll", "yaw", "yaw_rate"
    )
    for start_s in np.arange(31, 35, 0.5):
        rows = (drive["t"] >= start_s) & (drive["t"] < start_s + 15)
        part = {name: values[rows] for name, values in drive.items()}
        assert not keys(store(logs, part, channels={"ax": {"gravity": True}}), "error")


def test_a_sideslip_that_only_looks_reversed_keeps_its_sign(load, logs):
    simlog.fix_runs([run := load("matlab/SINE_STEER_IS.mat", P1)])
    drive = sampled(simlog.open_run(run.folder), "ay", "vx", "vy", "yaw_rate", "sideslip")
    in_degrees = {name: drive[name] for name in drive if name != "vy"}
    in_degrees["sideslip"] = np.degrees(drive["sideslip"])
    fixed = simlog.fix_runs([store(logs, in_degrees)])
    assert [found.mend for found in fixed] == ['sideslip = { unit = "deg" }']
    reversed_vy = store(logs, drive | {"vy": -drive["vy"]})
    assert finding(reversed_vy, "vy:sign").rivals == ["sideslip"]
