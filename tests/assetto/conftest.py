import os
import socket

import pytest

from support.game_folder import GameFolder
from support.wine import Unavailable, Wine


@pytest.fixture
def pages(tmp_path):
    (tmp_path / "pages").mkdir()
    return tmp_path / "pages"


@pytest.fixture
def make_game(pages):
    from support.game import Game

    games = []

    def make(**options):
        games.append(Game(pages, **options))
        return games[-1]

    yield make
    for game in games:
        game.close()


@pytest.fixture
def installed(tmp_path):
    return GameFolder(tmp_path / "My Games")


@pytest.fixture(scope="module")
def _wine(tmp_path_factory):
    try:
        wine = Wine(tmp_path_factory.mktemp("wine"))
    except Unavailable as reason:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(reason))
    yield wine
    wine.close()


@pytest.fixture
def wine(_wine, tmp_path):
    _wine.folder = tmp_path
    yield _wine
    _wine.end_started()


@pytest.fixture
def silent():
    """Ports of this test's own, at which nothing answers."""
    with socket.socket(type=socket.SOCK_DGRAM) as udp, socket.socket() as tcp:
        for port in (udp, tcp):
            port.bind(("127.0.0.1", 0))
        yield udp.getsockname()[1], tcp.getsockname()[1]
