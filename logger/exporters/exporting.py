"""Writing a run's channels, or one of its streams, to a file for other tools."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from simlog.logger.arrays import from_numpy, to_numpy
from simlog.logger.exporters.parquet_file import write_parquet
from simlog.logger.exporters.run_state import (
    channel_flags,
    export_header,
    header_cells,
    stream_flags,
)
from simlog.logger.exporters.staging import StagedTables, staged
from simlog.logger.fs.outputs import output_file, output_files
from simlog.logger.runs.catalog import open_run
from simlog.logger.runs.run import Run
from simlog.logger.runs.selecting import Runs, Where, open_runs
from simlog.logger.signals.clocks import SIM
from simlog.logger.signals.fields import Ints
from simlog.logger.signals.pictures import each_picture
from simlog.logger.signals.tables import channel_tables, simulation_times, with_named
from simlog.logger.signals.timeline import Timeline
from simlog.schemas import exports
from simlog.schemas.errors import NoMatchError, SimlogError, UsageError, suggest
from simlog.schemas.names import name_key
from simlog.schemas.progress import Notify, Progress, WarningText, quiet

if TYPE_CHECKING:
    from simlog.logger.analysis.choosing import Choices

FORMATS = (".parquet", ".csv", ".mcap", ".mat")
_MADE_BY = b"simlog.run"
_BATCH_ROWS = 2**18
_BATCH_PICTURES = 256

_NOT_IN_FILE_NAME = re.compile(r'[<>:"/\\|?*]|^\.|^(?=(?i:con|prn|aux|nul|com\d|lpt\d)$)')
_MAX_STEM_BYTES = 140

Batches = tuple[pa.Schema, Iterable[pa.RecordBatch]]


@dataclass(frozen=True)
class ExportedFile:
    run: str
    """The run's id."""
    name: str
    path: Path
    rows: int


@dataclass(frozen=True)
class _Content:
    """What to export of a run."""

    stream: str | None
    rate: float | None
    channels: Sequence[str] | None
    laps: "Choices"
    maneuvers: "Choices"

    def __post_init__(self) -> None:
        chosen = self.rate is not None or self.channels is not None or not self.whole
        if self.stream is not None and chosen:
            raise UsageError(
                "a stream is exported as recorded, so it takes no rate or channels, laps or "
                "maneuvers.",
                "Leave out --stream to get the standard channels.",
            )

    @property
    def whole(self) -> bool:
        return all(choice in ((), []) for choice in (self.laps, self.maneuvers))


def export_run(
    run: Run | str | Path,
    out: str | Path,
    stream: str | None = None,
    rate: float | None = None,
    channels: Sequence[str] | None = None,
    force: bool = False,
    *,
    logs: str | Path = "logs",
    laps: "Choices" = (),
    maneuvers: "Choices" = (),
    notify: Notify = quiet,
) -> int:
    """Write a run as `.parquet`, `.csv`, `.mcap` or `.mat`, by `out`'s ending. Returns its rows.

    The file has `t_ns`, `episode` and `channels` (all that it maps, unless given), at
    `rate` in Hz or else at the rows of the fastest stream, and only in `laps` and `maneuvers` if
    any are given. With `stream`, it has that stream as recorded. Both keep the units, and the
    run's tags, origin, state and marks. A file with other content is replaced only with `force`.
    """
    run, out = open_run(run, logs), Path(out)
    if out.suffix.lower() not in FORMATS:
        raise UsageError(f"{out}: the format is not known.", f"End it in {', '.join(FORMATS)}.")
    content = _Content(stream, rate, channels, laps, maneuvers)
    with output_file(out, force) as temporary:
        return _write(run, temporary, out.suffix.lower(), content, notify)


def export_runs(
    runs: Runs = (),
    *,
    out: str | Path,
    to: str,
    where: Where = None,
    logs: str | Path = "logs",
    stream: str | None = None,
    rate: float | None = None,
    channels: Sequence[str] | None = None,
    laps: "Choices" = (),
    maneuvers: "Choices" = (),
    force: bool = False,
    progress: Progress = quiet,
    notify: Notify = quiet,
) -> list[ExportedFile]:
    """Export the runs that `open_runs` gives into the folder `out`: all of them, or none.

    Each file has its run's name, and the ending `to`, like "csv". The rest is as in `export_run`.
    A run without the chosen laps or maneuvers is left out, and `notify` hears of it.
    """
    ending = f".{to.strip().lower().removeprefix('.')}"
    if ending not in FORMATS:
        raise UsageError(f'the format "{to}" is not known.', suggest(to, (f[1:] for f in FORMATS)))
    content, written = _Content(stream, rate, channels, laps, maneuvers), []
    opened, lacking = open_runs(runs, logs, where, notify), list[NoMatchError]()
    with output_files(Path(out), force) as staging:
        for run, stem in zip(opened, _file_stems(opened), strict=True):
            try:
                rows = _write(run, staging / f"{stem}{ending}", ending, content, notify)
            except NoMatchError as error:
                lacking.append(error)
                continue
            except SimlogError as error:
                problem = f"run {run.name} cannot be exported, so none was: {error.problem}"
                raise type(error)(problem, error.remedy) from None
            written.append(ExportedFile(run.id, run.name, Path(out, f"{stem}{ending}"), rows))
            progress("Exporting", len(written), len(opened))
        if not written:
            raise lacking[0]
    for absence in lacking:
        notify(WarningText(f"{absence.problem} It is left out."))
    return written


def _file_stems(runs: Sequence[Run]) -> list[str]:
    """Names that any system takes for a file. Runs that would share one get their ids too."""
    stems = [_NOT_IN_FILE_NAME.sub("_", run.name) for run in runs]
    stems = [stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore") for stem in stems]
    counts = Counter(map(name_key, stems))
    return [
        stem if counts[name_key(stem)] == 1 else f"{stem}_{run.id}"
        for run, stem in zip(runs, stems, strict=True)
    ]


def _write(run: Run, path: Path, ending: str, content: _Content, notify: Notify) -> int:
    if content.stream is not None:
        stream = run.reader.stream_name(content.stream)
        _write_file(path, ending, run, stream, None, content, notify)
        return run.reader.info(stream).rows
    names, widened = content.channels, copy(run)
    if names is not None:
        widened.reader, names = with_named(run.reader, names)
    tables = channel_tables(widened.reader, names, content.rate)
    with staged(tables if content.whole else _chosen(run, tables, content), path.parent) as rows:
        _write_file(path, ending, widened, None, rows, content, notify)
    return rows.rows


def _chosen(run: Run, tables: Iterable[pa.Table], content: _Content) -> Iterator[pa.Table]:
    from simlog.logger.analysis.choosing import chosen_spans

    spans = list(chosen_spans(run, content.laps, content.maneuvers))
    for table in tables:
        moments = Timeline(to_numpy(table["t_ns"]), to_numpy(table["episode"]))
        yield table.filter(moments.within(spans))


def _write_file(
    path: Path,
    ending: str,
    run: Run,
    stream: str | None,
    tables: StagedTables | None,
    content: _Content,
    notify: Notify,
) -> None:
    """The rows, and what a later import needs to know of their run."""
    if ending == ".mcap":
        from simlog.logger.exporters.mcap_file import write_mcap

        write_mcap(run, path, stream, tables and tables.whole(), content.rate, content.whole)
        return
    if tables is None:
        added = stream_flags(run.reader, str(stream))
        schema, batches = _with_columns(_stream_batches(run, str(stream)), added)
    else:
        schema, batches = _channel_batches(run, tables, content.rate, ending != ".parquet")
    header = export_header(run.manifest, stream, schema.names)
    header.rows = run.reader.info(str(stream)).rows if tables is None else tables.rows
    if ending == ".csv":
        from simlog.logger.exporters.csv_file import write_csv

        time = header.mapping.get("time", {})
        if any(f.name == time.get("source") and pa.types.is_duration(f.type) for f in schema):
            time["unit"] = "ns"  # In which CSV writes it.
        frames = path.with_name(f"{path.stem}_frames") if stream is None else None
        write_csv(path, schema, batches, header_cells(header, stream is not None), frames)
    elif ending == ".mat":
        from simlog.logger.exporters.mat_file import write_mat

        if tables is not None:
            header.units = {"t_ns": "ns", exports.SECONDS: "s"} | header.units
        write_mat(path, pa.Table.from_batches(batches, schema), header, run.name, notify)
    else:
        metadata = {_MADE_BY: run.id, exports.EXPORT_KEY: header.model_dump_json()}
        write_parquet(path, schema.with_metadata(metadata), batches)


def _with_columns(rows: Batches, added: dict[str, pa.Array]) -> Batches:
    schema, batches = rows

    def widened() -> Iterator[pa.RecordBatch]:
        done = 0
        for batch in batches:
            for name, column in added.items():
                batch = batch.append_column(name, column.slice(done, len(batch)))
            done += len(batch)
            yield batch

    return pa.schema([*schema, *((name, column.type) for name, column in added.items())]), widened()


def _channel_batches(
    run: Run, tables: StagedTables, rate: float | None, with_seconds: bool
) -> Batches:
    def pieces() -> Iterator[Batches]:
        start_ns = to_numpy(next(iter(tables))["t_ns"])[:1].copy()
        shown = ((table.schema, table.to_batches(_BATCH_ROWS)) for table in tables)
        rows = _with_pictures(run, tables) if "frame" in tables.schema.names else shown
        for table, own, added in zip(
            tables, rows, channel_flags(run.reader, tables, rate), strict=True
        ):
            if with_seconds:
                seconds = (to_numpy(table["t_ns"]) - start_ns) / 1e9
                added = {exports.SECONDS: from_numpy(seconds)} | added
            yield _with_columns(own, added)

    schema, first = next(remaining := pieces())
    return schema, chain(first, (batch for _, batches in remaining for batch in batches))


def _stream_batches(run: Run, stream: str) -> Batches:
    """What an earlier export said of the stream's run is left out, since it may have changed."""
    schema, times = run.reader.schema(stream), simulation_times(run.reader, stream)
    schema = pa.schema(field for field in schema if not field.name.startswith(exports.PREFIX))
    rows = schema, run.reader.batches(stream, schema.names)
    return _with_columns(rows, {} if times is None else {SIM: times})


def _with_pictures(run: Run, tables: StagedTables) -> Iterator[Batches]:
    """`frame` holds each picture in the first row that shows it, and is null in the others."""
    place = tables.schema.get_field_index("frame")
    field = tables.schema.field(place).with_type(pa.binary())
    firsts, wanted = [], np.zeros(0, np.int64)
    for table in tables:
        shown = to_numpy(table["frame"].fill_null(-1))
        numbers, rows = np.unique(shown, return_index=True)
        firsts.append(np.sort(rows[(numbers >= 0) & ~np.isin(numbers, wanted)]))
        wanted = np.append(wanted, shown[firsts[-1]])
    pictures = each_picture(run.reader, wanted)

    def batches(table: pa.Table, rows: Ints) -> Iterator[pa.RecordBatch]:
        is_first = np.zeros(len(table), np.bool_)
        is_first[rows] = True
        for start, end in pairwise([0, *rows[_BATCH_PICTURES::_BATCH_PICTURES], len(table)]):
            images = [next(pictures) if first else None for first in is_first[start:end].tolist()]
            column = pa.array(images, pa.binary())
            yield from table[start:end].set_column(place, field, column).to_batches(_BATCH_ROWS)

    for table, rows in zip(tables, firsts, strict=True):
        yield tables.schema.set(place, field), batches(table, rows)
