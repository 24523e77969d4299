"""An estimator on another car: it says so, widens its band, and adapts with few labels or none."""

from types import SimpleNamespace

import numpy as np
import pytest

import simlog
from simlog.trainers.stability.drives import read_drives
from simlog.trainers.stability.family import load_predictor
from support import other_cars, unknown_cars
from support.kept_models import unpack
from support.stability import opened


@pytest.fixture(scope="module")
def suv(tmp_path_factory):
    """Cheap sensors on an uneven road: the first 70% with 0 or 30 s of labels, and the rest."""
    folder, car = tmp_path_factory.mktemp("suv"), unknown_cars.random_car("suv", 0)
    log = unknown_cars.winding_road(car, 200, seed=0, share=0.7)

    def build(name, split, *part):
        other_cars.store_part(logs := folder / f"{name}-logs", log, *part)
        recipe = {"split": {split: 1}, "missing": "keep"}
        return simlog.build_dataset(recipe, out=folder / name, logs=logs)

    return SimpleNamespace(
        unlabelled=build("unlabelled", "train", 0, 0.7, 0),
        labelled=build("labelled", "train", 0, 0.7, 30),
        short=build("short", "train", 0, 0.05, 0),
        rest=build("rest", "test", 0.7, 1),
        rest_logs=folder / "rest-logs",
    )


def sideslip(model, dataset):
    return simlog.evaluate(model, dataset, plots=False).metrics["sideslip"]


def test_on_another_car_the_estimator_says_so_and_beats_the_paper_with_an_honest_band(
    data, models, suv
):
    model, said = models("estimator"), []
    moved, at_home = sideslip(model, suv.rest), sideslip(model, data.noisy)
    assert moved["rmse"] < sideslip(models("paper-mlp"), suv.rest)["rmse"]
    assert moved["coverage"] > 0.9 and moved["band"] > 3 * at_home["band"]
    assert moved["unfamiliar"] > 0.8 and at_home["unfamiliar"] < 0.01
    assert "unlike the model's training" in str(simlog.evaluate(model, suv.rest, plots=False).notes)
    simlog.predict(model, logs=suv.rest_logs, notify=said.append)
    assert "unlike the model's training" in str(said)


def test_another_car_stays_unfamiliar_through_a_long_steady_turn(models):
    predictor, t = load_predictor(models("estimator")), np.arange(0, 120, 0.05)
    car = simlog.changed_car(simlog.load_car("race"), {"sensors.ay.noise": 0.1})
    speed = np.full(len(t), 25.0)
    log = simlog.simulate_log(car, t, car.steering_for(9 * np.clip(t / 3 - 1, 0, 1), speed), speed)
    x = np.column_stack([log.get(f"sensor_{name}", log[name]) for name in predictor.inputs])
    state = np.zeros(predictor.state_size)
    values, bands, unfamiliar = predictor.advance(x.astype(float), t == 0, state)
    errors = np.abs(values[:, -1] - log["sideslip"])[t > 20]
    assert unfamiliar[t > 20].all() and (errors < bands[t > 20, -1]).all()
    assert np.degrees(errors.max()) < 1.5


def test_live_and_in_onnx_the_same_rows_are_unfamiliar(models, suv, tmp_path):
    predictor = load_predictor(model := models("estimator"))
    drives = read_drives(suv.rest, "test", predictor.inputs, [])
    expected, stream = predictor.estimate(drives), simlog.StreamingEstimator(model)
    session = opened(simlog.export_onnx(model, tmp_path / "m.onnx", resampled=True))
    state, names = (
        np.zeros(predictor.state_size),
        ["estimates", "bands", "unfamiliar", "next_state"],
    )
    assert expected.unfamiliar[:300].any() and not expected.unfamiliar[0]
    for index, row in enumerate(drives.x[:300]):
        values, bands, flag, state = session.run(
            names, {"sensors": np.float32(row), "state": state}
        )
        assert stream.step(row).unfamiliar == flag[0] == expected.unfamiliar[index]
        np.testing.assert_allclose(values, expected.values[index], atol=1e-5)
        np.testing.assert_allclose(bands, expected.bands[index], rtol=0.01)


def test_adapting_needs_no_labels_and_few_labels_do_no_harm(models, suv, tmp_path):
    parent, options = models("estimator"), {"settings": {"epochs": 4}}
    none = simlog.train(suv.unlabelled, out=tmp_path / "none", start_from=parent, **options)
    few = simlog.train(suv.labelled, out=tmp_path / "few", start_from=parent, **options)
    assert none.manifest.outputs == ["sideslip"]
    before, unlabelled, labelled = (sideslip(model, suv.rest) for model in (parent, none, few))
    assert labelled["rmse"] <= unlabelled["rmse"] < 1.1 * before["rmse"]
    assert unlabelled["unfamiliar"] < 0.05 and labelled["coverage"] > 0.85


def test_what_cannot_adapt_without_labels_is_refused(models, suv, tmp_path):
    with pytest.raises(simlog.SimlogError, match="without sideslip needs 20"):
        simlog.train(suv.short, out=tmp_path / "m", start_from=models("estimator"))
    for parent in (models("paper-mlp"), unpack("estimator", tmp_path)):
        with pytest.raises(simlog.SimlogError, match="roll or sideslip is missing"):
            simlog.train(suv.unlabelled, out=tmp_path / "m", start_from=parent)


def test_the_ekfs_fitted_car_is_one_that_could_exist(models):
    car = models("ekf").manifest.details["parameters"]
    a, b = car["front_length"], car["rear_length"]
    assert (
        2 < a + b < 5
        and 0.3 < b / (a + b) < 0.7
        and 0.49 < car["gyration_squared"] / (a * b) < 1.61
    )
