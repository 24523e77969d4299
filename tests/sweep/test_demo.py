"""The demo in a folder that is in use. tests/product runs it at full size."""

import pytest

from simlog import demo
from simlog.logger.dataset.build import build_dataset
from simlog.scenarios.sweep.driving import run_sweep
from simlog.schemas.errors import SimlogError

SMALL = {"vary": {"maneuver": ["j-turn", "race-track"], "mu": 0.8, "speed_kph": [60, 70]}}


def test_the_demo_leaves_a_users_runs_out_and_their_dataset_alone(tmp_path, logs, monkeypatch):
    monkeypatch.setattr(demo, "GRIDS", [SMALL])
    run_sweep({"vary": {"maneuver": "step-steer", "mu": 1, "speed_kph": 50}}, logs, workers=0)
    theirs = build_dataset(out=tmp_path / "dataset", logs=logs).folder
    with pytest.raises(SimlogError, match="not the demo's"):
        demo.run_demo(tmp_path)
    theirs.rename(tmp_path / "theirs")

    own = {one.run for one in run_sweep(SMALL, logs, workers=0).cells}
    made = demo.run_demo(tmp_path)
    assert {run.id for run in made.dataset.manifest.runs} == own
    made.picture.unlink()  # As if it had been stopped just before the end.
    assert demo.run_demo(tmp_path).picture.exists()
