"""Writing a run's standard channels, or one of its streams, to a file for other tools."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simlog.logger.arrays import to_numpy
from simlog.logger.fs.outputs import output_file
from simlog.logger.runs.catalog import open_run
from simlog.logger.runs.run import Run
from simlog.logger.signals.clocks import SIM
from simlog.logger.signals.pictures import each_picture
from simlog.logger.signals.tables import channel_table, simulation_times
from simlog.schemas.errors import UsageError
from simlog.schemas.exports import EXPORT_KEY

FORMATS = (".parquet", ".csv", ".mcap")
_MADE_BY = b"simlog.run"
_BATCH_ROWS = 2**18
_BATCH_PICTURES = 256

Batches = tuple[pa.Schema, Iterable[pa.RecordBatch]]


def export_run(
    run: Run | str | Path,
    out: str | Path,
    stream: str | None = None,
    rate: float | None = None,
    channels: Sequence[str] | None = None,
    force: bool = False,
    *,
    logs: str | Path = "logs",
) -> int:
    """Write a run as `.parquet`, `.csv` or `.mcap`, by `out`'s ending. Returns the number of rows.

    The file has `t_ns`, `episode` and the standard `channels` (all of them, unless given), at
    `rate` in Hz or else at the rows of the fastest stream. With `stream`, it has that stream as
    recorded. A file with other content is replaced only with `force`.
    """
    run, out = open_run(run, logs), Path(out)
    ending = out.suffix.lower()
    if ending not in FORMATS:
        raise UsageError(f"{out}: the format is not known.", f"End it in {', '.join(FORMATS)}.")
    if stream is not None and (rate is not None or channels is not None):
        raise UsageError(
            "a stream is exported as recorded, so it takes no rate or channels.",
            "Leave out --stream to get the standard channels at a rate.",
        )
    stream = None if stream is None else run.reader.stream_name(stream)
    table = channel_table(run.reader, channels, rate) if stream is None else None
    with output_file(out, force) as temporary:
        if ending == ".mcap":
            from simlog.logger.exporters.mcap_file import write_mcap

            write_mcap(run, temporary, stream=stream, channels=table)
        elif ending == ".csv":
            from simlog.logger.exporters.csv_file import write_csv

            schema, batches = _rows(run, stream, table)
            if stream is None:
                frames = temporary.with_name(f"{temporary.stem}_frames")
                write_csv(temporary, schema, batches, run.manifest.mapping.with_gravity, frames)
            else:
                write_csv(temporary, schema, batches)
        else:
            _write_parquet(temporary, run, stream, *_rows(run, stream, table))
    return run.reader.info(str(stream)).rows if table is None else len(table)


def _import_hints(run: Run, stream: str | None, columns: Sequence[str]) -> str:
    """Whether the run is simulated, and the mapping of the exported table."""
    mapping = run.manifest.mapping
    time: dict[str, object] | None = {"from": "t_ns"}
    channels: dict[str, object] = {
        name: {"from": name, "gravity": name in mapping.with_gravity}
        for name in columns[2:]
        if name != "frame"
    }
    if stream is not None:
        own, prefix = mapping.time_of(stream), f"{stream}:"
        time = own.model_dump(include={"source", "unit", "rate_hz"}) if own else None
        mounted = {name for sensor in mapping.sensors.values() for name in sensor.channels}
        channels = {
            name: entry.model_dump(exclude_defaults=True)
            | {"source": str(entry.source).removeprefix(prefix)}
            | {"others": [other.removeprefix(prefix) for other in entry.others]}
            for name, entry in mapping.channels.items()
            if entry and str(entry.source).startswith(prefix) and name not in mounted
        }
    exported = {"time": time, "channels": channels}
    return json.dumps({"simulated": run.manifest.simulated, "mapping": exported})


def _rows(run: Run, stream: str | None, table: pa.Table | None) -> Batches:
    if table is None:
        return _stream_batches(run, str(stream))
    if "frame" in table.column_names:
        return _with_pictures(run, table)
    return table.schema, table.to_batches(_BATCH_ROWS)


def _stream_batches(run: Run, stream: str) -> Batches:
    schema, times = run.reader.schema(stream), simulation_times(run.reader, stream)
    if times is None:
        return schema, run.reader.batches(stream)

    def batches() -> Iterator[pa.RecordBatch]:
        done = 0
        for batch in run.reader.batches(stream):
            yield batch.append_column(SIM, times.slice(done, len(batch)))
            done += len(batch)

    return schema.append(pa.field(SIM, pa.int64())), batches()


def _with_pictures(run: Run, table: pa.Table) -> Batches:
    """`frame` holds each picture in the first row that shows it, and is null in the others."""
    place = table.schema.get_field_index("frame")
    field = table.schema.field(place).with_type(pa.binary())
    shown = to_numpy(table["frame"].fill_null(-1))
    is_first = np.zeros(len(table), np.bool_)
    is_first[np.unique(shown, return_index=True)[1]] = True
    is_first &= shown >= 0

    def batches() -> Iterator[pa.RecordBatch]:
        pictures = each_picture(run.reader, shown[is_first])
        cuts = np.flatnonzero(is_first)[_BATCH_PICTURES::_BATCH_PICTURES]
        for start, end in pairwise([0, *cuts, len(table)]):
            images = [next(pictures) if first else None for first in is_first[start:end].tolist()]
            column = pa.array(images, pa.binary())
            yield from table[start:end].set_column(place, field, column).to_batches(_BATCH_ROWS)

    return table.schema.set(place, field), batches()


def _write_parquet(
    path: Path, run: Run, stream: str | None, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> None:
    schema = schema.with_metadata(
        {_MADE_BY: run.id, EXPORT_KEY: _import_hints(run, stream, schema.names)}
    )
    text = [field.name for field in schema if pa.types.is_string(field.type)]
    with (
        pa.OSFile(str(path), "wb") as file,
        pq.ParquetWriter(file, schema, use_dictionary=text) as writer,
    ):
        for batch in batches:
            writer.write_batch(batch)
