"""A dataset or an export of a run that is read in tiny windows is that of the whole run."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import simlog
from simlog.logger.dataset.checked_run import fingerprints_of
from simlog.schemas.recipe import Recipe
from support.long_runs import awkward_run, small_windows, steady_drive
from support.runs import picture, sim, store, ticks, wander

RECIPE = {
    "channels": ["yaw_rate", "ay", "yaw", "vx", "sideslip", "gear"],
    "missing": "keep",
    "delay_s": 0.1,
    "optional": ["throttle"],
    "filter": {"vx": {"min": 0.5}},
}


def _both_ways(make, **sizes):
    whole = make("whole")
    with small_windows(**sizes):
        return whole, make("windowed")


def _assert_same_datasets(tmp_path, recipe, **sizes):
    whole, windowed = _both_ways(
        lambda name: simlog.build_dataset(recipe, logs=tmp_path / "logs", out=tmp_path / name),
        **sizes,
    )
    assert windowed.read().equals(whole.read()) and len(whole.read()) > 300
    varying = {"file_crcs"}  # The fingerprints' noise is a mean over the windows.
    first, second = (each.manifest.model_dump(exclude=varying) for each in (whole, windowed))
    assert first == second


@pytest.mark.parametrize("seed", range(5))
def test_awkward_runs_give_the_same_dataset(tmp_path, seed):
    run = awkward_run(tmp_path / "logs", seed)
    errors = {finding.key for finding in simlog.check_runs([run]) if finding.fails}
    if errors:  # Its channels do not obey physics. The findings are cached, and so the same.
        simlog.waive(run, sorted(errors))
    _assert_same_datasets(tmp_path, RECIPE, rows=1200)


def _filmed(logs):
    t, shot = ticks(60, 50), 0.013 + ticks(59, 10)
    camera = sim(shot) | {"frame": [picture(20 + n % 200, (8, 8)) for n in range(len(shot))]}
    car = sim(t, speed=20 + wander(t, 1), steering_input=wander(t, 0) / 2)
    return store(logs, {"car": car, "camera": camera})


def test_frames_give_the_same_dataset(tmp_path):
    _filmed(tmp_path / "logs")
    _assert_same_datasets(tmp_path, {"rate": 10})


@pytest.mark.parametrize("ending", ["parquet", "csv", "mcap", "mat"])
def test_an_export_is_the_same(tmp_path, ending):
    t = ticks(60, 50)
    gear = np.where(abs(t - 45) < 1, -9, t // 10)
    mapping = {"invalid": {"pit": {"from": "pit"}}, "channels": {"gear": {"no_value": [-9]}}}
    run = store(
        tmp_path, {"car": sim(t, ay=wander(t, 0), gear=gear, pit=t // 7 % 3)}, None, mapping
    )
    run.mark(20, 25)

    def exported(name):
        simlog.export_run(run, out := tmp_path / f"{name}.{ending}", rate=20)
        return pq.read_table(out) if ending == "parquet" else out.read_bytes()

    whole, windowed = _both_ways(exported)
    assert windowed.equals(whole, True) if ending == "parquet" else windowed == whole


def test_an_export_holds_each_picture_once(tmp_path):
    run = _filmed(tmp_path)

    def exported(name):
        simlog.export_run(run, out := tmp_path / f"{name}.parquet")
        return pq.read_table(out)

    whole, windowed = _both_ways(exported)
    assert windowed.equals(whole) and len(whole["frame"].drop_null()) > 580


def test_fingerprints_are_stitched_across_windows_and_split_at_a_pause(tmp_path):
    t = ticks(200, 25, start=0.013)
    run = store(tmp_path, {"car": steady_drive(t[(t < 90) | (t > 130)])})
    whole, windowed = _both_ways(lambda _: fingerprints_of(run.reader, Recipe()))
    assert len(whole) == 2
    for own, stitched in zip(whole, windowed, strict=True):
        assert (stitched.start_ns, stitched.end_ns) == (own.start_ns, own.end_ns)
        for name, channel in own.channels.items():
            other = stitched.channels[name]
            assert other.trace == pytest.approx(channel.trace, rel=1e-6, abs=1e-9, nan_ok=True)
            assert other.noise == pytest.approx(channel.noise, rel=0.2)
            assert set(other.keys) >= set(channel.keys) and len(other.keys) < 1.05 * len(
                channel.keys
            )


def test_a_copy_of_a_part_of_a_long_run_is_found(tmp_path):
    drive = steady_drive(ticks(200, 25))
    store(tmp_path / "logs", {"car": drive}, "long")
    store(tmp_path / "logs", {"car": {n: v[1000:3500] for n, v in drive.items()}}, "part")
    with small_windows():
        built = simlog.build_dataset(logs=tmp_path / "logs", out=tmp_path / "set")
    assert [(run.id, run.reason) for run in built.manifest.left_out] == [("part", "a copy of long")]
