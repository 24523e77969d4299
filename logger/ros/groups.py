"""Which standard channels each ROS type offers, and whether a topic's messages hold them.

Related channels (the three accelerations, the three angles, ...) form a group.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simlog.logger.ros.frames import FRAME_TYPES, has_pictures
from simlog.logger.ros.layout import Ints
from simlog.schemas.channels import ACCELERATIONS
from simlog.schemas.mapping import ANGLES, RATES, VELOCITIES, Absent

POSITIONS = ("x", "y", "z")
TILT, HEADING = ("roll", "pitch"), ("yaw",)
"""Two groups, since odometry in the plane has a heading and leaves the tilt at zero."""
GEODETIC = ("latitude", "longitude", "altitude")
_ANGULAR_VARIANCE = 21  # In a 6 x 6 covariance, the diagonal's first angular element
_ROUNDING = 1e-12
_NOT_MEASURED = -1  # As a covariance's element, and as the status of a satellite fix


@dataclass(frozen=True)
class GroupSpec:
    """A group of channels in a message type."""

    group: tuple[str, ...]
    fields: dict[str, str]
    absent: tuple[str, int | None] | None = None
    """The field, and the index in it if it is a list, that says when the group is not measured."""
    only_if_filled: bool = False
    keys: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By channel, further keys of its entry in a mapping."""

    @property
    def is_quaternion(self) -> bool:
        return self.group in (TILT, HEADING)

    @property
    def absent_key(self) -> Absent | None:
        if self.absent is None:
            return None
        name, index = self.absent
        return Absent(field=name if index is None else f"{name}[{index}]", equals=_NOT_MEASURED)


def _vector(group: tuple[str, ...], path: str, absent: tuple[str, int] | None) -> list[GroupSpec]:
    if group is ANGLES:
        return [GroupSpec(part, dict.fromkeys(part, path), absent) for part in (TILT, HEADING)]
    fields = [f"{path}.{axis}" for axis in "xyz"]
    return [GroupSpec(group, dict(zip(group, fields, strict=True)), absent)]


def _linear_and_angular(family: str, prefix: str, covariance: str | None) -> list[GroupSpec]:
    """The linear and angular halves of a Pose, Twist or Accel that lies below `prefix`."""
    halves = {
        "pose": [(POSITIONS, "position", 0), (ANGLES, "orientation", _ANGULAR_VARIANCE)],
        "twist": [(VELOCITIES, "linear", 0), (RATES, "angular", _ANGULAR_VARIANCE)],
        "accel": [(ACCELERATIONS, "linear", 0)],
    }[family]
    return [
        spec
        for group, name, index in halves
        for spec in _vector(group, prefix + name, (covariance, index) if covariance else None)
    ]


def _satellite_groups() -> dict[str, tuple[str, list[GroupSpec]]]:
    no_fix, degrees = ("status.status", None), {"unit": "deg"}
    position = GroupSpec(
        GEODETIC,
        {name: name for name in GEODETIC},
        no_fix,
        only_if_filled=True,
        keys={"latitude": degrees, "longitude": degrees},
    )
    compass = {"course": degrees | {"compass": True}}
    extended = [
        position,
        GroupSpec(("course",), {"course": "track"}, no_fix, only_if_filled=True, keys=compass),
        GroupSpec(VELOCITIES, {"speed": "speed"}, no_fix, only_if_filled=True),
    ]
    return {
        "sensor_msgs/msg/NavSatFix": ("fix", [position]),
        "gps_msgs/msg/GPSFix": ("fix", extended),
        "gps_common/msg/GPSFix": ("fix", extended),
    }


def _groups_by_type() -> dict[str, tuple[str, list[GroupSpec]]]:
    imu = {ACCELERATIONS: "linear_acceleration", RATES: "angular_velocity", ANGLES: "orientation"}
    table = {
        "sensor_msgs/msg/Imu": (
            "imu",
            [
                spec
                for group, path in imu.items()
                for spec in _vector(group, path, (f"{path}_covariance", 0))
            ],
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
                GroupSpec(("road_wheel_angle",), {"road_wheel_angle": f"{prefix}steering_angle"}),
                GroupSpec(VELOCITIES, {"vx": f"{prefix}speed"}, only_if_filled=True),
            ],
        )
    for name in FRAME_TYPES:
        table[name] = ("image", [GroupSpec(("frame",), {"frame": "image"})])
    return table | _satellite_groups()


GROUPS_BY_TYPE = _groups_by_type()
"""Each type's family, such as "imu", and its groups."""


def family_of(type_name: str) -> str | None:
    return GROUPS_BY_TYPE[type_name][0] if type_name in GROUPS_BY_TYPE else None


def _numbers(column: pa.Array) -> Any:
    """A column's values, NaN where null. Arrow's own conversion would import pandas."""
    if not (pa.types.is_floating(column.type) or pa.types.is_signed_integer(column.type)):
        raise TypeError(column.type)
    valid, data = column.buffers()
    span = slice(column.offset, column.offset + len(column))
    kind = "f" if pa.types.is_floating(column.type) else "i"
    values = np.frombuffer(data, f"{kind}{column.type.bit_width // 8}", span.stop)[span]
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
class GroupStatus:
    """Which channels of a group some messages have held, and whether any was not zero."""

    spec: GroupSpec
    present: set[str] = field(default_factory=set)
    filled: bool = False

    @classmethod
    def union(cls, spec: GroupSpec, parts: Iterable["GroupStatus"]) -> "GroupStatus":
        whole = cls(spec)
        for part in parts:
            whole.present |= part.present
            whole.filled |= part.filled
        return whole

    def observe(self, batch: pa.RecordBatch, rows: Ints | slice, type_name: str) -> bool:
        """Inspect some rows of a batch. True if that changed anything."""
        before = len(self.present), self.filled
        if before == (len(self.spec.fields), True):
            return False
        if "frame" not in self.spec.fields:
            self._observe_numbers(batch, rows)
        elif has_pictures(batch, type_name):
            self.present, self.filled = {"frame"}, True
        return before != (len(self.present), self.filled)

    def _observe_numbers(self, batch: pa.RecordBatch, rows: Ints | slice) -> None:
        spec, given = self.spec, np.zeros(batch.num_rows, bool)
        given[rows] = True
        if spec.absent:
            name, index = spec.absent
            marks = _numbers(batch[name]) if index is None else _elements(batch[name], index)
            given &= marks != _NOT_MEASURED
        if spec.is_quaternion:
            path = spec.fields[spec.group[0]]
            parts = np.array([_numbers(batch[f"{path}.{part}"]) for part in "xyzw"])
            parts = parts[:, given & np.isfinite(parts).all(axis=0)]
            if parts.any():
                self.present.update(spec.group)
            self.filled |= _is_filled(parts[: 2 if spec.group is TILT else 3])
            return
        for channel, name in spec.fields.items():
            values = _numbers(batch[name])
            values = values[given & np.isfinite(values)]
            if len(values):
                self.present.add(channel)
            self.filled |= _is_filled(values)


def _is_filled(values: NDArray[np.float64]) -> bool:
    """A filter that is held to the plane leaves rounding errors, such as 1e-20, in the tilt."""
    return bool((np.abs(values) > _ROUNDING).any())
