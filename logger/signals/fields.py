"""Finding and reading the fields that a mapping names."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simlog.logger.arrays import to_numpy
from simlog.logger.store.reader import RunReader
from simlog.schemas import units
from simlog.schemas.channels import CHANNELS
from simlog.schemas.errors import DamagedRunError, SimlogError, suggest
from simlog.schemas.headers import name_key, split_header, stated_unit
from simlog.schemas.mapping import ChannelSource, TimeSource

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

_ITEM = re.compile(r"(.+)\[(\d{1,9})\]")


@dataclass(frozen=True)
class FieldRef:
    """A column, or one item of a list column."""

    column: str
    item: int | None = None

    def read(self, table: pa.Table) -> Floats:
        """The field as floats, NaN where it is null or its list is too short."""
        column = table.column(self.column)
        if self.item is None:
            return to_floats(column)
        lists = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        if pa.types.is_fixed_size_list(lists.type):
            edges = (np.arange(len(lists) + 1) + lists.offset) * lists.type.list_size
        else:
            edges = to_numpy(lists.offsets)
        present = edges[:-1] + self.item < edges[1:]
        values = np.full(len(lists), np.nan)
        values[present] = to_floats(lists.values)[edges[:-1][present] + self.item]
        return values


def to_floats(column: pa.Array | pa.ChunkedArray) -> Floats:
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        column = column.cast(pa.float64())
    return np.asarray(to_numpy(column), np.float64)


@dataclass(frozen=True)
class Binding:
    """A channel's mapping entry, resolved to a stream and columns that exist."""

    name: str
    entry: ChannelSource
    stream: str
    fields: tuple[FieldRef, ...]
    absent: FieldRef | None

    @property
    def columns(self) -> list[str]:
        if self.name == "frame":  # Frames are addressed by row; their pictures stay on disk.
            return []
        return [field.column for field in (*self.fields, self.absent) if field]

    def read(self, table: pa.Table, rows: int, start: int = 0) -> Floats:
        """The channel in SI, NaN where there is none, for the stream's rows from `start` on."""
        if self.name == "frame":
            return np.arange(start, start + rows, dtype=np.float64)
        entry = self.entry
        read = [field.read(table) for field in self.fields]
        values = _euler_angle(self.name, *read) if entry.quaternion else _combined(read, entry)
        gain = entry.sign * entry.scale
        if entry.unit is not None:
            gain *= units.factor(entry.unit, CHANNELS[self.name].unit)
        if gain != 1 or entry.offset:
            with np.errstate(over="ignore", invalid="ignore"):
                values = values * gain + entry.offset
        if self.absent and entry.absent:
            values = np.where(self.absent.read(table) == entry.absent.equals, np.nan, values)
        return values


def _combined(fields: list[Floats], entry: ChannelSource) -> Floats:
    if entry.combine is None:
        return fields[0]
    operations: dict[str, Callable[[], Floats]] = {
        "mean": lambda: np.mean(fields, axis=0),
        "sum": lambda: np.sum(fields, axis=0),
        "difference": lambda: fields[0] - np.sum(fields[1:], axis=0),
        "norm": lambda: np.linalg.norm(fields, axis=0),
    }
    with np.errstate(all="ignore"):
        return operations[entry.combine]()


def _euler_angle(name: str, x: Floats, y: Floats, z: Floats, w: Floats) -> Floats:
    """ISO 8855 angles: yaw, then pitch, then roll. An all-zero quaternion is no attitude."""
    with np.errstate(all="ignore"):
        norm = x * x + y * y + z * z + w * w
        if name == "roll":
            angle = np.arctan2(2 * (w * x + y * z), norm - 2 * (x * x + y * y))
        elif name == "pitch":
            angle = np.arcsin(np.clip(2 * (w * y - z * x) / norm, -1, 1))
        else:
            angle = np.arctan2(2 * (w * z + x * y), norm - 2 * (y * y + z * z))
        return np.where(norm > 1e-12, angle, np.nan)


def find_column(reader: RunReader, stream: str, name: str) -> str:
    columns = reader.columns(stream)
    if name in columns:
        return name
    matches = _matching_columns(reader, stream, name)
    if len(matches) > 1:
        choices = " or ".join(f'"{column}"' for column in matches[:5])
        raise SimlogError(f'several fields could be "{name}".', f"Write {choices}.")
    if not matches:
        raise SimlogError(f'stream "{stream}" has no field "{name}".', suggest(name, columns))
    return matches[0]


def _matching_columns(reader: RunReader, stream: str, name: str) -> list[str]:
    """The columns that `name` may mean: in any case and spacing, with or without their unit."""
    columns, key = reader.columns(stream), name_key(name)
    if matches := [column for column in columns if name_key(column) == key]:
        return matches
    bare, unit = split_header(name)
    return [
        column
        for column in columns
        if name_key(split_header(column)[0]) == name_key(bare)
        and (unit is None or name_key(unit) == name_key(unit_of(reader, stream, column) or ""))
    ]


def unit_of(reader: RunReader, stream: str, column: str) -> str | None:
    """The unit that the source states for a column."""
    return stated_unit(reader.info(stream).units.get(column, ""))


def _refuse_if_ambiguous(reader: RunReader, stream: str, column: str) -> None:
    if ambiguity := reader.info(stream).ambiguous.get(column):
        raise SimlogError(ambiguity)


def _find_field(reader: RunReader, stream: str, name: str) -> FieldRef:
    if name not in reader.columns(stream) and (item := _ITEM.fullmatch(name)):
        return FieldRef(find_column(reader, stream, item[1]), int(item[2]))
    return FieldRef(find_column(reader, stream, name))


def split_source(reader: RunReader, source: str, suffix: str = "") -> tuple[str, str]:
    """The stream and field of "stream:field", or of a field that only one stream has."""
    streams = reader.manifest.streams
    named = [stream for stream in streams if source.startswith(f"{stream}:")]
    if named:
        stream = max(named, key=len)
        return stream, source[len(stream) + 1 :]
    wanted = {source.strip().casefold() + suffix, _ITEM.sub(r"\1", source).casefold()}
    candidates = [s for s in streams if wanted & {c.strip().casefold() for c in reader.columns(s)}]
    candidates = candidates or [s for s in streams if _matching_columns(reader, s, source + suffix)]
    if len(candidates) > 1:
        raise SimlogError(
            f'{len(candidates)} streams have a field "{source}".',
            f'Name the stream too, like "{candidates[0]}:{source}".',
        )
    if candidates:
        return candidates[0], source
    if ":" in source:
        stream, _, field = source.partition(":")
        return reader.stream_name(stream.strip()), field.strip()
    fields = [f"{stream}:{column}" for stream in streams for column in reader.columns(stream)]
    choices = reader.columns(next(iter(streams))) if len(streams) == 1 else fields
    raise SimlogError(f'no stream has a field "{source}".', suggest(source, choices))


def bind(reader: RunReader, name: str, entry: ChannelSource) -> Binding:
    if entry.source is None:
        raise SimlogError("the run has no such channel to adjust.", 'Add from = "stream:field".')
    stream, field = split_source(reader, entry.source, ".w" if entry.quaternion else "")
    if not reader.info(stream).rows:
        raise SimlogError(f'stream "{stream}" has no rows.', "Map a stream that has some.")
    names = [f"{field}.{axis}" for axis in "xyzw"] if entry.quaternion else [field]
    names += [other.removeprefix(f"{stream}:") for other in entry.others]
    fields = tuple(_find_field(reader, stream, name) for name in names)
    absent = _find_field(reader, stream, entry.absent.field) if entry.absent else None
    return Binding(name, entry, stream, fields, absent)


def check_types(reader: RunReader, binding: Binding) -> None:
    schema = reader.schema(binding.stream)
    for field in binding.fields:
        kind = schema.field(field.column).type
        is_list = pa.types.is_nested(kind) and hasattr(kind, "value_type")
        if is_list and field.item is None:
            raise SimlogError(f'"{field.column}" is a list.', f'Pick an item: "{field.column}[0]".')
        if field.item is not None and not is_list:
            raise SimlogError(f'"{field.column}" is not a list.', f"Remove the [{field.item}].")
        kind = kind.value_type if is_list else kind
        if binding.name == "frame":
            if not (pa.types.is_binary(kind) or pa.types.is_large_binary(kind)):
                raise SimlogError(f'"{field.column}" holds no images.', "Map an encoded picture.")
        elif not _is_number(kind):
            _refuse_if_ambiguous(reader, binding.stream, field.column)
            first = next(reader.batches(binding.stream, [field.column], 100))[0].drop_null()[:1]
            example = f", like {first[0].as_py()!r:.40}" if len(first) else ""
            raise SimlogError(
                f'"{field.column}" holds {kind}, not numbers{example}.',
                "Map another field, or leave only the number in each cell.",
            )


def _is_number(kind: pa.DataType) -> bool:
    checks = ("is_integer", "is_floating", "is_boolean", "is_decimal", "is_null")
    return any(getattr(pa.types, check)(kind) for check in checks)


def time_column(reader: RunReader, stream: str, time: TimeSource) -> str:
    """The column of a stream that a mapping's `[time]` names, where that is not a clock."""
    if not time.source:  # A rate needs only the number of rows, which any column gives.
        return reader.columns(stream)[0]
    column = find_column(reader, stream, time.source.removeprefix(f"{stream}:"))
    kind = reader.schema(stream).field(column).type
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        return column
    if not _is_number(kind):
        _refuse_if_ambiguous(reader, stream, column)
        raise SimlogError(f'"{column}" holds {kind}, not times.', "Name another column.")
    seconds_per_count(reader, stream, column, time)
    return column


def seconds_per_count(reader: RunReader, stream: str, column: str, time: TimeSource) -> float:
    """The unit of a numeric time column in seconds, from the mapping or else from the file."""
    if time.rate_hz:
        return 1 / time.rate_hz
    unit = time.unit or unit_of(reader, stream, column)
    if not unit and column.endswith("_ns"):
        unit = "ns"
    with suppress(ValueError):
        if unit:
            return units.factor(unit, "s")
    raise SimlogError(f'the unit of "{column}" is not given.', 'Add one, like unit = "s".')


def _bind_all(reader: RunReader, entries: Mapping[str, ChannelSource | None]) -> list[Binding]:
    """An unsealed run may name streams that have not started yet."""
    bound = []
    for name, entry in entries.items():
        try:
            if entry is not None:
                bound.append(bind(reader, name, entry))
        except SimlogError as error:
            if reader.manifest.status != "recording" or isinstance(error, DamagedRunError):
                raise
    return bound


def bindings(reader: RunReader) -> list[Binding]:
    """The run's mapped channels."""
    return _bind_all(reader, reader.manifest.mapping.channels)


def invalid_bindings(reader: RunReader) -> list[Binding]:
    """The fields behind the mapping's `[invalid]` states, each named like "invalid.pit"."""
    states = reader.manifest.mapping.invalid.items()
    entries = {f"invalid.{n}": ChannelSource(source=state.source) for n, state in states if state}
    return _bind_all(reader, entries)
