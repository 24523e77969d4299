"""Which runs `[RUN...] [--where K=V]` means. Every command over several runs asks here."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import compress
from pathlib import Path

from simlog.logger.runs.catalog import RunFinder, run_ids
from simlog.logger.runs.index import RunTable, scan_runs
from simlog.logger.runs.run import Run
from simlog.logger.runs.versions import changed_labels, labelled_tags
from simlog.logger.store.manifests import read_header, read_manifest
from simlog.schemas.errors import DamagedRunError, NoMatchError, SimlogError, suggest
from simlog.schemas.mapping import Mapping as ChannelMapping
from simlog.schemas.progress import Notify, WarningText, quiet
from simlog.schemas.recipe import Match, Select, describe_match, holds, matches
from simlog.schemas.run import RunHeader
from simlog.schemas.tags import TagValue, tag_key
from simlog.schemas.userfiles import validate

Runs = Run | str | Path | Iterable[Run | str | Path]
Tags = Mapping[str, TagValue]
Where = Mapping[str, object] | None

TAG_COLUMNS = ("tags", "labelling", "source", "origin")
_MAX_VALUES_SHOWN = 20


def open_runs(
    runs: Runs = (), logs: str | Path = "logs", where: Where = None, notify: Notify = quiet
) -> list[Run]:
    """Open the named runs in their order, or all in `logs`, oldest first. Each comes once.

    A run is named as for `open_run`, or by a pattern of names like "step_*". `where`, like
    {"mu": [0.4, 0.7]}, keeps those with these tags, `source` or `origin`. Choosing no run is an
    error. So is naming a damaged one; any other is left out, and `notify` hears of it.
    """
    named = as_list(runs)
    given = {run.folder: run for run in named if isinstance(run, Run)}
    opened, damaged, mappings = [], [], dict[bytes, ChannelMapping]()
    for folder in locate_runs(named, logs, where):
        try:
            opened.append(given.get(folder) or Run(folder, read_manifest(folder, mappings)))
        except DamagedRunError as error:
            damaged.append(error)
    if damaged and (named or not opened):
        raise damaged[0]
    for failure in damaged:
        notify(WarningText(f"a damaged run is left out: {failure.problem}"))
    return opened if named else sorted(opened, key=lambda run: run.manifest.created)


def locate_runs(runs: Runs = (), logs: str | Path = "logs", where: Where = None) -> list[Path]:
    """The folders of those runs, with the damaged ones, whose tags are not known."""
    finder, named = RunFinder(logs), dict[Path, Path]()
    for run in as_list(runs):
        for folder in [run.folder] if isinstance(run, Run) else finder.matching(run):
            named.setdefault(folder.resolve(), folder)
    if named:
        return _with_tags(list(named.values()), where) if where else list(named.values())
    if where:
        table = scan_runs(logs, TAG_COLUMNS)
        unknown = table.damaged.keys() - table["id"]
        ids = sorted([*compress(table["id"], rows_with_tags(table, where)), *unknown])
    else:
        ids = run_ids(logs)
    if not ids:
        raise SimlogError(f"{logs} holds no runs.", "Import some, or name another with --logs.")
    return [Path(logs, name) for name in ids]


def _with_tags(folders: list[Path], where: Where) -> list[Path]:
    headers = {}
    for folder in folders:
        with suppress(DamagedRunError):
            headers[folder] = read_header(folder)
    kept = dict(zip(headers, have_tags(list(headers.values()), where), strict=True))
    return [folder for folder in folders if kept.get(folder, True)]


def as_list(runs: Runs) -> list[Run | str | Path]:
    return [runs] if isinstance(runs, Run | str | Path) else list(runs)


def have_tags(runs: Sequence[RunHeader], where: Where) -> list[bool]:
    """Whether each run meets `where`, by its own tags or as `ls` spells them. One run must."""
    labelled = labelled_tags(runs)
    listed = [{"source": r.source, **labelled[r.id], "origin": r.state.origin} for r in runs]
    return _meet(where, listed, [run.tags for run in runs])


def rows_with_tags(table: RunTable, where: Where) -> list[bool]:
    """As `have_tags`, for a table with `TAG_COLUMNS`."""
    stored, labels = json.loads(f"[{','.join(table['tags'])}]"), changed_labels(table["labelling"])
    rows = zip(stored, table["labelling"], table["source"], table["origin"], strict=True)
    listed = [
        {"source": source, **tags, **labels[keys], "origin": origin}
        for tags, keys, source, origin in rows
    ]
    return _meet(where, listed, stored)


def _meet(where: Where, listed: Sequence[Tags], stored: Sequence[Tags]) -> list[bool]:
    match = validate(Select, {"tags": where or {}}, "where").tags
    kept = [True] * len(listed)
    for name, wanted in match.items():
        fits = lru_cache(maxsize=4096, typed=True)(partial(holds, wanted))
        own = listed if name == "origin" else stored  # That tag has other spellings.
        kept = [
            so_far and (fits(shown.get(name)) or fits(tags.get(name)))
            for so_far, shown, tags in zip(kept, listed, own, strict=True)
        ]
    if listed and not any(kept):
        require_match("--where", match, listed)
    return kept


def require_tag(place: str, name: str, items: Iterable[Tags]) -> None:
    names = {tag for item in items for tag in item}
    if name not in names:
        raise NoMatchError(f'{place}: no run has the tag "{name}".', suggest(name, sorted(names)))


def require_match(
    place: str, match: Match, items: Sequence[Tags], notes: list[str] | None = None
) -> None:
    """Refuse a condition that matches no run, as a likely typo. With `notes`, only note it."""
    if any(matches(match, item) for item in items):
        return
    problem = f"{place}: no run has {describe_match(match)}."
    if notes is not None:
        notes.append(problem)
        return
    present = []
    for name in match:
        require_tag(place, name, items)
        values = sorted({item[name] for item in items if name in item}, key=tag_key)
        present.append(f"{name} = {', '.join(map(str, values[:_MAX_VALUES_SHOWN]))}")
    raise NoMatchError(problem, f"The runs have {'; '.join(present)}.")
