"""The built-in mappings: which ROS 2 topics give which standard channels.

Related channels (the three accelerations, the three angles, ...) form a group, and a group comes
from one topic. Among the topics that offer it, the first of these tests that differs decides:

1. one that carries a value beats one that is always zero, since ROS zeroes unfilled fields;
2. the type made for the group, in the order of `_PREFERRED`;
3. one with header stamps;
4. a name that says truth, ego or front, then a plain one, then one that says noisy, raw, rear, ...;
5. the shorter name, then the alphabet.

None of them depends on the order or number of the messages, so a bag and a live recording of the
same drive choose alike.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from simlog.logger.ros.frames import FRAME_TYPES, has_pictures
from simlog.schemas.channels import ACCELERATIONS, CHANNELS, names_channel
from simlog.schemas.mapping import Absent, ChannelSource, Mapping

VELOCITIES = ("vx", "vy", "vz")
RATES = ("roll_rate", "pitch_rate", "yaw_rate")
POSITIONS = ("x", "y", "z")
ANGLES = ("roll", "pitch", "yaw")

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
_REPORT = re.compile(r"state|status|feedback|report|measured|actual|current|odom|odometry")
_ONLY_A_PLACE = re.compile(r"control|ctrl|nav|navigation|planning|planner|input")
_TRUSTED = re.compile(r"truth|groundtruth|gt|ego|front|center|centre")
_DOUBTED = re.compile(
    r"noisy|noise|raw|debug|rear|back|left|right|depth|mask|semantic|segmentation"
    r"|opp|opponent|other|objects?|obstacles?"
)


def _words(topic: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", topic)]


def _any(pattern: re.Pattern[str], words: list[str]) -> bool:
    return any(map(pattern.fullmatch, words))


def is_command(topic: str, type_name: str) -> bool:
    """Whether a topic's name says that it carries what is wanted, and not what happened."""
    if _family(type_name) in ("imu", "image"):
        return False
    words, last = _words(topic), _words(topic.rsplit("/", 1)[-1])
    reports = _any(_REPORT, last) or _family(type_name) == "odometry"
    if _family(type_name) == "ackermann" and not reports and last[-1:] == ["drive"]:
        return True
    # /control/current_twist and /nav/odom are measurements that a controller passes on.
    return _any(_COMMAND, [w for w in words if not (reports and _ONLY_A_PLACE.fullmatch(w))])


@dataclass(frozen=True)
class _Offer:
    """A group of channels in a message type."""

    group: tuple[str, ...]
    fields: dict[str, str]
    absent: tuple[str, int] | None = None
    """The covariance and the place in it that holds -1 when the group is not measured."""
    only_if_filled: bool = False


def _vector(group: tuple[str, ...], path: str, absent: tuple[str, int] | None) -> _Offer:
    fields = [path if group is ANGLES else f"{path}.{axis}" for axis in "xyz"]
    return _Offer(group, dict(zip(group, fields, strict=True)), absent)


def _pair(family: str, prefix: str, covariance: str | None) -> list[_Offer]:
    """The linear and angular halves of a Pose, Twist or Accel that lies below `prefix`."""
    halves = {
        "pose": [(POSITIONS, "position", 0), (ANGLES, "orientation", 21)],
        "twist": [(VELOCITIES, "linear", 0), (RATES, "angular", 21)],
        "accel": [(ACCELERATIONS, "linear", 0)],
    }[family]
    return [
        _vector(group, prefix + name, (covariance, place) if covariance else None)
        for group, name, place in halves
    ]


def _offers_by_type() -> dict[str, tuple[str, list[_Offer]]]:
    imu = {ACCELERATIONS: "linear_acceleration", RATES: "angular_velocity", ANGLES: "orientation"}
    table = {
        "sensor_msgs/msg/Imu": (
            "imu",
            [_vector(group, path, (f"{path}_covariance", 0)) for group, path in imu.items()],
        ),
        "nav_msgs/msg/Odometry": (
            "odometry",
            _pair("pose", "pose.pose.", "pose.covariance")
            + _pair("twist", "twist.twist.", "twist.covariance"),
        ),
    }
    for name in ("pose", "twist", "accel"):
        for form, prefix, covariance in (
            ("", "", None),
            ("Stamped", f"{name}.", None),
            ("WithCovariance", f"{name}.", "covariance"),
            ("WithCovarianceStamped", f"{name}.{name}.", f"{name}.covariance"),
        ):
            offers = _pair(name, prefix, covariance)
            table[f"geometry_msgs/msg/{name.title()}{form}"] = (name, offers)
    for form, prefix in (("", ""), ("Stamped", "drive.")):
        table[f"ackermann_msgs/msg/AckermannDrive{form}"] = (
            "ackermann",
            [
                _Offer(("road_wheel_angle",), {"road_wheel_angle": f"{prefix}steering_angle"}),
                _Offer(VELOCITIES, {"vx": f"{prefix}speed"}, only_if_filled=True),
            ],
        )
    for name in FRAME_TYPES:
        table[name] = ("image", [_Offer(("frame",), {"frame": "image"})])
    return table


_OFFERS = _offers_by_type()


def _family(type_name: str) -> str | None:
    return _OFFERS[type_name][0] if type_name in _OFFERS else None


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


def _elements(lists: pa.Array, place: int) -> Any:
    """The item at that place of each list, NaN where there is none."""
    if not pa.types.is_list(lists.type):
        raise TypeError(lists.type)
    edges = np.frombuffer(lists.buffers()[1], np.int32)[lists.offset :][: len(lists) + 1]
    items = np.append(_numbers(lists.values), np.nan)
    return items[np.where(np.diff(edges) > place, edges[:-1] + place, -1)]


@dataclass
class _Seen:
    """What a topic's messages have shown of one offer."""

    offer: _Offer
    present: set[str] = field(default_factory=set)
    filled: bool = False

    def observe(self, batch: pa.RecordBatch, type_name: str) -> None:
        offer = self.offer
        if self.filled and len(self.present) == len(offer.fields):
            return
        if "frame" in offer.fields:
            if has_pictures(batch, type_name):
                self.present, self.filled = {"frame"}, True
            return
        given = np.ones(batch.num_rows, bool)
        if offer.absent:
            given = _elements(batch[offer.absent[0]], offer.absent[1]) != -1
        if offer.group is ANGLES:
            parts = np.array([_numbers(batch[f"{offer.fields['yaw']}.{part}"]) for part in "xyzw"])
            parts = parts[:, given & np.isfinite(parts).all(axis=0)]
            self.present.update(ANGLES if parts.any() else ())
            self.filled |= bool(parts[:3].any())
            return
        for channel, name in offer.fields.items():
            values = _numbers(batch[name])
            values = values[given & np.isfinite(values)]
            self.present.update([channel] if len(values) else ())
            self.filled |= bool(values.any())


@dataclass
class _Topic:
    name: str
    family: str
    stamped: bool
    seen: list[_Seen]

    def rank(self, seen: _Seen) -> tuple[Any, ...]:
        words = _words(self.name.removesuffix("_raw") if self.family == "image" else self.name)
        return (
            self.family == "ackermann",
            not seen.filled,
            _PREFERRED[seen.offer.group].index(self.family),
            not self.stamped,
            _any(_DOUBTED, words) - _any(_TRUSTED, words),
            len(self.name),
            self.name,
        )

    def source(self, offer: _Offer, channel: str) -> ChannelSource:
        keys: dict[str, Any] = {"from": f"{self.name}:{offer.fields[channel]}"}
        if offer.absent:
            keys["absent"] = Absent(field="{}[{}]".format(*offer.absent), equals=-1)
        if offer.group is ANGLES:
            keys["quaternion"] = True
        if offer.group is ACCELERATIONS:
            keys["gravity"] = self.family == "imu"
        return ChannelSource.model_validate(keys)


class TopicMapper:
    """Watches a run's decoded batches, and says which topics give the standard channels."""

    def __init__(self) -> None:
        self._topics: dict[str, _Topic | None] = {}
        self._named: dict[str, ChannelSource] = {}

    def observe(self, topic: str, type_name: str, batch: pa.RecordBatch) -> bool:
        """Take note of a batch, before or after `to_frames`. True if the choice may be new."""
        if not batch.num_rows:
            return False
        if first := topic not in self._topics:
            self._topics[topic] = self._first(topic, type_name, batch)
        if (known := self._topics[topic]) is None:
            return first
        before = [(len(seen.present), seen.filled) for seen in known.seen]
        try:
            for seen in known.seen:
                seen.observe(batch, type_name)
        except (KeyError, TypeError):  # A standard name with other fields, or kept as bytes.
            self._topics[topic] = None
        return before != [(len(seen.present), seen.filled) for seen in known.seen]

    def _first(self, topic: str, type_name: str, batch: pa.RecordBatch) -> _Topic | None:
        named = type_name == "sensor_msgs/msg/JointState" and topic.startswith(NAMED_CHANNELS)
        if named and ("name", pa.list_(pa.string())) in [(f.name, f.type) for f in batch.schema]:
            for place, name in enumerate(batch["name"][0].as_py() or ()):
                if names_channel(name):
                    source = {"from": f"{topic}:position[{place}]"}
                    self._named[name] = ChannelSource.model_validate(source)
        if type_name not in _OFFERS or is_command(topic, type_name):
            return None
        family, offers = _OFFERS[type_name]
        stamped = "header.frame_id" in batch.schema.names
        return _Topic(topic, family, stamped, [_Seen(offer) for offer in offers])

    def _choose(self) -> tuple[dict[str, ChannelSource], dict[str, list[str]]]:
        offered = [
            (topic, seen)
            for topic in self._topics.values()
            if topic
            for seen in topic.seen
            if seen.present and (seen.filled or not seen.offer.only_if_filled)
        ]
        chosen = dict(self._named)
        others: dict[str, list[str]] = {}
        winners: dict[tuple[str, ...], _Topic] = {}
        for topic, seen in sorted(offered, key=lambda pair: pair[0].rank(pair[1])):
            winner = winners.setdefault(seen.offer.group, topic)
            for channel in seen.present:
                if topic is winner and channel not in chosen:
                    chosen[channel] = topic.source(seen.offer, channel)
                else:
                    others.setdefault(channel, []).append(
                        f"{topic.name}:{seen.offer.fields[channel]}"
                    )
        return (
            {name: chosen[name] for name in CHANNELS if name in chosen},
            {name: others[name] for name in CHANNELS if name in others},
        )

    def mapping(self) -> Mapping:
        return Mapping(channels={**self._choose()[0]})

    def alternatives(self) -> dict[str, list[str]]:
        """For each channel, the "topic:field" sources that were passed over, best first."""
        return self._choose()[1]
