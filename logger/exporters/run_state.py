"""What an export says of its run, so that it is treated alike when it is imported again."""

import json
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from simlog.logger.arrays import flagged_slices, from_numpy, to_numpy
from simlog.logger.runs.versions import without_folders
from simlog.logger.signals.cells import Mask
from simlog.logger.signals.clocks import StreamClock
from simlog.logger.signals.fields import bindings, invalid_bindings
from simlog.logger.signals.mounting import needed_for
from simlog.logger.signals.resample import Rate
from simlog.logger.signals.series import order_rows
from simlog.logger.signals.survey import Survey
from simlog.logger.signals.timeline import Series, Timeline
from simlog.logger.signals.windows import windows_of
from simlog.logger.store.reader import RunReader
from simlog.schemas import exports
from simlog.schemas.channels import CHANNELS
from simlog.schemas.errors import SimlogError
from simlog.schemas.export_header import EARLIER_NOTE, Annotations, ExportHeader
from simlog.schemas.findings import Span
from simlog.schemas.headers import text_column
from simlog.schemas.mapping import Mapping
from simlog.schemas.run import RunManifest

_NO_END_NS = 2**62


def export_header(
    manifest: RunManifest, stream: str | None, columns: Sequence[str]
) -> ExportHeader:
    """For an export of `stream`, or else of the channels among `columns`."""
    state, mapping = manifest.state, manifest.mapping
    if stream is None:
        declared = mapping.declared
        units = {name: declared[name].unit for name in columns if name in declared}
    else:
        units = manifest.streams[stream].units
    return ExportHeader(
        run=manifest.exported_from or exports.run_number(manifest.id),
        tags={
            name: without_folders(str(value)) if name in manifest.versions else value
            for name, value in manifest.tags.items()
        },
        units={name: unit for name, unit in units.items() if unit},
        annotations=Annotations(
            versions=manifest.versions,
            inputs=manifest.inputs,
            swept_by=manifest.swept_by,
            notes=[note.removeprefix(EARLIER_NOTE) for note in manifest.notes],
            waived=manifest.waived,
            marks=[mark for mark in manifest.marks if mark.reason],
            lap_timing=manifest.lap_timing,
        ),
        simulated=state.origin == "simulated",
        origin_unknown=state.origin == "unknown",
        model_driven=state.model_driven,
        rejection=state.rejection,
        withdrawn=state.withdrawn,
        mapping=_channel_mapping(mapping, columns) if stream is None else _own(mapping, stream),
    )


def _channel_mapping(mapping: Mapping, columns: Sequence[str]) -> dict[str, object]:
    channels = {
        name: {"from": name, "gravity": name in mapping.with_gravity}
        for name in columns
        if name in CHANNELS and name != "frame"
    }
    custom = custom_entries(mapping, columns)
    return {"time": {"from": "t_ns"}, "channels": channels} | ({"custom": custom} if custom else {})


def custom_entries(mapping: Mapping, columns: Sequence[str], prefix: str = "") -> dict[str, object]:
    """The `custom` table by which exported columns mean what they do in their run."""
    declared = mapping.declared
    return {
        name: {"from": prefix + name}
        | {key: getattr(declared[name], key) for key in ("unit", "resample", "mirror", "meaning")}
        for name in columns
        if mapping.custom.get(name)
    }


def _own(mapping: Mapping, stream: str) -> dict[str, object]:
    """The part of a mapping that needs only this stream, or nothing if it has no channel."""
    prefix = f"{stream}:"
    mapped = mapping.entries
    elsewhere = {name for name, entry in mapped.items() if not str(entry.source).startswith(prefix)}
    channels = {
        name: entry.model_dump(exclude_defaults=True)
        | {"source": str(entry.source).removeprefix(prefix)}
        | ({"others": [o.removeprefix(prefix) for o in entry.others]} if entry.others else {})
        for name, entry in mapped.items()
        if elsewhere.isdisjoint({name} | needed_for(mapping, {name}))
    }
    if not channels:
        return {}
    sensors = {
        name: sensor.model_dump(exclude_defaults=True) | {"channels": listed}
        for name, sensor in mapping.sensors.items()
        if (listed := [channel for channel in sensor.channels if channel in channels])
    }
    time = mapping.time_of(stream)
    own = {
        "time": time and time.model_dump(include={"source", "unit", "rate_hz"}),
        "channels": {name: entry for name, entry in channels.items() if name in CHANNELS},
        "custom": {name: entry for name, entry in channels.items() if name not in CHANNELS},
        "sensors": sensors,
        "origin": mapping.origin and mapping.origin.model_dump(),
    }
    return {key: value for key, value in own.items() if value}


def header_cells(header: ExportHeader, stream: bool) -> dict[str, int | str]:
    """A header as CSV's columns. A stream with no mapping is not known as an export again, and
    passes for real, so it says only what differs from that."""
    cells: dict[str, int | str] = {}
    if not stream:
        channels = header.mapping["channels"]
        cells |= {exports.GRAVITY[name]: 1 for name in channels if channels[name]["gravity"]}
    if header.origin == "simulated" or (header.origin == "real" and header.mapping):
        cells[exports.SIMULATED] = int(header.origin == "simulated")
    if header.run and header.rows and header.mapping:
        cells |= {exports.RUN: header.run, exports.ROWS: header.rows}
    if header.model_driven:
        cells[exports.MODEL_DRIVEN] = 1
    if header.withdrawn:
        cells[exports.SUPERSEDED] = 1
    if header.rejection is not None:
        cells[exports.REJECTED] = header.rejection
    if stream and (header.mapping or header.origin == "unknown"):
        cells[exports.MAPPING] = json.dumps(header.mapping, separators=(",", ":"))
    elif custom := header.mapping.get("custom"):
        cells[exports.MAPPING] = json.dumps({"custom": custom}, separators=(",", ":"))
    return cells | dict.fromkeys(header.column_names(), 1)


def channel_flags(
    reader: RunReader, tables: Iterable[pa.Table], rate: float | None
) -> Iterator[dict[str, pa.Array]]:
    """For each table of channels, the columns that say which rows are marked, invalid or unknown.

    It goes through `tables` twice.
    """
    before = after = 0
    if rate is not None and (reader.manifest.marks or reader.manifest.mapping.invalid):
        from simlog.logger.signals.lowpass import reach_back

        grid = Rate(rate)
        before = round(grid.lookahead * grid.period_ns)
        after = round(reach_back(grid.lookahead) * grid.period_ns)
    excluded = {
        name: [(episode, start - before, end + after) for episode, start, end in spans]
        for name, spans in _excluded(reader).items()
    }
    holed = {name for lost in _lost_holds(reader, tables) for name in lost if lost[name].any()}
    for table, lost in zip(tables, _lost_holds(reader, tables), strict=True):
        moments = Timeline(to_numpy(table["t_ns"]), to_numpy(table["episode"]))
        flags = {name: from_numpy(moments.within(own).view("i1")) for name, own in excluded.items()}
        for name in (name for name in lost if name in holed):
            flags[text_column(name)] = pa.array(np.full(len(table), "?"), mask=~lost[name])
        yield flags


def _lost_holds(reader: RunReader, tables: Iterable[pa.Table]) -> Iterator[dict[str, Mask]]:
    """The empty cells of held channels that holding would fill, when they are read again."""
    declared, started = reader.manifest.mapping.declared, set[str]()
    for table in tables:
        lost = {}
        for name in (name for name in table.column_names[2:] if declared[name].resample == "hold"):
            known = to_numpy(table[name].is_valid().cast(pa.int8())) > 0
            lost[name] = (np.logical_or.accumulate(known) | (name in started)) & ~known
            started |= {name} if known.any() else set()
        yield lost


def stream_flags(reader: RunReader, stream: str) -> dict[str, pa.Array]:
    """The columns that say which rows of a stream are marked or invalid."""
    if not reader.info(stream).rows or not (excluded := _excluded(reader)):
        return {}
    clock = StreamClock(reader)
    try:
        clock.column(stream)
    except SimlogError:  # It has no time on the run's clock, so no mark holds for it.
        return {}
    streams = {stream, *(binding.stream for binding in bindings(reader) + invalid_bindings(reader))}
    times = {name: clock.times(name, reader.read(name, [clock.column(name)])) for name in streams}
    rows, moments, _ = order_rows(reader, clock, times)[stream]
    flags = {}
    for name, spans in excluded.items():
        inside = np.zeros(reader.info(stream).rows, np.int8)
        inside[rows] = moments.within(spans)
        flags[name] = from_numpy(inside)
    return flags


def _excluded(reader: RunReader) -> dict[str, list[Span]]:
    """The stretches that datasets leave out, by the name of their column."""
    manifest, spans = reader.manifest, {}
    if manifest.marks:
        spans[exports.MARKED] = [(m.episode, m.start_ns, m.end_ns) for m in manifest.marks]
    if manifest.mapping.invalid:
        for name, state in Survey(windows_of(reader), lambda w: w.read(())).outline.invalid.items():
            spans[exports.INVALID + name] = list(_while_set(state))
    return {name: found for name, found in spans.items() if found}


def _while_set(state: Series) -> Iterator[Span]:
    """A state holds until the next sample clears it."""
    for episode, rows in state.timeline.episodes.items():
        time = np.append(state.timeline.time[rows], _NO_END_NS)
        for first, cleared in flagged_slices(state.values[rows] > 0):
            yield episode, int(time[first]), int(time[cleared]) - 1
