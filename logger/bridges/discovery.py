"""Watching the ROS graph, and subscribing to the chosen topics as their publishers appear."""

import time
from collections.abc import Callable
from typing import Any

from simlog.logger.bridges.selection import Selection
from simlog.logger.bridges.topic_stream import TopicStream
from simlog.schemas.errors import SimlogError, suggest

_RECOUNT_S = 1.0
"""One publisher may replace another between two looks."""


class Discovery:
    """`added` gets each new stream before it is subscribed, and `note` each topic passed over."""

    def __init__(
        self,
        node: Any,
        selection: Selection,
        callbacks: bool,
        added: Callable[[TopicStream], None],
        note: Callable[[str], None],
    ) -> None:
        self.streams: dict[str, TopicStream] = {}
        """Replaced whole, so that other threads may walk it."""
        self.skipped: dict[str, str] = {}
        """The type of each chosen topic that cannot be recorded."""
        self.changed = time.monotonic()
        """When the last topic or publisher appeared."""
        self._node = node
        self._selection = selection
        self._callbacks = callbacks
        self._added = added
        self._note = note
        self._chosen: dict[str, bool] = {}
        self._published: set[str] = set()
        self._counts: dict[str, int] = {}
        self._counted = 0.0

    def look(self) -> None:
        """Counting publishers is cheap and describing them is not, so that waits for a change."""
        if time.monotonic() - self._counted > _RECOUNT_S:
            self._counts, self._counted = {}, time.monotonic()
        for topic, type_names in self._node.get_topic_names_and_types():
            if topic not in self._chosen:
                self._chosen[topic] = any(self._selection.takes(topic, one) for one in type_names)
                self.changed = time.monotonic()
            if self._chosen[topic]:
                if self._node.count_publishers(topic) != self._counts.get(topic, 0):
                    publishers = self._node.get_publishers_info_by_topic(topic)
                    self._counts[topic] = len(publishers)
                    if publishers:
                        self._follow(topic, publishers)
            elif topic not in self._published and self._node.count_publishers(topic):
                self._published.add(topic)
                if self._selection.everything:
                    self._note(f"{topic} is left out: images and point clouds must be named.")

    def _follow(self, topic: str, publishers: list[Any]) -> None:
        stream = self.streams.get(topic) or self._open(topic, publishers)
        if stream is None:
            return
        new = {bytes(one.endpoint_gid): one for one in publishers}
        for gid, publisher in new.items():
            if publisher.topic_type != stream.type:
                self._note(
                    f"{topic} is recorded as {stream.type}, so its publisher of "
                    f"{publisher.topic_type} is left out."
                )
            elif gid not in stream.publishers:
                stream.publishers.add(gid)
                stream.inbox.follow([publisher])
                digest = str(getattr(publisher, "topic_type_hash", ""))
                stream.type_hash = digest if digest.startswith("RIHS") else stream.type_hash
                self.changed = time.monotonic()

    def _open(self, topic: str, publishers: list[Any]) -> TopicStream | None:
        type_name = min(one.topic_type for one in publishers)
        if self.skipped.get(topic) == type_name:
            return None
        try:
            stream = TopicStream(self._node, topic, type_name, self._callbacks)
        except SimlogError as error:
            self.skipped = self.skipped | {topic: type_name}
            self._note(f"{topic} is not recorded: {error.problem} {error.remedy}")
            return None
        self._added(stream)
        self.streams = self.streams | {topic: stream}
        return stream

    def missing(self) -> list[str]:
        """A sentence for each named topic or pattern that nobody has published."""
        seen = [*self.streams, *self.skipped]
        others = sorted([*seen, *self._published.copy()])
        return [
            f"{word} has no publisher. {suggest(word, others) if others else ''}".strip()
            for word in self._selection.unmatched(seen)
        ]
