"""Recording ROS 2 topics into a run.

Each job has a thread, so that none waits for another: one watches the graph, one takes, decodes
and journals, one does the same for images and point clouds, and one empties the queues that
those two do not reach in time.
A message reaches the journal within `STORE_S` and the time to decode it.
"""

import gc
import shutil
import threading
import time
from collections import abc
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from simlog.logger.bridges.ros2.discovery import Discovery
from simlog.logger.bridges.ros2.node import import_rclpy, ros_node
from simlog.logger.bridges.ros2.selection import Selection
from simlog.logger.bridges.ros2.subscriptions import can_take
from simlog.logger.bridges.ros2.topic_stream import TopicStream
from simlog.logger.bridges.ros2.wall_clock import WallClock
from simlog.logger.bridges.stopping import stop_requests
from simlog.logger.bridges.watching import (
    BackgroundRecorder,
    RecordingStatus,
    check_duration,
    pause,
    quick_thread_switches,
    wait_for_end,
)
from simlog.logger.ros.kernels import never_compiling
from simlog.logger.ros.mappings import TopicMapper
from simlog.logger.runs.live import LiveRun
from simlog.logger.runs.run import Run
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.mapping import CLOCK_TYPE, Mapping, MappingLike, TimeSource, load_mapping
from simlog.schemas.run import RunManifest, Status
from simlog.schemas.tags import clean_tags

TAKE_S = 0.08
STORE_S = 0.12
_UNSTAMPED_TAKE_S = 0.002
"""Only Fast DDS stamps a message on arrival. Elsewhere its receive time is when it is taken."""
_BULKY_STORE_S = 0.01
_LOOK_S = 0.1
_REVIEW_S = 0.5
_FIRST_SIGHT_S = 1.2
_ANNOUNCED_S = 3.5
"""Fast DDS nodes that miss each other at first meet at their next announcement, after 3 s."""
_SETTLED_S = 0.5
_DISCOVERY_S = 3.0
_TOPICS_PER_S = 20
"""A large graph gets this much longer to be discovered."""
_MAX_NOTES = 200


class Ros2Recorder(BackgroundRecorder):
    """Records topics in the background, from `start` until `stop`, or within a `with` block.

    `topics` are names, shell patterns or regular expressions; none means all but images and point
    clouds. `mapping` goes on top of the built-in one. `run_id` is made from the time unless given.
    `cell` is the id of the grid cell that is driven, and `source` what `simlog ls` shows. Unless
    `simulated` says otherwise, a run with /clock is simulated.

    It has a ROS context and threads of its own, and takes no signals. While it records, it shortens
    Python's thread switch interval and freezes the garbage collector's old objects, so that your
    threads do not hold up its own.
    """

    run: Run
    """The sealed run, once stopped."""

    def __init__(
        self,
        topics: Iterable[str] = (),
        *,
        logs: str | Path = "logs",
        mapping: MappingLike | None = None,
        tags: abc.Mapping[str, object] | None = None,
        cell: str | None = None,
        run_id: str = "",
        source: str = "ros2",
        simulated: bool | None = None,
    ) -> None:
        self._logs = logs
        self._mapping = load_mapping(mapping)
        self._selection = Selection(topics, also=_topics_of(self._mapping))
        self._manifest = RunManifest(
            id=run_id, source=source, tags=clean_tags(tags), cell=cell, simulated=simulated
        )
        self._mapper = TopicMapper()
        self._mapping_lock = threading.Lock()
        self._steps_noted = 0
        self._notes: dict[str, None] = {}
        self._late: set[str] = set()
        self._failure: BaseException | None = None
        self._stopping = threading.Event()
        self._taken = threading.Event()
        self._threads: list[threading.Thread] = []
        self._resources = ExitStack()
        self._began = 0.0
        self._patience_s = 0.0

    def start(self) -> "Ros2Recorder":
        """Subscribe, and return once the publishers that exist now are being recorded."""
        if self._manifest.details:
            raise UsageError("this recorder has been started.", "Make a new one for each run.")
        with ExitStack() as resources:
            self._node = resources.enter_context(ros_node("recorder"))
            middleware = import_rclpy().get_rmw_implementation_identifier()
            self._callbacks = not can_take(self._node)
            stamped = "fastrtps" in middleware or self._callbacks
            self._take_s = TAKE_S if stamped else _UNSTAMPED_TAKE_S
            self._manifest.details["middleware"] = middleware
            self._live = LiveRun(self._logs, self._manifest, self._mapping)
            self._clock = WallClock()
            self._discovery = Discovery(
                self._node, self._selection, self._callbacks, self._clock, self._declare, self._note
            )
            resources.enter_context(quick_thread_switches())
            if not gc.get_freeze_count():  # Or a full collection walks every imported module.
                gc.freeze()
                resources.callback(gc.unfreeze)
            self._resources = resources.pop_all()
        jobs = (self._look, self._take, partial(self._store, False), partial(self._store, True))
        self._threads = [
            threading.Thread(target=self._guarded, args=(job,), name="simlog-ros2", daemon=True)
            for job in jobs
        ]
        for thread in self._threads:
            thread.start()
        found = self._discovery
        self._wait(lambda: bool(found.streams) and not found.unmatched(), _FIRST_SIGHT_S)
        self._wait(lambda: bool(found.streams), self._patience_s)
        self._wait(self._settled, _DISCOVERY_S)
        self._wait(self._settled, len(found.streams) / _TOPICS_PER_S)
        self._began = time.monotonic()
        return self

    def wait_until_matched(self, timeout_s: float = 10.0) -> None:
        """Return once every named topic is connected to a publisher, or raise naming the rest."""

        def problems() -> list[str]:
            found = self._discovery
            skipped = [t for t in found.skipped if t not in found.streams]
            waiting = [t for t, stream in found.streams.items() if not stream.inbox.matched()]
            return [
                *found.missing(),
                *(
                    f"{topic} has the type {found.skipped[topic]}, which is not installed."
                    for topic in filter(self._selection.names, skipped)
                ),
                *(f"{topic} does not connect." for topic in filter(self._selection.names, waiting)),
            ]

        self._wait(lambda: self._settled() and not problems(), timeout_s)
        if left := problems():
            raise SimlogError(
                f"after {timeout_s:g} s: {' '.join(left)}",
                "Start the publishers, with the same ROS_DOMAIN_ID and their workspace sourced.",
            )

    def status(self) -> RecordingStatus:
        """Each topic's rows, rate and losses so far, and the warnings."""
        seconds = time.monotonic() - self._began
        written = self._live.bytes_written
        return RecordingStatus(
            self._live.id,
            seconds,
            [stream.status() for _, stream in sorted(self._discovery.streams.items())],
            list(self._notes),
            self._discovery.missing(),
            self._live.free_bytes() * seconds / written if written and seconds > 1 else None,
        )

    def stop(self, status: Status = "complete") -> Run:
        """Store what has arrived and seal the run. With no message at all, no run is kept."""
        if not self._threads:
            if not hasattr(self, "run"):
                raise UsageError("this recorder has not been started.", "Call start() first.")
            return self.run
        for stream in () if self._callbacks else self._discovery.streams.values():
            self._guarded(partial(stream.inbox.take, last=True))
        self._stopping.set()
        while self._threads:
            self._threads.pop().join()
        self._resources.close()
        streams = self._discovery.streams.values()
        self._last_notes(streams)
        with self._live.edit() as manifest:
            for stream in streams:
                if not stream.rows and not self._selection.names(stream.topic):
                    del manifest.streams[stream.topic]
        self.run = self._live.close("truncated" if self._failure else status)
        if self._failure:
            raise self._failure
        if not any(stream.rows for stream in streams):
            shutil.rmtree(self.run.folder)
            raise SimlogError(
                " ".join(["no message arrived, so no run was kept.", *self._notes]),
                "Check that the publishers are running, with the same ROS_DOMAIN_ID.",
            )
        return self.run

    def __enter__(self) -> "Ros2Recorder":
        return self.start()

    def _wait(self, done: Callable[[], bool], timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while not done() and time.monotonic() < deadline and not pause(0.02, self._stopping):
            pass

    def _settled(self) -> bool:
        return time.monotonic() - self._discovery.changed > _SETTLED_S

    def _guarded(self, job: Callable[[], None]) -> None:
        try:
            with never_compiling():
                job()
        except BaseException as error:
            self._failure = self._failure or error
            self._stopping.set()

    def _note(self, text: str) -> None:
        if text not in self._notes and len(self._notes) < _MAX_NOTES:
            self._notes[text] = None
            with self._live.edit() as manifest:
                manifest.notes.append(text)

    def _declare(self, stream: TopicStream) -> None:
        if self._began:
            self._late.add(stream.topic)
        self._live.declare(stream.topic, stream.declared())
        if stream.message:
            with self._live.edit() as manifest:
                manifest.definitions[stream.type] = stream.message.definition

    def _look(self) -> None:
        while True:
            began = time.thread_time()
            self._discovery.look()
            spent = time.thread_time() - began  # A large graph is looked at less often.
            settled = min(max(_LOOK_S, 30 * spent), 1.0)
            if pause(settled if self._settled() else max(_LOOK_S / 4, spent), self._stopping):
                return

    def _take(self) -> None:
        try:
            idle: Callable[[float], Any] = time.sleep
            if self._callbacks:
                from rclpy.executors import SingleThreadedExecutor

                executor = SingleThreadedExecutor(context=self._node.context)
                executor.add_node(self._node)
                self._resources.callback(executor.shutdown)
                idle = partial(spin, executor)
            last = False
            while not last:
                last = self._stopping.is_set()
                idle(self._take_s if not last or self._callbacks else 0)
                for stream in self._discovery.streams.values():
                    # Otherwise it is cheaper to leave it to `_store`, which takes them all at once.
                    if self._take_s < TAKE_S or stream.inbox.pressing(STORE_S + TAKE_S / 2):
                        stream.inbox.take()
        finally:
            self._taken.set()

    def _store(self, bulky: bool) -> None:
        last, began, reviewed = False, 0.0, 0.0
        streams: list[TopicStream] = []
        while not last:
            period = _BULKY_STORE_S if bulky and streams else STORE_S
            last = pause(began + period - time.monotonic(), self._taken)
            began = time.monotonic()
            streams = [one for one in self._discovery.streams.values() if one.bulky == bulky]
            changed = False
            for stream in streams:
                if (batch := stream.batch()) is not None:
                    self._live.write(stream.topic, batch)
                    with self._mapping_lock:
                        changed |= self._mapper.observe(stream.topic, stream.type, batch)
            if changed:
                self._map()
            if last or began - reviewed > _REVIEW_S:
                reviewed = began
                for stream in streams:
                    self._review(stream, last)
                if self._clock.steps:
                    self._report_steps()

    def _has_clock(self) -> bool:
        return any(one.type == CLOCK_TYPE and one.rows for one in self._discovery.streams.values())

    def _map(self) -> None:
        with self._mapping_lock, self._live.edit() as manifest:
            chosen, manifest.mapping = manifest.mapping.time, self._mapper.mapping()
            manifest.mapping.time, manifest.alternatives = chosen, self._mapper.alternatives()
            if manifest.simulated is None and self._has_clock():
                manifest.simulated = True

    def _report_steps(self) -> None:
        """Receive times are free of the system clock's steps. Header stamps may not be."""
        steps = self._clock.steps[:_MAX_NOTES]
        with self._mapping_lock:
            if fresh := steps[self._steps_noted :]:
                self._steps_noted = len(steps)
                with self._live.edit() as manifest:
                    manifest.details["clock_steps_ns"] = [step for _, step in steps]
            for at, step in fresh:
                self._note(
                    f"The system clock was set {'forward' if step > 0 else 'back'} by "
                    f"{abs(step) / 1e9:,.3f} s, {max(at - (self._began or at), 0):.1f} s into the "
                    "recording. Receive times go on without that step."
                )
            mapping, streams = (
                self._manifest.mapping.overridden_by(self._mapping),
                self._discovery.streams,
            )
            stepped = [t for t in _topics_of(mapping) if t in streams and streams[t].stepped]
            if stepped and mapping.time is None:
                clock = "sim" if self._has_clock() else "receive"
                with self._live.edit() as manifest:
                    manifest.mapping.time = TimeSource(source=clock)
                self._note(
                    f"The header stamps of {stepped[0]} took a step with the system clock, so the "
                    f"run uses {clock} time."
                )

    def _review(self, stream: TopicStream, final: bool) -> None:
        was_quiet = stream.quiet
        stream.review(final)
        if stream.quiet and not was_quiet:
            at = max(stream.heard - self._began, 0)
            self._note(f"{stream.topic} went quiet {at:.1f} s into the recording.")
        info, details = self._manifest.streams[stream.topic], stream.details()
        if (info.losses, info.details) != (stream.losses, details):
            with self._live.edit():
                info.losses, info.details = stream.losses, details
                info.lost = stream.losses.total if stream.losses else None

    def _last_notes(self, streams: Iterable[TopicStream]) -> None:
        for sentence in self._discovery.missing():
            self._note(sentence)
        for stream in streams:
            topic = stream.topic
            if not stream.rows and self._selection.names(topic):
                self._note(f"{topic} has a publisher, but no message arrived.")
            if stream.before_first and topic in self._late:
                self._note(f"{topic} sent {stream.before_first} messages before it was found.")
            if count := stream.decoder.undecoded:
                self._note(
                    f"{topic}: {count} messages do not fit the installed {stream.type}, and are "
                    "kept as bytes. Source the workspace that its publisher was built in."
                )
            if stream.bulky and stream.losses and stream.losses.total:
                self._note(
                    f"{topic} lost large messages. Publish them reliably, compressed or smaller, "
                    "or enlarge the middleware's buffers."
                )


def _topics_of(mapping: Mapping | None) -> list[str]:
    entries = mapping.channels.values() if mapping else ()
    sources = [one or "" for entry in entries if entry for one in (entry.source, *entry.others)]
    return [one.partition(":")[0] for one in sources if one.startswith("/") and ":" in one]


def spin(executor: Any, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        executor.spin_once(timeout_sec=left)


def record_ros2(
    topics: Iterable[str] = (),
    *,
    duration_s: float | None = None,
    logs: str | Path = "logs",
    mapping: MappingLike | None = None,
    tags: abc.Mapping[str, object] | None = None,
    watch: Callable[[RecordingStatus], None] | None = None,
) -> Run:
    """Record for `duration_s`, or until Ctrl+C or SIGTERM, and return the sealed run.

    `topics`, `mapping` and `tags` are those of `Ros2Recorder`.
    `watch` is called once recording is ready and then twice a second, from a thread of its own:
    if it blocks or fails, the recording goes on.
    """
    check_duration(duration_s)
    recorder = Ros2Recorder(topics, logs=logs, mapping=mapping, tags=tags)
    if duration_s:  # Or slow discovery would use up the time.
        recorder._patience_s = _ANNOUNCED_S - _FIRST_SIGHT_S
    with stop_requests() as requested, recorder:
        wait_for_end(recorder, requested, duration_s, watch)
    return recorder.run
