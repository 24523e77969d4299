"""Publishing a stored run on ROS 2, with /clock."""

import heapq
import itertools
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

from simlog.logger.bridges.ros2.node import installed_type, message_class, qos_profile, ros_node
from simlog.logger.bridges.ros2.playlist import make_playlist
from simlog.logger.bridges.ros2.selection import CLOCK_TOPIC, TOPIC_NAME
from simlog.logger.bridges.ros2.subscriptions import BACKLOG_BYTES, queue_depth
from simlog.logger.bridges.stopping import stop_requests
from simlog.logger.bridges.watching import pause
from simlog.logger.ros.standard_messages import TopicMessages
from simlog.logger.ros.types import MessageType
from simlog.logger.runs.catalog import open_run
from simlog.logger.runs.run import Run
from simlog.schemas.errors import SimlogError, UsageError

_MATCHING_S = 0.3
"""A subscription learns of a match a little after its publisher does."""
_MIN_DEPTH = 16
_MORE_SUBSCRIBERS_S = 3.5
"""On a busy machine Fast DDS nodes often miss each other until their next announcement, 3 s on."""
_CLOCK_SUBSCRIBER_S = 1.0
_SUBSCRIBER_POLL_S, _ACKNOWLEDGE_POLL_S = 0.02, 0.1
_ACKNOWLEDGE_S = 5.0
"""Fast DDS asks for acknowledgements every 3 s."""


@dataclass
class Replay:
    """What a replay publishes, and in the end how far it got."""

    run_id: str
    topics: dict[str, str]
    """Each topic's type."""
    seconds: float
    """The run's length on its own clock."""
    notes: list[str]
    """Why topics are left out."""
    messages: int = 0
    speed: float = 0.0
    """The speed that was reached."""
    finished: bool = False


def replay(
    run: Run | str | Path,
    *,
    speed: float = 1.0,
    wait_s: float = 3.0,
    logs: str | Path = "logs",
    announce: Callable[[Replay], None] | None = None,
) -> Replay:
    """Publish a run at `speed` times its own clock, until its end or Ctrl+C.

    It first waits up to `wait_s` for subscribers. `announce` is called once the topics exist.
    """
    if not (0 < speed < math.inf and wait_s >= 0):
        raise UsageError(
            f"cannot replay at speed {speed:g} after waiting {wait_s:g} s.",
            "Give a speed above zero, and a wait of zero or more.",
        )
    run = open_run(run, logs)
    with ros_node("replay") as node, stop_requests() as stop:
        playlist, notes = make_playlist(run.reader, _check_publishable)
        topics = {entry.topic: entry.type for entry in playlist}
        seconds = max(int(entry.arrival[-1]) for entry in playlist) / 1e9
        report = Replay(run.id, topics, seconds, notes)
        publishers, queues = [], []
        for index, entry in enumerate(playlist):
            first = next(entry.payloads)  # Encoded now, so that the start is not late.
            publishers.append(_publisher(node, entry, len(first)))
            payloads = itertools.chain([first], entry.payloads)
            queues.append(zip(map(int, entry.arrival), itertools.repeat(index), payloads))
        if announce:
            announce(report)
        _await_subscribers(publishers, wait_s, stop)
        began, played_s = time.monotonic(), 0.0
        for due_ns, index, payload in heapq.merge(*queues):
            early_s = began + due_ns / 1e9 / speed - time.monotonic()
            if stop.is_set() or (early_s > 0 and pause(early_s, stop)):
                break
            publishers[index].publish(payload)
            report.messages, played_s = report.messages + 1, due_ns / 1e9
        else:
            report.finished = True
        report.speed = played_s / (time.monotonic() - began)
        _await_delivery(publishers, stop)
    return report


def _check_publishable(topic: str, type_name: str, recorded: MessageType | None) -> None:
    if not TOPIC_NAME.fullmatch(topic):
        raise SimlogError("ROS 2 allows no such name.", "Export the stream instead.")
    installed = installed_type(type_name)
    if recorded is not None and recorded.signature != installed.signature:
        raise SimlogError(
            f"the installed {type_name} has other fields than the recorded one.",
            "Source the workspace that it was recorded in.",
        )


def _publisher(node: Any, entry: TopicMessages, message_bytes: int) -> Any:
    depth = min(queue_depth(entry.type), max(BACKLOG_BYTES // max(message_bytes, 1), _MIN_DEPTH))
    qos = qos_profile(depth, reliable=True, latched=entry.latched)  # It suits every subscriber.
    return node.create_publisher(message_class(entry.type), entry.topic, qos)


def _await_subscribers(publishers: list[Any], wait_s: float, stop: threading.Event) -> None:
    """Wait for a first subscriber, and then for as long as more keep coming.

    A subscriber to /clock alone does not count as the first: every node on simulation time is one.
    """
    carries_data = [publisher.topic_name != CLOCK_TOPIC for publisher in publishers]
    deadline, known = time.monotonic() + wait_s, 0
    while time.monotonic() < deadline and not pause(_SUBSCRIBER_POLL_S, stop):
        counts = [publisher.get_subscription_count() for publisher in publishers]
        if sum(counts) > known and any(compress(counts, carries_data)):
            known = sum(counts)
            if not all(compress(counts, carries_data)):
                more_s = max(min(wait_s, _MORE_SUBSCRIBERS_S), _MATCHING_S)
            else:
                more_s = _MATCHING_S if all(counts) else _CLOCK_SUBSCRIBER_S
            deadline = time.monotonic() + more_s


def _await_delivery(publishers: list[Any], stop: threading.Event) -> None:
    """Messages that are still being sent are lost with their publisher."""
    from rclpy.duration import Duration

    deadline, timeout = time.monotonic() + _ACKNOWLEDGE_S, Duration(seconds=_ACKNOWLEDGE_POLL_S)
    for publisher in publishers:
        while not stop.is_set() and time.monotonic() < deadline:
            if publisher.wait_for_all_acked(timeout):
                break
