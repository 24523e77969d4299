"""A wall clock that is set in mid-run. Each channel's value is the true time."""

import numpy as np
import pytest

import simlog
from support.runs import WALL, clock, ros, sim, store, ticks

T = ticks(60)
YEARS = 1.5e9


def wall(t, jump):
    return t + jump * (t > 40.003)


def recording(logs, jump, kind):
    """A fast stream, a slow one, and one that starts after the jump."""
    times = {"x": T, "y": ticks(59, 2, 0.301), "z": T[4500:] + 0.002}
    streams = {
        f"/{name}": ros(wall(t, jump), WALL + wall(t, jump) if kind == "header" else None)
        | {name: t}
        for name, t in times.items()
    }
    if kind == "sim":
        streams["/clock"] = clock(wall(T[::5], jump), T[::5])
    return store(logs, streams)


@pytest.mark.parametrize("kind", ["receive", "header", "sim"])
@pytest.mark.parametrize("jump", [-YEARS, -3600, -30, -3, -0.4, -0.2, -0.05, 0.2, 3, 3600, YEARS])
def test_a_jump_gives_a_right_timeline_or_a_named_gap_or_episode(logs, jump, kind):
    run = recording(logs, jump, kind)
    rows = run.channels(rate=20).drop_nulls("x")
    t, x = rows["t_ns"].to_numpy(), rows["x"].to_numpy()
    joined = (np.diff(t) == 50_000_000) & (np.diff(rows["episode"]) == 0)
    assert len(rows) > 1180 and np.diff(x)[joined] == pytest.approx(0.05, abs=0.03)
    assert (np.diff(x) > 0).all()
    codes = {finding.code for finding in simlog.check_runs([run])}
    if kind == "sim":
        assert t / 1e9 == pytest.approx(x, abs=0.03)
    else:
        assert codes & ({"reset"} if jump < 0 else {"gap", "time-jump"})
    if jump == -30:  # Its receive times fit both sides.
        assert "z" not in rows.columns and "untimed" in codes
    else:
        assert rows["z"].count() > 280 and (rows["z"] - rows["x"]).abs().max() < 0.03
    # A slow stream cannot see a step that is shorter than its own period.
    assert (rows["y"] - rows["x"]).abs().max() < (0.21 if abs(jump) < 0.5 else 0.03)


def test_simulation_times_of_a_late_stream_are_right_or_null(logs):
    rows = recording(logs, -8, "sim").stream("/z")
    assert 0 < rows["t_sim_ns"].null_count() < 320
    assert (rows["t_sim_ns"] / 1e9 - rows["z"]).abs().max() < 1e-3


@pytest.mark.parametrize(("first", "second"), [(1, 12), (12, 1), (6, 6), (8, 15)])
def test_blocks_of_rows_that_change_places_are_no_jump(logs, first, second):
    t, end = T.copy(), 500 + first + second
    t[500:end] = np.roll(t[500:end], second)
    timing = store(logs, {"s": sim(t, x=t)}).timing()["s"]
    assert (timing.episodes, timing.reordered, timing.gaps) == (1, 1, 0)
