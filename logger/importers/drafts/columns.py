"""The columns that a channel may come from, by their names and their stated units."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import pyarrow as pa

from simlog.logger.importers.drafts.names import VAGUE, matches, matches_by_unit, source_labels
from simlog.logger.importers.drafts.sample import numeric_columns
from simlog.logger.importers.drafts.words import meanings_of, read_name
from simlog.logger.ros.groups import GROUPS_BY_TYPE
from simlog.logger.signals.cells import is_text
from simlog.logger.signals.fields import bindings, unit_of
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import ACCELERATIONS, CHANNELS, WHEEL_SPEEDS
from simlog.schemas.headers import is_unit, name_key
from simlog.schemas.mapping import ANGLES, RATES, VELOCITIES
from simlog.schemas.units import COMMON, converts

_UNNAMED, _OTHER_AXIS, _COMBINED_DOUBT = 2.2 * VAGUE, 0.5, 0.5
_MAX_FOR_A_CHANNEL, _MAX_UNNAMED = 12, 60
_OTHER_AXES = {
    "ax": ("ay",),
    "ay": ("ax",),
    "az": ("ax", "ay"),
    "vy": ("vx",),
    "vz": ("vx", "vy"),
    **dict.fromkeys(RATES[:2], RATES[2:]),
}
_NUMBERED = re.compile(r"(.*[^\d\W_])[\W_]*(\d)[)\]]?")
_COMBINED = (
    ("road_wheel_angle", "mean", "road_wheel_angle.left", "road_wheel_angle.right"),
    ("speed", "norm", "speed.east", "speed.north"),
    ("speed", "mean", "wheel_speed_rl", "wheel_speed_rr"),
)
_NO_VEHICLE_DATA = re.compile(
    r"(sensor|tf2?|rosgraph|diagnostic|visualization|nav2?|action(lib)?|rcl)_(msgs|interfaces)/"
)
_TEXTBOOK = {"u": "vel x", "v": "vel y"}
_VALID = re.compile(r"(is)?(.*?)valid(ity)?")


@dataclass(frozen=True)
class Candidate:
    """A column, or several that are combined, which may be a channel."""

    channel: str
    stream: str
    columns: tuple[str, ...]
    doubt: float
    sensor: tuple[str, ...]
    """What its name shares with the names of the same sensor's other axes."""
    unit: str | None = None
    """The unit that the file or the name states."""
    combine: str | None = None
    quaternion: bool = False
    needs_support: bool = False
    """Whether its name says something else or nothing, so that only the data can propose it."""
    by_range: bool = False
    """Whether only the range of its values proposes it."""
    axes: Literal["", "y up", "y right"] = ""
    """Those of a game engine, if its log is of one."""
    valid: str | None = None
    """A column that is 0 in the rows that have no measurement."""

    @property
    def is_named(self) -> bool:
        return not (self.needs_support or self.by_range)

    @property
    def stored(self) -> list[str]:
        """The names of the columns that it may read. `a[0]` may be an item of the list `a`."""
        if self.quaternion:
            return [f"{self.columns[0]}.{axis}" for axis in "xyzw"]
        lists = (column.rpartition("[")[0] for column in self.columns if column.endswith("]"))
        return [*self.columns, *lists, *filter(None, [self.valid])]


def find_candidates(reader: RunReader) -> list[Candidate]:
    """For each channel that the run does not map, the likeliest first."""
    mapped = bindings(reader)
    taken = {(b.stream, column) for b in mapped for column in b.columns}
    found: list[Candidate] = []
    for stream in _own_streams(reader):
        found += (c for c in _in_stream(reader, stream) if (stream, c.columns[0]) not in taken)
    found.sort(key=lambda candidate: (candidate.needs_support, candidate.doubt))
    kept: list[Candidate] = []
    for channel in _unmapped({binding.name for binding in mapped}):
        kept += [c for c in found if c.channel == channel][:_MAX_FOR_A_CHANNEL]
    return kept


def unnamed_columns(reader: RunReader, candidates: list[Candidate]) -> list[Candidate]:
    """Columns of numbers that no name proposes or rules out, each with no channel as yet."""
    taken = {(c.stream, column) for c in candidates for column in c.columns}
    taken |= {(b.stream, column) for b in bindings(reader) for column in b.columns}
    found = []
    for stream in _own_streams(reader):
        for column in numeric_columns(reader, stream):
            name = read_name(column)
            plain = any(match.doubt < VAGUE for match in matches(column))
            if not (plain or (stream, column) in taken or name.meanings & {"other", "command"}):
                unit = unit_of(reader, stream, column) or name.unit
                own = Candidate("", stream, (column,), _UNNAMED, (column,), unit)
                found.append(replace(own, needs_support=True))
    # A column with a unit is likelier to be a measurement.
    return sorted(found, key=lambda candidate: candidate.unit is None)[:_MAX_UNNAMED]


def _own_streams(reader: RunReader) -> Iterator[str]:
    """The streams that are of no standard type of message, the longest first."""
    for stream, info in sorted(reader.manifest.streams.items(), key=lambda item: -item[1].rows):
        standard = info.type in GROUPS_BY_TYPE or _NO_VEHICLE_DATA.match(info.type or "")
        if info.rows and not standard:
            yield stream


def _unmapped(mapped: set[str]) -> list[str]:
    """A vector that the run has is not completed from another sensor."""
    if mapped & {"x", "latitude"}:
        mapped = mapped | {"x", "y", "z"}
    for together in (ACCELERATIONS, VELOCITIES):
        if together[0] in mapped and together[1] in mapped:
            mapped = mapped.union(together)
    return [name for name in CHANNELS if name not in mapped]


def _in_stream(reader: RunReader, stream: str) -> Iterator[Candidate]:
    schema, numeric = reader.schema(stream), numeric_columns(reader, stream)
    context = stream if len(reader.manifest.streams) > 1 or reader.info(stream).type else ""
    quaternions = [c[:-2] for c in numeric if c.endswith(".w")]
    quaternions = [q for q in quaternions if all(f"{q}.{axis}" in numeric for axis in "xyz")]
    for base in quaternions:
        doubt = 0.0 if re.search("orientation|quat|attitude", base, re.I) else VAGUE
        for angle in ANGLES:
            yield Candidate(angle, stream, (base,), doubt, (base,), "rad", quaternion=True)
    words = dict.fromkeys(field.name for field in schema if is_text(field.type))
    of_column = partial(_of_column, stream, context, source_labels(numeric))
    found = [
        candidate
        for column in (*numeric, *words)
        if not _is_of_quaternion(column, schema) and not column.endswith((".code", ".text"))
        for candidate in of_column(column, unit_of(reader, stream, column))
        if candidate.channel == "gear" or column not in words
    ]
    for field, name in _vector_items(schema, numeric):
        unit = unit_of(reader, stream, field)
        named = (c for c in of_column(name, unit) if not c.needs_support)
        found += (replace(c, columns=(field,), doubt=c.doubt + VAGUE) for c in named)
    found = list(_with_attitudes(found))
    if _is_carlas(schema, found):
        found = [replace(candidate, axes="y right") for candidate in found]
    flags = {m[2]: c for c in schema.names if (m := _VALID.fullmatch(name_key(c)))}
    for candidate in filter(None, map(with_fitting_unit, [*found, *_combined(found)])):
        whole_message = next(iter(flags.values())) if len(flags) == 1 and context else None
        flag = flags.get(name_key(candidate.columns[0]), whole_message)
        is_flag = flag in numeric or (flag and pa.types.is_boolean(schema.field(flag).type))
        yield replace(candidate, valid=flag if is_flag else None)


def _is_carlas(schema: pa.Schema, found: list[Candidate]) -> bool:
    """CARLA's names for the controls, beside a position in a plane."""
    planar = {c.channel for c in found if c.doubt < VAGUE} >= {"x", "y"}
    return planar and {"steer", "handbrake"} <= set(map(name_key, schema.names))


def _is_of_quaternion(column: str, schema: pa.Schema) -> bool:
    parts = (schema.get_field_index(column[:-1] + axis) for axis in "xyzw")
    return column.endswith((*"xyzw",)) and len(column) > 1 and min(parts) >= 0


def _vector_items(schema: pa.Schema, numeric: list[str]) -> Iterator[tuple[str, str]]:
    """A list's first items, three numbered columns, or u and v, each with a name like `acc x`."""
    vectors: dict[str, list[str]] = {}
    for column in numeric:
        if numbered := _NUMBERED.fullmatch(column):
            vectors.setdefault(numbered[1], []).append(column)
    for field in schema:
        is_list = isinstance(field.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        if is_list and pa.types.is_floating(field.type.value_type):
            vectors[field.name] = [f"{field.name}[{item}]" for item in range(3)]
    for name, items in vectors.items():
        if len(items) == 3 and read_name(name).meanings:
            yield from ((item, f"{name} {axis}") for item, axis in zip(items, "xyz", strict=True))
    if _TEXTBOOK.keys() <= set(numeric):
        yield from _TEXTBOOK.items()


def _of_column(
    stream: str, context: str, labels: frozenset[str], column: str, unit: str | None
) -> Iterator[Candidate]:
    """A sensor's x may point left."""
    named, meanings = matches(column, context, labels), read_name(column).meanings
    by_unit = {match.channel: match for match in matches_by_unit(column, unit)}
    named = (*by_unit.values(), *(match for match in named if match.channel not in by_unit))
    for channel, doubt, named_unit, sensor in named:
        yield (own := Candidate(channel, stream, (column,), doubt, sensor, unit or named_unit))
        if doubt < VAGUE and meanings & {"x", "y", "z"}:
            for name in _OTHER_AXES.get(channel, ()):
                yield replace(own, channel=name, doubt=doubt + _OTHER_AXIS, needs_support=True)


def _with_attitudes(found: list[Candidate]) -> Iterator[Candidate]:
    """A heading beside a roll and a pitch is the yaw, and one alone is the course."""
    roll, pitch, yaw = (
        {c.sensor for c in found if c.channel == n and c.doubt < VAGUE} for n in ANGLES
    )
    for candidate in found:
        words = [w for w in candidate.sensor if meanings_of(w) != ("heading",)]
        if len(words) == len(candidate.sensor) or tuple(words) not in (roll & pitch) - yaw:
            yield candidate
        elif candidate.channel == "yaw":
            yield replace(candidate, doubt=candidate.doubt - VAGUE)


def _combined(found: list[Candidate]) -> Iterator[Candidate]:
    for channel, how, *parts in _COMBINED:
        if parts[0] in WHEEL_SPEEDS and any(c.channel == "vx" and c.doubt < VAGUE for c in found):
            continue
        first, second = (
            min((c for c in found if c.channel == part), key=lambda c: c.doubt, default=None)
            for part in parts
        )
        if first and second and first.unit == second.unit:
            columns, doubt = first.columns + second.columns, first.doubt + _COMBINED_DOUBT
            yield replace(first, channel=channel, columns=columns, doubt=doubt, combine=how)


def with_fitting_unit(candidate: Candidate) -> Candidate | None:
    """None if its unit is of another dimension. Text that is no unit, like `raw`, says nothing."""
    if (channel := CHANNELS.get(candidate.channel)) is None:
        return None
    unit = candidate.unit
    if channel.integer:
        return None if unit and is_unit(unit) else replace(candidate, unit="")
    at_the_tread = ["m/s"] if channel.name in WHEEL_SPEEDS else []
    fitting = (*at_the_tread, channel.unit)
    if unit is None or any(unit in (si, *COMMON.get(si, ())) for si in fitting):
        return candidate
    if unit == "ms" and channel.unit == "m/s":  # As in `speed_ms`
        return replace(candidate, unit="m/s")
    if unit in ("deg", "rad") and {"gyro", "rate"} & {*candidate.sensor}:
        return replace(candidate, unit=f"{unit}/s")
    if any(unit in (si, *units) for si, units in COMMON.items()):  # Without loading pint
        return None
    if any(converts(unit, si) for si in fitting):
        return candidate
    if is_unit(unit) or any(converts(unit, si) for si in COMMON):
        return None
    return replace(candidate, unit=None)
