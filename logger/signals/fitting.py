"""Checking a mapping against the streams that a run really has."""

from collections.abc import Iterator
from contextlib import contextmanager

from simlog.logger.signals.fields import Binding, bind, check_types, time_column, unit_of
from simlog.logger.store.reader import RunReader
from simlog.schemas import units
from simlog.schemas.channels import CHANNELS
from simlog.schemas.errors import DamagedRunError, SimlogError
from simlog.schemas.mapping import (
    ANGLES,
    CLOCKS,
    RATES,
    ChannelSource,
    Mapping,
    Sensor,
    TimeSource,
    clock_column,
)


def check_mapping(reader: RunReader, strict: bool) -> None:
    """Tie a run's mapping to its streams, spelling each source as "stream:field".

    An entry that does not fit is an error if `strict`. Otherwise it is left out with a note,
    since a recording must be kept whatever its mapping says.
    """

    @contextmanager
    def fitting(place: str) -> Iterator[None]:
        try:
            yield
        except DamagedRunError:
            raise
        except SimlogError as error:
            if strict:
                raise SimlogError(f"mapping: {place}: {error.problem}", error.remedy) from None
            note = f"The mapping's {place} is left out: {error.problem} {error.remedy}"
            reader.manifest.notes.append(note.strip())

    given, fitted = reader.manifest.mapping, Mapping()
    timed = set()

    def fit(name: str, entry: ChannelSource) -> Binding:
        binding = bind(reader, name, entry)
        check_types(reader, binding)
        timed.add(binding.stream)
        return binding

    for name in CHANNELS:
        if (entry := given.channels.get(name)) is not None:
            with fitting(f"channels.{name}"):
                binding = fit(name, entry)
                found = {"source": _spelt(binding), "unit": _unit(reader, binding)}
                fitted.channels[name] = entry.model_copy(update=found)
    for name, state in given.invalid.items():
        if state is not None:
            with fitting(f"invalid.{name}"):
                source = _spelt(fit(f"invalid.{name}", ChannelSource(source=state.source)))
                fitted.invalid[name] = state.model_copy(update={"source": source})
    for name, sensor in given.sensors.items():
        with fitting(f"sensors.{name}"):
            _check_sensor(sensor, fitted)
            fitted.sensors[name] = sensor
    for name, time in given.streams.items():
        with fitting(f"streams.{name}"):
            stream = reader.stream_name(name)
            if time.given:
                time_column(reader, stream, time)
            fitted.streams[stream] = time
    with fitting("time"):
        for stream in sorted(timed):
            if fitted.time_of(stream) is None:
                _check_time(reader, stream, given.time)
        fitted.time = given.time
    reader.manifest.mapping = fitted


def _spelt(binding: Binding) -> str:
    field = binding.fields[0]
    column = field.column.removesuffix(".x") if binding.entry.quaternion else field.column
    return f"{binding.stream}:{column}{'' if field.item is None else f'[{field.item}]'}"


def _unit(reader: RunReader, binding: Binding) -> str | None:
    """The entry's unit, or else the one that the file states, which is never taken for SI."""
    entry, target = binding.entry, CHANNELS[binding.name].unit
    stated = {unit_of(reader, binding.stream, field.column) for field in binding.fields}
    if entry.unit is not None or stated <= {None, target} or entry.quaternion:
        return entry.unit
    if len(stated) > 1:
        raise SimlogError("the file gives these fields different units.", "Say which with unit.")
    unit, column = stated.pop(), binding.fields[0].column
    try:
        factor = units.factor(unit, target)
    except ValueError:
        if entry.scale != 1:
            return None
        raise SimlogError(
            f'"{column}" is in {unit}, which does not convert to {target or "a plain number"}.',
            f'Give the scale that converts it, or unit = "{target}" if it needs none.',
        ) from None
    if entry.scale != 1 and abs(factor - 1) > 1e-9:
        raise SimlogError(
            f'"{column}" is in {unit}, and scale may or may not convert that already.',
            f'Add unit = "{unit}" to convert and then scale, or unit = "{target}" to only scale.',
        )
    return unit


def _check_sensor(sensor: Sensor, mapping: Mapping) -> None:
    needed = list(sensor.channels)
    if any(sensor.position_m) and set(sensor.channels) - {*RATES, *ANGLES}:
        needed.append("yaw_rate")
        if "sideslip" in sensor.channels and "speed" not in mapping.channels:
            needed.append("vx")
    if lacking := [name for name in needed if name not in mapping.channels]:
        raise SimlogError(f"it needs {', '.join(lacking)}.", "Map that under [channels].")
    for name, other in mapping.sensors.items():
        if shared := sorted(set(other.channels) & set(sensor.channels)):
            raise SimlogError(f"{shared[0]} belongs to sensors.{name} too.", "List it once.")


def _check_time(reader: RunReader, stream: str, time: TimeSource | None) -> None:
    columns = reader.columns(stream)
    if time is None:
        if not any(clock_column(clock) in columns for clock in CLOCKS):
            raise SimlogError(
                f'the time of stream "{stream}" is not given.',
                'Name its column under [time], like from = "Time" and unit = "s", or give rate_hz.',
            )
    elif time.clock is None:
        time_column(reader, stream, time)
    else:
        # Any stream's simulation time serves the others, through their receive times.
        holders = reader.manifest.streams if time.clock == "sim" else [stream]
        if not any(clock_column(time.clock) in reader.columns(each) for each in holders):
            raise SimlogError(
                f'stream "{stream}" has no {time.clock} clock.',
                "Choose a clock that every mapped stream has, or remove [time].",
            )
