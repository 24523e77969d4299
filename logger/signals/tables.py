"""A run as Arrow tables: one stream as recorded, or its channels."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simlog.logger.arrays import from_numpy
from simlog.logger.signals.clocks import RECEIVE, SIM, Ticks, clock_stream, to_times
from simlog.logger.signals.episodes import NO_TIME, Jumps
from simlog.logger.signals.extras import how_to_get, with_channels
from simlog.logger.signals.fields import find_column
from simlog.logger.signals.resample import Rate
from simlog.logger.signals.series import offered_channels
from simlog.logger.signals.survey import Survey
from simlog.logger.signals.windows import Window, windows_of
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import CHANNELS, Channel, channel_names
from simlog.schemas.errors import SimlogError
from simlog.schemas.extras import EXTRAS


def channel_field(channel: Channel) -> pa.Field:
    kind = pa.int64() if channel.integer else pa.float64()
    return pa.field(channel.name, kind, metadata={"unit": channel.unit, "meaning": channel.meaning})


def channel_array(channel: Channel, values: NDArray[Any]) -> pa.Array:
    """An Arrow array in which values that are not finite are null."""
    missing = ~np.isfinite(values)
    if channel.integer:
        values = np.rint(np.where(missing, 0, values)).astype(np.int64)
    return from_numpy(values, ~missing)


def with_named(reader: RunReader, names: Sequence[str]) -> tuple[RunReader, list[str]]:
    """The run with the extra channels among a caller's names, and those as it spells them."""
    wanted = channel_names(names, reader.manifest.mapping.declared | EXTRAS)
    return with_channels(reader, wanted), wanted


def channel_table(
    reader: RunReader, names: Sequence[str] | None = None, rate: float | None = None
) -> pa.Table:
    """`t_ns`, `episode` and channels, at `rate` or else at the fastest mapped stream's rows."""
    # At the stream's own rows, the table is as large as the whole run.
    return pa.concat_tables(channel_tables(reader, names, rate, at_once=rate is None))


def channel_tables(
    reader: RunReader, names: Sequence[str] | None, rate: float | None, at_once: bool = False
) -> Iterator[pa.Table]:
    """`channel_table` in pieces, of which there is at least one."""
    grid = None if rate is None else Rate(rate)
    reader, wanted = (reader, None) if names is None else with_named(reader, names)
    offered = offered_channels(reader.manifest.mapping)
    run = reader.manifest.label
    if not offered and set(wanted or ()) <= CHANNELS.keys():
        raise SimlogError(
            f"run {run} maps no standard channel.",
            f"Give it a mapping with `simlog map {reader.manifest.id} FILE`, "
            "or read one stream as recorded.",
        )
    windows = (
        [Window(reader)] if at_once else windows_of(reader, reach_ns=grid.reach_ns if grid else 0)
    )
    survey = Survey(windows, lambda window: window.read(wanted))
    signals = survey.outline
    if absent := [name for name in wanted or () if name not in signals.series]:
        has = ", ".join(Survey(windows, Window.read).outline.series) or "none"
        remedy = how_to_get(reader, absent[0]) if absent[0] not in signals.declared else ""
        raise SimlogError(
            f"run {run} has no values for {', '.join(absent)}.", f"{remedy} It has: {has}.".strip()
        )
    if grid is None and not signals.streams:
        raise SimlogError(f"run {run} has no mapped rows yet.", "Try again in a moment.")
    channels = [signals.declared[name] for name in wanted or signals.series]
    fields = [pa.field("t_ns", pa.int64()), pa.field("episode", pa.int32())]
    schema = pa.schema([*fields, *map(channel_field, channels)])
    for aligned in survey.at_fastest_rows() if grid is None else survey.on_grid(grid):
        moments = aligned.moments
        arrays = [from_numpy(moments.time), from_numpy(moments.episode.astype(np.int32))]
        arrays += [channel_array(channel, aligned.values[channel.name]) for channel in channels]
        yield pa.Table.from_arrays(arrays, schema=schema)


def simulation_times(reader: RunReader, stream: str) -> pa.Array | None:
    """What /clock showed as each row arrived, for a stream that has no such column itself."""
    clock = clock_stream(reader)
    columns = reader.columns(stream)
    if clock is None or SIM in columns or RECEIVE not in columns:
        return None
    own, ticks = (to_times(reader.read(name, [RECEIVE])[RECEIVE]) for name in (stream, clock))
    jumps = max(Jumps.find(ticks), Jumps.find(own), key=len)
    shown = to_times(reader.read(clock, [SIM])[SIM])
    times = Ticks.of(jumps.arrivals(ticks), shown).at(jumps.arrivals(own))
    return pa.array(times, mask=times == NO_TIME)


def stream_table(reader: RunReader, name: str, columns: Sequence[str] | None = None) -> pa.Table:
    """A stream as recorded. In a run with /clock it gains `t_sim_ns`."""
    stream = reader.stream_name(name)
    times = simulation_times(reader, stream) if columns is None or SIM in columns else None
    stored = columns and [
        find_column(reader, stream, column) for column in columns if times is None or column != SIM
    ]
    if times is None:
        return reader.read(stream, stored)
    if stored == []:
        return pa.table({SIM: times})
    return reader.read(stream, stored).append_column(SIM, times)
