"""Trying each link between simlog and a simulator."""

import importlib.util
import shutil
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from simlog.logger.bridges.assetto.app_ring import AppRing
from simlog.logger.bridges.assetto.feed import WAITING, Feed, SessionBuffer, TelemetryReader
from simlog.logger.bridges.assetto.frames import is_black
from simlog.logger.bridges.assetto.install import GameFolders, check_app, find_game
from simlog.logger.bridges.assetto.pages import Pages, pages_folder
from simlog.logger.bridges.assetto.shared_memory import SharedMemory
from simlog.logger.bridges.assetto.udp import HOST, PORT, UdpClient
from simlog.logger.bridges.assetto.window import open_window
from simlog.logger.bridges.assetto.window.capture import NotVisibleError
from simlog.logger.bridges.recording import check_writable
from simlog.logger.bridges.ros2.node import import_rclpy, ros_node
from simlog.scenarios.simulators.assetto.backup import left_behind
from simlog.scenarios.simulators.carmaker.port import (
    DEFAULT_PORT,
    CommandPort,
    PortError,
    describe_status,
)
from simlog.schemas.errors import SimlogError, UsageError, suggest

_WAIT_S = 1.5
_DISCOVERY_S = 2.0
_LEAST_FREE = 2**30
_START = "Start a session and press Drive."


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
class Finding:
    link: str
    state: Literal["ok", "absent", "failed"]
    """`absent` is a program that is not installed or not running, and was not asked for."""
    message: str
    remedy: str = ""


class _AbsentError(SimlogError):
    """Nothing is at the other end, which is no fault for a user who does not need it."""


def _ros(setup: Setup) -> str:
    try:
        middleware = import_rclpy().get_rmw_implementation_identifier()
    except SimlogError as error:
        kind = SimlogError if importlib.util.find_spec("rclpy") else _AbsentError
        raise kind(error.problem, error.remedy) from None
    if not setup.discover:
        return f"rclpy loads, with {middleware}. --discover also looks for topics."
    with ros_node("doctor") as node:
        time.sleep(_DISCOVERY_S)
        topics = [name for name, _ in node.get_topic_names_and_types()]
        topics = sorted(filter(node.count_publishers, topics))
    if not topics:
        raise SimlogError("no topic is published.", "Start the nodes, with the same ROS_DOMAIN_ID.")
    return f"{len(topics)} topics are published: {', '.join(topics[:8])}"


def _carmaker(setup: Setup) -> str:
    try:
        port = CommandPort(setup.carmaker_port, setup.host, _WAIT_S)
    except PortError as error:
        raise _AbsentError(error.problem, error.remedy) from None
    with port:
        return f"CarMaker at {port.address} is {describe_status(port.status())}."


def _folders(setup: Setup) -> GameFolders:
    try:
        return find_game(setup.game_dir, setup.documents)
    except SimlogError as error:
        kind = SimlogError if setup.game_dir or setup.documents else _AbsentError
        raise kind(error.problem, error.remedy) from None


def _game(setup: Setup) -> str:
    folders = _folders(setup)
    if left_behind(folders):
        raise SimlogError(
            f"{folders.cfg} still holds the settings of a sweep that was cut off.",
            "Run: simlog restore-ac",
        )
    return f"the game is in {folders.game}, and its settings in {folders.cfg}."


def _listen(feed: Feed, source: TelemetryReader) -> SessionBuffer | None:
    deadline = time.monotonic() + _WAIT_S
    with closing(source):
        while feed.latest is None and time.monotonic() < deadline:
            source.poll()
    return feed.latest.take if feed.latest else None


def _pages(setup: Setup) -> str:
    feed, folder = Feed(), pages_folder(setup.pages)
    if take := _listen(feed, SharedMemory(feed, folder, None)):
        game = "Competizione" if take.session.game == "acc" else "Assetto Corsa"
        return f"{game} is live: {take.session.car} at {take.session.track}."
    if feed.obstacle:
        raise feed.obstacle
    if feed.state != WAITING:
        raise SimlogError(f"the game is {feed.state}.", "Go back to driving.")
    remedy = _START + (" Start a shared memory bridge before the game." if folder else "")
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
        raise SimlogError(f"{client.address} answers, but sends no driving.", _START)
    raise _AbsentError(
        f"nothing answers at {client.address}.",
        f"{_START} From another machine, give --host and let UDP through its firewall.",
    )


def _app(setup: Setup) -> str:
    feed = Feed()
    if take := _listen(feed, AppRing(feed, pages_folder(setup.pages))):
        return f"the app sends {take.session.car} at {take.session.track}."
    folders = _folders(setup)
    try:
        check_app(folders)
    except SimlogError as error:
        kind = SimlogError if folders.app.exists() else _AbsentError
        raise kind(error.problem, error.remedy) from None
    raise _AbsentError(
        "the app is installed, but sends nothing.",
        f"{_START} If it stays silent, read {folders.documents / 'logs' / 'py_log.txt'}",
    )


def _capture(setup: Setup) -> str:
    try:
        window = open_window(setup.through_overlays)
    except SimlogError as error:
        raise _AbsentError(error.problem, error.remedy) from None
    deadline = time.monotonic() + _WAIT_S
    with closing(window):
        while True:
            try:
                rect, shot = window.look(), window.grab()
                break
            except NotVisibleError as error:
                if error.cause == "gone":
                    raise _AbsentError(error.problem, error.remedy) from None
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
    if is_black(shot.picture):
        raise SimlogError("the picture is black.", "Run the game in a window, not in full screen.")
    took = (shot.end_ns - shot.start_ns) / 1e6
    return f"the window is {rect.width}x{rect.height}, and a picture takes {took:.0f} ms."


def _disk(setup: Setup) -> str:
    logs = Path(setup.logs).absolute()
    free = shutil.disk_usage(check_writable(logs)).free
    if free < _LEAST_FREE:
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


def diagnose(links: Iterable[str] = (), setup: Setup | None = None) -> list[Finding]:
    """Try the named `LINKS`, or all, and return a finding for each. It changes nothing.

    A link that is named may not be absent. `setup` says where to look.
    """
    typed = links if isinstance(links, str) else " ".join(links)
    named = list(dict.fromkeys(typed.replace(",", " ").lower().split()))
    for link in named:
        if link not in LINKS:
            raise UsageError(f'there is no link "{link}".', suggest(link, LINKS))

    def attempt(link: str) -> Finding:
        try:
            return Finding(link, "ok", LINKS[link](setup or Setup()))
        except SimlogError as error:
            absent = isinstance(error, _AbsentError) and not named
            return Finding(link, "absent" if absent else "failed", error.problem, error.remedy)
        except OSError as error:
            return Finding(link, "failed", f"{error}.", "Check the path and its rights.")

    with ThreadPoolExecutor(len(LINKS)) as pool:
        return list(pool.map(attempt, named or LINKS))
