"""The three ways in, stepped by hand so that nothing depends on timing."""

import json
import math
import os
import struct
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlog.logger.bridges.assetto import simlog_telemetry
from simlog.logger.bridges.assetto.app_ring import AppReader
from simlog.logger.bridges.assetto.feed import Feed
from simlog.logger.bridges.assetto.ini import read_ini, write_ini
from simlog.logger.bridges.assetto.install import check_app, find_game, install_ac_app
from simlog.logger.bridges.assetto.pages import Pages
from simlog.logger.bridges.assetto.shared_memory import PageWatcher, SharedMemory
from simlog.logger.bridges.assetto.steering_lock import LockFit
from simlog.logger.bridges.assetto.storing import Settings, StoredTake
from simlog.logger.bridges.assetto.udp import UdpReader
from simlog.logger.runs.catalog import open_run
from simlog.schemas.errors import SimlogError
from support import game_app
from support.game import LIVE, PAUSED, PLAYER, REPLAY, open_pages, packed, static_page, turn_left
from support.wine import OLDEST_PYTHON


class Listener:
    def __init__(self, logs, via, make, lock_deg=None):
        self.feed = Feed()
        self.source = make(self.feed)
        self.poll = self.source.poll
        self._settings = Settings(logs, via, None, lock_deg, {}, None, {})

    def runs(self):
        self.source.close()
        stored = [StoredTake(take, self._settings) for take in self.feed.takes if take.rows]
        for one in stored:
            one.flush()
        return [one.close("complete") for one in stored]


@pytest.fixture
def shm(logs, pages):
    return Listener(logs, "shm", lambda feed: SharedMemory(feed, pages, None), lock_deg=312)


def drive(game, listener, steps):
    listener.poll()
    game.advance(steps, listener.poll)


def assert_turns_left(run, game, lacking=()):
    last, state = run.channels().drop_nulls().row(-1, named=True), game.state
    for name in {"ay", "yaw_rate", "roll", "yaw", "steering_wheel_angle"} - set(lacking):
        assert last[name] > 0 or name == "yaw"
        assert math.remainder(last[name] - state[name], math.tau) == pytest.approx(0, abs=0.1)
    for name in {"speed", "vx", "x", "y", "wheel_speed_fr"} - set(lacking):
        assert last[name] == pytest.approx(state[name], abs=0.6)
    assert last["wheel_speed_fr"] > last["wheel_speed_fl"]
    assert (last["gear"], last["lap"]) == (3, 1)
    assert last["throttle"] == pytest.approx(0.15)
    assert not set(lacking) & set(last)
    assert (run.tags["car"], run.tags["track"], run.manifest.simulated) == (
        "ks_race",
        "imola",
        True,
    )
    for file in filter(lambda path: path.is_file(), run.folder.rglob("*.json")):
        assert PLAYER.encode() not in file.read_bytes()
    assert not any(PLAYER in str(run.stream(name).row(0)) for name in run.manifest.streams)


@pytest.mark.parametrize("competizione", [False, True])
def test_a_left_turn_through_shared_memory(make_game, logs, pages, competizione):
    game = make_game(driver=turn_left, competizione=competizione)
    shm = Listener(logs, "shm", lambda feed: SharedMemory(feed, pages, None), game.lock_deg)
    drive(game, shm, 400)
    (run,) = shm.runs()
    assert_turns_left(run, game)
    assert run.tags["game"] == ("acc" if competizione else "ac")
    physics = run.stream("physics")
    assert set(physics["packetId"].diff()[1:]) == {1}
    assert len(physics) >= 396
    assert ("waterTemp" in physics.columns) == competizione
    assert run.manifest.streams["physics"].lost == 0
    assert run.stream("static")["maxRpm"].to_list() == [8500]


@pytest.mark.parametrize(("competizione", "why"), [(False, "UDP did not"), (True, "Competizione")])
def test_a_missing_lock_is_explained_and_can_be_given_later(
    make_game, logs, pages, tmp_path, cli, competizione, why
):
    game = make_game(driver=turn_left, competizione=competizione)
    shm = Listener(logs, "shm", lambda feed: SharedMemory(feed, pages, None))
    drive(game, shm, 400)
    (run,) = shm.runs()
    assert why in run.manifest.notes[0]
    entry = f'from = "physics:steerAngle", unit = "deg", sign = -1, scale = {game.lock_deg}'
    (tmp_path / "lock.toml").write_text(f"[channels]\nsteering_wheel_angle = {{ {entry} }}")
    cli("map", run.id, tmp_path / "lock.toml")
    assert_turns_left(open_run(run.folder), game)


def udp_listener(logs, game):
    udp = Listener(logs, "udp", lambda feed: UdpReader(feed, "127.0.0.1", game.port))
    while udp.feed.latest is None:
        udp.poll()
        game.advance(5)
    udp.poll()
    return udp


def frames(game, listener, count):
    for _ in range(count):
        game.advance(5)
        listener.poll()


def test_a_left_turn_through_udp(make_game, logs):
    game = make_game(driver=turn_left)
    udp = udp_listener(logs, game)
    frames(game, udp, 80)
    (run,) = udp.runs()
    assert_turns_left(run, game, lacking=("yaw_rate", "roll", "yaw", "vx"))
    assert run.manifest.streams["car"].lost is None
    assert set(run.stream("car")["t_sim_ns"].diff()[1:]) == {15_000_000}
    game.draw()
    assert not game.clients


def test_udp_drops_paused_late_and_stray_packets_and_follows_a_restart(make_game, logs):
    game = make_game()
    udp = udp_listener(logs, game)
    frames(game, udp, 30)
    old = game.car_packet()
    frames(game, udp, 20)
    for stray in (old, b"", b"x" * 328, bytes(212)):
        game.socket.sendto(stray, *game.clients)
        udp.poll()
    game.status = PAUSED
    frames(game, udp, 10)
    game.status = LIVE
    frames(game, udp, 10)
    game.put_at(900, 10)
    frames(game, udp, 50)
    (run,) = udp.runs()
    first, second = run.stream("car").partition_by("episode")
    assert set(first["lapTime"].diff()[1:]) == {15}
    assert len(second) >= 48
    assert run.channels()["episode"].max() == 1


def test_a_pause_or_a_replay_takes_no_time_and_gives_no_rows(make_game, shm):
    game = make_game()
    for status in (LIVE, PAUSED, LIVE, REPLAY, LIVE):
        game.status = status
        drive(game, shm, 50)
        assert shm.feed.state == {LIVE: "", PAUSED: "paused", REPLAY: "showing a replay"}[status]
    (run,) = shm.runs()
    assert set(run.stream("physics")["t_sim_ns"].diff()[1:]) == {3_000_000}
    assert set(run.stream("graphics")["status"]) == {LIVE}
    assert run.stream("physics")["packetId"][-1] == 150


def test_the_pages_of_a_dead_game_are_not_recorded(make_game, shm):
    make_game().advance(20)
    for _ in range(100):
        shm.poll()
    assert shm.runs() == []


def test_a_teleport_and_a_new_game_begin_episodes_and_another_car_a_run(make_game, shm):
    game = make_game()
    drive(game, shm, 200)
    game.put_at(900, 10)
    drive(game, shm, 200)
    drive(make_game(), shm, 200)
    other = make_game(car="ks_other", track="ring", layout="gp")
    drive(other, shm, 50)
    run, second = shm.runs()
    stored = run.stream("physics")["episode"]
    assert stored.value_counts().sort("episode")["count"].to_list() == pytest.approx(
        [200] * 3, abs=1
    )
    channels = run.channels()
    assert channels["episode"].to_list() == stored.to_list()
    jumps = channels.drop_nulls().partition_by("episode")
    assert max(part["x"].diff().abs().max() for part in jumps) < 1
    assert run.manifest.streams["physics"].lost == 0
    assert [second.tags[tag] for tag in ("car", "track", "track_layout")] == [
        "ks_other",
        "ring",
        "gp",
    ]


def test_rows_carry_the_lap_and_missed_steps_are_counted(make_game, shm):
    game = make_game()
    game.put_at(len(game.track.x) - 10, 15)
    drive(game, shm, 50)
    game.advance(7)
    game.advance(150, shm.poll)
    (run,) = shm.runs()
    physics = run.stream("physics")
    assert run.manifest.streams["physics"].losses.causes == {"missed": 7}
    assert physics["t_sim_ns"].diff().max() == 8 * 3_000_000
    assert physics["lap"].unique(maintain_order=True).to_list() == [1, 2]
    assert physics["episode"].max() == 0


def test_pits_and_off_track_are_left_out_of_datasets(make_game, shm, logs, tmp_path):
    from simlog import build_dataset

    game = make_game()
    for game.in_pit, game.tyres_out in ((1, 0), (0, 2), (0, 4)):
        drive(game, shm, 335)
    shm.runs()
    build_dataset({"rate": 50, "channels": ["speed"]}, out=tmp_path / "set", logs=logs)
    import polars as pl

    seconds = pl.read_parquet(tmp_path / "set/*/*.parquet")["t_ns"] / 1e9
    assert len(seconds) > 20
    assert 0.98 < seconds.min() < seconds.max() < 2.03


@given(st.lists(st.tuples(st.integers(1, 16), st.booleans()), min_size=1, max_size=12))
def test_a_writer_that_stops_half_way_never_gives_a_torn_page(halts):
    page, given_, torn = bytearray(64), [], []
    pages = PageWatcher(lambda: bytes(page), lambda: torn.append(1))
    clock = iter(range(10**6))

    def poll():
        pages.poll(pages.changed_ns + next(clock), 1, lambda data, _: given_.append(data))

    def write(number, words=16):
        page[: 4 * words] = struct.pack("<i", number) * words

    number = 0
    for words, seen_whole in halts:
        for _ in range(2):
            write(number := number + 1)
            poll()
        write(number := number + 1, words if words <= 13 else 16)
        poll()
        poll()
        write(number)
        if seen_whole:
            poll()
    write(number := number + 1)
    poll()
    assert all(data == data[:4] * 16 for data in given_)
    assert len(given_) + len(torn) == number


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda game: game.write("static", static_page(version="2.4")), "version '2.4'"),
        (lambda game: game.write("static", static_page(version="1.4")), "version '1.4'"),
    ],
)
def test_an_unknown_layout_is_refused_by_name_unless_forced(make_game, shm, pages, change, named):
    game = make_game()
    change(game)
    with pytest.raises(SimlogError, match=named):
        drive(game, shm, 10)
    with Pages.open(pages, layout="ac") as forced:
        assert forced.identify().game == "ac"
        assert forced.values("physics")["packetId"] == game.packet


def test_rally_and_evo_are_refused_by_name(make_game, pages, tmp_path):
    game = make_game(competizione=True)
    game.advance(5)
    game.write("physics", packed(800, (152, "4f", *[350] * 4)))
    with Pages.open(pages) as rally, pytest.raises(SimlogError, match="Assetto Corsa Rally"):
        rally.identify()
    open_pages(tmp_path / "evo", "acevo_pmf")
    with pytest.raises(SimlogError, match="Assetto Corsa EVO"):
        Pages.open(tmp_path / "evo")


@pytest.mark.parametrize("lock", [240, 320, 450])
def test_the_lock_is_found_although_the_sources_lag(lock):
    fit, unrelated = LockFit(), LockFit()
    seconds = np.arange(0, 20, 0.02)
    for now in seconds:
        fit.add(0.3 * math.sin(now), lock * 0.3 * math.sin(now - 0.015))
        unrelated.add(0.3 * math.sin(now), lock * 0.3 * math.sin(3 * now))
        if 5 < now < 5.5:
            fit.add(0.9, -5 * lock)
    assert fit.lock_deg == pytest.approx(lock, abs=1)
    assert unrelated.lock_deg is None


class OldPython:
    """The installed app, in the oldest Python to be had."""

    def __init__(self, path, game):
        python = OLDEST_PYTHON if OLDEST_PYTHON.exists() else sys.executable
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen([python, game_app.__file__, path], text=True, **pipes)
        self.game = game
        self.frame()
        game.on_draw[:] = [self.frame]

    def frame(self, seconds=0.015):
        state = self.game.app_state() | {"seconds": seconds}
        print(json.dumps(state), file=self.process.stdin, flush=True)
        assert self.process.stdout.readline(), self.process.stderr.read()

    def close(self):
        self.game.on_draw.clear()
        assert self.process.communicate()[1] == "simlog_telemetry: started\n"


@pytest.fixture
def app(installed, pages, logs):
    path = install_ac_app(installed.game, installed.documents, pages)
    return path, Listener(logs, "app", lambda feed: AppReader(feed, pages))


def test_a_left_turn_through_the_app_with_opponents(make_game, app):
    path, ring = app
    game = make_game(driver=turn_left)
    game.opponents = 2
    with closing(OldPython(path, game)):
        ring.poll()
        frames(game, ring, 40)
        game.status = PAUSED
        frames(game, ring, 10)
        game.status = LIVE
        frames(game, ring, 40)
    (run,) = ring.runs()
    assert_turns_left(run, game, lacking=("roll", "yaw"))
    car, opponents = run.stream("car"), run.stream("opponents")
    assert len(car) == 80
    assert car["t_sim_ns"][-1] == pytest.approx(79 * 15e6, abs=2000)
    assert opponents["car"].unique().sort().to_list() == [1, 2]
    assert len(opponents) == pytest.approx(2 * 1.2 * 20, abs=3)
    ahead = opponents["WorldPosition"].arr.get(2)
    assert ahead[1] - ahead[0] == pytest.approx(10, abs=1e-3)


def test_the_app_samples_by_time_and_its_ring_counts_what_it_overwrites(make_game, app):
    path, ring = app
    game = make_game()
    game.draw()
    with closing(OldPython(path, game)) as old:
        old.frame()
        ring.poll()
        assert ring.feed.latest is None  # That sample was there before the recorder.
        for _ in range(300):
            old.frame(1 / 300)
        ring.poll()
        assert len(ring.feed.takes[0].rows["car"]) == pytest.approx(100, abs=2)
        for _ in range(600):
            old.frame()
        ring.poll()
    with closing(OldPython(path, game)):  # The session is loaded again.
        ring.poll()
        frames(game, ring, 40)
    (run,) = ring.runs()
    assert run.manifest.streams["car"].losses.causes == {"missed": 600 - 511}
    assert run.stream("car").filter(episode=1).height == 40


def test_the_app_is_python_3_3():
    command = [sys.executable, "-c", "import vermin; vermin.main()", "-t=3.3-", "-p=1"]
    done = subprocess.run([*command, simlog_telemetry.__file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_installing_the_app_keeps_the_users_other_apps(installed, pages, cli):
    places = "--game-dir", installed.game, "--documents", installed.documents, "--pages", pages
    before = (installed.cfg / "python.ini").read_bytes()
    for _ in range(2):
        cli("install-ac-app", *places)
    folders = find_game(installed.game, installed.documents)
    check_app(folders)
    assert [file.name for file in folders.app.parent.iterdir()] == ["simlog_telemetry.py"]
    added = b"\r\n[SIMLOG_TELEMETRY]\r\nACTIVE=1\r\n"
    assert (installed.cfg / "python.ini").read_bytes() == before + added
    write_ini(installed.cfg / "python.ini", {"SIMLOG_TELEMETRY": {"ACTIVE": 0}})
    with pytest.raises(SimlogError, match="switched off"):
        check_app(folders)
    assert "no acs.exe" in cli("install-ac-app", "--game-dir", pages, status=1).stderr


def test_the_game_is_found_in_another_steam_library(installed, tmp_path, monkeypatch):
    library = installed.game.parents[2]
    steam = tmp_path / ".steam/steam/steamapps"
    steam.mkdir(parents=True)
    (steam / "libraryfolders.vdf").write_text(
        f'"libraryfolders" {{ "1" {{\n\t"path"\t\t"{library}"'
    )
    own = library / "steamapps/compatdata/244210/pfx/drive_c/users/steamuser/Documents"
    own.parent.mkdir(parents=True)
    installed.documents.parent.rename(own)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert (find_game().game, find_game().documents) == (installed.game, own / "Assetto Corsa")


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf[video]\nwidth = 5 ; caf\xe9\nstray line\n[B]\nWIDTH=7",
        b"[VIDEO]\r\nWIDTH=5\r\nWIDTH=6\r\n\r\n[B]\r\nWIDTH=7\r\n",
        b"[B]\nWIDTH=7\n",
    ],
)
def test_settings_are_edited_as_people_saved_them(tmp_path, saved):
    (path := tmp_path / "video.ini").write_bytes(saved)
    write_ini(path, {"VIDEO": {"WIDTH": 1280, "HEIGHT": 720}})
    assert read_ini(path) == {"VIDEO": {"WIDTH": "1280", "HEIGHT": "720"}, "B": {"WIDTH": "7"}}
    for line in saved.splitlines():
        assert line.rpartition(b";")[2] in path.read_bytes() or b"=5" in line or b"=6" in line


def test_a_long_pause_loses_nothing(make_game, shm):
    game = make_game()
    drive(game, shm, 200)
    game.status = PAUSED
    game.draw()
    deadline = time.monotonic() + 1.2
    while time.monotonic() < deadline:
        shm.poll()
        assert shm.feed.state == "paused"
    game.status = LIVE
    game.draw()
    drive(game, shm, 200)
    (run,) = shm.runs()
    assert set(run.stream("physics")["t_sim_ns"].diff()[1:]) == {3_000_000}
    assert run.stream("physics")["packetId"][-1] == 400


@pytest.mark.parametrize("status", [LIVE, PAUSED, REPLAY])
def test_a_crash_is_waited_out(make_game, shm, pages, status):
    game = make_game()
    drive(game, shm, 200)
    game.status = status
    game.draw()
    for file in pages.iterdir():
        file.unlink()
    deadline = time.monotonic() + 1.2
    while time.monotonic() < deadline:
        shm.poll()
    assert shm.feed.state == "waiting for the game"
    drive(make_game(), shm, 200)
    (run,) = shm.runs()
    assert run.channels()["episode"].value_counts()["count"].min() >= 198


def test_a_static_page_that_a_bridge_made_short_still_names_the_session(make_game, shm, pages):
    game = make_game(track="ring", layout="gp")
    os.truncate(pages / "acpmf_static", 648)
    drive(game, shm, 50)
    (run,) = shm.runs()
    assert (run.tags["track"], run.tags["track_layout"]) == ("ring", "gp")


@pytest.mark.parametrize(("competizione", "size"), [(False, 232), (True, 1000)])
def test_a_page_without_the_cars_place_is_named(make_game, shm, pages, competizione, size):
    game = make_game(competizione=competizione)
    game.draw()
    os.truncate(pages / "acpmf_graphics", size)
    states = set()
    for _ in range(3):
        game.step()
        shm.poll()
        states.add(shm.feed.state)
    assert any(f"acpmf_graphics has only {size} bytes" in state for state in states)
    assert shm.runs() == []


def test_a_page_that_is_cut_off_while_it_is_read_gives_no_zeros(make_game, shm, pages):
    game = make_game()
    drive(game, shm, 50)
    game.step()
    os.truncate(pages / "acpmf_physics", 100)
    shm.poll()
    os.truncate(pages / "acpmf_physics", 2048)
    game.step()
    drive(game, shm, 50)
    (run,) = shm.runs()
    assert run.channels()["vx"].min() > 10
    assert run.manifest.streams["physics"].lost == 1


def test_two_steps_that_come_at_once_as_competizione_is_recognised(make_game, shm):
    game = make_game(competizione=True)
    game.draw()
    shm.poll()
    game.advance(2)
    drive(game, shm, 20)
    (run,) = shm.runs()
    assert run.stream("physics")["packetId"].to_list()[-15:] == list(range(7, 22))


def test_a_counter_that_leaps_begins_an_episode_and_is_no_loss(make_game, shm):
    game = make_game()
    drive(game, shm, 200)
    game.packet += 10**6
    drive(game, shm, 200)
    (run,) = shm.runs()
    physics = run.stream("physics")
    assert (physics["episode"].max(), run.manifest.streams["physics"].lost) == (1, 0)
    assert physics["t_sim_ns"].max() < 1e9
