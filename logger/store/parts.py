"""Sealed Parquet: one file for each part of each stream."""

import re
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Protocol, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from simlog.schemas.errors import SimlogError
from simlog.schemas.run import RunManifest, StreamInfo

Rows: TypeAlias = pa.RecordBatch | pa.Table

MAX_NAME = 1000
_ROW_GROUP_BYTES = {"table": 32 * 2**20, "frames": 2**20}


def declare(manifest: RunManifest, name: str, info: StreamInfo | None = None) -> StreamInfo:
    """Add a stream to a manifest, unless it is there. Its folder is safe on every system."""
    if name not in manifest.streams:
        if not isinstance(name, str) or len(name) > MAX_NAME:
            raise SimlogError(
                f"{name!r:.60} cannot name a stream.", f"Give text of up to {MAX_NAME} characters."
            )
        readable = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:40]
        folder = f"{readable or 'stream'}-{xxhash.xxh3_64_hexdigest(name.encode())[:10]}"
        manifest.streams[name] = info = info or StreamInfo()
        info.folder, info.parts, info.footers, info.rows = folder, [], {}, 0
    return manifest.streams[name]


class HasFolder(Protocol):
    folder: str


def part_name(info: HasFolder, part: int) -> str:
    """Its path from the run's folder."""
    return f"streams/{info.folder}/{part:06d}.parquet"


def part_path(run_folder: Path, info: HasFolder, part: int) -> Path:
    return run_folder / part_name(info, part)


def conform(name: str, rows: Rows, schemas: dict[str, pa.Schema]) -> pa.Table:
    """Rows in their stream's schema, which the first rows set and `schemas` remembers."""
    table = rows if isinstance(rows, pa.Table) else pa.Table.from_batches([rows])
    if name not in schemas:
        if len(set(table.column_names)) < table.num_columns:
            raise SimlogError(f'stream "{name}" repeats a column name.', "Rename one of them.")
        schemas[name] = pa.schema(
            field.with_type(_stored_type(field.type)) for field in table.schema
        )
    schema = schemas[name]
    if table.schema.equals(schema):
        return table
    remedy = "A stream keeps the columns and types of its first rows. Use another stream."
    if changed := set(table.column_names) ^ set(schema.names):
        raise SimlogError(f'stream "{name}" changed its columns: {sorted(changed)}.', remedy)
    try:
        return table.select(schema.names).cast(schema)
    except (pa.ArrowException, ValueError) as error:
        raise SimlogError(f'stream "{name}" changed a column\'s type: {error}.', remedy) from None


def check_storable(schema: pa.Schema) -> None:
    """Raise a ValueError for columns that Parquet cannot hold, before they reach a journal."""
    if len(set(schema.names)) < len(schema):
        raise ValueError("a column name is repeated")
    for field in schema:
        try:
            _try_type(field.type)
        except (pa.ArrowException, OSError):
            raise ValueError(f'Parquet cannot hold "{field.name}", of {field.type}') from None


@lru_cache(maxsize=1024)
def _try_type(kind: pa.DataType) -> None:
    empty = pa.Table.from_batches([], pa.schema([("column", kind)]))
    pq.write_table(empty, pa.MockOutputStream())


def _stored_type(given: pa.DataType) -> pa.DataType:
    """Dictionaries and views, as Polars makes them, are stored plainly."""
    if pa.types.is_dictionary(given):
        return _stored_type(given.value_type)
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(given, given)


def write_part(path: Path, table: pa.Table, kind: str, quick: bool = False) -> int:
    """Returns its `footer_sum`. `quick` halves the time for floats, for up to 50% more space."""
    floats = [f.name for f in table.schema if quick and f.type in (pa.float32(), pa.float64())]
    row_bytes = max(1, table.nbytes // max(1, table.num_rows))
    plain = [f.name for f in table.schema if pa.types.is_primitive(f.type)]
    text = [f.name for f in table.schema if pa.types.is_string(f.type)]
    with pa.BufferedOutputStream(pa.OSFile(str(path), "wb"), 2**18) as file:
        pq.write_table(
            table,
            file,
            row_group_size=max(1, _ROW_GROUP_BYTES[kind] // row_bytes),
            compression="none" if kind == "frames" else "lz4" if quick else "zstd",
            use_byte_stream_split=floats,
            use_dictionary=text,
            write_statistics=[name for name in plain if name.endswith("_ns")],
            write_page_checksum=True,
        )
    with pa.OSFile(str(path)) as file:
        return footer_sum(file)


def footer_sum(file: pa.NativeFile) -> int:
    """The checksum of a Parquet file's footer. Its length is stored before the last four bytes."""
    size = file.size()
    length = min(size, 8 + int.from_bytes(file.read_at(4, max(0, size - 8)), "little"))
    return zlib.crc32(file.read_at(length, size - length))
