import os
import shutil
import sys

import numpy as np
import pytest

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]

GRID = '[vary]\nmaneuver = "step-steer"\nmu = {mu}\nspeed_kph = [40, 50, 60, 70]\n'
MAPPING = """
time = { from = "t", unit = "s" }
channels = { vx = "v", yaw_rate = "r", ay = "a" }
"""


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """Gives copies of a user's folder, which holds runs, a dataset, a model and files to import."""
    from support.hardship import run
    from support.runs import drive

    folder = tmp_path_factory.mktemp("hardship") / "Läufe été"
    (folder / "laps").mkdir(parents=True)
    for seed, name in enumerate(["first.csv", "laps/a.csv", "laps/b.csv"]):
        rows = np.column_stack(list(drive(seed, seconds=20).values())) / [1e9, 1, 1, 1]
        np.savetxt(folder / name, rows, "%.5f", ",", header="t,v,r,a", comments="")
    (folder / "log.toml").write_text(MAPPING)
    (folder / "flip.toml").write_text("[channels]\nay = { sign = -1 }\n")
    (folder / "grid.toml").write_text(GRID.format(mu=0.9))
    (folder / "more.toml").write_text(GRID.format(mu=[0.5, 0.7]))
    run(folder, "scenarios run grid.toml --workers 0")
    run(folder, "build-dataset --out data")
    (folder / "data" / "notes.txt").write_text("A user's own file.")
    run(folder, "train data --model paper-mlp --epochs 1 --device cpu --out model")
    run(folder, "import first.csv --mapping log.toml --tag driver=ann --tag origin=simulated")
    (next(folder.glob("logs/table-*")) / "notes.txt").write_text("A user's own file.")
    return lambda target: shutil.copytree(folder, target)


@pytest.fixture
def disk(tmp_path):
    from support.hardship import own_disk

    with own_disk(tmp_path / "disk") as made:
        if made is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("mounting a disk needs root")
        yield made
