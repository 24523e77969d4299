"""What a live source provides. `recording.LiveRecorder` turns one into runs."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from simlog.schemas.errors import SimlogError
from simlog.schemas.mapping import Mapping
from simlog.schemas.run import StreamInfo


class Batch(NamedTuple):
    """Rows of one stream, with a time column such as `t_sim_ns` or `t_receive_ns`."""

    stream: str
    rows: pa.RecordBatch | pa.Table
    info: StreamInfo | None = None
    """Describes a stream that `SourceInfo.streams` does not list, once, at its first rows."""


class EndOfRun:
    """Yielded by `Source.read` to complete the run. The next batch begins another."""


Task = Callable[[], Iterable[Batch] | None]
"""Polls once, after a wait of at most about 0.1 s. It may return batches to store."""


@dataclass(frozen=True)
class SourceInfo:
    """A snapshot of a source and its current run. What it holds must not change afterwards."""

    name: str
    """The run's `source`, as `simlog ls` shows it."""
    simulated: bool | None = None
    tags: dict[str, object] = field(default_factory=dict)
    """A tag keeps its first value, and the user's tags take precedence."""
    streams: dict[str, StreamInfo] = field(default_factory=dict)
    """Each stream's kind, type, losses and details. A listed stream is kept even if it is empty."""
    mapping: Mapping | None = None
    """Without one, a column that has a standard channel's name is that channel, in SI."""
    alternatives: dict[str, list[str]] = field(default_factory=dict)
    definitions: dict[str, str] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    """The fields up to here are stored in the run. Those below only go into the status."""
    warnings: Sequence[str] = ()
    missing: Sequence[str] = ()
    idle_reason: str = ""
    quiet: Collection[str] = ()


class Source(Protocol):
    """Subclass it, and write `describe` and `read`. The other members have defaults."""

    period_s: float | None = 0.1
    """How often `read` is called. A kill loses this much, plus the time that `read` takes.

    None suits a simulator that its caller steps: the caller then calls `LiveRecorder.flush`.
    """

    @abstractmethod
    def describe(self) -> SourceInfo:
        """Called about every second, possibly during `read`, and before a run is sealed."""

    @abstractmethod
    def read(self) -> Iterable[Batch | EndOfRun]:
        """All that has arrived since the last call. Each batch is stored as it is yielded."""

    def open(self) -> AbstractContextManager[Sequence[Task]]:
        """Hold the connection, from before the first `read` until after the last.

        It gives the tasks that cannot wait for `read`, such as polling at the physics rate. Each
        is called in a loop, concurrently with the others, and once more after `cut_off`.
        """
        warm_up_arrow()
        return nullcontext(())

    def cut_off(self) -> None:
        """The recording ends now. Keep what has arrived for the last `read`, and accept no more."""
        return

    def no_data_error(self) -> SimlogError | None:
        """The error for a recording without rows, whose run is deleted. None keeps that run."""
        return SimlogError(
            f"{self.describe().name} sent no data, so no run was kept.", "Check that it is running."
        )


def warm_up_arrow() -> None:
    """Arrow loads pandas and its kernels at first use, which would delay a source's first rows."""
    pa.array([0]).cast(pa.float64())
