"""Driving the cells of a grid that have no run yet."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from pathlib import Path

from simlog.logger.fs.atomic import disk_errors
from simlog.logger.fs.locks import clear_abandoned, scratch_folder
from simlog.logger.runs.current import reinstate
from simlog.logger.store.manifests import STAGING
from simlog.logger.workers import Workers
from simlog.logger.workers.threads import in_threads
from simlog.scenarios.grid.cells import GridLike, expand
from simlog.scenarios.simulators import Simulator, get_simulator
from simlog.scenarios.sweep.job import CellJob, Driven, outcome
from simlog.scenarios.sweep.status import CellIndex, CellStatus, SweepStatus
from simlog.scenarios.sweep.time_limit import TimeLimit
from simlog.schemas.errors import UsageError
from simlog.schemas.progress import Notify, Progress, quiet


def run_sweep(
    specs: GridLike | Sequence[GridLike],
    logs: str | Path = "logs",
    simulator: str | Simulator = "builtin",
    *,
    workers: int | None = None,
    cluster: str | None = None,
    retry_rejected: bool = False,
    progress: Progress = quiet,
    notify: Notify = quiet,
) -> SweepStatus:
    """Give every cell a run in `logs`. A cell that fails is named in the result; the rest go on.

    `workers` defaults to all cores, and 0 drives in this process. `cluster` is the address of a
    Dask scheduler, whose workers need not see `logs` or the files that cells name. A worker is
    ended if its cell outlasts the simulator's `timeout_s`.
    """
    simulator = get_simulator(simulator)
    if not simulator.parallel:
        if cluster is not None or (workers or 1) > 1:
            raise UsageError(
                f"{simulator.name} drives one cell at a time.", "Leave out workers and cluster."
            )
        workers = 0
    index = CellIndex(Path(logs).absolute(), simulator)
    cells = index.validate(expand(specs, notify))
    finished_cells: dict[str, CellStatus] = {}
    kept = ("done",) if retry_rejected else ("done", "rejected")
    driven = reinstated = 0

    def finish(status: CellStatus) -> None:
        nonlocal reinstated
        if status.state != "failed":
            if successor := index.successor(status):  # A car or a track was changed back.
                reinstate(index.logs / str(status.run), successor)
                reinstated += 1
            index.files.record(status.cell, str(status.run))
        finished_cells[status.cell.id] = status
        progress("Driving", len(finished_cells), len(cells))

    def missing() -> Iterator[CellStatus]:
        for cell in cells:
            status = index.look_up(cell)
            if status.run is None or status.state in kept:
                if status.run is None or index.has_failures:
                    index.record_failure(status)
                finish(status)
            else:
                yield status

    progress("Driving", 0, len(cells))
    with ExitStack() as stack:
        stack.callback(clear_abandoned, index.logs / STAGING)  # Also what our workers have left.
        pool = stack.enter_context(Workers(workers, cluster))
        waiting = missing()
        if (first := next(waiting, None)) is not None:
            with disk_errors(index.logs):
                token = stack.enter_context(scratch_folder(index.logs / STAGING))
            stack.enter_context(simulator.session())
            stack.enter_context(pool)  # Workers end before the session and the token do.
            drive = _drive_here if cluster is None else _drive_on_cluster
            results = drive(chain([first], waiting), simulator, index.logs, pool, token)
            for status, stored, trace in stack.enter_context(closing(results)):
                driven += stored
                index.record_failure(status, trace)
                finish(status)
    if index.names_files and simulator.fingerprint_covers_inputs:
        from simlog.scenarios.sweep.older_runs import identify_inputs

        identify_inputs(index.logs, simulator)
    if reinstated:
        notify(f"Runs made current in the place of one with a later date: {reinstated:,}.")
    return SweepStatus([finished_cells[cell.id] for cell in cells], driven)


def _drive_here(
    cells: Iterator[CellStatus], simulator: Simulator, logs: Path, pool: Workers, token: Path
) -> Generator[Driven, None, None]:
    limit = TimeLimit(simulator.timeout_s, token)
    for finished in pool.map(partial(CellJob(simulator), logs, limit), cells):
        yield outcome(finished, limit)


def _drive_on_cluster(
    cells: Iterator[CellStatus], simulator: Simulator, logs: Path, pool: Workers, token: Path
) -> Generator[Driven, None, None]:
    from simlog.scenarios.sweep.cluster_job import ClusterJob, Request, store

    requests = (Request.of(status, simulator, logs) for status in cells)
    finished = pool.map(ClusterJob(simulator, logs, token), requests)
    yield from in_threads(partial(store, logs), finished)
