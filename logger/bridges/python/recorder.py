"""Recording from a user's own simulator loop."""

import atexit
import time
from collections import abc
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from simlog.logger.bridges.python.source import SampleSource, whole_ns
from simlog.logger.bridges.recording import LiveRecorder
from simlog.logger.bridges.stopping import on_stop_signal
from simlog.logger.runs.run import Run
from simlog.schemas.errors import SimlogError
from simlog.schemas.mapping import MappingLike, load_mapping
from simlog.schemas.run import Status
from simlog.schemas.tags import clean_tags


class Recorder:
    """Stores typed samples as a run. A kill loses at most the last 0.25 s.

        with Recorder("logs", tags={"mu": 0.8}) as recorder:
            recorder.write("state", State(vx=20.0, yaw_rate=0.1), t_s=0.01)

    A field that has a standard channel's name is mapped to it, in SI; `mapping` adds others.
    Pass `simulated=False` for a real car. Outside a `with` block, call `close`.
    """

    def __init__(
        self,
        logs: str | Path = "logs",
        tags: abc.Mapping[str, object] | None = None,
        mapping: MappingLike | None = None,
        simulated: bool = True,
    ) -> None:
        overrides = load_mapping(mapping)
        self._source = SampleSource(simulated, overrides is not None and overrides.time is not None)
        self._recorder = LiveRecorder(
            self._source, logs, mapping=overrides, tags=tags, begin_at_start=True
        )
        writer = self._recorder.start().writer
        assert writer is not None
        self._live = writer.live
        self.id = self._live.id
        self._closed = False
        # Receive times are monotonic, even if the wall clock is set meanwhile.
        self._epoch_ns = time.time_ns() - time.perf_counter_ns()
        self._signals = ExitStack()
        atexit.register(self.close)

    def write(
        self, stream: str, sample: Any, *, t_ns: int | None = None, t_s: float | None = None
    ) -> None:
        """Add a pydantic model as one row, or an Arrow batch, table or Polars frame as many.

        Simulation time is `t_ns` or `t_s`, or else the sample's own `t_ns` field, or else what
        the mapping's `[time]` names. Time that goes back starts a new episode.
        """
        received_ns = self._epoch_ns + time.perf_counter_ns()
        if t_s is not None or t_ns is not None:
            t_ns = whole_ns(stream, t_ns if t_s is None else float(t_s) * 1e9)
        recorder = self._recorder
        with recorder.read_lock:  # A busy loop waits here for a flush, and so cannot starve it.
            self._refuse_if_closed()
            if recorder.failure is not None:
                raise recorder.failure
            if isinstance(sample, BaseModel):
                self._source.add_model(stream, sample, t_ns, received_ns)
            else:  # Stored at once, as the caller may reuse the table's memory.
                recorder.store(self._source.table_batches(stream, sample, t_ns, received_ns))

    def tag(self, **tags: object) -> None:
        """Add tags that become known while driving."""
        self._refuse_if_closed()
        with self._live.edit() as manifest:
            manifest.tags |= clean_tags(tags)

    @property
    def run(self) -> Run:
        """The run as it is stored now. It can be read while it is recorded."""
        return Run(self._live.folder)

    def close(self, status: Status = "complete") -> Run:
        """Seal the run."""
        atexit.unregister(self.close)
        self._closed = True
        runs = self._recorder.stop(status)
        return runs[0] if runs else self.run

    def __enter__(self) -> "Recorder":
        self._signals.enter_context(on_stop_signal(_exit_on_signal, unless_handled=True))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._signals:
            self.close("truncated" if isinstance(error, Exception) else "complete")

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise SimlogError(
                f"run {self.id} is sealed.", "Start a new Recorder, or tag it with `Run.update`."
            )


def _exit_on_signal(number: int) -> None:
    raise SystemExit(128 + number)  # The status that a shell gives a process that a signal ended.
