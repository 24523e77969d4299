"""Tables that are gone through more than once, although they may not fit in memory together."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa


@dataclass
class StagedTables:
    """At least one table, all of one schema. A file's header must tell of all of their rows."""

    schema: pa.Schema
    rows: int
    source: pa.Table | pa.ipc.RecordBatchFileReader

    def __iter__(self) -> Iterator[pa.Table]:
        if isinstance(self.source, pa.Table):
            yield self.source
            return
        for number in range(self.source.num_record_batches):
            yield pa.Table.from_batches([self.source.get_batch(number)])

    def whole(self) -> pa.Table:
        return pa.concat_tables(self).combine_chunks()


@contextmanager
def staged(tables: Iterable[pa.Table], folder: Path) -> Iterator[StagedTables]:
    """A single table stays in memory. More go to a file in `folder` that has no name."""
    tables = iter(tables)
    first = next(tables)
    filled = filter(len, chain([first], tables))
    if len(opening := list(islice(filled, 2))) < 2:
        only = opening[0] if opening else first
        yield StagedTables(only.schema, len(only), only)
        return
    schema, rows = first.schema, 0
    with tempfile.TemporaryFile(dir=folder) as file:
        with pa.ipc.new_file(file, schema) as writer:
            for table in chain((opening.pop(0) for _ in range(2)), filled):
                writer.write_table(table)
                rows += len(table)
        yield StagedTables(schema, rows, pa.ipc.open_file(file))
