"""The bag that the bag benchmarks read: two Imu messages for each Odometry, with noisy values."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from mcap.writer import CompressionType, Writer

from simlog.logger.ros.cdr import Decoder
from simlog.logger.ros.encode import Encoder
from simlog.logger.ros.types import TypeLibrary

TOPICS = {"/imu": "sensor_msgs/msg/Imu", "/odom": "nav_msgs/msg/Odometry"}
CHECKED = {"/imu": "angular_velocity.z", "/odom": "twist.twist.linear.x"}
START_NS = 1_700_000_000 * 10**9


def _rows(schema, times, random, varied):
    """Every measured number is noise, which no codec shrinks. Covariances are constant."""
    count, columns = len(times), {}
    for field in schema:
        if field.name.endswith("stamp.sec"):
            columns[field.name] = times // 10**9
        elif field.name.endswith("nanosec"):
            columns[field.name] = times % 10**9
        elif field.type == pa.string():
            names = ["base_link", "map", "front_left_wheel"][: 3 if varied else 1]
            columns[field.name] = pa.array(names).take(random.integers(len(names), size=count))
        elif field.type == pa.float64():
            columns[field.name] = random.normal(size=count)
        elif pa.types.is_list(field.type):
            side = 6 if "." in field.name else 3
            values = np.tile(0.01 * np.eye(side).ravel(), count)
            columns[field.name] = pa.FixedSizeListArray.from_arrays(values, side * side)
    return pa.record_batch(columns)


def drive(count, varied=False, step_ns=10**6):
    """(topic, type, time, payload) of each message.

    With `varied`, frame names differ in length, so that no two neighbours share a layout.
    """
    random = np.random.default_rng(0)
    types = {topic: TypeLibrary().get(name) for topic, name in TOPICS.items()}
    codecs = {topic: (Decoder(kind).schema, Encoder(kind)) for topic, kind in types.items()}
    for first in range(0, count, 30_000):
        numbers = np.arange(first, min(count, first + 30_000))
        times = START_NS + numbers * step_ns + random.integers(10**5, size=len(numbers))
        topics = np.where(numbers % 3 == 2, "/odom", "/imu")
        payloads = {
            topic: iter(encoder.encode(_rows(schema, times[topics == topic], random, varied)))
            for topic, (schema, encoder) in codecs.items()
        }
        for topic, time in zip(topics.tolist(), times.tolist(), strict=True):
            yield topic, TOPICS[topic], time, next(payloads[topic])


def write_bag(path: Path, messages, compression: str = "none") -> Path:
    with path.open("wb") as file:
        writer = Writer(file, compression=CompressionType[compression.upper()])
        writer.start("ros2")
        channels, qos = {}, {"offered_qos_profiles": ""}
        for topic, name, time, payload in messages:
            if topic not in channels:
                text = TypeLibrary().get(name).definition.encode()
                schema = writer.register_schema(name, "ros2msg", text)
                channels[topic] = writer.register_channel(topic, "cdr", schema, qos)
            writer.add_message(channels[topic], time + 200_000, payload, time)
        writer.finish()
    return path
