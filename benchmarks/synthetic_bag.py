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


def write_bag(path: Path, messages: int, varied: bool = False, compression: str = "none") -> None:
    """With `varied`, frame names differ in length, so that no two neighbours share a layout."""
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        writer = Writer(file, compression=CompressionType[compression.upper()])
        writer.start("ros2")
        made = {}
        for topic, name in TOPICS.items():
            message = TypeLibrary().get(name)
            schema = writer.register_schema(name, "ros2msg", message.definition.encode())
            channel = writer.register_channel(topic, "cdr", schema, {"offered_qos_profiles": ""})
            made[topic] = channel, Decoder(message).schema, Encoder(message)
        for first in range(0, messages, 30_000):
            numbers = np.arange(first, min(messages, first + 30_000))
            times = START_NS + numbers * 10**6 + random.integers(10**5, size=len(numbers))
            topics = np.where(numbers % 3 == 2, "/odom", "/imu")
            payloads = {
                topic: iter(encoder.encode(_rows(schema, times[topics == topic], random, varied)))
                for topic, (_, schema, encoder) in made.items()
            }
            for topic, time in zip(topics.tolist(), times.tolist(), strict=True):
                writer.add_message(made[topic][0], time + 200_000, next(payloads[topic]), time)
        writer.finish()
