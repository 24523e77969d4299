"""A run that is read in tiny windows gives what it gives when it is read whole."""

import numpy as np
import pytest

import simlog
from simlog.logger.signals.spacing import PeriodMeter
from simlog.logger.signals.tables import channel_tables
from simlog.logger.signals.timeline import Timeline
from simlog.logger.signals.windows import windows_of
from support.long_runs import awkward_run, small_windows
from support.runs import WALL, ros, sim, store, ticks, wander


def _same_in_windows(run, rates, **sizes):
    def read():
        tables = [list(channel_tables(run.reader.copy(), None, rate)) for rate in rates]
        return run.timing(), run.episodes(), tables

    timing, episodes, whole = read()
    with small_windows(**sizes):
        assert len(windows_of(run.reader)) > 4
        windowed_timing, windowed_episodes, pieces = read()
    assert (windowed_timing, windowed_episodes) == (timing, episodes)
    for (table,), own in zip(whole, pieces, strict=True):
        assert len(own) > 4 and own[0].schema == table.schema
        for name in table.column_names:
            joined = np.concatenate([piece[name].to_numpy() for piece in own])
            np.testing.assert_array_equal(joined, table[name].to_numpy(), name)


@pytest.mark.parametrize("seed", range(15))
def test_awkward_time_gives_the_same_timing_and_the_same_values_to_the_bit(tmp_path, seed):
    _same_in_windows(awkward_run(tmp_path, seed), [None, (20, 7, 130)[seed % 3]], rows=800)


def test_a_wall_clock_that_is_set_back_gives_the_same_episodes(tmp_path):
    fast, late = ticks(60, 50), ticks(20, 10, start=40)
    streams = {
        name: ros(t - 25 * (t > 30), **{channel: wander(t, 1)})
        for name, channel, t in (("a", "ay", fast), ("b", "vx", late))
    }
    _same_in_windows(store(tmp_path, streams), [10])


def test_rows_in_any_order_are_found(tmp_path):
    t = ticks(40, 50) / 200  # No step back is long enough for a reset.
    t = np.random.default_rng(0).permutation(t)
    _same_in_windows(store(tmp_path, {"car": sim(t, ay=wander(200 * t, 1))}), [None], rows=200)


def test_all_windows_share_the_local_frame_and_know_that_vy_is_measured(tmp_path):
    t = ticks(80, 40)
    fix = np.floor(t * 5) / 5
    place = {"latitude": np.radians(48.425 + 2e-4 * fix), "longitude": np.radians(9 + 1e-5 * fix)}
    car = ros(t, WALL + t, vx=22.0, vy=np.where(t > 60, wander(t, 0), 0), **place)
    run = store(tmp_path, {"car": car})
    assert {"x", "y", "sideslip"} <= set(run.channels().columns)
    _same_in_windows(run, [10])


def test_a_stream_with_fewer_rows_than_its_manifest_lists_is_damaged(tmp_path):
    run = awkward_run(tmp_path, 0)
    with run.edit() as manifest:
        manifest.streams["imu"].rows = 10**15
    with pytest.raises(simlog.SimlogError, match="rows, not"):
        run.timing()


@pytest.mark.parametrize("seed", range(40))
def test_a_period_is_the_same_from_any_stretches(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.choice([1, 2, 9, 128, 129, 130, 145, 2000]))
    time = rng.choice([0, 5, 10, 11, 900], count).cumsum()
    line, meter = Timeline(time, (rng.random(count) < 0.01).cumsum()), PeriodMeter()
    for rows in np.split(np.arange(count), np.sort(rng.integers(0, count, 6))):
        meter.add(line.where(rows))
    assert meter.period == line.period
