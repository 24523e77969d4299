"""Runs simlog on the real rclpy, less what another release or middleware lacks.

    python -m support.ros_variants humble+callbacks record ros2

What each lacks was read from the `humble` and `jazzy` branches of rclpy.
"""

import sys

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


def jazzy():
    _keep("source_timestamp", "received_timestamp", "publication_sequence_number")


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


def without_nav_msgs():
    sys.modules["nav_msgs"] = None


if __name__ == "__main__":
    for variant in sys.argv.pop(1).split("+"):
        globals()[variant]()
    from simlog.cli.main import main

    main()
