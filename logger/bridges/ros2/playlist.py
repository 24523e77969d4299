"""What a replay publishes, and when."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from simlog.logger.arrays import from_numpy
from simlog.logger.bridges.ros2.selection import CLOCK_TOPIC
from simlog.logger.ros.frames import COMPRESSED
from simlog.logger.ros.named_channels import CAMERA_TOPIC
from simlog.logger.ros.qos import is_latched
from simlog.logger.ros.rows import (
    TopicEncoder,
    header_columns,
    picture_columns,
    small_batches,
    stored_type,
)
from simlog.logger.ros.standard_messages import (
    ChannelSamples,
    TopicMessages,
    encode,
    named_topics,
    standard_topics,
)
from simlog.logger.ros.topics import PUBLISHER, RAW
from simlog.logger.ros.types import MessageType
from simlog.logger.signals.cells import Mask
from simlog.logger.signals.clocks import (
    RECEIVE,
    StreamClock,
    Ticks,
    clock_stream,
    ticks_of,
    to_times,
)
from simlog.logger.signals.episodes import NO_TIME, arrival_order, find_resets
from simlog.logger.signals.fields import Binding, Ints, bindings
from simlog.logger.signals.series import read_signals
from simlog.logger.signals.timeline import Series, Timeline
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import ACCELERATIONS
from simlog.schemas.errors import SimlogError
from simlog.schemas.mapping import CLOCK_TYPE, Mapping

TICK_NS = 10_000_000
LONGEST_SILENCE_NS = 10_000_000_000
_RESET_NS = 2**48
"""`arrival_order` puts at least this between the two sides of a reset."""
_BATCH_ROWS = 1024
_MAX_PUBLISHERS = 16
"""Of one topic, since each reads the stream anew. Further ones take turns on these."""
_CHUNK_ROWS = 2**18
"""Times are converted this many at once, which bounds the temporary arrays."""
_MARGIN_TICKS = _CHUNK_ROWS // 8

PublishCheck = Callable[[str, str, MessageType | None], None]
"""Raises SimlogError if a topic cannot be published with a type of this name and definition."""


def make_playlist(reader: RunReader, check: PublishCheck) -> tuple[list[TopicMessages], list[str]]:
    """The topics, with `arrival` in ns of the run's clock from zero, and why any are left out."""
    notes: list[str] = []
    from_ros = any(
        re.fullmatch(r"\w+/(msg|srv|action)/\w+", str(info.type))
        and RECEIVE in reader.columns(name)
        for name, info in reader.manifest.streams.items()
    )
    if from_ros:
        playlist, ticks = _as_recorded(reader, check, notes)
    else:
        playlist, ticks = _from_channels(reader)
        for entry in playlist:
            check(entry.topic, entry.type, None)
    if not playlist or ticks is None:
        raise SimlogError(
            " ".join([f"run {reader.manifest.label} has nothing to publish.", *notes]),
            "It needs topics of installed types, or a mapping to standard channels.",
        )
    return _scheduled(playlist, ticks, ticks.pace if from_ros else 1.0), notes


class _Schedule:
    """Converts between arrival time and replay time, which omits resets and long silences."""

    def __init__(self, playlist: list[TopicMessages], pace: float) -> None:
        arrivals = np.concatenate([entry.arrival for entry in playlist])
        arrivals.sort(kind="stable")
        cuts = np.flatnonzero(np.diff(arrivals) > min(LONGEST_SILENCE_NS / pace, _RESET_NS))
        self._starts, ends = arrivals[np.append(0, cuts + 1)], arrivals[cuts]
        pauses = np.where(self._starts[1:] - ends > _RESET_NS, TICK_NS, LONGEST_SILENCE_NS)
        spans = np.rint((ends - self._starts[:-1]) * pace).astype(np.int64) + pauses
        self._due_times, self._pace = np.append(0, spans.cumsum()), pace

    def due(self, arrival: Ints) -> Ints:
        part = np.searchsorted(self._starts, arrival, "right") - 1
        since = np.rint((arrival - self._starts[part]) * self._pace)
        return np.asarray(self._due_times[part] + since.astype(np.int64))

    def arrival(self, due: Ints) -> Ints:
        part = np.searchsorted(self._due_times, due, "right") - 1
        since = (due - self._due_times[part]) / self._pace
        return np.asarray(self._starts[part] + since.astype(np.int64))


def _in_chunks(convert: Callable[[Ints], Ints], values: Ints) -> Ints:
    converted = np.empty_like(values)
    for start in range(0, len(values), _CHUNK_ROWS):
        converted[start : start + _CHUNK_ROWS] = convert(values[start : start + _CHUNK_ROWS])
    return converted


def _scheduled(playlist: list[TopicMessages], ticks: Ticks, pace: float) -> list[TopicMessages]:
    """The topics on the replay's own time, preceded by a /clock if they have none."""
    schedule = _Schedule(playlist, pace)
    timed = [replace(entry, arrival=_in_chunks(schedule.due, entry.arrival)) for entry in playlist]
    if any(entry.topic == CLOCK_TOPIC for entry in playlist):
        return timed

    def clock_time(due: Ints) -> Ints:
        arrival = schedule.arrival(due)
        first, last = np.searchsorted(ticks.arrival, arrival[[0, -1]])
        near = slice(max(first - _MARGIN_TICKS, 0), last + _MARGIN_TICKS)
        return Ticks(ticks.arrival[near], ticks.time[near]).at(arrival)

    end = max(int(entry.arrival[-1]) for entry in timed)
    grid = np.append(np.arange(0, end, TICK_NS), end)
    times = _in_chunks(clock_time, grid)
    if (known := times >= 0).any():
        grid, times = (grid, times) if known.all() else (grid[known], times[known])
        # Nodes treat any step back as a reset, which stamps that are out of order must not cause.
        for episode in np.split(times, find_resets(times)):
            np.maximum.accumulate(episode, out=episode)
        timed.insert(0, TopicMessages(CLOCK_TOPIC, CLOCK_TYPE, grid, _clock_messages(times)))
    return timed


def _clock_messages(times: Ints) -> Iterator[bytes]:
    for start in range(0, len(times), _BATCH_ROWS):
        seconds, rest = np.divmod(times[start : start + _BATCH_ROWS], 10**9)
        columns = {"clock.sec": from_numpy(seconds), "clock.nanosec": from_numpy(rest)}
        yield from encode(CLOCK_TYPE, columns)


def _as_recorded(
    reader: RunReader, check: PublishCheck, notes: list[str]
) -> tuple[list[TopicMessages], Ticks | None]:
    """Each stream under its own topic and type. Failing that, its channels as a JointState."""
    manifest, clock, bound = reader.manifest, StreamClock(reader), bindings(reader)
    playlist, substitutes, received = [], [], {}
    for stream, info in manifest.streams.items():
        if not info.rows or RECEIVE not in reader.columns(stream):
            continue
        received[stream] = to_times(reader.read(stream, [RECEIVE])[RECEIVE])
        arrival = arrival_order(received[stream])
        topic = "/" + str(info.details.get("topic", stream)).lstrip("/")
        try:
            message = stored_type(reader, stream)
            if message is None and info.details.get("encoding", "cdr") != "cdr":
                raise SimlogError("its messages are not CDR.", "Export the stream instead.")
            check(topic, str(info.type), message)
        except SimlogError as error:
            members = [
                member
                for member in bound
                if member.stream == stream and _stands_alone(member, manifest.mapping)
            ]
            notes.append(f"{topic} is not published: {error.problem}")
            if members:
                columns = {clock.column(stream)}.union(*(member.columns for member in members))
                table = reader.read(stream, sorted(columns))
                values = {member.name: member.read(table, table.num_rows) for member in members}
                substitutes.append(ChannelSamples(clock.times(stream, table), arrival, values))
                notes[-1] += f" Its {', '.join(values)} is sent by name, as a JointState."
            continue
        latched = is_latched(info)
        for rows in _rows_by_publisher(reader, stream):
            payloads = _recorded_messages(reader, stream, message, rows)
            playlist.append(TopicMessages(topic, str(info.type), arrival[rows], payloads, latched))
    playlist += named_topics(substitutes, set(), taken={entry.topic for entry in playlist})
    if not playlist:
        return [], None
    if (reference := clock.reference or clock_stream(reader)) is not None:
        return playlist, ticks_of(reader, reference)
    if not bound or clock.base.clock == "receive":
        longest = max(received.values(), key=lambda times: times[-1] - times[0])
        return playlist, Ticks.of(longest, longest)
    lead = max((binding.stream for binding in bound), key=lambda name: reader.info(name).rows)
    times = clock.times(lead, reader.read(lead, [clock.column(lead)]))
    return playlist, Ticks.of(received[lead], times)


def _stands_alone(binding: Binding, mapping: Mapping) -> bool:
    """Whether a channel's values mean the same with no mapping: no gravity, and the car's axes."""
    mounted = any(binding.name in sensor.channels for sensor in mapping.sensors.values())
    entry = binding.entry
    return not (binding.name == "frame" or entry.gravity or mounted or entry.axes == "world")


def _rows_by_publisher(reader: RunReader, stream: str) -> list[Mask]:
    """Each publisher is replayed by one of its own, so that a recording can tell them apart."""
    if PUBLISHER not in reader.columns(stream):
        return [np.ones(reader.info(stream).rows, bool)]
    numbers = to_times(reader.read(stream, [PUBLISHER])[PUBLISHER]) % _MAX_PUBLISHERS
    return [numbers == number for number in np.flatnonzero(np.bincount(numbers))]


def _recorded_messages(
    reader: RunReader, stream: str, message: MessageType | None, rows: Mask
) -> Iterator[bytes]:
    frames = reader.info(stream).kind == "frames"
    encoder = message and TopicEncoder(message, reader.info(stream))
    done = 0
    for batch in small_batches(reader.batches(stream, rows=1 if frames else _BATCH_ROWS)):
        own, done = rows[done : done + len(batch)], done + len(batch)
        if own.any():
            chosen = batch if own.all() else batch.filter(from_numpy(own))
            yield from encoder.encode(chosen) if encoder else chosen[RAW].to_pylist()


def _from_channels(reader: RunReader) -> tuple[list[TopicMessages], Ticks | None]:
    """The mapped channels as standard messages, one episode after another."""
    bound = {binding.name: binding for binding in bindings(reader)}
    series = read_signals(reader, bound).series if bound else {}
    if not series:
        return [], None
    timelines = {bound[name].timeline: channel.timeline for name, channel in series.items()}
    spans: dict[int, list[int]] = {}
    for timeline in timelines.values():
        for episode, rows in timeline.episodes.items():
            spans.setdefault(episode, []).extend(timeline.time[rows][[0, -1]].tolist())
    shifts, end = np.zeros(max(spans) + 1, np.int64), 0
    for episode, times in sorted(spans.items()):
        shifts[episode] = end - min(times)
        end += max(times) - min(times) + TICK_NS
    # ROS time cannot be negative.
    origin = min(0, *(min(times) for times in spans.values()))

    def samples(timeline: Timeline, names: list[str]) -> ChannelSamples:
        # A channel with a `shift_s` has other times than the rest of its rows.
        values = {
            name: own.values if own.timeline is timeline else own.at(timeline)
            for name, own in series.items()
            if name in names
        }
        return ChannelSamples(
            timeline.time - origin, timeline.time + shifts[timeline.episode], values
        )

    sources = [
        samples(
            timeline, [name for name in series if bound[name].timeline == rows and name != "frame"]
        )
        for rows, timeline in timelines.items()
    ]
    gravity = {name for name in ACCELERATIONS if name in series and bound[name].entry.gravity}
    playlist = standard_topics(sources, gravity)
    if frames := series.get("frame"):
        source = bound["frame"]
        timing = samples(frames.timeline, [])
        playlist.append(_camera(reader, source.stream, source.fields[0].column, frames, timing))
    arrivals = np.concatenate([part.arrival for part in sources])
    arrivals, first = np.unique(arrivals, return_index=True)
    return playlist, Ticks(arrivals, np.concatenate([part.time for part in sources])[first])


def _camera(
    reader: RunReader, stream: str, column: str, frames: Series, timing: ChannelSamples
) -> TopicMessages:
    """Frames go out in the order in which they are stored, so that few are in memory."""
    rows = frames.values.astype(np.int64)
    times = np.full(reader.info(stream).rows, NO_TIME)
    times[rows] = timing.time

    def payloads() -> Iterator[bytes]:
        for row, batch in enumerate(reader.batches(stream, [column], rows=1)):
            if times[row] != NO_TIME:
                columns = picture_columns(batch[column].to_pylist())
                yield from encode(COMPRESSED, columns | header_columns(times[[row]], "camera"))

    arrival = np.maximum.accumulate(timing.arrival[np.argsort(rows)])
    return TopicMessages(CAMERA_TOPIC, COMPRESSED, arrival, payloads())
