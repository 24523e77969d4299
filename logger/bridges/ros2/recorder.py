"""Recording ROS 2 topics into a run."""

import math
from collections import abc
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

from simlog.logger.bridges.recording import LiveRecorder
from simlog.logger.bridges.ros2.source import TopicSource
from simlog.logger.bridges.watching import RecordingStatus, wait_until
from simlog.logger.runs.run import Run
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.mapping import MappingLike, load_mapping
from simlog.schemas.run import Status

_REANNOUNCE_S = 3.5
"""On a busy machine Fast DDS nodes often miss each other until their next announcement, 3 s on."""
_MAX_SETTLING_POLLS = 120
"""A graph may never stop changing. Each poll subscribes to all that it finds."""
_CHECK_S = 0.02


class Ros2Recorder(LiveRecorder):
    """Records topics in the background, from `start` until `stop`, or within a `with` block.

    `topics` are names, shell patterns or regular expressions; none means all but images and point
    clouds. `mapping` overrides the built-in one. `run_id` is made from the time unless given.
    `cell` is the id of the grid cell that is driven, and `source` what `simlog ls` shows. Unless
    `simulated` says otherwise, a run with /clock is simulated.

    It has a ROS context and threads of its own, and handles no signals. While it records, it
    shortens Python's thread switch interval and freezes the garbage collector's old objects, so
    that your threads do not delay its own.
    """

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
        overrides = load_mapping(mapping)
        self._topics = TopicSource(topics, overrides, source, simulated)
        super().__init__(
            self._topics,
            logs,
            mapping=overrides,
            tags=tags,
            cell=cell,
            run_id=run_id,
            begin_at_start=True,
        )

    @property
    def run(self) -> Run:
        """The sealed run, once stopped."""
        if not self.runs:
            raise UsageError("this recorder has no sealed run.", "Call start(), and then stop().")
        return self.runs[0]

    def start(self) -> "Ros2Recorder":
        """Subscribe, and return once the publishers that exist now are being recorded.

        That takes 3.5 s, unless every topic is given by its name and is found sooner.
        """
        super().start()
        graph = self._topics.discovery
        with ExitStack() as on_interrupt:
            on_interrupt.push(self)  # Or Ctrl+C would leave it recording, out of a `with` block.
            self._wait(lambda: graph.selection.only_names and not graph.unmatched(), _REANNOUNCE_S)
            last_poll = graph.polls + _MAX_SETTLING_POLLS
            self._wait(lambda: graph.settled() or graph.polls >= last_poll, math.inf)
            on_interrupt.pop_all()
        self._topics.begin()
        self._started_at = self._topics.ready_at
        return self

    def wait_until_matched(self, timeout_s: float = 10.0) -> None:
        """Return once every named topic is connected to a publisher, or raise naming the rest.

        If the recording fails meanwhile, as on a full disk, it raises that error.
        """
        graph = self._topics.discovery
        self._wait(lambda: graph.settled() and not graph.unconnected(), timeout_s)
        if self.failure is not None:
            raise self.failure
        if self._stopping.is_set():
            raise UsageError("this recorder has been stopped.", "Make a new one.")
        if problems := graph.unconnected():
            raise SimlogError(
                f"after {timeout_s:g} s: {' '.join(problems)}",
                "Start the publishers, with the same ROS_DOMAIN_ID and their workspace sourced.",
            )

    def stop(self, status: Status = "complete") -> Run:  # type: ignore[override]
        """Store what has arrived and seal the run. With no message at all, no run is kept."""
        super().stop(status)
        return self.run

    def _wait(self, done: Callable[[], object], timeout_s: float) -> None:
        stops = self._stopping, self.stop_requested
        wait_until(lambda: any(stop.is_set() for stop in stops) or done(), timeout_s, _CHECK_S)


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
    recorder = Ros2Recorder(topics, logs=logs, mapping=mapping, tags=tags)
    return recorder.record(duration_s, watch)[0]
