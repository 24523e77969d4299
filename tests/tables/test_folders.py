"""Many files in one import, and the shortcuts that make each of them quick."""

import os
import random

import numpy as np
import pytest

from simlog import import_paths, list_runs
from simlog.logger.importers import importing, jobs
from simlog.logger.importers.tables import delimited, detection
from support.bags import imu_messages, write_mcap
from support.can_logs import chassis, write_dbc, write_log
from support.mat_files import write_mat
from support.tables import write_tub


def table(rng):
    """A log of numbers, in one of the forms in which its neighbours may differ from it."""
    separator = rng.choice(",,,;\t|")
    names = rng.sample(["vx", "ay [g]", "ay [m/s^2]", "t_ns", "sec", "nanosec", "vx.text", ""], 3)
    cell = rng.choice(
        [
            lambda n: f"{rng.gauss(0, 9):.3f}",
            lambda n: f"{rng.gauss(0, 9):.2e}",
            lambda n: f"{n}",
            lambda n: f"{2**60 + n}",
            lambda n: f"{n}.5" if n % 70 else rng.choice(["", "nan", "n/a", "inf", " 1", "1,5"]),
        ]
    )
    lines = rng.choice([[], [], ["Venue: Ring", ""], ["Laps", "1,61.5", "2,60.9", ""]])
    lines += [separator.join(["time", *names])]
    lines += rng.choice([[], [separator.join(["ms", "km/h", "", "deg"])]])
    first = rng.choice([0, 135_850])
    lines += [separator.join([f"{first + n}", *map(cell, [n] * 3)]) for n in range(150)]
    if rng.random() < 0.3:
        lines.insert(rng.randrange(60, 150), rng.choice(["# Lap 2", "", "1", "1,2,3,4,5"]))
    return "\n".join(lines) + rng.choice(["\n", "\n", "\r\n", "", "\n15"])


def write_tables(folder, count):
    folder.mkdir()
    for number in range(count):
        (folder / f"{number:03}.csv").write_text(table(random.Random(number)))
    return folder


def contents(report):
    found = {path.name: str(error) for path, error in report.failed.items()}
    for item in report.imported:
        manifest = item.run.manifest.model_dump(exclude={"created"})
        found[item.path.name] = item.outcome, item.draft and item.draft.name, manifest
        found[item.path.name] += (repr(item.run.reader.read("table").to_pydict()),)
    return found


def test_shortcuts_for_even_tables_change_nothing(tmp_path, monkeypatch):
    folder = write_tables(tmp_path / "tables", 80)
    quick = contents(import_paths(folder, tmp_path / "a"))
    monkeypatch.setattr(detection, "_abridged", lambda lines, _: lines)
    monkeypatch.setattr(delimited, "_read_csv", lambda *_: None)
    assert contents(import_paths(folder, tmp_path / "b")) == quick


@pytest.fixture
def with_workers(monkeypatch):
    monkeypatch.setattr(jobs, "MIN_JOBS", 5)
    monkeypatch.setattr(jobs, "core_count", lambda: 2)
    return monkeypatch


def test_workers_give_what_one_process_gives_and_in_the_same_order(tmp_path, with_workers):
    folder = write_tables(tmp_path / "tables", 35)
    (folder / "012 empty.csv").write_text("time,vx\n")
    (folder / "013 copy.csv").write_bytes((folder / "009.csv").read_bytes())
    shared = import_paths(folder, tmp_path / "a", tags={"car": "mule"})
    assert list(shared.failed) == [folder / "012 empty.csv"]
    assert [item.path.stem for item in shared.imported if item.outcome != "new"] == ["013 copy"]
    assert [run.name for run in list_runs(tmp_path / "a").runs] == [f"{n:03}" for n in range(35)]
    assert not any((tmp_path / "a" / ".staging").iterdir())

    with_workers.undo()
    assert contents(import_paths(folder, tmp_path / "b", tags={"car": "mule"})) == contents(shared)


def test_workers_take_the_other_formats_too(tmp_path, with_workers):
    (day := tmp_path / "day").mkdir()
    for n in (1, 2):
        write_mcap(day / f"bag{n}.mcap", imu_messages(n + 5))
        write_log(day / f"bus{n}.log", [chassis(1, n), chassis(2, n)])
        write_tub(day / f"tub{n}", n + 2)
    write_mat(day / "drive.mat", {"t": np.arange(30.0)})
    by_workers = []

    def noted(*arguments):
        for done in jobs.in_workers(*arguments):
            by_workers.extend([done.path.stem[:3]] if done else [])
            yield done

    with_workers.setattr(importing, "in_workers", noted)
    report = import_paths(day, tmp_path / "logs", dbc=write_dbc(tmp_path / "car.dbc")).check()
    assert len(report.runs) == 7
    assert sorted(by_workers) == ["bag", "bag", "bus", "bus", "tub", "tub"]


def test_a_dead_workers_files_are_left_to_the_caller(tmp_path, with_workers):
    def store(job):
        return job if job != 13 else os._exit(1)

    results = list(jobs.in_workers(store, range(25), list(range(1, 25)), tmp_path))
    assert results == [None, *range(1, 11), *[None] * 10, *range(21, 25)]
