import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlog.logger.signals.episodes import assign_episodes
from support.runs import WALL, clock, ns, ros, sim, store, ticks

T = ticks(10)


def seconds(rows):
    return rows["t_ns"].to_numpy() / 1e9


def test_valid_header_stamps_win_and_unmapped_streams_have_no_effect(logs):
    streams = {"/imu": ros(T / 4, T + 100, ax=T), "/odom": ros(T / 4, T + 100, vx=T)}
    run = store(logs, streams | {"/log": ros(T, 0 * T, level=1)})
    assert run.manifest.time.clock == "header"
    assert seconds(run.channels()) == pytest.approx(T + 100)


@pytest.mark.parametrize(
    "header", [None, 0 * T, 0 * T + 5, T + 100, np.where(np.arange(len(T)) % 2, WALL + T, 0)]
)
def test_missing_frozen_foreign_or_mixed_stamps_give_receive_time(logs, header):
    run = store(logs, {"/imu": ros(T, WALL + T - 0.01, ax=T), "/odom": ros(T, header, vx=T)})
    assert run.manifest.time.clock == "receive" and "/odom" in run.clock
    assert run.channels()["t_ns"].equals(run.stream("/imu")["t_receive_ns"], check_names=False)


def test_a_few_zero_stamps_cost_only_their_own_rows(logs):
    header = np.where(np.isin(np.arange(len(T)), [0, 1, 500]), 0, T + 100)
    run = store(logs, {"/imu": ros(T, header, ax=T)})
    timing = run.timing()["/imu"]
    assert (run.manifest.time.clock, timing.untimed, timing.episodes) == ("header", 3, 1)
    assert len(run.stream("/imu")) == len(run.channels()) + 3


def test_a_simulation_may_start_at_stamp_zero(logs):
    assert store(logs, {"/imu": ros(T, T, ax=T)}).channels()["t_ns"][0] == 0


@pytest.mark.parametrize("header", ["none", "sim", "wall"])
def test_a_fast_simulator_gives_the_right_time_scale_through_clock(logs, header):
    wall = T / 5
    stamps = {"none": None, "sim": T + 1, "wall": WALL + wall}[header]
    streams = {"/clock": clock(wall[::10], T[::10] + 1), "/imu": ros(wall, stamps, ax=T + 1)}
    if header != "wall":
        streams["/twist"] = ros(wall, vx=T + 1)
    run = store(logs, streams)
    rows = run.channels(rate=20)
    assert run.manifest.time.clock == "sim" and len(rows) == 197
    for name in rows.columns[2:]:
        assert rows[name].to_numpy() == pytest.approx(seconds(rows), abs=1e-5)


def test_without_clock_a_stamped_stream_sets_a_fast_simulators_time_scale(logs):
    rows = store(logs, {"/imu": ros(T / 5, T + 1, ax=T), "/twist": ros(T / 5, vx=T)}).channels(
        rate=20
    )
    assert len(rows) == 197 and rows["vx"].to_numpy() == pytest.approx(seconds(rows) - 1, abs=1e-5)


def test_rows_before_the_first_clock_have_null_simulation_time(logs):
    run = store(logs, {"/clock": clock(T[100:], T[100:] + 50), "/twist": ros(T, vx=T)})
    times = run.stream("/twist")["t_sim_ns"]
    assert (len(times), times.null_count(), times[100]) == (1001, 100, 51 * 10**9)


def test_a_mapping_changes_the_clock(logs):
    run = store(logs, {"/imu": ros(T, T + 100, ax=T)})
    run.update(mapping={"time": {"from": "Receive"}})
    assert run.channels()["t_ns"][0] == WALL * 10**9 and "mapping" in run.clock


@pytest.mark.parametrize("stamped", [True, False])
def test_a_clock_reset_starts_an_episode_in_every_stream(logs, stamped):
    wall, t, level = np.arange(3003) / 100, np.tile(T + 1, 3), np.repeat([1.0, 2, 3], 1001)
    streams = {
        "/clock": clock(wall, t),
        "/imu": ros(wall + 0.001, t if stamped else None, ax=level),
        "/late": ros(wall[2100:] + 0.002, t[2100:] if stamped else None, vx=level[2100:]),
        "/mu": ros(wall[[5, 1500]], t[[5, 1500]] if stamped else None, mu=[0.4, 0.9]),
    }
    rows = store(logs, streams).channels(rate=20)
    assert set(rows.select("episode", "ax", "vx", "mu").rows()) == {
        (0, 1, None, 0.4),
        (1, 2, None, None),
        (1, 2, None, 0.9),
        (2, 3, None, 0.9),
        (2, 3, 3, 0.9),
    }


def test_a_bag_whose_own_clock_resets_has_episodes(logs):
    t = np.tile(T, 2)
    rows = store(
        logs, {"/clock": clock(t, t), "/twist": ros(t, vx=np.repeat([1.0, 2], 1001))}
    ).channels(rate=20)
    assert set(rows.select("episode", "vx").rows()) == {(0, 1), (1, 2)}


def test_reordered_repeated_and_outlying_stamps_are_sorted_and_counted(logs):
    t = T + 100
    t[[10, 11]], t[20], t[300], t[600] = t[[11, 10]], t[19], 50, 9000
    run = store(logs, {"s": sim(t, ax=t)})
    timing, rows = run.timing()["s"], run.channels(rate=20)
    assert (timing.episodes, timing.reordered, timing.repeated) == (1, 3, 1)
    assert len(rows) == 197 and rows["ax"].to_numpy() == pytest.approx(seconds(rows), abs=1e-4)


@given(seed=st.integers(0, 9999), count=st.integers(2, 8))
def test_streams_agree_on_episodes_whatever_their_rates_and_delays(seed, count):
    rng = np.random.default_rng(seed)
    lengths = rng.uniform(1.5, 8, count)
    starts = np.r_[0, np.cumsum(lengths + rng.choice([0.01, 2], count))]
    times, arrivals, truth = {}, {}, {}
    for name, hz in enumerate([100, *rng.choice([2, 10, 50], 3)]):
        present = [e for e in range(count) if name == 0 or rng.random() < 0.7] or [0]
        parts = [np.arange(0.02, lengths[e] - 0.02, 1 / hz) for e in present]
        truth[name] = np.repeat(present, [len(part) for part in parts])
        time = np.concatenate(parts)
        times[name] = ns(time)
        arrivals[name] = ns(time + starts[truth[name]] + rng.uniform(0, 0.001))
    episodes = assign_episodes(times, arrivals)
    for name in truth:
        assert np.array_equal(episodes[name], truth[name])


def test_many_short_episodes_keep_their_header_stamps(logs):
    t = np.tile(ticks(1), 30) + 5
    wall = np.arange(len(t)) / 300
    run = store(logs, {"/clock": clock(wall, t), "/imu": ros(wall, t + 100, ax=t)})
    assert run.manifest.time.clock == "header" and len(run.episodes()) == 30


def test_a_slow_table_that_is_sorted_newest_first_is_one_episode(logs):
    t = ticks(50, 1)[::-1]
    assert store(logs, {"s": sim(t, x=t)}).channels()["x"].to_list() == sorted(t)


@pytest.mark.parametrize("absent", [0, 1, 2])
def test_a_fast_simulators_camera_stays_in_its_episodes_although_it_misses_one(absent):
    """Each episode of 3 s arrives in 3 ms, so all its rows are near both of its edges."""
    time, episode = np.tile(ns(ticks(2.99)), 3), np.repeat([0, 1, 2], 300)
    arrival, filmed = 10_000 * np.arange(900), (np.arange(900) % 10 == 0) & (episode != absent)
    found = assign_episodes(
        {"state": time, "camera": time[filmed]}, {"state": arrival, "camera": arrival[filmed] + 1}
    )
    assert found["camera"].tolist() == episode[filmed].tolist()
