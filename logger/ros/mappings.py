"""The built-in mappings: which ROS 2 topics give which standard channels.

Related channels (the three accelerations, the three angles, ...) form a group, and a group comes
from one topic. Among the topics that offer it, the first of these tests that differs decides:

1. one that carries a value beats one that is always zero, since ROS zeroes unfilled fields;
2. the type made for the group, in the order of `_PREFERRED`;
3. one with header stamps;
4. a name that says truth, ego or front, then a plain one, then one that says noisy, raw, rear, ...;
5. the shorter name, then the alphabet.

None of them depends on the order or number of the messages, so a bag and a live recording of the
same drive get the same mapping.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from simlog.logger.ros.frames import FRAME_TYPES, has_pictures
from simlog.schemas.channels import ACCELERATIONS, CHANNELS, names_channel
from simlog.schemas.mapping import ANGLES, RATES, VELOCITIES, Absent, ChannelSource, Mapping

POSITIONS = ("x", "y", "z")
_ANGULAR_VARIANCE = 21  # In a 6 x 6 covariance, the diagonal's first angular element

NAMED_CHANNELS = "/simlog/"
"""A JointState topic below this carries standard channels, each as the joint of its name."""

_PREFERRED = {
    ACCELERATIONS: ("imu", "accel"),
    RATES: ("imu", "odometry", "twist"),
    VELOCITIES: ("odometry", "twist", "ackermann"),
    POSITIONS: ("odometry", "pose"),
    ANGLES: ("odometry", "pose", "imu"),
    ("road_wheel_angle",): ("ackermann",),
    ("frame",): ("image",),
}

_COMMAND = re.compile(
    r"cmd.*|.*cmds?|command.*|setpoints?|goal.*|targets?|desired|ref|reference|request.*|demand.*"
    r"|initial.*|init|set|reset|teleop.*|joy|joystick|key|keyboard|mux|input|ctrl|control"
    r"|plan|planned|planner|planning|waypoints?|lookahead|carrot|clicked|predicted|nav|navigation"
)
_MEASUREMENT = re.compile(r"state|status|feedback|report|measured|actual|current|odom|odometry")
_NAMESPACE = re.compile(r"control|ctrl|nav|navigation|planning|planner|input")
_PRIMARY = re.compile(r"truth|groundtruth|gt|ego|front|center|centre")
_SECONDARY = re.compile(
    r"noisy|noise|raw|debug|rear|back|left|right|depth|mask|semantic|segmentation"
    r"|opp|opponent|other|objects?|obstacles?"
)


def _words(topic: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", topic)]


def _has_word(pattern: re.Pattern[str], words: list[str]) -> bool:
    return any(map(pattern.fullmatch, words))


def is_command(topic: str, type_name: str) -> bool:
    """Whether a topic's name marks it as a command or setpoint, and not a measurement."""
    if _family(type_name) in ("imu", "image"):
        return False
    words, last = _words(topic), _words(topic.rsplit("/", 1)[-1])
    measured = _has_word(_MEASUREMENT, last) or _family(type_name) == "odometry"
    if _family(type_name) == "ackermann" and not measured and last[-1:] == ["drive"]:
        return True
    # /control/current_twist and /nav/odom are measurements that a controller passes on.
    return _has_word(_COMMAND, [w for w in words if not (measured and _NAMESPACE.fullmatch(w))])


@dataclass(frozen=True)
class _GroupSpec:
    """A group of channels in a message type."""

    group: tuple[str, ...]
    fields: dict[str, str]
    absent: tuple[str, int] | None = None
    """The covariance and the index in it that holds -1 when the group is not measured."""
    only_if_filled: bool = False


def _vector(group: tuple[str, ...], path: str, absent: tuple[str, int] | None) -> _GroupSpec:
    fields = [path if group is ANGLES else f"{path}.{axis}" for axis in "xyz"]
    return _GroupSpec(group, dict(zip(group, fields, strict=True)), absent)


def _linear_and_angular(family: str, prefix: str, covariance: str | None) -> list[_GroupSpec]:
    """The linear and angular halves of a Pose, Twist or Accel that lies below `prefix`."""
    halves = {
        "pose": [(POSITIONS, "position", 0), (ANGLES, "orientation", _ANGULAR_VARIANCE)],
        "twist": [(VELOCITIES, "linear", 0), (RATES, "angular", _ANGULAR_VARIANCE)],
        "accel": [(ACCELERATIONS, "linear", 0)],
    }[family]
    return [
        _vector(group, prefix + name, (covariance, index) if covariance else None)
        for group, name, index in halves
    ]


def _groups_by_type() -> dict[str, tuple[str, list[_GroupSpec]]]:
    imu = {ACCELERATIONS: "linear_acceleration", RATES: "angular_velocity", ANGLES: "orientation"}
    table = {
        "sensor_msgs/msg/Imu": (
            "imu",
            [_vector(group, path, (f"{path}_covariance", 0)) for group, path in imu.items()],
        ),
        "nav_msgs/msg/Odometry": (
            "odometry",
            _linear_and_angular("pose", "pose.pose.", "pose.covariance")
            + _linear_and_angular("twist", "twist.twist.", "twist.covariance"),
        ),
    }
    for name in ("pose", "twist", "accel"):
        for form, prefix, covariance in (
            ("", "", None),
            ("Stamped", f"{name}.", None),
            ("WithCovariance", f"{name}.", "covariance"),
            ("WithCovarianceStamped", f"{name}.{name}.", f"{name}.covariance"),
        ):
            groups = _linear_and_angular(name, prefix, covariance)
            table[f"geometry_msgs/msg/{name.title()}{form}"] = (name, groups)
    for form, prefix in (("", ""), ("Stamped", "drive.")):
        table[f"ackermann_msgs/msg/AckermannDrive{form}"] = (
            "ackermann",
            [
                _GroupSpec(("road_wheel_angle",), {"road_wheel_angle": f"{prefix}steering_angle"}),
                _GroupSpec(VELOCITIES, {"vx": f"{prefix}speed"}, only_if_filled=True),
            ],
        )
    for name in FRAME_TYPES:
        table[name] = ("image", [_GroupSpec(("frame",), {"frame": "image"})])
    return table


_GROUPS_BY_TYPE = _groups_by_type()


def _family(type_name: str) -> str | None:
    return _GROUPS_BY_TYPE[type_name][0] if type_name in _GROUPS_BY_TYPE else None


def _numbers(column: pa.Array) -> Any:
    """A float column's values, NaN where null. Arrow's own conversion would import pandas."""
    if not pa.types.is_floating(column.type):
        raise TypeError(column.type)
    valid, data = column.buffers()
    span = slice(column.offset, column.offset + len(column))
    values = np.frombuffer(data, f"f{column.type.bit_width // 8}", span.stop)[span]
    if not column.null_count:
        return values
    given = np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")[span]
    return np.where(given, values, np.nan)


def _elements(lists: pa.Array, index: int) -> Any:
    """The item at that index of each list, NaN where there is none."""
    if not pa.types.is_list(lists.type):
        raise TypeError(lists.type)
    edges = np.frombuffer(lists.buffers()[1], np.int32)[lists.offset :][: len(lists) + 1]
    items = np.append(_numbers(lists.values), np.nan)
    return items[np.where(np.diff(edges) > index, edges[:-1] + index, -1)]


@dataclass
class _GroupStatus:
    """Which channels of a group a topic's messages have held, and whether any was not zero."""

    spec: _GroupSpec
    present: set[str] = field(default_factory=set)
    filled: bool = False

    def observe(self, batch: pa.RecordBatch, type_name: str) -> None:
        spec = self.spec
        if self.filled and len(self.present) == len(spec.fields):
            return
        if "frame" in spec.fields:
            if has_pictures(batch, type_name):
                self.present, self.filled = {"frame"}, True
            return
        given = np.ones(batch.num_rows, bool)
        if spec.absent:
            given = _elements(batch[spec.absent[0]], spec.absent[1]) != -1
        if spec.group is ANGLES:
            parts = np.array([_numbers(batch[f"{spec.fields['yaw']}.{part}"]) for part in "xyzw"])
            parts = parts[:, given & np.isfinite(parts).all(axis=0)]
            if parts.any():
                self.present.update(ANGLES)
            self.filled |= bool(parts[:3].any())
            return
        for channel, name in spec.fields.items():
            values = _numbers(batch[name])
            values = values[given & np.isfinite(values)]
            if len(values):
                self.present.add(channel)
            self.filled |= bool(values.any())


@dataclass
class _ObservedTopic:
    name: str
    family: str
    stamped: bool
    statuses: list[_GroupStatus]

    def rank(self, status: _GroupStatus) -> tuple[Any, ...]:
        words = _words(self.name.removesuffix("_raw") if self.family == "image" else self.name)
        return (
            self.family == "ackermann",
            not status.filled,
            _PREFERRED[status.spec.group].index(self.family),
            not self.stamped,
            _has_word(_SECONDARY, words) - _has_word(_PRIMARY, words),
            len(self.name),
            self.name,
        )

    def source(self, spec: _GroupSpec, channel: str) -> ChannelSource:
        keys: dict[str, Any] = {"from": f"{self.name}:{spec.fields[channel]}"}
        if spec.absent:
            keys["absent"] = Absent(field="{}[{}]".format(*spec.absent), equals=-1)
        if spec.group is ANGLES:
            keys["quaternion"] = True
        if spec.group is ACCELERATIONS:
            keys["gravity"] = self.family == "imu"
        return ChannelSource.model_validate(keys)


class TopicMapper:
    """Inspects a run's decoded batches, and chooses the topics that give the standard channels."""

    def __init__(self) -> None:
        self._topics: dict[str, _ObservedTopic | None] = {}
        self._named: dict[str, ChannelSource] = {}

    def observe(self, topic: str, type_name: str, batch: pa.RecordBatch) -> bool:
        """Inspect a batch, before or after `to_frames`. True if the mapping may have changed."""
        if not batch.num_rows:
            return False
        first = topic not in self._topics
        if first:
            self._topics[topic] = self._register(topic, type_name, batch)
        if (known := self._topics[topic]) is None:
            return first
        before = [(len(status.present), status.filled) for status in known.statuses]
        try:
            for status in known.statuses:
                status.observe(batch, type_name)
        except (KeyError, TypeError):  # A standard name with other fields, or kept as bytes.
            self._topics[topic] = None
        return before != [(len(status.present), status.filled) for status in known.statuses]

    def _register(self, topic: str, type_name: str, batch: pa.RecordBatch) -> _ObservedTopic | None:
        named = type_name == "sensor_msgs/msg/JointState" and topic.startswith(NAMED_CHANNELS)
        if named and ("name", pa.list_(pa.string())) in [(f.name, f.type) for f in batch.schema]:
            for index, name in enumerate(batch["name"][0].as_py() or ()):
                if names_channel(name):
                    self._named[name] = ChannelSource(source=f"{topic}:position[{index}]")
        if type_name not in _GROUPS_BY_TYPE or is_command(topic, type_name):
            return None
        family, groups = _GROUPS_BY_TYPE[type_name]
        stamped = "header.frame_id" in batch.schema.names
        return _ObservedTopic(topic, family, stamped, [_GroupStatus(spec) for spec in groups])

    def _choose(self) -> tuple[dict[str, ChannelSource], dict[str, list[str]]]:
        candidates = [
            (topic, status)
            for topic in self._topics.values()
            if topic
            for status in topic.statuses
            if status.present and (status.filled or not status.spec.only_if_filled)
        ]
        chosen = dict(self._named)
        others: dict[str, list[str]] = {}
        winners: dict[tuple[str, ...], _ObservedTopic] = {}
        for topic, status in sorted(candidates, key=lambda pair: pair[0].rank(pair[1])):
            winner = winners.setdefault(status.spec.group, topic)
            for channel in status.present:
                if topic is winner and channel not in chosen:
                    chosen[channel] = topic.source(status.spec, channel)
                else:
                    others.setdefault(channel, []).append(
                        f"{topic.name}:{status.spec.fields[channel]}"
                    )
        return (
            {name: chosen[name] for name in CHANNELS if name in chosen},
            {name: others[name] for name in CHANNELS if name in others},
        )

    def mapping(self) -> Mapping:
        return Mapping(channels={**self._choose()[0]})

    def alternatives(self) -> dict[str, list[str]]:
        """For each channel, the "topic:field" sources that were not chosen, best first."""
        return self._choose()[1]
