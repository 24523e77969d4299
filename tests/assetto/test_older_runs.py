"""Runs and datasets with the faults that simlog 0.1 stored."""

import json

import pyarrow as pa
import pytest

import simlog
from simlog.logger.bridges.assetto.udp import UdpReader
from simlog.logger.runs.catalog import list_runs
from simlog.logger.store.manifests import read_header
from simlog.scenarios.simulators.assetto.runner import AssettoCorsa
from support.game import turn_left
from support.game_stepping import SteppedReader, draw_frames

SWAPPED = {
    "ay": {"from": "car:accGHorizontal", "scale": 9.806},
    "az": {"from": "car:accGVertical", "scale": 9.806},
}
RIGHT = {"ay": "car:accGVertical", "az": "car:accGHorizontal"}


def rewrite(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.fixture
def udp_run(make_game, logs):
    game = make_game(driver=turn_left)
    udp = SteppedReader(logs, "udp", lambda feed: UdpReader(feed, "127.0.0.1", game.port))
    draw_frames(game, udp, 300)
    (run,) = udp.runs()
    return run


def as_stored_by_0_1(run, channels=None, **sections):
    def change(manifest):
        manifest["details"] = {"via": "udp"}
        manifest["mapping"]["channels"] |= SWAPPED | (channels or {})
        manifest["mapping"] |= sections

    rewrite(run.folder / "run.json", change)
    return simlog.Run(run.folder)


def sources(run):
    return {name: run.manifest.mapping.channels[name].source for name in RIGHT}


def test_a_stored_udp_run_reads_rightly_and_no_file_changes(udp_run, logs, cli):
    right = udp_run.channels(["ay", "az"])
    old = as_stored_by_0_1(udp_run, {"speed": {"from": "car:speedKmh", "unit": "km/h"}})
    files = {path: path.read_bytes() for path in old.folder.rglob("*") if path.is_file()}
    assert right["ay"].mean() > 1 and old.channels(["ay", "az"]).equals(right)
    assert json.loads(cli("ls", "--json").stdout)[0]["channels"].items() >= RIGHT.items()
    assert "swapped" not in cli("check").stdout
    assert files == {path: path.read_bytes() for path in files}
    old.update({"tyres": "soft"})
    assert sources(simlog.Run(old.folder)) == RIGHT


@pytest.mark.parametrize(
    ("channels", "sections", "expected"),
    [
        ({"ay": SWAPPED["az"], "az": SWAPPED["ay"]}, {}, RIGHT),
        ({"ay": SWAPPED["az"]}, {}, RIGHT),
        ({"ay": SWAPPED["ay"] | {"sign": -1}}, {}, RIGHT | {"ay": "car:accGHorizontal"}),
        (
            {},
            {"sensors": {"imu": {"channels": ["ax", "ay", "az"], "orientation_deg": [90, 0, 0]}}},
            {name: entry["from"] for name, entry in SWAPPED.items()},
        ),
    ],
)
def test_what_a_user_has_mapped_stays(udp_run, channels, sections, expected):
    assert sources(as_stored_by_0_1(udp_run, channels, **sections)) == expected


def test_a_user_can_still_choose_the_other_order(udp_run):
    old = as_stored_by_0_1(udp_run)
    old.update(mapping={"channels": SWAPPED})
    assert sources(simlog.Run(old.folder))["ay"] == "car:accGHorizontal"


def test_a_dataset_with_the_swap_opens_but_is_out_of_date(udp_run, tmp_path, cli):
    as_stored_by_0_1(udp_run)
    (tmp_path / "recipe.toml").write_text('channels = ["ay", "az", "speed"]')
    cli("build-dataset", "recipe.toml", "--out", "set")

    def change(manifest):
        del manifest["file_crcs"], manifest["runs"][0]["digests"]
        manifest["runs"][0]["sources"] |= {
            n: f"{e['from']} scale=9.806" for n, e in SWAPPED.items()
        }

    rewrite(tmp_path / "set/dataset.json", change)
    assert len(simlog.open_dataset(tmp_path / "set").read())
    rows = simlog.open_dataset(tmp_path / "set").read("test")
    rows.select("run_id", "episode", "t_ns", "ay").write_csv(tmp_path / "predicted.csv")
    for command in (
        ("evaluate", "predicted.csv", "set"),
        ("build-dataset", "set/dataset.json", "--out", "again"),
        ("train", "set", "--inputs", "speed", "--targets", "ay", "--out", "model"),
    ):
        assert "is out of date" in cli(*command, status=1).stderr
    cli("build-dataset", "set/dataset.json", "--out", "again", "--allow-changes")
    simlog.open_dataset(tmp_path / "again").refuse_swapped(["ay", "az"])


def test_ai_level_tags_only_the_opponents_and_a_sweep_with_it_resumes(installed, logs, monkeypatch):
    def drive(self, cell, run):
        run.write("state", pa.table({"t_ns": [0, 10**9], "vx": [20.0, 20.0]}))

    monkeypatch.setattr(AssettoCorsa, "session", simlog.Simulator.session)
    monkeypatch.setattr(AssettoCorsa, "drive", drive)
    ac = AssettoCorsa(installed.game, installed.documents)
    grid = {"vary": {"track": "imola", "car": "ks_race", "opponents": 3, "ai_level": 80}}
    simlog.run_sweep(grid, logs, ac)
    (run,) = list_runs(logs).runs
    assert "ai_level" not in (run.folder / "run.json").read_text()

    def change(manifest):
        manifest["tags"]["ai_level"] = manifest["tags"].pop("opponent_level")

    rewrite(run.folder / "run.json", change)
    for tags in (simlog.Run(run.folder).tags, read_header(run.folder).tags):
        assert tags["opponent_level"] == 80 and "ai_level" not in tags
    assert simlog.sweep_status(grid, logs, ac).counts()["done"] == 1
