"""A real `dask scheduler` and real `dask worker` processes, on loopback or in namespaces."""

import os
import socket
import subprocess
import sys
import time
import tracemalloc
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from simlog.logger.runs.catalog import list_runs, open_run, run_ids
from simlog.logger.workers import Workers, map_items
from simlog.scenarios import cars
from simlog.scenarios.grid.cells import expand
from simlog.scenarios.simulators import get_simulator
from simlog.scenarios.sweep import cluster_job, driving
from simlog.scenarios.sweep.cluster_job import Request, with_copies
from simlog.scenarios.sweep.driving import run_sweep
from simlog.scenarios.sweep.status import WRITTEN, CellStatus, files_stamp
from simlog.schemas.errors import SimlogError
from support.machines import FAR, NEAR, two_machines
from support.sweeps import PLUGIN, alive, contents, dask_cluster, started, until

pytest.importorskip("distributed")

BESIDE = """
import os, time
def hold_s(mu):
    if mu == 0.9 and "DOOMED" in os.environ:
        time.sleep(600)  # The sweep cannot end before this worker does.
    return 3
"""
GRID = """
[vary]
mu = { from = 0.5, to = 1, step = 0.1 }
car = "van.toml"
[[cases]]
maneuver = "flick"
speed_kph = [30, 40, 50, 60, 70, 80]
[[cases]]
maneuver = "race-track"
track = "road.csv"
[[cases]]
maneuver = "replay"
log = "real/drive"
from_s = [0, 1]
"""


@pytest.fixture
def cluster(tmp_path):
    """Takes the number of workers, and of threads in each."""
    with ExitStack() as stack:
        yield lambda *sizes, **named: stack.enter_context(
            dask_cluster(tmp_path / "dask", *sizes, **named)
        )


def everything(logs):
    """By run, each file. Of a manifest, all but the times."""
    found = {}
    for run in list_runs(logs).runs:
        files = filter(Path.is_file, run.folder.rglob("*"))
        found[run.id] = {path.relative_to(run.folder): path.read_bytes() for path in files}
        assert run.manifest.details.pop(WRITTEN) == files_stamp(run.folder)
        found[run.id][Path("run.json")] = run.manifest.model_dump(exclude={"created"})
    return found


def test_workers_that_see_no_file_give_the_local_runs_though_one_is_killed(cli, tmp_path, logs):
    (tmp_path / "plugin.py").write_text(
        "from beside import hold_s\n" + PLUGIN.replace("1.4, 3]", "1.4, hold_s(self.mu)]")
    )
    (tmp_path / "beside.py").write_text(BESIDE)
    compact = (Path(cars.__file__).parent / "compact.toml").read_text()
    (tmp_path / "van.toml").write_text(compact.replace("1350", "1600"))
    (tmp_path / "road.csv").write_text("x,y\n0,0\n50,0\n100,5\n150,20\n")
    (tmp_path / "grid.toml").write_text(GRID)
    swept = run_sweep({"vary": {"maneuver": "step-steer"}}, tmp_path / "real", workers=0)
    (tmp_path / "real" / swept.cells[0].run).rename(tmp_path / "real/drive")
    args = ["scenarios", "run", "grid.toml", "--plugin", "plugin.py"]
    address = f"tcp://{NEAR}:8786"
    with two_machines(tmp_path) as (near, far), ExitStack() as stack:
        assert subprocess.check_output([*far, "ls", "-A", tmp_path]) == b""

        def start(*command, on):
            return stack.enter_context(started(tmp_path, *command, on=on))

        start("dask", "scheduler", "--host", NEAR, "--no-dashboard", on=near)
        options = ["--host", FAR, "--nthreads", 1, "--no-nanny", "--no-dashboard"]
        worker = ["dask", "worker", address, *options, "--local-directory", tmp_path]
        doomed = start(*worker, on=[*far, "env", "DOOMED=1"])
        until(lambda: f":{8786:04X} " in Path(f"/proc/{doomed.pid}/net/tcp").read_text())
        sweep = start("simlog", *args, "--cluster", address, on=near)
        until(lambda: len(run_ids(logs)) >= 3 or sweep.poll() is not None)
        children = psutil.Process(doomed.pid).children()
        doomed.kill()
        start(*worker, on=far)
        assert len(run_ids(logs)) < 54
        printed, errors = sweep.communicate(timeout=300)
    assert sweep.returncode == 0, errors
    assert "54 planned, 54 done" in printed
    assert children and until(lambda: not any(map(alive, children)))
    cli(*args, "--logs", "local", "--workers", 0)
    assert everything(logs) == everything(tmp_path / "local")
    assert not any((logs / ".staging").iterdir())


def test_a_run_that_is_driven_again_keeps_its_edits_and_datasets_are_the_same(
    cli, cluster, tmp_path, logs, monkeypatch
):
    address, _ = cluster(1)
    grid = {"vary": {"maneuver": "step-steer", "speed_kph": [40, 50, 60]}}
    with monkeypatch.context() as patch:  # A worker that sees the logs stores its runs itself.
        patch.delattr(cluster_job, "make_room")
        first = open_run(run_sweep(grid, logs, cluster=address).cells[0].run, logs)
    first.update(tags={"liked": True})
    whole = contents(logs)
    next(first.folder.rglob("*.parquet")).unlink()
    drive = driving._drive_on_cluster
    monkeypatch.setattr(driving, "_drive_on_cluster", lambda *a: drive(*a[:-1], logs / "unseen"))
    assert run_sweep(grid, logs, cluster=address).driven == 1
    assert contents(logs) == whole
    assert len(list((logs / ".replaced").iterdir())) == 1

    cli("build-dataset", "--out", "far", "--cluster", address)
    cli("build-dataset", "--out", "near")
    far, near = (sorted((tmp_path / name).rglob("*.parquet")) for name in ("far", "near"))
    assert [path.read_bytes() for path in far] == [path.read_bytes() for path in near] != []


def test_replies_wait_on_the_workers_until_they_are_taken(cluster):
    address, _ = cluster(1, threads=8)
    size = 8 * 2**20
    with Workers(cluster=address) as pool:
        tracemalloc.start()
        try:
            for finished in pool.map(bytes, [size] * 40):
                assert len(finished.result()) == size
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 10 * size  # There are 32 in flight.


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


def test_a_cell_that_hangs_or_crashes_fails_alone_and_its_worker_lives(
    cluster, toy, tmp_path, logs
):
    address, (_, worker) = cluster(1, threads=2)
    args = [*toy(8, "hang", "die", "raise"), "--timeout", 5, "--cluster", address]
    with started(tmp_path, "simlog", "scenarios", "run", *args) as sweep:
        printed, errors = sweep.communicate(timeout=120)
    assert "8 done, 3 failed" in printed and worker.poll() is None
    for cause in ("stopped after 5 s", "died (exit status 9)", "the tyre came off"):
        assert cause in errors
    assert sum("in drive" in path.read_text() for path in (logs / ".failed").iterdir()) == 2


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


def test_no_dask_module_prints_the_traceback_of_a_closed_connection(cluster):
    script = f"""
import logging
from distributed.comm import CommClosedError
from simlog.logger.workers.cluster import Cluster

joined = Cluster({cluster(0)[0]!r})
for module in ("batched", "client", "core"):
    logging.getLogger(f"distributed.{{module}}").error("closed", exc_info=CommClosedError())
logging.getLogger("distributed.batched").error("another fault")
joined.close()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "another fault" in done.stderr
    assert "CommClosedError" not in done.stderr


def test_a_malformed_address_is_named(cli):
    done = cli("scenarios", "run", "lateral-stability", "--cluster", "foo://127.0.0.1:1", status=1)
    assert "unknown address scheme" in done.stderr


def test_a_worker_gets_a_copy_of_a_policy_and_must_have_a_large_file(tmp_path, monkeypatch):
    pytest.importorskip("gymnasium")
    policy = tmp_path / "mine.py"
    policy.write_text("def act(observation): return 0")
    simulator = get_simulator("gym", env="CartPole-v1", policy=f"{policy}:act")
    status = CellStatus(expand({"vary": {"seed": 1}})[0], "waiting")
    request = Request.of(status, simulator, tmp_path)
    fingerprint = simulator.fingerprint(request.parameters)
    assert with_copies(request, tmp_path / "copies")[0] == request.parameters

    monkeypatch.setattr("simlog.scenarios.simulators.MAX_SENT_BYTES", 5)
    large = Request.of(status, simulator, tmp_path)
    policy.unlink()
    assert simulator.fingerprint(with_copies(request, tmp_path / "copies")[0]) == fingerprint
    with pytest.raises(SimlogError, match=r"mine\.py: it is too large to send"):
        with_copies(large, tmp_path / "copies")
