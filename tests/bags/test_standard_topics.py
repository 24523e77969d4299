"""What ROS's own tools get from an export: standard types, QoS, and a file that they can index."""

import io
import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import NonSeekingReader, make_reader
from mcap_ros2.decoder import DecoderFactory
from rosbags.highlevel import AnyReader
from ruamel.yaml import YAML
from scipy.spatial.transform import Rotation

from simlog import Recorder, export_run
from simlog.logger.exporters.mcap_writer import McapWriter, Messages
from simlog.logger.ros.qos import offered_profiles, profiles_text
from simlog.schemas.run import StreamInfo

G = 9.80665
POSE = {"x": 1.0, "y": 2.0, "z": 0.5, "roll": 0.1, "pitch": -0.2, "yaw": 2.0}
MOTION = {"vx": 20.0, "vy": -0.5, "vz": 0.1, "roll_rate": 0.01, "pitch_rate": 0.02, "yaw_rate": 0.3}
PLACE = {"latitude": math.radians(48), "longitude": math.radians(-11)}


def exported(tmp_path, channels, mapping=None, t_ns=(0, 10**7)):
    """A run with these values, and its export's messages by topic."""
    columns = {n: v if isinstance(v, list) else [v] * len(t_ns) for n, v in channels.items()}
    with Recorder(tmp_path / "made", mapping=mapping) as recorder:
        recorder.write("state", pa.table(columns | {"t_ns": list(t_ns)}))
    export_run(recorder.run, tmp_path / "a.mcap")
    topics = {}
    with (tmp_path / "a.mcap").open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        for _, channel, _, message in reader.iter_decoded_messages():
            topics.setdefault(channel.topic, []).append(message)
    return recorder.run, topics


def parts(vector):
    return [getattr(vector, axis) for axis in "xyzw" if hasattr(vector, axis)]


def test_a_simulated_car_has_an_imu_odometry_a_transform_and_a_fix(tmp_path, imported):
    others = {"ax": 1.0, "ay": 2.0, "az": 0.0, "throttle": [0.25, None]}
    run, topics = exported(tmp_path, POSE | MOTION | PLACE | others)

    counts = dict.fromkeys(("/simlog/channels", "/imu", "/accel", "/odom", "/tf", "/fix"), 2)
    rest = {"/simlog/channels/throttle": 1}
    counts |= {"/simlog/channels/speed": 2}
    assert {name: len(messages) for name, messages in topics.items()} == counts | rest
    imu, odom, fix = topics["/imu"][1], topics["/odom"][1], topics["/fix"][1]
    (tf,) = topics["/tf"][1].transforms
    world_from_car = Rotation.from_euler("ZYX", [2.0, -0.2, 0.1])
    for rotation in (imu.orientation, odom.pose.pose.orientation, tf.transform.rotation):
        assert Rotation.from_quat(parts(rotation)).approx_equal(world_from_car)
    specific_force = np.array([1, 2, 0]) + world_from_car.inv().apply([0, 0, G])
    assert parts(imu.linear_acceleration) == pytest.approx(specific_force)
    assert parts(topics["/accel"][0].accel.linear) == [1, 2, 0]
    assert parts(imu.angular_velocity) == parts(odom.twist.twist.angular) == [0.01, 0.02, 0.3]
    assert parts(odom.pose.pose.position) == parts(tf.transform.translation) == [1, 2, 0.5]
    assert parts(odom.twist.twist.linear) == [20, -0.5, 0.1]
    for message in (odom, tf):
        assert (message.header.frame_id, message.child_frame_id) == ("odom", "base_link")
        assert message.header.stamp.nanosec == 10**7
    assert (fix.latitude, fix.longitude, fix.status.status) == pytest.approx((48, -11, 0))
    assert math.isnan(fix.altitude)
    assert topics["/simlog/channels/throttle"][0].data == 0.25

    back = imported(tmp_path / "a.mcap")
    assert (list(back.manifest.streams), back.manifest.alternatives) == (["/simlog/channels"], {})
    assert back.channels().equals(run.channels())
    unmarked = (tmp_path / "a.mcap").read_bytes().replace(b"simlog_copy_of", b"simlog_unknown")
    (tmp_path / "converted.mcap").write_bytes(unmarked)  # As `ros2 bag convert` leaves it
    assert imported(tmp_path / "converted.mcap").channels().equals(run.channels())


def test_what_a_run_lacks_is_marked_and_never_zero(tmp_path):
    channels = {"ay": 3.0, "x": [1.0, None], "y": [2.0, None], "yaw": 1.0, "vx": 9.0}
    _, topics = exported(tmp_path, channels, {"channels": {"ay": {"gravity": True}}})

    assert set(topics) == {"/simlog/channels", "/simlog/channels/yaw", "/imu", "/odom", "/tf"}
    imu, (placed, lost) = topics["/imu"][0], topics["/odom"]
    np.testing.assert_equal(parts(imu.linear_acceleration), [np.nan, 3, np.nan])
    assert imu.orientation_covariance[0] == imu.angular_velocity_covariance[0] == -1
    assert imu.linear_acceleration_covariance[0] == 0
    np.testing.assert_equal(parts(placed.pose.pose.position), [1, 2, np.nan])
    assert placed.pose.covariance[::7] == placed.twist.covariance[::7] == [0] * 3 + [-1] * 3
    assert lost.pose.covariance[::7] == [-1] * 6
    ((tf,),) = (message.transforms for message in topics["/tf"])
    assert (tf.child_frame_id, parts(tf.transform.translation)) == ("base_footprint", [1, 2, 0])


def test_stamps_rise_through_negative_times_and_resets(tmp_path, imported):
    t_ns = [step * 10**8 for step in range(-10, 30)] * 2
    run, topics = exported(tmp_path, {"vx": 1.0}, t_ns=t_ns)
    stamps = [m.header.stamp.sec * 10**9 + m.header.stamp.nanosec for m in topics["/odom"]]
    assert (stamps[0], len(stamps), min(np.diff(stamps))) == (0, 80, 10**8)
    assert imported(tmp_path / "a.mcap").channels().equals(run.channels())


def test_a_real_bag_s_qos_is_exported_in_the_numbers_that_every_release_reads(
    samples, tmp_path, imported
):
    run = imported(samples / "ros2" / "custom_types_jazzy_mcap")
    name, info = next(iter(run.manifest.streams.items()))
    assert "reliability: reliable" in info.details["offered_qos_profiles"]
    export_run(run, tmp_path / "a.mcap", name)
    text = imported(tmp_path / "a.mcap").manifest.streams[name].details["offered_qos_profiles"]
    original, written = (YAML().load(t)[0] for t in (info.details["offered_qos_profiles"], text))
    assert list(written) == list(original)
    assert (written["reliability"], written["deadline"]) == (1, original["deadline"])
    assert all(isinstance(written[key], int) for key in ("history", "durability", "liveliness"))
    with AnyReader([tmp_path / "a.mcap"]) as reader:
        profile = reader.connections[0].ext.offered_qos_profiles[0]
    assert profile.durability.name.lower() == original["durability"]


@pytest.mark.parametrize(
    ("details", "expected"),
    [
        ({"qos": [{"reliability": "best_effort", "durability": "transient_local"}]}, [(2, 1)]),
        ({"offered_qos_profiles": "- {reliability: 1, durability: 1}\n- {}"}, [(1, 1), (1, 2)]),
        *(({"offered_qos_profiles": text}, []) for text in ("", "[", "7", "- a", "- {depth: x}")),
    ],
)
def test_qos_is_read_in_any_form_and_left_out_where_it_is_damaged(details, expected):
    text = profiles_text(offered_profiles(StreamInfo(details=details)))
    assert [(p["reliability"], p["durability"]) for p in YAML().load(text) or ()] == expected


TIMES_AND_SIZES = st.tuples(st.integers(0, 2**62), st.sampled_from([0, 1, 12, 700, 2**19, 2**20]))


@given(st.lists(st.lists(TIMES_AND_SIZES, max_size=4), min_size=1, max_size=3))
def test_written_messages_are_found_through_the_index_and_without_it(topics):
    writer, parts, sent = McapWriter(file := io.BytesIO(), "ros2"), [], []
    for number, messages in enumerate(topics):
        channel = writer.add_channel(f"/{number}", "cdr", writer.add_schema("a", "b", b""), {})
        times = np.array([time for time, _ in messages], np.int64)
        payloads = [bytes([number]) * size for _, size in messages]
        parts.append(Messages(pa.array(payloads, pa.large_binary()), channel, times, times + 1))
        sent += [(channel, time, time + 1, p) for time, p in zip(times, payloads, strict=True)]
    writer.add_messages(*parts)
    writer.finish()

    for open_reader in (make_reader, NonSeekingReader):
        reader = open_reader(io.BytesIO(file.getvalue()), validate_crcs=True)
        read = [(c.id, m.log_time, m.publish_time, m.data) for _, c, m in reader.iter_messages()]
        assert sorted(read) == sorted(sent)
    summary = make_reader(io.BytesIO(file.getvalue())).get_summary()
    assert summary.statistics.message_count == len(sent)
