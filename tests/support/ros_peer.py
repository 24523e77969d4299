"""A real rclpy node that publishes what lines of JSON on its input tell it to."""

import importlib
import json
import sqlite3
import struct
import sys
import time

import rclpy
from rclpy.duration import Duration
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import serialize_message

IMU = "sensor_msgs/msg/Imu"


def _class(type_name):
    package, _, name = type_name.replace("/", ".").rpartition(".")
    return getattr(importlib.import_module(package), name)


def _message(cls, fields):
    message = cls()
    for path, value in fields.items():
        *parents, name = path.split(".")
        target = message
        for part in parents:
            target = getattr(target, part)
        setattr(target, name, value)
    return message


def _sleep_until(moment):
    if (left := moment - time.monotonic()) > 0:
        time.sleep(left)


class Publishers:
    """A publisher is named by its topic, with "#something" after it if the topic has several."""

    def __init__(self):
        self.node = rclpy.create_node("peer", enable_rosout=False, start_parameter_services=False)
        self.publishers = {}

    def advertise(self, name, type_name=IMU, reliable=True, latched=False, depth=1000):
        qos = QoSProfile(
            depth=depth,
            reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
        )
        topic = name.partition("#")[0]
        self.publishers[name] = self.node.create_publisher(_class(type_name), topic, qos)

    def destroy(self, name):
        self.node.destroy_publisher(self.publishers.pop(name))

    def matched(self, *names, subscriptions=1):
        deadline = time.monotonic() + 30
        while any(self.publishers[n].get_subscription_count() < subscriptions for n in names):
            assert time.monotonic() < deadline, f"nobody subscribes to {names}"
            time.sleep(0.01)
        time.sleep(0.2)  # The subscription learns of the match a moment later.

    def await_any_subscriber(self):
        while not any(each.get_subscription_count() for each in self.publishers.values()):
            time.sleep(0.002)

    def subscribed(self):
        return [name for name, each in self.publishers.items() if each.get_subscription_count()]

    def _acknowledged(self, names):
        for name in names:
            self.publishers[name].wait_for_all_acked(Duration(seconds=10))

    def one(self, name, fields):
        self.publishers[name].publish(_message(self.publishers[name].msg_type, fields))
        self._acknowledged([name])

    def raw(self, name, hexadecimal):
        self.publishers[name].publish(bytes.fromhex(hexadecimal))

    def heard(self, topic, type_name, latched=False, count=1):
        """The first messages that a new subscription gets, as text."""
        durability = DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE
        messages, qos = [], QoSProfile(depth=count, durability=durability)
        self.node.create_subscription(_class(type_name), topic, messages.append, qos)
        deadline = time.monotonic() + 30
        while len(messages) < count and time.monotonic() < deadline:
            rclpy.spin_once(self.node, timeout_sec=0.1)
        return list(map(str, messages))

    def series(self, names, count, hz, start_s=1.0, step_s=0.01, fields=None, skip=(), wait=True):
        """Publish `count` rounds at `hz`. A type that starts with a stamp gets a steady one.

        Returns the messages sent in each second.
        """
        templates = []
        for name in names:
            publisher = self.publishers[name]
            cls = publisher.msg_type
            data = serialize_message(_message(cls, (fields or {}).get(name, {})))
            stamped = next(iter(cls.get_fields_and_field_types())) in ("header", "clock")
            templates.append(
                (publisher, data[:4], data[12:]) if stamped else (publisher, data, None)
            )
        began, skip = time.monotonic(), set(skip)
        for index in range(count):
            _sleep_until(began + index / hz)
            stamp = struct.pack("<iI", *divmod(round((start_s + index * step_s) * 1e9), 10**9))
            if index in skip:
                continue
            for publisher, head, tail in templates:
                publisher.publish(head if tail is None else head + stamp + tail)
        rate = count * len(names) / max(time.monotonic() - began, 1e-9)
        self._acknowledged(names if wait else ())
        return rate

    def on_wall_clock(self, name, count, hz, after_ns, step_ns):
        """Stamp each message with the time, on a clock that is off by `step_ns` from `after_ns`.

        Returns the true times.
        """
        data, began = serialize_message(self.publishers[name].msg_type()), time.monotonic()
        times = []
        for index in range(count):
            _sleep_until(began + index / hz)
            times.append(now := time.time_ns())
            stamp = struct.pack("<iI", *divmod(now + step_ns * (now >= after_ns), 10**9))
            self.publishers[name].publish(data[:4] + stamp + data[12:])
        self._acknowledged([name])
        return times

    def bag(self, path, topics, speed):
        """Publish the bytes of a db3 bag's topics."""
        database = sqlite3.connect(f"file:{path}?immutable=1", uri=True)
        rows = database.execute(
            "select name, timestamp, data from messages join topics on topic_id = topics.id"
            " order by timestamp"
        ).fetchall()
        began = time.monotonic()
        for topic, stamp, data in rows:
            if topic in topics:
                _sleep_until(began + (stamp - rows[0][1]) / 1e9 / speed)
                self.publishers[topic].publish(data)
        self._acknowledged(topics)


if __name__ == "__main__":
    rclpy.init()
    peer = Publishers()
    for line in sys.stdin:
        method, arguments, options = json.loads(line)
        print(json.dumps(getattr(peer, method)(*arguments, **options)), flush=True)
