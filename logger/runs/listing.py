"""`simlog ls`: a folder's runs as lines or as JSON, without holding them all open."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

from simlog.logger.runs.index import RunTable, scan_runs
from simlog.logger.runs.rows import DAMAGED, damage_summary, tag_line
from simlog.logger.runs.versions import changed_labels
from simlog.logger.store.manifests import read_manifest
from simlog.schemas.errors import DamagedRunError, NoMatchError
from simlog.schemas.mapping import Mapping
from simlog.schemas.progress import Notify, WarningText, quiet
from simlog.schemas.tags import TagValue

_SHOWN = ("name", "status", "source", "streams", "rows", "lost", "tag_line", "tags", "labelling")
_HEADINGS = ("id", "name", "status", "source", "streams", "rows", "lost", "tags")


@dataclass
class Overview:
    logs: Path
    table: RunTable
    """The intact runs that were asked for. Its `damaged` has the others."""
    labels: dict[str, dict[str, TagValue]]
    """As `changed_labels` gives them for the whole folder."""
    lists_damaged: bool
    """Not after a choice by tags, which a damaged run cannot be said to meet."""
    is_empty: bool
    """Whether the folder has no runs at all."""

    def lines(self) -> Iterator[str]:
        """A table with headings. Padded by hand: rich takes seconds for ten thousand rows."""
        table, damaged = self.table, self.table.damaged if self.lists_damaged else {}
        tags = [
            tag_line(json.loads(stored) | labels) if (labels := self.labels[keys]) else line
            for line, stored, keys in zip(
                table["tag_line"], table["tags"], table["labelling"], strict=True
            )
        ]
        counts = [[f"{count:,}" for count in table[name]] for name in ("streams", "rows")]
        columns = [*(table[name] for name in _HEADINGS[:4]), *counts, table["lost"], tags]
        ends = {"id": damaged, "status": [DAMAGED] * len(damaged)}
        columns = [
            [heading, *column, *ends.get(heading, [""] * len(damaged))]
            for heading, column in zip(_HEADINGS, columns, strict=True)
        ]
        widths = [max(map(len, column)) for column in columns[:-1]]
        form = "%-{}s  %-{}s  %-{}s  %-{}s  %{}s  %{}s  %{}s  %s".format(*widths)
        return ((form % row).rstrip() for row in zip(*columns, strict=True))

    def summaries(self) -> Iterator[dict[str, Any]]:
        """What `--json` prints. One run is open at a time."""
        from simlog.logger.runs.run import Run

        mappings: dict[bytes, Mapping] = {}
        for run_id in self.table["id"]:
            folder = self.logs / run_id
            try:
                yield Run(folder, read_manifest(folder, mappings)).summary()
            except DamagedRunError as error:
                if folder.exists():
                    self.table.damaged[run_id] = error
        if self.lists_damaged:
            yield from (damage_summary(*damage) for damage in self.table.damaged.items())


def overview(
    runs: Sequence[str] = (),
    logs: str | Path = "logs",
    where: dict[str, list[TagValue]] | None = None,
    notify: Notify = quiet,
) -> Overview:
    """The named runs, or all, that meet `where`, oldest first. `notify` hears if none does."""
    table = scan_runs(logs, [*_SHOWN, "origin"], verify=True)
    labels, is_empty = changed_labels(table["labelling"]), not (len(table) or table.damaged)
    if runs:
        from simlog.logger.runs.selecting import locate_runs

        folders = locate_runs(runs, logs)
        named = {f.name if f.parent == Path(logs) else f.resolve().name for f in folders}
        table = table.take([at for at, name in enumerate(table["id"]) if name in named])
        table.damaged = {name: error for name, error in table.damaged.items() if name in named}
    if table.damaged:
        table = table.take([at for at, name in enumerate(table["id"]) if name not in table.damaged])
    if where:
        from simlog.logger.runs.selecting import rows_with_tags

        try:
            table = table.take(list(compress(range(len(table)), rows_with_tags(table, where))))
        except NoMatchError as error:
            notify(WarningText(str(error)))
            table = table.take([])
    return Overview(Path(logs), table, labels, not where, is_empty)
