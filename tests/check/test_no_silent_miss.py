import numpy as np
import pytest

import simlog
from support.drives import G, finding, keys, only, store, winding, with_noise


@pytest.mark.parametrize("share", [0.15, 0.5])
@pytest.mark.parametrize(
    ("name", "gain"), [("ay", -1), ("ay", 1 / G), ("yaw_rate", 57.3), ("vx", 1 / 0.44704)]
)
def test_a_fault_in_the_last_part_is_masked_there_alone(logs, name, gain, share):
    drive = with_noise(winding(seconds=200, hz=20))
    wrong = drive["t"] > 200 * (1 - share)
    run = store(logs, drive | {name: np.where(wrong, gain, 1) * drive[name]})
    found = [f for f in simlog.check_runs([run]) if f.severity != "note"]
    assert {f.channel for f in found} == {name} and not any(f.mend or f.fails for f in found)
    spans = finding(run, f"{name}:{'sign' if gain < 0 else 'unit'}").spans
    first, last = spans[0][1], spans[-1][2]
    assert 200 * (1 - share) - 6 < first / 1e9 < 200 * (1 - share) + 0.1
    assert last / 1e9 == pytest.approx(drive["t"][-1])


@pytest.mark.parametrize(
    ("name", "gain"), [("speed", -1), ("speed", 1 / 0.44704), ("vx", 3.6), ("yaw_rate", 57.3)]
)
def test_a_change_of_unit_or_sign_shows_in_the_channel_alone(logs, name, gain):
    t = np.arange(6000) / 100
    values = (1 + 0.3 * np.sin(t / 3)) * (0.2 if name == "yaw_rate" else 5)
    run = store(logs, {"t": t, name: np.where(t >= 45, gain, 1) * values})
    found = finding(run, f"{name}:{'sign' if gain < 0 else 'unit'}")
    assert found.spans == [(0, 45 * 10**9, 59_990_000_000)] and not keys(run)


def test_an_end_that_shows_nothing_says_so(logs):
    drive = only(winding(), "vx", "ay", "yaw_rate")
    assert "quiet-end" not in keys(store(logs, drive), "note")
    straight = {name: drive[name] * (drive["t"] < 60) for name in ("ay", "yaw_rate")}
    assert "ay in the last 3" in finding(store(logs, drive | straight), "quiet-end").message


def test_an_acceleration_while_parked_is_reported(logs):
    drive = only(winding(seconds=300, hz=20), "vx")
    drive["vx"] = drive["vx"] * np.interp(drive["t"], [260, 275], [1, 0])
    drive["ax"] = np.gradient(drive["vx"], drive["t"]) - 3.7 * (drive["t"] > 280)
    found = [f for f in simlog.check_runs([store(logs, with_noise(drive))]) if f.severity != "note"]
    assert [f.channel for f in found] == ["ax"] and "from 2" in found[0].message


def test_a_tilt_rate_in_degrees_needs_no_angle(logs):
    drive = winding()
    rates = {"t": drive["t"], "pitch_rate": 0.02 * np.sin(3 * drive["t"])}
    assert not keys(store(logs, rates), "warning")
    rates["pitch_rate"] = np.degrees(rates["pitch_rate"])
    assert keys(store(logs, rates), "warning") == {"pitch_rate:unit"}


def test_a_dataset_holds_none_of_the_wrong_part(logs, tmp_path):
    drive = winding(seconds=300, hz=20)
    store(logs, drive | {"ay": np.where(drive["t"] > 210, -1, 1) * drive["ay"]})
    built = simlog.build_dataset(out=tmp_path / "data", logs=logs, channels=["ay", "vx"])
    for split in ("train", "validation", "test"):
        rows = built.read(split)
        truth = np.interp(rows["t_ns"] / 1e9, drive["t"], drive["ay"])
        np.testing.assert_allclose(rows["ay"], truth, atol=0.05)
    assert len(built.read("train")) > 1000


def test_reversed_steering_of_road_wheel_size_is_an_error(logs):
    drive = only(winding(), "vx", "ay", "yaw_rate", "steering_wheel_angle")
    run = store(logs, drive | {"steering_wheel_angle": drive["steering_wheel_angle"] / -16})
    assert keys(run) == {"steering_wheel_angle:sign"}


def test_a_channel_with_no_witness_says_so(logs):
    run = store(logs, only(winding(), "vx", "ax", "steering_wheel_angle"))
    assert finding(run, "steering_wheel_angle:cannot-tell").unchecked == ["sign", "unit", "timing"]
    assert "ax:cannot-tell" not in keys(run, "note")


def test_two_sensors_that_take_turns_are_an_error(logs):
    drive = winding()
    assert "ay:mixed" in keys(store(logs, drive | {"ay": drive["ay"] * (-1) ** np.arange(9000)}))


@pytest.mark.parametrize("names", [("vy",), ("vy", "sideslip")])
def test_sideslip_that_is_reversed_in_the_last_part_is_masked_there(logs, names):
    drive = only(winding(seconds=300, hz=20, ay=6), "vx", "ay", "yaw_rate")
    drive["vy"] = 1.4 * drive["yaw_rate"] - 0.012 * drive["vx"] * drive["ay"]
    drive["ay"] = drive["ay"] + np.gradient(drive["vy"], drive["t"])
    drive["vy"] = np.where(drive["t"] > 240, -1, 1) * drive["vy"]
    drive["sideslip"] = np.arctan(drive["vy"] / drive["vx"])
    run = store(logs, only(drive, "vx", "ay", "yaw_rate", *names))
    for name in names:
        spans = finding(run, f"{name}:sign").spans
        assert 230 < spans[0][1] / 1e9 < 240.1 and spans[-1][2] / 1e9 > 299


@pytest.mark.parametrize("name", ["ax", "ay"])
def test_a_channel_behind_a_slow_filter_is_an_error_with_no_sure_fix(logs, name):
    drive = only(winding(hz=20), "vx", "ax", "ay", "yaw_rate", "yaw")
    drive["vx"] = drive["vx"] + 0.5 * np.sin(2.5 * drive["t"])
    drive["ax"] = np.gradient(drive["vx"], drive["t"])
    drive["ay"] = drive["vx"] * drive["yaw_rate"]
    fading = np.exp(-np.arange(200) / 20 / 0.9)
    drive[name] = np.convolve(drive[name], fading / fading.sum())[: len(drive["t"])]
    run = store(logs, with_noise(drive))
    assert keys(run) == {f"{name}:delay"}
    found = finding(run, f"{name}:delay")
    assert found.excludes and found.unsure_mend and not found.mend


@pytest.mark.parametrize(
    ("arm_m", "late_s", "expected"), [(-2.4, 0, set()), (2.4, 0, set()), (0, 0.6, {"ay:delay"})]
)
def test_ax_tells_a_late_ay_from_a_sensors_place_in_slow_turns(logs, arm_m, late_s, expected):
    t = np.arange(3000) / 100
    vx, turn = 4 + 0.3 * np.sin(t / 2), 0.7 * np.sin(0.8 * t)
    vy = 1.2 * turn
    ax = np.gradient(vx, t) - vy * turn - arm_m * turn**2
    ay = vx * turn + np.gradient(vy + arm_m * turn, t)
    drive = {"t": t, "vx": vx, "vy": vy, "yaw_rate": turn, "ax": ax}
    assert keys(store(logs, with_noise(drive | {"ay": np.interp(t - late_s, t, ay)}))) == expected


@pytest.mark.parametrize("direction", [1, -1])
def test_a_speed_without_a_sign_is_masked_while_the_car_backs_out(logs, direction):
    t = np.arange(1200) / 20
    vx = np.where(t < 10, 2 * direction * np.sin(np.pi * t / 10) ** 2, 0)
    vx += np.where(t > 14, 12 * np.sin(np.pi * (t - 14) / 46) ** 2, 0)
    steering = 2 * np.sin(t / 2)
    drive = {"t": t, "speed": np.abs(vx), "ax": np.gradient(vx, t)}
    run = store(logs, drive | {"steering_wheel_angle": steering, "yaw_rate": vx * steering / 45})
    assert keys(run, "error", "warning") == ({"speed:reverse"} if direction < 0 else set())
    if direction < 0:
        ((_, first, last),) = finding(run, "speed:reverse").spans
        assert first < 1e9 < 9e9 < last < 12e9


def test_a_slow_speed_that_is_negative_throughout_is_reported(logs):
    run = store(logs, {"t": (drive := winding(speed=2))["t"], "speed": -drive["vx"]})
    assert keys(run, "warning") == {"speed:sign"} and not keys(run)


def test_a_short_delay_of_a_speed_that_changes_slowly_is_reported(logs):
    t = np.arange(6000) / 20
    vx = 20 + 15 * np.sin(t / 60)
    drive = {"t": t, "vx": vx, "speed": np.interp(t - 0.3, t, vx)}
    assert "speed:delay" in keys(store(logs, drive), "error", "warning")
