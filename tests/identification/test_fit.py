"""Fits to simulated cars, whose true values are known."""

import json
from functools import cache

import numpy as np
import pytest

import simlog
from simlog.scenarios.cars.changes import car_value
from simlog.scenarios.identification import identifying, windows
from simlog.scenarios.identification.axle import magic_formula
from simlog.scenarios.identification.fitting import identification, replay_run
from simlog.scenarios.identification.reading import usable_stretches
from simlog.scenarios.identification.replay import replay
from support import unknown_cars as unknown
from support.unknown_cars import facts, store_log, truth, winding_road

FRONT, REAR = "front.tyre.cornering_stiffness", "rear.tyre.cornering_stiffness"
CAR = unknown.random_car("compact", 1)
TRUE = truth(CAR)


@cache
def drive(seconds=60, seed=1, mu=1.0, share=0.8):
    return winding_road(CAR, seconds, seed, mu, share)


def fit(logs, car=CAR, **options):
    return simlog.fit_car(logs=logs, **facts(car), **options)


def assert_covers(fitted, true, keys, deviations=3):
    for key in keys:
        estimate = fitted.values[key]
        assert abs(estimate.value - true[key]) < deviations * estimate.sd, (key, estimate)


@pytest.mark.parametrize("kind", ["kart", "suv", "race"])
def test_a_car_is_found_without_labels_on_a_rough_banked_road(kind, logs):
    car = unknown.random_car(kind, 4)
    store_log(logs, winding_road(car, 90, 4, share=0.8))
    fitted, true = fit(logs, car), truth(car)
    assert_covers(fitted, true, true)
    for key, tolerance in {FRONT: 0.12, REAR: 0.15, "steering.ratio": 0.04}.items():
        assert fitted.values[key].shown
        assert car_value(fitted.car, key) == pytest.approx(true[key], rel=tolerance)
    error, rms = fitted.held_out.errors["yaw_rate"]
    assert error < 0.12 * rms
    assert fitted.labels == [] and fitted.warnings == []
    noise = car_value(car, "sensors.vx.noise")
    assert car_value(fitted.car, "sensors.vx.noise") == pytest.approx(noise, rel=0.15)


def test_the_command_writes_a_car_that_drives_and_a_report(cli, logs, tmp_path):
    store_log(logs, drive(), tags={"name": "<b>$x$"})
    numbers = "--wheelbase", 2.6, "--mass", 1350, "--front-weight", 0.6
    answer = json.loads(cli("fit-car", *numbers, "--out", "car.toml", "--json").stdout)
    car = simlog.load_car(tmp_path / "car.toml")
    assert car_value(car, REAR) == pytest.approx(answer["values"][REAR]["value"], rel=1e-3)
    assert car.uncertainty[REAR] == pytest.approx(answer["values"][REAR]["sd"], rel=0.05)
    assert answer["held_out"]["seconds"] == pytest.approx(12, abs=0.1)
    for seed in range(3):
        t = np.arange(300) / 100
        drawn = simlog.simulate_log(simlog.drawn_car(car, seed), t, 0.3 * t / 3, 20 + 0 * t)
        assert 1 < drawn["ay"][-1] < 4
    report = (tmp_path / "car-report.html").read_text()
    assert report.count("<img") == 2 and "Highest ay" in report and "<b>" not in report

    # The same fit gives the same bytes, in another process too. An edited file is not lost.
    fit(logs, out=tmp_path / "car.toml")
    (tmp_path / "car.toml").write_text("edited")
    with pytest.raises(simlog.SimlogError, match="nothing was written"):
        fit(logs, out=tmp_path / "car.toml")
    assert (tmp_path / "car.toml").read_text() == "edited"


def test_each_run_has_its_own_friction_also_beyond_the_fitted_driving(logs, monkeypatch):
    frictions = {"dry": 0.9, "wet": 0.6, "snow": 0.35, "ice": 0.2}
    for seed, (name, mu) in enumerate(frictions.items()):
        store_log(logs, drive(40, seed, mu, 0.95), name)
    monkeypatch.setattr(windows.most_telling, "__defaults__", (48,))
    others = []
    original = identifying.Identification._other_runs

    def watched(self, grip):
        others.extend(original(self, grip))
        return others

    monkeypatch.setattr(identifying.Identification, "_other_runs", watched)
    fitted = fit(logs)
    assert fitted.fitted_s < 65 and others
    for name, mu in frictions.items():
        run, grip = fitted.runs[name], fitted.car.tyres[0].grip
        assert abs(run.mu.value * grip - unknown.peak_friction(CAR, mu)) < 2.5 * run.mu.sd * grip
    assert list(fitted.friction.values()) == sorted(fitted.friction.values(), reverse=True)


def test_gentle_driving_does_not_show_the_grip_and_says_what_would(logs):
    store_log(logs, drive(share=0.25), without=("sideslip", "roll_rate", "ax"))
    fitted = fit(logs)
    assert not fitted.runs["drive"].mu.shown and fitted.runs["drive"].mu.sd > 0.25
    (circle,) = (keys for how, keys in fitted.advice.items() if "steady-circle" in how)
    assert {"mu", "front.tyre.grip"} <= set(circle)
    assert fitted.values["steering.ratio"].shown
    assert "# Not shown by the drive" in fitted.toml()
    assert_covers(fitted, TRUE, TRUE)


def test_labels_on_part_of_a_drive_are_used(logs, tmp_path):
    log = drive()
    store_log(logs, log)
    partly = log | {"sideslip": np.where(log["t"] < 30, log["sideslip"], np.nan)}
    store_log(tmp_path / "labelled", partly, without=())
    plain, labelled = fit(logs), fit(tmp_path / "labelled")
    assert labelled.labels == ["sideslip"]
    assert labelled.values[REAR].sd < plain.values[REAR].sd
    assert_covers(labelled, TRUE, TRUE)


def _renamed(log, old, new, factor=1.0):
    return {new if name == old else name: v for name, v in log.items()} | {new: log[old] * factor}


def _by_wheels(log):
    spins = dict.fromkeys(("wheel_speed_rl", "wheel_speed_rr"), log["vx"] / 0.29)
    return {name: values for name, values in log.items() if name != "vx"} | spins


LOGGERS = {
    "10 Hz": lambda log: {name: values[::10] for name, values in log.items()},
    "speed": lambda log: _renamed(log, "vx", "speed"),
    "wheel speeds": _by_wheels,
    "heading": lambda log: (
        _renamed(log, "yaw_rate", "yaw") | {"yaw": np.cumsum(log["yaw_rate"]) / 100}
    ),
    "road wheels": lambda log: _renamed(
        log, "steering_wheel_angle", "road_wheel_angle", 1 / CAR.steering.ratio
    ),
    "share of lock": lambda log: _renamed(
        log, "steering_wheel_angle", "steering_input", 1 / CAR.full_lock
    ),
}


@pytest.mark.parametrize("logger", LOGGERS)
def test_other_channels_give_the_same_car(logger, logs):
    store_log(logs, LOGGERS[logger](drive()))
    fitted = fit(logs)
    assert_covers(fitted, TRUE, [FRONT, REAR, "understeer_deg_g", "body.yaw_inertia"])
    assert fitted.values[REAR].shown
    error, rms = fitted.held_out.errors["yaw_rate"]
    assert error < 0.1 * rms


def test_standing_reversing_gaps_and_marks_are_left_out(logs):
    log = {name: values.copy() for name, values in drive(90).items()}
    t = log["t"]
    log["gear"] = np.where((t > 10) & (t < 15), -1.0, 3.0)
    log["yaw_rate"][(t > 30) & (t < 32)] = np.nan
    log["ay"][(t > 32) & (t < 35)] = np.nan
    log = {name: values[(t < 50) | (t > 53)] for name, values in log.items()}
    store_log(logs, log)
    simlog.open_run("drive", logs).mark(70, 75)
    parked = {name: 0 * values for name, values in drive().items()} | {"t": drive()["t"]}
    store_log(logs, parked, "parked")
    store_log(logs, drive(), "bad", tags={"rejected": "flat tyre"})
    heard = []
    fitted = fit(logs, notify=heard.append)
    assert fitted.fitted_s == pytest.approx(75, abs=0.3) and list(fitted.runs) == ["drive"]
    assert_covers(fitted, TRUE, [FRONT, REAR, "body.yaw_inertia"])
    rejected, warning = heard
    assert rejected.endswith("are left out: 1") and "run parked is left out" in warning


def test_a_wheelbase_in_feet_and_a_late_steering_sensor_are_warned_of():
    t, log = drive()["t"], {name: drive()[name] for name in unknown.SENSORS}
    log["steering_wheel_angle"] = np.interp(t - 0.2, t, log["steering_wheel_angle"])
    drivings = {"a": [simlog.Driving.from_arrays(t, **log)]}
    fitted = identification(drivings, simlog.plausible_car(8.5, 1350, 0.6), {"a": "a"}).run()
    assert "in metres?" in fitted.toml() and "delay of the steering" in " ".join(fitted.warnings)


def test_a_replay_reaches_a_logs_last_row():
    log = {name: drive()[name][:1001] for name in ("t", *unknown.SENSORS)}
    driving = simlog.Driving.from_arrays(log.pop("t"), **log)
    (whole,) = usable_stretches("a", [driving], "steering_wheel_angle", CAR)
    last = [windows.Window("a", whole.driving, first, 1001) for first in range(690, 706)]
    error, rms = replay(CAR, {"a": 1.0}, "steering_wheel_angle", last).errors["yaw_rate"]
    assert error < 0.1 * rms


def gain(replayed, name):
    logged, simulated = np.hstack([[t.logged[name], t.simulated[name]] for t in replayed.traces])
    return simulated @ logged / (logged @ logged)


@pytest.mark.parametrize("sensors", [{}, {"sensors.yaw_rate.bias": 0.0}], ids=["true", "imu"])
def test_a_replay_gives_ay_with_or_without_gravity_as_the_log_has_it(sensors, logs, tmp_path):
    car = tmp_path / "suv.toml"
    simlog.save_car(simlog.changed_car(simlog.load_car("suv"), sensors), car)
    cell = {"maneuver": "j-turn", "car": str(car), "speed_kph": 70, "steer_deg": 50}
    simlog.run_sweep({"vary": cell}, logs, workers=0)
    (run,) = simlog.open_runs(logs=logs)
    fitted = simlog.fit_car(logs=logs, wheelbase=2.8, mass=2100, front_weight=0.54)
    for replayed in replay_run(car, run).replay, fitted.held_out:
        # Gravity is 9% of this car's ay.
        assert gain(replayed, "ay") == pytest.approx(gain(replayed, "yaw_rate"), abs=0.02)


def test_the_tyre_curves_slope_is_its_derivative():
    random = np.random.default_rng(0)
    slip, *tyre = random.uniform([-0.5, 3, 0.1, 1.05, -3], [0.5, 60, 2, 1.8, 0.9], (200, 5)).T
    (before, _), (_, slope), (after, _) = (magic_formula(slip + h, *tyre) for h in (-1e-7, 0, 1e-7))
    assert slope == pytest.approx((after - before) / 2e-7, abs=1e-5)


def test_the_real_p1_from_its_onboard_channels(field_logs, logs):
    columns = {"yaw_rate": "yaw_rate", "ay": "ayG", "vx": "long_vel"}
    columns["road_wheel_angle"] = {"from": ["delta_L", "delta_R"], "combine": "mean"}
    mapping = {"time": {"from": "time", "unit": "s"}, "channels": columns}
    simlog.import_paths([field_logs / "matlab" / "RAMP_STEER_L.mat"], logs, mapping).check()
    fitted = simlog.fit_car(logs=logs, wheelbase=2.5, mass=1724, front_weight=0.46)
    assert fitted.labels == [] and fitted.values["front.tyre.grip"].shown
    assert 0.8 < fitted.values["front.tyre.grip"].value < 1.2
    assert not fitted.values["body.yaw_inertia"].shown
    error, rms = fitted.held_out.errors["yaw_rate"]
    assert error < 0.1 * rms
