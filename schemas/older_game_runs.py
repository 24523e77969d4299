"""What simlog 0.1 stored wrongly of Assetto Corsa. It is corrected as a manifest is read."""

from collections import abc

from simlog.schemas.mapping import ChannelSource, Mapping
from simlog.schemas.tags import TagValue

SOURCE = "ac"
UDP_CORRECTED = "ay_az_corrected"
"""In a UDP run's `details`: its `ay` and `az` are right, or else its user's choice."""

_G = 9.806
_UDP_FIELDS = {
    "ay": ("car:accGHorizontal", "car:accGVertical"),
    "az": ("car:accGVertical", "car:accGHorizontal"),
}
"""For each channel, the field that simlog 0.1 took, and the one that holds it."""
_OLD_LEVEL, _LEVEL = "ai_level", "opponent_level"


def with_udp_axes_corrected(mapping: Mapping) -> Mapping:
    """An entry that a user has changed stays, and so does one of a sensor that they have turned."""
    turned = {name for sensor in mapping.sensors.values() if sensor for name in sensor.channels}
    corrected = {
        name: ChannelSource(source=right, scale=_G)
        for name, (wrong, right) in _UDP_FIELDS.items()
        if name not in turned and _is_unchanged(mapping.channels.get(name), wrong)
    }
    return mapping.model_copy(update={"channels": mapping.channels | corrected})


def _is_unchanged(entry: ChannelSource | None, field: str) -> bool:
    original = ChannelSource(source=field, scale=_G)
    return entry is not None and entry.model_dump() == original.model_dump()


def swapped_channels(sources: abc.Mapping[str, str]) -> list[str]:
    """Of a dataset's run, by its `sources`, the channels that came from each other's fields."""
    return [
        name
        for name, (wrong, _) in _UDP_FIELDS.items()
        if sources.get(name) == f"{wrong} scale={_G}"
    ]


def with_level_renamed(tags: abc.Mapping[str, TagValue]) -> dict[str, TagValue]:
    """A grid's `ai_level` reaches only the opponents. The recorded car's AI is always at 100."""
    return {_LEVEL if name == _OLD_LEVEL else name: value for name, value in tags.items()}


def with_level_as_in_grid(tags: abc.Mapping[str, TagValue]) -> dict[str, TagValue]:
    """The reverse, since a cell's id follows from the names in its grid."""
    return {_OLD_LEVEL if name == _LEVEL else name: value for name, value in tags.items()}
