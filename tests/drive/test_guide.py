"""docs/driving.md, on one small circuit."""

import simlog
from support.manual import follow
from support.racing import oval


def test_from_nothing_to_a_drive_and_a_round_of_dagger(tmp_path, logs, cli):
    oval(tmp_path)
    grid = '[vary]\nmaneuver = "camera-laps"\ntrack = "oval.csv"\nlaps = 3\n'
    (tmp_path / "oval.toml").write_text(grid)
    swap = {
        "run ignition": "run oval.toml",
        "--out driver\n": "--out driver --epochs 1\n",
        "--track 801 --laps 3": "--track oval.csv --shadow",
        "--track 7 --laps 3": "--track oval.csv --duration 8",
        "--epochs 2": "--epochs 1",
        "track=7, duration_s=30": "track='oval.csv', duration_s=3",
    }
    follow("driving.md", tmp_path, swap=swap)
    runs = simlog.list_runs(logs).runs
    (drive,) = (run.manifest.details["drive"] for run in runs if run.tags.get("shadow"))
    assert (drive["laps"], drive["interventions"], drive["lap_time_ratio"]) == (1, 0, 1)
    assert drive["model"] == "../driver"
    assert (tmp_path / "driver.onnx").exists() and simlog.load_policy(tmp_path / "driver-1")
    assert "--lock is for --sim ac" in cli("drive", "driver", "--lock", 450, status=2).stderr
    assert "--pages is for --sim ac" in cli("drive", "driver", "--pages", ".", status=2).stderr
