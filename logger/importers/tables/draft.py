"""A draft mapping for a table of an unknown source.

A line whose unit the file states is ready. Any other is a comment, so that no proposal takes
effect before someone has read it.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from simlog.logger.fs.atomic import replacing
from simlog.logger.importers.tables.known import converts
from simlog.logger.importers.tables.names import channel_columns, time_columns
from simlog.logger.runs.run import Run
from simlog.logger.signals.fields import Floats, to_floats
from simlog.logger.store.reader import RunReader
from simlog.schemas import units
from simlog.schemas.channels import CHANNELS
from simlog.schemas.mapping import CLOCKS, TimeSource, clock_column

DRAFTED = ("table", "motec", "mdf", "merged")
"""The sources whose runs get a draft."""

_INTRODUCTION = """\
# A draft mapping, made from the names and units of the columns. Check every line, then:
#     simlog map RUN THIS_FILE
# A line that starts with # is only a proposal, since the file does not state that unit.
# Correct it if need be, and take the # away.
# Channels are positive forward, left and up: add sign = -1 to one that is positive to the right.
# Add gravity = true to the accelerations of a sensor that is fixed to the car's body.
"""
# By a channel's unit: the largest value that is likely in that unit, and what more would be in.
_LARGER = {
    "rad": (1.0, "deg"),
    "rad/s": (3.0, "deg/s"),
    "m/s": (70.0, "km/h"),
    "": (1.5, "%"),
}
_UNIT_IN_NAME = re.compile(r"[_ ](kph|kmh|mph|deg|dps|rad|g|ms|us|ns|s|sec|msec)$", re.I)
_last_drafts: dict[tuple[Path, str], Path] = {}


def write_draft(run: Run, stem: str) -> Path | None:
    """Put a draft beside the runs, if this one maps nothing. An earlier draft for the same
    columns may have been edited, so it is returned as it is."""
    if run.manifest.source not in DRAFTED or any(run.manifest.mapping.channels.values()):
        return None
    reader, logs = run.reader, run.folder.parent
    shape = [(s, reader.columns(s), run.manifest.streams[s].units) for s in run.manifest.streams]
    ending = f"-{xxhash.xxh3_64_hexdigest(json.dumps(shape).encode())[:6]}.toml"
    # Listing the folder for each of 10,000 files would take longer than importing them.
    if (last := _last_drafts.get((logs, ending))) is not None and last.is_file():
        return last
    if earlier := sorted(logs.glob(f"*{ending}")):
        _last_drafts[logs, ending] = earlier[0]
        return earlier[0]
    path = logs / (re.sub(r"[^\w.]+", "_", stem)[:60] + ending)
    text = draft_mapping(reader)
    try:
        with replacing(path) as temporary:
            temporary.write_text(text, "utf-8")
    except OSError:  # The run is stored, and a full disk must not hide that.
        return None
    return path


def draft_mapping(reader: RunReader) -> str:
    streams = [name for name, info in reader.manifest.streams.items() if info.rows]
    offers: dict[str, list[tuple[str, str]]] = {}
    for stream in sorted(streams, key=lambda name: -reader.info(name).rows):
        for channel, columns in channel_columns(numeric_columns(reader, stream)).items():
            offers.setdefault(channel, []).extend((stream, column) for column in columns)

    def source(stream: str, column: str) -> str:
        return _quoted(column if len(streams) == 1 else f"{stream}:{column}")

    lines = [_INTRODUCTION]
    for stream in streams:
        if reader.manifest.mapping.time_of(stream) is None:
            heading = "time" if len(streams) == 1 else f"streams.{_quoted(stream)}"
            lines += _time_lines(reader, stream, heading)
    lines.append("[channels]")
    chosen = {name: offers[name][0] for name in CHANNELS if name in offers}
    samples = {name: _sample(reader, *place) for name, place in chosen.items()}
    proposals = _likely_units({name: column for name, (_, column) in chosen.items()}, samples)
    for channel, (stream, column) in chosen.items():
        unit, others = reader.manifest.streams[stream].units.get(column), offers[channel][1:]
        line = _channel_line(
            channel, source(stream, column), unit, proposals[channel], samples[channel]
        )
        also = f" Also: {', '.join(source(*other) for other in others[:4])}" if others else ""
        lines.append(line + also)
    used = {place for places in offers.values() for place in places}
    lines += ["", "# The other columns of numbers:"]
    for stream in streams:
        stated = reader.manifest.streams[stream].units
        lines += [
            f"#     {source(stream, column)}  {_plain(stated.get(column, ''))}".rstrip()
            for column in numeric_columns(reader, stream)
            if (stream, column) not in used
        ]
    return "\n".join(lines) + "\n"


def numeric_columns(reader: RunReader, stream: str) -> list[str]:
    numeric = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal)
    return [f.name for f in reader.schema(stream) if any(check(f.type) for check in numeric)]


def likely_time(reader: RunReader, stream: str) -> tuple[TimeSource, bool] | None:
    """A stream's time column, and whether the file states its unit."""
    schema, stated = reader.schema(stream), reader.manifest.streams[stream].units
    dated = [f.name for f in schema if _is_time(f.type)]
    named = time_columns(schema.names)
    numeric = set(numeric_columns(reader, stream))
    proposal = None
    for column in dict.fromkeys([*named, *dated]):
        if column not in numeric and column not in dated:
            continue
        values = _sample(reader, stream, column)
        steps = np.diff(values)
        if (steps > 0).sum() < 0.3 * len(steps) or (steps < 0).sum() > 0.05 * len(steps):
            continue
        doubtful = column.split("+")[0].endswith(
            (".day_first", ".month_first", ".hours", ".minutes")
        )
        if column in dated and not doubtful:
            return TimeSource(source=column), True
        if column in stated and column in numeric and converts(stated[column], "s"):
            return TimeSource(source=column, unit=stated[column]), True
        unit = None if column in dated else _time_unit(column, values)
        proposal = proposal or (TimeSource(source=column, unit=unit), False)
    return proposal


def _is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_duration(kind))


def _time_unit(column: str, values: Floats) -> str:
    if (named := _UNIT_IN_NAME.search(column)) and converts(named[1], "s"):
        return named[1].lower()
    for unit, per_second in (("ns", 1e9), ("us", 1e6), ("ms", 1e3), ("s", 1)):
        if len(values) and 1e9 < values[0] / per_second < 4e9:  # Unix time
            return unit
    step = float(np.median(np.diff(values))) if len(values) > 1 else 0
    if len(values) and 36_000 < values[0] < 60_000 and step < 2e-5:  # A spreadsheet's date
        return "day"
    return "s" if step < 1 else "ms" if step < 1e3 else "us" if step < 1e6 else "ns"


def _time_lines(reader: RunReader, stream: str, heading: str) -> Iterator[str]:
    if any(clock_column(clock) in reader.columns(stream) for clock in CLOCKS):
        return
    if (found := likely_time(reader, stream)) is None:
        yield "# No column looks like a time. Name one with from and unit, or give the rows' rate."
        yield from (f"# [{heading}]", "# rate_hz = 100", "")
        return
    time, sure = found
    mark = "" if sure else "# "
    yield from (f"{mark}[{heading}]", f"{mark}from = {_quoted(time.source)}")
    if time.unit:
        yield f"{mark}unit = {_quoted(time.unit)}{'' if sure else '  # proposed'}"
    yield ""


def _channel_line(
    channel: str, source: str, unit: str | None, proposed: str, values: Floats
) -> str:
    target = CHANNELS[channel].unit
    low, high = (values.min(), values.max()) if len(values) else (0.0, 0.0)
    seen = f"{low:.4g} to {high:.4g}."
    if unit is None and (CHANNELS[channel].integer or channel == "mu"):
        return f"{channel} = {{ from = {source} }}  # {seen}"
    if unit is not None and converts(unit, target):
        return f"{channel} = {{ from = {source}, unit = {_quoted(unit)} }}  # {seen}"
    if channel.startswith("wheel_speed") and converts(unit or "km/h", "m/s"):
        scale = units.factor(unit or "km/h", "m/s") / 0.32
        why = f"Proposed for {_plain(unit or 'km/h')} and a wheel radius of 0.32 m"
        return f"# {channel} = {{ from = {source}, scale = {scale:.4g} }}  # {why}; {seen}"
    if unit is not None:
        why = f"Needs the scale from {_plain(unit)} to {target or 'a share of 1'}"
        return f"# {channel} = {{ from = {source}, scale = 1 }}  # {why}; {seen}"
    return f'# {channel} = {{ from = {source}, unit = "{proposed}" }}  # Unit proposed; {seen}'


def _likely_units(columns: dict[str, str], samples: dict[str, Floats]) -> dict[str, str]:
    """A logger that has one angle in degrees, or one acceleration in g, tends to have all so."""
    found = {name: _likely_unit(name, columns[name], samples[name]) for name in columns}
    alike = {"m/s^2": "g"} if "g" in found.values() else {}
    if {"deg", "deg/s"} & set(found.values()):
        alike |= {"rad": "deg", "rad/s": "deg/s"}
    return {
        name: unit if _UNIT_IN_NAME.search(columns[name]) else alike.get(unit, unit)
        for name, unit in found.items()
    }


def _likely_unit(channel: str, column: str, values: Floats) -> str:
    target, peak = CHANNELS[channel].unit, np.abs(values).max(initial=0)
    if (named := _UNIT_IN_NAME.search(column)) and converts(named[1], target):
        return named[1].lower()
    if target == "m/s^2":
        return (
            "g"
            if re.match(r"(?i)g([_ ]|force)", column) or (channel == "az" and 0.7 < peak < 3)
            else target
        )
    limit, larger = _LARGER.get(target, (np.inf, target))
    return (
        larger if peak > (15 if channel in ("yaw", "steering_wheel_angle") else limit) else target
    )


def _sample(reader: RunReader, stream: str, column: str) -> Floats:
    """The values in the middle part, so that a huge table takes no longer than a large one."""
    parts = reader.info(stream).parts
    cells = reader.read_part(stream, parts[len(parts) // 2], [column])[column]
    values = to_floats(cells.cast(pa.int64()) if pa.types.is_temporal(cells.type) else cells)
    return values[np.isfinite(values)]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _plain(text: str) -> str:
    return _quoted(text)[1:-1]
