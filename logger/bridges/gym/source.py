"""An environment's steps, as a source."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa

from simlog.logger.bridges.gym.fields import Fields, Picture
from simlog.logger.bridges.gym.interface import Interface, field_of
from simlog.logger.bridges.source import Batch, Source, SourceInfo
from simlog.logger.signals.clocks import EPISODE, SIM
from simlog.schemas.mapping import ChannelSource, Mapping
from simlog.schemas.run import Losses, StreamInfo

STEPS, INFO = "steps", "info"
MAX_STREAMS = 64
_OWN_STREAMS = (INFO, "controls", "predictions")
"""Fields that begin so are kept apart from the steps, where an episode's last row has no action."""


@dataclass
class _Stream:
    schema: pa.Schema
    info: StreamInfo
    rows: list[dict[str, Any]] = field(default_factory=list)


class StepSource(Source):
    """A stream keeps its first columns, so fields that appear later begin one like "info-2".

    So does a field that changes its type.
    """

    def __init__(self) -> None:
        self.details: dict[str, Any] = {}
        self.tags: dict[str, object] = {}
        self._streams: dict[str, _Stream] = {}
        self._columns: dict[tuple[str, pa.DataType], tuple[str, str]] = {}
        """The stream and the column of each field and type."""
        self._notes: dict[str, None] = {}
        self._mapping = Mapping()
        self._mapped_by: Interface | None = None

    def describe(self) -> SourceInfo:
        return SourceInfo(
            "gym",
            simulated=True,
            tags=self.tags,
            mapping=self._mapping,
            details=self.details,
            notes=list(self._notes),
        )

    def read(self) -> Iterator[Batch]:
        for name, stream in self._streams.items():
            if stream.rows:
                rows, stream.rows = stream.rows, []
                yield Batch(name, pa.Table.from_pylist(rows, stream.schema), stream.info)

    def no_data_error(self) -> None:
        return None

    def add(self, interface: Interface, episode: int, t_ns: int, fields: Fields) -> None:
        """Keep one moment's fields for the next `read`."""
        typed = {(name, _arrow_type(value)): value for name, value in fields.items()}
        if new := {key[0]: value for key, value in typed.items() if key not in self._columns}:
            self._add_streams(new)
        if new or interface is not self._mapped_by:
            self._map(interface)
        rows: dict[str, dict[str, Any]] = {}
        for key in typed.keys() & self._columns.keys():
            stream, column = self._columns[key]
            rows.setdefault(stream, {SIM: t_ns, EPISODE: episode})[column] = _cell(typed[key])
        for stream, row in rows.items():
            self._streams[stream].rows.append(row)

    def note_missing_fields(self) -> None:
        """Name the table's channels whose fields never came. Call it after the last row."""
        for name, entry in (self._mapped_by.channels if self._mapped_by else {}).items():
            if name not in self._mapping.channels:
                fields = " and ".join(map(str, (entry.source, *entry.others)))
                self._notes[f"{name} is left out: the environment gave no {fields}."] = None

    def _add_streams(self, fields: Fields) -> None:
        groups: dict[str, dict[str, str]] = {}
        for name, value in fields.items():
            prefix, _, rest = name.partition(".")
            if isinstance(value, Picture):
                groups[f"frames.{name}"] = {name: "image"}
            elif prefix in _OWN_STREAMS and rest not in (SIM, EPISODE):
                groups.setdefault(prefix, {})[name] = rest
            else:
                groups.setdefault(STEPS, {})[name] = name
        for stem, columns in groups.items():
            if len(self._streams) >= MAX_STREAMS:
                self._notes[f"Fields that came after {MAX_STREAMS} streams are left out."] = None
                return
            names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
            stream = next(name for name in names if name not in self._streams)
            values = {column: fields[name] for name, column in columns.items()}
            self._streams[stream] = _new_stream(values)
            for name, column in columns.items():
                self._columns[name, _arrow_type(fields[name])] = stream, column

    def _map(self, interface: Interface) -> None:
        """Map the table's channels whose fields have appeared."""
        self._mapped_by = interface
        self._notes |= dict.fromkeys(interface.notes)
        pictures = (name for name, kind in self._columns if kind == pa.binary())
        entries = interface.channels | {
            name: ChannelSource(source=f"controls.{name}") for name in interface.controls
        }
        if frame := interface.frame_field(pictures):
            entries["frame"] = ChannelSource(source=frame)
            self.tags = self.tags | {"view": interface.view}
        channels = dict(self._mapping.channels)
        for name, entry in entries.items():
            source, *others = map(self._stored_as, (str(entry.source), *entry.others))
            if source and all(others):
                channels[name] = entry.model_copy(update={"source": source, "others": others})
        reward = self._stored_as("reward")
        custom = {"reward": {"from": reward, "resample": "hold"}} if reward else {}
        self._mapping = Mapping.model_validate({"channels": channels, "custom": custom})

    def _stored_as(self, source: str) -> str | None:
        name = field_of(source)
        for (known, _), (stream, column) in self._columns.items():
            if known == name:
                return f"{stream}:{column}{source.removeprefix(name)}"
        return None


def _new_stream(values: Fields) -> _Stream:
    columns = [(SIM, pa.int64()), (EPISODE, pa.int64())]
    columns += [(column, _arrow_type(value)) for column, value in values.items()]
    info = StreamInfo(losses=Losses())
    for column, value in values.items():
        if isinstance(value, Picture):
            info.kind = "frames"
        elif not isinstance(value, str) and value.ndim > 1:
            info.details[f"{column}.shape"] = list(value.shape)
    return _Stream(pa.schema(columns), info)


def _arrow_type(value: Any) -> pa.DataType:
    if isinstance(value, Picture | str):
        return pa.string() if isinstance(value, str) else pa.binary()
    item = pa.from_numpy_dtype(value.dtype)
    return pa.list_(item) if value.ndim else item


def _cell(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.ravel() if value.ndim else value.item()
    return value.encode() if isinstance(value, Picture) else value
