"""A table of channels as the topics that ROS's own tools know, for an exported bag.

Axes follow REP 103, frames REP 105 and the Imu REP 145. A row without a value gives no message.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from simlog.logger.arrays import from_numpy
from simlog.logger.ros.groups import POSITIONS
from simlog.logger.ros.named_channels import CHANNELS_TOPIC
from simlog.logger.ros.rows import header_columns, repeated
from simlog.logger.ros.standard_messages import (
    BODY_FRAME,
    IMU,
    TOPICS,
    WORLD_FRAME,
    encode_array,
    main_channels,
    message_columns,
    quaternion,
    with_side_channels,
)
from simlog.logger.signals.fields import Floats, Ints
from simlog.logger.signals.mounting import add_gravity
from simlog.schemas.channels import ACCELERATIONS
from simlog.schemas.mapping import ANGLES

_FOOTPRINT_FRAME = "base_footprint"
"""Below the car on the ground, and never tilted (REP 120)."""

Values = dict[str, Floats]
Columns = dict[str, pa.Array]


@dataclass(frozen=True)
class ChannelTopic:
    name: str
    type: str
    channels: Collection[str]
    columns: Callable[[Ints, Values], Columns]
    """The messages' fields, from their stamps and the values of `channels`."""
    required: Collection[str] = ()
    """A message needs all of these, or without them any of `channels`."""

    def messages(self, times: Ints, table: Values) -> tuple[Ints, pa.Array]:
        """The times of the rows that give a message, and those messages."""
        known = np.array([~np.isnan(table[name]) for name in self.required or self.channels])
        rows = known.all(axis=0) if self.required else known.any(axis=0)
        values = {name: table[name][rows] for name in self.channels}
        return times[rows], encode_array(self.type, self.columns(times[rows], values))


def channel_topics(
    names: list[str], gravity: Collection[str], whole_turns: bool
) -> Iterator[ChannelTopic]:
    """`gravity` are the accelerations that include it. With `whole_turns`, yaw goes beyond pi."""
    present, carried = set(names), set[str]()
    tilted = {*ACCELERATIONS, "roll", "pitch"}
    for type_name, main in main_channels(set(gravity)).items():
        channels = with_side_channels(type_name, main, present)
        columns = partial(message_columns, type_name)
        if main & present:
            carried |= channels
        if type_name == IMU and not gravity and tilted <= present:
            yield ChannelTopic(TOPICS[type_name], type_name, channels | tilted, _imu_with_gravity)
        elif main & present:
            yield ChannelTopic(TOPICS[type_name], type_name, channels, columns)
    for pose in ((*POSITIONS, *ANGLES), ("x", "y", "yaw")):
        if present.issuperset(pose):
            yield ChannelTopic("/tf", "tf2_msgs/msg/TFMessage", pose, _transform, pose)
            break
    if present.issuperset(place := ("latitude", "longitude")):
        carried |= (channels := present & {*place, "altitude"})
        yield ChannelTopic("/fix", "sensor_msgs/msg/NavSatFix", channels, _fix, place)
    for name in names:
        if name not in carried or (name == "yaw" and whole_turns):
            yield ChannelTopic(f"{CHANNELS_TOPIC}/{name}", "std_msgs/msg/Float64", [name], _number)


def _imu_with_gravity(times: Ints, values: Values) -> Columns:
    """An Imu at rest reads g upwards. A simulator's true accelerations leave that out."""
    add_gravity(values, list(ACCELERATIONS))
    return message_columns(IMU, times, values)


def _transform(times: Ints, values: Values) -> Columns:
    level = np.zeros(len(times))
    child = BODY_FRAME if "z" in values else _FOOTPRINT_FRAME
    fields = header_columns(times, WORLD_FRAME) | {"child_frame_id": repeated(child, len(times))}
    for axis in POSITIONS:
        fields[f"transform.translation.{axis}"] = from_numpy(values.get(axis, level))
    rotation = quaternion(*(values.get(name, level) for name in ANGLES))
    for axis, part in zip("xyzw", rotation, strict=True):
        fields[f"transform.rotation.{axis}"] = from_numpy(part)
    return {
        f"transforms.{name}": pa.FixedSizeListArray.from_arrays(column, 1)
        for name, column in fields.items()
    }


def _fix(times: Ints, values: Values) -> Columns:
    """The zeros of its other fields say: a fix, by an unknown service, of unknown covariance."""
    return header_columns(times, BODY_FRAME) | {
        "latitude": from_numpy(np.degrees(values["latitude"])),
        "longitude": from_numpy(np.degrees(values["longitude"])),
        "altitude": from_numpy(values.get("altitude", np.full(len(times), np.nan))),
    }


def _number(_: Ints, values: Values) -> Columns:
    (series,) = values.values()
    return {"data": from_numpy(series)}
