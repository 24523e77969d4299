"""A real `dask scheduler` and real `dask worker` processes, on loopback."""

import os
import socket
import time
from contextlib import ExitStack

import pytest

from simlog.logger.runs.catalog import run_ids
from simlog.logger.workers import Workers, map_items
from simlog.scenarios.grid.cells import expand
from simlog.scenarios.simulators import get_simulator
from simlog.scenarios.sweep.job import CellJob
from simlog.scenarios.sweep.status import CellStatus
from simlog.schemas.errors import DiskError, SimlogError
from support.sweeps import contents, dask_cluster, started, until

pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    """Takes the number of workers, and of threads in each."""
    with ExitStack() as stack:
        yield lambda *sizes, **named: stack.enter_context(
            dask_cluster(tmp_path / "dask", *sizes, **named)
        )


def test_a_sweep_that_loses_a_worker_gives_the_local_runs_data(cli, cluster, toy, tmp_path, logs):
    (tmp_path / "grid.toml").write_text(
        "[vary]\nmu = { from = 0.3, to = 1, step = 0.05 }\nspeed_kph = [30, 50, 70]\n"
        '[[cases]]\nmaneuver = ["flick", "j-turn", "slalom-18"]'
    )
    args = ["scenarios", "run", "grid.toml", "--plugin", "plugin.py"]
    address, (_, doomed, _) = cluster(2)
    with started(tmp_path, "simlog", *args, "--cluster", address) as sweep:
        until(lambda: len(run_ids(logs)) >= 20 or sweep.poll() is not None)
        doomed.kill()
        assert len(run_ids(logs)) < 135
        printed, errors = sweep.communicate(timeout=300)
    assert sweep.returncode == 0, errors
    assert "135 planned, 135 done" in printed
    cli(*args, "--logs", "local")
    assert contents(logs) == contents(tmp_path / "local")

    cli("build-dataset", "--out", "far", "--cluster", address)
    cli("build-dataset", "--out", "near", "--logs", "local")
    far, near = (sorted((tmp_path / name).rglob("*.parquet")) for name in ("far", "near"))
    assert [path.read_bytes() for path in far] == [path.read_bytes() for path in near] != []

    failing = cli("scenarios", "run", *toy(2, "raise"), "--cluster", address, status=1)
    assert "2 done, 1 failed" in failing.stdout
    assert "the tyre came off" in failing.stderr


def test_a_cluster_keeps_order_and_reports_the_loss_of_its_scheduler(cluster, monkeypatch):
    monkeypatch.setattr("simlog.logger.workers.cluster.CONNECT_S", 2)
    address, (scheduler, worker) = cluster(1)
    with Workers(cluster=address) as pool:
        results = pool.map(lambda n: (n, os.getpid()), range(10**6), ordered=True)
        assert [next(results).result() for _ in range(30)] == [(n, worker.pid) for n in range(30)]
        scheduler.kill()
        with pytest.raises(SimlogError, match="scheduler is gone"):
            list(results)


def test_an_item_that_kills_dask_workers_spares_the_rest_of_its_batch(cluster, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    address, _ = cluster(3)

    def work(n):
        if n == 399:
            time.sleep(1)  # Dask also blames what the worker has finished and not yet reported.
            os._exit(1)
        return n

    done = map_items(work, range(400), cluster=address, ordered=True)
    assert [one.value for one in done] == [*range(399), None]


def test_a_cell_times_out_while_other_threads_of_its_worker_finish_theirs(cluster, toy, tmp_path):
    address, _ = cluster(2, threads=3)
    args = [*toy(0), "--option", "pause=0.2", "--timeout", 5, "--cluster", address]
    cases = "n = 0\nact = 'hang'", "n = { from = 1, to = 20, step = 1 }"
    (tmp_path / "toy.toml").write_text("".join(f"[[cases]]\n{case}\n" for case in cases))
    with started(tmp_path, "simlog", "scenarios", "run", *args) as sweep:
        printed, errors = sweep.communicate(timeout=120)
    assert "20 done, 1 failed" in printed and "stopped after 5 s" in errors


def test_a_cluster_without_workers_is_given_up(cluster, monkeypatch):
    monkeypatch.setattr("simlog.logger.workers.cluster.PATIENCE_S", 0.5)
    with pytest.raises(SimlogError, match="no workers"):
        list(map_items(abs, [1], cluster=cluster(0)[0]))


def test_an_address_with_no_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("simlog.logger.workers.cluster.CONNECT_S", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(SimlogError, match="no Dask scheduler answers"):
            Workers(cluster=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


def test_a_sweep_that_loses_its_scheduler_says_so_and_keeps_its_runs(cluster, toy, tmp_path, logs):
    address, (scheduler, _) = cluster(1)
    args = ["scenarios", "run", *toy(5000), "--option", "pause=0.01", "--cluster", address]
    with started(tmp_path, "simlog", *args) as sweep:
        stored = until(lambda: run_ids(logs))
        scheduler.kill()
        errors = sweep.communicate(timeout=120)[1]
    assert "scheduler is gone" in errors
    assert "Traceback" not in errors, errors
    assert contents(logs).keys() >= set(stored)


def test_a_malformed_address_is_named(cli):
    done = cli("scenarios", "run", "lateral-stability", "--cluster", "foo://127.0.0.1:1", status=1)
    assert "unknown address scheme" in done.stderr


def test_a_worker_with_a_disk_of_its_own_stores_nothing(logs):
    logs.mkdir()
    job = CellJob(get_simulator(), logs, logs / "made-on-another-disk")
    with pytest.raises(DiskError, match="does not see this folder"):
        job(CellStatus(expand("lateral-stability")[0], "waiting", "run"))
    assert not any(logs.iterdir())
