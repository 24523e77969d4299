"""Validating a mapping against the streams of a run."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product

import numpy as np

from simlog.logger.signals.cells import FieldRef, gear_for
from simlog.logger.signals.clocks import has_clock
from simlog.logger.signals.fields import (
    STATE_PREFIX,
    Binding,
    bind,
    check_types,
    split_source,
    time_column,
    unit_of,
)
from simlog.logger.signals.mounting import in_world_axes
from simlog.logger.signals.position import COORDINATES, MAX_COORDINATE
from simlog.logger.store.reader import RunReader
from simlog.schemas import units
from simlog.schemas.channels import ACCELERATIONS, CHANNELS, WRAPPING
from simlog.schemas.custom import CustomSource
from simlog.schemas.errors import DamagedRunError, SimlogError
from simlog.schemas.mapping import (
    ANGLES,
    MAX_CODES,
    RATES,
    VELOCITIES,
    ChannelSource,
    Mapping,
    Sensor,
    TimeSource,
    clock_column,
    rotation,
)
from simlog.schemas.si import Conversion
from simlog.schemas.sources import Source

_NEGLIGIBLE_COUPLING = 0.1  # The fraction of an unmeasured axis that a tilt of 6 degrees mixes in.
_MAX_VALUES_SHOWN = 8


def overridden(reader: RunReader, overrides: Mapping | None) -> Mapping:
    """A run's mapping with overrides, whose sources may leave their stream unnamed."""

    def stream_of(source: str) -> str | None:
        for suffix in ("", ".w"):
            with suppress(SimlogError):
                return split_source(reader, source, suffix)[0]
        return None

    mapping = reader.manifest.mapping
    if not mapping.sensors:
        return mapping.overridden_by(overrides)
    return mapping.overridden_by(overrides, stream_of)


def validate_mapping(reader: RunReader, strict: bool) -> None:
    """Resolve a run's mapping against its streams, writing each source as "stream:field".

    An entry that does not fit is an error if `strict`. Otherwise it is left out with a note,
    since a recording must be kept whatever its mapping says.
    """

    @contextmanager
    def validating(place: str) -> Iterator[None]:
        try:
            yield
        except DamagedRunError:
            raise
        except SimlogError as error:
            if strict:
                raise SimlogError(f"mapping: {place}: {error.problem}", error.remedy) from None
            note = f"The mapping's {place} is left out: {error.problem} {error.remedy}"
            reader.manifest.notes.append(note.strip())

    given = reader.manifest.mapping
    valid = Mapping(origin=given.origin) if given.origin else Mapping()
    mapped_streams = set()
    picked: set[str] = set()

    def resolve(name: str, entry: ChannelSource) -> Binding:
        binding = bind(reader, name, entry)
        check_types(reader, binding)
        if entry.time is None:
            mapped_streams.add(binding.stream)
        return binding

    for name in CHANNELS:
        if (entry := given.channels.get(name)) is not None:
            with validating(f"channels.{name}"):
                valid.channels[name] = _resolved(reader, resolve(name, entry), entry, picked)
    for name, custom in given.custom.items():
        if custom is not None:
            with validating(f"custom.{name}"):
                valid.custom[name] = _resolved(reader, resolve(name, custom), custom, picked)
    with validating("channels.latitude"):
        _settle_coordinate_unit(reader, valid)
    for name in sorted(in_world_axes(valid)):
        with validating(f"channels.{name}"):
            _check_world_axes(name, valid)
    for name, state in given.invalid.items():
        if state is not None:
            with validating(f"invalid.{name}"):
                binding = resolve(STATE_PREFIX + name, state.entry)
                valid.invalid[name] = state.model_copy(update={"source": _full_source(binding)})
    for name, sensor in given.sensors.items():
        if not sensor.channels and "channels" in sensor.model_fields_set:
            continue
        with validating(f"sensors.{name}"):
            _check_listed(sensor, valid)
        listed = [channel for channel in sensor.channels if _is_free(channel, valid)]
        sensor = sensor.model_copy(update={"channels": listed})
        # A channel that cannot be turned is left out, since it would pass for the car's.
        while unturned := _unturnable(sensor, valid):
            channel, lacking = unturned
            with validating(f"channels.{channel}"):
                raise SimlogError(
                    f"turning {channel} needs {lacking} under sensors.{name}.",
                    f"Map it and list it too, or remove {channel} as well.",
                )
            listed.remove(channel)
            del valid.channels[channel]
        if listed:
            valid.sensors[name] = sensor.model_copy(update={"position_m": (0, 0, 0)})
            with validating(f"sensors.{name}.position_m"):
                _check_position(sensor, valid)
                valid.sensors[name] = sensor
    for name, time in given.streams.items():
        with validating(f"streams.{name}"):
            stream = reader.stream_name(name)
            if time.given:
                time_column(reader, stream, time)
            valid.streams[stream] = time
    with validating("time"):
        for stream in sorted(mapped_streams):
            if valid.time_of(stream) is None:
                _check_time(reader, stream, given.time)
        valid.time = given.time
    reader.manifest.mapping = valid


def resolve_custom(reader: RunReader, name: str, entry: CustomSource) -> CustomSource:
    """One more entry for a mapping that `validate_mapping` has passed, resolved as it would be."""
    binding, mapping = bind(reader, name, entry), reader.manifest.mapping
    check_types(reader, binding)
    if entry.time is None and mapping.time_of(binding.stream) is mapping.time:
        _check_time(reader, binding.stream, mapping.time)
    return _resolved(reader, binding, entry, set())


def _resolved(reader: RunReader, binding: Binding, entry: Source, picked: set[str]) -> Source:
    """The entry with its names and unit in full. `picked` has the timelines known to have rows."""
    unit = (
        _custom_unit(reader, binding) if isinstance(entry, CustomSource) else _unit(reader, binding)
    )
    found: dict[str, object] = {"source": _full_source(binding), "unit": unit}
    if binding.name == "gear":
        found |= _labelled_gears(reader, binding) or _gears_beyond_range(reader, binding)
    if entry.only:
        if binding.timeline not in picked:
            _check_picks_rows(reader, binding)
            picked.add(binding.timeline)
        found["only"] = [
            condition.model_copy(update={"field": _field_name(field)})
            for condition, field in zip(entry.only, binding.only, strict=True)
        ]
    if (time := entry.time) is not None:
        if time.clock:
            time = TimeSource(source=clock_column(time.clock))
        column = time_column(reader, binding.stream, time)
        found["time"] = time.model_copy(update={"source": column}) if time.source else time
    return entry.model_copy(update=found)


def _labelled_gears(reader: RunReader, binding: Binding) -> dict[str, object]:
    """`values` and `no_value` from the source's own table of codes, as a DBC file has one."""
    entry, tables = binding.entry, reader.info(binding.stream).details.get("labels")
    labels = tables.get(binding.fields[0].column) if isinstance(tables, dict) else None
    converted = (entry.sign, entry.scale, entry.offset) != (1, 1, 0)
    if not isinstance(labels, dict) or converted or entry.values or entry.others:
        return {}
    numbered = any(gear_for(str(label), numbered=True) > 1 for label in labels.values())
    gears = {code: gear_for(str(label), numbered) for code, label in labels.items()}
    known = {code: gear for code, gear in gears.items() if math.isfinite(gear)}
    if not known or len(gears) + len(entry.no_value) > MAX_CODES:
        return {}
    unknown = {float(code) for code in gears.keys() - known}
    return {"values": known, "no_value": sorted(unknown.union(entry.no_value))}


def _gears_beyond_range(reader: RunReader, binding: Binding) -> dict[str, object]:
    """A number above a DBC's maximum is a code, such as 7 for neutral in a gearbox of six."""
    entry, column = binding.entry, binding.fields[0].column
    maxima = reader.info(binding.stream).details.get("maxima")
    top = maxima.get(column) if isinstance(maxima, dict) else None
    # Many files give every signal the range of a flag.
    if not isinstance(top, int | float) or top <= 1 or entry.values or entry.no_value:
        return {}
    present = reader.read(binding.stream, [column])[0].drop_null().unique().to_pylist()
    codes = sorted(float(code) for code in present if code > top)
    return {"no_value": codes} if 0 < len(codes) <= MAX_CODES else {}


def _check_picks_rows(reader: RunReader, binding: Binding) -> None:
    columns = sorted({column for field in binding.only for column in field.columns})
    if any(binding.selected(part).any() for part in reader.read_parts(binding.stream, columns)):
        return
    first = next(reader.batches(binding.stream, columns))
    seen = []
    for field in binding.only:
        if field.item is None:
            values = first[field.column].drop_null().unique()[:_MAX_VALUES_SHOWN].to_pylist()
            seen.append(f"{field.column} is {', '.join(f'{value!r:.40}' for value in values)}.")
    raise SimlogError(
        f"no row has {' and '.join(map(str, binding.entry.only))}.",
        " ".join(["Correct only.", *(f"In the first rows, {text}" for text in seen)]),
    )


def _settle_coordinate_unit(reader: RunReader, mapping: Mapping) -> None:
    """A latitude and longitude with no unit are in degrees, unless they can be radians."""
    entries = {name: entry for name in COORDINATES if (entry := mapping.channels.get(name))}
    unstated = [name for name, e in entries.items() if e.unit is None and e.scale == 1]
    if not unstated:
        return
    share = 0.0  # Of the most that a coordinate can be in radians.
    for name, entry in entries.items():
        binding = bind(reader, name, entry.model_copy(update={"unit": None, "offset": 0.0}))
        parts = reader.read_parts(binding.stream, sorted(set(binding.columns)))
        sizes = (np.abs(binding.read(part, part.num_rows)) for part in parts)
        fixes = (size[np.isfinite(size) & (size > 0)] for size in sizes)
        if (found := next((size for size in fixes if len(size)), None)) is not None:
            share = max(share, float(np.median(found)) / MAX_COORDINATE[name])
    if share > math.degrees(1):
        for name in unstated:
            del mapping.channels[name]
        raise SimlogError(
            f"{' and '.join(entries)} cannot be in degrees or radians.",
            'Give the unit, like unit = "ddmm" (NMEA), "arcmin" or "degE7", or a scale.',
        )
    if share > 1:
        mapping.channels |= {n: entries[n].model_copy(update={"unit": "deg"}) for n in unstated}


def _check_world_axes(name: str, mapping: Mapping) -> None:
    """Raise, after taking the channel out, unless it can be turned into the car's axes."""
    if lacking := sorted({"vx", "vy"} - in_world_axes(mapping)):
        problem = f"{name} is in world axes, and {lacking[0]} is not."
        remedy = 'Map both vx and vy with axes = "world".'
    elif "yaw" not in mapping.channels:
        problem, remedy = "turning it from world axes needs yaw.", "Map that under [channels]."
    else:
        return
    del mapping.channels[name]
    raise SimlogError(problem, remedy)


def _field_name(field: FieldRef) -> str:
    return field.column if field.item is None else f"{field.column}[{field.item}]"


def _full_source(binding: Binding) -> str:
    name = _field_name(binding.fields[0])
    return f"{binding.stream}:{name.removesuffix('.x') if binding.entry.quaternion else name}"


def _unit(reader: RunReader, binding: Binding) -> str | None:
    """The entry's unit, or else the one that the file states, so that it is not read as SI."""
    entry, target = binding.entry, CHANNELS[binding.name].unit
    if entry.unit is not None or entry.quaternion:
        return entry.unit
    if (unit := _stated_unit(reader, binding, target)) is None:
        return None
    column = binding.fields[0].column
    try:
        factor = units.factor(unit, target)
    except ValueError:
        if entry.scale != 1:
            return None
        raise SimlogError(
            f'"{column}" is in {unit}, which does not convert to {target or "a plain number"}.',
            f'Give the scale that converts it, or unit = "{target}" if it needs none.',
        ) from None
    _refuse_double_conversion(binding, unit, Conversion(target, factor))
    return unit


def _custom_unit(reader: RunReader, binding: Binding) -> str | None:
    """`_unit` for a custom channel, whose field's unit also decides its own."""
    entry = binding.entry
    unit = _stated_unit(reader, binding) if entry.unit is None else entry.unit
    try:
        conversion = entry.model_copy(update={"unit": unit}).to_si(binding.name)
    except ValueError as error:
        stated = f'the file gives the unit of "{binding.fields[0].column}", but '
        raise SimlogError(
            f"{stated if entry.unit is None else ''}{error}", "Give its unit."
        ) from None
    if unit is not None and entry.unit is None:
        _refuse_double_conversion(binding, unit, conversion)
    if (channel := binding.channel) and channel.resample in WRAPPING and conversion.unit != "rad":
        raise SimlogError(
            f'resample = "{channel.resample}" is for an angle.',
            'Give its unit, like "deg" or "rad".',
        )
    return unit


def _stated_unit(reader: RunReader, binding: Binding, default: str | None = None) -> str | None:
    """The unit that the file states for an entry's fields, unless that is the default."""
    stated = {unit_of(reader, binding.stream, field.column) for field in binding.fields}
    if stated <= {None, default}:
        return None
    if len(stated) > 1:
        raise SimlogError("the file gives these fields different units.", "Say which with unit.")
    return stated.pop()


def _refuse_double_conversion(binding: Binding, unit: str, si: Conversion) -> None:
    entry, column = binding.entry, binding.fields[0].column
    scales_twice = entry.scale != 1 and abs(si.gain - 1) > 1e-9
    if scales_twice or (entry.offset and si.zero):
        key = "scale" if scales_twice else "offset"
        raise SimlogError(
            f'"{column}" is in {unit}, and {key} may or may not convert that already.',
            f'Add unit = "{unit}" to convert and then {key}, or unit = "{si.unit}" to only {key}.',
        )


def _is_free(channel: str, mapping: Mapping) -> bool:
    """Whether a channel is mapped, and belongs to no sensor yet."""
    taken = any(channel in sensor.channels for sensor in mapping.sensors.values())
    return channel in mapping.channels and not taken


def _check_listed(sensor: Sensor, mapping: Mapping) -> None:
    if not sensor.channels:
        raise SimlogError("the run has no such sensor to adjust.", "List the sensor's channels.")
    if missing := [name for name in sensor.channels if name not in mapping.channels]:
        raise SimlogError(f"it needs {', '.join(missing)}.", "Map that under [channels].")
    for name, other in mapping.sensors.items():
        if shared := sorted(set(other.channels) & set(sensor.channels)):
            raise SimlogError(f"{shared[0]} belongs to sensors.{name} too.", "List it once.")


def _unturnable(sensor: Sensor, mapping: Mapping) -> tuple[str, str] | None:
    """A channel that turning the sensor mixes with one that it does not list, and that one."""
    if not any(sensor.orientation_deg):
        return None
    listed = set(sensor.channels) - in_world_axes(mapping)
    matrix = rotation(*map(math.radians, sensor.orientation_deg))
    for triple in (ACCELERATIONS, RATES, VELOCITIES):
        for (row, name), (column, other) in product(enumerate(triple), repeat=2):
            mixed = abs(matrix[row, column]) > _NEGLIGIBLE_COUPLING
            if mixed and name in listed and other not in listed:
                return name, other
    angles = [angle for angle in ANGLES if angle in listed]
    if any(entry.quaternion for angle in angles if (entry := mapping.channels[angle])):
        return None
    # The car's roll and pitch do not depend on the sensor's yaw, nor a level sensor's yaw on them.
    if angles == ["yaw"] and not any(sensor.orientation_deg[:2]):
        return None
    return next(((a, other) for a in angles for other in ANGLES[:2] if other not in listed), None)


def _check_position(sensor: Sensor, mapping: Mapping) -> None:
    if not any(sensor.position_m) or set(sensor.channels) <= {*RATES, *ANGLES}:
        return
    needed = ["yaw_rate"]
    if "sideslip" in sensor.channels and "speed" not in mapping.channels:
        needed.append("vx")
    if missing := [name for name in needed if name not in mapping.channels]:
        raise SimlogError(
            f"it needs {', '.join(missing)}.",
            "Map that under [channels], or set position_m = [0, 0, 0].",
        )


def _check_time(reader: RunReader, stream: str, time: TimeSource | None) -> None:
    if time is None:
        if not has_clock(reader, stream):
            raise SimlogError(
                f'the time of stream "{stream}" is not given.',
                'Name its column under [time], like from = "Time" and unit = "s", or give rate_hz. '
                "In a draft, take the # away from its line.",
            )
    elif time.clock is None:
        time_column(reader, stream, time)
    else:
        # Any stream's simulation time serves the others, through their receive times.
        streams = reader.manifest.streams if time.clock == "sim" else [stream]
        if not any(clock_column(time.clock) in reader.columns(name) for name in streams):
            raise SimlogError(
                f'stream "{stream}" has no {time.clock} clock.',
                "Choose a clock that every mapped stream has, or remove [time].",
            )
