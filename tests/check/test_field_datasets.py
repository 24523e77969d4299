"""Every field log reaches a right dataset with no line typed: a draft and offered fixes at most.

The top speeds are those of the folder's README, and the rest is kinematics, worked out here.
"""

import numpy as np
import pytest

import simlog

HZ = 10
KPH, MPH = 1 / 3.6, 0.44704
P1 = "ay yaw_rate road_wheel_angle vy x"
LOGS = {  # The top speed, and the channels that must arrive.
    "loggers/aim_kart.csv": (76.7944 * KPH, "ax ay yaw_rate x"),
    "loggers/racechrono_kart.vbo": (68.995 * KPH, "ax ay x"),
    "loggers/racechrono_lap.csv": (45.078, "ax ay x"),
    "loggers/trackaddict_goodwood.csv": (78.7 * MPH, "x"),
    "loggers/motec_calder.ld": (None, "ax ay yaw_rate road_wheel_angle"),
    "can/candump.log": (None, "ax ay yaw_rate steering_wheel_angle"),
    "can/canedge.MF4": (7.449, "ax ay az yaw_rate x"),
    "matlab/RAMP_STEER_L.mat": (None, P1),
    "matlab/SINE_STEER_IS.mat": (None, P1),
    "matlab/STEP_STEER.mat": (None, P1),
    "ros/imu_on_its_side.bag": (None, "ay az yaw_rate x"),
    "ros/level_robot.mcap": (None, "az yaw_rate"),
}
CONFIRMED = {"matlab/STEP_STEER.mat": ["vy:delay", "ay:delay"]}  # One turn gives rough shifts.


def dataset_rows(path, name, logs, out):
    dbc = [path.with_suffix(".dbc")] if name.startswith("can/") else []
    (result,) = simlog.import_paths([path], logs, dbc=dbc).check().imported
    if result.draft:
        result.run.update(mapping=simlog.read_draft(result.draft))
    simlog.fix_runs([result.run], confirm=CONFIRMED.get(name, ()))
    assert not any(found.fails for found in simlog.check_runs([result.run]))
    recipe = {"split": {"train": 1, "validation": 0, "test": 0}, "rate": HZ}
    wanted = LOGS[name][1].split()
    wanted += ["y"] * ("x" in wanted)
    speed = [n for n in ("vx", "speed") if result.run.manifest.mapping.channels.get(n)][:1]
    rows = simlog.build_dataset(recipe, out=out, logs=logs, channels=wanted + speed).read("train")
    cells = np.rint((rows["t_ns"] - rows["t_ns"][0]).to_numpy() * HZ / 1e9).astype(int)
    drive = {}
    for channel in wanted + speed:
        drive[channel] = np.full(cells.max() + 1, np.nan)
        drive[channel][cells] = rows[channel]
    return drive | {"speed": drive[speed[0]] if speed else None}


def smooth(values, seconds=1):
    return np.convolve(values, np.full(seconds * HZ, 1 / (seconds * HZ)), "valid")


def rate(values):
    return np.gradient(values) * HZ


def assert_equal_in_size(name, measured, expected, floor):
    """Where the expected side varies by more than `floor`, the measured one follows it."""
    measured, expected = smooth(measured), smooth(expected)
    known = np.isfinite(measured + expected)
    if expected[known].std() > floor:
        assert 0.75 < np.polyfit(expected[known], measured[known], 1)[0] < 1.3, name
    else:
        assert np.abs(np.median(measured[known] - expected[known])) < 3 * floor, name


def lag_s(late, early):
    def correlation(cells):
        pair = np.array([np.roll(late, -cells), early])[:, HZ:-HZ]
        return np.corrcoef(pair[:, np.isfinite(pair.sum(axis=0))])[0, 1]

    return max(range(-HZ, HZ + 1), key=correlation) / HZ


def test_no_file_is_left_out(field_logs):
    files = {f"{p.parent.name}/{p.name}" for p in field_logs.glob("*/*") if p.suffix != ".dbc"}
    assert files == LOGS.keys()


@pytest.mark.parametrize("name", LOGS)
def test_a_field_log_reaches_a_right_dataset(field_logs, logs, tmp_path, name):
    drive = dataset_rows(field_logs / name, name, logs, tmp_path / "data")
    speed, turn = drive["speed"], drive.get("yaw_rate")
    if top := LOGS[name][0]:
        assert np.nanmax(speed) == pytest.approx(top, rel=0.03)
    if "az" in drive:
        assert np.nanmedian(drive["az"]) == pytest.approx(9.8, abs=0.4)
    if "x" in drive:
        travel = rate(drive["x"] + 1j * drive["y"])
        assert_equal_in_size("the path's speed", np.abs(travel), np.abs(speed), 0.3)
        bend = np.angle(np.roll(travel, -1) * np.roll(travel, 1).conj()) * HZ / 2
        bend[~(np.abs(travel) > 0.4 * np.nanmax(speed))] = np.nan
        bend[[0, -1]] = np.nan
        turn = bend if turn is None else turn
        assert 0.75 < np.nansum(bend * turn) / np.nansum(turn**2 + 0 * bend) < 1.3
    if "ax" in drive:
        assert_equal_in_size("ax", drive["ax"], rate(speed), 0.2)
    if "ay" in drive:
        assert_equal_in_size("ay", drive["ay"], speed * turn, 0.35)
    for channel, ratio in (("road_wheel_angle", 1), ("steering_wheel_angle", 14)):
        if channel in drive:  # A wheelbase of 2 to 3 m, and some understeer.
            steered = speed * drive[channel] / ratio
            assert 2 < np.nansum(steered * turn) / np.nansum(turn**2) < 6
    # At these speeds, vy is mostly the turn about the rear axle.
    if "STEP" in name:
        slides, turns = (np.argmax(values > 0.2) for values in (drive["vy"], turn))
        assert abs(slides - turns) <= 0.3 * HZ
        corners, turns = (np.argmax(values > 1) for values in (drive["ay"], speed * turn))
        assert abs(corners - turns) <= 0.3 * HZ
    if "SINE" in name:
        assert abs(lag_s(drive["vy"], turn)) <= 0.3
        assert abs(lag_s(drive["ay"], speed * turn)) <= 0.3
