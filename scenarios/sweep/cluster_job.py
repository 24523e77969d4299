"""A cell on a cluster: its files go to a worker, and its run comes back.

Each thread of a Dask worker drives in a process of its own, as a local sweep does. So a cell that
hangs or crashes fails alone, and the Dask worker lives on. That process stores the run in a
temporary logs folder, from which it is sent back, or in the real one if it sees that.
"""

import os
import pickle
import shutil
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import lru_cache, partial
from pathlib import Path

import cloudpickle
import xxhash

from simlog.logger.fs.atomic import disk_errors
from simlog.logger.store.manifests import MANIFEST
from simlog.logger.workers import Finished, Workers
from simlog.scenarios.plugins import modules_beside_plugins
from simlog.scenarios.simulators import Parameters, SentFile, Simulator
from simlog.scenarios.sweep.job import CellJob, Driven, failed, make_room, outcome
from simlog.scenarios.sweep.status import CellStatus, stored_status
from simlog.scenarios.sweep.time_limit import TimeLimit
from simlog.schemas.errors import SimlogError
from simlog.schemas.run import RunManifest

Files = dict[str, bytes]
"""Contents, by path within a folder."""

_THREAD = threading.local()


@dataclass
class Request:
    """A cell with all that a worker needs to drive it."""

    status: CellStatus
    parameters: Parameters
    files: dict[str, SentFile] = field(default_factory=dict)
    earlier: Files = field(default_factory=dict)
    """The manifest of its damaged or rejected run, which holds the user's edits."""

    @staticmethod
    def of(status: CellStatus, simulator: Simulator, logs: Path) -> "Request":
        request = Request(status, status.cell.parameters)
        with suppress(OSError, SimlogError):  # The worker fails this cell, and names the file.
            request.files = simulator.sent_files(request.parameters)
        with suppress(OSError):
            request.earlier[MANIFEST] = (logs / str(status.run) / MANIFEST).read_bytes()
        return request


class ClusterJob:
    """Sent to each Dask worker, which leaves it to its own processes to unpickle the simulator.

    `token` is a folder that the sweep has made below `logs`, by which a worker knows that disk.
    """

    def __init__(self, simulator: Simulator, logs: Path, token: Path) -> None:
        self._logs, self._token = logs, token
        self._job = cloudpickle.dumps(CellJob(simulator))
        self._modules = modules_beside_plugins()
        self._timeout_s = simulator.timeout_s

    def __call__(self, request: Request) -> tuple[Driven, Files]:
        driver: _Driver | None = getattr(_THREAD, "driver", None)
        if driver is None or driver.modules != self._modules:
            if driver is not None:
                driver.close()
            driver = _THREAD.driver = _Driver(self._modules)
        shared = self._logs if os.access(self._token, os.W_OK) else None
        return driver.drive(self._job, request, self._timeout_s, shared)


class _Driver:
    """One thread's process and folder. The process ends with the Dask worker."""

    def __init__(self, modules: Files) -> None:
        from distributed import get_worker

        self.modules = modules
        self._exit = ExitStack()
        parent = Path(get_worker().local_directory)  # Dask clears it, also after a kill.
        with disk_errors(parent):
            self._folder = Path(self._exit.enter_context(tempfile.TemporaryDirectory(dir=parent)))
            _write(self._folder / "modules", modules)
        self._process = self._exit.enter_context(Workers(1))

    def close(self) -> None:
        self._exit.close()

    def drive(
        self, job: bytes, request: Request, timeout_s: float, shared: Path | None
    ) -> tuple[Driven, Files]:
        # The same name for each cell, so that a track or a policy is loaded once.
        place, status = self._folder / "cell", request.status
        run, limit = place / "logs" / str(status.run), TimeLimit(timeout_s, place)
        with disk_errors(self._folder), ExitStack() as stack:
            place.mkdir()
            stack.callback(shutil.rmtree, place)
            _write(run, request.earlier)
            parameters, originals = with_copies(request, place / "files")
            work = partial(
                _drive, job, self._folder / "modules", shared or run.parent, limit, parameters
            )
            (finished,) = self._process.map(work, [status])
            driven = outcome(finished, limit)
            for copy, original in originals.items():
                driven.status.reason = driven.status.reason.replace(copy, original)
            return driven, _read(run) if driven.stored and not shared else {}


_load = lru_cache(maxsize=2)(pickle.loads)


def _drive(
    job: bytes,
    modules: Path,
    logs: Path,
    limit: TimeLimit,
    parameters: Parameters,
    requested: CellStatus,
) -> Driven:
    if str(modules) not in sys.path:
        sys.path.append(str(modules))
    loaded: CellJob = _load(job)
    return loaded(logs, limit, requested, parameters)


def with_copies(request: Request, folder: Path) -> tuple[Parameters, dict[str, str]]:
    """The parameters as they name this worker's files, and the folder that each copy came from.

    A file that the worker sees is used in place, since it may name others beside it.
    """
    parameters, originals = dict(request.parameters), {}
    for name, (path, content, value) in request.files.items():
        if content is None and not path.is_file():
            raise SimlogError(
                f"{path}: it is too large to send with each cell, and a worker does not have it.",
                "Copy it to the same path on every worker.",
            )
        if content is None or (os.access(path, os.R_OK) and path.read_bytes() == content):
            continue
        copies = folder / xxhash.xxh3_64_hexdigest(bytes(path.parent))
        _write(copies, {path.name: content})
        parameters[name], originals[str(copies)] = str(copies / value), str(path.parent)
    return parameters, originals


def store(logs: Path, finished: Finished[Request, tuple[Driven, Files]]) -> Driven:
    """Put a worker's run into `logs`, whole or not at all."""
    from simlog.logger.runs.origins import share_origin
    from simlog.logger.runs.staged import StagedRun

    requested = finished.item.status
    if finished.error is not None:
        return failed(requested, finished.error, finished.trace)
    driven, files = finished.result()
    if not files:
        return driven
    manifest = RunManifest.model_validate_json(files.pop(MANIFEST))
    manifest.created = datetime.now(timezone.utc)  # Workers' clocks may disagree.
    with StagedRun(logs, manifest) as staged:
        reader = staged.reader()
        with disk_errors(logs):
            _write(reader.folder, files)
        share_origin(reader, logs)
        make_room(reader, logs, requested)
        return Driven(stored_status(requested.cell, staged.publish().manifest), stored=True)


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _read(folder: Path) -> Files:
    paths = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
