"""`simlog import`: files and folders become runs."""

import os
from collections import abc
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone
from functools import partial
from pathlib import Path
from typing import Any, Literal

from simlog.logger.importers.drafts.draft import write_draft
from simlog.logger.importers.earlier import EarlierRun, EarlierRuns
from simlog.logger.importers.finding import find_recordings
from simlog.logger.importers.jobs import Job, in_workers, small_jobs
from simlog.logger.importers.protocol import (
    DbcFile,
    ImportContext,
    Importer,
    SourceFiles,
    error_with_path,
)
from simlog.logger.importers.tagging.sources import log_names, tags_for
from simlog.logger.ros.types import TypeLibrary
from simlog.logger.runs.catalog import find_run, recover_all, trash_folders
from simlog.logger.runs.edits import (
    Overrides,
    apply_changes,
    differences,
    inherit,
    is_applied,
    json_safe,
)
from simlog.logger.runs.finishing import remapping
from simlog.logger.runs.run import Run
from simlog.logger.runs.staged import StagedRun
from simlog.logger.store.manifests import lock_run, read_manifest
from simlog.logger.store.reader import RunReader
from simlog.logger.workers import Workers
from simlog.schemas.errors import DamagedRunError, SimlogError
from simlog.schemas.mapping import MappingLike
from simlog.schemas.progress import Notify, Progress, quiet
from simlog.schemas.run import Edits, RunManifest
from simlog.schemas.state import WITHDRAWN
from simlog.schemas.tags import clean_tags

PathLike = str | os.PathLike[str]
Outcome = Literal["new", "known", "replaced"]
MERGED = "merged"
_MAX_FILE_NAMES = 100
_TICK = timedelta(microseconds=1)


@dataclass(frozen=True)
class Imported:
    """One recording, and the run that holds it."""

    path: Path
    run: Run
    outcome: Outcome
    """A `known` run was stored already. A `replaced` one was read again to fix or improve it."""
    draft: Path | None = None
    """For a table of an unknown source: a mapping for the user to check and confirm."""
    kept: str | None = None
    """Names the later changes that the run keeps against the given mapping and tags, or says
    that the earlier ones are in the trash."""


@dataclass
class ImportReport:
    """What an import stored, and the error of each path that it could not."""

    imported: list[Imported] = field(default_factory=list)
    failed: dict[Path, SimlogError] = field(default_factory=dict)
    skipped: list[Path] = field(default_factory=list)
    """The files in the given folders that are not logs."""

    @property
    def runs(self) -> list[Run]:
        return [item.run for item in self.imported]

    def check(self) -> "ImportReport":
        """Raise the first failure, if there was one."""
        for error in self.failed.values():
            raise error
        return self


def import_paths(
    paths: PathLike | Iterable[PathLike],
    logs: PathLike = "logs",
    mapping: MappingLike | None = None,
    tags: abc.Mapping[str, object] | None = None,
    msg_paths: Iterable[PathLike] = (),
    progress: Progress = quiet,
    dbc: PathLike | Iterable[PathLike] = (),
    *,
    tags_from_name: str | None = None,
    tags_from_table: str | Path | None = None,
    notify: Notify = quiet,
) -> ImportReport:
    """Make a run of each recording at or below `paths`. One that fails does not stop the rest.

    A recording that is stored already gets only what is new in `tags` and `mapping`, so that later
    fixes stay. So does one whose file has grown or was saved again. `msg_paths` are
    folders of ROS `.msg` files, and `dbc` the files that define a CAN log's messages.
    `tags_from_name` and `tags_from_table` give each its own tags, as in `tag_runs`.
    """
    given, context = Overrides.load(mapping, clean_tags(tags)), make_context(msg_paths, dbc)
    recover_all(Path(logs))
    report, earlier_runs = ImportReport(), EarlierRuns(Path(logs))
    found = list(find_recordings(as_paths(paths), report.failed, report.skipped))
    if tags_from_table is not None:  # The plan often lies beside its logs.
        found = [
            item for item in found if item[1].path.resolve() != Path(tags_from_table).resolve()
        ]
    names = log_names([recording.path for _, recording in found])
    own_tags = tags_for(names, tags_from_name, tags_from_table, notify)
    began = datetime.now(timezone.utc)
    jobs = [
        Job(importer, recording, replace(given, tags=its_tags | given.tags), log.name)
        for (importer, recording), log, its_tags in zip(found, names, own_tags, strict=True)
    ]
    if small := small_jobs(jobs):  # Workers finish in any order, and the runs keep their files'.
        jobs = [replace(job, created=began + n * _TICK) for n, job in enumerate(jobs)]
    store = partial(_store, logs=Path(logs), earlier_runs=earlier_runs)
    elsewhere = partial(store, context=replace(context, worker=Workers(0)))
    with context.worker, closing(in_workers(elsewhere, jobs, small, Path(logs))) as results:
        for job, result in zip(jobs, results, strict=True):
            own = context.reporting_to(progress, job.recording)
            own.progress(0.0)
            try:
                report.imported.append(_with_draft(result or store(job, context=own)))
            except (SimlogError, OSError) as error:
                report.failed[job.recording.path] = error_with_path(job.recording.path, error)
    return report


def make_context(
    msg_paths: Iterable[PathLike], dbc: PathLike | Iterable[PathLike]
) -> ImportContext:
    """A mistyped folder or DBC file fails here, before any work is done."""
    folders = as_paths(msg_paths)
    TypeLibrary(folders)
    return ImportContext(None, folders, dbc=[DbcFile.read(path) for path in as_paths(dbc)])


def as_paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))


def import_one(
    importer: Importer[Any],
    recording: SourceFiles,
    logs: Path,
    given: Overrides,
    context: ImportContext,
    earlier_runs: EarlierRuns,
) -> Imported:
    """Store one recording in `logs`, with the user's work on its run among `earlier_runs`."""
    context.progress(0.0)
    return _with_draft(_store(Job(importer, recording, given), logs, context, earlier_runs))


def _store(job: Job, logs: Path, context: ImportContext, earlier_runs: EarlierRuns) -> Imported:
    importer, recording, given = job.importer, job.recording, job.given
    context = replace(context, mapping=given.mapping)
    run_id = job.run_id()
    run = find_run(logs, run_id)
    stored = run.manifest if run else None
    with suppress(DamagedRunError):  # Damaged Parquet is repaired by reading the source again.
        if run is not None:
            run.reader.verify(pages=True)
            if not importer.can_improve(recording, run.manifest, context):
                _update(run, given)
                return Imported(recording.path, run, "known", kept=_kept(run, given))
    manifest = RunManifest(id=run_id, source=importer.source, edits=Edits())
    manifest.created = job.created or manifest.created
    with StagedRun(logs, manifest) as staged, ExitStack() as locks:
        importer.fill(recording, staged, replace(context, stored=stored))
        manifest.details["name"] = json_safe(recording.path.absolute().name)
        manifest.name = job.name or log_names([recording.path])[0].name
        manifest.details["folder_hash"] = earlier_runs.folder_hash(recording.path)
        manifest.details["files"] = [json_safe(f.name) for f in recording.files[:_MAX_FILE_NAMES]]
        manifest.details["own_mapping"] = manifest.mapping.model_dump(
            mode="json", by_alias=True, exclude_defaults=True
        )
        reader = staged.reader()
        if stored is None:
            earlier = earlier_runs.find(run_id, reader)
        else:
            # A tag may have been set meanwhile. Windows cannot rename a folder that holds a lock.
            if os.name != "nt" and (lock := lock_run(logs / run_id, wait_s=60)):
                locks.callback(lock.release)
            earlier = EarlierRun(read_manifest(logs / run_id))
        if earlier is None:
            apply_changes(reader, given)
        else:
            _continue(reader, earlier, given)
        manifest.notes = list(map(json_safe, manifest.notes))
        run = staged.commit(run_id, replace=stored is not None)
    if run.manifest.created != manifest.created:  # Another import of it was quicker.
        _update(run, given)
    kept = _kept(run, given) if earlier else None
    if stored is None and any((folder / run_id).exists() for folder in trash_folders(logs)):
        kept = (
            f"Run {run.name} had been removed, and starts afresh. For your earlier work on it: "
            f"`simlog rm --undo {run_id}`. To keep a log out of datasets, tag it rejected=REASON."
        )
    return Imported(recording.path, run, "replaced" if stored else "new", kept=kept)


def _update(run: Run, given: Overrides) -> None:
    if not is_applied(run.manifest, given):
        with run.edit() as manifest, remapping(reader := RunReader(run.folder, manifest)):
            apply_changes(reader, given)


def _continue(reader: RunReader, earlier: EarlierRun, given: Overrides) -> None:
    """Give a run that is being imported the user's work on its earlier run, and then `given`."""
    manifest, old = reader.manifest, earlier.manifest
    # A merged run's own mapping is made of the user's files, so a change in it is their edit.
    inherit(reader, old, source_wins=manifest.source == MERGED)
    manifest.name = old.name or manifest.name
    if earlier.same_start:
        manifest.marks = old.marks
    manifest.time = old.time
    with remapping(reader):
        apply_changes(reader, given)
    if old.id == manifest.id:
        manifest.created, manifest.replaces = old.created, old.replaces
        return
    manifest.tags.pop(WITHDRAWN, None)
    work = "mapping, tags, marks and waivers" if earlier.same_start else "mapping, tags and waivers"
    note = f"This log was imported before it changed, as run {old.id}, and keeps that run's {work}."
    if earlier.contained:
        manifest.replaces = [*old.replaces, old.id]
        note += " It supersedes that run."
    manifest.notes.append(note)


def _kept(run: Run, given: Overrides) -> str | None:
    """A note on where the run goes against this import, and on how to override that."""
    if not (places := differences(run.reader, given)):
        return None
    cause = "were changed later"
    if run.manifest.edits is None or run.manifest.edits.partial:
        cause = "may have been changed later, which an older simlog did not record"
    return (
        f"Run {run.name} keeps its own values where they {cause}: {', '.join(places)}. "
        "To override them, use `simlog map` or `simlog tag`."
    )


def _with_draft(imported: Imported) -> Imported:
    return replace(imported, draft=write_draft(imported.run, imported.path.stem))
