"""`push` and `pull`: runs, datasets and models to and from object storage."""

from collections.abc import Callable, Sequence
from pathlib import Path

from simlog.logger.dataset.loading import Dataset
from simlog.logger.fs.urls import refuse_url
from simlog.logger.remote.download import download, whole_index
from simlog.logger.remote.files import each, kind_of
from simlog.logger.remote.place import Remote, open_remote
from simlog.logger.remote.upload import upload
from simlog.logger.runs.run import Run
from simlog.logger.runs.selecting import Where, have_tags, locate_runs
from simlog.logger.store.manifests import MANIFEST, RESTORE, run_folder
from simlog.schemas.errors import DiskError, SimlogError, StorageError, UsageError
from simlog.schemas.progress import Progress, quiet
from simlog.schemas.run import RUN_FORMAT, RunHeader
from simlog.schemas.stored import parse_bytes
from simlog.schemas.transfer import Kind, Transfer
from simlog.trainers.folder import Model


def push(
    folder: str | Path,
    url: str,
    *,
    where: Where = None,
    force: bool = False,
    progress: Progress = quiet,
) -> Transfer:
    """Copy a dataset, a model, a run or a folder of runs to a URL like s3://bucket/folder.

    Each run goes below `url`, under its id; `where` chooses among them by tags. Every file is read
    back. The same call again sends only what is missing. A copy there that has other content is
    replaced only with `force`. A run that cannot be copied is in the result's `failed`.
    """
    refuse_url(folder)
    source, remote = Path(folder), open_remote(url)
    if not source.is_dir():
        raise SimlogError(f"{source}: no such folder.", "Name a dataset, a model or some runs.")
    if remote.is_local and Path(remote.path).resolve().is_relative_to(source.resolve()):
        raise UsageError(f"{remote} is inside {source}.", "Name a place outside it.")
    kind = kind_of(source)
    if kind == "dataset" or kind == "model":
        _refuse_where(where, kind)
        if kind == "dataset":
            Dataset(source).verify()
        else:
            Model(source).verify()
        return _one(kind, upload(source, kind, remote, force, progress) or None)
    if index := remote.index():
        raise SimlogError(f"{remote} holds a {index.kind}.", "Name a place for a folder of runs.")
    one = source.resolve()
    folders = locate_runs([one], one.parent, where) if kind else locate_runs((), source, where)
    by_id = {run.name: run for run in folders}

    def send(run_id: str) -> int | None:
        run = Run(by_id[run_id])
        if run.manifest.status == "recording":
            raise SimlogError(f"run {run.name} is not sealed.", "Push it when its recording ends.")
        run.reader.verify(pages=True)
        return upload(run.folder, "run", remote / run_id, force) or None

    return _runs(send, list(by_id), remote, "Pushing", progress)


def pull(
    url: str,
    folder: str | Path,
    *,
    where: Where = None,
    force: bool = False,
    progress: Progress = quiet,
) -> Transfer:
    """Copy what `push` put at a URL into a folder, verifying each file.

    Each run goes below `folder`, under its id; `where` chooses among them by tags. The same call
    again goes on after a break. A copy here that has other content is replaced only with `force`.
    A run that cannot be copied is in the result's `failed`.
    """
    refuse_url(folder)
    remote, out = open_remote(url), Path(folder)
    if (index := remote.index()) and index.kind != "run":
        _refuse_where(where, index.kind)
        return _one(index.kind, download(remote, whole_index(remote), out, force, progress))
    if kind := kind_of(out):
        raise SimlogError(f"{out} is a {kind}.", "Name a folder of runs.")
    places = [remote] if index else remote.folders()
    if not places:
        raise SimlogError(f"{remote} holds nothing.", "Check the URL, or push to it first.")
    if where:
        places = _with_tags(places, where)
    by_id = {place.name: place for place in places}

    def receive(run_id: str) -> int | None:
        listed = whole_index(place := by_id[run_id])
        if listed.kind != "run":
            raise SimlogError(f"{place} holds a {listed.kind}.", "Pull it by that URL.")
        return download(place, listed, run_folder(out, run_id), force)

    return _runs(receive, list(by_id), remote, "Pulling", progress)


def _refuse_where(where: Where, kind: Kind) -> None:
    if where:
        raise UsageError(f"--where chooses runs, and this is a {kind}.", "Leave it out.")


def _with_tags(places: list[Remote], where: Where) -> list[Remote]:
    """Those whose tags cannot be read stay, so that their failure is reported."""

    def header(place: Remote) -> RunHeader | None:
        try:
            size = whole_index(place).files[MANIFEST].size
            data = b"".join((place / MANIFEST).blocks(size))
            read = parse_bytes(RunHeader, data, place, RUN_FORMAT, SimlogError, RESTORE)
        except StorageError:
            raise
        except (SimlogError, KeyError):
            return None
        read.id = place.name
        return read

    headers = [read for read in each(header, places, places[0].stop) if read]
    kept = have_tags(headers, where)
    others = {run.id for run, keep in zip(headers, kept, strict=True) if not keep}
    return [place for place in places if place.name not in others]


def _one(kind: Kind, moved: int | None) -> Transfer:
    if moved is None:
        return Transfer(kind, unchanged=[kind])
    return Transfer(kind, copied=[kind], bytes=moved)


def _runs(
    copy: Callable[[str], int | None],
    ids: Sequence[str],
    remote: Remote,
    stage: str,
    progress: Progress,
) -> Transfer:
    """One run's fault does not stop the others. A fault of the storage or the disk does."""

    def attempt(run_id: str) -> int | SimlogError | None:
        try:
            return copy(run_id)
        except (StorageError, DiskError):
            raise
        except SimlogError as error:
            return error

    result = Transfer("run")
    outcomes = each(attempt, ids, remote.stop, lambda done: progress(stage, done, len(ids)))
    for run_id, outcome in zip(ids, outcomes, strict=True):
        if isinstance(outcome, SimlogError):
            result.failed[run_id] = str(outcome)
        elif outcome is None:
            result.unchanged.append(run_id)
        else:
            result.copied.append(run_id)
            result.bytes += outcome
    return result
