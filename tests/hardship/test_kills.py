"""SIGKILL at seeded moments of each job that writes.

    SIMLOG_KILLS=200 pytest tests/hardship/test_kills.py -s

Half of the kills come just before one of the job's changes to the file system, which finds narrow
windows. The others come at a time between its first change and its last. SIMLOG_KILL_SEED picks
other moments.
"""

import json
import os
import pickle
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress
from functools import partial

import numpy as np
import psutil
import pytest

import simlog
from simlog.logger.runs.catalog import recover_all, run_ids
from support import other_cars, unknown_cars
from support.bags import IMU, ros1, write_ros1
from support.can_logs import chassis, write_dbc, write_log
from support.hardship import (
    KEPT_FIT,
    Command,
    check_recording,
    counting_steps,
    run,
    snapshot,
    with_kept_fit,
    without_sealing,
)
from support.mat_files import write_mat
from support.sweeps import alive, until

BOUND_S = 0.25


def kept(state, prefix):
    return {
        name: content
        for name, content in state.items()
        if name.startswith(prefix) and "/." not in name
    }


class Stage:
    """A job that is run again after the kill, and must then leave what an undisturbed one does."""

    words = again = ""
    shortcut = None
    by_steps = True
    """False where the changes are made by its workers. It is then killed only by time."""

    def prepare(self, folder):
        pass

    def begun(self, command, folder):
        return command.read("steps")

    def check(self, folder, command, killed_at):
        """What a user finds just after the kill: each run is as it was, or as it will be."""
        listing = simlog.list_runs(folder / "logs")
        state = snapshot(folder)
        assert set(run_ids(self.start / "logs")) <= set(run_ids(folder / "logs"))
        assert listing.damaged.keys() <= simlog.list_runs(self.start / "logs").damaged.keys()
        for name in run_ids(folder / "logs"):
            self.is_old_or_new(state, f"logs/{name}/")

    def is_old_or_new(self, state, prefix):
        assert kept(state, prefix) in (kept(self.before, prefix), kept(self.after, prefix))

    def finish(self, folder):
        run(folder, self.again or self.words, self.shortcut)
        assert snapshot(folder) == self.after


class Recording(Stage):
    words = "record"

    def prepare(self, folder):
        shutil.rmtree(folder / "logs")

    def check(self, folder, command, killed_at):
        found = check_recording(folder / "logs", command.output, killed_at - BOUND_S)
        assert found is None or found.status in ("recovered", "complete")
        if found and found.status == "complete":
            check_recording(folder / "logs", command.output)

    def finish(self, folder):
        for path in folder.glob("logs/*"):
            os.utime(path, (0, 0))  # A folder with no run.json is spared while it is new.
        recover_all(folder / "logs")
        left = [path for path in folder.glob("logs/**/*") if path.is_file()]
        assert {path.suffix or path.name for path in left} <= {".json", ".parquet", ".lock"}
        assert len(list(folder.glob("logs/*"))) == len(run_ids(folder / "logs"))


class Sealing(Recording):
    words = "seal"


class Recovery(Stage):
    words = "ls"

    def prepare(self, folder):
        shutil.rmtree(folder / "logs")
        self.recorded = Command(folder, "seal", without_sealing).wait(-signal.SIGKILL).output

    def check(self, folder, command, killed_at):
        assert check_recording(folder / "logs", self.recorded).status == "recovered"


class Import(Stage):
    words = "import laps --mapping log.toml --tag car=mule"


class ImportAgain(Stage):
    """A damaged run, with its user's tag and file, is mended by importing its source again."""

    words = "import first.csv"

    def prepare(self, folder):
        next(folder.glob("logs/table-*/streams/*/*.parquet")).write_bytes(b"")

    def is_old_or_new(self, state, prefix):
        assert json.dumps(self.after).count('"driver": "ann"') == 2  # As a tag and as an edit
        assert f"{prefix}notes.txt" in self.after or "table" not in prefix
        super().is_old_or_new(state, prefix)


class ImportFormats(Stage):
    """The formats that need a spool, a worker or a second pass, and a logger with a position."""

    words = "import day --dbc car.dbc"

    def prepare(self, folder):
        (day := folder / "day").mkdir()
        write_dbc(folder / "car.dbc")
        for ending in ("log", "asc", "blf"):
            write_log(day / f"bus.{ending}", [chassis(1.7e9 + n / 50, n) for n in range(50)])
        write_mat(day / "drive.mat", {"t": np.arange(999) / 50, "v": np.ones(999)})
        write_ros1(day / "old.bag", [("/imu", IMU, n, ros1(IMU)) for n in range(1, 9)], "lz4")
        rows = "".join(f"1359{n:02}.10 +2689.8{n:02} -0673.4 +01.5\n" for n in range(30))
        (day / "lap.vbo").write_text(f"[column names]\ntime lat long velocity\n[data]\n{rows}")


class ImportMerged(Stage):
    words = "import first.csv late.csv --merge --mapping first.toml --mapping late.toml"

    def prepare(self, folder):
        rows = np.loadtxt(folder / "first.csv", delimiter=",", skiprows=1) + np.array([3, 0, 0, 0])
        np.savetxt(folder / "late.csv", rows, "%.5f", ",", header="t,v,r,a", comments="")
        for name in ("first.toml", "late.toml"):
            shutil.copy(folder / "log.toml", folder / name)


class ImportWithWorkers(Stage):
    words, by_steps = "import many", False

    def prepare(self, folder):
        (folder / "many").mkdir()
        for number in range(40):
            (folder / "many" / f"{number:02}.csv").write_text(f"t,v\n0,{number}\n1,2\n")

    def begun(self, command, folder):
        return len(run_ids(folder / "logs")) > len(run_ids(self.start / "logs"))


class Sweep(Stage):
    words = "scenarios run more.toml --workers 0"


class SweepWithWorkers(Stage):
    words, by_steps = "scenarios run wide.toml --workers 2", False
    again = "scenarios run wide.toml --workers 0"

    def prepare(self, folder):
        vary = "maneuver = 'step-steer'\nmu = { from = 0.3, to = 0.8, count = 24 }"
        (folder / "wide.toml").write_text(f"[vary]\n{vary}\n")

    def begun(self, command, folder):
        return len(run_ids(folder / "logs")) > len(run_ids(self.start / "logs"))


class Build(Stage):
    words = "build-dataset --out data --rate 10"

    def check(self, folder, command, killed_at):
        simlog.open_dataset(folder / "data")
        self.is_old_or_new(snapshot(folder), "data/")


class Training(Stage):
    words = "train data --model paper-mlp --epochs 150 --device cpu --out new"

    def check(self, folder, command, killed_at):
        try:
            simlog.open_model(folder / "new").weights()
        except simlog.SimlogError as error:
            assert "has not finished" in error.problem or "is not a model" in error.problem
        else:
            weights = "new/weights.safetensors"
            assert snapshot(folder)[weights] == self.after[weights]


class Export(Stage):
    words = "export table --out laps/out.csv"

    def check(self, folder, command, killed_at):
        self.is_old_or_new(snapshot(folder), "laps/out.csv")


class Push(Stage):
    """The dataset goes to a store, which gives all of it or nothing."""

    words = "push data file://{folder}/store"

    def check(self, folder, command, killed_at):
        with suppress(simlog.SimlogError):
            simlog.pull(f"file://{folder}/store", folder / "back")
        assert kept(snapshot(folder / "back"), "") in ({}, kept(snapshot(folder / "data"), ""))


class Pull(Stage):
    """Runs come from a store, and each appears whole."""

    words = "pull file://{folder}/store logs"

    def prepare(self, folder):
        simlog.push(folder / "logs", f"file://{folder}/store")
        for name in run_ids(folder / "logs")[1:]:
            shutil.rmtree(folder / "logs" / name)


class FitCar(Stage):
    """The car is fitted once: that takes most of the time, and writes nothing."""

    words = "fit-car --logs car-logs {facts} --out car.toml"
    shortcut = staticmethod(with_kept_fit)
    fit = None

    def prepare(self, folder):
        car, logs = unknown_cars.random_car("compact", 1), folder / "car-logs"
        log, facts = unknown_cars.winding_road(car, 70, seed=1, share=0.7), unknown_cars.facts(car)
        other_cars.store_part(logs, log, 0, 1, labelled_s=0)
        (logs / run_ids(logs)[0]).rename(logs / "drive")
        if FitCar.fit is None:
            fit = simlog.fit_car(**facts, logs=logs)
            FitCar.fit = pickle.dumps((fit, fit.report()))
        (folder.parent / KEPT_FIT).write_bytes(FitCar.fit)
        typed = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in facts.items())
        self.words = self.words.replace("{facts}", typed)

    def check(self, folder, command, killed_at):
        self.is_old_or_new(snapshot(folder), "car.toml")


class SimToReal(FitCar):
    """With a small grid of its user's."""

    words = "sim-to-real --logs car-logs {facts} --out mine --epochs 1 --workers 0"

    def prepare(self, folder):
        super().prepare(folder)
        (folder / "mine").mkdir()
        (folder / "mine/sim-to-real.json").write_text('{"written": {}}')
        vary = "car = 'car.toml'\nmaneuver = 'sine-sweep'\nmu = [0.7, 1]\nspeed_kph = [50, 70, 90]"
        (folder / "mine/grid.toml").write_text(f"[vary]\n{vary}\n")

    def check(self, folder, command, killed_at):
        for name in ("mine/car.toml", "mine/grid.toml", "mine/model/weights.safetensors"):
            self.is_old_or_new(snapshot(folder), name)


STAGES = [Recording, Sealing, Recovery, Import, ImportAgain, Sweep, SweepWithWorkers, Build]
STAGES += [Training, Export, Push, Pull, FitCar, SimToReal]
STAGES += [ImportFormats, ImportMerged, ImportWithWorkers]
KILLS = int(os.environ.get("SIMLOG_KILLS", 2 * len(STAGES)))


def start(stage, folder, die_at=None):
    """Start the job on a copy of its folder, and return when its work has begun."""
    shutil.copytree(stage.start, folder)
    command = Command(folder, stage.words, partial(counting_steps, die_at, shortcut=stage.shortcut))
    while not stage.begun(command, folder) and command.process.is_alive():
        time.sleep(0.001)
    return command


def steps_of(command):
    return [float(line) for line in command.read("steps").splitlines()]


@pytest.mark.parametrize("kind", STAGES, ids=lambda kind: kind.__name__)
def test_a_kill_loses_nothing_and_leaves_nothing_behind(kind, project, tmp_path):
    stage, folder = kind(), tmp_path / "work"
    stage.start = project(tmp_path / "start")
    stage.prepare(stage.start)
    stage.before = snapshot(stage.start)
    command = start(stage, folder)
    began = time.monotonic()
    steps = steps_of(command.wait(0))
    span = (steps[-1] if stage.by_steps else time.monotonic()) - began
    stage.after, counts = snapshot(folder), Counter()

    for number in range(-(-KILLS // len(STAGES))):
        shutil.rmtree(folder)
        rng = random.Random(f"{os.environ.get('SIMLOG_KILL_SEED', 0)}/{kind.__name__}/{number}")
        by_step = number % 2 == 0 and stage.by_steps
        command = start(stage, folder, rng.randrange(1, len(steps)) if by_step else None)
        workers = []
        if not by_step:
            time.sleep(rng.uniform(0, max(span, 0)))
            with suppress(psutil.NoSuchProcess):
                workers = psutil.Process(command.process.pid).children(recursive=True)
            killed_at = time.monotonic()
            command.process.kill()
        made = steps_of(command.wait(0, -signal.SIGKILL))
        until(lambda workers=workers: not any(map(alive, workers)), 10)
        counts["kills"] += 1
        counts["in mid-work"] += bool(command.status) and snapshot(folder) != stage.after

        # On a copy, since looking also mends: the job must cope with what the kill left.
        seen = shutil.copytree(folder, tmp_path / "seen")
        stage.check(seen, command, made[-1] if by_step else killed_at)
        if isinstance(stage, Recording):
            stage.finish(seen)
        else:
            stage.finish(folder)
        shutil.rmtree(seen)
    print(f"\n{kind.__name__}: {dict(counts)}, of {len(steps)} steps in {span:.2f} s")
    assert counts["in mid-work"] or KILLS < 100


@pytest.mark.parametrize("from_end", [1, 2, 3])
def test_a_kill_in_the_last_steps_of_sealing_leaves_nothing_behind(from_end, project, tmp_path):
    stage = Sealing()
    stage.start = project(tmp_path / "start")
    stage.prepare(stage.start)
    steps = steps_of(start(stage, tmp_path / "whole").wait(0))
    start(stage, tmp_path / "work", len(steps) - from_end + 1).wait(0, -signal.SIGKILL)
    stage.finish(tmp_path / "work")
