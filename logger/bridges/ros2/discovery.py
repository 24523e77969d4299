"""Watching the ROS graph, and subscribing to the chosen topics as their publishers appear."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from simlog.logger.bridges.ros2.node import installed_type
from simlog.logger.bridges.ros2.selection import Selection
from simlog.logger.bridges.ros2.subscriptions import Inbox, on_same_host, own_endpoint, type_hash
from simlog.logger.bridges.ros2.topic_stream import TopicStream
from simlog.logger.bridges.ros2.wall_clock import WallClock
from simlog.schemas.errors import SimlogError, suggest

_SETTLED_POLLS = 20
"""Half a second on an idle machine. Polls are counted, since time also passes while none runs."""
_MAX_SUGGESTIONS = 5
_RECOUNT_S = 1.0
"""One publisher may replace another between two polls, which leaves their count the same."""
_RECOUNTS_PER_S = 50


@dataclass(eq=False)
class Discovery:
    """`added` gets each new stream before it is subscribed, and `note` each warning."""

    node: Any
    selection: Selection
    callbacks: bool
    clock: WallClock
    added: Callable[[TopicStream], None]
    note: Callable[[str], None]

    def __post_init__(self) -> None:
        self.streams: dict[str, TopicStream] = {}
        """Replaced whole, so that other threads may iterate over it."""
        self.skipped: dict[str, str] = {}
        """The type of each chosen topic that cannot be recorded."""
        self.polls = 0
        """How many have been completed."""
        self._changed_in_poll = 1
        self._own_endpoint = cache(partial(own_endpoint, self.node))
        self._chosen: dict[str, bool] = {}
        self._unselected: set[str] = set()
        self._publisher_counts: dict[str, int] = {}
        self._recounted_at = 0.0

    def poll(self) -> None:
        """Poll the graph. Listing a topic's publishers is slow, so it waits for a new count."""
        recount_s = max(_RECOUNT_S, len(self._publisher_counts) / _RECOUNTS_PER_S)
        if time.monotonic() - self._recounted_at > recount_s:
            self._publisher_counts, self._recounted_at = {}, time.monotonic()
        known = self.streams
        for topic, type_names in self.node.get_topic_names_and_types():
            if topic not in self._chosen:
                self._chosen[topic] = any(self.selection.takes(topic, name) for name in type_names)
                self._changed_in_poll = self.polls + 1
            if self._chosen[topic]:
                if self.node.count_publishers(topic) != self._publisher_counts.get(topic, 0):
                    publishers = self.node.get_publishers_info_by_topic(topic)
                    self._publisher_counts[topic] = len(publishers)
                    if publishers:
                        self._add_publishers(topic, publishers)
            elif topic not in self._unselected and self.node.count_publishers(topic):
                self._unselected.add(topic)
                if self.selection.everything:
                    self.note(f"{topic} is left out: images and point clouds must be named.")
        for topic in self.streams.keys() - known.keys():  # Only now, so that no subscription waits.
            self.streams[topic].warm_up()
        self.polls += 1

    def _add_publishers(self, topic: str, publishers: list[Any]) -> None:
        stream = self.streams.get(topic) or self._open(topic, publishers)
        if stream is None:
            return
        for publisher in publishers:
            gid = bytes(publisher.endpoint_gid)
            if publisher.topic_type != stream.type:
                self.note(
                    f"{topic} is recorded as {stream.type}, so its publisher of "
                    f"{publisher.topic_type} is left out."
                )
                continue
            if gid not in stream.nodes:
                own = self._own_endpoint(stream.type)
                stream.remote |= own is None or not on_same_host(publisher, own)
                stream.inbox.subscribe([publisher])
                digest = type_hash(publisher)
                if digest and stream.type_hash not in (None, digest):
                    self.note(f"{topic} has publishers of two versions of {stream.type}.")
                stream.type_hash = stream.type_hash or digest
                self._changed_in_poll = self.polls + 1
            stream.nodes = stream.nodes | {gid: _node_name(publisher)}
        same_type = sum(publisher.topic_type == stream.type for publisher in publishers)
        stream.most_at_once = max(stream.most_at_once, same_type)

    def _open(self, topic: str, publishers: list[Any]) -> TopicStream | None:
        type_name = min(publisher.topic_type for publisher in publishers)
        if self.skipped.get(topic) == type_name:
            return None
        try:
            inbox = Inbox(self.node, topic, type_name, self.callbacks, self.clock)
            # ROS connects types by name alone, and other fields may well fit the same bytes.
            hashes = {type_hash(info) for info in publishers if info.topic_type == type_name}
            hashes.discard(None)
            installed = type_hash(self._own_endpoint(type_name))
            foreign = bool(hashes) and installed not in {None, *hashes}
            stream = TopicStream(inbox, type_name, None if foreign else installed_type(type_name))
        except SimlogError as error:
            self.skipped = self.skipped | {topic: type_name}
            self.note(f"{topic} is not recorded: {error.problem} {error.remedy}")
            return None
        if foreign:
            self.note(
                f"{topic} is kept as bytes: its publisher's {type_name} has other fields than the "
                "installed one. Source the workspace that the publisher was built in."
            )
        self.added(stream)
        self.streams = self.streams | {topic: stream}
        return stream

    def unmatched(self) -> list[str]:
        """The named topics and patterns that nobody has published."""
        return self.selection.unmatched([*self.streams, *self.skipped])

    def missing(self) -> list[str]:
        """A sentence for each unmatched topic or pattern."""
        known = sorted([*self.streams, *self.skipped, *self._unselected.copy()])
        sentences: list[str] = []
        for word in self.unmatched():
            hint = suggest(word, known) if known and len(sentences) < _MAX_SUGGESTIONS else ""
            sentences.append(f"{word} has no publisher. {hint}".strip())
        return sentences

    def unconnected(self) -> list[str]:
        """A sentence for each named topic from which no message can arrive yet."""
        sentences, streams, named = self.missing(), self.streams, self.selection.names
        for topic, type_name in self.skipped.items():
            if topic not in streams and named(topic):
                sentences.append(f"{topic} has the type {type_name}, which is not installed.")
        for topic, stream in streams.items():
            if named(topic) and not stream.inbox.matched():
                sentences.append(f"{topic} does not connect.")
        return sentences

    def settled(self) -> bool:
        """Whether all that the graph shows is subscribed to, and nothing new is appearing."""
        return self.polls - self._changed_in_poll >= _SETTLED_POLLS


def _node_name(endpoint: Any) -> str:
    """Empty while ROS has only a placeholder for it."""
    if endpoint.node_name.startswith("_NODE_NAME_UNKNOWN_"):
        return ""
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"
