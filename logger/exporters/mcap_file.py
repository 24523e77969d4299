"""Writes a run's stream, or its standard channels, as a ROS 2 bag in one MCAP file."""

import json
import keyword
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simlog.logger.arrays import to_numpy
from simlog.logger.exporters.mcap_writer import McapWriter, Messages
from simlog.logger.exporters.run_state import (
    channel_flags,
    custom_entries,
    export_header,
    stream_flags,
)
from simlog.logger.ros.channel_topics import channel_topics
from simlog.logger.ros.encode import Encoder
from simlog.logger.ros.frames import COMPRESSED
from simlog.logger.ros.layout import Ints
from simlog.logger.ros.named_channels import (
    CAMERA_TOPIC,
    CHANNELS_TOPIC,
    CHANNELS_TYPE,
    COPY_OF,
    channels_text,
)
from simlog.logger.ros.qos import OFFERED_QOS, offered_profiles, profiles_text
from simlog.logger.ros.rows import (
    TopicEncoder,
    header_columns,
    picture_columns,
    small_batches,
    stored_type,
)
from simlog.logger.ros.run_record import RECORD_NAME, RunRecord
from simlog.logger.ros.standard_messages import encode_array
from simlog.logger.ros.topics import PUBLISHER, RAW, SEQUENCE
from simlog.logger.ros.types import MessageType, TypeLibrary, parse_definition
from simlog.logger.runs.run import Run
from simlog.logger.signals.clocks import StreamClock, to_times
from simlog.logger.signals.pictures import pictures
from simlog.logger.signals.series import read_signals
from simlog.logger.signals.timeline import Timeline
from simlog.logger.store.reader import RunReader
from simlog.schemas.errors import DamagedRunError, SimlogError
from simlog.schemas.export_header import ExportHeader
from simlog.schemas.exports import PREFIX
from simlog.schemas.mapping import clock_column

_RECEIVE, _SOURCE = clock_column("receive"), clock_column("source")
_ROWS = 16384
_CHANNEL_ROWS = 8192
"""Each gives a message on every topic."""
_RELIABLE = profiles_text([{}])
_EPISODE_GAP_NS = 10**9
_MAX_PUBLISHERS = 2**15
"""An MCAP has 65,535 channels."""


class _TopicWriter:
    def __init__(
        self,
        writer: McapWriter,
        name: str,
        type_name: str,
        definition: str | None,
        encoding: str = "cdr",
        metadata: dict[str, str] | None = None,
    ) -> None:
        form = "unknown" if definition is None else "ros2msg"  # As rosbag2 has it.
        schema = writer.add_schema(type_name, form, (definition or "").encode())
        metadata = {OFFERED_QOS: _RELIABLE} | (metadata or {})
        self._new_channel = partial(writer.add_channel, name, encoding, schema, metadata)
        self.channels = [self._new_channel()]
        """One for each publisher."""
        self._writer = writer

    def write(self, payloads: pa.Array, times: Ints, rows: pa.RecordBatch | None = None) -> None:
        """Log the messages at `times`, or with the stamps that their stored `rows` have."""
        stamps = {_RECEIVE: times, _SOURCE: np.zeros_like(times), SEQUENCE: np.zeros_like(times)}
        stamps[PUBLISHER] = np.ones_like(times)
        if rows is not None:
            stamps |= {name: to_times(rows[name]) for name in stamps if name in rows.schema.names}
        log, publish, sequence, publisher = np.maximum(list(stamps.values()), 0)  # Unsigned in MCAP
        publisher = publisher.clip(1, _MAX_PUBLISHERS)
        while len(self.channels) < publisher.max(initial=1):
            self.channels.append(self._new_channel())
        channels, sent = np.array(self.channels)[publisher - 1], np.where(publish, publish, log)
        array = payloads.cast(pa.large_binary())
        self._writer.add_messages(Messages(array, channels, log, sent, sequence % 2**32))


def _standard_topic(
    writer: McapWriter, name: str, type_name: str, metadata: dict[str, str] | None = None
) -> _TopicWriter:
    definition = TypeLibrary().get(type_name).definition
    return _TopicWriter(writer, name, type_name, definition, metadata=metadata)


def write_mcap(
    run: Run,
    path: str | Path,
    stream: str | None = None,
    channels: pa.Table | None = None,
    rate: float | None = None,
    whole: bool = True,
) -> None:
    """Write `stream` as recorded, or else `channels`: `t_ns`, `episode` and channels.

    `rate` is the one at which the channels were resampled, if they were, and `whole` says
    whether they cover all of the run.
    """
    stream = None if stream is None else run.reader.stream_name(stream)
    header = export_header(run.manifest, stream, channels.column_names if channels else ())
    header.mapping.pop("time", None)  # Its clock is chosen again.
    if stream is None:
        header.mapping = {}
    elif not _recorded_type(run, stream):  # Only a ROS topic keeps the names of its columns.
        is_table = run.reader.info(stream).kind == "table"
        _rename_columns(header, _field_names(_own_columns(run, stream)) if is_table else {})
    if stream is None:
        assert channels is not None
        mapping, prefix = run.manifest.mapping, f"{CHANNELS_TOPIC}:"
        if custom := custom_entries(mapping, channels.column_names, prefix):
            header.mapping = {"custom": custom}
        (flags,) = channel_flags(run.reader, [channels], rate)
        record = RunRecord.of(header, CHANNELS_TOPIC, flags)
    else:
        record = RunRecord.of(header, "", stream_flags(run.reader, stream))
    with Path(path).open("wb") as file:
        writer = McapWriter(file, profile="ros2")
        about = {"run": run.id, "tags": json.dumps(run.tags)} | record.entries()
        writer.add_metadata(RECORD_NAME, about)  # First, so that a file that is cut has it too.
        if stream is not None:
            _write_stream(writer, run, stream)
        else:
            _write_channels(writer, run, channels, whole)
        writer.finish()


def _rename_columns(header: ExportHeader, fields: dict[str, str]) -> None:
    """Give the units and the mapping the names of the fields, where each column has one."""
    names = {column: field for field, column in fields.items()}
    header.units = {names[column]: unit for column, unit in header.units.items() if column in names}
    entries = [
        e for table in ("channels", "custom") for e in header.mapping.get(table, {}).values()
    ]
    try:
        for entry in entries:
            entry["source"] = names[entry["source"]]
            if "others" in entry:
                entry["others"] = [names[other] for other in entry["others"]]
    except KeyError:
        header.mapping = {}


def _write_channels(writer: McapWriter, run: Run, table: pa.Table, whole: bool) -> None:
    line = Timeline(to_times(table["t_ns"]), to_times(table["episode"]))
    if "frame" not in table.column_names:
        _write_numbers(writer, run, table, *_end_to_end([line]))
        return
    frames = read_signals(run.reader, ["frame"]).series["frame"]
    frame_rows, taken = frames.values.astype(np.int64), frames.timeline
    if not whole:
        used = np.isin(frame_rows, to_times(table["frame"]))
        frame_rows, taken = frame_rows[used], taken.where(used)
    numbers = pc.index_in(table["frame"], pa.array(frame_rows))
    table = table.set_column(table.schema.get_field_index("frame"), "frame", numbers)
    logged, shown = _end_to_end([line, taken])
    _write_numbers(writer, run, table, logged)
    camera = _standard_topic(writer, CAMERA_TOPIC, COMPRESSED)
    for images, rows in _with_row_ranges(pictures(run.reader, frame_rows)):
        camera.write(_compressed_images(taken.time[rows], images), shown[rows])


def _with_row_ranges(batches: Iterable[Any]) -> Iterator[tuple[Any, slice]]:
    """Each batch or array, and which rows of the whole it holds."""
    rows = slice(0)
    for batch in batches:
        rows = slice(rows.stop, rows.stop + len(batch))
        yield batch, rows


def _end_to_end(lines: list[Timeline]) -> list[Ints]:
    """Record times at which each episode follows the last, as players sort messages by them."""
    logged, free = [line.time.copy() for line in lines], None
    for episode in sorted({episode for line in lines for episode in line.episodes}):
        parts = [
            times[line.episodes[episode]]
            for times, line in zip(logged, lines, strict=True)
            if episode in line.episodes
        ]
        start = min(int(part[0]) for part in parts)
        shift = (max(start, 0) if free is None else free) - start  # Record times have no sign.
        for part in parts:
            part += shift
        free = max(int(part[-1]) for part in parts) + _EPISODE_GAP_NS
    return logged


def _compressed_images(times: Ints, images: pa.Array) -> pa.Array:
    return encode_array(COMPRESSED, header_columns(times) | picture_columns(images.to_pylist()))


def _write_numbers(writer: McapWriter, run: Run, table: pa.Table, logged: Ints) -> None:
    """The channels in simlog's own type, and beside it in standard types."""
    declared = run.manifest.mapping.declared
    names = [name for name in table.column_names if name in declared]
    with_gravity = [name for name in names if name in run.manifest.mapping.with_gravity]
    message = parse_definition(
        CHANNELS_TYPE, channels_text(map(declared.__getitem__, names), with_gravity)
    )
    (own,) = _TopicWriter(writer, CHANNELS_TOPIC, message.name, message.definition).channels
    encoder = Encoder(message)
    numbers = [name for name in names if name != "frame" and table[name].null_count < len(table)]
    whole_turns = "yaw" in numbers and pc.max(pc.abs(table["yaw"])).as_py() > np.pi
    copy = {COPY_OF: CHANNELS_TOPIC}
    standard = [
        (topic, _standard_topic(writer, topic.name, topic.type, copy).channels[0])
        for topic in channel_topics(numbers, with_gravity, whole_turns)
    ]
    for batch, rows in _with_row_ranges(table.to_batches(_CHANNEL_ROWS)):
        values = {name: batch[name].cast(pa.float64()) for name in names}
        columns = header_columns(to_times(batch["t_ns"]))
        columns |= {"t_ns": batch["t_ns"], "episode": batch["episode"]} | values
        payloads = encoder.encode_array(pa.RecordBatch.from_pydict(columns))
        parts = [Messages(payloads, own, logged[rows], logged[rows])]
        floats = {name: to_numpy(values[name]) for name in numbers}
        for topic, channel in standard:
            times, payloads = topic.messages(logged[rows], floats)
            parts.append(Messages(payloads, channel, times, times))
        writer.add_messages(*parts)


def _recorded_type(run: Run, stream: str) -> MessageType | None:
    info, columns = run.reader.info(stream), run.reader.columns(stream)
    from_ros = (_RECEIVE in columns or not columns) and re.fullmatch(r"\w+/\w+/\w+", str(info.type))
    return stored_type(run.reader, stream) if from_ros else None


def _own_columns(run: Run, stream: str) -> list[str]:
    """What an earlier export said of the stream's run is left out, since it may have changed."""
    return [name for name in run.reader.columns(stream) if not name.startswith(PREFIX)]


def _write_stream(writer: McapWriter, run: Run, stream: str) -> None:
    info, columns = run.reader.info(stream), _own_columns(run, stream)
    message = _recorded_type(run, stream)
    name = "/" + "/".join(_identifier(part, "stream") for part in stream.strip("/").split("/"))
    images = next((column for column in ("image", "frame") if column in columns), None)
    if message or (run.manifest.source in ("bag", "ros2") and RAW in columns):
        _write_ros_topic(writer, run, stream, message)
    elif info.kind != "frames" or images is None:
        _write_table(writer, run, stream, name, columns)
    else:
        _write_frames(writer, run, stream, name, images)
        rest = [column for column in columns if column != images]
        if any(not re.fullmatch(r"format|t_\w+_ns", column) for column in rest):
            _write_table(writer, run, stream, f"{name}/info", rest)


def _row_times(reader: RunReader, stream: str) -> Ints:
    """The run's clock, else any clock, else zero. A row's time may depend on those before."""
    if not reader.info(stream).rows:  # It may have no columns either.
        return np.empty(0, np.int64)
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


def _write_ros_topic(
    writer: McapWriter, run: Run, stream: str, message: MessageType | None
) -> None:
    info = run.reader.info(stream)
    encoder = message and TopicEncoder(message, info)
    topic = _TopicWriter(
        writer,
        str(info.details.get("topic", stream)),
        info.type or "",
        message.definition if message else None,
        "cdr" if message else str(info.details.get("encoding", "cdr")),
        {OFFERED_QOS: profiles_text(offered_profiles(info))},
    )
    for stored in small_batches(run.reader.batches(stream, rows=_ROWS)):
        payloads = encoder.encode_array(stored) if encoder else stored[RAW]
        topic.write(payloads, to_times(stored[_RECEIVE]), stored)


def _write_frames(writer: McapWriter, run: Run, stream: str, topic_name: str, column: str) -> None:
    topic = _standard_topic(writer, topic_name, COMPRESSED)
    times = _row_times(run.reader, stream)
    for batch, rows in _with_row_ranges(small_batches(run.reader.batches(stream, rows=_ROWS))):
        topic.write(_compressed_images(times[rows], batch[column]), times[rows], batch)


def _write_table(
    writer: McapWriter, run: Run, stream: str, topic_name: str, columns: list[str]
) -> None:
    """Any other stream, as a type made from its columns."""
    schema = run.reader.schema(stream)
    # ROS has no null, so a column of integers or flags that holds any becomes floats with NaN.
    has_nulls = {
        name
        for batch in run.reader.batches(stream, columns)
        for name in columns
        if batch[name].null_count
    }
    fields = {
        name: (column, _ros_type(schema.field(column).type, column in has_nulls))
        for name, column in _field_names(columns).items()
    }
    lines = (f"{kind} {name}  # {json.dumps(column)}\n" for name, (column, kind) in fields.items())
    type_name = f"simlog_msgs/msg/{_identifier(topic_name, 'stream').title().replace('_', '')}Row"
    message = parse_definition(type_name, "std_msgs/Header header\n" + "".join(lines))
    topic = _TopicWriter(writer, topic_name, message.name, message.definition)
    encoder, times = Encoder(message), _row_times(run.reader, stream)
    for batch, rows in _with_row_ranges(run.reader.batches(stream, columns, _ROWS)):
        values = header_columns(times[rows])
        values |= {name: _filled(batch[column], kind) for name, (column, kind) in fields.items()}
        topic.write(encoder.encode_array(pa.RecordBatch.from_pydict(values)), times[rows], batch)


def _field_names(columns: list[str]) -> dict[str, str]:
    """The column that each field of a stream's own type holds."""
    fields: dict[str, str] = {}
    for column in columns:
        if column not in (_RECEIVE, _SOURCE, SEQUENCE):
            name = base = _identifier(column, "field")
            number = 1
            while name in fields or name == "header":
                name = f"{base}_{(number := number + 1)}"
            fields[name] = column
    return fields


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
