"""Without --force, no command loses what is at its output."""

import json
import shutil

import polars as pl
import pytest

import simlog
from support.runs import drive, store

REFUSED = "(?s)nothing was written.*--force"


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def writers(logs):
    """Each writes below the folder that it is given. `variant` changes the bytes."""
    run = store(logs, {"s": drive(0)})

    def export(ending):
        return lambda out, variant, force: simlog.export_run(
            run, out / f"run{ending}", rate=20 * variant, force=force
        )

    def scenarios(out, variant, force):
        grid = {"vary": {"maneuver": "j-turn"}}
        simlog.export_scenarios(grid, "carmaker", out, vehicle=f"Car{variant}", force=force)

    return {ending: export(ending) for ending in (".csv", ".parquet", ".mcap")} | {
        "scenarios": scenarios
    }


@pytest.mark.parametrize("kind", [".csv", ".parquet", ".mcap", "scenarios"])
def test_a_file_is_replaced_only_by_the_same_bytes_or_by_force(writers, tmp_path, kind):
    write, out = writers[kind], tmp_path / "out"
    write(out, 1, False)
    first = snapshot(out)
    files = [path for path in first if path.is_file()]
    times = [path.stat().st_mtime_ns for path in files]
    write(out, 1, False)
    assert [path.stat().st_mtime_ns for path in files] == times
    with pytest.raises(simlog.SimlogError, match=REFUSED):
        write(out, 2, False)
    assert snapshot(out) == first

    files[0].write_bytes(first[files[0]][:-1] + b"!")
    edited = snapshot(out)
    with pytest.raises(simlog.SimlogError, match=REFUSED):
        write(out, 1, False)
    assert snapshot(out) == edited
    write(out, 1, True)
    assert snapshot(out) == first


def test_a_link_is_followed_and_a_folder_is_never_replaced(logs, tmp_path):
    run = store(logs, {"s": drive(0)})
    (link := tmp_path / "link.csv").symlink_to(tmp_path / "elsewhere" / "real.csv")
    simlog.export_run(run, link)
    assert link.is_symlink() and "yaw_rate" in link.read_text()
    (folder := tmp_path / "folder.csv").mkdir()
    with pytest.raises(simlog.SimlogError, match="is not a file"):
        simlog.export_run(run, folder, force=True)


def test_a_replaced_file_keeps_its_mode(writers, tmp_path):
    writers[".csv"](tmp_path, 1, False)
    (tmp_path / "run.csv").chmod(0o600)
    writers[".csv"](tmp_path, 2, True)
    assert (tmp_path / "run.csv").stat().st_mode & 0o777 == 0o600


def edit_card(out, logs):
    (out / "README.md").write_text("My own card")


def add_column(out, logs):
    path = out / "train" / "part-00000.parquet"
    pl.read_parquet(path).with_columns(label=1).write_parquet(path)


def delete_run(out, logs):
    shutil.rmtree(logs / "first")


def edit_card_without_checksums(out, logs):
    (out / "checksums.json").unlink()
    edit_card(out, logs)


def edit_manifest(out, logs):
    stored = json.loads((out / "dataset.json").read_bytes())
    (out / "dataset.json").write_text(json.dumps(stored | {"notes": ["Mine"]}))


def add_picture(out, logs):
    (out / "overview.png").write_bytes(b"My own plot")


def add_part(out, logs):
    shutil.copy(out / "train" / "part-00000.parquet", out / "train" / "part-00001.parquet")


def damage_manifest_of_run(out, logs):
    (logs / "first" / "run.json").write_text("{")


def damage_rows_of_run(out, logs):
    (path,) = (logs / "first").rglob("*.parquet")
    path.write_bytes(bytes(path.stat().st_size))


EDITS = [edit_card, edit_card_without_checksums, edit_manifest, add_column, add_picture, add_part]


@pytest.mark.parametrize("change", [*EDITS, delete_run, damage_manifest_of_run, damage_rows_of_run])
def test_a_dataset_is_replaced_only_if_it_can_be_built_again(logs, tmp_path, change):
    store(logs, {"s": drive(0)}, "first")
    out = simlog.build_dataset(out=tmp_path / "set", logs=logs).folder
    store(logs, {"s": drive(1)}, "second")
    assert len(simlog.build_dataset(out=out, logs=logs).manifest.runs) == 2
    change(out, logs)
    before = snapshot(out)
    with pytest.raises(simlog.SimlogError, match=REFUSED):
        simlog.build_dataset(out=out, logs=logs)
    assert snapshot(out) == before
    simlog.build_dataset(out=out, logs=logs, force=True)
    assert snapshot(out) != before


def test_an_evaluation_keeps_an_edited_plot_and_renews_the_models_own_record(logs, tmp_path):
    grid = {"vary": {"maneuver": "j-turn", "mu": [0.5, 0.9], "speed_kph": [30, 40, 50, 60, 70]}}
    simlog.run_sweep(grid, logs, workers=0)
    dataset, out = simlog.build_dataset(out=tmp_path / "set", logs=logs), tmp_path / "scores"
    model = simlog.train(dataset, "paper-mlp", out=tmp_path / "model", settings={"epochs": 1})
    plot = out / simlog.evaluate(model, dataset, out=out).plots[0]
    simlog.evaluate(model, dataset, out=out)
    plot.write_bytes(b"annotated")
    with pytest.raises(simlog.SimlogError, match=REFUSED):
        simlog.evaluate(model, dataset, out=out)
    assert plot.read_bytes() == b"annotated"
    simlog.evaluate(model, dataset, out=out, force=True)
    assert plot.read_bytes().startswith(b"\x89PNG")

    simlog.evaluate(model, dataset, plots=False)
    plots = simlog.evaluate(model, dataset).plots
    assert [saved.plots for saved in model.evaluations().values()] == [plots]
