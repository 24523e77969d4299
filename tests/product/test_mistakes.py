"""Slips of the hand give the right result or a remedy, and cost nothing."""

import os

import pytest
from rich.console import Console

import simlog
from simlog.cli.recording_display import status_table
from simlog.logger.bridges.watching import RecordingStatus, TopicStatus
from simlog.scenarios.coverage import write_grid
from simlog.schemas.run import Losses
from support.kept_models import KEPT
from support.runs import drive, store

WRITERS = {
    "export": lambda out, logs, force: simlog.export_run("last", out, force=force, logs=logs),
    "export-onnx": lambda out, _, force: simlog.export_onnx(KEPT / "paper-mlp", out, force=force),
    "coverage": lambda out, _, force: write_grid([{"car": "compact"}], out, force),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_out_follows_a_link_and_refuses_what_is_no_file(write, logs, tmp_path):
    store(logs, {"s": drive(0)})
    (mine := tmp_path / "mine.csv").write_text("mine")
    (link := tmp_path / "link.csv").symlink_to(mine)
    (folder := tmp_path / "folder.csv").mkdir()
    os.mkfifo(pipe := tmp_path / "pipe.csv")
    with pytest.raises(simlog.SimlogError, match="replace it with --force"):
        write(link, logs, False)
    for out in (folder, pipe):
        with pytest.raises(simlog.SimlogError, match="is not a file"):
            write(out, logs, True)
    with pytest.raises(simlog.SimlogError, match=r"mine\.csv is a file, and not a folder"):
        write(mine / "deep" / "x.csv", logs, True)
    assert mine.read_text() == "mine"
    write(link, logs, True)
    assert link.is_symlink() and mine.stat().st_size > 50


def test_an_export_never_takes_the_place_of_weights(tmp_path):
    with pytest.raises(simlog.SimlogError, match="a model's own file"):
        simlog.export_onnx(KEPT / "ekf", tmp_path / "weights.safetensors", force=True)


@pytest.mark.parametrize("name", ["notes.tmp", ".notes.tmp"])
def test_training_takes_no_file_of_the_users_for_its_own(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(simlog.SimlogError, match="is not a model"):
        simlog.train(KEPT / "dataset", "ekf", out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_tilde_that_the_shell_left_is_the_home_folder(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    store(home / "my logs", {"s": drive(0)})
    cli("export", "last", "--logs", "~/my logs", "--out=~/x.csv")
    assert (home / "x.csv").is_file() and not (tmp_path / "~").exists()


def test_a_command_that_would_do_nothing_says_so(cli, logs):
    store(logs, {"s": drive(0)})
    assert "--from" in cli("mark", "last", "--reason", "spun", status=2).stderr
    assert "ay:sign" in cli("waive", "last", "--undo", status=2).stderr
    assert 'no tag "muu"' in cli("tag", "last", "--remove", "muu").stderr


def test_an_older_run_never_stands_in_for_a_damaged_last(logs):
    older, newer = (store(logs, {"s": drive(seed)}) for seed in (0, 1))
    (newer.folder / "run.json").write_text("{")
    later = newer.manifest.created.timestamp() + 1
    os.utime(newer.folder, (later, later))
    with pytest.raises(simlog.SimlogError, match="may be the newest"):
        simlog.open_run("last", logs)
    os.utime(newer.folder, (0, 0))
    assert simlog.open_run("last", logs).id == older.id


def test_importing_a_work_folder_passes_over_its_datasets(logs, tmp_path):
    (tmp_path / "dataset").symlink_to(KEPT / "dataset")
    (tmp_path / "drive.csv").write_text("time,speed\n0,1\n1,2\n2,3\n")
    imported = simlog.import_paths(tmp_path, logs).check().imported
    assert [each.path.name for each in imported] == ["drive.csv"]


@pytest.mark.parametrize("study", [simlog.study_curriculum, simlog.study_estimators])
def test_a_study_refuses_its_seeds_before_any_work(study, tmp_path):
    with pytest.raises(simlog.SimlogError, match="0 seeds"):
        study(tmp_path / "study", seeds=0)
    assert not (tmp_path / "study").exists()


def test_a_simulator_may_have_no_timeout_of_its_own(logs):
    class Patient(simlog.Simulator):
        parameters = ("n",)

        def __init__(self, timeout_s=None):
            self.timeout_s = timeout_s

        def drive(self, cell, run):
            import pyarrow as pa

            run.write("state", pa.table({"t_ns": [0, 10**7], "vx": [1.0, 1.0]}))

    assert simlog.run_sweep({"vary": {"n": 1}}, logs, Patient(), workers=1).counts()["done"] == 1


def test_the_live_table_of_500_topics_fits_and_shows_those_in_trouble():
    topics = [
        TopicStatus(f"/t{n}", "", 9, 1.0, Losses(causes={"gap": int(n == 400)}), n == 499)
        for n in range(500)
    ]
    status = RecordingStatus("run", 1.0, topics, [], [], None)
    with (console := Console(width=80)).capture() as captured:
        console.print(status_table(status, "topic", 24))
    text = captured.get()
    assert len(text.splitlines()) <= 24 and "/t400" in text and "/t499" in text
    assert "481 more" in text


def test_a_dataset_whose_split_was_moved_to_another_disk_is_built_again(logs, tmp_path):
    for seed in range(3):
        store(logs, {"s": drive(seed)})
    out = simlog.build_dataset(out=tmp_path / "set", logs=logs).folder
    moved = (out / "train").rename(tmp_path / "disk")
    (out / "train").symlink_to(moved)
    assert len(simlog.build_dataset(out=out, logs=logs).read("train"))
    assert any(moved.iterdir()) and not list(tmp_path.glob(".set*"))
