"""Opening the game's shared memory, and detecting which game wrote it."""

import os
import sys
import zlib
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Protocol

from simlog.logger.bridges.assetto.feed import Session
from simlog.logger.bridges.assetto.layouts import ACC_GRAPHICS, GRAPHICS, PAGES, PHYSICS, STATIC
from simlog.logger.bridges.assetto.win32 import open_mapping, programs
from simlog.schemas.errors import SimlogError, UsageError

OFF, REPLAY, LIVE, PAUSED = range(4)
BRIDGE_FOLDER = Path("/dev/shm")
"""Where a bridge such as shm-bridge puts the pages of a game under Proton."""
MAX_NAME_LENGTH, TOO_LONG = 32, "0"
"""The static page has the latter in the place of a longer name."""
UNNAMED = "unnamed-"

PROCESSES = {
    "acs.exe": "ac",
    "acs_x86.exe": "ac",
    "ac2-win64-shipping.exe": "acc",
    "acr.exe": "Assetto Corsa Rally",
}
_FIGURES = {
    "carModel": ("maxTorque", "maxPower", "maxRpm", "maxFuel", "tyreRadius"),
    "track": ("trackSPlineLength",),
}
_MAX_CARS = 60
_MIN_KELVIN = 200
"""Rally's temperatures are in kelvin. No temperature in Celsius is this high."""
_AC_VERSIONS, _ACC_VERSIONS = ("1.7", ""), ("1.8", "1.9")
_MAX_COPY_ATTEMPTS = 100
_MIN_TRACK_LAYOUT_BYTES = 30
_NAMES_END = STATIC.offset("trackConfiguration") + _MIN_TRACK_LAYOUT_BYTES
_REQUIRED_BYTES = {
    "ac": {"physics": PHYSICS.size, "graphics": GRAPHICS.size, "static": _NAMES_END},
    "acc": {
        "physics": PHYSICS.size,
        "graphics": ACC_GRAPHICS.offset("surfaceGrip"),
        "static": _NAMES_END,
    },
}
"""The bytes that hold the standard channels and the tags. Some bridges leave out the rest."""


class ShortPageError(SimlogError):
    def __init__(self, name: str, size: int, needed: int) -> None:
        super().__init__(
            f"acpmf_{name} has only {size} bytes, and simlog needs {needed}.",
            "Use a bridge that keeps whole pages, such as shm-bridge, or --via udp.",
        )


class Page(Protocol):
    def read(self, size: int, start: int = 0) -> bytes:
        """A copy. It is shorter than `size` where the page ends."""

    def close(self) -> None: ...


class _FilePage:
    """Read and not mapped, since a mapped file that its owner shortens kills the reader."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb", buffering=0)

    def read(self, size: int, start: int = 0) -> bytes:
        if sys.platform != "win32":
            return os.pread(self._file.fileno(), size, start)
        self._file.seek(start)
        return self._file.read(size)

    def close(self) -> None:
        self._file.close()


def pages_folder(given: str | Path | None) -> Path | None:
    """The folder that holds the pages as files. None means Windows' named mappings."""
    if given is None:
        return None if sys.platform == "win32" else BRIDGE_FOLDER
    if not Path(given).is_dir():
        raise UsageError(
            f"{given}: this is not a folder.",
            f"Give --pages the folder that holds acpmf_physics, usually {BRIDGE_FOLDER}.",
        )
    return Path(given)


def open_page(name: str, folder: Path | None) -> Page | None:
    """None if it does not exist. It is never created."""
    if folder is None:
        return open_mapping(name)
    try:
        return _FilePage(folder / name) if (folder / name).is_file() else None
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SimlogError(
            f"{folder / name}: cannot read: {error.strerror}.",
            "Run simlog as the same user as the game.",
        ) from None


def running_games() -> dict[int, str]:
    """On Windows, the game of each process that runs one."""
    return {pid: PROCESSES[name] for pid, name in programs().items() if name in PROCESSES}


def _unsupported(game: str) -> SimlogError:
    return SimlogError(
        f"the shared memory is that of {game}, whose layout simlog does not decode.",
        "simlog records Assetto Corsa 1.14 or later and Assetto Corsa Competizione. "
        "If this is one of them, say which with --layout ac or --layout acc.",
    )


def _name(static: dict[str, Any], field: str) -> str:
    """Two cars or tracks whose names are too long for the page are told apart by their figures."""
    if static[field] != TOO_LONG:
        return str(static[field])
    figures = repr([static[figure] for figure in _FIGURES[field]])
    return f"{UNNAMED}{zlib.crc32(figures.encode()):08x}"


class Pages:
    """The three pages. They outlive the game, so only a rising `packetId` shows that it runs.

    if pages := Pages.open():
        with pages:
            print(pages.values("physics")["speedKmh"])
    """

    def __init__(self, pages: dict[str, Page], named: bool, layout: str | None) -> None:
        self._pages = pages
        self._named = named
        self._forced_layout = layout
        self._last: dict[str, bytes] = {}
        self.game = layout or "ac"
        """"ac" or "acc": the layout in use. `identify` sets it."""

    @classmethod
    def open(cls, folder: str | Path | None = None, layout: str | None = None) -> "Pages | None":
        """None until all three exist. Raises ShortPageError for a file that is cut off."""
        if not isinstance(folder, Path):
            folder = pages_folder(folder)
        with ExitStack() as opened:
            pages = {}
            for name in PAGES["ac"]:
                if (page := open_page(f"acpmf_{name}", folder)) is not None:
                    opened.enter_context(closing(page))
                    if page.read(1):  # A bridge makes its files before it gives them a size.
                        pages[name] = page
            if len(pages) == len(PAGES["ac"]):
                instance = cls(pages, folder is None, layout)
                instance.use(instance.game)
                opened.pop_all()
                return instance
        if (evo := open_page("acevo_pmf_physics", folder)) is not None:
            evo.close()
            raise _unsupported("Assetto Corsa EVO")
        return None

    def use(self, game: str) -> None:
        """Read in this layout from now on."""
        last = {name: page.read(PAGES[game][name].size) for name, page in self._pages.items()}
        for name, needed in _REQUIRED_BYTES[game].items():
            if len(last[name]) < needed:
                raise ShortPageError(name, len(last[name]), needed)
        self.game, self._last = game, last

    def reader(self, name: str) -> Callable[[], bytes]:
        """A function that copies a page once, in the layout in use. The copy may be torn.

        A file that has been cut off reads as it last was, like the page of a stopped game.
        """
        read, size, last = self._pages[name].read, PAGES[self.game][name].size, self._last

        def copy() -> bytes:
            if len(data := read(size)) >= len(last[name]):
                last[name] = data
            return last[name].ljust(size, b"\0")

        return copy

    def copy(self, name: str) -> bytes:
        """A page, copied until two copies in a row agree."""
        read = self.reader(name)
        data = read()
        for _ in range(_MAX_COPY_ATTEMPTS):
            previous, data = data, read()
            if data == previous:
                break
        return data

    def values(self, name: str) -> dict[str, Any]:
        """Every field of "physics", "graphics" or "static", as it is now."""
        return PAGES[self.game][name].values(self.copy(name))

    def identify(self) -> Session:
        """Choose the layout, or refuse it. Call it while the game is live."""
        static = STATIC.values(self.copy("static"))
        game = self._forced_layout or self._detect_game(static["smVersion"])
        if game != self.game:
            self.use(game)
        layout = static["trackConfiguration"] if self.game == "ac" else ""
        return Session(self.game, _name(static, "carModel"), _name(static, "track"), layout)

    def _detect_game(self, version: str) -> str:
        games = set(running_games().values()) if self._named else set()
        if len(games) == 1 and games != {"ac"}:
            game = games.pop()
            if game not in PAGES:
                raise _unsupported(game)
            return game
        # Where Competizione counts its cars, Assetto Corsa has the bits of a coordinate.
        (cars,) = ACC_GRAPHICS.unpacker(activeCars="i").unpack_from(self.copy("graphics"))
        if 0 < cars <= _MAX_CARS or (cars == 0 and version in _ACC_VERSIONS):
            physics = PHYSICS.values(self.copy("physics"))
            coldest_tyre = min(physics["tyreCoreTemperature"])
            if coldest_tyre > _MIN_KELVIN or physics["airTemp"] > _MIN_KELVIN:
                raise _unsupported("Assetto Corsa Rally")
            return "acc"
        if version not in _AC_VERSIONS:
            raise _unsupported(f"a game with shared memory version {version!r}")
        return "ac"

    def close(self) -> None:
        while self._pages:
            self._pages.popitem()[1].close()

    def __enter__(self) -> "Pages":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
