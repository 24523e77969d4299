"""Live /tf_static and an export's /tf, with a tf2_msgs that ROS's own generators have built."""

import json

import pyarrow as pa
import pytest

from simlog import Recorder, export_run, import_paths
from simlog.logger.runs.catalog import open_run, run_ids
from support.bags import cdr, make

TF = "tf2_msgs/msg/TFMessage"
TF2_MSGS_HASH = "RIHS01_e369d0f05a23ae52508854b66f6aa0437f3449d652e8cbf22d5abe85d020f087"
"""That of the released package, as its bags have it."""


def latch(peer, name, parent, child, **rotation):
    fields = {f"transform__rotation__{axis}": value for axis, value in rotation.items()}
    frames = {"header__frame_id": parent, "child_frame_id": child}
    transform = make("geometry_msgs/msg/TransformStamped", **frames, **fields)
    peer.advertise(name, TF, latched=True, depth=1)
    peer.raw(name, cdr(TF, transforms=[transform]).hex())


@pytest.fixture(autouse=True)
def tf2_msgs(ros, tmp_path):
    build = ros.python("-m", "support.tf2_workspace", tmp_path / "workspace")
    assert build.wait() == 0, build.stderr.read()
    ros.source(tmp_path / "workspace")


def test_transforms_that_three_publishers_latched_earlier_turn_the_imu(ros, logs, tmp_path):
    robot, driver = ros.peer(), ros.peer()
    latch(robot, "/tf_static#rack", "base_link", "rack", z=0.5**0.5, w=0.5**0.5)
    latch(robot, "/tf_static#lidar", "rack", "lidar", w=1.0)
    latch(driver, "/tf_static", "rack", "imu", x=1.0, w=0.0)
    driver.advertise("/imu")

    ros.record("/imu", "--duration", 0.1).finish(status=1)
    assert run_ids(logs) == []  # The transforms alone are no recording.

    recording = ros.record("/imu")
    robot.matched("/tf_static#rack", "/tf_static#lidar")
    driver.matched("/imu", "/tf_static")
    measured = {"angular_velocity.z": -0.25, "linear_acceleration.x": 2.0}
    driver.series(["/imu"], 50, 500, fields={"/imu": {"header.frame_id": "imu"} | measured})
    recording.stop()

    run = open_run(recording.id, logs)
    info = run.manifest.streams["/tf_static"]
    assert (info.rows, info.lost, info.details["type_hash"]) == (3, 0, TF2_MSGS_HASH)
    turned = run.channels(["ax", "ay", "yaw_rate"]).select("ax", "ay", "yaw_rate")
    assert turned.rows() == [pytest.approx((0, 2, 0.25), abs=1e-9)] * 50

    export_run(run, tmp_path / "tf.mcap", "/tf_static")
    (again,) = import_paths(tmp_path / "tf.mcap", tmp_path / "again").check().runs
    for peer in (robot, driver):
        peer.process.kill()
    listener = ros.peer()
    replay = ros.simlog("replay", again.id, "--logs", "again", "--wait", 30, env=ros.eager())
    heard = listener.heard("/tf_static", TF, latched=True, count=3)
    assert replay.wait() == 0
    assert sum("child_frame_id='imu'" in message for message in heard) == 1 and len(heard) == 3


READ_EXPORT = """
import json, sys
from mcap.reader import make_reader
from rclpy.serialization import deserialize_message
from simlog.logger.bridges.ros2.node import message_class
messages = make_reader(open(sys.argv[1], "rb")).iter_messages()
print(json.dumps({
    channel.topic: str(deserialize_message(message.data, message_class(schema.name)))
    for schema, channel, message in messages if not schema.name.startswith("simlog")
}))
"""


def test_ros_itself_reads_each_standard_topic_of_an_export(ros, logs, tmp_path):
    row = {"t_ns": 0, "ay": 2.5, "yaw_rate": 0.25, "x": 7.5, "y": 0.0, "yaw": 0.0, "brake": 0.5}
    with Recorder(logs) as recorder:
        recorder.write("state", pa.Table.from_pylist([row | {"latitude": 0.5, "longitude": 0.0}]))
    export_run(recorder.run, tmp_path / "a.mcap")
    out, err = ros.python("-c", READ_EXPORT, "a.mcap").communicate()
    assert not err
    shown = {"/imu": "z=0.25", "/accel": "y=2.5", "/odom": "x=7.5", "/tf": "x=7.5"}
    shown |= {"/fix": "latitude=28.647", "/simlog/channels/brake": "data=0.5"}
    shown |= {"/simlog/channels/yaw": "data=0.0"}
    read = json.loads(out)
    assert read.keys() == shown.keys()
    assert [topic for topic, text in shown.items() if text not in read[topic]] == []
