"""Reads a `.db3` file without ever writing to it or beside it."""

import shutil
import sqlite3
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from simlog.logger.importers.bags.blocks import (
    BLOCK_BYTES,
    DEFINITION_FORMS,
    MAX_RECORD_BYTES,
    Block,
    Topic,
    UnreadableError,
)
from simlog.logger.importers.bags.sqlite_pages import MAGIC, Pages, Row
from simlog.logger.ros.payloads import Payloads
from simlog.schemas.errors import SimlogError

_ROW_BYTES = 64
"""Counted for each row besides its payload, so that a block of tiny messages is bounded too."""
_DAMAGE = (sqlite3.DatabaseError, UnicodeDecodeError, OverflowError)
_MESSAGES = "SELECT id, topic_id, timestamp, data FROM messages ORDER BY id"


def companions(path: Path) -> list[Path]:
    """The logs that SQLite leaves beside a database when its writer dies."""
    found = (path.with_name(path.name + ending) for ending in ("-wal", "-journal"))
    return [log for log in found if log.is_file() and log.stat().st_size]


class SqliteFile:
    def __init__(self, path: Path, scratch: Path, origin: Path | None = None) -> None:
        """`origin` is the user's file, where `path` is a decompressed copy of it."""
        self.topics: dict[int, Topic] = {}
        self.counts: dict[int, int] = {}
        self.faults: list[str] = []
        self.share = 0.0
        self._path, self._origin, self._scratch = path, origin or path, scratch

    def blocks(self) -> Generator[Block, None, None]:
        if logs := companions(self._path):
            self._replay(logs)
        size = self._path.stat().st_size
        rows: list[Row] = []
        held = done = 0
        for row in self._rows():
            rows.append(row)
            held += len(row[3]) + _ROW_BYTES
            if held >= BLOCK_BYTES:
                done += held
                self.share = min(1.0, done / size)
                yield _block(rows)
                rows, held = [], 0
        if rows:
            yield _block(rows)

    def _replay(self, logs: list[Path]) -> None:
        """Go on with a copy into which SQLite has merged its logs."""
        copy = self._scratch / "replayed.db3"
        for file in (self._path, *logs):
            shutil.copyfile(file, f"{copy}{file.name.removeprefix(self._path.name)}")
        with suppress(*_DAMAGE), closing(sqlite3.connect(copy)) as database:
            database.execute("PRAGMA journal_mode = DELETE")
        self._path = copy
        self.faults.append("was not closed by its recorder")

    def _rows(self) -> Iterator[Row]:
        with self._path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                cause = "not an SQLite file" if file.tell() else "the file is empty"
                raise self._unreadable(cause)
            pages = Pages(file)
            before = last = 0
            # Immutable: no locks, no shared-memory file, and so no write, even in WAL mode.
            address = f"{self._path.resolve().as_uri()}?mode=ro&immutable=1"
            address = address.replace("file://", "file:////", "file:///" not in address)  # UNC
            with closing(sqlite3.connect(address, uri=True)) as database:
                self._read_topics(database)
                # SQLite reads the missing end of a cut page as zeros, so it gets only whole files.
                if not pages.cut:
                    with suppress(*_DAMAGE):
                        for row in database.execute(_MESSAGES):
                            whole = type(row[0]) is type(row[1]) is type(row[2]) is int
                            if not whole or type(row[3]) is not bytes:
                                break
                            before, last = last, row[0]
                            yield row
                        else:
                            return
            self.faults.append("is cut short" if pages.cut else "is damaged")
            yield from pages.messages(min(last, before + 1), last, MAX_RECORD_BYTES)

    def _read_topics(self, database: sqlite3.Connection) -> None:
        def table(name: str) -> Iterator[dict[str, Any]]:
            with suppress(*_DAMAGE):  # Keep the rows before any damage.
                cursor = database.execute(f"SELECT * FROM {name}")
                names = [column[0] for column in cursor.description]
                yield from (dict(zip(names, row, strict=True)) for row in cursor)

        database.text_factory = lambda text: text.decode(errors="replace")
        try:
            # This makes SQLite open a file that is shorter than its header says.
            database.execute("PRAGMA writable_schema = ON")
            query = "SELECT name FROM sqlite_master WHERE type = 'table'"
            tables = {name for (name,) in database.execute(query)}
        except _DAMAGE:
            tables = set()
        if not tables:
            raise self._unreadable("its list of tables is empty or damaged")
        if not {"topics", "messages"} <= tables:
            raise SimlogError(
                f"{self._origin}: this SQLite database is not a ROS 2 bag.",
                "A bag has the tables topics and messages.",
            )
        definitions = {
            row.get("topic_type"): str(row.get("encoded_message_definition"))
            for row in (table("message_definitions") if "message_definitions" in tables else ())
            if row.get("encoding") in DEFINITION_FORMS
        }
        for row in table("topics"):
            name, kind, encoding, qos, digest = (
                str(row.get(column) or "")
                for column in (
                    *("name", "type", "serialization_format"),
                    *("offered_qos_profiles", "type_description_hash"),
                )
            )
            if isinstance(row.get("id"), int):
                self.topics[row["id"]] = Topic(
                    name, kind, encoding, definitions.get(kind), qos, digest
                )

    def _unreadable(self, cause: str) -> UnreadableError:
        remedy = "Copy the bag again from where it was recorded."
        return UnreadableError(f"{self._origin}: {cause}.", remedy)


def _block(rows: list[Row]) -> Block:
    channels, times = (np.array([row[column] for row in rows], np.int64) for column in (1, 2))
    unknown = np.zeros(len(rows), np.int64)
    return Block(Payloads.join([row[3] for row in rows]), channels, times, unknown, unknown)
