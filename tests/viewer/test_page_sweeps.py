"""The Grids view beside `simlog scenarios status`, and the page following real live sources."""

import json
import re
import signal
from collections import Counter

import pyarrow as pa
import pytest
from playwright.sync_api import expect

import simlog
from support.pages import DIGIT, NO_ROWS_YET, assert_fits, read_numbers, readout, url_parameters
from support.runs import sim, store, ticks
from support.sweeps import PLUGIN, dask_cluster, started, until

TURNS = '[vary]\nmaneuver = "j-turn"\nmu = 0.9\nsteer_deg = 40\n'


def assert_page_shows(page, summary):
    """Each cell's state and reason, as `--json` has them."""
    counts = Counter(cell["state"] for cell in summary["cells"])
    for state in ("done", "rejected", "failed", "waiting"):
        expect(page.locator(f".tile.is-{state}")).to_have_count(counts[state])
    for cell in summary["cells"]:
        tags = " ".join(f"{name}={value}" for name, value in cell["parameters"].items())
        label = " · ".join(filter(None, (cell["state"], tags, cell["reason"])))
        expect(page.get_by_label(label, exact=True)).to_be_visible()
    return counts


def test_a_grid_equals_status_through_each_kind_of_failure(serve, visit, tmp_path, logs):
    grid, car = tmp_path / "grid.toml", tmp_path / "mine.toml"
    grid.write_text(f'{TURNS}car = "mine.toml"\nspeed_kph = [30, 40, 50, 400]')
    simlog.save_car(simlog.load_car("compact"), car)
    page = visit(serve(logs), "grids?grid=grid.toml", statuses=[422])

    def check(**expected):
        assert assert_page_shows(page, simlog.sweep_status(grid, logs).summary()) == expected

    check(waiting=3, failed=1)
    expect(page.get_by_label("Why cells are not done")).to_contain_text("400")
    first, second, _, _ = simlog.run_sweep(grid, logs, workers=0).cells
    check(done=3, failed=1)
    simlog.open_run(first.run, logs).update({"rejected": "the cone moved"})
    next((logs / second.run).rglob("*.parquet")).write_bytes(b"cut")
    check(done=1, rejected=1, waiting=1, failed=1)
    assert_fits(page)

    good = car.read_text()
    car.write_text(re.sub(r"(?m)^mass = \S+", "mass = 1500", good))
    check(waiting=3, failed=1)
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr("simlog.scenarios.simulators.builtin.runner.BuiltIn.drive", None)
        simlog.run_sweep(grid, logs, workers=0)
    check(failed=4)
    car.write_text(good)
    check(done=1, rejected=1, waiting=1, failed=1)
    car.write_text("[body")
    check(failed=4)

    grid.write_text("[vary\nmu = 1")
    expect(page.get_by_role("alert")).to_contain_text(re.compile(r"grid\.toml.*line 1"))
    assert "line 1" in serve(logs).error(422, "grid", name="grid.toml")
    page.get_by_role("button", name="Show all runs").click()
    expect(page.locator(".tile.is-damaged")).to_have_count(1)


class Rig(simlog.Simulator):
    parameters = ("n",)

    def __init__(self, fault=""):
        self.fault = fault

    def fingerprint(self, cell):
        if self.fault == "layout":
            raise simlog.SimlogError("no such road.")
        return self.fault

    def drive(self, cell, run):
        if self.fault:
            raise simlog.SimlogError("no licence.")
        run.write("state", pa.table({"t_ns": [0, 10**7], "x": [0.0, 1.0]}))


def test_another_simulators_grid_shows_its_last_sweep(serve, visit, tmp_path, logs):
    (grid := tmp_path / "grid.toml").write_text("[vary]\nn = [1, 2, 3]")
    page = visit(serve(logs), "grids?grid=grid.toml", statuses=[422])
    for fault, state in (("", "done"), ("layout", "failed"), ("", "done"), ("drive", "failed")):
        simlog.run_sweep(grid, logs, Rig(fault), workers=0)
        status = simlog.sweep_status(grid, logs, Rig(fault))
        assert assert_page_shows(page, status.summary()) == {state: 3}
    expect(page.get_by_label("Legend")).to_contain_text("last attempt")
    assert_fits(page)


def test_a_time_out_and_a_dead_worker_equal_the_commands_json(cli, serve, visit, tmp_path, logs):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "trouble").touch()
    (tmp_path / "grid.toml").write_text('[vary]\nn = 1\nact = ["well", "raise", "die", "hang"]')
    sweep = ["grid.toml", "--plugin", "plugin.py", "--sim", "toy"]
    page = visit(serve(logs), "grids?grid=grid.toml", statuses=[422])

    def check(**expected):
        printed = cli("scenarios", "status", *sweep, "--json").stdout
        assert assert_page_shows(page, json.loads(printed)) == expected

    cli("scenarios", "run", *sweep, "--workers", 1, "--timeout", 2, status=1)
    check(done=1, failed=3)
    for reason in ("the tyre came off", "worker", "stopped after 2 s"):
        expect(page.get_by_label("Why cells are not done")).to_contain_text(reason)
    (tmp_path / "trouble").unlink()
    cli("scenarios", "run", *sweep, "--workers", 0)
    check(done=4)


def test_a_peak_of_an_own_channel_opens_its_episode(api, visit, logs):
    t = [*ticks(5, start=100), *ticks(5)]
    torque = [-700 if row == 801 else 100 for row in range(len(t))]
    mapping = {"custom": {"rack": {"from": "tq", "unit": "N*cm"}}}
    store(logs, {"s": sim(t, vx=1, tq=torque)}, mapping=mapping, tags={"mu": 1, "speed_kph": 4})
    page = visit(api, "grids")
    page.get_by_label("Colour").select_option(label="peak rack")
    page.get_by_label(re.compile("peak rack 7 N·m")).click()
    expect(readout(page, "rack")).to_have_text("-7")
    address = url_parameters(page, "at", "episode")
    assert (address["episode"], address["at"]) == ("1", "3")


def test_a_dask_sweep_fills_the_grid_while_the_focus_stays(serve, visit, tmp_path, logs):
    (grid := tmp_path / "grid.toml").write_text(f"{TURNS}speed_kph = [30, 40, 50, 60, 70, 400]")
    page = visit(serve(logs), "grids?grid=grid.toml")
    expect(page.locator(".tile.is-waiting")).to_have_count(5)
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".status")).to_contain_text(re.compile("waiting.*speed_kph=40"))
    with dask_cluster(tmp_path / "dask", 1) as (address, _):
        status = simlog.run_sweep(grid, logs, cluster=address)
    assert assert_page_shows(page, status.summary()) == {"done": 5, "failed": 1}
    expect(page.locator(".status")).to_contain_text(re.compile("done.*speed_kph=40"))
    page.keyboard.press("Enter")
    assert url_parameters(page, "run")["run"] == status.cells[1].run


def test_a_ros_recording_is_followed_until_its_recorder_is_killed(ros, api, visit, logs):
    peer = ros.peer()
    peer.advertise("/imu")
    page = visit(api, "runs?ch=ay", statuses=[NO_ROWS_YET])
    recording = ros.record("/imu")
    peer.matched("/imu")
    for start_s, ay in ((1, 2.5), (2, -1.5)):
        peer.series(["/imu"], 100, 500, start_s, fields={"/imu": {"linear_acceleration.y": ay}})
        expect(readout(page, "ay")).to_have_text(f"{ay}")
    expect(page.get_by_label("Cursor")).to_have_text("1.990 s")
    expect(page.locator(".toolbar .badge")).to_have_text("recording")
    recording.process.kill()
    expect(page.locator(".banner")).to_contain_text("recovered. Its recorder died")
    expect(page.get_by_role("row", name="/imu")).to_contain_text("200")
    expect(readout(page, "ay")).to_have_text("-1.5")


def test_the_stand_in_game_is_followed_paused_and_ended(api, visit, tmp_path, logs):
    from support.game import Game

    game = Game(tmp_path / "pages")
    command = ["simlog", "record", "ac", "--pages", tmp_path / "pages", "--port", game.port]
    page = visit(api, "runs?ch=speed", statuses=[NO_ROWS_YET])
    try:
        with started(tmp_path, *command, "--lock", 300) as recorder, game.running():
            clock = page.get_by_label("Cursor")
            expect(clock).to_have_text(re.compile(r"^[1-9]"))
            expect(page.get_by_label("Track map")).to_be_visible()
            page.keyboard.press(" ")
            paused = url_parameters(page, "at", "run")
            at = float(paused["at"])
            until(lambda: api("lines", run=paused["run"])["length"] > at + 0.5)
            recorder.send_signal(signal.SIGINT)
            assert recorder.wait(120) == 0
    finally:
        game.close()
    expect(page.locator(".toolbar .badge")).to_have_count(0)
    expect(clock).to_have_text(f"{at:.3f} s")
    expect(readout(page, "speed")).to_have_text(DIGIT)
    rows = simlog.open_run(paused["run"], logs).channels(["speed"])
    row = ((rows["t_ns"] - rows["t_ns"][0]) / 1e9 - at).abs().arg_min()
    assert read_numbers(page, "speed") == pytest.approx([rows["speed"][row] * 3.6], rel=0.01)
