"""What the tests of sweeps share: a user's plugin, and watching real processes."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import psutil

from simlog.logger.runs.catalog import list_runs

PLUGIN = '''
import os, re, time
from pathlib import Path
import numpy as np, pyarrow as pa
from simlog.scenarios.maneuvers import Maneuver, Plan, Steering, register_maneuver
from simlog.scenarios.simulators import Simulator, register_simulator

@register_maneuver("flick")
class Flick(Maneuver):
    flick_deg: float = 30

    def lay_out(self, car):
        steering = Steering.from_degrees([0, 1, 1.2, 1.4, 3], [0, 0, self.flick_deg, 0, 0])
        return Plan(self.speed, self.mu, steering=steering, start_speed=self.speed)

@register_simulator("toy")
class Toy(Simulator):
    """`act` goes wrong for as long as the file `trouble` lies beside this one."""

    parameters = ("n", "act", "speed_kph")

    def __init__(self, pause=0):
        self.pause = pause

    def drive(self, cell, run):
        print("driving", cell["n"])
        time.sleep(self.pause)
        if Path(__file__).with_name("trouble").exists():
            if cell.get("act") == "raise":
                raise ValueError("the tyre came off")
            if cell.get("act") == "die":
                os._exit(9)
            if cell.get("act") == "hang":
                Path("hanging").touch()
                re.match("(a*)*b", "a" * 99)  # It never lets go of the GIL.
        t = np.arange(200)
        run.write("state", pa.table({"t_ns": t * 10**7, "speed": t * 0 + 10.0, "x": t * cell["n"]}))
'''


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def started(folder, module, *args, on=()):
    """A Python module's command in the background. It is killed at the end of the block."""
    command = [*on, sys.executable, "-m", module, *map(str, args)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    if module == "dask":
        pipes = dict.fromkeys(pipes, subprocess.DEVNULL)
    with subprocess.Popen(command, cwd=folder, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def dask_cluster(folder, count, threads=1):
    """A scheduler and workers on loopback, in a folder of their own. Gives its address and them."""
    import distributed

    folder.mkdir()
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def dask(*args):
            return stack.enter_context(started(folder, "dask", *args, *loopback))

        card = folder / "scheduler.json"
        processes = [dask("scheduler", "--port", 0, "--scheduler-file", card)]
        until(lambda: card.exists() and card.read_text().endswith("}"))
        address = json.loads(card.read_text())["address"]
        options = ["--nthreads", threads, "--no-nanny", "--local-directory", folder]
        processes += [dask("worker", address, *options) for _ in range(count)]
        with distributed.Client(address) as client:
            until(lambda: len(client.nthreads()) == count)
        yield address, processes


def contents(logs):
    """Each run's tags and Parquet bytes, by its id."""
    listing = list_runs(logs)
    assert not listing.damaged
    return {
        run.id: (run.tags, [path.read_bytes() for path in sorted(run.folder.rglob("*.parquet"))])
        for run in listing.runs
    }
