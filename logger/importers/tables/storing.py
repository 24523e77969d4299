"""Writing a table's rows as a stream, and noting what could not be stored as it was."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from simlog.logger.importers.drafts.names import time_columns
from simlog.logger.importers.tables.columns import EMPTY
from simlog.logger.importers.tables.conversion import ROW_TEXT, Converter
from simlog.logger.importers.tables.delimited import DelimitedFile
from simlog.logger.importers.tables.detection import NoTableError
from simlog.logger.importers.tables.dialect import Dialect
from simlog.logger.importers.tables.known import Columns
from simlog.logger.importers.tables.laps import DERIVED_LAP, beacon_times
from simlog.logger.importers.tables.layout import Row
from simlog.logger.importers.tables.workbook import sheets_as_text
from simlog.logger.runs.staged import StagedRun
from simlog.schemas.errors import SimlogError
from simlog.schemas.export_header import ExportHeader
from simlog.schemas.exports import EXPORT_KEY
from simlog.schemas.headers import name_key, split_header, stated_unit, text_column, unique_names
from simlog.schemas.progress import quiet
from simlog.schemas.run import Losses, RunManifest, StreamInfo
from simlog.schemas.tags import TagValue, clean_tags

Progress = Callable[[float], None]

_TITLE_TAGS = {"venue": "track", "track": "track", "track name": "track", "vehicle": "car"}
_BATCH_BYTES = 8 * 2**20
_SAMPLE_ROWS = 2000
_MAX_LISTED = 5  # Columns that the notes name
_MAX_QUOTED, _MAX_CUT_ROW = 40, 10_000  # Characters


@dataclass
class StoredTables:
    columns: Columns
    remarks: list[str] = field(default_factory=list)
    """The lines above the header, and the comments among the rows."""
    export: ExportHeader | None = None
    """From the metadata of a Parquet file that `simlog export` wrote."""


def store_sheets(path: Path, default_name: str, staged: StagedRun) -> StoredTables:
    """Each sheet with a table is a stream of its name. A single one gets `default_name`."""
    tables, skipped = {}, []
    for name, text in sheets_as_text(path, staged.scratch):
        try:
            tables[name] = DelimitedFile(text, Dialect("\t"))
        except NoTableError:
            skipped.append(name)
    # Beside a table with a header, figures without one are a cover sheet or a summary.
    named = {name: table for name, table in tables.items() if table.layout.named} or tables
    if not named:
        raise SimlogError("no sheet holds a table of numbers.", "Is it the right workbook?")
    skipped += [name for name in tables if name not in named]
    if skipped:
        staged.manifest.notes.append(f"Sheets without a table are left out: {', '.join(skipped)}.")
    streams = named if len(named) > 1 else dict.fromkeys([default_name], *named.values())
    stored = [store_text(table, name, staged, quiet) for name, table in streams.items()]
    columns = {name: names for sheet in stored for name, names in sheet.columns.items()}
    return StoredTables(columns, stored[0].remarks)


def store_text(
    table: DelimitedFile, stream: str, staged: StagedRun, progress: Progress
) -> StoredTables:
    stored = _write(table, stream, staged, progress)
    while (revised := table.converter.revised()) is not None:
        staged.discard(stream)
        table.converter = revised
        stored = _write(table, stream, staged, progress)
    info, manifest = staged.declare(stream), staged.manifest
    if info.rows == table.long_rows:
        raise SimlogError("the table has no whole row of data.", "Export it again.")
    info.units = {
        name: stated
        for column, unit in zip(table.converter.columns, table.layout.units, strict=True)
        for name in column.kind.outputs(column.name)
        if (stated := column.unit or unit)
    }
    note_faults(table, info, manifest)
    if not table.layout.named:
        manifest.notes.append("The table has no header, so its columns are column_1 and so on.")
    manifest.tags |= _title_tags(table.layout.title)
    return StoredTables(
        {stream: stored}, [*table.layout.title_lines, *table.converter.skipped_text]
    )


def _write(table: DelimitedFile, stream: str, staged: StagedRun, progress: Progress) -> list[str]:
    staged.declare(stream, StreamInfo())
    unused = [c.name for c in table.converter.columns if c.kind == EMPTY and not c.header]
    stored: list[str] = []
    title = table.layout.title_lines
    for frame in table.frames(progress):
        rows = _with_laps(frame.drop(unused) if unused else frame, title).to_arrow()
        if pa.large_string() in rows.schema.types:
            rows = rows.cast(pa.schema(map(_small_string_field, rows.schema)))
        staged.write(stream, rows)
        stored = rows.column_names
    return stored


def _with_laps(frame: pl.DataFrame, title: Sequence[str]) -> pl.DataFrame:
    """Adds lap numbers from a title's beacon markers. RaceChrono leaves its own empty on the way
    out and in, where they would be held, so there they are added with 0."""
    if not title or DERIVED_LAP in frame.columns:
        return frame
    numeric = {name_key(split_header(c.name)[0]): c for c in frame if c.dtype == pl.Float64}
    if "time" in numeric and (beacons := beacon_times(title)):
        laps = pl.Series(beacons).search_sorted(numeric["time"], side="right").cast(pl.Float64)
        return frame.with_columns(laps.set(numeric["time"].is_null(), None).alias(DERIVED_LAP))
    own = numeric.get("lapnumber", numeric.get("lap#"))
    if own is not None and any("RaceChrono" in line for line in title):
        return frame.with_columns(own.fill_null(0).alias(DERIVED_LAP))
    return frame


def _small_string_field(column: pa.Field) -> pa.Field:
    return column.with_type(pa.string()) if pa.types.is_large_string(column.type) else column


def _note_cells(converter: Converter, info: StreamInfo, manifest: RunManifest) -> None:
    if bad := [column for column in converter.columns if column.invalid]:
        info.details["bad_cells"] = {column.name: column.invalid for column in bad}
        listed, others = bad[:_MAX_LISTED], bad[_MAX_LISTED:]
        some = "; ".join(f'{c.invalid:,} in "{c.name}", like "{c.example}"' for c in listed)
        more = f"; and more in {len(others)} other columns" if others else ""
        manifest.notes.append(
            f"Cells that hold no value are stored as null: {some}{more}. "
            f'Their text is in columns like "{text_column(bad[0].name)}".'
        )
    for column in [c for c in converter.columns if c.kind.reader == "mixed"][:_MAX_LISTED]:
        manifest.notes.append(
            f'"{column.name}" has both decimal points and decimal commas. '
            "Each of its cells can be read in only one way."
        )
    if changed := [name for name, clock in converter.summer_time.items() if clock.changes]:
        manifest.notes.append(
            f'"{changed[0]}" steps by an hour, as at a change to or from summer time. '
            "The step is taken out."
        )
    empty = {column.name: column.kind == EMPTY for column in converter.columns}
    if (times := time_columns(empty)) and empty[times[0]]:
        manifest.notes.append(f'"{times[0]}" is empty, so it gives the rows no time.')
    info.ambiguous = {
        c.name: c.kind.ambiguity(c.name) for c in converter.columns if c.kind.ambiguous
    }
    manifest.notes += list(info.ambiguous.values())[:_MAX_LISTED]
    if repeats := [c.name for c in converter.columns if "#" in c.name and "#" not in c.header]:
        manifest.notes.append(f'{len(repeats)} repeated names are numbered, like "{repeats[0]}".')


def note_faults(table: DelimitedFile, info: StreamInfo, manifest: RunManifest) -> None:
    """Count in the run whatever was not stored as the file has it."""
    notes, converter = manifest.notes, table.converter
    _note_cells(converter, info, manifest)
    if converter.skipped:
        info.details["skipped_lines"] = converter.skipped
        info.details["skipped_text"] = list(converter.skipped_text)
        notes.append(
            f"Lines that are no data, such as comments, are left out: {converter.skipped:,}, "
            f'like "{next(iter(converter.skipped_text))[:_MAX_QUOTED]}".'
        )
    if table.short_rows:
        info.details["short_rows"] = table.short_rows
        notes.append(f"Rows with too few fields are filled up with null: {table.short_rows:,}.")
    if table.long_rows:
        notes.append(
            f"Rows with more fields than the header give no values: {table.long_rows:,} of "
            f'{info.rows:,}. Their text is in the column "{ROW_TEXT}". If a column was added '
            "while logging, save those rows as a file with a header of their own."
        )
    if table.truncated:
        manifest.status = "truncated"
        notes.append("The file is cut short. Its whole rows are kept.")
        if table.cut_row:
            info.details["cut_row"] = table.cut_row[:_MAX_CUT_ROW]
    losses = {"too many fields": table.long_rows, "cut": int(table.truncated)}
    if causes := {cause: count for cause, count in losses.items() if count}:
        info.losses = Losses(causes=causes)


def _title_tags(title: Sequence[Row]) -> dict[str, TagValue]:
    """The track and the car. The rest of a title block may name people, and is not kept."""
    rows = (row if any(row[1:]) else row[0].split(":", 1) for row in title)
    pairs = ((row[0].lower().strip("#: "), row[1].strip()) for row in rows if len(row) > 1)
    return clean_tags({_TITLE_TAGS[key]: v for key, v in pairs if key in _TITLE_TAGS and v})


def store_parquet(path: Path, stream: str, staged: StagedRun, progress: Progress) -> StoredTables:
    try:
        with pa.OSFile(str(path)) as source:
            file = pq.ParquetFile(
                source, pre_buffer=False, buffer_size=2**20, page_checksum_verification=True
            )
            schema = file.schema_arrow
            if not file.metadata.num_rows or not schema.names:
                raise SimlogError("the table has no rows.", "Export it again.")
            names, converter = _copy(file, stream, staged, progress, [])
            unread = [column for column in converter.columns if column.invalid]
            if not all(column.keeps_text for column in unread):
                staged.discard(stream)
                names, converter = _copy(file, stream, staged, progress, [c.name for c in unread])
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise SimlogError(f"not readable as Parquet: {cause}.", "Copy or write it again.") from None
    stated = {f.name: (f.metadata or {}).get(b"unit", b"").decode(errors="replace") for f in schema}
    units = {n: stated_unit(stated.get(n)) or split_header(n)[1] for n in names}
    info = staged.declare(stream)
    info.units = {name: unit for name, unit in units.items() if unit}
    _note_cells(converter, info, staged.manifest)
    export = None
    with suppress(KeyError, ValueError):
        export = ExportHeader.model_validate_json((schema.metadata or {})[EXPORT_KEY])
    return StoredTables({stream: names}, export=export)


def _copy(
    file: pq.ParquetFile, stream: str, staged: StagedRun, progress: Progress, keep_text: list[str]
) -> tuple[list[str], Converter]:
    """Returns the stored columns, and the converter of those that hold times."""
    info, total = staged.declare(stream, StreamInfo()), file.metadata.num_rows
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    row_bytes = max(8 * len(file.schema_arrow), sum(g.total_byte_size for g in groups) // total)
    for batch in file.iter_batches(max(1, _BATCH_BYTES // row_bytes)):
        batch.validate(full=True)  # Polars trusts text to be UTF-8.
        rows = _flattened(pa.Table.from_batches([batch]))
        if not info.rows:
            converter = _time_converter(rows, keep_text)
        rows = _with_times(rows, converter, first=not info.rows)
        staged.write(stream, rows)
        progress(info.rows / total)
    if info.rows != total:
        raise ValueError(f"it lists {total:,} rows and holds {info.rows:,}")
    return list(rows.column_names), converter


def _flattened(table: pa.Table) -> pa.Table:
    """Nested fields become dotted columns, and a time of day a duration."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    arrays = [
        column.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
        if pa.types.is_time(column.type)
        else column
        for column in table.columns
    ]
    return pa.table(arrays, unique_names(table.column_names))


def _time_converter(first: pa.Table, keep_text: list[str]) -> Converter:
    """Parquet made from a CSV file often keeps its dates and clock times as text."""
    names = [f.name for f in first.schema if f.type in (pa.string(), pa.large_string())]
    members = []
    if names:
        inferred = Converter.infer(pl.DataFrame(first.select(names)[:_SAMPLE_ROWS]), names, "", {})
        timed = ("hours", "minutes", "day_first", "month_first")
        members = [column for column in inferred.columns if column.kind.reader in timed]
    for column in members:
        column.keeps_text = column.name in keep_text
    return Converter(members, "", "", keep_all_rows=True)


def _with_times(rows: pa.Table, converter: Converter, first: bool) -> pa.Table:
    for at, column in enumerate(rows.schema):
        if pa.types.is_timestamp(column.type) and column.type.tz is None:
            steady = converter.summer_time[column.name](pl.Series(rows[at]))
            rows = rows.set_column(at, column, steady.to_arrow().cast(column.type))
    if not (names := [column.name for column in converter.columns]):
        return rows
    converted = converter.convert(pl.DataFrame(rows.select(names)), first, last=False).to_arrow()
    return pa.table({name: t[name] for t in (rows, converted) for name in t.column_names})
