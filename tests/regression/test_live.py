"""Streaming, ONNX and the node give what `predict` gives."""

import signal
import time

import numpy as np
import pytest

import simlog
from simlog.logger.signals.resample import Rate, on_grid
from simlog.logger.signals.timeline import Series, Timeline
from simlog.trainers.streaming.resampling import LiveResampler
from support.regression import assert_live_as_stored, by_onnx, by_push
from support.runs import ns, ticks


@pytest.mark.parametrize("name", ["force", "load", "ahead"])
def test_push_and_onnx_give_what_predict_gives(data, models, tmp_path, name):
    assert_live_as_stored(models(name), data.logs / "run-03", tmp_path)


def test_a_gear_that_is_sent_only_when_it_changes_is_held_live(models, tmp_path):
    t, random = ticks(6), np.random.default_rng(0)
    gear = np.full(len(t), np.nan)
    gear[[57, 203, 330, 401]] = 2, 3, np.inf, 2
    table = {"steering_wheel_angle": random.normal(size=len(t)), "push": t, "gear": gear}
    line, live = (
        Timeline(ns(t), np.zeros(len(t), np.int64)),
        LiveResampler(["vx", "gear"], Rate(20)),
    )
    stored = on_grid({"vx": Series(line, t), "gear": Series(line, gear)}, Rate(20), ["vx"])
    known = np.isfinite(stored.values["gear"])
    for t_ns, vx, value in zip(ns(t).tolist(), t, gear, strict=True):
        live.add("vx", t_ns, vx)
        live.add("gear", t_ns, value)
    rows = live.take()
    assert rows.moments.time.tolist() == stored.moments.time[known].tolist()
    assert rows.values["gear"].tolist() == stored.values["gear"][known].tolist()
    pushed, exported = (f(models("force"), ns(t), table, tmp_path) for f in (by_push, by_onnx))
    assert list(pushed) == list(exported) == rows.moments.time.tolist()
    np.testing.assert_allclose(list(pushed.values()), list(exported.values()), rtol=1e-3, atol=0.1)


def test_a_model_without_accelerations_takes_either_gravity(models):
    assert simlog.StreamingEstimator(models("force"), gravity=True).outputs == ["force"]


NODE_MAPPING = """
[channels]
steering_wheel_angle = "/toy:position[0]"
gear = "/toy:position[2]"
[custom]
push = { from = "/toy:position[1]", unit = "kN" }
"""
PUBLISHER = """
import sys, time, numpy as np, rclpy
from sensor_msgs.msg import JointState
rclpy.init()
publisher = rclpy.create_node("toy").create_publisher(JointState, "/toy", 2000)
while not publisher.get_subscription_count():
    time.sleep(0.05)
time.sleep(1)
for t_ns, *row in np.load("toy.npy"):
    message = JointState(name=["a", "b", "c"], position=row)
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(int(t_ns) + 10**9, 10**9)
    publisher.publish(message)
    time.sleep(0.002)
time.sleep(1)
"""


@pytest.mark.parametrize("distro", ["kilted", "jazzy"])
def test_the_node_reads_custom_channels_and_publishes_any_target(ros, data, models, tmp_path):
    model, state = models("force"), data.toy(3, seconds=5)
    names = "t_sim_ns", "steering_wheel_angle", "push", "gear"
    np.save(tmp_path / "toy.npy", np.column_stack([state[name] for name in names]))
    (tmp_path / "toy.toml").write_text(NODE_MAPPING)
    node = ros.simlog("estimate", model.folder, "/toy", "--mapping", "toy.toml", "--publish", "/f")
    assert node.stdout.readline().startswith("Estimating force")
    recording = ros.record("/f", "--logs", "received")
    deadline = time.monotonic() + 30
    while not simlog.open_run(recording.id, tmp_path / "received").manifest.streams:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    ros.python("-c", PUBLISHER).communicate(timeout=60)
    recording.stop()
    node.send_signal(signal.SIGINT)
    said = node.communicate(timeout=60)
    assert node.returncode == 0, said
    received = simlog.open_run(recording.id, tmp_path / "received").reader.read("/f")
    assert received["name"][0].as_py() == ["force", "force_band", "outside"]
    wanted = simlog.predict(model, data.logs / "run-03")[: len(received)]
    assert len(received) > 90
    found = np.array(received["position"].to_pylist())[:, :2]
    np.testing.assert_allclose(found, wanted.select("force", "force_band"), atol=0.1)
