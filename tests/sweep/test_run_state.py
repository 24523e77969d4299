"""Status, datasets and the viewer agree on which run stands for a cell, and on its state."""

import json
import random
import shutil

import numpy as np
import pyarrow as pa
import pytest

import simlog
from simlog.viewer.browse.catalog import Catalog
from simlog.viewer.routes.grids import recorded_cells

GRID = {"vary": {"n": [1, 2]}}
RECIPE = {"select": {"mix": ["cars"]}, "split": {"train": 1}}


class Garage(simlog.Simulator):
    """`car` is a tag of its runs. `tyres` only changes them."""

    parameters = ("n",)

    def __init__(self, car="a", tyres=1):
        self.car, self.tyres = car, tyres

    def drive(self, cell, run):
        run.manifest.tags["car"] = self.car
        t = np.arange(300)
        x = np.random.default_rng([cell["n"], ord(self.car), self.tyres]).random(300).cumsum()
        run.write("state", pa.table({"t_ns": t * 10**7, "x": x, "frame": t}))


def sweep(logs, **options):
    return simlog.run_sweep(GRID, logs, Garage(**options), workers=0)


def status(logs, **options):
    return simlog.sweep_status(GRID, logs, Garage(**options)).cells


def in_dataset(logs):
    built = simlog.build_dataset(RECIPE, out=logs.parent / "dataset", logs=logs, force=True)
    return {run.id for run in built.manifest.runs}


def in_viewer(logs):
    return {cell.run for cell in recorded_cells(Catalog(logs).current()) if cell.state == "done"}


def test_a_second_car_does_not_make_the_first_wait(logs):
    sweep(logs, car="a")
    sweep(logs, car="b")
    cells = status(logs, car="a") + status(logs, car="b")
    assert [cell.state for cell in cells] == ["done"] * 4
    assert in_dataset(logs) == in_viewer(logs) == {cell.run for cell in cells}


@pytest.mark.parametrize("seed", range(3))
def test_after_any_sweeps_each_car_has_the_runs_of_its_last(logs, seed):
    rng, last, created = random.Random(seed), {}, {}
    for _ in range(7):
        car, tyres = rng.choice("ab"), rng.choice([1, 2])
        last[car] = {cell.run for cell in sweep(logs, car=car, tyres=tyres).cells}
        for run in simlog.list_runs(logs).runs:
            assert created.setdefault(run.id, run.manifest.created) == run.manifest.created
    cells = [
        cell for car in "ab" for tyres in (1, 2) for cell in status(logs, car=car, tyres=tyres)
    ]
    done = {cell.run for cell in cells if cell.state == "done"}
    assert done == in_dataset(logs) == in_viewer(logs) == set().union(*last.values())


def test_a_newer_run_counts_whatever_its_folder_is_called(logs):
    sweep(logs)
    newer = sweep(logs, tyres=2).cells[0].run
    shutil.move(logs / newer, logs / "kept")
    assert status(logs)[0].state == "waiting"
    again = sweep(logs)
    assert again.driven == 0
    assert in_dataset(logs) == {cell.run for cell in again.cells}


@pytest.mark.parametrize(
    ("value", "rejected"),
    [(0, False), ("no", False), ("False", False), (1, True), ("yes", True), ("wet track", True)],
)
def test_the_tag_rejected_means_the_same_everywhere(logs, value, rejected):
    run = sweep(logs).cells[0].run
    simlog.open_run(run, logs).update(tags={"rejected": value})
    assert status(logs)[0].state == ("rejected" if rejected else "done")
    assert (run not in in_dataset(logs)) == (run not in in_viewer(logs)) == rejected


@pytest.mark.parametrize(
    ("tag", "origin"), [("sim", "simulated"), ("Real", "real"), ("Hockenheim", "simulated")]
)
def test_only_a_known_origin_overrides_the_sources(logs, tag, origin):
    run = simlog.open_run(sweep(logs).cells[0].run, logs)
    run.update(tags={"origin": tag})
    assert run.manifest.state.origin == origin


@pytest.mark.parametrize("shadow", [False, True])
def test_a_drive_stored_by_simlog_0_1_is_model_driven_under_any_driver_tag(logs, shadow):
    path = logs / sweep(logs).cells[0].run / "run.json"
    stored = json.loads(path.read_bytes())
    del stored["model_driven"]
    stored["tags"] |= {"driver": "ann", "shadow": shadow}
    stored["details"]["drive"] = {"model": "../driver"}
    path.write_text(json.dumps(stored))
    assert (path.parent.name in in_dataset(logs)) == shadow


def test_a_column_frame_is_the_channel_only_if_it_holds_pictures(logs):
    swept = simlog.open_run(sweep(logs).cells[0].run, logs)
    with simlog.Recorder(logs) as recorder:
        recorder.write("state", swept.stream("state"))
    assert swept.manifest.mapping.channels == recorder.run.manifest.mapping.channels
    assert list(swept.manifest.mapping.channels) == ["x"]
