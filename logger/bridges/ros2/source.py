"""ROS 2 topics as a live source.

`read` takes and decodes the ordinary topics, so a message reaches the journal within `READ_S` and
the time to decode it. Three tasks run beside it, so that none waits for another: one polls the
graph, one reads images and point clouds, and one empties the queues that would otherwise overflow.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from simlog.logger.bridges.ros2.discovery import Discovery
from simlog.logger.bridges.ros2.node import import_rclpy, ros_node, spin
from simlog.logger.bridges.ros2.selection import Selection
from simlog.logger.bridges.ros2.subscriptions import can_take
from simlog.logger.bridges.ros2.topic_stream import TopicStream
from simlog.logger.bridges.ros2.wall_clock import WallClock
from simlog.logger.bridges.source import Batch, Source, SourceInfo, Task
from simlog.logger.bridges.watching import pause
from simlog.logger.ros.kernels import never_compiling
from simlog.logger.ros.mappings import TopicMapper
from simlog.logger.ros.transforms import STATIC_TOPIC
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.mapping import CLOCK_TYPE, Mapping, TimeSource

READ_S = 0.12
_BULKY_READ_S = 0.01
_TAKE_S = 0.08
_UNSTAMPED_TAKE_S = 0.002
"""Only Fast DDS stamps a message on arrival. Elsewhere its receive time is when it is taken."""
_REVIEW_S = 0.5
_CHANGING_GRAPH_POLL_S, _MIN_GRAPH_POLL_S, _MAX_GRAPH_POLL_S = 0.025, 0.1, 1.0
_GRAPH_CPU_SHARE = 1 / 30
"""A large, settled graph is polled less often, so that polling takes this share of a core."""
_MAX_NOTES = 200


class TopicSource(Source):
    """The arguments are those of `Ros2Recorder`. `overrides` is the user's mapping."""

    period_s = READ_S

    def __init__(
        self, topics: Iterable[str], overrides: Mapping | None, name: str, simulated: bool | None
    ) -> None:
        self.ready_at = 0.0
        """When the first discovery ended, by `time.monotonic`. Notes count their times from it."""
        self._overrides, self._name, self._simulated = overrides, name, simulated
        self._selection = Selection(topics, also=_topics_of(overrides))
        self._mapper = TopicMapper()
        self._mapping = Mapping()
        self._alternatives: dict[str, list[str]] = {}
        self._mapping_lock = threading.Lock()
        self._definitions: dict[str, str] = {}
        self._details: dict[str, Any] = {}
        self._notes: dict[str, None] = {}
        self._late_topics: set[str] = set()
        self._reviewed_at = {False: 0.0, True: 0.0}
        """For the ordinary topics, and for the bulky ones."""
        self._bulky_due = 0.0
        self._cut_off = threading.Event()
        self._closed = False
        self._ready_ns = 0
        self._discovery: Discovery | None = None
        self._mapping_notes: list[str] = []

    @property
    def discovery(self) -> Discovery:
        if self._discovery is None:
            raise UsageError("this recorder has not been started.", "Call start() first.")
        return self._discovery

    def begin(self) -> None:
        """The first discovery has ended. Times and losses count from now."""
        self._ready_ns = self._clock.read().receive_ns
        self.ready_at = time.monotonic()
        for stream in self.discovery.streams.values():
            stream.begin(self._ready_ns)

    @contextmanager
    def open(self) -> Iterator[list[Task]]:
        with ExitStack() as resources:
            node = resources.enter_context(ros_node("recorder"))
            middleware = import_rclpy().get_rmw_implementation_identifier()
            self._details = {"middleware": middleware}
            self._callbacks = not can_take(node)
            self._clock = WallClock()
            self._discovery = Discovery(
                node, self._selection, self._callbacks, self._clock, self._add_topic, self._note
            )
            wait: Callable[[float], object] = partial(pause, stop=self._cut_off)
            if self._callbacks:
                from rclpy.executors import SingleThreadedExecutor

                executor = SingleThreadedExecutor(context=node.context)
                executor.add_node(node)
                resources.callback(executor.shutdown)
                wait = partial(spin, executor)
            stamped = "fastrtps" in middleware or self._callbacks
            yield [self._poll_graph, partial(self._empty_queues, wait, stamped), self._read_bulky]
        self._review(self.discovery.streams.values(), final=True)
        self._choose_mapping()
        self._add_final_notes()
        self._closed = True

    def describe(self) -> SourceInfo:
        if self._discovery is None:
            return SourceInfo(self._name, self._simulated)
        streams, notes = self.discovery.streams, [*self._notes, *self._mapping_notes]
        simulated = self._simulated
        if simulated is None and self._has_clock():
            simulated = True
        return SourceInfo(
            self._name,
            simulated,
            streams={
                topic: stream.info
                for topic, stream in sorted(streams.items())
                if not self._closed or stream.rows or self._selection.names(topic)
            },
            mapping=self._mapping,
            alternatives=self._alternatives,
            definitions=self._definitions,
            details=self._details,
            notes=notes,
            warnings=notes,
            missing=self.discovery.missing(),
            quiet={topic for topic, stream in streams.items() if stream.quiet},
        )

    def read(self) -> Iterator[Batch]:
        return self._read(bulky=False)

    def cut_off(self) -> None:
        if self._callbacks:
            time.sleep(_TAKE_S)  # The executor has yet to deliver what has arrived.
        for stream in self.discovery.streams.values():
            stream.inbox.take(last=True)
        self._cut_off.set()

    def no_data_error(self) -> SimlogError:
        return SimlogError(
            " ".join(["no message arrived, so no run was kept.", *self._notes]),
            "Check that the publishers are running, with the same ROS_DOMAIN_ID.",
        )

    def _poll_graph(self) -> None:
        if self._cut_off.is_set():
            return
        before_s = time.thread_time()
        with never_compiling():  # A new image topic decodes a message to warm up.
            self.discovery.poll()
        cpu_s = time.thread_time() - before_s
        if self.discovery.settled():
            wait_s = min(max(cpu_s / _GRAPH_CPU_SHARE, _MIN_GRAPH_POLL_S), _MAX_GRAPH_POLL_S)
        else:
            wait_s = max(cpu_s, _CHANGING_GRAPH_POLL_S)
        pause(wait_s, self._cut_off)

    def _empty_queues(self, wait: Callable[[float], object], stamped: bool) -> None:
        wait(_TAKE_S if stamped else _UNSTAMPED_TAKE_S)
        for stream in self.discovery.streams.values():
            # Otherwise it is cheaper to leave the messages to `read`, which takes them all at once.
            if not stamped or stream.inbox.needs_emptying(READ_S + _TAKE_S / 2):
                stream.inbox.take()

    def _read_bulky(self) -> Iterator[Batch]:
        pause(self._bulky_due - time.monotonic(), self._cut_off)
        any_bulky = any(stream.bulky for stream in self.discovery.streams.values())
        self._bulky_due = time.monotonic() + (_BULKY_READ_S if any_bulky else READ_S)
        return self._read(bulky=True)

    def _read(self, bulky: bool) -> Iterator[Batch]:
        streams = [stream for stream in self.discovery.streams.values() if stream.bulky == bulky]
        streams.sort(key=lambda stream: stream.topic.endswith(STATIC_TOPIC))
        mapping_changed = False
        for stream in filter(self._is_worth_storing, streams):
            with never_compiling():
                rows = stream.batch()
            if rows is not None:
                yield Batch(stream.topic, rows)
                with self._mapping_lock:
                    mapping_changed |= self._mapper.observe(stream.topic, stream.type, rows)
        if mapping_changed:
            self._choose_mapping()
        if time.monotonic() - self._reviewed_at[bulky] > _REVIEW_S:
            self._reviewed_at[bulky] = time.monotonic()
            self._review(streams)

    def _is_worth_storing(self, stream: TopicStream) -> bool:
        """Transforms that the user did not ask for wait for other data: alone, they make no run."""
        asked = self._selection.everything or self._selection.names(stream.topic)
        if asked or not stream.topic.endswith(STATIC_TOPIC):
            return True
        return any(other.rows for other in self.discovery.streams.values())

    def _choose_mapping(self) -> None:
        with self._mapping_lock:
            for topic, stream in self.discovery.streams.items():
                self._mapper.describe_publishers(topic, stream.heard_nodes(), stream.most_at_once)
            choice = self._mapper.choose(self._overrides)
            choice.mapping.time = self._mapping.time
            self._mapping, self._alternatives = choice.mapping, choice.alternatives
            self._mapping_notes = choice.notes

    def _note(self, text: str) -> None:
        if len(self._notes) < _MAX_NOTES:
            self._notes[text] = None

    def _add_topic(self, stream: TopicStream) -> None:
        if self.ready_at:
            self._late_topics.add(stream.topic)
            stream.begin(self._ready_ns)
        if stream.message:
            self._definitions = self._definitions | {stream.type: stream.message.definition}

    def _has_clock(self) -> bool:
        streams = self.discovery.streams.values()
        return any(stream.type == CLOCK_TYPE and stream.rows for stream in streams)

    def _seconds_in(self, moment: float) -> float:
        return max(moment - self.ready_at, 0) if self.ready_at else 0

    def _review(self, streams: Iterable[TopicStream], final: bool = False) -> None:
        for stream in streams:
            was_quiet = stream.quiet
            stream.review(final)
            if stream.quiet and not was_quiet:
                seconds = self._seconds_in(stream.last_taken_at)
                self._note(f"{stream.topic} went quiet {seconds:.1f} s into the recording.")
        if self._clock.steps:
            with self._mapping_lock:
                self._report_clock_steps()

    def _report_clock_steps(self) -> None:
        """Receive times are free of the system clock's steps. Header stamps may not be."""
        steps = self._clock.steps[:_MAX_NOTES]
        for seen_at, step_ns in steps[len(self._details.get("clock_steps_ns", ())) :]:
            self._note(
                f"The system clock was set {'forward' if step_ns > 0 else 'back'} by "
                f"{abs(step_ns) / 1e9:,.3f} s, {self._seconds_in(seen_at):.1f} s into the "
                "recording. Receive times go on without that step."
            )
        self._details = self._details | {"clock_steps_ns": [step_ns for _, step_ns in steps]}
        mapping, streams = self._mapping.overridden_by(self._overrides), self.discovery.streams
        mapped = [streams[topic] for topic in _topics_of(mapping) if topic in streams]
        stepped = [stream.topic for stream in mapped if stream.stepped]
        if stepped and mapping.time is None:
            clock = "sim" if self._has_clock() else "receive"
            self._mapping = self._mapping.model_copy(update={"time": TimeSource(source=clock)})
            self._note(
                f"The header stamps of {stepped[0]} took a step with the system clock, so the "
                f"run uses {clock} time."
            )

    def _add_final_notes(self) -> None:
        for sentence in self.discovery.missing():
            self._note(sentence)
        for topic, stream in self.discovery.streams.items():
            if not stream.rows and self._selection.names(topic):
                self._note(f"{topic} has a publisher, but no message arrived.")
            if stream.before_first and topic in self._late_topics:
                self._note(f"{topic} sent {stream.before_first} messages before it was found.")
            if count := stream.decoder.undecoded:
                self._note(
                    f"{topic}: {count} messages do not fit the installed {stream.type}, and are "
                    "kept as bytes. Source the workspace that its publisher was built in."
                )
            if stream.bulky and stream.info.lost_at_least:
                self._note(
                    f"{topic} lost large messages. Publish them compressed or smaller, or enlarge "
                    "the middleware's buffers: see Large messages in docs/ros2.md."
                )


def _topics_of(mapping: Mapping | None) -> list[str]:
    """The topics that a mapping reads."""
    if mapping is None:
        return []
    entries = mapping.entries.values()
    fields = [field or "" for entry in entries for field in (entry.source, *entry.others)]
    return [field.partition(":")[0] for field in fields if field.startswith("/") and ":" in field]
