"""Runs simlog on the real rclpy, less what another release or middleware lacks.

    python -m support.ros_variants humble+callbacks record ros2

What each lacks was read from the `humble` branch of rclpy.
"""

import sys
import threading
import time
from pathlib import Path

import rclpy
import rclpy.executors
import rclpy.node
import rclpy.subscription
from rclpy.impl.implementation_singleton import rclpy_implementation as compiled
from rclpy.topic_endpoint_info import TopicEndpointInfo


def _change_info(change):
    real = compiled.Subscription.take_message

    def take_message(self, cls, raw):
        taken = real(self, cls, raw)
        return taken and (taken[0], change(taken[1]))

    compiled.Subscription.take_message = take_message


def _keep(*keys):
    _change_info(lambda info: {key: info[key] for key in keys})


def _accept(owner, name, *keywords):
    real = getattr(owner, name)

    def narrower(*arguments, **options):
        assert set(options) <= set(keywords), f"Humble's {name} does not take {options}"
        return real(*arguments, **options)

    setattr(owner, name, narrower)


def cyclone():
    _change_info(lambda info: info | {"received_timestamp": 0, "publication_sequence_number": None})
    rclpy.get_rmw_implementation_identifier = lambda: "rmw_cyclonedds_cpp"


def humble():
    _keep("source_timestamp", "received_timestamp")
    subscription = rclpy.subscription.Subscription
    kinds = subscription.CallbackType
    rclpy.executors.Subscription = type("Subscription", (subscription,), {"CallbackType": kinds})
    del subscription.CallbackType, subscription.callback, subscription.get_publisher_count
    subscription._callback_type = kinds.MessageOnly
    TopicEndpointInfo.topic_type_hash = property(None, lambda *_: None)
    del rclpy.qos.qos_profile_best_available
    sys.modules["rclpy.event_handler"] = None
    _accept(rclpy, "create_node", "context", "enable_rosout", "start_parameter_services")
    _accept(rclpy.node.Node, "create_subscription", "callback_group", "event_callbacks", "raw")
    _accept(rclpy.Context, "init", "initialize_logging", "domain_id")


def callbacks():
    """An rclpy whose private `take_message` serves only its own executor."""
    real = compiled.Subscription.take_message

    def take_message(self, cls, raw):
        if not sys._getframe(1).f_globals["__name__"].startswith("rclpy"):
            raise TypeError("incompatible function arguments")
        return real(self, cls, raw)

    compiled.Subscription.take_message = take_message


def settable_clock():
    """The file `step` says from when this process's wall clock is off, and by how many ns."""
    real_time, real_wait, file = time.time_ns, threading.Event.wait, Path("step")

    def shown(moment):
        after, step = map(int, file.read_text().split()) if file.exists() else (0, 0)
        return moment + step * (moment >= after)

    def wait(self, timeout=None):  # As Python 3.10 waits: until a time on the wall clock.
        deadline = None if timeout is None else time.time_ns() + timeout * 1e9
        while deadline and not self.is_set() and time.time_ns() < deadline:
            real_wait(self, 0.01)
        return real_wait(self, timeout and 0)

    time.time_ns, threading.Event.wait = lambda: shown(real_time()), wait
    stamps = ("source_timestamp", "received_timestamp")
    _change_info(lambda info: info | {key: shown(info[key]) for key in stamps})


def other_odometry():
    """The publishers of Odometry announce another version of it."""
    real = rclpy.node.Node.get_publishers_info_by_topic

    def publishers(self, topic):
        infos = real(self, topic)
        for publisher in infos:
            if publisher.topic_type.endswith("Odometry"):
                publisher.topic_type_hash = {"version": 1, "value": bytes(32)}
        return infos

    rclpy.node.Node.get_publishers_info_by_topic = publishers


def without_nav_msgs():
    sys.modules["nav_msgs"] = None


if __name__ == "__main__":
    for variant in sys.argv.pop(1).split("+"):
        globals()[variant]()
    from simlog.cli.main import main

    main()
