"""Finding the game, installing the app, and editing the game's settings."""

import pytest

from simlog.logger.bridges.assetto.ini import read_ini, write_ini
from simlog.logger.bridges.assetto.install import check_app, find_game
from simlog.schemas.errors import SimlogError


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
    assert read_ini(installed.cfg / "gameplay.ini") == {"PYTHON": {"ENABLE_PYTHON": "1"}}
    for switched_off in ("[PYTHON]\nENABLE_PYTHON=0 ; off\n", ""):
        (installed.cfg / "gameplay.ini").write_text(switched_off)
        assert "ENABLE_PYTHON" in cli("doctor", "app", *places, status=1).stdout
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


def test_a_repeated_key_is_read_as_the_game_reads_it(tmp_path):
    (path := tmp_path / "gameplay.ini").write_text("[PYTHON]\nENABLE_PYTHON=0\nENABLE_PYTHON=1\n")
    assert read_ini(path) == {"PYTHON": {"ENABLE_PYTHON": "0"}}
