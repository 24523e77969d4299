"""The samples that a user's loop hands in, as a source."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from simlog.logger.arrays import from_numpy
from simlog.logger.bridges.python import samples
from simlog.logger.bridges.source import Batch, Source, SourceInfo
from simlog.logger.signals.clocks import RECEIVE, SIM
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.run import Losses, StreamInfo


@dataclass
class _ModelRows:
    model: type[BaseModel]
    row_type: pa.DataType
    info: StreamInfo
    rows: list[dict[str, Any]] = field(default_factory=list)


class SampleSource(Source):
    """Adds the two clocks to each sample. With `mapped_time`, a sample needs no time given."""

    period_s = 0.05

    def __init__(self, simulated: bool, mapped_time: bool) -> None:
        self._info = SourceInfo("python", simulated)
        self._table_info = StreamInfo(losses=Losses())
        self._mapped_time = mapped_time
        self._pending: dict[str, _ModelRows] = {}
        self._invalid_value: SimlogError | None = None

    def describe(self) -> SourceInfo:
        return self._info

    def read(self) -> Iterator[Batch]:
        for stream in self._pending:
            yield from self._pending_batches(stream)
        if self._invalid_value is not None:
            raise self._invalid_value

    def no_data_error(self) -> None:
        return None

    def add_model(self, stream: str, sample: BaseModel, t_ns: int | None, received_ns: int) -> None:
        """Keep a row for the next `read`."""
        pending = self._pending.get(stream)
        if pending is None:
            pending = self._pending[stream] = _rows_of(type(sample))
        if type(sample) is not pending.model:
            raise UsageError(
                f'stream "{stream}" holds {pending.model.__name__}, not {type(sample).__name__}.',
                "Write each type to a stream of its own.",
            )
        row = sample.model_dump(by_alias=False)
        if t_ns is None:
            own_time = row.get("t_ns", row.get(SIM))
            t_ns = None if own_time is None else whole_ns(stream, own_time)
        if t_ns is None and not self._mapped_time:
            raise _no_time(stream)
        row[SIM] = t_ns
        row.setdefault(RECEIVE, received_ns)
        pending.rows.append(row)

    def table_batches(
        self, stream: str, data: Any, t_ns: int | None, received_ns: int
    ) -> list[Batch]:
        """The stream's pending rows, then the table. They share the caller's memory."""
        if not hasattr(data, "__arrow_c_stream__"):
            raise UsageError(
                f'stream "{stream}": a {type(data).__name__} has no declared types.',
                "Pass a pydantic model, or an Arrow batch, table or Polars frame.",
            )
        if not isinstance(data, pa.Table):
            data = pa.table(data.to_arrow() if hasattr(data, "to_arrow") else data)
        table = samples.flatten(data)
        if SIM in table.column_names:
            index = table.column_names.index(SIM)
            table = table.set_column(index, SIM, _whole_column(stream, table[index]))
        elif t_ns is not None:
            table = _with_constant(table, SIM, t_ns)
        elif "t_ns" in table.column_names:
            table = table.append_column(SIM, _whole_column(stream, table["t_ns"]))
        elif not self._mapped_time:
            raise _no_time(stream)
        if RECEIVE not in table.column_names:
            table = _with_constant(table, RECEIVE, received_ns)
        return [*self._pending_batches(stream), Batch(stream, table, self._table_info)]

    def _pending_batches(self, stream: str) -> list[Batch]:
        pending = self._pending.get(stream)
        if pending is None or not pending.rows:
            return []
        rows, pending.rows = pending.rows, []
        try:
            tables = [samples.to_table(rows, pending.row_type)]
        except (pa.ArrowException, OverflowError):
            tables = []  # A value bypassed the model's validation. Keep the other rows.
            for row in rows:
                try:
                    tables.append(samples.to_table([row], pending.row_type))
                except (pa.ArrowException, OverflowError) as error:
                    self._invalid_value = SimlogError(
                        f'stream "{stream}": a value does not fit its type in '
                        f"{pending.model.__name__}: {error}.",
                        "The other samples are kept.",
                    )
        return [Batch(stream, table, pending.info) for table in tables]


def _rows_of(model: type[BaseModel]) -> _ModelRows:
    fields = samples.row_type(model)
    clocks = [(name, pa.int64()) for name in (SIM, RECEIVE) if fields.get_field_index(name) < 0]
    info = StreamInfo(type=model.__name__, losses=Losses())
    return _ModelRows(model, pa.struct([*fields, *clocks]), info)


def _with_constant(table: pa.Table, column: str, value: int) -> pa.Table:
    return table.append_column(column, from_numpy(np.full(len(table), value, np.int64)))


def whole_ns(stream: str, t_ns: Any) -> int:
    number = int(t_ns) if isinstance(t_ns, np.integer) else t_ns
    if not (isinstance(number, int | float | np.floating) and -(2**63) < number < 2**63):
        raise UsageError(
            f'stream "{stream}": {t_ns!r} ns is not a time.', "Give a finite number, in its unit."
        )
    return number if isinstance(number, int) else round(float(number))


def _whole_column(stream: str, times: pa.ChunkedArray) -> pa.ChunkedArray:
    """Timestamps and durations are converted from their own unit."""
    time_type = times.type
    try:
        if pa.types.is_timestamp(time_type) or pa.types.is_duration(time_type):
            times = times.cast(pa.int64()).cast(pa.duration(time_type.unit)).cast(pa.duration("ns"))
        elif pa.types.is_floating(time_type):
            import pyarrow.compute as pc

            times = pc.round(times)
        return times.cast(pa.int64())
    except pa.ArrowException as error:
        raise UsageError(
            f'stream "{stream}": its time is not in nanoseconds: {error}.',
            "Give finite numbers, timestamps or durations.",
        ) from None


def _no_time(stream: str) -> UsageError:
    return UsageError(
        f'stream "{stream}": the sample has no time.',
        "Pass t_s or t_ns, give it a t_ns field, or name its time field in the mapping's [time].",
    )
