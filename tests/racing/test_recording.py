import numpy as np
import pytest

import simlog
from simlog.scenarios.racing.laps import LIGHTS, camera_laps
from simlog.scenarios.simulators.builtin.runner import BuiltIn
from support.racing import oval


def record(logs, track, **parameters):
    grid = {"cases": [{"maneuver": "camera-laps", "track": track, **parameters}]}
    simlog.run_sweep(grid, logs=logs, workers=0)
    (run,) = simlog.list_runs(logs).runs
    return run


def test_preset_is_varied_and_keeps_clear_of_the_test_tracks():
    setups = [camera_laps(cell.parameters) for cell in simlog.expand("ignition")]
    tracks = {int(setup.track) for setup in setups}
    assert len(tracks) == len(setups) >= 50 and max(tracks) < 801
    assert {setup.lighting for setup in setups} == set(LIGHTS)
    assert len({(setup.direction, setup.disturbance) for setup in setups}) == 4


def test_disturbed_run_maps_the_oracles_labels_and_repeats_exactly(tmp_path):
    track = oval(tmp_path)
    run, again = (record(tmp_path / name, track, laps=2, disturbance=1) for name in "ab")
    assert run.id == again.id and run.stream("frames").equals(again.stream("frames"))
    assert (run.tags["view"], run.tags["driver"]) == ("builtin-bonnet", "oracle")
    labels, state = run.stream("oracle"), run.stream("state")
    assert labels["t_sim_ns"].equals(run.stream("frames")["t_sim_ns"])
    rows = run.channels(["steering_wheel_angle"])
    both = rows.join(labels, left_on="t_ns", right_on="t_sim_ns")
    assert len(both) > 0.9 * len(labels)
    assert np.allclose(both["steering_wheel_angle"], both["steering_wheel_angle_right"])
    later = labels.with_columns(labels["t_sim_ns"] + 150_000_000).join(state, on="t_sim_ns")
    same = (later["throttle"] == later["throttle_right"]) & (later["brake"] == later["brake_right"])
    assert same.filter(later["followed"]).all() and not same.all()
    findings = simlog.check_runs(logs=tmp_path / "a")
    assert not [finding for finding in findings if finding.severity == "error"]


def test_run_becomes_a_dataset_with_a_row_for_each_frame(tmp_path, logs):
    run = record(logs, oval(tmp_path), laps=3)
    simlog.build_dataset("ignition", out=tmp_path / "set", logs=logs)
    splits = simlog.open_dataset(tmp_path / "set").manifest.splits.values()
    assert all(split.rows for split in splits)
    assert sum(split.rows for split in splits) > 0.9 * len(run.stream("frames"))
    assert np.unique(run.stream("oracle")["lap"]).tolist() == [1, 2, 3]


def test_id_follows_the_content_of_a_tracks_file(tmp_path):
    cells = ({"maneuver": "camera-laps", "track": oval(tmp_path, size)} for size in (90, 100, 90))
    first, second, third = (BuiltIn().fingerprint(cell) for cell in cells)
    assert first == third != second


def test_parameter_that_camera_laps_does_not_use_is_refused(logs):
    with pytest.raises(simlog.SimlogError, match='does not use "speed_kph"'):
        record(logs, 7, speed_kph=80)
