"""Each command on a full or read-only disk, beside another, on a wild clock and among damaged runs.

It gives the undisturbed result or a clear error, and loses nothing.
"""

import json
import os
import re
import shutil
from contextlib import suppress

import numpy as np
import pytest

import simlog
from simlog.logger.runs.current import superseded
from simlog.scenarios import cars
from simlog.trainers.checkpoint import load_state, save_state
from support.hardship import Command, check_recording, jumping_clock, run, snapshot

WRITERS = {
    "import": "import laps --mapping log.toml",
    "import known": "import first.csv --tag car=mule",
    "export csv": "export table --out out/rows.csv",
    "export parquet": "export table --out out/rows.parquet",
    "export mcap": "export table --out out/rows.mcap",
    "tag": "tag table mu=0.4",
    "map": "map table flip.toml",
    "mark": "mark table --from 1 --to 2",
    "sweep": "scenarios run more.toml --workers 0",
    "scenarios export": "scenarios export grid.toml --to carmaker --out cm",
    "build": "build-dataset --out data --rate 10",
    "train": "train data --model paper-mlp --epochs 2 --device cpu --out new",
    "export-onnx": "export-onnx model --out model.onnx",
    "demo": "demo shown",
}
EVALUATE = "evaluate model data --split train --json"
READERS = {
    "ls": "ls --json",
    "show": "show table --json",
    "check": "check --json",
    "status": "scenarios status grid.toml --json",
    "finished sweep": "scenarios run grid.toml --json",
    "known import": "import first.csv",
    "coverage": "coverage data table --json",
}


@pytest.fixture(scope="module")
def undisturbed(project, tmp_path_factory):
    """What a command prints, and the folder that it leaves."""
    known = {}

    def get(words):
        if words not in known:
            folder = project(tmp_path_factory.mktemp("undisturbed") / "work")
            known[words] = run(folder, words).output, snapshot(folder)
        return known[words]

    return get


def fill(disk, spare=0):
    disk.remount(f"size={disk.used() + spare}")


def is_clear(command, cause):
    return re.search(rf"^error: .*{cause}.*\n\S", command.errors, re.MULTILINE)


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_or_read_only_disk_is_named_and_costs_nothing(name, project, disk, undisturbed):
    words, folder = WRITERS[name], disk.folder / "work"
    inside = project(disk.inside / "work")
    before, after = snapshot(inside), undisturbed(words)[1]

    disk.remount("ro")
    assert is_clear(done := Command(folder, words, disk.enter).wait(1), "Read-only"), done.errors
    disk.remount("rw")
    for spare in (0, 20_000):
        fill(disk, spare)
        done = Command(folder, words, disk.enter).wait(0, 1)
        now = snapshot(inside)
        if done.status == 0:
            break
        assert is_clear(done, "No space left"), done.errors
        unfinished = {"new/model.json", "new/curves.jsonl", "new/checkpoint.safetensors"}
        assert before.keys() <= now.keys()
        for path in now.keys() - unfinished:
            assert now[path] in (before.get(path, ""), after.get(path, "")), path
    else:
        disk.remount("size=200m")
        run(folder, words, disk.enter)
    assert snapshot(inside) == after


@pytest.mark.parametrize("name", READERS)
def test_reading_needs_no_room_and_no_right_to_write(name, project, disk, undisturbed):
    words, folder = READERS[name], disk.folder / "work"
    inside = project(disk.inside / "work")
    for cache in list(inside.glob("logs/*/cache")):
        shutil.rmtree(cache)
    before = snapshot(inside)
    for hardship in (lambda: fill(disk), lambda: disk.remount("ro")):
        hardship()
        assert run(folder, words, disk.enter).output == undisturbed(words)[0]
        assert snapshot(inside) == before


@pytest.mark.parametrize("spare", [0, 400_000])
def test_a_recording_that_fills_the_disk_keeps_what_was_written(disk, spare):
    (disk.inside / "work").mkdir()
    (disk.inside / "filler").write_bytes(b"x")
    folder, logs = disk.folder / "work", disk.inside / "work" / "logs"
    fill(disk, spare)
    recorder = Command(folder, "seal", disk.enter).wait(1)
    assert is_clear(recorder, "No space left"), recorder.errors
    assert bool(recorder.output) == bool(spare) == any(logs.iterdir())
    listed = []
    for options in ("rw", "ro", "rw,size=200m"):
        disk.remount(options)
        listed.append(json.loads(run(folder, "ls --json", disk.enter).output))
        check_recording(logs, recorder.output)
    assert all(entry["status"] in ("recovered", "truncated") for entry in listed[-1])
    assert len({str([entry["streams"] for entry in each]) for each in listed}) == 1


def together(folder, *commands):
    return [each.wait(0, 1) for each in [Command(folder, words) for words in commands]]


@pytest.mark.parametrize("name", [n for n in WRITERS if n != "mark"])
def test_the_same_command_twice_at_once_leaves_what_one_does(name, project, tmp_path, undisturbed):
    words, folder = WRITERS[name], project(tmp_path / "work")
    both = together(folder, words, words)
    assert 0 in (command.status for command in both)
    # The dataset of one demo may be replaced while it draws its picture.
    cause = "dataset" if name == "demo" else "(another process|exists)"
    for command in both:
        assert not command.status or is_clear(command, cause), command.errors
    assert snapshot(folder) == undisturbed(words)[1]


def test_different_commands_share_a_logs_folder_and_no_edit_is_lost(project, tmp_path):
    folder = project(tmp_path / "work")
    next(folder.glob("logs/table-*/streams/*/*.parquet")).write_bytes(b"")
    (first,) = (path.name for path in folder.glob("logs/table-*"))
    done = together(
        folder,
        "import first.csv --tag a=1",
        *(f"tag {first} {name}=1" for name in "bcd"),
        *(f"import laps --mapping log.toml --tag {name}=1 --tag origin=simulated" for name in "ef"),
        *("scenarios run more.toml --workers 0", "build-dataset --out data", "ls", "seal"),
    )
    assert [each.errors for each in done if each.status] == []
    listing = simlog.list_runs(folder / "logs")
    assert not listing.damaged and len(listing.runs) == 5 + 2 + 8 + 1
    for each in listing.runs:
        if each.manifest.source == "table":
            assert each.tags.keys() - {"origin"} == (
                {"driver", *"abcd"} if each.id == first else {*"ef"}
            )
    assert len(simlog.open_dataset(folder / "data").read())


@pytest.mark.parametrize("name", ["import", "sweep", "build", "train", "export mcap"])
def test_a_wall_clock_that_jumps_changes_no_result(name, project, tmp_path, undisturbed):
    run(folder := project(tmp_path / "work"), WRITERS[name], jumping_clock)
    assert snapshot(folder) == undisturbed(WRITERS[name])[1]


def test_a_recording_keeps_even_time_while_the_wall_clock_jumps(tmp_path):
    (folder := tmp_path / "work").mkdir()
    recorded = check_recording(folder / "logs", run(folder, "record", jumping_clock).output)
    steps = np.diff(recorded.stream("s0")["t_receive_ns"])
    assert recorded.status == "complete" and 0 < steps.min() <= steps.max() < 60e9


def test_the_car_that_was_driven_last_is_current_whatever_the_clock_said(project, tmp_path):
    folder = project(tmp_path / "work")
    car = (cars._SHIPPED / "compact.toml").read_text()
    (folder / "van-grid.toml").write_text('[vary]\nmaneuver = "step-steer"\ncar = "van.toml"')
    for mass in ("1400", "1500", "1600"):
        (folder / "van.toml").write_text(car.replace("1350", mass))
        clock = jumping_clock if mass == "1500" else None
        said = run(folder, "scenarios run van-grid.toml --workers 0 --json", clock).output
        listed = simlog.list_runs(folder / "logs").runs
        runs = [one for one in listed if one.tags.get("car") == "van.toml"]
        withdrawn = superseded(one.manifest for one in runs)
        current = [one.id for one in runs if one.id not in withdrawn]
        assert current == [json.loads(said)["cells"][0]["run"]]


def flip(path):
    data = bytearray(path.read_bytes())
    data[100 : len(data) * 3 // 4 : 50] = bytes(len(data[100 : len(data) * 3 // 4 : 50]))
    path.write_bytes(data)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


HARMS = {
    "no run.json": lambda manifest, part: manifest.unlink(),
    "empty run.json": lambda manifest, part: manifest.write_bytes(b""),
    "a time with no zone": lambda manifest, part: edit(manifest, created="2020-01-01T00:00:00"),
    "no part": lambda manifest, part: part.unlink(),
    "no streams": lambda manifest, part: shutil.rmtree(part.parents[1]),
    "cut part": lambda manifest, part: os.truncate(part, part.stat().st_size // 2),
    "flipped bits": lambda manifest, part: flip(part),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_run_is_named_and_the_others_stay_usable(harm, project, tmp_path):
    folder = project(tmp_path / "work")
    bad, *good = sorted(path for path in folder.glob("logs/*") if path.name[0] not in ".t")
    HARMS[harm](bad / "run.json", next(bad.glob("streams/state*/*.parquet")))

    listed = run(folder, "ls --json")
    assert len(json.loads(listed.output)) == 5
    assert bad.name in listed.errors or harm == "flipped bits"  # It looks only at a file's end.
    found = json.loads(Command(folder, "check --json").wait(1).output)
    assert {each["run"] for each in found if each["severity"] == "error"} == {bad.name}
    refused = Command(folder, f"export {bad.name} --out rows.csv").wait(1)
    assert is_clear(refused, bad.name) and not (folder / "rows.csv").exists()
    # The dataset now holds the only readable rows of that run.
    assert bad.name in Command(folder, "build-dataset --out data").wait(1).errors
    built = json.loads(run(folder, "build-dataset --out data --json --force").output)
    assert [each["id"] for each in built["left_out"]] == [bad.name]
    assert {each["id"] for each in built["runs"]} > {path.name for path in good}
    assert (
        json.loads(run(folder, "scenarios run grid.toml --workers 0 --json").output)["driven"] == 1
    )


@pytest.mark.parametrize("name", ["data/dataset.json", "data/train/part-00000.parquet"])
def test_a_damaged_dataset_is_named_and_can_be_built_again(name, project, tmp_path, undisturbed):
    folder = project(tmp_path / "work")
    os.truncate(folder / name, 10)
    assert is_clear(refused := Command(folder, WRITERS["train"]).wait(1), "data"), refused.errors
    shutil.rmtree(folder / "new", ignore_errors=True)
    assert "build-dataset --force" in refused.errors
    run(folder, WRITERS["build"] + " --force")
    assert snapshot(folder) == undisturbed(WRITERS["build"])[1]


@pytest.mark.parametrize("name", ["model/model.json", "model/weights.safetensors"])
def test_a_damaged_model_is_named(name, project, tmp_path):
    folder = project(tmp_path / "work")
    os.truncate(folder / name, 100)
    for words in (WRITERS["export-onnx"], EVALUATE):
        assert is_clear(refused := Command(folder, words).wait(1), name), refused.errors
    assert not (folder / "model.onnx").exists()


def test_a_damaged_checkpoint_is_never_resumed(tmp_path):
    save_state(path := tmp_path / "checkpoint", {"epoch": 3, "weights": np.ones(4, np.float32)})
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with suppress(simlog.SimlogError):
            state = load_state(path)
            assert (state["epoch"], list(state["weights"])) == (3, [1] * 4)
