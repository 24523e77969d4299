"""`simlog replay` into `simlog record ros2`, and a bag live beside the same bag imported."""

import io
import re
import time
from types import SimpleNamespace

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from PIL import Image
from polars.testing import assert_frame_equal

from simlog import Recorder, import_paths, run_sweep
from simlog.logger.bridges.ros2 import replay as replaying
from simlog.logger.runs.catalog import open_run, run_ids
from support.bags import IMU, START_NS, ros1, write_ros1
from support.ros import RecorderProcess


def through_ros(ros, logs, run_id, speed, *topics):
    recorder = ros.simlog("record", "ros2", *topics, "--logs", "again")
    options = "--speed", speed, "--wait", 30, "--logs", logs
    replay = ros.simlog("replay", run_id, *options, env=ros.eager())
    out, err = replay.communicate(timeout=120)
    assert replay.returncode == 0, err
    recording = RecorderProcess(recorder)
    recording.stop()
    again = open_run(recording.id, logs.parent / "again")
    assert {info.lost for info in again.manifest.streams.values()} == {0}
    return again, out + err


def two_episodes(logs, names, mapping=None):
    with Recorder(logs, mapping=mapping) as recorder:
        for episode in range(2):
            t = np.arange(300) / 100
            columns = {name: 0.4 * np.sin(t + episode + n) for n, name in enumerate(names)}
            columns |= {"gear": np.full(300, 2 + episode), "t_ns": np.arange(300) * 10**7}
            recorder.write("state", pa.table(columns))
    return recorder.run


ALL_CHANNELS = "ax ay az vx vy vz x y z roll pitch yaw roll_rate pitch_rate yaw_rate throttle"


@pytest.mark.parametrize(
    ("names", "gravity"),
    [(ALL_CHANNELS, False), ("ay yaw_rate roll speed steering_wheel_angle", True)],
)
def test_any_run_comes_back_with_its_channels_gravity_time_and_episodes(ros, logs, names, gravity):
    mapping = {"channels": {"ay": {"gravity": True}}} if gravity else None
    run = two_episodes(logs, names.split(), mapping)
    again, _ = through_ros(ros, logs, run.id, 10)

    assert_frame_equal(again.channels(), run.channels())
    assert again.channels()["episode"].max() == 1
    assert again.manifest.mapping.channels["ay"].gravity == gravity
    assert again.manifest.simulated
    clock = again.stream("/clock")
    assert clock["t_sim_ns"].to_list() == run.channels()["t_ns"].to_list()


@pytest.mark.parametrize("distro", ["kilted"])
def test_a_simulator_s_run_comes_back_with_the_whole_turns_of_its_yaw(ros, logs):
    cell = {"maneuver": "step-steer", "speed_kph": 25, "steer_deg": 400, "hold_s": 8}
    run = open_run(run_sweep({"vary": cell}, logs, workers=0).cells[0].run, logs)
    assert run.channels()["yaw"].max() > 2 * np.pi
    again, _ = through_ros(ros, logs, run.id, 10)
    assert_frame_equal(again.channels(), run.channels(), check_dtypes=False)


def test_speed_scales_the_run_s_own_clock_and_frames_come_along(ros, logs):
    with Recorder(logs) as recorder:
        for step in range(40):
            file = io.BytesIO()
            Image.new("RGB", (8, 4), (step, 0, 0)).save(file, "png")
            row = pa.table({"frame": [file.getvalue()], "steering_input": [step / 40]})
            recorder.write("camera", row, t_s=step / 10)
    again, output = through_ros(ros, logs, recorder.id, 4, "/camera/*", "/simlog/*")

    assert_frame_equal(again.channels(), recorder.run.channels())
    frames = again.stream("/camera/image/compressed")
    assert frames["image"].to_list() == recorder.run.stream("camera")["frame"].to_list()
    assert float(re.search(r"at ([\d.]+)x", output)[1]) <= 4
    assert "3.9 s" in output


def test_a_bag_is_replayed_under_its_own_topics_and_types(ros, logs, cli, samples):
    cli("import", samples / "ros2" / "vehicle_steer_imu_db3")
    run = open_run(run_ids(logs)[0], logs)
    again, output = through_ros(ros, logs, run.id, 20)

    assert "/steering is not published" in output
    for topic in ("/vehicle_state", "/vehicle_velocity"):
        fields = pl.exclude("t_receive_ns", "t_source_ns", "t_sim_ns", "_sequence")
        assert_frame_equal(again.stream(topic).select(fields), run.stream(topic).select(fields))
    assert_frame_equal(again.channels(rate=20), run.channels(rate=20))


def test_two_nodes_of_a_ros_1_bag_stay_two_publishers(ros, logs, tmp_path):
    messages = [
        (f"/imu#n{n % 2}", IMU, START_NS + n * 10**7, ros1(IMU, angular_velocity__z=1.0 + n % 2))
        for n in range(100)
    ]
    (run,) = import_paths(write_ros1(tmp_path / "a.bag", messages), logs).check().runs
    again, _ = through_ros(ros, logs, run.id, 2)

    assert again.manifest.streams["/imu"].rows == 100
    yaw_rate = again.channels(["yaw_rate"])["yaw_rate"]
    assert (len(yaw_rate), yaw_rate.n_unique()) == (50, 1)


@pytest.mark.parametrize("distro", ["kilted"])
def test_a_bag_gives_the_same_dataset_imported_and_published_live(ros, cli, samples, tmp_path):
    (bag,) = (samples / "ros2" / "vehicle_steer_imu_db3").glob("*.db3")
    topics = {
        "/vehicle_state": "sensor_msgs/msg/Imu",
        "/vehicle_velocity": "geometry_msgs/msg/TwistStamped",
    }
    peer = ros.peer()
    for topic, type_name in topics.items():
        peer.advertise(topic, type_name, depth=5000)
    recording = ros.record(*topics, "--logs", "live")
    peer.matched(*topics)
    peer.bag(str(bag), list(topics), 20)
    recording.stop()
    cli("import", bag.parent, "--logs", "imported")

    rows = {}
    for way in ("live", "imported"):
        cli("build-dataset", "--logs", way, "--out", f"{way}-set")
        files = sorted((tmp_path / f"{way}-set").glob("*/*.parquet"))
        rows[way] = pl.read_parquet(files).drop("run_id").sort("t_ns")
    # Its steering is of a type that cannot be installed.
    rows["imported"] = rows["imported"].drop("road_wheel_angle")
    assert_frame_equal(rows["live"], rows["imported"], check_exact=True)
    assert len(rows["live"]) > 700
    assert rows["live"]["t_ns"].diff().min() == 50_000_000
    assert rows["live"]["vx"].max() > 8
    assert rows["live"]["yaw_rate"].std() > 0.01


def test_ctrl_c_ends_a_replay_cleanly(ros, logs):
    run = two_episodes(logs, ["vx"])
    replay = ros.simlog("replay", run.id, "--speed", 0.01, "--wait", 0)
    assert replay.stdout.readline().startswith("Replaying")
    time.sleep(0.2)
    replay.terminate()
    out, err = replay.communicate(timeout=60)
    assert (replay.returncode, err) == (0, "")
    assert "stopped before the end" in out


def test_a_speed_of_zero_is_wrong_usage(cli):
    assert "above zero" in cli("replay", "any", "--speed", 0, status=2).stderr


@pytest.mark.parametrize(("second_s", "start_s"), [(3.0, 4.0), (99, 4.0), (0.5, 1.5)])
def test_it_waits_for_a_subscriber_that_is_slow_to_take_every_topic(monkeypatch, second_s, start_s):
    now = [0.0]

    def pause(seconds, stop):
        now[0] += seconds

    def publisher(topic, matched_s):
        return SimpleNamespace(topic_name=topic, get_subscription_count=lambda: now[0] > matched_s)

    monkeypatch.setattr(replaying, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(replaying, "pause", pause)
    publishers = [publisher("/imu", 0.5), publisher("/odom", second_s), publisher("/clock", 99)]
    replaying._await_subscribers(publishers, 30, None)
    assert now[0] == pytest.approx(start_s, abs=0.1)
