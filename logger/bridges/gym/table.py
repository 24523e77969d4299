"""The table of environments: `known.toml`, and a user's file of the same shape."""

from collections import abc
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from simlog.schemas.channels import ChannelName
from simlog.schemas.mapping import ChannelSource, load_mapping
from simlog.schemas.recipe import OneOrMore
from simlog.schemas.sources import expand_entry
from simlog.schemas.tags import AnyCase, TagValue
from simlog.schemas.userfiles import UserModel, dotted_keys, load

FIELDS = ("observation", "action", "info", "env")
"""What a channel's source may begin with."""

ControlName = Literal[
    "steering_input", "steering_wheel_angle", "road_wheel_angle", "throttle", "brake"
]
Number = Annotated[float | str, Field(union_mode="left_to_right")]
"""A number, or the dotted name of the environment's attribute that holds it."""


class Control(UserModel):
    """channel = action[index] * scale + offset, within the channel's bounds"""

    index: int = Field(ge=0)
    scale: Number = 1.0
    offset: float = 0.0


class Environment(UserModel):
    """What is known of one kind of environment."""

    class_name: str = Field(alias="class", min_length=1)
    """The name of its class or of a base class, or of a module or package that holds one."""
    when: dict[str, TagValue] = Field(default_factory=dict)
    """The values that its attributes must have."""
    registered_by: str | None = None
    """The module to import for its ids."""
    rate_hz: Number | None = None
    step_s: Annotated[list[Number], OneOrMore] = Field(default_factory=list)
    """In place of the rate. Several are multiplied."""
    real_time: bool = False
    """Whether its simulator runs on between steps, so that they are timed by the wall clock."""
    view: str | None = None
    """The tag `view`. By default the environment's id."""
    teacher: str | None = None
    """The policy that the name "teacher" stands for."""
    controls: dict[Annotated[ControlName, AnyCase], Control] = Field(default_factory=dict)
    channels: dict[ChannelName, Annotated[ChannelSource, BeforeValidator(expand_entry)]] = Field(
        default_factory=dict
    )

    @field_validator("when", mode="before")
    @classmethod
    def _flatten(cls, when: Any) -> Any:
        """TOML reads a dotted key without quotes as a table."""
        nested = isinstance(when, abc.Mapping) and any(isinstance(v, dict) for v in when.values())
        return dotted_keys(when) if nested else when

    @field_validator("channels")
    @classmethod
    def _check_sources(cls, channels: dict[str, ChannelSource]) -> dict[str, ChannelSource]:
        for name, entry in channels.items():
            for source in (entry.source or "", *entry.others):
                if not source.startswith(FIELDS) and (name, source) != ("frame", "render"):
                    raise ValueError(f'{name}: "{source}" must begin with {", ".join(FIELDS)}.')
        return channels

    def fits(self, env: object) -> bool:
        paths = [f".{kind.__module__}.{kind.__qualname__}." for kind in type(env).__mro__]
        return any(f".{self.class_name}." in path for path in paths) and all(
            attribute(env, name) == value for name, value in self.when.items()
        )


class Table(UserModel):
    environments: Annotated[list[Environment], OneOrMore] = Field(min_length=1)


TableLike = Table | abc.Mapping[str, Any] | str | Path


@cache
def _shipped() -> list[Environment]:
    return load(Table, Path(__file__).with_name("known.toml")).environments


def load_table(table: TableLike | None = None) -> Table:
    """simlog's own entries, and then those of `table`."""
    own = [] if table is None else load(Table, table).environments
    for entry in own:
        load_mapping({"channels": entry.channels})  # This checks the units.
    return Table(environments=[*_shipped(), *own])


def misses(env: object, table: Table) -> bool:
    """Whether the table has entries of the user's, and none of them fits."""
    own = table.environments[len(_shipped()) :]
    return bool(own) and not any(entry.fits(env) for entry in own)


def look_up(env: object, table: Table) -> Environment:
    """All entries that fit an unwrapped environment, as one."""
    merged = Environment(class_name=type(env).__name__)
    for entry in table.environments:
        if entry.fits(env):
            given = {key: getattr(entry, key) for key in entry.model_fields_set}
            if given.keys() & {"rate_hz", "step_s"}:
                given = {"rate_hz": None, "step_s": [], "real_time": False} | given
            given["controls"] = merged.controls | entry.controls
            given["channels"] = merged.channels | entry.channels
            merged = merged.model_copy(update=given)
    return merged


def attribute(owner: Any, path: str) -> Any:
    """The value at a dotted path of attributes, keys and list indices. None if there is none."""
    for name in path.split("."):
        if name.isdecimal() and isinstance(owner, abc.Sequence):
            owner = owner[int(name)] if int(name) < len(owner) else None
        elif isinstance(owner, abc.Mapping):
            owner = owner.get(name)
        else:
            owner = getattr(owner, name, None)
    return owner
