"""A stored run, as users open it."""

from collections import abc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simlog.logger.fs.atomic import disk_errors
from simlog.logger.runs.edits import Overrides, apply_all
from simlog.logger.runs.finishing import doubt_counts, recover, remapping
from simlog.logger.signals.clocks import time_base
from simlog.logger.signals.series import Timing
from simlog.logger.signals.windows import windows_of
from simlog.logger.store.manifests import lock_run, read_manifest, write_manifest
from simlog.logger.store.reader import RunReader
from simlog.schemas.errors import RunBusyError, UsageError
from simlog.schemas.mapping import MappingLike
from simlog.schemas.names import checked_name
from simlog.schemas.run import Mark, RunManifest
from simlog.schemas.tags import TagValue, clean_tags

if TYPE_CHECKING:
    import polars as pl


class Run:
    """One recording, import or simulation. Opening it seals it if its recorder has died."""

    def __init__(self, folder: str | Path, manifest: RunManifest | None = None) -> None:
        self.folder = Path(folder)
        manifest = manifest or read_manifest(self.folder)
        unsealed = manifest.status == "recording"
        self._opened_as = recover(self.folder) if unsealed else manifest.status
        self.reader = RunReader(self.folder, None if unsealed else manifest)
        if self._opened_as == "interrupted":
            doubt_counts(self.manifest)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @property
    def manifest(self) -> RunManifest:
        """Its `run.json`, as it was when the run was opened or last changed here."""
        return self.reader.manifest

    @property
    def id(self) -> str:
        """The name of its folder."""
        return self.manifest.id

    @property
    def name(self) -> str:
        """That of its file or grid cell, unless it was renamed. A recording starts with its id."""
        return self.manifest.label

    @property
    def tags(self) -> dict[str, TagValue]:
        """Change them with `update`."""
        return self.manifest.tags

    @property
    def status(self) -> str:
        """The manifest's status, or `interrupted` for a dead run that cannot be sealed here."""
        return self._opened_as if self.manifest.status == "recording" else self.manifest.status

    @property
    def clock(self) -> str:
        """Where `t_ns` comes from, and why."""
        mapping = self.manifest.mapping
        named = [f"{stream}:{t.source}" for stream, t in mapping.streams.items() if t.source]
        named = named or ([mapping.time.source] if mapping.time is not None else [])
        named += [e.time.source for e in mapping.entries.values() if e.time]
        if named:
            return f"{', '.join(dict.fromkeys(named))} (set by the mapping)"
        base = time_base(self.reader)
        return f"{base.clock} ({base.reason})"

    def summary(self) -> dict[str, Any]:
        """The run's entry in `simlog ls --json`."""
        return {
            "id": self.id,
            "name": self.name,
            "status": self.status,
            "source": self.manifest.source,
            "created": self.manifest.created.isoformat(),
            "tags": self.tags,
            "versions": self.manifest.versions,
            "streams": {
                name: info.model_dump(include={"rows", "lost", "type", "losses"})
                for name, info in self.manifest.streams.items()
            },
            "channels": {n: e.source for n, e in self.manifest.mapping.entries.items()},
            "marks": [mark.model_dump() for mark in self.manifest.marks],
            "notes": self.manifest.notes,
        }

    def stream(self, name: str, columns: Sequence[str] | None = None) -> "pl.DataFrame":
        """A stream as recorded: every field, one row a message, in arrival order."""
        import polars as pl

        from simlog.logger.signals.tables import stream_table

        return pl.DataFrame(stream_table(self.reader, name, columns))

    def channels(
        self, names: Sequence[str] | None = None, rate: float | None = None
    ) -> "pl.DataFrame":
        """`t_ns`, `episode` and channels in SI, at `rate` or the fastest stream's rows.

        The default is all that the run maps. `names` may also be extra ones, like "load_fl".
        """
        import polars as pl

        from simlog.logger.signals.tables import channel_table

        return pl.DataFrame(channel_table(self.reader, names, rate))

    def timing(self) -> dict[str, Timing]:
        """Each mapped stream's rate, gaps and faults of time."""
        return windows_of(self.reader)[0].outline().timing

    def episodes(self) -> dict[int, tuple[int, int]]:
        """Each episode's first and last `t_ns`."""
        return windows_of(self.reader)[0].outline().spans

    @contextmanager
    def edit(self) -> Iterator[RunManifest]:
        """Change `run.json` under the run's lock. Samples are never edited."""
        with disk_errors(self.folder):
            lock = lock_run(self.folder, wait_s=1 if self._opened_as == "recording" else 60)
            if lock is None:
                raise RunBusyError(
                    f"run {self.name} is being recorded or changed.", "Try again when that ends."
                )
            try:
                manifest = read_manifest(self.folder)
                yield manifest
                write_manifest(self.folder, manifest)
            finally:
                lock.release()
        self.reader = RunReader(self.folder)

    def update(
        self,
        tags: abc.Mapping[str, object] | None = None,
        mapping: MappingLike | None = None,
        untag: Sequence[str] = (),
    ) -> None:
        """Add or change tags, remove those in `untag`, and override the run's mapping."""
        removed = {name.strip().lower() for name in untag}
        self.apply(Overrides.load(mapping, clean_tags(tags)), removed)

    def apply(self, given: Overrides, removed: abc.Set[str]) -> None:
        """As `update`, with what is loaded once for many runs."""
        if given.tags or given.mapping or removed:
            with self.edit() as manifest, remapping(reader := RunReader(self.folder, manifest)):
                apply_all(reader, given, removed)

    def rename(self, name: str) -> None:
        """Give it another name, which outlasts importing or driving it again. Its id stays."""
        name = checked_name(name)
        with self.edit() as manifest:
            manifest.name = name

    def mark(self, start_s: float, end_s: float, episode: int = 0, reason: str = "") -> Mark:
        """Keep a stretch out of datasets. Seconds count from the start of the episode."""
        spans = self.episodes()
        if episode not in spans:
            raise UsageError(f"run {self.name} has no episode {episode}.", f"It has {list(spans)}.")
        first, last = spans[episode]
        length = (last - first) / 1e9
        if not (0 <= start_s < end_s and start_s <= length):
            raise UsageError(
                f"{start_s:g} to {end_s:g} s is not a stretch of episode {episode}.",
                f"Give a start and a later end, from 0 to {length:.1f} s.",
            )
        start, end = (first + round(min(seconds, length) * 1e9) for seconds in (start_s, end_s))
        mark = Mark(episode=episode, start_ns=start, end_ns=end, reason=reason)
        with self.edit() as manifest:
            manifest.marks.append(mark)
        return mark

    def unmark(self, number: int) -> None:
        """Remove a mark. The first is number 1."""
        with self.edit() as manifest:
            if not 1 <= number <= len(manifest.marks):
                raise UsageError(
                    f"run {self.name} has no mark {number}.", f"It has {len(manifest.marks)}."
                )
            del manifest.marks[number - 1]
