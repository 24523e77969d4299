import shutil

import numpy as np

import simlog
from support.manual import follow


def test_the_guide_works_as_written(data, tmp_path):
    shutil.copytree(data.logs, (folder := tmp_path / "Läufe été") / "logs")
    lap = {"cases": [{"maneuver": "race-track", "mu": 0.8, "speed_kph": 50}]}
    simlog.run_sweep(lap, folder / "car-logs", workers=0)
    swap = {
        "run lateral-stability lateral-stability-validation": "grid lateral-stability",
        "--out model\n": "--out model --epochs 4\n",
        "--out tuned": "--out tuned --epochs 2",
    }
    printed = follow("estimators.md", folder, swap=swap)
    assert "converting channels" in printed and printed.count(", held out") == 2
    pushed, exported = (
        [float(line.split()[index]) for line in printed.splitlines() if mark in line]
        for mark, index in (("{'roll'", 1), ("From ONNX", 3))
    )
    assert len(pushed) == 16 and np.allclose(pushed, exported, atol=1e-5)
