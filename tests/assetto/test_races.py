"""Races and the user's settings, as far as they need no Windows."""

import subprocess
import sys

import psutil
import pytest

import simlog
from simlog.logger.bridges.assetto.ini import read_ini
from simlog.logger.bridges.assetto.install import find_game
from simlog.logger.bridges.assetto.layouts import STATIC
from simlog.scenarios.simulators import get_simulator
from simlog.scenarios.simulators.assetto.backup import borrowed, needs_restoring
from simlog.scenarios.simulators.assetto.race import Race, changed_files, configure
from simlog.scenarios.simulators.assetto.runner import _check_loaded
from support.game import static_page
from support.game_folder import until

CELL = {"track": "imola", "car": "ks_race"}
SWEEP = """
import subprocess, sys
from simlog.logger.bridges.assetto.install import find_game
from simlog.scenarios.simulators.assetto.backup import borrowed
from simlog.scenarios.simulators.assetto.race import Race, changed_files, configure
folders = find_game(*sys.argv[1:])
with borrowed(folders, changed_files(folders)) as watch_game:
    configure(folders, Race(track="magione", car="ks_other"))
    game = subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL)
    watch_game(game.pid)
    print(game.pid, flush=True)
    input()
"""


@pytest.fixture
def folders(installed):
    return find_game(installed.game, installed.documents)


@pytest.fixture
def ac(installed):
    return get_simulator("ac", game_dir=installed.game, documents=installed.documents)


def test_a_cell_becomes_the_games_settings_and_the_users_are_restored(installed, folders):
    before = installed.settings()
    cell = {"track": "RING", "track_layout": "GP", "car": "ks_race", "opponents": 2}
    race = Race(**cell, grip=0.96, weather="7_heavy_clouds", time_of_day="16:30").installed(folders)
    with pytest.raises(KeyboardInterrupt), borrowed(folders, changed_files(folders)):
        configure(folders, race)
        ini = {path.stem: read_ini(path) for path in folders.cfg.iterdir()}
        with pytest.raises(simlog.SimlogError, match="another sweep"):
            simlog.restore_ac(installed.game, installed.documents)
        raise KeyboardInterrupt
    assert installed.settings() == before
    race = ini["race"]
    assert [race["RACE"][key] for key in ("TRACK", "CONFIG_TRACK", "CARS")] == ["ring", "gp", "3"]
    assert (race["CAR_0"]["MODEL"], race["CAR_2"]["MODEL"]) == ("-", "ks_race")
    assert (race["DYNAMIC_TRACK"]["SESSION_START"], race["LIGHTING"]["SUN_ANGLE"]) == (
        "96",
        "56.00",
    )
    assert ini["video"]["VIDEO"] == {
        "FULLSCREEN": "0",
        "WIDTH": "1280",
        "HEIGHT": "720",
        "VSYNC": "1",
    }
    assert ini["assists"]["ASSISTS"]["IDEAL_LINE"] == ini["python"]["PEDALS"]["ACTIVE"] == "0"
    assert ini["acos"]["DESK_0_FORM_PEDALS"]["VISIBLE"] == "0"
    assert ini["camera_manager"]["LAST_CAMERA"] == {"MODE": "2", "DRIVABLE_MODE": "2"}


def test_a_file_that_was_not_changed_is_not_replaced(installed, folders):
    """On Windows, one that the user has made read-only could not be."""
    before = (installed.cfg / "video.ini").stat().st_ino
    with borrowed(folders, changed_files(folders)):
        pass
    assert (installed.cfg / "video.ini").stat().st_ino == before


@pytest.fixture
def sweep(installed, tmp_path):
    (own := tmp_path / "own").mkdir()
    (own / "random.py").write_text("raise SystemExit(1)")  # The watchdog must not import it.
    before = installed.settings()
    command = [sys.executable, "-I", "-c", SWEEP, installed.game, installed.documents]
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=own, **pipes) as process:
        game = psutil.Process(int(process.stdout.readline()))
        assert installed.settings() != before
        yield process, game, before


def test_a_killed_sweep_restores_the_settings_and_ends_its_game(installed, sweep):
    process, game, before = sweep
    process.kill()
    until(lambda: not (installed.documents / "simlog-backup").exists())
    assert installed.settings() == before
    assert not game.is_running() or game.status() == psutil.STATUS_ZOMBIE


def test_after_a_power_cut_the_settings_are_restored_and_later_changes_are_kept(
    installed, folders, sweep, cli
):
    process, _, before = sweep
    for member in (*psutil.Process(process.pid).children(), process):
        member.kill()
    process.wait()
    (installed.cfg / "video.ini").write_text("changed since")
    assert needs_restoring(folders)
    places = "--game-dir", installed.game, "--documents", installed.documents
    assert "restore-ac" in cli("doctor", "game", *places, status=1).stdout
    cli("restore-ac", *places)
    assert installed.settings() == before
    (kept,) = installed.documents.glob("simlog-replaced-*/video.ini")
    assert kept.read_text() == "changed since"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"track": "imolla"}, 'Did you mean "imola"'),
        ({"track": "ring"}, "needs a track_layout"),
        ({"track_layout": "gp"}, "no layout of imola"),
        ({"car": "x\nAI_LEVEL=1"}, "car"),
        ({"car": "../cars/ks_race"}, "car"),
        ({"weather": "snow"}, "3_clear"),
        ({"time_of_day": "23:00"}, "time_of_day"),
        ({"grip": 120}, "85 to 100%"),
        ({"grip": "84%"}, "85 to 100%"),
        ({"grip": 0.5}, "85 to 100%"),
        ({"ai_level": 80}, "without opponents"),
        ({"opponent_level": 80}, "without opponents"),
        ({"opponents": 1, "ai_level": 80, "opponent_level": 90}, "only one"),
        ({"opponents": 18}, "at most 17 opponents"),
        ({"track": "ring", "track_layout": "gp", "opponents": 18}, "at most 17 opponents"),
        ({"mu": 0.4}, 'does not use "mu"'),
    ],
)
def test_a_cell_that_the_game_cannot_drive_is_refused_before_it_starts(ac, change, message):
    ac.validate(CELL)
    with pytest.raises(simlog.SimlogError, match=message):
        ac.validate(CELL | change)


def test_the_limits_of_grip_and_pit_boxes_can_be_raced(ac):
    ac.validate(CELL | {"grip": 85, "opponents": 17, "ai_level": 70})
    for unstated in ({"track": "magione"}, {"track": "ring", "track_layout": "sprint"}):
        ac.validate(CELL | unstated | {"opponents": 63})


def test_what_the_game_loaded_is_compared_with_the_cell():
    race = Race(track="imola", car="a_car_whose_name_is_too_long_for_the_page", opponents=18)
    _check_loaded(race, STATIC.values(static_page(race.car, cars=19)))
    with pytest.raises(simlog.SimlogError, match="at most 17 opponents"):
        _check_loaded(race, STATIC.values(static_page(race.car, cars=18)))
    with pytest.raises(simlog.SimlogError, match="loaded ks_race"):
        _check_loaded(race, STATIC.values(static_page(cars=19)))


@pytest.mark.skipif(sys.platform == "win32", reason="races do run there")
def test_other_systems_are_told_what_to_do(ac, logs):
    assert simlog.sweep_status({"vary": CELL}, logs, ac).counts()["waiting"] == 1
    with pytest.raises(simlog.SimlogError, match="need Windows"):
        simlog.run_sweep({"vary": CELL}, logs, ac)


def test_a_car_whose_physics_are_edited_is_another_car(ac, installed):
    physics = installed.game / "content/cars/ks_race/data.acd"
    versions = []
    for content in (b"stock", b"tuned", b"stock"):
        physics.write_bytes(content)
        versions.append(ac.inputs(CELL)["car"].version)
    assert versions[0] == versions[2] != versions[1]
