"""Models of format 1 keep opening, predicting and resuming."""

import json

import numpy as np
import pytest

import simlog
from support import posts
from support.kept_models import KEPT, unpack

EXPECTED = json.loads((KEPT / "predictions.json").read_text())


@pytest.mark.parametrize("name", ["estimator", "paper-mlp", "ekf"])
def test_an_estimator_predicts_the_same(name):
    stream = simlog.StreamingEstimator(KEPT / name)
    *_, last = map(stream.step, simlog.open_dataset(KEPT / "dataset").read("test").to_dicts())
    assert [*last.values.values(), *last.bands.values()] == pytest.approx(EXPECTED[name], rel=1e-4)


@pytest.mark.parametrize("name", ["driver", "paper-cnn-speed", "paper-resnet"])
def test_a_driving_model_predicts_the_same(name, tmp_path):
    policy = simlog.load_policy(unpack(name, tmp_path))
    found = [policy.act(posts.post(left), speed) for left, speed in ((0.5, 12.0), (-0.4, 28.0))]
    np.testing.assert_allclose(found, EXPECTED[name], atol=1e-4)


def test_curves_and_an_evaluation_open_and_the_figures_recur(tmp_path):
    model = simlog.open_model(KEPT / "estimator")
    assert [point.stage for point in model.curves()] == ["trial"] * 3 + ["final"] * 3
    (saved,) = model.evaluations().values()
    again = simlog.evaluate(model, KEPT / "dataset", out=tmp_path, plots=False)
    figures = {key: again.metrics["sideslip"][key] for key in saved.metrics["sideslip"]}
    assert figures == pytest.approx(saved.metrics["sideslip"], rel=0.01)
    assert not saved.baselines and set(again.baselines["sideslip"]) == {"zero", "mean", "linear"}


def test_an_unfinished_training_resumes(tmp_path):
    said, settings = [], {"members": 2, "hidden": [4], "epochs": 3}
    out = unpack("unfinished", tmp_path)
    resumed = simlog.train(KEPT / "dataset", out=out, settings=settings, notify=said.append)
    assert "resuming after epoch 2 of 3" in said
    weights = dict(resumed.weights())
    weights["steering_gain"] = weights["steering_gain"][:1]  # Further gradients follow it now.
    for name, expected in simlog.open_model(KEPT / "estimator").weights().items():
        np.testing.assert_allclose(weights[name], expected, rtol=1e-2, atol=1e-3, err_msg=name)


@pytest.mark.parametrize("rest", [True, False])
def test_a_newer_format_is_refused_by_name(tmp_path, rest):
    path = unpack("ekf", tmp_path) / "model.json"
    path.write_text(json.dumps((json.loads(path.read_text()) if rest else {}) | {"format": 2}))
    with pytest.raises(simlog.SimlogError, match=r"model\.json: format 2 is newer"):
        simlog.open_model(path.parent)
