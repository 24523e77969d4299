"""A searchable listing of runs. Each `run.json` is read once, and again when a file changes."""

import itertools
import json
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cached_property
from operator import ge, gt, le, lt
from pathlib import Path
from typing import Any

from pydantic import Field, JsonValue

from simlog.logger.runs.current import recency, superseded
from simlog.logger.runs.index import RunTable, scan_runs
from simlog.logger.runs.rows import DAMAGED
from simlog.logger.store.manifests import MANIFEST
from simlog.schemas.errors import SimlogError, suggest
from simlog.schemas.run import RunHeader
from simlog.schemas.tags import TagValue, tag_key, tag_value

_COLUMNS = ("id", "outline", "tags", "status", "stamp", "parts_stamp")
_TERM = re.compile(r"([^=<>!]+)(<=|>=|!=|=|<|>)(.*)")
_SPACED_OPERATOR = re.compile(r'("[^"]*")|\s*([<>!]?=|<|>)\s*')
_QUOTED = re.compile(r'"((?:[^"]|"")*)"|"')
_WORD = re.compile(r'(?:"[^"]*"|\S)+')
_COMPARISONS = {"<": lt, "<=": le, ">": gt, ">=": ge}
_MIN_RESCAN_S, _MAX_RESCAN_S = 0.3, 3.0
_IDLE_RATIO = 20
"""Within those limits, the next scan waits this many times as long as the last one took."""
_MAX_TAGS, _MAX_TAG_VALUES, _MAX_NAMED_VALUES = 200, 30, 8
_VERSIONS = itertools.count(1)
_UNKNOWN_TIME = datetime.fromtimestamp(0, timezone.utc)


@dataclass(slots=True)  # A model takes ten times the memory, and every run has several.
class _Stream:
    lost: int | None = None


@dataclass(slots=True)
class _Details:
    name: JsonValue = None
    """Of what was imported."""


@dataclass(slots=True)
class _Mapping:
    custom: dict[str, object] = field(default_factory=dict)


class _ListedKeys(RunHeader):
    """The part of `run.json` that the index keeps as its `outline`."""

    streams: dict[str, _Stream] = Field(default_factory=dict)
    details: _Details = Field(default_factory=_Details)
    mapping: _Mapping = Field(default_factory=_Mapping)


def run_title(run: RunHeader) -> str:
    """What the page calls a run. A recording has no name but its id, which says little."""
    track = f"track {run.tags['track']}" if "track" in run.tags else None
    name = run.name if run.name != run.id else None
    tag = run.tags.get
    choices = tag("name"), name, tag("maneuver"), track, tag("env"), run.source
    return str(next(filter(None, choices), run.id))


@dataclass
class RunEntry:
    header: _ListedKeys
    status: str
    """As `simlog ls` gives it."""
    error: str | None = None
    stamp: str = ""
    """Of `run.json` and the parts."""

    @cached_property
    def search_text(self) -> str:
        run = self.header
        values = (run.id, run.name, run.source, run.details.name or "", *run.tags.values())
        return " ".join(map(str, values)).casefold()

    def summary(self) -> dict[str, Any]:
        run = self.header
        return {
            "id": run.id,
            "name": run.name,
            "title": run_title(run),
            "status": self.status,
            "source": run.source,
            "created": run.created,
            "tags": run.tags,
            "lost": sum(stream.lost or 0 for stream in run.streams.values()),
            "error": self.error,
        }


class Catalog:
    """`allowed` says whether a link in the logs folder may be followed."""

    def __init__(self, logs: Path, allowed: Callable[[Path], bool] = lambda _: True) -> None:
        self.logs = logs
        self.version = next(_VERSIONS)
        """It changes with any run, and no two catalogues have the same."""
        self._allowed = allowed
        self._table: RunTable | None = None
        self._known: dict[str, RunEntry] = {}
        self._entries: list[RunEntry] = []
        self._tags: dict[str, list[TagValue]] | None = None
        self._next_scan = 0.0
        self._lock = threading.Lock()

    def entries(self) -> list[RunEntry]:
        """Newest first. While one caller scans the disk again, others get the last listing."""
        if time.monotonic() >= self._next_scan and self._lock.acquire(blocking=not self._next_scan):
            try:
                if time.monotonic() >= self._next_scan:
                    began = time.monotonic()
                    self._scan()
                    now = time.monotonic()
                    wait_s = max(_MIN_RESCAN_S, _IDLE_RATIO * (now - began))
                    self._next_scan = now + min(_MAX_RESCAN_S, wait_s)
            finally:
                self._lock.release()
        return self._entries

    def _scan(self) -> None:
        try:
            self._table = table = scan_runs(
                self.logs, _COLUMNS, verify=True, earlier=self._table, guard=self._stays_inside
            )
        except SimlogError:  # It is no folder.
            table = RunTable({name: [] for name in _COLUMNS})
        errors, known = {name: error.problem for name, error in table.damaged.items()}, {}
        for name, outline, tags, status, *stamps in zip(*(table[c] for c in _COLUMNS), strict=True):
            entry, error, stamp = self._known.get(name), errors.pop(name, None), str(stamps)
            status = DAMAGED if error else status
            if entry and (entry.stamp, entry.status, entry.error) == (stamp, status, error):
                known[name] = entry
            elif self._stays_inside(self.logs / name):
                header = _ListedKeys.model_validate_json(outline)
                header.id, header.tags = name, json.loads(tags)
                known[name] = RunEntry(header, status, error, stamp)
        for name, error in errors.items():
            header = _ListedKeys(id=name, source="", created=_UNKNOWN_TIME)
            known[name] = RunEntry(header, DAMAGED, error)
        if known != self._known:
            entries = sorted(known.values(), key=lambda entry: entry.header.created, reverse=True)
            self._known, self._entries, self._tags = known, entries, None
            self.version = next(_VERSIONS)

    def _stays_inside(self, folder: Path) -> bool:
        return all(self._allowed(path) for path in (folder, folder / MANIFEST) if path.is_symlink())

    def get(self, run_id: str | None) -> RunEntry | None:
        self.entries()
        return self._known.get(run_id or "")

    def naming(self, run_id: str) -> dict[str, Any]:
        """For a dataset's or model's mention of a run, which may not be in the logs folder."""
        entry = self.get(run_id)
        return {"title": run_title(entry.header) if entry else run_id, "in_logs": bool(entry)}

    def current(self) -> list[RunEntry]:
        """The runs that no other supersedes, most recent first, and then the damaged ones."""
        entries = self.entries()
        intact = [entry for entry in entries if not entry.error]
        intact.sort(key=lambda entry: recency(entry.header), reverse=True)
        old = superseded(entry.header for entry in intact)
        cells = {entry.header.cell for entry in intact} - {None}
        damaged = [entry for entry in entries if entry.error and entry.header.cell not in cells]
        return [entry for entry in intact if entry.header.id not in old] + damaged

    def tags(self) -> dict[str, list[TagValue]]:
        """Each tag's most common values, with the tags that vary most first."""
        if (tags := self._tags) is None:
            values: dict[str, list[TagValue]] = defaultdict(list)
            for entry in self._entries:
                for name, value in entry.header.tags.items():
                    values[name].append(value)
            counts = {name: Counter(values[name]) for name in values}
            names = sorted(counts, key=lambda name: max(counts[name].values()) - len(values[name]))
            self._tags = tags = {
                name: sorted(dict(counts[name].most_common(_MAX_TAG_VALUES)), key=tag_key)
                for name in names[:_MAX_TAGS]
            }
        return tags

    def search(self, query: str, status: str, stream: str, count: int) -> dict[str, Any]:
        """The first runs that match every word of `query`, such as `mu>=0.6 j-turn`."""
        matching = everything = self.entries()
        if stream:
            matching = everything = [run for run in everything if stream in run.header.streams]
        why_none = None
        for word in _WORD.findall(_SPACED_OPERATOR.sub(r"\1\2", query)):
            term = _QUOTED.sub(lambda quoted: (quoted[1] or "").replace('""', '"'), word)
            if matching and not (matching := list(filter(_matcher(term), matching))):
                why_none = _why_none(term, everything)
        statuses = Counter(entry.status for entry in matching)
        if status and matching and not (matching := [e for e in matching if e.status == status]):
            why_none = f"None of these runs is {status}."
        return {
            "all": len(everything),
            "matching": len(matching),
            "why_none": why_none,
            "statuses": statuses,
            "tags": self.tags(),
            "runs": [entry.summary() for entry in matching[:count]],
        }


def _why_none(term: str, runs: list[RunEntry]) -> str:
    """Why a word of the filter left no run."""
    if any(map(_matcher(term), runs)):
        return f"No run matches both {term} and the words before it."
    if not (parts := _TERM.fullmatch(term)):
        return f'No name, id, source or tag value contains "{term}".'
    name = parts[1].lower()
    values = {value for run in runs if (value := _field(run, name)) is not None}
    if not values:
        names = sorted({tag for run in runs for tag in run.header.tags})
        longer = [tag for tag in names if tag.startswith(name)]
        return f'No run has a tag "{name}". {suggest(longer[0] if longer else name, names)}'
    listed = [str(value) for value in sorted(values, key=tag_key)]
    if len(listed) > _MAX_NAMED_VALUES:
        return f"No run has {term}. Its values go from {listed[0]} to {listed[-1]}."
    return f"No run has {term}. Its values: {', '.join(listed)}."


def _field(entry: RunEntry, name: str) -> TagValue | None:
    value = entry.header.tags.get(name)
    if value is None and name in ("source", "status"):
        return entry.status if name == "status" else entry.header.source
    return value


def _matcher(term: str) -> Callable[[RunEntry], bool]:
    if not (parts := _TERM.fullmatch(term)):
        word = term.casefold()
        return lambda entry: word in entry.search_text
    name, operator, text = parts.groups()
    name = name.lower()
    if not text:
        return lambda entry: name in entry.header.tags
    kind, wanted = tag_key(tag_value(text))
    results: dict[tuple[type, TagValue], bool] = {}

    def matches(entry: RunEntry) -> bool:
        if (value := _field(entry, name)) is None:
            return operator == "!="
        if (result := results.get((type(value), value))) is None:
            actual_kind, actual = tag_key(value)
            if operator in _COMPARISONS:
                result = actual_kind == kind and bool(_COMPARISONS[operator](actual, wanted))
            else:
                result = ((actual_kind, actual) == (kind, wanted)) == (operator == "=")
            results[type(value), value] = result
        return result

    return matches
