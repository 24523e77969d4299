"""Which car or track a run's tag stands for. Datasets, `ls` and `simlog cars` all ask here.

A car is its values, whatever its file is called. Runs with equal values get one label, and the
versions of one name are told apart by the start of their hashes, as in `van.toml@3fa2c1`.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import PureWindowsPath

from simlog.schemas.run import RunHeader
from simlog.schemas.tags import TagValue, tag_key

CAR = "car"
UNKNOWN = "unknown"
"""Starts the version of a car that may have been edited, and whose values no run has stored."""
_LABEL_DIGITS = 6


@dataclass(eq=False)
class Version:
    """One car, track or other file, with the runs that were driven with it."""

    tag: str
    name: str
    """Its first run's tag, without the folders of a machine."""
    hash: str
    runs: list[RunHeader] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    """Every spelling that its runs have, in lower case."""

    @property
    def known(self) -> bool:
        return not self.hash.startswith(UNKNOWN)

    @property
    def full_name(self) -> str:
        return f"{self.name}@{self.hash[:_LABEL_DIGITS] if self.known else self.hash}"


class Versions:
    """The versions that some runs have, of each tag that any of them has stored values for."""

    def __init__(self, runs: Iterable[RunHeader]) -> None:
        self._runs = sorted(runs, key=lambda run: (run.created, run.id))
        self._by_run: dict[tuple[str, str], Version] = {}
        found: dict[tuple[str, ...], Version] = {}
        unknown = _unknown_cars(self._runs)
        for run in self._runs:
            hashes = run.versions | {CAR: unknown[run.id]} if run.id in unknown else run.versions
            for tag in hashes.keys() & run.tags.keys():
                typed = str(run.tags[tag])
                name = without_folders(typed)
                key = (tag, hashes[tag], name if hashes[tag].startswith(UNKNOWN) else "")
                version = found.setdefault(key, Version(tag, name, hashes[tag]))
                version.names |= {typed.casefold(), name.casefold()}
                self._add(version, run)
        self.all = list(found.values())
        self._by_name: dict[tuple[str, str], list[Version]] = {}
        for version in self.all:
            for name in version.names:
                self._by_name.setdefault((version.tag, name), []).append(version)
        tags = {version.tag for version in self.all}
        # A run with only a name, such as a recording, has the one version of that name.
        for run in self._runs:
            for tag in tags & run.tags.keys():
                named = self._by_name.get((tag, str(run.tags[tag]).casefold()), [])
                if len(named) == 1 and (run.id, tag) not in self._by_run:
                    self._add(named[0], run)

    def _add(self, version: Version, run: RunHeader) -> None:
        version.runs.append(run)
        self._by_run[run.id, version.tag] = version

    def of(self, run: RunHeader, tag: str) -> Version | None:
        return self._by_run.get((run.id, tag))

    def named(self, tag: str, value: TagValue) -> list[Version]:
        """The versions that a user means by a name, by a path to its file, or by `name@hash`."""
        text = str(value).casefold()
        if pinned := self.pinned(tag, value):
            return pinned
        last_part = PureWindowsPath(text).name if PureWindowsPath(text).suffix else text
        return self._by_name.get((tag, text)) or self._by_name.get((tag, last_part), [])

    def pinned(self, tag: str, value: TagValue) -> list[Version]:
        """The versions that `name@hash` means. The start of the hash is enough."""
        name, at, start = str(value).casefold().rpartition("@")
        if not (at and start):
            return []
        return [version for version in self.named(tag, name) if version.hash.startswith(start)]

    def labels(
        self, shown: Iterable[RunHeader], pinned: Collection[Version] = ()
    ) -> dict[Version, str]:
        """Each version's label: its name alone, if no other car of the runs `shown` has that."""
        tags = {version.tag for version in self.all}
        sharing: dict[tuple[str, object], set[Version | None]] = {}
        for run in shown:
            for tag in tags & run.tags.keys():
                version = self.of(run, tag)
                name = version.name if version else run.tags[tag]
                sharing.setdefault((tag, tag_key(name)), set()).add(version)
        return {
            version: version.name
            if sharing.get((version.tag, tag_key(version.name))) == {version}
            and version not in pinned
            else version.full_name
            for version in self.all
        }

    def tags(self, labels: dict[Version, str]) -> dict[str, dict[str, TagValue]]:
        """By id, each run's tags with those labels, and without the folders of a machine."""
        labelled = {run.id: dict(run.tags) for run in self._runs}
        for run in self._runs:
            if run.cell:
                texts = {name: v for name, v in run.tags.items() if isinstance(v, str) and "." in v}
                labelled[run.id] |= {name: without_folders(text) for name, text in texts.items()}
        for (run_id, tag), version in self._by_run.items():
            labelled[run_id][tag] = labels[version]
        return labelled


def labelled_tags(runs: Iterable[RunHeader]) -> dict[str, dict[str, TagValue]]:
    """By id, each run's tags as a listing of all of `runs` shows them."""
    versions = Versions(runs := list(runs))
    return versions.tags(versions.labels(runs))


def labelling_keys(run: RunHeader) -> dict[str, object]:
    """The part of a header that decides its labels. Runs in which it is equal get the same."""
    tags = {
        name: value
        for name, value in run.tags.items()
        if isinstance(value, str) or name == CAR or name in run.versions
    }
    keys: dict[str, object] = {"source": run.source, "versions": run.versions, "tags": tags}
    if lacks_values(run):  # Its version depends on the runs before it.
        return keys | {"cell": run.cell, "created": run.created}
    return keys | {"cell": run.cell and "any"}


def changed_labels(labelling: Iterable[str]) -> dict[str, dict[str, TagValue]]:
    """For the JSON of each of some runs' `labelling_keys`, the tags that a listing spells anew.

    The runs are oldest first. Only one of each kind is looked at, as `labelled_tags` is slow.
    """
    runs = {keys: RunHeader.model_validate_json(keys) for keys in dict.fromkeys(labelling)}
    now = datetime.now(timezone.utc)
    for number, run in enumerate(runs.values()):
        run.created, run.id = now, f"{number:012d}"
    labelled = labelled_tags(runs.values())
    return {
        keys: {name: value for name, value in labelled[run.id].items() if value != run.tags[name]}
        for keys, run in runs.items()
    }


def without_folders(name: str) -> str:
    """A file's name alone, if its path leads out of the project and so may name a user."""
    if "/" not in name and "\\" not in name:
        return name
    path = PureWindowsPath(name)
    return path.name if path.root or name.startswith(("..", "~", "./")) else name


def lacks_values(run: RunHeader) -> bool:
    """Whether a run was swept, by simlog 0.1, with a car file whose values it does not have."""
    if CAR in run.versions:
        return run.versions[CAR] == UNKNOWN
    from_file = str(run.tags.get(CAR, "")).lower().endswith(".toml")
    return from_file and bool(run.cell) and run.source == "builtin"


def _unknown_cars(runs: list[RunHeader]) -> dict[str, str]:
    """By id, a version for each run that lacks its car's values. `runs` are oldest first.

    A cell that was driven a second time shows an edit, so the next version starts with that run.
    """
    versions, numbers = {}, Counter[str]()
    driven: dict[str, set[str | None]] = {}
    for run in filter(lacks_values, runs):
        name = without_folders(str(run.tags.get(CAR)))
        if name not in driven or run.cell in driven[name]:
            driven[name] = set()
            numbers[name] += 1
        driven[name].add(run.cell)
        versions[run.id] = f"{UNKNOWN}{numbers[name]}"
    return versions
