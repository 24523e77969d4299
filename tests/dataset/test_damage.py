"""One damaged run among many, damaged datasets, and mangled mappings and recipes."""

import json
import shutil

import numpy as np
import pytest

import simlog
from simlog.logger.check import parallel
from simlog.logger.check import runs as checking
from simlog.logger.dataset.frame_cache import FrameCache
from simlog.schemas.run import Losses, StreamInfo
from support.fuzzing import fuzz, mutate
from support.mangling import renumbered, retyped
from support.runs import clock, drive, picture, ros, sim, store, ticks, wander

RECIPE = b"""rate = 20
channels = ["ay", "vx"]
delay_s = 0.1
lookahead = 3
seed = 1
select = { tags = { mu = { min = 0.1 } }, max_loss = 0.5 }
tags.pace = { channel = "vx", scale = 3.6, step = 10 }
tags.grip = { tag = "mu", edges = [0.5], labels = ["low", "high"], scale = 1 }
trim = { start_s = 0.1, end_s = 0.1 }
filter.vx = { min = 2 }
idle = { below = { ay = 0.1 }, keep_s = 2 }
noise.ay = { std = 0.1, bias = 0.05 }
split = { train = 70, test = 30, guard_s = 1, stratify = ["grip"] }
"""
MAPPING = b"""time = { from = "t", unit = "ms" }
streams.s = { shift_s = 1.5 }
sensors.imu = { channels = ["ay"], position_m = [1, 0, 0.3], orientation_deg = [0, 0, 1] }
invalid.pit = { from = "t", min = 10, max = 20 }
[channels]
ay = { from = "ay", unit = "m/s^2", sign = -1, scale = 2, offset = 0.1, shift_s = 0.1 }
gear = { from = ["t", "vx"], combine = "mean", scale = 0.001, absent = { field = "t", equals = 0 } }
"""


@pytest.fixture
def three(logs):
    t = ticks(4)
    for seed, name in enumerate(("a", "bad", "c")):
        turn = 0.2 * wander(t, seed)
        streams = {
            "/clock": clock(t, t + 1),
            "s": ros(t, t=1000 * t, vx=20 + wander(t, seed + 9), yaw_rate=turn, ay=20 * turn),
        }
        run = store(logs, streams, name, tags={"mu": 0.4})
    run.mark(1, 2)
    simlog.check_runs(logs=logs)
    return logs


def part(logs):
    return next((logs / "bad" / "streams").glob("s-*/*.parquet"))


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def remap(logs):
    path = logs / "bad" / "run.json"
    path.write_text(path.read_text().replace("s:vx", "s:gone"))


def forget_clock(logs):
    path = logs / "bad" / "run.json"
    manifest = json.loads(path.read_bytes())
    manifest["streams"]["/clock"] |= {"parts": [], "rows": 0}
    path.write_text(json.dumps(manifest))


HARMS = {
    "clock without rows": forget_clock,
    "missing part": lambda logs: part(logs).unlink(),
    "cut part": lambda logs: part(logs).write_bytes(part(logs).read_bytes()[:500]),
    "flipped bit": lambda logs: flip(part(logs)),
    "other part": lambda logs: shutil.copy(next(logs.glob("a/*/clock*/*")), part(logs)),
    "missing manifest": lambda logs: (logs / "bad" / "run.json").unlink(),
    "empty manifest": lambda logs: (logs / "bad" / "run.json").write_text(""),
    "edited manifest": remap,
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_run_is_named_and_the_others_go_on(three, tmp_path, harm):
    HARMS[harm](three)
    errors = [(f.run, f.code) for f in simlog.check_runs(logs=three) if f.fails]
    manifest = simlog.build_dataset(out=tmp_path / "set", logs=three).manifest
    assert errors == [("bad", "damaged")]
    assert [run.id for run in manifest.runs] == ["a", "c"]
    assert [entry.id for entry in manifest.left_out] == ["bad"]


def test_processes_give_what_threads_give(three, tmp_path, monkeypatch):
    part(three).unlink()
    (shutil.copytree(three / "a", three / "d") / "run.json").write_text("")

    def results(out):
        for cache in three.glob("*/cache"):
            shutil.rmtree(cache)
        built = simlog.build_dataset(out=tmp_path / out, logs=three)
        return simlog.check_runs(logs=three), built.manifest, built.files("train")[0].read_bytes()

    expected = results("threads")
    monkeypatch.setattr(parallel, "MIN_RUNS_FOR_PROCESSES", 0)
    assert results("processes") == expected
    assert [finding.code for finding in simlog.check_runs(["d"], three)] == ["damaged"]


def test_a_cache_that_still_parses_is_not_believed(logs):
    stream = drive(0, 30)
    run = store(logs, {"s": stream | {"ay": -stream["ay"]}})
    before = simlog.check_runs([run])
    path = run.folder / "cache" / "check"
    path.write_bytes(path.read_bytes().replace(b'"error"', b'"note"'))
    assert simlog.check_runs([run]) == before and before[0].fails


def test_a_closing_check_of_the_first_rows_never_passes_for_a_whole_one(logs, monkeypatch):
    monkeypatch.setattr(checking, "SUMMARY_ROWS", 1000)
    stream, lossy = drive(0, 30), StreamInfo(losses=Losses(causes={"queue": 9}))
    stream["vx"] = np.where(np.arange(3001) > 1500, 900 * stream["vx"], stream["vx"])
    run = store(logs, {"s": stream}, infos={"s": lossy})
    found = checking.first_findings(run.reader)
    assert [f.code for f in found if f.severity != "note"] == ["partial", "loss"]
    assert any(finding.fails for finding in simlog.check_runs([run]))


@pytest.mark.parametrize("file", ["run.json", "part"])
def test_no_damage_to_one_run_stops_a_check_or_a_build(three, file):
    path = part(three) if file == "part" else three / "bad" / file

    def read(data, folder):
        path.write_bytes(data)
        try:
            simlog.check_runs(logs=three)
            built = simlog.build_dataset({"channels": ["ay", "vx"]}, out=folder / "set", logs=three)
        except simlog.SimlogError as error:
            assert " mix " in error.problem or "gravity" in error.problem, error
            return
        assert {"a", "c"} <= {run.id for run in built.manifest.runs}

    fuzz(read, [path.read_bytes()], 60, change=mutate if file == "part" else retyped)


def test_any_recipe_gives_a_dataset_or_a_clear_error(three):
    def read(data, folder):
        (folder / "recipe.toml").write_bytes(data)
        simlog.build_dataset(folder / "recipe.toml", out=folder / "set", logs=three).read()

    fuzz(read, [RECIPE], 80, change=renumbered)


def test_any_mapping_gives_channels_or_a_clear_error(three):
    def read(data, folder):
        (folder / "mapping.toml").write_bytes(data)
        run = simlog.open_run(shutil.copytree(three / "a", folder / "logs" / "a"))
        run.update(mapping=folder / "mapping.toml")
        run.channels()
        simlog.check_runs([run])
        simlog.build_dataset(out=folder / "set", logs=folder / "logs").read()

    fuzz(read, [MAPPING], 80, change=renumbered)


@pytest.fixture
def filmed(logs, tmp_path):
    camera = sim(ticks(4, 10), frame=np.array([picture(n) for n in range(41)], object))
    store(logs, {"s": drive(0, 4), "camera": camera})
    return simlog.build_dataset({"rate": 10, "split": {"train": 1}}, out=tmp_path / "s", logs=logs)


@pytest.mark.parametrize("file", ["dataset.json", "train/part-00000.parquet"])
def test_a_damaged_dataset_gives_rows_or_a_clear_error(filmed, file):
    path = filmed.folder / file

    def read(data, _):
        path.write_bytes(data)
        shutil.rmtree(filmed.folder / "cache", ignore_errors=True)
        dataset = simlog.open_dataset(filmed.folder)
        dataset.read()
        dataset.windows(length=3, normalize=True)[:]
        FrameCache(dataset)[[0]]

    fuzz(read, [path.read_bytes()], 80, change=retyped if file == "dataset.json" else mutate)


@pytest.mark.parametrize("decoded", [True, False])
def test_a_cut_frame_cache_is_built_again(filmed, decoded):
    before = FrameCache(filmed, decoded=decoded)[[0, 30]]
    (path,) = filmed.folder.glob("cache/*/frames")
    path.write_bytes(path.read_bytes()[:-100])
    assert np.array_equal(FrameCache(filmed, decoded=decoded)[[0, 30]], before)


def test_an_open_dataset_never_pairs_its_manifest_with_newer_rows(three, tmp_path):
    opened = simlog.build_dataset(out=tmp_path / "set", logs=three)
    simlog.build_dataset(out=tmp_path / "set", logs=three, rate=10)
    with pytest.raises(simlog.SimlogError, match="built again"):
        opened.read()


def test_any_times_give_a_check_and_rows_or_a_clear_error():
    def read(data, folder):
        stamps = np.frombuffer(data[: len(data) // 16 * 16], np.int64).reshape(2, -1)
        if stamps.size:
            t = np.arange(stamps.shape[1]) / 10
            streams = {
                "a": {"t_receive_ns": stamps[0], "ay": wander(t, 0)},
                "b": {"t_receive_ns": stamps[1], "vx": 9 + wander(t, 1)},
            }
            run = store(folder / "logs", streams)
            assert "damaged" not in {finding.code for finding in simlog.check_runs([run])}
            run.channels()
            simlog.build_dataset(out=folder / "set", logs=folder / "logs")

    t = np.tile(ticks(10, 20), 2)
    fuzz(read, [np.tile(ros(t)["t_receive_ns"], 2).tobytes()], 80)
