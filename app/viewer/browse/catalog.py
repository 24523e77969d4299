"""A listing of runs that stays quick: each `run.json` is read once, and again when it changes."""

import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from operator import ge, gt, le, lt
from pathlib import Path
from typing import Any

from pydantic import Field, JsonValue

from simlog.logger.runs.catalog import is_run
from simlog.logger.runs.current import recency, superseded
from simlog.logger.runs.finishing import recover
from simlog.logger.store.manifests import MANIFEST
from simlog.logger.store.parts import part_path
from simlog.logger.store.reader import verify_part
from simlog.schemas.errors import SimlogError
from simlog.schemas.run import RUN_FORMAT, RunHeader
from simlog.schemas.stored import Stored, parse_stored
from simlog.schemas.tags import TagValue, tag_key, tag_value
from simlog.viewer.browse.incremental import file_stamp

_TERM = re.compile(r"([^=<>!]+)(<=|>=|!=|=|<|>)(.*)")
_SIGN = re.compile(r'("[^"]*")|\s*([<>!]?=|<|>)\s*')
_QUOTED = re.compile(r'"((?:[^"]|"")*)"|"')
_WORD = re.compile(r'(?:"[^"]*"|\S)+')
_ORDERS = {"<": lt, "<=": le, ">": gt, ">=": ge}


class _Stream(Stored):
    folder: str = ""
    parts: list[int] = Field(default_factory=list)
    lost: int | None = None


class _Details(Stored):
    name: JsonValue = None


class _Head(RunHeader):
    """The part of `run.json` that a listing needs. The mapping takes ten times as long."""

    streams: dict[str, _Stream] = Field(default_factory=dict)
    details: _Details | None = None


@dataclass
class Entry:
    id: str
    status: str
    source: str = ""
    created: str = ""
    cell: str | None = None
    tags: dict[str, TagValue] = field(default_factory=dict)
    streams: list[str] = field(default_factory=list)
    lost: int = 0
    file: JsonValue = None
    """The name of what was imported."""
    error: str | None = None
    _header: RunHeader | None = None

    @property
    def rejection(self) -> str | None:
        return self._header.state.rejection if self._header else None

    @cached_property
    def _text(self) -> str:
        return " ".join(
            map(str, (self.id, self.source, self.file or "", *self.tags.values()))
        ).casefold()


class Catalog:
    """`allowed` says whether a link in the logs folder may be followed."""

    def __init__(self, logs: Path, allowed: Callable[[Path], bool] = lambda _: True) -> None:
        self.logs = logs
        self.version = 0
        self._allowed = allowed
        self._known: dict[str, tuple[str, Entry]] = {}
        self._entries: list[Entry] = []
        self._tags: dict[str, list[TagValue]] | None = None
        self._due = 0.0
        self._lock = threading.Lock()

    def entries(self) -> list[Entry]:
        """Newest first. While one caller looks at the disk again, others get the last listing."""
        if time.monotonic() >= self._due and self._lock.acquire(blocking=not self._due):
            try:
                if time.monotonic() >= self._due:
                    began = time.monotonic()
                    self._scan()
                    now = time.monotonic()
                    self._due = now + min(3.0, max(0.3, 20 * (now - began)))
            finally:
                self._lock.release()
        return self._entries

    def _scan(self) -> None:
        known = {}
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.logs) as found:
            for item in found:
                if item.name[0] == "." or (item.is_symlink() and not self._allowed(Path(item))):
                    continue
                earlier = self._known.get(item.name)
                if earlier and earlier[1].status == "recording":
                    with suppress(SimlogError):
                        recover(Path(item))
                stamp = file_stamp(f"{item.path}{os.sep}{MANIFEST}")
                if stamp or is_run(Path(item)):
                    # A damaged run may be one that is still being copied in.
                    same = earlier and earlier[0] == stamp and not earlier[1].error
                    known[item.name] = earlier if earlier and same else (stamp, self._read(item))
        if known != self._known:
            entries = sorted((e for _, e in known.values()), key=lambda e: e.created, reverse=True)
            self._known, self._entries, self._tags = known, entries, None
            self.version += 1

    def _read(self, item: "os.DirEntry[str]") -> Entry:
        path = Path(item.path, MANIFEST)
        try:
            if path.is_symlink() and not self._allowed(path):
                raise SimlogError(f"{path} leads out of the logs folder.", "Copy it in.")
            head = parse_stored(_Head, path, RUN_FORMAT, SimlogError, "")
        except SimlogError as error:
            return Entry(item.name, "damaged", error=error.problem)
        head.id, status, fault = item.name, str(head.status), None
        try:
            for stream in head.streams.values():
                for part in stream.parts:
                    verify_part(part_path(path.parent, stream, part))
        except SimlogError as error:
            status, fault = "damaged", error.problem
        return Entry(
            id=head.id,
            status=status,
            source=head.source,
            created=head.created.isoformat(),
            cell=head.cell,
            tags=head.tags,
            streams=list(head.streams),
            lost=sum(stream.lost or 0 for stream in head.streams.values()),
            file=head.details.name if head.details else None,
            error=fault,
            _header=head,
        )

    def current(self) -> list[Entry]:
        """The runs that no other supersedes, most recent first, and then the damaged ones."""
        entries = self.entries()
        sound = [(e._header, e) for e in entries if e._header and not e.error]
        sound.sort(key=lambda pair: recency(pair[0]), reverse=True)
        old = superseded(header for header, _ in sound)
        cells = {header.cell for header, _ in sound} - {None}
        damaged = [entry for entry in entries if entry.error and entry.cell not in cells]
        return [entry for _, entry in sound if entry.id not in old] + damaged

    def tags(self) -> dict[str, list[TagValue]]:
        """Each tag's commonest values, with the tags that vary most first."""
        if (tags := self._tags) is None:
            counts: dict[str, dict[TagValue, int]] = {}
            for entry in self._entries:
                for name, value in entry.tags.items():
                    seen = counts.setdefault(name, {})
                    seen[value] = seen.get(value, 0) + 1
            unusual = {n: sum(seen.values()) - max(seen.values()) for n, seen in counts.items()}
            names = sorted(counts, key=lambda name: -unusual[name])
            self._tags = tags = {
                name: sorted((v for v, _ in Counter(counts[name]).most_common(30)), key=tag_key)
                for name in names[:200]
            }
        return tags

    def search(
        self, query: str = "", status: str = "", stream: str = "", start: int = 0, count: int = 100
    ) -> dict[str, Any]:
        """One page of the runs that match every word of `query`, such as `mu>=0.6 j-turn`."""
        found = everything = self.entries()
        for word in _WORD.findall(_SIGN.sub(r"\1\2", query)):
            term = _QUOTED.sub(lambda quoted: (quoted[1] or "").replace('""', '"'), word)
            found = list(filter(_matcher(term), found))
        if stream:
            found = [entry for entry in found if stream in entry.streams]
        statuses = Counter(entry.status for entry in found)
        if status:
            found = [entry for entry in found if entry.status == status]
        return {
            "all": len(everything),
            "matching": len(found),
            "statuses": statuses,
            "tags": self.tags(),
            "runs": found[start : start + count],
        }


def _matcher(term: str) -> Callable[[Entry], bool]:
    if not (parts := _TERM.fullmatch(term)):
        word = term.casefold()
        return lambda entry: word in entry._text
    name, sign = parts[1].lower(), parts[2]
    if not parts[3]:
        return lambda entry: name in entry.tags
    kind, wanted = tag_key(tag_value(parts[3]))
    verdicts: dict[tuple[type, TagValue], bool] = {}

    def matches(entry: Entry) -> bool:
        value = entry.tags.get(name, getattr(entry, name) if name in ("source", "status") else None)
        if value is None:
            return sign == "!="
        if (verdict := verdicts.get((type(value), value))) is None:
            own_kind, own = tag_key(value)
            if sign in _ORDERS:
                verdict = own_kind == kind and bool(_ORDERS[sign](own, wanted))
            else:
                verdict = ((own_kind, own) == (kind, wanted)) == (sign == "=")
            verdicts[type(value), value] = verdict
        return verdict

    return matches
