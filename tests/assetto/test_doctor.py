"""`simlog doctor`, against a stand-in game and ports at which nothing answers."""

import json
import socket
import time

import pytest

from support.ros import Network, Unavailable


@pytest.fixture
def doctor(cli, installed, pages, silent, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)

    def run(*links, port=silent[0], carmaker=silent[1], status=0):
        places = "--game-dir", installed.game, "--documents", installed.documents, "--pages", pages
        ports = "--port", port, "--carmaker-port", carmaker
        process = cli("doctor", *links, *places, *ports, "--json", status=status)
        return {result.pop("link"): result for result in json.loads(process.stdout)}

    return run


def test_doctor_names_what_is_absent_and_changes_nothing(doctor, logs):
    results = doctor()
    assert list(results) == ["ros", "carmaker", "game", "pages", "udp", "app", "capture", "disk"]
    for link in ("carmaker", "pages", "udp", "app", "capture"):
        assert results[link]["state"] == "absent"
        assert results[link]["remedy"]
    assert results["game"]["state"] == results["disk"]["state"] == "ok"
    assert "install-ac-app" in results["app"]["remedy"]
    assert not logs.exists()


def test_doctor_follows_a_game_through_live_paused_and_gone(doctor, make_game):
    with make_game().running() as game:
        results = doctor("Pages,", "udp", port=game.port)
        assert all("ks_race at imola" in result["message"] for result in results.values())
        game.status = 3
        assert doctor("pages", status=1)["pages"]["message"] == "the game is paused."
        game.status = 2
        time.sleep(0.1)
    assert "no game is writing" in doctor("pages", status=1)["pages"]["message"]


def test_doctor_names_a_wrong_program_on_carmakers_port_and_an_unusable_disk(doctor, logs):
    logs.write_text("a file")
    with socket.create_server(("127.0.0.1", 0)) as server:
        results = doctor("carmaker", "disk", carmaker=server.getsockname()[1], status=1)
    assert "did not answer" in results["carmaker"]["message"]
    assert "cannot write" in results["disk"]["message"]


def test_doctor_looks_for_topics_only_when_asked(tmp_path):
    try:
        network = Network(tmp_path)
    except Unavailable as reason:
        pytest.skip(str(reason))
    with network:
        asked, unasked = (network.simlog("doctor", "ros", *more) for more in (["--discover"], []))
        assert "rclpy loads" in unasked.communicate()[0]
        assert "no topic is published" in asked.communicate()[0]
