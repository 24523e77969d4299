import errno
import shutil

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simlog
from simlog.logger.runs import finishing
from simlog.logger.runs.catalog import list_runs
from simlog.logger.runs.live import LiveRun
from simlog.logger.signals.timeline import Timeline
from simlog.logger.store import journal
from simlog.logger.store.reader import RunReader
from simlog.schemas.mapping import Mapping
from simlog.schemas.run import RunManifest, StreamInfo
from simlog.viewer.browse.decimation import MinMaxSeries, TimeIndex
from simlog.viewer.browse.loader import CACHED_FROM_ROWS, wait_for_caches
from support.runs import drive, picture, ros, sim, store, ticks
from support.sweeps import until


@given(
    rows=st.sampled_from([1, 2, 50, 256, 5000, 65_536, 100_001]),
    columns=st.integers(2, 60),
    ends=st.tuples(st.floats(-0.1, 1.1), st.floats(-0.1, 1.1)),
    holes=st.integers(0, 3),
    seed=st.integers(0, 99),
)
def test_any_window_keeps_every_peak_and_invents_no_value(rows, columns, ends, holes, seed):
    rng = np.random.default_rng(seed)
    steps = np.full(rows, 1000)
    steps[rng.integers(0, rows, holes)] = 100 * rows + 10_000
    time, values = np.cumsum(steps), rng.normal(size=rows)
    series = MinMaxSeries.of("v", TimeIndex.of("s", Timeline(time, 0 * time)), values)
    start, end = (round(share * time[-1]) for share in sorted(ends))
    times, drawn = series.decimate(0, np.linspace(start, end, columns + 1).astype(np.int64))

    assert (np.diff(times) >= 0).all()
    assert len(drawn) <= 2 * columns + 6 + 3 * holes
    times, drawn = times[~np.isnan(drawn)], drawn[~np.isnan(drawn)]
    assert np.isin(drawn, values).all()
    inside = np.flatnonzero((time >= start) & (time <= end))
    reach = 2 * (end - start) / columns + 1
    for row in rng.choice(inside, 20) if len(inside) else ():
        near = drawn[np.abs(times - time[row]) <= reach]
        assert near.min() <= values[row] <= near.max()
    if len(inside):
        assert drawn.max() >= values[inside].max() and drawn.min() <= values[inside].min()
        peaks = values[time.searchsorted(series.peak_times(0, start, end, 5))]
        assert peaks.max() >= values[inside].max() and peaks.min() <= values[inside].min()


def test_a_deep_zoom_gives_the_recorded_samples_in_si(api, logs):
    t = ticks(60, start=500)
    mapping = {"channels": {"ay": {"from": "s:lateral", "unit": "g", "sign": -1}}}
    run = store(logs, {"s": sim(t, lateral=np.sin(t))}, mapping=mapping)
    lines = api("lines", run=run.id, name=["ay", "s:lateral"], start=10, end=11)["lines"]
    assert lines["ay"]["x"] == pytest.approx(t[999:1102] - 500)
    assert lines["ay"]["y"] == pytest.approx(-9.80665 * np.sin(t[999:1102]))
    assert lines["s:lateral"]["y"] == np.sin(t[999:1102]).tolist()


def test_a_position_keeps_its_millimetres(api, logs):
    t = ticks(2)
    degrees = {"latitude": 48 + 1e-8 * np.arange(len(t)), "longitude": np.float32(170 + t / 1e4)}
    run = store(logs, {"s": sim(t, **degrees)})
    lines = api("lines", run=run.id, name=list(degrees))["lines"]
    for name, values in degrees.items():
        assert np.degrees(lines[name]["y"]) == pytest.approx(values.astype(float), abs=1e-11)


def test_derived_shifted_and_reordered_channels_equal_those_of_the_python_api(api, logs):
    t = ticks(2)
    t[[20, 21]] = t[[21, 20]]
    mapping = {"channels": {"ay": {"from": "s:ay", "shift_s": 0.1}}}
    run = store(logs, {"s": sim(t, vx=10 + t, vy=t, ay=t * t)}, mapping=mapping)
    names = ["vx", "sideslip", "ay"]
    expected = run.channels(names).row(100, named=True)
    values = api("moment", run=run.id, name=names, at=1)["values"]
    assert values == pytest.approx({name: expected[name] for name in names})


@pytest.mark.parametrize("width", [20, 4000])
def test_a_gap_breaks_the_line_and_is_listed(api, logs, width):
    t = np.r_[ticks(10), ticks(10, start=15)]
    run = store(logs, {"s": sim(t, ay=np.sin(t), ax=np.where((t > 2) & (t < 6), np.nan, 1))})
    response = api("lines", run=run.id, name=["ay", "ax"], width=width)
    assert response["gaps"] == [{"stream": "s", "count": 1, "spans": [[10, 15]]}]
    for name, middles in (("ay", [12.5]), ("ax", [4, 12.5])):
        line = response["lines"][name]
        assert [x for x, y in zip(line["x"], line["y"], strict=True) if y is None] == middles
    assert api("moment", run=run.id, name="ay", at=12)["values"] == {"ay": None}


def test_a_held_channel_keeps_its_value_and_has_no_gaps(api, logs):
    changes = np.r_[ticks(1), 20]
    run = store(logs, {"s": sim(ticks(30), vx=5), "g": sim(changes, gear=1 + (changes > 2))})
    response = api("lines", run=run.id, name="gear", start=25, end=28)
    assert response["lines"]["gear"] == {"x": [20, 28], "y": [2, 2], "held": True}
    assert api("lines", run=run.id, name="gear")["gaps"] == []


def test_episodes_are_shown_one_at_a_time(api, logs):
    t = np.r_[ticks(5, start=100), ticks(3)]
    run = store(logs, {"s": sim(t, vx=t), "other": sim(t, level=-t)})
    response = api("lines", run=run.id, name=["vx", "other:level"], episode=1)
    assert (response["episodes"], response["length"]) == ([0, 1], 3)
    assert max(response["lines"]["vx"]["y"]) == 3 == -min(response["lines"]["other:level"]["y"])


def test_distance_follows_constant_acceleration(api, logs):
    t = ticks(10)
    by_speed = store(logs, {"s": sim(t, speed=2 * t, ay=t)})
    by_position = store(logs, {"s": sim(t, x=0.6 * t * t, y=0.8 * t * t, ay=t)})
    for run in (by_speed, by_position):
        response = api("lines", run=run.id, name="ay", by="distance")
        assert response["length"] == pytest.approx(100)
        assert response["lines"]["ay"]["x"] == pytest.approx(t * t)
        assert api("moment", run=run.id, by="distance", at=25)["seconds"] == pytest.approx(5)
    still = store(logs, {"s": sim(t, ay=t)})
    assert "no speed or position" in api.error(422, "lines", run=still.id, by="distance")


def test_a_run_without_a_mapping_shows_its_fields_and_list_items(api, logs):
    t = ticks(1)
    columns = sim(t, on=t > 0.5) | {"loads": [[n, -n] for n in range(101)], "word": ["a"] * 101}
    run = store(logs, {"/car": columns}, mapping={"time": {"from": "sim"}})
    offered = set(api("run", run=run.id)["units"])
    assert offered == {"/car:t_sim_ns", "/car:on", "/car:loads[0]", "/car:loads[1]"}
    response = api("lines", run=run.id, name=["/car:loads[1]", "/car:on", "/car:word"])
    assert response["lines"]["/car:loads[1]"]["y"][-1] == -100
    assert response["lines"]["/car:on"]["y"][-1] == 1
    assert "not numbers" in response["problems"]["/car:word"]


def test_a_topic_without_stamps_is_placed_by_its_arrival(api, logs):
    t = ticks(10)
    run = store(logs, {"/imu": ros(t, 700 + t, ay=t), "/plain": ros(t[200:300], data=t[200:300])})
    line = api("lines", run=run.id, name="/plain:data")["lines"]["/plain:data"]
    assert line["x"] == pytest.approx(t[200:300]) and line["y"] == pytest.approx(t[200:300])


def test_a_table_without_a_time_is_plotted_by_row(api, logs):
    run = store(logs, {"table": {"Quer": [3.0, 1.0, 2.0]}})
    assert api("run", run=run.id)["by_row"]
    line = api("lines", run=run.id, name="table:Quer")["lines"]["table:Quer"]
    assert (line["x"], line["y"]) == ([0, 1, 2], [3, 1, 2])


def test_frames_are_stepped_through_and_served_as_pictures_only(api, logs):
    images = [picture(shade) for shade in range(10)] + [b"<script>1</script>"]
    run = store(
        logs,
        {"camera": sim(ticks(1, 10)) | {"image": images}, "s": sim(ticks(1), vx=1)},
        mapping={"channels": {"frame": "camera:image"}},
        infos={"camera": StreamInfo(kind="frames")},
    )
    stepped = api("moment", run=run.id, name=["vx", "frame"], at=0.31, step=2)
    assert (stepped["at"], stepped["values"]["frame"]) == (0.5, 5)
    assert api("frame", run=run.id, row=5) == images[5]
    assert "damaged" in api.error(422, "frame", run=run.id, row=10)
    assert "no row" in api.error(404, "frame", run=run.id, row=11)


def test_the_disk_cache_follows_the_mapping_and_survives_damage(serve, logs, monkeypatch):
    t = np.arange(CACHED_FROM_ROWS) / 333
    ay = np.zeros(len(t), np.float32)
    ay[123_457] = 7
    run = store(logs, {"s": sim(t, ay=ay)})
    query = {"run": run.id, "name": "ay", "width": 50}
    first = serve(logs)("lines", **query)
    assert max(first["lines"]["ay"]["y"]) == 7
    wait_for_caches()
    with monkeypatch.context() as patched:
        patched.setattr(RunReader, "read_part", None)
        assert serve(logs)("lines", **query) == first

    for path in (run.folder / "cache" / "levels").rglob("*.npy"):
        path.unlink()
        path.write_bytes(b"\x93NUMPY")
    api = serve(logs)
    assert api("lines", **query) == first
    run.update(mapping={"channels": {"ay": {"sign": -1}}})
    assert min(api("lines", **query)["lines"]["ay"]["y"]) == -7
    wait_for_caches()
    assert len(list((run.folder / "cache" / "levels").iterdir())) == 1

    part = next(run.folder.rglob("*.parquet"))
    part.write_bytes(bytes(2000) + part.read_bytes()[2000:])
    for viewer in (api, serve(logs)):
        assert part.name in viewer.error(422, "lines", **query)


def test_a_recording_is_followed_across_parts_and_each_record_is_read_once(api, logs, monkeypatch):
    manifest = RunManifest(source="test", mapping=Mapping(channels={"vx": "s:vx"}))
    read, records = [], journal._records
    monkeypatch.setattr(journal, "_records", lambda data: read.append(len(data)) or records(data))
    with LiveRun(logs, manifest, part_bytes=40_000) as live:
        assert "no rows" in api.error(409, "lines", run=live.id, name="vx")
        for second in range(30):
            t = second + np.arange(100) / 100
            read.clear()
            live.write("s", pa.table(sim(t, vx=t)))
            until(
                lambda end=t[-1]: (
                    api("lines", run=live.id, status=None).get("length", 0) > end - 1e-6
                )
            )
            assert second > 15 or sum(read) < 3000
        shown = api("lines", run=live.id, name="vx", width=4000)["lines"]["vx"]["y"]
        assert shown == pytest.approx(np.arange(3000) / 100)
        problem = api.error(409, "mark", "POST", run=live.id, episode=0, start=1, end=2)
        assert "being recorded" in problem
    until(lambda: api("run", run=live.id)["status"] == "complete")
    assert len(live.close().manifest.streams["s"].parts) > 1


def test_a_damaged_run_is_named_and_the_others_still_show(serve, logs):
    good, cut, emptied, garbled, no_manifest = (
        store(logs, {"s": sim(ticks(1), vx=1)}, tags={"mu": 1, "speed_kph": n}) for n in range(5)
    )
    whole = (part := next(cut.folder.rglob("*.parquet"))).read_bytes()
    part.write_bytes(whole[:100])
    next(emptied.folder.rglob("*.parquet")).unlink()
    (garbled.folder / "run.json").write_text("{")
    (no_manifest.folder / "run.json").unlink()
    api = serve(logs)
    listed = {run["id"]: run["status"] for run in api("runs")["runs"]}
    assert listed == {run["id"]: run["status"] for run in list_runs(logs).summary()}
    states = {cell["run"]: cell["state"] for cell in api("grid", peak="vx")["cells"]}
    assert states == {good.id: "done", cut.id: "damaged", emptied.id: "damaged"}
    assert "000000.parquet" in api.error(422, "lines", run=cut.id, name="vx")
    for run in (garbled, no_manifest):
        assert "run.json" in api.error(422, "run", run=run.id)
    assert api("lines", run=good.id, name="vx")["length"] == 1
    part.write_bytes(whole)
    until(lambda: api("runs")["statuses"] == {"complete": 2, "damaged": 3})


def test_a_dead_recording_that_cannot_be_sealed_has_the_status_that_ls_gives(
    serve, logs, monkeypatch
):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with LiveRun(logs.with_name("alive"), RunManifest(source="test")) as live:
        live.write("s", pa.table(sim(ticks(1), vx=1)))
        shutil.copytree(live.folder, logs / "dead", ignore=shutil.ignore_patterns(".*"))
    with monkeypatch.context() as patched:
        patched.setattr(finishing, "seal_remaining", full_disk)
        api = serve(logs)
        assert api("runs")["statuses"] == {"interrupted": 1}
        assert api("run", run="dead")["status"] == list_runs(logs).runs[0].status == "interrupted"
    until(lambda: api("runs")["statuses"] == {"recovered": 1})


def test_a_grid_shows_incidents_and_the_failures_that_sweep_status_reports(serve, tmp_path):
    class Flaky(simlog.Simulator):
        parameters = ("n",)

        def drive(self, cell, run):
            if cell["n"] == 3:
                raise simlog.SimlogError("no licence.")
            run.manifest.tags["outcome"] = "ok" if cell["n"] == 1 else "spun"
            run.write("state", pa.table({"t_ns": [0, 10**7], "x": [0.0, 1.0]}))

    (tmp_path / "grid.toml").write_text("[vary]\nn = [1, 2, 3]")
    status = simlog.run_sweep(tmp_path / "grid.toml", tmp_path / "logs", Flaky(), workers=0)
    cells = serve(tmp_path / "logs")("grid", name="grid.toml")["cells"]
    assert [(c["state"], c["reason"]) for c in cells] == [(c.state, c.reason) for c in status.cells]
    assert [cell["state"] for cell in cells] == ["done", "done", "failed"]
    assert [cell["incident"] for cell in cells] == [False, True, False]


def test_a_channel_without_values_has_no_peak(serve, logs):
    run = store(logs, {"s": sim(ticks(1), vx=-3, ay=np.nan)}, tags={"mu": 1, "speed_kph": 10})
    api = serve(logs)
    peaks = [api("grid", peak=name)["values"][run.id]["value"] for name in ("vx", "ay")]
    assert peaks == [3, None]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("mu=0,40", "a"),
        ("MU >= 0.7", "bc"),
        ("mu<1 J-Turn", "a"),
        ('road="wet track"', "b"),
        ("maneuver!=j-turn", "b"),
        ("mu>wet", ""),
        ('note = "wet < dry,  18"" rims" mu=1', "c"),
        ('"j-tu', "ac"),
    ],
)
def test_runs_are_filtered_by_tag(serve, logs, query, expected):
    tags = {
        "a": {"mu": 0.4, "maneuver": "j-turn"},
        "b": {"mu": 0.7, "road": "Wet Track"},
        "c": {"mu": 1, "maneuver": "j-turn", "note": 'wet < dry,  18" rims'},
    }
    for name, run_tags in tags.items():
        store(logs, {"s": sim(ticks(1), vx=1)}, name, tags=run_tags)
    found = serve(logs)("runs", q=query)["runs"]
    assert "".join(sorted(run["id"] for run in found)) == expected


def test_a_filter_that_matches_nothing_says_why(serve, logs):
    for mu, road in ((0.4, "wet"), (0.9, "dry")):
        store(logs, {"s": sim(ticks(1), vx=1)}, tags={"mu": mu, "road": road})
    api = serve(logs)
    for query, why in {
        "mu>1": "No run has mu>1. Its values: 0.4, 0.9.",
        "mu=0.4 dry": "No run matches both dry and the words before it.",
        "raod=wet": 'No run has a tag "raod". Did you mean "road"?',
        "icy": 'No name, id, source or tag value contains "icy".',
        "wet": None,
    }.items():
        assert api("runs", q=query)["why_none"] == why
    assert b"None of these runs is damaged." in api.raw("/api/runs?status=damaged")[2]


def test_an_edit_applies_only_to_what_the_page_showed(api, logs):
    stream = drive(0, seconds=60)
    stream |= {"ay": -stream["ay"], "steering_wheel_angle": 3 * stream["yaw_rate"]}
    run = store(logs, {"s": stream})
    shown = api("comparison", run=run.id, compare="fix:")
    for second in (1, 3):
        run.mark(second, second + 1)
    assert "has changed" in api.error(409, "fix", "POST", run=run.id, stamp=shown["stamp"])
    first, second = api("lines", run=run.id)["marks"]
    for _ in "ab":
        api("unmark", "POST", run=run.id, mark=first["stored"])
    assert api("lines", run=run.id)["marks"] == [second]
    stamp = api("comparison", run=run.id, compare="fix:")["stamp"]
    assert api("fix", "POST", run=run.id, stamp=stamp) == shown["findings"] == ["ay:sign"]
    assert "no episode 4" in api.error(404, "mark", "POST", run=run.id, episode=4, start=1, end=2)
