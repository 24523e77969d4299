"""Real simlog processes that start at once, and the hardships that they can be put through.

Each is forked from a server that has only imported the libraries, and then runs the real command
line, or one of the two recording programs below.
"""

import ctypes
import datetime
import hashlib
import json
import multiprocessing
import os
import pickle
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        *("filelock", "numba", "pandas", "polars", "scipy.linalg", "scipy.signal", "pytest"),
        *(
            "simlog.cli.main",
            "simlog.logger.bridges.python.recorder",
            "simlog.logger.importers.importing",
        ),
        *("simlog.demo", "simlog.trainers.training", "simlog.logger.check.examine"),
        *(
            "simlog.scenarios.simulators.builtin.simulation",
            "numba.np.arraymath",
            "matplotlib.figure",
        ),
    ]
)
_CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir"}
_NEW_MOUNTS, _OWN_FOLDER = 0x20000, 0x200
DEMO_GRID = {"vary": {"maneuver": ["j-turn", "race-track"], "mu": 0.8, "speed_kph": [60, 70]}}
STREAMS = 4
KEPT_FIT = "fit.pickle"


class Command:
    """Starts `simlog WORDS` in `folder`. `hardship` is called in the new process first."""

    def __init__(self, folder, words, hardship=None):
        self.words = words
        self.said = folder.with_name(f"{folder.name}-{os.urandom(4).hex()}")
        self.said.mkdir()
        self.process = _FORKS.Process(target=_main, args=(folder, words, self.said, hardship))
        self.process.start()

    def wait(self, *statuses):
        """See it end with one of these statuses, and without a traceback."""
        self.process.join(300)
        self.process.kill()
        self.status = self.process.exitcode
        self.output, self.errors = (self.read(name) for name in ("output", "errors"))
        report = f"{self.words} gave {self.status}\n{self.output[-2000:]}{self.errors}"
        assert self.status in statuses and "Traceback" not in self.errors, report
        return self

    def read(self, name):
        with suppress(FileNotFoundError):
            return (self.said / name).read_text()
        return ""


def run(folder, words, hardship=None):
    return Command(folder, words, hardship).wait(0)


def _main(folder, words, said, hardship):
    from simlog import SimlogError, demo
    from simlog.cli.main import main
    from simlog.logger.importers import jobs

    for number, name in ((1, "output"), (2, "errors")):
        os.dup2(os.open(said / name, os.O_WRONLY | os.O_CREAT), number)
    demo.GRIDS, jobs.MIN_JOBS = [DEMO_GRID], 30
    sys.dont_write_bytecode = True
    os.chdir(folder.parent)
    if hardship:
        hardship(said)
    os.chdir(folder)
    sys.argv = ["simlog", *(word.format(folder=folder) for word in words.split())]
    try:
        {"record": _record, "seal": _seal}.get(words, main)()
    except SimlogError as error:
        sys.exit(f"error: {error}")


def _small_parts():
    from simlog.logger.runs import live

    live.LiveRun.__init__.__defaults__ = (None, 150_000)


def _record():
    """A simulator's loop at 1 kHz. It prints each number once it is written, and the time."""
    from pydantic import BaseModel

    import simlog

    class Sample(BaseModel):
        number: int
        vx: float
        padding: bytes

    _small_parts()
    with simlog.Recorder(tags={"mu": 0.4}) as recorder:
        for number in range(600):
            sample = Sample(number=number, vx=number, padding=b"x" * 300)
            for stream in range(STREAMS):
                recorder.write(f"s{stream}", sample, t_s=number / 1000)
            print(number, time.monotonic(), flush=True)
            due = time.monotonic() + 0.001
            while time.monotonic() < due:
                if number < 200:  # Later on the loop is busy, and never offers the GIL.
                    time.sleep(0.001)


def _seal():
    """Writes batches faster than they are sealed, so that most of its time goes to sealing."""
    import numpy as np
    import pyarrow as pa

    import simlog

    _small_parts()
    with simlog.Recorder(tags={"mu": 0.4}) as recorder:
        for start in range(0, 6000, 500):
            number = np.arange(start, start + 500)
            rows = pa.table({"t_ns": number * 10**6, "number": number, "vx": number * 1.0})
            for stream in range(STREAMS):
                recorder.write(f"s{stream}", rows)
            print(number[-1], 0, flush=True)  # A batch is safe at once.


def counting_steps(die_at, said, shortcut=None):
    """Log the time of each change to the file system, and be killed just before one of them."""
    log, steps = os.open(said / "steps", os.O_WRONLY | os.O_CREAT), iter(range(10**9))

    def hear(event, arguments):
        if event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            if re.search(r"__pycache__|/cache\b|^/dev/", str(arguments[0])):
                return  # Caches are no part of the work.
            os.write(log, f"{time.monotonic()}\n".encode())
            if next(steps) == die_at:
                os.kill(os.getpid(), signal.SIGKILL)

    if shortcut:
        shortcut(said)
    sys.addaudithook(hear)


def with_kept_fit(said):
    """The fit of a car and its report come from a file beside the folder."""
    from simlog.scenarios.identification import fitting

    fit, report = pickle.loads(said.with_name(KEPT_FIT).read_bytes())
    type(fit).report = lambda _: report
    fitting.identification = lambda *_: SimpleNamespace(run=lambda _: fit)


def without_sealing(_):
    """A recorder that dies with all of its journals unsealed."""
    from simlog.logger.runs import live

    live.LiveRun._seal = lambda *_: None
    live.finish = lambda *_: os.kill(os.getpid(), signal.SIGKILL)


def jumping_clock(_):
    """For this process alone, the wall clock leaps by days, to and fro, at each reading."""
    real, leaps = time.time_ns, iter(range(10**9))

    def time_ns():
        return real() + (-3, 400, -900, 1)[next(leaps) % 4] * 86_400 * 10**9

    class Jumping(datetime.datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.datetime.fromtimestamp(time_ns() / 1e9, tz)

    time.time_ns, time.time = time_ns, lambda: time_ns() / 1e9
    for name, module in list(sys.modules.items()):
        if name.startswith("simlog.") and vars(module).get("datetime") is datetime.datetime:
            module.datetime = Jumping


class Disk:
    """A file system in memory at `folder`, in a mount namespace that only its commands enter."""

    def __init__(self, folder, holder):
        self.folder, self._holder = folder, holder
        self.inside = Path(f"/proc/{holder}/root{folder}")
        """The way in for the test itself."""

    def enter(self, _):
        libc = ctypes.CDLL(None)
        mounts = os.open(f"/proc/{self._holder}/ns/mnt", os.O_RDONLY)
        assert libc.unshare(_OWN_FOLDER) == libc.setns(mounts, _NEW_MOUNTS) == 0

    def remount(self, options):
        inside = ["nsenter", "--mount", f"--target={self._holder}"]
        subprocess.run([*inside, "mount", "-o", f"remount,{options}", self.folder], check=True)

    def used(self):
        stat = os.statvfs(self.inside)
        return (stat.f_blocks - stat.f_bfree) * stat.f_frsize


@contextmanager
def own_disk(folder):
    """None where this user may not mount."""
    folder.mkdir()
    script = 'mount -t tmpfs -o size=200m tmpfs "$0" && echo mounted && read line'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script, folder], **pipes) as holder:
        yield Disk(folder, holder.pid) if holder.stdout.readline() else None


def snapshot(folder):
    """What each file holds, hidden ones too, without times, caches and the locks that stay."""
    found = {}
    for path in folder.rglob("*"):
        inside = path.relative_to(folder)
        if path.is_file() and path.name != ".lock" and inside.parts[-2:] != ("cache", "check"):
            found[inside.as_posix()] = _essence(path)
    return found


def _essence(path):
    if path.name == "run.json":
        manifest = json.loads(path.read_bytes())
        manifest["created"] = manifest["details"]["written"] = None
        return manifest
    if path.name == "model.json":
        return json.loads(path.read_bytes()) | {"dataset": None, "created": None}
    if path.name == "curves.jsonl":
        return [json.loads(line) | {"elapsed_s": 0} for line in path.read_bytes().splitlines()]
    return hashlib.sha256(path.read_bytes()).hexdigest()


def check_recording(logs, printed, until=float("inf")):
    """The one run in `logs` has, in order, each sample that was written before `until`."""
    import simlog

    lines = [line.split() for line in printed.splitlines(keepends=True) if line.endswith("\n")]
    due = max((int(number) for number, when in lines if float(when) < until), default=-1)
    listing = simlog.list_runs(logs)
    assert not listing.damaged and len(listing.runs) in ((1,) if due >= 0 else (0, 1))
    for run in listing.runs:
        assert run.tags == {"mu": 0.4}
        for name in (f"s{stream}" for stream in range(STREAMS)):
            rows = run.stream(name) if name in run.manifest.streams else {}
            numbers = list(rows["number"]) if "number" in rows else []
            assert numbers == list(range(len(numbers))) and len(numbers) > due
        if due >= 0:
            assert run.channels()["vx"].to_list() == run.stream("s0")["number"].to_list()
        return run
    return None
