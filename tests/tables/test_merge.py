"""Files on different clocks become one run."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simlog.logger.importers.merge.merging import merge_paths
from simlog.logger.importers.merge.offsets import NoMatchError, match
from simlog.logger.signals.timeline import Series, Timeline
from simlog.schemas.errors import SimlogError
from support.tables import wander, write_csv

OFFSET = 1716990000.337
BUS = '[time]\nfrom = "t"\nunit = "s"\n[channels]\nyaw_rate = "r"\nspeed = "v"\n'
IMU = '[time]\nfrom = "ms"\nunit = "ms"\n[channels]\n'
IMU += 'yaw_rate = {from = "g3", unit = "deg/s"}\nay = "a2"\n'


def series(times, values):
    return Series(
        Timeline(np.rint(times * 1e9).astype(np.int64), np.zeros(len(times), int)), values
    )


@pytest.fixture
def files(tmp_path):
    bus, imu = np.arange(0, 90, 0.02), np.arange(20, 120, 0.01)
    noise = np.random.default_rng(0).normal(0, 0.05, len(imu))
    (tmp_path / "bus.toml").write_text(BUS)
    (tmp_path / "imu.toml").write_text(IMU)
    gyro = np.degrees(wander(imu, 1) + noise)
    return [
        write_csv(
            tmp_path / "bus.csv", {"t": bus + OFFSET, "r": wander(bus, 1), "v": wander(bus, 2)}
        ),
        write_csv(tmp_path / "imu.csv", {"ms": imu * 1000, "g3": gyro, "a2": wander(imu, 1)}),
    ]


def assert_in_step(run):
    table = run.channels(["yaw_rate", "ay"], rate=20).drop_nulls()
    assert len(table) > 1300
    assert (table["yaw_rate"] - table["ay"]).abs().max() < 0.02


def test_one_mapping_needs_no_list(files, logs, tmp_path):
    (tmp_path / "imu.csv").write_text((tmp_path / "bus.csv").read_text().replace("t,", "t [s],", 1))
    run = merge_paths(files, logs, str(tmp_path / "bus.toml")).run
    assert run.manifest.mapping.streams["imu"].shift_s == pytest.approx(0, abs=1e-3)


def test_the_offset_is_estimated_shown_and_stored(files, cli, logs):
    from simlog.logger.runs.catalog import list_runs

    output = cli(
        "import", "--merge", *files, "--mapping", "imu.toml", "--mapping", "bus.toml"
    ).stdout
    assert "imu is shifted by +1716990000.33" in output and "correlation of 0.99" in output
    (run,) = list_runs(logs).runs
    assert list(run.manifest.streams) == ["bus", "imu"]
    assert run.manifest.mapping.streams["imu"].shift_s == pytest.approx(OFFSET, abs=0.003)
    assert run.manifest.alternatives == {"yaw_rate": ["imu:g3"]}
    assert_in_step(run)


def test_one_mapping_for_the_merged_run_matches_by_name(files, logs):
    for path, old, new in ((files[0], ",r,", ",YawRate,"), (files[1], "g3", "gyro_z")):
        path.write_text(path.read_text().replace(old, new))
    streams = {"bus": {"from": "t", "unit": "s"}, "imu": {"from": "ms", "unit": "ms"}}
    mapping = {"streams": streams, "channels": {"yaw_rate": "bus:YawRate", "ay": "a2"}}
    assert_in_step(merge_paths(files, logs, [mapping]).run)


def test_an_offset_that_cannot_be_estimated_is_asked_for(files, logs, tmp_path):
    (tmp_path / "imu.toml").write_text(IMU.replace("yaw_rate", "# yaw_rate"))
    mappings = [tmp_path / "bus.toml", tmp_path / "imu.toml"]
    with pytest.raises(SimlogError, match=r"(?s)offset of the clock of imu.*no channel.*shift_s"):
        merge_paths(files, logs, mappings)
    assert not list(logs.glob("*/run.json"))
    assert_in_step(
        merge_paths(files, logs, [*mappings, {"streams": {"imu": {"shift_s": OFFSET}}}]).run
    )


def test_a_file_without_a_known_time_is_named(files, logs, tmp_path):
    with pytest.raises(SimlogError, match="time of imu is not known"):
        merge_paths(files, logs, [tmp_path / "bus.toml"])


def test_merging_again_keeps_a_corrected_shift(files, logs, tmp_path):
    mappings = [tmp_path / "bus.toml", tmp_path / "imu.toml"]
    run = merge_paths(files, logs, mappings).run
    run.update(mapping={"streams": {"imu": {"shift_s": OFFSET + 1}}})
    assert merge_paths(files, logs, mappings).outcome == "known"
    (tmp_path / "imu.toml").write_text(IMU + 'ax = "a2"\n')
    again = merge_paths(files, logs, mappings).run.manifest.mapping
    assert (again.streams["imu"].shift_s, "ax" in again.channels) == (OFFSET + 1, True)


def test_a_third_file_is_matched_through_the_second(files, logs, tmp_path):
    times = np.arange(30, 100, 0.004)
    columns = {"Time [s]": times - 7.5, "LatAcc": -wander(times, 1)}
    third = write_csv(tmp_path / "optical.csv", columns)
    run = merge_paths([files[0], third, files[1]], logs, tmp_path.glob("*.toml")).run
    assert run.manifest.mapping.streams["optical"].shift_s == pytest.approx(OFFSET + 7.5, abs=0.004)
    assert "opposite sign" in " ".join(run.manifest.notes)


def test_a_drifting_clock_is_reported(files, logs, tmp_path):
    pl.read_csv(files[1]).with_columns(pl.col("ms") * 1.003).write_csv(files[1])
    run = merge_paths(files, logs, [tmp_path / "bus.toml", tmp_path / "imu.toml"]).run
    assert "drifts" in run.manifest.notes[-1]


@settings(max_examples=30)
@given(st.integers(0, 999), st.floats(-1e4, 1e4), st.sampled_from([10, 25, 100, 333]))
def test_any_offset_is_found_within_its_margin(seed, offset, rate):
    a, b = np.arange(0, 60, 0.02), np.arange(15, 80, 1 / rate)
    noisy = 3 * wander(b, seed) + 7 + np.random.default_rng(seed).normal(0, 0.3, len(b))
    found = match(series(a, wander(a, seed)), series(b - offset, noisy))
    assert abs(found.shift_s - offset) <= min(found.margin_s, 0.02)


TIMES = np.arange(0, 60, 0.01)


@pytest.mark.parametrize("seed", range(20))
def test_another_drive_is_never_matched(seed):
    times = TIMES[: 600 + 270 * seed]
    with pytest.raises(NoMatchError):
        match(series(TIMES, wander(TIMES, seed)), series(times, wander(times, seed + 100)))


@pytest.mark.parametrize(
    ("values", "cause"),
    [(np.sin(TIMES * 2), "repeats"), (TIMES, "too little"), (TIMES * 0, "constant")],
)
def test_a_signal_that_fits_many_offsets_is_refused(values, cause):
    with pytest.raises(NoMatchError, match=cause):
        match(series(TIMES, values), series(TIMES[700:5000] + 3, values[700:5000]))


def test_a_real_drive_is_matched_between_different_sensors(samples):
    log = pl.read_csv(samples / "cars/revs_ferrari_250lm.csv")
    part = log[20000:32000]
    turning = series(part["t"].to_numpy() - 40, (part["ayCG"] / part["vx"]).to_numpy())
    found = match(series(log["t"].to_numpy(), log["yawRate"].to_numpy()), turning)
    assert found.shift_s == pytest.approx(40, abs=0.3)  # ay follows the yaw rate by about 0.1 s.
