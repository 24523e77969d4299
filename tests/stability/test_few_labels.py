"""A minute of gentle driving, labelled by a faulty sensor, does not make an adapted model worse."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import simlog
from simlog.scenarios.cars.changes import car_value
from simlog.trainers.stability import adaptation, few_labels
from simlog.trainers.stability.corrections import TERMS
from simlog.trainers.stability.drives import Drives
from simlog.trainers.stability.estimator_training import parents_fallback
from simlog.trainers.stability.members import history_features
from support import unknown_cars

RATE_HZ, LABELLED_S = 20, 55
STIFFNESSES = [f"{axle}.tyre.cornering_stiffness" for axle in ("front", "rear")]


def driving_of(ensemble, logs):
    """Logs of 100 Hz, as one dataset's rows with the ensemble's sideslip."""
    names = ["ax", "ay", "roll_rate", "yaw_rate", "steering_wheel_angle", "vx"]

    def rows(log, name):
        return log[name][: len(log[name]) // 5 * 5].reshape(-1, 5).mean(axis=1)

    x = np.vstack([np.column_stack([rows(log, name) for name in names]) for log in logs])
    y = np.concatenate([rows(log, "sideslip") for log in logs])
    starts = np.concatenate([rows(log, "t") < 1 / RATE_HZ for log in logs])
    table = pl.DataFrame({"row": np.arange(len(y))})
    drives = Drives(table, x, y[:, None], starts, names, ["sideslip"], RATE_HZ)
    return adaptation.Driving(drives, ensemble.predict(history_features(drives))[:, -1].copy(), y)


@pytest.fixture(scope="module")
def adapted(models):
    """A car that first drives gently on tyres that differ by a tenth, and its unlabelled fit."""

    def get(kind, seed, first_tyres=1.0):
        parent, car = parents_fallback(models("estimator")), unknown_cars.random_car(kind, seed)
        first = simlog.changed_car(car, {k: first_tyres * car_value(car, k) for k in STIFFNESSES})
        gentle = unknown_cars.winding_road(first, LABELLED_S, seed, share=0.4)
        hard = unknown_cars.winding_road(car, 150, seed + 1, share=0.85)
        driving = driving_of(parent.ensemble, [gentle, hard])
        return driving, adaptation.fit_unlabelled(driving, parent.tuning)

    return get


def measured(driving, random):
    """The first seconds' sideslip, from a sensor that is late, misplaced, turned and drifting."""
    t, (*_, yaw_rate, _, speed) = np.arange(len(driving.labels)) / RATE_HZ, driving.drives.x.T
    kept = np.exp(-1 / (30 * RATE_HZ))
    drift = lfilter([np.sqrt(1 - kept**2)], [1, -kept], random.normal(size=2 * len(t)))[len(t) :]
    errors = 0.15 * drift + random.normal(0, 0.15) + random.normal(0, 0.03, len(t))
    labels = np.interp(t - random.uniform(0, 0.03), t, driving.labels) + np.radians(errors)
    labels = np.where(t < LABELLED_S, labels + random.normal(0, 0.05) * yaw_rate / speed, np.nan)
    return replace(driving, drives=replace(driving.drives, y=labels[:, None]), labels=labels)


def later_error(driving, tuning):
    errors = driving.estimate(tuning)[0] - driving.labels
    return np.sqrt(np.mean(errors[LABELLED_S * RATE_HZ :] ** 2))


@pytest.mark.parametrize(
    ("kind", "seed", "first_tyres"), [("compact", 31, 1.1), ("suv", 32, 0.9), ("race", 33, 1.1)]
)
def test_short_gentle_faulty_labels_do_no_harm(adapted, kind, seed, first_tyres):
    (driving, tuning), random = adapted(kind, seed, first_tyres), np.random.default_rng(seed)
    for _ in range(5):
        corrected, _ = few_labels.fit_correction(measured(driving, random), tuning)
        assert later_error(driving, corrected) < 1.02 * later_error(driving, tuning)
        assert corrected.band_factor >= tuning.band_factor


def test_they_correct_a_clear_error_but_only_in_the_range_that_they_cover(adapted):
    driving, tuning = adapted("compact", 31)
    wrong = tuning.weights.copy()
    wrong[[1, 4]] += 0.6  # The centre of gravity and the IMU, misplaced alike, fit the sensors.
    tuning = replace(tuning, weights=wrong)
    corrected, _ = few_labels.fit_correction(measured(driving, np.random.default_rng(0)), tuning)
    assert later_error(driving, corrected) < 0.9 * later_error(driving, tuning)

    predictions = driving.predictions.copy()
    predictions[:, 0] -= np.radians(10)
    sliding = replace(driving, predictions=predictions)
    covered, outside = (
        np.abs(one.estimate(corrected)[0] - one.estimate(tuning)[0]).mean()
        for one in (driving, sliding)
    )
    assert outside < covered / 20


def test_the_band_allows_for_the_models_error_and_more_after_a_short_fit(models, adapted):
    driving, tuning = adapted("suv", 32, 0.9)
    sideslip, std = driving.estimate(tuning)
    assert np.mean(np.abs(sideslip - driving.labels) < tuning.band_factor * std) > 0.9
    first = np.arange(len(std)) < 40 * RATE_HZ
    parts = driving.drives.where(first), driving.predictions[first], driving.labels[first]
    parent = parents_fallback(models("estimator"))
    short = adaptation.fit_unlabelled(adaptation.Driving(*parts), parent.tuning)
    assert driving.estimate(short)[1].mean() > 1.2 * std.mean()


def test_a_shaking_accelerometer_does_not_bias_its_fitted_place_and_delay(models):
    values = {"imu.x": 0.4, "sensors.ay.delay_s": 0.02}
    found = []
    for noise in (0.01, 1.0):
        car = simlog.changed_car(
            unknown_cars.random_car("race", 33), values | {"sensors.ay.noise": noise}
        )
        ensemble = parents_fallback(models("estimator")).ensemble
        driving = driving_of(ensemble, [unknown_cars.winding_road(car, 400, 0, share=0.7)])
        weights = dict(zip(TERMS, adaptation.first_tuning(driving, True).weights, strict=True))
        found.append((weights["imu_ahead"], weights["ay_delay"]))
    assert found[1][0] == pytest.approx(found[0][0], abs=0.1)
    assert found[1][1] == pytest.approx(found[0][1], abs=0.005)
    assert found[1][0] == pytest.approx(-0.4, abs=0.2) and 0.01 < found[1][1] < 0.035
