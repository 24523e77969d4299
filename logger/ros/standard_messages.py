"""Standard channels as standard ROS 2 messages, in the form that `ros.mappings` reads back.

What a run lacks is NaN, an all-zero quaternion, or marked absent by a covariance of -1.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa

from simlog.logger.arrays import from_numpy
from simlog.logger.ros.cdr import UNDECODED, Decoder
from simlog.logger.ros.encode import Encoder
from simlog.logger.ros.groups import POSITIONS
from simlog.logger.ros.mappings import NAMED_CHANNELS
from simlog.logger.ros.rows import header_columns, repeated
from simlog.logger.ros.types import TypeLibrary
from simlog.logger.signals.fields import Floats, Ints
from simlog.schemas.channels import ACCELERATIONS
from simlog.schemas.mapping import ANGLES, RATES, VELOCITIES

IMU = "sensor_msgs/msg/Imu"
ODOMETRY = "nav_msgs/msg/Odometry"
ACCEL = "geometry_msgs/msg/AccelStamped"
JOINTS = "sensor_msgs/msg/JointState"
TOPICS = {IMU: "/imu", ODOMETRY: "/odom", ACCEL: "/accel"}
BODY_FRAME, WORLD_FRAME = "base_link", "odom"

_ROWS = 1024
_VECTORS = {
    IMU: {"linear_acceleration": ACCELERATIONS, "angular_velocity": RATES},
    ODOMETRY: {
        "pose.pose.position": POSITIONS,
        "twist.twist.linear": VELOCITIES,
        "twist.twist.angular": RATES,
    },
    ACCEL: {"accel.linear": ACCELERATIONS, "accel.angular": ("", "", "")},
}
_ORIENTATIONS = {IMU: "orientation", ODOMETRY: "pose.pose.orientation"}
_LINEAR, _ANGULAR = (0, 7, 14), (21, 28, 35)  # The diagonal of a 6 x 6 covariance
_ODOMETRY_COVARIANCES = {
    "pose.covariance": {"pose.pose.position": _LINEAR, "pose.pose.orientation": _ANGULAR},
    "twist.covariance": {"twist.twist.linear": _LINEAR, "twist.twist.angular": _ANGULAR},
}


@dataclass(frozen=True)
class ChannelSamples:
    """Channels that share their timestamps."""

    time: Ints
    arrival: Ints
    values: dict[str, Floats]


@dataclass(frozen=True)
class TopicMessages:
    """The messages of one topic, and when each is due."""

    topic: str
    type: str
    arrival: Ints
    payloads: Iterator[bytes]
    latched: bool = False


@cache
def _codec(type_name: str) -> tuple[Encoder, pa.RecordBatch]:
    """A type's encoder, and a row of its zeros."""
    message = TypeLibrary().get(type_name)
    all_zero = b"\0\1".ljust(1024, b"\0")  # Little-endian, and longer than any type used here
    zeros = Decoder(message).decode([all_zero]).drop_columns([UNDECODED])
    return Encoder(message), zeros


def encode_array(type_name: str, columns: dict[str, pa.Array]) -> pa.Array:
    """Messages with these fields, and zero in the others."""
    encoder, zeros = _codec(type_name)
    rest = zeros.select([name for name in zeros.schema.names if name not in columns])
    rest = rest.take(from_numpy(np.zeros(len(next(iter(columns.values()))), np.int64)))
    complete = dict(zip(rest.schema.names, rest.columns, strict=True)) | columns
    return encoder.encode_array(pa.RecordBatch.from_pydict(complete))


def encode(type_name: str, columns: dict[str, pa.Array]) -> list[bytes]:
    return list(encode_array(type_name, columns).to_pylist())


def main_channels(gravity: set[str]) -> dict[str, set[str]]:
    """The channels for which each type is sent. An Imu's accelerations include `gravity`."""
    return {
        IMU: {*RATES, *gravity},
        ODOMETRY: {*POSITIONS, *VELOCITIES},
        ACCEL: set(ACCELERATIONS) - gravity,
    }


def with_side_channels(type_name: str, main: set[str], present: set[str]) -> set[str]:
    """All of the `present` channels that a type holds. A quaternion needs all three angles."""
    names = main | (set(RATES) if type_name == ODOMETRY else set())
    if type_name in _ORIENTATIONS and present.issuperset(ANGLES):
        names |= set(ANGLES)
    return names & present


def standard_topics(sources: list[ChannelSamples], gravity: set[str]) -> list[TopicMessages]:
    """/imu, /odom and /accel, each from the source that fills most of it, and the rest by name."""
    playlist, carried = [], set[str]()
    for type_name, main in main_channels(gravity).items():
        source = max(sources, key=lambda samples: len(main & set(samples.values)), default=None)
        if source is None or not main & set(source.values):
            continue
        names = with_side_channels(type_name, main, set(source.values))
        values = {name: series for name, series in source.values.items() if name in names}
        carried |= set(values) & {*main, *ANGLES}
        playlist.append(_topic_messages(TOPICS[type_name], type_name, source, values))
    if any((np.abs(samples.values.get("yaw", 0.0)) > np.pi).any() for samples in sources):
        carried.discard("yaw")  # A quaternion cannot hold whole turns.
    return playlist + named_topics(sources, carried, taken=set())


def named_topics(
    sources: list[ChannelSamples], carried: set[str], taken: set[str]
) -> list[TopicMessages]:
    """The channels that are not yet `carried`, as joints named after them."""
    names = (f"{NAMED_CHANNELS}signals{f'_{n}' if n > 1 else ''}" for n in itertools.count(1))
    free = (name for name in names if name not in taken)
    playlist = []
    for source in sources:
        values = {name: series for name, series in source.values.items() if name not in carried}
        if values:
            playlist.append(_topic_messages(next(free), JOINTS, source, values))
    return playlist


def _topic_messages(
    topic: str, type_name: str, source: ChannelSamples, values: dict[str, Floats]
) -> TopicMessages:
    def payloads() -> Iterator[bytes]:
        for start in range(0, len(source.time), _ROWS):
            time = source.time[start : start + _ROWS]
            chunk = {name: series[start : start + _ROWS] for name, series in values.items()}
            yield from encode(type_name, message_columns(type_name, time, chunk))

    return TopicMessages(topic, type_name, source.arrival, payloads())


def message_columns(type_name: str, times: Ints, values: dict[str, Floats]) -> dict[str, pa.Array]:
    header = header_columns(times, WORLD_FRAME if type_name == ODOMETRY else BODY_FRAME)
    return header | _fields(type_name, values, len(times))


def _lists(table: Floats) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(from_numpy(table.ravel()), table.shape[1])


def _fields(type_name: str, values: dict[str, Floats], rows: int) -> dict[str, pa.Array]:
    if type_name == JOINTS:
        return {
            "name": pa.repeat(pa.scalar(list(values)), rows),
            "position": _lists(np.column_stack(list(values.values()))),
        }
    unknown = np.full(rows, np.nan)
    values = {name: np.where(np.isinf(series), np.nan, series) for name, series in values.items()}
    parts = {
        path: np.array([values.get(name, unknown) for name in group])
        for path, group in _VECTORS[type_name].items()
    }
    absent = {path: np.isnan(part).all(axis=0) for path, part in parts.items()}
    if path := _ORIENTATIONS.get(type_name):
        rotation = quaternion(*(values.get(name, unknown) for name in ANGLES))
        absent[path] = np.isnan(rotation).any(axis=0)
        parts[path] = np.where(absent[path], 0, rotation)
    columns = {
        f"{path}.{axis}": from_numpy(series)
        for path, part in parts.items()
        for axis, series in zip("xyzw", part, strict=False)
    }
    if type_name == ODOMETRY:
        columns["child_frame_id"] = repeated(BODY_FRAME, rows)
        for name, halves in _ODOMETRY_COVARIANCES.items():
            covariance = np.zeros((rows, 36))
            for path, diagonal in halves.items():
                covariance[:, diagonal] = np.where(absent[path], -1, 0)[:, None]
            columns[name] = _lists(covariance)
    if type_name == IMU:
        for path, missing in absent.items():
            covariance = np.zeros((rows, 9))
            covariance[missing, 0] = -1
            columns[f"{path}_covariance"] = _lists(covariance)
    return columns


def quaternion(roll: Floats, pitch: Floats, yaw: Floats) -> Floats:
    halves = np.array([roll, pitch, yaw]) / 2
    (cr, cp, cy), (sr, sp, sy) = np.cos(halves), np.sin(halves)
    return np.array(
        [
            sr * cp * cy - cr * sp * sy,
            cr * sp * cy + sr * cp * sy,
            cr * cp * sy - sr * sp * cy,
            cr * cp * cy + sr * sp * sy,
        ]
    )
