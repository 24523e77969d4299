"""Testing each link between simlog and a simulator."""

import importlib.util
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from simlog.logger.bridges.assetto.app_ring import AppReader
from simlog.logger.bridges.assetto.feed import WAITING, GameState, Session, TelemetryReader
from simlog.logger.bridges.assetto.frames import is_black
from simlog.logger.bridges.assetto.install import GameFolders, check_app, find_game
from simlog.logger.bridges.assetto.pages import Pages, pages_folder
from simlog.logger.bridges.assetto.shared_memory import SharedMemory
from simlog.logger.bridges.assetto.udp import HOST, PORT, UdpClient
from simlog.logger.bridges.assetto.window import open_window
from simlog.logger.bridges.assetto.window.capture import NotVisibleError
from simlog.logger.bridges.recording import check_writable
from simlog.logger.bridges.ros2.node import import_rclpy, ros_node
from simlog.scenarios.simulators.assetto.backup import needs_restoring
from simlog.scenarios.simulators.carmaker.port import (
    DEFAULT_PORT,
    CommandPort,
    PortError,
    describe_status,
)
from simlog.schemas.errors import SimlogError, UsageError, suggest

_WAIT_S = 1.5
_DISCOVERY_S = 2.0
_MIN_FREE_BYTES = 2**30
_CAPTURE_RETRY_S = 0.1
_TOPICS_SHOWN = 8
_START_REMEDY = "Start a session and press Drive."


@dataclass(frozen=True)
class Setup:
    """Where to look. Nothing but `host` is contacted, unless `discover` lets ROS 2 search."""

    logs: str | Path = "logs"
    host: str = HOST
    port: int = PORT
    carmaker_port: int = DEFAULT_PORT
    pages: str | Path | None = None
    game_dir: str | Path | None = None
    documents: str | Path | None = None
    through_overlays: bool = False
    discover: bool = False


@dataclass(frozen=True)
class LinkResult:
    """The result of testing one link."""

    link: str
    state: Literal["ok", "absent", "failed"]
    """`absent` is a program that is not installed or not running, and was not asked for."""
    message: str
    remedy: str = ""


class _AbsentError(SimlogError):
    """Nothing is at the other end, which is no fault for a user who does not need it."""


@contextmanager
def _errors_as_absent(unless: object = False) -> Iterator[None]:
    try:
        yield
    except SimlogError as error:
        if unless:
            raise
        raise _AbsentError(error.problem, error.remedy) from None


def _ros(setup: Setup) -> str:
    with _errors_as_absent(unless=importlib.util.find_spec("rclpy")):
        middleware = import_rclpy().get_rmw_implementation_identifier()
    if not setup.discover:
        return f"rclpy loads, with {middleware}. --discover also looks for topics."
    with ros_node("doctor") as node:
        time.sleep(_DISCOVERY_S)
        topics = [name for name, _ in node.get_topic_names_and_types()]
        topics = sorted(filter(node.count_publishers, topics))
    if not topics:
        raise SimlogError("no topic is published.", "Start the nodes, with the same ROS_DOMAIN_ID.")
    return f"{len(topics)} topics are published: {', '.join(topics[:_TOPICS_SHOWN])}"


def _carmaker(setup: Setup) -> str:
    try:
        port = CommandPort(setup.carmaker_port, setup.host, _WAIT_S)
    except PortError as error:
        raise _AbsentError(error.problem, error.remedy) from None
    with port:
        return f"CarMaker at {port.address} is {describe_status(port.status())}."


def _folders(setup: Setup) -> GameFolders:
    with _errors_as_absent(unless=setup.game_dir or setup.documents):
        return find_game(setup.game_dir, setup.documents)


def _game(setup: Setup) -> str:
    folders = _folders(setup)
    if needs_restoring(folders):
        raise SimlogError(
            f"{folders.cfg} still holds the settings of a sweep that was interrupted.",
            "Run: simlog restore-ac",
        )
    return f"the game is in {folders.game}, and its settings in {folders.cfg}."


def _wait_for_session(feed: GameState, reader: TelemetryReader) -> Session | None:
    deadline = time.monotonic() + _WAIT_S
    with closing(reader):
        while feed.latest is None and time.monotonic() < deadline:
            reader.poll()
    return feed.latest.buffer.session if feed.latest else None


def _pages(setup: Setup) -> str:
    feed, folder = GameState(), pages_folder(setup.pages)
    if session := _wait_for_session(feed, SharedMemory(feed, folder, None)):
        game = "Competizione" if session.game == "acc" else "Assetto Corsa"
        return f"{game} is live: {session.car} at {session.track}."
    if feed.obstacle:
        raise feed.obstacle
    if feed.state != WAITING:
        raise SimlogError(f"the game is {feed.state}.", "Go back to driving.")
    remedy = _START_REMEDY + (" Start a shared memory bridge before the game." if folder else "")
    if pages := Pages.open(folder):
        pages.close()
        raise _AbsentError("the pages exist, but no game is writing them.", remedy)
    raise _AbsentError(f"there are no pages in {folder or 'shared memory'}.", remedy)


def _udp(setup: Setup) -> str:
    deadline = time.monotonic() + _WAIT_S
    with closing(UdpClient(setup.host, setup.port)) as client:
        while time.monotonic() < deadline:
            if client.receive() and client.session:
                return f"{client.address} sends {client.session.car} at {client.session.track}."
    if client.session:
        raise SimlogError(f"{client.address} answers, but sends no driving.", _START_REMEDY)
    raise _AbsentError(
        f"nothing answers at {client.address}.",
        f"{_START_REMEDY} From another machine, give --host and let UDP through its firewall.",
    )


def _app(setup: Setup) -> str:
    feed = GameState()
    if session := _wait_for_session(feed, AppReader(feed, pages_folder(setup.pages))):
        return f"the app sends {session.car} at {session.track}."
    folders = _folders(setup)
    with _errors_as_absent(unless=folders.app.exists()):
        check_app(folders)
    raise _AbsentError(
        "the app is installed, but sends nothing.",
        f"{_START_REMEDY} If it stays silent, read {folders.documents / 'logs' / 'py_log.txt'}",
    )


def _capture(setup: Setup) -> str:
    with _errors_as_absent():
        window = open_window(setup.through_overlays)
    deadline = time.monotonic() + _WAIT_S
    with closing(window):
        while True:
            try:
                rect, shot = window.locate(), window.grab()
                break
            except NotVisibleError as error:
                if error.cause == "gone":
                    raise _AbsentError(error.problem, error.remedy) from None
                if time.monotonic() > deadline:
                    raise
                time.sleep(_CAPTURE_RETRY_S)
    if is_black(shot.picture):
        raise SimlogError("the picture is black.", "Run the game in a window, not in full screen.")
    capture_ms = (shot.end_ns - shot.start_ns) / 1e6
    return f"the window is {rect.width}x{rect.height}, and a picture takes {capture_ms:.0f} ms."


def _disk(setup: Setup) -> str:
    logs = Path(setup.logs).absolute()
    free = shutil.disk_usage(check_writable(logs)).free
    if free < _MIN_FREE_BYTES:
        raise SimlogError(
            f"{logs} has only {free / 1e6:,.0f} MB free.", "Free some space, or give other --logs."
        )
    return f"{logs} can be written, and has {free / 1e9:,.1f} GB free."


LINKS: dict[str, Callable[[Setup], str]] = {
    "ros": _ros,
    "carmaker": _carmaker,
    "game": _game,
    "pages": _pages,
    "udp": _udp,
    "app": _app,
    "capture": _capture,
    "disk": _disk,
}


def diagnose(links: Iterable[str] = (), setup: Setup | None = None) -> list[LinkResult]:
    """Try the named `LINKS`, or all, and return a result for each. It changes nothing.

    A link that is named may not be absent. `setup` says where to look.
    """
    text = links if isinstance(links, str) else " ".join(links)
    named = list(dict.fromkeys(text.replace(",", " ").lower().split()))
    for link in named:
        if link not in LINKS:
            raise UsageError(f'there is no link "{link}".', suggest(link, LINKS))

    def attempt(link: str) -> LinkResult:
        try:
            return LinkResult(link, "ok", LINKS[link](setup or Setup()))
        except SimlogError as error:
            absent = isinstance(error, _AbsentError) and not named
            return LinkResult(link, "absent" if absent else "failed", error.problem, error.remedy)
        except OSError as error:
            return LinkResult(link, "failed", f"{error}.", "Check the path and its rights.")

    with ThreadPoolExecutor(len(LINKS)) as pool:
        return list(pool.map(attempt, named or LINKS))
