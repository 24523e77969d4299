"""Writing a run's standard channels, or one of its streams, to a file for other tools."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from simlog.logger.signals.clocks import SIM
from simlog.logger.signals.tables import channel_table, simulation_times
from simlog.logger.store.atomic import disk_errors, replacing
from simlog.logger.store.logs import open_run
from simlog.logger.store.run import Run
from simlog.schemas.errors import SimlogError, UsageError

FORMATS = (".parquet", ".csv", ".mcap")
EXPORT_KEY = b"simlog.export"
"""In a Parquet export's metadata: what importing it again needs, as JSON."""
_MADE_BY = b"simlog.run"
_FORMULA = r"^([=+\-@\t\r])"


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
    """Write the format of `out`'s ending, and return the number of rows.

    An earlier export is replaced. Any other file is replaced only with `force`.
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
    if out.exists() and not (force or _is_export(out)):
        raise SimlogError(
            f"{out} exists, and is not an earlier export.", "Choose another name, or add --force."
        )
    table = None
    if stream is None:
        table = channel_table(run.reader, channels, rate)
        rows, schema, batches = len(table), table.schema, table.to_batches(2**20)
    else:
        stream = run.reader.stream_name(stream)
        rows = run.reader.info(stream).rows
        schema, batches = _stream_batches(run, stream)
    with disk_errors(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out) as temporary:
            if ending == ".mcap":
                from simlog.logger.files.mcap_export import write_mcap

                write_mcap(run, temporary, stream=stream, channels=table)
            elif ending == ".csv":
                _write_csv(temporary, schema, batches)
            else:
                about = {_MADE_BY: run.id, EXPORT_KEY: _about(run, stream, schema.names)}
                _write_parquet(temporary, schema.with_metadata(about), batches)
    return int(rows)


def _about(run: Run, stream: str | None, columns: Sequence[str]) -> str:
    """Whether the run is simulated, and the mapping of the exported table."""
    mapping = run.manifest.mapping
    entries = {name: entry for name, entry in mapping.channels.items() if entry}
    time: dict[str, object] | None = {"from": "t_ns"}
    channels: dict[str, object] = {
        name: {"from": name, "gravity": name in entries and entries[name].gravity}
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
            for name, entry in entries.items()
            if str(entry.source).startswith(prefix) and name not in mounted
        }
    exported = {"time": time, "channels": channels}
    return json.dumps({"simulated": run.manifest.simulated, "mapping": exported})


def _is_export(path: Path) -> bool:
    with suppress(OSError, pa.ArrowException), path.open("rb") as file:
        start = file.read(65536)
        if start.startswith(b"PAR1"):
            return _MADE_BY in (pq.read_schema(file).metadata or {})
        if start.startswith(b"\x89MCAP"):
            return b"simlog" in start[:128]
        return not start or bool(re.match(rb"t_ns,episode,|[^\n]*t_(receive|sim)_ns", start))
    return False


def _stream_batches(run: Run, stream: str) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    schema, times = run.reader.schema(stream), simulation_times(run.reader, stream)

    def batches() -> Iterator[pa.RecordBatch]:
        done = 0
        for batch in run.reader.batches(stream):
            yield (
                batch if times is None else batch.append_column(SIM, times.slice(done, len(batch)))
            )
            done += len(batch)

    return schema if times is None else schema.append(pa.field(SIM, pa.int64())), batches()


def _write_parquet(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with pa.OSFile(str(path), "wb") as file, pq.ParquetWriter(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _write_csv(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Lists are JSON and bytes are base64. Text that a spreadsheet would run gets a quote mark."""
    import polars as pl

    def cells(name: str, column: pa.Array) -> pl.Series:
        if pa.types.is_nested(column.type):
            values = column.to_pylist()
            texts = [None if v is None else json.dumps(v, default=_as_text) for v in values]
            column = pa.array(texts, pa.string())
        series = pl.Series(re.sub(_FORMULA, r"'\1", name), column)
        if series.dtype == pl.Binary:
            series = series.bin.encode("base64")
        if series.dtype == pl.Duration:
            return series.dt.total_nanoseconds()
        return series.str.replace(_FORMULA, "'$1") if series.dtype == pl.String else series

    def frame(batch: pa.RecordBatch) -> pl.DataFrame:
        return pl.DataFrame([cells(*pair) for pair in zip(schema.names, batch, strict=True)])

    with path.open("wb") as file:
        frame(pa.RecordBatch.from_pylist([], schema)).write_csv(file)
        for batch in batches:
            frame(batch).write_csv(file, include_header=False)


def _as_text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
