"""A topic's messages and their stamps as the rows of a stream."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from simlog.logger.arrays import from_numpy
from simlog.logger.ros.cdr import UNDECODED, Decoder, Payloads, checked
from simlog.logger.ros.layout import Ints
from simlog.logger.ros.types import MessageType
from simlog.schemas.mapping import CLOCK_TYPE, CLOCKS, clock_column

RAW = "data"
"""The column that holds the messages of a type without a definition."""
SEQUENCE = "_sequence"
"""The column of the publisher's sequence numbers. No ROS field starts with an underscore."""

Numbers = Ints | Sequence[int]

_CLOCK_COLUMNS = {clock_column(clock) for clock in CLOCKS}


def column_name(field: str) -> str:
    """A message's field keeps its name, unless that is taken by a clock."""
    return f"{field}_" if field.rstrip("_") in _CLOCK_COLUMNS else field


class TopicDecoder:
    """Makes the batches of one topic, all with the same schema.

    Without a `message` type, each payload is kept whole in the column `data`. With `sequenced`,
    the stream has a column of sequence numbers. `strict` is for a definition that is a guess.
    """

    def __init__(
        self, message: MessageType | None, *, sequenced: bool = False, strict: bool = False
    ) -> None:
        self.message = message
        self.undecoded = 0
        """How many messages so far did not fit the type."""
        self._decoder = Decoder(message, strict=strict) if message else None
        self._sequenced = sequenced
        fields = self._decoder.schema if self._decoder else pa.schema([(RAW, pa.binary())])
        stamps: dict[str, tuple[str, ...]] = {"header": ("header.stamp", "stamp")}
        if message and message.name == CLOCK_TYPE:
            stamps = {"sim": ("clock",)}
        self._stamps = {
            clock: found[0]
            for clock, places in stamps.items()
            if (found := [place for place in places if _is_time(fields, place)])
        }
        leading = [clock_column(clock) for clock in ("receive", "source", *self._stamps)]
        self.schema = pa.schema(
            [(name, pa.int64()) for name in leading + [SEQUENCE] * sequenced]
            + [(column_name(field.name), field.type) for field in fields]
        )

    def batch(
        self,
        payloads: Payloads | Sequence[bytes],
        receive_ns: Numbers,
        source_ns: Numbers | None = None,
        sequence: Numbers | None = None,
    ) -> pa.RecordBatch:
        """One row for each payload. A source stamp of zero means that there is none."""
        if self._decoder is None:
            fields = pa.RecordBatch.from_arrays([checked(payloads).binary()], [RAW])
        else:
            fields = self._decoder.decode(payloads)
            self.undecoded += len(fields) - fields[UNDECODED].null_count
        unknown = pa.nulls(len(fields), pa.int64())
        source = None if source_ns is None else np.array(source_ns, np.int64)
        columns = [
            from_numpy(np.array(receive_ns, np.int64)),
            unknown if source is None else from_numpy(source, source != 0),
            *(_nanoseconds(fields, place) for place in self._stamps.values()),
        ]
        if self._sequenced:
            columns += [unknown if sequence is None else from_numpy(np.array(sequence, np.int64))]
        return pa.RecordBatch.from_arrays(columns + fields.columns, schema=self.schema)


def _is_time(schema: pa.Schema, place: str) -> bool:
    parts = {f"{place}.sec": pa.int32(), f"{place}.nanosec": pa.uint32()}
    return all(n in schema.names and schema.field(n).type == kind for n, kind in parts.items())


def _nanoseconds(fields: pa.RecordBatch, place: str) -> pa.Array:
    sec, nanosec = fields[f"{place}.sec"], fields[f"{place}.nanosec"]
    total = np.frombuffer(sec.buffers()[1], np.int32, len(sec)).astype(np.int64) * 10**9
    total += np.frombuffer(nanosec.buffers()[1], np.uint32, len(sec))
    return pa.Array.from_buffers(pa.int64(), len(sec), [sec.buffers()[0], pa.py_buffer(total)])
