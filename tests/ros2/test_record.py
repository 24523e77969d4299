"""`simlog record ros2`, against real rclpy publishers in other processes."""

import io
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

from simlog.logger.runs.catalog import open_run, run_ids
from support.ros import RecorderProcess

ODOMETRY = "nav_msgs/msg/Odometry"
TWIST = "geometry_msgs/msg/Twist"
CLOCK = "rosgraph_msgs/msg/Clock"
REAL = [("kilted", None), ("jazzy", None)]
HUMBLE = ("jazzy", "humble")
on_kilted_only = pytest.mark.parametrize("distro", ["kilted"])


def counts(run):
    return {name: (info.rows, info.lost) for name, info in run.manifest.streams.items()}


def test_all_topics_are_recorded_mapped_and_reported(ros, logs):
    peer = ros.peer()
    peer.advertise("/imu", reliable=False)
    peer.advertise("/odom", ODOMETRY)
    peer.advertise("/cmd_vel", TWIST)
    peer.advertise("/camera", "sensor_msgs/msg/Image")
    peer.advertise("/mode", "lifecycle_msgs/msg/TransitionEvent", latched=True)
    peer.one("/mode", {"goal_state.label": "active", "goal_state.id": 3})
    recording = ros.record("--tag", "mu=0.40")
    peer.advertise("/late", "std_msgs/msg/Float64")
    topics = ["/imu", "/odom", "/cmd_vel", "/late"]
    peer.matched(*topics)
    fields = {
        "/imu": {"linear_acceleration.y": 2.5, "angular_velocity.z": 0.25},
        "/odom": {"twist.twist.linear.x": 10.0, "twist.twist.angular.z": 0.24},
        "/cmd_vel": {"linear.x": 99.0},
    }
    peer.series([*topics, "/camera"], 200, 500, fields=fields)
    recording.stop(signal.SIGTERM)

    run = open_run(recording.id, logs)
    assert counts(run) == dict.fromkeys(topics, (200, 0)) | {"/mode": (1, 0)}
    assert (run.status, run.tags, run.manifest.simulated) == ("complete", {"mu": 0.4}, None)
    assert run.stream("/mode")["goal_state.label"].to_list() == ["active"]
    assert "linear_acceleration" in run.manifest.definitions["sensor_msgs/msg/Imu"]
    assert run.manifest.streams["/imu"].details["qos"][0]["reliability"] == "best_effort"
    imu = run.stream("/imu")
    assert (imu["t_receive_ns"] >= imu["t_source_ns"]).all()
    channels = run.channels(["ay", "vx", "yaw_rate"])
    assert channels["t_ns"].to_list() == [10**9 + 10**7 * row for row in range(200)]
    assert channels.select("ay", "vx", "yaw_rate").unique().rows() == [(2.5, 10.0, 0.25)]
    for shown in (run.id, "/odom:twist.twist.linear.x", "clock: header"):
        assert shown in recording.out
    assert "/camera is left out" in recording.err


def test_a_starved_recorder_is_ready_only_once_it_has_all_that_is_there(ros, logs):
    topics = {"/a": "sensor_msgs/msg/Imu", "/b": ODOMETRY, "/c": TWIST, "/d": "std_msgs/msg/Bool"}
    peer = ros.peer()
    for topic, type_name in topics.items():
        peer.advertise(topic, type_name)
    process = ros.simlog("record", "ros2", *topics)
    peer.await_any_subscriber()
    for _ in range(3):  # As on a crowded machine, but at no cost to the other tests.
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.6)
        process.send_signal(signal.SIGCONT)
        time.sleep(0.01)
    recording = RecorderProcess(process)
    assert peer.subscribed() == list(topics)
    peer.series(list(topics), 20, 1000)
    recording.stop()

    assert recording.line.startswith("Recording 4 topics")
    assert counts(open_run(recording.id, logs)) == dict.fromkeys(topics, (20, 0))


def test_a_node_that_is_heard_only_at_its_next_announcement_is_waited_for(ros):
    peers = {"/imu": ros.peer(), "/late": ros.peer()}
    for topic, peer in peers.items():
        peer.advertise(topic)
    peers["/late"].process.send_signal(signal.SIGSTOP)
    process = ros.simlog("record", "ros2")
    peers["/imu"].await_any_subscriber()
    time.sleep(1.2)
    peers["/late"].process.send_signal(signal.SIGCONT)
    assert RecorderProcess(process).line.startswith("Recording 3 topics")  # And /parameter_events


def test_fast_simulation_with_a_reset_keeps_its_time_scale_and_episodes(ros, logs):
    peer = ros.peer()
    peer.advertise("/clock", CLOCK)
    peer.advertise("/vehicle/velocity", TWIST)
    peer.advertise("/other")
    recording = ros.record("/vehicle/*")
    peer.matched("/clock", "/vehicle/velocity")
    for _ in range(2):
        fields = {"/vehicle/velocity": {"linear.x": 5.0}}
        peer.series(["/clock", "/vehicle/velocity", "/other"], 400, 1000, fields=fields)
    recording.stop()

    run = open_run(recording.id, logs)
    assert set(run.manifest.streams) == {"/clock", "/vehicle/velocity"}
    assert run.manifest.simulated
    episodes = run.channels(["vx"]).partition_by("episode")
    spans = [(rows["t_ns"].max() - rows["t_ns"].min()) / 1e9 for rows in episodes]
    assert spans == pytest.approx([4, 4], abs=0.3)


@pytest.mark.parametrize(("distro", "like"), [*REAL, HUMBLE, ("jazzy", "humble+callbacks")])
def test_each_kind_of_publisher_is_stored_once_and_a_restart_is_no_loss(ros, logs, like):
    peer = ros.peer()
    peer.advertise("/imu#first")
    recording = ros.record("imu", like=like)
    peer.matched("/imu#first")
    peer.series(["/imu#first"], 50, 1000, start_s=1)
    peer.advertise("/imu#best_effort", reliable=False)
    peer.matched("/imu#best_effort")
    peer.series(["/imu#first"], 50, 1000, start_s=1.5)
    peer.series(["/imu#best_effort"], 50, 1000, start_s=2)
    peer.destroy("/imu#first")
    peer.advertise("/imu#again", latched=True)
    peer.matched("/imu#again", subscriptions=3)
    peer.series(["/imu#again"], 50, 1000, start_s=2.5)
    recording.stop()

    run = open_run(recording.id, logs)
    stamps = run.stream("/imu")["t_header_ns"].sort().to_list()
    assert stamps == [10**9 + 10**7 * row for row in range(200)]
    assert run.manifest.streams["/imu"].lost == (None if "humble" in str(like) else 0)


@pytest.mark.parametrize(("distro", "like"), [*REAL, HUMBLE])
def test_a_frozen_recorder_counts_what_it_lost(ros, logs, like):
    peer = ros.peer()
    peer.advertise("/imu", depth=10)
    recording = ros.record("/imu", like=like)
    peer.matched("/imu")
    peer.series(["/imu"], 100, 500, start_s=1, step_s=0.001)
    recording.process.send_signal(signal.SIGSTOP)
    peer.series(["/imu"], 3000, 10_000, start_s=1.1, step_s=0.001, wait=False)
    recording.process.send_signal(signal.SIGCONT)
    peer.series(["/imu"], 100, 500, start_s=4.1, step_s=0.001)
    recording.stop()

    info = open_run(recording.id, logs).manifest.streams["/imu"]
    assert info.lost > 0
    assert info.rows + info.lost == 3200
    assert info.losses.basis == ("estimated" if like == "humble" else "counted")
    assert f"{info.lost:,}" in recording.out


def test_a_publisher_that_ends_while_the_recorder_is_frozen_leaves_no_false_count(ros, logs):
    peer = ros.peer()
    peer.advertise("/imu#first", reliable=False)
    recording = ros.record("/imu")
    peer.matched("/imu#first")
    peer.series(["/imu#first"], 100, 500)
    recording.process.send_signal(signal.SIGSTOP)
    peer.series(["/imu#first"], 3000, 5000, start_s=2)
    peer.destroy("/imu#first")
    recording.process.send_signal(signal.SIGCONT)
    peer.advertise("/imu#again", reliable=False)
    peer.matched("/imu#again")
    peer.series(["/imu#again"], 100, 500, start_s=32)
    recording.stop()

    info = open_run(recording.id, logs).manifest.streams["/imu"]
    assert info.losses.basis == "lower_bound"
    assert info.lost is None and info.lost_at_least <= 3200 - info.rows


@pytest.mark.parametrize(("distro", "like"), [*REAL, HUMBLE])
def test_two_publishers_with_one_frame_are_not_blended(ros, logs, like):
    peer, names = ros.peer(), ["/imu#a", "/imu#b"]
    for name in names:
        peer.advertise(name)
    peer.series(names[1:], 1000, 10**5, wait=False)
    recording = ros.record("/imu", like=like)
    peer.matched(*names)
    fields = {name: {"angular_velocity.z": float(n)} for n, name in enumerate(names, 1)}
    peer.series(names, 100, 500, fields=fields)
    recording.stop()

    run = open_run(recording.id, logs)
    assert run.manifest.streams["/imu"].rows == 200
    (note,) = run.manifest.notes
    assert note in recording.err + recording.out
    if like == "humble":
        assert "had 2 publishers at once" in note
    else:
        assert run.channels(["yaw_rate"])["yaw_rate"].to_list() == [1] * 100
        assert ("publisher 1 (/peer)" if ros.distro == "kilted" else "publisher 1 gives") in note


@pytest.mark.parametrize(("distro", "like"), [("kilted", "cyclone"), ("kilted", "callbacks")])
def test_other_middleware_and_plain_callbacks_keep_arrival_times(ros, logs, like):
    peer = ros.peer()
    peer.advertise("/imu")
    recording = ros.record("/imu", like=like)
    peer.matched("/imu")
    peer.series(["/imu"], 200, 500, skip=[50, 51, 120])
    recording.stop()

    run = open_run(recording.id, logs)
    assert counts(run) == {"/imu": (197, 3 if like == "cyclone" else 0)}
    imu = run.stream("/imu")
    assert 0 <= (imu["t_receive_ns"] - imu["t_source_ns"]).median() < 1e8


def test_kill_loses_at_most_a_quarter_second_even_with_a_blocked_terminal(ros, logs):
    peer = ros.peer()
    peer.advertise("/imu")
    peer.advertise("/camera", "sensor_msgs/msg/Image")
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    os.write(writer, bytes(2**20))
    os.set_blocking(writer, True)
    process = ros.simlog("record", "ros2", "/imu", "/camera", stdout=writer, stderr=writer)
    peer.matched("/imu", "/camera")
    picture = {"height": 48, "width": 64, "step": 64, "encoding": "mono8", "data": [7] * 3072}
    peer.send("series", ["/imu", "/camera"], 10**5, 100, fields={"/camera": picture})
    deadline = time.monotonic() + 30
    while "frame" not in open_run(run_ids(logs)[0], logs).manifest.mapping.channels:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    time.sleep(1)
    killed = time.time_ns()
    process.kill()
    process.wait()
    os.close(reader), os.close(writer)

    run = open_run(run_ids(logs)[0], logs)
    assert run.status == "recovered"
    assert {"ay", "frame"} <= set(run.manifest.mapping.channels)
    for topic in ("/imu", "/camera"):
        rows = run.stream(topic)
        assert rows["_sequence"].to_list() == list(range(1, len(rows) + 1))
        assert killed - rows["t_source_ns"].max() <= 0.25e9
    assert run.manifest.streams["/camera"].kind == "frames"
    assert (np.array(Image.open(io.BytesIO(rows["image"][0]))) == np.full((48, 64), 7)).all()


@on_kilted_only
def test_unknown_absent_and_quiet_topics_are_reported_while_the_rest_records(ros, logs):
    peer = ros.peer()
    peer.advertise("/imu")
    peer.advertise("/odom", ODOMETRY)
    recording = ros.record("/imu", "/odom", "/imuu", "--duration", 4.5, like="without_nav_msgs")
    peer.matched("/imu")
    peer.series(["/imu", "/odom"], 50, 100)
    recording.finish()

    run = open_run(recording.id, logs)
    assert counts(run) == {"/imu": (50, 0)}
    for report in ("builds nav_msgs", '/imuu has no publisher. Did you mean "/imu"', "/imu went q"):
        assert report in recording.err
        assert report in " ".join(run.manifest.notes)


@on_kilted_only
@pytest.mark.parametrize(
    ("step_s", "same_host"), [(-3600, True), (-0.2, True), (3600, False)], ids=str
)
def test_setting_the_system_clock_costs_no_message_no_duration_and_no_order(
    ros, logs, tmp_path, step_s, same_host
):
    peer = ros.peer()
    peer.advertise("/imu")
    recording = ros.record("/imu", "--duration", 3.5, like="settable_clock")
    peer.matched("/imu")
    after, step = time.time_ns() + 4 * 10**8, round(step_s * 1e9)
    (tmp_path / "next").write_text(f"{after} {step}")
    (tmp_path / "next").rename(tmp_path / "step")
    true = peer.on_wall_clock("/imu", 120, 100, after, step * same_host)
    recording.finish()

    run = open_run(recording.id, logs)
    assert counts(run) == {"/imu": (120, 0)}
    assert run.manifest.details["clock_steps_ns"] == pytest.approx([step], abs=2e6)
    assert f"set {'back' if step < 0 else 'forward'} by {abs(step_s):,.1f}" in recording.err
    assert run.clock.startswith("receive" if same_host else "header")
    channels, received = run.channels(["ay"]), run.stream("/imu")["t_receive_ns"]
    assert received.is_sorted()
    assert (channels["episode"].max(), len(channels)) == (0, 120)
    delays = channels["t_ns"].to_numpy() - true  # A busy machine may hold up any one message.
    assert -2e6 < delays[:20].min() < 5e7 and -2e6 < delays[-20:].min() < 5e7


def test_a_publisher_s_other_version_of_a_type_is_not_decoded_as_the_installed_one(ros, logs):
    peer = ros.peer()
    peer.advertise("/imu")
    peer.advertise("/odom", ODOMETRY)
    recording = ros.record("/imu", "/odom", like="other_odometry")
    peer.matched("/imu", "/odom")
    peer.series(["/imu", "/odom"], 20, 1000, fields={"/odom": {"twist.twist.linear.x": 1.0}})
    recording.stop()

    run = open_run(recording.id, logs)
    assert counts(run) == {"/imu": (20, 0), "/odom": (20, 0)}
    assert run.stream("/odom").columns[-1] == "data"
    assert "/odom is kept as bytes" in recording.err
    assert {"ay", "vx"} & set(run.manifest.mapping.channels) == {"ay"}


@on_kilted_only
def test_recording_nothing_fails_and_leaves_no_run(ros, logs):
    recording = ros.record("/imu", "--duration", 0.1)
    recording.finish(status=1)
    assert "no message arrived" in recording.err
    assert run_ids(logs) == []


@on_kilted_only
def test_full_disk_stops_the_recording_and_keeps_what_was_written(ros, logs):
    logs.mkdir()
    assert ros.start("mount", "-t", "tmpfs", "-o", "size=300k", "tmpfs", logs).wait() == 0
    peer = ros.peer()
    peer.advertise("/imu")
    recording = ros.record("/imu", "--logs", logs)
    peer.send("series", ["/imu"], 10**5, 1000)
    recording.finish(status=1)
    assert "all that was written is kept" in recording.err
    (listed,) = json.loads(ros.simlog("ls", "--json", "--logs", logs).communicate()[0])
    assert listed["streams"]["/imu"]["rows"] > 300


AROUND_A_SIMULATION = """
from simlog import Ros2Recorder, SimlogError
for name in ("one", "two"):
    with Ros2Recorder(["/imu"], run_id=name, cell="c1", tags={"mu": 1}) as recorder:
        try:
            recorder.wait_until_matched(0.1 if name == "one" else 30)
        except SimlogError as error:
            print(error.problem, flush=True)
        recorder.wait_until_matched(30)
        print("matched", flush=True)
        input()
    print(recorder.run.id, flush=True)
"""


def test_python_starts_and_stops_a_recording_around_each_simulation(ros, logs):
    peer, runner = ros.peer(), ros.python("-c", AROUND_A_SIMULATION, stderr=None)
    assert "/imu has no publisher" in runner.stdout.readline()
    peer.advertise("/imu")
    for name in ("one", "two"):
        assert runner.stdout.readline() == "matched\n"
        peer.series(["/imu"], 30, 1000)
        print(file=runner.stdin, flush=True)
        assert runner.stdout.readline() == f"{name}\n"
        run = open_run(name, logs)
        assert (counts(run), run.manifest.cell, run.tags) == ({"/imu": (30, 0)}, "c1", {"mu": 1})


INTERRUPTED_START = """
import pathlib, sys
from simlog import Ros2Recorder
class Interrupted(Ros2Recorder):
    def _wait(self, done, timeout_s):
        raise KeyboardInterrupt
try:
    Interrupted(["/imu"], logs=sys.argv[1]).start()
except KeyboardInterrupt:
    print(list(pathlib.Path(sys.argv[1]).glob("*/run.json")))
"""


@on_kilted_only
def test_ctrl_c_during_discovery_leaves_nothing_recording(ros, logs):
    assert ros.python("-c", INTERRUPTED_START, logs).communicate()[0] == "[]\n"


FAILURE_WHILE_WAITING = """
from simlog import Ros2Recorder, SimlogError
from simlog.logger.bridges.ros2.discovery import Discovery
def fail(self):
    raise SimlogError("the graph broke.")
recorder = Ros2Recorder(["/imu"])
print(recorder.status().topics)
try:
    recorder.wait_until_matched(1)
except SimlogError as error:
    print(error.problem)
with recorder:
    Discovery.poll = fail
    try:
        recorder.wait_until_matched(30)
    except SimlogError as error:
        print(error.problem)
"""


@on_kilted_only
def test_a_recorder_answers_before_its_start_and_names_a_failure_while_it_waits(ros):
    lines = ros.python("-c", FAILURE_WHILE_WAITING).communicate()[0].splitlines()
    assert lines == ["[]", "this recorder has not been started.", "the graph broke."]


def test_every_installed_type_has_the_fields_that_its_class_declares(ros):
    script = """
import importlib
from rclpy.serialization import serialize_message
from simlog.logger.bridges.ros2.node import installed_type, message_class
from simlog.logger.ros.topics import TopicDecoder
for package in ("sensor_msgs.msg", "rcl_interfaces.msg", "std_msgs.msg", "rcl_interfaces.srv"):
    for name, cls in vars(importlib.import_module(package)).copy().items():
        if hasattr(cls, "SLOT_TYPES"):
            name = f"{package}.{name}".replace(".", "/")
            decoder = TopicDecoder(installed_type(name))
            decoder.batch([serialize_message(message_class(name)())], [1])
            print(name, decoder.undecoded)
"""
    out, err = ros.python("-c", script).communicate()
    assert not err
    assert len(out.splitlines()) > 80
    assert [line for line in out.splitlines() if not line.endswith(" 0")] == []


@pytest.mark.parametrize("words", [["/imu,/odom"], ["--duration", "0"], ["/imu("]])
def test_wrong_usage_is_refused_before_ros_starts(cli, logs, words):
    assert "error:" in cli("record", "ros2", *words, status=2).stderr
    assert not logs.exists()


@pytest.mark.parametrize("built_for", [None, "39"])
def test_missing_or_foreign_rclpy_says_how_to_get_it(tmp_path, logs, built_for):
    hide = "sys.modules['rclpy'] = None"
    if built_for:
        (tmp_path / "rclpy").mkdir()
        (tmp_path / "rclpy" / "__init__.py").write_text("import rclpy._rclpy_pybind11")
        (tmp_path / "rclpy" / f"_rclpy_pybind11.cpython-{built_for}-x86_64-linux-gnu.so").touch()
        hide = "sys.path.insert(0, '.')"
    script = f"import sys; {hide}; from simlog.cli.main import main; main()"
    command = [sys.executable, "-c", script, "record", "ros2"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert ("python3.9 -m venv" if built_for else "setup.bash") in result.stderr
    assert "Traceback" not in result.stderr
    assert not logs.exists()
