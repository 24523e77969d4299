"""A long run is checked a window at a time, and all of it."""

import numpy as np
import pytest

import simlog
from simlog.logger.check.examine import examine
from support.long_runs import small_windows, steady_drive
from support.runs import sim, store, ticks, wander

T = ticks(480, 25)


def _found(logs, t=T, **changes):
    """In four windows, and whole."""
    drive = steady_drive(t)
    drive |= {name: change(drive[name]) for name, change in changes.items()}
    reader = store(logs, {"car": drive}).reader
    with small_windows(rows=2700, block_rows=5000, margin_s=5):
        windowed = examine(reader)
    return (
        {f.key: f for f in found if f.severity != "note"} for found in (windowed, examine(reader))
    )


def test_a_clean_run_has_no_finding_and_its_gaps_are_counted_once(tmp_path):
    windowed, whole = _found(tmp_path, T[(abs(T - 100) > 1) & (abs(T - 400) > 2)])
    assert windowed == whole and list(whole) == ["gap"]


def test_a_fault_of_the_whole_run_is_one_error_with_its_fix(tmp_path):
    windowed, whole = _found(tmp_path, ay=np.negative)
    assert list(windowed) == list(whole) == ["ay:sign"]
    assert windowed["ay:sign"].fails and windowed["ay:sign"].mend == whole["ay:sign"].mend


def test_local_faults_are_one_finding_with_the_stretches_of_all_windows(tmp_path):
    spikes = np.isin(T, [200, 240, 470])  # The second lies in two windows' margins.
    windowed, whole = _found(tmp_path, ay=lambda ay: np.where(spikes, 900, ay))
    assert windowed.keys() == whole.keys()
    (finding,) = windowed.values()
    assert finding.spans == whole[finding.key].spans and len(finding.spans) == 3
    assert "from 200.00 s" in finding.message and "in 1 later stretch." in finding.message


@pytest.mark.parametrize("fault", [np.negative, np.zeros_like])
def test_a_fault_of_some_windows_is_masked_there_and_has_no_fix(tmp_path, fault):
    windowed, _ = _found(tmp_path, ay=lambda ay: np.where(T > 290, fault(ay), ay))
    assert {f.channel for f in windowed.values()} == {"ay"}
    assert not any(f.fails or f.mend for f in windowed.values())
    masked = np.zeros(len(T), bool)
    for _, start, end in (span for f in windowed.values() for span in f.spans):
        masked |= (start / 1e9 <= T) & (end / 1e9 >= T)
    assert masked[T > 291].all() and not masked[T < 270].any()


def test_a_shift_that_leaves_another_window_late_is_no_fix(tmp_path):
    windowed, _ = _found(tmp_path, ay=lambda ay: np.interp(T - np.where(T > 240, 1.5, 0.5), T, ay))
    assert not any(f.fails or f.mend for f in windowed.values())
    assert windowed["ay:delay"].spans == [(0, 0, round(T[-1] * 1e9))]


def test_another_source_is_tried_although_no_channel_is_mapped_from_its_stream(tmp_path):
    drive = steady_drive(T)
    streams = {"spare": sim(T, ay=drive["ay"]), "car": drive | {"ay": 4 * wander(T, 9)}}
    reader = store(tmp_path, streams, alternatives={"ay": ["spare:ay"]}).reader
    with small_windows(rows=5400, block_rows=20_000, margin_s=5):
        found = {f.key: f for f in examine(reader)}
    assert "spare:ay" in found["ay:source"].unsure_mend


def _day_out(logs, seed, **signs):
    """Parked, bends, a straight road, parked again and more bends, with a real sensor's noise."""
    t, rng = ticks(960, 20), np.random.default_rng(seed)
    moving = np.interp(t, [150, 170, 590, 610, 800, 820], [0, 1, 1, 0, 0, 1])
    bends = np.interp(t, [170, 175, 290, 295, 820, 825], [0, 1, 1, 0, 0, 1])
    vx, yaw_rate = moving * (20 + 3 * wander(t / 3, seed + 1)), bends * 0.2 * wander(t, seed)
    truth = {"yaw_rate": yaw_rate, "ay": vx * yaw_rate, "ax": np.gradient(vx, t)}
    truth["steering_wheel_angle"] = 2.5 * yaw_rate
    noise = {"yaw_rate": 0.002, "ay": 0.05, "ax": 0.05, "steering_wheel_angle": 0}
    values = {n: signs.get(n, 1) * v + rng.normal(0, noise[n], len(t)) for n, v in truth.items()}
    return store(logs, {"car": sim(t, vx=vx.round(2), **values)})


@pytest.mark.parametrize("seed", range(2))
def test_parked_and_straight_windows_neither_give_a_fault_nor_hide_one(tmp_path, seed):
    clean, wrong = _day_out(tmp_path, seed), _day_out(tmp_path, seed, ay=-1)
    with small_windows(rows=2000, block_rows=20_000, margin_s=5):
        assert [f.message for f in simlog.check_runs([clean]) if f.severity != "note"] == []
        assert [(f.key, f.spans) for f in simlog.fix_runs([wrong])] == [("ay:sign", [])]
        assert [f.message for f in simlog.check_runs([wrong]) if f.severity != "note"] == []
    assert wrong.manifest.mapping.channels["ay"].sign == -1


def test_physics_covers_every_minute_of_three_hours(tmp_path):
    t = ticks(3 * 3600, 10)
    drive, start_s = steady_drive(t), 7325  # One block in three would pass over it.
    drive["ay"] = np.where((t > start_s - 60) & (t < start_s + 50), -drive["ay"], drive["ay"])
    reader = store(tmp_path, {"car": drive}).reader
    (finding,) = (f for f in examine(reader) if f.spans)
    assert not any(f.spans for f in examine(reader.head(0.5)))
    ((_, start, end),) = finding.spans
    assert finding.key == "ay:sign" and start < start_s * 1e9 < end < start + 200e9
