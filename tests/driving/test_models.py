"""Training, scoring, driving with and exporting the four models."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import simlog
from simlog.logger.dataset.frame_cache import FrameCache
from simlog.trainers.driving import fitting, load_policy
from simlog.trainers.driving.driver import DriverNetwork
from simlog.trainers.driving.resnet import PaperResNet
from simlog.trainers.driving.settings import DriverSettings
from support import posts

TINY = {"epochs": 1, "frames": 4}


def test_driver_learns_to_steer_by_the_frame_and_to_brake_by_the_speed(driver, dataset):
    result = simlog.evaluate(driver, dataset)
    metrics = result.metrics
    assert result.held_out and result.rows > 250
    assert metrics["steering"]["mae_deg"] < 3 and metrics["always_straight"]["mae_deg"] > 15
    assert metrics["pedals"]["accuracy"] > 0.9 > 0.7 > metrics["always_throttle"]["accuracy"]
    assert metrics["pedals"]["both_pressed"] == 0
    assert np.sum(metrics["steering"]["confusion"]) == result.rows
    (folder,) = driver.evaluations()
    assert "saliency.png" in result.plots
    assert all(np.std(Image.open(folder / name)) > 10 for name in result.plots)


def test_the_curve_has_validation_figures_and_samples(driver):
    first, *_, last = driver.curves()
    assert (last.epoch, last.epochs) == (10, 10)
    assert last.metrics["validation_loss"] < 0.75 * first.metrics["validation_loss"]
    (sample,) = last.samples
    truth, predicted = (each["steering_wheel_angle"] for each in (sample.truth, sample.predicted))
    assert sample.run_id == "posts-1" and np.allclose(truth, predicted, atol=0.2)


def test_the_policy_steers_in_radians_and_its_saliency_is_on_the_post(driver):
    policy = load_policy(driver.folder)
    assert (policy.view, policy.rate_hz, policy.steering) == ("bonnet", 10, "steering_wheel_angle")
    for size in ((96, 54), (1280, 720)):
        steering, throttle, brake = policy.act(posts.post(0.3, size), 12.0)
        assert np.degrees(steering) == pytest.approx(30, abs=6) and throttle > 0.8 and brake == 0
    assert policy.act(posts.post(-0.3), 28.0).brake > 0.8
    for frame in (posts.post(0) / 255, posts.post(0).T, posts.post(0)[..., 0]):
        with pytest.raises(simlog.SimlogError, match="uint8 RGB pixels"):
            policy.act(frame, 10.0)
    saliency = policy.saliency(posts.post(0.4), 20.0)
    assert saliency.shape == policy.transformed(posts.post(0.4)).shape[:2] == (16, 64)
    assert saliency.max() == 1 and saliency[:, :32].sum() > saliency[:, 32:].sum()


@pytest.mark.parametrize("name", ["driver", "paper-cnn", "paper-cnn-speed", "paper-resnet"])
def test_evaluation_policy_and_onnx_give_the_same_controls(name, driver, dataset, tmp_path):
    settings = TINY if name == "paper-resnet" else {"epochs": 3, "frames": 64, "batch": 16}
    model = (
        driver
        if name == "driver"
        else simlog.train(dataset, name, out=tmp_path / "m", settings=settings)
    )
    policy = load_policy(model)
    examples = policy.model.examples(dataset, "test").sample(3)
    frames, speeds = FrameCache(dataset, "test")[examples.rows], examples.speed[examples.rows]
    actions = np.array([policy.act(*pair) for pair in zip(frames, speeds, strict=True)])
    scored = policy.model.drive(examples.frames.__getitem__, examples.speed, examples.rows)
    scored = scored * [np.radians(1), 1, 1]
    np.testing.assert_allclose(actions, scored, atol=1e-3)

    session = onnxruntime.InferenceSession(simlog.export_onnx(model, tmp_path / "m.onnx"))
    inputs = {"frame": frames} | ({} if name == "paper-cnn" else {"speed": speeds})
    exported = session.run(["steering_wheel_angle", "throttle", "brake"], inputs)
    np.testing.assert_allclose(np.transpose(exported), actions, atol=0.03)


@pytest.mark.parametrize("name", ["driver", "paper-cnn"])
def test_an_interrupted_training_ends_with_the_same_weights(name, dataset, tmp_path, monkeypatch):
    settings = (posts.SMALL if name == "driver" else {"epochs": 2}) | {"frames": 32, "batch": 8}
    whole = simlog.train(dataset, name, out=tmp_path / "whole", settings=settings)
    monkeypatch.setattr(fitting, "CHECKPOINT_S", -1)
    steps = []

    def interrupt(stage, done, total):
        if "epoch" in stage:
            steps.append(done)
            if len(steps) == 7:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simlog.train(dataset, name, out=tmp_path / "cut", settings=settings, progress=interrupt)
    resumed = simlog.train(
        dataset, name, out=tmp_path / "cut", settings=settings, progress=interrupt
    )
    assert steps == [1, 2, 3, 4, 5, 6, 7, 7, 8]
    assert resumed.digest() == whole.digest()
    assert [p.metrics for p in resumed.curves()] == [p.metrics for p in whole.curves()]


def test_fine_tuning_starts_from_the_parent_and_keeps_its_shape(driver, dataset, tmp_path):
    settings = {"epochs": 1, "frames": 64, "learning_rate": 1e-5}
    tuned = simlog.train(dataset, out=tmp_path / "m", start_from=driver, settings=settings)
    assert tuned.manifest.details["preprocessing"] == driver.manifest.details["preprocessing"]
    assert simlog.evaluate(tuned, dataset, plots=False).metrics["steering"]["mae_deg"] < 5


@pytest.mark.parametrize("sample", ["udacity", "donkey"])
def test_every_model_takes_other_simulators_unchanged(sample, samples, logs, tmp_path):
    simlog.import_paths([samples / "images" / sample], logs=logs)
    dataset = simlog.build_dataset("ignition", out=tmp_path / "set", logs=logs)
    for name in ("driver", "paper-cnn", "paper-cnn-speed", "paper-resnet"):
        model = simlog.train(dataset, name, out=tmp_path / name, settings=TINY)
        result = simlog.evaluate(model, dataset, plots=False)
        assert result.held_out and np.isfinite(result.metrics["steering"]["rmse_deg"])
        assert "nominal" in result.notes[-1]
        policy = load_policy(model)
        assert policy.steering == "steering_input"
        assert abs(policy.act(FrameCache(dataset)[[0]][0], 5.0).steering) <= 1


def test_pretrained_weights_come_from_a_folder(dataset, tmp_path):
    from transformers import ResNetConfig, ResNetModel

    config = PaperResNet().backbone.config.to_dict() | {"num_channels": 3}
    pretrained = ResNetModel(ResNetConfig.from_dict(config)).eval()
    pretrained.save_pretrained(tmp_path / "resnet")
    network = PaperResNet().eval()
    network.load_pretrained(str(tmp_path / "resnet"))
    gray = torch.randn(1, 1, 64, 64)
    converted, original = network.backbone(gray), pretrained(gray.expand(1, 3, 64, 64))
    torch.testing.assert_close(
        converted.pooler_output, original.pooler_output, atol=1e-3, rtol=1e-3
    )

    ResNetModel(ResNetConfig(depths=[1], hidden_sizes=[8])).save_pretrained(tmp_path / "other")
    (tmp_path / "empty").mkdir()
    for folder, message in (("other", "is not a ResNet-18"), ("empty", "cannot be loaded")):
        settings = TINY | {"pretrained": str(tmp_path / folder)}
        with pytest.raises(simlog.SimlogError, match=message):
            simlog.train(dataset, "paper-resnet", out=tmp_path / "m", settings=settings)


def test_a_dataset_without_throttle_or_with_mixed_views_is_refused(driver, tmp_path):
    dataset = posts.build(tmp_path / "a", runs=3, seconds=3, without=["throttle"])
    with pytest.raises(simlog.SimlogError, match="has no throttle, which driver needs"):
        simlog.train(dataset, out=tmp_path / "m")
    with pytest.raises(simlog.SimlogError, match="has no throttle, which the model needs"):
        simlog.evaluate(driver, dataset, "train")
    posts.record(tmp_path / "b/logs", 9, seconds=3, tags={"view": "chase"})
    mixed = posts.build(tmp_path / "b", runs=3, seconds=3, tags={"view": "bonnet"})
    with pytest.raises(simlog.SimlogError, match="mixes camera views: bonnet, chase"):
        simlog.train(mixed, out=tmp_path / "m")


def test_a_model_whose_manifest_was_edited_is_refused(driver, tmp_path):
    path = shutil.copytree(driver.folder, tmp_path / "m") / "model.json"
    manifest = json.loads(path.read_text())
    manifest["settings"]["width"] = 12
    path.write_text(json.dumps(manifest))
    with pytest.raises(simlog.SimlogError, match="does not match its weights"):
        load_policy(path.parent)


def test_evaluate_prints_json_with_the_baseline_beside_the_model(driver, dataset, cli):
    result = json.loads(
        cli("evaluate", driver.folder, dataset.folder, "--json", "--no-plots").stdout
    )
    assert result["steering"]["accuracy"] > 2 * result["always_straight"]["accuracy"]


def test_only_a_bonnet_camera_gets_its_defaults_and_typed_settings_win(dataset, tmp_path):
    def chosen(frames, out, **typed):
        settings = simlog.train(frames, out=tmp_path / out, settings=TINY | typed).manifest.settings
        return [settings[name] for name in ("pitch", "caution", "brake_bias", "mirror_average")]

    (tmp_path / "above").mkdir()
    from_above = posts.build(tmp_path / "above", tags={"view": "car-racing"})
    assert chosen(from_above, "a") == [0, 0.1, 0, False]
    assert chosen(dataset, "b") == [4, 0.13, 2, True]
    assert chosen(dataset, "c", pitch=0, caution=0.1) == [0, 0.1, 2, True]


def test_the_mirror_image_gets_the_mirrored_controls(driver):
    policy, frame = load_policy(driver), posts.post(0.3, (320, 180))
    steering, *pedals = policy.act(frame, 17.0)
    assert policy.act(frame[:, ::-1], 17.0) == pytest.approx((-steering, *pedals), abs=1e-5)


@pytest.mark.parametrize(("bias", "pedals"), [(0, [1, 0]), (1.4, [1, 0]), (1.6, [0, 1])])
def test_the_brake_bias_settles_doubt_in_driving_and_not_in_a_prediction(bias, pedals):
    network = DriverNetwork((16, 32, 3), DriverSettings(width=2, brake_bias=bias)).eval()
    # Steering, logits that prefer the throttle to the brake by 3, and each class's travel.
    network.head.bias.data[:7] = torch.tensor([0, 0, 0, 3, -1, 0, 1])
    inputs = torch.zeros(1, 3, 16, 32), torch.tensor([10.0])
    assert network.drive(*inputs).tolist() == [[0, *pedals]]
    assert network.controls(network(*inputs)).tolist() == [[0, 1, 0]]
