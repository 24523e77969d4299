"""The built-in mappings and frames, on messages that went through the real codec."""

import io
import itertools

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from simlog.logger.ros.frames import COMPRESSED, RAW, from_frames, to_frames
from simlog.logger.ros.mappings import TopicMapper
from simlog.logger.ros.names import is_command
from simlog.logger.ros.standard_messages import encode
from simlog.logger.ros.topics import TopicDecoder
from simlog.logger.ros.types import TypeLibrary
from simlog.logger.runs.catalog import open_run, run_ids

IMU, ODOMETRY = "sensor_msgs/msg/Imu", "nav_msgs/msg/Odometry"
TWIST, POSE = "geometry_msgs/msg/TwistStamped", "geometry_msgs/msg/PoseStamped"
ACKERMANN = "ackermann_msgs/msg/AckermannDriveStamped"


def decoded(type_name, fields):
    payloads = encode(type_name, {name: pa.array([value]) for name, value in fields.items()})
    return TopicDecoder(TypeLibrary().get(type_name)).batch(payloads, [1])


def mapped(*topics):
    mapper = TopicMapper()
    for topic, type_name, fields in topics:
        mapper.observe(topic, type_name, decoded(type_name, fields))
    return mapper


def sources(mapper):
    return {name: entry.source for name, entry in mapper.mapping().channels.items()}


@pytest.mark.parametrize(
    ("name", "field", "channel"),
    [("Twist", "linear.y", "vy"), ("Accel", "linear.y", "ay"), ("Pose", "position.y", "y")],
)
@pytest.mark.parametrize(
    ("form", "depth"),
    [("", 0), ("Stamped", 1), ("WithCovariance", 1), ("WithCovarianceStamped", 2)],
)
def test_every_form_of_a_geometry_message_is_mapped(name, field, channel, form, depth):
    path = f"{name.lower()}." * depth + field
    entry = (
        mapped(("/t", f"geometry_msgs/msg/{name}{form}", {path: 1.0})).mapping().channels[channel]
    )
    assert (entry.source, entry.gravity) == (f"/t:{path}", False)


def test_an_imu_includes_gravity_and_maps_nothing_that_it_marks_absent():
    fields = {"orientation.w": 1.0, "orientation_covariance": [-1.0] + [0.0] * 8}
    channels = mapped(("/imu", IMU, fields)).mapping().channels
    assert list(channels) == ["ax", "ay", "az", "roll_rate", "pitch_rate", "yaw_rate"]
    assert channels["ay"].gravity
    assert channels["ay"].absent.field == "linear_acceleration_covariance[0]"


@pytest.mark.parametrize(
    ("type_name", "commands", "measurements"),
    [
        (
            TWIST,
            "/cmd_vel /robot1/cmd_vel_nav /cmdVel /diff_drive_controller/cmd_vel_out /joy_vel"
            " /mavros/setpoint_velocity/x /teleop /twist_mux/output"
            " /target_velocity /control/twist",
            "/vehicle_velocity /twist /control/current_twist /gnss/vel /carla/ego_vehicle/speed",
        ),
        (POSE, "/goal_pose /initialpose /move_base_simple/goal /set_pose", "/amcl_pose /pose"),
        (ACKERMANN, "/drive /ackermann_cmd /vesc/input/navigation", "/steering /drive/state"),
        (ODOMETRY, "/reference_odom /desired_state", "/diff_drive_controller/odom /nav/odom"),
    ],
)
def test_commands_are_distinguished_from_measurements(type_name, commands, measurements):
    topics = [*commands.split(), *measurements.split()]
    assert [topic for topic in topics if is_command(topic, type_name)] == commands.split()


def test_the_choice_does_not_depend_on_the_order_of_arrival():
    moving = {"twist.twist.linear.x": 1.0, "twist.twist.angular.z": 0.1}
    topics = [
        ("/a", ODOMETRY, {"pose.pose.position.x": 1.0}),
        ("/b_noisy", ODOMETRY, moving),
        ("/odometry", ODOMETRY, moving),
        ("/cmd_vel", TWIST, {"twist.linear.x": 9.0}),
        ("/steering", ACKERMANN, {"drive.speed": 9.0}),
    ]
    for order in itertools.permutations(topics):
        mapper = mapped(*order)
        chosen = {name: source.partition(":")[0] for name, source in sources(mapper).items()}
        assert [chosen[name] for name in ("vx", "vy", "x")] == ["/odometry", "/odometry", "/a"]
        passed = [source.partition(":")[0] for source in mapper.choose().alternatives["vx"]]
        assert passed == ["/b_noisy", "/a", "/steering"]


def test_odometry_in_the_plane_gives_the_heading_and_an_imu_the_tilt():
    planar = {"pose.pose.orientation.z": 0.6, "pose.pose.orientation.w": 0.8}
    planar["pose.pose.orientation.x"] = 1e-20  # As robot_localization leaves it
    tilted = {"orientation.x": 0.1, "orientation.w": 1.0}
    chosen = sources(mapped(("/odom", ODOMETRY, planar), ("/imu", IMU, tilted)))
    assert [chosen[name].partition(":")[0] for name in ("roll", "pitch", "yaw")] == [
        "/imu",
        "/imu",
        "/odom",
    ]


def test_an_ackermann_speed_that_nobody_filled_is_no_speed():
    mapper = mapped(("/steering", ACKERMANN, {"drive.steering_angle": 0.1}))
    assert sources(mapper) == {"road_wheel_angle": "/steering:drive.steering_angle"}


@pytest.mark.parametrize(
    ("bag", "expected"),
    [
        (
            "vehicle_steer_imu_db3",
            {
                "vx": "/vehicle_velocity",
                "yaw_rate": "/vehicle_state",
                "road_wheel_angle": "/steering",
            },
        ),
        ("robot_kf_odom_db3", dict.fromkeys(["vx", "vy", "x", "yaw", "yaw_rate"], "/odom")),
    ],
)
def test_real_bags_map_their_measurements(cli, logs, samples, bag, expected):
    cli("import", samples / "ros2" / bag)
    channels = open_run(run_ids(logs)[0], logs).manifest.mapping.channels
    assert {name: channels[name].source.partition(":")[0] for name in expected} == expected


def image(encoding, width, height, step, data, big=0):
    fields = {"encoding": encoding, "width": width, "height": height, "step": step}
    return decoded(RAW, fields | {"data": data, "is_bigendian": big})


@given(
    kind=st.sampled_from(
        [
            ("rgb8", 3),
            ("bgr8", 3),
            ("bgra8", 4),
            ("mono8", 1),
            ("mono16", 2),
            ("32FC1", 4),
            ("yuv422", 2),
        ]
    ),
    width=st.integers(0, 9),
    height=st.integers(0, 9),
    padding=st.integers(0, 3),
    cut=st.integers(0, 1),
    big=st.integers(0, 1),
    compress=st.booleans(),
)
def test_no_byte_of_a_raw_image_is_lost(kind, width, height, padding, cut, big, compress):
    pixels = np.random.default_rng(width).integers(0, 256, (height, width * kind[1]), np.uint8)
    rows = np.pad(pixels, ((0, 0), (0, padding)))
    batch = image(kind[0], width, height, rows.shape[1], rows.tobytes()[cut:], big)
    frames = to_frames(batch, RAW, compress)
    assert from_frames(frames, RAW).select(batch.schema.names).equals(batch)


def test_a_frame_shows_the_picture_in_rgb_and_in_its_own_byte_order():
    def pixel(batch):
        return Image.open(io.BytesIO(to_frames(batch, RAW)["image"][0].as_py())).getpixel((0, 0))

    assert pixel(image("bgr8", 1, 1, 4, bytes([1, 2, 3, 0]))) == (3, 2, 1)
    assert pixel(image("mono16", 1, 1, 2, bytes([1, 2]), big=1)) == 258


@pytest.mark.parametrize(
    ("step", "size", "mapped_as_frame"), [(0, 6, True), (1, 6, True), (0, 5, False)]
)
def test_a_picture_whose_step_was_not_filled_in_is_still_one(step, size, mapped_as_frame):
    batch, mapper = image("rgb8", 1, 2, step, bytes(range(size))), TopicMapper()
    mapper.observe("/camera", RAW, batch)
    frames = to_frames(batch, RAW)
    assert bool(sources(mapper)) == mapped_as_frame
    if mapped_as_frame:
        assert Image.open(io.BytesIO(frames["image"][0].as_py())).getpixel((0, 1)) == (3, 4, 5)
    assert from_frames(frames, RAW).select(batch.schema.names).equals(batch)


def test_compressed_pictures_stay_as_they_are_and_video_is_kept_but_is_no_frame():
    file = io.BytesIO()
    Image.new("RGB", (4, 4)).save(file, "jpeg")
    for name, data in (("jpeg", file.getvalue()), ("h264", b"\0\0\0\1video")):
        batch = decoded(COMPRESSED, {"format": name, "data": data})
        frames, mapper = to_frames(batch, COMPRESSED), TopicMapper()
        mapper.observe("/camera", COMPRESSED, frames)
        assert sources(mapper) == ({"frame": "/camera:image"} if name == "jpeg" else {})
        assert (frames["image"][0].as_py() == data) == (name == "jpeg")
        assert from_frames(frames, COMPRESSED).select(batch.schema.names).equals(batch)
