"""Mappings: how the standard channels follow from a run's streams."""

from collections import abc
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from simlog.schemas import units
from simlog.schemas.channels import ACCELERATIONS, CHANNELS, ChannelName
from simlog.schemas.errors import SimlogError
from simlog.schemas.userfiles import UserModel, load

Clock = Literal["header", "source", "receive", "sim"]
CLOCKS: tuple[Clock, ...] = ("header", "source", "receive", "sim")


def clock_column(clock: str) -> str:
    """The int64 column in which a stream keeps one of its clocks."""
    return f"t_{clock}_ns"


class TimeSource(UserModel):
    """Where a run's time comes from."""

    source: str = Field(alias="from")
    """A clock (header, source, receive or sim), or a column that every mapped stream has."""
    unit: str | None = None
    """The unit of that column, such as "s" or "ms". A clock needs none."""

    @property
    def clock(self) -> Clock | None:
        name = self.source.strip().lower().replace("simulation", "sim")
        named = (clock for clock in CLOCKS if name in (clock, clock_column(clock)))
        return next(named, None) if self.unit in (None, "ns") else None


class Absent(UserModel):
    """The mark by which a message says that it carries no value."""

    field: str
    """A field of the same stream, such as "orientation_covariance[0]"."""
    equals: float


class ChannelSource(UserModel):
    """channel = sign * (field in SI) * scale + offset"""

    source: str | None = Field(default=None, alias="from")
    """"stream:field", or a column's name. Leave it out to adjust the run's present source."""
    unit: str | None = None
    """The field's unit. The default is the channel's SI unit."""
    sign: Literal[1, -1] = 1
    scale: float = 1.0
    offset: float = 0.0
    """Added last, in the channel's SI unit."""
    gravity: bool = False
    """Whether this acceleration includes gravity, as an IMU's does."""
    quaternion: bool = False
    """For roll, pitch and yaw: the field is a quaternion with x, y, z and w below it."""
    absent: Absent | None = None

    @property
    def conversion(self) -> str:
        """The keys that are not at their defaults, like "unit=g sign=-1"."""
        keys = self.model_dump(exclude_defaults=True, exclude={"source", "absent", "quaternion"})
        return " ".join(f"{key}={'true' if v is True else v}" for key, v in keys.items())

    def __str__(self) -> str:
        return f"{self.source} {self.conversion}".rstrip()


def _entry(value: Any) -> Any:
    return {"from": value} if isinstance(value, str) else None if value is False else value


_Entry = Annotated[
    ChannelSource | None,
    BeforeValidator(_entry, json_schema_input_type=ChannelSource | str | Literal[False]),
]


class Mapping(UserModel):
    """Derives the standard channels from a run's streams when they are read."""

    time: TimeSource | None = None
    channels: dict[ChannelName, _Entry] = Field(default_factory=dict)
    """Each channel's source. `false` removes a channel that the run maps now."""

    @field_validator("channels")
    @classmethod
    def _fit_channels(cls, channels: dict[str, ChannelSource | None]) -> Any:
        for name, entry in channels.items():
            if entry is None:
                continue
            if entry.gravity and name not in ACCELERATIONS:
                raise ValueError(f"{name}: only ax, ay and az can feel gravity.")
            if entry.quaternion and name not in ("roll", "pitch", "yaw"):
                raise ValueError(f"{name}: only roll, pitch and yaw come from a quaternion.")
        return channels

    def overridden_by(self, other: "Mapping | None") -> "Mapping":
        """This mapping with `other` on top.

        An entry that names no source, or the same one, changes only the keys that it gives, so
        that mending an IMU's sign does not forget that it feels gravity.
        """
        if other is None:
            return self
        channels = dict(self.channels)
        for name, entry in other.channels.items():
            base = channels.get(name)
            if entry and base and entry.source in (None, base.source):
                entry = base.model_copy(
                    update={key: getattr(entry, key) for key in entry.model_fields_set - {"source"}}
                )
            channels[name] = entry
        return Mapping(time=other.time or self.time, channels=channels)


MappingLike = Mapping | abc.Mapping[str, Any] | str | Path


def load_mapping(source: MappingLike | None) -> Mapping | None:
    """A mapping from a TOML file or a dict of the same shape."""
    if source is None:
        return None
    mapping = load(Mapping, source)
    # Checked here and not in the model, so that reading a manifest never loads pint.
    wanted = [("time", mapping.time.unit, "s")] if mapping.time else []
    wanted += [
        (f"channels.{name}", entry.unit, CHANNELS[name].unit)
        for name, entry in mapping.channels.items()
        if entry
    ]
    for place, unit, target in wanted:
        try:
            units.factor(unit, target)
        except ValueError as error:
            origin = source if isinstance(source, str | Path) else "mapping"
            raise SimlogError(f"{origin}: {place}.unit: {error}") from None
    return mapping
