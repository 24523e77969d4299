"""Whatever happens to a logs folder or its index, a listing is what reading every run gives."""

import json
import os
import random
import shutil
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from itertools import compress

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic_core import to_json

from simlog.logger.bridges.python.recorder import Recorder
from simlog.logger.runs import index
from simlog.logger.runs.catalog import list_runs, open_run, run_ids
from simlog.logger.runs.index_file import NAME
from simlog.logger.runs.listing import overview
from simlog.logger.runs.rows import tag_line
from simlog.logger.runs.selecting import have_tags, locate_runs
from simlog.logger.runs.trash import remove_runs, restore_runs
from simlog.logger.runs.versions import changed_labels, labelled_tags, labelling_keys
from simlog.schemas.run import RunHeader

START = datetime(2024, 1, 1, tzinfo=timezone.utc)


@pytest.fixture
def reads(monkeypatch):
    """The runs whose manifests a scan has read. Any change is indexed at once."""
    monkeypatch.setattr(index, "MIN_CHANGES", 1)
    monkeypatch.setattr(index, "SETTLING_NS", 0)
    names, read_row = [], index.read_row

    def counting(folder, mappings):
        names.append(folder.name)
        return read_row(folder, mappings)

    monkeypatch.setattr(index, "read_row", counting)
    return names


@pytest.fixture
def filled(logs):
    for number in range(6):
        with Recorder(logs, tags={"n": number % 2, "driver": "ann"}) as recorder:
            recorder.write("state", pa.table({"t_ns": [0, 10**9], "speed": [1.0, 2.0]}))
    return logs


def next_tick(logs):
    """Wait for the file system's clock, as `SETTLING_NS` would."""
    probe = logs.parent / "tick"
    probe.touch()
    before = probe.stat().st_ctime_ns
    while probe.stat().st_ctime_ns == before:
        probe.touch()


def assert_true(logs):
    next_tick(logs)
    shown, truth = overview(logs=logs), list_runs(logs)
    assert list(shown.summaries()) == truth.summary()
    lines = list(shown.lines())[1:]
    assert len(lines) == len(truth.runs) + len(truth.damaged)
    for line, run in zip(lines, truth.runs, strict=False):
        assert line.split()[:3] == f"{run.id} {run.manifest.name} {run.status} python".split()[:3]
        assert line.endswith(tag_line(run.tags))
    opened = list_runs(logs, verify=False)
    if not opened.damaged:
        assert open_run("last", logs).id == opened.runs[-1].id
    if any(run.tags["n"] == 1 for run in opened.runs):
        kept = compress(opened.runs, have_tags([run.manifest for run in opened.runs], {"n": 1}))
        chosen = {folder.name for folder in locate_runs((), logs, {"n": 1})}
        assert chosen == {run.id for run in kept} | opened.damaged.keys()


def edit_in_place(run, **keys):
    """It keeps the file's inode and time, and its size too if the keys do."""
    path, stat = run.folder / "run.json", (run.folder / "run.json").stat()
    text = json.dumps(json.loads(path.read_bytes()) | keys, separators=(",", ":"))
    path.write_text(text.ljust(stat.st_size))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def replace_by(run, other):
    if other.id != run.id:
        shutil.rmtree(run.folder)
        shutil.copytree(other.folder, run.folder)


def part(run):
    return next(run.folder.rglob("*.parquet"))


CHANGES = [
    lambda run, other, n: run.update(tags={"n": 1 - run.tags["n"]}),
    lambda run, other, n: run.rename(f"name{n}"),
    lambda run, other, n: run.mark(0, 0.5),
    lambda run, other, n: run.folder.rename(run.folder.with_name(f"moved{n}")),
    lambda run, other, n: shutil.copytree(run.folder, run.folder.with_name(f"copy{n}")),
    lambda run, other, n: shutil.rmtree(run.folder),
    lambda run, other, n: replace_by(run, other),
    lambda run, other, n: edit_in_place(run, tags=run.tags | {"driver": "bob"}),
    lambda run, other, n: edit_in_place(run, created=f"{2100 + n}-01-01T00:00:00Z"),
    lambda run, other, n: edit_in_place(run, status="recording"),
    lambda run, other, n: remove_runs(run.id, logs=run.folder.parent),
    lambda run, other, n: (run.folder / "run.json").write_text("{"),
    lambda run, other, n: (run.folder / "run.json").unlink(),
    lambda run, other, n: part(run).unlink(),
    lambda run, other, n: part(run).write_bytes(part(run).read_bytes()[:-9]),
]


@pytest.mark.parametrize("seed", range(3))
def test_a_listing_follows_every_change_by_simlog_or_by_hand(filled, reads, seed):
    choose = random.Random(seed)
    for name in run_ids(filled):
        shutil.copytree(filled / name, filled / f"spare-{name}")
    assert_true(filled)
    for number, change in enumerate(choose.sample(CHANGES, len(CHANGES))):
        runs = list_runs(filled).runs
        change(choose.choice(runs), choose.choice(runs), number)
        assert_true(filled)
    restore_runs(logs=filled)
    assert_true(filled)
    assert not (filled / ".trash").exists()


def test_only_changed_runs_are_read_and_a_mended_one_comes_back(filled, reads):
    assert_true(filled)
    run = open_run("last", filled)
    whole, _ = part(run).read_bytes(), reads.clear()
    part(run).write_bytes(whole[:-1])
    assert list(overview(logs=filled).table.damaged) == [run.id]
    part(run).write_bytes(whole)
    assert_true(filled)
    assert reads == []
    run.update(tags={"n": 7})
    assert [folder.name for folder in locate_runs((), filled, {"n": 7})] == reads == [run.id]


def test_a_run_that_has_only_just_changed_is_never_taken_from_the_index(filled, reads, monkeypatch):
    monkeypatch.setattr(index, "SETTLING_NS", 10**13)
    monkeypatch.setattr(index, "MIN_CHANGES", 0)
    for _ in range(2):
        overview(logs=filled)
    assert len(reads) == 12 and (filled / NAME).exists()


def test_a_damaged_index_is_ignored_and_written_again(filled, reads):
    truth = list(overview(logs=filled).lines())
    whole, choose = (filled / NAME).read_bytes(), random.Random(0)
    for _ in range(150):
        at = choose.randrange(len(whole))
        flipped = whole[:at] + bytes([whole[at] ^ 1 << choose.randrange(8)]) + whole[at + 1 :]
        (filled / NAME).write_bytes(choose.choice([flipped, flipped, whole[:at]]))
        assert list(overview(logs=filled).lines()) == truth
        reads.clear()
        overview(logs=filled)
        assert reads == []


def test_damage_that_shows_only_when_the_index_is_rewritten_loses_no_run(filled, reads):
    overview(logs=filled)
    damaged = (filled / NAME).read_bytes().replace(b"driver=ann", b"driver=bob")
    (filled / NAME).write_bytes(damaged)
    first, *_, last = list_runs(filled).runs
    first.update(tags={"n": 1})
    assert open_run("last", filled).id == last.id
    assert_true(filled)


def test_an_index_that_cannot_be_written_changes_nothing(filled, reads):
    (filled / NAME).mkdir()
    assert_true(filled)
    assert not list(filled.glob("*.tmp"))


def test_a_writer_that_is_killed_leaves_the_old_index(filled, reads):
    overview(logs=filled)
    before = (filled / NAME).read_bytes()
    open_run("last", filled).update(tags={"n": 5})
    dying = f"""
import json, os
from simlog.logger.runs import index
index.MIN_CHANGES = index.SETTLING_NS = 0
json.dump = lambda *_: os._exit(9)
index.scan_runs({str(filled)!r})
"""
    assert subprocess.run([sys.executable, "-c", dying]).returncode == 9
    assert (filled / NAME).read_bytes() == before and list(filled.glob(".*.tmp"))
    assert_true(filled)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["van.toml", "Van.toml", "/home/a/van.toml", "compact", 911]),
            st.sampled_from([None, "aaaaaa1", "bbbbbb2", "unknown"]),
            st.sampled_from([None, "c1", "c2"]),
            st.sampled_from([{}, {"track": 3}, {"track": "../ring.csv"}, {"mu": 0.5}]),
        ),
        max_size=12,
    )
)
def test_labels_from_one_run_of_each_kind_are_those_from_all(drawn):
    runs = [
        RunHeader(
            id=f"r{-number}",
            source="builtin",
            created=START + timedelta(seconds=number),
            cell=cell,
            versions={"car": version} if version else {},
            tags={"car": car, **others},
        )
        for number, (car, version, cell, others) in enumerate(drawn)
    ]
    kinds = [to_json(labelling_keys(run)).decode() for run in runs]
    labels = changed_labels(kinds)
    quick = {run.id: run.tags | labels[kind] for run, kind in zip(runs, kinds, strict=True)}
    assert quick == labelled_tags(runs)
