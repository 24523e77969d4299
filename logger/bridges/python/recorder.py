"""Recording from a user's own simulator loop."""

import atexit
import threading
import time
from collections import abc
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from simlog.logger.bridges.python import samples
from simlog.logger.bridges.stopping import on_stop_signal
from simlog.logger.runs.live import LiveRun
from simlog.logger.runs.run import Run
from simlog.logger.signals.by_name import holds_frames, map_by_name
from simlog.logger.signals.clocks import RECEIVE, SIM
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.mapping import MappingLike, load_mapping
from simlog.schemas.run import Losses, RunManifest, Status, StreamInfo
from simlog.schemas.tags import clean_tags

FLUSH_S = 0.05


@dataclass
class _Pending:
    model: type[BaseModel]
    kind: pa.DataType
    rows: list[dict[str, Any]] = field(default_factory=list)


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
        manifest = RunManifest(source="python", tags=clean_tags(tags), simulated=simulated)
        self._mapped_time = overrides is not None and overrides.time is not None
        # Arrow loads pandas and its kernels at first use, which must not hold up the first rows.
        pa.array([0]).cast(pa.float64())
        self._live = LiveRun(logs, manifest, overrides)
        self.id = self._live.id
        self._pending: dict[str, _Pending] = {}
        self._declared: set[str] = set()
        self._failure: Exception | None = None
        # Held while flushing too, so that a busy loop waits for the disk and cannot starve it.
        self._lock = threading.Lock()
        self._closed = False
        # The time of receipt runs on evenly, even if the wall clock is set meanwhile.
        self._epoch_ns = time.time_ns() - time.perf_counter_ns()
        self._signals = ExitStack()
        threading.Thread(target=self._flush_often, daemon=True).start()
        atexit.register(self.close)

    def write(
        self, stream: str, sample: Any, *, t_ns: int | None = None, t_s: float | None = None
    ) -> None:
        """Add a pydantic model as one row, or an Arrow batch, table or Polars frame as many.

        Simulation time is `t_ns` or `t_s`, or else the sample's own `t_ns` field, or else what
        the mapping's `[time]` names. Time that goes back starts a new episode.
        """
        received = self._epoch_ns + time.perf_counter_ns()
        if t_s is not None or t_ns is not None:
            t_ns = _whole_ns(stream, t_ns if t_s is None else float(t_s) * 1e9)
        with self._lock:
            if self._failure is not None:
                raise self._failure
            self._refuse_if_closed()
            if isinstance(sample, BaseModel):
                self._add_row(stream, sample, t_ns, received)
            else:
                self._add_batch(stream, sample, t_ns, received)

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
        with self._lock:
            self._closed = True
            self._flush()
        run = self._live.close("truncated" if self._failure else status)
        if (failure := self._failure) is not None:
            self._failure = None
            raise failure
        return run

    def __enter__(self) -> "Recorder":
        self._signals.enter_context(on_stop_signal(_leave, unless_handled=True))
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._signals:
            self.close("truncated" if isinstance(error, Exception) else "complete")

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise SimlogError(
                f"run {self.id} is sealed.", "Start a new Recorder, or tag it with `Run.update`."
            )

    def _add_row(self, stream: str, sample: BaseModel, t_ns: int | None, received: int) -> None:
        pending = self._pending.get(stream)
        if pending is None:
            kind = samples.row_type(type(sample))
            clocks = [
                (name, pa.int64()) for name in (SIM, RECEIVE) if kind.get_field_index(name) < 0
            ]
            pending = self._pending[stream] = _Pending(type(sample), pa.struct([*kind, *clocks]))
        if type(sample) is not pending.model:
            raise UsageError(
                f'stream "{stream}" holds {pending.model.__name__}, not {type(sample).__name__}.',
                "Write each type to a stream of its own.",
            )
        row = sample.model_dump(by_alias=False)
        if t_ns is None:
            own = row.get("t_ns", row.get(SIM))
            t_ns = None if own is None else _whole_ns(stream, own)
        if t_ns is None and not self._mapped_time:
            _no_time(stream)
        row[SIM] = t_ns
        row.setdefault(RECEIVE, received)
        pending.rows.append(row)

    def _add_batch(self, stream: str, batch: Any, t_ns: int | None, received: int) -> None:
        if not hasattr(batch, "__arrow_c_stream__"):
            raise UsageError(
                f'stream "{stream}": a {type(batch).__name__} has no declared types.',
                "Pass a pydantic model, or an Arrow batch, table or Polars frame.",
            )
        table = samples.flatten(pa.table(batch.to_arrow() if hasattr(batch, "to_arrow") else batch))
        if SIM in table.column_names:
            place = table.column_names.index(SIM)
            table = table.set_column(place, SIM, _whole_column(stream, table[place]))
        elif t_ns is not None:
            table = table.append_column(SIM, pa.array(np.full(len(table), t_ns, np.int64)))
        elif "t_ns" in table.column_names:
            table = table.append_column(SIM, _whole_column(stream, table["t_ns"]))
        elif not self._mapped_time:
            _no_time(stream)
        if RECEIVE not in table.column_names:
            table = table.append_column(RECEIVE, pa.array(np.full(len(table), received, np.int64)))
        self._flush_stream(stream)
        self._store(stream, table, None)  # At once, as the caller may reuse the batch's memory.

    def _store(self, stream: str, table: pa.Table, type_name: str | None) -> None:
        if stream not in self._declared:
            table = self._live.conform(stream, table)  # It may refuse, and nothing is declared.
            self._declared.add(stream)
            info = StreamInfo(type=type_name, losses=Losses())
            if holds_frames(table.schema):
                info.kind = "frames"
            with self._live.edit() as manifest:
                self._live.declare(stream, info)
                map_by_name(manifest, stream, table.schema)
        self._live.write(stream, table)

    def _flush_stream(self, stream: str) -> None:
        pending = self._pending.get(stream)
        if pending is None or not pending.rows:
            return
        rows, pending.rows = pending.rows, []
        name = pending.model.__name__
        try:
            tables = [samples.to_table(rows, pending.kind)]
        except (pa.ArrowException, OverflowError):
            tables = []  # A value was set past the model's checks. Keep the other rows.
            for row in rows:
                try:
                    tables.append(samples.to_table([row], pending.kind))
                except (pa.ArrowException, OverflowError) as error:
                    self._failure = SimlogError(
                        f'stream "{stream}": a value does not fit its type in {name}: {error}.',
                        "The other samples are kept.",
                    )
        for table in tables:
            self._store(stream, table, name)

    def _flush(self) -> None:
        for stream in self._pending:
            try:
                self._flush_stream(stream)
            except Exception as error:
                self._failure = error

    def _flush_often(self) -> None:
        while not self._closed:
            time.sleep(FLUSH_S)  # Before Python 3.11, a wait on an event follows the wall clock.
            with self._lock:
                self._flush()


def _whole_ns(stream: str, t_ns: Any) -> int:
    number = int(t_ns) if isinstance(t_ns, np.integer) else t_ns
    if not (isinstance(number, int | float | np.floating) and -(2**63) < number < 2**63):
        raise UsageError(
            f'stream "{stream}": {t_ns!r} ns is not a time.', "Give a finite number, in its unit."
        )
    return number if isinstance(number, int) else round(float(number))


def _whole_column(stream: str, times: pa.ChunkedArray) -> pa.ChunkedArray:
    """Timestamps and durations are converted from their own unit."""
    kind = times.type
    try:
        if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
            times = times.cast(pa.int64()).cast(pa.duration(kind.unit)).cast(pa.duration("ns"))
        elif pa.types.is_floating(kind):
            import pyarrow.compute as pc

            times = pc.round(times)
        return times.cast(pa.int64())
    except pa.ArrowException as error:
        raise UsageError(
            f'stream "{stream}": its time is not in nanoseconds: {error}.',
            "Give finite numbers, timestamps or durations.",
        ) from None


def _no_time(stream: str) -> NoReturn:
    raise UsageError(
        f'stream "{stream}": the sample has no time.',
        "Pass t_s or t_ns, give it a t_ns field, or name its time field in the mapping's [time].",
    )


def _leave(signal_number: int) -> None:
    raise SystemExit(128 + signal_number)
