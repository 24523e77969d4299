"""Finding the game's folders, and installing the in-game app there."""

import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from simlog.logger.bridges.assetto import simlog_telemetry as app
from simlog.logger.bridges.assetto.ini import read_ini, write_ini
from simlog.logger.fs.atomic import disk_errors, replacing
from simlog.schemas.errors import SimlogError

STEAM_ID = "244210"
PROGRAM = "acs.exe"


@dataclass(frozen=True)
class GameFolders:
    game: Path
    """Holds acs.exe."""
    documents: Path
    """`Documents/Assetto Corsa`."""

    @property
    def cfg(self) -> Path:
        return self.documents / "cfg"

    @property
    def app(self) -> Path:
        return self.game / "apps" / "python" / app.NAME / f"{app.NAME}.py"


def _steam_libraries() -> list[Path]:
    roots = [Path.home() / ".steam/steam", Path.home() / ".local/share/Steam"]
    if sys.platform == "win32":
        import winreg

        roots = []
        with (
            suppress(OSError),
            winreg.OpenKey(winreg.HKEY_CURRENT_USER, r"Software\Valve\Steam") as key,
        ):
            roots.append(Path(winreg.QueryValueEx(key, "SteamPath")[0]))
    libraries = list(roots)
    for root in roots:
        with suppress(OSError):
            text = (root / "steamapps/libraryfolders.vdf").read_text("utf-8", "replace")
            paths = re.findall(r'"path"\s+"([^"]+)"', text)
            libraries += [Path(path.replace("\\\\", "\\")) for path in paths]
    return libraries


def find_game(game: str | Path | None = None, documents: str | Path | None = None) -> GameFolders:
    """The folders that are given, and the others from Steam and the system."""
    if game is None:
        candidates = [library / "steamapps/common/assettocorsa" for library in _steam_libraries()]
    else:
        candidates = [Path(game).absolute()]
    game_folder = next((folder for folder in candidates if (folder / PROGRAM).is_file()), None)
    if game_folder is None:
        raise SimlogError(
            f"{game}: there is no {PROGRAM} here." if game else "Steam has no Assetto Corsa here.",
            f"Give the folder that holds {PROGRAM} as --game-dir DIR",
        )
    if documents is not None:
        user_folder = Path(documents).absolute()
    elif sys.platform == "win32":
        from platformdirs import user_documents_path

        user_folder = user_documents_path() / "Assetto Corsa"
    else:
        prefix = game_folder.parent.parent / "compatdata" / STEAM_ID / "pfx"
        user_folder = prefix / "drive_c/users/steamuser/Documents/Assetto Corsa"
    if not (user_folder / "cfg").is_dir():
        raise SimlogError(
            f"{user_folder}: the game's settings folder, cfg, is not here.",
            "Start the game once, or give the folder that holds cfg as --documents DIR",
        )
    return GameFolders(game_folder, user_folder)


def _app_code() -> str:
    return Path(app.__file__).read_text("ascii")


def install_ac_app(
    game_dir: str | Path | None = None,
    documents: str | Path | None = None,
    pages: str | Path | None = None,
) -> Path:
    """Copy the in-game app into the game, and enable it and the game's Python. Returns the file.

    Under Proton, the app keeps its ring as a file in `pages`, by default /dev/shm.
    """
    from simlog.logger.bridges.assetto.pages import pages_folder

    folders, ring = find_game(game_dir, documents), pages_folder(pages)
    ring_folder = None if ring is None or sys.platform == "win32" else ring.absolute().as_posix()
    text = _app_code().replace("FOLDER = None", f"FOLDER = {ring_folder!a}")
    with disk_errors(folders.app.parent):
        folders.app.parent.mkdir(parents=True, exist_ok=True)
        with replacing(folders.app) as temporary:
            temporary.write_text(text, "ascii")
    with disk_errors(folders.cfg):
        write_ini(folders.cfg / "python.ini", {app.NAME.upper(): {"ACTIVE": 1}})
        write_ini(folders.cfg / "gameplay.ini", {"PYTHON": {"ENABLE_PYTHON": 1}})
    return folders.app


def _is_on(path: Path, section: str, key: str) -> bool:
    """The game reads a value's leading digits, and a missing key as 0."""
    return bool(re.match(r"0*[1-9]", read_ini(path).get(section, {}).get(key, "")))


def check_app(folders: GameFolders) -> None:
    """Raise an error unless this version's app is installed and enabled."""
    if not folders.app.is_file():
        problem = "is not installed"
    elif _app_code() != re.sub(
        r"(?m)^FOLDER = .*", "FOLDER = None", folders.app.read_text("latin-1")
    ):
        problem = "is from another version of simlog"
    elif not _is_on(folders.cfg / "python.ini", app.NAME.upper(), "ACTIVE"):
        problem = "is switched off in python.ini"
    elif not _is_on(folders.cfg / "gameplay.ini", "PYTHON", "ENABLE_PYTHON"):
        problem = "is not loaded, as ENABLE_PYTHON in gameplay.ini switches off all Python apps"
    else:
        return
    raise SimlogError(f"the in-game app {problem}.", "Run: simlog install-ac-app")
