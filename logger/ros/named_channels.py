"""The message type in which simlog exports a run's channels, and its mapping on import."""

import re
from collections.abc import Iterable

from simlog.logger.ros.types import MessageType
from simlog.schemas.channels import ACCELERATIONS, Channel, names_channel
from simlog.schemas.mapping import Mapping

CHANNELS_TYPE = "simlog_msgs/msg/Channels"
CHANNELS_TOPIC = "/simlog/channels"
COPY_OF = "simlog_copy_of"
"""The key in an MCAP channel's metadata that names the topic whose values it repeats."""
CAMERA_TOPIC = "/camera/image/compressed"


def channels_text(channels: Iterable[Channel], with_gravity: Iterable[str]) -> str:
    """The `.msg` text of a type with these channels as its fields."""
    lines = ["# SI units and ISO 8855 axes. NaN means that there is no value."]
    lines += [f"bool {name.upper()}_FEELS_GRAVITY=true" for name in with_gravity]
    lines += ["std_msgs/Header header", "int64 t_ns", "int64 episode"]
    lines += [f"float64 {channel.name}  # {channel.unit or 'no unit'}" for channel in channels]
    return "".join(f"{line}\n" for line in lines)


def named_mapping(stream: str, message: MessageType) -> Mapping | None:
    """The mapping of a stream that simlog exported, or None for any other."""
    if message.name != CHANNELS_TYPE:
        return None
    channels = {
        field.name: {
            "from": f"{stream}:{field.name}",
            "gravity": field.name in ACCELERATIONS
            and bool(re.search(rf"\b{field.name.upper()}_FEELS_GRAVITY *= *true", message.text)),
        }
        for field in message.fields
        if names_channel(field.name) and field.type == "float64" and not field.many
    }
    return Mapping.model_validate({"channels": channels})
