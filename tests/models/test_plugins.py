"""A network of the user's own: what it gets, and that only code which they name is run."""

import json
import os
import shutil
import sys

import numpy as np
import polars as pl
import pytest

import simlog
from support import posts
from support.stability import opened
from support.viewing import Api

CAMERA = """\
from pathlib import Path

import torch
from torch import nn

import simlog

Path(__file__).with_suffix(".ran").touch()


def squash(x):
    return torch.relu(x)


@simlog.register_model("Tiny_Eye", camera=True)
class Eye(nn.Module):
    def __init__(self, rows, columns, hidden=32):
        super().__init__()
        self.see = nn.Linear(3 * rows * columns, hidden)
        self.act = nn.Linear(hidden + 1, 3)

    def forward(self, images, speeds):
        seen = squash(self.see(images.view(len(images), -1)))
        return self.act(torch.cat([seen, speeds], 1))
"""
SMALL = {"rows": 8, "columns": 16, "epochs": 8, "batch": 16, "hidden": 24, "precision": "float32"}


def load(folder, text=CAMERA, name="eye.py"):
    (folder / name).write_text(text)
    simlog.load_plugin(folder / name)


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return posts.build(tmp_path_factory.mktemp("frames"), tags={"view": "builtin-bonnet"})


@pytest.fixture(scope="module")
def eye(frames):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("simlog.trainers.user_models._registered", {})
        load(frames.folder.parent)
        return simlog.train(frames, "tiny-eye", out=frames.folder.parent / "eye", settings=SMALL)


def test_a_camera_network_learns_and_scores_predicts_exports_and_drives(eye, frames, tmp_path):
    load(tmp_path)
    result = simlog.evaluate(eye, frames)
    assert result.metrics["steering"]["mae_deg"] < result.metrics["always_straight"]["mae_deg"] / 3
    assert "steering_wheel_angle" not in result.loses_to and "saliency.png" in result.plots

    found = simlog.predict(eye, "posts-0", logs=frames.folder.parent / "logs")
    row = frames.read("test").join(found, on="t_ns", suffix=" found").row(40, named=True)
    wanted = [row[f"{name} found"] for name in eye.manifest.outputs]
    policy = simlog.load_policy(eye)
    assert policy.act(row["frame"], row["speed"]) == pytest.approx(wanted, abs=1e-5)
    pixels = posts.post(0.4)
    session = opened(simlog.export_onnx(eye, tmp_path / "eye.onnx"))
    exported = session.run(None, {"frame": np.stack([pixels] * 3), "speed": np.float32([9, 9, 9])})
    assert np.array(exported)[:, 2] == pytest.approx(policy.act(pixels, 9), abs=0.02)
    report = simlog.drive(eye, track=7, duration_s=1, logs=tmp_path / "logs")
    assert report.frames >= 10
    with simlog.Viewer(tmp_path / "logs", [eye.folder], port=0) as viewer:
        frame = {"run": report.flat()["run"], "row": 0}
        assert Api(viewer)("input", **frame)
        assert "the viewer runs no plugin" in Api(viewer).error(None, "saliency", **frame)


def test_a_model_folder_holds_no_code_and_runs_none_that_was_not_named(eye, frames, cli, tmp_path):
    plugin = frames.folder.parent / "eye.py"
    plugin.with_suffix(".ran").unlink()
    assert not any(b"squash" in f.read_bytes() for f in eye.folder.rglob("*") if f.is_file())
    logs = frames.folder.parent / "logs"
    for attempt in (
        lambda: simlog.evaluate(eye, frames),
        lambda: simlog.predict(eye, logs=logs),
        lambda: simlog.export_onnx(eye, tmp_path / "eye.onnx"),
        lambda: simlog.drive(eye, logs=None),
        lambda: simlog.train(frames, start_from=eye, out=tmp_path / "tuned"),
    ):
        with pytest.raises(simlog.SimlogError, match=r'(?s)"tiny-eye".*Eye of .*eye.py.*--plugin'):
            attempt()
    assert eye.curves() and eye.weights() and not plugin.with_suffix(".ran").exists()
    cli("predict", eye.folder, "posts-0", "--logs", logs, "--out", "p.csv", "--plugin", plugin)
    assert len(pl.read_csv(tmp_path / "p.csv")) == 301 and plugin.with_suffix(".ran").exists()


def test_train_takes_the_plugins_one_model_and_its_settings(frames, cli, tmp_path):
    (tmp_path / "eye.py").write_text(CAMERA)
    train = "train", frames.folder, "--plugin", "eye.py", "--out", "m", "--epochs", 1
    manifest = json.loads(cli(*train, "--set", "hidden=5", "--set", "rows=8", "--json").stdout)
    assert (manifest["model"], manifest["plugin"]["name"]) == ("tiny-eye", "Eye")
    assert simlog.open_model(tmp_path / "m").weights()["user.see.bias"].shape == (5,)


def test_fine_tuning_keeps_the_settings_that_shaped_the_network(eye, frames, tmp_path):
    load(tmp_path)
    tuned = simlog.train(frames, start_from=eye, out=tmp_path / "tuned", settings={"epochs": 1})
    assert tuned.manifest.settings["hidden"] == 24 and simlog.load_policy(tuned).rate_hz == 10
    with pytest.raises(simlog.SimlogError, match="has hidden=24"):
        simlog.train(frames, start_from=eye, out=tmp_path / "other", settings={"hidden": 8})


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("torch.relu", "torch.tanh", "the same weights give other outputs"),
        ("hidden + 1, 3)", "hidden + 1, 3, bias=False)", "act.bias is gone"),
        ("hidden=32):", "hidden=32):\n        hidden += 1", r"see.\w+ had the shape \(24"),
    ],
)
def test_a_network_that_changed_since_training_is_refused(eye, tmp_path, old, new, change):
    load(tmp_path, CAMERA.replace(old, new))
    with pytest.raises(simlog.SimlogError, match=f"eye.py, line 15: Eye has changed .*: {change}"):
        simlog.load_policy(eye)


def test_an_edit_that_keeps_the_network_keeps_the_model(eye, frames, tmp_path):
    load(tmp_path, CAMERA.replace("import torch\n", "import torch  # A comment.\n\n\n"))
    copy, heard = shutil.copytree(eye.folder, tmp_path / "copy"), []
    simlog.train(frames, "tiny-eye", out=copy, settings=SMALL, notify=heard.append)
    assert "already holds this model" in heard[0]
    load(tmp_path, CAMERA.replace("squash", "rectify").replace("=32", "=64"))
    assert simlog.load_policy(eye).steering == "steering_wheel_angle"
    with pytest.raises(simlog.SimlogError, match="another version of the plugin"):
        simlog.train(frames, "tiny-eye", out=copy, settings=SMALL)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('"Tiny_Eye"', '"Driver"', 'line 15: "Driver" is a built-in model'),
        ('("Tiny_Eye", camera=True)', "", "line 15: a model needs a name"),
        ("Eye(nn.Module)", "Eye", 'line 15: "tiny-eye" is not a network'),
        ("def forward", "def froward", 'line 15: "tiny-eye" is not a network'),
        ("hidden=32", "hidden", "line 15: simlog has no value for the parameter hidden"),
        ("hidden=32", "hidden=32, batch=3", "line 15: batch is one of simlog's own settings"),
        ("hidden + 1, 3", "hidden + 1, 2", r"line 22: forward gave \(7, 2\) for \(7, 3, 8, 16\)"),
        ("speeds], 1))", "speeds], 1)).squeeze()", r"line 22: forward gave \(3,\)"),
        ("speeds], 1))", "speeds], 1)), seen", "line 22: forward gave tuple"),
        ("3 * rows", "4 * rows", "line 23: RuntimeError: mat1 and mat2"),
        ("torch.relu(x)", "torch.relu(y)", "line 12: NameError"),
        ("        super().__init__()\n", "", "line 18: AttributeError"),
        ("images, speeds):", "images):", "line 15: TypeError: .*forward"),
        ("torch.relu(x)", "x.sigmoid().mul_(2)", "line 15: RuntimeError: one of the variables"),
        ("torch.relu(x)", "open('absent.txt')", "line 12: FileNotFoundError"),
        ("def squash(x):", "def squash(x)", "line 11"),
    ],
)
def test_a_slip_in_a_plugin_is_named_with_its_file_and_line(frames, tmp_path, old, new, problem):
    with pytest.raises(simlog.SimlogError, match=f"eye.py.*{problem}"):
        load(tmp_path, CAMERA.replace(old, new))
        simlog.train(frames, "tiny-eye", out=tmp_path / "model", settings=SMALL)


def test_two_networks_cannot_share_a_name(tmp_path):
    load(tmp_path)
    with pytest.raises(simlog.SimlogError, match=r"other.py, line 15: .*from .*eye.py, line 15"):
        load(tmp_path, name="other.py")


def test_an_installed_package_needs_no_plugin_option(eye, tmp_path, monkeypatch):
    from simlog.scenarios.plugins import load_installed

    (tmp_path / "installed_eye.py").write_text(CAMERA)
    (info := tmp_path / "eye-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: eye\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[simlog.plugins]\neye = installed_eye\n")
    monkeypatch.syspath_prepend(tmp_path)
    load_installed.cache_clear()
    assert simlog.load_policy(eye).rate_hz == 10
    del sys.modules["installed_eye"]


def test_a_plugin_that_is_edited_within_a_second_is_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for gain in (1, 2):
        (file := tmp_path / "mine.py").write_text(f"GAIN = {gain}")
        os.utime(file, (0, 0))
        assert gain == simlog.load_plugin(file).GAIN
