"""Writes a run's stream, or its standard channels, as a ROS 2 bag in one MCAP file."""

import json
import keyword
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from mcap.writer import Writer

from simlog.logger.ros.encode import Encoder
from simlog.logger.ros.frames import COMPRESSED
from simlog.logger.ros.layout import Ints
from simlog.logger.ros.named_channels import CHANNELS_TOPIC, CHANNELS_TYPE, channels_text
from simlog.logger.ros.rows import (
    TopicEncoder,
    header_columns,
    picture_columns,
    small_batches,
    stored_type,
)
from simlog.logger.ros.topics import RAW, SEQUENCE
from simlog.logger.ros.types import MessageType, TypeLibrary, parse_definition
from simlog.logger.runs.run import Run
from simlog.logger.signals.clocks import StreamClock, to_times
from simlog.logger.signals.pictures import pictures
from simlog.logger.signals.series import read_signals
from simlog.logger.signals.timeline import Series, Timeline
from simlog.schemas.channels import ACCELERATIONS, CHANNELS
from simlog.schemas.errors import DamagedRunError, SimlogError
from simlog.schemas.mapping import clock_column

_RECEIVE, _SOURCE = clock_column("receive"), clock_column("source")
_ROWS = 16384
_CAMERA = "/camera/image/compressed"
_EPISODE_GAP_NS = 10**9


@dataclass(frozen=True)
class _Messages:
    payloads: list[bytes]
    log_ns: Ints
    publish_ns: Ints | None = None
    sequence: Ints | None = None


@dataclass(frozen=True)
class _Topic:
    name: str
    type: str
    definition: str | None
    messages: Iterable[_Messages]
    encoding: str = "cdr"
    qos: str = ""


def write_mcap(
    run: Run, path: str | Path, stream: str | None = None, channels: pa.Table | None = None
) -> None:
    """Write `stream` as recorded, or else `channels`: `t_ns`, `episode` and standard channels."""
    if stream is not None:
        topics = _stream_topics(run, run.reader.stream_name(stream))
    elif channels is not None:
        topics = _channel_topics(run, channels)
    else:
        raise TypeError("give a stream or a table of channels")
    with Path(path).open("wb") as file:
        writer = Writer(file)
        writer.start(profile="ros2", library="simlog")
        for topic in topics:
            _write_topic(writer, topic)
        writer.add_metadata("simlog", {"run": run.id, "tags": json.dumps(run.tags)})
        writer.finish()  # type: ignore[no-untyped-call]


def _write_topic(writer: Writer, topic: _Topic) -> None:
    form = "unknown" if topic.definition is None else "ros2msg"  # As rosbag2 has it.
    schema = writer.register_schema(topic.type, form, (topic.definition or "").encode())
    extra = {"offered_qos_profiles": topic.qos}
    channel = writer.register_channel(topic.name, topic.encoding, schema, extra)
    for batch in topic.messages:
        log = np.maximum(batch.log_ns, 0)  # MCAP's times have no sign.
        publish = log if batch.publish_ns is None else batch.publish_ns
        sequence = np.zeros_like(log) if batch.sequence is None else batch.sequence
        numbers = (log, np.where(publish > 0, publish, log), np.maximum(sequence, 0) % 2**32)
        for payload, logged, published, number in zip(
            batch.payloads, *(column.tolist() for column in numbers), strict=True
        ):
            writer.add_message(channel, logged, payload, published, number)


def _channel_topics(run: Run, table: pa.Table) -> list[_Topic]:
    lines = [Timeline(to_times(table["t_ns"]), to_times(table["episode"]))]
    if "frame" not in table.column_names:
        return [_channels_topic(run, table, *_end_to_end(lines))]
    frames = read_signals(run.reader, ["frame"]).series["frame"]
    numbers = pc.index_in(table["frame"], pa.array(frames.values.astype(np.int64)))
    table = table.set_column(table.schema.get_field_index("frame"), "frame", numbers)
    logged, shown = _end_to_end([*lines, frames.timeline])
    return [_channels_topic(run, table, logged), _camera_topic(run, frames, shown)]


def _end_to_end(lines: list[Timeline]) -> list[Ints]:
    """Record times at which each episode follows the last, as players sort messages by them."""
    logged, free = [line.time.copy() for line in lines], None
    for episode in sorted({episode for line in lines for episode in line.episodes}):
        parts = [
            times[line.episodes[episode]]
            for times, line in zip(logged, lines, strict=True)
            if episode in line.episodes
        ]
        shift = 0 if free is None else free - min(int(part[0]) for part in parts)
        for part in parts:
            part += shift
        free = max(0, *(int(part[-1]) for part in parts)) + _EPISODE_GAP_NS
    return logged


def _camera_topic(run: Run, frames: Series, logged: Ints) -> _Topic:
    def messages() -> Iterator[_Messages]:
        rows = slice(0)
        for piece in pictures(run.reader, frames.values.astype(np.int64)):
            rows = slice(rows.stop, rows.stop + len(piece))
            yield _Messages(_compressed_images(frames.timeline.time[rows], piece), logged[rows])

    return _Topic(_CAMERA, COMPRESSED, _picture_type().definition, messages())


@cache
def _picture_type() -> MessageType:
    return TypeLibrary().get(COMPRESSED)


def _compressed_images(times: Ints, images: pa.Array) -> list[bytes]:
    columns = header_columns(times) | picture_columns(images.to_pylist())
    return Encoder(_picture_type()).encode(pa.RecordBatch.from_pydict(columns))


def _channels_topic(run: Run, table: pa.Table, logged: Ints) -> _Topic:
    names = [name for name in table.column_names if name in CHANNELS]
    entries = run.manifest.mapping.channels
    with_gravity = [
        n for n in names if n in ACCELERATIONS and (entry := entries.get(n)) and entry.gravity
    ]
    message = parse_definition(CHANNELS_TYPE, channels_text(names, with_gravity))
    encoder = Encoder(message)

    def messages() -> Iterator[_Messages]:
        rows = slice(0)
        for batch in table.to_batches(_ROWS):
            times, rows = to_times(batch["t_ns"]), slice(rows.stop, rows.stop + len(batch))
            columns = header_columns(times) | {"t_ns": batch["t_ns"], "episode": batch["episode"]}
            columns |= {name: batch[name].cast(pa.float64()) for name in names}
            yield _Messages(encoder.encode(pa.RecordBatch.from_pydict(columns)), logged[rows])

    return _Topic(CHANNELS_TOPIC, message.name, message.definition, messages())


def _stream_topics(run: Run, stream: str) -> list[_Topic]:
    info, columns = run.reader.info(stream), run.reader.columns(stream)
    from_ros = (_RECEIVE in columns or not columns) and re.fullmatch(r"\w+/\w+/\w+", str(info.type))
    if from_ros and (message := stored_type(run.reader, stream)):
        return [_ros_topic(run, stream, message)]
    if run.manifest.source in ("bag", "ros2") and RAW in columns:
        return [_ros_topic(run, stream, None)]
    topic = "/" + "/".join(_identifier(part, "stream") for part in stream.strip("/").split("/"))
    images = next((name for name in ("image", "frame") if name in columns), None)
    if info.kind != "frames" or images is None:
        return [_table_topic(run, stream, topic, columns)]
    topics = [_frames_topic(run, stream, topic, images)]
    rest = [name for name in columns if name != images]
    if any(not re.fullmatch(r"format|t_\w+_ns", name) for name in rest):
        topics.append(_table_topic(run, stream, f"{topic}/info", rest))
    return topics


class _Stamper:
    """Gives the batches of one stream their times, each batch in its turn."""

    def __init__(self, run: Run, stream: str) -> None:
        self._stream, self._reader, self._done = stream, run.reader, 0

    @cached_property
    def _times(self) -> Ints:
        """The run's clock, else any clock, else zero. A row's time may depend on those before."""
        reader, stream = self._reader, self._stream
        try:
            clock = StreamClock(reader)
            return clock.times(stream, reader.read(stream, [clock.column(stream)]))
        except (KeyError, SimlogError) as error:  # This stream does not have the run's clock.
            if isinstance(error, DamagedRunError):
                raise
        for name in reader.columns(stream):
            if re.fullmatch(r"t_(\w+_)?ns", name):
                return to_times(reader.read(stream, [name])[name])
        return np.zeros(reader.info(stream).rows, np.int64)

    def times(self, batch: pa.RecordBatch) -> Ints:
        return self._times[self._done : self._done + len(batch)]

    def messages(self, batch: pa.RecordBatch, payloads: list[bytes]) -> _Messages:
        received, *others = (
            to_times(batch[name]) if name in batch.schema.names else None
            for name in (_RECEIVE, _SOURCE, SEQUENCE)
        )
        logged = self.times(batch) if received is None else received
        self._done += len(batch)
        return _Messages(payloads, logged, *others)


def _ros_topic(run: Run, stream: str, message: MessageType | None) -> _Topic:
    info = run.reader.info(stream)
    encoder = message and TopicEncoder(message, info.kind == "frames")

    def messages() -> Iterator[_Messages]:
        stamper = _Stamper(run, stream)
        for stored in small_batches(run.reader.batches(stream, rows=_ROWS)):
            payloads = encoder.encode(stored) if encoder else stored[RAW].to_pylist()
            yield stamper.messages(stored, payloads)

    return _Topic(
        str(info.details.get("topic", stream)),
        info.type or "",
        message.definition if message else None,
        messages(),
        str(info.details.get("encoding", "cdr")),
        str(info.details.get("offered_qos_profiles", "")),
    )


def _frames_topic(run: Run, stream: str, topic: str, column: str) -> _Topic:
    def messages() -> Iterator[_Messages]:
        stamper = _Stamper(run, stream)
        for batch in small_batches(run.reader.batches(stream, rows=_ROWS)):
            yield stamper.messages(batch, _compressed_images(stamper.times(batch), batch[column]))

    return _Topic(topic, COMPRESSED, _picture_type().definition, messages())


def _table_topic(run: Run, stream: str, topic: str, columns: list[str]) -> _Topic:
    """Any other stream, as a type made from its columns."""
    schema = run.reader.schema(stream)
    # ROS has no null, so a column of integers or flags that holds any becomes floats with NaN.
    has_nulls = {
        name
        for batch in run.reader.batches(stream, columns)
        for name in columns
        if batch[name].null_count
    }
    fields: dict[str, tuple[str, str]] = {}
    for column in columns:
        if column not in (_RECEIVE, _SOURCE, SEQUENCE):
            name = base = _identifier(column, "field")
            number = 1
            while name in fields or name == "header":
                name = f"{base}_{(number := number + 1)}"
            fields[name] = column, _ros_type(schema.field(column).type, column in has_nulls)
    lines = (f"{kind} {name}  # {json.dumps(column)}\n" for name, (column, kind) in fields.items())
    type_name = f"simlog_msgs/msg/{_identifier(topic, 'stream').title().replace('_', '')}Row"
    message = parse_definition(type_name, "std_msgs/Header header\n" + "".join(lines))
    encoder = Encoder(message)

    def messages() -> Iterator[_Messages]:
        stamper = _Stamper(run, stream)
        for batch in run.reader.batches(stream, columns, _ROWS):
            row = header_columns(stamper.times(batch))
            row |= {name: _filled(batch[column], kind) for name, (column, kind) in fields.items()}
            yield stamper.messages(batch, encoder.encode(pa.RecordBatch.from_pydict(row)))

    return _Topic(topic, message.name, message.definition, messages())


def _identifier(name: str, prefix: str) -> str:
    """A name that ROS accepts, and that the Python readers can make an attribute of."""
    identifier = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    usable = identifier[:1].isalpha() and not keyword.iskeyword(identifier) and identifier != "self"
    return identifier if usable else f"{prefix}_{identifier}".rstrip("_")


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _ros_type(kind: pa.DataType, has_nulls: bool) -> str:
    """The nearest ROS type. What has none becomes JSON, in a string."""
    if kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind):
        return "uint8[]"
    if _is_list(kind) and (
        pa.types.is_integer(kind.value_type) or pa.types.is_floating(kind.value_type)
    ):
        return f"{_ros_type(kind.value_type, False)}[]"
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return "float32" if kind == pa.float32() else "float64"
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return "float64" if has_nulls else str(kind)
    return "string"


def _filled(array: pa.Array, kind: str) -> pa.Array:
    """A column as its ROS type, with something empty in place of each null."""
    if kind == "string" and array.type not in (pa.string(), pa.large_string()):
        if pa.types.is_nested(array.type):
            texts = [json.dumps(value, default=str) for value in array.to_pylist()]
            return pa.array(texts, pa.string())
        array = array.cast(pa.string())
    if kind == "string":
        return array.fill_null("")
    if kind == "uint8[]" and _is_list(array.type):
        return pa.array(
            [bytes(v or 0 for v in row or ()) for row in array.to_pylist()], pa.binary()
        )
    if kind == "uint8[]":
        return array.cast(pa.large_binary()).fill_null(b"")
    if kind.endswith("[]"):
        edges = np.append(0, array.value_lengths().fill_null(0).to_numpy().cumsum())
        values = array.flatten()
        values = values if kind.startswith("float") else values.fill_null(0)
        return pa.LargeListArray.from_arrays(edges.astype(np.int64), values)
    return array.cast(pa.float64(), safe=False) if kind == "float64" else array
