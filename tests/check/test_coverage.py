import json

import numpy as np
import pytest

import simlog
from support.drives import only, store, winding


@pytest.fixture
def gentle(logs, tmp_path):
    grid = {"cases": [{"maneuver": "sine-sweep", "speed_kph": [45, 55], "steer_deg": [10, 15, 20]}]}
    simlog.run_sweep(grid, logs, workers=1)
    simlog.build_dataset(out=tmp_path / "data", logs=logs)
    return tmp_path / "data"


def test_shares_outside_are_those_of_the_log(gentle, logs):
    drive = winding(speed=15)
    run = store(logs, drive)
    report = simlog.coverage(gentle, logs=logs)
    assert report.runs == [run.id]
    ay = next(row for row in report.channels if row.channel == "ay")
    beyond = (drive["ay"] < ay.dataset[0]) | (drive["ay"] > ay.dataset[1])
    assert 0.1 < ay.outside == pytest.approx(beyond.mean(), abs=0.01)
    assert sum(report.visited.values()) == pytest.approx(90, abs=0.5)
    assert report.outside >= np.mean(drive["vx"] > 60 / 3.6) > 0


def test_driving_the_written_grid_fills_the_holes(cli, gentle, logs, tmp_path):
    real = store(tmp_path / "real", winding(speed=15))
    command = ("coverage", gentle, "--logs", "real", "--out", "more.toml")
    before = json.loads(cli(*command, "--json").stdout)
    assert before["outside"] > 0.3
    assert not before["unreached"]
    cli(*command)  # The same bytes again lose nothing.
    (tmp_path / "more.toml").write_text("# Edited by hand.\n")
    assert "--force" in cli(*command, status=1).stderr
    assert "# the log alone" in cli(*command, "--force").stdout
    simlog.run_sweep(tmp_path / "more.toml", logs, workers=1)
    all_train = {"split": {"train": 1, "validation": 0, "test": 0}}
    simlog.build_dataset(all_train, out=tmp_path / "wider", logs=logs)
    assert simlog.coverage(tmp_path / "wider", [real]).outside == 0


def test_a_channel_with_an_error_is_left_out(gentle, logs):
    drive = only(winding(), "vx", "ay", "yaw_rate")
    report = simlog.coverage(gentle, [store(logs, drive | {"ay": drive["ay"] / 9.81})])
    assert "ay" not in {row.channel for row in report.channels}
    assert "ay" in report.notes[0]
    assert max(abs(hole.ay) for hole in report.holes) >= 3
