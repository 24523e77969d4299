"""Stored rows as ROS 2 messages again, for export and replay."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from simlog.logger.arrays import from_numpy, to_numpy
from simlog.logger.ros.cdr import UNDECODED
from simlog.logger.ros.encode import Encoder
from simlog.logger.ros.frames import from_frames
from simlog.logger.ros.layout import Ints
from simlog.logger.ros.ros1 import ROS1
from simlog.logger.ros.topics import PUBLISHER, RAW, column_name
from simlog.logger.ros.types import MessageType, parse_definition
from simlog.logger.store.reader import RunReader
from simlog.schemas.run import StreamInfo

_BATCH_BYTES = 2**22


def small_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows a few megabytes at a time, as encoding takes several times their size."""
    for batch in batches:
        rows = max(1, len(batch) * _BATCH_BYTES // max(batch.nbytes, 1))
        yield from (batch.slice(first, rows) for first in range(0, len(batch), rows))


def header_columns(times: Ints, frame_id: str = "") -> dict[str, pa.Array]:
    """A `std_msgs/Header` for each time. One that a stamp cannot hold becomes zero."""
    seconds, rest = np.divmod(np.where(np.abs(times // 10**9) < 2**31, times, 0), 10**9)
    return {
        "header.stamp.sec": from_numpy(seconds),
        "header.stamp.nanosec": from_numpy(rest),
        "header.frame_id": repeated(frame_id, len(times)),
    }


def repeated(text: str, count: int) -> pa.Array:
    return pa.repeat(from_numpy(np.array([text], object))[0], count)


def picture_columns(images: Sequence[bytes | None]) -> dict[str, pa.Array]:
    """The fields of a `CompressedImage` for each frame."""
    payloads = [image or b"" for image in images]
    formats = ["png" if data.startswith(b"\x89PNG") else "jpeg" for data in payloads]
    return {"format": pa.array(formats, pa.string()), "data": pa.array(payloads, pa.binary())}


def stored_type(reader: RunReader, stream: str) -> MessageType | None:
    """The type by which a stream was decoded, if it was."""
    info, columns = reader.info(stream), reader.columns(stream)
    text = info.details.get("definition") or reader.manifest.definitions.get(str(info.type))
    if text is None or (RAW in columns and UNDECODED not in columns):
        return None
    return parse_definition(str(info.type), str(text))


class TopicEncoder:
    """A stream's rows as CDR: the inverse of `TopicDecoder`, and for frames of `to_frames`."""

    def __init__(self, message: MessageType, info: StreamInfo) -> None:
        self._message = message
        self._frames = info.kind == "frames"
        self._ros1 = info.details.get("encoding") == ROS1
        self._encoder = Encoder(message)

    def encode(self, stored: pa.RecordBatch) -> list[bytes]:
        return list(self.encode_array(stored).to_pylist())

    def encode_array(self, stored: pa.RecordBatch) -> pa.Array:
        batch = from_frames(stored, self._message.name) if self._frames else stored
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        renamed = [f.name for f in self._message.fields if column_name(f.name) != f.name]
        columns |= {name: batch[column_name(name)] for name in renamed}
        if self._ros1 and batch[UNDECODED].null_count < len(batch):
            # Bytes that were kept for their text are not CDR, so those rows are encoded anew.
            unfit = batch.column(batch.schema.get_field_index(PUBLISHER) + 1).is_null()
            rows = from_numpy(np.arange(len(batch)), to_numpy(unfit))
            columns[UNDECODED] = batch[UNDECODED].take(rows)
        return self._encoder.encode_array(pa.RecordBatch.from_pydict(columns))
