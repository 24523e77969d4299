"""Writing a table's rows as a stream, and noting what could not be stored as it was."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from simlog.logger.importers.tables.columns import EMPTY
from simlog.logger.importers.tables.conversion import Converter
from simlog.logger.importers.tables.delimited import DelimitedFile, NoTableError
from simlog.logger.importers.tables.dialect import Dialect
from simlog.logger.importers.tables.layout import Row
from simlog.logger.importers.tables.names import time_columns
from simlog.logger.importers.tables.workbook import sheets_as_text
from simlog.logger.runs.staged import StagedRun
from simlog.schemas.errors import SimlogError
from simlog.schemas.exports import EXPORT_KEY
from simlog.schemas.headers import split_header, stated_unit, unique_names
from simlog.schemas.progress import quiet
from simlog.schemas.run import Losses, RunManifest, StreamInfo
from simlog.schemas.tags import TagValue, clean_tags

Progress = Callable[[float], None]

_TITLE_TAGS = {"venue": "track", "vehicle": "car"}
_BATCH_BYTES = 8 * 2**20
_SAMPLE_ROWS = 2000
_MAX_LISTED = 5  # Columns that the notes name


def store_sheets(path: Path, default_name: str, staged: StagedRun) -> dict[str, list[str]]:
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
    return {name: store_text(table, name, staged, quiet) for name, table in streams.items()}


def store_text(
    table: DelimitedFile, stream: str, staged: StagedRun, progress: Progress
) -> list[str]:
    """Returns the names of the stored columns."""
    stored = _write(table, stream, staged, progress)
    if (revised := table.converter.revised()) is not None:
        staged.discard(stream)
        table.converter = revised
        stored = _write(table, stream, staged, progress)
    info, manifest = staged.declare(stream), staged.manifest
    if not info.rows:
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
    return stored


def _write(table: DelimitedFile, stream: str, staged: StagedRun, progress: Progress) -> list[str]:
    staged.declare(stream, StreamInfo())
    unused = [c.name for c in table.converter.columns if c.kind == EMPTY and not c.header]
    stored: list[str] = []
    for frame in table.frames(progress):
        rows = frame.drop(unused).to_arrow()
        staged.write(stream, rows.cast(pa.schema(map(_small_string_field, rows.schema))))
        stored = rows.column_names
    return stored


def _small_string_field(field: pa.Field) -> pa.Field:
    return field.with_type(pa.string()) if pa.types.is_large_string(field.type) else field


def _note_cells(converter: Converter, info: StreamInfo, manifest: RunManifest) -> None:
    if bad := [column for column in converter.columns if column.invalid]:
        info.details["bad_cells"] = {column.name: column.invalid for column in bad}
        listed, others = bad[:_MAX_LISTED], bad[_MAX_LISTED:]
        some = "; ".join(f'{c.invalid:,} in "{c.name}", like "{c.example}"' for c in listed)
        more = f"; and more in {len(others)} other columns" if others else ""
        manifest.notes.append(f"Cells that hold no value are stored as null: {some}{more}.")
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
        notes.append(
            f"Lines that are no data, such as comments, are left out: {converter.skipped:,}."
        )
    if table.short_rows:
        info.details["short_rows"] = table.short_rows
        notes.append(f"Rows with too few fields are filled up with null: {table.short_rows:,}.")
    if table.long_rows:
        notes.append(f"Rows with more fields than the header are left out: {table.long_rows:,}.")
    if table.truncated:
        manifest.status = "truncated"
        notes.append("The file is cut short. Its whole rows are kept.")
    losses = {"too many fields": table.long_rows, "cut": int(table.truncated)}
    if causes := {cause: count for cause, count in losses.items() if count}:
        info.losses = Losses(causes=causes)


def _title_tags(title: Sequence[Row]) -> dict[str, TagValue]:
    """The track and the car. The rest of a title block may name people, and is not kept."""
    pairs = ((row[0].lower().strip("#: "), row[1]) for row in title if len(row) > 1)
    return clean_tags({_TITLE_TAGS[key]: v for key, v in pairs if key in _TITLE_TAGS and v})


def store_parquet(
    path: Path, stream: str, staged: StagedRun, progress: Progress
) -> tuple[list[str], dict[str, Any] | None]:
    """Returns the stored columns, and the metadata of a file that `simlog export` wrote."""
    try:
        with pa.OSFile(str(path)) as source:
            file = pq.ParquetFile(
                source, pre_buffer=False, buffer_size=2**20, page_checksum_verification=True
            )
            schema, total = file.schema_arrow, file.metadata.num_rows
            if not total or not schema.names:
                raise SimlogError("the table has no rows.", "Export it again.")
            info = staged.declare(stream, StreamInfo())
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            row_bytes = max(8 * len(schema), sum(g.total_byte_size for g in groups) // total)
            for batch in file.iter_batches(max(1, _BATCH_BYTES // row_bytes)):
                batch.validate(full=True)  # Polars trusts text to be UTF-8.
                rows = _flattened(pa.Table.from_batches([batch]))
                if not info.rows:
                    converter = _time_converter(rows)
                if converter is not None:
                    rows = _converted(rows, converter)
                staged.write(stream, rows)
                progress(info.rows / total)
            if info.rows != total:
                raise ValueError(f"it lists {total:,} rows and holds {info.rows:,}")
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise SimlogError(f"not readable as Parquet: {cause}.", "Copy or write it again.") from None
    stated = {f.name: (f.metadata or {}).get(b"unit", b"").decode(errors="replace") for f in schema}
    units = {n: stated_unit(stated.get(n)) or split_header(n)[1] for n in rows.column_names}
    info.units = {name: unit for name, unit in units.items() if unit}
    if converter is not None:
        _note_cells(converter, info, staged.manifest)
    export = None
    with suppress(KeyError, ValueError):
        export = json.loads((schema.metadata or {})[EXPORT_KEY])
    return list(rows.column_names), export if isinstance(export, dict) else None


def _flattened(table: pa.Table) -> pa.Table:
    """Nested fields become dotted columns, and a time of day a duration."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    arrays = [
        column.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
        if pa.types.is_time(column.type)
        else column
        for column in table.columns
    ]
    return pa.table(arrays, unique_names(table.column_names))


def _time_converter(first: pa.Table) -> Converter | None:
    """Parquet made from a CSV file often keeps its dates and clock times as text."""
    names = [f.name for f in first.schema if f.type in (pa.string(), pa.large_string())]
    if not names:
        return None
    inferred = Converter.infer(pl.DataFrame(first.select(names)[:_SAMPLE_ROWS]), names, "", {})
    timed = ("hours", "minutes", "day_first", "month_first")
    members = [column for column in inferred.columns if column.kind.reader in timed]
    return Converter(members, None, "", keep_all_rows=True) if members else None


def _converted(rows: pa.Table, converter: Converter) -> pa.Table:
    names = [column.name for column in converter.columns]
    converted = converter.convert(pl.DataFrame(rows.select(names)), last=False).to_arrow()
    return pa.table({name: t[name] for t in (rows, converted) for name in t.column_names})
